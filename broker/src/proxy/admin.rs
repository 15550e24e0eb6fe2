//! Group administration: the client's calls, with their answers as messages.

use raftline_client::{Admin, GroupState, GroupSummary, GroupType, Lag, OffsetReset, QueuePartition};
use raftline_metadata::access::Operation;
use raftline_proto::{Error, v1};
use raftline_server::Caller;

use super::{Proxy, from_client, invalid, position};

impl Proxy {
    pub async fn list_groups(&self, caller: &Caller, with_lag: bool) -> Result<v1::GroupListResponse, Error> {
        let admin = self.admin(caller).await?;
        let listed = |one: GroupSummary, found: Option<Lag>| v1::ListedGroup {
            name: one.name,
            state: state(one.state),
            members: one.members,
            r#type: group_type(one.kind),
            lag: found.map(lag),
        };
        let groups = if with_lag {
            let groups = admin.list_groups_with_lag().await.map_err(from_client)?;
            groups.into_iter().map(|(one, found)| listed(one, Some(found))).collect()
        } else {
            admin.list_groups().await.map_err(from_client)?.into_iter().map(|one| listed(one, None)).collect()
        };
        Ok(v1::GroupListResponse { groups })
    }

    pub async fn describe_group(&self, caller: &Caller, group: &str) -> Result<v1::GroupDescription, Error> {
        let group = self.admin(caller).await?.describe_group(group).await.map_err(from_client)?;
        let total = lag(group.lag());
        let members = group.members.into_iter().map(|member| v1::DescribedMember {
            member_id: member.id,
            instance_id: member.instance_id.unwrap_or_default(),
            client_id: member.client_id,
            host: member.host,
            r#type: group_type(member.kind),
        });
        let partitions = group.partitions.into_iter().map(|progress| v1::PartitionProgress {
            topic: progress.partition.topic.to_string(),
            partition: progress.partition.partition,
            committed: progress.committed,
            end_offset: progress.end,
            lag: progress.lag(),
            held_at: progress.held_at,
            member_id: progress.member.unwrap_or_default(),
        });
        Ok(v1::GroupDescription {
            name: group.name,
            state: state(group.state),
            r#type: group_type(group.kind),
            coordinator: group.coordinator,
            generation: group.generation,
            assignor: group.assignor.unwrap_or_default(),
            members: members.collect(),
            partitions: partitions.collect(),
            lag: Some(total),
            queue_partitions: group.queue_partitions.into_iter().map(queue_partition).collect(),
        })
    }

    pub async fn reset_group(
        &self,
        caller: &Caller,
        request: v1::ResetGroupRequest,
    ) -> Result<v1::ResetGroupResponse, Error> {
        let mut reset = match (position(request.to), request.shift) {
            (Some(to), None) => OffsetReset::to(to),
            (None, Some(offsets)) => OffsetReset::shift(offsets),
            _ => return Err(invalid("a reset needs a position in `to`, or else a `shift`")),
        };
        reset = reset.dry_run(request.dry_run).queue(request.queue);
        for v1::GroupPartitions { topic, partitions } in request.topics {
            // The name is copied for each partition, so it must not be just any text.
            self.topic(caller, Operation::Read, &topic)?;
            reset = match &partitions[..] {
                [] => reset.topic(topic),
                some => some.iter().fold(reset, |reset, &partition| reset.partition(&topic, partition)),
            };
        }
        let changes =
            self.admin(caller).await?.reset_group(&request.group, reset).await.map_err(from_client)?;
        let changes = changes.into_iter().map(|change| v1::OffsetChange {
            topic: change.partition.topic.to_string(),
            partition: change.partition.partition,
            before: change.from,
            after: change.to,
        });
        Ok(v1::ResetGroupResponse { changes: changes.collect() })
    }

    pub async fn delete_group(&self, caller: &Caller, group: &str) -> Result<(), Error> {
        self.admin(caller).await?.delete_group(group).await.map_err(from_client)
    }

    pub async fn delete_offsets(
        &self,
        caller: &Caller,
        v1::DeleteOffsetsRequest { group, topic, partitions }: v1::DeleteOffsetsRequest,
    ) -> Result<v1::DeleteOffsetsResponse, Error> {
        self.topic(caller, Operation::Read, &topic)?;
        let admin = self.admin(caller).await?;
        let deleted = admin.delete_group_offsets(&group, &topic, &partitions).await.map_err(from_client)?;
        let offsets = deleted.into_iter().map(|(at, offset)| v1::PartitionOffset {
            topic: topic.clone(),
            partition: at.partition,
            offset,
        });
        Ok(v1::DeleteOffsetsResponse { offsets: offsets.collect() })
    }

    async fn admin(&self, caller: &Caller) -> Result<Admin, Error> {
        Ok(self.administering.get(&self.node, caller).await?.admin())
    }
}

fn queue_partition(one: QueuePartition) -> v1::QueuePartition {
    v1::QueuePartition {
        topic: one.partition.topic.to_string(),
        partition: one.partition.partition,
        start_offset: one.start,
        end_offset: one.end,
        waiting: one.waiting,
        delayed: one.delayed,
        in_flight: one.in_flight,
        oldest_unix_ms: one.oldest_unix_ms,
        dead: one.dead,
        unwritten_dead_letters: one.unwritten_dead_letters,
        expired: one.expired,
        problem: one.problem.unwrap_or_default(),
    }
}

fn lag(lag: Lag) -> v1::Lag {
    v1::Lag { exact: lag.exact(), at_least: lag.at_least() }
}

fn state(state: GroupState) -> i32 {
    i32::from(match state {
        GroupState::Empty => v1::GroupState::Empty,
        GroupState::PreparingRebalance => v1::GroupState::PreparingRebalance,
        GroupState::CompletingRebalance => v1::GroupState::CompletingRebalance,
        GroupState::Reconciling => v1::GroupState::Reconciling,
        GroupState::Stable => v1::GroupState::Stable,
        _ => v1::GroupState::Unspecified,
    })
}

fn group_type(kind: GroupType) -> i32 {
    i32::from(match kind {
        GroupType::Classic => v1::GroupType::Classic,
        GroupType::Consumer => v1::GroupType::Consumer,
        GroupType::Share => v1::GroupType::Share,
        _ => v1::GroupType::Unspecified,
    })
}
