//! A share partition as its group's coordinator keeps it.

use std::ops::Range;

use raftline_proto::internal::{Death, QueueChange, QueueHead, StoredQueue, StoredRun};

use super::intervals::{ALL, Intervals, length};

#[derive(Default)]
pub struct Progress {
    pub head: QueueHead,
    /// Of the last leader that opened it.
    pub leader_epoch: u32,
    pub begin_unix_ms: Option<i64>,
    /// The values have no offsets of their own, so that neighbours merge.
    runs: Intervals<StoredRun>,
}

impl Progress {
    pub fn restore(stored: &StoredQueue) -> Progress {
        let StoredQueue { head, leader_epoch, begin_unix_ms, .. } = *stored;
        let mut progress =
            Progress { head: head.unwrap_or_default(), leader_epoch, begin_unix_ms, ..Progress::default() };
        progress.add(&stored.runs);
        progress
    }

    pub fn stored(&self) -> StoredQueue {
        let placed =
            |(at, run): (Range<u64>, &StoredRun)| StoredRun { first: at.start, count: length(&at), ..*run };
        StoredQueue {
            head: Some(self.head),
            runs: self.runs.within(ALL).map(placed).collect(),
            leader_epoch: self.leader_epoch,
            begin_unix_ms: self.begin_unix_ms,
            change_keys: 0,
        }
    }

    /// It begins afresh at `offset`. The dead letters that are due before there must still be written.
    pub fn reset(old: Option<&Progress>, offset: u64) -> Progress {
        let mut progress = Progress::default();
        progress.head.end = Some(offset);
        let earlier = old.into_iter().flat_map(|old| old.runs.within(0..offset));
        for (offsets, run) in earlier.filter(|(_, run)| run.death() != Death::Unspecified) {
            progress.head.dead += length(&offsets);
            progress.runs.set(offsets, Some(*run));
        }
        progress
    }

    pub fn run_count(&self) -> usize {
        self.runs.range_count()
    }

    pub fn apply(&mut self, change: &QueueChange) {
        self.head = change.head.unwrap_or_default();
        change.ranges.iter().for_each(|range| self.runs.set(range.first..range.end, None));
        self.add(&change.runs);
    }

    fn add(&mut self, runs: &[StoredRun]) {
        for run in runs {
            self.runs.set(offsets_of(run), Some(StoredRun { first: 0, count: 0, ..*run }));
        }
    }
}

pub(super) fn offsets_of(run: &StoredRun) -> Range<u64> {
    run.first..run.first.saturating_add(run.count)
}

/// What a group has yet to do in a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    /// The first offset that is to be delivered or is held, or else the end.
    pub start: u64,
    /// How many are.
    pub unfinished: u64,
    pub delayed: u64,
    pub dying: u64,
    /// With those that have left the log since a leader last looked.
    pub expired: u64,
}

impl Backlog {
    /// `None` if the group has yet to begin. `log` is from its start to its high watermark.
    pub fn of(stored: &StoredQueue, log: Range<u64>, unix_ms: i64) -> Option<Backlog> {
        let head = stored.head?;
        let end = head.end?;
        let mut backlog = Backlog { start: end.max(log.start), expired: head.expired, ..Backlog::default() };
        let fresh = StoredRun { first: end, count: log.end.saturating_sub(end), ..StoredRun::default() };
        for run in stored.runs.iter().chain([&fresh]) {
            if run.death() != Death::Unspecified {
                backlog.dying += run.count;
                continue;
            }
            let kept = run.first.max(log.start)..offsets_of(run).end;
            backlog.unfinished += length(&kept);
            backlog.expired += run.count - length(&kept);
            backlog.delayed += if run.ready_unix_ms > unix_ms { length(&kept) } else { 0 };
            if !kept.is_empty() {
                backlog.start = backlog.start.min(kept.start);
            }
        }
        Some(backlog)
    }
}
