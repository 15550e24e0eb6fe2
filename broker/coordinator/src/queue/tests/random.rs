//! Whatever happens to the log, the workers and the leader, a share partition and its stored copy agree with the model.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use raftline_proto::internal::{Death, QueueChange};
use raftline_replication::Isolation;

use super::model::{Cell, Model, Scene};
use super::rig::*;
use crate::queue::intervals::ALL;
use crate::queue::state::State;

const WORKERS: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    Record,
    Aborted,
    Nothing,
}

struct World {
    rig: Rig,
    random: fastrand::Rng,
    /// By offset.
    contents: Vec<Content>,
    model: Model,
    /// The model as the coordinator has it, and as it was when the change that is on its way was taken.
    stored: Model,
    in_flight: Option<(QueueChange, Model)>,
    /// The dying records whose deaths are stored, and those whose deaths are on their way.
    due: BTreeSet<u64>,
    soon_due: BTreeSet<u64>,
    seen: BTreeMap<&'static str, usize>,
}

fn draw_rules(random: &mut fastrand::Rng) -> Rules {
    Rules {
        lock: SECOND * random.u32(2..20),
        delivery_limit: random.u16(2..7),
        max_locks: random.u64(1..25),
        max_waiting: random.u64(2..30),
        renews: random.u8(..5) > 0,
        isolation: if random.bool() { Isolation::Committed } else { Isolation::Uncommitted },
        backoff: SECOND * random.u32(0..3),
        backoff_multiplier: random.u32(1..4),
        max_backoff: SECOND * random.u32(0..8),
        has_dead_letters: random.u8(..4) > 0,
        ..defaults()
    }
}

impl World {
    fn scene(&self) -> Scene {
        Scene { rules: self.rig.rules, log_start: self.rig.log.view.start, time: self.rig.now.uptime }
    }

    fn note(&mut self, what: &'static str) {
        *self.seen.entry(what).or_default() += 1;
    }

    fn step(&mut self) {
        let (worker, mut time) = (WORKERS[self.random.usize(..WORKERS.len())], Duration::ZERO);
        match self.random.u8(..100) {
            0..10 => self.append(),
            10..14 => self.compact(),
            14 => {
                let LogView { start, last_stable, .. } = &mut self.rig.log.view;
                *start = (*last_stable).min(*start + self.random.u64(..20));
            }
            15..40 => self.acquire(worker),
            40..65 => self.acknowledge(worker),
            65..72 => time = SECOND * self.random.u32(1..4),
            72..74 => {
                self.rig.queue.dismiss(worker, self.rig.now);
                let scene = self.scene();
                self.model.dismiss(worker, scene);
            }
            74..90 => self.store(),
            90..93 => self.reload(),
            93..97 => self.write_letters(),
            97..99 => self.requeue(),
            _ => self.rig.rules = draw_rules(&mut self.random),
        }
        self.rig.wait(time);
        let scene = self.scene();
        self.model.advance(scene);
        self.compare();
    }

    /// The new batches may have to wait for the next to be committed, or to be stable.
    fn append(&mut self) {
        let (log, records) = (&mut self.rig.log, self.random.u64(1..8));
        let before = log.view.end;
        let commits = [None, None, Some(true), Some(false)][self.random.usize(..4)];
        match commits {
            Some(commits) => log.transact(records, commits),
            None => log.append(records),
        }
        let content = if commits == Some(false) { Content::Aborted } else { Content::Record };
        self.contents.extend((0..records).map(|_| content).chain(commits.map(|_| Content::Nothing)));
        match self.random.u8(..6) {
            0 => (log.view.last_stable, log.view.high_watermark) = (before, before),
            1 => log.view.last_stable = before,
            _ => {}
        }
    }

    fn compact(&mut self) {
        let first = self.model.end().saturating_sub(10) + self.random.u64(..20);
        for offset in first..self.rig.log.view.last_stable.min(first + self.random.u64(1..6)) {
            self.rig.log.compact(offset, self.random.bool());
            self.contents[offset as usize] = Content::Nothing;
        }
    }

