//! The Rust client of raftline, a replicated log broker. It runs on Tokio.

#![warn(missing_docs)]

mod admin;
mod client;
mod cluster;
mod error;
mod routes;

pub use admin::{
    Admin, Broker, BrokerState, ClusterStatus, NewTopic, Partition, QuorumMember, QuorumStatus, Setting,
    Topic, TopicChange, TopicSummary,
};
pub use client::Client;
pub use error::{Error, ErrorKind, Result};
