//! OffsetCommit, OffsetFetch and OffsetDelete.

use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use std::collections::{HashMap, HashSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::*;
use kafka_protocol::messages::*;
use raftline_proto::limits::MAX_PARTITIONS_PER_REQUEST;
use raftline_proto::{Error, ErrorCode, LeaderEpoch};

use super::{MAX_GROUPS_PER_REQUEST, code_of, codes, member};
use crate::group::{Commit, Committed, MemberRef, OffsetCommit};
use crate::kafka::errors::check_count;
use crate::kafka::transactions::writer;
use crate::kafka::{Client, text, topic_name};
use crate::node::coordinator::Claim;

/// The two kinds of commit have the same fields, in types of their own.
macro_rules! offsets {
    ($request:expr) => {{
        let count = $request.topics.iter().map(|topic| topic.partitions.len()).sum();
        check_count(count, MAX_PARTITIONS_PER_REQUEST, "partitions")?;
        let all = $request.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|partition| OffsetCommit {
                topic: topic_name(&topic.name),
                topic_id: None,
                partition: partition.partition_index as u32,
                offset: partition.committed_offset,
                leader_epoch: u32::try_from(partition.committed_leader_epoch).ok().map(LeaderEpoch),
                metadata: partition.committed_metadata.as_deref().unwrap_or_default().to_owned(),
            })
        });
        all.collect()
    }};
}

macro_rules! verdicts {
    ($request:expr, $codes:expr, $topic:ty, $partition:ty) => {{
        let topics = $request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut $codes).map(|(partition, code)| {
                <$partition>::default().with_partition_index(partition.partition_index).with_error_code(code)
            });
            <$topic>::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        topics.collect()
    }};
}

pub async fn offset_commit(
    client: &mut Client,
    request: OffsetCommitRequest,
) -> Result<OffsetCommitResponse, Error> {
    let offsets = offsets!(request);
    let commit = Commit {
        group: request.group_id.to_string(),
        member: member(&request.member_id, &request.group_instance_id),
        generation: Some(request.generation_id_or_member_epoch).filter(|&generation| generation >= 0),
        offsets,
        within: None,
    };
    // To Kafka's clients, whoever commits from outside a group with members is an unknown member.
    let mut codes =
        codes(client.node.commit_offsets(&client.rights, &commit).await.map_err(|error| match error.code {
            ErrorCode::GroupNotEmpty => Error { code: ErrorCode::UnknownMember, ..error },
            _ => error,
        }));
    let topics = verdicts!(request, codes, OffsetCommitResponseTopic, OffsetCommitResponsePartition);
    Ok(OffsetCommitResponse::default().with_topics(topics))
}

pub async fn txn_offset_commit(
    client: &mut Client,
    request: TxnOffsetCommitRequest,
) -> Result<TxnOffsetCommitResponse, Error> {
    let commit = Commit {
        group: request.group_id.to_string(),
        member: member(&request.member_id, &request.group_instance_id),
        generation: Some(request.generation_id_or_member_epoch).filter(|&generation| generation >= 0),
        offsets: offsets!(request),
        within: None,
    };
    let claim = Claim { name: request.transactional_id.to_string(), joins: client.version >= 5 };
    let verdicts = client.node.commit_offsets_within(
        &client.rights,
        commit,
        &claim,
        writer(request.producer_id, request.producer_epoch),
    );
    // Producers know fewer codes than consumers do, and take the others for fatal.
    let mut codes = codes(verdicts.await.map_err(|error| match error.code {
        ErrorCode::ProducerFenced => Error { code: ErrorCode::StaleProducerEpoch, ..error },
        ErrorCode::StaleMemberEpoch | ErrorCode::FencedMemberEpoch => {
            Error { code: ErrorCode::IllegalGeneration, ..error }
        }
        _ if error.is_retriable() && error.code != ErrorCode::CoordinatorLoading => {
            Error { code: ErrorCode::CoordinatorNotAvailable, ..error }
        }
        _ => error,
    }));
    let topics = verdicts!(request, codes, TxnOffsetCommitResponseTopic, TxnOffsetCommitResponsePartition);
    Ok(TxnOffsetCommitResponse::default().with_topics(topics))
}

/// For each topic, its partitions with their commits. One that a transaction may yet change has an error.
type Offsets = Vec<(TopicName, Vec<(i32, Result<Option<Committed>, ResponseError>)>)>;

