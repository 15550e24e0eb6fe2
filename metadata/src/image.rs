//! The cluster at one offset of the metadata log.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet, Vector};
use raftline_proto::{
    BrokerEpoch, BrokerId, ClusterId, ControllerEpoch, ControllerId, DirectoryId, IncarnationId,
    MetadataOffset, MirrorId, PartitionId, TopicId,
};

use crate::access::{Access, Identity, Rights};
use crate::hosted::Hosted;
use crate::mirrored::{Mirror, Rule};
use crate::settings::DEFAULT_REPLICAS;
use crate::topic::{Partition, Topic};
use crate::{Ailment, ClusterSettings, GroupSettings, Level, Reason, RecoveryEpoch};

/// The bytes per second at which a broker sends old records to new replicas, unless a rate is set.
pub const DEFAULT_THROTTLE: u64 = 64 << 20;

/// Images share structure: a clone is free, and applying to it costs only what changes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    pub(crate) offset: MetadataOffset,
    pub(crate) unix_ms: i64,
    pub(crate) cluster_id: Option<ClusterId>,
    pub(crate) level: Level,
    pub(crate) settings: Arc<ClusterSettings>,
    pub(crate) controller: Option<(ControllerId, ControllerEpoch)>,
    pub(crate) recovery_epoch: RecoveryEpoch,
    pub(crate) voters: Arc<[Voter]>,
    pub(crate) brokers: OrdMap<BrokerId, Arc<Broker>>,
    pub(crate) last_broker_epoch: BrokerEpoch,
    /// With the soft-deleted ones, which `topic_ids` lacks.
    pub(crate) topics: OrdMap<TopicId, Arc<Topic>>,
    pub(crate) topic_ids: OrdMap<Arc<str>, TopicId>,
    /// The soft-deleted topics, oldest deletion first.
    pub(crate) restorable: Vector<TopicId>,
    /// Of all of `topics`, and of the soft-deleted ones.
    pub(crate) partition_count: usize,
    pub(crate) restorable_partitions: usize,
    pub(crate) hosted: Hosted,
    pub(crate) moving: OrdSet<PartitionId>,
    pub(crate) growing: OrdSet<TopicId>,
    pub(crate) throttle: Option<u64>,
    pub(crate) store: Option<StoreMark>,
    pub(crate) access: Arc<Access>,
    /// Only the groups that have settings.
    pub(crate) groups: OrdMap<Arc<str>, Arc<GroupSettings>>,
    pub(crate) mirrors: OrdMap<MirrorId, Arc<Mirror>>,
    pub(crate) copied_rules: OrdMap<MirrorId, OrdSet<Rule>>,
    /// The latest topics to be erased, oldest first, and the same as a set.
    pub(crate) purge_order: Vector<TopicId>,
    pub(crate) purged: OrdSet<TopicId>,
}

/// Tells the cluster's object store from an empty one, or from an old copy of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreMark {
    pub url: String,
    /// The store has a catalog from this time in office, or from a later one.
    pub office: u64,
}

/// Tells cheaply whether two images of a cluster have the same topic names and the same access rules. If
/// their catalogs are equal, they do.
#[derive(Clone, Debug)]
pub struct Catalog {
    names: OrdMap<Arc<str>, TopicId>,
    access: Arc<Access>,
}

