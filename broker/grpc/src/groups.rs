//! `raftline.v1.Groups`: membership and offsets, at each group's coordinator.

use std::time::Duration;

use raftline_coordinator::group::{
    self, Commit, Heartbeat, Join, JoinOutcome, MemberDescription, MemberRef, OffsetCommit, PartitionResults,
    Protocol, Summary, SyncRequest,
};
use raftline_coordinator::transaction::wire::writer_from_wire;
use raftline_metadata::access::Operation::Describe;
use raftline_metadata::access::{Resource, Rights};
use raftline_proto::consumer_protocol::{Assignment, PROTOCOL_TYPE, Subscription};
use raftline_proto::limits::MAX_TOPIC_NAME_BYTES;
use raftline_proto::v1::{self, *};
use raftline_proto::{Error, ErrorCode, LeaderEpoch, TopicId};
use raftline_rpc::v1::groups_server::Groups;
use raftline_server::Caller;
use tonic::{Request, Response};

use super::direct::check_count;
use super::{Answer, Services};
use raftline_broker::Claim;

#[tonic::async_trait]
impl Groups for Services {
    async fn find_coordinator(
        &self,
        request: Request<FindCoordinatorRequest>,
    ) -> Answer<FindCoordinatorResponse> {
        let (caller, request) = Caller::of(request)?;
        let broker = self.node.groups.find_coordinator(&caller.rights(), &request.group).await?;
        let unlisted = || {
            Error::new(
                ErrorCode::CoordinatorNotAvailable,
                format!("broker {} lacks this listener", broker.id),
            )
        };
        Ok(Response::new(FindCoordinatorResponse {
            coordinator: Some(self.address(&broker).ok_or_else(unlisted)?),
        }))
    }

    async fn join_group(&self, request: Request<JoinGroupRequest>) -> Answer<JoinGroupResponse> {
        let (caller, request) = Caller::of(request)?;

        let protocols =
            request.protocols.into_iter().map(|one| Protocol { name: one.name, metadata: one.metadata });
        let join = Join {
            group: request.group,
            member: member(request.member),
            client_id: request.client_id,
            client_host: caller.link.peer.ip().to_string(),
            session_timeout: millis(request.session_timeout_ms),
            rebalance_timeout: Some(millis(request.rebalance_timeout_ms))
                .filter(|timeout| !timeout.is_zero()),
            protocol_type: request.protocol_type,
            protocols: protocols.collect(),
            can_join_again: true,
            can_skip_assignment: true,
        };
        let introduce = |(who, metadata)| JoinedGroupMember { member: Some(member_to_wire(who)), metadata };
        Ok(Response::new(match self.node.groups.join(&caller.rights(), join).await? {
            JoinOutcome::MemberIdRequired(member_id) => {
                JoinGroupResponse { member_id, join_again: true, ..Default::default() }
            }
            JoinOutcome::Joined(joined) => JoinGroupResponse {
                member_id: joined.member_id,
                join_again: false,
                generation: joined.generation,
                protocol: joined.protocol,
                leader: joined.leader,
                members: joined.members.into_iter().map(introduce).collect(),
                skip_assignment: joined.skip_assignment,
            },
        }))
    }

    async fn sync_group(&self, request: Request<SyncGroupRequest>) -> Answer<SyncGroupResponse> {
        let (caller, request) = Caller::of(request)?;
        let SyncGroupRequest { group, member: who, generation, assignments } = request;
        let sync = SyncRequest { group, member: member(who), generation, assignments, ..Default::default() };
        Ok(Response::new(SyncGroupResponse {
            assignment: self.node.groups.sync(&caller.rights(), sync).await?.assignment,
        }))
    }

    async fn group_heartbeat(
        &self,
        request: Request<GroupHeartbeatRequest>,
    ) -> Answer<GroupHeartbeatResponse> {
        let (caller, request) = Caller::of(request)?;
        let GroupHeartbeatRequest { group, member: who, generation, max_wait_ms } = request;
        let beat = Heartbeat { group, member: member(who), generation, max_wait: millis(max_wait_ms) };
        self.node.groups.heartbeat(&caller.rights(), &beat).await?;
        Ok(Response::new(GroupHeartbeatResponse {}))
    }

    async fn leave_group(&self, request: Request<LeaveGroupRequest>) -> Answer<LeaveGroupResponse> {
        let (caller, request) = Caller::of(request)?;
        self.node
            .groups
            .leave(&caller.rights(), &request.group, &[member(request.member)])
            .await?
            .remove(0)?;
        Ok(Response::new(LeaveGroupResponse {}))
    }

