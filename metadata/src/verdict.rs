//! How a partition, a topic or a broker stands in an image, and what an operator should do about it.

use std::collections::BTreeSet;

use raftline_proto::units::format_duration;
use raftline_proto::v1::Verdict;
use raftline_proto::{BrokerId, ids};

use crate::{Broker, BrokerState, Image, Partition, Topic};

/// How many partitions a sentence names before it counts the rest.
const NAMED: usize = 5;

/// From the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Healthy,
    UnderReplicated,
    BelowMinimum,
    Offline,
}

impl Health {
    pub fn of(topic: &Topic, partition: &Partition) -> Health {
        let (minimum, wanted) = (topic.min_in_sync(partition), partition.origin().len());
        Health::from_counts(partition.leader.is_some(), partition.isr.len(), minimum, wanted)
    }

    /// `wanted` leaves out the replicas that a move is still filling.
    pub fn from_counts(has_leader: bool, in_sync: usize, minimum: usize, wanted: usize) -> Health {
        if !has_leader {
            Health::Offline
        } else if in_sync < minimum {
            Health::BelowMinimum
        } else if in_sync < wanted {
            Health::UnderReplicated
        } else {
            Health::Healthy
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Health::Healthy => "healthy",
            Health::UnderReplicated => "under-replicated",
            Health::BelowMinimum => "below-minimum",
            Health::Offline => "offline",
        }
    }

    fn words(self) -> &'static str {
        if self == Health::BelowMinimum { "below the in-sync minimum" } else { self.name() }
    }
}

pub fn gone(finding: String) -> Verdict {
    Verdict { state: "gone".into(), findings: vec![finding], ..Verdict::default() }
}

/// For a name that is free, and whose last topic is soft-deleted.
pub fn restorable(name: &str) -> Verdict {
    Verdict {
        advice: vec![format!("`raftline topic restore {name}` brings it back.")],
        ..gone(format!("Topic {name} was deleted, and has not been purged yet."))
    }
}

pub fn partition(image: &Image, topic: &Topic, index: u32, partition: &Partition) -> Verdict {
    let (name, health) = (format!("{}/{index}", topic.name), Health::of(topic, partition));
    let Partition { replicas, isr, .. } = partition;
    let mut verdict = Verdict { state: health.name().into(), ..Verdict::default() };
    let Verdict { findings, advice, waiting_for, .. } = &mut verdict;
    let absent: Vec<_> = replicas.iter().copied().filter(|id| !isr.contains(id)).collect();
    let down: Vec<_> = absent.iter().copied().filter(|id| !image.is_active(*id)).collect();
    if let Some(leader) = partition.leader {
        let (words, in_sync) = (health.words(), ids::list(isr));
        findings.push(format!(
            "{name} is {words}: broker {leader} leads, with {} of {} in sync ({in_sync}).",
            isr.len(),
            replicas.len()
        ));
        if health == Health::BelowMinimum {
            findings.push(format!("It commits nothing until {} are in sync.", topic.min_in_sync(partition)));
            waiting_for.extend(down.iter().map(|id| id.0));
        }
        if !down.is_empty() {
            advice.push(format!(
                "Start {}, or restore the connection to the controllers.",
                brokers(&down, "and")
            ));
            advice.push(format!(
                "If broker {0} is gone for good, `raftline cluster drain {0}` replaces its replicas.",
                down[0]
            ));
        } else if health != Health::Healthy {
            advice.push(format!(
                "Wait for {} to catch up. If that does not happen, look at the disk and the log there.",
                brokers(&absent, "and")
            ));
        }
    } else {
        findings.push(format!("{name} is offline: it has no leader, so nothing can be read or written."));
        let awaited = awaited(image, partition);
        waiting_for.extend(awaited.iter().map(|id| id.0));
        let force = format!("`raftline cluster force-election {name}`");
        if awaited.is_empty() {
            findings
                .push("No replica is known to hold every committed record, so none will be elected.".into());
            advice.push(format!("{force} makes the longest log lead. Records may be lost."));
        } else {
            let back: Vec<_> =
                partition.restarted.iter().copied().filter(|id| image.is_active(*id)).collect();
            advice.push(if partition.eligible.is_empty() && isr.is_empty() {
                format!(
                    "{} must return: after an unclean stop, the longest of those logs leads.",
                    capital(brokers(&awaited, "and"))
                )
            } else if !back.is_empty() {
                format!(
                    "{} must return, for a comparison with the log of {}, which has restarted. After {} the \
                     longest log that is back leads, unless it is known to lack committed records.",
                    capital(brokers(&awaited, "or")),
                    brokers(&back, "and"),
                    format_duration(image.settings().absent_replica_wait())
                )
            } else {
                let it = if awaited.len() == 1 { "it holds" } else { "each holds" };
                format!("{} must return: {it} every committed record.", capital(brokers(&awaited, "or")))
            });
            if replicas.len() > awaited.len() {
                advice.push(format!(
                    "If that cannot be, {force} forces another replica to lead. Records may be lost."
                ));
            }
        }
    }
    findings.extend(
        isr.iter().filter_map(|id| image.broker(*id)).filter(|it| it.ailment.is_some()).map(standing),
    );
    if let Some(moving) = &partition.moving {
        let (from, to) = (ids::list(&moving.origin), ids::list(&moving.target));
        findings.push(format!("It is moving from {from} to {to} ({}).", moving.cause));
        advice.push("`raftline cluster moves` shows how far the move is.".into());
    }
    if partition.is_pinned && !down.is_empty() {
        findings.push("An operator has chosen its replicas, so self-repair does not replace any.".into());
    }
    findings.extend(absent.iter().filter_map(|id| image.broker(*id)).map(|broker| match broker.state {
        BrokerState::Active if broker.ailment.is_some() => standing(broker),
        BrokerState::Active if partition.restarted.contains(&broker.id) && partition.leader.is_none() => {
            format!("Broker {} is active, but has restarted since it was in sync.", broker.id)
        }
        BrokerState::Active if partition.leader.is_some() => {
            format!("Broker {} is active, but not in sync.", broker.id)
        }
        BrokerState::Active if !waiting_for.contains(&broker.id.0) => {
            format!("Broker {} is active, but may lack committed records.", broker.id)
        }
        _ => standing(broker),
    }));
    verdict
}

