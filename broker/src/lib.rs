//! The broker: it pulls the metadata from the controllers, and serves and copies partitions.
//!
//! The rules are in `raftline-replication` and `raftline-coordinator`, which do no I/O. This crate is the shell around
//! them: the disk threads, the streams to other brokers and the link to the controllers. The [`FrontEnds`] are crates
//! of their own, and only translate. All that they can call is in [`Api`], which does not include the shards' locks.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

mod admin;
mod api;
mod archive;
mod blocking;
mod clock;
mod config;
mod confirm;
mod control;
mod controller_link;
mod coordinator;
mod deleted;
mod deliver;
mod evicted;
mod faults;
pub mod fetch;
mod follower_stream;
pub mod lag;
mod leader_stream;
mod listen;
mod memory;
mod metadata;
mod metrics;
mod mirror;
mod monitored;
mod node;
mod partitions;
pub mod peers;
pub mod produce;
mod producer_ids;
pub mod proxy;
pub mod queue_figures;
pub mod queues;
mod replicas;
mod run;
mod scan;
mod search;
mod serial_time;
mod status;
mod storage;

pub use api::Api;
pub use blocking::blocking;
pub use config::Config;
pub use control::peers::lend as lend_metadata;
pub use coordinator::Claim;
pub use listen::{FrontEnds, ServeKafka, Sockets};
pub use metadata::permit;
pub use mirror::Mirrors;
pub use node::Node;
pub use run::run;
