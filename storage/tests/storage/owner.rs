//! Does for the store and its shards what a broker does, on one thread.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use raftline_proto::batch::Batch;
use raftline_proto::{Now, Offset, PartitionId};
use raftline_storage::{Compaction, Damage, Error, Fs, Lane, LogConfig, LogShard, Options, Read, TimeSearch};

pub struct Logs(raftline_storage::Logs);

/// With its shard, or `None` if it is the store's.
pub struct Job(Option<usize>, raftline_storage::Job);
pub struct Done(Option<usize>, raftline_storage::Done);

impl Job {
    pub fn run(self) -> Result<Done, Error> {
        Ok(Done(self.0, self.1.run()?))
    }
}

pub fn all_lanes() -> [Lane; 8] {
    use Lane::*;
    [Journal, Write, Sync, Capture, Checkpoint, Upkeep, Compaction, Scrub]
}

/// Passes calls on to the shard of their partition.
macro_rules! routed {
    ($($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        pub fn $name(&mut self, id: PartitionId, $($argument: $type),*) $(-> $result)? {
            self.enter(id.shard(self.shards.len()), |shard| shard.$name(id, $($argument),*))
        }
    )*};
}

impl std::ops::Deref for Logs {
    type Target = raftline_storage::Logs;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Logs {
    pub fn open(fs: Arc<dyn Fs>, dir: &Path, options: Options, now: Now) -> Result<Logs, Error> {
        raftline_storage::Logs::open(fs, dir, options, now).map(Logs)
    }

    pub fn rebuild(fs: Arc<dyn Fs>, dir: &Path, options: Options, now: Now) -> Result<Logs, Error> {
        raftline_storage::Logs::rebuild(fs, dir, options, now).map(Logs)
    }

    routed! {
        append(batch: Batch, config: LogConfig, now: Now);
        truncate(end: Offset);
        set_aside_from(offset: Offset);
        restart_at(start: Offset, producers: Bytes) -> Result<(), Error>;
        set_high_watermark(offset: Offset);
        advance_start(start: Offset);
        evict(local_start: Offset);
        delete();
        set_aside();
        split_off(offset: Offset);
        cut_damage();
        accept_gap() -> Option<Damage>;
        mark_damaged(damage: Damage);
        compact(policy: Compaction, now: Now);
        inherit_tombstones_removed_until(until: Offset);
    }

    pub fn read(&self, id: PartitionId, from: Offset, until: Offset, max_bytes: usize) -> Read {
        self.shard(id).read(id, from, until, max_bytes)
    }

    pub fn find_time(&self, id: PartitionId, unix_ms: i64, until: Offset) -> TimeSearch {
        self.shard(id).find_time(id, unix_ms, until)
    }

    pub fn find_newest(&self, id: PartitionId, until: Offset) -> TimeSearch {
        self.shard(id).find_newest(id, until)
    }

    pub fn contains(&self, id: PartitionId) -> bool {
        self.shard(id).contains(id)
    }

    pub fn set_producer_expiry(&mut self, expiry: Duration) {
        self.0.shards.iter_mut().for_each(|shard| shard.set_producer_expiry(expiry));
    }

    pub fn stop_compaction(&mut self) {
        self.0.shards.iter_mut().for_each(LogShard::stop_compaction);
    }

    /// The shards have made their cuts when it returns, unless a checkpoint was running.
    pub fn checkpoint_now(&mut self) {
        self.store.checkpoint_now();
        self.0.shards.iter_mut().for_each(LogShard::report);
    }

    pub fn tick(&mut self, now: Now) {
        self.store.tick(now);
        (0..self.shards.len()).for_each(|shard| while self.enter(shard, |shard| shard.tick(now)) {});
    }

    pub fn has_job(&self, lane: Lane) -> bool {
        self.store.has_job(lane) || self.shards.iter().any(|shard| shard.has_job(lane))
    }

    pub fn take_job(&mut self, lane: Lane) -> Option<Job> {
        let of_store = self.store.take_job(lane).map(|job| Job(None, job));
        of_store.or_else(|| (0..self.shards.len()).find_map(|index| self.take_job_of(index, lane)))
    }

    pub fn take_job_of(&mut self, index: usize, lane: Lane) -> Option<Job> {
        self.0.shards[index].take_job(lane).map(|job| Job(Some(index), job))
    }

    /// Returns the logs that have changed, once every shard has heard of it.
    pub fn finish(&mut self, done: Done, now: Now) -> Vec<PartitionId> {
        let mut changed = self.finish_quietly(done, now);
        while let Some(woken) = Some(self.store.take_woken()).filter(|woken| !woken.is_empty()) {
            woken.for_each(|shard| changed.extend(self.catch_up(shard, now)));
        }
        changed
    }

    /// Leaves the shards that the store wakes for later.
    pub fn finish_quietly(&mut self, Done(shard, done): Done, now: Now) -> Vec<PartitionId> {
        let Some(shard) = shard else {
            self.store.finish(done);
            return Vec::new();
        };
        self.enter(shard, |shard| shard.finish(done, now))
    }

    pub fn catch_up(&mut self, shard: usize, now: Now) -> Vec<PartitionId> {
        let mut moved = Vec::new();
        while self.enter(shard, |shard| shard.catch_up(&mut moved, now)) {}
        moved
    }

    pub fn close(&mut self, now: Now) -> Result<(), Error> {
        self.0.store.close(&mut Vec::from_iter(&mut self.0.shards), now)
    }

    fn enter<R>(&mut self, shard: usize, call: impl FnOnce(&mut LogShard) -> R) -> R {
        let result = call(&mut self.0.shards[shard]);
        self.0.shards[shard].report();
        result
    }
}
