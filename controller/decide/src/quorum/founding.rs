//! How a blank controller becomes a voter.
//!
//! The lowest id in the quorum founds the cluster, and only when every voter answers, is blank, and
//! lists the same ids. The first membership names each one's directory, so a controller that is
//! blank because it was wiped can neither vote again nor found a second cluster beside the first.
//! Any other blank controller waits until the leader adds it.

use raftline_metadata::Voter;
use raftline_proto::{Error, ids};

use super::peer::{Identity, Peer};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Store these voters, with their addresses, as the first entry of the log.
    Found(Vec<(Identity, String)>),
    /// Why not, in words that follow the controller's name.
    Wait(String),
}

/// Why the cluster cannot be founded. The greatest is the one to report.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    Silent(String),
    Misconfigured(String),
    Founded(String),
}

/// The next step of a blank controller. `contacts` is its `--quorum`, in order of id, and `answers` has one answer
/// for each of those but itself. `is_summoned` says that a running cluster has called it under an earlier identity.
pub fn step(me: Identity, contacts: &[Voter], answers: &[Result<Peer, Error>], is_summoned: bool) -> Step {
    if is_summoned {
        return Step::Wait("has lost its disk, and waits to replace its former self".into());
    }
    let own = contacts.iter().filter(|contact| contact.id == me.id);
    let (mut voters, mut obstacle): (Vec<_>, _) = (own.map(|own| (me, own.address.clone())).collect(), None);
    for (contact, answer) in contacts.iter().filter(|contact| contact.id != me.id).zip(answers) {
        match check(me, contacts, contact, answer) {
            Ok(node) => voters.push((node, contact.address.clone())),
            Err(found) => obstacle = obstacle.max(Some(found)),
        }
    }
    match obstacle {
        None if contacts[0].id == me.id => Step::Found(voters),
        None => Step::Wait(format!("waits for controller {} to found the cluster", contacts[0].id)),
        Some(Obstacle::Silent(why) | Obstacle::Misconfigured(why)) => {
            Step::Wait(format!("is blank, and founding a cluster takes every controller in --quorum: {why}"))
        }
        Some(Obstacle::Founded(why)) => Step::Wait(why),
    }
}

/// The identity of a contact that is fit to found the cluster with.
fn check(
    me: Identity,
    contacts: &[Voter],
    Voter { id, address }: &Voter,
    answer: &Result<Peer, Error>,
) -> Result<Identity, Obstacle> {
    let silent = |error| Obstacle::Silent(format!("controller {id} at {address} does not answer ({error})"));
    let peer = answer.as_ref().map_err(silent)?;
    if peer.node.id != *id {
        Err(Obstacle::Misconfigured(format!("{address} is controller {}, not {id}", peer.node.id)))
    } else if peer.members.contains(&me) || (!peer.is_blank && peer.members.is_empty()) {
        Err(Obstacle::Founded("waits to hear from the active controller".into()))
    } else if !peer.is_blank {
        Err(Obstacle::Founded(format!(
            "has a blank data directory, and the cluster was founded without it; it has no vote until the \
             active controller takes it in (for a new id, run `raftline quorum add {}@HOST:PORT`)",
            me.id
        )))
    } else if !contacts.iter().map(|contact| &contact.id).eq(&peer.founders) {
        Err(Obstacle::Misconfigured(format!(
            "the --quorum of controller {id} lists {}",
            ids::list(&peer.founders)
        )))
    } else {
        Ok(peer.node)
    }
}
