//! ListOffsets, OffsetForLeaderEpoch and DeleteRecords.

use futures::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::*;
use raftline_metadata::access::Operation;
use raftline_proto::limits::MAX_PARTITIONS_PER_REQUEST;
use raftline_proto::{Error, LeaderEpoch, Offset, PartitionId};
use raftline_replication::Position;

use super::errors::{check_count, kafka_code};
use super::{Client, find_partition, isolation, millis};
use raftline_broker::fetch::FoundOffset;

pub async fn list_offsets(
    client: &mut Client,
    request: ListOffsetsRequest,
) -> Result<ListOffsetsResponse, Error> {
    check_count(
        request.topics.iter().map(|topic| topic.partitions.len()).sum(),
        MAX_PARTITIONS_PER_REQUEST,
        "partitions",
    )?;
    let queries: Vec<_> = (request.topics.iter())
        .flat_map(|topic| topic.partitions.iter().map(|wanted| query(client, &topic.name, wanted)))
        .collect();
    let sought: Vec<_> = queries.iter().flatten().map(|query| (query.id, query.position)).collect();
    let mut found =
        client.node.reads.find_offsets(&sought, isolation(request.isolation_level)).await.into_iter();
    let mut answers = queries
        .into_iter()
        .map(|query| answer(client, &query?, found.next().expect("there is one for each")));
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers).map(|(wanted, answer)| {
            let failed =
                |error: ResponseError| ListOffsetsPartitionResponse::default().with_error_code(error.code());
            answer.unwrap_or_else(failed).with_partition_index(wanted.partition_index)
        });
        ListOffsetsTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    Ok(ListOffsetsResponse::default().with_topics(topics.collect()))
}

struct Query {
    id: PartitionId,
    position: Position,
    leader_epoch: LeaderEpoch,
    /// The offset before the one that is found.
    wants_last: bool,
}

fn query(client: &Client, topic: &str, wanted: &ListOffsetsPartition) -> Result<Query, ResponseError> {
    let (id, partition) = find_partition(
        client.topic(Operation::Describe, topic),
        wanted.partition_index,
        wanted.current_leader_epoch,
    )?;
    let position = match wanted.timestamp {
        -1 => Position::End,
        -2 => Position::Start,
        -3 => Position::Newest,
        -4 => Position::LocalStart,
        // The last offset in tiered storage, and the first that waits to go there (KIP-1023).
        -5 => Position::Unarchived,
        -6 if client.version >= 11 => Position::Unarchived,
        ..0 => return Err(ResponseError::UnsupportedVersion),
        unix_ms => Position::Time(unix_ms),
    };
    Ok(Query { id, position, leader_epoch: partition.leader_epoch, wants_last: wanted.timestamp == -5 })
}

fn answer(
    client: &Client,
    &Query { id, position, leader_epoch, wants_last }: &Query,
    found: Result<FoundOffset, Error>,
) -> Result<ListOffsetsPartitionResponse, ResponseError> {
    let found = found.map_err(|error| match kafka_code(error.code) {
        ResponseError::OffsetNotAvailable if client.version < 5 => ResponseError::LeaderNotAvailable,
        code => code,
    })?;
    let mut answer = ListOffsetsPartitionResponse::default();
    let exists = match position {
        Position::Time(_) | Position::Newest => found.unix_ms.is_some(),
        Position::Unarchived => found.offset > Offset(0),
        Position::Start | Position::LocalStart | Position::End => true,
    };
    if exists {
        let offset = Offset(found.offset.0 - u64::from(wants_last));
        (answer.offset, answer.timestamp) = (offset.0 as i64, found.unix_ms.unwrap_or(-1));
        if client.version >= 4 {
            let epoch = client.node.partitions.epoch_at(id, offset);
            answer.leader_epoch =
                epoch.filter(|_| position != Position::End).unwrap_or(leader_epoch).0 as i32;
        }
    }
    Ok(answer)
}

pub async fn offset_for_leader_epoch(
    client: &mut Client,
    request: OffsetForLeaderEpochRequest,
) -> Result<OffsetForLeaderEpochResponse, Error> {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|wanted| {
            let found = find_partition(
                client.topic(Operation::Describe, &topic.topic),
                wanted.partition,
                wanted.current_leader_epoch,
            );
            // An epoch of -1 becomes one that no leader has reached, which has no end either.
            let epoch = LeaderEpoch(wanted.leader_epoch as u32);
            let end = found.and_then(|(id, _)| {
                client.node.partitions.epoch_end(id, epoch).map_err(|error| kafka_code(error.code))
            });
            let answer = EpochEndOffset::default().with_partition(wanted.partition);
            match end {
                Ok(Some((epoch, end))) => {
                    answer.with_leader_epoch(epoch.0 as i32).with_end_offset(end.0 as i64)
                }
                Ok(None) => answer,
                Err(error) => answer.with_error_code(error.code()),
            }
        });
        OffsetForLeaderTopicResult::default().with_partitions(partitions.collect()).with_topic(topic.topic)
    });
    Ok(OffsetForLeaderEpochResponse::default().with_topics(topics.collect()))
}

pub async fn delete_records(
    client: &mut Client,
    request: DeleteRecordsRequest,
) -> Result<DeleteRecordsResponse, Error> {
    check_count(
        request.topics.iter().map(|topic| topic.partitions.len()).sum(),
        MAX_PARTITIONS_PER_REQUEST,
        "partitions",
    )?;
    let (client, patience) = (&*client, millis(request.timeout_ms));
    let delete = async |topic: &str, index: i32, before: i64| {
        let (id, _) = find_partition(client.topic(Operation::Delete, topic), index, -1)?;
        let before = match before {
            -1 => None,
            _ => Some(Offset(u64::try_from(before).map_err(|_| ResponseError::OffsetOutOfRange)?)),
        };
        let place = before.map_or("its end".into(), |offset| format!("offset {offset}"));
        let action = format!("delete records of topic {topic:?}: partition {index} before {place}");
        client
            .rights
            .change(action, client.node.partitions.delete_records(id, before, patience))
            .await
            .map_err(|error| match error.code {
                raftline_proto::ErrorCode::Refused => ResponseError::PolicyViolation,
                code => kafka_code(code),
            })
    };
    let mut deletions = Vec::new();
    for topic in &request.topics {
        deletions.extend(
            topic.partitions.iter().map(|wanted| delete(&topic.name, wanted.partition_index, wanted.offset)),
        );
    }
    let mut results = join_all(deletions).await.into_iter();
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut results).map(|(wanted, result)| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(wanted.partition_index)
                .with_low_watermark(result.map_or(-1, |start| start.0 as i64))
                .with_error_code(result.err().map_or(0, |error| error.code()))
        });
        DeleteRecordsTopicResult::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    Ok(DeleteRecordsResponse::default().with_topics(topics.collect()))
}
