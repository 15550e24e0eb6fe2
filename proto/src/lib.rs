//! What every part of raftline shares: the gRPC schemas, id and offset newtypes, error codes and the
//! record batch format.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

pub mod batch;
pub mod consumer_protocol;
mod error;
pub mod ids;
mod key_hash;
pub mod limits;
mod pattern;
mod rope;
pub mod time;
pub mod transport;
pub mod units;

pub use error::Error;
pub use ids::{
    BrokerEpoch, BrokerId, ClusterId, ControllerEpoch, ControllerId, DirectoryId, LeaderEpoch,
    MetadataOffset, Offset, PartitionEpoch, PartitionId, ProducerId, RunId, TopicId,
};
pub use key_hash::partition_of_key;
pub use pattern::TopicPattern;
pub use rope::Rope;
pub use time::{Clock, Now};
pub use v1::ErrorCode;

mod generated {
    pub mod v1 {
        tonic::include_proto!("raftline.v1");
    }

    pub mod internal {
        pub mod v1 {
            tonic::include_proto!("raftline.internal.v1");
        }
    }
}

/// `raftline.v1`, the public gRPC API.
pub use generated::v1;

/// `raftline.internal.v1`: the services between nodes, and the stored form of the metadata.
pub use generated::internal::v1 as internal;
