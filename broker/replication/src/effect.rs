//! What the replicas ask their caller to do.

use crate::stream_id::LeaderStreamId;
use raftline_proto::{BrokerId, Error, Offset, PartitionId};

/// The caller's name for one call of [`Replicas::produce`](crate::Replicas::produce).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The one answer to a call of [`Replicas::produce`](crate::Replicas::produce): the offset of the batch's first record.
    Produced(Ticket, Result<Offset, Error>),
    /// Readers can get this many more bytes from the partition, or fewer.
    Committed(PartitionId, usize),
    /// A fetch of this partition may now get another answer, in any way.
    Changed(PartitionId),
    /// The stream's [`LeaderSender`](crate::LeaderSender) must poll this shard.
    LeaderStreamReady(LeaderStreamId),
    /// This shard needs a stream to this leader, until `Disconnect`. See [`WantedStreams`](crate::WantedStreams).
    Connect(BrokerId),
    Disconnect(BrokerId),
    /// The [`FollowerSender`](crate::FollowerSender) to this leader must poll this shard.
    FollowerStreamReady(BrokerId),
    /// Call [`Replicas::poll_proposals`](crate::Replicas::poll_proposals).
    ProposalsReady,
}
