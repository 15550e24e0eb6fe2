//! The stored form of a log's producers and transactions.

use prost::Message;

use crate::logs::versioned::Versioned;

/// A leader sends this to its followers, so unlike a checkpoint it can change only with the cluster's level.
impl Versioned for StoredProducers {
    const VERSION: u32 = 1;
}

#[derive(Clone, Message)]
pub struct StoredProducers {
    #[prost(message, repeated, tag = "1")]
    pub producers: Vec<StoredProducer>,
    /// Always set. Without it release 0.1.0 would refuse a forgotten producer for good.
    #[prost(bool, tag = "2")]
    pub forgot_some: bool,
    #[prost(uint64, tag = "3")]
    pub covered_until: u64,
    #[prost(uint32, tag = "4")]
    pub covered_epoch: u32,
    #[prost(message, repeated, tag = "5")]
    pub transactions: Vec<StoredTransaction>,
}

#[derive(Clone, Message)]
pub struct StoredTransaction {
    #[prost(int64, tag = "1")]
    pub producer: i64,
    #[prost(int32, tag = "2")]
    pub epoch: i32,
    #[prost(uint64, tag = "3")]
    pub first: u64,
    /// Absent while it is open.
    #[prost(uint64, optional, tag = "4")]
    pub marker: Option<u64>,
    /// Otherwise it is listed because its marker may not be committed.
    #[prost(bool, tag = "5")]
    pub aborted: bool,
}

#[derive(Clone, Message)]
pub struct StoredMarker {
    #[prost(int32, tag = "1")]
    pub epoch: i32,
    #[prost(bool, tag = "2")]
    pub commits: bool,
    #[prost(int32, tag = "3")]
    pub serial: i32,
    #[prost(uint64, tag = "4")]
    pub end: u64,
}

#[derive(Clone, Message)]
pub struct StoredProducer {
    #[prost(int64, tag = "1")]
    pub id: i64,
    #[prost(message, repeated, tag = "2")]
    pub batches: Vec<StoredBatch>,
    // Release 0.1.0 used tag 3.
    #[prost(int64, tag = "4")]
    pub last_seen_ms: i64,
    #[prost(message, repeated, tag = "5")]
    pub markers: Vec<StoredMarker>,
}

#[derive(Clone, Message)]
pub struct StoredBatch {
    #[prost(int32, tag = "1")]
    pub epoch: i32,
    #[prost(int32, tag = "2")]
    pub base_sequence: i32,
    #[prost(uint32, tag = "3")]
    pub span: u32,
    #[prost(uint64, tag = "4")]
    pub base_offset: u64,
    #[prost(int64, optional, tag = "5")]
    pub append_ms: Option<i64>,
}
