//! What a controller's shell does with the policy: it describes Raft's state, asks the others, and takes each step.

use std::collections::BTreeSet;
use std::time::Duration;

use raftline_decide::quorum::campaign::{Campaign, Situation};
use raftline_decide::quorum::membership::{Change, Cluster, Member, Membership, Removal};
use raftline_decide::quorum::{Identity, Peer, founding};
use raftline_metadata::{Level, Release, Voter};
use raftline_proto::{ControllerId, Error, ErrorCode};

use super::net::Net;
use super::raft::{Config, Volatile};
use crate::world::ms;

pub const FOUNDERS: [ControllerId; 3] = [ControllerId(1), ControllerId(2), ControllerId(3)];

fn contact(id: ControllerId) -> Voter {
    Voter { id, address: id.to_string() }
}

/// A later controller's `--quorum` lists the founders and itself.
fn contacts_of(id: ControllerId) -> Vec<ControllerId> {
    FOUNDERS.into_iter().chain((!FOUNDERS.contains(&id)).then_some(id)).collect()
}

impl Net {
    pub fn start(&mut self, id: ControllerId) {
        let (process, time, node) = (self.serial(), self.time, self.nodes.get_mut(&id).unwrap());
        if node.is_up {
            return;
        }
        let me = node.identity;
        node.stored.has_leader &= node.stored.voted_for != Some(me);
        (node.is_up, node.process, node.is_summoned, node.volatile) =
            (true, process, false, Volatile::default());
        node.volatile.voted_at = node.stored.has_leader.then_some(time);
        let campaign = Campaign::new(!node.stored.is_blank());
        self.join(me, campaign);
        self.tend_membership(me);
    }

    pub fn crash(&mut self, id: ControllerId) {
        let node = self.nodes.get_mut(&id).unwrap();
        (node.is_up, node.process, node.volatile) = (false, 0, Volatile::default());
    }

    fn identify(&self, from: ControllerId, id: ControllerId) -> Result<Peer, Error> {
        if !self.reaches(from, id) || !self.reaches(id, from) {
            return Err(Error::new(ErrorCode::TimedOut, "no answer"));
        }
        let node = &self.nodes[&id];
        Ok(Peer {
            node: node.identity,
            is_blank: node.stored.is_blank(),
            is_stopping: false,
            has_slow_disk: false,
            founders: contacts_of(id),
            members: node.stored.config().members.into_iter().collect(),
            committed_membership: None,
            cluster: None,
            recovery_epoch: Default::default(),
            release: Release::own(),
        })
    }

    fn join(&mut self, me: Identity, campaign: Campaign<Duration>) {
        if !self.node(me).stored.is_blank() {
            return self.campaign(me, campaign);
        }
        let contacts: Vec<_> = contacts_of(me.id).into_iter().map(contact).collect();
        let others = contacts.iter().filter(|other| other.id != me.id);
        let answers: Vec<_> = others.map(|other| self.identify(me.id, other.id)).collect();
        let is_summoned = self.node(me).is_summoned;
        if let founding::Step::Found(voters) = founding::step(me, &contacts, &answers, is_summoned) {
            assert!(self.committed.is_empty(), "controller {} founds a second cluster", me.id);
            let members: BTreeSet<_> = voters.into_iter().map(|(node, _)| node).collect();
            self.node(me).stored.log.push((0, Config { voters: vec![members.clone()], members }));
        }
        self.call(me, me, ms(50), move |net| net.join(me, campaign));
    }

    fn campaign(&mut self, me: Identity, mut campaign: Campaign<Duration>) {
        let (time, node) = (self.time, self.node(me));
        let step = campaign.step(&Situation {
            me,
            leads: node.volatile.followers.is_some(),
            voters: node.stored.config().all_voters().into_iter().collect(),
            leader: node.stored.voted_for.filter(|_| node.stored.has_leader),
            has_leader: node.stored.has_leader,
            last_vote: node.volatile.voted_at.map(|at| (at, time - at)),
            idle_for: Duration::MAX,
            vote_save_time: node.sync_time,
        });
        if step.starts_pre_vote {
            self.ask_for_votes(me, true);
        }
        self.call(me, me, step.pause, move |net| net.campaign(me, campaign));
    }

