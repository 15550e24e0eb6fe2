//! Every replica on one broker, as a state machine with no I/O and no clock.
//!
//! The metadata gives each replica a role. A **leader** stamps and appends batches, streams them to
//! its followers, and moves the high watermark to the lowest offset that is durable on every
//! in-sync replica. A **follower** truncates to where its leader epochs and the leader's diverge,
//! then appends what it is sent and reports what it has made durable. Only the controller changes
//! roles and in-sync sets; a replica can only propose, and learns the outcome from the metadata.
//!
//! What holds:
//! - A record below the high watermark is durable on every in-sync and eligible replica.
//! - A producer is told of success only by the leadership that took its batch.
//! - Time decides when to propose a change, never whether a record is committed.
//! - An idle partition is one entry in a map: it has no timer, and is in no queue or message.
//!
//! The caller passes events and the time in, then takes the [`Effect`]s out. Messages are pulled
//! with the `poll_*` methods, so whatever piles up while a connection is busy leaves in one piece.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

mod admit;
mod cleanup;
pub mod condition;
mod coordinated;
mod follower;
mod high_watermark;
mod leader;
mod leader_stream;
mod log_summary;
mod probe;
mod produce;
mod read;
mod refusals;
mod roles;
#[cfg(test)]
mod tests;
mod throttle;
mod transactions;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::{Image, Settings};
use raftline_proto::internal::PartitionProposal;
use raftline_proto::{BrokerId, Error, ErrorCode, LeaderEpoch, Now, Offset, PartitionId};
use raftline_storage::{Damage, Done, Durability, LogConfig, Logs};

pub use admit::{admit, faulty_records, missing_topic};
pub use coordinated::{Leadership, LogBounds};
pub use follower::VerifiedUpdate;
pub use leader_stream::{LeaderOutput, LeaderRead, LeaderReadDone, LeaderStreamId};
pub use probe::{Probe, Proof};
pub use produce::{Acks, Ticket};
pub use read::{Fetched, Isolation, OffsetLookup, Position};
pub use transactions::{TransactionResult, VerificationGuard};

pub use cleanup::Expired;
use follower::{FollowerStream, Following};
use leader::Leader;
use leader_stream::LeaderStream;
use log_summary::LogSummary;
use produce::Waiters;
use throttle::Throttle;

#[derive(Clone, Copy, Debug)]
pub struct Timings {
    /// How long a follower may take to reach the leader's end before it leaves the ISR.
    pub replica_lag: Duration,
    /// How often retention looks at every partition.
    pub retention_check: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The one answer to a call of [`Replicas::produce`]: the offset of the batch's first record.
    Produced(Ticket, Result<Offset, Error>),
    /// A fetch that found nothing in this partition may now get another answer.
    Readable(PartitionId),
    /// Call [`Replicas::poll_leader_stream`] for this follower.
    LeaderStreamReady(BrokerId),
    /// Keep a stream open to this leader, until `Disconnect`.
    Connect(BrokerId),
    Disconnect(BrokerId),
    /// Call [`Replicas::poll_follower_stream`] for this leader.
    FollowerStreamReady(BrokerId),
    /// Call [`Replicas::poll_proposals`].
    ProposalsReady,
}

struct Replica {
    settings: Arc<Settings>,
    role: Role,
}

enum Role {
    Leader(Box<Leader>),
    Follower(Following),
    /// The partition has no leader.
    Idle,
    /// The log cannot be trusted to end where it should, so it neither leads nor follows.
    Damaged {
        /// The leader of this epoch may still count on what the log held.
        credited_in: Option<LeaderEpoch>,
    },
}

pub struct Replicas {
    id: BrokerId,
    timings: Timings,
    image: Image,
    logs: Logs,
    replicas: BTreeMap<PartitionId, Replica>,
    /// The led partitions that `tick` must look at.
    unsettled: BTreeSet<PartitionId>,
    /// The partitions that this broker should lead, but whose logs are damaged.
    damaged_leaders: BTreeSet<PartitionId>,
    expired: Expired,
    waiters: Waiters,
    refusals: refusals::Refusals,
    /// The streams from followers, and to leaders.
    leader_streams: BTreeMap<BrokerId, LeaderStream>,
    follower_streams: BTreeMap<BrokerId, FollowerStream>,
    throttle: Throttle,
    /// When each broker last sent a message or changed state.
    heard: BTreeMap<BrokerId, Duration>,
    /// A proposal is repeated until its partition's epoch changes.
    proposals: BTreeMap<PartitionId, PartitionProposal>,
    unsent_proposals: BTreeSet<PartitionId>,
    schedule: upkeep::Schedule,
    /// Numbers leader streams and follows.
    last_token: u64,
    stopped: bool,
    /// Images of earlier generations are ignored.
    least_generation: u32,
    log_summary: LogSummary,
    effects: Vec<Effect>,
}

