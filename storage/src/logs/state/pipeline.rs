//! A log's changes on their way to the disk, and its latest batches in memory.
//!
//! Every change has a sequence number, which rises across the logs of a shard and is never used twice. Jobs
//! report progress in those numbers and not in offsets, so a late report says nothing about a batch
//! that took its offset after a truncation. Changes become durable strictly in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use raftline_proto::Offset;

use super::{SegmentEntry, SegmentFile};

/// What a queued batch costs in memory beyond its bytes.
const OVERHEAD_BYTES: u64 = 256;

/// What makes a change durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Journal,
    SegmentWrite,
    /// A sync of the segment, and then the journal's note of it. Without the note, recovery would take
    /// damage to the batch for a torn write.
    SegmentSync,
}

/// A change, and the bounds that the log had after it.
#[derive(Debug)]
struct Step {
    sequence: u64,
    need: Need,
    bytes: u64,
    start: Offset,
    end: Offset,
}

/// The tail, the unwritten batches and the jobs share one.
#[derive(Clone, Debug)]
pub struct Write(Arc<Placed>);

/// A batch, and where it goes.
#[derive(Debug)]
pub struct Placed {
    pub sequence: u64,
    pub file: Arc<SegmentFile>,
    pub entry: SegmentEntry,
}

impl std::ops::Deref for Write {
    type Target = Placed;

    fn deref(&self) -> &Placed {
        &self.0
    }
}

impl Write {
    pub fn new(sequence: u64, file: &Arc<SegmentFile>, entry: SegmentEntry) -> Write {
        Write(Arc::new(Placed { sequence, file: file.clone(), entry }))
    }

    fn weight(&self) -> u64 {
        self.entry.batch.header().len as u64 + OVERHEAD_BYTES
    }
}

/// A file that was written up to `size` by the change `sequence`, and not synced since.
#[derive(Clone, Debug)]
pub struct Unsynced {
    pub file: Arc<SegmentFile>,
    pub sequence: u64,
    pub size: u64,
}

impl Unsynced {
    pub fn add(files: &mut Vec<Unsynced>, write: &Write) {
        let (sequence, size) = (write.sequence, write.entry.end_position());
        match files.last_mut().filter(|last| last.file.serial == write.file.serial) {
            Some(last) => (last.sequence, last.size) = (sequence, size),
            None => files.push(Unsynced { file: write.file.clone(), sequence, size }),
        }
    }
}

/// Bytes by stage, for one log or summed over all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub stored: u64,
    pub unwritten: u64,
    pub undurable: u64,
    pub tail: u64,
}

impl Usage {
    /// The batches that are in memory only for readers.
    pub fn cached(&self) -> u64 {
        self.tail.saturating_sub(self.unwritten)
    }

    pub fn replace(&mut self, old: Usage, new: Usage) {
        self.stored = self.stored + new.stored - old.stored;
        self.unwritten = self.unwritten + new.unwritten - old.unwritten;
        self.undurable = self.undurable + new.undurable - old.undurable;
        self.tail = self.tail + new.tail - old.tail;
    }
}

#[derive(Debug, Default)]
pub struct Pipeline {
    steps: VecDeque<Step>,
    /// Includes entries that have since left the log: recovery can only get past them by reading them.
    pub unwritten: VecDeque<Write>,
    pub unsynced: Vec<Unsynced>,
    /// A suffix of the log, which holds at least all of it that is unwritten.
    pub tail: VecDeque<Write>,
    pub usage: Usage,
    pub written: u64,
    pub synced: u64,
    /// The syncs whose notes are not durable yet: the note's number, and the last change that was synced.
    notes: VecDeque<(u64, u64)>,
    /// The last change that a durable note or a checkpoint calls synced.
    noted: u64,
    /// The last change that needs [`Need::SegmentSync`].
    pub sync_wanted: u64,
    /// The last change that needs [`Need::SegmentWrite`], which a power cut may take.
    pub volatile: u64,
    /// The last change that took batches off the log's end.
    pub truncated: u64,
    /// What was written to a follower's copy since a sync last began.
    pub copied_bytes: u64,
    /// Its last sync carried enough to be worth it, so the next batches probably will too.
    pub is_bulk: bool,
}

