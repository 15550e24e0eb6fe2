//! Gives each replica the role that the metadata says it has.

use std::collections::BTreeSet;

use raftline_metadata::{Delta, Feature, Image, Partition};
use raftline_proto::internal::partition_proposal::Kind;
use raftline_proto::{BrokerId, Now, PartitionId};

use super::log_summary::Event;
use super::{Effect, Following, Leader, Replica, Replicas, Role};

impl Replicas {
    /// Moves to a newer image. Without a `delta`, as after a snapshot, every partition is looked at.
    ///
    /// The image must include this incarnation's registration, which has ended the leaderships of earlier
    /// incarnations.
    pub fn on_metadata(&mut self, image: Image, delta: Option<&Delta>, now: Now) {
        if image.recovery_epoch().number < self.least_generation {
            return;
        }
        let old = std::mem::replace(&mut self.image, image);
        let position = |image: &Image| (image.recovery_epoch().number, image.offset());
        assert!(position(&self.image) >= position(&old), "the metadata has gone back");
        self.logs.set_producer_expiry(self.image.settings().producer_expiry());
        if self.image.has(Feature::Repairs) {
            self.logs.allow_cuts();
        }
        // A move that starts before the next tick must not spend what the old rate has saved up.
        if self.image.throttle() != old.throttle() {
            self.resume_throttled(now);
        }
        let (brokers, partitions): (Vec<BrokerId>, BTreeSet<PartitionId>) = match delta {
            Some(delta) => (delta.brokers.clone(), delta.partitions.iter().copied().collect()),
            None => (
                self.image
                    .brokers()
                    .map(|broker| broker.id)
                    .filter(|&id| old.broker(id) != self.image.broker(id))
                    .collect(),
                self.image
                    .hosted_by(self.id)
                    .chain(self.replicas.keys().copied())
                    .chain(self.logs.ids())
                    .collect(),
            ),
        };
        self.heard.extend(brokers.iter().map(|&id| (id, now.uptime)));
        for id in partitions {
            self.reconcile(id, now);
        }
        if delta.is_none() {
            self.retry_all_parked(now);
        }
        // A follower that has caught up may have been waiting only to be unfenced.
        if !brokers.is_empty() {
            self.review_unsettled(now);
        }
    }

    /// Gives up every role for good, before the logs are closed.
    pub fn stop(&mut self) {
        self.stopped = true;
        self.logs.stop_compaction();
        self.end_all_roles();
    }

    /// Gives up every role and all that the metadata said, because the quorum has been recovered. The
    /// next image must come without a delta.
    pub fn start_over(&mut self) {
        self.end_all_roles();
        self.proposals.clear();
        self.least_generation = self.least_generation.max(self.image.recovery_epoch().number + 1);
    }

    fn end_all_roles(&mut self) {
        for (id, replica) in std::mem::take(&mut self.replicas) {
            self.end_role(id, replica.role);
        }
    }

    pub(super) fn reconcile(&mut self, id: PartitionId, now: Now) {
        // With no image there is no evidence, and every log would look unknown.
        let outdated = self.image.recovery_epoch().number < self.least_generation;
        if self.stopped || outdated || self.image.cluster_id().is_none() {
            return;
        }
        let hosted = self.image.partition(id).filter(|(_, partition)| partition.replicas.contains(&self.id));
        let hosted = hosted.map(|(topic, partition)| {
            (topic.settings.clone(), topic.min_in_sync(partition), partition.clone())
        });
        let (old_settings, old) =
            self.replicas.remove(&id).map(|replica| (replica.settings, replica.role)).unzip();
        self.damaged_leaders.remove(&id);
        let epoch = hosted.as_ref().map(|(_, _, partition)| partition.epoch.0);
        if self.proposals.get(&id).is_some_and(|proposal| Some(proposal.partition_epoch) != epoch) {
            self.proposals.remove(&id);
        }
        if let Some((settings, min_in_sync, partition)) = hosted {
            // The controller now trusts this log to survive a power loss, older records included.
            if old_settings.is_some_and(|old| old.durability != settings.durability) {
                self.logs.checkpoint_now();
            }
            let mut role = self.next_role(id, old, &partition, now);
            if let Role::Leader(leader) = &mut role {
                for gone in leader.on_metadata(self.id, &partition, min_in_sync, self.logs.get(id), now) {
                    self.drop_follower(id, gone);
                }
            }
            self.replicas.insert(id, Replica { settings, role });
        } else {
            let was_replica = old.map(|role| self.end_role(id, role)).is_some();
            self.discard_log(id, was_replica);
        }
        self.retry_parked(id, now);
        self.advance_high_watermark(id, now);
    }

