//! Where each leader epoch starts in a log.

use raftline_proto::{LeaderEpoch, Offset};

/// Epochs and their first offsets, both rising.
#[derive(Clone, Debug, Default)]
pub struct Epochs(pub Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    pub fn last(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|&(epoch, _)| epoch)
    }

    pub fn record(&mut self, epoch: LeaderEpoch, start: Offset) {
        if self.last() != Some(epoch) {
            self.0.reserve_exact(1);
            self.0.push((epoch, start));
        }
    }

    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.0[..self.started_by(offset)].last().map(|&(epoch, _)| epoch)
    }

    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> (Option<LeaderEpoch>, Offset) {
        let (lower, higher) = self.0.split_at(self.0.partition_point(|&(own, _)| own <= epoch));
        (lower.last().map(|&(epoch, _)| epoch), higher.first().map_or(log_end, |&(_, start)| start))
    }

    /// The epochs of the offsets from `from` to `until`.
    pub fn between(&self, from: Offset, until: Offset) -> Epochs {
        Epochs(self.0[self.started_by(from).saturating_sub(1)..self.started_by(until.max(from))].to_vec())
    }

    pub fn truncate(&mut self, end: Offset) {
        self.0.retain(|&(_, start)| start < end);
    }

    /// Keeps the epoch just before `start`, which is the last one if all that follows is truncated.
    pub fn forget_before(&mut self, start: Offset) {
        self.0.drain(..self.0.partition_point(|&(_, own)| own < start).saturating_sub(1));
    }

    fn started_by(&self, offset: Offset) -> usize {
        self.0.partition_point(|&(_, start)| start <= offset)
    }
}
