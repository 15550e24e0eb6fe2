//! One share partition behind its lock, and what its callers wait on.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use parking_lot::Mutex;
use raftline_coordinator::queue::SharePartition;
use raftline_proto::{Error, ErrorCode};
use raftline_replication::Leadership;
use tokio::sync::Notify;
use tokio::time::timeout;

/// Longer than a coordinator's failover.
const STORE_PATIENCE: Duration = Duration::from_secs(10);
const FIRST_GUESS_BYTES: usize = 256;

enum State {
    Opening,
    /// With the time by which its task will look at it again.
    Open(Box<SharePartition>, Duration),
    Closed(Error),
}

/// Why its task does not get on.
#[derive(Default)]
pub struct Problems {
    pub storing: Option<Error>,
    pub letters: Option<Error>,
}

pub struct Slot {
    pub group: Arc<str>,
    pub led: Leadership,
    state: Mutex<State>,
    pub problems: Mutex<Problems>,
    /// Wakes its task.
    pub nudge: Notify,
    /// Wakes one request at a time while there are records, and each passes that on.
    pub offered: Notify,
    /// Wakes all that wait, once it has opened, closed or stored a change.
    pub settled: Notify,
    /// Requests read the log in turn, or all would read the same records.
    pub reading: tokio::sync::Mutex<()>,
    /// The size of a record in the last read, by which the next is planned.
    pub record_bytes: AtomicUsize,
}

impl Slot {
    pub fn new(group: Arc<str>, led: Leadership) -> Slot {
        let (problems, nudge, offered, settled, reading) = Default::default();
        let (state, record_bytes) = (Mutex::new(State::Opening), FIRST_GUESS_BYTES.into());
        Slot { group, led, state, problems, nudge, offered, settled, reading, record_bytes }
    }

    pub fn open(&self, core: SharePartition) {
        *self.state.lock() = State::Open(Box::new(core), Duration::ZERO);
        self.settled.notify_waiters();
    }

    pub fn close(&self, cause: Error) {
        let _dropped_outside_the_lock = std::mem::replace(&mut *self.state.lock(), State::Closed(cause));
        self.settled.notify_waiters();
        self.offered.notify_waiters();
    }

    /// Its requests take the error as a sign to open the partition again.
    pub fn close_if_idle(&self) -> Result<(), Error> {
        let state = &mut *self.state.lock();
        if !matches!(state, State::Open(core, _) if core.is_idle()) {
            return Ok(());
        }
        let cause = Error::new(ErrorCode::QueueFenced, "the share partition was idle");
        *state = State::Closed(cause.clone());
        Err(cause)
    }

    pub fn is_closed(&self) -> bool {
        matches!(*self.state.lock(), State::Closed(_))
    }

    /// `None` while it opens.
    pub fn look<R>(&self, look: impl FnOnce(&SharePartition) -> R) -> Result<Option<R>, Error> {
        match &*self.state.lock() {
            State::Opening => Ok(None),
            State::Open(core, _) => Ok(Some(look(core))),
            State::Closed(cause) => Err(cause.clone()),
        }
    }

    /// As [`look`](Self::look), and it wakes whoever has something to do afterwards.
    pub fn change<R>(&self, change: impl FnOnce(&mut SharePartition) -> R) -> Result<Option<R>, Error> {
        let (result, has_work, has_records) = match &mut *self.state.lock() {
            State::Opening => return Ok(None),
            State::Open(core, planned) => {
                let result = change(core);
                (result, core.has_change() || core.next_deadline() < *planned, core.next_offset(0).is_some())
            }
            State::Closed(cause) => return Err(cause.clone()),
        };
        if has_work {
            self.nudge.notify_one();
        }
        if has_records {
            self.offered.notify_one();
        }
        Ok(Some(result))
    }

    /// The uptime until which its task may sleep. It is woken if that turns out to be too late.
    pub fn plan_sleep(&self) -> Duration {
        let State::Open(core, planned) = &mut *self.state.lock() else { return Duration::ZERO };
        *planned = core.next_deadline();
        *planned
    }

    /// With 0, this waits until it is open.
    pub async fn wait_until_stored(&self, serial: u64) -> Result<(), Error> {
        let stored = async {
            loop {
                let settled = self.settled.notified();
                if self.look(|core| core.is_stored(serial)).map_err(for_clients)? == Some(true) {
                    return Ok(());
                }
                settled.await;
            }
        };
        timeout(STORE_PATIENCE, stored).await.unwrap_or_else(|_| {
            let cause =
                self.problems.lock().storing.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
            let (group, seconds) = (&self.group, STORE_PATIENCE.as_secs());
            let message =
                format!("the coordinator of group {group:?} has stored nothing for {seconds} s{cause}");
            Err(Error::new(ErrorCode::TimedOut, message))
        })
    }
}

/// To a worker, a share partition that was fenced is like one that has a new leader.
pub fn for_clients(error: Error) -> Error {
    if error.code == ErrorCode::QueueFenced { Error { code: ErrorCode::NotLeader, ..error } } else { error }
}
