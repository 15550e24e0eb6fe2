//! A seeded workload with the power cut at every write and sync, and again during recovery.
//!
//! Each log's states are kept in order. After a crash the log must be in one of them, and in none older
//! than the last that was reported durable.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use raftline_proto::batch::{BatchBuilder, Compression};
use raftline_proto::{LeaderEpoch, Now, Offset, PartitionId};
use raftline_storage::{Durability, Error, LogConfig, Options, SimFs};

use crate::model::{Model, PRODUCERS};
use crate::owner::{Done, Job, Logs, all_lanes};
use crate::rig::{DIR, START, finish, partition, read_all, stamp};

const PARTITIONS: usize = 3;

/// Limits so low that a short workload meets them all.
pub fn tiny_options(rng: &mut Rng) -> Options {
    Options {
        capture_items: if rng.bool() { 1 } else { 2048 },
        journal_file_bytes: 4 << 10,
        bulk_bytes: rng.u64(1000..4000),
        checkpoint_journal_bytes: rng.u64(2000..20_000),
        checkpoint_interval: Duration::from_secs(rng.u64(1..20)),
        checkpoint_file_bytes: 200,
        tail_bytes: rng.u64(..3000),
        max_open_files: rng.usize(..8),
        queue_bytes: rng.u64(..20_000),
        ..Options::default()
    }
}

/// Runs the lanes in any order: a job is taken, run and finished in separate steps.
#[derive(Default)]
pub struct Lanes {
    woken: raftline_proto::ShardSet,
    taken: Vec<Job>,
    done: Vec<Done>,
}

impl Lanes {
    pub fn step(&mut self, logs: &mut Logs, rng: &mut Rng, now: Now) -> Result<Vec<PartitionId>, Error> {
        let (lane, shard) = (rng.choice(all_lanes()).unwrap(), rng.usize(..logs.shards.len()));
        self.taken.extend(logs.take_job_of(shard, lane).or_else(|| logs.take_job(lane)));
        self.woken.add(logs.store.take_woken());
        if rng.u8(..4) == 0
            && let Some(shard) = self.woken.take_after(shard)
        {
            return Ok(logs.catch_up(shard, now));
        }
        if !self.taken.is_empty() && rng.u8(..3) == 0 {
            self.done.push(self.taken.swap_remove(rng.usize(..self.taken.len())).run()?);
        }
        if !self.done.is_empty() && rng.u8(..3) == 0 {
            return Ok(logs.finish_quietly(self.done.swap_remove(rng.usize(..self.done.len())), now));
        }
        Ok(Vec::new())
    }

    pub fn is_idle(&mut self, logs: &Logs) -> bool {
        self.woken.add(logs.store.take_woken());
        self.woken.is_empty()
            && self.taken.is_empty()
            && self.done.is_empty()
            && !all_lanes().iter().any(|&lane| logs.has_job(lane))
    }
}

#[derive(Clone, Debug, Default)]
struct State {
    model: Model,
    /// An append made it, and with this durability.
    append: Option<Durability>,
    /// A truncation or a removal made it.
    is_cut: bool,
}

#[derive(Debug, Default)]
struct History {
    states: Vec<State>,
    /// The oldest state that a crash of the process may leave, and that a power cut may.
    reported: usize,
    synced: usize,
    has_volatile: bool,
}

impl History {
    fn model(&self) -> &Model {
        &self.states.last().unwrap().model
    }

    fn push(&mut self, append: Option<Durability>, change: impl FnOnce(&mut Model)) {
        let mut model = self.model().clone();
        change(&mut model);
        let is_cut = !model.batches.starts_with(&self.model().batches) || model.end < self.model().end;
        self.has_volatile |= append == Some(Durability::Replicated);
        self.states.push(State { model, append, is_cut });
    }

    fn on_report(&mut self, durable_start: Offset, durable_end: Offset) {
        let last_cut = self.states.iter().rposition(|state| state.is_cut).unwrap_or(0);
        let model = self.model().clone();
        for (i, State { model: then, append, .. }) in self.states.iter().enumerate() {
            let still_there = model.batches.starts_with(&then.batches);
            let is_durable_append = append.is_some() && still_there && then.end <= durable_end;
            let is_durable_start =
                i > last_cut && then.start > self.states[i - 1].model.start && then.start <= durable_start;
            if is_durable_append || is_durable_start {
                self.reported = self.reported.max(i);
            }
            if is_durable_append && *append == Some(Durability::Fsync) {
                self.synced = self.synced.max(i);
            }
        }
        if !self.has_volatile {
            self.synced = self.reported;
        }
    }

