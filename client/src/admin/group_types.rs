//! What the admin client reports about consumer groups, and what it can be asked to do to them.

use std::fmt;

use raftline_proto::v1;

use crate::{Position, QueuePartition, TopicPartition};

/// Where a group is in its protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupState {
    /// It has no members.
    Empty,
    /// It waits for its members to join.
    PreparingRebalance,
    /// It waits for its leader's assignment.
    CompletingRebalance,
    /// Its coordinator assigns, and some member has yet to get or give up a partition.
    Reconciling,
    /// Its members have their partitions.
    Stable,
    /// A state that this client does not know.
    Unknown,
}

/// Which of Kafka's group protocols a group or a member uses. A group can change while it is live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupType {
    /// One of the members assigns the partitions. This client's members are of this type, in any group.
    Classic,
    /// The coordinator assigns them, as in KIP-848.
    Consumer,
    /// A type that this client does not know.
    Unknown,
    /// A queue, as in KIP-932: every member takes single records from every partition of its topics.
    Share,
}

/// A group in brief.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupSummary {
    /// Any text, control characters included.
    pub name: String,
    /// Who assigns its partitions.
    pub kind: GroupType,
    /// The group's state.
    pub state: GroupState,
    /// The number of members.
    pub members: u32,
}

/// A group in full.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    /// Any text, control characters included.
    pub name: String,
    /// Who assigns its partitions.
    pub kind: GroupType,
    /// The group's state.
    pub state: GroupState,
    /// The id of the broker that coordinates it.
    pub coordinator: u32,
    /// Rises with each rebalance.
    pub generation: i32,
    /// The name of the assignor. A classic group has one only while it is stable.
    pub assignor: Option<String>,
    /// In order of id.
    pub members: Vec<GroupMember>,
    /// The partitions that have a commit or an owner, in order. Empty for a queue.
    pub partitions: Vec<GroupPartition>,
    /// A queue's progress, in order. Empty for a consumer group.
    pub queue_partitions: Vec<QueuePartition>,
}

/// One member of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupMember {
    /// Given by the coordinator.
    pub id: String,
    /// The protocol that it uses.
    pub kind: GroupType,
    /// The name of a static member.
    pub instance_id: Option<String>,
    /// The label that it gave itself.
    pub client_id: String,
    /// The address from which it joined.
    pub host: String,
    /// Its assignment. In a classic group it has one only while the group is stable.
    pub partitions: Vec<TopicPartition>,
}

/// How far a group has got in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupPartition {
    /// The partition.
    pub partition: TopicPartition,
    /// The id of the member that reads it.
    pub member: Option<String>,
    /// The offset of the next record to read.
    pub committed: Option<u64>,
    /// The offset after its last replicated record, or `None` if its leader did not answer.
    pub end: Option<u64>,
    /// The first offset of an open transaction, if there is one. Readers of committed records wait there.
    pub held_at: Option<u64>,
}

/// The sum of a group's lag over its partitions.
///
/// A partition's lag is unknown if its leader did not answer, or if it has records and the group has no commit there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lag {
    /// The lag of every partition is known.
    Exact(u64),
    /// The lag of some partitions is unknown, and the others add up to this, which is not 0.
    AtLeast(u64),
    /// The group may or may not be behind.
    Unknown,
}

/// A request to move a group's offsets.
#[derive(Clone, Debug)]
#[must_use]
pub struct OffsetReset {
    pub(super) to: Target,
    pub(super) topics: Vec<(String, Option<u32>)>,
    pub(super) dry_run: bool,
    pub(super) queue: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Target {
    Position(Position),
    Shift(i64),
}

/// What a reset does to one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OffsetChange {
    /// The partition.
    pub partition: TopicPartition,
    /// The commit before the reset.
    pub from: Option<u64>,
    /// The commit after it.
    pub to: u64,
}

impl Group {
    /// The sum over its partitions. A queue's lag is the number of its unfinished records.
    pub fn lag(&self) -> Lag {
        let of_queue = self.queue_partitions.iter().map(|one| (one.lag(), one.end));
        let lags: Vec<_> = self.partitions.iter().map(|one| (one.lag(), one.end)).chain(of_queue).collect();
        let are_known = lags.iter().all(|(lag, end)| lag.is_some() || *end == Some(0));
        // Members that have neither an assignment nor a commit may be about to read anything.
        let is_unplaced = lags.is_empty() && !self.members.is_empty();
        Lag::new(lags.iter().filter_map(|(lag, _)| *lag).sum(), !is_unplaced && are_known)
    }
}

