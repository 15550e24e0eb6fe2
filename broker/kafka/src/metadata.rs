//! Metadata, DescribeCluster and DescribeTopicPartitions, all from the broker's own image.

use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use indexmap::IndexSet;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{self, *};
use kafka_protocol::protocol::StrBytes;
use raftline_metadata::access::{Operation, Resource};
use raftline_metadata::{BrokerState, INTERNAL_TOPICS, Image, Partition, Topic, check_topic_name};
use raftline_proto::{Error, v1};
use uuid::Uuid;

use super::errors::{check_count, kafka_code};
use super::{Client, TopicRef, node_id, node_ids, text};

const MAX_TOPICS_PER_REQUEST: usize = 250_000;
/// A client that asks for new topics waits this long, and is then told to ask again.
const CREATION_WAIT: Duration = Duration::from_secs(2);
const CREATIONS_AT_ONCE: usize = 32;
const MAX_PARTITIONS_PER_PAGE: usize = 2000;
const BROKER_ENDPOINTS: i8 = 1;

pub async fn metadata(client: &mut Client, request: MetadataRequest) -> Result<MetadataResponse, Error> {
    // In version 0 an empty list means all topics; later it means none.
    let wanted = request.topics.filter(|topics| client.version > 0 || !topics.is_empty()).map(|topics| {
        let refs = topics.into_iter().map(|topic| match topic.name {
            Some(name) if topic.topic_id.is_nil() => TopicRef::Name(name),
            _ => TopicRef::Id(topic.topic_id),
        });
        refs.collect::<IndexSet<_>>()
    });
    check_count(wanted.as_ref().map_or(0, IndexSet::len), MAX_TOPICS_PER_REQUEST, "topics")?;
    let mut creations = HashMap::new();
    if let Some(wanted) =
        wanted.as_ref().filter(|_| request.allow_auto_topic_creation && client.node.config.auto_create_topics)
    {
        creations = create_missing(client, wanted).await;
        client.image = client.node.metadata.image()?;
    }

    let (client, image) = (&*client, &*client.image);
    let describe = |topic: &Topic| {
        let described = describe_topic(client, topic);
        if request.include_topic_authorized_operations {
            described.with_topic_authorized_operations(client.operations(Resource::Topic(&topic.name)))
        } else {
            described
        }
    };
    let find = |wanted: TopicRef| {
        client.find(Operation::Describe, &wanted).map(describe).unwrap_or_else(|unknown| {
            let error =
                creations.get(&wanted).copied().unwrap_or_else(|| unknown_or_invalid(&wanted, unknown));
            let (name, id) = wanted.fields();
            let name = (id.is_nil() || client.version < 12).then_some(name);
            MetadataResponseTopic::default().with_name(name).with_topic_id(id).with_error_code(error.code())
        })
    };
    let live = image.brokers().filter(|broker| broker.state != BrokerState::Fenced);
    let brokers = live.filter_map(|broker| client.endpoint(broker)).map(|at| {
        MetadataResponseBroker::default()
            .with_node_id(at.id)
            .with_host(at.host)
            .with_port(at.port)
            .with_rack(at.rack)
    });
    let mut response = MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(cluster_id(image)))
        .with_controller_id(controller_id(client))
        .with_topics(match wanted {
            Some(wanted) => wanted.into_iter().map(find).collect(),
            None => {
                image.topics().filter(|topic| client.rights.sees_topic(&topic.name)).map(describe).collect()
            }
        });
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = client.operations(Resource::Cluster);
    }
    Ok(response)
}

fn unknown_or_invalid(topic: &TopicRef, unknown: ResponseError) -> ResponseError {
    match topic {
        TopicRef::Name(name) if check_topic_name(name).is_err() => ResponseError::InvalidTopicException,
        _ => unknown,
    }
}

/// Creates the topics that do not exist, and says what to report for any that still does not.
async fn create_missing(client: &Client, wanted: &IndexSet<TopicRef>) -> HashMap<TopicRef, ResponseError> {
    let mut missing = Vec::new();
    for topic in wanted {
        // The coordinators create their own topics, with the settings that they need.
        if let TopicRef::Name(name) = topic
            && client.find(Operation::Describe, topic).err() == Some(ResponseError::UnknownTopicOrPartition)
            && check_topic_name(name).is_ok()
            && !INTERNAL_TOPICS.contains(&name.as_str())
        {
            missing.push((topic.clone(), name.to_string()));
        }
    }
    let mut errors: HashMap<_, _> =
        missing.iter().map(|(topic, _)| (topic.clone(), ResponseError::LeaderNotAvailable)).collect();
    let create = |(topic, name)| async move {
        (
            topic,
            client
                .node
                .admin
                .create_topic(
                    &client.caller,
                    v1::CreateTopicRequest { name, automatic: true, ..Default::default() },
                )
                .await,
        )
    };
    let creations = futures::stream::iter(missing).map(create).buffer_unordered(CREATIONS_AT_ONCE);
    for (topic, result) in creations.take_until(tokio::time::sleep(CREATION_WAIT)).collect::<Vec<_>>().await {
        if let Some(error) = result.err().filter(|error| {
            !error.is_retriable()
                && !matches!(error.code, v1::ErrorCode::TopicExists | v1::ErrorCode::QuotaExceeded)
        }) {
            errors.insert(topic, kafka_code(error.code));
        }
    }
    errors
}

