//! [`Replicas`] holds the parts, and routes to them what comes from the disk, the clock and other brokers.

mod requests;
mod roles;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use raftline_metadata::{Ailment, Image};
use raftline_proto::internal::{Follow, FollowerMessage, PartitionProposal};
use raftline_proto::{BrokerEpoch, BrokerId, Error, Now, PartitionId};
use raftline_storage::{Damage, Done, Logs};

use self::roles::Inactive;
use crate::cleanup::{self, Expired};
use crate::effect::Effect;
use crate::follower::{FollowerStreams, VerifiedUpdate};
use crate::high_watermark::advance_high_watermark;
use crate::host::Host;
use crate::leader_log::LeaderLog;
use crate::leader_stream::{LeaderOutput, LeaderReadDone, LeaderStreamId, LeaderStreams};
use crate::led::LedPartitions;
use crate::proposals::Proposals;
use crate::refusals::Refusals;
use crate::schedule::{Schedule, Timings};
use crate::waiters::Waiters;

/// Each hosted partition is in exactly one of `led`, `follower_streams` and `inactive`.
pub struct Replicas {
    host: Host,
    led: LedPartitions,
    leader_streams: LeaderStreams,
    follower_streams: FollowerStreams,
    inactive: BTreeMap<PartitionId, Inactive>,
    /// The partitions that this broker should lead, but whose logs are damaged.
    damaged_leaders: BTreeSet<PartitionId>,
    waiters: Waiters,
    refusals: Refusals,
    proposals: Proposals,
    expired: Expired,
    schedule: Schedule,
    stopped: bool,
    /// Images from before this recovery of the quorum are ignored.
    least_recovery: u32,
}

impl Replicas {
    /// How often to call [`tick`](Self::tick).
    pub const TICK: Duration = Duration::from_millis(100);

    /// Nothing is led or followed until [`on_metadata`](Self::on_metadata).
    pub fn new(id: BrokerId, logs: Logs, timings: Timings, now: Now) -> Self {
        Self {
            host: Host {
                id,
                image: Image::default(),
                logs,
                effects: Vec::new(),
                log_summary: Default::default(),
            },
            led: LedPartitions::default(),
            leader_streams: LeaderStreams::new(now),
            follower_streams: FollowerStreams::default(),
            inactive: BTreeMap::new(),
            damaged_leaders: BTreeSet::new(),
            waiters: Waiters::default(),
            refusals: Refusals::default(),
            proposals: Proposals::default(),
            expired: Expired::default(),
            schedule: Schedule::new(timings, now),
            stopped: false,
            least_recovery: 0,
        }
    }

    pub fn logs(&self) -> &Logs {
        &self.host.logs
    }

    /// For taking disk jobs, and for closing.
    pub fn logs_mut(&mut self) -> &mut Logs {
        &mut self.host.logs
    }

    pub fn damaged_leaders(&self) -> usize {
        self.damaged_leaders.len()
    }

    pub fn expired(&self) -> Expired {
        self.expired
    }

    pub fn take_effects(&mut self) -> impl Iterator<Item = Effect> {
        self.host.effects.drain(..)
    }

    /// The proposals for the next request to the controller. If the request is lost, they are returned again later.
    pub fn poll_proposals(&mut self) -> Vec<PartitionProposal> {
        self.proposals.poll()
    }

    pub fn tick(&mut self, now: Now) {
        self.schedule.on_tick(now);
        self.host.logs.tick(now);
        if self.schedule.is_retention_due(now) {
            self.host.logs.ids().collect::<Vec<_>>().into_iter().for_each(|id| self.clean_log(id, now));
        }
        self.review_unsettled(now);
        self.leader_streams.resume_throttled(&mut self.host, now);
        if self.schedule.is_slow_tick_due(now) {
            self.waiters.expire(&mut self.host, now);
            self.refusals.expire(now);
            // With no work left, only this shows whether the disk is still slow.
            let ailment = self.host.image.broker(self.host.id).and_then(|me| me.ailment);
            if matches!(ailment, Some(Ailment::DiskSlow | Ailment::DiskHung)) {
                self.host.logs.exercise_disk();
            }
            self.proposals.repeat(&mut self.host);
        }
        self.follower_streams.offer_credit(&mut self.host);
        self.host.log_summary.flush();
    }

    pub fn on_disk_done(&mut self, done: Done, now: Now) {
        for id in self.host.logs.finish(done, now) {
            if self.host.logs.get(id).damage().is_some() {
                self.reconcile(id, now);
            }
            if let (Some(until), Some(leader)) = (self.host.logs.take_removal(id), self.led.get_mut(id)) {
                leader.followers.iter_mut().for_each(|follower| follower.on_removal(until));
            }
            self.advance_high_watermark(id, now);
            self.follower_streams.report_progress(&mut self.host, id);
        }
        self.follower_streams.offer_credit(&mut self.host);
    }

    /// A read found that the log of `id` is damaged.
    pub fn on_damage(&mut self, id: PartitionId, damage: Damage, now: Now) {
        self.host.logs.mark_damaged(id, damage);
        self.reconcile(id, now);
    }

