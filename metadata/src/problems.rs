//! The verdict on a whole cluster, and what to do about each of its problems, in plain words.

use std::time::Duration;

use bytesize::ByteSize;
use raftline_proto::units::format_duration;
use raftline_proto::v1::{BrokerState, CheckHealthResponse, ClusterSummary, Finding};
use raftline_proto::{ids, v1};

use crate::{Ailment, Level, level, verdict};

/// A disk with less than this share free is a problem.
const LOW_DISK_PERCENT: u64 = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Healthy,
    /// No partition is known to refuse writes.
    Degraded,
    Unavailable,
}

impl Verdict {
    pub fn of(problems: &[Problem]) -> Verdict {
        problems.iter().map(|problem| problem.verdict).max().unwrap_or(Verdict::Healthy)
    }

    pub fn meaning(self, cluster: &ClusterSummary) -> &'static str {
        match self {
            // Nobody has fenced a broker that died since, so this view cannot tell.
            Verdict::Degraded if cluster.active_controller.is_none() => {
                "no controller is active, so it is not known whether every partition takes writes"
            }
            Verdict::Healthy => "every partition has a leader, and all of its replicas in sync",
            Verdict::Degraded => "every partition takes writes, but something needs attention",
            Verdict::Unavailable => "some partitions take no writes",
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Verdict::Healthy => "healthy",
            Verdict::Degraded => "degraded",
            Verdict::Unavailable => "unavailable",
        }
    }
}

pub struct Problem {
    verdict: Verdict,
    pub what: String,
    pub advice: String,
}

pub const START_CONTROLLERS: &str = "start the controllers that are down";

