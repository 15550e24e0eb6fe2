//! The controllers' machines, the time, and the network between them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use raftline_decide::quorum::Identity;
use raftline_proto::{ControllerId, DirectoryId};

use super::raft::{ModelEntry, Stored, Volatile};
use crate::world::ms;

type Step = Box<dyn FnOnce(&mut Net)>;

pub struct Node {
    pub identity: Identity,
    /// Changes with each start and each crash, so that what was meant for an earlier process is dropped.
    pub process: u64,
    pub is_up: bool,
    pub is_summoned: bool,
    pub sync_time: Duration,
    pub stored: Stored,
    pub volatile: Volatile,
}

pub struct Net {
    pub rng: fastrand::Rng,
    pub time: Duration,
    pub nodes: BTreeMap<ControllerId, Node>,
    /// Messages from the first to the second are lost.
    pub blocked: BTreeSet<(ControllerId, ControllerId)>,
    pub leaders: BTreeMap<u64, Identity>,
    pub committed: Vec<ModelEntry>,
    steps: BTreeMap<(Duration, u64), Step>,
    last_serial: u64,
}

impl Net {
    pub fn new(seed: u64) -> Net {
        Net {
            rng: fastrand::Rng::with_seed(seed),
            time: Duration::ZERO,
            nodes: BTreeMap::new(),
            blocked: BTreeSet::new(),
            leaders: BTreeMap::new(),
            committed: Vec::new(),
            steps: BTreeMap::new(),
            last_serial: 0,
        }
    }

    pub fn serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    /// Gives a controller an empty disk. It is down until it is started.
    pub fn format(&mut self, id: ControllerId, sync_time: Duration) {
        let identity = Identity { id, directory: DirectoryId::from_u128(self.serial().into()) };
        let (stored, volatile) = Default::default();
        let node =
            Node { identity, process: 0, is_up: false, is_summoned: false, sync_time, stored, volatile };
        self.nodes.insert(id, node);
    }

    pub fn node(&mut self, identity: Identity) -> &mut Node {
        self.nodes.get_mut(&identity.id).unwrap()
    }

    pub fn reaches(&self, from: ControllerId, to: ControllerId) -> bool {
        self.nodes[&to].is_up && !self.blocked.contains(&(from, to))
    }

    pub fn after(&mut self, delay: Duration, step: impl FnOnce(&mut Net) + 'static) {
        let key = (self.time + delay, self.serial());
        self.steps.insert(key, Box::new(step));
    }

    /// Takes a step at `to` once `from` has worked for `delay`, if both still run and the message gets through.
    pub fn call(
        &mut self,
        from: Identity,
        to: Identity,
        delay: Duration,
        step: impl FnOnce(&mut Net) + 'static,
    ) {
        let (process, latency) =
            (self.node(from).process, ms(if from == to { 0 } else { self.rng.u64(1..4) }));
        self.after(delay + latency, move |net| {
            if net.node(from).process != process || !net.reaches(from.id, to.id) {
            } else if net.node(to).identity == to {
                step(net);
            } else {
                net.node(to).is_summoned = true;
            }
        });
    }

    pub fn run_for(&mut self, span: Duration) {
        let end = self.time + span;
        while let Some(next) = self.steps.first_entry().filter(|next| next.key().0 <= end) {
            self.time = next.key().0;
            next.remove()(self);
        }
        self.time = end;
    }

    /// Whether `holds` comes true within `limit`.
    pub fn run_until(&mut self, limit: Duration, holds: impl Fn(&Net) -> bool) -> bool {
        let end = self.time + limit;
        while !holds(self) && self.time < end {
            self.run_for(ms(5));
        }
        holds(self)
    }
}
