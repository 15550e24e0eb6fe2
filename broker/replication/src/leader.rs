//! What a leader knows about one partition: how far each follower is, and who belongs in the ISR.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::mirror::{Handover, Mirrored};
use raftline_metadata::{Image, Partition, Settings};
use raftline_proto::internal::partition_proposal::Kind;
use raftline_proto::internal::{IsrMember, ProposedIsr};
use raftline_proto::{BrokerEpoch, BrokerId, LeaderEpoch, Now, Offset, PartitionEpoch, ProducerId};
use raftline_storage::Log;
use smallvec::SmallVec;

use super::throttle::Allowance;
use super::waiters::Waiters;
use crate::stream_id::LeaderStreamId;

/// A follower outside the ISR that is at most this far behind makes the high watermark wait for
/// it. Under steady writes it could otherwise chase the watermark for ever.
const CLOSING_LAG: Duration = Duration::from_millis(250);

pub(super) struct Leader {
    pub settings: Arc<Settings>,
    pub epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    /// Where the log ended when this leadership began. An earlier leader may have committed up to here.
    pub epoch_start: Offset,
    /// A read for a follower has found that no batch ends here, where the log did.
    pub bare_end: Option<Offset>,
    pub min_in_sync: usize,
    /// The number of the last [probe](super::probe).
    pub last_probe: u64,
    /// The size of the batches that were appended in this leadership.
    pub written_bytes: u64,
    pub followers: SmallVec<[FollowerProgress; 2]>,
    pub waiters: Waiters,
    pub mirror: Option<Box<MirrorRole>>,
    /// It takes no writes until it has [refilled](super::refill) its log.
    pub is_refilling: bool,
    /// Where the log's own records begin, if it was restored from an object store.
    pub imported_until: Offset,
    /// It is in the queue for the next tick.
    pub is_unsettled: bool,
    /// How many streams had been closed when its links were last checked.
    pub links_checked_at: u64,
    since: Duration,
    /// The leader has proposed a change at this partition epoch, and may propose no second one.
    proposed: bool,
}

/// Of a partition that a mirror copies, or has promoted.
pub(super) struct MirrorRole {
    pub state: Arc<Mirrored>,
    /// `None` while the log is a copy.
    pub handover: Option<Handover>,
    pub source_start: Offset,
    /// By a marker's producer and serial, the probe that was sent when it first came to this copy. It has at most as many
    /// entries as a log may have open transactions.
    pub marker_probes: BTreeMap<(ProducerId, i32), u64>,
}

pub(super) struct FollowerProgress {
    pub id: BrokerId,
    pub link: Option<Link>,
    standing: Standing,
    eligible: bool,
    /// The broker is being added by a reassignment.
    adding: bool,
    /// The offset up to which the follower has synced. Unknown until it has followed this leader epoch without
    /// diverging.
    durable: Option<Offset>,
    durable_start: Offset,
    behind: Option<Behind>,
    /// The last probe that the follower has answered.
    pub answered: u64,
    /// The follower has copied from this leader, and compaction has since removed nothing that the follower lacks.
    pub copies_this_log: bool,
    /// Consumers read from it, and so wait until it hears of the high watermark.
    pub has_readers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    InSync,
    /// Proposed for the ISR. The controller may have agreed already, so the high watermark waits for this follower
    /// too.
    Joining,
    /// Almost caught up; see [`CLOSING_LAG`].
    Closing,
    Out,
}

/// The follower has yet to reach `target`, which was the leader's end at `since`.
#[derive(Clone, Copy)]
struct Behind {
    target: Offset,
    since: Duration,
}

/// A follower's standing request for this partition, on its current stream.
pub(super) struct Link {
    pub stream: LeaderStreamId,
    pub token: u64,
    pub broker_epoch: BrokerEpoch,
    /// The next offset to send.
    pub next: Offset,
    /// The high watermark and the other marks that the follower was last sent.
    pub told: Marks,
    /// The follower's log accounts for the tombstones that compaction has removed below this offset.
    pub tombstones_removed_until: Offset,
    /// The partition is queued on the follower's stream, or a read from the disk is under way for it.
    pub busy: bool,
    pub allowance: Allowance,
}

