//! Groups whose coordinator assigns the partitions: Kafka's consumer protocol, KIP-848.
//!
//! There is no round in which all members meet. The coordinator keeps a **target** for each member,
//! and raises the group's epoch whenever a target changes. Each member moves towards its own, one
//! heartbeat at a time: it is told what to give up, reports that it has, enters the group's epoch, and
//! is given the rest of its target as others let go of it.
//!
//! Classic members can take part too, through their own calls, which is how a live group changes its
//! protocol in either direction.
//!
//! What holds:
//! - A partition is given to a member only while no other has it, or has yet to report it gone.
//! - A member that has let a partition go is in a new epoch, so its late commits for it are refused. Those for
//!   the partitions that it has kept are good (KIP-1251).
//! - A member is answered only once the log has committed its record, and whatever hands it a partition
//!   writes one. A deposed coordinator therefore hands out nothing.
//! - The log may end after any record, so each is written after those that it relies on.
//!
//! Targets are not stored. A new coordinator works them out from what the members have, and for a group
//! at rest that changes nothing.

mod classic;
mod describe;
mod heartbeat;
mod member;
mod migration;
mod pattern;
mod reconcile;
mod roster;
mod stored;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use raftline_proto::{MetadataOffset, PartitionId, TopicId};

pub use describe::ConsumerDescription;
pub use heartbeat::{ConsumerAnswer, ConsumerBeat};
pub use pattern::{Matches, compile_pattern};
pub(super) use stored::StoredConsumers;
pub use target::ServerAssignor;

use member::Consumer;
use reconcile::Holders;
use stored::Unconfirmed;
use target::Layout;

pub type Partitions = BTreeSet<PartitionId>;

pub fn indexes_by_topic(partitions: &Partitions) -> BTreeMap<TopicId, Vec<u32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions.iter().for_each(|id| topics.entry(id.topic).or_default().push(id.index));
    topics
}

/// The members of a group of the type `Consumer`. The group's generation is its epoch.
#[derive(Default)]
pub(super) struct Consumers {
    members: BTreeMap<String, Consumer>,
    holders: Holders,
    /// What the targets were made from, and the image in which that was last found to be current.
    layout: Layout,
    assignor: ServerAssignor,
    checked_in: MetadataOffset,
    /// The targets must be made again, as soon as `rests_until` allows.
    is_stale: bool,
    rests_until: Duration,
    /// By member id. An entry may outlive its member, and the group's type.
    unconfirmed: BTreeMap<String, Unconfirmed>,
}

impl Consumers {
    pub fn next_deadline(&self) -> Option<Duration> {
        self.members.values().map(Consumer::deadline).chain(self.is_stale.then_some(self.rests_until)).min()
    }

    pub fn count(&self) -> usize {
        self.members.len()
    }

    /// The id and host of each member.
    pub fn hosts(&self) -> impl Iterator<Item = (&String, &String)> {
        self.members.iter().map(|(id, member)| (id, &member.profile.client_host))
    }

    pub fn subscribed_topics(&self) -> impl Iterator<Item = String> {
        self.members.values().flat_map(|member| member.wish.all_topics()).map(|topic| topic.to_string())
    }
}
