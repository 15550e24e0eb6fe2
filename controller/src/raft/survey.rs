//! Asks the other controllers who they are, to learn what Raft does not tell.
//!
//! That is where each one can be reached, whether this one has been removed (a leader stops writing
//! to it before it hears so), and whether the quorum has been recovered without it.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use openraft::Instant as _;
use raftline_decide::quorum::Peer;
use raftline_proto::{Error, ErrorCode};
use tokio::time::sleep;

use super::Node;
use super::network::IDENTIFY_TIMEOUT;
use super::types::NodeId;

const INTERVAL: Duration = Duration::from_secs(1);
/// While all is well, this many intervals pass between surveys.
const CALM_INTERVALS: u32 = 30;

impl Node {
    /// Returns only if this controller must stop.
    pub(super) async fn survey(&self) -> Error {
        let mut said_removed = false;
        loop {
            let metrics = self.metrics();
            let on_record = metrics.membership_config.nodes().map(|(_, node)| &node.addr);
            let contacts = self.network.contacts().iter().filter(|contact| contact.id != self.id.id());
            let addresses: BTreeSet<_> = on_record.chain(contacts.map(|contact| &contact.address)).collect();
            let ask = async |address: &String| {
                let answer = self.network.identify(address, IDENTIFY_TIMEOUT).await.ok()?;
                Some((address.clone(), NodeId::from(answer.node), answer))
            };
            let answers: Vec<_> =
                join_all(addresses.into_iter().map(ask)).await.into_iter().flatten().collect();
            for (id, on_record) in metrics.membership_config.nodes() {
                let found = || answers.iter().filter(|(_, node, _)| node == id).map(|(address, ..)| address);
                let in_use = self.network.address(*id, on_record);
                if let Some(address) = found().next().filter(|_| !found().any(|address| *address == in_use)) {
                    self.network.found(*id, address);
                }
            }
            for (address, _, answer) in &answers {
                if let Err(error) = self.take_note(address, answer) {
                    return error;
                }
            }
            if self.is_removed() != std::mem::replace(&mut said_removed, self.is_removed()) && said_removed {
                tracing::warn!(
                    "controller {} has been removed from the quorum, and is idle; stop it, or bring it back \
                     with `raftline quorum add`",
                    self.id.id()
                );
            }
            for _ in 0..CALM_INTERVALS {
                sleep(INTERVAL).await;
                if !self.is_in_touch().await {
                    break;
                }
            }
        }
    }

    /// Whether this node leads and hears every member, or hears a leader.
    async fn is_in_touch(&self) -> bool {
        if self.raft.is_leader() {
            return self.membership().silent().next().is_none();
        }
        let heard = self
            .raft
            .with_raft_state(|state| state.vote_last_modified().filter(|_| state.vote_ref().committed));
        heard.await.ok().flatten().is_some_and(|heard| heard.elapsed() < INTERVAL)
    }

    fn take_note(&self, address: &str, peer: &Peer) -> Result<(), Error> {
        if peer.cluster.is_none()
            || peer.cluster != self.network.cluster_id()
            || peer.members.contains(&self.id.into())
        {
            return Ok(());
        }
        let (theirs, own) = (peer.recovery_epoch, self.publisher.recovery_epoch());
        if theirs.number > own.number {
            let message = format!(
                "controller {} must not run: the quorum has been recovered without it, and goes on at {address}",
                self.id.id()
            );
            return Err(Error::new(ErrorCode::Refused, message).with_help(
                "move its data directory away, start it again, and add it with `raftline quorum add`",
            ));
        }
        if theirs == own {
            let mut left_out = self.left_out_at.lock();
            *left_out = peer.committed_membership.max(*left_out);
        }
        Ok(())
    }

    /// Whether a committed membership leaves this node out, and it knows of no later one.
    pub(super) fn is_removed(&self) -> bool {
        let own = self.metrics().membership_config;
        let left_out = *self.left_out_at.lock();
        left_out.is_some() && left_out >= own.log_id().map(|id| id.index)
    }
}
