//! CreateTopics, DeleteTopics and CreatePartitions, passed on to the active controller.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::*;
use raftline_metadata::Values;
use raftline_metadata::access::Operation;
use raftline_proto::{Error, v1};
use uuid::Uuid;

use super::errors::{self, Refusal};
use super::{Client, TopicRef, configs, text};
use crate::changes::change_each;

pub async fn create_topics(
    client: &mut Client,
    request: CreateTopicsRequest,
) -> Result<CreateTopicsResponse, Error> {
    let topics = request.topics.into_iter().map(|topic| (topic.name.clone(), topic)).collect();
    let results = change_each(topics, |topic| create_topic(client, topic, request.validate_only)).await?;
    let results = results.into_iter().map(|(name, result)| {
        let (code, message) = errors::fields(&result);
        result.unwrap_or_default().with_name(name).with_error_code(code).with_error_message(message)
    });
    Ok(CreateTopicsResponse::default().with_topics(results.collect()))
}

async fn create_topic(
    client: &Client,
    mut topic: CreatableTopic,
    validate_only: bool,
) -> Result<CreatableTopicResult, Refusal> {
    let mut settings = BTreeMap::new();
    for config in &topic.configs {
        settings.insert(config.name.to_string(), configs::required_value(&config.name, &config.value)?);
    }
    topic.assignments.sort_by_key(|assignment| assignment.partition_index);
    if !topic.assignments.iter().zip(0..).all(|(assignment, index)| assignment.partition_index == index) {
        return Err(Refusal::new(
            ResponseError::InvalidReplicaAssignment,
            "partitions must be numbered from 0, with no gap",
        ));
    }
    if !topic.assignments.is_empty() && (topic.num_partitions, topic.replication_factor) != (-1, -1) {
        return Err(Refusal::new(
            ResponseError::InvalidRequest,
            "give either an assignment, or counts of partitions and replicas",
        ));
    }
    // The controller refuses a count of zero, and says what is allowed.
    let count = |count: i32| (count != -1).then_some(count.max(0) as u32);
    let request = v1::CreateTopicRequest {
        name: topic.name.to_string(),
        partitions: count(topic.num_partitions),
        replicas: count(topic.replication_factor.into()),
        assignments: topic
            .assignments
            .iter()
            .map(|assignment| replica_list(&assignment.broker_ids))
            .collect(),
        settings: settings.clone(),
        validate_only,
        ..Default::default()
    };
    let created = client.node.admin.create_topic(&client.caller, request).await?.topic.unwrap_or_default();
    let settings = client.image.settings().of_topic(&topic.name, Values::new()).with(&settings, &[])?;
    let configs = configs::of_topic(&settings, created.replicas as usize).map(|config| {
        CreatableTopicConfigs::default()
            .with_name(text(config.name))
            .with_value(Some(text(config.value())))
            .with_config_source(config.source())
    });
    Ok(CreatableTopicResult::default()
        .with_topic_id(Uuid::from_slice(&created.id).ok().filter(|_| !validate_only).unwrap_or_default())
        .with_num_partitions(created.partitions as i32)
        .with_replication_factor(created.replicas as i16)
        .with_configs(Some(configs.collect())))
}

/// A negative id becomes one that no broker has.
pub fn replica_list(brokers: &[BrokerId]) -> v1::ReplicaList {
    v1::ReplicaList { brokers: brokers.iter().map(|id| id.0 as u32).collect() }
}

pub async fn delete_topics(
    client: &mut Client,
    request: DeleteTopicsRequest,
) -> Result<DeleteTopicsResponse, Error> {
    let client = &*client;
    let newer = request
        .topics
        .into_iter()
        .map(|topic| topic.name.map_or(TopicRef::Id(topic.topic_id), TopicRef::Name));
    let topics = request
        .topic_names
        .into_iter()
        .map(TopicRef::Name)
        .chain(newer)
        .map(|topic| (topic.clone(), topic))
        .collect();
    let delete = |wanted: TopicRef| async move {
        let topic = client.find(Operation::Delete, &wanted)?;
        client
            .node
            .admin
            .delete_topic(
                &client.caller,
                v1::DeleteTopicRequest {
                    name: topic.name.to_string(),
                    topic_id: topic.id.to_bytes(),
                    purge: false,
                },
            )
            .await?;
        Ok((TopicName(text(&*topic.name)), Uuid::from_bytes(topic.id.0)))
    };
    let results = change_each(topics, delete).await?.into_iter().map(|(wanted, result)| {
        let (code, message) = errors::fields(&result);
        let (name, id) = result.unwrap_or_else(|_| wanted.fields());
        let name = (id.is_nil() || !name.is_empty()).then_some(name);
        DeletableTopicResult::default()
            .with_name(name)
            .with_topic_id(id)
            .with_error_code(code)
            .with_error_message(message)
    });
    Ok(DeleteTopicsResponse::default().with_responses(results.collect()))
}

pub async fn create_partitions(
    client: &mut Client,
    request: CreatePartitionsRequest,
) -> Result<CreatePartitionsResponse, Error> {
    let topics = request.topics.into_iter().map(|topic| (topic.name.clone(), topic)).collect();
    let results = change_each(topics, |topic| grow(client, topic, request.validate_only)).await?;
    let results = results.into_iter().map(|(name, result)| {
        let (code, message) = errors::fields(&result);
        CreatePartitionsTopicResult::default()
            .with_name(name)
            .with_error_code(code)
            .with_error_message(message)
    });
    Ok(CreatePartitionsResponse::default().with_results(results.collect()))
}

async fn grow(client: &Client, topic: CreatePartitionsTopic, validate_only: bool) -> Result<(), Refusal> {
    // For our own API this is a harmless repeat; Kafka's clients expect an error.
    if client.topic(Operation::Alter, &topic.name)?.partitions.len() == topic.count as usize {
        return Err(Refusal::new(
            ResponseError::InvalidPartitions,
            format!("the topic already has {} partitions", topic.count),
        ));
    }
    let request = v1::AlterTopicRequest {
        name: topic.name.to_string(),
        partitions: Some(topic.count.max(0) as u32),
        assignments: topic
            .assignments
            .iter()
            .flatten()
            .map(|assignment| replica_list(&assignment.broker_ids))
            .collect(),
        validate_only,
        ..Default::default()
    };
    Ok(client.node.admin.alter_topic(&client.caller, request).await.map(drop)?)
}
