//! A share group's progress on its way to the log, and back.
//!
//! Each record is a whole step, so the log may end after any. A small state is written whole. A large one is written
//! as changes, and whole again once those add up to as much. A load ignores the changes before the last snapshot.

use raftline_metadata::Image;
use raftline_proto::internal::{QueueChange, StoredQueue, StoredWorker};
use raftline_proto::{Now, PartitionId};

use crate::group::expiry::{AWAITED_FOR, SWEEP_INTERVAL};
use crate::group::record::{OVERHEAD_BYTES, Record};
use crate::group::state::sharing::{Queue, Worker};
use crate::group::state::{Group, Phase};
use crate::group::{GroupType, Outbox};
use crate::queue::Progress;

const MAX_CHANGES: u16 = 256;
/// A state with no more runs than this is always written whole.
const FEW_RUNS: usize = 4;

impl Group {
    /// What one of its partitions counts against the limit on offsets.
    pub(in crate::group) fn queue_size(&self) -> usize {
        OVERHEAD_BYTES + self.name.len()
    }

    pub(super) fn put_queue(&mut self, id: PartitionId, progress: Progress, out: &mut Outbox) {
        self.sharing.queues.entry(id).or_default().progress = progress;
        self.write_snapshot(id, out);
    }

    pub(super) fn write_snapshot(&mut self, id: PartitionId, out: &mut Outbox) {
        let queue = self.sharing.queues.get_mut(&id).expect("the caller has found the partition");
        (queue.changes, queue.changed_runs) = (0, 0);
        let stored = StoredQueue { change_keys: queue.change_keys.into(), ..queue.progress.stored() };
        self.write(Record::Queue(id, Some(Box::new(stored))), out);
    }

    pub(super) fn change_queue(&mut self, id: PartitionId, change: &QueueChange, out: &mut Outbox) {
        let queue = self.sharing.queues.get_mut(&id).expect("the caller has found the partition");
        queue.progress.apply(change);
        let (key, runs) = (queue.changes, queue.progress.run_count());
        if key == MAX_CHANGES || runs <= FEW_RUNS.max(queue.changed_runs + weight(change)) {
            return self.write_snapshot(id, out);
        }
        queue.count_change(key, change);
        self.write(Record::QueueChange(id, key, Some(Box::new(change.clone()))), out);
    }

    /// Returns the tombstones of these partitions. The snapshot's comes first: without its changes it would be a step back.
    pub(in crate::group) fn drop_queues(
        &mut self,
        ids: &[PartitionId],
        total_bytes: &mut usize,
    ) -> Vec<Record> {
        let mut tombstones = Vec::new();
        for &id in ids {
            let Some(queue) = self.sharing.queues.remove(&id) else { continue };
            *total_bytes -= self.queue_size();
            tombstones.push(Record::Queue(id, None));
            tombstones.extend((0..queue.change_keys).map(|key| Record::QueueChange(id, key, None)));
        }
        tombstones
    }

    /// Progress never expires, since a group that began again at the end would skip records. It goes with its topic.
    pub(in crate::group) fn sweep_queues(
        &mut self,
        image: &Image,
        total_bytes: &mut usize,
        out: &mut Outbox,
        now: Now,
    ) {
        let empty_for = now.expiry_ms().saturating_sub(self.empty_since_ms).max(0) as u128;
        let is_gone = |id: &&PartitionId| {
            let is_overdue = self.phase == Phase::Empty && empty_for >= AWAITED_FOR.as_millis();
            image.stored_topic(id.topic).is_none() && (image.was_purged(id.topic) || is_overdue)
        };
        let marks = Vec::from_iter(self.offsets.keys().filter(is_gone).map(|id| Record::Offset(*id, None)));
        let gone = Vec::from_iter(self.sharing.queues.keys().filter(is_gone).copied());
        let mut tombstones = self.drop_queues(&gone, total_bytes);
        if self.sharing.is_empty() && empty_for >= SWEEP_INTERVAL.as_millis() {
            tracing::info!("group {:?} is deleted: it has no members, and no progress to keep", self.name);
            tombstones.extend(self.die(total_bytes, out));
        } else {
            tombstones.extend(marks);
        }
        tombstones.into_iter().for_each(|record| self.write(record, out));
    }

    pub(in crate::group) fn load_worker(&mut self, id: String, stored: Option<Box<StoredWorker>>) {
        match stored {
            Some(stored) => {
                self.sharing.workers.insert(id, Worker { stored: *stored, layout: None, expires: None })
            }
            None => self.sharing.workers.remove(&id),
        };
    }

    pub(in crate::group) fn load_queue(&mut self, id: PartitionId, stored: Option<Box<StoredQueue>>) {
        let Some(stored) = stored else { return drop(self.sharing.queues.remove(&id)) };
        let (progress, change_keys) = (Progress::restore(&stored), stored.change_keys as u16);
        self.sharing.queues.insert(id, Queue { progress, change_keys, ..Queue::default() });
    }

    pub(in crate::group) fn load_queue_change(
        &mut self,
        id: PartitionId,
        key: u16,
        change: Option<Box<QueueChange>>,
    ) {
        if let Some((queue, change)) = self.sharing.queues.get_mut(&id).zip(change) {
            queue.progress.apply(&change);
            queue.count_change(key, &change);
        }
    }

    /// Returns what it counts against the limit on offsets.
    pub(in crate::group) fn finish_loading_queues(&mut self) -> usize {
        assert!(
            self.sharing.is_empty() || self.kind == GroupType::Share,
            "{:?} is no share group",
            self.name
        );
        if !self.sharing.workers.is_empty() {
            self.phase = Phase::Sharing;
        }
        self.sharing.queues.len() * self.queue_size()
    }
}

impl Queue {
    fn count_change(&mut self, key: u16, change: &QueueChange) {
        self.changes = key.saturating_add(1);
        self.changed_runs += weight(change);
        self.change_keys = self.change_keys.max(self.changes);
    }
}

fn weight(change: &QueueChange) -> usize {
    1 + change.ranges.len() + change.runs.len()
}
