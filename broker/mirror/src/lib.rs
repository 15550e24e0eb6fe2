//! The rules of mirrors, with no I/O and no clock.
//!
//! A mirror copies topics from a source that speaks Kafka's protocol, and only ever reads there. The work has two parts:
//!
//! - Each partition's leader has a [`Cursor`], which says what to ask the source and what to append.
//! - One broker, the mirror's coordinator, follows the source's topics and groups, and carries out promotions. It
//!   learns the state of the leaders from a [`Survey`], and changes things only through the controller, so any broker
//!   can take over at any time. Its rules are in [`topics`], [`groups`], [`promotion`] and [`status`].
//!
//! What holds:
//! - A record here has its source's offset, and its batch has every byte that the checksum covers.
//! - A copy goes on only from a batch that the source still has. Otherwise it stops, and keeps its records.
//! - A copy that may have missed a tombstone is [compared](Comparison) with the source, and cannot be promoted as
//!   planned until it has passed.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

mod comparison;
mod cursor;
mod fingerprint;
mod freshness;
pub mod groups;
pub mod loops;
mod names;
pub mod promotion;
mod reading;
pub mod settings;
mod sightings;
mod source;
pub mod status;
mod survey;
#[cfg(test)]
mod tests;
pub mod topics;

pub use comparison::{Comparison, Need, Side};
pub use cursor::{Ask, Cursor, Question, Verdict};
pub use names::naming;
pub use reading::Reading;
pub use source::{Layout, Route, SourceGroup, SourceOffset, SourceSetting, SourceTopic};
pub use survey::Survey;
