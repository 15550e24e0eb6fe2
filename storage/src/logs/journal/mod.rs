//! The journal: one file, and one sync per round, for the changes of all partitions.
//!
//! This part is memory only. It queues ops, and decides which file the next round goes to. A round never
//! waits for a file: until the next one is ready, the current one grows.

pub(super) mod files;
mod op;

use std::path::PathBuf;

use bytes::Bytes;
use raftline_proto::SegmentedBuf;

use self::files::{JournalFile, Prepare, Round};
pub(super) use self::op::{Change, Head, Op};

/// Obsolete files beyond these are removed rather than kept for recycling.
const MAX_OBSOLETE_FILES: usize = 6;

/// Where the next round goes, and so where recovery starts to read.
#[derive(Clone, Copy, prost::Message)]
pub struct Resume {
    /// Zero if there is no journal to read.
    #[prost(uint64, tag = "1")]
    pub generation: u64,
    #[prost(uint64, tag = "2")]
    pub position: u64,
    #[prost(uint64, tag = "3")]
    pub round: u64,
    /// Goes into every round's checksum, so that no record's contents can pass for a round.
    #[prost(fixed64, tag = "4")]
    pub salt: u64,
}

#[derive(Debug)]
pub struct Journal {
    dir: PathBuf,
    current: JournalFile,
    spare: Option<JournalFile>,
    next: Resume,
    /// The generations before the current one that still have a file, rising.
    older: Vec<u64>,
    /// The generation in which the last checkpoint resumes.
    needed_from: u64,
    /// Encoded ops.
    queue: Vec<Bytes>,
    is_due: bool,
    /// The last round has ops, and no round after it vouches that it was synced.
    is_open_ended: bool,
    round_at_last_tick: u64,
    /// All that was written in this run.
    pub bytes: u64,
}

impl Journal {
    pub fn new(dir: PathBuf, current: JournalFile, older: Vec<u64>, salt: u64) -> Journal {
        Journal {
            dir,
            next: Resume { generation: current.generation, position: 0, round: 0, salt },
            current,
            spare: None,
            older,
            needed_from: 0,
            queue: Vec::new(),
            is_due: false,
            is_open_ended: false,
            round_at_last_tick: 0,
            bytes: 0,
        }
    }

    pub fn push(&mut self, ops: SegmentedBuf) {
        self.is_due = true;
        self.queue.extend(ops.into_pieces());
    }

    /// Once the journal falls quiet, one more round tells damage to the last from a torn write.
    pub fn tick(&mut self) {
        let is_quiet = std::mem::replace(&mut self.round_at_last_tick, self.next.round) == self.next.round;
        self.is_due |= is_quiet && self.is_open_ended;
    }

    /// Asks for a round, even with no ops.
    pub fn prompt(&mut self) {
        self.is_due = true;
    }

    pub fn is_due(&self) -> bool {
        self.is_due
    }

    /// Makes a round of all queued ops.
    pub fn take_round(&mut self) -> Round {
        let body = std::mem::take(&mut self.queue);
        let Resume { position, round: number, salt, .. } = self.next;
        (self.is_due, self.is_open_ended) = (false, !body.is_empty());
        let mut round = Round { file: self.current.clone(), salt, position, number, body };
        let room = round.room();
        if let Some(spare) = self.spare.take_if(|_| position + room > self.current.capacity) {
            self.older.push(std::mem::replace(&mut self.current, spare).generation);
            (round.file, round.position) = (self.current.clone(), 0);
        }
        self.next = Resume {
            generation: self.current.generation,
            position: round.position + room,
            round: number + 1,
            salt,
        };
        self.bytes += room;
        round
    }

    pub fn resume(&self) -> Resume {
        self.next
    }

    pub fn on_checkpoint(&mut self, resume: Resume) {
        self.needed_from = resume.generation;
    }

    pub fn wants_spare(&self) -> bool {
        self.spare.is_none() && self.next.position > self.current.capacity / 4
    }

    pub fn prepare_spare(&mut self, max_capacity: u64) -> Prepare {
        let obsolete = self.older.partition_point(|&generation| generation < self.needed_from);
        let taken = obsolete.saturating_sub(MAX_OBSOLETE_FILES).max(obsolete.min(1));
        Prepare {
            dir: self.dir.clone(),
            generation: self.current.generation + 1,
            capacity: (self.current.capacity * 4).min(max_capacity),
            obsolete: self.older.drain(..taken).collect(),
        }
    }

    pub fn on_spare(&mut self, spare: JournalFile) {
        self.spare = Some(spare);
    }
}
