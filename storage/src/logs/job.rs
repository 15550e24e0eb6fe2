//! Jobs: all the disk work that [`Logs`](super::Logs) needs done, in a form that holds no reference to it.

use std::sync::Arc;

use raftline_proto::PartitionId;

use super::checkpoint::{CheckpointJob, Checkpointed};
use super::compaction::{Pass, Passed};
use super::disk::Disk;
use super::journal::files::Round;
use super::read::DiskRead;
use super::scrub::{self, Scrubbed};
use super::state::{Unsynced, Write};
use super::upkeep::{UpkeepDone, UpkeepJob};
use crate::Error;

/// Each lane runs one job at a time. Kinds of work that must not wait for each other have their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    /// Writes and syncs a round of the journal.
    Journal,
    /// Writes batches to their segments, and never syncs.
    Write,
    /// Syncs the segments of bulk appends.
    Sync,
    Checkpoint,
    /// Prepares journal files, removes segments and measures the free space.
    Upkeep,
    Compaction,
    /// Reads old batches to find damage, and so may hang on a failing disk.
    Scrub,
}

impl Lane {
    pub const ALL: [Lane; 7] = [
        Lane::Journal,
        Lane::Write,
        Lane::Sync,
        Lane::Checkpoint,
        Lane::Upkeep,
        Lane::Compaction,
        Lane::Scrub,
    ];
}

#[derive(Debug)]
pub struct Job {
    pub(super) disk: Arc<Disk>,
    pub(super) lane: Lane,
    pub(super) work: Work,
}

/// What a job did, for [`Logs::finish`](super::Logs::finish).
#[derive(Debug)]
pub struct Done {
    pub(super) lane: Lane,
    pub(super) outcome: Outcome,
}

#[derive(Debug)]
pub(super) enum Work {
    /// The round makes the changes up to `sequence` durable, and `logs` wait for it.
    Journal {
        round: Round,
        sequence: u64,
        logs: Vec<PartitionId>,
    },
    Write(Vec<Write>),
    Sync(Vec<Unsynced>),
    Checkpoint(CheckpointJob),
    Upkeep(UpkeepJob),
    Compaction(Option<Box<Pass>>),
    Scrub(Option<DiskRead>),
}

#[derive(Debug)]
pub(super) enum Outcome {
    Journaled {
        sequence: u64,
        logs: Vec<PartitionId>,
    },
    /// The last change of each log that was written.
    Written(Vec<(PartitionId, u64)>),
    Synced(Vec<Unsynced>),
    Checkpointed(Checkpointed),
    Upkeep(UpkeepDone),
    Compacted(Option<Passed>),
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
            Work::Journal { round, sequence, logs } => {
                round.write()?;
                Outcome::Journaled { sequence, logs }
            }
            Work::Write(writes) => {
                disk.write(&writes)?;
                let by_log = writes.chunk_by(|a, b| a.file.partition == b.file.partition);
                let last = by_log.filter_map(<[Write]>::last);
                Outcome::Written(last.map(|write| (write.file.partition, write.sequence)).collect())
            }
            Work::Sync(files) => {
                disk.sync(&files.iter().map(|unsynced| &*unsynced.file).collect::<Vec<_>>())?;
                files.iter().for_each(|synced| disk.release(&synced.file, synced.size));
                Outcome::Synced(files)
            }
            Work::Checkpoint(job) => Outcome::Checkpointed(job.run(disk)?),
            Work::Upkeep(job) => Outcome::Upkeep(job.run(disk)?),
            Work::Compaction(pass) => Outcome::Compacted(pass.map(|pass| pass.run(disk)).transpose()?),
            Work::Scrub(read) => Outcome::Scrubbed(read.map(scrub::run)),
        })
    }
}
