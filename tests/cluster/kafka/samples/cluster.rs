//! The samples about the cluster.

use kafka_protocol::messages::*;

use super::{Sample, Subject, sample};
use raftline_testing::wire::{self, text};

impl Subject {
    pub(super) fn of_cluster(&self, key: ApiKey, v: i16) -> Option<Sample> {
        let name: TopicName = text(&self.topic);
        Some(match key {
            ApiKey::ApiVersions => sample(v, ApiVersionsRequest::default()),
            ApiKey::ListConfigResources => sample(v, ListConfigResourcesRequest::default()),
            ApiKey::Metadata => {
                let mut request = wire::metadata(&self.topic).with_allow_auto_topic_creation(v < 4);
                request.include_cluster_authorized_operations = (8..=10).contains(&v);
                request.include_topic_authorized_operations = v >= 8;
                let by_id =
                    message!(metadata_request::MetadataRequestTopic { name: None, topic_id: self.topic_id });
                request.topics.as_mut()?.extend((v >= 10).then_some(by_id));
                sample(v, request)
            }
            ApiKey::DescribeCluster => {
                let request =
                    message!(DescribeClusterRequest { include_cluster_authorized_operations: true });
                sample(v, request.with_include_fenced_brokers(v >= 2))
            }
            ApiKey::DescribeQuorum => {
                use describe_quorum_request::*;
                let topic = message!(TopicData {
                    topic_name: text("__cluster_metadata"),
                    partitions: vec![Default::default()]
                });
                sample(v, message!(DescribeQuorumRequest { topics: vec![topic] }))
            }
            ApiKey::ElectLeaders => {
                let topic =
                    message!(elect_leaders_request::TopicPartitions { topic: name, partitions: vec![0] });
                sample(v, message!(ElectLeadersRequest { topic_partitions: Some(vec![topic]) }))
            }
            ApiKey::AlterPartitionReassignments => {
                use alter_partition_reassignments_request::*;
                let partition =
                    message!(ReassignablePartition { replicas: Some(vec![BrokerId(self.broker)]) });
                let topic = message!(ReassignableTopic { name: name, partitions: vec![partition] });
                sample(v, message!(AlterPartitionReassignmentsRequest { topics: vec![topic] }))
            }
            ApiKey::ListPartitionReassignments => {
                use list_partition_reassignments_request::*;
                let topic =
                    message!(ListPartitionReassignmentsTopics { name: name, partition_indexes: vec![0] });
                sample(v, message!(ListPartitionReassignmentsRequest { topics: Some(vec![topic]) }))
            }
            _ => return None,
        })
    }
}
