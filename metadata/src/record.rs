//! What the metadata log holds.

use std::sync::Arc;

use raftline_proto::{BrokerId, ClusterId, ControllerEpoch, ControllerId, MetadataOffset, MirrorId, TopicId};

use crate::access::AccessRecord;
use crate::mirrored::{Handover, Mirror, Mirrored, Rule};
use crate::{Broker, Level, Partition, RecoveryEpoch, SoftDeletion, StoreMark, Values, Voter};

/// One entry of the log. It is applied whole or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub unix_ms: i64,
    /// The offset of the image that the changes were decided on. On any other image the entry is
    /// dropped, so a deposed controller changes nothing.
    pub decided_on: MetadataOffset,
    pub changes: Vec<Change>,
}

/// The records that one cause led to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// In plain words: `broker 103 was fenced (connection refused)`.
    pub cause: String,
    pub records: Vec<Record>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    /// The first record of every cluster.
    ClusterFounded {
        id: ClusterId,
        level: Level,
    },
    LevelRaised(Level),
    /// Replaces the cluster's settings, and so the defaults of every topic.
    ClusterSettingsSet(Values),
    /// Replaces the settings of a group. With none, the group is forgotten.
    GroupSettingsSet {
        group: String,
        settings: Values,
    },
    ControllerElected {
        id: ControllerId,
        epoch: ControllerEpoch,
    },
    QuorumSet(Vec<Voter>),
    /// Starts a generation. Deletions are forgotten: the last ones may never have been committed.
    QuorumRecovered(RecoveryEpoch),
    /// Registers a broker, or changes it.
    BrokerSet(Broker),
    /// Forgets a broker that holds no replica.
    BrokerRemoved(BrokerId),
    /// Sets [`Image::throttle`](crate::Image::throttle), or puts it back to its default.
    ThrottleSet(Option<u64>),
    /// Sets [`Image::store`](crate::Image::store).
    StoreSet(Option<StoreMark>),
    Access(AccessRecord),
    /// Creates a topic, or replaces the settings that it has of its own.
    TopicSet {
        id: TopicId,
        name: String,
        settings: Values,
    },
    /// Adds a topic to [`Image::growing`](crate::Image::growing), or takes it out.
    GrowthSet {
        topic: TopicId,
        grows: bool,
    },
    /// Erases a topic, soft-deleted or not. Brokers remove its logs.
    TopicDeleted(TopicId),
    /// Hides a topic from clients and frees its name, or changes the mark of one that is hidden already.
    TopicSoftDeleted(TopicId, SoftDeletion),
    /// Brings a soft-deleted topic back, under this name.
    TopicRestored {
        id: TopicId,
        name: String,
    },
    /// Creates a mirror, or changes it.
    MirrorSet(Box<Mirror>),
    /// Forgets a mirror whose topics have all been promoted.
    MirrorRemoved(MirrorId),
    TopicMirrored(TopicId, Option<Mirrored>),
    /// Sets [`Topic::imported`](crate::Topic::imported).
    TopicImported(TopicId, Arc<[Handover]>),
    /// Notes whether an ACL or a quota is a mirror's copy. It does not change the rule itself.
    RuleCopied {
        mirror: MirrorId,
        rule: Rule,
        is_copy: bool,
    },
    /// Adds a [`Image::new_partition`](crate::Image::new_partition) for each run of `replicas_each` brokers. The form is compact so that
    /// the largest topic appears in one entry: keys would go astray in a topic that is half there.
    PartitionsAdded {
        topic: TopicId,
        replicas_each: usize,
        replicas: Vec<BrokerId>,
    },
    /// Replaces partitions by index. The index after the last adds one.
    PartitionsSet {
        topic: TopicId,
        partitions: Vec<(u32, Partition)>,
    },
}
