//! Gives each replica the role that the metadata says it has.

use std::sync::Arc;

use raftline_metadata::{Delta, Feature, Image, Partition, Settings};
use raftline_proto::internal::partition_proposal::Kind;
use raftline_proto::{BrokerId, LeaderEpoch, Now, PartitionId};

use super::Replicas;
use crate::effect::Effect;
use crate::follower::Following;
use crate::leader::Leader;
use crate::log_summary::Event;
use crate::{mirror, refill, tiers};

enum Role {
    Leader(Box<Leader>),
    Follower(Following),
    Inactive(Inactive),
}

/// A replica that neither leads nor follows: its partition has no leader, or its log is damaged.
pub(super) struct Inactive {
    settings: Arc<Settings>,
    /// The log cannot be trusted to end where it should.
    is_damaged: bool,
    /// The leader of this epoch may still count on what a damaged log held.
    credited_in: Option<LeaderEpoch>,
}

impl Role {
    fn settings(&mut self) -> &mut Arc<Settings> {
        match self {
            Role::Leader(leader) => &mut leader.settings,
            Role::Follower(Following { settings, .. }) | Role::Inactive(Inactive { settings, .. }) => {
                settings
            }
        }
    }
}

impl Replicas {
    /// Moves to a newer image. Without a `delta`, as after a snapshot, every partition is looked at. `partitions` is
    /// this shard's part of [`changed_partitions`](crate::changed_partitions). The replicas have their new roles only
    /// when [`work`](Self::work) has no more to do, and until then the broker must not say that it has this image.
    ///
    /// The image must include this incarnation's registration, which has ended the leaderships of earlier
    /// incarnations.
    pub fn on_metadata(
        &mut self,
        image: Image,
        delta: Option<&Delta>,
        partitions: Vec<PartitionId>,
        now: Now,
    ) {
        if image.recovery_epoch().number < self.least_recovery {
            return;
        }
        let old = std::mem::replace(&mut self.host.image, image);
        let position = |image: &Image| (image.recovery_epoch().number, image.offset());
        assert!(position(&self.host.image) >= position(&old), "the metadata has gone back");
        self.host.logs.set_producer_expiry(self.host.image.settings().producer_expiry());
        if self.host.image.has(Feature::Repairs) {
            self.host.logs.store().raise_format();
        }
        // A move that starts before the next tick must not spend what the old rate has saved up.
        if self.host.image.throttle() != old.throttle() {
            self.leader_streams.resume_throttled(&mut self.host, now);
        }
        let image = &self.host.image;
        let differs = |id: &BrokerId| old.broker(*id) != image.broker(*id);
        let brokers = delta.map_or_else(
            || image.brokers().map(|broker| broker.id).filter(differs).collect(),
            |delta| delta.brokers.clone(),
        );
        brokers.iter().for_each(|&id| self.host.common.note_sign_of_life(id, now));
        self.chores.to_reconcile.extend(partitions);
        if delta.is_none() {
            let known = self.hosted_ids().chain(self.host.logs.ids()).chain(self.leader_streams.parked_ids());
            self.chores.to_reconcile.extend(known.collect::<Vec<_>>());
        }
        // A follower that has caught up may have been waiting only to be unfenced.
        if !brokers.is_empty() {
            self.queue_reviews();
        }
    }

    /// Gives up every role for good, before the logs are closed.
    pub fn stop(&mut self) {
        self.stopped = true;
        self.host.logs.stop_compaction();
        self.end_all_roles();
    }

    /// Gives up every role and all that the metadata said, because the quorum has been recovered. The
    /// next image must come without a delta.
    pub fn start_over(&mut self) {
        self.end_all_roles();
        self.proposals = Default::default();
        self.least_recovery = self.least_recovery.max(self.host.image.recovery_epoch().number + 1);
    }

    pub(super) fn is_hosted(&self, id: PartitionId) -> bool {
        self.led.get(id).is_some()
            || self.follower_streams.get(id).is_some()
            || self.inactive.contains_key(&id)
    }