    fn acquire(&mut self, worker: &'static str) {
        let (Scene { rules, time, .. }, view) = (self.scene(), self.rig.log.view);
        let reads_all = rules.isolation == Isolation::Uncommitted;
        let was_crowded = self.model.waiting() >= rules.max_waiting;
        let readable = 0..if reads_all { view.high_watermark } else { view.last_stable };
        let first = readable.into_iter().find(|offset| self.model.available(*offset).is_some());
        let first = first.filter(|first| !was_crowded || *first < self.model.end());
        let first = first.filter(|_| self.model.held() < rules.max_locks);
        assert_eq!(self.rig.queue.next_offset(0), first);
        let Some(first) = first else { return self.note(if was_crowded { "crowded" } else { "nothing" }) };

        let (window, batches) = self.rig.log.read(first, self.random.usize(1..6), rules.isolation);
        let (max_records, is_strict) = (self.random.u64(1..12), self.random.bool());
        let mut appetite = Appetite { max_records, is_strict, taken: 0 };
        let acquired = self.rig.queue.acquire(&worker.into(), &window, &mut appetite, self.rig.now).acquired;

        // It gives the available records in order, up to some point, and finishes what is no record on the way.
        let (mut given, mut refused) = (Vec::new(), None);
        for offset in window.offsets {
            let Some(deliveries) = self.model.available(offset) else { continue };
            let content = self.contents[offset as usize];
            if content == Content::Nothing || (content == Content::Aborted && !reads_all) {
                self.model.set(offset, Cell::Finished);
            } else if Acquired::find(&acquired, offset).is_some() {
                self.model.set(offset, Cell::Held(deliveries + 1, worker, time + rules.lock));
                given.push((offset, deliveries + 1));
            } else {
                refused = Some((offset, deliveries + 1));
                break;
            }
        }
        let each = acquired.iter().flat_map(|one| one.offsets.clone().map(|offset| (offset, one.deliveries)));
        assert_eq!(Vec::from_iter(each), given);
        let sent = Window::batches_for(&acquired, batches);
        let sent = BTreeSet::from_iter(
            sent.iter().flat_map(|it| it.records().unwrap()).map(|it| it.unwrap().offset.0),
        );
        assert!(given.iter().all(|(offset, _)| sent.contains(offset)));

        let count = given.len() as u64;
        assert!(count == appetite.taken && count <= max_records * if is_strict { 1 } else { 2 });
        assert!(self.model.held() <= rules.max_locks);
        if given.iter().any(|(_, deliveries)| *deliveries >= rules.delivery_limit) {
            assert_eq!(count, 1, "a last delivery has company");
            self.note("last delivery");
        }
        if let Some((offset, deliveries)) = refused {
            let is_full = count >= max_records || self.model.held() == rules.max_locks;
            let is_suspect = |deliveries: u16| deliveries > rules.delivery_limit.div_ceil(2);
            let has_suspect = count > 0 && given.iter().map(|one| one.1).chain([deliveries]).any(is_suspect);
            assert!(
                is_full || has_suspect || (was_crowded && offset == self.model.end()),
                "{offset} is withheld"
            );
        }
    }

    /// Mostly of records that the worker holds.
    fn acknowledge(&mut self, worker: &'static str) {
        let holds =
            |offset| matches!(self.model.at(offset), Some(Cell::Held(_, holder, _)) if holder == worker);
        let mut acks: Vec<Ack> = Vec::new();
        for offset in (0..self.model.end()).filter(|offset| holds(*offset)) {
            let verdict = match self.random.u8(..24) {
                0..10 if let Some(last) = acks.last_mut().filter(|last| last.offsets.end == offset) => {
                    last.offsets.end += 1;
                    continue;
                }
                0..6 | 10..12 => Verdict::Accept,
                6..10 | 12..14 => Verdict::Release(None),
                14 => Verdict::Release(Some(SECOND * self.random.u32(..5))),
                15..17 => Verdict::Reject,
                17 => Verdict::Renew,
                18 => Verdict::Return,
                19 => Verdict::Gap,
                _ => continue,
            };
            acks.push(Ack { offsets: offset..offset + 1, verdict });
        }
        let at = self.random.usize(..acks.len().max(1));
        let Some(ack) = acks.get_mut(at) else { return };
        let mut speaker = worker;
        match self.random.u8(..25) {
            0 => ack.offsets.end += self.random.u64(1..4),
            1 => ack.offsets.start = ack.offsets.start.saturating_sub(self.random.u64(1..4)),
            2 => ack.offsets.end = ack.offsets.start,
            3 => ack.verdict = Verdict::Release(Some(MAX_DELAY + SECOND)),
            4 => *ack = Ack { offsets: ack.offsets.start..ack.offsets.end + 2, verdict: Verdict::Gap },
            5 => acks.reverse(),
            6 => speaker = "stranger",
            _ => {}
        }
        let (outcome, scene) = (self.rig.queue.acknowledge(speaker, &acks, self.rig.now), self.scene());
        let expected = self.model.acknowledge(speaker, &acks, scene);
        assert_eq!(outcome.as_ref().map(drop).map_err(|error| error.code), expected, "{acks:?}");
        let needs_storing = acks.iter().any(|ack| ack.verdict != Verdict::Renew);
        assert!(outcome.is_err() || self.rig.queue.is_stored(outcome.unwrap()) != needs_storing);
        self.note(if expected.is_ok() { "acknowledged" } else { "refused" });
    }

    fn dying(&self) -> BTreeSet<u64> {
        (0..self.model.end())
            .filter(|offset| matches!(self.model.at(*offset), Some(Cell::Dying(_))))
            .collect()
    }

    /// Takes a change, or has the coordinator store the one that was taken.
    fn store(&mut self) {
        let time = self.rig.now.uptime;
        let Some((change, model)) = self.in_flight.take() else {
            self.in_flight = self.rig.queue.poll_change().map(|change| (change, self.model.stored(time)));
            if self.in_flight.is_some() {
                self.soon_due = self.dying();
            }
            return;
        };
        assert_eq!(self.rig.queue.poll_change(), None, "two changes are on their way");
        self.rig.progress.apply(&change);
        self.rig.queue.on_stored();
        self.stored = model;
        self.due.append(&mut self.soon_due);
        self.compare_stored();
    }

