//! When each lane has work, and the bookkeeping of writes, syncs and checkpoints.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use raftline_proto::{Now, PartitionId};

use super::checkpoint::{Checkpoint, CheckpointJob, Store};
use super::disk::Garbage;
use super::job::Lane;
use super::journal::Journal;
use super::options::Options;
use super::state::{Log, Need, Unsynced, Write};
use super::table::Table;

/// The logs that one job writes behind the journal. Few, since urgent writes wait for the job.
const LAZY_LOGS_PER_JOB: usize = 32;
const BULKS_PER_SYNC_OF_A_COPY: u64 = 16;
/// How long files that left their logs wait for the checkpoint that frees them.
const GARBAGE_DELAY: Duration = Duration::from_secs(1);
/// Callers push back once the journal holds this many checkpoints' worth, which bounds its size.
const MAX_CHECKPOINTS_BEHIND: u64 = 8;

#[derive(Debug)]
pub struct Schedule {
    busy: [bool; Lane::ALL.len()],
    closed: bool,
    /// The changes up to this one are in the synced journal or a checkpoint, if they need to be.
    journaled: u64,
    /// Logs whose durable end waits for a write.
    to_write: BTreeSet<PartitionId>,
    /// Logs with batches that the journal alone holds.
    lazy: Turns,
    to_sync: Turns,
    store: Arc<Mutex<Store>>,
    /// The store has no checkpoint, so the next lists every log.
    is_first: bool,
    checkpoint_is_due: bool,
    /// When a tick first saw a change that no checkpoint has begun on.
    dirty_since: Option<Duration>,
    /// The bytes appended since the last checkpoint began.
    appended: u64,
    /// The journal's bytes when the last checkpoint began, and when the last finished one did.
    journal_at_begun: u64,
    journal_at_finished: u64,
    /// What the running checkpoint frees.
    freeing: Vec<Garbage>,
}

impl Schedule {
    pub fn new(store: Store, is_first: bool) -> Schedule {
        Schedule {
            busy: Default::default(),
            closed: false,
            journaled: 0,
            to_write: BTreeSet::new(),
            lazy: Turns::default(),
            to_sync: Turns::default(),
            store: Arc::new(Mutex::new(store)),
            is_first,
            checkpoint_is_due: false,
            dirty_since: None,
            appended: 0,
            journal_at_begun: 0,
            journal_at_finished: 0,
            freeing: Vec::new(),
        }
    }

    pub fn on_append(&mut self, id: PartitionId, need: Need, len: u64) {
        self.appended += len;
        if need == Need::Journal { &mut self.lazy.waiting } else { &mut self.to_write }.insert(id);
    }

    pub fn journaled(&self) -> u64 {
        self.journaled
    }

    pub fn on_journaled(&mut self, sequence: u64) {
        self.journaled = self.journaled.max(sequence);
    }

    pub fn is_free(&self, lane: Lane) -> bool {
        !self.busy[lane as usize] && !self.closed
    }

    pub fn set_busy(&mut self, lane: Lane, is_busy: bool) {
        self.busy[lane as usize] = is_busy;
    }

    /// Gives out no more jobs. Returns false, and changes nothing, if one is running or has failed.
    pub fn close(&mut self) -> bool {
        let is_idle = !self.busy.contains(&true);
        self.closed |= is_idle;
        is_idle
    }

    pub fn is_backlogged(&self, table: &Table, journal: &Journal, options: &Options) -> bool {
        table.usage.unwritten.max(table.usage.undurable) > options.queue_bytes
            || (journal.bytes - self.journal_at_finished) / MAX_CHECKPOINTS_BEHIND
                > options.checkpoint_journal_bytes
    }

    pub fn tick(&mut self, table: &Table, options: &Options, now: Now) {
        if !table.dirty.is_empty() || !table.garbage.is_empty() {
            let waited = now.since(*self.dirty_since.get_or_insert(now.uptime));
            self.checkpoint_is_due |= waited >= options.checkpoint_interval
                || (waited >= GARBAGE_DELAY && !table.garbage.is_empty());
        }
    }

    pub fn has_writes(&self, table: &Table, options: &Options) -> bool {
        !self.to_write.is_empty() || (is_short_of_memory(table, options) && !self.lazy.waiting.is_empty())
    }