/// The worst come first.
pub fn problems(cluster: &ClusterSummary, health: &CheckHealthResponse) -> Vec<Problem> {
    use Verdict::{Degraded, Unavailable};
    let is_down =
        |id: &u32| cluster.brokers.iter().any(|it| it.id == *id && it.state() != BrokerState::Active);
    let start = |finding: &Finding, otherwise: &str| match &finding
        .brokers
        .iter()
        .copied()
        .filter(is_down)
        .collect::<Vec<_>>()[..]
    {
        [] if finding.brokers.is_empty() => otherwise.to_owned(),
        [] => format!("wait for {}", brokers(&finding.brokers, "", "")),
        down => format!("start {}, or else {otherwise}", brokers(down, "", "")),
    };
    let force = "see whether `raftline metadata why TOPIC` names a wait that will end, before you accept a loss of \
                 records with `raftline cluster force-election`";
    let replace = "run `raftline cluster drain ID` for one that is gone for good";
    // The finding leaves out those that are worse off, but every other count of under-replicated partitions has them.
    let all_short = |finding: &Finding| Finding {
        partitions: finding.partitions.max(cluster.under_replicated_partitions),
        ..finding.clone()
    };
    let short = health.under_replicated.as_ref().map(all_short);
    let including =
        if short == health.under_replicated { "" } else { ", including those that take no writes" };
    let findings = [
        (&health.offline, Unavailable, "offline", force),
        (&health.below_minimum, Unavailable, "below min.insync.replicas, taking no writes", replace),
        (&short, Degraded, &format!("under-replicated{including}"), replace),
        (&health.blocked_moves, Degraded, "stuck in a move", "look at `raftline cluster moves`"),
    ];
    let mut problems = Vec::new();
    let mut note = |verdict, what, advice| problems.push(Problem { verdict, what, advice });
    for (finding, verdict, state, otherwise) in findings {
        if let Some(finding) = finding {
            note(verdict, format!("{} {state}", partitions(finding)), start(finding, otherwise));
        }
    }
    if let Some(stalled) = &health.stalled {
        let what = format!("{} taking no writes, for want of a working disk", partitions(stalled));
        note(
            Unavailable,
            what,
            format!("mend the disk of {}, or start another replica", brokers(&stalled.brokers, "", "")),
        );
    }
    for v1::BrokerVitals { id, damaged_leaders, .. } in
        health.vitals.iter().filter(|it| it.damaged_leaders > 0)
    {
        let what = format!("broker {id} leads partitions whose only copy is damaged: {damaged_leaders}");
        note(Unavailable, what, "`raftline log verify` on its data directory says what is missing".into());
    }
    if cluster.active_controller.is_none() {
        let what = "no controller is active: this is one broker's last view, and nothing can change";
        note(Degraded, what.into(), START_CONTROLLERS.into());
    } else if cluster.brokers.is_empty() {
        note(Degraded, "no broker has registered".into(), "start one with `raftline broker`".into());
    } else if let missing @ 1.. = health.missing_brokers {
        let more = if missing == 1 { "1 more broker".into() } else { format!("{missing} more brokers") };
        let advice = "start them, or lower default.replication.factor and min.insync.replicas with \
                      `raftline cluster config set`";
        note(
            Degraded,
            format!("new topics with the default number of replicas wait for {more}"),
            advice.into(),
        );
    }
    for broker in &cluster.brokers {
        let id = broker.id;
        let vitals = health.vitals.iter().find(|vitals| vitals.id == id);
        if broker.state() != BrokerState::Active && !(broker.draining && broker.replicas == 0) {
            let what = format!("broker {id} is {} ({})", state(broker), broker.reason);
            note(
                Degraded,
                what,
                format!("start it, or run `raftline cluster remove {id}` if it is gone for good"),
            );
        } else if let Some(ailment) = Ailment::from_wire(broker.ailment()) {
            note(
                Degraded,
                format!("broker {id} gives way to the other replicas: {ailment}"),
                ailment.remedy().into(),
            );
        } else if let Some(disk) =
            vitals.filter(|it| it.available_bytes < it.total_bytes / 100 * LOW_DISK_PERCENT)
        {
            let what = format!("the disk of broker {id} has only {} free", ByteSize(disk.available_bytes));
            note(Degraded, what, "shorten the retention, or add a broker and rebalance".into());
        }
    }
    for (name, topics) in &health.failed_mirrors {
        let what = format!("mirror {name} has stopped copying {topics} of its topics");
        note(Degraded, what, format!("`raftline mirror status {name}` says why"));
    }
    if let Some(store) = health.store.as_ref().filter(|store| store.is_broken) {
        let advice = "put back what is missing, or start the nodes with the right --object-store; to give records up, use \
                      `raftline topic trim`, or `raftline cluster backup --forget-store` for the whole store";
        note(Degraded, format!("object store: {}", store.problem), advice.into());
    } else if let Some(store) = health.store.as_ref().filter(|store| store.is_overdue) {
        let newest = store.newest_point_age_ms.map_or("no recovery point is known".into(), |age| {
            format!("the newest recovery point is {} old", format_duration(Duration::from_secs(age / 1000)))
        });
        let cause = if store.problem.is_empty() { "the object store is slow" } else { &store.problem };
        let advice =
            "mend that; until then the disks keep what has not been uploaded, and a restore would lack it";
        note(Degraded, format!("{newest}: {cause}"), advice.into());
    }
    problems.sort_by_key(|problem| std::cmp::Reverse(problem.verdict));
    problems
}