    /// Starts a stream, in place of any earlier one from that follower.
    pub fn open_leader_stream(
        &mut self,
        follower: BrokerId,
        epoch: BrokerEpoch,
    ) -> Result<LeaderStreamId, Error> {
        self.leader_streams.open(&mut self.host, &mut self.led, follower, epoch)
    }

    pub fn has_leader_stream(&self, follower: BrokerId) -> bool {
        self.leader_streams.is_open(follower)
    }

    pub fn close_leader_stream(&mut self, id: LeaderStreamId) {
        self.leader_streams.close(&mut self.host, &mut self.led, id);
    }

    /// After an error the stream must be closed.
    pub fn on_follower_message(
        &mut self,
        stream: LeaderStreamId,
        message: FollowerMessage,
        now: Now,
    ) -> Result<(), Error> {
        self.leader_streams.on_message(&mut self.host, stream, message.credit, now)?;
        for follow in message.follows {
            self.on_follow(
                stream.follower,
                PartitionId::from_wire(&follow.topic_id, follow.partition)?,
                follow,
                now,
            );
        }
        for progress in message.progress {
            let id = PartitionId::from_wire(&progress.topic_id, progress.partition)?;
            if self.leader_streams.on_progress(
                &mut self.host,
                &mut self.led,
                stream.follower,
                id,
                &progress,
                now,
            ) {
                self.advance_high_watermark(id, now);
            }
        }
        Ok(())
    }

    /// The next message for a follower. Call it until it has no updates; an error ends the stream.
    pub fn poll_leader_stream(&mut self, id: LeaderStreamId) -> Result<LeaderOutput, Error> {
        self.leader_streams.poll(&self.host, &mut self.led, id)
    }

    pub fn on_leader_read(&mut self, done: LeaderReadDone, now: Now) {
        if let Some((id, damage)) = done.damage() {
            self.on_damage(id, damage, now);
        }
        self.leader_streams.on_read(&mut self.host, &mut self.led, done);
    }

    /// A new stream to `leader` is open, and knows nothing of the last.
    pub fn on_leader_connected(&mut self, leader: BrokerId) {
        self.follower_streams.on_connected(&mut self.host, leader);
    }

    /// The next message for a leader. Call it until there is none.
    pub fn poll_follower_stream(&mut self, leader: BrokerId) -> Option<FollowerMessage> {
        self.follower_streams.poll(&self.host, leader)
    }

    /// After an error the stream must be closed.
    pub fn on_leader_updates(
        &mut self,
        leader: BrokerId,
        updates: Vec<VerifiedUpdate>,
        now: Now,
    ) -> Result<(), Error> {
        self.follower_streams.on_updates(&mut self.host, leader, updates, now)
    }

    #[cfg(test)]
    pub(crate) fn unsettled_count(&self) -> usize {
        self.led.unsettled_count()
    }

    fn leader_log(&mut self, id: PartitionId) -> Option<LeaderLog<'_>> {
        Some(LeaderLog {
            id,
            leader: self.led.get_mut(id)?,
            host: &mut self.host,
            streams: &mut self.leader_streams,
        })
    }

    fn advance_high_watermark(&mut self, id: PartitionId, now: Now) {
        let Some(leader) = self.led.get_mut(id) else { return };
        let mut led = LeaderLog { id, leader, host: &mut self.host, streams: &mut self.leader_streams };
        let overdue_before = self.schedule.overdue_before(now);
        advance_high_watermark(&mut led, &mut self.waiters, &mut self.proposals, overdue_before, now);
        self.led.unsettle(id);
    }

    fn on_follow(&mut self, from: BrokerId, id: PartitionId, follow: Follow, now: Now) {
        if self.leader_streams.on_follow(&mut self.host, &mut self.led, from, id, follow, now) {
            self.advance_high_watermark(id, now);
            self.leader_log(id).into_iter().for_each(|mut led| led.offer_to_followers());
        }
    }

    fn review_unsettled(&mut self, now: Now) {
        let overdue_before = self.schedule.overdue_before(now);
        for id in self.led.take_unsettled() {
            let Some(leader) = self.led.get_mut(id) else { continue };
            let mut led = LeaderLog { id, leader, host: &mut self.host, streams: &mut self.leader_streams };
            led.cover_bare_end(now);
            advance_high_watermark(&mut led, &mut self.waiters, &mut self.proposals, overdue_before, now);
            // The high watermark rides with batches. This sends it when none follow.
            led.offer_to_followers();
            if !leader.is_settled() {
                self.led.unsettle(id);
            }
        }
    }

    fn clean_log(&mut self, id: PartitionId, now: Now) {
        if self.is_hosted(id) {
            self.host.logs.settle_times(id, now);
        }
        if let Some(leader) = self.led.get_mut(id) {
            let held_by_all = leader.marks(self.host.logs.get(id)).held_by_all;
            let mut led = LeaderLog { id, leader, host: &mut self.host, streams: &mut self.leader_streams };
            let has_deleted = self.expired.apply_retention(&mut led, now);
            cleanup::compact(&mut self.host, id, &leader.settings, held_by_all, now);
            if has_deleted {
                self.led.unsettle(id);
            }
        } else if let Some(following) = self.follower_streams.get(id) {
            cleanup::compact(&mut self.host, id, &following.settings, following.held_by_all, now);
        }
    }
}
