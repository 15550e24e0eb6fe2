//! When to start an election.
//!
//! openraft's own timer adds a fixed random time to the lease. That is slow after a start, and on a
//! disk whose syncs take longer than the timer no election ever ends. So here voters take turns by
//! id, the moment that the lease is over, and each election that fails gets more time than the last.
//! Every campaign opens with a pre-vote, so one that is not needed disturbs nobody.

use std::time::Duration;

use openraft::Instant as _;
use openraft::alias::{SerdeInstantOf, VoteOf};
use tokio::time::sleep;

use super::Node;
use super::leadership::LEASE;
use super::types::Types;

/// The time between one voter's turn and the next one's.
const TURN: Duration = Duration::from_millis(50);
/// After this many pre-votes in a row have come to nothing, turns are a lease long.
const EAGER_ATTEMPTS: u32 = 8;
/// What the first election may take. It needs three syncs, one after the other.
const ELECTION: Duration = Duration::from_millis(600);
const MAX_BACKOFF: u32 = 6;
/// Well above a stall of the followers' disks, which should not cost an election.
const DEAF_AFTER: Duration = Duration::from_secs(2);

impl Node {
    /// Returns only when Raft has stopped. After a restart there is no lease to wait out.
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
            let (rank, rivals) = self.place(!restarted);
            let turn = match (restarted, has_leader) {
                (true, _) => TURN * rank,
                // The other voters' leases began a little later, perhaps.
                (false, true) => LEASE + TURN / 4 + TURN * rank,
                (false, false) => (ELECTION + 2 * TURN * rank) * backoff.max(1),
            };
            let silence = heard.map_or(turn, |heard| heard.elapsed());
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

    /// This node's place among the voters that may campaign, and their number.
    fn place(&self, leader_failed: bool) -> (u32, u32) {
        let metrics = self.metrics();
        let failed = metrics.current_leader.filter(|_| leader_failed);
        let rivals = || metrics.membership_config.voter_ids().filter(|id| Some(*id) != failed);
        (rivals().filter(|id| *id < self.id).count() as u32, rivals().count() as u32)
    }

    /// A leader that can send but hears no answers would keep the others from electing for ever. So
    /// it falls silent by turns: for long enough that they can, and then to see whether it hears again.
    pub(super) async fn beat_unless_deaf(&self) {
        loop {
            let before = tokio::select! {
                heard = self.gone_deaf() => heard,
                never = self.send_heartbeats() => match never {},
            };
            let news = self.watch(|now| ((now.vote, now.last_quorum_acked) != before).then_some(()));
            let _ = tokio::time::timeout(2 * LEASE, news).await;
        }
    }

    /// Returns the vote under which this node leads, and when a majority last answered.
    async fn gone_deaf(&self) -> (VoteOf<Types>, Option<SerdeInstantOf<Types>>) {
        let mut suspect = None;
        loop {
            sleep(DEAF_AFTER / 2).await;
            let metrics = self.metrics();
            let deaf = metrics.state.is_leader()
                && metrics.last_quorum_acked.is_none_or(|acked| acked.elapsed() > DEAF_AFTER / 2);
            let heard = (metrics.vote, metrics.last_quorum_acked);
            if deaf && suspect == Some(heard) {
                return heard;
            }
            suspect = deaf.then_some(heard);
        }
    }
}
