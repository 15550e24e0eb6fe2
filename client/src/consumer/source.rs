//! The consumer's dealings with one broker: at most one long poll and one offset lookup at a time.
//! No I/O and no clock.

use std::collections::BTreeSet;
use std::time::Duration;

use raftline_proto::PartitionId;

use super::cursors::Cursors;
use crate::offsets::Query;
use crate::{Position, pacing};

/// A long poll is replaced no sooner than this, so that a run of seeks does not flood the broker.
const SHORTEST_POLL: Duration = Duration::from_millis(5);

/// Tells the answer to a call from that to an earlier one, which was cancelled.
pub(super) type CallId = u64;

#[derive(Debug, Default)]
pub(super) struct Source {
    pub partitions: BTreeSet<PartitionId>,
    pub fetch: Option<CallId>,
    pub lookup: Option<CallId>,
    /// Partitions that failed, and are left out until `retry_at`, or every poll would return at once.
    resting: BTreeSet<PartitionId>,
    retry_at: Option<Duration>,
    failing_since: Option<Duration>,
    next_fetch_at: Duration,
    last_served: Option<PartitionId>,
}

impl Source {
    /// Cancels the long poll, because it no longer asks for the right things.
    pub fn disturb(&mut self) {
        self.fetch = None;
    }

    pub fn remove(&mut self, id: PartitionId) {
        if self.partitions.remove(&id) {
            self.resting.remove(&id);
            self.disturb();
        }
    }

    /// Lets a partition rest. Returns how long this broker has been failing, once per `timeout`.
    pub fn on_failure(&mut self, id: PartitionId, now: Duration, timeout: Duration) -> Option<Duration> {
        let failing_for = now - *self.failing_since.get_or_insert(now);
        self.resting.insert(id);
        self.retry_at.get_or_insert(now + pacing::pause(failing_for));
        (failing_for >= timeout).then(|| {
            self.failing_since = Some(now);
            failing_for
        })
    }

    /// Call after the failures in the same answer.
    pub fn on_fetched(&mut self, last_served: Option<PartitionId>) {
        if self.resting.is_empty() && self.lookup.is_none() {
            self.failing_since = None;
        }
        if last_served.is_some() {
            (self.last_served, self.next_fetch_at) = (last_served, Duration::ZERO);
        }
    }

    pub fn end_rest(&mut self, now: Duration) {
        if self.retry_at.take_if(|at| *at <= now).is_some() {
            self.resting.clear();
            self.disturb();
        }
    }

    pub fn wake_at(&self, now: Duration) -> Option<Duration> {
        let fetch = (self.fetch.is_none() && now < self.next_fetch_at).then_some(self.next_fetch_at);
        self.retry_at.into_iter().chain(fetch).min()
    }

    /// The partitions to ask about, each with its place.
    pub fn wanted<'a>(&'a self, cursors: &'a Cursors) -> impl Iterator<Item = Query> + 'a {
        self.partitions.difference(&self.resting).filter_map(|&id| {
            cursors.get(id).filter(|cursor| cursor.wants_more()).map(|cursor| (id, cursor.next))
        })
    }

    pub fn start_lookup(&mut self, call: CallId, cursors: &Cursors) -> Option<Vec<Query>> {
        if self.lookup.is_some() {
            return None;
        }
        let queries: Vec<_> =
            self.wanted(cursors).filter(|(_, at)| !matches!(at, Position::Offset(_))).collect();
        self.lookup = (!queries.is_empty()).then_some(call);
        self.lookup.map(|_| queries)
    }

    pub fn start_fetch(
        &mut self,
        call: CallId,
        cursors: &Cursors,
        now: Duration,
    ) -> Option<Vec<(PartitionId, u64)>> {
        if self.fetch.is_some() || now < self.next_fetch_at {
            return None;
        }
        let offset = |(id, at)| if let Position::Offset(offset) = at { Some((id, offset)) } else { None };
        let mut wanted: Vec<_> = self.wanted(cursors).filter_map(offset).collect();
        if wanted.is_empty() {
            return None;
        }
        // The broker serves them in order until the response is full, so the last served goes last.
        let served = wanted.partition_point(|(id, _)| Some(*id) <= self.last_served);
        wanted.rotate_left(served);
        (self.fetch, self.next_fetch_at) = (Some(call), now + SHORTEST_POLL);
        Some(wanted)
    }
}
