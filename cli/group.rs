//! `raftline group`: list, describe, reset and delete consumer groups.

use std::collections::BTreeMap;

use raftline_client::{
    Group, GroupMember, GroupPartition, GroupSummary, GroupType, Lag, OffsetChange, OffsetReset, Position,
    TopicPartition,
};
use serde_json::{Value, json};

use crate::connection::ClientFlags;
use crate::failure::{Failure, Result};
use crate::moment::Moment;
use crate::output::{Output, count, or_dash};

/// How many partitions a remark names before it counts the rest.
const NAMED: usize = 5;

/// Where a reset goes.
#[derive(Clone, Debug)]
pub struct Target {
    reset: OffsetReset,
    /// An offset that also reads as a date, or as a Unix time in seconds or milliseconds.
    doubtful: Option<u64>,
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List the groups, with their lag
    List {
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Show a group's members, offsets and lag
    Describe {
        group: String,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Move the offsets of a group that has no members
    Reset {
        group: String,
        /// start, end, an offset, +N or -N from each commit, a time like "2026-03-01 14:02" or RFC 3339, or a while
        /// ago, like 10m
        #[arg(long, value_name = "WHERE", value_parser = target, allow_hyphen_values = true)]
        to: Target,
        /// A topic, or one partition as TOPIC/N [default: every topic that the group has read]
        #[arg(long, value_name = "TOPIC", value_parser = scope)]
        topic: Vec<(String, Option<u32>)>,
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Delete a group that has no members, with its offsets, or only a group's offsets in one topic
    Delete {
        group: String,
        /// Delete only the offsets in this topic, or in one partition as TOPIC/N. No member may subscribe to the topic
        #[arg(long, value_name = "TOPIC", value_parser = scope)]
        topic: Option<(String, Option<u32>)>,
        #[command(flatten)]
        client: ClientFlags,
    },
}

fn target(text: &str) -> std::result::Result<Target, String> {
    let mut doubtful = None;
    let reset = match text.trim() {
        "start" | "beginning" | "earliest" => OffsetReset::to(Position::Start),
        "end" | "latest" => OffsetReset::to(Position::End),
        signed if signed.starts_with(['+', '-']) => OffsetReset::shift(signed.parse().map_err(|_| {
            "with a sign it is a number of offsets, like +1 or -100; for a while ago write 10m, with none"
        })?),
        _ => {
            let moment = Moment::parse(text).map_err(|error| format!("{error}; or write start or end"))?;
            if let Moment::Offset(number @ (20_000_101..21_000_000 | 1_000_000_000..)) = moment {
                doubtful = Some(number);
            }
            OffsetReset::to(moment.into())
        }
    };
    Ok(Target { reset, doubtful })
}

fn scope(text: &str) -> std::result::Result<(String, Option<u32>), String> {
    let Some((topic, partition)) = text.split_once('/') else { return Ok((text.into(), None)) };
    let partition = partition.parse().map_err(|_| format!("{partition:?} is not a partition's number"))?;
    Ok((topic.into(), Some(partition)))
}

pub async fn run(command: Command, out: &mut Output) -> Result {
    match command {
        Command::List { client } => list(out, &client, &client.admin().await?.list_groups_with_lag().await?),
        Command::Describe { group, client } => {
            let group = client.admin().await?.describe_group(&group).await?;
            if client.json { out.json(&group_json(&group)) } else { describe(out, &group) }
        }
        Command::Reset { group, to, topic, dry_run, client } => {
            let reset = topic.into_iter().fold(to.reset, |reset, (topic, partition)| match partition {
                Some(partition) => reset.partition(topic, partition),
                None => reset.topic(topic),
            });
            let admin = client.admin().await?;
            if let Some(number) = to.doubtful
                && admin
                    .reset_group(&group, reset.clone().dry_run(true))
                    .await?
                    .iter()
                    .all(|it| it.to < number)
            {
                return Err(Failure::new(format!(
                    "no partition has offset {number}, which could be a date or a Unix time"
                ))
                .help("write a time like 2026-03-01T14:02:00Z, or `end`"));
            }
            let changes = admin.reset_group(&group, reset.dry_run(dry_run)).await?;
            if client.json {
                let partitions: Vec<_> = changes.iter().map(change_json).collect();
                return out.json(&json!({ "name": group, "dry_run": dry_run, "partitions": partitions }));
            }
            let verb = if dry_run { "would reset" } else { "reset" };
            out.line(format!("{verb} {} of group {group}", count(changes.len() as u64, "partition")))?;
            let row = |OffsetChange { partition: at, from, to, .. }| {
                [at.topic.to_string(), at.partition.to_string(), or_dash(from), to.to_string()]
            };
            out.table(["TOPIC", "PARTITION", "FROM", "TO"], changes.into_iter().map(row))
        }
        Command::Delete { group, topic: Some((topic, partition)), client } => {
            let deleted =
                client.admin().await?.delete_group_offsets(&group, &topic, partition.as_slice()).await?;
            show_deleted(out, &client, &group, &deleted)
        }
        Command::Delete { group, topic: None, client } => {
            client.admin().await?.delete_group(&group).await?;
            if client.json {
                out.json(&json!({ "name": group }))
            } else {
                out.line(format!("deleted group {group}"))
            }
        }
    }
}

fn list(out: &mut Output, client: &ClientFlags, groups: &[(GroupSummary, Lag)]) -> Result {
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

fn show_deleted(
    out: &mut Output,
    client: &ClientFlags,
    group: &str,
    deleted: &BTreeMap<TopicPartition, u64>,
) -> Result {
    if client.json {
        let partitions = deleted.iter().map(
            |(at, offset)| json!({ "topic": *at.topic, "partition": at.partition, "committed": offset }),
        );
        return out.json(&json!({ "name": group, "partitions": partitions.collect::<Value>() }));
    }
    out.line(format!(
        "deleted the offsets of group {group} in {}",
        count(deleted.len() as u64, "partition")
    ))?;
    let rows = deleted
        .iter()
        .map(|(at, offset)| [at.topic.to_string(), at.partition.to_string(), offset.to_string()]);
    out.table(["TOPIC", "PARTITION", "COMMITTED"], rows)
}

fn describe(out: &mut Output, group: &Group) -> Result {
    let Group { name, state, generation, coordinator, .. } = group;
    let members = count(group.members.len() as u64, "member");
    out.line(format!("group {name}: {state}, {members}, lag {}", group.lag()))?;
    let assignor = group.assignor.as_ref().map(|name| format!(", assignor {name}")).unwrap_or_default();
    let counter = if group.kind == GroupType::Consumer { "consumer protocol, epoch" } else { "generation" };
    out.line(format!("coordinator {coordinator}, {counter} {generation}{assignor}"))?;
    if !group.members.is_empty() {
        let row = |member: &GroupMember| {
            let GroupMember { id, kind, instance_id, client_id, host, partitions, .. } = member.clone();
            [id, or_dash(instance_id), client_id, host, partitions.len().to_string(), kind.to_string()]
        };
        out.end_line()?;
        out.table(
            ["MEMBER", "INSTANCE", "CLIENT", "HOST", "PARTITIONS", "TYPE"],
            group.members.iter().map(row),
        )?;
    }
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
    out.end_line()?;
    out.table(["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER"], group.partitions.iter().map(row))?;
    let remarks = remarks(group);
    if !remarks.is_empty() {
        out.end_line()?;
    }
    remarks.into_iter().try_for_each(|remark| out.line(remark))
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

fn group_json(group: &Group) -> Value {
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
        "partitions": group.partitions.iter().map(partition).collect::<Vec<_>>(),
    })
}

fn change_json(OffsetChange { partition: at, from, to, .. }: &OffsetChange) -> Value {
    json!({ "topic": *at.topic, "partition": at.partition, "from": from, "to": to })
}
