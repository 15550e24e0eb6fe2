//! Which job each lane runs next, and what a finished job changes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use raftline_proto::{Now, PartitionId};

use super::checkpoint::{Checkpoint, CheckpointJob, Checkpointed, Store};
use super::disk::Garbage;
use super::job::{Outcome, Work};
use super::journal::{Change, Op};
use super::state::{Need, Unsynced, Write};
use super::{Done, Job, Lane, Logs};
use crate::Error;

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

impl Logs {
    /// Whether so much waits for the disk that callers should stop appending for now.
    pub fn is_backlogged(&self) -> bool {
        let (usage, options) = (self.table.usage, &self.options);
        let unchecked = self.journal.bytes - self.schedule.journal_at_finished;
        usage.unwritten.max(usage.undurable) > options.queue_bytes
            || unchecked / MAX_CHECKPOINTS_BEHIND > options.checkpoint_journal_bytes
    }

    /// To be called every 100 ms or so.
    pub fn tick(&mut self, now: Now) {
        self.journal.tick();
        self.tick_upkeep(now);
        self.tick_scrub(now);
        if !self.table.dirty.is_empty() || !self.table.garbage.is_empty() {
            let waited = now.since(*self.schedule.dirty_since.get_or_insert(now.uptime));
            self.schedule.checkpoint_is_due |= waited >= self.options.checkpoint_interval
                || (waited >= GARBAGE_DELAY && !self.table.garbage.is_empty());
        }
    }

    /// Has the journal written and synced once more, so that the owner can time it.
    pub fn exercise_disk(&mut self) {
        self.journal.prompt();
    }

    /// Makes a checkpoint the next job of its lane.
    pub fn checkpoint_now(&mut self) {
        self.schedule.checkpoint_is_due = true;
    }

    /// Whether [`take_job`](Self::take_job) would return one. False while the lane's last job is unfinished.
    pub fn has_job(&self, lane: Lane) -> bool {
        let (schedule, options) = (&self.schedule, &self.options);
        let has_work = match lane {
            Lane::Journal => self.journal.is_due(),
            Lane::Write => {
                !schedule.to_write.is_empty()
                    || (self.is_short_of_memory() && !schedule.lazy.waiting.is_empty())
            }
            Lane::Sync => !schedule.to_sync.waiting.is_empty(),
            Lane::Checkpoint => {
                schedule.checkpoint_is_due
                    || schedule.appended > options.checkpoint_log_bytes
                    || self.journal.bytes - schedule.journal_at_begun > options.checkpoint_journal_bytes
            }
            Lane::Upkeep => self.upkeep.is_due() || self.journal.wants_spare(),
            Lane::Compaction => self.compactions.is_due(),
            Lane::Scrub => self.scrub.is_due(),
        };
        has_work && !schedule.busy[lane as usize] && !schedule.closed
    }

    pub fn take_job(&mut self, lane: Lane) -> Option<Job> {
        self.has_job(lane).then(|| {
            let work = match lane {
                Lane::Journal => self.take_round(),
                Lane::Write => Work::Write(self.take_writes()),
                Lane::Sync => Work::Sync(self.take_syncs()),
                Lane::Checkpoint => self.take_checkpoint(false),
                Lane::Upkeep => Work::Upkeep(self.take_upkeep()),
                Lane::Compaction => Work::Compaction(self.take_compaction().map(Box::new)),
                Lane::Scrub => Work::Scrub(self.take_scrub()),
            };
            self.begin(lane, work)
        })
    }

    /// Returns the logs whose durable end, durable start or damage changed.
    pub fn finish(&mut self, done: Done, now: Now) -> Vec<PartitionId> {
        self.schedule.busy[done.lane as usize] = false;
        let mut logs = match done.outcome {
            Outcome::Journaled { sequence, logs } => {
                self.schedule.journaled = self.schedule.journaled.max(sequence);
                logs
            }
            Outcome::Written(logs) => {
                logs.iter().for_each(|&(id, sequence)| self.on_written(id, sequence, now));
                logs.into_iter().map(|(id, _)| id).collect()
            }
            Outcome::Synced(files) => {
                files.into_iter().for_each(|file| self.on_synced(file));
                Vec::new()
            }
            Outcome::Checkpointed(done) => self.on_checkpoint(done, now),
            Outcome::Compacted(passed) => {
                return Vec::from_iter(passed.and_then(|passed| self.on_compacted(passed, now)));
            }
            Outcome::Scrubbed(read) => return Vec::from_iter(read.and_then(|read| self.on_scrubbed(read))),
            Outcome::Upkeep(done) => {
                self.on_upkeep(done);
                Vec::new()
            }
        };
        let journaled = self.schedule.journaled;
        logs.retain(|&id| self.table.update(id, |log| log.settle(journaled)) == Some(true));
        self.trim_tails(now);
        logs
    }

    /// Blocks until everything is durable, and marks the stop as clean. No job may be running, and none
    /// is given out afterwards.
    pub fn close(&mut self, now: Now) -> Result<(), Error> {
        if self.schedule.busy.contains(&true) {
            return Err(Error::Refused {
                path: self.disk.root.clone(),
                why: "a job is running or has failed".into(),
            });
        }
        self.schedule.closed = true;
        self.checkpoint_here(true, now)
    }