/// An error code, and the offsets of the wanted partitions or else of all.
async fn look_up(
    client: &Client,
    group: &str,
    reader: Option<(MemberRef, i32)>,
    wanted: Option<Vec<(TopicName, Vec<i32>)>>,
    only_stable: bool,
) -> Result<(i16, Offsets), Error> {
    check_count(
        wanted.iter().flatten().map(|(_, indexes)| indexes.len()).sum(),
        MAX_PARTITIONS_PER_REQUEST,
        "partitions",
    )?;
    let names: Option<Vec<_>> =
        wanted.as_ref().map(|wanted| wanted.iter().map(|(name, _)| name.to_string()).collect());
    let found = async {
        if let Some((who, epoch)) = &reader {
            client.node.check_reader(&client.rights, group, who, *epoch).await?;
        }
        let unstable = if only_stable {
            client.node.unstable_offsets(&client.rights, group).await?
        } else {
            Default::default()
        };
        Ok((unstable, client.node.fetch_offsets(&client.rights, group, names.as_deref(), false).await?))
    };
    let found = found.await;
    let (code, (unstable, mut found)) = (code_of(&found), found.unwrap_or_default());
    let judge = |topic: &str, index: u32, committed| match unstable
        .get(topic)
        .is_some_and(|all| all.contains(&index))
    {
        true => (index as i32, Err(ResponseError::UnstableOffsetCommit)),
        false => (index as i32, Ok(committed)),
    };
    let offsets = match wanted {
        Some(wanted) => {
            // A partition that is named twice is answered once, or its metadata could be asked for without end.
            let mut seen = HashMap::<_, HashSet<_>>::new();
            let topics = wanted.into_iter().map(|(name, mut indexes)| {
                let seen = seen.entry(name.clone()).or_default();
                indexes.retain(|&index| seen.insert(index));
                let mut take = |index| found.get_mut(name.as_str())?.partitions.remove(&(index as u32));
                let partitions =
                    indexes.into_iter().map(|index| judge(&name, index as u32, take(index))).collect();
                (name, partitions)
            });
            topics.collect()
        }
        None => {
            let topics = found.into_iter().map(|(name, topic)| {
                let partitions = topic
                    .partitions
                    .into_iter()
                    .map(|(index, committed)| judge(&name, index, Some(committed)))
                    .collect();
                (text(name).into(), partitions)
            });
            topics.collect()
        }
    };
    Ok((code, offsets))
}

/// Version 8 put groups around the topics, in types that are otherwise the same.
macro_rules! topics {
    ($client:expr, $offsets:expr, $code:expr, $topic:ty, $partition:ty) => {{
        let partition = |code, (index, found): (i32, Result<Option<Committed>, ResponseError>)| {
            let (code, committed) = found.map_or_else(|error| (error.code(), None), |found| (code, found));
            let epoch = committed.as_ref().and_then(|committed| committed.leader_epoch);
            <$partition>::default()
                .with_partition_index(index)
                .with_error_code(code)
                .with_committed_offset(committed.as_ref().map_or(-1, |committed| committed.offset))
                .with_committed_leader_epoch(epoch.map_or(-1, |epoch| epoch.0 as i32))
                .with_metadata(Some(text(committed.map(|committed| committed.metadata).unwrap_or_default())))
        };
        let topics = $offsets.into_iter().map(|(name, partitions)| {
            let is_denied = $code == 0 && !$client.rights.sees_topic(&name);
            let code = if is_denied { ResponseError::TopicAuthorizationFailed.code() } else { $code };
            <$topic>::default()
                .with_name(name)
                .with_partitions(partitions.into_iter().map(|one| partition(code, one)).collect())
        });
        topics.collect()
    }};
}

pub async fn offset_fetch(
    client: &mut Client,
    request: OffsetFetchRequest,
) -> Result<OffsetFetchResponse, Error> {
    let mut response = OffsetFetchResponse::default();
    if client.version < 8 {
        let wanted = request
            .topics
            .map(|topics| topics.into_iter().map(|topic| (topic.name, topic.partition_indexes)).collect());
        let (code, offsets) =
            look_up(client, &request.group_id, None, wanted, request.require_stable).await?;
        response.topics =
            topics!(client, offsets, code, OffsetFetchResponseTopic, OffsetFetchResponsePartition);
        return Ok(response.with_error_code(code));
    }
    check_count(request.groups.len(), MAX_GROUPS_PER_REQUEST, "groups")?;
    let mut seen = HashSet::new();
    for group in request.groups.into_iter().filter(|group| seen.insert(group.group_id.clone())) {
        let wanted = group
            .topics
            .map(|topics| topics.into_iter().map(|topic| (topic.name, topic.partition_indexes)).collect());
        // Only a member of the consumer protocol gives an epoch.
        let who = member(&group.member_id.unwrap_or_default(), &None);
        let reader = (group.member_epoch >= 0).then_some((who, group.member_epoch));
        let (code, offsets) =
            look_up(client, &group.group_id, reader, wanted, request.require_stable).await?;
        let topics = topics!(client, offsets, code, OffsetFetchResponseTopics, OffsetFetchResponsePartitions);
        response.groups.push(
            OffsetFetchResponseGroup::default()
                .with_group_id(group.group_id)
                .with_error_code(code)
                .with_topics(topics),
        );
    }
    Ok(response)
}

pub async fn offset_delete(
    client: &mut Client,
    request: OffsetDeleteRequest,
) -> Result<OffsetDeleteResponse, Error> {
    check_count(
        request.topics.iter().map(|topic| topic.partitions.len()).sum(),
        MAX_PARTITIONS_PER_REQUEST,
        "partitions",
    )?;
    let mut wanted = Vec::new();
    for topic in &request.topics {
        wanted.extend(
            topic
                .partitions
                .iter()
                .map(|partition| (topic_name(&topic.name), partition.partition_index as u32)),
        );
    }
    let deleted = client.node.delete_offsets(&client.rights, &request.group_id, &wanted).await;
    let response = OffsetDeleteResponse::default().with_error_code(code_of(&deleted));
    let mut codes = codes(deleted);
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(partition, code)| {
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
        });
        OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    Ok(response.with_topics(topics.collect()))
}
