//! [`Replicas`] holds the parts of one shard, and routes to them what comes from the disk, the clock and other brokers.

mod archive;
mod chores;
mod copies;
mod nearby;
mod requests;
mod roles;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::Image;
use raftline_proto::internal::{Follow, FollowerMessage, PartitionProposal, Progress};
use raftline_proto::{BrokerId, Error, Now, PartitionId};
use raftline_storage::{Damage, Done, LogShard};

use self::chores::Chores;
use self::roles::Inactive;
use crate::cleanup::Expired;
use crate::common::Common;
use crate::effect::Effect;
use crate::follower::{FollowerStreams, VerifiedUpdate};
use crate::high_watermark::advance_high_watermark;
use crate::host::Host;
use crate::leader_log::LeaderLog;
use crate::leader_stream::{LeaderOutput, LeaderReadDone, LeaderStreams, Origin, Polled};
use crate::led::LedPartitions;
use crate::proposals::Proposals;
use crate::refusals::Refusals;
use crate::schedule::{Schedule, Timings};
use crate::stream_id::LeaderStreamId;

/// The replicas of one shard. Each hosted partition is in exactly one of `led`, `follower_streams` and `inactive`.
pub struct Replicas {
    host: Host,
    led: LedPartitions,
    leader_streams: LeaderStreams,
    follower_streams: FollowerStreams,
    inactive: BTreeMap<PartitionId, Inactive>,
    /// The partitions that this broker should lead, but whose logs are damaged, with no other replica in sync.
    damaged_leaders: BTreeSet<PartitionId>,
    /// The led partitions that are being refilled from the object store, and some that no longer are.
    refilling: BTreeSet<PartitionId>,
    refusals: Refusals,
    proposals: Proposals,
    expired: Expired,
    schedule: Schedule,
    chores: Chores,
    stopped: bool,
    /// Images from before this recovery of the quorum are ignored.
    least_recovery: u32,
}

impl Replicas {
    /// How often to call [`tick`](Self::tick).
    pub const TICK: Duration = Duration::from_millis(100);

    /// One for each shard of the logs. Nothing is led or followed until [`on_metadata`](Self::on_metadata).
    pub fn for_shards(id: BrokerId, shards: Vec<LogShard>, timings: Timings, now: Now) -> Vec<Self> {
        let common = Arc::new(Common::new(now));
        let new = |logs| Self {
            host: Host {
                id,
                image: Image::default(),
                logs,
                archive: None,
                effects: Vec::new(),
                common: common.clone(),
                waiting: 0,
                log_summary: Default::default(),
            },
            led: LedPartitions::default(),
            leader_streams: LeaderStreams::default(),
            follower_streams: FollowerStreams::default(),
            inactive: BTreeMap::new(),
            damaged_leaders: BTreeSet::new(),
            refilling: BTreeSet::new(),
            refusals: Refusals::default(),
            proposals: Proposals::default(),
            expired: Expired::default(),
            schedule: Schedule::new(timings, now),
            chores: Chores::default(),
            stopped: false,
            least_recovery: 0,
        };
        shards.into_iter().map(new).collect()
    }

    pub fn logs(&self) -> &LogShard {
        &self.host.logs
    }

    /// For taking disk jobs, and for closing.
    pub fn logs_mut(&mut self) -> &mut LogShard {
        &mut self.host.logs
    }

    pub fn damaged_leaders(&self) -> usize {
        self.damaged_leaders.len()
    }

    pub fn expired(&self) -> Expired {
        self.expired
    }

    /// Also reports to the store, so it must follow every call that changes anything.
    pub fn take_effects(&mut self) -> impl Iterator<Item = Effect> {
        self.host.logs.report();
        self.host.effects.drain(..)
    }

    /// Some proposals for the controller. If their request is lost, they are returned again later.
    pub fn poll_proposals(&mut self) -> Vec<PartitionProposal> {
        self.proposals.poll()
    }

    /// A job of this shard has ended.
    pub fn on_disk_done(&mut self, done: Done, now: Now) {
        self.host.logs.finish(done, now).into_iter().for_each(|id| self.on_durable(id, now));
    }

