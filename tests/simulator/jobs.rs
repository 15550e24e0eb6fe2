//! What has become of each record in the share group, and the checks that none is lost or comes again once it is done.
//!
//! Moments are serials of the world, which rise with everything that happens.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use raftline_coordinator::queue::{Ack, Acquired, Doomed, Rules, Verdict};
use raftline_metadata::Topic;
use raftline_proto::batch::Batch;
use raftline_proto::internal::{Death, GroupBackup, StoredQueue, StoredRun};
use raftline_proto::{Now, Offset, PartitionId};
use raftline_replication::Isolation;
use raftline_storage::Aborted;

use crate::audit::latest;
use crate::ledger::contents;
use crate::workers::{QUEUE, is_queued};
use crate::world::World;

#[derive(Default)]
pub struct Jobs {
    books: BTreeMap<PartitionId, Book>,
    last_answer: u64,
}

#[derive(Default)]
struct Book {
    jobs: BTreeMap<u64, Job>,
    letters: BTreeSet<u64>,
    /// The group may have begun here, or been reset to here.
    skipped_until: u64,
    /// The highest start of the log that a leader has seen.
    deleted_until: u64,
    /// When a coordinator last took a reset.
    last_reset: u64,
    /// When each reset that is known to be committed was taken, and when it was answered.
    resets: Vec<(u64, u64)>,
    is_restored: bool,
}

/// Each moment is the last of its kind, or 0.
#[derive(Clone, Copy, Default)]
struct Job {
    /// When a leader took its accept, or wrote its letter.
    done: u64,
    /// When a leader took an accept or a reject that it went on to answer, and when it answered.
    settled: (u64, u64),
    /// When a leader took a requeue, and when one took a requeue that it went on to answer.
    requeue_taken: u64,
    requeued: u64,
    is_stored_dead: bool,
}

fn offsets_with(acks: &[Ack], verdicts: &'static [Verdict]) -> impl Iterator<Item = u64> {
    acks.iter().filter(|ack| verdicts.contains(&ack.verdict)).flat_map(|ack| ack.offsets.clone())
}

fn span(run: &StoredRun) -> Range<u64> {
    run.first..run.first + run.count
}

/// The offsets that are never to be delivered again, by a stored state.
fn settled_in(stored: &StoredQueue) -> impl Iterator<Item = u64> {
    let comes = |offset: &u64| {
        stored.runs.iter().any(|run| span(run).contains(offset) && run.death() == Death::Unspecified)
    };
    (0..stored.head.and_then(|head| head.end).unwrap_or(0)).filter(move |offset| !comes(offset))
}

fn queues_in(backup: &GroupBackup) -> impl Iterator<Item = (PartitionId, &StoredQueue)> {
    let offsets = backup.offsets.iter();
    offsets.filter_map(|one| {
        Some((PartitionId::from_wire(&one.topic_id, one.partition).unwrap(), one.queue.as_ref()?))
    })
}

impl Book {
    /// Whether its accept or reject was answered by `moment`, and nothing may have brought it back.
    fn is_settled(&self, offset: u64, moment: u64) -> bool {
        self.jobs.get(&offset).is_some_and(|&Job { settled: (taken, answered), requeue_taken, .. }| {
            answered <= moment && taken > requeue_taken.max(self.last_reset)
        })
    }

    fn is_done(&self, offset: u64) -> bool {
        let job = self.jobs.get(&offset).copied().unwrap_or_default();
        offset < self.skipped_until || job.done > if offset < self.deleted_until { 0 } else { job.requeued }
    }
}

impl Jobs {
    fn book(&mut self, id: PartitionId) -> &mut Book {
        self.books.entry(id).or_default()
    }

    fn each(&mut self, id: PartitionId, offsets: impl IntoIterator<Item = u64>, note: impl Fn(&mut Job)) {
        let jobs = &mut self.book(id).jobs;
        offsets.into_iter().for_each(|offset| note(jobs.entry(offset).or_default()));
    }

    pub fn last_answer(&self) -> u64 {
        self.last_answer
    }

    pub fn skip_until(&mut self, id: PartitionId, offset: u64) {
        let book = self.book(id);
        book.skipped_until = book.skipped_until.max(offset);
    }

    pub fn on_log_start(&mut self, id: PartitionId, start: u64) {
        let book = self.book(id);
        book.deleted_until = book.deleted_until.max(start);
    }

    pub fn on_taken(&mut self, id: PartitionId, acks: &[Ack], taken: u64) {
        self.each(id, offsets_with(acks, &[Verdict::Accept]), |job| job.done = taken);
    }

    pub fn on_answered(&mut self, id: PartitionId, acks: &[Ack], taken: u64, answered: u64) {
        self.last_answer = answered;
        let offsets = offsets_with(acks, &[Verdict::Accept, Verdict::Reject]);
        self.each(id, offsets, |job| job.settled = job.settled.max((taken, answered)));
    }

    /// The coordinator has said that it has committed these.
    pub fn on_stored(&mut self, id: PartitionId, runs: &[StoredRun]) {
        let dead = runs.iter().filter(|run| run.death() != Death::Unspecified);
        self.each(id, dead.flat_map(span), |job| job.is_stored_dead = true);
    }