    fn hosted_ids(&self) -> impl Iterator<Item = PartitionId> {
        self.led.ids().chain(self.follower_streams.ids()).chain(self.inactive.keys().copied())
    }

    fn take_role(&mut self, id: PartitionId) -> Option<Role> {
        (self.led.remove(id).map(Role::Leader))
            .or_else(|| self.follower_streams.remove(id).map(Role::Follower))
            .or_else(|| self.inactive.remove(&id).map(Role::Inactive))
    }

    fn end_all_roles(&mut self) {
        for id in self.hosted_ids().collect::<Vec<_>>() {
            self.take_role(id).into_iter().for_each(|role| self.end_role(id, role));
        }
    }

    fn retry_parked(&mut self, id: PartitionId, now: Now) {
        for (stream, follow) in self.leader_streams.take_parked(id) {
            self.on_follow(stream, id, follow, now);
        }
    }

    pub(super) fn reconcile(&mut self, id: PartitionId, now: Now) {
        // With no image there is no evidence, and every log would look unknown.
        let outdated = self.host.image.recovery_epoch().number < self.least_recovery;
        if self.stopped || outdated || self.host.image.cluster_id().is_none() {
            return;
        }
        let hosted =
            self.host.image.partition(id).filter(|(_, partition)| partition.replicas.contains(&self.host.id));
        let hosted = hosted.map(|(topic, partition)| {
            (topic.settings.clone(), topic.min_in_sync(partition), partition.clone())
        });
        let mut old = self.take_role(id);
        // A follower's readers must look again at whether it is in sync, and hears its leader.
        if matches!(&old, Some(Role::Follower(following)) if following.has_readers) {
            self.host.effects.push(Effect::Changed(id));
        }
        self.damaged_leaders.remove(&id);
        self.proposals.on_metadata(id, hosted.as_ref().map(|(_, _, partition)| partition.epoch));
        if let Some((settings, min_in_sync, partition)) = hosted {
            let old_settings = old.as_mut().map(|old| std::mem::replace(old.settings(), settings.clone()));
            // The controller now trusts this log to survive a power loss, older records included.
            if old_settings.is_some_and(|old| old.durability != settings.durability) {
                self.host.logs.checkpoint_now();
            }
            match self.next_role(id, old, &partition, settings, now) {
                Role::Leader(mut leader) => {
                    for gone in
                        leader.on_metadata(self.host.id, &partition, min_in_sync, self.host.logs.get(id), now)
                    {
                        self.leader_streams.drop_follower(&mut self.host, id, gone);
                    }
                    self.led.insert(id, leader);
                    let state =
                        self.host.image.stored_topic(id.topic).and_then(|topic| topic.mirrored.clone());
                    mirror::on_metadata(&mut self.leader_log(id).expect("it was just added"), state, now);
                }
                Role::Follower(following) => self.follower_streams.insert(id, following),
                Role::Inactive(inactive) => _ = self.inactive.insert(id, inactive),
            }
        } else {
            let was_replica = old.map(|role| self.end_role(id, role)).is_some();
            self.discard_log(id, was_replica);
        }
        // The fetches that wait must hear of the deletion.
        if self.host.image.is_restorable(id.topic) && self.led.get(id).is_some() {
            self.host.effects.push(Effect::Changed(id));
        }
        self.retry_parked(id, now);
        self.advance_high_watermark(id, now);
    }

