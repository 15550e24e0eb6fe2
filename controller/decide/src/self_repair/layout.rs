//! A scratch copy of where the replicas will be once the moves under way have ended, with each broker's loads.

use std::collections::{BTreeMap, BTreeSet};

use raftline_metadata::{Image, Partition};
use raftline_proto::{BrokerId, PartitionId};
use smallvec::SmallVec;

use super::weights::{Weighing, Weights};
use crate::plan::{Plan, Retarget};

/// The most that one broker is given to copy at a time. A larger replica goes alone.
const INTAKE_REPLICAS: usize = 1000;
const INTAKE_BYTES: f64 = (8u64 << 30) as f64;
/// The most partitions in one batch.
const MAX_MOVES: usize = 10_000;

/// Between brokers, differences that are too small to matter however small the loads are.
#[derive(Clone, Copy, Debug)]
pub struct Tolerances {
    pub bytes: u64,
    pub bytes_per_second: u64,
}

impl Default for Tolerances {
    fn default() -> Tolerances {
        Tolerances { bytes: 8 << 20, bytes_per_second: 256 << 10 }
    }
}

/// In order of priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Measure {
    Bytes,
    Traffic,
    Replicas,
    /// Of the preferred leader alone: half by number, and half by traffic.
    Leaders,
}

impl Measure {
    pub const ALL: [Measure; 4] = [Measure::Bytes, Measure::Traffic, Measure::Replicas, Measure::Leaders];
}

pub(super) struct Seat {
    pub id: BrokerId,
    /// Brokers without a rack share one.
    rack: usize,
    /// It is active, is not draining, and has said how large its disk is.
    pub is_member: bool,
    pub takes: bool,
    /// The room for logs on its disk, and how much of that they use now.
    pub capacity: f64,
    pub used: f64,
    loads: [f64; 4],
    /// The replicas that it is to copy, and their size.
    intake: (usize, f64),
}

pub(super) struct Row<'a> {
    pub id: PartitionId,
    pub state: &'a Partition,
    pub is_deleted: bool,
    /// Its target, as positions in [`Layout::seats`].
    pub seats: SmallVec<[usize; 4]>,
    weights: [f64; 4],
}

pub(super) struct Layout<'a> {
    /// In order of id.
    pub seats: Vec<Seat>,
    pub rows: Vec<Row<'a>>,
    floors: [f64; 4],
    mean_capacity: f64,
    /// By row, for those that were edited.
    causes: BTreeMap<usize, String>,
}

impl Row<'_> {
    pub fn weight(&self, measure: Measure) -> f64 {
        self.weights[measure as usize]
    }
}

impl Seat {
    pub fn load(&self, measure: Measure) -> f64 {
        self.loads[measure as usize]
    }

    /// Whether its logs would take at most this share of their room.
    pub fn has_room(&self, row: &Row, share: f64) -> bool {
        self.load(Measure::Bytes).max(self.used) + row.weight(Measure::Bytes) <= share * self.capacity
    }

    pub fn may_copy(&self, row: &Row) -> bool {
        let (replicas, bytes) = self.intake;
        replicas == 0 || (replicas < INTAKE_REPLICAS && bytes + row.weight(Measure::Bytes) <= INTAKE_BYTES)
    }
}