    pub fn check_doomed(&mut self, id: PartitionId, doomed: &[Doomed]) {
        let offsets = doomed.iter().flat_map(|one| one.offsets.clone());
        self.each(id, offsets, |job| {
            assert!(job.is_stored_dead, "a record of {id} gets a letter, and is not stored as dead")
        });
    }

    pub fn on_letters(&mut self, id: PartitionId, doomed: &[Doomed], written: u64) {
        let offsets = doomed.iter().flat_map(|one| one.offsets.clone());
        self.book(id).letters.extend(offsets.clone());
        self.each(id, offsets, |job| job.done = written);
    }

    pub fn last_letters(&mut self, id: PartitionId) -> impl Iterator<Item = u64> {
        self.book(id).letters.iter().rev().copied()
    }

    pub fn on_requeue_taken(&mut self, id: PartitionId, offsets: &[u64], taken: u64) {
        self.each(id, offsets.iter().copied(), |job| job.requeue_taken = taken);
    }

    pub fn on_requeued(&mut self, id: PartitionId, offsets: &[u64], taken: u64) {
        self.book(id).letters.retain(|offset| !offsets.contains(offset));
        self.each(id, offsets.iter().copied(), |job| job.requeued = job.requeued.max(taken));
    }

    pub fn on_reset_taken(&mut self, id: PartitionId, offset: u64, taken: u64) {
        self.skip_until(id, offset);
        self.book(id).last_reset = taken;
    }

    pub fn on_reset(&mut self, id: PartitionId, taken: u64, answered: u64) {
        self.book(id).resets.push((taken, answered));
    }

    pub fn check_offered(&mut self, id: PartitionId, offset: u64, began: u64) {
        let is_settled = self.book(id).is_settled(offset, began);
        assert!(!is_settled, "offset {offset} of {id} comes again after its accept or reject");
    }

    /// For a request that `began` at a leader whose state is from `opened`, of a worker that was `born` then.
    pub fn check_given(
        &mut self,
        id: PartitionId,
        acquired: &[Acquired],
        began: u64,
        born: u64,
        opened: u64,
    ) {
        for offset in acquired.iter().flat_map(|one| one.offsets.clone()) {
            self.check_offered(id, offset, began);
        }
        let is_stale =
            self.book(id).resets.iter().any(|(taken, answered)| opened < *taken && *answered < born);
        assert!(
            acquired.is_empty() || !is_stale,
            "a new worker gets records of {id} as if there had been no reset"
        );
    }

    /// A recovery point has every accept and reject that was answered when its round `began`. No queue in it is past
    /// its partition's end, or the records that follow a restore would be skipped.
    pub fn check_point(&self, backups: &[GroupBackup], began: u64, ends: &BTreeMap<PartitionId, Offset>) {
        let queues = BTreeMap::from_iter(backups.iter().flat_map(queues_in));
        for (id, book, end) in ends.iter().filter_map(|(id, end)| Some((id, self.books.get(id)?, end))) {
            let settled =
                BTreeSet::from_iter(queues.get(id).into_iter().flat_map(|stored| settled_in(stored)));
            let lost =
                book.jobs.keys().find(|offset| book.is_settled(**offset, began) && !settled.contains(offset));
            assert_eq!(lost, None, "a recovery point lacks an acknowledgement in {id}");
            assert!(settled.last() < Some(&end.0), "the queue in {id} is ahead of its recovery point");
        }
    }

    /// What the recovery point has as finished counts as answered in the restored topic.
    pub fn on_restore(&mut self, backup: &GroupBackup, moment: u64) {
        for (id, stored) in queues_in(backup) {
            if !std::mem::replace(&mut self.book(id).is_restored, true) {
                self.each(id, settled_in(stored), |job| (job.done, job.settled) = (moment, (moment, moment)));
            }
        }
    }
}

/// Until when one opening must keep each record from the workers, and the worker that it is kept for.
#[derive(Default)]
pub struct Locks(BTreeMap<u64, (Duration, Option<Arc<str>>)>);

impl Locks {
    pub fn on_acquired(&mut self, worker: &Arc<str>, acquired: &[Acquired], rules: &Rules, now: Now) {
        for Acquired { offsets, deliveries } in acquired {
            assert!(*deliveries <= rules.delivery_limit, "{offsets:?} are delivered {deliveries} times");
            for offset in offsets.clone() {
                match self.0.insert(offset, (now.uptime + rules.lock, Some(worker.clone()))) {
                    Some((until, _)) if until <= now.uptime => {}
                    Some((_, Some(other))) => {
                        panic!("workers {other} and {worker} both hold offset {offset}")
                    }
                    Some((_, None)) => panic!("offset {offset} comes again before its back-off has ended"),
                    None => {}
                }
            }
        }
    }

