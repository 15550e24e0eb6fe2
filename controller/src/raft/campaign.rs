//! When to start an election.
//!
//! openraft's own timer adds a random time to the lease, which makes a failover slow, and it allows
//! every election the same time however slow the disks are. So here voters take turns by id, the moment
//! that the lease is over. An election gets the time that its syncs need, and more after each failure.
//! Every campaign opens with a pre-vote, so one that is not needed disturbs nobody.

use std::time::Duration;

use openraft::Instant as _;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Node;
use super::leadership::LEASE;

/// The time between one voter's turn and the next one's.
const TURN: Duration = Duration::from_millis(50);
/// After this many pre-votes in a row have come to nothing, turns are a lease long.
const EAGER_ATTEMPTS: u32 = 8;
/// What the first election may take, beyond [`ELECTION_SYNCS`] at the pace of this node's own disk.
const ELECTION: Duration = Duration::from_millis(600);
/// In a row: the candidate saves its vote, the voters save theirs, and the winner saves its victory.
const ELECTION_SYNCS: u32 = 3;
const MAX_BACKOFF: u32 = 6;

/// The AppendEntries calls that this node serves, heartbeats included.
///
/// A leader sends its next heartbeat only once the last is answered, and the first answers of a term
/// wait for syncs. So the leader's silence counts from this node's answer, not from the call.
#[derive(Default)]
pub(super) struct Appends(Mutex<AppendsState>);

#[derive(Default)]
struct AppendsState {
    unanswered: usize,
    last_answer: Option<Instant>,
}

/// One call. It counts as unanswered until it is dropped.
pub(super) struct Append<'a>(&'a Appends);

impl Appends {
    pub(super) fn begin(&self) -> Append<'_> {
        self.0.lock().unanswered += 1;
        Append(self)
    }

    /// For how long no leader has had to wait for this node.
    fn idle_for(&self) -> Duration {
        match *self.0.lock() {
            AppendsState { unanswered: 1.., .. } => Duration::ZERO,
            AppendsState { last_answer, .. } => last_answer.map_or(Duration::MAX, |at| at.elapsed()),
        }
    }
}

impl Append<'_> {
    /// Notes that the caller is the leader that this node follows, and gets its answer now.
    pub(super) fn answer_leader(self) {
        self.0.0.lock().last_answer = Some(Instant::now());
    }
}

impl Drop for Append<'_> {
    fn drop(&mut self) {
        self.0.0.lock().unanswered -= 1;
    }
}

impl Node {
    /// Returns only when Raft has stopped. A node that restarts as a follower waits out a lease, as if it
    /// had just heard its leader. One that was a leader or a candidate waits only for its turn.
    pub(super) async fn campaign(&self, mut restarted: bool) {
        let (mut seen, mut attempts, mut backoff) = (None, 0, 0);
        let observe = || {
            self.raft.with_raft_state(|state| {
                (state.vote_last_modified(), state.vote_ref().committed, state.server_state.is_leader())
            })
        };
        while let Ok((heard, has_leader, leads)) = observe().await {
            if seen.replace(heard).is_some_and(|earlier| earlier != heard) {
                (restarted, attempts) = (false, 0);
                backoff = if has_leader { 0 } else { MAX_BACKOFF.min(backoff + 1) };
            }
            let (rank, rivals) = self.place();
            let turn = if has_leader {
                // The other voters' leases began a little later, perhaps.
                LEASE + TURN / 4 + TURN * rank
            } else if restarted {
                TURN * rank
            } else {
                (ELECTION + 2 * TURN * rank) * backoff.max(1) + ELECTION_SYNCS * self.log.vote_save_time()
            };
            let silence = heard.map_or(turn, |heard| heard.elapsed()).min(self.appends.idle_for());
            if leads || !self.may_campaign() {
                sleep(LEASE).await;
            } else if silence < turn {
                sleep(LEASE.min(turn - silence)).await;
            } else if self.raft.trigger().elect(true).await.is_ok() {
                attempts = EAGER_ATTEMPTS.min(attempts + 1);
                sleep(if attempts < EAGER_ATTEMPTS { TURN * rivals.max(1) } else { LEASE }).await;
            }
        }
    }

    fn may_campaign(&self) -> bool {
        !self.is_removed() && self.metrics().membership_config.voter_ids().any(|voter| voter == self.id)
    }

    /// This node's place among the voters that may campaign, and their number. A silent leader is not one.
    fn place(&self) -> (u32, u32) {
        let metrics = self.metrics();
        let rivals =
            || metrics.membership_config.voter_ids().filter(|id| Some(*id) != metrics.current_leader);
        (rivals().filter(|id| *id < self.id).count() as u32, rivals().count() as u32)
    }
}
