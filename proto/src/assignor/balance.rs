//! How many partitions each member takes from each pool: first as evenly as possible, then with the
//! fewest taken from their owners.
//!
//! This is a minimum-cost flow. A member can pass load to another along a chain, in which each member
//! hands a partition to another subscriber of its pool. Giving up an owned partition costs one move, and
//! getting one back saves one. The invariant is that the moves are the fewest possible for the current
//! loads. The greedy start has it, and shifting load along cheapest chains keeps it. Once no chain evens
//! the loads or saves a move, the result is the best there is.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

pub(super) struct Balance {
    loads: Vec<usize>,
    shares: Vec<Share>,
    /// The shares of each node. The members are the first nodes, and the pools follow.
    edges: Vec<Vec<usize>>,
    /// For each pool, the partitions that have no owner.
    unowned: Vec<usize>,
}

/// What one member has of one pool.
struct Share {
    member: usize,
    pool: usize,
    owned: usize,
    taken: usize,
}

struct Step {
    to: usize,
    moves: isize,
    /// How many partitions can go this way at that cost.
    room: usize,
}

/// The cheapest chain to a node: its cost, and the share through which it arrives.
type Reach = Option<(isize, Option<usize>)>;

impl Share {
    fn step_from(&self, node: usize) -> Step {
        let Share { member, pool, owned, taken } = *self;
        match node == member {
            true if taken > owned => Step { to: pool, moves: 0, room: taken - owned },
            true => Step { to: pool, moves: 1, room: taken },
            false if taken < owned => Step { to: member, moves: -1, room: owned - taken },
            false => Step { to: member, moves: 0, room: usize::MAX },
        }
    }
}

impl Balance {
    pub fn new(members: usize) -> Self {
        Self { loads: vec![0; members], shares: vec![], edges: vec![vec![]; members], unowned: vec![] }
    }

    /// Adds a pool with its subscribers, at least one, and the number that each of them owns.
    pub fn add_pool(&mut self, mut size: usize, subscribers: impl Iterator<Item = (usize, usize)>) {
        let pool = self.edges.len();
        self.edges.push(Vec::new());
        for (member, owned) in subscribers {
            self.edges[member].push(self.shares.len());
            self.edges[pool].push(self.shares.len());
            self.shares.push(Share { member, pool, owned, taken: owned });
            self.loads[member] += owned;
            size -= owned;
        }
        self.unowned.push(size);
    }

    /// For each pool, the number that each of its subscribers takes.
    pub fn solve(mut self) -> Vec<Vec<usize>> {
        self.deal_unowned();
        self.shed_excess();
        let mut settled = vec![false; self.edges.len()];
        let members = 0..self.loads.len();
        while let Some(most) = members.clone().filter(|&m| !settled[m]).map(|m| self.loads[m]).max() {
            let reach = self.cheapest_chains(most, &settled);
            let reached = members.clone().filter_map(|m| Some((self.loads[m], reach[m]?.0, m)));
            match reached.min() {
                Some((load, moves, member)) if load + 1 < most || (load < most && moves < 0) => {
                    self.shift(&reach, member, ((most - load) / 2).max(1));
                }
                // No chain leaves these nodes, and their loads are even.
                _ => settled.iter_mut().zip(&reach).for_each(|(done, reach)| *done |= reach.is_some()),
            }
        }
        let taken = |shares: &Vec<usize>| shares.iter().map(|&share| self.shares[share].taken).collect();
        self.edges[members.end..].iter().map(taken).collect()
    }

    fn deal_unowned(&mut self) {
        let mut pools: Vec<_> = (self.loads.len()..).zip(self.unowned.clone()).collect();
        pools.sort_by_key(|&(pool, _)| self.edges[pool].len());
        for (pool, unowned) in pools {
            let mut takers = self.lightest_first(pool);
            (0..unowned).for_each(|_| self.give(&mut takers));
        }
    }

    /// Moves partitions straight from members above the mean to members below it, which spares most of
    /// the searches. It keeps the invariant, because no member both gives and takes.
    fn shed_excess(&mut self) {
        let mean = self.loads.iter().sum::<usize>().div_ceil(self.loads.len().max(1));
        let mut has_taken = vec![false; self.loads.len()];
        self.shares.iter().for_each(|share| has_taken[share.member] |= share.taken > share.owned);
        for pool in self.loads.len()..self.edges.len() {
            let mut takers = self.lightest_first(pool);
            for share in self.edges[pool].clone() {
                let giver = self.shares[share].member;
                while !has_taken[giver]
                    && self.loads[giver] > mean
                    && self.shares[share].taken > 0
                    && takers.peek().is_some_and(|Reverse((load, _))| *load < mean)
                {
                    self.shares[share].taken -= 1;
                    self.loads[giver] -= 1;
                    self.give(&mut takers);
                }
            }
        }
    }

    fn lightest_first(&self, pool: usize) -> BinaryHeap<Reverse<(usize, usize)>> {
        self.edges[pool]
            .iter()
            .map(|&share| Reverse((self.loads[self.shares[share].member], share)))
            .collect()
    }

    fn give(&mut self, takers: &mut BinaryHeap<Reverse<(usize, usize)>>) {
        let Reverse((load, share)) = &mut *takers.peek_mut().expect("a pool has a subscriber");
        *load += 1;
        self.shares[*share].taken += 1;
        self.loads[self.shares[*share].member] += 1;
    }

    /// Bellman-Ford, from all members with this load. By the invariant, no cycle has a negative cost.
    fn cheapest_chains(&self, load: usize, settled: &[bool]) -> Vec<Reach> {
        let mut reach = vec![None; self.edges.len()];
        let mut queued = vec![false; self.edges.len()];
        let mut queue: VecDeque<_> =
            (0..self.loads.len()).filter(|&m| !settled[m] && self.loads[m] == load).collect();
        queue.iter().for_each(|&member| (reach[member], queued[member]) = (Some((0, None)), true));
        while let Some(node) = queue.pop_front() {
            queued[node] = false;
            let (so_far, _) = reach[node].expect("a queued node has been reached");
            for &share in &self.edges[node] {
                let Step { to, moves, room } = self.shares[share].step_from(node);
                if room > 0 && !settled[to] && reach[to].is_none_or(|(best, _)| so_far + moves < best) {
                    reach[to] = Some((so_far + moves, Some(share)));
                    if !std::mem::replace(&mut queued[to], true) {
                        queue.push_back(to);
                    }
                }
            }
        }
        reach
    }

    /// Passes up to `amount` along the chain that ends at `taker`.
    fn shift(&mut self, reach: &[Reach], taker: usize, mut amount: usize) {
        let mut chain = Vec::new();
        let mut node = taker;
        while let Some((_, Some(index))) = reach[node] {
            let share = &self.shares[index];
            node = if node == share.member { share.pool } else { share.member };
            amount = amount.min(share.step_from(node).room);
            chain.push((index, node == share.member));
        }
        for (share, gives) in chain {
            let taken = &mut self.shares[share].taken;
            *taken = if gives { *taken - amount } else { *taken + amount };
        }
        self.loads[node] -= amount;
        self.loads[taker] += amount;
    }
}
