//! The Rust client of raftline, a replicated log broker. It runs on Tokio.

#![warn(missing_docs)]

mod admin;
mod client;
mod cluster;
mod consumer;
mod error;
mod offsets;
mod pacing;
mod producer;
mod record;
mod routes;
mod task;

pub use admin::{
    Admin, Broker, BrokerState, ClusterStatus, NewTopic, Partition, QuorumMember, QuorumStatus, Setting,
    Topic, TopicChange, TopicSummary,
};
pub use client::Client;
pub use consumer::{Consumer, ConsumerConfig, Reset};
pub use error::{Error, ErrorKind, Result};
pub use offsets::Position;
pub use producer::{
    Acks, Compression, DefaultPartitioner, Delivery, Partitioner, Partitions, Producer, ProducerConfig,
    Receipt, RoundRobinPartitioner, UniformStickyPartitioner,
};
pub use record::{ConsumerRecord, Header, ProducerRecord};
