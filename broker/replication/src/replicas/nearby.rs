//! Reading from a replica in the consumer's own rack (KIP-392).
//!
//! A follower serves what it knows to be committed, so it can be behind, and never wrong. Only the leader sends a
//! consumer to a follower. A follower that cannot serve says that it does not lead, and the consumer returns to the
//! leader.

use raftline_metadata::Feature;
use raftline_proto::{BrokerId, Error, Offset, PartitionId};

use super::Replicas;
use crate::read::{Fetched, Isolation};

impl Replicas {
    /// As [`fetch`](Self::fetch), for a consumer in this broker's rack.
    pub fn fetch_nearby(
        &mut self,
        id: PartitionId,
        offset: Offset,
        max_bytes: Option<usize>,
        isolation: Isolation,
    ) -> Result<Fetched, Error> {
        if self.host.image.has(Feature::NearbyReads) && self.follower_streams.admit_reader(&mut self.host, id)
        {
            self.reader().fetch_copy(id, offset, max_bytes, isolation)
        } else {
            self.fetch(id, offset, max_bytes, isolation)
        }
    }

    /// Whether this broker leads, and can leave a consumer that is at `offset` to `follower`.
    pub fn hand_reader_to(&mut self, id: PartitionId, offset: Offset, follower: BrokerId) -> bool {
        // An offset that is out of range must get that answer here.
        if self.fetch(id, offset, None, Isolation::Uncommitted).is_err() {
            return false;
        }
        let Some(leader) = self.led.get_mut(id) else { return false };
        self.leader_streams.drop_closed_links(leader);
        let Some(progress) = leader.follower_mut(follower).filter(|it| it.can_serve(offset)) else {
            return false;
        };
        // The follower then has the high watermark before the consumer arrives.
        progress.has_readers = true;
        self.leader_streams.offer(&mut self.host, id, leader);
        true
    }

    pub(crate) fn on_leader_heard(&mut self, leader: BrokerId, number: u64) {
        self.follower_streams.on_heard(leader, number);
    }
}
