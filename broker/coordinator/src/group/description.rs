//! What is reported about groups and their members.

use bytes::Bytes;

use super::MemberRef;
use super::member::Partitions;

/// Who assigns the partitions. The names are Kafka's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GroupType {
    /// The classic protocol, in which one of the members assigns.
    #[default]
    Classic,
    /// The coordinator.
    Consumer,
    /// Nobody: the members take single records from all partitions (KIP-932).
    Share,
}

impl GroupType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Consumer => "consumer",
            Self::Share => "share",
        }
    }
}

/// A group that is being deleted has no state: it is reported as unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupState {
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    /// The coordinator has yet to make new targets.
    Assigning,
    /// Some member has yet to reach its target.
    Reconciling,
    Stable,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub name: String,
    pub kind: GroupType,
    pub state: GroupState,
    /// Empty if the group has never had a member.
    pub protocol_type: String,
    pub members: usize,
    /// How many of them use the classic calls.
    pub classic_members: usize,
    /// How many of them may yet gain or lose partitions in the rebalance that is under way.
    pub reconciling_members: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub summary: Summary,
    pub generation: i32,
    /// Empty while a classic group is not stable, as are its members' metadata and assignments.
    pub protocol: String,
    pub members: Vec<MemberDescription>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberDescription {
    pub member: MemberRef,
    pub client_id: String,
    pub client_host: String,
    pub metadata: Bytes,
    pub assignment: Bytes,
    /// Present in a group of the type `Consumer` or `Share`.
    pub consumer: Option<ConsumerDescription>,
}

/// The details that only members of a consumer-protocol group (KIP-848) or a share group have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerDescription {
    /// Which calls the member uses.
    pub kind: GroupType,
    /// `ConsumerBeat::STEP_AWAY` for a static member that has stopped.
    pub epoch: i32,
    pub rack: Option<String>,
    pub topics: Vec<String>,
    pub pattern: Option<String>,
    pub assigned: Partitions,
    pub target: Partitions,
}