    async fn commit_group_offsets(
        &self,
        request: Request<CommitGroupOffsetsRequest>,
    ) -> Answer<CommitGroupOffsetsResponse> {
        let (caller, request) = Caller::of(request)?;
        check_count(request.offsets.len())?;
        let commit = Commit {
            group: request.group,
            member: member(request.member),
            generation: request.generation,
            offsets: request.offsets.into_iter().map(offset_commit).collect::<Result<_, _>>()?,
            within: None,
        };
        let (rights, claim) = (caller.rights(), Claim { name: request.transactional_id, joins: true });
        let verdicts = match request.producer.map(writer_from_wire) {
            Some(writer) => {
                self.node.groups.commit_offsets_within(&rights, commit.clone(), &claim, writer).await?
            }
            None => self.node.groups.commit_offsets(&rights, &commit).await?,
        };
        let partitions = commit.offsets.into_iter().map(|one| (one.topic, one.partition));
        Ok(Response::new(CommitGroupOffsetsResponse { failures: failures(partitions, verdicts) }))
    }

    async fn fetch_group_offsets(
        &self,
        request: Request<FetchGroupOffsetsRequest>,
    ) -> Answer<FetchGroupOffsetsResponse> {
        let (caller, request) = Caller::of(request)?;
        let FetchGroupOffsetsRequest { group, topics, latest } = request;
        // An offset that was left out would pass for one that was never committed.
        let rights = caller.rights();
        topics.iter().try_for_each(|topic| rights.require(Describe, Resource::Topic(topic)))?;
        let topics = (!topics.is_empty()).then_some(&topics[..]);
        let unstable = self.node.groups.unstable_offsets(&rights, &group).await?;
        let (found, withheld) = self.node.groups.fetch_offsets(&rights, &group, topics, latest).await?;
        check_count(withheld.topics.len().saturating_mul(withheld.partitions.len()))?;
        let withheld = withheld.topics.into_iter().map(|topic| (topic, withheld.partitions.clone()));
        let unstable = (unstable.into_iter().chain(withheld).filter(|(_, indexes)| !indexes.is_empty()))
            .map(|(topic, indexes)| GroupPartitions { topic, partitions: Vec::from_iter(indexes) })
            .collect();
        let mut offsets = Vec::new();
        for (topic, found) in found {
            offsets.extend(found.partitions.into_iter().filter_map(|(partition, committed)| {
                Some(GroupOffset {
                    topic: topic.clone(),
                    topic_id: found.id.to_bytes(),
                    partition,
                    // A Kafka client commits a negative offset to say that there is none.
                    offset: committed.offset.try_into().ok()?,
                    leader_epoch: committed.leader_epoch.map(|epoch| epoch.0),
                    metadata: committed.metadata,
                    commit_unix_ms: committed.unix_ms,
                })
            }));
        }
        Ok(Response::new(FetchGroupOffsetsResponse { offsets, unstable }))
    }

    async fn delete_group_offsets(
        &self,
        request: Request<DeleteGroupOffsetsRequest>,
    ) -> Answer<DeleteGroupOffsetsResponse> {
        let (caller, request) = Caller::of(request)?;
        let DeleteGroupOffsetsRequest { group, topics } = request;
        check_count(topics.iter().map(|one| one.partitions.len()).sum())?;
        let mut partitions = Vec::new();
        for one in &topics {
            let topic = topic_name(one.topic.clone())?;
            partitions.extend(one.partitions.iter().map(|&partition| (topic.clone(), partition)));
        }
        let verdicts = self.node.groups.delete_offsets(&caller.rights(), &group, &partitions).await?;
        Ok(Response::new(DeleteGroupOffsetsResponse { failures: failures(partitions, verdicts) }))
    }

    async fn describe_group(&self, request: Request<DescribeGroupRequest>) -> Answer<DescribeGroupResponse> {
        let (caller, request) = Caller::of(request)?;
        let rights = caller.rights();
        let found = self.node.groups.describe(&rights, &request.group).await?;
        let consumes = found.summary.protocol_type == PROTOCOL_TYPE;
        Ok(Response::new(DescribeGroupResponse {
            group: Some(summary(found.summary)),
            generation: found.generation,
            protocol: found.protocol,
            members: found.members.into_iter().map(|one| described(one, consumes, &rights)).collect(),
        }))
    }

