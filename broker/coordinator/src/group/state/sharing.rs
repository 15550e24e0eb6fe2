//! What only a share group has: its workers, and its progress in each partition.

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_proto::internal::StoredWorker;
use raftline_proto::{PartitionId, TopicId};

use crate::queue::Progress;

#[derive(Default)]
pub struct Sharing {
    pub workers: BTreeMap<String, Worker>,
    /// Unlike offsets, these include what the log has not committed yet.
    pub queues: BTreeMap<PartitionId, Queue>,
    /// The redrive that is under way, and when its claim lapses. It is not stored.
    pub redrive: Option<(u64, Duration)>,
}

pub struct Worker {
    pub stored: StoredWorker,
    /// The id and the partition count of each of its topics that exists. Absent until its next heartbeat.
    pub layout: Option<Vec<(TopicId, u32)>>,
    /// Absent until a new coordinator has looked the session timeout up.
    pub expires: Option<Duration>,
}

/// In the log it is a snapshot, and then changes. Those take their keys in turn, and each snapshot frees them all.
#[derive(Default)]
pub struct Queue {
    pub progress: Progress,
    /// The changes since the last snapshot, and the ranges and runs in them.
    pub changes: u16,
    pub changed_runs: usize,
    /// The most keys that its changes have used.
    pub change_keys: u16,
}

impl Sharing {
    pub fn is_empty(&self) -> bool {
        self.workers.is_empty() && self.queues.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.workers.values().map(|worker| worker.expires.unwrap_or_default()).min()
    }

    pub fn hosts(&self) -> impl Iterator<Item = (&String, &String)> {
        self.workers.iter().map(|(id, worker)| (id, &worker.stored.client_host))
    }

    pub fn in_topic(&self, topic: TopicId) -> impl Iterator<Item = (&PartitionId, &Queue)> {
        self.queues.range(PartitionId::new(topic, 0)..=PartitionId::new(topic, u32::MAX))
    }
}
