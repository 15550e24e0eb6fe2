//! Spreads partitions over racks, and evens out the brokers' bytes, traffic, replicas and leaders, in that order.
//!
//! Brokers are compared in pairs, and not with the mean, which racks of different sizes may keep out of reach. A move
//! must narrow the gap between its two brokers, crowd no rack, and leave the measures before its own in their bounds. Where
//! no single move can, a busy replica changes places with a quiet one.

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_proto::{BrokerId, Now, PartitionId};

use super::goal::Goal;
use super::layout::{Layout, Measure};
use crate::plan::Plan;

/// Balancing stops at gaps of this share of the mean, and starts at twice that.
const TOLERANCE: f64 = 0.05;
/// A disk is relieved at once when its logs take this share of their room, and is given replicas up to the next.
const FILLING: f64 = 0.8;
const FULLEST_TAKER: f64 = 0.75;
/// How many of the lightest brokers are tried for each replica.
const TAKERS_TRIED: usize = 16;
/// How many of a broker's busiest replicas, and of another's quietest, are tried for a swap.
const SWAPS_TRIED: usize = 256;

/// A replica that goes from one seat to another, and one that comes back in its place.
#[derive(Clone, Copy)]
struct Trade {
    row: usize,
    from: usize,
    to: usize,
    back: Option<usize>,
}

/// Until when a partition keeps what it has just got or lost: a replica on a broker, or with `true`, its lead there.
#[derive(Debug, Default)]
pub(super) struct Settled(BTreeMap<(PartitionId, BrokerId, bool), Duration>);

impl Settled {
    pub fn note(&mut self, plan: &Plan, until: Duration) {
        for one in &plan.moves {
            let is_reordered = one.to.iter().all(|id| one.from.contains(id));
            for (from, to) in one.from.iter().zip(&one.to).filter(|(from, to)| from != to) {
                self.0.extend([from, to].map(|broker| ((one.partition, *broker, is_reordered), until)));
            }
        }
    }

    pub fn expire(&mut self, now: Now) {
        self.0.retain(|_, until| *until > now.uptime);
    }
}

/// One measure over the members, before the batch.
#[derive(Clone, Copy)]
struct Spread {
    mean: f64,
    lowest: f64,
    highest: f64,
    tolerance: f64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    /// Only looks for a move between brokers that are far enough apart for balancing to start.
    Start,
    /// The same, for balancing to go on.
    GoOn,
    /// Moves straight from above the mean to below it, so that few replicas are copied.
    Direct,
    Any,
    /// Moves off the disks that are filling, also what has only just arrived.
    Relief,
}

pub(super) struct Balancer<'a, 'image> {
    layout: &'a mut Layout<'image>,
    settled: &'a Settled,
    spreads: [Spread; 4],
}

fn measure_of(goal: Goal) -> Option<Measure> {
    match goal {
        Goal::Rebuild | Goal::Relief | Goal::Racks => None,
        Goal::Bytes => Some(Measure::Bytes),
        Goal::Traffic => Some(Measure::Traffic),
        Goal::Replicas => Some(Measure::Replicas),
        Goal::Leaders => Some(Measure::Leaders),
    }
}

impl<'a, 'image> Balancer<'a, 'image> {
    pub fn new(layout: &'a mut Layout<'image>, settled: &'a Settled) -> Self {
        let spreads = Measure::ALL.map(|measure| {
            let levels = || layout.members().map(|seat| layout.level(seat, measure));
            let total = layout.members().map(|seat| layout.seats[seat].load(measure)).sum::<f64>();
            let mean = total / layout.members().count().max(1) as f64;
            let tolerance = layout.floor(measure).max(TOLERANCE * mean);
            Spread {
                mean,
                lowest: levels().fold(mean, f64::min),
                highest: levels().fold(mean, f64::max),
                tolerance,
            }
        });
        Balancer { layout, settled, spreads }
    }

    pub fn knows_disk_of(&self, broker: BrokerId) -> bool {
        self.layout.seats[self.layout.seat(broker)].capacity > 1.0
    }

