//! Who waits for a change of which partition.
//!
//! A watcher numbers its partitions, and learns which of those numbers have changed. It is woken only once enough
//! bytes have come, so a write costs a waiting reader no more than a mark.

use std::sync::Arc;

use indexmap::map::Entry;
use parking_lot::Mutex;
use raftline_proto::{PartitionId, PartitionMap};
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::wake::Wakes;

/// Until it first takes its changes, every change wakes it.
#[derive(Default)]
pub struct Watcher {
    news: Mutex<News>,
    pub woken: Arc<Notify>,
}

#[derive(Default)]
struct News {
    changed: Vec<usize>,
    is_listed: Vec<bool>,
    /// What has been committed since the changes were last taken, or `usize::MAX` after any other change.
    bytes: usize,
    wanted_bytes: usize,
}

impl Watcher {
    /// The numbers that have changed since this was last called. Nothing wakes the watcher until it [asks](Self::wants).
    pub fn take_changes(&self) -> Vec<usize> {
        let news = &mut *self.news.lock();
        news.changed.iter().for_each(|number| news.is_listed[*number] = false);
        (news.bytes, news.wanted_bytes) = (0, usize::MAX);
        std::mem::take(&mut news.changed)
    }

    /// Returns when that many bytes have been committed since the changes were last taken, or anything else has changed.
    pub async fn wants(&self, bytes: usize) {
        while {
            let mut news = self.news.lock();
            news.wanted_bytes = bytes.max(1);
            news.bytes < news.wanted_bytes
        } {
            self.woken.notified().await;
        }
    }
}

/// A watcher, and its number for the partition.
type Subscription = (Arc<Watcher>, usize);

/// The watchers of one shard's partitions.
#[derive(Default)]
pub struct Watchers(PartitionMap<SmallVec<[Subscription; 2]>>);

impl Watchers {
    pub fn add(&mut self, id: PartitionId, watcher: &Arc<Watcher>, number: usize) {
        self.0.entry(id).or_default().push((watcher.clone(), number));
    }

    pub fn remove(&mut self, id: PartitionId, watcher: &Arc<Watcher>, number: usize) {
        if let Entry::Occupied(mut list) = self.0.entry(id) {
            list.get_mut()
                .retain(|(other, its_number)| !(Arc::ptr_eq(other, watcher) && *its_number == number));
            if list.get().is_empty() {
                list.swap_remove();
            }
        }
    }

    pub(super) fn on_change(&self, id: PartitionId, bytes: usize, wakes: &mut Wakes) {
        for &(ref watcher, number) in self.0.get(&id).into_iter().flatten() {
            let news = &mut *watcher.news.lock();
            if news.is_listed.len() <= number {
                news.is_listed.resize(number + 1, false);
            }
            if !std::mem::replace(&mut news.is_listed[number], true) {
                news.changed.push(number);
            }
            let had_enough = news.wanted_bytes > 0 && news.bytes >= news.wanted_bytes;
            news.bytes = news.bytes.saturating_add(bytes);
            if !had_enough && news.bytes >= news.wanted_bytes {
                wakes.push(watcher.woken.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use raftline_proto::TopicId;

    use super::*;

    #[test]
    fn a_watcher_is_woken_once_and_only_by_enough_bytes_or_another_change() {
        let (mut watchers, watcher, mut wakes) =
            (Watchers::default(), Arc::<Watcher>::default(), Wakes::new());
        let ids = [0, 1, 2].map(|index| PartitionId::new(TopicId::from_u128(1), index));
        ids.iter().for_each(|id| watchers.add(*id, &watcher, 10 + id.index as usize));
        assert!(watcher.take_changes().is_empty() && watcher.wants(1000).now_or_never().is_none());
        (0..9).for_each(|_| watchers.on_change(ids[2], 100, &mut wakes));
        assert_eq!(wakes.len(), 0);
        (0..9).for_each(|_| watchers.on_change(ids[0], 100, &mut wakes));
        assert_eq!((wakes.len(), watcher.take_changes()), (1, vec![12, 10]));

        assert!(watcher.wants(1000).now_or_never().is_none());
        watchers.remove(ids[0], &watcher, 10);
        ids[..2].iter().for_each(|id| watchers.on_change(*id, usize::MAX, &mut wakes));
        assert_eq!((wakes.len(), watcher.take_changes()), (2, vec![11]));
    }
}
