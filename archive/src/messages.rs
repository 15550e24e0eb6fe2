//! What the archivist asks of a broker, and the answers. Any change to these needs a new level.

use bytes::Bytes;
use raftline_proto::{Error, LeaderEpoch, PartitionId};

use crate::catalog::Listed;
use crate::manifest::Place;
use crate::round::Round;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Request {
    #[prost(message, required, tag = "1")]
    pub round: Round,
    #[prost(oneof = "Step", tags = "2, 3, 4, 5, 6, 7, 8")]
    pub step: Option<Step>,
}

/// The steps of a round, in order. Only a recovery point has those on markers and offsets.
#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Step {
    #[prost(message, tag = "2")]
    Begin(Begin),
    /// Hold back the markers of commits, and answer once those under way have landed.
    #[prost(message, tag = "3")]
    HoldMarkers(()),
    #[prost(message, tag = "4")]
    NoteOffsets(()),
    #[prost(message, tag = "5")]
    NoteEnds(()),
    /// Answer with the coordinators that have held their markers back all the time.
    #[prost(message, tag = "6")]
    ReleaseMarkers(()),
    #[prost(message, tag = "7")]
    Upload(Upload),
    /// No step of a round: store these offsets, for the groups that the broker coordinates.
    #[prost(message, tag = "8")]
    RestoreOffsets(Offsets),
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Begin {
    /// The newest catalog that counts.
    #[prost(message, required, tag = "1")]
    pub catalog: Round,
    /// The broker must have applied it.
    #[prost(uint64, tag = "2")]
    pub metadata_offset: u64,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Upload {
    /// Upload everything up to the ends that were noted, and the offsets.
    #[prost(bool, tag = "1")]
    pub makes_point: bool,
    /// The uploads may be spread over this time, so that producers feel no burst.
    #[prost(uint64, tag = "2")]
    pub spread_ms: u64,
    #[prost(int64, tag = "3")]
    pub unix_ms: i64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Reply {
    /// The partitions for which the step was done. After an upload: those that are in the store up to their noted ends.
    #[prost(message, repeated, tag = "1")]
    pub done: Vec<Led>,
    #[prost(message, repeated, tag = "2")]
    pub changed: Vec<Changed>,
    #[prost(message, repeated, tag = "3")]
    pub offsets: Vec<Place>,
    /// Why something was not uploaded.
    #[prost(string, optional, tag = "4")]
    pub problem: Option<String>,
    /// The time was over before all that is due was uploaded.
    #[prost(bool, tag = "5")]
    pub is_behind: bool,
    /// The positions in the request of the groups whose offsets are stored.
    #[prost(uint32, repeated, tag = "6")]
    pub restored_groups: Vec<u32>,
    /// An object that the broker has found missing or damaged.
    #[prost(string, optional, tag = "7")]
    pub bad_object: Option<String>,
}

/// A partition, in the leader epoch in which a broker spoke for it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Led {
    #[prost(bytes = "bytes", tag = "1")]
    pub topic_id: Bytes,
    #[prost(uint32, tag = "2")]
    pub partition: u32,
    #[prost(uint32, tag = "3")]
    pub epoch: u32,
}

impl Led {
    pub fn new(id: PartitionId, epoch: LeaderEpoch) -> Led {
        Led { topic_id: id.topic.to_bytes(), partition: id.index, epoch: epoch.0 }
    }

    pub fn read(&self) -> Result<(PartitionId, LeaderEpoch), Error> {
        Ok((PartitionId::from_wire(&self.topic_id, self.partition)?, LeaderEpoch(self.epoch)))
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Changed {
    #[prost(uint32, tag = "1")]
    pub epoch: u32,
    #[prost(message, required, tag = "2")]
    pub listed: Listed,
}

/// Also the form in which a recovery point stores them.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Offsets {
    #[prost(message, repeated, tag = "1")]
    pub groups: Vec<raftline_proto::internal::GroupBackup>,
}