    /// The state in which recovery left the log.
    fn recovered(&self, logs: &Logs, id: PartitionId, lost_power: bool) -> Option<Model> {
        let (log, found) = (logs.get(id), read_all(logs, id, 1 << 20).unwrap());
        assert_eq!(log.damage(), None);
        assert_eq!((log.durable_start(), log.durable_end()), (log.start(), log.end()));
        assert!(log.start() <= log.high_watermark() && log.high_watermark() <= log.end());
        let oldest = if lost_power { self.synced } else { self.reported };
        // Batches and starts take different ways to the disk, so either may be ahead of the other.
        let candidates = self.states[oldest..]
            .iter()
            .rev()
            .map(|state| Model { start: log.start(), ..state.model.clone() });
        let start_is_known =
            |model: &Model| self.states[oldest..].iter().any(|s| s.model.start.min(model.end) == model.start);
        candidates.filter(start_is_known).find(|model| model.matches(log, &found) && model.has_state_of(log))
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let states = self.states.iter().map(|s| (s.model.start.0..s.model.end.0, s.append));
        write!(f, "{:?}, reported {}, synced {}", states.collect::<Vec<_>>(), self.reported, self.synced)
    }
}

struct World {
    fs: SimFs,
    rng: Rng,
    options: Options,
    now: Now,
    epoch: LeaderEpoch,
    /// How often in 100 a log changes its durability.
    switch_rate: u8,
    durability: [Durability; PARTITIONS],
    histories: [History; PARTITIONS],
}

impl World {
    fn new(seed: u64, disk_seed: u64) -> World {
        let mut rng = Rng::with_seed(seed);
        World {
            fs: SimFs::new(disk_seed),
            options: tiny_options(&mut rng),
            now: START,
            epoch: LeaderEpoch(0),
            switch_rate: if seed.is_multiple_of(3) { 0 } else { 10 },
            durability: [Durability::Fsync; PARTITIONS],
            histories: std::array::from_fn(|_| History {
                states: vec![State::default()],
                ..History::default()
            }),
            rng,
        }
    }

    fn open(&mut self) -> Result<Logs, Error> {
        let options = Options { shards: self.rng.usize(1..=4), ..self.options.clone() };
        Logs::open(self.fs.shared(), Path::new(DIR), options, self.now)
    }

    fn append(&mut self, logs: &mut Logs, index: usize) {
        let (rng, history) = (&mut self.rng, &mut self.histories[index]);
        let mut builder = BatchBuilder::default();
        let len = [10, 10, 10, 100, 100, 300, 1500, 20_000][rng.usize(..8)];
        for _ in 0..rng.u8(1..4) {
            builder.push(self.now.unix_ms + rng.i64(0..1 << 30), None, Some(&vec![rng.u8(..); len]), &[]);
        }
        let producer = rng.i64(-1..PRODUCERS);
        let stamp = stamp(producer, 0, history.model().next_sequence(producer)).filter(|_| producer >= 0);
        self.epoch.0 += u32::from(rng.u8(..8) == 0);
        let base = history.model().end + if rng.u8(..10) == 0 { 3 } else { 0 };
        let batch = finish(builder, Compression::None, stamp).stamp(base, self.epoch);
        if rng.u8(..100) < self.switch_rate {
            self.durability[index] = rng.choice([Durability::Fsync, Durability::Replicated]).unwrap();
        }
        let segment_bytes = [1000, 5000, 200_000][index];
        let config = LogConfig {
            compacts: false,
            is_copy: false,
            durability: self.durability[index],
            segment_bytes,
            segment_age: Duration::from_secs(9),
        };
        logs.append(partition(index as u32), batch.clone(), config, self.now);
        history.push(Some(config.durability), |model| {
            model.end = batch.header().end_offset();
            model.batches.push(batch);
        });
    }

    fn change(&mut self, logs: &mut Logs) {
        let index = self.rng.usize(..PARTITIONS);
        let (id, rng, history) = (partition(index as u32), &mut self.rng, &mut self.histories[index]);
        let committed = logs.get(id).high_watermark();
        let headers = history.model().batches.iter().map(|batch| batch.header());
        let bounds: Vec<_> = headers.flat_map(|header| [header.base_offset, header.end_offset()]).collect();
        let bound = rng.choice(bounds).unwrap_or(history.model().end);
        match rng.u8(..40) {
            0..24 => self.append(logs, index),
            24..28 => logs.set_high_watermark(id, bound),
            28..32 if bound < history.model().end && (bound >= committed || rng.u8(..4) == 0) => {
                logs.truncate(id, bound);
                history.push(None, |model| {
                    model.truncate(bound);
                    model.forced |= bound < committed;
                });
            }
            32..35 => {
                logs.advance_start(id, Offset(rng.u64(..=committed.0 + 2)));
                history.push(None, |model| model.start = logs.get(id).start());
            }
            35 => {
                if rng.bool() {
                    logs.delete(id)
                } else {
                    logs.set_aside(id)
                }
                history.push(None, |model| *model = Model::default());
            }
            36 => {
                let start = Offset(rng.u64(1..100));
                logs.restart_at(id, start, Default::default()).unwrap();
                history.push(None, |model| *model = Model::default());
                history.push(None, |model| (model.start, model.end) = (start, start));
            }
            _ => {
                self.now = self.now + Duration::from_millis(rng.u64(..3000));
                logs.tick(self.now);
            }
        }
    }

