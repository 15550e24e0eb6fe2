//! What the shards of one disk share: the journal, the checkpoints and the free space.
//!
//! It has a lock of its own, which is taken after a shard's and held only to queue or dequeue something. A shard
//! [reports](Store::report) once for each turn under its own lock. What the shards need to know in return is published
//! in atomics, which they read with no lock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use raftline_proto::shards::SharedShardSet;
use raftline_proto::{Now, SegmentedBuf, ShardSet};

use super::capture::Part;
use super::checkpointer::{Changes, Checkpointer};
use super::disk::{Disk, Garbage};
use super::job::{Done, Job, Lane, Outcome, Work};
use super::journal::Journal;
use super::options::Options;
use super::scrub::Allowance;
use super::state::Usage;
use super::upkeep::{DiskUsage, Upkeep};

#[derive(Debug)]
pub struct Store {
    pub(super) options: Options,
    pub(super) disk: Arc<Disk>,
    pub(super) scrub_allowance: Allowance,
    pub(super) published: Published,
    /// The serial of the last segment.
    last_serial: AtomicU64,
    stopped_cleanly: bool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
pub(super) struct Published {
    /// For each shard, the change up to which the journal is synced.
    pub journaled: Box<[AtomicU64]>,
    /// The sequence numbers of the last checkpoint that began, and of the last that is durable.
    pub cut: AtomicU64,
    pub checkpointed: AtomicU64,
    /// The shard that may compact. One pass at a time bounds the memory for keys.
    pub compacts: AtomicUsize,
    pub cached_bytes: AtomicU64,
    pub available_bytes: AtomicU64,
    pub total_bytes: AtomicU64,
    pub is_version_2: AtomicBool,
    is_backlogged: AtomicBool,
    /// A bit for each lane that has a job.
    due: AtomicU8,
    woken: SharedShardSet,
}

#[derive(Debug)]
struct State {
    journal: Journal,
    checkpointer: Checkpointer,
    upkeep: Upkeep,
    usage: Usage,
    /// For each shard, the last change that it has reported. Its ops up to there are queued or written.
    sequences: Vec<u64>,
    /// The shards with ops in the journal's queue.
    queued: ShardSet,
    compaction_turns: VecDeque<usize>,
    /// A bit for each lane that has a job running, or whose job has failed.
    busy: u8,
    phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Running,
    /// No checkpoint begins, so that a running one can end.
    Closing,
    /// The next checkpoint is the last, and marks the stop as clean.
    LastCheckpoint,
    Closed,
}

/// What a shard has done since it last reported.
#[derive(Debug, Default)]
pub(super) struct Report {
    pub ops: Option<SegmentedBuf>,
    pub sequence: u64,
    /// As last reported, and as it is now.
    pub usage: [Usage; 2],
    pub changes: Changes,
    /// Of the disk's free space.
    pub consumed_bytes: u64,
    pub wants_checkpoint: bool,
    /// Whether the shard joins the line for compaction, or leaves it.
    pub wants_compaction: Option<bool>,
    /// Files that no checkpoint has ever listed.
    pub garbage: Vec<Garbage>,
}

/// What recovery has found.
pub(super) struct Recovered {
    pub disk: Arc<Disk>,
    pub journal: Journal,
    pub checkpointer: Checkpointer,
    pub sequence: u64,
    pub last_serial: u64,
    pub stopped_cleanly: bool,
    pub is_version_2: bool,
}

impl Store {
    pub(super) fn new(found: Recovered, options: Options, now: Now) -> Arc<Store> {
        let state = State {
            journal: found.journal,
            checkpointer: found.checkpointer,
            upkeep: Upkeep::default(),
            usage: Usage::default(),
            sequences: vec![found.sequence; options.shards],
            queued: ShardSet::default(),
            compaction_turns: VecDeque::new(),
            busy: 0,
            phase: Phase::Running,
        };
        Arc::new(Store {
            published: Published {
                journaled: (0..options.shards).map(|_| AtomicU64::new(0)).collect(),
                is_version_2: found.is_version_2.into(),
                ..Published::default()
            },
            disk: found.disk,
            scrub_allowance: Allowance::new(now),
            last_serial: found.last_serial.into(),
            stopped_cleanly: found.stopped_cleanly,
            state: Mutex::new(state),
            options,
        })
    }

