//! The sums by which metrics and the console show a queue: what waits, what is in flight, and what is dead.

use std::collections::BTreeMap;

use raftline_proto::internal::{GroupLag, QueueFigures};
use raftline_proto::v1::QueuePartition;
use raftline_server::Scrape;

/// At least 1, so that a sum can use 0 for no age.
pub fn oldest_age_ms(partition: &QueuePartition, now_ms: i64) -> Option<u64> {
    Some(now_ms.saturating_sub(partition.oldest_unix_ms?).max(1) as u64)
}

/// Whether there are unfinished records, and no leader could read the time of one.
pub fn lacks_age(figures: &QueueFigures) -> bool {
    figures.oldest_age_ms == 0 && figures.waiting + figures.in_flight > 0
}

pub fn of_partition(partition: &QueuePartition, now_ms: i64) -> QueueFigures {
    let counts = partition.waiting.zip(partition.in_flight);
    let (waiting, in_flight) = counts.unwrap_or_default();
    QueueFigures {
        waiting,
        in_flight,
        oldest_age_ms: oldest_age_ms(partition, now_ms).unwrap_or(0),
        unknown_partitions: counts.is_none().into(),
        dead: partition.dead,
        unwritten_dead_letters: partition.unwritten_dead_letters,
        expired: partition.expired,
    }
}

pub fn sum(parts: impl IntoIterator<Item = QueueFigures>) -> QueueFigures {
    parts.into_iter().fold(QueueFigures::default(), |sum, part| QueueFigures {
        waiting: sum.waiting + part.waiting,
        in_flight: sum.in_flight + part.in_flight,
        oldest_age_ms: sum.oldest_age_ms.max(part.oldest_age_ms),
        unknown_partitions: sum.unknown_partitions + part.unknown_partitions,
        dead: sum.dead + part.dead,
        unwritten_dead_letters: sum.unwritten_dead_letters + part.unwritten_dead_letters,
        expired: sum.expired + part.expired,
    })
}

/// For each topic, the figures of its partitions.
pub(crate) fn by_topic(partitions: Vec<QueuePartition>, now_ms: i64) -> BTreeMap<String, Vec<QueueFigures>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for partition in partitions {
        let figures = of_partition(&partition, now_ms);
        topics.entry(partition.topic).or_default().push(figures);
    }
    topics
}

/// A sum that lacks some partitions can still raise an alert, but must not say that there is nothing.
fn from_leaders(figures: &QueueFigures, value: u64) -> Option<u64> {
    (value > 0 || figures.unknown_partitions == 0).then_some(value)
}

pub(crate) fn report(scrape: &mut Scrape, groups: &[GroupLag]) {
    let mut gauge = |name, help, value: fn(&QueueFigures) -> Option<u64>| {
        let topics = groups.iter().flat_map(|group| group.queues.iter().map(move |topic| (group, topic)));
        let series = topics.filter_map(|(group, (topic, figures))| {
            Some(([group.name.clone(), topic.clone()], value(figures)?))
        });
        scrape.gauges(name, help, ["group", "topic"], series);
    };
    gauge("queue_waiting_records", "Records that a queue has yet to deliver", |it| {
        from_leaders(it, it.waiting)
    });
    gauge("queue_in_flight_records", "Records that a queue's workers hold", |it| {
        from_leaders(it, it.in_flight)
    });
    gauge("queue_oldest_seconds", "The age of a queue's oldest unfinished record", |it| {
        from_leaders(it, it.oldest_age_ms / 1000).filter(|_| !lacks_age(it))
    });
    gauge("queue_expired_records", "Offsets that were deleted before a queue finished them", |it| {
        from_leaders(it, it.expired)
    });
    // The coordinator knows these two itself.
    gauge("queue_dead_records", "Records that were rejected or used up their deliveries", |it| Some(it.dead));
    gauge("queue_unwritten_dead_letters", "Dead letters that are not in their topic yet", |it| {
        Some(it.unwritten_dead_letters)
    });
}
