//! Who a member is, in a group of either type.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use raftline_proto::{Error, ErrorCode, LeaderEpoch, PartitionId, TopicId};

use super::limits::MAX_MEMBER_ID_BYTES;

/// A member as it names itself in a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberRef {
    /// Empty until a join has given one out.
    pub id: String,
    /// Set by a static member.
    pub instance: Option<String>,
}

/// What a member says of itself when it joins.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Profile {
    pub instance: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocols: Vec<Protocol>,
}

impl Profile {
    /// An upper bound on what the member takes in a stored group, without its assignment.
    pub fn size(&self) -> usize {
        let names =
            self.instance.as_ref().map_or(0, String::len) + self.client_id.len() + self.client_host.len();
        let protocols =
            self.protocols.iter().map(|protocol| 16 + protocol.name.len() + protocol.metadata.len());
        MemberIds::MAX_BYTES + 64 + names + protocols.sum::<usize>()
    }

    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|offered| offered.name == protocol).map(|offered| &offered.metadata)
    }
}

pub(super) fn unknown_member(group: &str, id: &str) -> Error {
    let id = MemberIds::cut(id, MemberIds::MAX_BYTES);
    Error::new(ErrorCode::UnknownMember, format!("group {group:?} has no member {id:?}"))
}

/// Gives out member ids: a name, then hex digits that rise through all coordinators of a partition.
pub(super) struct MemberIds {
    /// Tells these ids from those that were stored in an earlier topic of the same name.
    topic: TopicId,
    epoch: LeaderEpoch,
    count: u64,
}

impl MemberIds {
    const DIGITS: usize = 32;
    const MAX_BYTES: usize = MAX_MEMBER_ID_BYTES;

    pub fn new(topic: TopicId, epoch: LeaderEpoch) -> Self {
        Self { topic, epoch, count: 0 }
    }

    pub fn next(&mut self, name: &str) -> String {
        self.count += 1;
        let name = Self::cut(name, Self::MAX_BYTES - Self::DIGITS - 1);
        let salt = u128::from_be_bytes(self.topic.0) as u32;
        format!("{name}-{salt:08x}{:08x}{:016x}", self.epoch.0, self.count)
    }

    /// Whether `id` was given out after `other`.
    pub fn is_later(id: &str, other: &str) -> bool {
        let number = |id: &str| {
            let digits = id.get(id.len().checked_sub(Self::DIGITS)?..)?;
            u128::from_str_radix(digits, 16).ok()
        };
        number(id) > number(other)
    }

    fn cut(text: &str, bytes: usize) -> &str {
        &text[..text.floor_char_boundary(bytes)]
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: String,
    pub metadata: Bytes,
}

pub type Partitions = BTreeSet<PartitionId>;

pub fn indexes_by_topic(partitions: &Partitions) -> BTreeMap<TopicId, Vec<u32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions.iter().for_each(|id| topics.entry(id.topic).or_default().push(id.index));
    topics
}
