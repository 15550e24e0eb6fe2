//! Work that no acknowledgement waits for: free space, removing files, and freeing memory.
//!
//! Each kind keeps its own queue, so a tick costs nothing for a log that has nothing due.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use raftline_proto::{Now, PartitionId};

use super::disk::aside::SetAside;
use super::disk::{Disk, Fate, Garbage};
use super::journal::Journal;
use super::journal::files::{JournalFile, Prepare};
use super::options::{Options, after};
use super::table::Table;
use crate::Error;
use crate::fs::Space;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// How soon it shows that an operator has emptied `set-aside/`.
const SURVEY_INTERVAL: Duration = Duration::from_secs(10);
/// How long a written batch stays in memory when nothing pushes it out.
const TAIL_AGE: Duration = Duration::from_secs(5);
/// The least space that a file takes.
const BLOCK_BYTES: u64 = 4096;
/// Bounds the time that one tick holds the owner's lock, and one job the lane.
const LOGS_PER_TICK: usize = 4096;
const FILES_PER_JOB: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskUsage {
    pub log_bytes: u64,
    pub available_bytes: u64,
    pub total_bytes: u64,
    pub set_aside: SetAside,
}

#[derive(Debug, Default)]
pub struct Upkeep {
    is_due: bool,
    last_probe: Duration,
    space: Space,
    /// `None` when `set-aside/` is due for a look.
    last_survey: Option<Duration>,
    set_aside: SetAside,
    /// The bytes appended in this run, and how many of them the last probe saw on disk.
    consumed: u64,
    probed: u64,
    /// Files that no checkpoint needs.
    freed: Vec<Garbage>,
    /// When each log was written up to which change, oldest first.
    written: VecDeque<(PartitionId, u64, Duration)>,
    /// `None` until the owner knows it.
    producer_expiry: Option<Duration>,
    /// Each log that has producers, with the Unix time since which one of them has been silent.
    expiries: BTreeSet<(i64, PartitionId)>,
}

impl Upkeep {
    pub fn is_due(&self) -> bool {
        self.is_due
    }

    pub fn on_append(&mut self, len: u64) {
        self.consumed += len;
    }

    pub fn on_new_file(&mut self) {
        self.consumed += BLOCK_BYTES;
    }

    pub fn on_written(&mut self, id: PartitionId, sequence: u64, now: Now) {
        self.written.push_back((id, sequence, now.uptime));
    }

    pub fn on_freed(&mut self, garbage: Vec<Garbage>) {
        self.is_due |= !garbage.is_empty();
        self.freed.extend(garbage);
    }

    /// The free space is that of the last probe, less what was appended since.
    pub fn disk_usage(&self, table: &Table) -> DiskUsage {
        let Upkeep { space, consumed, probed, set_aside, .. } = *self;
        DiskUsage {
            log_bytes: table.usage.stored,
            available_bytes: space.available_bytes.saturating_sub(consumed - probed),
            total_bytes: space.total_bytes,
            set_aside,
        }
    }

    pub fn tick(&mut self, table: &mut Table, options: &Options, now: Now) {
        if now.since(self.last_probe) >= PROBE_INTERVAL {
            (self.last_probe, self.is_due) = (now.uptime, true);
        }
        self.last_survey.take_if(|last| now.since(*last) >= SURVEY_INTERVAL);
        self.trim_tails(table, options, now);
        self.expire_producers(table, now);
    }

    pub fn take_job(&mut self, table: &Table, journal: &mut Journal, options: &Options) -> UpkeepJob {
        let (available, reserve) = (self.disk_usage(table).available_bytes, options.disk_reserve);
        let max_capacity = options.journal_file_bytes.min(available / 16);
        // A job that still holds a file could create it again. It goes with a later probe.
        let unused = self.freed.extract_if(.., |garbage| Arc::strong_count(&garbage.file) == 1);
        let garbage: Vec<_> = unused.take(FILES_PER_JOB).collect();
        self.is_due = garbage.len() == FILES_PER_JOB;
        let surveys = self.last_survey.is_none()
            || self.set_aside.replaced_bytes > available.saturating_sub(reserve)
            || garbage.iter().any(|garbage| garbage.fate != Fate::Removed);
        self.last_survey.get_or_insert(self.last_probe);
        UpkeepJob {
            reserve: surveys.then_some(reserve),
            spare: journal.wants_spare().then(|| journal.prepare_spare(max_capacity)),
            garbage,
            written: self.consumed.saturating_sub(table.usage.unwritten),
        }
    }

