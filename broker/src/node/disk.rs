//! The threads that run the storage layer's jobs, one for each lane.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::{Condvar, MutexGuard};
use raftline_proto::{Error, ErrorCode};
use raftline_storage::Lane;

use super::Node;

pub struct Threads {
    node: Arc<Node>,
    threads: Vec<JoinHandle<Result<(), Error>>>,
}

impl Threads {
    pub fn start(node: &Arc<Node>) -> Result<Threads, Error> {
        let threads = Lane::ALL.iter().enumerate().map(|(index, &lane)| {
            let node = node.clone();
            thread::Builder::new()
                .name(format!("disk-{index}"))
                .spawn(move || work(&node, lane, &node.lanes[index]))
                .map_err(|error| {
                    Error::new(ErrorCode::Unspecified, format!("cannot start a disk thread: {error}"))
                })
        });
        Ok(Threads { node: node.clone(), threads: threads.collect::<Result<_, _>>()? })
    }

    /// Blocks until the running jobs are done. Fails if any job ever failed.
    pub fn stop(self) -> Result<(), Error> {
        self.node.state.lock().disk_stopped = true;
        for thread in &self.node.lanes {
            thread.notify_one();
        }
        let outcomes = self
            .threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        outcomes.fold(Ok(()), Result::and)
    }
}

fn work(node: &Node, lane: Lane, wake: &Condvar) -> Result<(), Error> {
    let mut state = node.state.lock();
    while !state.disk_stopped {
        let Some(job) = state.replicas.logs_mut().take_job(lane) else {
            wake.wait(&mut state);
            continue;
        };
        // Taking a job may have given another lane one.
        node.dispatch(&mut state);
        let run = || {
            node.disk_pace.lock().on_start(lane, node.clock.own().uptime);
            let done = node.metrics.time_job(lane, || job.run());
            node.disk_pace.lock().on_finish(lane, node.clock.own().uptime);
            done
        };
        match MutexGuard::unlocked(&mut state, run) {
            Ok(done) => state.replicas.on_disk_done(done, node.clock.now()),
            // A sync that is tried again may succeed with the pages gone, so no lane goes on.
            Err(error) => {
                state.disk_stopped = true;
                let error = Error::from(error);
                node.fail(error.clone());
                return Err(error);
            }
        }
        node.dispatch(&mut state);
        if !state.replicas.logs().is_backlogged() {
            node.disk_room.notify_waiters();
        }
    }
    Ok(())
}
