//! Changes in plain words. Records state results, so each is told against the image before it.

use raftline_proto::units::format_rate;
use raftline_proto::{BrokerId, MetadataOffset, TopicId, ids, v1};

use crate::access::Rights;
use crate::settings::cluster_table::CLUSTER_TABLE;
use crate::settings::group_table::GROUP_TABLE;
use crate::{
    ApplyError, Broker, BrokerState, ClusterSettings, DEFAULT_THROTTLE, Delta, Entry, GroupSettings, Image,
    Partition, Record, Settings, mirror, settings, view,
};

/// Describes an entry that was decided on `before`, and committed at `offset`. It leaves out the ACLs and groups
/// that `rights` hide, since their events do not say what they are about.
pub fn entry(
    before: &Image,
    offset: MetadataOffset,
    entry: &Entry,
    rights: &Rights,
) -> Result<Vec<v1::MetadataChange>, ApplyError> {
    let mut image = before.clone();
    let describe = |change: &crate::Change| {
        let mut events = Vec::new();
        for next in &change.records {
            if is_seen(next, rights) {
                events.extend(record(&image, next));
            }
            image.apply_records([next], &mut Delta::default())?;
        }
        Ok(v1::MetadataChange {
            offset: offset.0,
            unix_ms: entry.unix_ms,
            cause: change.cause.clone(),
            events,
        })
    };
    entry.changes.iter().map(describe).collect()
}

pub(crate) fn is_seen(record: &Record, rights: &Rights) -> bool {
    match record {
        Record::Access(change) => rights.sees_change(change),
        Record::GroupSettingsSet { group, .. } => rights.sees_group_settings(group),
        _ => true,
    }
}

pub(crate) fn record(before: &Image, record: &Record) -> Vec<v1::MetadataEvent> {
    let event = |kind: &str, text| v1::MetadataEvent { kind: kind.into(), text, ..Default::default() };
    let named = |kind, id: &TopicId, text| v1::MetadataEvent {
        topic: before.stored_topic(*id).map(|topic| topic.name.to_string()),
        ..event(kind, text)
    };
    // Another topic may have taken the name.
    let of_topic = |kind, id: &TopicId, text: String| {
        named(kind, id, if before.is_restorable(*id) { format!("(deleted) {text}") } else { text })
    };
    let length = |id: &TopicId| before.topic(*id).map_or(0, |topic| topic.partitions.len());
    vec![match record {
        Record::ClusterFounded { id, .. } => event("cluster", format!("founded with id {id}")),
        Record::LevelRaised(level) => event("cluster", format!("level {} -> {level}", before.level())),
        Record::ClusterSettingsSet(values) => {
            event("cluster", cluster_settings(before.settings(), &ClusterSettings::new(values.clone())))
        }
        Record::GroupSettingsSet { group, settings } => {
            let changes = group_settings(before.group_settings(group), &GroupSettings::new(settings.clone()));
            event("group", format!("{group:?}: {changes}"))
        }
        Record::GrowthSet { topic, grows: true } => {
            of_topic("topic", topic, "gains replicas as brokers join".into())
        }
        Record::GrowthSet { topic, grows: false } => {
            of_topic("topic", topic, "keeps its number of replicas".into())
        }
        Record::ControllerElected { id, epoch } => {
            event("controller", format!("{id} is active, in epoch {epoch}"))
        }
        Record::QuorumRecovered(recovery_epoch) => {
            let (number, last) = (recovery_epoch.number, before.offset());
            event("quorum", format!("generation {number} starts; any changes after offset {last} are lost"))
        }
        Record::QuorumSet(voters) => {
            let voters = voters.iter().map(|voter| format!("{} at {}", voter.id, voter.address));
            event("quorum", format!("voters {}", ids::list(voters)))
        }
        Record::BrokerSet(new) => v1::MetadataEvent {
            broker: Some(new.id.0),
            ..event("broker", broker(before.broker(new.id), new))
        },
        Record::BrokerRemoved(id) => {
            v1::MetadataEvent { broker: Some(id.0), ..event("broker", "removed".into()) }
        }
        Record::StoreSet(Some(mark)) => event("cluster", format!("object store {}", mark.url)),
        Record::StoreSet(None) => event("cluster", "no object store".into()),
        Record::ThrottleSet(rate) => {
            let [old, new] = [before.throttle(), rate.unwrap_or(DEFAULT_THROTTLE)].map(format_rate);
            event("cluster", format!("throttle {old} -> {new}"))
        }
        Record::Access(record) => event("access", before.access().describe(record)),
        Record::TopicSet { id, name, settings } => {
            let old = before.stored_topic(*id).map(|old| (&*old.settings, old.replica_count()));
            let text = topic(old, &before.settings().of_topic(name, settings.clone()));
            v1::MetadataEvent { topic: Some(name.clone()), ..event("topic", text) }
        }
        Record::TopicDeleted(id) if before.is_restorable(*id) => {
            named("topic", id, format!("the deleted topic with id {id} is purged"))
        }
        Record::TopicSoftDeleted(id, _) if before.is_restorable(*id) => named(
            "topic",
            id,
            format!("the deleted topic with id {id} is kept until it is restored or purged"),
        ),
        Record::TopicDeleted(id) | Record::TopicSoftDeleted(id, _) => named("topic", id, "deleted".into()),
        Record::TopicRestored { id, name }
            if before.stored_topic(*id).is_some_and(|old| *old.name == **name) =>
        {
            named("topic", id, "restored".into())
        }
        // Whoever may see one of the names need not be allowed to see the other, so the id links the two.
        Record::TopicRestored { id, name } => {
            let arrival = event("topic", format!("restored from the deleted topic with id {id}"));
            return vec![
                named("topic", id, format!("the deleted topic with id {id} is restored under another name")),
                v1::MetadataEvent { topic: Some(name.clone()), ..arrival },
            ];
        }
        Record::MirrorSet(new) => {
            event("mirror", mirror::view::mirror_change(before.mirror(new.id).map(|old| &**old), new))
        }
        Record::MirrorRemoved(id) => {
            event("mirror", format!("mirror {} is deleted", before.mirror(*id).map_or("", |old| &old.name)))
        }
        Record::TopicMirrored(id, state) => {
            of_topic("topic", id, mirror::view::topic_change(before, state.as_ref()))
        }
        Record::TopicImported(id, _) => {
            of_topic("topic", id, "takes its records from the object store".into())
        }
        // The record of the rule itself comes with it.
        Record::RuleCopied { .. } => return Vec::new(),
        Record::PartitionsAdded { topic, replicas_each, replicas } => {
            let first = length(topic);
            let text = match replicas.len().checked_div(*replicas_each).unwrap_or(0) {
                0 | 1 => format!("partition {first} added, replicas {}", members(replicas)),
                count => format!(
                    "partitions {first} to {} added, replicas {replicas_each} each",
                    first + count - 1
                ),
            };
            of_topic("topic", topic, text)
        }
        Record::PartitionsSet { topic, partitions } => {
            let each = |(index, new): &(u32, Partition)| {
                let old = before.stored_topic(*topic).and_then(|topic| topic.partition(*index));
                v1::MetadataEvent {
                    partition: Some(*index),
                    ..of_topic("partition", topic, partition(old, new))
                }
            };
            return partitions.iter().map(each).collect();
        }
    }]
}