impl Lag {
    /// From the sum over the partitions whose lag is known, and whether those are all.
    pub fn new(sum: u64, is_complete: bool) -> Self {
        match sum {
            _ if is_complete => Self::Exact(sum),
            0 => Self::Unknown,
            _ => Self::AtLeast(sum),
        }
    }

    /// The lag, if that of every partition is known.
    pub fn exact(self) -> Option<u64> {
        if let Self::Exact(sum) = self { Some(sum) } else { None }
    }

    /// The sum over the partitions whose lag is known.
    pub fn at_least(self) -> u64 {
        match self {
            Self::Exact(sum) | Self::AtLeast(sum) => sum,
            Self::Unknown => 0,
        }
    }
}

impl GroupPartition {
    /// The number of offsets between the commit and the end.
    pub fn lag(&self) -> Option<u64> {
        Some(self.end?.saturating_sub(self.committed?))
    }
}

impl OffsetReset {
    /// Moves to `position`, by default in every topic for which the group has a commit. An offset that a
    /// partition does not have becomes its start or its end, whichever is nearer.
    pub fn to(position: Position) -> Self {
        Self { to: Target::Position(position), topics: Vec::new(), dry_run: false, queue: false }
    }

    /// Moves each commit on by this many offsets, or back, within its partition. Partitions with no commit are left
    /// out, and it fails if that leaves none of a topic or partition that is named.
    pub fn shift(offsets: i64) -> Self {
        Self { to: Target::Shift(offsets), topics: Vec::new(), dry_run: false, queue: false }
    }

    /// Names a topic to reset, in place of the default. The group need not exist yet.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topics.push((topic.into(), None));
        self
    }

    /// Like [`topic`](Self::topic), for one partition.
    pub fn partition(mut self, topic: impl Into<String>, partition: u32) -> Self {
        self.topics.push((topic.into(), Some(partition)));
        self
    }

    /// Only reports what would change, which a group with members allows too.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// If the group does not exist, creates a queue. The reset then fails for a consumer group. A queue that exists is
    /// reset without this.
    pub fn queue(self, queue: bool) -> Self {
        Self { queue, ..self }
    }
}

impl GroupType {
    fn from_wire(kind: i32) -> Self {
        match v1::GroupType::try_from(kind) {
            // A broker that does not say has no other type.
            Ok(v1::GroupType::Unspecified | v1::GroupType::Classic) => Self::Classic,
            Ok(v1::GroupType::Consumer) => Self::Consumer,
            Ok(v1::GroupType::Share) => Self::Share,
            Err(_) => Self::Unknown,
        }
    }
}

impl GroupSummary {
    pub(super) fn from_wire(group: v1::GroupSummary) -> Self {
        let state = match group.state() {
            v1::GroupState::Empty => GroupState::Empty,
            v1::GroupState::PreparingRebalance => GroupState::PreparingRebalance,
            v1::GroupState::CompletingRebalance => GroupState::CompletingRebalance,
            v1::GroupState::Reconciling => GroupState::Reconciling,
            v1::GroupState::Stable => GroupState::Stable,
            v1::GroupState::Unspecified => GroupState::Unknown,
        };
        Self { name: group.name, kind: GroupType::from_wire(group.r#type), state, members: group.members }
    }
}

impl GroupMember {
    pub(super) fn from_wire(member: v1::GroupMember) -> Self {
        let v1::GroupMemberRef { member_id: id, instance_id } = member.member.unwrap_or_default();
        let mut partitions = Vec::new();
        for topic in member.partitions {
            partitions.extend(topic.partitions.iter().map(|&one| TopicPartition::new(&*topic.topic, one)));
        }
        partitions.sort();
        let instance_id = Some(instance_id).filter(|id| !id.is_empty());
        let kind = GroupType::from_wire(member.r#type);
        Self { id, kind, instance_id, client_id: member.client_id, host: member.client_host, partitions }
    }
}

/// `12`, `12+` or `unknown`.
impl fmt::Display for Lag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(sum) => sum.fmt(f),
            Self::AtLeast(sum) => f.pad(&format!("{sum}+")),
            Self::Unknown => f.pad("unknown"),
        }
    }
}

impl fmt::Display for GroupState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Empty => "empty",
            Self::PreparingRebalance => "preparing-rebalance",
            Self::CompletingRebalance => "completing-rebalance",
            Self::Reconciling => "reconciling",
            Self::Stable => "stable",
            Self::Unknown => "unknown",
        })
    }
}

impl fmt::Display for GroupType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Classic => "classic",
            Self::Consumer => "consumer",
            Self::Share => "share",
            Self::Unknown => "unknown",
        })
    }
}
