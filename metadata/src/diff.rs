//! What differs between two images, in the words that the log uses for changes.

use raftline_proto::v1;

use crate::access::Rights;
use crate::{Broker, Image, Partition, Record, Topic, describe, mirror, verdict};

/// Controllers, brokers and topics first, then partitions. With `only`, that topic alone. The ACLs and groups that
/// `rights` hide are left out.
pub fn between<'a>(
    old: &'a Image,
    new: &'a Image,
    only: Option<&'a str>,
    rights: &Rights,
) -> impl Iterator<Item = v1::MetadataEvent> {
    let topics =
        move |image: &'a Image| image.topics().filter(move |t| only.is_none_or(|only| *t.name == *only));
    let mut events = if only.is_none() { nodes(old, new, rights) } else { Vec::new() };
    let is_wanted = move |name: &str| only.is_none_or(|only| name == only);
    for gone in topics(old).filter(|topic| new.topic(topic.id).is_none_or(|now| now.name != topic.name)) {
        events.extend(describe::record(old, &Record::TopicDeleted(gone.id)));
    }
    for purged in
        old.restorable().filter(|topic| is_wanted(&topic.name) && new.stored_topic(topic.id).is_none())
    {
        events.extend(describe::record(old, &Record::TopicDeleted(purged.id)));
    }
    for topic in topics(new) {
        let before = old.stored_topic(topic.id);
        if before.is_some_and(|before| before.deleted.is_some() || before.name != topic.name) {
            let told =
                describe::record(old, &Record::TopicRestored { id: topic.id, name: topic.name.to_string() });
            events.extend(told.into_iter().filter(|event| event.topic.as_deref().is_some_and(is_wanted)));
        }
        if before.is_none_or(|before| before.settings.overrides() != topic.settings.overrides()) {
            let (name, settings) = (topic.name.to_string(), topic.settings.overrides().clone());
            events.extend(describe::record(old, &Record::TopicSet { id: topic.id, name, settings }));
        }
        if before.and_then(|before| before.mirrored.as_ref()) != topic.mirrored.as_ref() {
            events.push(of_topic(topic, None, mirror::view::topic_change(new, topic.mirrored.as_deref())));
        }
        let (had, has) = (before.map_or(0, |before| before.partitions.len()), topic.partitions.len());
        if had != has {
            events.push(of_topic(topic, None, format!("partitions {had} -> {has}")));
        }
    }
    let partitions = topics(new).filter_map(|topic| Some((old.stored_topic(topic.id)?, topic))).flat_map(
        |(before, topic)| {
            let pairs = (0..).zip(before.partitions.iter().zip(&topic.partitions));
            pairs
                .filter(|(_, (old, new))| old != new)
                .map(|(index, (old, new))| of_topic(topic, Some(index), partition(old, new)))
        },
    );
    events.into_iter().chain(partitions)
}

fn nodes(old: &Image, new: &Image, rights: &Rights) -> Vec<v1::MetadataEvent> {
    let mut events = Vec::new();
    if let Some((id, epoch)) = new.controller().filter(|_| old.controller() != new.controller()) {
        events.extend(describe::record(old, &Record::ControllerElected { id, epoch }));
    }
    if old.voters() != new.voters() {
        events.extend(describe::record(old, &Record::QuorumSet(new.voters().to_vec())));
    }
    // An empty image has no level of its own.
    if old.cluster_id().is_some() && old.level() != new.level() {
        events.extend(describe::record(old, &Record::LevelRaised(new.level())));
    }
    if old.settings() != new.settings() {
        events.extend(describe::record(old, &Record::ClusterSettingsSet(new.settings().values().clone())));
    }
    if old.store().map(|mark| &mark.url) != new.store().map(|mark| &mark.url) {
        events.extend(describe::record(old, &Record::StoreSet(new.store().cloned())));
    }
    if old.throttle() != new.throttle() {
        events.extend(describe::record(old, &Record::ThrottleSet(new.chosen_throttle())));
    }
    let rules = new.access().changes_since(old.access()).map(Record::Access);
    for record in rules.chain(new.group_changes_since(old)).filter(|record| describe::is_seen(record, rights))
    {
        events.extend(describe::record(old, &record));
    }
    for gone in old.mirrors().filter(|mirror| new.mirror(mirror.id).is_none()) {
        events.extend(describe::record(old, &Record::MirrorRemoved(gone.id)));
    }
    for mirror in new.mirrors().filter(|mirror| old.mirror(mirror.id) != Some(mirror)) {
        events.extend(describe::record(old, &Record::MirrorSet(Box::new((**mirror).clone()))));
    }
    for broker in old.brokers().filter(|broker| new.broker(broker.id).is_none()) {
        events.extend(describe::record(old, &Record::BrokerRemoved(broker.id)));
    }
    for broker in new.brokers().filter(|broker| old.broker(broker.id) != Some(broker)) {
        let told = describe::record(old, &Record::BrokerSet(broker.clone()));
        let is_new_incarnation = old.broker(broker.id).is_none_or(|before| before.epoch != broker.epoch);
        let state =
            if is_new_incarnation { format!(", and {}", verdict::state(broker)) } else { String::new() };
        events.extend(
            told.iter().map(|told| of_broker(broker, format!("{}{state} ({})", told.text, broker.reason))),
        );
    }
    events
}

fn partition(old: &Partition, new: &Partition) -> String {
    if *old == (Partition { epoch: old.epoch, leader_epoch: old.leader_epoch, ..new.clone() }) {
        format!("the same at both moments, but changed in between (epoch {} -> {})", old.epoch, new.epoch)
    } else {
        describe::partition(Some(old), new)
    }
}

fn of_broker(broker: &Broker, text: String) -> v1::MetadataEvent {
    v1::MetadataEvent { kind: "broker".into(), broker: Some(broker.id.0), text, ..Default::default() }
}

fn of_topic(topic: &Topic, partition: Option<u32>, text: String) -> v1::MetadataEvent {
    let kind = if partition.is_some() { "partition" } else { "topic" }.into();
    v1::MetadataEvent { kind, topic: Some(topic.name.to_string()), partition, text, ..Default::default() }
}