impl Replicas {
    /// Nothing is led or followed until [`on_metadata`](Self::on_metadata).
    pub fn new(id: BrokerId, logs: Logs, timings: Timings, now: Now) -> Self {
        Self {
            id,
            timings,
            image: Image::default(),
            logs,
            replicas: BTreeMap::new(),
            unsettled: BTreeSet::new(),
            damaged_leaders: BTreeSet::new(),
            expired: Expired::default(),
            waiters: Waiters::default(),
            refusals: Default::default(),
            leader_streams: BTreeMap::new(),
            follower_streams: BTreeMap::new(),
            throttle: Throttle::new(now),
            heard: BTreeMap::new(),
            proposals: BTreeMap::new(),
            unsent_proposals: BTreeSet::new(),
            schedule: upkeep::Schedule::new(now),
            last_token: 0,
            stopped: false,
            least_generation: 0,
            log_summary: LogSummary::default(),
            effects: Vec::new(),
        }
    }

    pub fn logs(&self) -> &Logs {
        &self.logs
    }

    pub fn damaged_leaders(&self) -> usize {
        self.damaged_leaders.len()
    }

    pub fn expired(&self) -> Expired {
        self.expired
    }

    /// For taking disk jobs, and for closing.
    pub fn logs_mut(&mut self) -> &mut Logs {
        &mut self.logs
    }

    pub fn take_effects(&mut self) -> impl Iterator<Item = Effect> {
        self.effects.drain(..)
    }

    pub fn on_disk_done(&mut self, done: Done, now: Now) {
        for id in self.logs.finish(done, now) {
            if self.logs.get(id).damage().is_some() {
                self.reconcile(id, now);
            }
            if let (Some(until), Some(leader)) =
                (self.logs.take_removal(id), leader_mut(&mut self.replicas, id))
            {
                leader.followers.iter_mut().for_each(|follower| follower.on_removal(until));
            }
            self.advance_high_watermark(id, now);
            self.report_progress(id);
        }
        self.offer_credit();
    }

    /// A read found that the log of `id` is damaged.
    pub fn on_damage(&mut self, id: PartitionId, damage: Damage, now: Now) {
        self.logs.mark_damaged(id, damage);
        self.reconcile(id, now);
    }

    /// The leader of `id`, or why this broker does not act as one.
    fn leader(&self, id: PartitionId) -> Result<(&Leader, &Settings), Error> {
        match self.replicas.get(&id) {
            Some(Replica { role: Role::Leader(leader), settings }) => Ok((leader, settings)),
            _ => Err(self.not_leading(id)),
        }
    }

    fn not_leading(&self, id: PartitionId) -> Error {
        if self.image.topic(id.topic).is_none() {
            return admit::missing_topic(&self.image, id.topic);
        }
        let (me, name) = (self.id, self.image.partition_name(id));
        match (self.image.partition(id).map(|(_, partition)| partition.leader), self.logs.get(id).damage()) {
            (Some(Some(leader)), Some(damage)) if leader == me => Error::new(
                ErrorCode::DamagedLog,
                format!("the log of {name} on broker {me} is damaged: {damage}"),
            ),
            (Some(None), _) => Error::new(ErrorCode::NotLeader, format!("partition {name} has no leader")),
            _ => Error::new(ErrorCode::NotLeader, format!("broker {me} does not lead {name}")),
        }
    }

    fn next_token(&mut self) -> u64 {
        self.last_token += 1;
        self.last_token
    }
}

/// A free function, so that the other fields of [`Replicas`] stay usable beside the result.
fn leader_mut(replicas: &mut BTreeMap<PartitionId, Replica>, id: PartitionId) -> Option<&mut Leader> {
    match &mut replicas.get_mut(&id)?.role {
        Role::Leader(leader) => Some(leader),
        _ => None,
    }
}

fn log_config(settings: &Settings) -> LogConfig {
    LogConfig {
        durability: match settings.durability {
            raftline_metadata::Durability::Fsync => Durability::Fsync,
            raftline_metadata::Durability::Replicated => Durability::Replicated,
        },
        segment_bytes: settings.segment_bytes,
        segment_age: settings.segment_age,
        is_copy: false,
    }
}