    fn next_role(
        &mut self,
        id: PartitionId,
        old: Option<Role>,
        partition: &Partition,
        settings: Arc<Settings>,
        now: Now,
    ) -> Role {
        let was_damaged = matches!(old, Some(Role::Inactive(Inactive { is_damaged: true, .. })));
        let credited_in = match &old {
            Some(Role::Leader(leader)) => Some(leader.epoch),
            Some(Role::Follower(following)) => Some(following.epoch),
            Some(Role::Inactive(inactive)) => inactive.credited_in,
            None => None,
        };
        tiers::repair(&mut self.host, id, &settings);
        if partition.replicas.len() == 1 && partition.leader == Some(self.host.id) && was_damaged {
            refill::cut_damage(&mut self.host, id, partition.leader_epoch);
        }
        if partition.replicas.len() == 1
            && let Some(gap) = self.host.logs.accept_gap(id)
        {
            self.host.note(Event::Lost, id, format_args!(": {gap}"));
        }
        let damage = self.host.logs.get(id).damage().map(str::to_owned);
        match old {
            Some(Role::Leader(leader)) if damage.is_none() && leader.epoch == partition.leader_epoch => {
                return Role::Leader(leader);
            }
            Some(Role::Follower(following))
                if damage.is_none() && following.epoch == partition.leader_epoch =>
            {
                return Role::Follower(following);
            }
            Some(role) => self.end_role(id, role),
            None => {}
        }
        if let Some(damage) = damage {
            if !was_damaged {
                self.host.note(Event::Damaged, id, format_args!(": {damage}"));
            }
            // The damaged log is dropped only when this replica cannot be elected, and another replica can refill it.
            // A leader that remembers this replica's progress could still bring it back into the ISR.
            let sets = [&partition.isr, &partition.eligible, &partition.last_known_elr];
            let electable = sets.iter().any(|set| set.contains(&self.host.id))
                || credited_in == Some(partition.leader_epoch);
            if electable {
                self.proposals.add(&mut self.host, id, partition.epoch, Kind::Damaged(damage));
            }
            let is_alone = partition.leader == Some(self.host.id) && partition.isr.len() == 1;
            self.damaged_leaders.extend(is_alone.then_some(id));
            if electable || partition.leader.is_none() {
                return Role::Inactive(Inactive { settings, is_damaged: true, credited_in });
            }
            self.host.logs.cut_damage(id);
            self.host.note(Event::Recopied, id, format_args!(""));
        }
        match partition.leader {
            None => Role::Inactive(Inactive { settings, is_damaged: false, credited_in: None }),
            Some(leader) if leader == self.host.id => {
                mirror::rewind(&mut self.host, id);
                tiers::settle_start(&mut self.host, id);
                // After a repair the leadership goes on in its epoch, whose batches the store may have.
                let epoch = if was_damaged { partition.leader_epoch.next() } else { partition.leader_epoch };
                let is_refilling = refill::prepare(&mut self.host, id, epoch, &settings);
                self.refilling.extend(is_refilling.then_some(id));
                let import = self.host.image.stored_topic(id.topic).and_then(|topic| topic.import(id.index));
                let mut leader = Box::new(Leader::new(partition, settings, self.host.logs.get(id), now));
                leader.is_refilling = is_refilling;
                leader.imported_until = import.map(|import| import.own_start()).unwrap_or_default();
                Role::Leader(leader)
            }
            Some(leader) => {
                self.follower_streams.start(&mut self.host, id, leader);
                Role::Follower(Following::new(leader, partition.leader_epoch, settings))
            }
        }
    }

    fn end_role(&mut self, id: PartitionId, role: Role) {
        match role {
            // The next leader may give these offsets to other records.
            Role::Leader(mut leader) => {
                leader.waiters.fail(&mut self.host, true, |host| host.not_leading(id));
                self.host.effects.push(Effect::Changed(id));
            }
            Role::Follower(following) => {
                self.host.effects.extend(following.has_readers.then_some(Effect::Changed(id)));
                self.follower_streams.stop(&mut self.host, id, following.leader);
            }
            Role::Inactive(_) => {}
        }
    }

    /// Removes the log of a partition that this broker does not host, if there is one.
    fn discard_log(&mut self, id: PartitionId, was_replica: bool) {
        if !self.host.logs.contains(id) {
            return;
        }
        // Recovered metadata may never have known of this copy, which may be the only one.
        let moved_away =
            self.host.image.partition(id).is_some() && (was_replica || !self.host.predates_recovery(id));
        if self.host.image.was_purged(id.topic) || moved_away {
            self.host.logs.delete(id);
        } else {
            self.host.logs.set_aside(id);
            self.host.log_summary.note(Event::Unknown, || id.to_string());
        }
    }
}