pub fn topic(image: &Image, topic: &Topic) -> Verdict {
    let healths: Vec<_> = topic.partitions.iter().map(|partition| Health::of(topic, partition)).collect();
    let worst = healths.iter().copied().max().unwrap_or(Health::Healthy);
    let mut verdict = Verdict { state: worst.name().into(), ..Verdict::default() };
    let total = partitions(healths.len());
    let moving = topic.partitions.iter().filter(|partition| partition.moving.is_some()).count();
    if moving > 0 {
        verdict.advice.push(format!("`raftline cluster moves` shows the moves of {}.", partitions(moving)));
    }
    if worst == Health::Healthy {
        verdict.findings.push(format!("Topic {} is healthy, with {total}.", topic.name));
        return verdict;
    }
    let having = |health| {
        (0..).zip(&healths).filter(move |(_, own)| **own == health).map(|(index, _): (u32, _)| index)
    };
    for health in [Health::Offline, Health::BelowMinimum, Health::UnderReplicated] {
        let count = having(health).count();
        if count > 0 {
            let named = some_of(having(health).map(|index| format!("{}/{index}", topic.name)), count);
            let verb = if count == 1 { "is" } else { "are" };
            verdict.findings.push(format!("{count} of {total} {verb} {}: {named}.", health.words()));
        }
    }
    let absent = topic.partitions.iter().flat_map(|p| p.replicas.iter().filter(|id| !p.isr.contains(id)));
    let down: Vec<_> =
        absent.copied().filter(|id| !image.is_active(*id)).collect::<BTreeSet<_>>().into_iter().collect();
    verdict.findings.extend(down.iter().filter_map(|id| image.broker(*id)).map(standing));
    let awaited: BTreeSet<_> =
        topic.partitions.iter().filter(|p| p.leader.is_none()).flat_map(|p| awaited(image, p)).collect();
    verdict.waiting_for.extend(awaited.iter().map(|id| id.0));
    if !awaited.is_empty() {
        let awaited = brokers(&Vec::from_iter(awaited), "and");
        verdict.advice.push(format!("Start {awaited}, for which the offline partitions wait."));
    } else if !down.is_empty() {
        verdict.advice.push(format!("Start {}.", brokers(&down, "and")));
    }
    let example = having(worst).next().unwrap_or(0);
    verdict.advice.push(format!("`raftline metadata why {}/{example}` explains one partition.", topic.name));
    verdict
}