    pub fn on_done(&mut self, table: &mut Table, journal: &mut Journal, done: UpkeepDone) {
        (self.space, self.probed) = (done.space, done.written);
        self.set_aside = done.set_aside.unwrap_or(self.set_aside);
        for garbage in &done.garbage {
            table.setting_aside.remove(&garbage.file.serial);
        }
        if let Some(spare) = done.spare {
            journal.on_spare(spare);
        }
    }

    /// Drops written batches from memory, oldest first.
    pub fn trim_tails(&mut self, table: &mut Table, options: &Options, now: Now) {
        while let Some(&(id, sequence, at)) = self.written.front() {
            let usage = table.usage;
            if usage.tail <= usage.unwritten + options.tail_bytes && now.since(at) < TAIL_AGE {
                break;
            }
            self.written.pop_front();
            table.update(id, |log| {
                log.pipeline.take_if(|pipeline| {
                    pipeline.evict(|write| write.sequence <= sequence);
                    pipeline.is_idle()
                })
            });
        }
    }

    pub fn set_producer_expiry(&mut self, expiry: Duration) {
        self.producer_expiry = Some(expiry);
    }

    pub fn schedule_expiry(&mut self, table: &mut Table, id: PartitionId) {
        table.update(id, |log| {
            if !log.expiry_is_scheduled
                && let Some(unix_ms) = log.producers.longest_silent_ms()
            {
                self.expiries.insert((unix_ms, id));
                log.expiry_is_scheduled = true;
            }
        });
    }

    fn expire_producers(&mut self, table: &mut Table, now: Now) {
        let Some(expiry) = self.producer_expiry.filter(|_| !now.is_doubted) else { return };
        let cutoff = now.unix_ms.saturating_sub(after(0, expiry));
        // A little late, so that producers with nearly the same age go in one scan.
        let due = self.expiries.iter().take_while(|&&(since, _)| after(since, expiry / 64) <= cutoff);
        let untimed = self.expiries.iter().rev().take_while(|&&(since, _)| since == i64::MAX);
        for (at, id) in due.chain(untimed).take(LOGS_PER_TICK).copied().collect::<Vec<_>>() {
            self.expiries.remove(&(at, id));
            let expired = table.update(id, |log| {
                log.expiry_is_scheduled = false;
                log.producers.settle_times(now.unix_ms) | log.producers.expire(cutoff)
            });
            if expired == Some(true) {
                table.dirty.insert(id);
            }
            self.schedule_expiry(table, id);
        }
    }
}

#[derive(Debug)]
pub struct UpkeepJob {
    spare: Option<Prepare>,
    garbage: Vec<Garbage>,
    written: u64,
    /// The free space to keep, if the job is to look at `set-aside/`.
    reserve: Option<u64>,
}

#[derive(Debug)]
pub struct UpkeepDone {
    spare: Option<JournalFile>,
    garbage: Vec<Garbage>,
    written: u64,
    space: Space,
    set_aside: Option<SetAside>,
}

impl UpkeepJob {
    pub fn run(self, disk: &Disk) -> Result<UpkeepDone, Error> {
        let spare = self.spare.map(|prepare| prepare.run(&*disk.fs)).transpose()?;
        disk.dispose(&self.garbage)?;
        // Someone may have put anything there, which must not stop the broker.
        let trim = |reserve| disk.trim_aside(reserve).inspect_err(|error| tracing::warn!("{error}")).ok();
        let set_aside = self.reserve.and_then(trim);
        Ok(UpkeepDone {
            spare,
            garbage: self.garbage,
            written: self.written,
            space: disk.space()?,
            set_aside,
        })
    }
}
