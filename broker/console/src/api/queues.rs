//! What the pages of groups show of a queue.

use raftline_proto::internal::QueueFigures;
use raftline_proto::v1::QueuePartition;
use serde_json::{Value, json};

use raftline_broker::queue_figures::{lacks_age, oldest_age_ms};

/// Unless `is_whole`, some partitions are missing from `figures`, and each sum is a lower bound.
pub fn summary(figures: &QueueFigures, is_whole: bool) -> Value {
    let sum = |value: u64| json!({ "exact": is_whole.then_some(value), "at_least": value });
    let unknown = json!({ "exact": null, "at_least": 0 });
    json!({
        "waiting": sum(figures.waiting),
        "in_flight": sum(figures.in_flight),
        "oldest_age_ms": if lacks_age(figures) { unknown } else { sum(figures.oldest_age_ms) },
        "dead": sum(figures.dead),
        "unwritten_dead_letters": figures.unwritten_dead_letters,
    })
}

pub fn row(partition: &QueuePartition, now_ms: i64) -> Value {
    json!({
        "topic": partition.topic,
        "partition": partition.partition,
        "start": partition.start_offset,
        "waiting": partition.waiting,
        "delayed": partition.delayed,
        "in_flight": partition.in_flight,
        "oldest_age_ms": oldest_age_ms(partition, now_ms),
        "dead": partition.dead,
        "expired": partition.expired,
        "problem": partition.problem,
    })
}