impl<'a> Layout<'a> {
    pub fn new(
        image: &'a Image,
        weights: &Weights,
        weighings: &[Weighing],
        tolerances: Tolerances,
    ) -> Layout<'a> {
        let disks = BTreeMap::from_iter(weighings.iter().map(|Weighing(id, answer)| (*id, answer)));
        let mut racks = BTreeMap::new();
        let seats = image.brokers().map(|broker| {
            let (unused, disk) = (racks.len(), disks.get(&broker.id));
            let is_member = broker.takes_replicas() && disk.is_some();
            Seat {
                id: broker.id,
                rack: *racks.entry(broker.rack.as_deref()).or_insert(unused),
                is_member,
                takes: is_member && broker.ailment.is_none(),
                capacity: disk.map_or(0.0, |it| it.log_bytes as f64 + it.available_bytes as f64).max(1.0),
                used: disk.map_or(0.0, |it| it.log_bytes as f64),
                loads: [0.0; 4],
                intake: (0, 0.0),
            }
        });
        let floors = [tolerances.bytes as f64, tolerances.bytes_per_second as f64, 1.0, 1.0];
        let mut layout = Layout {
            seats: seats.collect(),
            rows: Vec::new(),
            floors,
            mean_capacity: 1.0,
            causes: BTreeMap::new(),
        };
        let members = layout.members().count().max(1) as f64;
        layout.mean_capacity =
            layout.members().map(|seat| layout.seats[seat].capacity).sum::<f64>() / members;
        for topic in image.stored_topics() {
            for (id, state) in topic.partitions_with_ids() {
                let (weight, seats) =
                    (weights.of(id), state.target().iter().map(|id| layout.seat(*id)).collect());
                let weights = [weight.bytes as f64, weight.bytes_per_second, 1.0, 1.0];
                layout.rows.push(Row { id, state, is_deleted: topic.deleted.is_some(), seats, weights });
            }
        }
        layout.add_up(members);
        layout
    }

    fn add_up(&mut self, members: f64) {
        let traffic = self.rows.iter().map(|row| row.weight(Measure::Traffic)).sum::<f64>();
        let (is_busy, mean) =
            (traffic / members >= self.floor(Measure::Traffic), traffic / self.rows.len() as f64);
        for at in 0..self.rows.len() {
            let row = &mut self.rows[at];
            if is_busy {
                row.weights[Measure::Leaders as usize] = (1.0 + row.weight(Measure::Traffic) / mean) / 2.0;
            }
            for &seat in &row.seats {
                let seat = &mut self.seats[seat];
                if row.state.is_adding(seat.id) && !row.state.isr.contains(&seat.id) {
                    seat.intake = (seat.intake.0 + 1, seat.intake.1 + row.weight(Measure::Bytes));
                }
            }
            self.count(at, 1.0);
        }
    }

    fn count(&mut self, row: usize, sign: f64) {
        let row = &self.rows[row];
        for (position, &seat) in row.seats.iter().enumerate() {
            for measure in Measure::ALL.into_iter().filter(|it| *it != Measure::Leaders || position == 0) {
                self.seats[seat].loads[measure as usize] += sign * row.weight(measure);
            }
        }
    }

    pub fn seat(&self, id: BrokerId) -> usize {
        self.seats.binary_search_by_key(&id, |seat| seat.id).expect("replicas are on registered brokers")
    }

    pub fn members(&self) -> impl Iterator<Item = usize> {
        (0..self.seats.len()).filter(|seat| self.seats[*seat].is_member)
    }

    pub fn rows_on(&self, brokers: &BTreeSet<BrokerId>) -> impl Iterator<Item = usize> {
        let is_on = |row: &Row| row.seats.iter().any(|seat| brokers.contains(&self.seats[*seat].id));
        (0..self.rows.len()).filter(move |row| !brokers.is_empty() && is_on(&self.rows[*row]))
    }

    pub fn floor(&self, measure: Measure) -> f64 {
        self.floors[measure as usize]
    }

    /// How much a broker should have, where the mean is 1. A larger disk should have more bytes.
    pub fn share(&self, seat: usize, measure: Measure) -> f64 {
        if measure == Measure::Bytes { self.seats[seat].capacity / self.mean_capacity } else { 1.0 }
    }

    /// The load for its share, which is what should be even.
    pub fn level(&self, seat: usize, measure: Measure) -> f64 {
        self.seats[seat].load(measure) / self.share(seat, measure)
    }

    pub fn rack(&self, seat: usize) -> usize {
        self.seats[seat].rack
    }

    /// How many replicas of a row, apart from `without`, are in the rack of `seat`.
    pub fn crowding(&self, row: usize, without: usize, seat: usize) -> usize {
        self.rows[row]
            .seats
            .iter()
            .filter(|other| **other != without && self.rack(**other) == self.rack(seat))
            .count()
    }

    /// Puts `to` in the place of `from`. If it is a replica already, the two change places.
    pub fn shift(&mut self, row: usize, from: usize, to: usize, cause: String) {
        self.count(row, -1.0);
        let edited = &mut self.rows[row];
        if !edited.seats.contains(&to) {
            let (replicas, bytes) = self.seats[to].intake;
            self.seats[to].intake = (replicas + 1, bytes + edited.weight(Measure::Bytes));
        }
        for seat in edited.seats.iter_mut().filter(|seat| [from, to].contains(seat)) {
            *seat = if *seat == from { to } else { from };
        }
        self.count(row, 1.0);
        self.causes.insert(row, cause);
    }

    pub fn has_changed(&self) -> bool {
        !self.causes.is_empty()
    }

    pub fn is_batch_full(&self) -> bool {
        self.causes.len() >= MAX_MOVES
    }

    pub fn plan(&self) -> Plan {
        let moves = self.causes.iter().map(|(row, cause)| {
            let Row { id, state, seats, .. } = &self.rows[*row];
            let to = seats.iter().map(|seat| self.seats[*seat].id).collect();
            Retarget {
                partition: *id,
                from: state.target().clone(),
                to,
                cause: format!("self-repair: {cause}").into(),
            }
        });
        Plan { moves: moves.filter(|it| it.from != it.to).collect() }
    }
}
