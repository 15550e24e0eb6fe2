//! Accepting connections, telling their protocols apart, and closing those that idle or stall.

pub mod accept;
pub mod link;
pub mod register;
pub mod socket;
