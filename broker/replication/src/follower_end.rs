//! The follower's end of its streams: which it keeps, which shards each one serves, and the credit that it gives.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use raftline_metadata::{Feature, Image};
use raftline_proto::internal::FollowerMessage;
use raftline_proto::shards::by_shard;
use raftline_proto::{BrokerId, Error, ShardSet};
use raftline_storage::Store;

use crate::common::PARTITIONS_PER_TURN;
use crate::follower::VerifiedUpdate;
use crate::shards::Shards;

/// How many bytes of batches a leader may have on their way on one stream.
const WINDOW_BYTES: u64 = 8 << 20;
/// Less credit than this waits for a message that is sent anyway.
const CREDIT_STEP_BYTES: u64 = WINDOW_BYTES / 8;
const MESSAGE_PARTITIONS: usize = 10_000;
/// One task receives and checks all that a stream carries, so a stream for each pair of brokers would cap a large
/// machine. But the fewer streams there are, the more partitions share each message.
const SHARDS_PER_STREAM: usize = 3;

/// One of the streams to a leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamSlot {
    pub leader: BrokerId,
    pub index: u32,
    pub last_index: u32,
}

impl StreamSlot {
    /// The shards that it serves, out of so many.
    pub fn shards(self, count: usize) -> ShardSet {
        (self.index as usize..count).step_by(self.last_index as usize + 1).collect()
    }
}

/// Turns the shards' [`Connect`](crate::Effect::Connect) and `Disconnect` into the streams to keep open.
pub struct WantedStreams {
    shards: usize,
    last_index: u32,
    leaders: BTreeMap<BrokerId, ShardSet>,
}

impl WantedStreams {
    pub fn new(shards: usize) -> WantedStreams {
        WantedStreams { shards, last_index: 0, leaders: BTreeMap::new() }
    }

    pub fn on_metadata(&mut self, image: &Image) {
        if image.has(Feature::ParallelStreams) {
            self.last_index = (self.shards.div_ceil(SHARDS_PER_STREAM) - 1) as u32;
        }
    }

    pub fn set(&mut self, shard: usize, leader: BrokerId, is_wanted: bool) {
        let shards = self.leaders.entry(leader).or_default();
        if is_wanted {
            shards.insert(shard)
        } else {
            shards.remove(shard)
        }
        if shards.is_empty() {
            self.leaders.remove(&leader);
        }
    }

    pub fn slots(&self) -> BTreeSet<StreamSlot> {
        let last_index = self.last_index;
        let slot = |leader, shard| StreamSlot { leader, index: shard as u32 % (last_index + 1), last_index };
        self.leaders
            .iter()
            .flat_map(|(&leader, &shards)| shards.map(move |shard| slot(leader, shard)))
            .collect()
    }
}

pub struct FollowerSender {
    leader: BrokerId,
    number: u64,
    store: Arc<Store>,
    /// The credit that the leader has used, and not been given back.
    owed: Arc<AtomicU64>,
    pending: ShardSet,
}

pub struct FollowerReceiver {
    leader: BrokerId,
    number: u64,
    owed: Arc<AtomicU64>,
    /// The shards that have yet to be told that the leader answers.
    unaware: ShardSet,
}

impl FollowerSender {
    /// For a new stream, which knows nothing of the last. The sender of that one gets nothing more from the shards.
    pub fn open(shards: &mut impl Shards, slot: StreamSlot) -> (FollowerSender, FollowerReceiver) {
        let (leader, pending) = (slot.leader, slot.shards(shards.count()));
        let (number, store) =
            shards.enter(0, |replicas, _| (replicas.common().next_stream(), replicas.logs().store().clone()));
        pending.for_each(|shard| {
            shards.enter(shard, |replicas, _| replicas.on_leader_connected(leader, number))
        });
        let owed = Arc::new(AtomicU64::new(WINDOW_BYTES));
        (
            FollowerSender { leader, number, store, owed: owed.clone(), pending },
            FollowerReceiver { leader, number, owed, unaware: pending },
        )
    }

    /// The next message. `ready` are the shards that have asked for a poll since the last. Call it until there is none.
    pub fn poll(&mut self, shards: &mut impl Shards, ready: ShardSet) -> Option<FollowerMessage> {
        let mut message = FollowerMessage::default();
        self.pending.add(ready);
        while message.follows.len() + message.progress.len() < MESSAGE_PARTITIONS
            && let Some(shard) = self.pending.next()
        {
            // A long vector takes long to grow, which must not happen under the shard's lock.
            message.follows.reserve(message.follows.len().min(2 * PARTITIONS_PER_TURN));
            message.progress.reserve(message.progress.len().min(2 * PARTITIONS_PER_TURN));
            if shards.enter(shard, |replicas, _| {
                replicas.poll_follower_stream(self.leader, self.number, &mut message)
            }) {
                self.pending.insert(shard);
            }
        }
        let has_news = !message.follows.is_empty() || !message.progress.is_empty();
        if (has_news || self.owes_credit()) && !self.store.is_backlogged() && !self.store.is_full() {
            message.credit = self.owed.swap(0, Ordering::AcqRel);
        }
        (has_news || message.credit > 0).then_some(message)
    }

    /// If this holds after a poll, the disk has no room. Poll again when it may have.
    pub fn owes_credit(&self) -> bool {
        self.owed.load(Ordering::Acquire) >= CREDIT_STEP_BYTES
    }
}

impl FollowerReceiver {
    /// Returns whether the sender must be polled, to give credit. After an error the stream must be closed.
    pub fn receive(&mut self, shards: &mut impl Shards, updates: Vec<VerifiedUpdate>) -> Result<bool, Error> {
        for shard in std::mem::take(&mut self.unaware) {
            shards.enter(shard, |replicas, _| replicas.on_leader_heard(self.leader, self.number));
        }
        let bytes = updates.iter().map(VerifiedUpdate::bytes).sum();
        for (shard, updates) in by_shard(shards.count(), updates, VerifiedUpdate::partition) {
            let mut updates = updates.into_iter();
            while updates.len() > 0 {
                let turn = updates.by_ref().take(PARTITIONS_PER_TURN);
                shards.enter(shard, |replicas, now| replicas.on_leader_updates(self.leader, turn, now))?;
            }
        }
        Ok(self.owed.fetch_add(bytes, Ordering::AcqRel) + bytes >= CREDIT_STEP_BYTES)
    }
}
