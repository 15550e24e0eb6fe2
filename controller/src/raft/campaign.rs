//! Starts the elections that [`Campaign`] calls for.

use std::time::Duration;

use openraft::Instant as _;
use parking_lot::Mutex;
use raftline_decide::quorum::campaign::{Campaign, Situation};
use tokio::time::{Instant, sleep};

use super::Node;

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
    /// Returns only when Raft has stopped.
    pub(super) async fn campaign(&self, has_restarted: bool) {
        let mut campaign = Campaign::new(has_restarted);
        let observe = || {
            self.raft.with_raft_state(|state| {
                (state.vote_last_modified(), state.vote_ref().committed, state.server_state.is_leader())
            })
        };
        while let Ok((voted_at, has_leader, leads)) = observe().await {
            let (metrics, is_removed) = (self.metrics(), self.is_removed());
            let step = campaign.step(&Situation {
                me: self.id.into(),
                leads,
                voters: metrics
                    .membership_config
                    .voter_ids()
                    .filter(|_| !is_removed)
                    .map(Into::into)
                    .collect(),
                leader: metrics.current_leader.map(Into::into),
                has_leader,
                last_vote: voted_at.map(|at| (at, at.elapsed())),
                idle_for: self.appends.idle_for(),
                vote_save_time: self.log.vote_save_time(),
            });
            if step.starts_pre_vote && self.raft.trigger().elect(true).await.is_err() {
                return;
            }
            sleep(step.pause).await;
        }
    }
}
