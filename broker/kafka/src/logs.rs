//! DescribeLogDirs and DescribeProducers: what this broker's own logs hold.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::*;
use raftline_metadata::access::{Operation, Resource};
use raftline_proto::{Error, PartitionId};

use super::errors::{self, Refusal};
use super::{Client, find_partition, text};

pub async fn describe_log_dirs(
    client: &mut Client,
    request: DescribeLogDirsRequest,
) -> Result<DescribeLogDirsResponse, Error> {
    if client.rights.require(Operation::Describe, Resource::Cluster).is_err() {
        // Before version 3 there is no error code, and the answer is just empty.
        let code = if client.version >= 3 { ResponseError::ClusterAuthorizationFailed.code() } else { 0 };
        return Ok(DescribeLogDirsResponse::default().with_error_code(code));
    }
    let (node, image) = (&client.node, &client.image);
    let wanted: Option<BTreeSet<PartitionId>> = request.topics.map(|topics| {
        let ids = topics.iter().flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|&index| find_partition(client.topic(Operation::Describe, &topic.topic), index, -1))
        });
        ids.flatten().map(|(id, _)| id).collect()
    });
    let hosted: Vec<_> = image
        .hosted_by(node.config.id)
        .filter(|id| wanted.as_ref().is_none_or(|wanted| wanted.contains(id)))
        .collect();
    let sizes = node.partitions.inspect(&hosted, |id| *id, |id, log| (*id, log.size()));
    let disk = node.partitions.disk_usage();
    let topics = sizes.chunk_by(|a, b| a.0.topic == b.0.topic).filter_map(|logs| {
        let partitions = logs.iter().map(|&(id, size)| {
            DescribeLogDirsPartition::default()
                .with_partition_index(id.index as i32)
                .with_partition_size(size as i64)
        });
        let name =
            text(&*image.topic(logs[0].0.topic).filter(|topic| client.rights.sees_topic(&topic.name))?.name);
        Some(DescribeLogDirsTopic::default().with_name(name.into()).with_partitions(partitions.collect()))
    });
    let directory = DescribeLogDirsResult::default()
        .with_log_dir(text(node.config.shown_data_dir()))
        .with_topics(topics.collect())
        .with_total_bytes(disk.total_bytes as i64)
        .with_usable_bytes(disk.available_bytes as i64)
        // A cordoned directory (KIP-1066) gets no new replicas, and neither does a draining broker's only one.
        .with_is_cordoned(image.broker(node.config.id).is_some_and(|broker| broker.draining));
    Ok(DescribeLogDirsResponse::default().with_results(vec![directory]))
}

pub async fn describe_producers(
    client: &mut Client,
    request: DescribeProducersRequest,
) -> Result<DescribeProducersResponse, Error> {
    let mut seen = BTreeSet::new();
    let mut describe = |topic: &str, index: i32| -> Result<Vec<ProducerState>, Refusal> {
        let (id, _) = find_partition(client.topic(Operation::Read, topic), index, -1)?;
        if !seen.insert(id) {
            return Err(Refusal::new(ResponseError::InvalidRequest, "the partition is named twice"));
        }
        let producers = client.node.partitions.producers(id)?;
        let states = producers.into_iter().map(|(producer, open)| {
            ProducerState::default()
                .with_producer_id(producer.id.0.into())
                .with_producer_epoch(producer.epoch.into())
                .with_last_sequence(producer.last_sequence)
                .with_last_timestamp(producer.last_unix_ms.min(client.node.clock.now().unix_ms))
                .with_coordinator_epoch(-1)
                .with_current_txn_start_offset(open.map_or(-1, |open| open.first.0 as i64))
        });
        Ok(states.collect())
    };
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partition_indexes.iter().map(|&index| {
            let (found, mut answer) =
                (describe(&topic.name, index), PartitionResponse::default().with_partition_index(index));
            (answer.error_code, answer.error_message) = errors::fields(&found);
            answer.with_active_producers(found.unwrap_or_default())
        });
        TopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    Ok(DescribeProducersResponse::default().with_topics(topics.collect()))
}
