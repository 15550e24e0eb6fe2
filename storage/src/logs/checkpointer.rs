//! When a checkpoint is due, and how far the running one is.
//!
//! A checkpoint stops no shard. It picks a sequence number well above any in use. Each shard then makes its cut at a
//! moment of its own, and numbers its later changes from there on. So the one number still tells recovery which ops
//! of the journal the checkpoint holds, whatever the number of shards.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use raftline_proto::{Now, ShardSet};

use super::capture::Part;
use super::checkpoint::{Checkpoint, CheckpointJob, Checkpoints};
use super::disk::Garbage;
use super::journal::{Journal, Resume};
use super::options::Options;

/// More changes than a shard can make between two of its reports to the store.
const SEQUENCE_HEADROOM: u64 = 1 << 24;
/// How long files that left their logs wait for the checkpoint that frees them.
const GARBAGE_DELAY: Duration = Duration::from_secs(1);
/// Callers push back once the journal holds this many checkpoints' worth, which bounds its size.
const MAX_CHECKPOINTS_BEHIND: u64 = 8;

#[derive(Debug)]
pub struct Checkpointer {
    checkpoints: Arc<Mutex<Checkpoints>>,
    /// There is no checkpoint yet, so the next lists every log.
    is_first: bool,
    is_due: bool,
    /// What has happened since the last checkpoint began.
    pub since_last: Changes,
    /// When a tick first saw any of that.
    dirty_since: Option<Duration>,
    /// The journal's bytes when the last checkpoint began, and when the last finished one did.
    journal_at_begun: u64,
    journal_at_finished: u64,
    running: Option<Running>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub appended: u64,
    pub has_logs: bool,
    pub has_garbage: bool,
}

#[derive(Debug)]
struct Running {
    checkpoint: Checkpoint,
    /// The shards that have more parts to hand in.
    awaited: ShardSet,
    parts: Vec<Part>,
    frees: Vec<Garbage>,
}

impl Checkpointer {
    pub fn new(checkpoints: Checkpoints, is_first: bool) -> Checkpointer {
        Checkpointer {
            checkpoints: Arc::new(Mutex::new(checkpoints)),
            is_first,
            is_due: false,
            since_last: Changes::default(),
            dirty_since: None,
            journal_at_begun: 0,
            journal_at_finished: 0,
            running: None,
        }
    }

    pub fn request(&mut self) {
        self.is_due = true;
    }

    pub fn tick(&mut self, options: &Options, now: Now) {
        let Changes { has_logs, has_garbage, .. } = self.since_last;
        if has_logs || has_garbage {
            let waited = now.since(*self.dirty_since.get_or_insert(now.uptime));
            self.is_due |= waited >= options.checkpoint_interval || (waited >= GARBAGE_DELAY && has_garbage);
        }
    }

    pub fn is_far_behind(&self, journal: &Journal, options: &Options) -> bool {
        (journal.bytes - self.journal_at_finished) / MAX_CHECKPOINTS_BEHIND > options.checkpoint_journal_bytes
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn should_begin(&self, journal: &Journal, options: &Options) -> bool {
        let is_due = self.is_due
            || self.since_last.appended > options.checkpoint_log_bytes
            || journal.bytes - self.journal_at_begun > options.checkpoint_journal_bytes;
        is_due && !self.is_running()
    }

    /// `sequence` is the highest that any shard has reported. Returns the number at which the shards must cut.
    pub fn begin(&mut self, journal: &Journal, sequence: u64, last_serial: u64, shards: usize) -> u64 {
        (self.is_due, self.dirty_since, self.since_last) = (false, None, Changes::default());
        self.journal_at_begun = journal.bytes;
        let checkpoint = Checkpoint {
            sequence: sequence + SEQUENCE_HEADROOM,
            journal: journal.resume(),
            complete: std::mem::take(&mut self.is_first),
            last_settled_serial: Some(last_serial),
            ..Checkpoint::default()
        };
        let running =
            Running { checkpoint, awaited: ShardSet::all(shards), parts: Vec::new(), frees: Vec::new() };
        self.running.insert(running).checkpoint.sequence
    }

    pub fn on_cut(&mut self, frees: Vec<Garbage>) {
        self.running().frees.extend(frees);
    }

    pub fn on_part(&mut self, shard: usize, part: Part, is_last: bool) {
        let running = self.running();
        running.parts.push(part);
        if is_last {
            running.awaited.remove(shard);
        }
    }

    pub fn has_job(&self) -> bool {
        self.running.as_ref().is_some_and(|running| running.awaited.is_empty())
    }

    /// The caller completes the job's checkpoint.
    pub fn take_job(&mut self) -> CheckpointJob {
        let checkpoints = self.checkpoints.clone();
        let Running { checkpoint, parts, .. } = self.running();
        CheckpointJob { checkpoints, parts: std::mem::take(parts), checkpoint: checkpoint.clone() }
    }

    /// Returns the checkpoint's sequence number, its place in the journal, and the files that none needs any more.
    pub fn on_done(&mut self) -> (u64, Resume, Vec<Garbage>) {
        let Running { checkpoint, frees, .. } = self.running.take().expect("a checkpoint is running");
        self.journal_at_finished = self.journal_at_begun;
        (checkpoint.sequence, checkpoint.journal, frees)
    }

    fn running(&mut self) -> &mut Running {
        self.running.as_mut().expect("a checkpoint is running")
    }
}
