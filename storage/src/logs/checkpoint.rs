//! Checkpoints: the state of every log at one moment, with all its batches synced in segments.
//!
//! They are the entries of an [`EntryLog`], and each lists only the logs that changed. Now and then one
//! lists them all, and those before it are dropped. A file is removed only after a checkpoint without it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message;

use super::capture::Part;
use super::disk::Disk;
use super::journal::Resume;
use super::state::stored::{Folded, StoredLog};
use super::versioned;
use crate::error::Context;
use crate::{EntryLog, Error};

/// The least that a stored producer takes.
const MIN_PRODUCER_BYTES: u64 = 16;

#[derive(Clone, Message)]
pub struct Checkpoint {
    /// It holds every change up to this one, and none after it.
    #[prost(uint64, tag = "1")]
    pub sequence: u64,
    /// No file that it lists has a higher one.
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
    /// The journal after it may hold cuts, and its logs may omit producers.
    #[prost(bool, tag = "8")]
    pub is_version_2: bool,
    /// It accounts for every file up to this serial. Release 0.1.0 did not store it, and meant `last_serial`.
    #[prost(uint64, optional, tag = "9")]
    pub last_settled_serial: Option<u64>,
}

/// Folds the entries into one complete checkpoint. `None` if there are none.
pub fn load(entries: &EntryLog, dir: &Path) -> Result<Option<Checkpoint>, Error> {
    let (mut logs, mut last, mut complete) = (BTreeMap::<_, Folded>::new(), None, false);
    let mut next = entries.first_index();
    while next < entries.next_index() {
        for entry in entries.read(next..u64::MAX, 1 << 20)? {
            let mut checkpoint: Checkpoint = versioned::decode(&entry, dir)?;
            if checkpoint.complete {
                logs.clear();
                complete = true;
            }
            std::mem::take(&mut checkpoint.logs)
                .into_iter()
                .for_each(|log| logs.entry(log.id()).or_default().add(log));
            last = Some(checkpoint);
            next += 1;
        }
    }
    if last.is_some() && !complete {
        return Err(Error::damaged(dir, "its oldest file is missing"));
    }
    let logs = logs.into_values().filter_map(|log| log.finish().transpose()).collect::<Result<_, _>>();
    let logs = logs.map_err(|cause| Error::damaged(dir, cause.to_string()))?;
    Ok(last.map(|last| Checkpoint { logs, complete, ..last }))
}

#[derive(Debug)]
pub struct Checkpoints {
    entries: EntryLog,
    file_bytes: u64,
    complete_bytes: u64,
}

impl Checkpoints {
    pub const DIR: &str = "checkpoints";

    pub fn open(disk: &Disk, file_bytes: u64, complete_bytes: u64) -> Result<Checkpoints, Error> {
        let entries = EntryLog::open(disk.fs.clone(), disk.root.join(Self::DIR), file_bytes)?;
        Ok(Checkpoints { entries, file_bytes, complete_bytes })
    }

    /// Removes the oldest first, so that what a crash leaves is never taken for an earlier state.
    pub fn erase(disk: &Disk) -> Result<(), Error> {
        let dir = disk.root.join(Self::DIR);
        for name in disk.fs.list(&dir).optional("list", &dir)?.unwrap_or_default() {
            disk.fs.remove(&dir.join(name)).and_then(|()| disk.fs.sync_dir(&dir)).context("empty", &dir)?;
        }
        Ok(())
    }

    /// The logs in `checkpoint` have so many `producers`, listed or not.
    pub fn save(&mut self, disk: &Disk, checkpoint: Checkpoint, producers: usize) -> Result<(), Error> {
        self.append(checkpoint)?;
        // Folding takes much memory, and frees nothing while the entries grow only by new producers.
        let live_bytes = self.complete_bytes.max(producers as u64 * MIN_PRODUCER_BYTES);
        if self.entries.size() > 3 * (live_bytes + self.file_bytes)
            && let Some(complete) = load(&self.entries, &disk.root.join(Self::DIR))?
        {
            self.complete_bytes = complete.encoded_len() as u64;
            self.append(complete)?;
            self.entries.drop_before(self.entries.next_index() - 1)?;
        }
        Ok(())
    }

    fn append(&mut self, checkpoint: Checkpoint) -> Result<(), Error> {
        self.entries.append([versioned::encode(&checkpoint)])?;
        self.entries.sync()
    }
}

/// The last step of a checkpoint, once every shard has written its batches and handed in its logs.
#[derive(Debug)]
pub struct CheckpointJob {
    pub checkpoints: Arc<Mutex<Checkpoints>>,
    pub parts: Vec<Part>,
    /// All but its logs.
    pub checkpoint: Checkpoint,
}

impl CheckpointJob {
    pub fn run(self, disk: &Disk) -> Result<(), Error> {
        let (mut checkpoint, mut segments, mut tails) = (self.checkpoint, Vec::new(), Vec::new());
        let producers = self.parts.iter().map(|part| part.producers).sum();
        for part in self.parts {
            checkpoint.logs.extend(part.logs);
            segments.extend(part.segments);
            tails.extend(part.tails);
        }
        disk.sync_segments(&segments)?;
        disk.keep_tails(&tails)?;
        self.checkpoints.lock().save(disk, checkpoint, producers)?;
        segments.iter().for_each(|segment| disk.release(&segment.file, segment.size));
        // Logs that stay busy open their files again; the others are idle, and hold none.
        disk.close_files();
        Ok(())
    }
}

/// Every start writes a checkpoint first, so this is also the version of the journal and of the segments.
impl versioned::Versioned for Checkpoint {
    const VERSION: u32 = 2;

    fn version(&self) -> u32 {
        if self.is_version_2 { 2 } else { 1 }
    }
}
