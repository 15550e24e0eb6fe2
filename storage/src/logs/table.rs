//! The logs of one shard, with the totals and the leftovers that their changes produce.
//!
//! Every change to a log goes through here, live or in recovery, so none escapes the next checkpoint. A checkpoint
//! holds the logs as they were at its [cut](Table::cut), but captures them a few at a time. So a log that is still to
//! be captured is captured just before it next changes.

use std::sync::Arc;

use raftline_proto::{Offset, PartitionId, PartitionMap};

use super::Log;
use super::capture::{Capture, live_writes};
use super::disk::{Fate, Garbage, Tail};
use super::state::{Segment, SegmentFile, Usage};

/// What a log counts as in a capture, where each of its segments, producers and unwritten batches counts as one.
const ITEMS_PER_LOG: usize = 16;

#[derive(Debug, Default)]
pub struct Table {
    logs: PartitionMap<Box<Log>>,
    pub usage: Usage,
    /// Checkpoints may omit the producers that have not changed.
    pub may_omit_producers: bool,
    /// How many cuts there have been, which is the number of the next checkpoint.
    cuts: u64,
    /// The logs that have changed since the last cut. Some may be gone, or be listed twice.
    changed: Vec<PartitionId>,
    /// Files that have left their logs since then.
    pub garbage: Vec<Garbage>,
    /// The logs deleted since then, and what the files that are to be set aside still lack.
    leftovers: Capture,
    /// What the running checkpoint has yet to capture, and what it has captured and not yet been given.
    uncaptured: Vec<PartitionId>,
    captured: Capture,
}

impl Table {
    pub fn get(&self, id: PartitionId) -> Option<&Log> {
        self.logs.get(&id).map(|log| &**log)
    }

    pub fn ids(&self) -> impl Iterator<Item = PartitionId> {
        self.logs.keys().copied()
    }

    pub fn len(&self) -> usize {
        self.logs.len()
    }

    /// A removal moves the last log into its place. So a walk from the last to the first misses none.
    pub fn nth(&self, index: usize) -> Option<(PartitionId, &Log)> {
        self.logs.get_index(index).map(|(id, log)| (*id, &**log))
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty() || !self.leftovers.deleted.is_empty()
    }

    pub fn changed(&self) -> &[PartitionId] {
        &self.changed
    }

    /// Adds a log as the last checkpoint has it.
    pub fn load(&mut self, id: PartitionId, log: Box<Log>) {
        self.usage.replace(Usage::default(), log.usage());
        self.logs.insert(id, log);
    }

    /// Takes all logs out, once a checkpoint has stored them.
    pub fn into_logs(self) -> impl Iterator<Item = (PartitionId, Box<Log>)> {
        assert!(!self.has_changes() && self.garbage.is_empty(), "a change would escape the checkpoints");
        self.logs.into_iter()
    }

    /// Changes what checkpoints store of a log, which is created if need be.
    pub fn change<T>(&mut self, id: PartitionId, change: impl FnOnce(&mut Log) -> T) -> T {
        let log = self.logs.entry(id).or_default();
        if log.changed_for != Some(self.cuts) {
            if log.changed_for.is_some() {
                self.captured.add(id, log, self.may_omit_producers);
            }
            self.changed.push(id);
        }
        let result = tracked(&mut self.usage, log, change);
        log.changed_for = Some(self.cuts);
        result
    }

    /// Changes only what they do not store, and only if the log exists.
    pub fn update<T>(&mut self, id: PartitionId, update: impl FnOnce(&mut Log) -> T) -> Option<T> {
        Some(tracked(&mut self.usage, self.logs.get_mut(&id)?, update))
    }

    pub fn remove(&mut self, id: PartitionId, fate: Fate) {
        self.capture(id);
        self.complete_files(id, Offset(0), fate);
        let Some(log) = self.logs.swap_remove(&id) else { return };
        self.usage.replace(log.usage(), Usage::default());
        self.leftovers.deleted.push(id);
        self.discard(log.segments, fate);
    }

    /// Has the batches from `from` on written in full, if they are about to be set aside.
    pub fn complete_files(&mut self, id: PartitionId, from: Offset, fate: Fate) {
        let Some(log) = self.logs.get(&id).filter(|_| fate != Fate::Removed) else { return };
        let split = log.segment_across(from).map(|segment| &segment.file);
        let base = split.map_or(from, |file| file.base);
        self.leftovers.tails.extend(split.map(|file| Tail { file: file.clone(), from }));
        self.leftovers.writes.extend(live_writes(log).filter(|write| write.file.base >= base));
        let unsynced = log.segments.iter().filter(|segment| segment.dirty && segment.file.base >= base);
        self.leftovers.segments.extend(unsynced.cloned());
    }

    pub fn discard(&mut self, segments: Vec<Segment>, fate: Fate) {
        for Segment { file, .. } in segments {
            file.invalidate_reads();
            self.throw_out(file, fate);
        }
    }

    pub fn throw_out(&mut self, file: Arc<SegmentFile>, fate: Fate) {
        self.garbage.push(Garbage { file, fate });
    }

    /// Fixes what the next checkpoint holds. Returns the logs that it concerns, and the files that it frees.
    pub fn cut(&mut self) -> (Vec<PartitionId>, Vec<Garbage>) {
        assert!(self.uncaptured.is_empty(), "a checkpoint begins before the last has its logs");
        self.cuts += 1;
        self.uncaptured = std::mem::take(&mut self.changed);
        self.captured = std::mem::take(&mut self.leftovers);
        (self.uncaptured.clone(), std::mem::take(&mut self.garbage))
    }

    /// Some more of what the last cut fixed, and whether that is the last of it.
    pub fn take_capture(&mut self, max_items: usize) -> (Capture, bool) {
        let mut items = 0;
        while items < max_items
            && let Some(id) = self.uncaptured.pop()
        {
            items += ITEMS_PER_LOG + self.capture(id);
        }
        (std::mem::take(&mut self.captured), self.uncaptured.is_empty())
    }

    fn capture(&mut self, id: PartitionId) -> usize {
        let is_due = |log: &&mut Box<Log>| log.changed_for.is_some_and(|number| number < self.cuts);
        let log = self.logs.get_mut(&id).filter(is_due);
        log.map_or(0, |log| self.captured.add(id, log, self.may_omit_producers))
    }
}

fn tracked<T>(total: &mut Usage, log: &mut Log, change: impl FnOnce(&mut Log) -> T) -> T {
    let before = log.usage();
    let result = change(log);
    total.replace(before, log.usage());
    debug_assert!(log.durable_end <= log.end, "a log is durable past its end");
    result
}
