//! OffsetCommit, OffsetFetch and OffsetDelete.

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
use crate::group::{Commit, Committed, OffsetCommit};
use crate::kafka::errors::check_count;
use crate::kafka::{Client, text, topic_name};

pub async fn offset_commit(
    client: &mut Client,
    request: OffsetCommitRequest,
) -> Result<OffsetCommitResponse, Error> {
    check_count(
        request.topics.iter().map(|topic| topic.partitions.len()).sum(),
        MAX_PARTITIONS_PER_REQUEST,
        "partitions",
    )?;
    let mut offsets = Vec::new();
    for topic in &request.topics {
        offsets.extend(topic.partitions.iter().map(|partition| OffsetCommit {
            topic: topic_name(&topic.name),
            topic_id: None,
            partition: partition.partition_index as u32,
            offset: partition.committed_offset,
            leader_epoch: u32::try_from(partition.committed_leader_epoch).ok().map(LeaderEpoch),
            metadata: partition.committed_metadata.as_deref().unwrap_or_default().to_owned(),
        }));
    }
    let commit = Commit {
        group: request.group_id.to_string(),
        member: member(&request.member_id, &request.group_instance_id),
        generation: Some(request.generation_id_or_member_epoch).filter(|&generation| generation >= 0),
        offsets,
    };
    // To Kafka's clients, whoever commits from outside a group with members is an unknown member.
    let mut codes =
        codes(client.node.commit_offsets(&client.rights, &commit).await.map_err(|error| match error.code {
            ErrorCode::GroupNotEmpty => Error { code: ErrorCode::UnknownMember, ..error },
            _ => error,
        }));
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(partition, code)| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
        });
        OffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    Ok(OffsetCommitResponse::default().with_topics(topics.collect()))
}

/// For each topic, its partitions with their commits.
type Offsets = Vec<(TopicName, Vec<(i32, Option<Committed>)>)>;

/// An error code, and the offsets of the wanted partitions or else of all.
async fn look_up(
    client: &Client,
    group: &str,
    wanted: Option<Vec<(TopicName, Vec<i32>)>>,
) -> Result<(i16, Offsets), Error> {
    check_count(
        wanted.iter().flatten().map(|(_, indexes)| indexes.len()).sum(),
        MAX_PARTITIONS_PER_REQUEST,
        "partitions",
    )?;
    let names: Option<Vec<_>> =
        wanted.as_ref().map(|wanted| wanted.iter().map(|(name, _)| name.to_string()).collect());
    let found = client.node.fetch_offsets(&client.rights, group, names.as_deref(), false).await;
    let (code, mut found) = (code_of(&found), found.unwrap_or_default());
    let offsets = match wanted {
        Some(wanted) => {
            // A partition that is named twice is answered once, or its metadata could be asked for without end.
            let mut seen = HashMap::<_, HashSet<_>>::new();
            let topics = wanted.into_iter().map(|(name, mut indexes)| {
                let seen = seen.entry(name.clone()).or_default();
                indexes.retain(|&index| seen.insert(index));
                let mut take = |index| found.get_mut(name.as_str())?.partitions.remove(&(index as u32));
                let partitions = indexes.into_iter().map(|index| (index, take(index))).collect();
                (name, partitions)
            });
            topics.collect()
        }
        None => {
            let all = |(index, committed)| (index as i32, Some(committed));
            found
                .into_iter()
                .map(|(name, topic)| (text(name).into(), topic.partitions.into_iter().map(all).collect()))
                .collect()
        }
    };
    Ok((code, offsets))
}

/// Version 8 put groups around the topics, in types that are otherwise the same.
macro_rules! topics {
    ($client:expr, $offsets:expr, $code:expr, $topic:ty, $partition:ty) => {{
        let partition = |code, (index, committed): (i32, Option<Committed>)| {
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
        let (code, offsets) = look_up(client, &request.group_id, wanted).await?;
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
        let (code, offsets) = look_up(client, &group.group_id, wanted).await?;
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