fn broker(old: Option<&Broker>, new: &Broker) -> String {
    let state = |broker: &Broker| match broker.state {
        BrokerState::Active => "active",
        BrokerState::Stopping => "stopping",
        BrokerState::Fenced => "fenced",
    };
    match old {
        Some(old) if old.epoch == new.epoch && old.draining != new.draining => {
            if new.draining { "draining" } else { "no longer draining" }.into()
        }
        Some(old) if old.epoch == new.epoch && old.ailment != new.ailment => {
            new.ailment.map_or("healthy again".into(), |ailment| format!("gives way, since {ailment}"))
        }
        Some(old) if old.epoch == new.epoch && old.state == new.state => format!("still {}", state(new)),
        Some(old) if old.epoch == new.epoch => format!("{} -> {}", state(old), state(new)),
        _ => {
            let rack = new.rack.as_ref().map(|rack| format!(" in rack {rack}")).unwrap_or_default();
            format!("registered at {}{rack}, with epoch {}", new.address, new.epoch)
        }
    }
}

fn cluster_settings(old: &ClusterSettings, new: &ClusterSettings) -> String {
    let changed = CLUSTER_TABLE.iter().filter(|it| old.values().get(it.name) != new.values().get(it.name));
    ids::list(changed.map(|setting| {
        let [old, new] = [old, new].map(|settings| view::cluster_setting(settings, setting).display);
        format!("{} {old} -> {new}", setting.name)
    }))
}

fn group_settings(old: &GroupSettings, new: &GroupSettings) -> String {
    let changed = GROUP_TABLE.iter().filter(|it| old.values().get(it.name) != new.values().get(it.name));
    ids::list(changed.map(|setting| {
        let [old, new] = [old, new].map(|settings| view::group_setting(settings, setting).display);
        format!("{} {old} -> {new}", setting.name)
    }))
}

