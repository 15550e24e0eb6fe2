//! The threads that run the storage layer's jobs, one for each lane.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::{Condvar, MutexGuard};
use raftline_proto::{Error, ErrorCode};
use raftline_storage::Lane;

use super::SharedReplicas;
use crate::faults::Faults;
use crate::metrics::Metrics;

pub struct DiskThreads {
    shared: Arc<SharedReplicas>,
    threads: Vec<JoinHandle<Result<(), Error>>>,
}

impl DiskThreads {
    pub fn start(
        shared: &Arc<SharedReplicas>,
        metrics: &Arc<Metrics>,
        faults: &Faults,
    ) -> Result<DiskThreads, Error> {
        let threads = Lane::ALL.iter().enumerate().map(|(index, &lane)| {
            let (shared, metrics, faults) = (shared.clone(), metrics.clone(), faults.clone());
            thread::Builder::new()
                .name(format!("disk-{index}"))
                .spawn(move || work(&shared, lane, &shared.lanes[index], &metrics, &faults))
                .map_err(|error| {
                    Error::new(ErrorCode::Unspecified, format!("cannot start a disk thread: {error}"))
                })
        });
        Ok(DiskThreads { shared: shared.clone(), threads: threads.collect::<Result<_, _>>()? })
    }

    /// Blocks until the running jobs are done. Fails if any job ever failed.
    pub fn stop(self) -> Result<(), Error> {
        self.shared.state.lock().disk_stopped = true;
        for thread in &self.shared.lanes {
            thread.notify_one();
        }
        let outcomes = self
            .threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        outcomes.fold(Ok(()), Result::and)
    }
}

fn work(
    shared: &SharedReplicas,
    lane: Lane,
    wake: &Condvar,
    metrics: &Metrics,
    faults: &Faults,
) -> Result<(), Error> {
    let mut state = shared.state.lock();
    while !state.disk_stopped {
        let Some(job) = state.replicas.logs_mut().take_job(lane) else {
            wake.wait(&mut state);
            continue;
        };
        // Taking a job may have given another lane one.
        shared.dispatch(&mut state);
        let run = || {
            shared.disk_pace.lock().on_start(lane, shared.clock.own().uptime);
            let done = metrics.time_job(lane, || job.run());
            shared.disk_pace.lock().on_finish(lane, shared.clock.own().uptime);
            done
        };
        match MutexGuard::unlocked(&mut state, run) {
            Ok(done) => state.replicas.on_disk_done(done, shared.clock.now()),
            // A sync that is tried again may succeed with the pages gone, so no lane goes on.
            Err(error) => {
                state.disk_stopped = true;
                let error = Error::from(error);
                faults.report(error.clone());
                return Err(error);
            }
        }
        shared.dispatch(&mut state);
        if !state.replicas.logs().is_backlogged() {
            shared.disk_room.notify_waiters();
        }
    }
    Ok(())
}
