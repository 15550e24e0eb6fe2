//! A shard's dealings with the disk: it hands out its jobs, reports to the store, and takes in what either has done.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use raftline_proto::{Now, PartitionId};

use super::LogShard;
use crate::logs::job::{Done, Job, Lane, Outcome, Work};
use crate::logs::journal::Change;
use crate::logs::state::Unsynced;

/// These bound the time for which catching up holds the shard's lock. A batch that a checkpoint has written is freed.
const LOGS_PER_STEP: usize = 64;
const BATCHES_PER_STEP: usize = 1024;

impl LogShard {
    /// Tells the store what has changed. Nothing becomes durable until then, so the owner must call this before it
    /// gives up the shard's lock.
    pub fn report(&mut self) {
        self.report_with(self.compactions.is_due() || self.running.contains(&Lane::Compaction));
    }

    /// To be called every 100 ms or so. Returns whether it should be called again at once.
    pub fn tick(&mut self, now: Now) -> bool {
        self.scrub.tick(&self.table, &self.store.options, now);
        self.trim_tails(now) | self.expiry.run(&mut self.table, now)
    }

    /// Takes in some of what the store has made durable, and adds the logs whose durable end or start has moved to
    /// `moved`. Returns whether there is more.
    pub fn catch_up(&mut self, moved: &mut Vec<PartitionId>, now: Now) -> bool {
        let checkpointed = self.store.published.checkpointed.load(Acquire);
        let journaled = self.journaled();
        let mut batches = 0;
        for _ in 0..LOGS_PER_STEP {
            if batches >= BATCHES_PER_STEP {
                break;
            }
            let id = if let Some(id) = self.outbox.pop_journaled(journaled) {
                id
            } else if let Some((sequence, logs)) = self.in_checkpoints.front_mut()
                && *sequence <= checkpointed
            {
                let Some((sequence, id)) = Some(*sequence).zip(logs.pop()) else {
                    self.in_checkpoints.pop_front();
                    continue;
                };
                batches += self.get(id).pipeline.as_ref().map_or(0, |pipeline| pipeline.unwritten.len());
                self.on_written(id, sequence, now);
                self.note_sync(id, sequence, sequence);
                id
            } else {
                return self.trim_tails(now);
            };
            moved.extend(self.settle(id, journaled).then_some(id));
        }
        true
    }

    /// Whether [`take_job`](Self::take_job) would return one.
    pub fn has_job(&self, lane: Lane) -> bool {
        let (options, is_free) = (&self.store.options, || !self.running.contains(&lane));
        match lane {
            Lane::Write => self.schedule.has_writes(&self.table, options) && is_free(),
            Lane::Sync => self.schedule.has_syncs(options),
            Lane::Capture => self.is_capturing && is_free(),
            Lane::Compaction => {
                self.compactions.is_due()
                    && self.store.published.compacts.load(Acquire) == self.index
                    && is_free()
            }
            Lane::Scrub => self.scrub.is_due(&self.store.scrub_allowance) && is_free(),
            Lane::Journal | Lane::Checkpoint | Lane::Upkeep => false,
        }
    }

    /// For one of [`Lane::OF_SHARD`].
    pub fn take_job(&mut self, lane: Lane) -> Option<Job> {
        if !self.has_job(lane) {
            return None;
        }
        let LogShard { table, store, schedule, .. } = self;
        let options = &store.options;
        let work = match lane {
            Lane::Write => Work::Write(schedule.take_writes(table, options)),
            Lane::Sync => Work::Sync(schedule.take_sync(table, options)),
            Lane::Capture => {
                let (capture, is_last) = table.take_capture(options.capture_items);
                self.is_capturing = !is_last;
                Work::Capture { capture, is_last }
            }
            Lane::Compaction if let Some(filing) = self.compactions.take_filing(table) => {
                Work::Filing(filing.into())
            }
            Lane::Compaction => Work::Compaction(
                self.compactions.take_pass(table, options, |count| store.take_serials(count)).map(Box::new),
            ),
            Lane::Scrub => {
                Work::Scrub(self.scrub.take_read(&store.disk, table, &store.scrub_allowance, options))
            }
            Lane::Journal | Lane::Checkpoint | Lane::Upkeep => return None,
        };
        self.running.push(lane);
        Some(Job { disk: self.store.disk.clone(), lane, work })
    }

