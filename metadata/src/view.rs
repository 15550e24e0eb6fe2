//! An image as the public API shows it. Controllers and brokers answer with the same code.

use std::collections::BTreeMap;

use crate::access::{Operation, Resource, Rights};
use raftline_proto::Error;
use raftline_proto::v1::SettingSource;
use raftline_proto::{BrokerId, v1};

use crate::codec::ids_to_wire;
use crate::settings::cluster_table::{CLUSTER_TABLE, ClusterSetting, Form};
use crate::settings::group_table::{GROUP_TABLE, GroupSetting};
use crate::{
    Ailment, BrokerState, ClusterSettings, GroupSettings, Image, Members, Partition, Topic, Values, settings,
};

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

/// Every setting that does something, and each of the others that is set.
pub fn settings(topic: &Topic) -> Vec<v1::Setting> {
    let setting = |name: &str, value, display| {
        let source = topic.settings.given(name).map_or(SettingSource::BuiltIn, |(_, source)| source);
        let is_default = source != SettingSource::Topic;
        v1::Setting { name: name.into(), value, display, is_default, source: source.into() }
    };
    let honoured = settings::TABLE.iter().map(|definition| {
        let value = topic.settings.value(definition, topic.replica_count());
        setting(definition.name, definition.kind.canonical(value), definition.kind.display(value))
    });
    let ignored = settings::IGNORED.iter().filter_map(|ignored| {
        let (value, _) = topic.settings.given(ignored.name)?;
        Some(setting(ignored.name, value.into(), value.into()))
    });
    honoured.chain(ignored).collect()
}

/// The same for the cluster.
pub fn cluster_settings(settings: &ClusterSettings) -> Vec<v1::Setting> {
    let is_listed = |it: &&ClusterSetting| {
        !matches!(it.form, Form::Ignored(_)) || settings.values().contains_key(it.name)
    };
    CLUSTER_TABLE.iter().filter(is_listed).map(|setting| cluster_setting(settings, setting)).collect()
}

pub fn cluster_setting(settings: &ClusterSettings, setting: &ClusterSetting) -> v1::Setting {
    let set = settings.values().get(setting.name);
    // The two with no fixed default are shown as a new topic gets them, given enough brokers.
    let value = set.cloned().or_else(|| setting.built_in()).unwrap_or_else(|| {
        let replicas = settings.wanted_replicas();
        let minimum =
            setting.topic_name.map(|_| settings.of_topic("", Values::new()).wanted_in_sync(replicas));
        minimum.unwrap_or(replicas).to_string()
    });
    let bound = if set.is_none() && setting.built_in().is_none() { "up to " } else { "" };
    v1::Setting {
        name: setting.name.into(),
        display: format!("{bound}{}", setting.display(&value)),
        value,
        is_default: set.is_none(),
        source: if set.is_some() { SettingSource::Cluster } else { SettingSource::BuiltIn }.into(),
    }
}

/// Every setting of a group that does something, and each of the others that is set.
pub fn group_settings(settings: &GroupSettings) -> Vec<v1::Setting> {
    let is_listed = |it: &&GroupSetting| it.has_effect() || settings.values().contains_key(it.name);
    GROUP_TABLE.iter().filter(is_listed).map(|setting| group_setting(settings, setting)).collect()
}

pub fn group_setting(settings: &GroupSettings, setting: &GroupSetting) -> v1::Setting {
    let set = settings.values().get(setting.name);
    let value = set.cloned().unwrap_or_else(|| setting.built_in());
    v1::Setting {
        name: setting.name.into(),
        display: setting.display(&value),
        value,
        is_default: set.is_none(),
        source: if set.is_some() { SettingSource::Group } else { SettingSource::BuiltIn }.into(),
    }
}

/// How the command line and the console name the source of a value.
pub fn source_name(source: SettingSource) -> &'static str {
    match source {
        SettingSource::Topic => "topic",
        SettingSource::Group => "group",
        SettingSource::Cluster => "cluster",
        SettingSource::BuiltIn | SettingSource::Unspecified => "built-in",
    }
}

pub fn topic(image: &Image, topic: &Topic) -> v1::Topic {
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
        mirror: image.mirror_of(topic).unwrap_or_default().into(),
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
        moving_partitions: image.moving().count() as u64,
        level: Some(image.level().0),
        ..Default::default()
    };
    let mut leaders = BTreeMap::<BrokerId, u64>::new();
    let is_any_ailing = image.brokers().any(|broker| broker.ailment.is_some());
    for topic in image.topics() {
        for partition in &topic.partitions {
            match partition.leader {
                Some(leader) => *leaders.entry(leader).or_default() += 1,
                None => summary.offline_partitions += 1,
            }
            summary.stalled_partitions +=
                u64::from(is_any_ailing && !stuck_replicas(image, partition).is_empty());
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
            reason: broker.reason.to_string(),
            address: broker.address.clone(),
            rack: broker.rack.clone(),
            epoch: broker.epoch.0,
            draining: broker.draining,
            ailment: Ailment::to_wire(broker.ailment).into(),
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
pub fn topic_for(image: &Image, state: &Topic, rights: &Rights) -> v1::Topic {
    let mut seen = topic(image, state);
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
    Ok(v1::DescribeTopicResponse { topic: Some(topic_for(image, state, rights)) })
}

pub fn describe_settings(image: &Image, rights: &Rights) -> Result<v1::DescribeSettingsResponse, Error> {
    rights.require(Operation::DescribeConfigs, Resource::Cluster)?;
    Ok(v1::DescribeSettingsResponse { settings: cluster_settings(image.settings()) })
}

pub fn describe_group_settings(
    image: &Image,
    group: &str,
    rights: &Rights,
) -> Result<v1::DescribeGroupSettingsResponse, Error> {
    rights.require(Operation::DescribeConfigs, Resource::Group(group))?;
    Ok(v1::DescribeGroupSettingsResponse { settings: group_settings(image.group_settings(group)) })
}

/// The in-sync replicas that can store nothing. They are there only if the partition cannot do without them.
pub(crate) fn stuck_replicas(image: &Image, partition: &Partition) -> Members {
    let is_stuck =
        |id: &BrokerId| image.broker(*id).and_then(|it| it.ailment).is_some_and(Ailment::stops_writes);
    partition.isr.iter().copied().filter(is_stuck).collect()
}
