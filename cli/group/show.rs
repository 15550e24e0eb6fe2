//! `raftline group list` and `describe`.

use raftline_client::{Group, GroupMember, GroupPartition, GroupSummary, GroupType, Lag};
use serde_json::{Value, json};

use super::queue;
use crate::connection::ClientFlags;
use crate::failure::Result;
use crate::output::{Output, count, or_dash};

/// How many partitions a remark names before it counts the rest.
const NAMED: usize = 5;

pub fn list(out: &mut Output, client: &ClientFlags, groups: &[(GroupSummary, Lag)]) -> Result {
    if client.json {
        let group = |(group, lag): &(GroupSummary, Lag)| {
            json!({
                "name": group.name,
                "type": group.kind.to_string(),
                "state": group.state.to_string(),
                "members": group.members,
                "lag": lag.exact(),
                "lag_at_least": lag.at_least(),
            })
        };
        return out.json(&json!({ "groups": groups.iter().map(group).collect::<Vec<_>>() }));
    }
    let row = |(GroupSummary { name, state, members, kind, .. }, lag): &(GroupSummary, Lag)| {
        [name.clone(), state.to_string(), members.to_string(), kind.to_string(), lag.to_string()]
    };
    out.table(["GROUP", "STATE", "MEMBERS", "TYPE", "LAG"], groups.iter().map(row))
}

pub fn describe(out: &mut Output, group: &Group) -> Result {
    let Group { name, state, generation, coordinator, .. } = group;
    let members = count(group.members.len() as u64, "member");
    out.line(format!("group {name}: {state}, {members}, lag {}", group.lag()))?;
    let assignor = group.assignor.as_ref().map(|name| format!(", assignor {name}")).unwrap_or_default();
    let counter = match group.kind {
        GroupType::Consumer => "consumer protocol, epoch",
        GroupType::Share => "queue, epoch",
        _ => "generation",
    };
    out.line(format!("coordinator {coordinator}, {counter} {generation}{assignor}"))?;
    if !group.members.is_empty() {
        let row = |member: &GroupMember| {
            let GroupMember { id, kind, instance_id, client_id, host, partitions, .. } = member.clone();
            // A worker owns no partition, and takes records from all of its topics'.
            let held = if kind == GroupType::Share { "all".into() } else { partitions.len().to_string() };
            [id, or_dash(instance_id), client_id, host, held, kind.to_string()]
        };
        out.end_line()?;
        out.table(
            ["MEMBER", "INSTANCE", "CLIENT", "HOST", "PARTITIONS", "TYPE"],
            group.members.iter().map(row),
        )?;
    }
    out.end_line()?;
    let remarks = if group.kind == GroupType::Share {
        queue::table(out, &group.queue_partitions)?;
        queue::remarks(&group.queue_partitions)
    } else {
        table(out, group)?;
        remarks(group)
    };
    if !remarks.is_empty() {
        out.end_line()?;
    }
    remarks.into_iter().try_for_each(|remark| out.line(remark))
}

fn table(out: &mut Output, group: &Group) -> Result {
    let row = |one: &GroupPartition| {
        let (topic, partition) = (one.partition.topic.to_string(), one.partition.partition.to_string());
        [
            topic,
            partition,
            or_dash(one.committed),
            or_dash(one.end),
            or_dash(one.lag()),
            or_dash(one.member.as_ref()),
        ]
    };
    out.table(["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER"], group.partitions.iter().map(row))
}

/// Why the lag is unknown, or cannot fall.
fn remarks(group: &Group) -> Vec<String> {
    let those = |applies: fn(&GroupPartition) -> bool| {
        let name = |one: &GroupPartition| {
            let held = one.held_at.map(|offset| format!(" at offset {offset}")).unwrap_or_default();
            format!("{}/{}{held}", one.partition.topic, one.partition.partition)
        };
        let found = group.partitions.iter().filter(|one| applies(one));
        let count = found.clone().count();
        (count > 0).then(|| raftline_proto::ids::list_some(found.map(name), NAMED, count))
    };
    let held = those(|one| one.held_at.is_some()).map(|names| {
        format!("an open transaction holds {names}: readers of committed records wait for it; see `raftline transaction list`")
    });
    let offline = those(|one| one.end.is_none())
        .map(|names| format!("the lag is unknown in {names}: no leader answers"));
    let uncommitted = those(|one| one.committed.is_none() && one.end > Some(0))
        .map(|names| format!("the lag is unknown in {names}: the group has no commit there"));
    [held, offline, uncommitted].into_iter().flatten().collect()
}

pub fn group_json(group: &Group) -> Value {
    let member = |member: &GroupMember| {
        let partitions =
            member.partitions.iter().map(|at| json!({ "topic": *at.topic, "partition": at.partition }));
        json!({
            "id": member.id,
            "type": member.kind.to_string(),
            "instance_id": member.instance_id,
            "client_id": member.client_id,
            "host": member.host,
            "partitions": partitions.collect::<Vec<_>>(),
        })
    };
    let partition = |one: &GroupPartition| {
        json!({
            "topic": *one.partition.topic,
            "partition": one.partition.partition,
            "committed": one.committed,
            "end": one.end,
            "lag": one.lag(),
            "held_at": one.held_at,
            "member": one.member,
        })
    };
    // A group has only one of the two kinds.
    let partitions = group
        .partitions
        .iter()
        .map(partition)
        .chain(group.queue_partitions.iter().map(queue::partition_json));
    json!({
        "name": group.name,
        "type": group.kind.to_string(),
        "state": group.state.to_string(),
        "coordinator": group.coordinator,
        "generation": group.generation,
        "assignor": group.assignor,
        "lag": group.lag().exact(),
        "lag_at_least": group.lag().at_least(),
        "members": group.members.iter().map(member).collect::<Vec<_>>(),
        "partitions": partitions.collect::<Vec<_>>(),
    })
}