    /// Returns the logs whose durable end, durable start or damage changed.
    pub fn finish(&mut self, Done { lane, outcome }: Done, now: Now) -> Vec<PartitionId> {
        self.running
            .swap_remove(self.running.iter().position(|one| *one == lane).expect("the job is this shard's"));
        let mut logs = Vec::new();
        match outcome {
            Outcome::Written(written) => {
                written.iter().for_each(|&(id, sequence)| self.on_written(id, sequence, now));
                logs.extend(written.iter().map(|(id, _)| id));
            }
            Outcome::Synced(synced) => logs.extend(synced.map(|(id, files)| self.on_synced(id, files, now))),
            Outcome::Captured { part, is_last } => self.store.on_part(self.index, part, is_last),
            Outcome::Compacted(passed) => {
                let changed = passed.and_then(|it| {
                    self.compactions.on_passed(&mut self.table, self.outbox.garbage(), it, now)
                });
                // To the end of the line, so that every shard gets its turn.
                self.report_with(false);
                let Some((id, damage)) = changed else { return Vec::new() };
                damage.into_iter().for_each(|damage| self.mark_damaged(id, damage));
                return vec![id];
            }
            Outcome::Filed(filing) => {
                filing.into_iter().for_each(|filing| filing.finish(&mut self.table));
                self.report_with(false);
            }
            Outcome::Scrubbed(read) => {
                let found = read.and_then(|read| self.scrub.on_read(read, &self.store.scrub_allowance));
                let Some((id, damage)) = found else { return Vec::new() };
                self.mark_damaged(id, damage);
                return vec![id];
            }
            Outcome::Journaled(_) | Outcome::Checkpointed | Outcome::Upkeep(_) => {
                unreachable!("the job of the store is finished there")
            }
        }
        let journaled = self.journaled();
        logs.retain(|&id| self.settle(id, journaled));
        self.trim_tails(now);
        logs
    }

    pub(in crate::logs) fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    fn report_with(&mut self, compacts: bool) {
        // The report may itself begin a checkpoint, so the cut is looked for on both sides of it.
        loop {
            self.make_cut();
            let Some(report) = self.outbox.take_report(&self.table, compacts) else { return };
            self.store.report(self.index, report);
        }
    }

    fn make_cut(&mut self) {
        let cut = self.store.published.cut.load(Acquire);
        if cut > self.cut {
            self.table.may_omit_producers = self.store.published.is_version_2.load(Relaxed);
            let (logs, frees) = self.table.cut();
            self.outbox.on_cut(cut);
            self.in_checkpoints.push_back((cut, logs));
            (self.cut, self.is_capturing) = (cut, true);
            self.store.on_cut(frees);
        }
    }

    /// The changes up to this one are in the synced journal or a checkpoint, if they need to be.
    fn journaled(&self) -> u64 {
        let published = &self.store.published;
        published.journaled[self.index].load(Acquire).max(published.checkpointed.load(Acquire))
    }

    fn settle(&mut self, id: PartitionId, journaled: u64) -> bool {
        self.table.update(id, |log| log.settle(journaled)) == Some(true)
    }

    /// A shard may use what the others leave of the memory for written batches, and always its even share.
    fn trim_tails(&mut self, now: Now) -> bool {
        let options = &self.store.options;
        let of_all = self.store.published.cached_bytes.load(Relaxed);
        let left = options.tail_bytes.saturating_sub(of_all.saturating_sub(self.outbox.reported_cache()));
        self.tails.trim(&mut self.table, left.max(options.tail_bytes / options.shards as u64), now)
    }

    fn on_written(&mut self, id: PartitionId, sequence: u64, now: Now) {
        self.table.update(id, |log| {
            if let Some(pipeline) = &mut log.pipeline {
                pipeline.on_written(sequence);
                // Nobody reads a follower's copy.
                match pipeline.tail.back().is_some_and(|last| last.file.is_copy.load(Relaxed)) {
                    true => log.forget_written(sequence),
                    false => self.tails.on_written(id, sequence, now),
                }
            }
            self.schedule.review(id, log, &self.store.options);
        });
    }

    fn on_synced(&mut self, id: PartitionId, files: Vec<Unsynced>, now: Now) -> PartitionId {
        let last = files.last().map_or(0, |last| last.sequence);
        self.on_written(id, last, now);
        for Unsynced { file, sequence, size } in files {
            let note = self.outbox.journal(id, 0, &Change::Synced { serial: file.serial, size });
            self.note_sync(id, sequence, note);
        }
        self.schedule.on_synced(id);
        self.table.get(id).into_iter().for_each(|log| self.schedule.review(id, log, &self.store.options));
        id
    }

    fn note_sync(&mut self, id: PartitionId, sequence: u64, note: u64) {
        self.table.update(id, |log| log.pipeline.as_mut().map(|pipeline| pipeline.on_synced(sequence, note)));
    }
}
