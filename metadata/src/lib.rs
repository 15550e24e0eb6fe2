//! The cluster's metadata: the records of its log, and the image that they add up to.
//!
//! The active controller decides on [`Record`]s and commits them in an [`Entry`]. Controllers and
//! brokers then [`Image::apply`] the same entries in the same order. Records state results, so
//! applying decides nothing, and an old log replays the same under new code. Nothing here does I/O.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

pub mod access;
mod ailment;
mod apply;
mod codec;
pub mod deleted;
pub mod describe;
pub mod diff;
mod feature;
pub mod groups;
pub mod health;
mod hosted;
mod image;
pub mod level;
pub mod mirror;
mod mirrored;
mod name;
pub mod problems;
mod racks;
mod reason;
mod record;
mod recovered;
mod recovery_epoch;
mod select;
pub mod settings;
mod snapshot;
#[cfg(test)]
mod tests;
mod topic;
pub mod verdict;
pub mod view;

pub use ailment::Ailment;
pub use apply::{ApplyError, Delta};
pub use codec::{DecodeError, ids_to_wire};
pub use feature::Feature;
pub use feature::beyond_level_1;
pub use image::{Broker, BrokerState, Catalog, DEFAULT_THROTTLE, Image, StoreMark, Voter};
pub use level::{Level, Release};
pub use name::check_topic_name;
pub use name::{AUDIT_TOPIC, INTERNAL_PARTITIONS, INTERNAL_TOPICS, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
pub use reason::Reason;
pub use record::{Change, Entry, Record};
pub use recovery_epoch::RecoveryEpoch;
pub use select::Selection;
pub use settings::DEFAULT_REPLICAS;
pub use settings::cluster_table::RepairMode;
pub use settings::{ClusterSettings, Durability, GroupSettings, QueueStart, Settings, Values};
pub use snapshot::SnapshotReader;
pub use topic::{ImportedTopic, Members, Move, Partition, SoftDeletion, Topic};
