//! How a shard wakes the tasks that wait for it.

use std::sync::Arc;

use raftline_proto::ShardSet;
use raftline_proto::shards::SharedShardSet;
use smallvec::SmallVec;
use tokio::sync::Notify;

/// Those to wake once the shard's lock is free. Woken sooner, they would only wait for it.
pub(super) type Wakes = SmallVec<[Arc<Notify>; 8]>;

/// Tells the sender of a replication stream which shards have something for it.
#[derive(Default)]
pub struct StreamWake {
    shards: SharedShardSet,
    pub woken: Arc<Notify>,
}

impl StreamWake {
    pub fn take_shards(&self) -> ShardSet {
        self.shards.take()
    }

    pub(super) fn mark(&self, shard: usize, wakes: &mut Wakes) {
        self.shards.insert(shard);
        wakes.push(self.woken.clone());
    }
}
