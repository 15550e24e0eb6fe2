//! The files of the Raft log, and the thread that writes them.
//!
//! Entries are in one log, and the vote and the marks in another, whose last item counts. That way a
//! vote costs one sync, which keeps elections short on a slow disk. The thread takes all queued
//! changes at once and syncs once for them. After a failure it writes nothing more.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, mpsc};

use openraft::LogIdOptionExt;
use openraft::storage::IOFlushed;
use prost::Message;
use raftline_proto::{Error, internal as wire};
use raftline_storage::{EntryLog, Fs};

use super::slow_disk::Pace;
use super::types::{FORMAT, LogId, RaftEntry, Types, Vote, Wire, check_format, malformed};
use super::{LOG_DIR, STATE_DIR};
use crate::fault::{Faults, fatal};

const ENTRY_SEGMENT_BYTES: u64 = 8 << 20;
const STATE_SEGMENT_BYTES: u64 = 256 << 10;

#[derive(Clone, Default)]
pub struct State {
    pub vote: Option<Vote>,
    pub committed: Option<LogId>,
    pub purged: Option<LogId>,
}

pub enum Change {
    Append(Vec<RaftEntry>),
    TruncateFrom(u64),
    State(State),
    Purge(State),
    Close,
}

pub struct Job {
    pub change: Change,
    /// Called once the change is durable.
    pub done: Option<IOFlushed<Types>>,
}

pub struct Disk {
    entries: EntryLog,
    states: EntryLog,
}

impl Disk {
    pub fn open(fs: &Arc<dyn Fs>, dir: &Path) -> Result<(Disk, State, BTreeMap<u64, RaftEntry>), Error> {
        let unreadable = |error: Error| error.context(format!("cannot read {dir:?}"));
        let states = EntryLog::open(fs.clone(), dir.join(STATE_DIR), STATE_SEGMENT_BYTES).map_err(fatal)?;
        let last =
            states.read(states.next_index().saturating_sub(1)..states.next_index(), 0).map_err(fatal)?;
        let state = last.into_iter().next().map_or(Ok(State::default()), decode_state).map_err(unreadable)?;
        let log = EntryLog::open(fs.clone(), dir.join(LOG_DIR), ENTRY_SEGMENT_BYTES).map_err(fatal)?;
        let mut entries = BTreeMap::new();
        for bytes in log.read(state.purged.next_index()..log.next_index(), usize::MAX).map_err(fatal)? {
            let entry = wire::RaftEntry::decode(bytes).map_err(malformed).and_then(RaftEntry::from_wire);
            let entry = entry.map_err(unreadable)?;
            entries.insert(entry.log_id.index, entry);
        }
        let mut disk = Disk { entries: log, states };
        disk.drop_purged(&state).map_err(fatal)?;
        Ok((disk, state, entries))
    }

    pub fn spawn(self, pace: Pace, faults: Faults) -> Result<mpsc::Sender<Job>, Error> {
        let (sender, jobs) = mpsc::channel();
        let thread = std::thread::Builder::new().name("raft-log".into());
        thread.spawn(move || self.work(&jobs, &pace, &faults)).map_err(fatal)?;
        Ok(sender)
    }

    fn work(mut self, jobs: &mpsc::Receiver<Job>, pace: &Pace, faults: &Faults) {
        while let Ok(first) = jobs.recv() {
            let batch: Vec<_> = std::iter::once(first).chain(jobs.try_iter()).collect();
            let outcome = pace.time(|| self.write(&batch)).map_err(|error| faults.report(fatal(error)));
            let closing = batch.iter().any(|job| matches!(job.change, Change::Close));
            for done in batch.into_iter().filter_map(|job| job.done) {
                done.io_completed(outcome.clone().map_err(io::Error::other));
            }
            if closing || outcome.is_err() {
                return;
            }
        }
    }

    fn write(&mut self, batch: &[Job]) -> Result<(), raftline_storage::Error> {
        let (mut latest, mut awaited) = (None, false);
        for Job { change, done } in batch {
            match change {
                Change::Append(entries) => self.append(entries)?,
                Change::TruncateFrom(index) => self.entries.truncate_from(*index)?,
                Change::State(state) => (latest, awaited) = (Some(state), awaited || done.is_some()),
                Change::Purge(state) => {
                    self.write_state(state, true)?;
                    self.drop_purged(state)?;
                    (latest, awaited) = (None, false);
                }
                Change::Close => {}
            }
        }
        match latest {
            Some(state) => self.write_state(state, awaited),
            None => self.entries.sync(),
        }
    }

    fn append(&mut self, entries: &[RaftEntry]) -> Result<(), raftline_storage::Error> {
        let Some(first) = entries.first().map(|entry| entry.log_id.index) else { return Ok(()) };
        if first < self.entries.next_index() {
            self.entries.truncate_from(first)?;
        } else if first > self.entries.next_index() {
            // Raft skips only entries that a snapshot has replaced.
            self.entries.reset(first)?;
        }
        self.entries.append(entries.iter().map(|entry| entry.to_wire().encode_to_vec()))
    }

    fn write_state(&mut self, state: &State, sync: bool) -> Result<(), raftline_storage::Error> {
        // The committed mark must never reach the disk before the entry that it names.
        self.entries.sync()?;
        let stored = wire::RaftState {
            format: FORMAT,
            vote: state.vote.as_ref().map(Wire::to_wire),
            committed: state.committed.as_ref().map(Wire::to_wire),
            purged: state.purged.as_ref().map(Wire::to_wire),
        };
        self.states.append([stored.encode_to_vec()])?;
        if sync || self.states.segments().count() > 1 {
            self.states.sync()?;
            self.states.drop_before(self.states.next_index() - 1)?;
        }
        Ok(())
    }

    fn drop_purged(&mut self, state: &State) -> Result<(), raftline_storage::Error> {
        let kept = state.purged.next_index();
        if kept > self.entries.next_index() {
            self.entries.reset(kept)
        } else {
            self.entries.drop_before(kept)
        }
    }
}

fn decode_state(bytes: bytes::Bytes) -> Result<State, Error> {
    let stored = wire::RaftState::decode(bytes).map_err(malformed)?;
    check_format(stored.format)?;
    Ok(State {
        vote: Vote::optional(stored.vote)?,
        committed: LogId::optional(stored.committed)?,
        purged: LogId::optional(stored.purged)?,
    })
}
