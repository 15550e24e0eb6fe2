//! An image as the public API shows it. Controllers and brokers answer with the same code.

use std::collections::BTreeMap;

use crate::access::{Operation, Resource, Rights};
use raftline_proto::Error;
use raftline_proto::{BrokerId, v1};

use crate::codec::ids_to_wire;
use crate::{BrokerState, Image, Topic, settings};

pub fn topic_summary(topic: &Topic) -> v1::TopicSummary {
    v1::TopicSummary {
        name: topic.name.to_string(),
        id: topic.id.to_bytes(),
        partitions: topic.partitions.len() as u32,
        replicas: topic.replica_count() as u32,
        offline_partitions: topic.partitions.iter().filter(|p| p.leader.is_none()).count() as u32,
        under_replicated_partitions: topic.partitions.iter().filter(|p| p.is_under_replicated()).count()
            as u32,
    }
}

pub fn settings(topic: &Topic) -> Vec<v1::Setting> {
    let settings = settings::TABLE.iter().map(|definition| {
        let value = topic.settings.value(definition, topic.replica_count());
        v1::Setting {
            name: definition.name.into(),
            value: definition.canonical(value),
            display: definition.display(value),
            is_default: !topic.settings.overrides().contains_key(definition.name),
        }
    });
    let inert = settings::INERT.iter().filter_map(|inert| {
        let value = topic.settings.overrides().get(inert.name)?;
        Some(v1::Setting {
            name: inert.name.into(),
            value: value.clone(),
            display: value.clone(),
            is_default: false,
        })
    });
    settings.chain(inert).collect()
}

pub fn topic(topic: &Topic) -> v1::Topic {
    let partitions = topic.partitions_with_ids().map(|(id, partition)| v1::Partition {
        partition: id.index,
        leader: partition.leader.map(|leader| leader.0),
        leader_epoch: partition.leader_epoch.0,
        replicas: ids_to_wire(&partition.replicas),
        isr: ids_to_wire(&partition.isr),
        eligible: ids_to_wire(&partition.eligible),
        target: partition.moving.as_ref().map(|moving| ids_to_wire(&moving.target)).unwrap_or_default(),
    });
    v1::Topic {
        name: topic.name.to_string(),
        id: topic.id.to_bytes(),
        settings: settings(topic),
        partitions: partitions.collect(),
    }
}

/// Walks every partition, so it belongs off the async runtime.
pub fn cluster(image: &Image) -> v1::ClusterSummary {
    let mut summary = v1::ClusterSummary {
        cluster_id: image.cluster_id().map(|id| id.to_bytes()).unwrap_or_default(),
        metadata_offset: image.offset().0,
        metadata_unix_ms: image.unix_ms(),
        active_controller: image.controller().map(|(id, _)| id.0),
        controller_epoch: image.controller().map_or(0, |(_, epoch)| epoch.0),
        topics: image.topic_count() as u64,
        partitions: image.partition_count() as u64,
        moving_partitions: image.moving().len() as u64,
        ..Default::default()
    };
    let mut leaders = BTreeMap::<BrokerId, u64>::new();
    for topic in image.topics() {
        for partition in &topic.partitions {
            match partition.leader {
                Some(leader) => *leaders.entry(leader).or_default() += 1,
                None => summary.offline_partitions += 1,
            }
            summary.under_replicated_partitions += u64::from(partition.is_under_replicated());
            summary.under_min_isr_partitions += u64::from(partition.isr.len() < topic.min_in_sync(partition));
        }
    }
    summary.brokers.extend(image.brokers().map(|broker| {
        v1::Broker {
            id: broker.id.0,
            state: match broker.state {
                BrokerState::Active => v1::BrokerState::Active,
                BrokerState::Stopping => v1::BrokerState::Stopping,
                BrokerState::Fenced => v1::BrokerState::Fenced,
            }
            .into(),
            reason: broker.reason.clone(),
            address: broker.address.clone(),
            rack: broker.rack.clone(),
            epoch: broker.epoch.0,
            draining: broker.draining,
            replicas: image.hosted_count(broker.id) as u64,
            leaders: leaders.get(&broker.id).copied().unwrap_or(0),
        }
    }));
    summary
}

/// The topics that the caller may describe.
pub fn list_topics(image: &Image, rights: &Rights) -> v1::ListTopicsResponse {
    let seen = image.topics().filter(|topic| rights.sees_topic(&topic.name));
    v1::ListTopicsResponse { topics: seen.map(topic_summary).collect() }
}

/// As [`topic`], without the settings unless the caller may describe those too.
pub fn topic_for(state: &Topic, rights: &Rights) -> v1::Topic {
    let mut seen = topic(state);
    if !rights.sees_history(&state.name) {
        seen.settings.clear();
    }
    seen
}

pub fn describe_topic(
    image: &Image,
    name: &str,
    rights: &Rights,
) -> Result<v1::DescribeTopicResponse, Error> {
    rights.require(Operation::Describe, Resource::Topic(name))?;
    let state = image.topic_named(name).ok_or_else(|| Error::unknown_topic(name))?;
    Ok(v1::DescribeTopicResponse { topic: Some(topic_for(state, rights)) })
}
