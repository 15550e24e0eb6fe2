//! Chooses the brokers of new partitions.
//!
//! Draining brokers get none. In order of weight: active brokers before others; as many racks as possible for each partition;
//! an even share of the topic, so that a new broker does not get the whole of the next one; and an
//! even share of the cluster, which is what spreads many small topics. Leaders are shared out the
//! same way, and the second replica varies, so a failed leader's partitions go to many brokers.

use std::collections::{BTreeMap, BTreeSet};

use raftline_metadata::{Broker, Image, Members, Topic};
use raftline_proto::BrokerId;

#[derive(Debug, Default)]
pub(super) struct Placer {
    /// The number of partitions that prefer each broker as leader. Counted on first use, and then
    /// kept up, so that a small topic in a large cluster is cheap to place.
    preferred: Option<BTreeMap<BrokerId, usize>>,
}

/// A broker's share. The lowest is chosen next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    of_topic: usize,
    of_cluster: usize,
    /// Breaks ties in an order that keeps changing. A fixed one would put the same brokers together.
    shuffle: u64,
    id: BrokerId,
}

impl Load {
    fn new(id: BrokerId, of_topic: usize, of_cluster: usize) -> Load {
        let mix = |x: u64| (x ^ (x >> 31)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Load { of_topic, of_cluster, shuffle: mix(mix(u64::from(id.0) << 32 | of_cluster as u64)), id }
    }

    fn plus_one(self) -> Load {
        Load::new(self.id, self.of_topic + 1, self.of_cluster + 1)
    }
}

impl Placer {
    /// Returns `count` lists of `each` replicas, one after the other. It needs `each` brokers that are
    /// not draining, and one of them active.
    pub fn place(&mut self, image: &Image, topic: &Topic, count: usize, each: usize) -> Vec<BrokerId> {
        let is_active = |broker: &&Broker| broker.takes_replicas();
        let leaders = self.choose_leaders(image, topic, count);
        let mut held =
            tally(topic.partitions.iter().flat_map(|partition| partition.replicas.iter().copied()));
        let led = tally(leaders.iter().map(|(id, _)| *id));
        let needs_idle = image.brokers().filter(is_active).count() < each;
        let mut pools = BTreeMap::<_, BTreeSet<Load>>::new();
        for broker in image.brokers().filter(|broker| (needs_idle && !broker.draining) || is_active(broker)) {
            let led = led.get(&broker.id).copied().unwrap_or(0);
            let of_topic = held.remove(&broker.id).unwrap_or(0) + led;
            let load = Load::new(broker.id, of_topic, image.hosted_count(broker.id) + led);
            pools.entry((!is_active(&broker), broker.rack.as_deref())).or_default().insert(load);
        }
        let mut replicas = Vec::with_capacity(count * each);
        let mut racks = Vec::new();
        for (leader, turn) in leaders {
            let start = replicas.len();
            replicas.push(leader);
            racks.clear();
            racks.extend(image.broker(leader).map(|broker| broker.rack.as_deref()));
            for _ in 1..each {
                let offers = pools.iter_mut().filter_map(|(&(idle, rack), pool)| {
                    let load = *pool.iter().find(|load| !replicas[start..].contains(&load.id))?;
                    let crowding = racks.iter().filter(|used| **used == rack).count();
                    Some(((idle, crowding, load), rack, pool))
                });
                let ((_, _, load), rack, pool) =
                    offers.min_by_key(|(rank, ..)| *rank).expect("there are `each` brokers");
                pool.remove(&load);
                pool.insert(load.plus_one());
                replicas.push(load.id);
                racks.push(rack);
            }
            let followers = &mut replicas[start + 1..];
            followers.sort_unstable();
            followers.rotate_left(turn % followers.len().max(1));
        }
        replicas
    }

    /// Each leader comes with the number of partitions that preferred it before.
    fn choose_leaders(&mut self, image: &Image, topic: &Topic, count: usize) -> Vec<(BrokerId, usize)> {
        let preferred =
            self.preferred.get_or_insert_with(|| tally(image.topics().flat_map(preferred_leaders)));
        let in_topic = tally(preferred_leaders(topic));
        let share = |counts: &BTreeMap<BrokerId, usize>, id| counts.get(&id).copied().unwrap_or(0);
        let active = image.brokers().filter(|broker| broker.takes_replicas());
        let mut queue: BTreeSet<_> = active
            .map(|broker| broker.id)
            .map(|id| (share(&in_topic, id), share(preferred, id), image.hosted_count(id), id))
            .collect();
        let choose = |_| {
            let (of_topic, of_cluster, hosted, id) = queue.pop_first().expect("a broker is active");
            queue.insert((of_topic + 1, of_cluster + 1, hosted + 1, id));
            preferred.insert(id, of_cluster + 1);
            (id, of_cluster)
        };
        (0..count).map(choose).collect()
    }

    /// Counts in partitions whose brokers were given, and returns those as `place` does.
    pub fn adopt(&mut self, assignments: &[Members]) -> Vec<BrokerId> {
        if let Some(preferred) = &mut self.preferred {
            assignments.iter().for_each(|list| *preferred.entry(list[0]).or_default() += 1);
        }
        assignments.iter().flatten().copied().collect()
    }

    /// Drops the counts, because a move has given a partition another preferred leader.
    pub fn recount(&mut self) {
        self.preferred = None;
    }

    /// Takes a deleted topic out of the counts.
    pub fn forget(&mut self, topic: &Topic) {
        if let Some(preferred) = &mut self.preferred {
            for id in preferred_leaders(topic) {
                preferred.entry(id).and_modify(|count| *count = count.saturating_sub(1));
            }
        }
    }
}

fn preferred_leaders(topic: &Topic) -> impl Iterator<Item = BrokerId> {
    topic.partitions.iter().map(|partition| partition.replicas[0])
}

fn tally(ids: impl Iterator<Item = BrokerId>) -> BTreeMap<BrokerId, usize> {
    let mut counts = BTreeMap::new();
    ids.for_each(|id| *counts.entry(id).or_default() += 1);
    counts
}
