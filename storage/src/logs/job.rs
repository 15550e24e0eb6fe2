//! Jobs: all the disk work that the store and the shards need done, in a form that holds no reference to them.

use std::sync::Arc;

use raftline_proto::PartitionId;

use super::capture::{Capture, Part};
use super::checkpoint::CheckpointJob;
use super::compaction::{Pass, Passed};
use super::disk::Disk;
use super::filing::Filing;
use super::journal::files::Round;
use super::read::DiskRead;
use super::schedule::SyncJob;
use super::scrub::{self, Scrubbed};
use super::state::{Unsynced, Write};
use super::upkeep::{UpkeepDone, UpkeepJob};
use crate::Error;

/// Kinds of work that must not wait for each other. Each lane but `Sync` runs one job at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    /// Writes and syncs a round of the journal.
    Journal,
    /// Writes batches to their segments, and never syncs.
    Write,
    /// Writes and syncs the segments of bulk appends, several logs at a time.
    Sync,
    /// Writes the batches of a shard's changed logs for a checkpoint, and encodes their state.
    Capture,
    /// Syncs what the shards have captured, and stores it.
    Checkpoint,
    /// Prepares journal files, removes segments and measures the free space.
    Upkeep,
    /// Compacts a log, or moves its aborted transactions to files.
    Compaction,
    /// Reads old batches to find damage, and so may hang on a failing disk.
    Scrub,
}

impl Lane {
    pub const OF_STORE: [Lane; 3] = [Lane::Journal, Lane::Checkpoint, Lane::Upkeep];
    /// Each shard has these to itself.
    pub const OF_SHARD: [Lane; 5] = [Lane::Write, Lane::Sync, Lane::Capture, Lane::Compaction, Lane::Scrub];

    pub fn bit(self) -> u8 {
        1 << self as u8
    }
}

#[derive(Debug)]
pub struct Job {
    pub(super) disk: Arc<Disk>,
    pub(super) lane: Lane,
    pub(super) work: Work,
}

/// What a job did, for the store or the shard that gave it out.
#[derive(Debug)]
pub struct Done {
    pub(super) lane: Lane,
    pub(super) outcome: Outcome,
}

#[derive(Debug)]
pub(super) enum Work {
    /// The round makes the changes of these shards durable, up to these numbers.
    Journal {
        round: Round,
        sequences: Vec<(usize, u64)>,
    },
    Write([Vec<Write>; 2]),
    Sync(Option<SyncJob>),
    Capture {
        capture: Capture,
        is_last: bool,
    },
    Checkpoint(CheckpointJob),
    Upkeep(UpkeepJob),
    Compaction(Option<Box<Pass>>),
    Filing(Box<Filing>),
    Scrub(Option<DiskRead>),
}

#[derive(Debug)]
pub(super) enum Outcome {
    Journaled(Vec<(usize, u64)>),
    /// The last change of each log that was written.
    Written(Vec<(PartitionId, u64)>),
    Synced(Option<(PartitionId, Vec<Unsynced>)>),
    Captured {
        part: Part,
        is_last: bool,
    },
    Checkpointed,
    Upkeep(UpkeepDone),
    Compacted(Option<Passed>),
    Filed(Option<Filing>),
    Scrubbed(Option<Scrubbed>),
}

impl Job {
    /// Blocks. An error must stop the node: the job cannot be retried, and every later one fails too.
    pub fn run(self) -> Result<Done, Error> {
        let Job { disk, lane, work } = self;
        if let Some(why) = disk.failure.get() {
            return Err(Error::Refused { path: disk.root.clone(), why: why.clone() });
        }
        let outcome =
            work.run(&disk).inspect_err(|error| _ = disk.failure.set(error.as_earlier_failure()))?;
        Ok(Done { lane, outcome })
    }
}

impl Work {
    fn run(self, disk: &Disk) -> Result<Outcome, Error> {
        Ok(match self {
            Work::Journal { round, sequences } => {
                round.write()?;
                Outcome::Journaled(sequences)
            }
            Work::Write([mut writes, lazy]) => {
                disk.write(&writes)?;
                disk.write_behind(&lazy)?;
                writes.extend(lazy);
                let by_log = writes.chunk_by(|a, b| a.file.partition == b.file.partition);
                let last = by_log.filter_map(<[Write]>::last);
                Outcome::Written(last.map(|write| (write.file.partition, write.sequence)).collect())
            }
            Work::Sync(None) => Outcome::Synced(None),
            Work::Sync(Some(SyncJob { id, writes, files })) => {
                disk.write_to_sync(&writes)?;
                disk.sync(&files.iter().map(|unsynced| &*unsynced.file).collect::<Vec<_>>())?;
                files.iter().for_each(|synced| disk.release(&synced.file, synced.size));
                Outcome::Synced(Some((id, files)))
            }
            Work::Capture { capture, is_last } => Outcome::Captured { part: capture.run(disk)?, is_last },
            Work::Checkpoint(job) => job.run(disk).map(|()| Outcome::Checkpointed)?,
            Work::Upkeep(job) => Outcome::Upkeep(job.run(disk)?),
            Work::Compaction(pass) => Outcome::Compacted(pass.map(|pass| pass.run(disk)).transpose()?),
            Work::Filing(filing) => Outcome::Filed(filing.run(disk)?),
            Work::Scrub(read) => Outcome::Scrubbed(read.map(scrub::run)),
        })
    }
}
