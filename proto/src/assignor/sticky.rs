//! The sticky assignor. Partitions with the same subscribers are interchangeable, so they form a pool.
//! [`Balance`] decides how many each member takes from each pool, and this file decides which.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::balance::Balance;
use super::{Assignor, Subscriber, TopicPartition, subscribers_of};

/// `cooperative-sticky`: as even as the subscriptions allow, and of all such assignments the one that takes
/// the fewest partitions from their owners. Members go on reading the others during a rebalance.
#[derive(Clone, Copy, Debug, Default)]
pub struct StickyAssignor;

/// A partition, with the place of its owner among the subscribers of its pool.
type OwnedPartition = (TopicPartition, Option<usize>);

impl Assignor for StickyAssignor {
    fn name(&self) -> &str {
        "cooperative-sticky"
    }

    fn is_cooperative(&self) -> bool {
        true
    }

    fn is_rack_aware(&self) -> bool {
        true
    }

    fn assign(&self, topics: &BTreeMap<Arc<str>, u32>, members: &[Subscriber]) -> Vec<Vec<TopicPartition>> {
        let pools = pools(topics, members);
        let mut balance = Balance::new(members.len());
        for (subscribers, entries) in &pools {
            let mut owned = vec![0; subscribers.len()];
            entries.iter().filter_map(|(_, owner)| *owner).for_each(|owner| owned[owner] += 1);
            balance.add_pool(entries.len(), subscribers.iter().copied().zip(owned));
        }
        let mut shares = vec![Vec::new(); members.len()];
        for ((subscribers, mut entries), mut quotas) in pools.into_iter().zip(balance.solve()) {
            // In this order an owner keeps some of each topic, rather than all of the first.
            entries.sort_by_key(|(partition, _)| partition.partition);
            let mut free = Vec::new();
            for (partition, owner) in entries {
                match owner.filter(|&owner| quotas[owner] > 0) {
                    Some(owner) => {
                        quotas[owner] -= 1;
                        shares[subscribers[owner]].push(partition);
                    }
                    None => free.push(partition),
                }
            }
            free.sort();
            let mut takers: VecDeque<_> = (0..quotas.len()).filter(|&taker| quotas[taker] > 0).collect();
            for partition in free {
                let taker = takers.pop_front().expect("the quotas add up to the pool");
                shares[subscribers[taker]].push(partition);
                quotas[taker] -= 1;
                takers.extend((quotas[taker] > 0).then_some(taker));
            }
        }
        shares.iter_mut().for_each(|share| share.sort());
        shares
    }
}

/// The partitions, by their subscribers.
fn pools(
    topics: &BTreeMap<Arc<str>, u32>,
    members: &[Subscriber],
) -> BTreeMap<Vec<usize>, Vec<OwnedPartition>> {
    let mut owners = BTreeMap::new();
    for (member, Subscriber { owned, .. }) in members.iter().enumerate() {
        owners.extend(owned.iter().map(|partition| (partition, member)));
    }
    let mut pools = BTreeMap::<_, Vec<_>>::new();
    for (topic, &count) in topics {
        let subscribers = subscribers_of(topic, members);
        let entry = |partition| {
            let partition = TopicPartition::new(topic.clone(), partition);
            let owner = owners.get(&partition).and_then(|owner| subscribers.binary_search(owner).ok());
            (partition, owner)
        };
        let entries: Vec<_> = (0..count).map(entry).collect();
        if !subscribers.is_empty() {
            pools.entry(subscribers).or_default().extend(entries);
        }
    }
    pools
}
