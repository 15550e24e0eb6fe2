//! How a blank controller becomes a voter.
//!
//! The lowest id in the quorum founds the cluster, and only when every voter answers, is blank, and
//! lists the same ids. The first membership names each one's directory, so a controller that is
//! blank because it was wiped can neither vote again nor found a second cluster beside the first.
//! Any other blank controller waits until the leader adds it.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::join_all;
use openraft::BasicNode;
use raftline_metadata::Voter;
use raftline_proto::ids;
use tokio::time::{Instant, sleep};

use super::Node;
use super::leadership::LEASE;
use super::network::IDENTIFY_TIMEOUT;
use super::types::{NodeId, Wire};

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// Controllers that are started together need no explanation.
const QUIET_FOR: Duration = Duration::from_secs(1);

/// Why the cluster cannot be founded. The greatest is the one to report.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    Silent(String),
    Misconfigured(String),
    Founded(String),
}

impl Node {
    /// Returns once this node is no longer blank.
    pub(super) async fn join(&self) {
        let started = Instant::now();
        let contacts = self.network.contacts();
        let founder = contacts[0].id;
        let mut said = String::new();
        if contacts.len() == 1 && self.log.is_blank() {
            // It has nobody to ask. But if its quorum has grown since, the leader is calling it.
            sleep(LEASE).await;
        }
        while self.log.is_blank() {
            let (mut members, mut obstacle) = (BTreeMap::new(), None);
            for (contact, answer) in contacts.iter().zip(join_all(contacts.iter().map(|c| self.ask(c))).await)
            {
                match answer {
                    Ok(node) => drop(members.insert(node, BasicNode::new(&contact.address))),
                    Err(found) => obstacle = obstacle.max(Some(found)),
                }
            }
            if self.summoned.load(Ordering::Relaxed) {
                obstacle =
                    Some(Obstacle::Founded("has lost its disk, and waits to replace its former self".into()));
            }
            let status = match obstacle {
                None if founder == self.id.id() => match self.raft.initialize(members).await {
                    Ok(()) => return,
                    Err(error) => format!("cannot found the cluster: {error}"),
                },
                None => format!("waits for controller {founder} to found the cluster"),
                Some(Obstacle::Silent(why) | Obstacle::Misconfigured(why)) => {
                    format!("is blank, and founding a cluster takes every controller in --quorum: {why}")
                }
                Some(Obstacle::Founded(why)) => why,
            };
            if started.elapsed() >= QUIET_FOR && status != said && self.log.is_blank() {
                tracing::warn!("controller {} {status}", self.id.id());
                said = status;
            }
            let eager = founder == self.id.id();
            sleep(if eager {
                (started.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
            } else {
                QUIET_FOR
            })
            .await;
        }
    }

    /// The identity of a contact that is fit to found the cluster with.
    async fn ask(&self, Voter { id, address }: &Voter) -> Result<NodeId, Obstacle> {
        if *id == self.id.id() {
            return Ok(self.id);
        }
        let silent =
            |error| Obstacle::Silent(format!("controller {id} at {address} does not answer ({error})"));
        let answer = self.network.identify(address, IDENTIFY_TIMEOUT).await.map_err(silent)?;
        let node = NodeId::required(answer.node).map_err(silent)?;
        let own_founders = self.network.contacts().iter().map(|contact| contact.id.0);
        if node.id() != *id {
            Err(Obstacle::Misconfigured(format!("{address} is controller {}, not {id}", node.id())))
        } else if answer.members.contains(&self.id.to_wire()) || (!answer.blank && answer.members.is_empty())
        {
            Err(Obstacle::Founded("waits to hear from the active controller".into()))
        } else if !answer.blank {
            Err(Obstacle::Founded(format!(
                "has a blank data directory, and the cluster was founded without it; it has no vote until the \
                 active controller takes it in (for a new id, run `raftline quorum add {}@HOST:PORT`)",
                self.id.id()
            )))
        } else if !own_founders.eq(answer.founders.iter().copied()) {
            Err(Obstacle::Misconfigured(format!(
                "the --quorum of controller {id} lists {}",
                ids::list(answer.founders)
            )))
        } else {
            Ok(node)
        }
    }
}
