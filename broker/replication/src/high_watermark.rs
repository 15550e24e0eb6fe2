//! What a leader does after any change to a partition: it reviews the ISR, and commits what all of its members hold.

use raftline_proto::{Error, ErrorCode, Now, PartitionId};

use super::leader::Surroundings;
use super::{Acks, Effect, Replicas, leader_mut};

impl Replicas {
    /// Raises the high watermark as far as it can go, answers the producers that waited for it, and proposes any
    /// change of the ISR that is due.
    pub(super) fn advance_high_watermark(&mut self, id: PartitionId, now: Now) {
        let Some(leader) = leader_mut(&mut self.replicas, id) else { return };
        let log = self.logs.get(id);
        let around = Surroundings {
            me: self.id,
            image: &self.image,
            heard: &|broker| self.heard.get(&broker).copied().unwrap_or_default(),
            overdue_before: now
                .uptime
                .checked_sub(self.timings.replica_lag)
                .filter(|&limit| limit > self.schedule.running_since),
        };
        // The review comes first, so that the watermark never passes a follower that is joining.
        let proposal = leader.review(log, &around, now).map(|kind| (leader.partition_epoch, kind));
        leader.assert_invariants(log);
        let can_commit = leader.can_commit();
        if let Some(committed) = leader.committed(log).filter(|&committed| committed > log.high_watermark()) {
            self.logs.set_high_watermark(id, committed);
            self.effects.push(Effect::Readable(id));
        }
        self.release_waiters(id);
        if !can_commit {
            self.fail_waiters(id, Some(Acks::All), |replicas, id| Error {
                code: ErrorCode::NotEnoughReplicasAfterAppend,
                ..replicas.not_enough_replicas(id)
            });
        }
        if let Some((epoch, kind)) = proposal {
            self.propose(id, epoch, kind);
        }
        self.unsettled.insert(id);
    }

    pub(super) fn review_unsettled(&mut self, now: Now) {
        for id in std::mem::take(&mut self.unsettled) {
            self.cover_bare_end(id, now);
            self.advance_high_watermark(id, now);
            // The high watermark rides with batches. This sends it when none follow.
            self.offer_to_followers(id);
            if leader_mut(&mut self.replicas, id).is_some_and(|leader| leader.is_settled()) {
                self.unsettled.remove(&id);
            }
        }
    }
}
