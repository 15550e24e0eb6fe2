//! Plans that take replicas off one broker, or change how many a topic has.

use std::sync::Arc;

use raftline_metadata::{INTERNAL_TOPICS, Image, Partition, Topic};
use raftline_proto::{BrokerId, Error, ErrorCode, ids};

use super::layout::{Layout, Row};
use super::{Plan, cancellation, check_target};
use crate::checks::{check_minimum, check_replicas, known_broker};
use crate::round::refuse;

/// Replaces each replica on `broker`. An internal topic loses it instead if too few brokers remain.
///
/// The replicas of deleted topics move too, where they can, so that those can still be restored. They never stand in
/// the way: removing the broker purges a deleted topic that is still on it.
pub fn drain(image: &Image, broker: BrokerId) -> Result<Plan, Error> {
    known_broker(image, broker, "drain")?;
    let mut layout = Layout::new(image);
    let leaving = layout.seat(broker);
    layout.brokers[leaving].open = false;
    let remaining = image.brokers().filter(|other| !other.draining && other.id != broker).count();
    let (cause, mut plan) = (format!("drain of broker {broker}").into(), Plan::default());
    for topic in image.stored_topics() {
        let mut rows = layout.rows(topic.partitions_with_ids());
        let mut of_topic = layout.tally(&rows, usize::MAX);
        for row in rows.iter_mut().filter(|row| row.seats.contains(&leaving)) {
            let action = || format!("cannot drain broker {broker} of {}", image.partition_name(row.id));
            let to = layout.best_newcomer(&row.seats, Some(leaving), &of_topic);
            if to.is_none() && topic.deleted.is_some() {
                continue;
            } else if to.is_none() && topic.is_internal() && (1..row.seats.len()).contains(&remaining) {
                check_minimum(&action(), &topic.settings, row.seats.len(), row.seats.len() - 1)?;
            } else if to.is_none() {
                return too_few(&layout, &action(), topic, row);
            }
            layout.shift(row, Some(leaving), to, &mut of_topic);
        }
        plan.moves.extend(layout.moves(&rows, &cause));
    }
    Ok(plan)
}

fn too_few(layout: &Layout, action: &str, topic: &Topic, row: &Row) -> Result<Plan, Error> {
    let open: Vec<_> = layout.brokers.iter().filter(|broker| broker.open).map(|broker| broker.id).collect();
    let problem = match open[..] {
        [] => "no other broker is active and takes replicas".into(),
        _ => format!("every other active broker that takes replicas ({}) has one already", ids::list(open)),
    };
    let help = match row.seats.len() - 1 {
        fewer @ 1.. if !topic.is_internal() => {
            format!("start another broker, or run `raftline topic alter {} --replicas {fewer}`", topic.name)
        }
        _ => "start another broker".into(),
    };
    refuse(ErrorCode::InvalidReplicaCount, format!("{action}: {problem}"), help)
}

/// Cancels the moves that take replicas off `broker`, except those that another drain needs.
pub fn undo_drain(image: &Image, broker: BrokerId) -> Result<Plan, Error> {
    known_broker(image, broker, "undo the drain of")?;
    let is_draining = |id: &BrokerId| image.broker(*id).is_some_and(|broker| broker.draining);
    let moves = image.stored_moving().filter_map(|id| {
        let (_, state) = image.partition(id)?;
        let mut leaving = state.origin().iter().filter(|id| is_draining(id) && !state.target().contains(id));
        (leaving.next() == Some(&broker) && leaving.next().is_none()).then(|| cancellation(id, state))?
    });
    Ok(Plan { moves: moves.collect() })
}

pub fn replica_count(image: &Image, name: &str, count: usize) -> Result<Plan, Error> {
    let topic = image.topic_named(name).ok_or_else(|| Error::unknown_topic(name))?;
    let action = format!("cannot alter topic {name:?}");
    if count == 0 || topic.partitions.iter().any(|partition| partition.target().len() < count) {
        check_replicas(image, &action, count)?;
    }
    let cause = format!("topic {name} was set to {count} replicas");
    let plan = resize(&mut Layout::new(image), topic, cause.into(), |_| count);
    for wanted in &plan.moves {
        check_target(image, topic, &topic.partitions[wanted.partition.index as usize], &wanted.to, &action)?;
    }
    let takers = image.brokers().filter(|broker| broker.takes_replicas()).map(|broker| broker.id);
    let planned = plan.moves.iter().filter(|wanted| wanted.to.len() == count).count();
    if planned < topic.partitions.iter().filter(|partition| partition.target().len() != count).count() {
        let message =
            format!("{action} with {count} replicas: too few brokers are active ({})", ids::list(takers));
        return refuse(ErrorCode::InvalidReplicaCount, message, "start the brokers that are down");
    }
    Ok(plan)
}

/// Plans the growth of the internal topics. This runs in every round, and costs little unless there is something to
/// do.
pub fn grow_internal(image: &Image) -> Option<Plan> {
    let mut topics = INTERNAL_TOPICS.into_iter().filter_map(|name| image.topic_named(name));
    let wanted = image.internal_replicas();
    topics.find(|topic| can_grow(image, topic, wanted)).map(|topic| {
        let cause = format!("internal topic {} grows to {wanted} replicas", topic.name);
        resize(&mut Layout::new(image), topic, cause.into(), |had| wanted.max(had))
    })
}

/// Brings each [growing](Image::growing) topic to the default number of replicas, as far as there are brokers.
pub fn grow(image: &Image) -> Plan {
    let (wanted, mut layout) = (image.default_replicas(), None);
    let cause: Arc<str> = format!("topics with the default number of replicas grow to {wanted}").into();
    let moves = image.growing().filter(|topic| can_grow(image, topic, wanted)).flat_map(|topic| {
        let layout = layout.get_or_insert_with(|| Layout::new(image));
        resize(layout, topic, cause.clone(), |had| wanted.max(had)).moves
    });
    Plan { moves: moves.collect() }
}

fn can_grow(image: &Image, topic: &Topic, wanted: usize) -> bool {
    topic.partitions.iter().map(Partition::target).any(|target| {
        target.len() < wanted && image.brokers().any(|new| new.takes_replicas() && !target.contains(&new.id))
    })
}

/// Brings each partition as close to `count(the number it has)` replicas as the brokers allow.
fn resize(layout: &mut Layout, topic: &Topic, cause: Arc<str>, count: impl Fn(usize) -> usize) -> Plan {
    let mut rows = layout.rows(topic.partitions_with_ids());
    let mut of_topic = layout.tally(&rows, usize::MAX);
    for row in &mut rows {
        let wanted = count(row.seats.len());
        while row.seats.len() < wanted
            && let Some(to) = layout.best_newcomer(&row.seats, None, &of_topic)
        {
            layout.shift(row, None, Some(to), &mut of_topic);
        }
        while row.seats.len() > wanted {
            let least_missed = row.seats.iter().copied().max_by_key(|&seat| {
                let (broker, state) = (&layout.brokers[seat], row.state);
                let claims =
                    [&state.isr, &state.eligible, &state.last_known_elr].map(|set| !set.contains(&broker.id));
                let crowding = layout.crowding(&row.seats, Some(seat), seat);
                (claims, !broker.open, seat != row.seats[0], crowding, of_topic[seat], broker.replicas)
            });
            layout.shift(row, least_missed, None, &mut of_topic);
        }
    }
    Plan { moves: layout.moves(&rows, &cause).collect() }
}
