//! What goes into a round of decisions, and what comes out.

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_metadata::access::AccessRecord;
use raftline_metadata::{ApplyError, ClusterSettings, Entry, GroupSettings, Level, Members, Release, Values};
use raftline_proto::internal::partition_proposal::Kind;
use raftline_proto::internal::{self as wire, Condition};
use raftline_proto::{
    BrokerEpoch, BrokerId, ClusterId, DirectoryId, Error, ErrorCode, IncarnationId, LeaderEpoch,
    MetadataOffset, Offset, PartitionEpoch, PartitionId, TopicId, v1,
};

/// Ties a reply to its command. The caller chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// One registration of one broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    pub cluster: ClusterId,
    pub broker: BrokerId,
    pub epoch: BrokerEpoch,
}

#[derive(Clone, Debug)]
pub struct Registration {
    pub cluster: Option<ClusterId>,
    pub broker: BrokerId,
    pub directory: DirectoryId,
    pub incarnation: IncarnationId,
    pub address: String,
    pub listeners: BTreeMap<String, String>,
    pub rack: Option<String>,
    pub release: Release,
    /// The broker epoch of the previous incarnation, if that one synced everything before it stopped.
    pub clean_stop: Option<BrokerEpoch>,
    /// The last broker epoch that the broker's data directory knows of.
    pub last_epoch: Option<BrokerEpoch>,
    /// The broker's logs were rebuilt after damage, and may lack synced records.
    pub is_rebuilt: bool,
    /// The partitions that have a log on its disk.
    pub logs: Vec<PartitionId>,
}

#[derive(Clone, Debug)]
pub struct Proposal {
    pub partition: PartitionId,
    pub epoch: PartitionEpoch,
    pub kind: ProposalKind,
}

#[derive(Clone, Debug)]
pub enum ProposalKind {
    /// The new in-sync set. A member that joins carries the registration that was seen to catch up.
    Isr(Vec<(BrokerId, Option<BrokerEpoch>)>),
    HandOver,
    Damaged(String),
}

#[derive(Clone, Debug)]
pub struct CreateTopic {
    pub name: String,
    pub id: TopicId,
    pub partitions: Option<u32>,
    pub replicas: Option<u32>,
    pub settings: BTreeMap<String, String>,
    /// The brokers of each partition, in place of the two counts.
    pub assignments: Vec<Members>,
    pub validate_only: bool,
    /// A client has only used the name.
    pub is_automatic: bool,
}

#[derive(Clone, Debug, Default)]
pub struct AlterTopic {
    pub name: String,
    pub partitions: Option<u32>,
    pub set: BTreeMap<String, String>,
    pub reset: Vec<String>,
    /// The brokers of each added partition. With none, they are chosen.
    pub assignments: Vec<Members>,
    pub validate_only: bool,
}

#[derive(Clone, Debug, Default)]
pub struct DeleteTopic {
    pub name: String,
    pub id: Option<TopicId>,
    /// Erase it at once.
    pub purge: bool,
}

#[derive(Clone, Debug)]
pub struct RestoreTopic {
    /// The name that it had.
    pub name: String,
    /// Without one, the topic of that name that was deleted last.
    pub id: Option<TopicId>,
    pub new_name: String,
}

#[derive(Clone, Debug, Default)]
pub struct AlterSettings {
    pub set: Values,
    pub reset: Vec<String>,
    pub validate_only: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Registered(Caller),
    Topic(v1::TopicSummary),
    /// `None` if the topic cannot be restored.
    Deleted(Option<v1::DeletedTopic>),
    /// The cluster's settings after the change.
    Settings(ClusterSettings),
    /// A group's settings after the change.
    GroupSettings(Box<GroupSettings>),
    Upgraded {
        from: Level,
        to: Level,
    },
    /// What was changed.
    Access(Vec<AccessRecord>),
    /// By name, why topics of a mirror were not created or altered.
    Refused(BTreeMap<String, String>),
    Done,
}

