//! Which replicas are in which rack.

use std::collections::{BTreeMap, BTreeSet};

use raftline_proto::assignor::PartitionBits;
use raftline_proto::{BrokerId, PartitionId};

use crate::{Feature, Image, Partition, Topic};

impl Image {
    pub fn rack_of(&self, id: BrokerId) -> Option<&str> {
        self.broker(id)?.rack.as_deref()
    }

    /// The follower that a consumer in `rack` should read from, unless the leader is as near. Of several, the
    /// partition's number chooses one, which spreads the readers.
    pub fn nearby_follower(&self, id: PartitionId, rack: &str) -> Option<BrokerId> {
        let (_, partition) = self.partition(id).filter(|_| self.has(Feature::NearbyReads))?;
        let is_near = |id: &BrokerId| self.rack_of(*id) == Some(rack);
        partition.leader.filter(|leader| !is_near(leader))?;
        let mut near = partition.isr.iter().copied().filter(|id| is_near(id) && self.is_healthy(*id));
        near.nth((id.index as usize).checked_rem(near.clone().count())?)
    }

    /// By rack, the partitions that have a replica there, once their moves have ended.
    pub fn partitions_by_rack(&self, topic: &Topic) -> BTreeMap<&str, PartitionBits> {
        let mut by_rack = BTreeMap::<_, PartitionBits>::new();
        for (id, partition) in topic.partitions_with_ids() {
            for rack in partition.target().iter().filter_map(|id| self.rack_of(*id)) {
                by_rack.entry(rack).or_default().insert(id.index);
            }
        }
        by_rack
    }

    pub fn has_several_racks(&self) -> bool {
        BTreeSet::from_iter(self.brokers().filter_map(|broker| broker.rack.as_deref())).len() > 1
    }

    /// The racks whose loss would leave a partition with fewer replicas than it needs to take writes.
    pub fn vital_racks(&self, topic: &Topic, partition: &Partition) -> BTreeSet<&str> {
        let (replicas, minimum) = (partition.origin(), topic.min_in_sync(partition));
        let outside = move |rack| replicas.iter().filter(|id| self.rack_of(**id) != Some(rack)).count();
        let racks = replicas.iter().filter_map(|id| self.rack_of(*id));
        BTreeSet::from_iter(racks.filter(|rack| outside(*rack) < minimum))
    }
}