/// What a leader passes on to its followers, besides batches.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Marks {
    pub high_watermark: Offset,
    pub start: Offset,
    /// The lowest durable offset of all replicas, in sync or not.
    pub held_by_all: Offset,
    pub probe: u64,
}

/// What a review of the ISR needs to know beyond the partition.
pub(super) struct Surroundings<'a> {
    pub me: BrokerId,
    pub image: &'a Image,
    /// When a broker last showed a sign of life.
    pub heard: &'a dyn Fn(BrokerId) -> Duration,
    /// A follower's lag counts only if it began before this time, which is `replica_lag` ago. `None` until this
    /// broker has itself run for that long without a pause.
    pub overdue_before: Option<Duration>,
}

impl Leader {
    pub fn new(partition: &Partition, settings: Arc<Settings>, log: &Log, now: Now) -> Self {
        Self {
            settings,
            epoch: partition.leader_epoch,
            partition_epoch: partition.epoch,
            epoch_start: log.end(),
            bare_end: None,
            min_in_sync: 0,
            last_probe: 0,
            written_bytes: 0,
            followers: SmallVec::new(),
            waiters: Waiters::default(),
            mirror: None,
            is_refilling: false,
            imported_until: Offset(0),
            is_unsettled: false,
            links_checked_at: 0,
            since: now.uptime,
            proposed: false,
        }
    }

    /// Takes in the partition's committed state, within one leadership. Returns the followers that
    /// are no longer replicas.
    pub fn on_metadata(
        &mut self,
        me: BrokerId,
        partition: &Partition,
        min_in_sync: usize,
        log: &Log,
        now: Now,
    ) -> SmallVec<[FollowerProgress; 2]> {
        self.min_in_sync = min_in_sync;
        self.proposed &= partition.epoch == self.partition_epoch;
        self.partition_epoch = partition.epoch;
        let mut old = std::mem::take(&mut self.followers);
        for &id in partition.replicas.iter().filter(|&&id| id != me) {
            let mut follower = match old.iter().position(|follower| follower.id == id) {
                Some(position) => old.swap_remove(position),
                None => FollowerProgress::new(id, log, now),
            };
            // The controller would not hand the partition to an eligible replica that has restarted.
            follower.eligible = partition.eligible.contains(&id) && !partition.restarted.contains(&id);
            follower.adding = partition.is_adding(id);
            follower.standing = match follower.standing {
                _ if partition.isr.contains(&id) => Standing::InSync,
                Standing::Joining if self.proposed => Standing::Joining,
                _ => Standing::Out,
            };
            self.followers.push(follower);
        }
        old
    }

    pub fn follower_mut(&mut self, id: BrokerId) -> Option<&mut FollowerProgress> {
        self.followers.iter_mut().find(|follower| follower.id == id)
    }

    /// Whether every offset of the log belongs to a mirror's source.
    pub fn is_copy(&self) -> bool {
        self.mirror.as_ref().is_some_and(|role| role.handover.is_none())
    }

    /// The offset from which the log's producer ids are this cluster's. Those of a mirror's source, or of the
    /// cluster that it was restored from, may be the same.
    pub fn own_start(&self) -> Offset {
        self.mirror.as_ref().and_then(|role| role.handover).map_or(self.imported_until, Handover::own_start)
    }

    /// The size of the committed ISR.
    pub fn in_sync(&self) -> usize {
        1 + self.followers.iter().filter(|follower| follower.standing == Standing::InSync).count()
    }

    pub fn can_commit(&self) -> bool {
        self.in_sync() >= self.min_in_sync
    }

    pub fn assert_invariants(&self, log: &Log) {
        assert!(log.end() >= self.epoch_start, "a leader has truncated its log");
        assert!(log.last_epoch() <= Some(self.epoch), "a leader's log has a batch of a later epoch");
        for follower in &self.followers {
            let sent = follower.link.as_ref().map_or(log.end(), |link| link.next);
            assert!(sent <= log.end(), "follower {} was sent offsets that its leader lacks", follower.id);
            assert!(
                follower.durable <= Some(sent),
                "follower {} counts for offsets that it was not sent",
                follower.id
            );
            assert!(
                follower.standing != Standing::Joining || self.proposed,
                "a follower joins without a proposal"
            );
        }
    }

