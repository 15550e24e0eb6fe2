//! Evens out the replicas and the preferred leaders of the brokers that take replicas.
//!
//! First each partition is spread over as many racks as it can be, and no later step undoes that.
//! Then replicas go from brokers above the mean straight to brokers below it, so few are copied, and
//! those go first that also even out their topic. Last, leaders are evened out by reordering alone.
//! Replicas on other brokers, and partitions that are offline, stay as they are.

use std::collections::{BTreeSet, VecDeque};

use raftline_metadata::Image;

use super::Plan;
use super::layout::{Layout, Row, Seat};

/// How much more of a topic the giver must have than the taker, from the best moves to the last resort.
const TOPIC_GAPS: [i64; 3] = [2, 1, i64::MIN];

pub fn rebalance(image: &Image) -> Plan {
    let mut layout = Layout::new(image);
    let rows = image.topics().map(|topic| {
        layout.rows(topic.partitions_with_ids().filter(|(_, partition)| partition.leader.is_some()))
    });
    let mut topics: Vec<_> = rows.collect();
    topics.iter_mut().for_each(|rows| spread_over_racks(&mut layout, rows));
    even_replicas(&mut layout, &mut topics);
    for gap in [TOPIC_GAPS[0], TOPIC_GAPS[2]] {
        while topics.iter_mut().map(|rows| pass_leaders(&mut layout, rows, gap)).sum::<usize>() > 0 {}
    }
    let mut rows: Vec<_> = topics.into_iter().flatten().collect();
    chain_leaders(&mut layout, &mut rows);
    Plan { moves: layout.moves(&rows, &"rebalance".into()).collect() }
}

fn spread_over_racks(layout: &mut Layout, rows: &mut [Row]) {
    if layout.brokers.iter().all(|broker| broker.rack == 0) {
        return;
    }
    let mut of_topic = layout.tally(rows, usize::MAX);
    for row in rows {
        loop {
            let crowding = |seat| layout.crowding(&row.seats, Some(seat), seat);
            let crowded =
                row.seats.iter().copied().filter(|&seat| layout.brokers[seat].open && crowding(seat) > 0);
            let Some(from) = crowded.max_by_key(|&seat| (crowding(seat), layout.brokers[seat].replicas))
            else {
                break;
            };
            let to = layout.best_newcomer(&row.seats, Some(from), &of_topic);
            if to.is_none_or(|to| layout.crowding(&row.seats, Some(from), to) >= crowding(from)) {
                break;
            }
            layout.shift(row, Some(from), to, &mut of_topic);
        }
    }
}

/// Which moves one pass may make.
#[derive(Clone, Copy)]
struct Terms {
    giver_above: i64,
    taker_below: i64,
    topic_gap: i64,
}

/// The open brokers, by their number of replicas.
type ByLoad = BTreeSet<(i64, Seat)>;

fn even_replicas(layout: &mut Layout, topics: &mut [Vec<Row>]) {
    let open = layout.brokers.iter().enumerate().filter(|(_, broker)| broker.open);
    let mut by_load: ByLoad = open.map(|(seat, broker)| (broker.replicas, seat)).collect();
    let (total, count) = (by_load.iter().map(|(load, _)| load).sum::<i64>(), by_load.len().max(1) as i64);
    let (floor, ceiling) = (total / count, (total + count - 1) / count);
    // The last pair is for brokers that racks keep away from the mean.
    for (giver_above, taker_below) in [(ceiling, floor), (ceiling, ceiling), (floor, floor), (0, i64::MAX)] {
        for topic_gap in TOPIC_GAPS {
            let terms = Terms { giver_above, taker_below, topic_gap };
            while topics
                .iter_mut()
                .map(|rows| pass_replicas(layout, &mut by_load, rows, terms))
                .sum::<usize>()
                > 0
            {}
        }
    }
}