    fn next_role(&mut self, id: PartitionId, old: Option<Role>, partition: &Partition, now: Now) -> Role {
        let was_damaged = matches!(old, Some(Role::Damaged { .. }));
        let credited_in = match &old {
            Some(Role::Leader(leader)) => Some(leader.epoch),
            Some(Role::Follower(following)) => Some(following.epoch),
            Some(Role::Damaged { credited_in }) => *credited_in,
            Some(Role::Idle) | None => None,
        };
        if partition.replicas.len() == 1
            && let Some(gap) = self.logs.accept_gap(id)
        {
            self.log_summary.note(Event::Lost, || format!("{}: {gap}", self.image.partition_name(id)));
        }
        let damage = self.logs.get(id).damage().map(str::to_owned);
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
                self.log_summary
                    .note(Event::Damaged, || format!("{}: {damage}", self.image.partition_name(id)));
            }
            // The damaged log is dropped only when this replica cannot be elected, and another replica can refill it.
            // A leader that remembers this replica's progress could still bring it back into the ISR.
            let sets = [&partition.isr, &partition.eligible, &partition.last_known_elr];
            let electable =
                sets.iter().any(|set| set.contains(&self.id)) || credited_in == Some(partition.leader_epoch);
            if electable {
                self.propose(id, partition.epoch, Kind::Damaged(damage));
            }
            self.damaged_leaders.extend((partition.leader == Some(self.id)).then_some(id));
            if electable || partition.leader.is_none() {
                return Role::Damaged { credited_in };
            }
            self.logs.cut_damage(id);
            self.log_summary.note(Event::Recopied, || self.image.partition_name(id));
        }
        match partition.leader {
            None => Role::Idle,
            Some(leader) if leader == self.id => {
                Role::Leader(Box::new(Leader::new(partition, self.logs.get(id), now)))
            }
            Some(leader) => {
                self.start_following(id, leader);
                Role::Follower(Following::new(leader, partition.leader_epoch))
            }
        }
    }

    fn end_role(&mut self, id: PartitionId, role: Role) {
        match role {
            // The next leader may give these offsets to other records.
            Role::Leader(_) => {
                self.fail_waiters(id, None, Self::not_leading);
                self.effects.push(Effect::Readable(id));
            }
            Role::Follower(following) => self.stop_following(id, following.leader),
            Role::Idle | Role::Damaged { .. } => {}
        }
    }

    /// Whether the log's last record is from before the quorum was last recovered.
    pub(super) fn predates_recovery(&self, id: PartitionId) -> bool {
        self.logs.get(id).last_epoch().is_some_and(|last| last < self.image.recovery_epoch().leader_epoch)
    }

    /// Removes the log of a partition that this broker does not host, if there is one.
    fn discard_log(&mut self, id: PartitionId, was_replica: bool) {
        if !self.logs.contains(id) {
            return;
        }
        // Recovered metadata may never have known of this copy, which may be the only one.
        let moved_away = self.image.partition(id).is_some() && (was_replica || !self.predates_recovery(id));
        if self.image.was_deleted(id.topic) || moved_away {
            self.logs.delete(id);
        } else {
            self.logs.set_aside(id);
            self.log_summary.note(Event::Unknown, || id.to_string());
        }
    }
}
