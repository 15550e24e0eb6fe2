//! Changes of membership, as the leader makes them. The caller makes one at a time.
//!
//! A controller always joins as a learner. [`Node::advance`] looks at the membership and takes the next
//! step, so whichever controller leads finishes what its predecessor began. A learner that has the id
//! of a voter takes that voter's place in one change, so the number of voters never dips.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use openraft::{BasicNode, ChangeMembers};
use raftline_metadata::{RecoveryEpoch, Release, Voter};
use raftline_proto::{ClusterId, ControllerId, Error, ErrorCode, ids, internal as wire};
use tokio::time::{sleep, timeout};

use super::leadership::{LEASE, Successor};
use super::network::Network;
use super::types::{Membership, NodeId, Wire};
use super::{Member, Node};
use crate::config::MAX_VOTERS;

/// How long a controller has to answer before a change is refused for its sake.
const ANSWER_LIMIT: Duration = Duration::from_secs(2);
const STARTING_LIMIT: Duration = Duration::from_secs(5);
const STARTING_PAUSE: Duration = Duration::from_millis(50);
/// A learner gets its vote when it is this close to the end of the log.
const CAUGHT_UP_ENTRIES: u64 = 16;

fn refused(message: String, help: impl Into<String>) -> Error {
    Error::new(ErrorCode::Refused, message).with_help(help)
}

impl Node {
    /// Makes the controller at `address` a learner, unless it is a member. Returns whether it votes.
    pub async fn add(&self, Voter { id, address }: &Voter) -> Result<bool, Error> {
        let cannot = |why: String, help: &str| refused(format!("cannot add controller {id}: {why}"), help);
        let members = self.members(&self.metrics());
        let answer = identify_patiently(&self.network, address).await.map_err(|error| {
            let help = "start it first, with --quorum listing itself and the present controllers";
            cannot(format!("no controller answers at {address} ({error})"), help)
        })?;
        let node = NodeId::required(answer.node.clone())?;
        if node.id() != *id {
            return Err(cannot(
                format!("{address} is controller {}", node.id()),
                "check the id and the address",
            ));
        }
        Release::from_wire(answer.release.as_ref())
            .check_joins(self.publisher.image().level())
            .map_err(|error| Error { message: format!("cannot add controller {id}: {error}"), ..error })?;
        if let Some(member) = members.iter().find(|member| member.node == node) {
            let on_record = self.metrics().membership_config.get_node(&node).map(|node| node.addr.clone());
            if on_record.as_ref() != Some(address) {
                self.network.found(node, address);
                self.change(ChangeMembers::SetNodes([(node, BasicNode::new(address))].into())).await?;
            }
            return Ok(member.votes);
        }
        let afresh =
            "start it with an empty data directory, and with --quorum listing the present controllers too";
        if let Some(other) = ClusterId::from_optional_bytes(&answer.cluster_id)? {
            if Some(other) != self.network.cluster_id() {
                return Err(cannot(format!("it belongs to another cluster, {other}"), afresh));
            } else if RecoveryEpoch::from_wire(answer.recovery_epoch) != self.publisher.recovery_epoch() {
                return Err(cannot("its metadata is not from this recovery of the quorum".into(), afresh));
            }
        }
        for namesake in members.iter().filter(|member| member.node.id() == *id) {
            if self.answers(namesake).await {
                let why = format!("another controller {id} is running at {}", namesake.address);
                return Err(cannot(why, "give each controller its own --id"));
            }
        }
        let others: BTreeSet<_> =
            members.iter().map(|member| member.node.id()).filter(|other| other != id).collect();
        if others.len() >= MAX_VOTERS {
            return Err(cannot(format!("a quorum has at most {MAX_VOTERS} controllers"), "remove one first"));
        }
        self.admit(node, address, &members).await.map(|()| false)
    }

