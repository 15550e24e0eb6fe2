//! How a group's leader shares the partitions out among the members. No I/O.

mod balance;
mod racks;
mod sticky;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

pub use racks::{PartitionBits, Placement, keep_in_racks};
pub use sticky::StickyAssignor;

/// One partition of one topic. It displays as `orders/3`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct TopicPartition {
    /// The name of the topic.
    pub topic: Arc<str>,
    /// The partition's number, from 0.
    pub partition: u32,
}

impl TopicPartition {
    /// Names a partition.
    pub fn new(topic: impl Into<Arc<str>>, partition: u32) -> Self {
        Self { topic: topic.into(), partition }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.partition)
    }
}

/// Decides which member of a group reads each partition. It runs in the member that leads the group.
pub trait Assignor: fmt::Debug + Send + Sync + 'static {
    /// The group uses a name that every member has, so equal names must mean equal rules.
    fn name(&self) -> &str;

    /// Whether members go on reading during a rebalance, and give up only the partitions that move.
    /// Otherwise they first give up all, and [`Subscriber::owned`] is empty.
    ///
    /// Either way [`assign`](Self::assign) returns the final result. The consumer holds a partition that
    /// moves back until its owner has let go.
    fn is_cooperative(&self) -> bool {
        false
    }

    /// Whether members may then swap partitions, so that each reads more from replicas in its own rack (KIP-881).
    fn is_rack_aware(&self) -> bool {
        false
    }

    /// Returns the partitions of each of `members`, in their order. `topics` has the number of partitions
    /// of each topic that exists and has a subscriber.
    ///
    /// A partition may go to one member, which must subscribe to its topic. Any other result stops the
    /// consumer with an error.
    fn assign(&self, topics: &BTreeMap<Arc<str>, u32>, members: &[Subscriber]) -> Vec<Vec<TopicPartition>>;
}

/// A member of a group, as an [`Assignor`] sees it. Static members come first, in order of instance id,
/// and then the others in order of id.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Subscriber {
    /// Given by the coordinator.
    pub id: String,
    /// The name of a static member.
    pub instance_id: Option<String>,
    /// Its rack or zone.
    pub rack: Option<String>,
    /// The topics that it wants.
    pub topics: BTreeSet<Arc<str>>,
    /// What it reads now. No partition has two owners.
    pub owned: Vec<TopicPartition>,
}

impl Subscriber {
    /// A member that owns nothing yet, for testing an assignor.
    pub fn new(id: impl Into<String>, topics: impl IntoIterator<Item = impl Into<Arc<str>>>) -> Self {
        let topics = topics.into_iter().map(Into::into).collect();
        Self { id: id.into(), instance_id: None, rack: None, topics, owned: Vec::new() }
    }
}

/// `range`: cuts each topic into one run of partitions per subscriber.
///
/// Topics of equal size and with the same subscribers are cut alike, which suits joins by key. Each topic
/// is shared evenly, but the first members get the remainder of every topic.
#[derive(Clone, Copy, Debug, Default)]
pub struct RangeAssignor;

impl Assignor for RangeAssignor {
    fn name(&self) -> &str {
        "range"
    }

    fn assign(&self, topics: &BTreeMap<Arc<str>, u32>, members: &[Subscriber]) -> Vec<Vec<TopicPartition>> {
        let mut shares = vec![Vec::new(); members.len()];
        for (topic, &count) in topics {
            let subscribers = subscribers_of(topic, members);
            let mut partitions = 0..count;
            for (served, &member) in subscribers.iter().enumerate() {
                let run = partitions.len().div_ceil(subscribers.len() - served);
                let run = partitions.by_ref().take(run);
                shares[member].extend(run.map(|partition| TopicPartition::new(topic.clone(), partition)));
            }
        }
        shares
    }
}

/// `roundrobin`: deals the partitions of all topics out in turn, passing over members that do not subscribe.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoundRobinAssignor;

impl Assignor for RoundRobinAssignor {
    fn name(&self) -> &str {
        "roundrobin"
    }

    fn assign(&self, topics: &BTreeMap<Arc<str>, u32>, members: &[Subscriber]) -> Vec<Vec<TopicPartition>> {
        let mut shares = vec![Vec::new(); members.len()];
        let mut next = 0;
        for (topic, &count) in topics {
            let subscribers = subscribers_of(topic, members);
            let first = subscribers.partition_point(|&member| member < next);
            for (partition, &member) in (0..count).zip(subscribers.iter().cycle().skip(first)) {
                shares[member].push(TopicPartition::new(topic.clone(), partition));
                next = member + 1;
            }
        }
        shares
    }
}

fn subscribers_of(topic: &str, members: &[Subscriber]) -> Vec<usize> {
    (0..members.len()).filter(|&member| members[member].topics.contains(topic)).collect()
}
