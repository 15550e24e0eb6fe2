//! Measures the logs of deleted topics, and keeps for the heartbeats those that the disk has no room for.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use raftline_metadata::Image;
use raftline_proto::internal::Eviction;
use raftline_proto::{PartitionId, TopicId};
use raftline_replication::condition::DeletedLogs;
use tokio::time::{Instant, sleep};

use crate::blocking::blocking;
use crate::metadata::Metadata;
use crate::replicas::SharedReplicas;

/// The free space is measured as often.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// With very many deleted partitions, the pause is this many times as long as the review.
const PAUSE_FACTOR: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub struct DeletedTopics {
    replicas: Arc<SharedReplicas>,
    metadata: Arc<Metadata>,
    logs: Mutex<DeletedLogs>,
    evictions: Mutex<Vec<Eviction>>,
}

impl DeletedTopics {
    pub(crate) fn new(replicas: &Arc<SharedReplicas>, metadata: &Arc<Metadata>, disk_reserve: u64) -> Self {
        Self {
            replicas: replicas.clone(),
            metadata: metadata.clone(),
            logs: Mutex::new(DeletedLogs::new(disk_reserve)),
            evictions: Mutex::default(),
        }
    }

    /// The size of their logs on this broker.
    pub(crate) fn bytes(&self) -> u64 {
        self.logs.lock().bytes()
    }

    /// It waits neither for a shard nor for the disk.
    pub(crate) fn evictions(&self) -> Vec<Eviction> {
        self.evictions.lock().clone()
    }

    /// Whether this broker would keep its replicas of a topic that is deleted now. It blocks.
    pub fn has_room_for(&self, image: &Image, topic: TopicId) -> bool {
        let (bytes, disk) = (self.size(image, topic), self.replicas.disk_usage());
        self.logs.lock().has_room_for(bytes, disk)
    }

    pub(crate) async fn run(self: Arc<Self>) {
        loop {
            let (started, this) = (Instant::now(), self.clone());
            blocking(move || this.review()).await;
            sleep((started.elapsed() * PAUSE_FACTOR).clamp(REVIEW_INTERVAL, LONGEST_PAUSE)).await;
        }
    }

    fn review(&self) {
        let image = self.metadata.latest();
        let sizes = image.restorable().map(|topic| (topic.id, self.size(&image, topic.id))).collect();
        let (disk, now) = (self.replicas.disk_usage(), self.replicas.now());
        let evicted = self.logs.lock().review(&image, sizes, disk, now.uptime).into_iter();
        *self.evictions.lock() =
            evicted.map(|(id, reason)| Eviction { topic_id: id.to_bytes(), reason: reason.into() }).collect();
    }

    fn size(&self, image: &Image, topic: TopicId) -> u64 {
        let (hosted, mut bytes) = (image.hosted_from(self.replicas.id(), PartitionId::new(topic, 0)), 0);
        self.replicas.for_each(
            hosted.take_while(|id| id.topic == topic),
            |id| *id,
            |shard, id, _| bytes += shard.replicas.logs().get(id).size(),
        );
        bytes
    }
}
