//! Questions about the logs on this broker, and deleting records from them.

use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::{Delta, Entry, Image};
use raftline_proto::internal::{
    MeasuredLogs, PreviewDeletionResponse, TopicDeletion, WeighLogsResponse, WeighedLog, WeighedTopic,
};
use raftline_proto::v1::PartitionUsage;
use raftline_proto::{Error, ErrorCode, LeaderEpoch, Offset, PartitionId, TopicId};
use raftline_storage::{DiskUsage, Log, ProducerSummary, Transaction};
use tokio::time::{Instant, sleep};

use crate::replicas::{Shard, SharedReplicas};

const DELETION_POLL: Duration = Duration::from_millis(5);
const MAX_DELETION_WAIT: Duration = Duration::from_secs(60);

pub struct Partitions {
    replicas: Arc<SharedReplicas>,
}

impl Partitions {
    pub(crate) fn new(replicas: &Arc<SharedReplicas>) -> Self {
        Self { replicas: replicas.clone() }
    }

    /// Reads a few fields of each item's log. `look` must be quick, since writes wait for it. A partition with no
    /// replica here has an empty log.
    pub fn inspect<I, T>(
        &self,
        items: &[I],
        partition: impl Fn(&I) -> PartitionId,
        look: impl Fn(&I, &Log) -> T,
    ) -> Vec<T> {
        let mut found = Vec::from_iter(items.iter().map(|_| None));
        let enter = |shard: &mut Shard, (item, found): (&I, &mut Option<T>), _| {
            *found = Some(look(item, shard.replicas.logs().get(partition(item))));
        };
        self.replicas.for_each(items.iter().zip(&mut found), |(item, _)| partition(item), enter);
        found.into_iter().flatten().collect()
    }

    /// The leader epoch of the batch that holds `offset`.
    pub fn epoch_at(&self, id: PartitionId, offset: Offset) -> Option<LeaderEpoch> {
        self.replicas.read(id, |replicas| replicas.logs().get(id).epoch_at(offset))
    }

    /// Of a led partition: the highest leader epoch that is not above `epoch`, and the offset at which it ends.
    pub fn epoch_end(
        &self,
        id: PartitionId,
        epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, Error> {
        self.replicas.read(id, |replicas| replicas.epoch_end(id, epoch))
    }

    /// The producers that a replica knows, each with its open transaction.
    pub fn producers(&self, id: PartitionId) -> Result<Vec<(ProducerSummary, Option<Transaction>)>, Error> {
        self.replicas.read(id, |replicas| {
            let log = replicas.hosted_log(id)?;
            Ok(log.producers().map(|one| (one, log.open_transaction(one.id))).collect())
        })
    }

    pub fn disk_usage(&self) -> DiskUsage {
        self.replicas.disk_usage()
    }

    /// The bounds and sizes of the partitions that this broker leads, in one topic or in all. It blocks.
    pub fn measure(&self, image: &Image, topic: Option<TopicId>) -> Vec<MeasuredLogs> {
        let (me, mut found) = (self.replicas.id(), Vec::new());
        let first = PartitionId::new(topic.unwrap_or(TopicId::from_u128(0)), 0);
        let hosted =
            image.hosted_from(me, first).take_while(|id| topic.is_none_or(|topic| id.topic == topic));
        self.replicas.for_each(
            hosted
                .filter(|id| image.partition(*id).is_some_and(|(_, partition)| partition.leader == Some(me))),
            |id| *id,
            |shard, id, _| found.extend(shard.replicas.usage(id).map(|usage| (id, usage))),
        );
        found.sort_unstable_by_key(|(id, _)| *id);
        let of_topic = found.chunk_by(|a, b| a.0.topic == b.0.topic).map(|run| MeasuredLogs {
            topic_id: run[0].0.topic.to_bytes(),
            partitions: run
                .iter()
                .map(|&(id, usage)| PartitionUsage { partition: id.index, usage: Some(usage) })
                .collect(),
        });
        of_topic.collect()
    }

    /// For self-repair. It blocks.
    pub fn weigh(&self, image: &Image) -> WeighLogsResponse {
        let mut logs = Vec::new();
        self.replicas.for_each(
            image.hosted_by(self.replicas.id()),
            |id| *id,
            |shard, id, _| {
                let (bytes, written_bytes) =
                    (shard.replicas.logs().get(id).size(), shard.replicas.written_bytes(id));
                if bytes > 0 || written_bytes > Some(0) {
                    logs.push((id.topic, WeighedLog { partition: id.index, bytes, written_bytes }));
                }
            },
        );
        logs.sort_unstable_by_key(|(topic, _)| *topic);
        let topics = logs.chunk_by(|a, b| a.0 == b.0).map(|run| WeighedTopic {
            topic_id: run[0].0.to_bytes(),
            logs: run.iter().map(|(_, log)| *log).collect(),
        });
        let DiskUsage { log_bytes, available_bytes, .. } = self.disk_usage();
        WeighLogsResponse { log_bytes, available_bytes, topics: topics.collect() }
    }

    /// What the settings in `entry` would delete from the partitions that this broker leads. It blocks.
    pub fn preview_deletion(&self, image: &Image, entry: &Entry) -> Result<PreviewDeletionResponse, Error> {
        let mut after = image.clone();
        after
            .apply_records(entry.changes.iter().flat_map(|change| &change.records), &mut Delta::default())
            .map_err(|error| Error::new(ErrorCode::Refused, error.to_string()))?;
        let topics = image.topics().filter_map(|topic| {
            let new = &after
                .topic(topic.id)
                .filter(|new| new.settings.deletes_more_than(&topic.settings))?
                .settings;
            let mut deletion = TopicDeletion { topic_id: topic.id.to_bytes(), ..Default::default() };
            let hosted = image.hosted_from(self.replicas.id(), PartitionId::new(topic.id, 0));
            self.replicas.for_each(
                hosted.take_while(|id| id.topic == topic.id),
                |id| *id,
                |shard, id, now| shard.replicas.preview_deletion(id, topic, new, &mut deletion, now),
            );
            (deletion.led_partitions > 0).then_some(deletion)
        });
        Ok(PreviewDeletionResponse { topics: topics.collect() })
    }

    /// Returns the new start of the partition, once no in-sync replica could bring the records back.
    pub async fn delete_records(
        &self,
        id: PartitionId,
        before: Option<Offset>,
        patience: Duration,
    ) -> Result<Offset, Error> {
        let deadline = Instant::now() + patience.min(MAX_DELETION_WAIT);
        let start = self.replicas.with(id, |replicas, _| replicas.delete_records(id, before))?;
        while self.replicas.read(id, |replicas| replicas.committed_start(id))? < start {
            if Instant::now() >= deadline {
                return Err(Error::new(
                    ErrorCode::TimedOut,
                    "not every in-sync replica has deleted the records yet",
                ));
            }
            sleep(DELETION_POLL).await;
        }
        Ok(start)
    }
}
