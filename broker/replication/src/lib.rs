//! The replicas on one broker, as state machines with no I/O and no clock.
//!
//! A broker has one [`Replicas`] for each of its shards, and a partition belongs to one of them. A stream between two
//! brokers serves several shards, so its ends are separate types, which enter each shard through [`Shards`].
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
//! No call takes long, however many partitions there are. Whatever concerns many of them is queued, and done in steps
//! by [`Replicas::work`].
//!
//! [`Replicas`] only routes. Each part owns its fields, and is lent what else it needs: the `Host`, which has the logs
//! and the metadata, or the `LeaderLog` of one led partition.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

mod admit;
mod cleanup;
mod common;
pub mod condition;
mod effect;
mod follower;
mod follower_end;
mod high_watermark;
mod host;
mod leader;
mod leader_end;
mod leader_log;
mod leader_stream;
mod led;
mod log_summary;
mod mirror;
mod probe;
mod produce;
mod proposals;
mod read;
mod refill;
mod refusals;
mod replicas;
mod schedule;
mod shards;
mod stream_id;
#[cfg(test)]
mod tests;
mod throttle;
mod tiers;
mod transactions;
mod verification;
mod waiters;

pub use admit::{admit, faulty_records, missing_topic};
pub use cleanup::Expired;
pub use effect::{Effect, Ticket};
pub use follower::VerifiedUpdate;
pub use follower_end::{FollowerReceiver, FollowerSender, StreamSlot, WantedStreams};
pub use host::Archive;
pub use leader_end::{LeaderReceiver, LeaderSender};
pub use leader_stream::{LeaderOutput, LeaderRead, LeaderReadDone};
pub use led::{Leadership, LogBounds};
pub use mirror::Copied;
pub use probe::{Probe, Proof};
pub use read::{Fetched, Isolation, OffsetLookup, Position};
pub use refill::Refill;
pub use replicas::Replicas;
pub use schedule::Timings;
pub use shards::{Shards, Unlocked, changed_partitions};
pub use stream_id::LeaderStreamId;
pub use transactions::{TransactionResult, VerificationGuard};
pub use verification::{CheckedBatch, Verification};
pub use waiters::Acks;
