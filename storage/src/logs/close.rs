//! Checkpoints that run on the caller's thread: the first of a run, and the last.

use raftline_proto::Now;

use super::job::Lane;
use super::shard::LogShard;
use super::store::{Phase, Store};
use crate::Error;

impl Store {
    /// Blocks until everything is durable, and marks the stop as clean. No job may be running, and the owner must run
    /// none afterwards.
    pub fn close(&self, shards: &mut [&mut LogShard], now: Now) -> Result<(), Error> {
        if !self.is_idle() || !shards.iter().all(|shard| shard.is_idle()) {
            let why = "a job is running or has failed".into();
            return Err(Error::Refused { path: self.disk.root.clone(), why });
        }
        self.set_phase(Phase::Closing);
        shards.iter_mut().for_each(|shard| shard.report());
        if self.is_checkpointing() {
            self.finish_checkpoint(shards, now)?;
        }
        self.set_phase(Phase::LastCheckpoint);
        self.checkpoint_now();
        self.finish_checkpoint(shards, now)?;
        self.set_phase(Phase::Closed);
        Ok(())
    }

    /// Runs the rest of the checkpoint that has begun, and removes the files that it frees.
    pub(super) fn finish_checkpoint(&self, shards: &mut [&mut LogShard], now: Now) -> Result<(), Error> {
        for shard in shards.iter_mut() {
            shard.report();
            while let Some(job) = shard.take_job(Lane::Capture) {
                shard.finish(job.run()?, now);
            }
        }
        self.run(Lane::Checkpoint)?;
        for shard in shards {
            while shard.catch_up(&mut Vec::new(), now) {}
            shard.report();
        }
        self.request_upkeep();
        self.run(Lane::Upkeep)
    }

    fn run(&self, lane: Lane) -> Result<(), Error> {
        self.take_job(lane)
            .expect("the lane has a job, and none is running")
            .run()
            .map(|done| self.finish(done))
    }
}
