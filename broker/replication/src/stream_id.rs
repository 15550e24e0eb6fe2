//! The name of a stream from a follower.

use raftline_proto::BrokerId;

/// Names one stream, so that a replaced one is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LeaderStreamId {
    pub follower: BrokerId,
    pub(crate) number: u64,
}

impl LeaderStreamId {
    pub(crate) const FIRST: LeaderStreamId = LeaderStreamId { follower: BrokerId(0), number: 0 };
    pub(crate) const LAST: LeaderStreamId = LeaderStreamId { follower: BrokerId(u32::MAX), number: u64::MAX };
}
