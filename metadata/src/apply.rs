//! The only code that changes an image.

use std::sync::Arc;

use imbl::Vector;
use raftline_proto::{BrokerId, MetadataOffset, PartitionId, TopicId};

use crate::hosted::Shifts;
use crate::mirror::{Mirror, Mirrored};
use crate::{ClusterSettings, Entry, Image, Members, Partition, Record, SoftDeletion, Topic, Values};

/// How many purged topics an image remembers. A broker that was away for longer sets their
/// directories aside instead of deleting them.
const REMEMBERED_PURGES: usize = 100_000;

/// A record that makes no sense on this image. A controller tries each on its own copy first, so
/// one that reaches the log is a broken invariant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid metadata record: {0}")]
pub struct ApplyError(String);

/// What was touched. An id may be listed more than once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delta {
    pub brokers: Vec<BrokerId>,
    /// Every partition that was added, changed or deleted, or whose topic's settings changed.
    pub partitions: Vec<PartitionId>,
}

impl Image {
    /// Applies a committed entry, and adds what it touched to `delta`. Returns `false`, and changes
    /// nothing, if it was decided on another image. After an error the image is unchanged too.
    pub fn apply(
        &mut self,
        offset: MetadataOffset,
        entry: &Entry,
        delta: &mut Delta,
    ) -> Result<bool, ApplyError> {
        if entry.decided_on != self.offset {
            return Ok(false);
        }
        require(offset > self.offset, || format!("offset {offset} does not follow {}", self.offset))?;
        self.apply_records(entry.changes.iter().flat_map(|change| &change.records), delta)?;
        (self.offset, self.unix_ms) = (offset, entry.unix_ms);
        Ok(true)
    }