fn describe_topic(client: &Client, topic: &Topic) -> MetadataResponseTopic {
    let partitions = topic.partitions_with_ids().map(|(id, partition)| {
        let (error, leader) = leader(client, partition);
        MetadataResponsePartition::default()
            .with_partition_index(id.index as i32)
            .with_error_code(error)
            .with_leader_id(leader)
            .with_leader_epoch(partition.leader_epoch.0 as i32)
            .with_replica_nodes(node_ids(&partition.replicas))
            .with_isr_nodes(node_ids(&partition.isr))
            .with_offline_replicas(offline_replicas(&client.image, partition))
    });
    MetadataResponseTopic::default()
        .with_name(Some(text(&*topic.name).into()))
        .with_topic_id(Uuid::from_bytes(topic.id.0))
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}

/// An error code and the leader. A leader that clients are not told the address of is none to them.
fn leader(client: &Client, partition: &Partition) -> (i16, messages::BrokerId) {
    let leader = partition
        .leader
        .and_then(|id| client.image.broker(id))
        .filter(|leader| leader.state != BrokerState::Fenced);
    match leader {
        Some(leader) if leader.address_on(client.listener.as_deref()).is_some() => (0, node_id(leader.id)),
        Some(_) if client.version >= 6 => (ResponseError::ListenerNotFound.code(), (-1).into()),
        _ => (ResponseError::LeaderNotAvailable.code(), (-1).into()),
    }
}

fn offline_replicas(image: &Image, partition: &Partition) -> Vec<messages::BrokerId> {
    node_ids(
        partition
            .replicas
            .iter()
            .filter(|&&id| image.broker(id).is_none_or(|broker| broker.state == BrokerState::Fenced)),
    )
}

pub(super) fn cluster_id(image: &Image) -> StrBytes {
    image.cluster_id().map(|id| text(id.to_string())).unwrap_or_default()
}

/// Clients send admin requests to "the controller". Any broker passes them on, so this names the
/// first that they can reach, on which all brokers agree.
fn controller_id(client: &Client) -> messages::BrokerId {
    let mut active = client.image.brokers().filter(|broker| broker.state == BrokerState::Active);
    active.find_map(|broker| client.endpoint(broker)).map_or(node_id(client.node.config.id), |at| at.id)
}

pub async fn describe_cluster(
    client: &mut Client,
    request: DescribeClusterRequest,
) -> Result<DescribeClusterResponse, Error> {
    let mut response = DescribeClusterResponse::default().with_cluster_id(cluster_id(&client.image));
    if request.endpoint_type != BROKER_ENDPOINTS {
        let message = text("controllers do not speak the Kafka protocol; bootstrap from a broker");
        return Ok(response
            .with_error_code(ResponseError::MismatchedEndpointType.code())
            .with_error_message(Some(message)));
    }
    response.brokers.extend(client.image.brokers().filter_map(|broker| {
        let is_fenced = broker.state == BrokerState::Fenced;
        let at = client.endpoint(broker).filter(|_| request.include_fenced_brokers || !is_fenced)?;
        let broker =
            DescribeClusterBroker::default().with_broker_id(at.id).with_host(at.host).with_port(at.port);
        Some(broker.with_rack(at.rack).with_is_fenced(is_fenced))
    }));
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = client.operations(Resource::Cluster);
    }
    Ok(response.with_controller_id(controller_id(client)))
}

pub async fn describe_topic_partitions(
    client: &mut Client,
    request: DescribeTopicPartitionsRequest,
) -> Result<DescribeTopicPartitionsResponse, Error> {
    let image = &*client.image;
    let mut names: Vec<&str> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    if names.is_empty() {
        names.extend(image.topics().map(|topic| &*topic.name).filter(|name| client.rights.sees_topic(name)));
    }
    names.sort_unstable();
    names.dedup();
    let (first_name, first_index) = request
        .cursor
        .as_ref()
        .map_or(("", 0), |cursor| (cursor.topic_name.as_str(), cursor.partition_index));
    let mut room = (request.response_partition_limit.max(1) as usize).min(MAX_PARTITIONS_PER_PAGE);
    let mut response = DescribeTopicPartitionsResponse::default();
    for name in names.into_iter().filter(|&name| name >= first_name) {
        let cursor = |index: usize| {
            Some(Cursor::default().with_topic_name(text(name).into()).with_partition_index(index as i32))
        };
        if room == 0 {
            return Ok(response.with_next_cursor(cursor(0)));
        }
        let answer = DescribeTopicPartitionsResponseTopic::default().with_name(Some(text(name).into()));
        let topic = match client.topic(Operation::Describe, name) {
            Ok(topic) => topic,
            Err(error) => {
                let error = unknown_or_invalid(&TopicRef::Name(text(name).into()), error);
                response.topics.push(answer.with_error_code(error.code()));
                continue;
            }
        };
        let from = if name == first_name { first_index.max(0) as usize } else { 0 };
        let page = from..topic.partitions.len().min(from + room);
        let partitions = page.clone().map(|index| {
            let partition = &topic.partitions[index];
            DescribeTopicPartitionsResponsePartition::default()
                .with_partition_index(index as i32)
                .with_leader_id(leader(client, partition).1)
                .with_leader_epoch(partition.leader_epoch.0 as i32)
                .with_replica_nodes(node_ids(&partition.replicas))
                .with_isr_nodes(node_ids(&partition.isr))
                .with_eligible_leader_replicas(Some(node_ids(&partition.eligible)))
                .with_last_known_elr(Some(node_ids(&partition.last_known_elr)))
                .with_offline_replicas(offline_replicas(image, partition))
        });
        let answer = answer.with_topic_id(Uuid::from_bytes(topic.id.0)).with_is_internal(topic.is_internal());
        response.topics.push(
            answer
                .with_topic_authorized_operations(client.operations(Resource::Topic(&topic.name)))
                .with_partitions(partitions.collect()),
        );
        room -= page.len();
        if page.end < topic.partitions.len() {
            return Ok(response.with_next_cursor(cursor(page.end)));
        }
    }
    Ok(response)
}
