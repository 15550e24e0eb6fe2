//! Changes of the voters, as the Raft leader makes them. The caller makes one at a time.
//!
//! A controller always joins as a learner. [`Membership::next_change`] looks at the membership and gives the next
//! step, so whichever controller leads finishes what its predecessor began. A learner that has the id of a voter takes
//! that voter's place in one change, so the number of voters never dips.

use std::collections::BTreeSet;
use std::time::Duration;

use raftline_metadata::{Level, RecoveryEpoch, Voter};
use raftline_proto::{ClusterId, ControllerId, Error, ErrorCode, ids};

use super::peer::{Identity, Peer};
use super::{LEASE, MAX_VOTERS};

/// A learner gets its vote when it is this close to the end of the log.
const CAUGHT_UP_ENTRIES: u64 = 16;

/// The latest membership in one controller's log.
#[derive(Clone, Debug)]
pub struct Membership {
    pub me: Identity,
    pub members: Vec<Member>,
    /// A change of voters is half done, and both the old and the new voters count (joint consensus).
    pub is_joint: bool,
    /// The index of the entry that lists these members.
    pub index: Option<u64>,
    pub committed: u64,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub node: Identity,
    /// Where it is reached, which may not be the address on record.
    pub address: String,
    pub recorded_address: String,
    pub votes: bool,
    /// These two are known only to a leader.
    pub matched: Option<u64>,
    pub silence: Option<Duration>,
}

/// What a controller must share with the cluster that it joins.
#[derive(Clone, Copy, Debug)]
pub struct Cluster {
    pub id: Option<ClusterId>,
    pub level: Level,
    pub recovery_epoch: RecoveryEpoch,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    SetAddress(Identity, String),
    /// A learner with the same id is an earlier attempt, and is dropped.
    AddLearner {
        node: Identity,
        address: String,
        dropped: BTreeSet<Identity>,
    },
    /// The voters that are left out are removed, and so are the `dropped` learners.
    SetVoters {
        voters: BTreeSet<Identity>,
        dropped: BTreeSet<Identity>,
    },
    LeaveJointConsensus,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Removal {
    NotAMember,
    /// The leader does not remove itself. Its successor does.
    HandOverFirst,
    Change(Change),
}

/// Which voters a leader may hand over to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Successor {
    Any,
    Only(ControllerId),
    WithWorkingDisk,
}

impl Member {
    pub fn is_heard(&self) -> bool {
        self.silence.is_some_and(|silence| silence < LEASE)
    }
}

fn refused(message: String, help: &str) -> Error {
    Error::new(ErrorCode::Refused, message).with_help(help)
}