/// What an operator should know, but may have chosen. It does not count for the verdict.
pub fn notes(cluster: &ClusterSummary, health: &CheckHealthResponse) -> Vec<Problem> {
    let mut notes = Vec::new();
    let mut note = |what, advice| notes.push(Problem { verdict: Verdict::Healthy, what, advice });
    if let Some(store) = &health.store {
        if !store.is_overdue && !store.is_broken && !store.problem.is_empty() {
            let advice = "nothing, if it passes; `raftline cluster backup --verify` checks every object";
            note(format!("object store: {}", store.problem), advice.into());
        }
        for url in &store.depends_on {
            let advice = "keep that store as it is until this note is gone";
            note(format!("the restored topics are still being copied from {url}"), advice.into());
        }
    }
    for (rack, finding) in &health.rack_dependent {
        let advice = "give them three replicas with `raftline topic alter --replicas 3`; `raftline cluster rebalance` spreads those over racks";
        note(format!("{} would take no writes without rack {rack}", partitions(finding)), advice.into());
    }
    if let Some(repair) = &health.self_repair {
        let count = |partitions: u64| verdict::partitions(partitions as usize);
        if repair.stranded_partitions > 0 {
            note(
                format!(
                    "self-repair does not rebuild {}: {}",
                    count(repair.stranded_partitions),
                    repair.hindrance
                ),
                "start the brokers that are down, or new ones; `raftline cluster repair --unpin` lets it move pinned partitions".into(),
            );
        }
        if repair.advised_partitions > 0 {
            note(
                format!(
                    "self-repair would move {}, but its mode is {}",
                    count(repair.advised_partitions),
                    repair.mode
                ),
                "`raftline cluster repair` lists them, and the setting auto.repair.mode=balance allows them"
                    .into(),
            );
        }
    }
    if let Some(v1::FewReplicas { topics, examples, default_replicas }) = &health.few_replicas {
        let subject = if *topics == 1 { "1 topic has".into() } else { format!("{topics} topics have") };
        let names = such_as(examples, *topics);
        note(
            format!("{subject} fewer replicas than the default of {default_replicas}{names}"),
            format!("unless that is meant, run `raftline topic alter NAME --replicas {default_replicas}`"),
        );
    }
    let doubting: Vec<_> =
        health.vitals.iter().filter(|vitals| vitals.doubts_time).map(|vitals| vitals.id).collect();
    if !doubting.is_empty() {
        note(
            format!("{} nothing by age: the clocks disagree, or have jumped", brokers(&doubting, " deletes", " delete")),
            "check the nodes' clocks; deletion resumes once they agree and have been steady for clock.steady.period.ms".into(),
        );
    }
    for v1::BrokerVitals { id, kept_aside_bytes: kept, replaced_aside_bytes: replaced, .. } in &health.vitals
    {
        let read = "`raftline log dump --set-aside` reads them";
        if *kept > 0 {
            note(
                format!(
                    "broker {id} has set aside {} of segments that may be the only copy of their records",
                    ByteSize(*kept)
                ),
                format!("{read}; then remove them from set-aside/ in its data directory"),
            );
        }
        if *replaced > 0 {
            note(
                format!(
                    "broker {id} has set aside {} of segments that it found damaged",
                    ByteSize(*replaced)
                ),
                format!("check its disk; {read}, and they go by themselves when room is short"),
            );
        }
    }
    if let Some(higher) = level::upgradable_to(Level::of(cluster), &health.nodes) {
        note(
            format!("every node speaks level {higher}, and the cluster is at level {}", Level::of(cluster)),
            "run `raftline cluster upgrade` once no node needs to go back to the older release".into(),
        );
    }
    notes
}

/// `4 partitions (t/0, t/1, t/2, ...)`.
pub fn partitions(finding: &Finding) -> String {
    format!(
        "{}{}",
        verdict::partitions(finding.partitions as usize),
        such_as(&finding.examples, finding.partitions)
    )
}

/// A caller who may describe none of them has been given no examples.
fn such_as(examples: &[String], total: u64) -> String {
    let more = if total > examples.len() as u64 { ", ..." } else { "" };
    if examples.is_empty() { String::new() } else { format!(" ({}{more})", examples.join(", ")) }
}

pub fn brokers(ids: &[u32], after_one: &str, after_many: &str) -> String {
    match ids {
        [id] => format!("broker {id}{after_one}"),
        _ => format!("brokers {}{after_many}", ids::list(ids)),
    }
}

pub fn state(broker: &v1::Broker) -> &'static str {
    match broker.state() {
        BrokerState::Active => "active",
        BrokerState::Stopping => "stopping",
        BrokerState::Fenced => "fenced",
        BrokerState::Unspecified => "unknown",
    }
}