    pub fn relieve(&mut self) -> bool {
        self.pass(Measure::Bytes, Pass::Relief)
    }

    /// The first goal that calls for a move. `current` is that of the last batch.
    pub fn most_urgent(&mut self, current: Option<Goal>) -> Option<Goal> {
        Goal::ALL.into_iter().find(|&goal| match measure_of(goal) {
            Some(measure) => self.pass(measure, if current == Some(goal) { Pass::GoOn } else { Pass::Start }),
            None => {
                goal == Goal::Racks && (0..self.layout.rows.len()).any(|row| self.better_rack(row).is_some())
            }
        })
    }

    pub fn pursue(&mut self, goal: Goal) {
        if let Some(measure) = measure_of(goal) {
            self.pass(measure, Pass::Direct);
            self.pass(measure, Pass::Any);
            return;
        }
        for row in 0..self.layout.rows.len() {
            if let Some((from, to)) = self.better_rack(row).filter(|_| !self.layout.is_batch_full()) {
                let id = self.layout.seats[from].id;
                self.layout.shift(row, from, to, format!("another replica is in the rack of broker {id}"));
            }
        }
    }

    fn is_free(&self, row: usize) -> bool {
        let row = &self.layout.rows[row];
        !row.state.is_pinned && !row.is_deleted && row.state.leader.is_some() && row.state.moving.is_none()
    }

    /// A partition with under a hundredth of the mean weight is not worth a move.
    fn matters(&self, row: usize, measure: Measure) -> bool {
        let [mean, replicas] = [measure, Measure::Replicas].map(|it| self.spreads[it as usize].mean);
        self.layout.rows[row].weight(measure) * 100.0 * replicas > mean
    }

    fn can_take(&self, row: usize, to: usize) -> bool {
        let (row, seat) = (&self.layout.rows[row], &self.layout.seats[to]);
        seat.takes && !row.seats.contains(&to) && seat.has_room(row, FULLEST_TAKER) && seat.may_copy(row)
    }

    fn better_rack(&self, row: usize) -> Option<(usize, usize)> {
        let layout = &*self.layout;
        let rank = |seat: usize| [Measure::Bytes, Measure::Replicas].map(|it| layout.level(seat, it) as u64);
        // With one rack every row is crowded, and none is worth a search.
        layout.members().find(|seat| layout.rack(*seat) != layout.rack(0)).filter(|_| self.is_free(row))?;
        let givers = layout.rows[row].seats.iter().copied().filter(|seat| layout.seats[*seat].is_member);
        let (crowding, _, from) =
            givers.map(|seat| (layout.crowding(row, seat, seat), rank(seat), seat)).max()?;
        let takers = layout.members().take_while(|_| crowding > 0).filter(|to| self.can_take(row, *to));
        let (better, _, to) = takers.map(|to| (layout.crowding(row, from, to), rank(to), to)).min()?;
        (better < crowding).then_some((from, to))
    }

