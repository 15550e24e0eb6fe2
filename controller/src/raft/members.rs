//! Carries out the leader's changes of [membership](raftline_decide::quorum::membership). The caller makes one at a time.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use openraft::{BasicNode, ChangeMembers};
use raftline_decide::quorum::membership::{Change, Cluster, Member, Removal, Successor};
use raftline_decide::quorum::{Identity, Peer};
use raftline_metadata::Voter;
use raftline_proto::{ControllerId, Error, ErrorCode, ids};
use tokio::time::{sleep, timeout};

use super::Node;
use super::network::Network;
use super::types::NodeId;

/// How long a controller has to answer before a change is refused for its sake.
const ANSWER_LIMIT: Duration = Duration::from_secs(2);
const STARTING_LIMIT: Duration = Duration::from_secs(5);
const STARTING_PAUSE: Duration = Duration::from_millis(50);

fn refused(message: String, help: impl Into<String>) -> Error {
    Error::new(ErrorCode::Refused, message).with_help(help)
}

impl Node {
    /// Makes the wanted controller a learner, unless it is a member. Returns whether it votes.
    pub async fn add(&self, wanted: &Voter) -> Result<bool, Error> {
        let (Voter { id, address }, membership) = (wanted, self.membership());
        let peer = identify_patiently(&self.network, address).await.map_err(|error| {
            let help = "start it first, with --quorum listing itself and the present controllers";
            refused(format!("cannot add controller {id}: no controller answers at {address} ({error})"), help)
        })?;
        let cluster = Cluster {
            id: self.network.cluster_id(),
            level: self.publisher.image().level(),
            recovery_epoch: self.publisher.recovery_epoch(),
        };
        // A namesake may be slow to answer, so every other refusal comes first.
        membership.add(wanted, &peer, cluster, &BTreeSet::new())?;
        let running = self.running(membership.namesakes(peer.node).collect()).await;
        if let Some(change) = membership.add(wanted, &peer, cluster, &running)? {
            self.network.found(peer.node.into(), address);
            self.change(change).await?;
        }
        let member = membership.member(peer.node);
        if member.is_none() {
            tracing::info!(
                "controller {id} at {address} is a learner, and gets a vote once it has caught up"
            );
        }
        Ok(member.is_some_and(|member| member.votes))
    }

    /// Returns whether `id` was a member. To remove the leader, it hands over and sends the caller on.
    pub async fn remove(&self, id: ControllerId) -> Result<bool, Error> {
        let membership = self.membership();
        let running = self.running(membership.staying_voters(id).collect()).await;
        match membership.remove(id, &running)? {
            Removal::NotAMember => Ok(false),
            Removal::HandOverFirst => self.transfer(None).await.and_then(|()| Err(self.redirect())),
            Removal::Change(change) => self.change(change).await.map(|()| true),
        }
    }

    /// Hands over to another voter. The error is a refusal, or else sends the caller on to it.
    pub async fn transfer(&self, to: Option<ControllerId>) -> Result<(), Error> {
        let voters: Vec<_> = self.membership().voters().map(|voter| voter.node.id).collect();
        let status = "see the controllers with `raftline quorum status`";
        if let Some(id) = to.filter(|id| !voters.contains(id)) {
            let voters = ids::list(voters);
            return Err(refused(format!("controller {id} is not a voter: the voters are {voters}"), status));
        }
        if self.pass_lead(to.map_or(Successor::Any, Successor::Only), ANSWER_LIMIT).await {
            return Ok(());
        }
        let why = to.map_or("no other voter takes".into(), |id| format!("controller {id} does not take"));
        Err(refused(format!("controller {} cannot hand over: {why} the lead", self.id.id()), status))
    }

    /// Takes the step that the membership calls for, if any.
    pub async fn advance(&self) -> Result<(), Error> {
        let Some(change) = self.membership().next_change() else { return Ok(()) };
        self.change(change).await
    }

    /// Returns a future that waits until an entry has been applied since this call, or there is a learner or a joint
    /// membership. Until then [`advance`](Self::advance) has nothing to do.
    pub fn may_advance(&self) -> impl Future<Output = ()> {
        let applied = self.metrics().last_applied;
        self.watch_for_long(move |metrics| {
            let members = metrics.membership_config.membership();
            let is_changing =
                members.get_joint_config().len() > 1 || members.non_write_voter_ids().next().is_some();
            (is_changing || metrics.last_applied != applied).then_some(())
        })
    }

    /// The members at whose address a blank controller with the same id answers instead.
    pub async fn wiped(&self) -> Vec<Voter> {
        let membership = self.membership();
        let check = async |member: &Member| {
            membership.replacement(member, &self.network.identify(&member.address, ANSWER_LIMIT).await.ok()?)
        };
        join_all(membership.silent().map(check)).await.into_iter().flatten().collect()
    }

    /// Asks now, because a heartbeat that was answered a moment ago says little.
    async fn running(&self, members: Vec<&Member>) -> BTreeSet<Identity> {
        let check = async |Member { node, address, .. }: &Member| {
            let runs = *node == self.id.into()
                || self.network.identify(address, ANSWER_LIMIT).await.is_ok_and(|peer| peer.stays_as(*node));
            runs.then_some(*node)
        };
        join_all(members.into_iter().map(check)).await.into_iter().flatten().collect()
    }

    async fn change(&self, change: Change) -> Result<(), Error> {
        let ids = |nodes: BTreeSet<Identity>| nodes.into_iter().map(NodeId::from).collect();
        let located = |node: Identity, address| [(node.into(), BasicNode::new(address))].into();
        let change = match change {
            Change::SetAddress(node, address) => ChangeMembers::SetNodes(located(node, address)),
            Change::AddLearner { node, address, dropped } => ChangeMembers::Batch(vec![
                ChangeMembers::RemoveNodes(ids(dropped)),
                ChangeMembers::AddNodes(located(node, address)),
            ]),
            Change::SetVoters { voters, dropped } => ChangeMembers::Batch(vec![
                ChangeMembers::ReplaceAllVoters(ids(voters)),
                ChangeMembers::RemoveNodes(ids(dropped)),
            ]),
            Change::LeaveJointConsensus => ChangeMembers::AddVoterIds(BTreeSet::new()),
        };
        let changed = self.raft.change_membership(change, false).await.map_err(|error| {
            Error::new(ErrorCode::Unavailable, format!("the quorum cannot be changed now: {error}"))
        })?;
        // The metrics follow a moment later, and the next step reads them.
        self.watch(|metrics| (metrics.last_applied >= Some(changed.log_id)).then_some(())).await;
        Ok(())
    }
}

/// Waits for a controller that was started a moment ago.
async fn identify_patiently(network: &Network, address: &str) -> Result<Peer, Error> {
    let mut failure = Error::new(ErrorCode::TimedOut, "no answer");
    let answer = async {
        loop {
            match network.identify(address, STARTING_LIMIT).await {
                Ok(answer) => return answer,
                Err(error) => failure = error,
            }
            sleep(STARTING_PAUSE).await;
        }
    };
    timeout(STARTING_LIMIT, answer).await.map_err(|_| failure)
}
