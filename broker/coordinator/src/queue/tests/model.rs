//! The rules of a share partition, with one state for each offset and no runs.

use std::ops::Range;
use std::time::Duration;

use raftline_proto::ErrorCode;

use super::rig::{Ack, MAX_DELAY, Rules, Verdict};

/// An offset that has been delivered or passed over. The numbers are deliveries, and the times are uptimes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    Finished,
    Ready(u16),
    Held(u16, &'static str, Duration),
    Delayed(u16, Duration),
    Dying(u16),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Model {
    /// By offset, up to the first that has never been delivered.
    pub cells: Vec<Cell>,
    pub dead: u64,
    pub expired: u64,
}

/// What the rules depend on.
#[derive(Clone, Copy)]
pub struct Scene {
    pub rules: Rules,
    pub log_start: u64,
    pub time: Duration,
}

impl Model {
    pub fn end(&self) -> u64 {
        self.cells.len() as u64
    }

    pub fn at(&self, offset: u64) -> Option<Cell> {
        self.cells.get(offset as usize).copied()
    }

    pub fn set(&mut self, offset: u64, cell: Cell) {
        if offset == self.end() { self.cells.push(cell) } else { self.cells[offset as usize] = cell }
    }

    pub fn count(&self, counts: impl Fn(&Cell) -> bool) -> u64 {
        self.cells.iter().filter(|cell| counts(cell)).count() as u64
    }

    pub fn held(&self) -> u64 {
        self.count(|cell| matches!(cell, Cell::Held(..)))
    }

    pub fn waiting(&self) -> u64 {
        self.count(|cell| !matches!(cell, Cell::Held(..) | Cell::Finished))
    }

    /// The deliveries so far, of an offset that can be acquired.
    pub fn available(&self, offset: u64) -> Option<u16> {
        match self.at(offset) {
            Some(Cell::Ready(deliveries)) => Some(deliveries),
            Some(_) => None,
            None => Some(0),
        }
    }

    /// What a new leader would find, if all this were stored.
    pub fn stored(&self, time: Duration) -> Model {
        let stored = |cell: &Cell| match *cell {
            Cell::Held(deliveries, ..) => Cell::Ready(deliveries - 1),
            Cell::Delayed(deliveries, until) if until <= time => Cell::Ready(deliveries),
            other => other,
        };
        Model { cells: self.cells.iter().map(stored).collect(), ..*self }
    }

    pub fn advance(&mut self, scene: Scene) {
        for offset in 0..self.end().max(scene.log_start) {
            match self.at(offset) {
                Some(Cell::Held(deliveries, _, until)) if until <= scene.time => {
                    self.fail(offset, deliveries, backoff(deliveries, scene.rules), scene)
                }
                Some(Cell::Ready(_) | Cell::Delayed(..)) | None if offset < scene.log_start => {
                    self.expire(offset)
                }
                Some(Cell::Delayed(deliveries, until)) if until <= scene.time => {
                    self.set(offset, Cell::Ready(deliveries))
                }
                _ => {}
            }
        }
    }

    pub fn acknowledge(&mut self, worker: &'static str, acks: &[Ack], scene: Scene) -> Result<(), ErrorCode> {
        let overlap = acks.windows(2).any(|pair| pair[1].offsets.start < pair[0].offsets.end);
        if overlap || acks.iter().any(|ack| ack.offsets.is_empty()) {
            return Err(ErrorCode::InvalidRequest);
        }
        let mut next = self.clone();
        for Ack { offsets, verdict } in acks {
            next.judge(worker, offsets.clone(), *verdict, scene)?;
        }
        *self = next;
        Ok(())
    }

    fn judge(
        &mut self,
        worker: &'static str,
        offsets: Range<u64>,
        verdict: Verdict,
        scene: Scene,
    ) -> Result<(), ErrorCode> {
        if matches!(verdict, Verdict::Release(Some(delay)) if delay > MAX_DELAY) {
            return Err(ErrorCode::InvalidRequest);
        }
        for offset in offsets {
            let deliveries = match self.at(offset) {
                Some(Cell::Held(deliveries, holder, _)) if holder == worker => deliveries,
                Some(Cell::Finished) if verdict == Verdict::Gap => continue,
                _ => return Err(ErrorCode::RecordNotHeld),
            };
            match verdict {
                Verdict::Accept | Verdict::Gap => self.set(offset, Cell::Finished),
                Verdict::Release(delay) => {
                    self.fail(offset, deliveries, delay.unwrap_or(backoff(deliveries, scene.rules)), scene)
                }
                Verdict::Reject => self.kill(offset, deliveries, scene.rules),
                Verdict::Return => self.fail(offset, deliveries - 1, Duration::ZERO, scene),
                Verdict::Renew if !scene.rules.renews => return Err(ErrorCode::RecordNotHeld),
                Verdict::Renew => {
                    self.set(offset, Cell::Held(deliveries, worker, scene.time + scene.rules.lock))
                }
            }
        }
        Ok(())
    }

    pub fn dismiss(&mut self, worker: &str, scene: Scene) {
        for offset in 0..self.end() {
            if let Some(Cell::Held(deliveries, holder, _)) = self.at(offset)
                && holder == worker
            {
                self.fail(offset, deliveries, Duration::ZERO, scene);
            }
        }
    }

    pub fn requeue(&mut self, offset: u64, scene: Scene) {
        if offset >= scene.log_start && matches!(self.at(offset), Some(Cell::Finished | Cell::Dying(_))) {
            self.dead = self.dead.saturating_sub(1);
            self.set(offset, Cell::Ready(0));
        }
    }

    fn fail(&mut self, offset: u64, deliveries: u16, delay: Duration, scene: Scene) {
        if deliveries >= scene.rules.delivery_limit {
            self.kill(offset, deliveries, scene.rules);
        } else if offset < scene.log_start {
            self.expire(offset);
        } else if delay.is_zero() {
            self.set(offset, Cell::Ready(deliveries));
        } else {
            self.set(offset, Cell::Delayed(deliveries, scene.time + delay));
        }
    }

    fn kill(&mut self, offset: u64, deliveries: u16, rules: Rules) {
        self.dead += 1;
        self.set(offset, if rules.has_dead_letters { Cell::Dying(deliveries) } else { Cell::Finished });
    }

    fn expire(&mut self, offset: u64) {
        self.expired += 1;
        self.set(offset, Cell::Finished);
    }
}

fn backoff(deliveries: u16, rules: Rules) -> Duration {
    let grow = |delay: Duration, _| (delay * rules.backoff_multiplier).min(rules.max_backoff).max(delay);
    (1..deliveries).fold(rules.backoff, grow)
}