    pub fn shards(&self) -> usize {
        self.options.shards
    }

    /// Whether the previous run ended with [`close`](Self::close).
    pub fn stopped_cleanly(&self) -> bool {
        self.stopped_cleanly
    }

    pub fn disk_usage(&self) -> DiskUsage {
        let state = self.state.lock();
        state.upkeep.disk_usage(state.usage)
    }

    /// Whether free space is below the reserve, so that callers should refuse appends. It clears unaided.
    pub fn is_full(&self) -> bool {
        self.published.available_bytes.load(Relaxed) < self.options.disk_reserve
    }

    /// Whether so much waits for the disk that callers should stop appending for now.
    pub fn is_backlogged(&self) -> bool {
        self.published.is_backlogged.load(Acquire)
    }

    /// To be called every 100 ms or so, before the shards' ticks.
    pub fn tick(&self, now: Now) {
        self.scrub_allowance.earn(&self.options, now);
        self.change(|state| {
            state.journal.tick();
            state.upkeep.tick(now);
            state.checkpointer.tick(&self.options, now);
        });
    }

    /// Has the journal written and synced once more, so that the owner can time it.
    pub fn exercise_disk(&self) {
        self.change(|state| state.journal.prompt());
    }

    /// Begins a checkpoint as soon as none is running.
    pub fn checkpoint_now(&self) {
        self.change(|state| state.checkpointer.request());
    }

    /// Raises the format to version 2, for good. Until then a log is set aside only as a whole, and a checkpoint
    /// stores every producer of a changed log.
    pub fn raise_format(&self) {
        if !self.published.is_version_2.swap(true, Relaxed) {
            self.checkpoint_now();
        }
    }

    /// The shards that have news since this was last asked. The owner must have each
    /// [catch up](super::LogShard::catch_up), and then look for its jobs.
    pub fn take_woken(&self) -> ShardSet {
        self.published.woken.take()
    }

    /// Whether [`take_job`](Self::take_job) would return one. False while the lane's last job is unfinished.
    pub fn has_job(&self, lane: Lane) -> bool {
        self.published.due.load(Acquire) & lane.bit() != 0
    }

    /// For one of [`Lane::OF_STORE`].
    pub fn take_job(&self, lane: Lane) -> Option<Job> {
        let work = self.change(|state| {
            state.has_job(lane).then(|| {
                state.busy |= lane.bit();
                self.begin(state, lane)
            })
        })?;
        Some(Job { disk: self.disk.clone(), lane, work })
    }

    pub fn finish(&self, Done { lane, outcome }: Done) {
        let Published { journaled, checkpointed, woken, .. } = &self.published;
        self.change(|state| {
            state.busy &= !lane.bit();
            match outcome {
                Outcome::Journaled(sequences) => {
                    sequences.iter().for_each(|&(shard, sequence)| journaled[shard].store(sequence, Release));
                    woken.add(sequences.iter().map(|(shard, _)| *shard).collect());
                }
                Outcome::Checkpointed => {
                    let (sequence, resume, freed) = state.checkpointer.on_done();
                    state.journal.on_checkpoint(resume);
                    state.upkeep.on_freed(freed);
                    checkpointed.store(sequence, Release);
                    woken.add(ShardSet::all(self.shards()));
                }
                Outcome::Upkeep(done) => state.upkeep.on_done(&mut state.journal, done),
                _ => unreachable!("the job of a shard is finished there"),
            }
        });
    }

    /// Reserves `count` serials for new files, and returns the first.
    pub(super) fn take_serials(&self, count: u64) -> u64 {
        self.last_serial.fetch_add(count, Relaxed) + 1
    }

    pub(super) fn report(&self, shard: usize, report: Report) {
        self.change(|state| {
            if let Some(ops) = report.ops {
                state.journal.push(ops);
                state.queued.insert(shard);
            }
            state.sequences[shard] = report.sequence;
            state.usage.replace(report.usage[0], report.usage[1]);
            state.upkeep.on_consumed(report.consumed_bytes);
            state.upkeep.on_freed(report.garbage);
            let since_last = &mut state.checkpointer.since_last;
            since_last.appended += report.changes.appended;
            since_last.has_logs |= report.changes.has_logs;
            since_last.has_garbage |= report.changes.has_garbage;
            if report.wants_checkpoint {
                state.checkpointer.request();
            }
            match report.wants_compaction {
                Some(true) => state.compaction_turns.push_back(shard),
                Some(false) => state.compaction_turns.retain(|other| *other != shard),
                None => {}
            }
        });
    }

