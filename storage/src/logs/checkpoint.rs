//! Checkpoints: the state of every log at one moment, with all its batches synced in segments.
//!
//! They are the entries of an [`EntryLog`], and each lists only the logs that changed. Now and then one
//! lists them all, and those before it are dropped. A file is removed only after a checkpoint without it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message;
use raftline_proto::PartitionId;

use super::disk::Disk;
use super::journal::Resume;
use super::state::stored::StoredLog;
use super::state::{Segment, Write};
use super::versioned;
use crate::error::Context;
use crate::{EntryLog, Error};

#[derive(Clone, Message)]
pub struct Checkpoint {
    /// It holds every change up to this one.
    #[prost(uint64, tag = "1")]
    pub sequence: u64,
    #[prost(uint64, tag = "2")]
    pub last_serial: u64,
    #[prost(message, required, tag = "3")]
    pub journal: Resume,
    /// No change follows.
    #[prost(bool, tag = "4")]
    pub clean: bool,
    /// It lists every log.
    #[prost(bool, tag = "5")]
    pub complete: bool,
    #[prost(message, repeated, tag = "6")]
    pub logs: Vec<StoredLog>,
    /// The serials of files that belong to no log, and must be moved rather than removed.
    #[prost(uint64, repeated, tag = "7")]
    pub set_aside: Vec<u64>,
    /// The journal after it may hold cuts, which makes this version 2.
    #[prost(bool, tag = "8")]
    pub allows_cuts: bool,
}

/// Folds the entries into one complete checkpoint. `None` if there are none.
pub fn load(entries: &EntryLog, dir: &Path) -> Result<Option<Checkpoint>, Error> {
    let (mut logs, mut last, mut complete) = (BTreeMap::new(), None, false);
    let mut next = entries.first_index();
    while next < entries.next_index() {
        for entry in entries.read(next..u64::MAX, 1 << 20)? {
            let mut checkpoint: Checkpoint = versioned::decode(&entry, dir)?;
            if checkpoint.complete {
                logs.clear();
                complete = true;
            }
            logs.extend(checkpoint.logs.drain(..).map(|log| (log.id(), log)));
            last = Some(checkpoint);
            next += 1;
        }
    }
    if last.is_some() && !complete {
        return Err(Error::damaged(dir, "its oldest file is missing"));
    }
    let logs = logs.into_values().filter(|log: &StoredLog| !log.deleted).collect();
    Ok(last.map(|last| Checkpoint { logs, complete, ..last }))
}

#[derive(Debug)]
pub struct Store {
    entries: EntryLog,
    file_bytes: u64,
    complete_bytes: u64,
}

impl Store {
    pub const DIR: &str = "checkpoints";

    pub fn open(disk: &Disk, file_bytes: u64, complete_bytes: u64) -> Result<Store, Error> {
        let entries = EntryLog::open(disk.fs.clone(), disk.root.join(Self::DIR), file_bytes)?;
        Ok(Store { entries, file_bytes, complete_bytes })
    }

    /// Removes the oldest first, so that what a crash leaves is never taken for an earlier state.
    pub fn erase(disk: &Disk) -> Result<(), Error> {
        let dir = disk.root.join(Self::DIR);
        for name in disk.fs.list(&dir).optional("list", &dir)?.unwrap_or_default() {
            disk.fs.remove(&dir.join(name)).and_then(|()| disk.fs.sync_dir(&dir)).context("empty", &dir)?;
        }
        Ok(())
    }

    pub fn save(&mut self, disk: &Disk, checkpoint: &Checkpoint) -> Result<(), Error> {
        self.append(checkpoint)?;
        if self.entries.size() > 3 * (self.complete_bytes + self.file_bytes)
            && let Some(complete) = load(&self.entries, &disk.root.join(Self::DIR))?
        {
            self.complete_bytes = complete.encoded_len() as u64;
            self.append(&complete)?;
            self.entries.drop_before(self.entries.next_index() - 1)?;
        }
        Ok(())
    }

    fn append(&mut self, checkpoint: &Checkpoint) -> Result<(), Error> {
        self.entries.append([versioned::encode(checkpoint)])?;
        self.entries.sync()
    }
}

#[derive(Debug)]
pub struct CheckpointJob {
    pub store: Arc<Mutex<Store>>,
    pub writes: Vec<Write>,
    pub segments: Vec<Segment>,
    pub checkpoint: Checkpoint,
}

#[derive(Debug)]
pub struct Checkpointed {
    pub sequence: u64,
    pub journal: Resume,
    pub logs: Vec<PartitionId>,
}

impl CheckpointJob {
    pub fn run(self, disk: &Disk) -> Result<Checkpointed, Error> {
        disk.write(&self.writes)?;
        drop(self.writes);
        disk.sync_segments(&self.segments)?;
        self.store.lock().save(disk, &self.checkpoint)?;
        self.segments.iter().for_each(|segment| disk.release(&segment.file, segment.size));
        // Logs that stay busy open their files again; the others are idle, and hold none.
        disk.close_files();
        let Checkpoint { sequence, journal, logs, .. } = self.checkpoint;
        Ok(Checkpointed { sequence, journal, logs: logs.iter().map(StoredLog::id).collect() })
    }
}

/// Every start writes a checkpoint first, so this is also the version of the journal and of the segments.
impl versioned::Versioned for Checkpoint {
    const VERSION: u32 = 2;

    fn version(&self) -> u32 {
        if self.allows_cuts { 2 } else { 1 }
    }
}
