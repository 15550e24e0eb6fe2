//! The scrub: reads every log in turn, slowly, so that rot is found while other replicas are still good.
//!
//! It makes the reads that a consumer would, and so finds just what a consumer would. All that it keeps
//! is one position, so a log costs it nothing between visits.

use std::time::Duration;

use raftline_proto::batch::Batch;
use raftline_proto::{Now, Offset, PartitionId};
use rustix::io::Errno;

use super::table::Table;
use super::{Damage, DiskRead, Logs, Options, Read, ReadError};
use crate::Error;

/// The wait for the first pass, which leaves the disk to the catching up that follows a start.
const START_DELAY: Duration = Duration::from_secs(10 * 60);
const MAX_READ_BYTES: u64 = 1 << 20;
/// What even the smallest read counts as, which bounds the files opened in a second.
const MIN_READ_BYTES: u64 = 32 << 10;
/// The most time whose unused allowance is kept.
const MAX_BURST: Duration = Duration::from_millis(500);
/// Bounds the time for which looking for something to read holds the owner's lock.
const LOGS_PER_JOB: usize = 1024;

#[derive(Debug)]
pub struct Scrub {
    next_pass: Duration,
    last_tick: Duration,
    /// The bytes that may be read now. A read is paid for afterwards, so there may be a debt.
    allowance: i64,
    /// The logs that this pass has yet to begin. It goes round from wherever the last one ended.
    logs_left: usize,
    log: Option<PartitionId>,
    /// What is left of that log. It ends where the log did when the visit began, so writers cannot
    /// keep the scrub there.
    unread: std::ops::Range<Offset>,
}

impl Scrub {
    pub fn new(table: &Table, options: &Options, now: Now) -> Scrub {
        // A broker that restarts before a pass is over must not read the same logs each time.
        let first = now.unix_ms.unsigned_abs() as usize % table.len().max(1);
        Scrub {
            next_pass: now.uptime + START_DELAY.min(options.scrub_interval),
            last_tick: now.uptime,
            allowance: 0,
            logs_left: 0,
            log: table.ids().nth(first),
            unread: Default::default(),
        }
    }

    pub fn is_due(&self) -> bool {
        self.allowance > 0 && self.is_in_pass()
    }

    fn is_in_pass(&self) -> bool {
        self.logs_left > 0 || !self.unread.is_empty()
    }
}

#[derive(Debug)]
pub struct Scrubbed {
    read: DiskRead,
    bytes: u64,
    /// Where the good batches ended, if there were any.
    result: Result<Option<Offset>, ReadError>,
}

/// Blocks.
pub fn run(read: DiskRead) -> Scrubbed {
    let batches = read.read();
    read.close_files();
    let bytes = batches.iter().flatten().map(|batch| batch.header().len as u64).sum();
    let end = |batches: Vec<Batch>| batches.last().map(|batch| batch.header().end_offset());
    Scrubbed { read, bytes, result: batches.map(end) }
}

impl Logs {
    pub(super) fn tick_scrub(&mut self, now: Now) {
        let (scrub, rate) = (&mut self.scrub, self.options.scrub_rate);
        let bytes_in = |time: Duration| (rate as f64 * time.as_secs_f64()).ceil() as i64;
        let earned = bytes_in(now.since(std::mem::replace(&mut scrub.last_tick, now.uptime)));
        scrub.allowance = scrub.allowance.saturating_add(earned).min(bytes_in(MAX_BURST));
        if !scrub.is_in_pass() && now.uptime >= scrub.next_pass {
            scrub.next_pass = now.uptime.saturating_add(self.options.scrub_interval);
            scrub.logs_left = self.table.len();
        }
    }

    /// `None` if the logs that it looked at have nothing on disk.
    pub(super) fn take_scrub(&mut self) -> Option<DiskRead> {
        let max_bytes = (self.scrub.allowance as u64).clamp(MIN_READ_BYTES, MAX_READ_BYTES) as usize;
        for _ in 0..LOGS_PER_JOB {
            let Scrub { log, unread, .. } = &self.scrub;
            if let Some(id) = log.filter(|&id| self.get(id).damage.is_none())
                && let Read::Disk(read) = self.read(id, unread.start, unread.end, max_bytes)
            {
                return Some(read);
            }
            self.scrub.unread = Default::default();
            self.scrub.logs_left = self.scrub.logs_left.checked_sub(1)?;
            self.scrub.log = self.table.next_in_turn(self.scrub.log);
            if let Some(log) = self.scrub.log.and_then(|id| self.table.get(id)) {
                self.scrub.unread = log.start..log.end;
            }
        }
        self.scrub.allowance -= MIN_READ_BYTES as i64;
        None
    }

    /// Returns the log if the read found it damaged.
    pub(super) fn on_scrubbed(&mut self, Scrubbed { read, bytes, result }: Scrubbed) -> Option<PartitionId> {
        self.scrub.allowance -= bytes.max(MIN_READ_BYTES) as i64;
        let id = self.scrub.log.filter(|_| !read.is_stale())?;
        let unread = &mut self.scrub.unread;
        let damage = match result {
            Ok(end) => {
                unread.start = end.unwrap_or(unread.end);
                return None;
            }
            Err(ReadError::Damaged(what)) => what,
            Err(error) if is_bad_sector(&error) => Damage::new(unread.start, error.to_string()),
            // Such as a lack of file descriptors, which says nothing about the log.
            Err(error) => {
                tracing::warn!(partition = %id, "the scrub leaves a log for its next pass: {error}");
                unread.start = unread.end;
                return None;
            }
        };
        self.mark_damaged(id, damage);
        Some(id)
    }
}

fn is_bad_sector(error: &ReadError) -> bool {
    matches!(error, ReadError::Io(Error::Io { cause, .. }) if Errno::from_io_error(cause) == Some(Errno::IO))
}