    pub fn take_writes(&mut self, table: &Table, options: &Options) -> Vec<Write> {
        let mut logs = std::mem::take(&mut self.to_write);
        if is_short_of_memory(table, options) {
            logs.extend(self.lazy.by_ref().take(LAZY_LOGS_PER_JOB));
        }
        let pipelines = logs.into_iter().filter_map(|id| table.get(id)?.pipeline.as_ref());
        pipelines.flat_map(|pipeline| &pipeline.unwritten).cloned().collect()
    }

    /// Returns whether the log has changes on their way to the disk.
    pub fn on_written(
        &mut self,
        table: &mut Table,
        options: &Options,
        id: PartitionId,
        sequence: u64,
    ) -> bool {
        let noted = table.update(id, |log| {
            let Some(pipeline) = &mut log.pipeline else { return false };
            pipeline.on_written(sequence);
            if pipeline.wants_sync(copy_bytes(options)) {
                self.to_sync.waiting.insert(id);
            }
            if pipeline.unwritten.is_empty() {
                self.lazy.waiting.remove(&id);
            }
            true
        });
        noted == Some(true)
    }

    pub fn has_syncs(&self) -> bool {
        !self.to_sync.waiting.is_empty()
    }

    /// One log's. In a job of several all would wait for the last, and none would gather more meanwhile.
    pub fn take_syncs(&mut self, table: &mut Table, options: &Options) -> Vec<Unsynced> {
        let take = |log: &mut Log| {
            let pipeline = log.pipeline.as_mut().filter(|one| one.wants_sync(copy_bytes(options)))?;
            pipeline.copied_bytes = 0;
            Some(pipeline.unsynced.clone())
        };
        self.to_sync.find_map(|id| table.update(id, take)?).unwrap_or_default()
    }

    pub fn checkpoint_now(&mut self) {
        self.checkpoint_is_due = true;
    }

    pub fn has_checkpoint(&self, journal: &Journal, options: &Options) -> bool {
        self.checkpoint_is_due
            || self.appended > options.checkpoint_log_bytes
            || journal.bytes - self.journal_at_begun > options.checkpoint_journal_bytes
    }

    /// Completes `checkpoint` with the logs that have changed and the journal's place.
    pub fn take_checkpoint(
        &mut self,
        table: &mut Table,
        journal: &Journal,
        checkpoint: Checkpoint,
    ) -> CheckpointJob {
        let (logs, writes, segments) = table.take_changes();
        (self.checkpoint_is_due, self.dirty_since, self.appended) = (false, None, 0);
        self.journal_at_begun = journal.bytes;
        self.freeing = std::mem::take(&mut table.garbage);
        let checkpoint = Checkpoint {
            journal: journal.resume(),
            complete: std::mem::take(&mut self.is_first),
            logs,
            set_aside: table.setting_aside.iter().copied().collect(),
            ..checkpoint
        };
        CheckpointJob { store: self.store.clone(), writes, segments, checkpoint }
    }

    /// Returns the files that no checkpoint needs any more.
    pub fn on_checkpoint(&mut self, sequence: u64) -> Vec<Garbage> {
        self.on_journaled(sequence);
        self.journal_at_finished = self.journal_at_begun;
        std::mem::take(&mut self.freeing)
    }
}

fn is_short_of_memory(table: &Table, options: &Options) -> bool {
    table.usage.unwritten > options.queue_bytes / 4
}

fn copy_bytes(options: &Options) -> u64 {
    options.bulk_bytes.saturating_mul(BULKS_PER_SYNC_OF_A_COPY)
}

/// Logs that are served in turn, so that none waits while busier ones are served again.
#[derive(Debug, Default)]
struct Turns {
    waiting: BTreeSet<PartitionId>,
    last: Option<PartitionId>,
}

impl Iterator for Turns {
    type Item = PartitionId;

    fn next(&mut self) -> Option<PartitionId> {
        let later = self.last.and_then(|last| self.waiting.range(last..).find(|&&id| id != last));
        let next = *later.or(self.waiting.first())?;
        self.last = Some(next);
        self.waiting.take(&next)
    }
}