    /// Runs a checkpoint, and removes the files that it frees, on the caller's thread.
    pub(super) fn checkpoint_here(&mut self, clean: bool, now: Now) -> Result<(), Error> {
        let checkpoint = self.take_checkpoint(clean);
        let done = self.begin(Lane::Checkpoint, checkpoint).run()?;
        self.finish(done, now);
        let upkeep = Work::Upkeep(self.take_upkeep());
        let done = self.begin(Lane::Upkeep, upkeep).run()?;
        self.finish(done, now);
        Ok(())
    }

    fn begin(&mut self, lane: Lane, work: Work) -> Job {
        self.schedule.busy[lane as usize] = true;
        Job { disk: self.disk.clone(), lane, work }
    }

    fn is_short_of_memory(&self) -> bool {
        self.table.usage.unwritten > self.options.queue_bytes / 4
    }

    fn take_round(&mut self) -> Work {
        let mut logs = Vec::new();
        let round = self.journal.take_round(|op| {
            if logs.last() != Some(&op.partition) {
                logs.push(op.partition);
            }
            let leave =
                |log: &mut super::Log| log.pipeline.as_mut().is_some_and(|p| p.leave_to_sync(op.sequence));
            !matches!(op.change, Change::Append(_)) || self.table.update(op.partition, leave) != Some(true)
        });
        Work::Journal { round, sequence: self.sequence, logs }
    }

    fn take_writes(&mut self) -> Vec<Write> {
        let mut logs = std::mem::take(&mut self.schedule.to_write);
        if self.is_short_of_memory() {
            logs.extend(self.schedule.lazy.by_ref().take(LAZY_LOGS_PER_JOB));
        }
        let pipelines = logs.into_iter().filter_map(|id| self.table.get(id)?.pipeline.as_ref());
        pipelines.flat_map(|pipeline| &pipeline.unwritten).cloned().collect()
    }

    /// One log's. In a job of several all would wait for the last, and none would gather more meanwhile.
    fn take_syncs(&mut self) -> Vec<Unsynced> {
        let copy_bytes = self.copy_bytes();
        let take = |log: &mut super::Log| {
            let pipeline = log.pipeline.as_mut().filter(|one| one.wants_sync(copy_bytes))?;
            pipeline.copied_bytes = 0;
            Some(pipeline.unsynced.clone())
        };
        self.schedule.to_sync.find_map(|id| self.table.update(id, take)?).unwrap_or_default()
    }

    fn copy_bytes(&self) -> u64 {
        self.options.bulk_bytes.saturating_mul(BULKS_PER_SYNC_OF_A_COPY)
    }

    fn take_checkpoint(&mut self, clean: bool) -> Work {
        let (logs, writes, segments) = self.table.take_changes();
        let schedule = &mut self.schedule;
        (schedule.checkpoint_is_due, schedule.dirty_since, schedule.appended) = (false, None, 0);
        schedule.journal_at_begun = self.journal.bytes;
        schedule.freeing = std::mem::take(&mut self.table.garbage);
        let checkpoint = Checkpoint {
            sequence: self.sequence,
            last_serial: self.last_serial,
            journal: self.journal.resume(),
            clean,
            complete: std::mem::take(&mut schedule.is_first),
            allows_cuts: self.allows_cuts,
            logs,
            set_aside: self.table.setting_aside.iter().copied().collect(),
        };
        Work::Checkpoint(CheckpointJob { store: schedule.store.clone(), writes, segments, checkpoint })
    }

    fn on_written(&mut self, id: PartitionId, sequence: u64, now: Now) {
        let copy_bytes = self.copy_bytes();
        self.table.update(id, |log| {
            let Some(pipeline) = &mut log.pipeline else { return };
            pipeline.on_written(sequence);
            if pipeline.wants_sync(copy_bytes) {
                self.schedule.to_sync.waiting.insert(id);
            }
            if pipeline.unwritten.is_empty() {
                self.schedule.lazy.waiting.remove(&id);
            }
            self.upkeep.on_written(id, sequence, now);
        });
    }

    fn on_synced(&mut self, Unsynced { file, sequence, size }: Unsynced) {
        let partition = file.partition;
        self.sequence += 1;
        self.note_sync(partition, sequence, self.sequence);
        let change = Change::Synced { serial: file.serial, size };
        self.journal.push(Op { sequence: self.sequence, partition, segment_size: 0, change });
    }

    fn note_sync(&mut self, id: PartitionId, sequence: u64, note: u64) {
        self.table.update(id, |log| log.pipeline.as_mut().map(|pipeline| pipeline.on_synced(sequence, note)));
    }

    fn on_checkpoint(
        &mut self,
        Checkpointed { sequence, journal, logs }: Checkpointed,
        now: Now,
    ) -> Vec<PartitionId> {
        self.schedule.journaled = self.schedule.journaled.max(sequence);
        self.schedule.journal_at_finished = self.schedule.journal_at_begun;
        self.journal.on_checkpoint(journal);
        self.upkeep.on_freed(std::mem::take(&mut self.schedule.freeing));
        for &id in &logs {
            self.on_written(id, sequence, now);
            self.note_sync(id, sequence, sequence);
        }
        logs
    }
}
