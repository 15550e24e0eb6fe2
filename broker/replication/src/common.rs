//! The little that a broker's shards have in common.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use raftline_proto::{BrokerId, Now, TopicId};

use crate::throttle::Throttle;

/// The most partitions that one entry into a shard deals with, which bounds the time that its lock is held.
pub(crate) const PARTITIONS_PER_TURN: usize = 24;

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
