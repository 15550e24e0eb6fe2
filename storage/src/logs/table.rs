//! All logs, with the totals and the leftovers that their changes produce.
//!
//! Every change to a log goes through here, live or in recovery, so none escapes the next checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use raftline_proto::{Offset, PartitionId};

use super::Log;
use super::disk::{Fate, Garbage};
use super::state::stored::StoredLog;
use super::state::{Segment, SegmentFile, Usage, Write};

#[derive(Debug, Default)]
pub struct Table {
    logs: BTreeMap<PartitionId, Box<Log>>,
    pub usage: Usage,
    /// The logs that changed since the last checkpoint began.
    pub dirty: BTreeSet<PartitionId>,
    /// Files that left their logs since then.
    pub garbage: Vec<Garbage>,
    /// The serials of the files that are to be set aside, until they are.
    pub setting_aside: BTreeSet<u64>,
    /// What those files still lack, for the next checkpoint to write and sync.
    aside_writes: Vec<Write>,
    aside_segments: Vec<Segment>,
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

    /// The log after `last`, or else the first.
    pub fn next_in_turn(&self, last: Option<PartitionId>) -> Option<PartitionId> {
        let later = last.and_then(|last| self.logs.range((Bound::Excluded(last), Bound::Unbounded)).next());
        later.or(self.logs.first_key_value()).map(|(&id, _)| id)
    }

    /// Adds a log as the last checkpoint has it.
    pub fn load(&mut self, id: PartitionId, log: Log) {
        self.usage.replace(Usage::default(), log.usage());
        self.logs.insert(id, Box::new(log));
    }

    /// Changes what checkpoints store of a log, which is created if need be.
    pub fn change<T>(&mut self, id: PartitionId, change: impl FnOnce(&mut Log) -> T) -> T {
        self.dirty.insert(id);
        tracked(&mut self.usage, self.logs.entry(id).or_default(), change)
    }

    /// Changes only what they do not store, and only if the log exists.
    pub fn update<T>(&mut self, id: PartitionId, update: impl FnOnce(&mut Log) -> T) -> Option<T> {
        Some(tracked(&mut self.usage, self.logs.get_mut(&id)?, update))
    }

    pub fn remove(&mut self, id: PartitionId, fate: Fate) {
        self.complete_files(id, Offset(0), fate);
        let Some(log) = self.logs.remove(&id) else { return };
        self.usage.replace(log.usage(), Usage::default());
        self.dirty.insert(id);
        self.discard(log.segments, fate);
    }

    /// Has the segments from `base` on written in full, if they are about to be set aside.
    pub fn complete_files(&mut self, id: PartitionId, base: Offset, fate: Fate) {
        let Some(log) = self.logs.get(&id).filter(|_| fate != Fate::Removed) else { return };
        self.aside_writes.extend(live_writes(log).filter(|write| write.file.base >= base));
        let unsynced = log.segments.iter().filter(|segment| segment.dirty && segment.file.base >= base);
        self.aside_segments.extend(unsynced.cloned());
    }

    pub fn discard(&mut self, segments: Vec<Segment>, fate: Fate) {
        for Segment { file, .. } in segments {
            file.invalidate_reads();
            self.throw_out(file, fate);
        }
    }

    pub fn throw_out(&mut self, file: Arc<SegmentFile>, fate: Fate) {
        self.setting_aside.extend((fate != Fate::Removed).then_some(file.serial));
        self.garbage.push(Garbage { file, fate });
    }

    /// The changed logs, what must be written for them, and the segments to sync after that.
    pub fn take_changes(&mut self) -> (Vec<StoredLog>, Vec<Write>, Vec<Segment>) {
        let mut writes = std::mem::take(&mut self.aside_writes);
        let mut segments = std::mem::take(&mut self.aside_segments);
        let stored = std::mem::take(&mut self.dirty).into_iter().map(|id| {
            let Some(log) = self.logs.get_mut(&id) else { return StoredLog::new(id, None) };
            writes.extend(live_writes(log));
            for segment in log.segments.iter_mut().filter(|segment| segment.dirty) {
                segment.dirty = false;
                segments.push(segment.clone());
            }
            log.producers.trim(log.high_watermark);
            StoredLog::new(id, Some(log))
        });
        (stored.collect(), writes, segments)
    }
}

fn tracked<T>(total: &mut Usage, log: &mut Log, change: impl FnOnce(&mut Log) -> T) -> T {
    let before = log.usage();
    let result = change(log);
    total.replace(before, log.usage());
    debug_assert!(log.durable_end <= log.end, "a log is durable past its end");
    result
}

/// The unwritten entries of the segments that are still part of the log.
pub fn live_writes(log: &Log) -> impl Iterator<Item = Write> {
    let is_live = |write: &&Write| {
        let at = log.segments.binary_search_by_key(&write.file.base, |segment| segment.file.base);
        at.is_ok_and(|at| Arc::ptr_eq(&log.segments[at].file, &write.file))
    };
    log.pipeline.iter().flat_map(|pipeline| &pipeline.unwritten).filter(is_live).cloned()
}
