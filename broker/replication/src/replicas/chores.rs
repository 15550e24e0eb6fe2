//! The work that concerns many partitions: it is queued by a tick or by new metadata, and done a step at a time.

use std::collections::VecDeque;

use raftline_metadata::Ailment;
use raftline_proto::{Now, PartitionId};

use super::Replicas;
use crate::common::PARTITIONS_PER_TURN;
use crate::high_watermark::advance_high_watermark;
use crate::leader_log::LeaderLog;
use crate::{cleanup, tiers};

#[derive(Default)]
pub(super) struct Chores {
    /// Partitions whose role may not be the one that the metadata gives them.
    pub to_reconcile: VecDeque<PartitionId>,
    to_review: Vec<PartitionId>,
    /// How many logs retention has yet to look at, as [`LogShard::walk`](raftline_storage::LogShard::walk) counts.
    to_clean: usize,
    /// The same count for the walk that looks for partitions whose in-sync follower has lost its stream.
    to_check: usize,
    /// How many streams had been closed when that walk last began.
    checked_at: u64,
    is_storage_due: bool,
}

impl Replicas {
    /// Lets moves send what the throttle has earned. A tick does that too, in larger bursts.
    pub fn pace_moves(&mut self, now: Now) {
        self.leader_streams.resume_throttled(&mut self.host, now);
    }

    /// Call [`work`](Self::work) afterwards.
    pub fn tick(&mut self, now: Now) {
        self.schedule.on_tick(now);
        self.chores.is_storage_due = true;
        let is_slow_tick = self.schedule.is_slow_tick_due(now);
        let needs_room = is_slow_tick && self.host.archive.is_some() && self.host.logs.is_low();
        if self.chores.to_clean == 0 && (self.schedule.is_retention_due(now) || needs_room) {
            self.chores.to_clean = usize::MAX;
        }
        self.queue_reviews();
        self.leader_streams.resume_throttled(&mut self.host, now);
        if is_slow_tick {
            self.refusals.expire(now);
            let closed = self.leader_streams.closed_count();
            if self.chores.to_check == 0 && std::mem::replace(&mut self.chores.checked_at, closed) != closed {
                self.chores.to_check = usize::MAX;
            }
            // With no work left, only this shows whether the disk is still slow.
            let ailment = self.host.image.broker(self.host.id).and_then(|me| me.ailment);
            if matches!(ailment, Some(Ailment::DiskSlow | Ailment::DiskHung)) && self.host.logs.index() == 0 {
                self.host.logs.store().exercise_disk();
            }
            self.proposals.repeat(&mut self.host);
        }
        self.host.log_summary.flush();
    }

    /// Does one step of what is queued. Returns whether there is more.
    pub fn work(&mut self, now: Now) -> bool {
        let Chores { to_reconcile, to_review, to_clean, to_check, is_storage_due, .. } = &mut self.chores;
        if !to_reconcile.is_empty() {
            let turn = Vec::from_iter(to_reconcile.drain(..to_reconcile.len().min(PARTITIONS_PER_TURN / 2)));
            turn.into_iter().for_each(|id| self.reconcile(id, now));
        } else if *is_storage_due {
            *is_storage_due = self.host.logs.tick(now);
        } else if *to_clean > 0 {
            let turn = Vec::from_iter(self.host.logs.walk(to_clean, PARTITIONS_PER_TURN).map(|(id, _)| id));
            turn.into_iter().for_each(|id| self.clean_log(id, now));
        } else if *to_check > 0 {
            self.led.check(to_check, |follower| self.leader_streams.is_open(follower));
        } else {
            let turn = to_review.split_off(to_review.len().saturating_sub(PARTITIONS_PER_TURN));
            turn.into_iter().for_each(|id| self.review(id, now));
        }
        let Chores { to_reconcile, to_review, to_clean, to_check, is_storage_due, .. } = &self.chores;
        !to_reconcile.is_empty() || !to_review.is_empty() || *to_clean > 0 || *to_check > 0 || *is_storage_due
    }

    pub(super) fn queue_reviews(&mut self) {
        self.chores.to_review.append(&mut self.led.take_unsettled());
    }

    fn review(&mut self, id: PartitionId, now: Now) {
        let Some(leader) = self.led.get_mut(id).filter(|leader| leader.is_unsettled) else { return };
        leader.is_unsettled = false;
        leader.waiters.expire(&mut self.host, id, now);
        let mut led = LeaderLog { id, leader, host: &mut self.host, streams: &mut self.leader_streams };
        led.cover_bare_end(now);
        advance_high_watermark(&mut led, &mut self.proposals, self.schedule.overdue_before(now), now);
        // The high watermark rides with batches. This sends it when none follow.
        led.offer_to_followers();
        if leader.is_settled(|follower| self.leader_streams.is_open(follower)) {
            leader.waiters = Default::default();
        } else {
            self.led.unsettle(id);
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
            tiers::evict(&mut self.host, id, &leader.settings, now);
            cleanup::compact(&mut self.host, id, &leader.settings, held_by_all, now);
            if has_deleted {
                self.led.unsettle(id);
            }
        } else if let Some(following) = self.follower_streams.get(id) {
            tiers::evict(&mut self.host, id, &following.settings, now);
            cleanup::compact(&mut self.host, id, &following.settings, following.held_by_all, now);
        }
    }
}
