//! Just enough of Raft to put our policy on: terms, pre-votes, leases, and a log of memberships with joint consensus.
//!
//! A leader sends its whole log, which is short. An answer that needs a stored vote waits for the node's disk.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use raftline_decide::quorum::{Identity, LEASE};

use super::net::Net;
use crate::world::ms;

const HEARTBEAT: Duration = Duration::from_millis(80);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    /// Two sets during a change.
    pub voters: Vec<BTreeSet<Identity>>,
    pub members: BTreeSet<Identity>,
}

impl Config {
    pub fn all_voters(&self) -> BTreeSet<Identity> {
        self.voters.iter().flatten().copied().collect()
    }

    fn has_majority(&self, agrees: impl Fn(&Identity) -> bool) -> bool {
        self.voters.iter().all(|set| 2 * set.iter().filter(|voter| agrees(voter)).count() > set.len())
    }
}

/// Its term, and the membership from it on.
pub type ModelEntry = (u64, Config);

/// What survives a crash.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    pub term: u64,
    pub voted_for: Option<Identity>,
    pub has_leader: bool,
    pub log: Vec<ModelEntry>,
}

#[derive(Debug, Default)]
pub struct Volatile {
    pub voted_at: Option<Duration>,
    pub committed: usize,
    /// For a leader: how many entries each member holds, and when it last said so.
    pub followers: Option<BTreeMap<Identity, (usize, Duration)>>,
    /// The term that it asks for, whether as a pre-vote, and who has agreed.
    ballot: Option<(u64, bool, BTreeSet<Identity>)>,
}

impl Stored {
    pub fn is_blank(&self) -> bool {
        self.term == 0 && self.log.is_empty()
    }

    pub fn config(&self) -> Config {
        self.log.last().map(|(_, config)| config.clone()).unwrap_or_default()
    }

    fn tip(&self) -> (u64, usize) {
        (self.log.last().map_or(0, |(term, _)| *term), self.log.len())
    }
}

impl Net {
    pub fn ask_for_votes(&mut self, me: Identity, is_pre_vote: bool) {
        let (time, node) = (self.time, self.node(me));
        let (term, tip) = (node.stored.term + 1, node.stored.tip());
        if !is_pre_vote {
            (node.stored.term, node.stored.voted_for, node.stored.has_leader) = (term, Some(me), false);
            node.volatile.voted_at = Some(time);
        }
        node.volatile.ballot = Some((term, is_pre_vote, BTreeSet::new()));
        let (voters, saving) =
            (node.stored.config().all_voters(), if is_pre_vote { ms(0) } else { node.sync_time });
        for voter in voters {
            self.call(me, voter, saving, move |net| {
                if voter == me || net.grant(voter, me, term, tip, is_pre_vote) {
                    let saving = if is_pre_vote || voter == me { ms(0) } else { net.node(voter).sync_time };
                    net.call(voter, me, saving, move |net| net.on_granted(me, voter, term, is_pre_vote));
                }
            });
        }
    }

    fn grant(
        &mut self,
        me: Identity,
        candidate: Identity,
        term: u64,
        tip: (u64, usize),
        is_pre_vote: bool,
    ) -> bool {
        let (time, node) = (self.time, self.node(me));
        let is_leased = node.stored.has_leader && node.volatile.voted_at.is_some_and(|at| time < at + LEASE);
        if is_leased || tip < node.stored.tip() {
            return false;
        } else if term < node.stored.term
            || (term == node.stored.term && (is_pre_vote || node.stored.voted_for.is_some()))
        {
            // A refusal tells the candidate of the later term.
            let later = node.stored.term;
            self.call(me, candidate, ms(0), move |net| net.on_later_term(candidate, later));
            return false;
        } else if !is_pre_vote {
            (node.stored.term, node.stored.voted_for, node.stored.has_leader) =
                (term, Some(candidate), false);
            node.volatile =
                Volatile { voted_at: Some(time), committed: node.volatile.committed, ..Volatile::default() };
        }
        true
    }

    fn on_later_term(&mut self, me: Identity, term: u64) {
        let node = self.node(me);
        if term > node.stored.term {
            (node.stored.term, node.stored.voted_for, node.stored.has_leader) = (term, None, false);
            (node.volatile.followers, node.volatile.ballot) = (None, None);
        }
    }

    fn on_granted(&mut self, me: Identity, voter: Identity, term: u64, is_pre_vote: bool) {
        let node = self.node(me);
        let Some((.., granted)) =
            node.volatile.ballot.as_mut().filter(|it| (it.0, it.1) == (term, is_pre_vote))
        else {
            return;
        };
        granted.insert(voter);
        let config = node.stored.config();
        if !config.has_majority(|voter| granted.contains(voter)) {
            return;
        } else if is_pre_vote {
            return self.ask_for_votes(me, false);
        }
        (node.volatile.ballot, node.volatile.followers) = (None, Some(BTreeMap::new()));
        node.stored.has_leader = true;
        node.stored.log.push((term, config));
        let saving = node.sync_time;
        assert_eq!(*self.leaders.entry(term).or_insert(me), me, "term {term} has two leaders");
        self.call(me, me, saving, move |net| net.replicate(me, term));
    }

    fn replicate(&mut self, me: Identity, term: u64) {
        let node = self.node(me);
        if node.volatile.followers.is_none() || node.stored.term != term {
            return;
        }
        let (log, committed) = (node.stored.log.clone(), node.volatile.committed);
        for member in node.stored.config().members {
            let log = log.clone();
            self.call(me, member, ms(0), move |net| net.on_append(member, me, term, log, committed));
        }
        self.call(me, me, HEARTBEAT, move |net| net.replicate(me, term));
    }

    fn on_append(
        &mut self,
        me: Identity,
        leader: Identity,
        term: u64,
        log: Vec<ModelEntry>,
        committed: usize,
    ) {
        let (time, node, held) = (self.time, self.node(me), log.len());
        if term < node.stored.term {
            let later = node.stored.term;
            return self.call(me, leader, ms(0), move |net| net.on_later_term(leader, later));
        } else if me != leader {
            (node.stored.term, node.stored.voted_for, node.stored.has_leader) = (term, Some(leader), true);
            let committed = committed.max(node.volatile.committed);
            node.volatile = Volatile { voted_at: Some(time), committed, ..Volatile::default() };
            if !node.stored.log.starts_with(&log) {
                node.stored.log = log;
            }
        }
        self.call(me, leader, ms(0), move |net| net.on_held(leader, me, term, held));
    }

    fn on_held(&mut self, me: Identity, member: Identity, term: u64, held: usize) {
        let (time, node) = (self.time, self.node(me));
        let Some(followers) = node.volatile.followers.as_mut().filter(|_| node.stored.term == term) else {
            return;
        };
        let known = followers.entry(member).or_default();
        *known = (known.0.max(held), time);
        let (config, end) = (node.stored.config(), node.stored.log.len());
        if config.has_majority(|voter| followers.get(voter).is_some_and(|(_, at)| time < *at + LEASE)) {
            node.volatile.voted_at = Some(time);
        }
        if config.has_majority(|voter| followers.get(voter).is_some_and(|(held, _)| *held == end)) {
            node.volatile.committed = end;
            let log = node.stored.log.clone();
            assert!(
                log.starts_with(&self.committed) || self.committed.starts_with(&log),
                "two logs are committed"
            );
            if log.len() > self.committed.len() {
                self.committed = log;
            }
        }
    }
}