    /// Returns whether it has found a move.
    fn pass(&mut self, measure: Measure, pass: Pass) -> bool {
        let Spread { lowest, tolerance, .. } = self.spreads[measure as usize];
        let is_giver = |seat: &usize| {
            let (level, disk) = (self.layout.level(*seat, measure), &self.layout.seats[*seat]);
            level - lowest > tolerance && (pass != Pass::Relief || disk.used >= FILLING * disk.capacity)
        };
        let mut givers =
            BTreeMap::from_iter(self.layout.members().filter(is_giver).map(|seat| (seat, Vec::new())));
        if givers.is_empty() {
            return false;
        }
        for (at, row) in self.layout.rows.iter().enumerate() {
            let is_whole = pass == Pass::Relief || !row.state.is_under_replicated();
            if self.is_free(at) && is_whole && self.matters(at, measure) {
                let holders = if measure == Measure::Leaders { &row.seats[..1] } else { &row.seats[..] };
                holders
                    .iter()
                    .for_each(|seat| givers.get_mut(seat).into_iter().for_each(|rows| rows.push(at)));
            }
        }
        let (mut givers, quietest) = (Vec::from_iter(givers), self.quietest(measure));
        givers.sort_by(|a, b| self.layout.level(b.0, measure).total_cmp(&self.layout.level(a.0, measure)));
        let (mut has_moved, mut takers) = (false, self.lightest(measure));
        for (from, mut rows) in givers {
            rows.sort_by(|a, b| {
                self.layout.rows[*b].weight(measure).total_cmp(&self.layout.rows[*a].weight(measure))
            });
            for (nth, row) in rows.into_iter().enumerate() {
                let swap = || self.swap(row, from, &takers, &quietest, pass);
                let single = self.taker(row, from, &takers, measure, pass).map(|to| Trade {
                    row,
                    from,
                    to,
                    back: None,
                });
                let Some(Trade { to, back, .. }) = single.or_else(|| (nth < SWAPS_TRIED).then(swap)?) else {
                    continue;
                };
                if matches!(pass, Pass::Start | Pass::GoOn) || self.layout.is_batch_full() {
                    return true;
                }
                let [giver, taker] = [from, to].map(|seat| self.layout.seats[seat].id);
                let cause = match measure {
                    _ if pass == Pass::Relief => format!("the disk of broker {giver} is filling"),
                    Measure::Bytes => {
                        format!("the disk of broker {giver} is fuller than that of broker {taker}")
                    }
                    Measure::Traffic => format!("broker {giver} takes more writes than broker {taker}"),
                    Measure::Replicas => format!("broker {giver} has more replicas than broker {taker}"),
                    Measure::Leaders => format!("broker {giver} leads more than broker {taker}"),
                };
                back.into_iter().for_each(|back| {
                    self.layout.shift(back, to, from, format!("{cause}, which takes a busier replica"))
                });
                self.layout.shift(row, from, to, cause);
                (has_moved, takers) = (true, self.lightest(measure));
            }
        }
        has_moved
    }

    /// The lightest of each rack come first, so that every rack is tried.
    fn lightest(&self, measure: Measure) -> Vec<usize> {
        let layout = &*self.layout;
        let by_level = |a: &usize, b: &usize| layout.level(*a, measure).total_cmp(&layout.level(*b, measure));
        let (mut takers, mut seen) =
            (Vec::from_iter(layout.members().filter(|it| layout.seats[*it].takes)), BTreeMap::new());
        takers.sort_by(by_level);
        let mut ranked =
            Vec::from_iter(takers.into_iter().map(|seat| {
                (*seen.entry(layout.rack(seat)).and_modify(|count| *count += 1).or_insert(0), seat)
            }));
        ranked.sort_by_key(|(rank, _)| *rank);
        let mut takers = Vec::from_iter(ranked.into_iter().take(TAKERS_TRIED).map(|(_, seat)| seat));
        takers.sort_by(by_level);
        takers
    }

    fn taker(
        &self,
        row: usize,
        from: usize,
        lightest: &[usize],
        measure: Measure,
        pass: Pass,
    ) -> Option<usize> {
        let layout = &*self.layout;
        if measure == Measure::Leaders {
            let helps = |to: &usize| {
                layout.seats[*to].takes
                    && self.narrows(Trade { row, from, to: *to, back: None }, measure, pass)
                    && !self.is_settled(row, [from, *to], true)
            };
            let followers = layout.rows[row].seats[1..].iter().copied().filter(helps);
            return followers.min_by(|a, b| layout.level(*a, measure).total_cmp(&layout.level(*b, measure)));
        }
        lightest.iter().copied().find(|&to| {
            self.helps(Trade { row, from, to, back: None }, measure, pass) && self.may_go(row, from, to, pass)
        })
    }

    /// For each seat, the rows that it could give in a swap. Only traffic needs any.
    fn quietest(&self, measure: Measure) -> Vec<Vec<usize>> {
        let (rows, mut by_seat) = (&self.layout.rows, vec![Vec::new(); self.layout.seats.len()]);
        let is_spare = |at: &usize| {
            measure == Measure::Traffic && self.is_free(*at) && !rows[*at].state.is_under_replicated()
        };
        for at in (0..rows.len()).filter(is_spare) {
            rows[at].seats.iter().for_each(|seat| by_seat[*seat].push(at));
        }
        for own in &mut by_seat {
            own.sort_by(|a, b| rows[*a].weight(measure).total_cmp(&rows[*b].weight(measure)));
            own.truncate(SWAPS_TRIED);
        }
        by_seat
    }

