//! The scrub: reads every log in turn, slowly, so that rot is found while other replicas are still good.
//!
//! It makes the reads that a consumer would, and so finds just what a consumer would. All that it keeps
//! is one position, so a log costs it nothing between visits.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use raftline_proto::batch::Batch;
use raftline_proto::{Now, Offset, PartitionId};
use rustix::io::Errno;

use super::disk::Disk;
use super::options::Options;
use super::read::{DiskRead, Read};
use super::read_error::ReadError;
use super::state::Damage;
use super::table::Table;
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

/// The bytes that the shards may read now. A read is paid for afterwards, so there may be a debt.
#[derive(Debug)]
pub struct Allowance {
    bytes: AtomicI64,
    last_tick: Mutex<Duration>,
}

impl Allowance {
    pub fn new(now: Now) -> Allowance {
        Allowance { bytes: AtomicI64::new(0), last_tick: Mutex::new(now.uptime) }
    }

    pub fn earn(&self, options: &Options, now: Now) {
        let bytes_in = |time: Duration| (options.scrub_rate as f64 * time.as_secs_f64()).ceil() as i64;
        let earned = bytes_in(now.since(std::mem::replace(&mut self.last_tick.lock(), now.uptime)));
        self.bytes.fetch_add(earned.min(bytes_in(MAX_BURST).saturating_sub(self.left())), Relaxed);
    }

    fn left(&self) -> i64 {
        self.bytes.load(Relaxed)
    }

    fn pay(&self, bytes: u64) {
        self.bytes.fetch_sub(bytes.max(MIN_READ_BYTES) as i64, Relaxed);
    }
}

/// One shard's scrub.
#[derive(Debug)]
pub struct Scrub {
    next_pass: Duration,
    /// The logs that this pass has yet to begin. It goes round the table, backwards, from wherever the last one ended.
    logs_left: usize,
    index: usize,
    log: Option<PartitionId>,
    /// What is left of that log. It ends where the log did when the visit began, so writers cannot
    /// keep the scrub there.
    unread: std::ops::Range<Offset>,
}

impl Scrub {
    pub fn new(table: &Table, options: &Options, now: Now) -> Scrub {
        Scrub {
            next_pass: now.uptime + START_DELAY.min(options.scrub_interval),
            logs_left: 0,
            // A broker that restarts before a pass is over must not read the same logs each time.
            index: now.unix_ms.unsigned_abs() as usize % table.len().max(1),
            log: None,
            unread: Default::default(),
        }
    }

    pub fn is_due(&self, allowance: &Allowance) -> bool {
        self.is_in_pass() && allowance.left() > 0
    }

    pub fn tick(&mut self, table: &Table, options: &Options, now: Now) {
        if !self.is_in_pass() && now.uptime >= self.next_pass {
            self.next_pass = now.uptime.saturating_add(options.scrub_interval);
            self.logs_left = table.len();
        }
    }

    /// `None` if the logs that it looked at have nothing on disk.
    pub fn take_read(
        &mut self,
        disk: &Arc<Disk>,
        table: &Table,
        allowance: &Allowance,
        options: &Options,
    ) -> Option<DiskRead> {
        let share = allowance.left().max(0) as u64 / options.shards as u64;
        let max_bytes = share.clamp(MIN_READ_BYTES, MAX_READ_BYTES) as usize;
        for _ in 0..LOGS_PER_JOB {
            if let Some(log) = self.log.and_then(|id| table.get(id)).filter(|log| log.damage.is_none())
                && let Read::Disk(read) = Read::plan(disk, log, self.unread.start, self.unread.end, max_bytes)
            {
                return Some(read);
            }
            self.unread = Default::default();
            self.logs_left = self.logs_left.checked_sub(1)?;
            self.index = self.index.wrapping_sub(1).min(table.len().saturating_sub(1));
            if let Some((id, log)) = table.nth(self.index) {
                (self.log, self.unread) = (Some(id), log.start..log.end);
            }
        }
        allowance.pay(0);
        None
    }

    /// Returns the damage that the read found.
    pub fn on_read(
        &mut self,
        Scrubbed { read, bytes, result }: Scrubbed,
        allowance: &Allowance,
    ) -> Option<(PartitionId, Damage)> {
        allowance.pay(bytes);
        let id = self.log.filter(|_| !read.is_stale())?;
        let unread = &mut self.unread;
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
        Some((id, damage))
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

fn is_bad_sector(error: &ReadError) -> bool {
    matches!(error, ReadError::Io(Error::Io { cause, .. }) if Errno::from_io_error(cause) == Some(Errno::IO))
}
