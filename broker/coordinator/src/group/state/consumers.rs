//! The members of a group whose coordinator assigns, and what they have in common.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::Image;
use raftline_proto::assignor::Placement;
use raftline_proto::{MetadataOffset, PartitionId, TopicId};

use super::assignor::ServerAssignor;
use super::consumer::Consumer;
use crate::group::Effect;

/// The members of a group of the type `Consumer`. The group's generation is its epoch.
#[derive(Default)]
pub struct Consumers {
    pub members: BTreeMap<String, Consumer>,
    pub holders: Holders,
    /// What the targets were made from, and the image in which that was last found to be current.
    pub layout: Layout,
    /// Where the replicas were. Empty unless a member has a rack.
    pub placement: Placement,
    pub assignor: ServerAssignor,
    pub checked_in: MetadataOffset,
    /// The targets must be made again, as soon as `rests_until` allows.
    pub is_stale: bool,
    pub rests_until: Duration,
    /// By member id. An entry may outlive its member, and the group's type.
    pub unconfirmed: BTreeMap<String, Unconfirmed>,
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

/// How many members have each partition, assigned or revoking. Only a group that was classic can start
/// with more than one, since those members' claims are taken at their word.
#[derive(Default)]
pub struct Holders(BTreeMap<PartitionId, u32>);

impl Holders {
    pub fn is_free(&self, id: &PartitionId) -> bool {
        !self.0.contains_key(id)
    }

    pub fn hold<'a>(&mut self, partitions: impl IntoIterator<Item = &'a PartitionId>) {
        partitions.into_iter().for_each(|&id| *self.0.entry(id).or_default() += 1);
    }

    pub fn release<'a>(&mut self, partitions: impl IntoIterator<Item = &'a PartitionId>) {
        for &id in partitions {
            let Entry::Occupied(mut holders) = self.0.entry(id) else { unreachable!("{id} was held") };
            *holders.get_mut() -= 1;
            if *holders.get() == 0 {
                holders.remove();
            }
        }
    }
}

/// The records of one member id that the log has not committed.
#[derive(Default)]
pub struct Unconfirmed {
    pub records: usize,
    /// How many of those, from the oldest on, an answer to the member must wait for.
    pub awaited: usize,
    pub answer: Option<Effect>,
}

/// Each subscribed name, with its topic's id and number of partitions if it exists.
#[derive(Default)]
pub struct Layout(pub BTreeMap<Arc<str>, Option<(TopicId, u32)>>);

impl Layout {
    pub fn shape(name: &str, image: &Image) -> Option<(TopicId, u32)> {
        image.topic_named(name).map(|topic| (topic.id, topic.partitions.len() as u32))
    }

    pub fn is_current(&self, image: &Image) -> bool {
        self.0.iter().all(|(name, shape)| *shape == Self::shape(name, image))
    }

    pub fn topics(&self) -> impl Iterator<Item = (&Arc<str>, TopicId, u32)> {
        self.0.iter().filter_map(|(name, shape)| shape.map(|(id, count)| (name, id, count)))
    }

    pub fn names(&self) -> BTreeMap<TopicId, &Arc<str>> {
        self.topics().map(|(name, id, _)| (id, name)).collect()
    }
}
