//! Groups whose coordinator assigns the partitions: Kafka's consumer protocol, KIP-848.
//!
//! There is no round in which all members meet. The coordinator keeps a **target** for each member,
//! and raises the group's epoch whenever a target changes. Each member moves towards its own, one
//! heartbeat at a time: it is told what to give up, reports that it has, enters the group's epoch, and
//! is given the rest of its target as others let go of it.
//!
//! Classic members can take part too, through their own calls, which is how a live group changes its
//! protocol in either direction.
//!
//! What holds:
//! - A partition is given to a member only while no other has it, or has yet to report it gone.
//! - A member that has let a partition go is in a new epoch, so its late commits for it are refused. Those for
//!   the partitions that it has kept are good (KIP-1251).
//! - A member is answered only once the log has committed its record, and whatever hands it a partition
//!   writes one. A deposed coordinator therefore hands out nothing.
//! - The log may end after any record, so each is written after those that it relies on.
//!
//! Targets are not stored. A new coordinator works them out from what the members have, and for a group
//! at rest that changes nothing.

mod classic;
mod describe;
mod heartbeat;
mod migration;
mod pattern;
mod reconcile;
mod roster;
mod stored;
mod target;

pub use super::description::ConsumerDescription;
pub use super::state::assignor::ServerAssignor;
pub use heartbeat::{ConsumerAnswer, ConsumerBeat};
pub use pattern::{Matches, compile_pattern};
pub(super) use stored::StoredConsumers;