    /// How far the log is committed, if that is known.
    pub fn committed(&self, log: &Log) -> Option<Offset> {
        let mut counted = self.followers.iter().filter(|follower| follower.standing != Standing::Out);
        let lowest =
            counted.try_fold(log.durable_end(), |lowest, follower| Some(lowest.min(follower.durable?)));
        lowest.filter(|_| self.can_commit())
    }

    /// Whether every follower that could be elected has answered a probe.
    pub fn all_have_answered(&self, probe: u64) -> bool {
        let is_electable =
            |follower: &&FollowerProgress| matches!(follower.standing, Standing::InSync | Standing::Joining);
        self.followers.iter().filter(is_electable).all(|follower| follower.answered >= probe)
    }

    pub fn marks(&self, log: &Log) -> Marks {
        let durable = self.followers.iter().map(|follower| follower.durable.unwrap_or_default());
        let high_watermark = log.high_watermark();
        Marks {
            high_watermark,
            start: log.start(),
            held_by_all: durable.fold(high_watermark, Offset::min),
            probe: self.last_probe,
        }
    }

    /// Where the log starts on whichever in-sync replica could lead next.
    pub fn committed_start(&self, log: &Log) -> Offset {
        let counted = self.followers.iter().filter(|follower| follower.standing != Standing::Out);
        counted.map(|follower| follower.durable_start).fold(log.durable_start(), Offset::min)
    }

    pub fn on_append(&mut self, end: Offset, bytes: usize, now: Now) {
        self.written_bytes += bytes as u64;
        for follower in &mut self.followers {
            if let Some(link) = follower.link.as_mut().filter(|_| follower.adding) {
                link.allowance.earn(bytes);
            }
            follower.behind.get_or_insert(Behind { target: end, since: now.uptime });
        }
    }

    /// Decides whether the ISR should change, and if so counts the change as proposed.
    pub fn review(&mut self, log: &Log, around: &Surroundings<'_>, now: Now) -> Option<Kind> {
        let is_needed = !self.can_commit();
        for follower in self.followers.iter_mut().filter(|follower| follower.standing == Standing::Closing) {
            let slow = follower.behind.is_some_and(|behind| now.since(behind.since) > 2 * CLOSING_LAG);
            if slow || follower.joining_epoch(around.image, is_needed).is_none() {
                follower.standing = Standing::Out;
            }
        }
        if self.proposed {
            return None;
        }
        let change = self.change_isr(log, around).or_else(|| self.hand_over(around));
        self.proposed = change.is_some();
        change
    }

    fn change_isr(&mut self, log: &Log, around: &Surroundings<'_>) -> Option<Kind> {
        let (required, is_needed) = (log.high_watermark().max(self.epoch_start), !self.can_commit());
        let since = self.since;
        // On an idle partition nobody falls behind, and a follower that is cut off would hold up every probe.
        let leaves = |follower: &FollowerProgress| {
            follower.standing == Standing::InSync
                && (follower.behind.is_some_and(|behind| around.is_overdue(behind.since))
                    || follower.link.is_none() && around.is_silent(follower.id, since))
        };
        let joins = |follower: &FollowerProgress| {
            let caught_up = follower.standing != Standing::InSync
                && follower.durable >= Some(required)
                && !follower.behind.is_some_and(|behind| around.is_overdue(behind.since));
            caught_up.then(|| follower.joining_epoch(around.image, is_needed)).flatten()
        };
        if !self.followers.iter().any(|follower| leaves(follower) || joins(follower).is_some()) {
            return None;
        }
        let mut members = vec![IsrMember { broker_id: around.me.0, broker_epoch: None }];
        for follower in &mut self.followers {
            if let Some(epoch) = joins(follower) {
                follower.standing = Standing::Joining;
                members.push(IsrMember { broker_id: follower.id.0, broker_epoch: Some(epoch.0) });
            } else if follower.standing == Standing::InSync && !leaves(follower) {
                members.push(IsrMember { broker_id: follower.id.0, broker_epoch: None });
            }
        }
        Some(Kind::Isr(ProposedIsr { members }))
    }