    /// Applies all of `records` or none, and leaves the offset alone. This is how a controller tries
    /// a decision out.
    pub fn apply_records<'a>(
        &mut self,
        records: impl IntoIterator<Item = &'a Record>,
        delta: &mut Delta,
    ) -> Result<(), ApplyError> {
        let mut next = self.clone();
        for record in records {
            next.apply_record(record, delta)?;
        }
        *self = next;
        Ok(())
    }

    fn apply_record(&mut self, record: &Record, delta: &mut Delta) -> Result<(), ApplyError> {
        let founding = matches!(record, Record::ClusterFounded { .. });
        require(founding == self.cluster_id.is_none(), || {
            "a cluster is founded once, by its first record".into()
        })?;
        let sets_level = founding || matches!(record, Record::LevelRaised(_));
        require(sets_level || record.level() <= self.level, || {
            format!("it is of level {}, and the cluster is at level {}", record.level(), self.level)
        })?;
        match record {
            Record::ClusterFounded { id, level } => (self.cluster_id, self.level) = (Some(*id), *level),
            Record::LevelRaised(level) => {
                require(*level > self.level, || "the level does not rise".into())?;
                self.level = *level;
            }
            Record::ClusterSettingsSet(values) => self.set_cluster_settings(values, delta),
            Record::GroupSettingsSet { group, settings } => self.set_group_settings(group, settings),
            Record::GrowthSet { topic, grows } => {
                self.stored_topic(*topic).ok_or_else(|| unknown_topic(*topic))?;
                _ = if *grows { self.growing.insert(*topic) } else { self.growing.remove(topic) };
            }
            Record::ControllerElected { id, epoch } => self.controller = Some((*id, *epoch)),
            Record::QuorumSet(voters) => self.voters = voters.as_slice().into(),
            Record::QuorumRecovered(recovery_epoch) => {
                require(recovery_epoch.number > self.recovery_epoch.number, || {
                    "the generation does not rise".into()
                })?;
                self.recovery_epoch = *recovery_epoch;
                self.last_broker_epoch = self.last_broker_epoch.max(recovery_epoch.broker_epoch);
                (self.purged, self.purge_order) = Default::default();
            }
            Record::BrokerSet(broker) => {
                self.last_broker_epoch = self.last_broker_epoch.max(broker.epoch);
                self.brokers.insert(broker.id, Arc::new(broker.clone()));
                delta.brokers.push(broker.id);
            }
            Record::BrokerRemoved(id) => {
                require(self.hosted_count(*id) == 0, || format!("broker {id} holds replicas"))?;
                require(self.brokers.remove(id).is_some(), || format!("broker {id} is unknown"))?;
                delta.brokers.push(*id);
            }
            Record::ThrottleSet(rate) => self.throttle = *rate,
            Record::StoreSet(mark) => self.store.clone_from(mark),
            Record::Access(record) => Arc::make_mut(&mut self.access).apply(record),
            Record::TopicSet { id, name, settings } => self.set_topic(*id, name, settings, delta)?,
            Record::TopicDeleted(id) => self.purge_topic(*id, delta)?,
            Record::TopicSoftDeleted(id, mark) => self.soft_delete_topic(*id, *mark, delta)?,
            Record::TopicRestored { id, name } => self.restore_topic(*id, name, delta)?,
            Record::MirrorSet(mirror) => _ = self.mirrors.insert(mirror.id, Arc::new(Mirror::clone(mirror))),
            Record::MirrorRemoved(id) => {
                let is_done = self.stored_mirrored_by(*id).all(|(_, state)| state.is_promoted());
                require(is_done && self.mirrors.remove(id).is_some(), || {
                    format!("mirror {id} is unknown or in use")
                })?;
                self.copied_rules.remove(id);
            }
            Record::TopicMirrored(id, state) => {
                let is_known =
                    |state: &Mirrored| state.is_promoted() || self.mirrors.contains_key(&state.mirror);
                require(state.as_ref().is_none_or(is_known), || {
                    format!("the mirror of topic id {id} is unknown")
                })?;
                let topic = Arc::make_mut(self.topics.get_mut(id).ok_or_else(|| unknown_topic(*id))?);
                topic.mirrored = state.clone().map(Arc::new);
                // A mirror takes over only an empty topic, whose logs then get other records.
                topic.imported.take_if(|_| state.as_ref().is_some_and(Mirrored::copies));
                delta.partitions.extend(topic.partitions_with_ids().map(|(id, _)| id));
            }
            Record::TopicImported(id, handovers) => {
                let topic = Arc::make_mut(self.topics.get_mut(id).ok_or_else(|| unknown_topic(*id))?);
                topic.imported = Some(handovers.clone());
                delta.partitions.extend(topic.partitions_with_ids().map(|(id, _)| id));
            }
            Record::RuleCopied { mirror, rule, is_copy } => {
                require(self.mirrors.contains_key(mirror), || format!("mirror {mirror} is unknown"))?;
                let rules = self.copied_rules.entry(*mirror).or_default();
                _ = if *is_copy { rules.insert(rule.clone()) } else { rules.remove(rule) };
                if rules.is_empty() {
                    self.copied_rules.remove(mirror);
                }
            }
            Record::PartitionsAdded { topic, replicas_each, replicas } => {
                let whole = *replicas_each > 0 && replicas.len().is_multiple_of(*replicas_each);
                require(whole, || {
                    format!("{} replicas do not make lists of {replicas_each}", replicas.len())
                })?;
                let first = self.stored_topic(*topic).map_or(0, |topic| topic.partitions.len() as u32);
                let before = self.clone();
                let added =
                    replicas.chunks(*replicas_each).map(|replicas| before.new_partition(replicas.into()));
                self.set_partitions(*topic, (first..).zip(added), delta)?;
            }
            Record::PartitionsSet { topic, partitions } => {
                self.set_partitions(*topic, partitions.iter().cloned(), delta)?;
            }
        }
        Ok(())
    }

    fn set_cluster_settings(&mut self, values: &Values, delta: &mut Delta) {
        self.settings = Arc::new(ClusterSettings::new(values.clone()));
        for topic in self.topics.clone().values() {
            let settings = self.settings.of_topic(&topic.name, topic.settings.overrides().clone());
            if settings != *topic.settings {
                if !settings.inherited().eq(topic.settings.inherited()) {
                    delta.partitions.extend(topic.partitions_with_ids().map(|(id, _)| id));
                }
                let topic = Topic { settings: Arc::new(settings), ..Topic::clone(topic) };
                self.topics.insert(topic.id, Arc::new(topic));
            }
        }
    }

    fn set_topic(
        &mut self,
        id: TopicId,
        name: &str,
        overrides: &Values,
        delta: &mut Delta,
    ) -> Result<(), ApplyError> {
        let settings = Arc::new(self.settings.of_topic(name, overrides.clone()));
        if let Some(topic) = self.topics.get_mut(&id) {
            require(*topic.name == *name, || format!("topic {} cannot be renamed", topic.name))?;
            Arc::make_mut(topic).settings = settings;
            delta.partitions.extend(topic.partitions_with_ids().map(|(id, _)| id));
        } else {
            require(!self.topic_ids.contains_key(name), || format!("topic {name} exists"))?;
            require(!self.was_purged(id), || format!("topic id {id} was used before"))?;
            let name: Arc<str> = name.into();
            self.topic_ids.insert(name.clone(), id);
            self.topics.insert(
                id,
                Arc::new(Topic {
                    id,
                    name,
                    settings,
                    partitions: Vector::new(),
                    deleted: None,
                    mirrored: None,
                    imported: None,
                }),
            );
        }
        Ok(())
    }

    fn soft_delete_topic(
        &mut self,
        id: TopicId,
        mark: SoftDeletion,
        delta: &mut Delta,
    ) -> Result<(), ApplyError> {
        let topic = Arc::make_mut(self.topics.get_mut(&id).ok_or_else(|| unknown_topic(id))?);
        if topic.deleted.replace(mark).is_none() {
            self.topic_ids.remove(&topic.name);
            self.restorable.push_back(id);
            self.restorable_partitions += topic.partitions.len();
            delta.partitions.extend(topic.partitions_with_ids().map(|(id, _)| id));
        }
        Ok(())
    }

    fn restore_topic(&mut self, id: TopicId, name: &str, delta: &mut Delta) -> Result<(), ApplyError> {
        require(self.is_restorable(id), || format!("topic id {id} is not soft-deleted"))?;
        require(!self.topic_ids.contains_key(name), || format!("topic {name} exists"))?;
        let topic = Topic { name: name.into(), deleted: None, ..Topic::clone(&self.topics[&id]) };
        self.forget_restorable(&topic);
        self.topic_ids.insert(topic.name.clone(), id);
        delta.partitions.extend(topic.partitions_with_ids().map(|(id, _)| id));
        self.topics.insert(id, Arc::new(topic));
        Ok(())
    }

    fn forget_restorable(&mut self, topic: &Topic) {
        self.restorable.remove(self.restorable.index_of(&topic.id).expect("a soft-deleted topic is listed"));
        self.restorable_partitions -= topic.partitions.len();
    }

    fn purge_topic(&mut self, id: TopicId, delta: &mut Delta) -> Result<(), ApplyError> {
        let topic = self.topics.remove(&id).ok_or_else(|| unknown_topic(id))?;
        // The name of a soft-deleted topic may be another's by now.
        match topic.deleted {
            Some(_) => self.forget_restorable(&topic),
            None => _ = self.topic_ids.remove(&topic.name),
        }
        self.growing.remove(&id);
        self.partition_count -= topic.partitions.len();
        let mut shifts = Shifts::default();
        for (id, partition) in topic.partitions_with_ids() {
            shifts.note(id.index, &partition.replicas, &[]);
            if partition.moving.is_some() {
                self.moving.remove(&id);
            }
            delta.partitions.push(id);
        }
        self.hosted.shift(id, shifts);
        self.remember_purge(id);
        Ok(())
    }

    pub(crate) fn remember_purge(&mut self, id: TopicId) {
        self.purged.insert(id);
        self.purge_order.push_back(id);
        if self.purge_order.len() > REMEMBERED_PURGES
            && let Some(oldest) = self.purge_order.pop_front()
        {
            self.purged.remove(&oldest);
        }
    }

    fn set_partitions(
        &mut self,
        topic_id: TopicId,
        partitions: impl Iterator<Item = (u32, Partition)>,
        delta: &mut Delta,
    ) -> Result<(), ApplyError> {
        let mut topic = self.stored_topic(topic_id).ok_or_else(|| unknown_topic(topic_id))?.clone();
        let mut shifts = Shifts::default();
        for (index, partition) in partitions {
            let id = PartitionId::new(topic_id, index);
            let broken = |rule: &str| ApplyError(format!("partition {}/{index}: {rule}", topic.name));
            self.check_members(&partition).map_err(broken)?;
            if partition.moving.is_some() {
                self.moving.insert(id);
            } else if self.moving.contains(&id) {
                self.moving.remove(&id);
            }
            if let Some(old) = topic.partition(index) {
                check_epochs(old, &partition).map_err(broken)?;
                shifts.note(index, &old.replicas, &partition.replicas);
                topic.partitions.set(index as usize, partition);
            } else if topic.deleted.is_some() {
                return Err(broken("a deleted topic gains no partitions"));
            } else if index as usize == topic.partitions.len() {
                shifts.note(index, &[], &partition.replicas);
                self.partition_count += 1;
                topic.partitions.push_back(partition);
            } else {
                return Err(broken("the partition before it does not exist"));
            }
            delta.partitions.push(id);
        }
        self.hosted.shift(topic_id, shifts);
        self.topics.insert(topic_id, Arc::new(topic));
        Ok(())
    }

    fn check_members(&self, partition: &Partition) -> Result<(), &'static str> {
        let Partition { replicas, leader, isr, eligible, last_known_elr, .. } = partition;
        let is_part = |list: &Members| {
            !list.is_empty() && !has_repeat(list.iter()) && list.iter().all(|id| replicas.contains(id))
        };
        let sets = || isr.iter().chain(eligible).chain(last_known_elr);
        if replicas.is_empty() || !replicas.iter().all(|id| self.brokers.contains_key(id)) {
            Err("it needs replicas, on registered brokers")
        } else if has_repeat(replicas.iter()) || has_repeat(sets()) {
            Err("a broker is listed twice")
        } else if !sets().all(|id| replicas.contains(id)) {
            Err("a member is not a replica")
        } else if !partition.restarted.iter().all(|id| eligible.contains(id)) {
            Err("a restarted replica is not eligible")
        } else if leader.is_some_and(|leader| !isr.contains(&leader)) {
            Err("its leader is not in sync")
        } else if partition.moving.as_ref().is_some_and(|it| !is_part(&it.origin) || !is_part(&it.target)) {
            Err("a move is from some of its replicas to some of its replicas")
        } else {
            Ok(())
        }
    }
}

fn check_epochs(old: &Partition, new: &Partition) -> Result<(), &'static str> {
    if new.epoch <= old.epoch {
        Err("its epoch does not rise")
    } else if new.leader_epoch < old.leader_epoch
        || (new.leader != old.leader && new.leader_epoch == old.leader_epoch)
    {
        Err("its leader epoch does not rise with its leader")
    } else {
        Ok(())
    }
}

fn has_repeat<'a>(ids: impl Iterator<Item = &'a BrokerId> + Clone) -> bool {
    ids.clone().enumerate().any(|(i, id)| ids.clone().take(i).any(|earlier| earlier == id))
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), ApplyError> {
    if holds { Ok(()) } else { Err(ApplyError(otherwise())) }
}

fn unknown_topic(id: TopicId) -> ApplyError {
    ApplyError(format!("topic id {id} is unknown"))
}