/// Moves at most one replica of each row, and returns how many it moved.
fn pass_replicas(layout: &mut Layout, by_load: &mut ByLoad, rows: &mut [Row], terms: Terms) -> usize {
    let (Some((least, _)), Some((most, _))) = (by_load.first(), by_load.last()) else { return 0 };
    if most - least < 2 || *most <= terms.giver_above || *least >= terms.taker_below {
        return 0;
    }
    let (mut of_topic, mut moved) = (layout.tally(rows, usize::MAX), 0);
    for row in rows {
        let offers = row.seats.iter().filter_map(|&from| {
            let giver = &layout.brokers[from];
            if !giver.open || giver.replicas <= terms.giver_above || of_topic[from] < terms.topic_gap {
                return None;
            }
            let crowding = |seat| layout.crowding(&row.seats, Some(from), seat);
            let allowed = crowding(from);
            let lighter = by_load.range(..(terms.taker_below.min(giver.replicas - 1), 0));
            let to = lighter.map(|(_, seat)| *seat).find(|&to| {
                of_topic[from] - of_topic[to] >= terms.topic_gap
                    && !row.seats.contains(&to)
                    && crowding(to) <= allowed
            })?;
            Some((from, to))
        });
        // Among equals a leader's replica goes only if its broker has leaderships to spare.
        let rank = |&(from, to): &(Seat, Seat)| {
            let surplus = layout.brokers[from].leaders - layout.brokers[to].leaders - 1;
            (of_topic[from], layout.brokers[from].replicas, if row.seats[0] == from { surplus } else { 0 })
        };
        let Some((from, to)) = offers.max_by_key(rank) else { continue };
        for seat in [from, to] {
            by_load.remove(&(layout.brokers[seat].replicas, seat));
        }
        layout.shift(row, Some(from), Some(to), &mut of_topic);
        by_load.extend([from, to].map(|seat| (layout.brokers[seat].replicas, seat)));
        moved += 1;
    }
    moved
}

/// Gives each row to its follower with the fewest leaderships, where that narrows a difference.
fn pass_leaders(layout: &mut Layout, rows: &mut [Row], topic_gap: i64) -> usize {
    let (mut of_topic, mut moved) = (layout.tally(rows, 1), 0);
    for row in rows {
        let (from, brokers) = (row.seats[0], &layout.brokers);
        let takers = row.seats[1..].iter().copied().filter(|&to| {
            brokers[from].open
                && brokers[to].open
                && brokers[from].leaders - brokers[to].leaders >= 2
                && of_topic[from] - of_topic[to] >= topic_gap
        });
        if let Some(to) = takers.min_by_key(|&to| brokers[to].leaders) {
            promote(layout, row, to);
            of_topic[from] -= 1;
            of_topic[to] += 1;
            moved += 1;
        }
    }
    moved
}

/// A broker with too many leaderships may share no partition with one that has too few. Then one is
/// passed along a chain of brokers that do, which is found breadth first.
fn chain_leaders(layout: &mut Layout, rows: &mut [Row]) {
    let mut led = vec![Vec::new(); layout.brokers.len()];
    rows.iter().enumerate().for_each(|(index, row)| led[row.seats[0]].push(index));
    let mut givers: BTreeSet<Seat> = (0..led.len()).filter(|seat| layout.brokers[*seat].open).collect();
    while let Some(&start) = givers.iter().max_by_key(|seat| layout.brokers[**seat].leaders) {
        let enough = layout.brokers[start].leaders - 2;
        if givers.iter().all(|seat| layout.brokers[*seat].leaders > enough) {
            return;
        }
        let mut came_by = vec![None; led.len()];
        let (mut queue, mut reached, mut end) = (VecDeque::from([start]), vec![start], None);
        'search: while let Some(from) = queue.pop_front() {
            for (&index, &to) in
                led[from].iter().flat_map(|index| rows[*index].seats.iter().map(move |to| (index, to)))
            {
                if to != start && came_by[to].is_none() && givers.contains(&to) {
                    came_by[to] = Some(index);
                    if layout.brokers[to].leaders <= enough {
                        end = Some(to);
                        break 'search;
                    }
                    queue.push_back(to);
                    reached.push(to);
                }
            }
        }
        // No chain leads out of these brokers, and they are even among themselves.
        if end.is_none() {
            reached.iter().for_each(|seat| _ = givers.remove(seat));
        }
        while let Some((to, index)) = end.and_then(|to| Some((to, came_by[to]?))) {
            let from = rows[index].seats[0];
            led[from].retain(|other| *other != index);
            led[to].push(index);
            promote(layout, &mut rows[index], to);
            end = Some(from);
        }
    }
}

fn promote(layout: &mut Layout, row: &mut Row, to: Seat) {
    layout.brokers[row.seats[0]].leaders -= 1;
    layout.brokers[to].leaders += 1;
    let position = row.seats.iter().position(|seat| *seat == to).expect("a leader is one of the replicas");
    row.seats.swap(0, position);
}