    /// `None` unless `me` leads and has committed its whole log, so that it may make a change.
    pub fn membership(&self, me: Identity) -> Option<Membership> {
        let node = &self.nodes[&me.id];
        let (config, end) = (node.stored.config(), node.stored.log.len());
        let followers = node.volatile.followers.as_ref().filter(|_| node.volatile.committed == end)?;
        let member = |node: &Identity| Member {
            node: *node,
            address: contact(node.id).address,
            recorded_address: contact(node.id).address,
            votes: config.all_voters().contains(node),
            matched: followers.get(node).map(|(held, _)| *held as u64),
            silence: followers.get(node).map(|(_, at)| self.time - *at),
        };
        let members = config.members.iter().map(member).collect();
        let (index, committed) = (Some(end as u64), end as u64);
        Some(Membership { me, members, is_joint: config.voters.len() > 1, index, committed })
    }

    fn tend_membership(&mut self, me: Identity) {
        self.call(me, me, ms(100), move |net| net.tend_membership(me));
        let Some(membership) = self.membership(me) else { return };
        let replacement =
            |member: &Member| membership.replacement(member, &self.identify(me.id, member.node.id).ok()?);
        let wiped = membership.silent().find_map(replacement);
        match (membership.next_change(), wiped) {
            (Some(change), _) => self.change(me, change),
            (None, Some(wiped)) => self.add(me, wiped.id),
            (None, None) => {}
        }
    }

    fn running<'a>(&self, me: Identity, members: impl Iterator<Item = &'a Member>) -> BTreeSet<Identity> {
        let runs = |node: &Identity| self.identify(me.id, node.id).is_ok_and(|peer| peer.stays_as(*node));
        members.map(|member| member.node).filter(runs).collect()
    }

    pub fn add(&mut self, me: Identity, id: ControllerId) {
        let Some(membership) = self.membership(me).filter(|membership| !membership.is_joint) else { return };
        let Ok(peer) = self.identify(me.id, id) else { return };
        let cluster = Cluster { id: None, level: Level::NEWEST, recovery_epoch: Default::default() };
        let running = self.running(me, membership.namesakes(peer.node));
        if let Ok(Some(change)) = membership.add(&contact(id), &peer, cluster, &running) {
            self.change(me, change);
        }
    }

    /// Returns whether the removal has begun.
    pub fn remove(&mut self, me: Identity, id: ControllerId) -> bool {
        let Some(membership) = self.membership(me).filter(|membership| !membership.is_joint) else {
            return false;
        };
        let running = self.running(me, membership.staying_voters(id));
        let Ok(Removal::Change(change)) = membership.remove(id, &running) else { return false };
        self.change(me, change);
        true
    }

    fn change(&mut self, me: Identity, change: Change) {
        let stored = &mut self.node(me).stored;
        let mut config = stored.config();
        match change {
            Change::SetAddress(..) => unreachable!("no controller moves"),
            Change::AddLearner { node, dropped, .. } => {
                config.members = &config.members - &dropped;
                config.members.insert(node);
            }
            Change::SetVoters { voters, dropped } => {
                let ids: BTreeSet<_> = voters.iter().map(|voter| voter.id).collect();
                assert_eq!(ids.len(), voters.len(), "one controller gets two votes");
                config.members = &config.members - &dropped;
                config.voters.push(voters);
            }
            Change::LeaveJointConsensus => {
                let old = config.voters.remove(0);
                config.members = &config.members - &(&old - &config.voters[0]);
            }
        }
        stored.log.push((stored.term, config));
    }
}