    /// A shard has made its cut.
    pub(super) fn on_cut(&self, frees: Vec<Garbage>) {
        self.change(|state| {
            state.upkeep.on_thrown_out(&frees);
            state.checkpointer.on_cut(frees);
        });
    }

    pub(super) fn on_part(&self, shard: usize, part: Part, is_last: bool) {
        self.change(|state| state.checkpointer.on_part(shard, part, is_last));
    }

    pub(super) fn is_idle(&self) -> bool {
        let state = self.state.lock();
        state.busy == 0 && state.phase != Phase::Closed
    }

    pub(super) fn is_checkpointing(&self) -> bool {
        self.state.lock().checkpointer.is_running()
    }

    pub(super) fn set_phase(&self, phase: Phase) {
        self.change(|state| state.phase = phase);
    }

    pub(super) fn request_upkeep(&self) {
        self.change(|state| state.upkeep.request());
    }

    fn begin(&self, state: &mut State, lane: Lane) -> Work {
        match lane {
            Lane::Journal => {
                let queued = std::mem::take(&mut state.queued);
                let sequences = queued.map(|shard| (shard, state.sequences[shard])).collect();
                Work::Journal { round: state.journal.take_round(), sequences }
            }
            Lane::Checkpoint => {
                let mut job = state.checkpointer.take_job();
                job.checkpoint.last_serial = self.last_serial.load(Relaxed);
                job.checkpoint.is_version_2 = self.published.is_version_2.load(Relaxed);
                job.checkpoint.set_aside = state.upkeep.setting_aside();
                job.checkpoint.clean = state.phase == Phase::LastCheckpoint;
                Work::Checkpoint(job)
            }
            Lane::Upkeep => {
                Work::Upkeep(state.upkeep.take_job(state.usage, &mut state.journal, &self.options))
            }
            _ => unreachable!("only the store's lanes have jobs here"),
        }
    }

    /// Makes a change, begins a checkpoint if one is due, and publishes the result.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let (state, options, published) = (&mut *self.state.lock(), &self.options, &self.published);
        let result = change(state);
        if matches!(state.phase, Phase::Running | Phase::LastCheckpoint)
            && state.checkpointer.should_begin(&state.journal, options)
        {
            let highest = state.sequences.iter().copied().fold(published.cut.load(Relaxed), u64::max);
            let serial = self.last_serial.load(Relaxed);
            let cut = state.checkpointer.begin(&state.journal, highest, serial, options.shards);
            published.cut.store(cut, Release);
            published.woken.add(ShardSet::all(options.shards));
        }
        let compacts = state.compaction_turns.front().copied();
        if published.compacts.load(Relaxed) != compacts.unwrap_or(usize::MAX) {
            published.compacts.store(compacts.unwrap_or(usize::MAX), Release);
            published.woken.add(compacts.into_iter().collect());
        }
        let is_backlogged = state.usage.unwritten.max(state.usage.undurable) > options.queue_bytes
            || state.checkpointer.is_far_behind(&state.journal, options);
        published.is_backlogged.store(is_backlogged, Release);
        published.cached_bytes.store(state.usage.cached(), Relaxed);
        let disk = state.upkeep.disk_usage(state.usage);
        published.available_bytes.store(disk.available_bytes, Relaxed);
        published.total_bytes.store(disk.total_bytes, Relaxed);
        let due = Lane::OF_STORE.into_iter().filter(|lane| state.has_job(*lane));
        published.due.store(due.map(Lane::bit).sum(), Release);
        result
    }
}

impl State {
    fn has_job(&self, lane: Lane) -> bool {
        let has_work = match lane {
            Lane::Journal => self.journal.is_due(),
            Lane::Checkpoint => self.checkpointer.has_job(),
            Lane::Upkeep => self.upkeep.is_due() || self.journal.wants_spare(),
            _ => false,
        };
        has_work && self.busy & lane.bit() == 0 && self.phase != Phase::Closed
    }
}