impl Membership {
    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.votes)
    }

    pub fn member(&self, node: Identity) -> Option<&Member> {
        self.members.iter().find(|member| member.node == node)
    }

    fn learners_with(&self, id: ControllerId) -> BTreeSet<Identity> {
        let learners = self.members.iter().filter(|member| !member.votes && member.node.id == id);
        learners.map(|member| member.node).collect()
    }

    /// The change that the membership itself calls for, if any.
    pub fn next_change(&self) -> Option<Change> {
        if self.is_joint {
            return Some(Change::LeaveJointConsensus);
        }
        // A learner must hold the entry that made it a member, and so all of any snapshot.
        let goal = self.index.map(|index| index.max(self.committed.saturating_sub(CAUGHT_UP_ENTRIES)));
        let is_ready = |member: &&Member| !member.votes && member.matched >= goal && member.is_heard();
        let learner = self.members.iter().find(is_ready)?.node;
        let others = self.voters().map(|voter| voter.node).filter(|voter| voter.id != learner.id);
        Some(Change::SetVoters { voters: others.chain([learner]).collect(), dropped: BTreeSet::new() })
    }

    /// The members to ask before [`add`](Self::add): those with the same id as a node that is not a member.
    pub fn namesakes(&self, node: Identity) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(move |member| member.node.id == node.id && self.member(node).is_none())
    }

    /// The change that makes `peer`, which has answered at the wanted address, a member. `running` has the
    /// [namesakes](Self::namesakes) that have answered too.
    pub fn add(
        &self,
        Voter { id, address }: &Voter,
        peer: &Peer,
        cluster: Cluster,
        running: &BTreeSet<Identity>,
    ) -> Result<Option<Change>, Error> {
        let cannot =
            |why: String, help: &str| Err(refused(format!("cannot add controller {id}: {why}"), help));
        let node = peer.node;
        if node.id != *id {
            return cannot(format!("{address} is controller {}", node.id), "check the id and the address");
        }
        (peer.release.check_joins(cluster.level))
            .map_err(|error| error.context(format!("cannot add controller {id}")))?;
        if let Some(member) = self.member(node) {
            return Ok(
                (member.recorded_address != *address).then(|| Change::SetAddress(node, address.clone()))
            );
        }
        let afresh =
            "start it with an empty data directory, and with --quorum listing the present controllers too";
        if let Some(other) = peer.cluster {
            if Some(other) != cluster.id {
                return cannot(format!("it belongs to another cluster, {other}"), afresh);
            } else if peer.recovery_epoch != cluster.recovery_epoch {
                return cannot("its metadata is not from this recovery of the quorum".into(), afresh);
            }
        }
        if let Some(namesake) = self.namesakes(node).find(|member| running.contains(&member.node)) {
            let why = format!("another controller {id} is running at {}", namesake.address);
            return cannot(why, "give each controller its own --id");
        }
        let others: BTreeSet<_> =
            self.members.iter().map(|member| member.node.id).filter(|it| it != id).collect();
        if others.len() >= MAX_VOTERS {
            return cannot(format!("a quorum has at most {MAX_VOTERS} controllers"), "remove one first");
        }
        Ok(Some(Change::AddLearner { node, address: address.clone(), dropped: self.learners_with(*id) }))
    }

    /// The members to ask before [`remove`](Self::remove): the voters that would stay, if `id` votes.
    pub fn staying_voters(&self, id: ControllerId) -> impl Iterator<Item = &Member> {
        let votes = self.voters().any(|voter| voter.node.id == id);
        self.voters().filter(move |voter| votes && voter.node.id != id)
    }

    /// `running` has the [staying voters](Self::staying_voters) that have just answered.
    pub fn remove(&self, id: ControllerId, running: &BTreeSet<Identity>) -> Result<Removal, Error> {
        if self.members.iter().all(|member| member.node.id != id) {
            return Ok(Removal::NotAMember);
        } else if self.voters().any(|voter| voter.node.id == id) {
            let staying = self.staying_voters(id).map(|voter| (voter.node.id, running.contains(&voter.node)));
            check_majority(id, &staying.collect::<Vec<_>>())?;
        }
        if id == self.me.id {
            return Ok(Removal::HandOverFirst);
        }
        let voters = self.voters().map(|voter| voter.node).filter(|voter| voter.id != id).collect();
        Ok(Removal::Change(Change::SetVoters { voters, dropped: self.learners_with(id) }))
    }

    /// The members that may have lost their disks.
    pub fn silent(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.node != self.me && !member.is_heard())
    }

    /// The controller to [`add`](Self::add), if `peer` is a blank one that answers in the place of a silent member.
    pub fn replacement(&self, member: &Member, peer: &Peer) -> Option<Voter> {
        (peer.is_blank && peer.node.id == member.node.id && self.member(peer.node).is_none())
            .then(|| Voter { id: peer.node.id, address: member.address.clone() })
    }

    /// The members to ask before [`successor`](Self::successor).
    pub fn possible_successors(&self, to: Successor) -> impl Iterator<Item = &Member> {
        self.voters().filter(move |voter| {
            voter.node != self.me && !matches!(to, Successor::Only(id) if id != voter.node.id)
        })
    }

    /// The voter with the longest log among those that have answered, and are not stopping. A slow disk comes last.
    pub fn successor(&self, to: Successor, answers: &[Peer]) -> Option<Identity> {
        let willing = self.possible_successors(to).filter_map(|voter| {
            let peer = answers.iter().find(|peer| peer.stays_as(voter.node) && !peer.is_blank)?;
            let is_passed_over = peer.has_slow_disk && to == Successor::WithWorkingDisk;
            (!is_passed_over).then_some((!peer.has_slow_disk, voter.matched, voter.node))
        });
        willing.max().map(|(.., node)| node)
    }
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