    fn step_lanes(&mut self, logs: &mut Logs, lanes: &mut Lanes) -> Result<(), Error> {
        let bounds =
            |logs: &Logs, i| (logs.get(partition(i)).durable_start(), logs.get(partition(i)).durable_end());
        let state = |logs: &Logs, i| (bounds(logs, i), logs.get(partition(i)).is_truncating());
        let before: [_; PARTITIONS] = std::array::from_fn(|i| state(logs, i as u32));
        let changed = lanes.step(logs, &mut self.rng, self.now)?;
        for (i, history) in (0..).zip(&mut self.histories) {
            let (start, end) = bounds(logs, i);
            assert!(start <= history.model().start && end <= history.model().end);
            assert_eq!(changed.contains(&partition(i)), state(logs, i) != before[i as usize]);
            if changed.contains(&partition(i)) {
                history.on_report(start, end);
            }
        }
        Ok(())
    }

    fn work(&mut self, logs: &mut Logs, changes: usize, check_reads: bool) -> Result<(), Error> {
        let (mut lanes, pace) = (Lanes::default(), self.rng.usize(4..40));
        for _ in 0..changes {
            self.change(logs);
            for _ in 0..self.rng.usize(..pace) {
                self.step_lanes(logs, &mut lanes)?;
            }
            let (index, max_bytes) = (self.rng.usize(..PARTITIONS), self.rng.usize(..3000));
            if check_reads {
                let operations = self.fs.operations();
                assert!(self.histories[index].model().describes(logs, partition(index as u32), max_bytes));
                assert_eq!(self.fs.operations(), operations, "an index needed rebuilding");
            }
        }
        while !lanes.is_idle(logs) {
            self.step_lanes(logs, &mut lanes)?;
        }
        assert!(logs.ids().all(|id| logs.get(id).durable_end() == logs.get(id).end()));
        if self.rng.bool() { logs.close(self.now) } else { Ok(()) }
    }

    /// Crashes, interrupts some recoveries, and checks what the one that finishes finds.
    fn crash_and_recover(&mut self, context: &str) -> Logs {
        let mut lost_power = false;
        let logs = loop {
            if self.rng.u8(..3) == 0 {
                self.fs.crash_process();
            } else {
                self.fs.cut_power();
                lost_power = true;
            }
            self.fs.halt_after(self.rng.u64(..90));
            match self.open() {
                Ok(logs) if !self.fs.is_halted() => break logs,
                failed => assert!(self.fs.is_halted(), "{context}: {:?}", failed.err()),
            }
            if self.rng.bool() {
                self.fs.crash_process();
                break self.open().unwrap_or_else(|error| panic!("{context}: {error}"));
            }
        };
        self.fs.halt_after(u64::MAX / 2);
        for (i, history) in (0..).zip(&mut self.histories) {
            let model = history.recovered(&logs, partition(i), lost_power);
            let model = model.unwrap_or_else(|| {
                panic!("{context}: {:?} is in no state of {history}", logs.get(partition(i)))
            });
            *history = History { states: vec![State { model, ..State::default() }], ..History::default() };
        }
        logs
    }
}

/// `RAFTLINE_STORAGE_SEEDS` multiplies the seeds of each property test.
pub fn seeds(count: u64) -> std::ops::Range<u64> {
    0..count * std::env::var("RAFTLINE_STORAGE_SEEDS").map_or(1, |factor| factor.parse().unwrap())
}

#[test]
fn every_durable_record_survives_a_power_cut_at_every_write_and_sync() {
    for seed in seeds(3) {
        for cut in 0.. {
            let mut world = World::new(seed, seed << 32 | cut);
            world.fs.halt_after(cut);
            let worked = world.open().and_then(|mut logs| world.work(&mut logs, 70, false));
            assert_eq!(worked.is_err(), world.fs.is_halted(), "seed {seed}, cut {cut}: {worked:?}");
            world.rng = Rng::with_seed(cut);
            world.crash_and_recover(&format!("seed {seed}, cut {cut}"));
            if worked.is_ok() {
                break;
            }
        }
    }
}

#[test]
fn logs_follow_the_model_through_crash_after_crash() {
    for seed in seeds(30) {
        let mut world = World::new(seed, seed);
        for run in 0..12 {
            let mut logs = world.crash_and_recover(&format!("seed {seed}, run {run}"));
            match world.rng.u8(..6) {
                0 => world.fs.fail_sync_after(world.rng.u64(..40)),
                _ => world.fs.halt_after(world.rng.u64(..200)),
            }
            let changes = world.rng.usize(..60);
            if world.work(&mut logs, changes, true).is_err() && !world.fs.is_halted() {
                // The failed sync has dropped its pages, as a power cut would.
                world.histories.iter_mut().for_each(|history| history.reported = history.synced);
            }
        }
    }
}
