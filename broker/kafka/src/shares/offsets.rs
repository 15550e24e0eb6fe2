//! DescribeShareGroupOffsets, AlterShareGroupOffsets and DeleteShareGroupOffsets. Any broker answers them.

use std::collections::{BTreeMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_share_group_offsets_response::*;
use kafka_protocol::messages::delete_share_group_offsets_response::*;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::describe_share_group_offsets_response::*;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use raftline_metadata::Topic;
use raftline_metadata::access::{Operation, Resource};
use raftline_proto::limits::MAX_PARTITIONS_PER_REQUEST;
use raftline_proto::v1::{PartitionOffset, QueuePartition};
use raftline_proto::{Error, ErrorCode};
use uuid::Uuid;

use crate::errors::{Refusal, bad_request, check_count, coordinator_code, fields};
use crate::groups::MAX_GROUPS_PER_REQUEST;
use crate::{Client, find_partition, text};

const UNKNOWN: i64 = -1;

fn group_error(error: Error) -> (i16, Option<StrBytes>) {
    (coordinator_code(&error), Refusal::from(error).message)
}

fn id_of(topic: Result<&Topic, ResponseError>) -> Uuid {
    topic.map_or(Uuid::nil(), |topic| Uuid::from_bytes(topic.id.0))
}

pub async fn describe(
    client: &mut Client,
    request: DescribeShareGroupOffsetsRequest,
) -> Result<DescribeShareGroupOffsetsResponse, Error> {
    check_count(request.groups.len(), MAX_GROUPS_PER_REQUEST, "groups")?;
    let topics = request.groups.iter().flat_map(|group| group.topics.iter().flatten());
    check_count(topics.map(|topic| topic.partitions.len()).sum(), MAX_PARTITIONS_PER_REQUEST, "partitions")?;
    let (mut response, mut seen) = (DescribeShareGroupOffsetsResponse::default(), HashSet::new());
    for wanted in request.groups.into_iter().filter(|group| seen.insert(group.group_id.clone())) {
        let mut group =
            DescribeShareGroupOffsetsResponseGroup::default().with_group_id(wanted.group_id.clone());
        match describe_group(client, wanted).await {
            Ok(topics) => group.topics = topics,
            Err(error) => (group.error_code, group.error_message) = group_error(error),
        }
        response.groups.push(group);
    }
    Ok(response)
}

async fn describe_group(
    client: &Client,
    group: DescribeShareGroupOffsetsRequestGroup,
) -> Result<Vec<DescribeShareGroupOffsetsResponseTopic>, Error> {
    let found = match client.node.queue_admin.describe(&client.rights, &group.group_id).await {
        // As in Kafka, what is not a share group has no offsets.
        Err(error) if matches!(error.code, ErrorCode::UnknownGroup | ErrorCode::WrongGroupType) => Vec::new(),
        found => found?,
    };
    let mut known = BTreeMap::<&str, BTreeMap<i32, &QueuePartition>>::new();
    for one in &found {
        known.entry(&one.topic).or_default().insert(one.partition as i32, one);
    }
    let wanted: Vec<(TopicName, Vec<i32>)> = match group.topics {
        Some(topics) => topics.into_iter().map(|topic| (topic.topic_name, topic.partitions)).collect(),
        None => known.iter().map(|(name, all)| (text(*name).into(), all.keys().copied().collect())).collect(),
    };
    let topics = wanted.into_iter().map(|(name, indexes)| {
        let (topic, known) = (client.topic(Operation::Describe, &name), known.get(name.as_str()));
        let partitions = indexes
            .into_iter()
            .map(|index| describe_partition(topic, index, known.and_then(|all| all.get(&index).copied())));
        DescribeShareGroupOffsetsResponseTopic::default()
            .with_topic_id(id_of(topic))
            .with_partitions(partitions.collect())
            .with_topic_name(name)
    });
    Ok(topics.collect())
}

fn describe_partition(
    topic: Result<&Topic, ResponseError>,
    index: i32,
    progress: Option<&QueuePartition>,
) -> DescribeShareGroupOffsetsResponsePartition {
    let denial = topic.err().filter(|error| *error == ResponseError::TopicAuthorizationFailed);
    let start = progress.and_then(|it| it.start_offset);
    let lag = progress.and_then(|it| Some(it.waiting? + it.in_flight?));
    let epoch = start.and(find_partition(topic, index, -1).ok()).map(|(_, it)| it.leader_epoch.0 as i32);
    DescribeShareGroupOffsetsResponsePartition::default()
        .with_partition_index(index)
        .with_error_code(denial.map_or(0, |error| error.code()))
        .with_start_offset(start.map_or(UNKNOWN, |offset| offset as i64))
        .with_leader_epoch(epoch.unwrap_or(-1))
        .with_lag(lag.map_or(UNKNOWN, |lag| lag as i64))
}

pub async fn alter(
    client: &mut Client,
    request: AlterShareGroupOffsetsRequest,
) -> Result<AlterShareGroupOffsetsResponse, Error> {
    let count = request.topics.iter().map(|topic| topic.partitions.len()).sum();
    check_count(count, MAX_PARTITIONS_PER_REQUEST, "partitions")?;
    let mut response = AlterShareGroupOffsetsResponse::default();
    match alter_group(client, request).await {
        Ok(topics) => response.responses = topics,
        Err(error) => (response.error_code, response.error_message) = group_error(error),
    }
    Ok(response)
}

async fn alter_group(
    client: &Client,
    request: AlterShareGroupOffsetsRequest,
) -> Result<Vec<AlterShareGroupOffsetsResponseTopic>, Error> {
    client.rights.require(Operation::Read, Resource::Group(&request.group_id))?;
    // Of a partition that is named twice, the last offset counts.
    let mut wanted = IndexMap::<TopicName, IndexMap<i32, i64>>::new();
    for topic in request.topics {
        let offsets = topic.partitions.iter().map(|one| (one.partition_index, one.start_offset));
        wanted.entry(topic.topic_name).or_default().extend(offsets);
    }
    let (mut topics, mut offsets) = (Vec::new(), Vec::new());
    for (name, starts) in wanted {
        let topic = client.topic(Operation::Read, &name);
        let mut answer = AlterShareGroupOffsetsResponseTopic::default().with_topic_id(id_of(topic));
        for (index, start) in starts {
            let checked = check_start(topic, index, start);
            let (code, message) = fields(&checked);
            offsets.extend(checked);
            let partition = AlterShareGroupOffsetsResponsePartition::default().with_partition_index(index);
            answer.partitions.push(partition.with_error_code(code).with_error_message(message));
        }
        topics.push(answer.with_topic_name(name));
    }
    if !offsets.is_empty() {
        client.node.queue_admin.reset(&client.rights, &request.group_id, &offsets).await?;
    }
    Ok(topics)
}

fn check_start(
    topic: Result<&Topic, ResponseError>,
    index: i32,
    start: i64,
) -> Result<PartitionOffset, Refusal> {
    let (id, _) = find_partition(topic, index, -1)?;
    let offset = u64::try_from(start)
        .map_err(|_| bad_request(format!("a start offset may not be negative, and is {start}")))?;
    Ok(PartitionOffset { topic: topic?.name.to_string(), partition: id.index, offset })
}

pub async fn delete(
    client: &mut Client,
    request: DeleteShareGroupOffsetsRequest,
) -> Result<DeleteShareGroupOffsetsResponse, Error> {
    check_count(request.topics.len(), MAX_PARTITIONS_PER_REQUEST, "topics")?;
    let mut response = DeleteShareGroupOffsetsResponse::default();
    match delete_in_group(client, request).await {
        Ok(topics) => response.responses = topics,
        Err(error) => (response.error_code, response.error_message) = group_error(error),
    }
    Ok(response)
}

async fn delete_in_group(
    client: &Client,
    request: DeleteShareGroupOffsetsRequest,
) -> Result<Vec<DeleteShareGroupOffsetsResponseTopic>, Error> {
    let (admin, group) = (&client.node.queue_admin, &request.group_id);
    client.rights.require(Operation::Delete, Resource::Group(group))?;
    let begun =
        HashSet::<_>::from_iter(admin.describe(&client.rights, group).await?.into_iter().map(|it| it.topic));
    let (mut topics, mut doomed) = (Vec::new(), Vec::new());
    for name in IndexSet::<_>::from_iter(request.topics.into_iter().map(|topic| topic.topic_name)) {
        let topic = client.topic(Operation::Read, &name);
        let checked = topic.map_err(Refusal::from).and_then(|_| {
            let why = "the group has no offsets in this topic";
            begun.get(name.as_str()).ok_or_else(|| Refusal::new(ResponseError::UnknownTopicOrPartition, why))
        });
        let (code, message) = fields(&checked);
        doomed.extend(checked.cloned());
        let answer = DeleteShareGroupOffsetsResponseTopic::default().with_topic_id(id_of(topic));
        topics.push(answer.with_topic_name(name).with_error_code(code).with_error_message(message));
    }
    if !doomed.is_empty() {
        admin.delete_topics(&client.rights, group, &doomed).await?;
    }
    Ok(topics)
}
