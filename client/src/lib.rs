//! The Rust client of raftline, a replicated log broker. It runs on Tokio.
//!
//! A [`Client`] hands out an [`Admin`], [`Producer`]s, [`Consumer`]s, [`GroupConsumer`]s and [`QueueConsumer`]s.
//!
//! ```no_run
//! use raftline_client::{Client, ConsumerConfig, NewTopic, Position, ProducerConfig, ProducerRecord};
//!
//! # async fn example() -> raftline_client::Result<()> {
//! let client = Client::connect("127.0.0.1:9092").await?;
//! client.admin().create_topic(NewTopic::new("orders").partitions(6)).await?;
//!
//! let producer = client.producer(ProducerConfig::new());
//! let delivery = producer.send(ProducerRecord::new("orders").key("table 4").value("2 teas")).await?;
//! println!("stored at offset {}", delivery.await?.offset);
//!
//! let mut consumer = client.consumer(ConsumerConfig::new());
//! consumer.assign_topic("orders", Position::Start).await?;
//! consumer.stop_at_end().await?;
//! while let Some(record) = consumer.recv().await? {
//!     println!("{:?}: {:?}", record.key, record.value);
//! }
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod admin;
mod client;
mod cluster;
mod config;
mod consumer;
mod coordinator;
mod error;
mod group;
#[doc(hidden)]
pub mod internal;
mod offsets;
mod pacing;
mod producer;
#[allow(missing_docs, reason = "it is public only through `internal`")]
mod profile;
mod queue;
mod record;
mod relay;
mod routes;
mod search;
mod task;

pub use admin::{
    Admin, Broker, BrokerState, ClusterChange, ClusterStatus, Deletion, Group, GroupMember, GroupPartition,
    GroupState, GroupSummary, GroupType, Lag, NewTopic, OffsetChange, OffsetReset, Partition, QuorumMember,
    QuorumStatus, Setting, SettingSource, Topic, TopicChange, TopicSummary,
};
pub use admin::{DeletedTopic, DeletionOutlook, TopicDeletion, TopicUsage, Trim, TrimmedPartition, Usage};
pub use admin::{QueuePartition, Redrive, Redriven};
pub use client::Client;
pub use config::ClientConfig;
pub use consumer::{Consumer, ConsumerConfig, Reset};
pub use error::{Error, ErrorKind, Result};
pub use group::{Committer, GroupConfig, GroupConsumer, GroupEvent, Rebalance};
pub use offsets::Position;
pub use producer::{
    Acks, Compression, DefaultPartitioner, Delivery, Partitioner, Partitions, Producer, ProducerConfig,
    Receipt, RoundRobinPartitioner, TransactionConfig, TransactionalProducer, UniformStickyPartitioner,
};
pub use queue::{Acknowledger, Outcome, QueueConfig, QueueConsumer, QueueRecord, Refusal};
#[doc(inline)]
pub use raftline_proto::assignor::{
    Assignor, RangeAssignor, RoundRobinAssignor, StickyAssignor, Subscriber, TopicPartition,
};
pub use record::{ConsumerRecord, Header, ProducerRecord};
pub use search::{Matches, Query, Search};
