//! Work that no acknowledgement waits for: measuring the free space, preparing journal files and removing segments.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use raftline_proto::Now;

use super::disk::aside::SetAside;
use super::disk::{Disk, Fate, Garbage};
use super::journal::Journal;
use super::journal::files::{JournalFile, Prepare};
use super::options::Options;
use super::state::Usage;
use crate::Error;
use crate::fs::Space;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// How soon it shows that an operator has emptied `set-aside/`.
const SURVEY_INTERVAL: Duration = Duration::from_secs(10);
/// Bounds the time that one job holds the lane.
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
    /// The serials of the files that are to be set aside, until they are.
    setting_aside: BTreeSet<u64>,
}

impl Upkeep {
    pub fn is_due(&self) -> bool {
        self.is_due
    }

    pub fn request(&mut self) {
        self.is_due = true;
    }

    pub fn on_consumed(&mut self, bytes: u64) {
        self.consumed += bytes;
    }

    pub fn on_thrown_out(&mut self, garbage: &[Garbage]) {
        let kept = garbage.iter().filter(|garbage| garbage.fate != Fate::Removed);
        self.setting_aside.extend(kept.map(|garbage| garbage.file.serial));
    }

    pub fn setting_aside(&self) -> Vec<u64> {
        self.setting_aside.iter().copied().collect()
    }

    pub fn on_freed(&mut self, garbage: Vec<Garbage>) {
        self.is_due |= !garbage.is_empty();
        self.freed.extend(garbage);
    }

    /// The free space is that of the last probe, less what was appended since.
    pub fn disk_usage(&self, usage: Usage) -> DiskUsage {
        let Upkeep { space, consumed, probed, set_aside, .. } = *self;
        DiskUsage {
            log_bytes: usage.stored,
            available_bytes: space.available_bytes.saturating_sub(consumed - probed),
            total_bytes: space.total_bytes,
            set_aside,
        }
    }

    pub fn tick(&mut self, now: Now) {
        if now.since(self.last_probe) >= PROBE_INTERVAL {
            (self.last_probe, self.is_due) = (now.uptime, true);
        }
        self.last_survey.take_if(|last| now.since(*last) >= SURVEY_INTERVAL);
    }

    pub fn take_job(&mut self, usage: Usage, journal: &mut Journal, options: &Options) -> UpkeepJob {
        let (available, reserve) = (self.disk_usage(usage).available_bytes, options.disk_reserve);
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
            written: self.consumed.saturating_sub(usage.unwritten),
        }
    }

    pub fn on_done(&mut self, journal: &mut Journal, done: UpkeepDone) {
        (self.space, self.probed) = (done.space, done.written);
        self.set_aside = done.set_aside.unwrap_or(self.set_aside);
        for garbage in &done.garbage {
            self.setting_aside.remove(&garbage.file.serial);
        }
        if let Some(spare) = done.spare {
            journal.on_spare(spare);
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
