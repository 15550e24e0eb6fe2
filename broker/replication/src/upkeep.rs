//! What replicas do as time passes, and their proposals to the controller.

use std::time::Duration;

use raftline_metadata::Ailment;
use raftline_proto::internal::PartitionProposal;
use raftline_proto::internal::partition_proposal::Kind;
use raftline_proto::{Now, PartitionEpoch, PartitionId};

use super::{Effect, Replicas};

/// A gap this long between ticks means that this broker stood still, not its followers.
const PAUSE: Duration = Duration::from_secs(1);
const SLOW_INTERVAL: Duration = Duration::from_secs(1);
const MAX_PROPOSALS_PER_REQUEST: usize = 10_000;

pub(super) struct Schedule {
    last_tick: Duration,
    last_slow_tick: Duration,
    last_retention: Duration,
    pub running_since: Duration,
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
        self.log_summary.flush();
    }

    /// The proposals for the next request to the controller. If the request is lost, they are returned again later.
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
}
