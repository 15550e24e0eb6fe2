//! What the replicas ask their caller to do.

use raftline_proto::{BrokerId, Error, Offset, PartitionId};

/// The caller's name for one call of [`Replicas::produce`](crate::Replicas::produce).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The one answer to a call of [`Replicas::produce`](crate::Replicas::produce): the offset of the batch's first record.
    Produced(Ticket, Result<Offset, Error>),
    /// A fetch that found nothing in this partition may now get another answer.
    Readable(PartitionId),
    /// Call [`Replicas::poll_leader_stream`](crate::Replicas::poll_leader_stream) for this follower.
    LeaderStreamReady(BrokerId),
    /// Keep a stream open to this leader, until `Disconnect`.
    Connect(BrokerId),
    Disconnect(BrokerId),
    /// Call [`Replicas::poll_follower_stream`](crate::Replicas::poll_follower_stream) for this leader.
    FollowerStreamReady(BrokerId),
    /// Call [`Replicas::poll_proposals`](crate::Replicas::poll_proposals).
    ProposalsReady,
}
