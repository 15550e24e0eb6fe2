//! What the audit trail calls each change. No password or verifier is part of it.

use raftline_decide::{AccessChange, AlterGroup, Command, SetUser};
use raftline_metadata::access::{ANY, Quota, Rate};
use raftline_metadata::{INTERNAL_TOPICS, Values};
use raftline_proto::v1::start_moves_request::Goal;
use raftline_proto::{ids, v1};

/// Of a longer list. The metadata log has all that changed.
const NAMED: usize = 10;

/// `None` for a dry run, and for what the nodes do for themselves or have recorded already.
pub fn of(command: &Command) -> Option<String> {
    Some(match command {
        Command::CreateTopic(new) if !new.validate_only && !INTERNAL_TOPICS.contains(&&*new.name) => {
            let partitions = new.partitions.map(|count| format!("{count} partitions"));
            detailed(
                format!("create topic {:?}", new.name),
                partitions.into_iter().chain(edits(&new.settings, &[])),
            )
        }
        Command::AlterTopic(change) if !change.validate_only => {
            let partitions = change.partitions.map(|count| format!("{count} partitions"));
            detailed(
                format!("alter topic {:?}", change.name),
                partitions.into_iter().chain(edits(&change.set, &change.reset)),
            )
        }
        Command::DeleteTopic(old) => {
            format!("{} topic {:?}", if old.purge { "delete and purge" } else { "delete" }, old.name)
        }
        Command::RestoreTopic(old) => format!("restore topic {:?} as {:?}", old.name, old.new_name),
        Command::PurgeTopic { name, .. } => format!("purge deleted topic {name:?}"),
        Command::AlterSettings(change) if !change.validate_only => {
            detailed("change the cluster's settings".into(), edits(&change.set, &change.reset))
        }
        Command::AlterGroup(AlterGroup { group, change, .. }) if !change.validate_only => {
            detailed(format!("change the settings of group {group:?}"), edits(&change.set, &change.reset))
        }
        Command::Upgrade { dry_run: false, .. } => "raise the cluster's level".into(),
        Command::Access(change) => of_access(change),
        _ => return None,
    })
}

fn of_access(change: &AccessChange) -> String {
    match change {
        AccessChange::SetUser(SetUser { name, admin, exists, set, remove, join, leave, allows_tokens }) => {
            let parts = [
                (!set.is_empty()).then(|| "a new password".into()),
                (!remove.is_empty()).then(|| "a password removed".into()),
                admin.map(|admin| format!("admin={admin}")),
                allows_tokens.map(|allows| format!("allow-tokens={allows}")),
            ];
            let groups = join
                .iter()
                .map(|it| format!("join {it:?}"))
                .chain(leave.iter().map(|it| format!("leave {it:?}")));
            let verb = if *exists == Some(false) { "create" } else { "change" };
            detailed(format!("{verb} user {name:?}"), parts.into_iter().flatten().chain(groups))
        }
        AccessChange::DeleteUser(name) => format!("delete user {name:?}"),
        AccessChange::SetQuota(tenant, quota) => {
            detailed(format!("set the quota of {tenant}"), rates(*quota))
        }
        AccessChange::CreateAcls(acls) => detailed("add ACLs".into(), acls.iter().map(ToString::to_string)),
        AccessChange::DeleteAcls(filters) => {
            let part = |it: &raftline_metadata::access::Filter| {
                format!("of {:?} on {:?}", it.user().unwrap_or(ANY), it.name().unwrap_or(ANY))
            };
            detailed("remove ACLs".into(), filters.iter().map(part))
        }
    }
}

pub fn of_goal(goal: &Goal) -> String {
    match goal {
        Goal::Rebalance(_) => "rebalance the replicas".into(),
        Goal::Drain(id) => format!("drain broker {id}"),
        Goal::UndoDrain(id) => format!("undo the drain of broker {id}"),
        Goal::ReplicaCount(wanted) => format!("give topic {:?} {} replicas", wanted.topic, wanted.replicas),
        Goal::Assignments(all) => {
            let part = |it: &v1::Assignment| {
                format!("partition {} of {:?} to {:?}", it.partition, it.topic, it.replicas)
            };
            detailed("move replicas".into(), all.partitions.iter().map(part))
        }
        Goal::Cancel(which) => selecting("cancel moves", &which.partitions),
        Goal::Unpin(which) => selecting("unpin replicas", &which.partitions),
    }
}

pub fn selecting(action: &str, partitions: &[v1::Selector]) -> String {
    let part = |it: &v1::Selector| match it.partition {
        Some(index) => format!("partition {index} of {:?}", it.topic),
        None => format!("topic {:?}", it.topic),
    };
    detailed(action.into(), partitions.iter().map(part))
}

fn rates(quota: Quota) -> impl Iterator<Item = String> {
    let part = |rate: Rate, value| {
        format!("{} {}", rate.name(), if value == 0 { "none".into() } else { rate.format(value) })
    };
    Rate::ALL.into_iter().filter_map(move |rate| Some(part(rate, rate.of(quota)?)))
}

/// Those of the audit trail come first, in order of name.
fn edits(set: &Values, reset: &[String]) -> impl Iterator<Item = String> {
    let set = set.iter().map(|(name, value)| format!("{name:.100}={value:.100}"));
    std::collections::BTreeSet::from_iter(
        set.chain(reset.iter().map(|name| format!("{name:.100}=(default)"))),
    )
    .into_iter()
}

fn detailed(action: String, details: impl Iterator<Item = String>) -> String {
    match Vec::from_iter(details) {
        details if details.is_empty() => action,
        details => format!("{action}: {}", ids::list_some(&details, NAMED, details.len())),
    }
}
