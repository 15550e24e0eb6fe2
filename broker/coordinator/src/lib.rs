//! The [group] coordinator and the [transaction] coordinator, as state machines with no I/O and no clock.
//!
//! Both run on one [runtime], which loads a coordinator from its partition's log and queues its writes.
//! The rules of a share group in one partition, which that partition's leader runs, are in [queue].
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

pub mod group;
pub mod queue;
pub mod runtime;
pub mod transaction;
