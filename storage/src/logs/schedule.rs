//! Which of a shard's logs wait for a write or a sync, and what each such job takes.

use std::collections::BTreeSet;

use raftline_proto::PartitionId;

use super::options::Options;
use super::state::{Log, Need, Unsynced, Write};
use super::table::Table;

/// The logs that one job writes behind the journal. Few, since urgent writes wait for the job.
const LAZY_LOGS_PER_JOB: usize = 32;
/// These bound the time for which taking and finishing a job hold the shard's lock.
const LOGS_PER_JOB: usize = 64;
const BATCHES_PER_JOB: usize = 2048;
const BULKS_PER_SYNC_OF_A_COPY: u64 = 32;
/// A disk needs several writes in flight to reach its rate, but the more there are, the less each carries. The shards
/// share this many, and each has two at least.
const SYNCS_AT_ONCE: usize = 4;

#[derive(Debug, Default)]
pub struct Schedule {
    /// Logs whose durable end waits for a write.
    to_write: Turns,
    /// Logs with batches that the journal alone holds.
    lazy: Turns,
    to_sync: Turns,
    syncing: Vec<PartitionId>,
}

/// Writes what one log has not written yet, and syncs its files.
#[derive(Debug)]
pub struct SyncJob {
    pub id: PartitionId,
    pub writes: Vec<Write>,
    pub files: Vec<Unsynced>,
}

impl Schedule {
    /// `is_first` says that the log had no unwritten batch.
    pub fn on_append(&mut self, id: PartitionId, need: Need, is_first: bool) {
        match need {
            Need::Journal if is_first => _ = self.lazy.waiting.insert(id),
            Need::Journal => {}
            Need::SegmentWrite => _ = self.to_write.waiting.insert(id),
            Need::SegmentSync => self.want_sync(id),
        }
    }

    pub fn has_writes(&self, table: &Table, options: &Options) -> bool {
        !self.to_write.waiting.is_empty()
            || (is_short_of_memory(table, options) && !self.lazy.waiting.is_empty())
    }

    /// Those that a durable end waits for, and those that only free memory.
    pub fn take_writes(&mut self, table: &Table, options: &Options) -> [Vec<Write>; 2] {
        let lazy = if is_short_of_memory(table, options) { LAZY_LOGS_PER_JOB } else { 0 };
        [(&mut self.to_write, LOGS_PER_JOB), (&mut self.lazy, lazy)].map(|(logs, count)| {
            let (mut logs, mut writes) = (logs.take(count), Vec::new());
            while writes.len() < BATCHES_PER_JOB
                && let Some(id) = logs.next()
            {
                let Some(pipeline) = table.get(id).and_then(|log| log.pipeline.as_ref()) else { continue };
                writes.extend(pipeline.unwritten.iter().take(BATCHES_PER_JOB).cloned());
            }
            writes
        })
    }

    /// Queues the log for whatever it still needs, after a job has written some of it.
    pub fn review(&mut self, id: PartitionId, log: &Log, options: &Options) {
        let Some(pipeline) = &log.pipeline else {
            self.lazy.waiting.remove(&id);
            return;
        };
        if pipeline.wants_sync(copy_bytes(options)) {
            self.want_sync(id);
        }
        if pipeline.volatile > pipeline.written {
            self.to_write.waiting.insert(id);
        }
        if pipeline.unwritten.is_empty() {
            self.lazy.waiting.remove(&id)
        } else {
            self.lazy.waiting.insert(id)
        };
    }

    pub fn has_syncs(&self, options: &Options) -> bool {
        !self.to_sync.waiting.is_empty() && self.syncing.len() < SYNCS_AT_ONCE.div_ceil(options.shards).max(2)
    }

    /// One log's. In a job of several all would wait for the last, and none would gather more meanwhile.
    pub fn take_sync(&mut self, table: &mut Table, options: &Options) -> Option<SyncJob> {
        // While the disk is busy, writing a batch twice costs more than a small sync does.
        let is_busy = !self.syncing.is_empty() || self.to_sync.waiting.len() > 1;
        let worth_a_sync = options.bulk_bytes / if is_busy { 2 } else { 1 };
        let take = |id, log: &mut Log| {
            let pipeline = log.pipeline.as_mut().filter(|one| one.wants_sync(copy_bytes(options)))?;
            pipeline.copied_bytes = 0;
            pipeline.is_bulk = pipeline.usage.unwritten >= worth_a_sync;
            let writes = Vec::from_iter(pipeline.unwritten.iter().take(BATCHES_PER_JOB).cloned());
            let mut files = pipeline.unsynced.clone();
            writes.iter().for_each(|write| Unsynced::add(&mut files, write));
            Some(SyncJob { id, writes, files })
        };
        let job = self.to_sync.find_map(|id| table.update(id, |log| take(id, log))?)?;
        self.syncing.push(job.id);
        Some(job)
    }

    pub fn on_synced(&mut self, id: PartitionId) {
        self.syncing.retain(|other| *other != id);
    }

    /// A log that is being synced is [reviewed](Self::review) afterwards.
    fn want_sync(&mut self, id: PartitionId) {
        if !self.syncing.contains(&id) {
            self.to_sync.waiting.insert(id);
        }
    }
}

fn is_short_of_memory(table: &Table, options: &Options) -> bool {
    table.usage.unwritten > options.queue_bytes / 4 / options.shards as u64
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