impl PartialEq for Catalog {
    fn eq(&self, other: &Self) -> bool {
        self.names.ptr_eq(&other.names) && Arc::ptr_eq(&self.access, &other.access)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Voter {
    pub id: ControllerId,
    pub address: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrokerState {
    /// Starting, stopped or unreachable. It keeps its epoch.
    Fenced,
    Active,
    /// Handing its partitions over. It is not elected, and joins no ISR.
    Stopping,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    pub id: BrokerId,
    pub epoch: BrokerEpoch,
    pub directory: DirectoryId,
    pub incarnation: IncarnationId,
    pub address: String,
    /// The address of each further listener, by name.
    pub listeners: BTreeMap<String, String>,
    pub rack: Option<String>,
    pub state: BrokerState,
    /// Why it is in that state. Whichever controller repairs its partitions gives this as the cause.
    pub reason: Reason,
    pub ailment: Option<Ailment>,
    /// It gets no new replicas. This outlasts its restarts.
    pub draining: bool,
}

impl Broker {
    /// Whether it can be given a replica to copy now.
    pub fn takes_replicas(&self) -> bool {
        self.state == BrokerState::Active && !self.draining
    }

    /// Its address for a client that came through this named listener, or else the main one.
    pub fn address_on(&self, listener: Option<&str>) -> Option<&str> {
        listener.map_or(Some(&self.address), |name| self.listeners.get(name)).map(String::as_str)
    }
}

impl Image {
    /// The offset of the last entry that changed this image, which is also its version. Zero for an
    /// empty image: the first entry of a Raft log holds no records.
    pub fn offset(&self) -> MetadataOffset {
        self.offset
    }

    /// The time of that entry.
    pub fn unix_ms(&self) -> i64 {
        self.unix_ms
    }

    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.cluster_id
    }

    /// The latest controller to have become active.
    pub fn controller(&self) -> Option<(ControllerId, ControllerEpoch)> {
        self.controller
    }

    pub fn access(&self) -> &Arc<Access> {
        &self.access
    }

    pub fn rights(&self, identity: &Identity) -> Rights {
        Rights::new(&self.access, identity)
    }

    pub fn voters(&self) -> &[Voter] {
        &self.voters
    }

    pub fn broker(&self, id: BrokerId) -> Option<&Broker> {
        self.brokers.get(&id).map(Arc::as_ref)
    }

    /// In order of id.
    pub fn brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values().map(Arc::as_ref)
    }

    pub fn is_active(&self, id: BrokerId) -> bool {
        self.broker(id).is_some_and(|broker| broker.state == BrokerState::Active)
    }

    /// Whether it is active, and has no ailment.
    pub fn is_healthy(&self, id: BrokerId) -> bool {
        self.broker(id).is_some_and(|broker| broker.state == BrokerState::Active && broker.ailment.is_none())
    }

    pub fn settings(&self) -> &ClusterSettings {
        &self.settings
    }

    /// As many of `wanted` replicas as there are brokers for, and at least one. Brokers that are down
    /// count too, so that an outage never lowers durability unasked. Those that are draining do not.
    pub fn room_for_replicas(&self, wanted: usize) -> usize {
        self.brokers().filter(|broker| !broker.draining).take(wanted).count().max(1)
    }

    /// The number of replicas that a topic with the default count can have now.
    pub fn default_replicas(&self) -> usize {
        self.room_for_replicas(self.settings.wanted_replicas())
    }

    /// The same for the internal topics, which every group and transaction depends on, and which a low
    /// `default.replication.factor` therefore does not weaken.
    pub fn internal_replicas(&self) -> usize {
        self.default_replicas().max(self.room_for_replicas(DEFAULT_REPLICAS))
    }

    /// How many more brokers must register before a topic with the default count can be created.
    pub fn missing_brokers(&self) -> usize {
        let least = self.settings.least_default_replicas();
        least - self.brokers().filter(|broker| !broker.draining).take(least).count()
    }

    /// The topics that took the default number of replicas while there were too few brokers for it. They
    /// gain replicas as brokers join.
    pub fn growing(&self) -> impl Iterator<Item = &Topic> {
        self.growing.iter().map(|id| self.topics[id].as_ref())
    }

    pub fn is_growing(&self, id: TopicId) -> bool {
        self.growing.contains(&id)
    }

    /// The bytes per second at which each broker may send old records to replicas that are being added.
    pub fn throttle(&self) -> u64 {
        self.throttle.unwrap_or(DEFAULT_THROTTLE)
    }

    /// The same, if it is not left at the default.
    pub fn chosen_throttle(&self) -> Option<u64> {
        self.throttle
    }

    /// The object store that the cluster relies on, if it has used one.
    pub fn store(&self) -> Option<&StoreMark> {
        self.store.as_ref()
    }

    /// The partitions that have a move under way, in order, without those of deleted topics.
    pub fn moving(&self) -> impl Iterator<Item = PartitionId> {
        self.stored_moving().filter(|id| !self.is_restorable(id.topic))
    }

    /// The same, with those of soft-deleted topics.
    pub fn stored_moving(&self) -> impl Iterator<Item = PartitionId> {
        self.moving.iter().copied()
    }

    /// The highest broker epoch that was ever given out.
    pub fn last_broker_epoch(&self) -> BrokerEpoch {
        self.last_broker_epoch
    }

    /// A topic that clients can use.
    pub fn topic(&self, id: TopicId) -> Option<&Topic> {
        self.stored_topic(id).filter(|topic| topic.deleted.is_none())
    }

    /// A topic that has replicas: one that is in use, or soft-deleted.
    pub fn stored_topic(&self, id: TopicId) -> Option<&Topic> {
        self.topics.get(&id).map(Arc::as_ref)
    }

    /// The topics that are in use, and then the soft-deleted ones.
    pub fn stored_topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics().chain(self.restorable())
    }

