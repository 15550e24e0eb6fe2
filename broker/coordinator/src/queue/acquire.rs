//! Giving records to a worker.

use std::ops::Range;
use std::sync::Arc;

use raftline_proto::Now;

use super::intervals::length;
use super::partition::{SharePartition, Visitor};
use super::state::{State, Unfinished};
use super::window::{Acquired, Window};

/// Twice the members that a group may have. Beyond this many, all count as new again.
const MAX_VISITORS: usize = 20_000;

/// How things stood when a request for records came.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    log_end: u64,
    sent: u64,
    first_visit: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offer {
    /// Ask again once the next change is stored.
    Pending,
    Nothing,
    /// There are records, if this broker can confirm that it still leads.
    Unconfirmed,
    Records,
}

/// What a response still has room for.
#[derive(Clone, Copy, Debug)]
pub struct Appetite {
    pub max_records: u64,
    /// Otherwise up to `max_records` more are added to finish a batch (KIP-1206).
    pub is_strict: bool,
    /// From all partitions so far.
    pub taken: u64,
}

#[derive(Debug, Default)]
pub struct Acquisition {
    /// In order.
    pub acquired: Vec<Acquired>,
    /// The response is to get no more records, from any partition.
    pub is_final: bool,
}

impl SharePartition {
    /// Notes a request for records.
    ///
    /// A group is reset or deleted only while it has no members, and its leaders are not told. So a worker that is new
    /// here, or has been away, waits for a change to be stored, which the coordinator refuses after either.
    pub fn arrive(&mut self, worker: &Arc<str>, now: Now) -> Arrival {
        let absence = self.rules.session_timeout / 2;
        let known = self.visitors.get(worker).filter(|visitor| now.since(visitor.last_seen) < absence);
        let serial = known.map(|visitor| visitor.serial).unwrap_or_else(|| self.want_change());
        self.is_deserted = false;
        if self.visitors.len() >= MAX_VISITORS {
            self.visitors.clear();
        }
        self.visitors.insert(worker.clone(), Visitor { last_seen: now.uptime, serial });
        Arrival { log_end: self.log.end, sent: self.sent, first_visit: serial }
    }

    /// `is_confirmed` says that the leadership has been confirmed since the arrival. A change that was sent and stored
    /// since shows as much, and so does a record that was appended and committed since.
    pub fn offer(&self, arrival: &Arrival, is_confirmed: bool) -> Offer {
        if !self.is_stored(arrival.first_visit) {
            Offer::Pending
        } else if self.next_offset(0).is_none() {
            Offer::Nothing
        } else if is_confirmed || self.stored > arrival.sent || self.log.high_watermark > arrival.log_end {
            Offer::Records
        } else {
            Offer::Unconfirmed
        }
    }

    /// Where to read, from `floor` on, to find records that can be acquired. Those that come again go first.
    pub fn next_offset(&self, floor: u64) -> Option<u64> {
        let again = self.runs.tally().ready.range(floor..).next().copied();
        let fresh = Some(self.end).filter(|end| *end >= floor && !self.is_crowded());
        again.or(fresh).filter(|offset| *offset < self.readable_end() && self.held() < self.rules.max_locks)
    }

    /// Only for a request that has had [`Offer::Records`]. It adds what it gives to `appetite`.
    pub fn acquire(
        &mut self,
        worker: &Arc<str>,
        window: &Window,
        appetite: &mut Appetite,
        now: Now,
    ) -> Acquisition {
        let state = State::Held { worker: worker.clone(), until: now.uptime + self.rules.lock };
        let (mut acquisition, mut reached) = (Acquisition::default(), window.offsets.start);
        let mut limit = appetite.max_records;
        for stretch in &window.stretches {
            self.pass_over(reached..stretch.start, window);
            reached = stretch.end;
            let again = self.runs.select(stretch.clone(), Unfinished::is_ready).into_iter();
            let fresh =
                Some(self.end..stretch.end).filter(|_| stretch.contains(&self.end) && !self.is_crowded());
            for (offsets, deliveries) in
                again.map(|(at, run)| (at, run.deliveries)).chain(fresh.map(|at| (at, 0)))
            {
                let company = self.rules.company_after(deliveries, appetite.max_records);
                if let Some(company) = company {
                    (limit, acquisition.is_final) = (limit.min(company), true);
                } else if acquisition.is_final {
                    return acquisition;
                }
                let (whole, wanted) = (length(&offsets), limit.saturating_sub(appetite.taken));
                let may_finish = wanted > 0 && !appetite.is_strict && company.is_none();
                let wanted = if may_finish && whole <= wanted.saturating_add(limit) {
                    whole
                } else {
                    whole.min(wanted)
                };
                let count = wanted.min(self.rules.max_locks.saturating_sub(self.held()));
                let offsets = offsets.start..offsets.start + count;
                let deliveries = deliveries.saturating_add(1);
                self.runs.set(offsets.clone(), Some(Unfinished { deliveries, state: state.clone() }));
                self.move_end(offsets.end, window);
                appetite.taken += count;
                match acquisition.acquired.last_mut() {
                    Some(last) if last.offsets.end == offsets.start && last.deliveries == deliveries => {
                        last.offsets.end = offsets.end
                    }
                    _ if count > 0 => acquisition.acquired.push(Acquired { offsets, deliveries }),
                    _ => {}
                }
                if count < whole {
                    return acquisition;
                }
            }
        }
        self.pass_over(reached..window.offsets.end, window);
        acquisition
    }

    /// Finishes offsets that have no record for the workers.
    fn pass_over(&mut self, gap: Range<u64>, window: &Window) {
        for (offsets, _) in self.runs.select(gap.clone(), Unfinished::is_ready) {
            self.set(offsets, None);
        }
        if gap.contains(&self.end) {
            self.move_end(gap.end, window);
            self.want_change();
        }
    }

    fn move_end(&mut self, end: u64, window: &Window) {
        if end > self.end {
            (self.end, self.end_epoch) = (end, window.epoch_before(end));
        }
    }
}
