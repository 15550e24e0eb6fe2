//! A leader whose own disk does not keep up gives way.
//!
//! Its followers' syncs are enough to commit, so nothing else would depose it. But it stops applying entries at its
//! next snapshot, and the cluster's metadata then stands still. It hands over only to a voter whose disk is well, so
//! a slow day for every disk moves nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftline_decide::quorum::LEASE;
use raftline_decide::quorum::membership::Successor;
use tokio::time::sleep;

use super::Node;
use super::network::IDENTIFY_TIMEOUT;

const GIVE_WAY_AFTER: Duration = Duration::from_secs(2);
/// Well below that, so that of two disks that are as slow as each other neither counts as the better.
const UNFIT_AFTER: Duration = Duration::from_secs(1);
const HUNG_AFTER: Duration = Duration::from_secs(10);
/// How long a finished write still counts. A controller may write seldom.
const MEMORY: Duration = Duration::from_secs(10);

/// How the writes of the Raft log go.
#[derive(Clone, Default)]
pub struct Pace(Arc<Mutex<Writes>>);

#[derive(Default)]
struct Writes {
    running_since: Option<Instant>,
    /// What the last one took, and when it ended.
    last: Option<(Duration, Instant)>,
}

impl Pace {
    pub fn time<T>(&self, write: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        self.0.lock().running_since = Some(started);
        let outcome = write();
        *self.0.lock() = Writes { running_since: None, last: Some((started.elapsed(), Instant::now())) };
        outcome
    }

    fn running_for(&self) -> Duration {
        self.0.lock().running_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    fn is_slow(&self) -> bool {
        let last = self.0.lock().last.filter(|(_, ended)| ended.elapsed() < MEMORY);
        last.map_or(Duration::ZERO, |(took, _)| took).max(self.running_for()) >= UNFIT_AFTER
    }
}

impl Node {
    /// Such a controller is not offered the lead by one that gives way.
    pub(super) fn has_slow_disk(&self) -> bool {
        self.log.pace().is_slow()
    }

    pub fn has_hung_disk(&self) -> bool {
        self.log.pace().running_for() >= HUNG_AFTER
    }

    pub(super) async fn give_way_when_slow(&self) {
        loop {
            sleep(GIVE_WAY_AFTER.saturating_sub(self.log.pace().running_for()).max(LEASE / 2)).await;
            if self.log.pace().running_for() >= GIVE_WAY_AFTER
                && self.raft.is_leader()
                && self.pass_lead(Successor::WithWorkingDisk, IDENTIFY_TIMEOUT).await
            {
                tracing::warn!(
                    "controller {} has handed over: its disk is far slower than another's",
                    self.id.id()
                );
            }
        }
    }
}