/// `old` is the topic's settings and its number of replicas, if it existed. Empty if nothing differs.
pub fn topic(old: Option<(&Settings, usize)>, new: &Settings) -> String {
    // Of a new topic, only what it has of its own.
    let differs = |name: &str| match old {
        Some((old, _)) => old.given(name) != new.given(name),
        None => new.overrides().contains_key(name),
    };
    let changes = settings::TABLE.iter().filter(|definition| differs(definition.name)).map(|definition| {
        let name = definition.name;
        let shown = |settings: &Settings| {
            definition.kind.display(settings.value(definition, old.map_or(0, |old| old.1)))
        };
        match old {
            None => format!("{name}={}", shown(new)),
            Some((old, _)) => format!("{name} {} -> {}", shown(old), shown(new)),
        }
    });
    let ignored = settings::IGNORED.iter().filter(|ignored| differs(ignored.name)).map(|ignored| {
        format!("{}={}", ignored.name, new.given(ignored.name).map_or(ignored.default, |(value, _)| value))
    });
    ids::list(old.is_none().then(|| "created".to_owned()).into_iter().chain(changes).chain(ignored))
}

/// For example `leader 103 -> 101, ISR loses 103`.
pub fn partition(old: Option<&Partition>, new: &Partition) -> String {
    let Some(old) = old else { return format!("added, {}", standing(new)) };
    let mut parts = Vec::new();
    match (&old.moving, &new.moving) {
        (_, Some(to)) if old.target() != &to.target => {
            let verb = if to.target == to.origin { "moving back" } else { "moving" };
            parts.push(format!("{verb} to {}", members(&to.target)));
        }
        (Some(_), None) => parts.push("move ends".into()),
        _ => {}
    }
    if old.is_pinned != new.is_pinned {
        parts.push(if new.is_pinned { "pinned" } else { "unpinned" }.into());
    }
    if old.replicas != new.replicas {
        parts.push(format!("replicas {} -> {}", members(&old.replicas), members(&new.replicas)));
    }
    if old.leader != new.leader {
        parts.push(format!("leader {} -> {}", leader(old), leader(new)));
    }
    let sets = [
        ("ISR", &old.isr, &new.isr),
        ("eligible", &old.eligible, &new.eligible),
        ("former", &old.last_known_elr, &new.last_known_elr),
    ];
    let restarted: Vec<_> = new.restarted.iter().filter(|id| !old.restarted.contains(id)).copied().collect();
    if !restarted.is_empty() {
        parts.push(format!("the log on {} is unproven since a restart", members(&restarted)));
    }
    for (name, old, new) in sets {
        for (verb, these, those) in [("loses", old, new), ("gains", new, old)] {
            let moved: Vec<_> = these.iter().filter(|id| !those.contains(id)).copied().collect();
            if !moved.is_empty() {
                parts.push(format!("{name} {verb} {}", members(&moved)));
            }
        }
    }
    if parts.is_empty() { format!("unchanged, at partition epoch {}", new.epoch) } else { parts.join(", ") }
}

/// For example `replicas 101,102, leader 101, ISR 101`.
pub fn standing(partition: &Partition) -> String {
    format!(
        "replicas {}, leader {}, ISR {}",
        members(&partition.replicas),
        leader(partition),
        members(&partition.isr)
    )
}

fn leader(partition: &Partition) -> String {
    partition.leader.map_or("none".into(), |id| id.to_string())
}

fn members(ids: &[BrokerId]) -> String {
    ids.iter().map(BrokerId::to_string).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use smallvec::smallvec;

    use super::*;

    #[test]
    fn a_partition_is_told_by_what_differs() {
        let old = Partition::new([103, 101, 102].map(BrokerId).into_iter().collect());
        let new = Partition { leader: Some(BrokerId(101)), isr: old.isr[1..].into(), ..old.clone() };
        assert_eq!(partition(Some(&old), &new), "leader 103 -> 101, ISR loses 103");
        let offline = Partition { leader: None, isr: smallvec![], eligible: new.isr.clone(), ..new.clone() };
        assert_eq!(
            partition(Some(&new), &offline),
            "leader 101 -> none, ISR loses 101,102, eligible gains 101,102"
        );
        assert_eq!(partition(Some(&old), &old), "unchanged, at partition epoch 0");
        assert_eq!(partition(None, &new), "added, replicas 103,101,102, leader 101, ISR 101,102");
    }

    #[test]
    fn settings_are_told_with_their_units() {
        let set = Settings::default().with(&[("retention.ms".into(), "3600000".into())].into(), &[]).unwrap();
        assert_eq!(topic(None, &set), "created, retention.ms=1h");
        assert_eq!(topic(Some((&set, 3)), &Settings::default()), "retention.ms 1h -> 7d");
    }
}