    /// The soft-deleted topics, oldest deletion first.
    pub fn restorable(&self) -> impl DoubleEndedIterator<Item = &Topic> + ExactSizeIterator {
        self.restorable.iter().map(|id| self.topics[id].as_ref())
    }

    pub fn is_restorable(&self, id: TopicId) -> bool {
        !self.restorable.is_empty() && self.stored_topic(id).is_some_and(|topic| topic.deleted.is_some())
    }

    pub fn topic_named(&self, name: &str) -> Option<&Topic> {
        self.topic(*self.topic_ids.get(name)?)
    }

    /// In order of name.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.topic_ids.values().map(|id| self.topics[id].as_ref())
    }

    pub fn topic_count(&self) -> usize {
        self.topic_ids.len()
    }

    pub fn catalog(&self) -> Catalog {
        Catalog { names: self.topic_ids.clone(), access: self.access.clone() }
    }

    /// Whether a topic with this id is known to be gone for clients: soft-deleted, or purged.
    pub fn was_deleted(&self, id: TopicId) -> bool {
        self.was_purged(id) || self.is_restorable(id)
    }

    /// Whether a topic with this id is known to be gone for good. Only the latest are remembered, so `false`
    /// proves nothing.
    pub fn was_purged(&self, id: TopicId) -> bool {
        self.purged.contains(&id)
    }

    /// Its topic may be soft-deleted: such a partition is still led, copied and repaired.
    pub fn partition(&self, id: PartitionId) -> Option<(&Topic, &Partition)> {
        let topic = self.stored_topic(id.topic)?;
        Some((topic, topic.partition(id.index)?))
    }

    /// Of the topics that are in use.
    pub fn partition_count(&self) -> usize {
        self.partition_count - self.restorable_partitions
    }

    pub fn restorable_partition_count(&self) -> usize {
        self.restorable_partitions
    }

    /// The partitions that have a replica on `broker`, in order.
    pub fn hosted_by(&self, broker: BrokerId) -> impl Iterator<Item = PartitionId> {
        self.hosted_from(broker, PartitionId::new(TopicId::from_u128(0), 0))
    }

    /// The same, starting at `first`: for work that is done in slices.
    pub fn hosted_from(&self, broker: BrokerId, first: PartitionId) -> impl Iterator<Item = PartitionId> {
        self.hosted.starting_at(broker, first)
    }

    pub fn hosted_count(&self, broker: BrokerId) -> usize {
        self.hosted.count(broker)
    }

    /// Changes nothing but the memory taken: each topic that `other` has too is then kept only once.
    pub fn share_with(&mut self, other: &Image) {
        for (id, theirs) in &other.topics {
            if self.topics.get(id).is_some_and(|ours| !Arc::ptr_eq(ours, theirs) && ours == theirs) {
                self.topics.insert(*id, theirs.clone());
            }
        }
    }

    /// `TOPIC/PARTITION`, for messages.
    pub fn partition_name(&self, id: PartitionId) -> String {
        match self.stored_topic(id.topic) {
            Some(topic) if topic.deleted.is_some() => format!("{}/{} (deleted)", topic.name, id.index),
            Some(topic) => format!("{}/{}", topic.name, id.index),
            None => format!("{}/{}", id.topic, id.index),
        }
    }
}