    /// A learner with the same id is an earlier attempt, and goes.
    async fn admit(&self, node: NodeId, address: &str, members: &[Member]) -> Result<(), Error> {
        let earlier = members.iter().filter(|member| !member.votes && member.node.id() == node.id());
        self.network.found(node, address);
        self.change(ChangeMembers::Batch(vec![
            ChangeMembers::RemoveNodes(earlier.map(|member| member.node).collect()),
            ChangeMembers::AddNodes(BTreeMap::from([(node, BasicNode::new(address))])),
        ]))
        .await?;
        tracing::info!(
            "controller {} at {address} is a learner, and gets a vote once it has caught up",
            node.id()
        );
        Ok(())
    }

    /// Returns whether `id` was a member. The leader does not remove itself: it hands over, and
    /// sends the caller on to its successor.
    pub async fn remove(&self, id: ControllerId) -> Result<bool, Error> {
        let (leaving, mut staying): (Vec<_>, Vec<_>) =
            self.members(&self.metrics()).into_iter().partition(|member| member.node.id() == id);
        staying.retain(|member| member.votes);
        if leaving.is_empty() {
            return Ok(false);
        } else if leaving.iter().any(|member| member.votes) {
            let answers = join_all(staying.iter().map(|member| self.answers(member))).await;
            let ids = staying.iter().map(|member| member.node.id());
            check_majority(id, &ids.zip(answers).collect::<Vec<_>>())?;
        }
        if id == self.id.id() {
            return Err(self.transfer(None).await);
        }
        self.change(ChangeMembers::Batch(vec![
            ChangeMembers::ReplaceAllVoters(staying.iter().map(|member| member.node).collect()),
            ChangeMembers::RemoveNodes(leaving.iter().filter(|m| !m.votes).map(|m| m.node).collect()),
        ]))
        .await?;
        Ok(true)
    }

    /// Hands over to another voter. The error is a refusal, or else sends the caller on to it.
    pub async fn transfer(&self, to: Option<ControllerId>) -> Error {
        let voters: Vec<_> =
            self.members(&self.metrics()).into_iter().filter(|member| member.votes).collect();
        let status = "see the controllers with `raftline quorum status`";
        if let Some(id) = to.filter(|id| voters.iter().all(|voter| voter.node.id() != *id)) {
            let voters = ids::list(voters.iter().map(|voter| voter.node.id()));
            return refused(format!("controller {id} is not a voter: the voters are {voters}"), status);
        }
        if self.pass_lead(to.map_or(Successor::Any, Successor::Only), ANSWER_LIMIT).await {
            return self.redirect();
        }
        let why = to.map_or("no other voter takes".into(), |id| format!("controller {id} does not take"));
        refused(format!("controller {} cannot hand over: {why} the lead", self.id.id()), status)
    }

    /// Takes the step that the membership calls for, if any.
    pub async fn advance(&self) -> Result<(), Error> {
        let metrics = self.metrics();
        let members = self.members(&metrics);
        if metrics.membership_config.membership().get_joint_config().len() > 1 {
            return self.change(ChangeMembers::AddVoterIds(BTreeSet::new())).await;
        }
        // It must hold the entry that made it a member, and so all of any snapshot.
        let end = metrics.local_committed.map_or(0, |id| id.index);
        let goal =
            metrics.membership_config.log_id().map(|id| id.index.max(end.saturating_sub(CAUGHT_UP_ENTRIES)));
        let is_ready = |member: &&Member| !member.votes && member.matched >= goal && member.is_heard();
        let Some(learner) = members.iter().find(is_ready) else { return Ok(()) };
        let others = metrics.membership_config.voter_ids().filter(|voter| voter.id() != learner.node.id());
        self.change(ChangeMembers::ReplaceAllVoters(others.chain([learner.node]).collect())).await
    }

    /// The members at whose address a blank controller with the same id answers instead.
    pub async fn wiped(&self) -> Vec<Voter> {
        let members = self.members(&self.metrics());
        let check = async |member: &Member| {
            let answer = self
                .network
                .identify(&member.address, ANSWER_LIMIT)
                .await
                .ok()
                .filter(|answer| answer.blank)?;
            let node = NodeId::required(answer.node).ok()?;
            (node.id() == member.node.id() && members.iter().all(|member| member.node != node))
                .then(|| Voter { id: node.id(), address: member.address.clone() })
        };
        let silent = members.iter().filter(|member| member.node != self.id && !member.is_heard());
        join_all(silent.map(check)).await.into_iter().flatten().collect()
    }

