//! The state of an unfinished record, and the indexes over all of them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use raftline_proto::Now;
use raftline_proto::internal::{Death, StoredRun};

use super::intervals::{Tally, length};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Unfinished {
    /// Of a held record, that includes the one under way.
    pub deliveries: u16,
    pub state: State,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum State {
    Ready,
    Held {
        worker: Arc<str>,
        until: Duration,
    },
    Delayed {
        until: Duration,
        until_unix_ms: i64,
        delay_ms: u32,
    },
    /// Its dead letter may be written once the change with this serial is stored.
    Dying {
        death: Death,
        serial: u64,
    },
}

impl Unfinished {
    pub fn is_ready(&self) -> bool {
        self.state == State::Ready
    }

    pub fn is_held_by(&self, name: &str) -> bool {
        matches!(&self.state, State::Held { worker, .. } if **worker == *name)
    }

    pub fn stored(&self, offsets: &Range<u64>) -> StoredRun {
        let (first, count, deliveries) = (offsets.start, length(offsets), self.deliveries.into());
        let run = StoredRun { first, count, deliveries, ..StoredRun::default() };
        match self.state {
            State::Ready => run,
            State::Held { .. } => StoredRun { deliveries: deliveries - 1, ..run },
            State::Delayed { until_unix_ms, delay_ms, .. } => {
                StoredRun { ready_unix_ms: until_unix_ms, delay_ms, ..run }
            }
            State::Dying { death, .. } => StoredRun { death: death.into(), ..run },
        }
    }

    pub fn restore(run: &StoredRun, now: Now) -> Unfinished {
        let StoredRun { ready_unix_ms: until_unix_ms, delay_ms, .. } = *run;
        let left_ms = until_unix_ms.saturating_sub(now.unix_ms).clamp(0, delay_ms.into());
        let left = Duration::from_millis(left_ms as u64);
        let state = match run.death() {
            Death::Unspecified if left.is_zero() => State::Ready,
            Death::Unspecified => State::Delayed { until: now.uptime + left, until_unix_ms, delay_ms },
            death => State::Dying { death, serial: 0 },
        };
        Unfinished { deliveries: run.deliveries as u16, state }
    }
}

/// Runs are named by their first offsets.
#[derive(Default)]
pub(super) struct Indexes {
    pub ready: BTreeSet<u64>,
    /// Where a lock or a delay ends.
    pub timers: BTreeSet<(Duration, u64)>,
    pub held_runs: BTreeSet<u64>,
    /// By serial.
    pub dying: BTreeSet<(u64, u64)>,
    /// These two count records.
    pub held: u64,
    pub waiting: u64,
}

impl Tally<Unfinished> for Indexes {
    fn add(&mut self, offsets: &Range<u64>, value: &Unfinished) {
        let first = offsets.start;
        *self.count_of(value) += length(offsets);
        match value.state {
            State::Ready => self.ready.insert(first),
            State::Held { until, .. } => self.timers.insert((until, first)) & self.held_runs.insert(first),
            State::Delayed { until, .. } => self.timers.insert((until, first)),
            State::Dying { serial, .. } => self.dying.insert((serial, first)),
        };
    }

    fn remove(&mut self, offsets: &Range<u64>, value: &Unfinished) {
        let first = offsets.start;
        *self.count_of(value) -= length(offsets);
        let was_indexed = match value.state {
            State::Ready => self.ready.remove(&first),
            State::Held { until, .. } => self.timers.remove(&(until, first)) & self.held_runs.remove(&first),
            State::Delayed { until, .. } => self.timers.remove(&(until, first)),
            State::Dying { serial, .. } => self.dying.remove(&(serial, first)),
        };
        assert!(was_indexed, "the run at {first} was not indexed as {value:?}");
    }
}

impl Indexes {
    fn count_of(&mut self, value: &Unfinished) -> &mut u64 {
        if matches!(value.state, State::Held { .. }) { &mut self.held } else { &mut self.waiting }
    }
}
