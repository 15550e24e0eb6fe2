//! Holding and giving up leadership.
//!
//! An isolated openraft leader stays in the leader state, so that state proves nothing. Here a node
//! holds office only while a majority keeps answering it.

use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use openraft::errors::ClientWriteError;
use openraft::impls::ProgressResponder;
use openraft::vote::leader_id_std::CommittedLeaderId;
use openraft::{Instant as _, RaftMetrics, ReadPolicy, ServerState};
use raftline_decide::quorum::LEASE;
use raftline_decide::quorum::membership::Successor;
use raftline_proto::ControllerEpoch;
use tokio::time::{Instant, sleep, timeout};

use super::Node;
use super::network::IDENTIFY_TIMEOUT;
use super::types::{NodeId, Proposal, Types};

pub const HEARTBEAT: Duration = Duration::from_millis(100);
/// A leader that no majority has answered for this long stops acting as one.
const QUORUM_SILENCE: Duration = Duration::from_millis(800);
const HAND_OVER_LIMIT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// This node is not, or is no longer, the leader in the epoch that was named.
#[derive(Clone, Copy, Debug)]
pub struct Deposed;

/// For how much longer the last answers of a majority keep this node in office.
pub(super) fn backing_left(metrics: &RaftMetrics<Types>) -> Option<Duration> {
    QUORUM_SILENCE.checked_sub(metrics.last_quorum_acked?.elapsed())
}

fn office(metrics: &RaftMetrics<Types>) -> Option<ControllerEpoch> {
    let alone = metrics.membership_config.voter_ids().eq([metrics.id]);
    let backed = alone || backing_left(metrics).is_some();
    (metrics.state == ServerState::Leader && backed).then_some(ControllerEpoch(metrics.current_term))
}

fn deposed(metrics: &RaftMetrics<Types>, epoch: ControllerEpoch) -> Option<Deposed> {
    (office(metrics) != Some(epoch)).then_some(Deposed)
}

impl Node {
    /// Waits until this node leads, and has applied its whole log and so an entry of its own term.
    pub async fn elected(&self) -> ControllerEpoch {
        self.watch_for_long(|metrics| {
            let applied = metrics.last_applied.filter(|last| last.leader_id.term == metrics.current_term)?;
            office(metrics).filter(|_| Some(applied.index) == metrics.last_log_index)
        })
        .await
    }

    pub async fn deposed(&self, epoch: ControllerEpoch) -> Deposed {
        self.watch_for_long(move |metrics| deposed(metrics, epoch)).await
    }

    /// Commits and applies an encoded entry. After an error it may or may not take effect.
    pub async fn commit(&self, epoch: ControllerEpoch, entry: Bytes) -> Result<(), Deposed> {
        self.in_office(epoch, async || {
            let (responder, outcome) = ProgressResponder::complete_only();
            let write = self.raft.write(Proposal(entry.clone())).responder(responder);
            write.with_leader(CommittedLeaderId::new(epoch.0)).await.map_err(|_| Deposed)?;
            match outcome.await {
                Ok(Ok(written)) if written.data => Ok(Some(())),
                // It was not appended, because the lease has lapsed. The next heartbeat may renew it.
                Ok(Err(ClientWriteError::ForwardToLeader(_))) => Ok(None),
                _ => Err(Deposed),
            }
        })
        .await
    }

    /// Returns once a majority has confirmed this leader, so that its image is known to be current.
    pub async fn confirm(&self, epoch: ControllerEpoch) -> Result<(), Deposed> {
        self.in_office(epoch, async || {
            Ok(self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.ok().map(drop))
        })
        .await
    }

    /// Repeats `attempt` until it has a result, or the office is lost.
    async fn in_office<F>(&self, epoch: ControllerEpoch, attempt: impl Fn() -> F) -> Result<(), Deposed>
    where
        F: Future<Output = Result<Option<()>, Deposed>>,
    {
        let persist = async {
            while attempt().await?.is_none() {
                sleep(RETRY_PAUSE).await;
            }
            Ok(())
        };
        tokio::select! {
            biased;
            deposed = self.watch(|metrics| deposed(metrics, epoch)) => Err(deposed),
            done = persist => done,
        }
    }

    /// If this node leads, passes that on, for as long as some voter is there to take it.
    pub async fn hand_over(&self) {
        let has_peers = self.metrics().membership_config.voter_ids().any(|voter| voter != self.id);
        if self.raft.is_leader() && has_peers && !self.pass_lead(Successor::Any, IDENTIFY_TIMEOUT).await {
            tracing::info!("controller {} stops with no successor", self.id.id());
        }
    }

    /// Offers the lead to a voter that answers within `patience`. Returns whether
    /// another node has it now.
    pub(super) async fn pass_lead(&self, to: Successor, patience: Duration) -> bool {
        let succeeded = self.watch(|metrics| metrics.current_leader.filter(|leader| *leader != self.id));
        let offer = async {
            let mut offered: Option<Instant> = None;
            while let Some(successor) = self.successor(to, patience).await {
                if offered.is_none_or(|at| at.elapsed() > LEASE) {
                    offered = Some(Instant::now());
                    if self.raft.trigger().transfer_leader(successor).await.is_err() {
                        return;
                    }
                }
                sleep(2 * RETRY_PAUSE).await;
            }
        };
        let either = async {
            tokio::select! { _ = succeeded => true, () = offer => false }
        };
        timeout(HAND_OVER_LIMIT, either).await.unwrap_or(false)
    }

    async fn successor(&self, to: Successor, patience: Duration) -> Option<NodeId> {
        let membership = self.membership();
        let addresses: Vec<_> = membership.possible_successors(to).map(|voter| &voter.address).collect();
        let answers =
            join_all(addresses.into_iter().map(|address| self.network.identify(address, patience))).await;
        membership.successor(to, &Vec::from_iter(answers.into_iter().flatten())).map(Into::into)
    }
}
