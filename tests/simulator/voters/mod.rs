//! The controllers' policy for campaigning, founding and changing voters, on a model of Raft.
//!
//! Controllers start in any order, crash, lose their disks and are cut off, while an operator adds and removes them.
//! No second cluster may be founded, and no controller may get two votes. Afterwards every member must vote again,
//! and the death of the leader must cost one election, right after the lease, unless the disks are slow.

mod net;
mod raft;
mod shell;

use std::collections::BTreeSet;
use std::time::Duration;

use raftline_decide::quorum::{Identity, LEASE};
use raftline_proto::ControllerId;

use crate::world::ms;
use net::Net;

const CONTROLLERS: u32 = 5;
const STORM: Duration = Duration::from_secs(12);
const RECOVERY_LIMIT: Duration = Duration::from_secs(60);

pub fn run(seed: u64) {
    let mut net = Net::new(seed);
    let sync_time = ms([1, 1, 20, 500][net.rng.usize(..4)]);
    for id in (1..=CONTROLLERS).map(ControllerId) {
        net.format(id, sync_time);
        let delay = ms(net.rng.u64(..1000));
        net.after(delay, move |net| net.start(id));
    }
    let mut removed = BTreeSet::new();
    while net.time < STORM {
        let pause = ms(net.rng.u64(..600));
        net.run_for(pause);
        net.strike(&mut removed);
    }
    net.run_for(Duration::from_secs(3));
    assert!(net.run_until(RECOVERY_LIMIT, Net::is_whole), "the quorum is stuck: {:?}", net.committed.last());
    let voters: BTreeSet<_> = net.voters().iter().map(|voter| voter.id).collect();
    assert!(shell::FOUNDERS.iter().all(|id| voters.contains(id) || removed.contains(id)), "a voter was lost");

    // A removed controller is stopped, as the manual says.
    (1..=CONTROLLERS).map(ControllerId).filter(|id| !voters.contains(id)).for_each(|id| net.crash(id));
    net.run_for(Duration::from_secs(5));
    if let Some(leader) = net.leader().filter(|_| voters.len() >= 3) {
        let term = net.node(leader).stored.term;
        net.crash(leader.id);
        // A candidate whose disk is slower than a turn may find that the next voter has started too.
        let (elections, limit) =
            if sync_time < ms(50) { (1, LEASE + ms(150) + 3 * sync_time) } else { (3, 20 * sync_time) };
        assert!(net.run_until(limit, |net| net.leader().is_some()), "a failover takes over {limit:?}");
        assert!(
            net.leaders.keys().last() <= Some(&(term + elections)),
            "a failover takes too many elections"
        );
    }
}

impl Net {
    fn leader(&self) -> Option<Identity> {
        let leading = self.nodes.values().filter(|node| node.volatile.followers.is_some());
        leading.max_by_key(|node| node.stored.term).map(|node| node.identity)
    }

    fn voters(&self) -> BTreeSet<Identity> {
        self.committed.last().map(|(_, config)| config.all_voters()).unwrap_or_default()
    }

    /// Whether every member votes, under its present identity, and holds the whole log.
    fn is_whole(&self) -> bool {
        let Some(membership) = self.leader().and_then(|leader| self.membership(leader)) else { return false };
        let holds_all = |node: Identity| {
            self.nodes[&node.id].identity == node && self.nodes[&node.id].stored.log == self.committed
        };
        !membership.is_joint && membership.members.iter().all(|member| member.votes && holds_all(member.node))
    }

    fn strike(&mut self, removed: &mut BTreeSet<ControllerId>) {
        let leader = self.leader();
        let any = ControllerId(self.rng.u32(1..=CONTROLLERS));
        let id = leader.filter(|_| self.rng.bool()).map_or(any, |leader| leader.id);
        let span = ms(self.rng.u64(10..3000));
        match (self.rng.u8(..6), leader) {
            (0, _) => {
                self.crash(id);
                self.after(span, move |net| net.start(id));
            }
            (1, _) => {
                let others = (1..=CONTROLLERS).map(ControllerId).filter(|other| *other != id);
                let mut cuts: Vec<_> = others.flat_map(|other| [(id, other), (other, id)]).collect();
                if self.rng.bool() {
                    cuts.retain(|_| self.rng.bool());
                }
                self.blocked.extend(&cuts);
                self.after(span, move |net| net.blocked.retain(|cut| !cuts.contains(cut)));
            }
            // One disk at a time, of a quorum that can do without it.
            (2, _)
                if self.is_whole()
                    && self.voters().len() >= 3
                    && self.voters().contains(&self.nodes[&id].identity) =>
            {
                self.format(id, self.nodes[&id].sync_time);
                self.after(span / 10, move |net| net.start(id));
            }
            (3, Some(leader)) => self.add(leader, any),
            (4, Some(leader)) if self.voters().len() > 3 => {
                removed.extend(self.remove(leader, any).then_some(any))
            }
            _ => {}
        }
    }
}
