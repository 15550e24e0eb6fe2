//! DescribeQuorum, for Kafka's `kafka-metadata-quorum.sh describe`.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{self, DescribeQuorumRequest, DescribeQuorumResponse};
use raftline_metadata::access::{Operation, Resource};
use raftline_proto::{Error, time, v1};
use raftline_rpc::v1::cluster_client::ClusterClient;
use uuid::Uuid;

use super::errors::Refusal;
use super::{Client, host_and_port, text};

/// The name that Kafka's tools know the metadata log by. It has one partition.
const METADATA_TOPIC: &str = "__cluster_metadata";
const LISTENER: &str = "CONTROLLER";
/// Long enough for a failover.
const PATIENCE: Duration = Duration::from_secs(2);
const UNKNOWN: i64 = -1;

pub async fn describe_quorum(
    client: &mut Client,
    request: DescribeQuorumRequest,
) -> Result<DescribeQuorumResponse, Error> {
    let asks_for_the_log = matches!(&request.topics[..], [topic] if topic.topic_name.as_str() == METADATA_TOPIC
        && matches!(&topic.partitions[..], [partition] if partition.partition_index == 0));
    let quorum = if let Err(error) = client.rights.require(Operation::Describe, Resource::Cluster) {
        Err(error.into())
    } else if asks_for_the_log {
        let call = |channel| async {
            ClusterClient::new(channel).describe_quorum(v1::DescribeQuorumRequest {}).await
        };
        client.node.controller.ask(PATIENCE, call).await.map_err(Refusal::from)
    } else {
        Err(Refusal::new(
            ResponseError::UnknownTopicOrPartition,
            format!("ask for partition 0 of {METADATA_TOPIC}"),
        ))
    };
    Ok(match quorum {
        Ok(quorum) => describe(&quorum, client.version, time::unix_ms()),
        Err(Refusal { code, message }) => {
            DescribeQuorumResponse::default().with_error_code(code.code()).with_error_message(message)
        }
    })
}

fn describe(quorum: &v1::DescribeQuorumResponse, version: i16, now_unix_ms: i64) -> DescribeQuorumResponse {
    // Kafka's offsets are one past the last entry.
    let end = quorum.committed_offset as i64 + 1;
    let state = |member: &v1::QuorumMember| {
        let heard = member.silent_ms.map_or(UNKNOWN, |silence| now_unix_ms - silence as i64);
        let directory = Uuid::from_slice(&member.directory_id).ok().filter(|_| version >= 2);
        ReplicaState::default()
            .with_replica_id(messages::BrokerId(member.id as i32))
            .with_replica_directory_id(directory.unwrap_or_default())
            .with_log_end_offset(member.lag.map_or(UNKNOWN, |lag| end - lag as i64))
            .with_last_fetch_timestamp(heard)
            .with_last_caught_up_timestamp(if member.lag == Some(0) { heard } else { UNKNOWN })
    };
    let node = |member: &v1::QuorumMember| {
        let (host, port) = host_and_port(&member.address)?;
        let listener = Listener::default().with_name(text(LISTENER)).with_host(host).with_port(port);
        Some(
            Node::default().with_node_id(messages::BrokerId(member.id as i32)).with_listeners(vec![listener]),
        )
    };
    let partition = PartitionData::default()
        .with_leader_id(messages::BrokerId(quorum.leader as i32))
        .with_leader_epoch(quorum.epoch as i32)
        .with_high_watermark(end)
        .with_current_voters(quorum.voters.iter().map(state).collect())
        .with_observers(quorum.learners.iter().map(state).collect());
    let topic =
        TopicData::default().with_topic_name(text(METADATA_TOPIC).into()).with_partitions(vec![partition]);
    let nodes = quorum.voters.iter().filter(|_| version >= 2).filter_map(node);
    DescribeQuorumResponse::default().with_topics(vec![topic]).with_nodes(nodes.collect())
}

#[cfg(test)]
mod tests {
    use kafka_protocol::protocol::Encodable;

    use super::*;

    #[test]
    fn every_version_gives_each_voter_an_end_offset_and_only_the_last_has_addresses() {
        let voter = |id, lag| v1::QuorumMember {
            id,
            address: format!("c{id}:9192"),
            directory_id: vec![7; 16].into(),
            lag,
            silent_ms: lag,
        };
        let voters = vec![voter(1, Some(0)), voter(2, Some(4)), voter(3, None)];
        let quorum =
            v1::DescribeQuorumResponse { leader: 1, epoch: 3, committed_offset: 9, voters, learners: vec![] };
        for version in 0..=2 {
            let response = describe(&quorum, version, 1000);
            response.encode(&mut Vec::new(), version).unwrap();
            let voters = response.topics[0].partitions[0].current_voters.iter();
            let states: Vec<_> =
                voters.map(|voter| (voter.log_end_offset, voter.last_caught_up_timestamp)).collect();
            assert_eq!(states, [(10, 1000), (6, UNKNOWN), (UNKNOWN, UNKNOWN)]);
            assert_eq!(response.nodes.len(), if version == 2 { 3 } else { 0 });
        }
    }
}
