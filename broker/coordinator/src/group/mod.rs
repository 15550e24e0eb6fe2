//! The groups of one partition of `__consumer_offsets`, as a state machine with no I/O and no clock.
//!
//! This is Kafka's classic group protocol. Members **join**; once all have, the generation rises and
//! one of them, the leader, is told of the others. It makes an assignment, which every member gets
//! when it **syncs**. Members then **heartbeat**, and so learn when to join again. What they
//! exchange is opaque, so any protocol type works. In a group of the type `Consumer` the coordinator
//! assigns instead: that is `consumer`. Both types keep their offsets alike. The third type, whose members
//! take single records, is in `share`.
//!
//! A [`Coordinator`] runs on the [runtime](crate::runtime). A caller may give up waiting, but its write keeps its
//! place, so memory never disagrees with the log.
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
mod backup;
mod consumer;
mod description;
mod expiry;
mod join;
pub mod limits;
mod load;
mod member;
mod mirror;
mod offsets;
mod rebalance;
pub(crate) mod record;
mod session;
mod share;
mod state;
mod sync;
#[cfg(test)]
mod tests;
mod transactions;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::Image;
use raftline_proto::batch::Batch;
use raftline_proto::{Error, ErrorCode, Now, Offset};
use raftline_replication::Leadership;

use crate::runtime::{LogState, StateMachine, Write};

pub use self::consumer::{
    ConsumerAnswer, ConsumerBeat, ConsumerDescription, Matches, ServerAssignor, compile_pattern,
};
pub use self::description::{Description, GroupState, GroupType, MemberDescription, Summary};
pub use self::join::{Join, JoinOutcome, Joined};
pub use self::member::MemberRef;
pub use self::member::Protocol;
pub use self::member::{Partitions, indexes_by_topic};
pub use self::offsets::{Commit, OffsetCommit, PartitionResults, TopicOffsets, Withheld};
pub use self::record::Committed;
pub use load::Loader;
pub use session::Heartbeat;
pub use share::{QueueSurvey, ShareBeat};
pub use sync::{SyncRequest, Synced};
pub use transactions::Within;

use self::member::MemberIds;
use self::state::{Group, Phase};
pub use raftline_replication::Ticket;
use writes::GroupWrites;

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
    writes: GroupWrites,
}

pub struct Coordinator {
    groups: BTreeMap<Arc<str>, Group>,
    /// One for each group that has a deadline. It may be early, since heartbeats do not move it.
    timers: BTreeSet<(Duration, Arc<str>)>,
    next_sweep: Duration,
    /// What the committed offsets of all groups count against their limit.
    offset_bytes: usize,
    member_ids: MemberIds,
    /// Of the last opening of a share partition. Its upper half is the leader epoch, so none is given out twice.
    last_token: u64,
    out: Outbox,
}

impl StateMachine for Coordinator {
    type Replay = Loader;
    type Effect = Effect;

    fn begin_replay(log: LogState) -> Loader {
        Loader::new(log.outcomes)
    }

    fn replay(loader: &mut Loader, batch: &Batch) -> Result<(), Error> {
        loader.read(batch)
    }

    fn finish_replay(loader: Loader, led: Leadership, now: Now) -> Self {
        loader.finish(led.partition.topic, led.epoch, now)
    }

    fn catch_up(&mut self, log: &LogState, now: Now) {
        self.on_committed(log.bounds.high_watermark, now);
        self.on_outcomes(&log.outcomes, now);
    }

    fn has_write(&self, now: Now) -> bool {
        self.out.writes.has_batch(now)
    }

    fn poll_write(&mut self, max_bytes: usize, now: Now) -> Option<Write> {
        self.out.writes.offer(max_bytes, now)
    }

    fn on_append(&mut self, outcome: Result<Offset, Error>, now: Now) {
        self.on_batch_appended(outcome, now);
    }

    fn take_effects(&mut self) -> impl Iterator<Item = Effect> {
        self.out.effects.drain(..)
    }

    fn next_deadline(&self) -> Option<Duration> {
        let sweep = (!self.groups.is_empty()).then_some(self.next_sweep);
        [self.timers.first().map(|(at, _)| *at), sweep, self.out.writes.retry_at()]
            .into_iter()
            .flatten()
            .min()
    }

    fn tick(&mut self, image: &Image, now: Now) {
        let due = self.timers.iter().take_while(|(at, _)| *at <= now.uptime);
        for name in due.map(|(_, name)| name.clone()).collect::<Vec<_>>() {
            if let Some(group) = self.groups.get_mut(&name) {
                group.expire(&mut self.out, now);
                group.tend_consumers(image, &mut self.out, now);
                group.expire_workers(image, &mut self.out, now);
            }
            self.settle(&name, now);
        }
        self.sweep(image, now);
    }
}

impl Coordinator {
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
