//! What lies between a broker's shards: the way into each, and the little that they share.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use raftline_metadata::{Delta, Image};
use raftline_proto::{BrokerId, Now, PartitionId, TopicId};

use crate::replicas::Replicas;
use crate::throttle::Throttle;

/// The most partitions that one entry into a shard deals with, which bounds the time that its lock is held.
pub(crate) const PARTITIONS_PER_TURN: usize = 64;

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

/// The state that all shards of a broker share.
pub(crate) struct Common {
    pub throttle: Throttle,
    /// When each broker last sent a message or changed state.
    heard: Mutex<BTreeMap<BrokerId, Duration>>,
    last_stream: AtomicU64,
}

impl Common {
    pub fn new(now: Now) -> Common {
        Common { throttle: Throttle::new(now), heard: Mutex::default(), last_stream: AtomicU64::new(0) }
    }

    pub fn last_heard(&self, broker: BrokerId) -> Duration {
        self.heard.lock().get(&broker).copied().unwrap_or_default()
    }

    pub fn note_sign_of_life(&self, broker: BrokerId, now: Now) {
        self.heard.lock().insert(broker, now.uptime);
    }

    /// A number for a new stream, above all earlier ones.
    pub fn next_stream(&self) -> u64 {
        self.last_stream.fetch_add(1, Ordering::Relaxed) + 1
    }
}

/// Spares a message an allocation for each partition, since neighbours are mostly of one topic.
#[derive(Default)]
pub(crate) struct TopicBytes(Bytes);

impl TopicBytes {
    pub fn of(&mut self, topic: TopicId) -> Bytes {
        if self.0 != topic.0[..] {
            self.0 = topic.to_bytes();
        }
        self.0.clone()
    }
}
