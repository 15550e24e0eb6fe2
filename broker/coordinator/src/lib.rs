//! The [group] coordinator and the [transaction] coordinator, as state machines with no I/O and no clock.
//!
//! Each coordinator serves one partition of an internal topic for one leader epoch. It is loaded from that
//! partition's log, and answers a request only once the log has committed what the request wrote.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

pub mod group;
pub mod transaction;
