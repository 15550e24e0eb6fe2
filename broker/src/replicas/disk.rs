//! Runs the jobs of the store and of the shards, and passes on what they have done.
//!
//! A task only names a lane. Its job is taken when a thread begins it, and so includes all that came meanwhile.

use std::sync::atomic::Ordering::{AcqRel, SeqCst};
use std::time::{Duration, Instant};

use raftline_proto::{Error, ErrorCode};
use raftline_storage::{Done, Job, Lane};
use smallvec::SmallVec;

use super::SharedReplicas;

/// A thread that has finished a job does what follows from it by itself for this long, and then shares the rest out.
/// Waking another thread costs more than a little bookkeeping does.
const ALONE_FOR: Duration = Duration::from_micros(100);

#[derive(Clone, Copy)]
pub(super) enum Task {
    /// The store has news for this shard.
    CatchUp(usize),
    OfShard(usize, Lane),
    OfStore(Lane),
}

pub(super) type Tasks = SmallVec<[Task; 8]>;

impl SharedReplicas {
    /// Blocks until the running jobs are done, and starts no more. Fails if any job ever failed.
    pub fn stop_disk(&self) -> Result<(), Error> {
        self.pool.stop();
        self.disk_failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Adds what the store has come to need.
    pub(super) fn poll_store(&self, tasks: &mut Tasks) {
        tasks.extend(self.store.take_woken().map(Task::CatchUp));
        for lane in Lane::OF_STORE.into_iter().filter(|lane| self.store.has_job(*lane)) {
            if self.queued_lanes.fetch_or(lane.bit(), AcqRel) & lane.bit() == 0 {
                tasks.push(Task::OfStore(lane));
            }
        }
        if self.awaits_room.load(SeqCst)
            && !self.store.is_backlogged()
            && self.awaits_room.swap(false, SeqCst)
        {
            self.disk_room.notify_waiters();
        }
    }

    pub(super) fn submit(&self, tasks: &mut Tasks) {
        for task in tasks.drain(..) {
            if let Err(cause) = self.pool.submit(task) {
                self.fail(Error::new(ErrorCode::Unspecified, format!("cannot start a disk thread: {cause}")));
            }
        }
    }

    /// Runs a task, and as many of those that follow from it as hold no other up.
    pub(super) fn work(&self, first: Task) {
        let (mut tasks, mut since) = (Tasks::from_slice(&[first]), Instant::now());
        while !tasks.is_empty() && self.disk_failure.get().is_none() {
            let quick = tasks.iter().position(|task| matches!(task, Task::CatchUp(_)));
            let task = tasks.remove(quick.unwrap_or(0));
            if quick.is_none() || since.elapsed() > ALONE_FOR {
                self.submit(&mut tasks);
            }
            match task {
                Task::CatchUp(shard) => {
                    let has_more = self.turn(shard, &mut tasks, |state, now| state.replicas.catch_up(now));
                    tasks.extend(has_more.then_some(task));
                    continue;
                }
                _ if self.pool.is_stopped() => return,
                Task::OfShard(shard, lane) => self.run_shard_job(shard, lane, &mut tasks),
                Task::OfStore(lane) => self.run_store_job(lane, &mut tasks),
            }
            since = Instant::now();
        }
    }

    fn run_shard_job(&self, shard: usize, lane: Lane, tasks: &mut Tasks) {
        let job = self.turn(shard, tasks, |state, _| {
            state.queued_lanes &= !lane.bit();
            state.replicas.logs_mut().take_job(lane)
        });
        self.submit(tasks);
        if let Some(done) = job.and_then(|job| self.run(lane, job)) {
            self.turn(shard, tasks, |state, now| state.replicas.on_disk_done(done, now));
        }
    }

    fn run_store_job(&self, lane: Lane, tasks: &mut Tasks) {
        self.queued_lanes.fetch_and(!lane.bit(), AcqRel);
        let stage = &self.store_stages[Lane::OF_STORE.iter().position(|one| *one == lane).unwrap_or(0)];
        stage.time(|| {
            let job = self.store.take_job(lane);
            job.and_then(|job| self.run(lane, job)).into_iter().for_each(|done| self.store.finish(done));
        });
        self.poll_store(tasks);
    }

    fn run(&self, lane: Lane, job: Job) -> Option<Done> {
        let number = self.disk_pace.lock().on_start(lane, self.clock.own().uptime);
        let done = self.metrics.time_job(lane, || job.run());
        self.disk_pace.lock().on_finish(number, self.clock.own().uptime);
        done.map_err(|error| self.fail(error.into())).ok()
    }

    /// A sync that is tried again may succeed with the pages gone, so no lane goes on.
    fn fail(&self, error: Error) {
        self.faults.report(self.disk_failure.get_or_init(|| error).clone());
    }
}