    async fn list_groups(&self, request: Request<ListGroupsRequest>) -> Answer<ListGroupsResponse> {
        let (caller, _) = Caller::of(request)?;
        let groups = self.node.groups.list(&caller.rights()).await?.into_iter().map(summary).collect();
        Ok(Response::new(ListGroupsResponse { groups }))
    }

    async fn delete_group(&self, request: Request<DeleteGroupRequest>) -> Answer<DeleteGroupResponse> {
        let (caller, request) = Caller::of(request)?;
        self.node.groups.delete(&caller.rights(), &request.group).await?;
        Ok(Response::new(DeleteGroupResponse {}))
    }
}

fn millis(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

fn member(who: Option<GroupMemberRef>) -> MemberRef {
    let GroupMemberRef { member_id, instance_id } = who.unwrap_or_default();
    MemberRef { id: member_id, instance: Some(instance_id).filter(|instance| !instance.is_empty()) }
}

fn member_to_wire(who: MemberRef) -> GroupMemberRef {
    GroupMemberRef { member_id: who.id, instance_id: who.instance.unwrap_or_default() }
}

/// A name is repeated for each of its partitions, so one that no topic can have fails the call.
fn topic_name(name: String) -> Result<String, Error> {
    if name.len() > MAX_TOPIC_NAME_BYTES { Err(Error::unknown_topic(&name)) } else { Ok(name) }
}

fn offset_commit(one: GroupOffset) -> Result<OffsetCommit, Error> {
    let too_large =
        |_| Error::new(ErrorCode::InvalidRequest, format!("offset {} is above {}", one.offset, i64::MAX));
    Ok(OffsetCommit {
        topic: topic_name(one.topic)?,
        topic_id: TopicId::from_optional_bytes(&one.topic_id)?,
        partition: one.partition,
        offset: one.offset.try_into().map_err(too_large)?,
        leader_epoch: one.leader_epoch.map(LeaderEpoch),
        metadata: one.metadata,
    })
}

fn failures(
    partitions: impl IntoIterator<Item = (String, u32)>,
    verdicts: PartitionResults,
) -> Vec<GroupOffsetFailure> {
    let failure = |((topic, partition), verdict): (_, Result<(), Error>)| {
        Some(GroupOffsetFailure { topic, partition, error: Some(verdict.err()?.into()) })
    };
    partitions.into_iter().zip(verdicts).filter_map(failure).collect()
}

fn summary(group: Summary) -> GroupSummary {
    let state = match group.state {
        group::GroupState::Empty => v1::GroupState::Empty,
        group::GroupState::PreparingRebalance => v1::GroupState::PreparingRebalance,
        group::GroupState::CompletingRebalance => v1::GroupState::CompletingRebalance,
        group::GroupState::Assigning | group::GroupState::Reconciling => v1::GroupState::Reconciling,
        group::GroupState::Stable => v1::GroupState::Stable,
    };
    GroupSummary {
        name: group.name,
        state: state.into(),
        protocol_type: group.protocol_type,
        members: group.members as u32,
        r#type: group_type(group.kind),
    }
}

fn group_type(kind: group::GroupType) -> i32 {
    i32::from(match kind {
        group::GroupType::Classic => v1::GroupType::Classic,
        group::GroupType::Consumer => v1::GroupType::Consumer,
        group::GroupType::Share => v1::GroupType::Share,
    })
}

fn described(mut one: MemberDescription, consumes: bool, rights: &Rights) -> GroupMember {
    let assigned = consumes.then(|| Assignment::decode(&one.assignment).ok()).flatten().unwrap_or_default();
    let subscribed = consumes.then(|| Subscription::decode_topics(&one.metadata).ok()).flatten();
    let mut named = subscribed.iter().flatten().chain(assigned.partitions.iter().map(|one| &one.topic));
    if named.any(|topic| !rights.sees_topic(topic)) {
        (one.metadata, one.assignment) = Default::default();
    }
    let partitions = assigned
        .partitions
        .into_iter()
        .filter(|one| rights.sees_topic(&one.topic))
        .map(|one| GroupPartitions { topic: one.topic, partitions: one.partitions });
    GroupMember {
        member: Some(member_to_wire(one.member)),
        client_id: one.client_id,
        client_host: one.client_host,
        metadata: one.metadata,
        assignment: one.assignment,
        partitions: partitions.collect(),
        r#type: group_type(one.consumer.map(|consumer| consumer.kind).unwrap_or_default()),
    }
}
