//! The partitions of a queue, as `raftline group describe` shows them.

use std::fmt::Display;

use jiff::Timestamp;
use raftline_client::QueuePartition;
use serde_json::{Value, json};

use crate::failure::Result;
use crate::moment::utc_time;
use crate::output::{Output, count};

pub fn table(out: &mut Output, partitions: &[QueuePartition]) -> Result {
    let row = |one: &QueuePartition| {
        let oldest = match age_ms(one) {
            None if one.lag() == Some(0) => "-".into(),
            age => or_unknown(age.map(rough_age)),
        };
        [
            one.partition.topic.to_string(),
            one.partition.partition.to_string(),
            or_unknown(one.start),
            or_unknown(one.end),
            or_unknown(one.waiting),
            or_unknown(one.delayed),
            or_unknown(one.in_flight),
            oldest,
            one.dead.to_string(),
        ]
    };
    let header = ["TOPIC", "PARTITION", "START", "END", "WAITING", "DELAYED", "IN-FLIGHT", "OLDEST", "DEAD"];
    out.table(header, partitions.iter().map(row))
}

/// What is amiss, a line for each partition and trouble.
pub fn remarks(partitions: &[QueuePartition]) -> Vec<String> {
    let of_partition = |one: &QueuePartition| {
        let problem = one
            .problem
            .clone()
            .or_else(|| one.lag().is_none().then(|| "no worker has begun there yet".into()));
        let unwritten = (one.unwritten_dead_letters > 0).then(|| {
            format!(
                "{} not yet written to the dead-letter topic",
                count(one.unwritten_dead_letters, "dead letter")
            )
        });
        let expired = (one.expired > 0).then(|| {
            format!("{} deleted by retention or a trim while unfinished", count(one.expired, "offset"))
        });
        let at = format!("{}/{}", one.partition.topic, one.partition.partition);
        [problem, unwritten, expired].into_iter().flatten().map(move |remark| format!("{at}: {remark}"))
    };
    partitions.iter().flat_map(of_partition).collect()
}

pub fn partition_json(one: &QueuePartition) -> Value {
    json!({
        "topic": *one.partition.topic,
        "partition": one.partition.partition,
        "start": one.start,
        "end": one.end,
        "lag": one.lag(),
        "waiting": one.waiting,
        "delayed": one.delayed,
        "in_flight": one.in_flight,
        "oldest": oldest(one).and_then(utc_time),
        "oldest_age_ms": age_ms(one),
        "dead": one.dead,
        "unwritten_dead_letters": one.unwritten_dead_letters,
        "expired": one.expired,
        "problem": one.problem,
    })
}

/// A record with no timestamp has -1.
fn oldest(one: &QueuePartition) -> Option<i64> {
    one.oldest_unix_ms.filter(|unix_ms| *unix_ms >= 0)
}

fn age_ms(one: &QueuePartition) -> Option<i64> {
    oldest(one).map(|unix_ms| (Timestamp::now().as_millisecond() - unix_ms).max(0))
}

/// In the largest unit of which it has two.
fn rough_age(ms: i64) -> String {
    let units = [(86_400_000, 'd'), (3_600_000, 'h'), (60_000, 'm')];
    let (length, unit) = units.into_iter().find(|(length, _)| ms >= 2 * length).unwrap_or((1000, 's'));
    format!("{}{unit}", ms / length)
}

fn or_unknown(value: Option<impl Display>) -> String {
    value.map_or_else(|| "unknown".into(), |value| value.to_string())
}