/// News about a broker. It never enters the log, and news about a superseded registration is ignored.
#[derive(Clone, Debug)]
pub enum Event {
    /// A heartbeat stream opened.
    Connected,
    /// A heartbeat stream that had opened has ended.
    Disconnected,
    Heartbeat {
        applied: MetadataOffset,
        stopping: bool,
    },
    /// From a heartbeat.
    Symptoms(Symptoms),
    /// From a heartbeat: the deleted topics that the broker's disk has no room for.
    Evictions(Vec<(TopicId, wire::eviction::Reason)>),
    /// The outcome of an [`Effect::Probe`] whose connection was refused.
    Refused,
    /// The answer to an [`Effect::AskLogEnds`], with the leader epochs that it named.
    LogEnds(Vec<(PartitionId, LeaderEpoch, LogEnd)>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Symptoms {
    /// How long the slowest recent write or sync has taken, or is taking.
    pub disk_delay: Duration,
    pub disk_is_full: bool,
    /// By the machine's own clock, right or wrong.
    pub wall_unix_ms: i64,
}

impl From<Condition> for Symptoms {
    fn from(Condition { disk_delay_ms, disk_is_full, wall_unix_ms, .. }: Condition) -> Symptoms {
        Symptoms { disk_delay: Duration::from_millis(disk_delay_ms), disk_is_full, wall_unix_ms }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogEnd {
    pub last_epoch: Option<LeaderEpoch>,
    pub end: Offset,
    /// The high watermark that the replica has stored, which may be lower than the real one was.
    pub high_watermark: Offset,
    pub damaged: bool,
}

/// An effect may be lost or fail: the decider repeats those that still matter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Try to connect, and report [`Event::Refused`] if nothing listens there.
    Probe { broker: BrokerId, epoch: BrokerEpoch, address: String },
    /// The broker must answer only once it has applied this round.
    AskLogEnds { broker: BrokerId, address: String, partitions: Vec<(PartitionId, LeaderEpoch)> },
    /// Tell the brokers from now on that most clocks show this plus the controller's uptime, or that they disagree.
    AgreedTime { origin_ms: Option<i64> },
    /// This registration has handed everything over.
    MayStop { broker: BrokerId, epoch: BrokerEpoch },
}

#[derive(Debug, Default)]
pub struct Round {
    pub entry: Option<Entry>,
    /// With no entry to commit, these hold only once a majority has confirmed the controller.
    pub replies: Vec<(Ticket, Result<Reply, Error>)>,
    pub effects: Vec<Effect>,
}

impl TryFrom<wire::PartitionProposal> for Proposal {
    type Error = Error;

    fn try_from(proposal: wire::PartitionProposal) -> Result<Proposal, Error> {
        let member =
            |member: wire::IsrMember| (BrokerId(member.broker_id), member.broker_epoch.map(BrokerEpoch));
        Ok(Proposal {
            partition: PartitionId::from_wire(&proposal.topic_id, proposal.partition)?,
            epoch: PartitionEpoch(proposal.partition_epoch),
            kind: match proposal
                .kind
                .ok_or_else(|| Error::new(ErrorCode::InvalidRequest, "a proposal proposes nothing"))?
            {
                Kind::Isr(isr) => ProposalKind::Isr(isr.members.into_iter().map(member).collect()),
                Kind::HandOver(_) => ProposalKind::HandOver,
                Kind::Damaged(what) => ProposalKind::Damaged(what),
            },
        })
    }
}

/// How far a command got in one round.
pub(crate) enum CommandOutcome {
    Done(Reply),
    /// The entry is full. The command runs again, from the start, in the next round.
    Again,
    /// The command is answered when a sweep of the partitions has finished.
    Parked,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Refused(#[from] Error),
    #[error(transparent)]
    Broken(#[from] ApplyError),
}

pub(crate) fn refuse<T, E: From<Error>>(
    code: ErrorCode,
    message: String,
    help: impl Into<String>,
) -> Result<T, E> {
    Err(Error::new(code, message).with_help(help).into())
}
