//! Compaction: keeps the last record of each key, at its original offset.
//!
//! A pass reads sealed, committed segments and writes new ones, which then take their place in memory.
//! The next checkpoint makes the swap durable and frees the old files; a crash before it undoes the
//! whole pass. So the journal knows nothing of compaction.
//!
//! Some batches stay even when they lose all their records, since a replica that copies the log learns
//! from them: the first of each leader epoch, each producer's latest, and the last of each segment.
//!
//! A pass ends before the first transaction that is still undecided. It drops the records of aborted ones.
//! A marker whose records are all gone is treated as a tombstone, since a replica may still have those.

mod keys;
mod pass;
mod sort;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use raftline_proto::{Now, Offset, PartitionId};

use self::pass::Input;
pub(super) use self::pass::{Pass, Passed};
use super::capture::live_writes;
use super::disk::{Fate, Garbage};
use super::filing::Filing;
use super::options::{Options, after};
use super::read::Extent;
use super::state::compaction_progress::CompactionProgress;
use super::state::{Damage, Log, Segment};
use super::table::Table;

/// A log with this many aborted transactions in memory is compacted whatever its dirty ratio.
const MANY_ABORTED: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compaction {
    /// How long a tombstone stays after the pass that first saw it.
    pub delete_retention: Duration,
    /// A segment is left alone until its newest record is this old.
    pub min_lag: Duration,
    /// A segment whose first record is this old is compacted whatever the dirty ratio.
    pub max_lag: Option<Duration>,
    /// The share of the bytes that must be new to compaction before a pass is worth it.
    pub min_dirty_ratio: f64,
    pub segment_bytes: u64,
    pub segment_age: Duration,
    /// Every replica holds the offsets below this, so only there may tombstones go.
    pub tombstones_until: Offset,
    /// The topic has retention by age too, which takes whole segments. Records are then merged only with
    /// those from within `segment_age`, or they would never expire.
    pub expires_by_age: bool,
}

impl Compaction {
    /// Whether the open segment must be sealed, so that a pass can read it.
    pub(super) fn seals(&self, open: &Segment, now: Now) -> bool {
        after(open.created_ms, self.segment_age) <= now.unix_ms || self.is_overdue(open, now)
    }

    /// Tombstones below this offset may go.
    fn tombstone_horizon(&self, progress: &CompactionProgress, now: Now) -> Offset {
        progress.seen_until(self.delete_retention, now).min(self.tombstones_until)
    }

    fn is_overdue(&self, segment: &Segment, now: Now) -> bool {
        // A time that lies ahead does not put it off.
        self.max_lag.is_some_and(|lag| after(segment.oldest_ms().min(segment.created_ms), lag) <= now.unix_ms)
    }
}

/// The logs that wait for a pass, in the order in which they became due.
#[derive(Debug, Default)]
pub(super) struct Queue {
    order: VecDeque<PartitionId>,
    requests: BTreeMap<PartitionId, (Compaction, Now)>,
    /// These wait for a [`Filing`], which must not run beside a pass either.
    filings: BTreeSet<PartitionId>,
    removals: BTreeMap<PartitionId, Offset>,
    stopped: Arc<AtomicBool>,
}

impl Log {
    /// Compaction has removed tombstones below this offset, here or on the replica that this log was
    /// copied from. A follower may have missed one if both its end and its own value are below its
    /// leader's. It must then start afresh, and [inherit](crate::LogShard::inherit_tombstones_removed_until) the value.
    pub fn tombstones_removed_until(&self) -> Offset {
        Offset(self.compaction.as_ref().map_or(0, |progress| progress.tombstones_removed_until))
    }

    /// Below this offset no key occurs twice.
    pub fn compacted_until(&self) -> Offset {
        self.compaction.as_ref().map_or(Offset(0), |progress| progress.clean_until())
    }

    pub(crate) fn note_tombstones_removed(&mut self, until: Offset) {
        let progress = self.compaction.get_or_insert_default();
        progress.tombstones_removed_until = progress.tombstones_removed_until.max(until.0);
    }

