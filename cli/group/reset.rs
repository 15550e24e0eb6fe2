//! `raftline group reset`.

use raftline_client::{OffsetChange, OffsetReset, Position};
use serde_json::{Value, json};

use super::scope;
use crate::connection::ClientFlags;
use crate::failure::{Failure, Result};
use crate::moment::Moment;
use crate::output::{Output, count, or_dash};

#[derive(Debug, clap::Args)]
pub struct Args {
    group: String,
    /// start, end, an offset, +N or -N from each commit, a time like "2026-03-01 14:02" or RFC 3339, or a while
    /// ago, like 10m
    #[arg(long, value_name = "WHERE", value_parser = target, allow_hyphen_values = true)]
    to: Target,
    /// A topic, or one partition as TOPIC/N [default: every topic that the group has read]
    #[arg(long, value_name = "TOPIC", value_parser = scope)]
    topic: Vec<(String, Option<u32>)>,
    /// If the group does not exist, create a queue (a share group)
    #[arg(long)]
    queue: bool,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    client: ClientFlags,
}

/// Where a reset goes.
#[derive(Clone, Debug)]
struct Target {
    reset: OffsetReset,
    /// An offset that also reads as a date, or as a Unix time in seconds or milliseconds.
    doubtful: Option<u64>,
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

pub async fn run(Args { group, to, topic, queue, dry_run, client }: Args, out: &mut Output) -> Result {
    let reset = topic.into_iter().fold(to.reset.queue(queue), |reset, (topic, partition)| match partition {
        Some(partition) => reset.partition(topic, partition),
        None => reset.topic(topic),
    });
    let admin = client.admin().await?;
    if let Some(number) = to.doubtful
        && admin.reset_group(&group, reset.clone().dry_run(true)).await?.iter().all(|it| it.to < number)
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

fn change_json(OffsetChange { partition: at, from, to, .. }: &OffsetChange) -> Value {
    json!({ "topic": *at.topic, "partition": at.partition, "from": from, "to": to })
}