    /// Asks now, because a heartbeat that was answered a moment ago says little.
    async fn answers(&self, member: &Member) -> bool {
        let is_it =
            |answer: wire::IdentifyResponse| answer.node == Some(member.node.to_wire()) && !answer.stopping;
        member.node == self.id || self.network.identify(&member.address, ANSWER_LIMIT).await.is_ok_and(is_it)
    }

    async fn change(&self, change: ChangeMembers<NodeId, BasicNode>) -> Result<(), Error> {
        let changed = self.raft.change_membership(change, false).await.map_err(|error| {
            Error::new(ErrorCode::Unavailable, format!("the quorum cannot be changed now: {error}"))
        })?;
        // The metrics follow a moment later, and the next step reads them.
        self.watch(|metrics| (metrics.last_applied >= Some(changed.log_id)).then_some(())).await;
        Ok(())
    }
}

impl Member {
    pub(super) fn is_heard(&self) -> bool {
        self.silence.is_some_and(|silence| silence < LEASE)
    }
}

/// Tells the change of voters that ends with `new`, if there is one.
pub(super) fn cause_of_change(old: &Membership, new: &Membership) -> Option<String> {
    let (before, [after]) = (old.get_joint_config().first()?, &new.get_joint_config()[..]) else {
        return None;
    };
    let has = |voters: &BTreeSet<NodeId>, id| voters.iter().any(|voter| voter.id() == id);
    let causes = before.union(after).filter_map(|node| {
        let id = node.id();
        let what = match (before.contains(node), after.contains(node)) {
            (true, true) if old.get_node(node) == new.get_node(node) => return None,
            (true, true) => format!("moved to {}", new.get_node(node)?.addr),
            (true, false) if has(after, id) => return None,
            (true, false) => "was removed from the quorum".into(),
            (false, _) if has(before, id) => "has a new data directory, and replaced its former self".into(),
            (false, _) => "was added to the quorum".into(),
        };
        Some(format!("controller {id} {what}"))
    });
    causes.reduce(|all, next| format!("{all}; {next}"))
}

/// Waits for a controller that was started a moment ago.
async fn identify_patiently(network: &Network, address: &str) -> Result<wire::IdentifyResponse, Error> {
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

/// `staying` is each voter that would remain without `leaving`, and whether it answers.
fn check_majority(leaving: ControllerId, staying: &[(ControllerId, bool)]) -> Result<(), Error> {
    let cannot =
        |why: String, help: &str| Err(refused(format!("cannot remove controller {leaving}: {why}"), help));
    let silent: Vec<_> = staying.iter().filter(|(_, answers)| !answers).map(|(id, _)| *id).collect();
    let majority = staying.len() / 2 + 1;
    if staying.is_empty() {
        cannot("it is the only voter".into(), "add another first, with `raftline quorum add`")
    } else if staying.len() - silent.len() < majority {
        let why = format!(
            "the quorum would lose its majority: it would need {majority} of the voters {}, and there is no \
             answer from {}",
            ids::list(staying.iter().map(|(id, _)| id)),
            ids::list(silent)
        );
        cannot(why, "start the controllers that do not answer, or remove those first")
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removal_needs_an_answer_from_a_majority_of_those_that_stay() {
        let allowed = |answers: &[bool]| {
            let staying: Vec<_> = (2..).map(ControllerId).zip(answers.iter().copied()).collect();
            check_majority(ControllerId(1), &staying).is_ok()
        };
        assert!(allowed(&[true]) && allowed(&[true, true]) && allowed(&[true, true, false]));
        assert!(!allowed(&[]) && !allowed(&[true, false]) && !allowed(&[true, true, false, false]));
    }
}