    fn swap(
        &self,
        row: usize,
        from: usize,
        lightest: &[usize],
        quietest: &[Vec<usize>],
        pass: Pass,
    ) -> Option<Trade> {
        let takers = lightest
            .iter()
            .copied()
            .filter(|to| !quietest[*to].is_empty() && self.may_go(row, from, *to, pass));
        let mut trades = takers.flat_map(|to| quietest[to].iter().map(move |back| (to, *back)));
        trades.find_map(|(to, back)| {
            let trade = Trade { row, from, to, back: Some(back) };
            (self.helps(trade, Measure::Traffic, pass) && self.may_go(back, to, from, pass)).then_some(trade)
        })
    }

    fn is_settled(&self, row: usize, seats: [usize; 2], leads: bool) -> bool {
        let key = |seat: usize| (self.layout.rows[row].id, self.layout.seats[seat].id, leads);
        seats.into_iter().any(|seat| self.settled.0.contains_key(&key(seat)))
    }

    fn may_go(&self, row: usize, from: usize, to: usize, pass: Pass) -> bool {
        self.layout.rows[row].seats.contains(&from)
            && self.can_take(row, to)
            && self.layout.crowding(row, from, to) <= self.layout.crowding(row, from, from)
            && (pass == Pass::Relief || !self.is_settled(row, [from, to], false))
    }

    fn helps(&self, trade: Trade, measure: Measure, pass: Pass) -> bool {
        self.narrows(trade, measure, pass)
            && Measure::ALL.into_iter().take_while(|it| *it < measure).all(|it| self.keeps(trade, it))
    }

    /// The levels of the giver and the taker after a trade.
    fn after(&self, Trade { row, from, to, back }: Trade, measure: Measure) -> (f64, f64) {
        let weight = |row: usize| self.layout.rows[row].weight(measure);
        let step = |seat| (weight(row) - back.map_or(0.0, weight)) / self.layout.share(seat, measure);
        (self.layout.level(from, measure) - step(from), self.layout.level(to, measure) + step(to))
    }

    fn narrows(&self, trade: Trade, measure: Measure, pass: Pass) -> bool {
        let (Spread { mean, tolerance, .. }, (giver, taker)) =
            (self.spreads[measure as usize], self.after(trade, measure));
        let gap = self.layout.level(trade.from, measure) - self.layout.level(trade.to, measure);
        let weight = |row: usize| self.layout.rows[row].weight(measure);
        gap > tolerance
            && taker - giver <= gap / 2.0
            // A swap copies twice, so it must be worth that.
            && trade.back.is_none_or(|back| 2.0 * weight(back) <= weight(trade.row))
            && match pass {
                Pass::Start => gap >= 2.0 * tolerance,
                Pass::Direct => giver >= mean - tolerance / 2.0 && taker <= mean + tolerance / 2.0,
                Pass::GoOn | Pass::Any | Pass::Relief => true,
            }
    }

    /// Whether a trade that is made for a later measure would give this one no reason to undo it.
    fn keeps(&self, trade: Trade, measure: Measure) -> bool {
        let (Spread { mean, lowest, highest, tolerance }, (giver, taker)) =
            (self.spreads[measure as usize], self.after(trade, measure));
        let gains = taker > self.layout.level(trade.to, measure);
        let (risen, fallen) = if gains { (taker, giver) } else { (giver, taker) };
        ![trade.row].into_iter().chain(trade.back).any(|row| self.matters(row, measure))
            || taker == self.layout.level(trade.to, measure)
            || (risen - fallen <= 1.5 * tolerance
                && risen <= highest.max(mean + 0.75 * tolerance)
                && fallen >= lowest.min(mean - 0.75 * tolerance))
    }
}
