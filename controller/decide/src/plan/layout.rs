//! A planner's scratch copy of where the replicas will be once the moves under way have ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use raftline_metadata::{Image, Members, Partition};
use raftline_proto::{BrokerId, PartitionId};

use super::Retarget;

/// A broker's position in [`Layout::brokers`].
pub(super) type Seat = usize;

pub(super) struct Share {
    pub id: BrokerId,
    /// Brokers without a rack share one.
    pub rack: usize,
    /// It may be given replicas.
    pub open: bool,
    pub replicas: i64,
    /// The partitions that prefer it as leader.
    pub leaders: i64,
}

pub(super) struct Layout {
    /// In order of id.
    pub brokers: Vec<Share>,
}

/// A partition's target, as the planner edits it.
pub(super) struct Row<'a> {
    pub id: PartitionId,
    pub state: &'a Partition,
    pub seats: Vec<Seat>,
}

impl Layout {
    pub fn new(image: &Image) -> Layout {
        let mut racks = BTreeMap::new();
        let brokers = image.brokers().map(|broker| {
            let unused = racks.len();
            let rack = *racks.entry(broker.rack.as_deref()).or_insert(unused);
            Share { id: broker.id, rack, open: broker.takes_replicas(), replicas: 0, leaders: 0 }
        });
        let mut layout = Layout { brokers: brokers.collect() };
        for partition in image.topics().flat_map(|topic| &topic.partitions) {
            layout.count(partition.target(), 1);
        }
        layout
    }

    /// Adds a list of replicas to the shares, or with -1 takes it out.
    pub fn count(&mut self, replicas: &[BrokerId], sign: i64) {
        for (position, id) in replicas.iter().enumerate() {
            let seat = self.seat(*id);
            self.brokers[seat].replicas += sign;
            self.brokers[seat].leaders += if position == 0 { sign } else { 0 };
        }
    }

    pub fn seat(&self, id: BrokerId) -> Seat {
        self.brokers
            .binary_search_by_key(&id, |broker| broker.id)
            .expect("replicas are on registered brokers")
    }

    pub fn rows<'a>(&self, partitions: impl Iterator<Item = (PartitionId, &'a Partition)>) -> Vec<Row<'a>> {
        let seats = |state: &Partition| state.target().iter().map(|id| self.seat(*id)).collect();
        partitions.map(|(id, state)| Row { id, state, seats: seats(state) }).collect()
    }

    /// How often each broker appears in the first `positions` of the rows.
    pub fn tally(&self, rows: &[Row], positions: usize) -> Vec<i64> {
        let mut counts = vec![0; self.brokers.len()];
        rows.iter().flat_map(|row| row.seats.iter().take(positions)).for_each(|seat| counts[*seat] += 1);
        counts
    }

    /// How many of `seats`, apart from `without`, are in the rack of `seat`.
    pub fn crowding(&self, seats: &[Seat], without: Option<Seat>, seat: Seat) -> usize {
        let rack = self.brokers[seat].rack;
        seats.iter().filter(|other| Some(**other) != without && self.brokers[**other].rack == rack).count()
    }

    /// The best broker to join `seats`, in place of `leaving` if that is given: in the least crowded
    /// rack, with the least of the topic, and then with the least in all.
    pub fn best_newcomer(&self, seats: &[Seat], leaving: Option<Seat>, of_topic: &[i64]) -> Option<Seat> {
        let free = (0..self.brokers.len()).filter(|seat| self.brokers[*seat].open && !seats.contains(seat));
        free.min_by_key(|&seat| {
            (self.crowding(seats, leaving, seat), of_topic[seat], self.brokers[seat].replicas)
        })
    }

    /// Adds, removes or replaces one replica. A replacement takes its predecessor's place in the order.
    pub fn shift(&mut self, row: &mut Row, from: Option<Seat>, to: Option<Seat>, of_topic: &mut [i64]) {
        self.brokers[row.seats[0]].leaders -= 1;
        let position = row.seats.iter().position(|seat| Some(*seat) == from);
        let end = row.seats.len();
        row.seats.splice(position.map_or(end..end, |position| position..position + 1), to);
        self.brokers[row.seats[0]].leaders += 1;
        for (seat, sign) in [(from, -1), (to, 1)] {
            if let Some(seat) = seat {
                self.brokers[seat].replicas += sign;
                of_topic[seat] += sign;
            }
        }
    }

    /// The rows that were edited.
    pub fn moves(&self, rows: &[Row], cause: &Arc<str>) -> impl Iterator<Item = Retarget> {
        rows.iter().filter_map(move |row| {
            let to: Members = row.seats.iter().map(|seat| self.brokers[*seat].id).collect();
            let from = row.state.target();
            (to != *from).then(|| Retarget {
                partition: row.id,
                from: from.clone(),
                to,
                cause: cause.clone(),
            })
        })
    }
}
