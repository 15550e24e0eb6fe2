//! The [group] coordinator and the [transaction] coordinator, as state machines with no I/O and no clock.
//!
//! Both run on one [runtime], which loads a coordinator from its partition's log and queues its writes.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

pub mod group;
pub mod runtime;
pub mod transaction;
