//! Refuses a directory that a newer release has written to, before any file is opened for writing.
//!
//! The Raft log and the history are opened side by side, and opening repairs what a crash left. So
//! neither can be relied on to refuse in time for the other. What was written last is the newest.

use std::path::Path;

use prost::Message;
use raftline_storage::{DataDir, EntryLog, Error, whole_file};

use crate::{history, raft};

/// How every stored entry begins.
#[derive(Message)]
struct Versioned {
    #[prost(uint32, tag = "1")]
    format: u32,
}

/// Blocks. Any other fault of a file is left to its reader.
pub fn check(dir: &DataDir) -> Result<(), Error> {
    let (fs, raft_dir) = (&**dir.fs(), dir.path().join(raft::DIRECTORY));
    let check_log = |path: &Path, supported| {
        let last = EntryLog::peek_last(fs, path)?.and_then(|entry| Versioned::decode(entry).ok());
        Error::check_version(path, last.unwrap_or_default().format, supported)
    };
    let outcomes = [
        whole_file::read(fs, &raft_dir.join(raft::SNAPSHOT_FILE), raft::FORMAT).map(drop),
        check_log(&raft_dir.join(raft::STATE_DIR), raft::FORMAT),
        check_log(&raft_dir.join(raft::LOG_DIR), raft::FORMAT),
        check_log(&dir.path().join(history::DIR), history::FORMAT),
    ];
    outcomes.into_iter().find(|outcome| matches!(outcome, Err(Error::NewerFormat { .. }))).unwrap_or(Ok(()))
}