pub fn broker(image: &Image, broker: &Broker) -> Verdict {
    let id = broker.id;
    let hosted = || image.hosted_by(id).filter_map(|key| Some((key, image.partition(key)?.1)));
    let led = hosted().filter(|(_, partition)| partition.leader == Some(id)).count();
    let in_sync = hosted().filter(|(_, partition)| partition.isr.contains(&id)).count();
    let held = image.hosted_count(id);
    let mut verdict = Verdict { state: state(broker).into(), ..Verdict::default() };
    verdict.findings.push(standing(broker));
    verdict
        .findings
        .push(format!("It holds {}, is in sync for {in_sync}, and leads {led}.", partitions(held)));
    if broker.draining {
        verdict.findings.push("It is draining, and gets no new replicas.".into());
    }
    let waiting = || hosted().filter(|(_, p)| p.leader.is_none() && awaited(image, p).contains(&id));
    let count = waiting().count();
    if count > 0 && broker.state != BrokerState::Active {
        let named = some_of(waiting().map(|(key, _)| image.partition_name(key)), count);
        verdict.findings.push(format!("Offline, and waiting for it: {named}."));
        verdict.waiting_for.push(id.0);
    }
    verdict.advice.extend(broker.ailment.map(|ailment| capital(format!("{}.", ailment.remedy()))));
    match broker.state {
        BrokerState::Fenced => verdict.advice.extend([
            "Start it, or restore its connection to the controllers.".into(),
            format!(
                "If it is gone for good: `raftline cluster drain {id}`, then `raftline cluster remove {id}`."
            ),
        ]),
        BrokerState::Active if in_sync < held && broker.ailment.is_none() => verdict
            .advice
            .push("Wait for it to catch up. If that does not happen, look at its disk and its log.".into()),
        BrokerState::Active | BrokerState::Stopping => {}
    }
    verdict
}

pub(crate) fn state(broker: &Broker) -> &'static str {
    match broker.state {
        BrokerState::Active => "active",
        BrokerState::Stopping => "stopping",
        BrokerState::Fenced => "fenced",
    }
}

/// Who can end the outage of a partition with no leader.
pub(crate) fn awaited(image: &Image, partition: &Partition) -> Vec<BrokerId> {
    let complete = [&partition.isr[..], &partition.eligible[..]].concat();
    let away: Vec<_> = partition.claimants().filter(|id| !image.is_active(*id)).collect();
    let has_restarted = partition.restarted.iter().any(|id| image.is_active(*id));
    let mut awaited = if has_restarted && !away.is_empty() {
        away
    } else if complete.is_empty() {
        partition.last_known_elr.to_vec()
    } else {
        complete
    };
    awaited.sort_unstable();
    awaited
}

fn standing(broker: &Broker) -> String {
    let Broker { id, address, reason, ailment, .. } = broker;
    let gives_way = ailment.map(|ailment| format!(" It gives way to the other replicas: {ailment}."));
    format!("Broker {id}, at {address}, is {} ({reason}).{}", state(broker), gives_way.unwrap_or_default())
}

/// `broker 1`, `broker 1 or 2`, `brokers 1, 2 and 3`.
fn brokers(all: &[BrokerId], joint: &str) -> String {
    match all {
        [rest @ .., last] if !rest.is_empty() => {
            format!("broker{} {} {joint} {last}", if joint == "and" { "s" } else { "" }, ids::list(rest))
        }
        _ => format!("broker {}", ids::list(all)),
    }
}

fn capital(mut text: String) -> String {
    text[..1].make_ascii_uppercase();
    text
}

/// `1 partition`, `2 partitions`.
pub fn partitions(count: usize) -> String {
    format!("{count} partition{}", if count == 1 { "" } else { "s" })
}

fn some_of(names: impl Iterator<Item = String>, count: usize) -> String {
    ids::list_some(names, NAMED, count)
}