    /// A leader that the controller can hear and its followers cannot would hold the partition for ever.
    fn hand_over(&self, around: &Surroundings<'_>) -> Option<Kind> {
        let out_of_reach = |follower: &FollowerProgress| {
            follower.eligible
                && around.is_silent(follower.id, self.since)
                && around.image.is_active(follower.id)
        };
        (!self.can_commit() && self.followers.iter().any(out_of_reach)).then_some(Kind::HandOver(true))
    }

    /// Whether only an event, and not the passing of time, could lead to a change.
    pub fn is_settled(&self, has_stream: impl Fn(BrokerId) -> bool) -> bool {
        self.waiters.is_empty()
            && self.followers.iter().all(|follower| match follower.standing {
                Standing::InSync => follower.behind.is_none() && (self.proposed || has_stream(follower.id)),
                Standing::Joining | Standing::Closing => false,
                Standing::Out => follower.link.is_none() && !follower.eligible,
            })
    }
}

impl Surroundings<'_> {
    fn is_overdue(&self, since: Duration) -> bool {
        self.overdue_before.is_some_and(|limit| since < limit)
    }

    /// Whether a follower has shown no sign of life for `replica_lag`, within a leadership that began at `since`.
    fn is_silent(&self, follower: BrokerId, since: Duration) -> bool {
        self.is_overdue((self.heard)(follower).max(since))
    }
}

impl FollowerProgress {
    fn new(id: BrokerId, log: &Log, now: Now) -> Self {
        let behind =
            (log.high_watermark() < log.end()).then_some(Behind { target: log.end(), since: now.uptime });
        Self {
            id,
            link: None,
            standing: Standing::Out,
            eligible: false,
            adding: false,
            durable: None,
            durable_start: Offset(0),
            behind,
            answered: 0,
            copies_this_log: false,
            has_readers: false,
        }
    }

    pub fn on_progress(&mut self, held: Range<Offset>, log: &Log, image: &Image, now: Now) {
        let durable = held.end;
        (self.durable_start, self.durable) = (held.start, Some(durable));
        if self.behind.is_some_and(|behind| durable < behind.target) {
            return;
        }
        let close = self.behind.is_some_and(|behind| now.since(behind.since) <= CLOSING_LAG);
        if close && self.standing == Standing::Out && self.joining_epoch(image, false).is_some() {
            self.standing = Standing::Closing;
        }
        self.behind = (durable < log.end()).then_some(Behind { target: log.end(), since: now.uptime });
    }

    /// Compaction has removed tombstones or markers below `until`. A pass that began before this follower started
    /// afresh may remove some that it has yet to copy.
    pub fn on_removal(&mut self, until: Offset) {
        self.copies_this_log &= self.durable >= Some(until);
        if let Some(link) = self.link.as_mut().filter(|link| link.next < until) {
            link.tombstones_removed_until = Offset(0);
        }
    }

    /// Whether the controller would elect this follower on its own word, so that it holds every committed record.
    pub fn is_electable(&self) -> bool {
        self.standing == Standing::InSync || self.eligible
    }

    /// Whether it is in sync, is connected, and has `offset`.
    pub fn can_serve(&self, offset: Offset) -> bool {
        self.standing == Standing::InSync
            && self.link.is_some()
            && self.durable.is_some_and(|durable| (self.durable_start..=durable).contains(&offset))
    }

    /// Only a new replica that no write waits for is held to the throttle.
    pub fn is_throttled(&self, can_commit: bool) -> bool {
        self.adding && self.standing == Standing::Out && can_commit
    }

    /// Forgets the follower's progress, because the follower is about to report again or to truncate.
    pub fn reset(&mut self) {
        (self.link, self.durable) = (None, None);
    }

    /// The broker epoch with which the follower may join the ISR: that of its stream, if it is still current. A
    /// broker with an ailment joins only if it `is_needed` to commit.
    fn joining_epoch(&self, image: &Image, is_needed: bool) -> Option<BrokerEpoch> {
        let epoch = self.link.as_ref()?.broker_epoch;
        let is_fit = if is_needed { image.is_active(self.id) } else { image.is_healthy(self.id) };
        (is_fit && image.broker(self.id)?.epoch == epoch).then_some(epoch)
    }
}
