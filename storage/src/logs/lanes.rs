//! Hands out each lane's next job, and routes a finished job to the parts that it concerns.

use raftline_proto::{Now, PartitionId};

use super::Logs;
use super::checkpoint::{Checkpoint, Checkpointed};
use super::job::{Done, Job, Lane, Outcome, Work};
use super::journal::{Change, Op};
use super::state::{Log, Unsynced};
use crate::Error;

impl Logs {
    /// To be called every 100 ms or so.
    pub fn tick(&mut self, now: Now) {
        self.journal.tick();
        self.upkeep.tick(&mut self.table, &self.options, now);
        self.scrub.tick(&self.table, &self.options, now);
        self.schedule.tick(&self.table, &self.options, now);
    }

    /// Has the journal written and synced once more, so that the owner can time it.
    pub fn exercise_disk(&mut self) {
        self.journal.prompt();
    }

    /// Makes a checkpoint the next job of its lane.
    pub fn checkpoint_now(&mut self) {
        self.schedule.checkpoint_now();
    }

    /// Whether [`take_job`](Self::take_job) would return one. False while the lane's last job is unfinished.
    pub fn has_job(&self, lane: Lane) -> bool {
        let has_work = match lane {
            Lane::Journal => self.journal.is_due(),
            Lane::Write => self.schedule.has_writes(&self.table, &self.options),
            Lane::Sync => self.schedule.has_syncs(),
            Lane::Checkpoint => self.schedule.has_checkpoint(&self.journal, &self.options),
            Lane::Upkeep => self.upkeep.is_due() || self.journal.wants_spare(),
            Lane::Compaction => self.compactions.is_due(),
            Lane::Scrub => self.scrub.is_due(),
        };
        has_work && self.schedule.is_free(lane)
    }

    pub fn take_job(&mut self, lane: Lane) -> Option<Job> {
        self.has_job(lane).then(|| self.begin(lane, false))
    }

    /// Returns the logs whose durable end, durable start or damage changed.
    pub fn finish(&mut self, done: Done, now: Now) -> Vec<PartitionId> {
        self.schedule.set_busy(done.lane, false);
        let mut logs = match done.outcome {
            Outcome::Journaled { sequence, logs } => {
                self.schedule.on_journaled(sequence);
                logs
            }
            Outcome::Written(logs) => {
                logs.iter().for_each(|&(id, sequence)| self.on_written(id, sequence, now));
                logs.into_iter().map(|(id, _)| id).collect()
            }
            Outcome::Synced(files) => {
                files.into_iter().for_each(|file| self.on_synced(file));
                Vec::new()
            }
            Outcome::Checkpointed(done) => self.on_checkpoint(done, now),
            Outcome::Compacted(passed) => {
                let changed = passed
                    .and_then(|it| self.compactions.on_passed(&mut self.table, &mut self.upkeep, it, now));
                let Some((id, damage)) = changed else { return Vec::new() };
                damage.into_iter().for_each(|damage| self.mark_damaged(id, damage));
                return vec![id];
            }
            Outcome::Scrubbed(read) => {
                let Some((id, damage)) = read.and_then(|read| self.scrub.on_read(read)) else {
                    return Vec::new();
                };
                self.mark_damaged(id, damage);
                return vec![id];
            }
            Outcome::Upkeep(done) => {
                self.upkeep.on_done(&mut self.table, &mut self.journal, done);
                Vec::new()
            }
        };
        let journaled = self.schedule.journaled();
        logs.retain(|&id| self.table.update(id, |log| log.settle(journaled)) == Some(true));
        self.upkeep.trim_tails(&mut self.table, &self.options, now);
        logs
    }

    /// Blocks until everything is durable, and marks the stop as clean. No job may be running, and none
    /// is given out afterwards.
    pub fn close(&mut self, now: Now) -> Result<(), Error> {
        if !self.schedule.close() {
            return Err(Error::Refused {
                path: self.disk.root.clone(),
                why: "a job is running or has failed".into(),
            });
        }
        self.checkpoint_here(true, now)
    }

    /// Runs a checkpoint, and removes the files that it frees, on the caller's thread.
    pub(super) fn checkpoint_here(&mut self, clean: bool, now: Now) -> Result<(), Error> {
        for lane in [Lane::Checkpoint, Lane::Upkeep] {
            let done = self.begin(lane, clean).run()?;
            self.finish(done, now);
        }
        Ok(())
    }

    /// `clean` marks a checkpoint as the last of this run.
    fn begin(&mut self, lane: Lane, clean: bool) -> Job {
        let Logs { table, journal, options, schedule, .. } = self;
        let work = match lane {
            Lane::Journal => self.take_round(),
            Lane::Write => Work::Write(schedule.take_writes(table, options)),
            Lane::Sync => Work::Sync(schedule.take_syncs(table, options)),
            Lane::Checkpoint => {
                let (sequence, last_serial, allows_cuts) =
                    (self.sequence, self.last_serial, self.allows_cuts);
                let checkpoint =
                    Checkpoint { sequence, last_serial, clean, allows_cuts, ..Checkpoint::default() };
                Work::Checkpoint(schedule.take_checkpoint(table, journal, checkpoint))
            }
            Lane::Upkeep => Work::Upkeep(self.upkeep.take_job(table, journal, options)),
            Lane::Compaction => Work::Compaction(
                self.compactions.take_pass(table, options, &mut self.last_serial).map(Box::new),
            ),
            Lane::Scrub => Work::Scrub(self.scrub.take_read(&self.disk, table)),
        };
        self.schedule.set_busy(lane, true);
        Job { disk: self.disk.clone(), lane, work }
    }

    fn take_round(&mut self) -> Work {
        let mut logs = Vec::new();
        let round = self.journal.take_round(|op| {
            if logs.last() != Some(&op.partition) {
                logs.push(op.partition);
            }
            let leave = |log: &mut Log| log.pipeline.as_mut().is_some_and(|p| p.leave_to_sync(op.sequence));
            !matches!(op.change, Change::Append(_)) || self.table.update(op.partition, leave) != Some(true)
        });
        Work::Journal { round, sequence: self.sequence, logs }
    }

    fn on_written(&mut self, id: PartitionId, sequence: u64, now: Now) {
        if self.schedule.on_written(&mut self.table, &self.options, id, sequence) {
            self.upkeep.on_written(id, sequence, now);
        }
    }

    fn on_synced(&mut self, Unsynced { file, sequence, size }: Unsynced) {
        let partition = file.partition;
        self.sequence += 1;
        self.note_sync(partition, sequence, self.sequence);
        let change = Change::Synced { serial: file.serial, size };
        self.journal.push(Op { sequence: self.sequence, partition, segment_size: 0, change });
    }

    fn note_sync(&mut self, id: PartitionId, sequence: u64, note: u64) {
        self.table.update(id, |log| log.pipeline.as_mut().map(|pipeline| pipeline.on_synced(sequence, note)));
    }

    fn on_checkpoint(
        &mut self,
        Checkpointed { sequence, journal, logs }: Checkpointed,
        now: Now,
    ) -> Vec<PartitionId> {
        self.journal.on_checkpoint(journal);
        self.upkeep.on_freed(self.schedule.on_checkpoint(sequence));
        for &id in &logs {
            self.on_written(id, sequence, now);
            self.note_sync(id, sequence, sequence);
        }
        logs
    }
}
