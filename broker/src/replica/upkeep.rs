//! What a leader does after any change, and what it does as time passes.

use std::time::Duration;

use raftline_metadata::Ailment;
use raftline_proto::internal::PartitionProposal;
use raftline_proto::internal::partition_proposal::Kind;
use raftline_proto::{Error, ErrorCode, Now, PartitionEpoch, PartitionId};

use super::leader::Surroundings;
use super::{Acks, Effect, Replicas, leader_mut};

/// A gap this long between ticks means that this broker stood still, not its followers.
const PAUSE: Duration = Duration::from_secs(1);
const SLOW_INTERVAL: Duration = Duration::from_secs(1);
const MAX_PROPOSALS_PER_REQUEST: usize = 10_000;

pub(super) struct Schedule {
    last_tick: Duration,
    last_slow_tick: Duration,
    last_retention: Duration,
    running_since: Duration,
}

impl Schedule {
    pub fn new(now: Now) -> Self {
        Self {
            last_tick: now.uptime,
            last_slow_tick: now.uptime,
            last_retention: now.uptime,
            running_since: now.uptime,
        }
    }
}

/// Whether `interval` has passed since `last`; if so, it starts again.
fn due(last: &mut Duration, interval: Duration, now: Now) -> bool {
    let due = now.since(*last) >= interval;
    if due {
        *last = now.uptime;
    }
    due
}

impl Replicas {
    /// How often to call [`tick`](Self::tick).
    pub const TICK: Duration = Duration::from_millis(100);

    pub fn tick(&mut self, now: Now) {
        if now.since(std::mem::replace(&mut self.schedule.last_tick, now.uptime)) > PAUSE {
            self.schedule.running_since = now.uptime;
        }
        self.logs.tick(now);
        if due(&mut self.schedule.last_retention, self.timings.retention_check, now) {
            self.clean_logs(now);
        }
        self.review_unsettled(now);
        self.resume_throttled(now);
        if due(&mut self.schedule.last_slow_tick, SLOW_INTERVAL, now) {
            self.expire_waiters(now);
            self.refusals.expire(now);
            // With no work left, only this shows whether the disk is still slow.
            if self
                .image
                .broker(self.id)
                .is_some_and(|me| matches!(me.ailment, Some(Ailment::DiskSlow | Ailment::DiskHung)))
            {
                self.logs.exercise_disk();
            }
            self.unsent_proposals.extend(self.proposals.keys());
            if !self.unsent_proposals.is_empty() {
                self.effects.push(Effect::ProposalsReady);
            }
        }
        self.offer_credit();
        self.digest.flush();
    }

    /// The next request's worth of proposals for the controller. One that is lost comes up again.
    pub fn poll_proposals(&mut self) -> Vec<PartitionProposal> {
        let unsent = std::iter::from_fn(|| self.unsent_proposals.pop_first());
        unsent.filter_map(|id| self.proposals.get(&id).cloned()).take(MAX_PROPOSALS_PER_REQUEST).collect()
    }

    pub(super) fn propose(&mut self, id: PartitionId, epoch: PartitionEpoch, kind: Kind) {
        let proposal = PartitionProposal {
            topic_id: id.topic.to_bytes(),
            partition: id.index,
            partition_epoch: epoch.0,
            kind: Some(kind),
        };
        self.proposals.insert(id, proposal);
        if self.unsent_proposals.is_empty() {
            self.effects.push(Effect::ProposalsReady);
        }
        self.unsent_proposals.insert(id);
    }

    /// Draws the consequences of whatever changed in a led partition.
    pub(super) fn settle(&mut self, id: PartitionId, now: Now) {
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
            self.settle(id, now);
            // The high watermark rides with batches. This sends it when none follow.
            self.offer_to_followers(id);
            if leader_mut(&mut self.replicas, id).is_some_and(|leader| leader.is_settled()) {
                self.unsettled.remove(&id);
            }
        }
    }
}
