//! Describing and resetting share groups, through any broker.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use raftline_coordinator::queue::Backlog;
use raftline_metadata::Image;
use raftline_metadata::access::Operation::{Delete, Describe, Read};
use raftline_metadata::access::Rights;
use raftline_proto::internal::{GaugeRequest, Gauged, QueueGauge, StoredQueue};
use raftline_proto::{Error, ErrorCode, PartitionId, v1};

use super::coordinator::{RemoteGroups, client};
use super::wire::offset_to_wire;
use crate::clock::Clock;
use crate::coordinator::{Alteration, naming};
use crate::metadata::{Metadata, partition_id, permit_group, permitted_topic};
use crate::peers::{Peers, leader};

/// A leader that takes longer leaves its partitions' figures unknown.
const GAUGE_PATIENCE: Duration = Duration::from_secs(3);

pub struct QueueAdmin {
    pub(crate) groups: Arc<RemoteGroups>,
    metadata: Arc<Metadata>,
    clock: Clock,
    peers: Peers,
}

impl QueueAdmin {
    pub(crate) fn new(
        groups: &Arc<RemoteGroups>,
        metadata: &Arc<Metadata>,
        clock: &Clock,
        peers: Peers,
    ) -> Self {
        Self { groups: groups.clone(), metadata: metadata.clone(), clock: clock.clone(), peers }
    }

    /// The partitions that the caller may describe, in order.
    pub async fn describe(&self, rights: &Rights, group: &str) -> Result<Vec<v1::QueuePartition>, Error> {
        permit_group(rights, Describe, group)?;
        let (mut queues, image) = (self.groups.survey(group).await?.queues, self.metadata.image()?);
        queues.retain(|id, _| image.topic(id.topic).is_some_and(|topic| rights.sees_topic(&topic.name)));
        let (queues, unix_ms) = (&queues, self.clock.now().unix_ms);
        let ask = |channel, ids: Vec<PartitionId>| async move {
            let gauge = |id: PartitionId| {
                let backlog = Backlog::of(&queues[&id], 0..0, unix_ms);
                // The leader fits this into the log's bounds.
                let unopened = unopened_start(&queues[&id], 0..u64::MAX).unwrap_or(u64::MAX);
                QueueGauge {
                    start: Some(offset_to_wire(id, backlog.map_or(unopened, |backlog| backlog.start))),
                    token: queues[&id].head.unwrap_or_default().token,
                    has_letters: backlog.is_some_and(|backlog| backlog.dying > 0),
                }
            };
            let request = GaugeRequest { group: group.into(), queues: ids.into_iter().map(gauge).collect() };
            let answers = client(channel).gauge(request).await?.into_inner().queues.into_iter();
            Ok(answers.map(|mut one| one.error.take().map_or(Ok(one), |error| Err(error.into()))).collect())
        };
        // A partition with no leader is not waited for.
        let target = |image: &Image, id: &PartitionId| {
            leader(image, *id).map_err(|error| Error { code: ErrorCode::Refused, ..error })
        };
        let ids = Vec::from_iter(queues.keys().copied());
        let gauges = self.peers.scatter(&ids, GAUGE_PATIENCE, target, ask).await?;
        let described = ids.iter().zip(gauges).filter_map(|(id, gauged)| {
            let (topic, partition) = (image.topic(id.topic)?.name.to_string(), id.index);
            Some(v1::QueuePartition { topic, partition, ..figures(&queues[id], gauged, unix_ms) })
        });
        let mut described = Vec::from_iter(described);
        described.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        Ok(described)
    }

    pub async fn reset(
        &self,
        rights: &Rights,
        group: &str,
        offsets: &[v1::PartitionOffset],
    ) -> Result<(), Error> {
        permit_group(rights, Read, group)?;
        let (image, mut starts) = (self.metadata.image()?, BTreeMap::new());
        for v1::PartitionOffset { topic, partition, offset } in offsets {
            let id = partition_id(permitted_topic(&image, rights, Read, topic)?, *partition)?;
            if i64::try_from(*offset).is_err() {
                return Err(Error::new(ErrorCode::InvalidRequest, format!("{offset} is not an offset")));
            }
            starts.insert(id, *offset);
        }
        if starts.is_empty() {
            return Ok(());
        }
        let action =
            format!("reset share group {group:?} in {}", naming(offsets.iter().map(|one| &one.topic)));
        rights.change(action, self.groups.alter(group, &Alteration::Reset(starts))).await
    }

    pub async fn delete_topics(&self, rights: &Rights, group: &str, topics: &[String]) -> Result<(), Error> {
        permit_group(rights, Delete, group)?;
        let image = self.metadata.image()?;
        let ids = topics
            .iter()
            .map(|name| Ok(permitted_topic(&image, rights, Read, name)?.id))
            .collect::<Result<_, Error>>()?;
        let action = format!("delete the offsets of share group {group:?} in {}", naming(topics.iter()));
        let action = Some(action).filter(|_| !topics.is_empty());
        rights.change(action, self.groups.alter(group, &Alteration::DeleteTopics(ids))).await
    }
}

/// Where a queue will begin in a partition that no leader has opened yet. A time is not looked up.
fn unopened_start(stored: &StoredQueue, log: Range<u64>) -> Option<u64> {
    match stored.begin_unix_ms {
        Some(0) => Some(log.start),
        Some(_) if !log.is_empty() => None,
        _ => Some(log.end),
    }
}

fn figures(stored: &StoredQueue, gauged: Result<Gauged, Error>, unix_ms: i64) -> v1::QueuePartition {
    let log = gauged.as_ref().map_or(0..0, |it| it.log_start..it.high_watermark);
    let unopened = unopened_start(stored, log.clone());
    let whole = |start| Backlog { start, unfinished: log.end.saturating_sub(start), ..Backlog::default() };
    let backlog =
        Backlog::of(stored, log.clone(), unix_ms).or(unopened.filter(|_| gauged.is_ok()).map(whole));
    let known = v1::QueuePartition {
        start_offset: backlog.map(|it| it.start),
        dead: stored.head.unwrap_or_default().dead,
        unwritten_dead_letters: backlog.map_or(0, |it| it.dying),
        expired: backlog.map_or(0, |it| it.expired),
        ..v1::QueuePartition::default()
    };
    match gauged {
        Err(error) => v1::QueuePartition { problem: error.message, ..known },
        Ok(Gauged { high_watermark, in_flight, deleted_in_flight, oldest_unix_ms, problem, .. }) => {
            v1::QueuePartition {
                end_offset: Some(high_watermark),
                waiting: backlog.map(|it| (it.unfinished + deleted_in_flight).saturating_sub(in_flight)),
                expired: known.expired.saturating_sub(deleted_in_flight),
                delayed: backlog.map(|it| it.delayed),
                in_flight: backlog.map(|_| in_flight),
                oldest_unix_ms,
                problem,
                ..known
            }
        }
    }
}
