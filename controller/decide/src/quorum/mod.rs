//! Our policy on top of Raft: when a controller [campaigns](campaign), who [founds](founding) the cluster, and how
//! the [voters change](membership).
//!
//! Raft itself, which is openraft, keeps the log and the votes safe. Nothing here sees a message or a clock: the
//! caller describes what Raft knows and what the other controllers have answered, and gets the next step.

pub mod campaign;
pub mod founding;
pub mod membership;
mod peer;

use std::time::Duration;

pub use peer::{Identity, Peer};

/// For this long after hearing from a leader, or restarting as its follower, a voter grants no other candidate a vote.
pub const LEASE: Duration = Duration::from_millis(400);
pub const MAX_VOTERS: usize = 9;
