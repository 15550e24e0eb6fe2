//! Who waits for a change of which partition.

use std::collections::HashMap;
use std::sync::Arc;

use raftline_proto::PartitionId;
use smallvec::SmallVec;
use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct Watchers(HashMap<PartitionId, SmallVec<[Arc<Notify>; 2]>>);

impl Watchers {
    pub fn add(&mut self, id: PartitionId, watcher: &Arc<Notify>) {
        self.0.entry(id).or_default().push(watcher.clone());
    }

    pub fn remove(&mut self, id: PartitionId, watcher: &Arc<Notify>) {
        if let Some(list) = self.0.get_mut(&id) {
            list.retain(|other| !Arc::ptr_eq(other, watcher));
            if list.is_empty() {
                self.0.remove(&id);
            }
        }
    }

    pub fn wake(&self, id: PartitionId) {
        self.0.get(&id).into_iter().flatten().for_each(|watcher| watcher.notify_one());
    }
}
