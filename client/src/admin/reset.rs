//! Moves the commits of a consumer group, or the start offsets of a queue.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use raftline_proto::{self as proto, ErrorCode, TopicId, v1};

use super::group_types::Target;
use super::groups::{commits, describe, is_queue};
use super::{Admin, GroupMember, OffsetChange, OffsetReset, PATIENCE, present, queues};
use crate::coordinator::Coordinator;
use crate::routes::Route;
use crate::{Error, ErrorKind, Position, Result, TopicPartition, offsets};

type Targets = BTreeMap<TopicPartition, (TopicId, u64)>;

/// Where a group is before a reset.
struct Standing {
    is_queue: bool,
    offsets: BTreeMap<TopicPartition, u64>,
    /// A queue's partitions whose start offsets are not known.
    unplaced: Vec<TopicPartition>,
}

impl Admin {
    /// Moves a group's commits. If it has members, this fails with [`GroupNotEmpty`](crate::ErrorKind::GroupNotEmpty), naming them.
    ///
    /// In a queue it moves the start offsets, and every record from there on is delivered as if for the first time.
    pub async fn reset_group(&self, group: &str, reset: OffsetReset) -> Result<Vec<OffsetChange>> {
        let coordinator = Coordinator::new(self.cluster.clone(), group)?;
        let Standing { is_queue, offsets: before, unplaced } =
            self.standing(&coordinator, reset.queue).await?;
        let (are_named, mut topics) = (!reset.topics.is_empty(), BTreeSet::from_iter(reset.topics));
        if topics.is_empty() {
            let members = describe(&coordinator).await?.members.into_iter().map(GroupMember::from_wire);
            let used =
                members.flat_map(|member| member.partitions).chain(before.keys().cloned()).chain(unplaced);
            topics.extend(used.map(|partition| (partition.topic.to_string(), None)));
        }
        let mut targets = Targets::new();
        for (topic, partition) in topics {
            let route = self.cluster.route(&topic).await.map_err(Error::from_wire)?;
            if let Some(partition) = partition.filter(|partition| !route.partitions().contains(partition)) {
                return Err(Error::no_such_partition(&topic, partition, route.leaders.len()));
            }
            let mut partitions = partition.map_or_else(|| route.partitions().collect(), |one| vec![one]);
            let commit_in =
                |partition: u32| before.get(&TopicPartition::new(route.name.clone(), partition)).copied();
            let offsets = match reset.to {
                Target::Position(Position::Offset(offset)) => {
                    self.nearest(&route, &partitions, |_| offset).await?
                }
                Target::Position(position) => self.find(&route, &partitions, position).await?,
                Target::Shift(by) => {
                    partitions.retain(|partition| commit_in(*partition).is_some());
                    if partitions.is_empty() && are_named {
                        let message = format!(
                            "cannot shift group {group:?} in topic {topic:?}: it has no commit there"
                        );
                        return Err(Error::from_wire(proto::Error::new(ErrorCode::Refused, message)));
                    }
                    let shifted =
                        |partition| commit_in(partition).unwrap_or_default().saturating_add_signed(by);
                    self.nearest(&route, &partitions, shifted).await?
                }
            };
            for (&partition, offset) in partitions.iter().zip(offsets) {
                targets.insert(TopicPartition::new(route.name.clone(), partition), (route.id, offset));
            }
        }
        if !reset.dry_run && is_queue {
            let offsets = targets.iter().map(|(at, &(_, offset))| v1::PartitionOffset {
                topic: at.topic.to_string(),
                partition: at.partition,
                offset,
            });
            self.reset_queue(group, offsets.collect()).await?;
        } else if !reset.dry_run {
            commit(&coordinator, &targets).await?;
        }
        let change =
            |(partition, (_, to))| OffsetChange { from: before.get(&partition).copied(), partition, to };
        Ok(targets.into_iter().map(change).collect())
    }

    async fn standing(&self, coordinator: &Coordinator, wants_queue: bool) -> Result<Standing> {
        let offsets = commits(coordinator).await?;
        // Only a consumer group has commits.
        let is_queue = if offsets.is_empty() {
            match describe(coordinator).await {
                Err(error) if error.kind() == ErrorKind::UnknownGroup => {
                    return Ok(Standing { is_queue: wants_queue, offsets, unplaced: Vec::new() });
                }
                described => is_queue(&described?),
            }
        } else {
            false
        };
        if is_queue {
            let partitions = self.describe_queue(&coordinator.group).await?;
            let offsets = queues::starts(&partitions);
            let unplaced = partitions.into_iter().filter(|one| one.start.is_none()).map(|one| one.partition);
            Ok(Standing { is_queue, offsets, unplaced: unplaced.collect() })
        } else if wants_queue {
            let message = format!("group {:?} is a consumer group, not a queue", coordinator.group);
            let error = proto::Error::new(ErrorCode::WrongGroupType, message);
            Err(Error::from_wire(error.with_help("give the queue another name, or delete the group")))
        } else {
            Ok(Standing { is_queue, offsets, unplaced: Vec::new() })
        }
    }

    async fn find(&self, route: &Arc<Route>, partitions: &[u32], position: Position) -> Result<Vec<u64>> {
        offsets::resolve(&self.cluster, route.clone(), partitions, position, false, PATIENCE.total).await
    }

    /// For each partition, the offset that it has which is nearest to the one that is `wanted` there.
    async fn nearest(
        &self,
        route: &Arc<Route>,
        partitions: &[u32],
        wanted: impl Fn(u32) -> u64,
    ) -> Result<Vec<u64>> {
        let (starts, ends) = tokio::try_join!(
            self.find(route, partitions, Position::Start),
            self.find(route, partitions, Position::End)
        )?;
        let bounds = partitions.iter().zip(starts).zip(ends);
        Ok(bounds.map(|((&partition, start), end)| wanted(partition).min(end).max(start)).collect())
    }
}

async fn commit(coordinator: &Coordinator, targets: &Targets) -> Result<()> {
    let offsets = targets.iter().map(|(at, &(topic_id, offset))| {
        let (topic, topic_id) = (at.topic.to_string(), topic_id.to_bytes());
        v1::GroupOffset { topic, topic_id, partition: at.partition, offset, ..Default::default() }
    });
    let request = &v1::CommitGroupOffsetsRequest {
        group: coordinator.group.clone(),
        offsets: offsets.collect(),
        ..Default::default()
    };
    let answer = coordinator
        .call(PATIENCE.total, |mut c| async move { c.commit_group_offsets(request.clone()).await });
    if let Some(failure) = answer.await.map_err(Error::from_wire)?.failures.pop() {
        let error = Error::from_wire(present(failure.error)?);
        return Err(error.during(format_args!("cannot reset {}/{}", failure.topic, failure.partition)));
    }
    Ok(())
}