    /// The segments that a pass would read, if one is due.
    fn due_for_compaction(&self, policy: &Compaction, now: Now) -> Option<&[Segment]> {
        let stable = self.last_stable();
        let is_ready = |segment: &&Segment| {
            let is_old =
                policy.min_lag.is_zero() || after(segment.newest_ms(), policy.min_lag) <= now.unix_ms;
            segment.sealed && segment.end <= stable && is_old
        };
        let ready = &self.segments[..self.segments.iter().take_while(is_ready).count()];
        let ready_until = ready.last().filter(|_| self.damage.is_none())?.end;
        let blank = CompactionProgress::default();
        let progress = self.compaction.as_deref().unwrap_or(&blank);
        let dirty = &ready[ready.partition_point(|segment| segment.end <= progress.clean_until())..];
        let bytes = |segments: &[Segment]| segments.iter().map(|segment| segment.size).sum::<u64>() as f64;
        let is_worth_it = dirty.first().is_some_and(|oldest| {
            let is_overdue = policy.is_overdue(oldest, now) || self.aborted().len() >= MANY_ABORTED;
            is_overdue || progress.is_unfinished || bytes(dirty) >= policy.min_dirty_ratio * bytes(ready)
        });
        let removable_until = policy.tombstone_horizon(progress, now).min(ready_until);
        (is_worth_it || progress.oldest_tombstone.is_some_and(|oldest| oldest < removable_until.0))
            .then_some(ready)
    }
}

impl Queue {
    pub fn is_due(&self) -> bool {
        self.order.len() + self.filings.len() > 0 && !self.stopped.load(Ordering::Relaxed)
    }

    /// Queues a pass over the log if one is due.
    pub fn request(&mut self, id: PartitionId, log: &Log, policy: Compaction, now: Now) {
        if log.due_for_compaction(&policy, now).is_some() && self.requests.insert(id, (policy, now)).is_none()
        {
            self.order.push_back(id);
        }
    }

    pub fn request_filing(&mut self, id: PartitionId) {
        self.filings.insert(id);
    }

    pub fn take_filing(&mut self, table: &Table) -> Option<Filing> {
        std::iter::from_fn(|| self.filings.pop_first()).find_map(|id| Filing::plan(id, table.get(id)?))
    }

    pub fn take_removal(&mut self, id: PartitionId) -> Option<Offset> {
        self.removals.remove(&id)
    }

    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    /// `None` if the next log in the queue is no longer due.
    pub fn take_pass(
        &mut self,
        table: &Table,
        options: &Options,
        take_serials: impl FnOnce(u64) -> u64,
    ) -> Option<Pass> {
        let id = self.order.pop_front()?;
        let (policy, now) = self.requests.remove(&id)?;
        let log = table.get(id)?;
        let ready = log.due_for_compaction(&policy, now)?;
        let progress = log.compaction.as_deref().cloned().unwrap_or_default();
        let input = |segment: &Segment| Input { extent: Extent::whole(segment), segment: segment.clone() };
        Some(Pass {
            id,
            policy,
            writes: live_writes(log).collect(),
            inputs: ready.iter().map(input).collect(),
            start: log.start,
            clean_until: progress.clean_until(),
            tombstone_horizon: policy.tombstone_horizon(&progress, now),
            epochs: log.epochs.clone(),
            aborted: log.aborted(),
            landmarks: log
                .epochs
                .0
                .iter()
                .map(|&(_, start)| start)
                .chain(log.producers.base_offsets())
                .collect(),
            first_serial: take_serials(ready.len() as u64),
            map_bytes: options.compaction_map_bytes,
            disk_reserve: options.disk_reserve,
            stopped: self.stopped.clone(),
        })
    }

    /// Returns the log if the pass has a [removal](Self::take_removal) to report, or has found damage.
    pub fn on_passed(
        &mut self,
        table: &mut Table,
        unused: &mut Vec<Garbage>,
        passed: Passed,
        now: Now,
    ) -> Option<(PartitionId, Option<Damage>)> {
        let Passed { id, inputs, mut created, result } = passed;
        let is_current = !inputs.iter().any(|input| input.extent.is_stale());
        let mut changed = None;
        match result {
            Ok(result) if is_current => {
                let replaced = table.change(id, |log| {
                    let mut replaced = Vec::new();
                    for (range, output) in result.replacements.into_iter().rev() {
                        log.forget_tail_before(log.segments[range.end - 1].end);
                        created
                            .retain(|file| output.as_ref().is_none_or(|new| new.file.serial != file.serial));
                        replaced.extend(log.replace_segments(range, Vec::from_iter(output)));
                    }
                    log.forget_aborted_before(result.summary.until);
                    log.compaction.get_or_insert_default().on_pass(&result.summary, now);
                    replaced
                });
                table.discard(replaced, Fate::Removed);
                if result.summary.tombstones_removed_until > Offset(0) {
                    let until = self.removals.entry(id).or_default();
                    (*until, changed) =
                        (result.summary.tombstones_removed_until.max(*until), Some((id, None)));
                }
            }
            Err(Some(what)) if is_current => changed = Some((id, Some(what))),
            _ => {}
        }
        unused.extend(created.into_iter().map(|file| Garbage { file, fate: Fate::Removed }));
        changed
    }
}
