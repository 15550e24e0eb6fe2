//! The decisions of the active controller, with no I/O, clock or randomness.
//!
//! The caller feeds a [`Decider`] with [`Command`]s, which get a reply, and [`Event`]s, which are
//! news about brokers. Whenever [`Decider::due`] has come it asks for a [`Round`], commits the
//! round's entry, and only then sends the replies and carries the effects out. If the entry does not
//! commit, the caller throws the decider away.
//!
//! That is always safe, because a decider holds only soft state. Every entry leaves a valid image,
//! and a new decider checks every partition against the rules, so it finishes whatever work its
//! predecessor left half done.
//!
//! The decider only routes. Each subject has a manager that owns its state, as in Kafka's controller.
//! [`quorum`] has the rules that every controller follows, active or not: when to campaign, who founds the
//! cluster, and how the voters change.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

mod access;
mod adopt_logs;
mod ailments;
mod arrivals;
mod brokers;
mod checks;
mod command;
mod decider;
mod deletions;
mod draft;
mod elections;
mod groups;
mod growth;
mod imports;
mod internal;
mod leaders;
mod liveness;
mod mirrors;
mod moves;
mod office;
mod operations;
mod placement;
pub mod plan;
mod proposals;
pub mod quorum;
pub mod quorum_recovery;
mod refused;
mod repair;
mod round;
pub mod self_repair;
mod settings;
#[cfg(test)]
mod tests;
mod topics;
mod unclean_recovery;
mod upgrade;

pub use access::{AccessChange, FirstAccess, SetUser};
pub use brokers::verify;
pub use command::Command;
pub use decider::Decider;
pub use groups::AlterGroup;
pub use leaders::Appointment;
pub use office::{DeciderConfig, ENTRY_BYTES, Founding};
pub use operations::Operation;
pub use proposals::MAX_PROPOSALS;
pub use round::{
    AlterSettings, AlterTopic, Caller, CreateTopic, DeleteTopic, Effect, Event, LogEnd, Proposal,
    ProposalKind, Registration, Reply, RestoreTopic, Round, Symptoms, Ticket,
};
pub use upgrade::Announcements;
