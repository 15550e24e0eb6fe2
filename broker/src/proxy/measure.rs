//! The sizes and offsets of topics. Each broker is asked once, and one that does not answer hides only the partitions
//! that it leads.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use raftline_metadata::access::Operation;
use raftline_metadata::{BrokerState, Image, Topic};
use raftline_proto::internal::{MeasureLogsRequest, MeasureLogsResponse};
use raftline_proto::v1::{self, DeletionOutlook, PartitionUsage, TopicUsage, Usage};
use raftline_proto::{BrokerId, ClusterId, Error, PartitionId, TopicId};
use raftline_rpc::internal::replication_client::ReplicationClient;
use raftline_rpc::with_limits;
use raftline_server::Caller;
use tokio::time::timeout;

use super::Proxy;
use crate::blocking::blocking;

/// A broker gets this long to answer, and as long again for each 100,000 partitions.
const PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_PATIENCE: Duration = Duration::from_secs(8);

/// `None` for a broker that gave no answer.
type Answers = BTreeMap<BrokerId, Option<MeasureLogsResponse>>;

impl Proxy {
    pub async fn measure_topics(
        &self,
        caller: &Caller,
        request: v1::MeasureTopicsRequest,
    ) -> Result<v1::MeasureTopicsResponse, Error> {
        let named = Some(&request.name).filter(|name| !name.is_empty());
        let named = named.map(|name| self.topic(caller, Operation::Describe, name)).transpose()?;
        let (image, rights) = (self.node.metadata.image()?, caller.rights());
        let answers = self.ask_brokers(&image, named.as_ref()).await;
        let topics = blocking(move || {
            let known = by_partition(&image, &answers);
            match named {
                Some(topic) => {
                    vec![TopicUsage {
                        if_deleted: Some(outlook(&image, &topic, &answers)),
                        ..usage(&topic, &known)
                    }]
                }
                None => (image.topics().filter(|topic| rights.sees_topic(&topic.name)))
                    .map(|topic| TopicUsage { partitions: Vec::new(), ..usage(topic, &known) })
                    .collect(),
            }
        });
        Ok(v1::MeasureTopicsResponse { topics: topics.await })
    }

    /// Asks the brokers that hold the topic, or all.
    async fn ask_brokers(&self, image: &Image, topic: Option<&Topic>) -> Answers {
        let (brokers, partitions): (BTreeSet<_>, _) = match topic {
            Some(topic) => (
                topic.partitions.iter().flat_map(|it| it.replicas.iter().copied()).collect(),
                topic.partitions.len(),
            ),
            None => (image.brokers().map(|broker| broker.id).collect(), image.partition_count()),
        };
        let patience = LONGEST_PATIENCE.min(PATIENCE * (1 + partitions as u32 / 100_000));
        let ask = async |id: BrokerId| {
            image.broker(id).filter(|broker| broker.state != BrokerState::Fenced)?;
            let request = MeasureLogsRequest {
                cluster_id: image.cluster_id().map(ClusterId::to_bytes).unwrap_or_default(),
                broker_id: id.0,
                topic_id: topic.map(|topic| topic.id.to_bytes()).unwrap_or_default(),
            };
            let mut client = with_limits!(ReplicationClient::new(self.control.channel(image, id).ok()?));
            Some(timeout(patience, client.measure_logs(request)).await.ok()?.ok()?.into_inner())
        };
        let answers = join_all(Vec::from_iter(brokers.iter().copied().map(ask))).await;
        brokers.into_iter().zip(answers).collect()
    }
}

/// A broker's word counts only for the partitions that it leads in `image`: a deposed leader may not know yet.
fn by_partition(image: &Image, answers: &Answers) -> BTreeMap<PartitionId, Usage> {
    let mut known = BTreeMap::new();
    for (broker, answer) in answers {
        for logs in answer.iter().flat_map(|answer| &answer.topics) {
            let Ok(topic) = TopicId::from_bytes(&logs.topic_id) else { continue };
            known.extend(logs.partitions.iter().filter_map(|one| {
                let id = PartitionId::new(topic, one.partition);
                Some(id)
                    .filter(|id| image.partition(*id).is_some_and(|(_, it)| it.leader == Some(*broker)))
                    .zip(one.usage)
            }));
        }
    }
    known
}

fn usage(topic: &Topic, known: &BTreeMap<PartitionId, Usage>) -> TopicUsage {
    let each = || topic.partitions_with_ids().map(|(id, _)| (id.index, known.get(&id).copied()));
    let total = each().try_fold(Usage { stored_bytes: Some(0), ..Usage::default() }, |sum, (_, usage)| {
        usage.map(|usage| Usage {
            start_offset: sum.start_offset.saturating_add(usage.start_offset),
            end_offset: sum.end_offset.saturating_add(usage.end_offset),
            bytes: sum.bytes + usage.bytes,
            stored_bytes: sum.stored_bytes.zip(usage.stored_bytes).map(|(sum, own)| sum + own),
            evicted_bytes: sum.evicted_bytes + usage.evicted_bytes,
        })
    });
    let partitions = each()
        .filter(|(_, usage)| usage.is_some())
        .map(|(partition, usage)| PartitionUsage { partition, usage });
    TopicUsage {
        name: topic.name.to_string(),
        id: topic.id.to_bytes(),
        total,
        partitions: partitions.collect(),
        if_deleted: None,
    }
}

fn outlook(image: &Image, topic: &Topic, answers: &Answers) -> DeletionOutlook {
    let rooms = || answers.values().map(|answer| answer.as_ref()?.has_room);
    DeletionOutlook {
        is_protected: topic.is_internal() || topic.settings.is_protected,
        kept_for_ms: image.restore_period().as_millis() as u64,
        fits: if rooms().any(|room| room == Some(false)) {
            Some(false)
        } else {
            rooms().all(|room| room.is_some()).then_some(true)
        },
    }
}