    pub fn on_acknowledged(&mut self, worker: &Arc<str>, acks: &[Ack], rules: &Rules, now: Now) {
        for (offset, verdict) in acks.iter().flat_map(|ack| ack.offsets.clone().map(|at| (at, ack.verdict))) {
            let (until, holder) = self.0.remove(&offset).unwrap_or_default();
            let holds = now.uptime < until && holder.as_ref() == Some(worker);
            assert!(holds, "worker {worker} acknowledges offset {offset}, which it does not hold");
            self.0.extend(match verdict {
                Verdict::Renew => Some((offset, (now.uptime + rules.lock, holder))),
                Verdict::Release(delay) => {
                    Some((offset, (now.uptime + delay.unwrap_or(rules.backoff), None)))
                }
                _ => None,
            });
        }
    }

    pub fn on_dismissed(&mut self, worker: &str) {
        self.0.retain(|_, (_, holder)| holder.as_deref() != Some(worker));
    }

    /// A record that was released at its last delivery is dead, and has no back-off.
    pub fn on_requeued(&mut self, offsets: &[u64]) {
        self.0.retain(|offset, (_, holder)| holder.is_some() || !offsets.contains(offset));
    }
}

impl World {
    /// Each offset that a worker gets has a record, which under `read_committed` has been committed.
    pub fn check_records(&mut self, acquired: &[Acquired], batches: &[Batch]) {
        let given = Vec::from_iter(
            contents(batches).filter(|(offset, _)| Acquired::find(acquired, offset.0).is_some()),
        );
        let offsets = acquired.iter().flat_map(|one| one.offsets.clone());
        assert!(
            offsets.eq(given.iter().map(|(offset, _)| offset.0)),
            "a worker gets an offset with no record"
        );
        let fates = &mut self.transactors.fates;
        for (_, content) in given.iter().filter(|_| self.queues.rules.isolation == Isolation::Committed) {
            if let Some((transaction, _)) = fates.transaction_of(content) {
                fates.decide(transaction, true, "a worker");
            }
        }
    }

    fn stored_queues(&mut self) -> Option<BTreeMap<PartitionId, StoredQueue>> {
        let (_, offsets) = self.quorum.image.partition(self.offsets_partition()?)?;
        let coordinator = self.current_run(offsets.leader?)?;
        Some(self.group_core(coordinator)?.survey_queues(QUEUE).ok()?.queues)
    }

    /// Says which partition the workers have yet to finish.
    pub fn await_workers(&mut self) -> Result<(), String> {
        let (queues, image) = (self.stored_queues().unwrap_or_default(), self.quorum.image.clone());
        self.queues.is_drained = false;
        for (id, partition) in
            image.topics().filter(|topic| is_queued(topic)).flat_map(Topic::partitions_with_ids)
        {
            let leader =
                partition.leader.and_then(|leader| self.current_run(leader)).ok_or("a broker is down")?;
            let (end, stored) = (self.core(leader, id).logs().get(id).end(), queues.get(&id));
            if !stored.is_some_and(|it| it.runs.is_empty() && it.head.unwrap_or_default().end == Some(end.0))
            {
                return Err(format!(
                    "the workers have not reached {end} in {}: {stored:?}",
                    image.partition_name(id)
                ));
            }
        }
        self.queues.is_drained = true;
        Ok(())
    }

    /// Once the workers have finished. `batches` are all that a replica holds.
    pub fn audit_queue(&mut self, topic: &Topic, id: PartitionId, batches: &[Batch], aborted: &Aborted) {
        let head = self.stored_queues().unwrap()[&id].head.unwrap();
        let (rules, book) = (self.queues.rules, self.queues.jobs.book(id));
        let reads_all = rules.isolation == Isolation::Uncommitted;
        // Without a dead-letter topic, a death is only counted.
        let dead = if rules.has_dead_letters { 0 } else { head.dead };
        // Another replica may have been compacted further, so only a key's last value must have been delivered.
        let takes_aborted = reads_all && !topic.settings.compacts;
        let counting = batches.iter().filter(|batch| takes_aborted || aborted.of(batch.header()).is_none());
        let mut kept = Vec::from_iter(counting.flat_map(|batch| contents(std::slice::from_ref(batch))));
        if topic.settings.compacts {
            let last = latest(kept.iter().copied());
            kept.retain(|(_, content)| last.get(&content.key) == Some(content));
        }
        let kept =
            kept.into_iter().map(|(offset, _)| offset.0).filter(|offset| *offset >= book.deleted_until);
        let lost = Vec::from_iter(kept.filter(|offset| !book.is_done(*offset)));
        assert!(lost.len() as u64 <= dead, "offsets {lost:?} of {id} are neither accepted nor dead-lettered");

        let deleted = self.ledger.account(id).records.range(..Offset(book.deleted_until));
        let deleted = deleted.filter(|(offset, content)| {
            reads_all
                || (self.transactors.fates.counts(content) == Some(true)
                    && !self.archive.backups.restore_aborts(id, **offset))
        });
        let missed =
            deleted.filter(|(offset, _)| !topic.settings.compacts && !book.is_done(offset.0)).count();
        assert!(
            (lost.len() + missed) as u64 <= dead + head.expired,
            "{missed} records of {id} were deleted before they were done, and {} count as expired",
            head.expired
        );
    }
}