    fn reload(&mut self) {
        if self.in_flight.is_some() && self.random.bool() {
            self.store();
        }
        self.rig.reload();
        (self.model, self.in_flight) = (self.stored.stored(self.rig.now.uptime), None);
        (self.due, self.soon_due) = (self.dying(), BTreeSet::new());
    }

    fn write_letters(&mut self) {
        let most = self.random.u64(1..6);
        let doomed = self.rig.queue.doomed(most);
        let offsets = Vec::from_iter(doomed.iter().flat_map(|one| one.offsets.clone()));
        assert!(offsets.is_sorted() && offsets.len() == self.due.len().min(most as usize));
        for offset in offsets {
            assert!(self.due.remove(&offset), "the letter for {offset} is not due");
            self.soon_due.remove(&offset);
            self.model.set(offset, Cell::Finished);
            self.note("letter");
        }
        self.rig.queue.on_letters_written(&doomed);
    }

    fn requeue(&mut self) {
        let offsets = [(); 3].map(|()| (self.model.end() + 2).saturating_sub(self.random.u64(..25)));
        let (fits, scene) = (self.model.waiting() + 3 <= 2 * self.rig.rules.max_waiting, self.scene());
        assert_eq!(self.rig.queue.requeue(&offsets).is_ok(), fits);
        offsets.into_iter().filter(|_| fits).for_each(|offset| self.model.requeue(offset, scene));
        let dying = self.dying();
        self.due.retain(|offset| dying.contains(offset));
        self.soon_due.retain(|offset| dying.contains(offset));
    }

    fn compare(&self) {
        let queue = &self.rig.queue;
        let mut cells = vec![Cell::Finished; queue.end as usize];
        for (offsets, run) in queue.runs.within(ALL) {
            cells[offsets.start as usize..offsets.end as usize].fill(match &run.state {
                State::Ready => Cell::Ready(run.deliveries),
                State::Held { worker, until } => {
                    Cell::Held(run.deliveries, WORKERS.iter().find(|it| **it == &**worker).unwrap(), *until)
                }
                State::Delayed { until, .. } => Cell::Delayed(run.deliveries, *until),
                State::Dying { .. } => Cell::Dying(run.deliveries),
            });
        }
        assert_eq!(cells, self.model.cells);
        assert_eq!((queue.held(), queue.has_doomed()), (self.model.held(), !self.due.is_empty()));
        let is_overlooked = |cell: &Cell| matches!(cell, Cell::Held(.., until) | Cell::Delayed(_, until) if *until < queue.next_deadline());
        assert!(!cells.iter().any(is_overlooked));
    }

    fn compare_stored(&self) {
        let (Rig { progress, now, log, .. }, head) = (&self.rig, self.rig.progress.head);
        let mut cells = vec![Cell::Finished; head.end.unwrap() as usize];
        for run in progress.stored().runs {
            let (deliveries, left) = (run.deliveries as u16, run.ready_unix_ms - now.unix_ms);
            cells[run.first as usize..][..run.count as usize].fill(match run.death() {
                Death::Unspecified if left <= 0 => Cell::Ready(deliveries),
                Death::Unspecified => {
                    Cell::Delayed(deliveries, now.uptime + Duration::from_millis(left as u64))
                }
                _ => Cell::Dying(deliveries),
            });
        }
        let mut model = self.stored.stored(now.uptime);
        assert_eq!(Model { cells, dead: head.dead, expired: head.expired }, model);

        model.advance(self.scene());
        let is_unfinished =
            |offset: &u64| !matches!(model.at(*offset), Some(Cell::Finished | Cell::Dying(_)));
        let unfinished = Vec::from_iter((0..log.view.high_watermark).filter(is_unfinished));
        let expected = Backlog {
            start: unfinished.first().copied().unwrap_or(model.end()),
            unfinished: unfinished.len() as u64,
            delayed: model.count(|cell| matches!(cell, Cell::Delayed(..))),
            dying: model.count(|cell| matches!(cell, Cell::Dying(_))),
            expired: model.expired,
        };
        assert_eq!(self.rig.backlog(), expected);
    }
}

#[test]
fn a_share_partition_and_its_stored_copy_agree_with_one_state_for_each_offset() {
    let mut seen = BTreeMap::new();
    for seed in 0..200 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World {
            rig: Rig::new(draw_rules(&mut random), &[]),
            random,
            contents: Vec::new(),
            model: Model::default(),
            stored: Model::default(),
            in_flight: None,
            due: BTreeSet::new(),
            soon_due: BTreeSet::new(),
            seen,
        };
        (0..500).for_each(|_| world.step());
        seen = world.seen;
    }
    assert!(seen.len() == 6 && seen.values().all(|times| *times > 200), "too little happened: {seen:?}");
}
