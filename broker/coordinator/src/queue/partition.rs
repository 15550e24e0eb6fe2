//! A share partition's life at its leader: opening, time, retention, and the changes that go to the coordinator.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use raftline_proto::internal::{Death, QueueChange, QueueHead, StoredQueue, StoredRange};
use raftline_proto::{Error, LeaderEpoch, Now, Offset};
use raftline_replication::{Leadership, LogBounds, Replicas};

use super::intervals::{ALL, Intervals, length};
use super::progress::offsets_of;
use super::rules::Rules;
use super::state::{Indexes, State, Unfinished};

/// A led partition's log at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogView {
    pub start: u64,
    pub last_stable: u64,
    pub high_watermark: u64,
    pub end: u64,
}

impl LogView {
    /// Fails once the leadership is over, and while the log is not whole.
    pub fn of(replicas: &Replicas, led: Leadership) -> Result<LogView, Error> {
        replicas.epoch_end(led.partition, led.epoch)?;
        let LogBounds { start, high_watermark, end } = replicas.bounds(led)?;
        let last_stable = replicas.logs().get(led.partition).last_stable();
        Ok(LogView {
            start: start.0,
            last_stable: last_stable.0,
            high_watermark: high_watermark.0,
            end: end.0,
        })
    }

    /// How far the log still is the one that `stored` was made of. Only a loss of committed records, as in a forced
    /// election, puts that before the stored end. The offsets in between then have other records.
    pub fn unchanged_until(replicas: &Replicas, led: Leadership, stored: &StoredQueue) -> Result<u64, Error> {
        let end = LogView::of(replicas, led)?.end;
        let Some(epoch) = stored.head.and_then(|head| head.end_epoch) else { return Ok(end) };
        Ok(replicas.epoch_end(led.partition, LeaderEpoch(epoch))?.map_or(end, |(_, end)| end.0))
    }
}

/// A worker that has asked for records lately.
pub(super) struct Visitor {
    pub last_seen: Duration,
    /// The change that was asked for when it first came.
    pub serial: u64,
}

pub struct SharePartition {
    pub(super) rules: Rules,
    pub(super) log: LogView,
    pub(super) runs: Intervals<Unfinished, Indexes>,
    /// No record from here on has been delivered.
    pub(super) end: u64,
    pub(super) end_epoch: Option<LeaderEpoch>,
    pub(super) dead: u64,
    expired: u64,
    pub(super) visitors: BTreeMap<Arc<str>, Visitor>,
    next_sweep: Duration,
    /// The last sweep left no visitor, and none has come since.
    pub(super) is_deserted: bool,

    token: u64,
    /// The serials of the last change that was taken, and of the last that is stored.
    pub(super) sent: u64,
    pub(super) stored: u64,
    sent_end: u64,
    /// Whether there is a next change, and the offsets that it must cover.
    has_change: bool,
    changed: Intervals<()>,
}

impl SharePartition {
    /// Takes what the coordinator has answered to an opening. `until` is [`LogView::unchanged_until`], or for a group
    /// that has yet to begin, the offset at which it does.
    pub fn open(stored: &StoredQueue, until: u64, log: LogView, rules: Rules, now: Now) -> SharePartition {
        let head = stored.head.unwrap_or_default();
        let end = head.end.unwrap_or(until).min(until);
        let mut partition = SharePartition {
            rules,
            log: LogView::default(),
            runs: Intervals::default(),
            end,
            end_epoch: head.end_epoch.filter(|_| head.end == Some(end)).map(LeaderEpoch),
            dead: head.dead,
            expired: head.expired,
            visitors: BTreeMap::new(),
            next_sweep: now.uptime + rules.session_timeout,
            is_deserted: false,
            token: head.token,
            sent: head.serial,
            stored: head.serial,
            sent_end: end,
            has_change: false,
            changed: Intervals::default(),
        };
        for run in &stored.runs {
            partition.runs.set(offsets_of(run), Some(Unfinished::restore(run, now)));
        }
        if head.end != Some(end) {
            partition.set(end..ALL.end, None);
        }
        partition.advance(log, rules, now);
        partition
    }

