//! Asks the other controllers, and takes the steps of [`founding`], until this controller is no longer blank.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::join_all;
use openraft::BasicNode;
use raftline_decide::quorum::LEASE;
use raftline_decide::quorum::founding::{self, Step};
use tokio::time::{Instant, sleep};

use super::Node;
use super::network::IDENTIFY_TIMEOUT;
use super::types::NodeId;

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// Controllers that are started together need no explanation.
const QUIET_FOR: Duration = Duration::from_secs(1);

impl Node {
    pub(super) async fn join(&self) {
        let (started, id, contacts) = (Instant::now(), self.id.id(), self.network.contacts());
        let mut said = String::new();
        if contacts.len() == 1 && self.log.is_blank() {
            // It has nobody to ask. But if its quorum has grown since, the leader is calling it.
            sleep(LEASE).await;
        }
        while self.log.is_blank() {
            let others = contacts.iter().filter(|contact| contact.id != id);
            let answers =
                join_all(others.map(|other| self.network.identify(&other.address, IDENTIFY_TIMEOUT))).await;
            let is_summoned = self.summoned.load(Ordering::Relaxed);
            let status = match founding::step(self.id.into(), contacts, &answers, is_summoned) {
                Step::Wait(why) => why,
                Step::Found(voters) => {
                    let voters =
                        voters.into_iter().map(|(node, at)| (NodeId::from(node), BasicNode::new(at)));
                    match self.raft.initialize(BTreeMap::from_iter(voters)).await {
                        Ok(()) => return,
                        Err(error) => format!("cannot found the cluster: {error}"),
                    }
                }
            };
            if started.elapsed() >= QUIET_FOR && status != said && self.log.is_blank() {
                tracing::warn!("controller {id} {status}");
                said = status;
            }
            let eager = (started.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            sleep(if contacts[0].id == id { eager } else { QUIET_FOR }).await;
        }
    }
}
