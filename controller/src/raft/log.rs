//! The Raft log and vote, as openraft sees them.
//!
//! Snapshots keep the log short, so all of it is held in memory and reads never wait. Changes go to
//! the [`Disk`] thread in order, and count once it has synced them.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use raftline_proto::Error;
use raftline_storage::Fs;

use super::disk::{Change, Disk, Job, State};
use super::slow_disk::Pace;
use super::types::{LogId, RaftEntry, Types, Vote};
use crate::fault::Faults;

/// Bounds one message of replication, so that a follower that is catching up still hears heartbeats.
const BATCH_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Log {
    memory: Arc<Mutex<Memory>>,
    /// Its length is bounded by openraft, which waits for what it has written.
    jobs: mpsc::Sender<Job>,
    pace: Pace,
}

struct Memory {
    state: State,
    entries: BTreeMap<u64, RaftEntry>,
    vote_save_time: Duration,
}

impl Log {
    /// Blocks.
    pub fn open(fs: &Arc<dyn Fs>, dir: &Path, faults: Faults) -> Result<Log, Error> {
        let (disk, state, entries) = Disk::open(fs, dir)?;
        let memory = Memory { state, entries, vote_save_time: Duration::ZERO };
        let pace = Pace::default();
        Ok(Log { memory: Arc::new(Mutex::new(memory)), jobs: disk.spawn(pace.clone(), faults)?, pace })
    }

    pub fn pace(&self) -> &Pace {
        &self.pace
    }

    /// Whether this node has never voted, and holds no entry.
    pub fn is_blank(&self) -> bool {
        let Memory { state, entries, .. } = &*self.memory.lock();
        state.vote.is_none() && state.purged.is_none() && entries.is_empty()
    }

    /// How long the latest vote took to become durable.
    pub fn vote_save_time(&self) -> Duration {
        self.memory.lock().vote_save_time
    }

    /// Once this returns, the files are not touched again.
    pub async fn close(&self) {
        // An error means that the thread has ended already.
        let _ = self.write(Change::Close).await;
    }

    async fn write(&self, change: Change) -> io::Result<()> {
        let (done, synced) = Types::oneshot();
        self.submit(change, Some(IOFlushed::signal(done)))?;
        synced.await.map_err(|_| closed())?
    }

    fn submit(&self, change: Change, done: Option<IOFlushed<Types>>) -> io::Result<()> {
        self.jobs.send(Job { change, done }).map_err(|_| closed())
    }

    fn update(&self, change: impl FnOnce(&mut State)) -> Change {
        let state = &mut self.memory.lock().state;
        change(state);
        Change::State(state.clone())
    }
}

fn closed() -> io::Error {
    io::Error::other("the Raft log is closed")
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<RaftEntry>> {
        let from = (range.start_bound().cloned(), std::ops::Bound::Unbounded);
        let memory = self.memory.lock();
        let wanted = memory.entries.range(from).take_while(|(index, _)| range.contains(*index));
        Ok(wanted.map(|(_, entry)| entry.clone()).collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<RaftEntry>> {
        let mut entries = self.try_get_log_entries(start..end).await?;
        let mut bytes = 0;
        entries.retain(|entry| {
            let fits = bytes < BATCH_BYTES;
            if let EntryPayload::Normal(proposal) = &entry.payload {
                bytes += proposal.0.len();
            }
            fits
        });
        Ok(entries)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.memory.lock().state.vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Log;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let Memory { state, entries, .. } = &*self.memory.lock();
        let last_log_id = entries.values().next_back().map(|entry| entry.log_id).or(state.purged);
        Ok(LogState { last_purged_log_id: state.purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Log {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let started = Instant::now();
        self.write(self.update(|state| state.vote = Some(*vote))).await?;
        self.memory.lock().vote_save_time = started.elapsed();
        Ok(())
    }

    /// Not synced: if it is lost, the next leader says again how far the log is committed.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.submit(self.update(|state| state.committed = committed), None)
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.memory.lock().state.committed)
    }

    async fn append<I>(&mut self, entries: I, done: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = RaftEntry> + Send,
    {
        let entries: Vec<_> = entries.into_iter().collect();
        self.memory.lock().entries.extend(entries.iter().map(|entry| (entry.log_id.index, entry.clone())));
        self.submit(Change::Append(entries), Some(done))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.memory.lock().entries.split_off(&last.next_index());
        self.write(Change::TruncateFrom(last.next_index())).await
    }

    /// Does not wait for the disk: a snapshot that covers these entries is durable already, and later
    /// changes queue behind this one.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let Memory { state, entries, .. } = &mut *self.memory.lock();
        *entries = entries.split_off(&(last.index + 1));
        state.purged = Some(last);
        self.submit(Change::Purge(state.clone()), None)
    }
}
