//! The way into each of a broker's shards.

use raftline_metadata::{Delta, Image};
use raftline_proto::{BrokerId, Now, PartitionId};

use crate::replicas::Replicas;

/// The shards of one broker.
pub trait Shards {
    fn count(&self) -> usize;
    /// The implementation deals with the shard's effects afterwards.
    fn enter<R>(&mut self, shard: usize, call: impl FnOnce(&mut Replicas, Now) -> R) -> R;
}

/// Shards that one thread has to itself, at one moment.
pub struct Unlocked<'a>(pub &'a mut [Replicas], pub Now);

impl Shards for Unlocked<'_> {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn enter<R>(&mut self, shard: usize, call: impl FnOnce(&mut Replicas, Now) -> R) -> R {
        call(&mut self.0[shard], self.1)
    }
}

/// For each shard, the partitions that [`Replicas::on_metadata`] must look at.
pub fn changed_partitions(
    me: BrokerId,
    image: &Image,
    delta: Option<&Delta>,
    shards: usize,
) -> Vec<Vec<PartitionId>> {
    let mut all = delta.map_or_else(|| image.hosted_by(me).collect(), |delta| delta.partitions.clone());
    all.sort_unstable();
    all.dedup();
    let mut shares = vec![Vec::new(); shards];
    all.into_iter().for_each(|id| shares[id.shard(shards)].push(id));
    shares
}
