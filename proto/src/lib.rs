//! What every part of raftline shares: the schemas and their messages, id and offset newtypes, error codes, the
//! record batch format and the assignors. It does no I/O.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

pub mod address;
pub mod assignor;
pub mod batch;
pub mod consumer_protocol;
mod error;
pub mod ids;
mod key_hash;
pub mod limits;
mod pattern;
mod segmented_buf;
pub mod shards;
#[cfg(feature = "status")]
mod status;
pub mod time;
pub mod units;

pub use error::Error;
pub use ids::{
    BrokerEpoch, BrokerId, ClusterId, ControllerEpoch, ControllerId, DirectoryId, IncarnationId, LeaderEpoch,
    MetadataOffset, MirrorId, Offset, PartitionEpoch, PartitionId, ProducerId, TopicId,
};
pub use key_hash::partition_of_key;
pub use pattern::TopicPattern;
pub use segmented_buf::{SHARED_BYTES, SegmentedBuf};
pub use shards::{PartitionMap, PartitionSet, ShardSet, walk_step};
pub use time::{Clock, Now};
pub use v1::ErrorCode;

mod generated {
    pub mod v1 {
        include!(concat!(env!("OUT_DIR"), "/raftline.v1.rs"));
    }

    pub mod internal {
        pub mod v1 {
            include!(concat!(env!("OUT_DIR"), "/raftline.internal.v1.rs"));
        }
    }
}

/// The messages of `raftline.v1`, the public gRPC API.
pub use generated::v1;

/// `raftline.internal.v1`: the messages between nodes, and the stored form of the metadata.
pub use generated::internal::v1 as internal;
