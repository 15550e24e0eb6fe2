//! The samples about topics and their settings.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::{Sample, Subject, TOPIC_RESOURCE, sample};
use raftline_testing::wire::text;

impl Subject {
    pub(super) fn of_topics(&self, key: ApiKey, v: i16) -> Option<Sample> {
        let (name, replicas): (TopicName, _) = (text(&self.topic), vec![BrokerId(self.broker)]);
        let (setting, value) = (StrBytes::from("retention.ms"), Some(StrBytes::from("86400000")));
        Some(match key {
            ApiKey::CreateTopics => {
                use create_topics_request::*;
                let topic = message!(CreatableTopic {
                    name: text(&format!("{}-2", self.topic)),
                    num_partitions: -1,
                    replication_factor: -1,
                    assignments: vec![message!(CreatableReplicaAssignment { broker_ids: replicas })],
                    configs: vec![message!(CreatableTopicConfig { name: setting, value: value })],
                });
                sample(v, message!(CreateTopicsRequest { topics: vec![topic] }))
            }
            ApiKey::DeleteTopics if v < 6 => {
                sample(v, message!(DeleteTopicsRequest { topic_names: vec![name] }))
            }
            ApiKey::DeleteTopics => {
                let topic = message!(delete_topics_request::DeleteTopicState { topic_id: self.topic_id });
                sample(v, message!(DeleteTopicsRequest { topics: vec![topic] }))
            }
            ApiKey::CreatePartitions => {
                use create_partitions_request::*;
                let added = vec![message!(CreatePartitionsAssignment { broker_ids: replicas })];
                let topic =
                    message!(CreatePartitionsTopic { name: name, count: 2, assignments: Some(added) });
                sample(v, message!(CreatePartitionsRequest { topics: vec![topic] }))
            }
            ApiKey::DescribeTopicPartitions => {
                let topic = message!(describe_topic_partitions_request::TopicRequest { name: name });
                sample(v, message!(DescribeTopicPartitionsRequest { topics: vec![topic] }))
            }
            ApiKey::DescribeConfigs => {
                let resource = message!(describe_configs_request::DescribeConfigsResource {
                    resource_type: TOPIC_RESOURCE,
                    resource_name: name.0,
                    configuration_keys: None,
                });
                let broker =
                    resource.clone().with_resource_type(4).with_resource_name(text(&self.broker.to_string()));
                let request = message!(DescribeConfigsRequest {
                    include_synonyms: true,
                    include_documentation: v >= 3
                });
                sample(v, request.with_resources(vec![resource, broker]))
            }
            ApiKey::AlterConfigs => {
                use alter_configs_request::*;
                let resource =
                    message!(AlterConfigsResource { resource_type: TOPIC_RESOURCE, resource_name: name.0 });
                let configs = vec![message!(AlterableConfig { name: setting, value: value })];
                sample(v, message!(AlterConfigsRequest { resources: vec![resource.with_configs(configs)] }))
            }
            ApiKey::IncrementalAlterConfigs => {
                use incremental_alter_configs_request::*;
                let resource =
                    message!(AlterConfigsResource { resource_type: TOPIC_RESOURCE, resource_name: name.0 });
                let configs = vec![message!(AlterableConfig { name: setting, value: value })];
                sample(
                    v,
                    message!(IncrementalAlterConfigsRequest {
                        resources: vec![resource.with_configs(configs)]
                    }),
                )
            }
            _ => return None,
        })
    }
}
