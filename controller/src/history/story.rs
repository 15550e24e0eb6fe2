//! Splits an entry into what it meant for each partition, topic and broker.
//!
//! The index stores these steps, and a replay makes the same ones where there is no index. A change
//! to their words or subjects must raise the index's format, so that old ones are made again.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use raftline_metadata::access::Rights;
use raftline_metadata::verdict::partitions;
use raftline_metadata::{Change, Delta, Entry, Image, Partition, Record, describe};
use raftline_proto::v1::Step;
use raftline_proto::{BrokerId, Error, MetadataOffset, PartitionId, ids};

use super::replay::{Passed, Replay};
use crate::fault::fatal;

/// The story of a topic or a broker counts the partitions of a change if there are more than these.
const NAMED: usize = 3;

/// Topics go by name, so a story runs on through a deletion and a new creation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Partition(Arc<str>, u32),
    Topic(Arc<str>),
    Broker(BrokerId),
}

/// Distinct subjects read differently, as a topic's name has no slash and no space.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Subject::Partition(topic, index) => write!(f, "{topic}/{index}"),
            Subject::Topic(topic) => write!(f, "topic {topic}"),
            Subject::Broker(id) => write!(f, "broker {id}"),
        }
    }
}

/// Moves `replay` on by one entry, and returns its steps: those of `only`, or else all.
pub fn advance(replay: &mut Replay, only: Option<&Subject>) -> Result<Vec<(Subject, Step)>, Error> {
    let Passed { before: mut image, entry } = replay.advance()?;
    let (offset, unix_ms) = (replay.offset(), replay.image().unix_ms());
    let mut steps = Vec::new();
    for change in entry.into_iter().flat_map(|entry| entry.changes) {
        let (before, mut delta) = (image.clone(), Delta::default());
        image.apply_records(&change.records, &mut delta).map_err(fatal)?;
        let cause = change.cause.clone();
        let mut teller = Teller { only, told: Vec::new() };
        let settings = teller.records(&before, change)?;
        teller.partitions(&before, &image, delta.partitions, &settings);
        let step = |text| Step { offset: offset.0, unix_ms, text, cause: cause.clone() };
        steps.extend(teller.told.into_iter().map(|(subject, text)| (subject, step(text))));
    }
    Ok(steps)
}

struct Teller<'a> {
    only: Option<&'a Subject>,
    told: Vec<(Subject, String)>,
}

/// The partitions to which each kind of thing happened.
type Tally = BTreeMap<&'static str, Vec<PartitionId>>;

impl Teller<'_> {
    fn tell(&mut self, subject: Subject, text: impl FnOnce() -> String) {
        if self.only.is_none_or(|only| *only == subject) {
            self.told.push((subject, text()));
        }
    }

    /// Tells what is not about one partition. Returns the first thing said of each topic.
    fn records(&mut self, before: &Image, change: Change) -> Result<BTreeMap<String, String>, Error> {
        let mut topics = BTreeMap::new();
        if change.records.iter().all(|record| matches!(record, Record::PartitionsSet { .. })) {
            return Ok(topics);
        }
        let alone = Entry { unix_ms: 0, decided_on: before.offset(), changes: vec![change] };
        let told = describe::entry(before, MetadataOffset(0), &alone, &Rights::ALL).map_err(fatal)?;
        for event in told.into_iter().flat_map(|change| change.events) {
            match (event.topic, event.partition, event.broker) {
                (Some(name), None, _) => {
                    self.tell(Subject::Topic(name.as_str().into()), || event.text.clone());
                    topics.entry(name).or_insert(event.text);
                }
                (None, _, Some(id)) => self.tell(Subject::Broker(BrokerId(id)), || event.text),
                _ => {}
            }
        }
        Ok(topics)
    }

    fn partitions(
        &mut self,
        before: &Image,
        after: &Image,
        mut touched: Vec<PartitionId>,
        settings: &BTreeMap<String, String>,
    ) {
        touched.sort_unstable();
        touched.dedup();
        let name = |id: &PartitionId| {
            if after.stored_topic(id.topic).is_some() { after } else { before }.partition_name(*id)
        };
        let mut brokers = BTreeMap::<BrokerId, Tally>::new();
        for ids in touched.chunk_by(|a, b| a.topic == b.topic) {
            // Brokers keep their roles in a soft-deleted topic. For its name it is gone until it is restored.
            let stored = [before, after].map(|image| image.stored_topic(ids[0].topic));
            for id in ids {
                let [old, new] = stored.map(|topic| topic?.partition(id.index));
                tally_roles(&mut brokers, *id, old, new);
            }
            let (was, is) = (before.topic(ids[0].topic), after.topic(ids[0].topic));
            let Some(topic) = is.or(was).map(|topic| &topic.name) else { continue };
            // A changed default of the cluster has no record of its own for the topic.
            let inherited = was.zip(is).filter(|_| !settings.contains_key(&**topic)).and_then(|(was, is)| {
                let old = Some((&*was.settings, was.replica_count()));
                (was.settings != is.settings).then(|| describe::topic(old, &is.settings))
            });
            inherited.iter().for_each(|text| self.tell(Subject::Topic(topic.clone()), || text.clone()));
            let mut changed = Vec::new();
            for id in ids {
                let [old, new] = [was, is].map(|topic| topic?.partition(id.index));
                self.tell(Subject::Partition(topic.clone(), id.index), || match (old, new) {
                    (_, None) => "deleted".into(),
                    (None, Some(new)) if stored[0].is_some_and(|topic| topic.deleted.is_some()) => {
                        format!("restored, {}", describe::standing(new))
                    }
                    (_, Some(_)) if old == new => {
                        settings.get(&**topic).or(inherited.as_ref()).cloned().unwrap_or_default()
                    }
                    (_, Some(new)) => describe::partition(old, new),
                });
                changed.extend(old.zip(new).filter(|(old, new)| old != new).map(|pair| (id, pair)));
            }
            let subject = || Subject::Topic(topic.clone());
            if changed.len() > NAMED {
                self.tell(subject(), || summary(changed.iter().map(|(_, pair)| *pair)));
            } else {
                for (id, (old, new)) in changed {
                    self.tell(subject(), || format!("{} {}", name(id), describe::partition(Some(old), new)));
                }
            }
        }
        for (broker, tally) in brokers {
            self.tell(Subject::Broker(broker), || {
                let parts = tally.iter().map(|(what, ids)| match ids.len() {
                    count if count > NAMED => format!("{what} {}", partitions(count)),
                    _ => format!("{what} {}", ids::list(ids.iter().map(name))),
                });
                parts.collect::<Vec<_>>().join("; ")
            });
        }
    }
}

