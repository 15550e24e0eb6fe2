//! The groups of one partition of `__consumer_offsets`, as a state machine with no I/O and no clock.
//!
//! This is Kafka's classic group protocol. Members **join**; once all have, the generation rises and
//! one of them, the leader, is told of the others. It makes an assignment, which every member gets
//! when it **syncs**. Members then **heartbeat**, and so learn when to join again. What they
//! exchange is opaque, so any protocol type works. In a group of the type `Consumer` the coordinator
//! assigns instead: that is `consumer`. Both types keep their offsets alike.
//!
//! A [`Coordinator`] lives for one leader epoch, and starts from a [`Loader`] that has read the
//! whole log. Within an epoch a leader's log only grows, so a write never fails: it commits, or the
//! coordinator ends first. A caller may give up waiting, but its write keeps its place. Memory thus
//! never disagrees with the log, and nothing is ever undone.
//!
//! What holds:
//! - An offset is visible, and an assignment handed out, only once the log has committed it. A
//!   deposed coordinator commits nothing, so it hands out no new assignment.
//! - Writes commit in the order in which they were accepted. Whoever is given a partition therefore
//!   sees every commit of its former owners.
//! - A group with no members has no timer.
//!
//! The caller passes requests and the time in, then takes the [`Effect`]s and the writes out. A call
//! that takes a [`Ticket`] and returns `Ok` is answered by exactly one effect, unless the coordinator
//! is dropped first.

mod admin;
mod consumer;
mod expiry;
mod join;
mod journal;
pub mod limits;
mod load;
mod offsets;
mod rebalance;
pub(crate) mod record;
mod session;
mod state;
mod sync;
#[cfg(test)]
mod tests;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::Image;
use raftline_proto::{Error, ErrorCode, Now};

pub use admin::{Description, GroupState, GroupType, MemberDescription, Summary};
pub use consumer::{
    ConsumerAnswer, ConsumerBeat, ConsumerDescription, Matches, Partitions, ServerAssignor, compile_pattern,
    indexes_by_topic,
};
pub use join::{Join, JoinOutcome, Joined, Protocol};
pub use load::Loader;
pub use offsets::{Commit, Committed, OffsetCommit, PartitionResults, TopicOffsets};
pub use session::Heartbeat;
pub use state::MemberRef;
pub use sync::{SyncRequest, Synced};
pub use transactions::Within;

use journal::GroupWrites;
pub use raftline_replication::Ticket;
use state::{Group, MemberIds, Phase};

/// The number of partitions of `__consumer_offsets`.
pub const PARTITIONS: u32 = raftline_metadata::INTERNAL_PARTITIONS;

/// The partition whose leader coordinates `group`. It is the one that Kafka would choose.
pub fn partition_for(group: &str) -> u32 {
    let hash = group.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0).cast_unsigned() % PARTITIONS
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Joined(Ticket, Result<JoinOutcome, Error>),
    Synced(Ticket, Result<Synced, Error>),
    /// Answers a held heartbeat, or a change that had to be replicated.
    Done(Ticket, Result<(), Error>),
    Beat(Ticket, Result<ConsumerAnswer, Error>),
}

impl Effect {
    /// Answers the same call with an error.
    fn failed(self, error: Error) -> Self {
        match self {
            Self::Joined(ticket, _) => Self::Joined(ticket, Err(error)),
            Self::Synced(ticket, _) => Self::Synced(ticket, Err(error)),
            Self::Done(ticket, _) => Self::Done(ticket, Err(error)),
            Self::Beat(ticket, _) => Self::Beat(ticket, Err(error)),
        }
    }
}

/// Where a group puts what it has to say and to store.
#[derive(Default)]
struct Outbox {
    effects: Vec<Effect>,
    journal: GroupWrites,
}

pub struct Coordinator {
    groups: BTreeMap<Arc<str>, Group>,
    /// One for each group that has a deadline. It may be early, since heartbeats do not move it.
    timers: BTreeSet<(Duration, Arc<str>)>,
    next_sweep: Duration,
    /// What the committed offsets of all groups count against their limit.
    offset_bytes: usize,
    member_ids: MemberIds,
    out: Outbox,
}

impl Coordinator {
    pub fn take_effects(&mut self) -> impl Iterator<Item = Effect> {
        self.out.effects.drain(..)
    }

    /// The uptime at which to call [`tick`](Self::tick), and then [`poll_write`](Self::poll_write).
    pub fn next_deadline(&self) -> Option<Duration> {
        let sweep = (!self.groups.is_empty()).then_some(self.next_sweep);
        [self.timers.first().map(|(at, _)| *at), sweep, self.out.journal.retry_at()]
            .into_iter()
            .flatten()
            .min()
    }

    /// `image` must be no older than any that this coordinator was given before.
    pub fn tick(&mut self, image: &Image, now: Now) {
        let due = self.timers.iter().take_while(|(at, _)| *at <= now.uptime);
        for name in due.map(|(_, name)| name.clone()).collect::<Vec<_>>() {
            if let Some(group) = self.groups.get_mut(&name) {
                group.expire(&mut self.out, now);
                group.tend_consumers(image, &mut self.out, now);
            }
            self.settle(&name, now);
        }
        self.sweep(image, now);
    }

    /// Makes sure that there is a group of this name. [`settle`](Self::settle) drops it if it stays unused.
    fn create(&mut self, name: &str) -> Result<(), Error> {
        if !self.groups.contains_key(name) {
            limits::check_name(name)?;
            limits::check_group_count(self.groups.len())?;
            let name = Arc::<str>::from(name);
            self.groups.insert(name.clone(), Group::new(name));
        }
        Ok(())
    }

    /// Draws the consequences of whatever changed in a group.
    fn settle(&mut self, name: &str, now: Now) {
        let Some(group) = self.groups.get_mut(name) else { return };
        group.turn_classic_if_ready(&mut self.out, now);
        group.wake_classic_consumers(&mut self.out);
        group.complete_join_if_ready(&mut self.out, now);
        group.assert_invariants();
        let deadline = group.next_deadline();
        if deadline != group.timer {
            if let Some(old) = std::mem::replace(&mut group.timer, deadline) {
                self.timers.remove(&(old, group.name.clone()));
            }
            self.timers.extend(deadline.map(|at| (at, group.name.clone())));
        }
        if group.is_vacant() {
            self.groups.remove(name);
        }
    }
}

/// The group for a request that changes it, or `missing`. A free function, so that the other fields
/// of [`Coordinator`] stay usable beside the result.
fn live<'a>(
    groups: &'a mut BTreeMap<Arc<str>, Group>,
    name: &str,
    missing: ErrorCode,
) -> Result<&'a mut Group, Error> {
    match groups.get_mut(name) {
        Some(Group { phase: Phase::Dead, .. }) => {
            Err(Error::new(ErrorCode::CoordinatorNotAvailable, format!("group {name:?} is being deleted")))
        }
        Some(group) => Ok(group),
        None => Err(no_such_group(name, missing)),
    }
}

fn no_such_group(name: &str, code: ErrorCode) -> Error {
    match limits::check_name(name) {
        Ok(()) => Error::new(code, format!("group {name:?} does not exist")),
        Err(error) => error,
    }
}
