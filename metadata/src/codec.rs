//! Entries and records to and from their stored protobuf form.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use raftline_proto::internal::broker_set::State;
use raftline_proto::internal::record::Kind;
use raftline_proto::{
    BrokerEpoch, BrokerId, ClusterId, ControllerEpoch, ControllerId, DirectoryId, IncarnationId, LeaderEpoch,
    MetadataOffset, MirrorId, PartitionEpoch, TopicId, internal as wire,
};

use crate::access::{AccessRecord, Acl, Secret, Tenant};
use crate::mirror::{Mirror, Mirrored, Rule};
use crate::{
    Ailment, ApplyError, Broker, BrokerState, Change, Entry, Level, Move, Partition, Reason, Record,
    RecoveryEpoch, SoftDeletion, Voter,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the metadata is at level {0}, and this release speaks up to {newest}; run a newer release", newest = Level::NEWEST)]
    NewerLevel(Level),
    #[error("the metadata is malformed: {0}")]
    Malformed(String),
    #[error(transparent)]
    Apply(#[from] ApplyError),
}

impl From<prost::DecodeError> for DecodeError {
    fn from(error: prost::DecodeError) -> Self {
        Self::Malformed(error.to_string())
    }
}

impl From<raftline_proto::Error> for DecodeError {
    fn from(error: raftline_proto::Error) -> Self {
        Self::Malformed(error.message)
    }
}

pub(crate) fn readable(level: u32) -> Result<Level, DecodeError> {
    let level = Level(level);
    if level > Level::NEWEST { Err(DecodeError::NewerLevel(level)) } else { Ok(level) }
}

impl Entry {
    pub fn encode(&self) -> Bytes {
        let changes = self.changes.iter().map(|change| wire::Change {
            cause: change.cause.clone(),
            records: change.records.iter().map(Record::to_wire).collect(),
        });
        let level = self.changes.iter().flat_map(|change| &change.records).map(Record::level).max();
        let entry = wire::Entry {
            level: level.unwrap_or_default().0,
            unix_ms: self.unix_ms,
            decided_on: self.decided_on.0,
            changes: changes.collect(),
        };
        entry.encode_to_vec().into()
    }

    pub fn decode(bytes: Bytes) -> Result<Entry, DecodeError> {
        let entry = wire::Entry::decode(bytes)?;
        readable(entry.level)?;
        let changes = entry.changes.into_iter().map(|change| {
            let records = change.records.into_iter().map(Record::from_wire).collect::<Result<_, _>>()?;
            Ok(Change { cause: change.cause, records })
        });
        Ok(Entry {
            unix_ms: entry.unix_ms,
            decided_on: MetadataOffset(entry.decided_on),
            changes: changes.collect::<Result<_, DecodeError>>()?,
        })
    }
}

impl Record {
    /// The size of this record in an entry.
    pub fn encoded_len(&self) -> usize {
        self.to_wire().encoded_len()
    }

    pub(crate) fn to_wire(&self) -> wire::Record {
        let kind = match self {
            Record::ClusterFounded { id, level } => {
                Kind::ClusterFounded(wire::ClusterFounded { cluster_id: id.to_bytes(), level: level.0 })
            }
            Record::LevelRaised(level) => Kind::LevelRaised(level.0),
            Record::ClusterSettingsSet(settings) => {
                Kind::ClusterSettingsSet(wire::ClusterSettingsSet { settings: settings.clone() })
            }
            Record::GrowthSet { topic, grows } => {
                Kind::GrowthSet(wire::GrowthSet { topic_id: topic.to_bytes(), grows: *grows })
            }
            Record::ControllerElected { id, epoch } => {
                Kind::ControllerElected(wire::ControllerElected { id: id.0, epoch: epoch.0 })
            }
            Record::QuorumSet(voters) => Kind::QuorumSet(wire::QuorumSet {
                voters: voters
                    .iter()
                    .map(|voter| wire::Voter { id: voter.id.0, address: voter.address.clone() })
                    .collect(),
            }),
            Record::QuorumRecovered(recovery_epoch) => {
                Kind::QuorumRecovered(recovery_epoch.to_wire().unwrap_or_default())
            }
            Record::BrokerSet(broker) => Kind::BrokerSet(broker_to_wire(broker)),
            Record::BrokerRemoved(id) => Kind::BrokerRemoved(wire::BrokerRemoved { id: id.0 }),
            Record::ThrottleSet(rate) => Kind::ThrottleSet(wire::ThrottleSet { bytes_per_second: *rate }),
            Record::GroupSettingsSet { group, settings } => Kind::GroupSettingsSet(wire::GroupSettingsSet {
                group: group.clone(),
                settings: settings.clone(),
            }),
            Record::StoreSet(mark) => Kind::StoreSet(wire::StoreSet {
                url: mark.as_ref().map(|mark| mark.url.clone()),
                office: mark.as_ref().map_or(0, |mark| mark.office),
            }),
            Record::Access(record) => record.to_wire(),
            Record::TopicSet { id, name, settings } => Kind::TopicSet(wire::TopicSet {
                id: id.to_bytes(),
                name: name.clone(),
                settings: settings.clone(),
            }),
            Record::TopicDeleted(id) => Kind::TopicDeleted(wire::TopicDeleted { id: id.to_bytes() }),
            Record::TopicSoftDeleted(id, SoftDeletion { unix_ms, is_held }) => {
                Kind::TopicSoftDeleted(wire::TopicSoftDeleted {
                    id: id.to_bytes(),
                    unix_ms: *unix_ms,
                    is_held: *is_held,
                })
            }
            Record::TopicRestored { id, name } => {
                Kind::TopicRestored(wire::TopicRestored { id: id.to_bytes(), name: name.clone() })
            }
            Record::MirrorSet(mirror) => Kind::MirrorSet(mirror.to_wire()),
            Record::MirrorRemoved(id) => Kind::MirrorRemoved(id.to_bytes()),
            Record::TopicMirrored(id, state) => Kind::TopicMirrored(wire::TopicMirrored {
                topic_id: id.to_bytes(),
                state: state.as_ref().map(Mirrored::to_wire),
            }),
            Record::TopicImported(id, handovers) => Kind::TopicImported(wire::TopicImported {
                topic_id: id.to_bytes(),
                ends: handovers.iter().map(|one| one.end.0).collect(),
                aborted: handovers.iter().map(|one| one.aborted).collect(),
            }),
            Record::RuleCopied { mirror, rule, is_copy } => Kind::RuleCopied(rule.to_wire(*mirror, *is_copy)),
            Record::PartitionsAdded { topic, replicas_each, replicas } => {
                Kind::PartitionsAdded(wire::PartitionsAdded {
                    topic_id: topic.to_bytes(),
                    replicas_each: *replicas_each as u32,
                    replicas: ids_to_wire(replicas),
                })
            }
            Record::PartitionsSet { topic, partitions } => Kind::PartitionsSet(wire::PartitionsSet {
                topic_id: topic.to_bytes(),
                partitions: partitions
                    .iter()
                    .map(|(index, partition)| partition_to_wire(*index, partition))
                    .collect(),
            }),
        };
        wire::Record { kind: Some(kind) }
    }

    pub(crate) fn from_wire(record: wire::Record) -> Result<Record, DecodeError> {
        Ok(
            match record
                .kind
                .ok_or_else(|| DecodeError::Malformed("a record is of an unknown kind".into()))?
            {
                Kind::ClusterFounded(founded) => Record::ClusterFounded {
                    id: ClusterId::from_bytes(&founded.cluster_id)?,
                    level: readable(founded.level)?,
                },
                Kind::LevelRaised(level) => Record::LevelRaised(readable(level)?),
                Kind::ClusterSettingsSet(set) => Record::ClusterSettingsSet(set.settings),
                Kind::GrowthSet(set) => {
                    Record::GrowthSet { topic: TopicId::from_bytes(&set.topic_id)?, grows: set.grows }
                }
                Kind::ControllerElected(elected) => Record::ControllerElected {
                    id: ControllerId(elected.id),
                    epoch: ControllerEpoch(elected.epoch),
                },
                Kind::QuorumSet(quorum) => Record::QuorumSet(
                    quorum
                        .voters
                        .into_iter()
                        .map(|voter| Voter { id: ControllerId(voter.id), address: voter.address })
                        .collect(),
                ),
                Kind::QuorumRecovered(recovery_epoch) => {
                    Record::QuorumRecovered(RecoveryEpoch::from_wire(Some(recovery_epoch)))
                }
                Kind::BrokerSet(broker) => Record::BrokerSet(broker_from_wire(broker)?),
                Kind::BrokerRemoved(broker) => Record::BrokerRemoved(BrokerId(broker.id)),
                Kind::ThrottleSet(throttle) => Record::ThrottleSet(throttle.bytes_per_second),
                Kind::GroupSettingsSet(wire::GroupSettingsSet { group, settings }) => {
                    Record::GroupSettingsSet { group, settings }
                }
                Kind::StoreSet(wire::StoreSet { url, office }) => {
                    Record::StoreSet(url.map(|url| crate::StoreMark { url, office }))
                }
                Kind::UserSet(user) => Record::Access(AccessRecord::UserSet(user.into())),
                Kind::QuotaSet(wire::QuotaSet { user, quota, tenant }) => {
                    let tenant =
                        tenant.map_or_else(|| Ok(Tenant::user(user.as_deref())), Tenant::from_wire)?;
                    Record::Access(AccessRecord::QuotaSet(tenant, quota.unwrap_or_default()))
                }
                Kind::AclAdded(acl) => Record::Access(AccessRecord::AclAdded(Acl::from_wire(&acl)?)),
                Kind::AclRemoved(acl) => Record::Access(AccessRecord::AclRemoved(Acl::from_wire(&acl)?)),
                Kind::DecoySet(decoy) => Record::Access(AccessRecord::DecoySet(Secret::from(&*decoy))),
                Kind::TopicSet(topic) => Record::TopicSet {
                    id: TopicId::from_bytes(&topic.id)?,
                    name: topic.name,
                    settings: topic.settings,
                },
                Kind::TopicDeleted(topic) => Record::TopicDeleted(TopicId::from_bytes(&topic.id)?),
                Kind::TopicSoftDeleted(wire::TopicSoftDeleted { id, unix_ms, is_held }) => {
                    Record::TopicSoftDeleted(TopicId::from_bytes(&id)?, SoftDeletion { unix_ms, is_held })
                }
                Kind::TopicRestored(topic) => {
                    Record::TopicRestored { id: TopicId::from_bytes(&topic.id)?, name: topic.name }
                }
                Kind::MirrorSet(mirror) => Record::MirrorSet(Box::new(Mirror::from_wire(mirror)?)),
                Kind::MirrorRemoved(id) => Record::MirrorRemoved(MirrorId::from_bytes(&id)?),
                Kind::TopicMirrored(wire::TopicMirrored { topic_id, state }) => Record::TopicMirrored(
                    TopicId::from_bytes(&topic_id)?,
                    state.as_ref().map(Mirrored::from_wire).transpose()?,
                ),
                Kind::TopicImported(wire::TopicImported { topic_id, ends, aborted }) => {
                    let ends = ends.into_iter().map(raftline_proto::Offset).zip(aborted);
                    let handovers =
                        ends.map(|(end, aborted)| crate::mirrored::Handover { end, stable: end, aborted });
                    Record::TopicImported(TopicId::from_bytes(&topic_id)?, handovers.collect())
                }
                Kind::RuleCopied(copied) => Record::RuleCopied {
                    mirror: MirrorId::from_bytes(&copied.mirror_id)?,
                    rule: Rule::from_wire(&copied)?,
                    is_copy: copied.is_copy,
                },
                Kind::PartitionsAdded(added) => Record::PartitionsAdded {
                    topic: TopicId::from_bytes(&added.topic_id)?,
                    replicas_each: added.replicas_each as usize,
                    replicas: ids_from_wire(added.replicas),
                },
                Kind::PartitionsSet(set) => Record::PartitionsSet {
                    topic: TopicId::from_bytes(&set.topic_id)?,
                    partitions: set.partitions.into_iter().map(partition_from_wire).collect(),
                },
            },
        )
    }
}

fn broker_to_wire(broker: &Broker) -> wire::BrokerSet {
    let state = match broker.state {
        BrokerState::Fenced => State::Fenced,
        BrokerState::Active => State::Active,
        BrokerState::Stopping => State::Stopping,
    };
    let (reason, silent_ms) = broker.reason.to_wire();
    wire::BrokerSet {
        id: broker.id.0,
        epoch: broker.epoch.0,
        directory_id: broker.directory.to_bytes(),
        incarnation_id: broker.incarnation.to_bytes(),
        address: broker.address.clone(),
        listeners: broker.listeners.clone(),
        rack: broker.rack.clone(),
        state: state.into(),
        reason: reason.into(),
        silent_ms,
        ailment: Ailment::to_wire(broker.ailment).into(),
        reason_text: broker.reason.to_string(),
        draining: broker.draining,
    }
}

fn broker_from_wire(broker: wire::BrokerSet) -> Result<Broker, DecodeError> {
    Ok(Broker {
        id: BrokerId(broker.id),
        epoch: BrokerEpoch(broker.epoch),
        directory: DirectoryId::from_bytes(&broker.directory_id)?,
        incarnation: IncarnationId::from_bytes(&broker.incarnation_id)?,
        state: match broker.state() {
            State::Fenced => BrokerState::Fenced,
            State::Active => BrokerState::Active,
            State::Stopping => BrokerState::Stopping,
        },
        ailment: Ailment::from_wire(broker.ailment()),
        reason: Reason::from_wire(broker.reason(), broker.silent_ms, &broker.reason_text),
        address: broker.address,
        listeners: broker.listeners,
        rack: broker.rack,
        draining: broker.draining,
    })
}

fn partition_to_wire(index: u32, partition: &Partition) -> wire::PartitionState {
    wire::PartitionState {
        index,
        replicas: ids_to_wire(&partition.replicas),
        leader: partition.leader.map(|id| id.0),
        leader_epoch: partition.leader_epoch.0,
        epoch: partition.epoch.0,
        isr: ids_to_wire(&partition.isr),
        eligible: ids_to_wire(&partition.eligible),
        restarted: ids_to_wire(&partition.restarted),
        last_known_elr: ids_to_wire(&partition.last_known_elr),
        moving: partition.moving.as_ref().map(|moving| wire::Move {
            origin: ids_to_wire(&moving.origin),
            target: ids_to_wire(&moving.target),
            cause: moving.cause.to_string(),
            is_automatic: moving.is_automatic,
        }),
        is_pinned: partition.is_pinned,
    }
}

fn partition_from_wire(state: wire::PartitionState) -> (u32, Partition) {
    let partition = Partition {
        replicas: ids_from_wire(state.replicas),
        leader: state.leader.map(BrokerId),
        leader_epoch: LeaderEpoch(state.leader_epoch),
        epoch: PartitionEpoch(state.epoch),
        isr: ids_from_wire(state.isr),
        eligible: ids_from_wire(state.eligible),
        restarted: ids_from_wire(state.restarted),
        last_known_elr: ids_from_wire(state.last_known_elr),
        moving: state.moving.map(|wire::Move { origin, target, cause, is_automatic }| {
            Arc::new(Move {
                origin: ids_from_wire(origin),
                target: ids_from_wire(target),
                cause: cause.into(),
                is_automatic,
            })
        }),
        is_pinned: state.is_pinned,
    };
    (state.index, partition)
}

pub fn ids_to_wire(ids: &[BrokerId]) -> Vec<u32> {
    ids.iter().map(|id| id.0).collect()
}

fn ids_from_wire<List: FromIterator<BrokerId>>(ids: Vec<u32>) -> List {
    ids.into_iter().map(BrokerId).collect()
}