fn tally_roles(
    brokers: &mut BTreeMap<BrokerId, Tally>,
    id: PartitionId,
    old: Option<&Partition>,
    new: Option<&Partition>,
) {
    const WORDS: [(&str, &str); 3] = [
        ("gets a replica of", "drops its replica of"),
        ("leads", "stops leading"),
        ("joins the ISR of", "leaves the ISR of"),
    ];
    let [had, has] = [old, new].map(|partition| partition.map_or(&[][..], |partition| &partition.replicas));
    for broker in had.iter().chain(has.iter().filter(|broker| !had.contains(broker))) {
        let roles =
            |p: &Partition| [p.replicas.contains(broker), p.leader == Some(*broker), p.isr.contains(broker)];
        let [was, is] = [old, new].map(|partition| partition.map(roles).unwrap_or_default());
        // That a partition comes or goes with its ISR is no news.
        let told = if old.is_some() && new.is_some() { WORDS.len() } else { 1 };
        for (role, (gained, lost)) in WORDS.into_iter().enumerate().take(told) {
            if was[role] != is[role] {
                brokers
                    .entry(*broker)
                    .or_default()
                    .entry(if is[role] { gained } else { lost })
                    .or_default()
                    .push(id);
            }
        }
    }
}

/// For example `12 partitions changed: 4 have a new leader, 12 lost an in-sync replica`.
fn summary<'a>(changed: impl ExactSizeIterator<Item = (&'a Partition, &'a Partition)> + Clone) -> String {
    type Test = fn(&Partition, &Partition) -> bool;
    let tests: [(&str, Test); 8] = [
        ("went offline", |old, new| old.leader.is_some() && new.leader.is_none()),
        ("came online", |old, new| old.leader.is_none() && new.leader.is_some()),
        ("got a new leader", |old, new| old.leader.zip(new.leader).is_some_and(|(old, new)| old != new)),
        ("lost an in-sync replica", |old, new| old.isr.iter().any(|id| !new.isr.contains(id))),
        ("gained an in-sync replica", |old, new| new.isr.iter().any(|id| !old.isr.contains(id))),
        ("began to move", |old, new| old.moving.is_none() && new.moving.is_some()),
        ("ended a move", |old, new| old.moving.is_some() && new.moving.is_none()),
        ("got other replicas", |old, new| old.replicas != new.replicas),
    ];
    let counts =
        tests.map(|(what, test)| (changed.clone().filter(|(old, new)| test(old, new)).count(), what));
    let parts = ids::list(
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")),
    );
    let total = partitions(changed.len());
    if parts.is_empty() { format!("{total} changed") } else { format!("{total} changed ({parts})") }
}
