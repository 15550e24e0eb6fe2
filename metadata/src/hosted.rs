//! Which partitions have a replica on each broker.
//!
//! A broker's partitions of one topic are a sorted array, which a record replaces at most once. A tree
//! with an entry for each replica would be larger than the rest of the image, and slower to build.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use raftline_proto::{BrokerId, PartitionId, TopicId};

/// It has no empty share and no empty array, so equal contents compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hosted(OrdMap<BrokerId, Share>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Share {
    count: usize,
    topics: OrdMap<TopicId, Arc<[u32]>>,
}

/// The partitions of one topic that each broker gains (`true`) and loses, in the order of the changes.
#[derive(Debug, Default)]
pub struct Shifts(BTreeMap<BrokerId, Vec<(u32, bool)>>);

impl Shifts {
    pub fn note(&mut self, index: u32, old: &[BrokerId], new: &[BrokerId]) {
        for (these, others, gained) in [(old, new, false), (new, old, true)] {
            for broker in these.iter().filter(|broker| !others.contains(broker)) {
                self.0.entry(*broker).or_default().push((index, gained));
            }
        }
    }
}

impl Hosted {
    pub fn count(&self, broker: BrokerId) -> usize {
        self.0.get(&broker).map_or(0, |share| share.count)
    }

    pub fn starting_at(&self, broker: BrokerId, first: PartitionId) -> impl Iterator<Item = PartitionId> {
        let topics = self.0.get(&broker).into_iter().flat_map(move |share| share.topics.range(first.topic..));
        topics.flat_map(move |(&topic, indexes)| {
            let id = move |index: &u32| PartitionId::new(topic, *index);
            indexes[indexes.partition_point(|index| id(index) < first)..].iter().map(id)
        })
    }

    pub fn shift(&mut self, topic: TopicId, shifts: Shifts) {
        for (broker, changes) in shifts.0 {
            let share = self.0.entry(broker).or_default();
            let old = share.topics.get(&topic).map_or(&[][..], Arc::as_ref);
            let new = merged(old, changes);
            share.count = share.count + new.len() - old.len();
            if share.count == 0 {
                self.0.remove(&broker);
            } else if new.is_empty() {
                share.topics.remove(&topic);
            } else {
                share.topics.insert(topic, new.into());
            }
        }
    }
}

/// The last change to an index counts.
fn merged(mut old: &[u32], mut changes: Vec<(u32, bool)>) -> Vec<u32> {
    changes.sort_by_key(|(index, _)| *index);
    let mut new = Vec::with_capacity(old.len() + changes.len());
    for &(index, gained) in changes.chunk_by(|a, b| a.0 == b.0).filter_map(<[_]>::last) {
        let (below, rest) = old.split_at(old.partition_point(|held| *held < index));
        new.extend_from_slice(below);
        new.extend(gained.then_some(index));
        old = rest.strip_prefix(&[index]).unwrap_or(rest);
    }
    new.extend_from_slice(old);
    new
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_partitions_after_any_changes() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut hosted, mut replicas) = (Hosted::default(), BTreeMap::<PartitionId, Vec<BrokerId>>::new());
        let topic = |random: &mut fastrand::Rng| TopicId::from_u128(random.u128(..3));
        for _ in 0..500 {
            let (changed, mut shifts) = (topic(&mut random), Shifts::default());
            for _ in 0..random.usize(..8) {
                let id = PartitionId::new(changed, random.u32(..6));
                let new: Vec<_> = (0..4).map(BrokerId).filter(|_| random.u8(..4) == 0).collect();
                shifts.note(id.index, &replicas.insert(id, new.clone()).unwrap_or_default(), &new);
            }
            hosted.shift(changed, shifts);

            let (broker, first) =
                (BrokerId(random.u32(..4)), PartitionId::new(topic(&mut random), random.u32(..7)));
            let held = || replicas.iter().filter(|(_, list)| list.contains(&broker)).map(|(id, _)| *id);
            assert_eq!(hosted.count(broker), held().count());
            assert!(hosted.starting_at(broker, first).eq(held().filter(|id| *id >= first)));
            let arrays = |share: &Share| share.count > 0 && share.topics.values().all(|one| !one.is_empty());
            assert!(hosted.0.values().all(arrays));
        }
    }
}