    pub fn token(&self) -> u64 {
        self.token
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn held(&self) -> u64 {
        self.runs.tally().held
    }

    /// How many of the held records have left the log.
    pub fn held_but_deleted(&self) -> u64 {
        let held = self.runs.tally().held_runs.range(..self.log.start);
        held.map(|first| self.runs.beginning_at(*first).0)
            .map(|at| at.end.min(self.log.start) - at.start)
            .sum()
    }

    /// Whether so many records wait that no new one is delivered.
    pub fn is_crowded(&self) -> bool {
        self.runs.tally().waiting >= self.rules.max_waiting
    }

    /// Call this before any request, whenever the log has changed, and at [`next_deadline`](Self::next_deadline).
    /// Views may come out of order.
    pub fn advance(&mut self, log: LogView, rules: Rules, now: Now) {
        let old = self.log;
        self.rules = rules;
        self.log = LogView {
            start: log.start.max(old.start),
            last_stable: log.last_stable.max(old.last_stable),
            high_watermark: log.high_watermark.max(old.high_watermark),
            end: log.end.max(old.end),
        };
        self.drop_deleted(old.start..self.log.start);
        while let Some(&(_, first)) = self.runs.tally().timers.first().filter(|(at, _)| *at <= now.uptime) {
            match self.runs.beginning_at(first) {
                (offsets, &Unfinished { deliveries, state: State::Held { .. } }) => {
                    self.retry(offsets, deliveries, rules.backoff_after(deliveries), now)
                }
                // The stored time has passed too, so nothing needs storing.
                (offsets, &Unfinished { deliveries, .. }) => {
                    self.runs.set(offsets, Some(Unfinished { deliveries, state: State::Ready }))
                }
            }
        }
        if self.next_sweep <= now.uptime {
            self.next_sweep = now.uptime + rules.session_timeout;
            self.visitors.retain(|_, visitor| now.since(visitor.last_seen) < rules.session_timeout);
            self.is_deserted = self.visitors.is_empty();
        }
    }

    pub fn next_deadline(&self) -> Duration {
        self.runs.tally().timers.first().map_or(self.next_sweep, |(at, _)| self.next_sweep.min(*at))
    }

    /// Whether the coordinator has all that matters, and no worker has come for a while. The leader may then drop it.
    pub fn is_idle(&self) -> bool {
        let is_stored = !self.has_change && self.stored == self.sent;
        is_stored && self.is_deserted && self.held() == 0 && self.runs.tally().dying.is_empty()
    }

    /// Whether [`poll_change`](Self::poll_change) has one.
    pub fn has_change(&self) -> bool {
        self.has_change && self.stored == self.sent
    }

    /// Send it to the coordinator, again and again if need be, and call [`on_stored`](Self::on_stored). If the
    /// coordinator answers `QueueFenced`, drop this partition.
    pub fn poll_change(&mut self) -> Option<QueueChange> {
        if !self.has_change() {
            return None;
        }
        self.changed.set(self.sent_end..self.end, Some(()));
        (self.sent, self.sent_end, self.has_change) = (self.sent + 1, self.end, false);
        let Self { token, sent: serial, dead, expired, .. } = *self;
        let end_epoch = self.end_epoch.map(|epoch| epoch.0);
        let head = QueueHead { token, serial, end: Some(self.end), end_epoch, dead, expired };
        let mut change = QueueChange { head: Some(head), ..QueueChange::default() };
        for (offsets, ()) in std::mem::take(&mut self.changed).within(ALL) {
            change.ranges.push(StoredRange { first: offsets.start, end: offsets.end });
            change.runs.extend(self.runs.within(offsets).map(|(offsets, run)| run.stored(&offsets)));
        }
        Some(change)
    }

    pub fn on_stored(&mut self) {
        self.stored = self.sent;
    }

    /// The change that completes the storing of all that has happened so far.
    pub fn latest_serial(&self) -> u64 {
        self.sent + u64::from(self.has_change)
    }

    pub fn is_stored(&self, serial: u64) -> bool {
        serial <= self.stored
    }

    /// Has a change sent, even if it is empty, and returns its serial.
    pub(super) fn want_change(&mut self) -> u64 {
        self.has_change = true;
        self.sent + 1
    }

    /// Sets what the coordinator must learn of.
    pub(super) fn set(&mut self, offsets: Range<u64>, value: Option<Unfinished>) {
        if !offsets.is_empty() {
            self.want_change();
            self.changed.set(offsets.clone(), Some(()));
            self.runs.set(offsets, value);
        }
    }

    /// Ends a delivery that has not succeeded.
    pub(super) fn retry(&mut self, offsets: Range<u64>, deliveries: u16, delay: Duration, now: Now) {
        if deliveries >= self.rules.delivery_limit {
            return self.kill(offsets, deliveries, Death::Exhausted);
        }
        let (ready, delay_ms) = (now + delay, delay.as_millis() as u32);
        let state = match delay.is_zero() {
            true => State::Ready,
            false => State::Delayed { until: ready.uptime, until_unix_ms: ready.unix_ms, delay_ms },
        };
        self.set(offsets.clone(), Some(Unfinished { deliveries, state }));
        self.drop_deleted(offsets.start..offsets.end.min(self.log.start));
    }

    pub(super) fn kill(&mut self, offsets: Range<u64>, deliveries: u16, death: Death) {
        self.dead += length(&offsets);
        let state = State::Dying { death, serial: self.want_change() };
        self.set(offsets, self.rules.has_dead_letters.then_some(Unfinished { deliveries, state }));
    }

    /// Takes offsets that have left the log. A worker may still finish those that it holds.
    fn drop_deleted(&mut self, deleted: Range<u64>) {
        if deleted.is_empty() {
            return;
        }
        let waits = |run: &Unfinished| matches!(run.state, State::Ready | State::Delayed { .. });
        for (offsets, _) in self.runs.select(deleted.clone(), waits) {
            self.expired += length(&offsets);
            self.set(offsets, None);
        }
        if self.end < deleted.end {
            self.expired += deleted.end - self.end;
            (self.end, self.end_epoch) = (deleted.end, None);
            self.want_change();
        }
    }

    pub(super) fn readable_end(&self) -> u64 {
        self.rules.isolation.choose(Offset(self.log.high_watermark), Offset(self.log.last_stable)).0
    }
}