impl Pipeline {
    pub fn push_step(&mut self, sequence: u64, need: Need, bytes: u64, start: Offset, end: Offset) {
        match need {
            Need::Journal => {}
            Need::SegmentWrite => self.volatile = sequence,
            Need::SegmentSync => self.sync_wanted = sequence,
        }
        let bytes = bytes + OVERHEAD_BYTES;
        self.usage.undurable += bytes;
        self.steps.push_back(Step { sequence, need, bytes, start, end });
    }

    pub fn push_write(&mut self, write: Write) {
        self.usage.unwritten += write.weight();
        self.usage.tail += write.weight();
        self.tail.push_back(write.clone());
        self.unwritten.push_back(write);
    }

    pub fn on_written(&mut self, sequence: u64) {
        self.written = self.written.max(sequence);
        while let Some(write) = self.unwritten.pop_front_if(|write| write.sequence <= sequence) {
            self.usage.unwritten -= write.weight();
            if write.file.is_copy.load(Ordering::Relaxed) {
                self.copied_bytes += write.weight();
            }
            Unsynced::add(&mut self.unsynced, &write);
        }
    }

    /// A copy that needs no sync gets one after `copy_bytes` all the same, so that it can leave the cache.
    pub fn wants_sync(&self, copy_bytes: u64) -> bool {
        self.synced < self.sync_wanted || (self.volatile > self.synced && self.copied_bytes >= copy_bytes)
    }

    /// The changes up to `sequence` are synced, and the change `note` says so.
    pub fn on_synced(&mut self, sequence: u64, note: u64) {
        self.synced = self.synced.max(sequence);
        self.notes.push_back((note, sequence));
        self.unsynced.retain(|file| file.sequence > sequence);
    }

    /// Drops the steps that are durable now, and returns the start and end after the last of them.
    pub fn settle(&mut self, journaled: u64) -> Option<(Offset, Offset)> {
        while let Some((_, synced)) = self.notes.pop_front_if(|(note, _)| *note <= journaled) {
            self.noted = self.noted.max(synced);
        }
        let (written, noted) = (self.written, self.noted);
        let is_durable = |step: &mut Step| match step.need {
            Need::Journal => step.sequence <= journaled,
            Need::SegmentWrite => step.sequence <= written,
            Need::SegmentSync => step.sequence <= noted,
        };
        let mut bounds = None;
        while let Some(step) = self.steps.pop_front_if(is_durable) {
            self.usage.undurable -= step.bytes;
            bounds = Some((step.start, step.end));
        }
        bounds
    }

    pub fn is_truncating(&self) -> bool {
        self.steps.front().is_some_and(|step| step.sequence <= self.truncated)
    }

    pub fn truncate(&mut self, end: Offset) {
        for step in &mut self.steps {
            (step.start, step.end) = (step.start.min(end), step.end.min(end));
        }
        while let Some(write) = self.tail.pop_back_if(|write| write.entry.batch.header().end_offset() > end) {
            self.usage.tail -= write.weight();
        }
    }

    /// The place in the tail of the first batch that ends after `offset`.
    pub fn tail_index(&self, offset: Offset) -> usize {
        let is_before = |write: &Write| write.entry.batch.header().end_offset() <= offset;
        // Nearly every reader wants the last few batches, and a binary search would miss the CPU's cache at each step.
        match self.tail.iter().rev().take(8).position(is_before) {
            Some(from_end) => self.tail.len() - from_end,
            None => self.tail.partition_point(is_before),
        }
    }

    /// Drops batches from the front of the tail for as long as `unwanted` says.
    pub fn evict(&mut self, unwanted: impl Fn(&Write) -> bool) {
        while let Some(write) = self.tail.pop_front_if(|write| unwanted(write)) {
            self.usage.tail -= write.weight();
        }
    }

    pub fn is_idle(&self) -> bool {
        self.steps.is_empty()
            && self.unwritten.is_empty()
            && self.unsynced.is_empty()
            && self.tail.is_empty()
            && self.volatile <= self.synced
    }
}