    /// Takes in some of what the store has made durable, once it has woken this shard. Returns whether there is more.
    pub fn catch_up(&mut self, now: Now) -> bool {
        let mut moved = Vec::new();
        let has_more = self.host.logs.catch_up(&mut moved, now);
        moved.into_iter().for_each(|id| self.on_durable(id, now));
        has_more
    }

    /// A read found that the log of `id` is damaged.
    pub fn on_damage(&mut self, id: PartitionId, damage: Damage, now: Now) {
        self.host.logs.mark_damaged(id, damage);
        self.reconcile(id, now);
    }

    pub fn has_leader_stream(&self, follower: BrokerId) -> bool {
        self.leader_streams.is_open(follower)
    }

    pub fn close_leader_stream(&mut self, id: LeaderStreamId) {
        self.leader_streams.close(&mut self.host, id);
    }

    pub fn on_leader_read(&mut self, done: LeaderReadDone, now: Now) {
        if let Some((id, damage)) = done.damage() {
            self.on_damage(id, damage, now);
        }
        self.leader_streams.on_read(&mut self.host, &mut self.led, done);
    }

    pub(crate) fn common(&self) -> &Arc<Common> {
        &self.host.common
    }

    pub(crate) fn open_leader_stream(&mut self, id: LeaderStreamId, origin: Origin) -> Result<(), Error> {
        self.leader_streams.open(&mut self.host, id, origin)
    }

    pub(crate) fn check_leader_stream(&self, id: LeaderStreamId) -> Result<(), Error> {
        self.leader_streams.check(id)
    }

    pub(crate) fn on_follow(&mut self, stream: LeaderStreamId, id: PartitionId, follow: Follow, now: Now) {
        if self.leader_streams.on_follow(&mut self.host, &mut self.led, stream, id, follow, now) {
            self.advance_high_watermark(id, now);
            self.leader_log(id).into_iter().for_each(|mut led| led.offer_to_followers());
        }
    }

    pub(crate) fn on_progress(
        &mut self,
        stream: LeaderStreamId,
        id: PartitionId,
        progress: &Progress,
        now: Now,
    ) {
        if self.leader_streams.on_progress(&mut self.host, &mut self.led, stream, id, progress, now) {
            self.advance_high_watermark(id, now);
        }
    }

    pub(crate) fn poll_leader_stream(
        &mut self,
        id: LeaderStreamId,
        credit: i64,
        output: &mut LeaderOutput,
    ) -> Result<Polled, Error> {
        self.leader_streams.poll(&self.host, &mut self.led, id, credit, output)
    }

    pub(crate) fn on_leader_connected(&mut self, leader: BrokerId, number: u64) {
        self.chores.to_reconcile.extend(self.follower_streams.on_connected(leader, number));
    }

    pub(crate) fn poll_follower_stream(
        &mut self,
        leader: BrokerId,
        number: u64,
        message: &mut FollowerMessage,
    ) -> bool {
        self.follower_streams.poll(&self.host, leader, number, message)
    }

    pub(crate) fn on_leader_updates(
        &mut self,
        leader: BrokerId,
        updates: impl Iterator<Item = VerifiedUpdate>,
        now: Now,
    ) -> Result<(), Error> {
        self.follower_streams.on_updates(&mut self.host, leader, updates, now)
    }

    #[cfg(test)]
    pub(crate) fn unsettled_count(&self) -> usize {
        self.led.unsettled_count()
    }

    fn on_durable(&mut self, id: PartitionId, now: Now) {
        if self.host.logs.get(id).damage().is_some() {
            self.reconcile(id, now);
        }
        if let Some(until) = self.host.logs.take_removal(id)
            && let Some(leader) = self.led.get_mut(id)
        {
            leader.followers.iter_mut().for_each(|follower| follower.on_removal(until));
        }
        self.advance_high_watermark(id, now);
        self.follower_streams.report_progress(&mut self.host, id);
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
        let Some(leader) = self.led.get_mut_unsettled(id) else { return };
        let mut led = LeaderLog { id, leader, host: &mut self.host, streams: &mut self.leader_streams };
        advance_high_watermark(&mut led, &mut self.proposals, self.schedule.overdue_before(now), now);
    }
}
