//! What workers say about the records that they hold.

use std::ops::Range;
use std::time::Duration;

use raftline_proto::internal::Death;
use raftline_proto::{Error, ErrorCode, Now};

use super::partition::SharePartition;
use super::rules::MAX_DELAY;
use super::state::{State, Unfinished};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// A Kafka client has found no record at the offset.
    Gap,
    Accept,
    /// With a delay in place of the group's back-off.
    Release(Option<Duration>),
    Reject,
    /// The lock starts afresh (KIP-1222).
    Renew,
    /// The record never reached the worker, so its delivery does not count.
    Return,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ack {
    pub offsets: Range<u64>,
    pub verdict: Verdict,
}

impl Ack {
    /// They must be in order, and not overlap.
    pub fn check_order(acks: &[Ack]) -> Result<(), Error> {
        let mut reached = 0;
        for Ack { offsets, .. } in acks {
            if offsets.is_empty() || offsets.start < reached {
                let message =
                    format!("the acknowledgement from offset {} is empty or out of order", offsets.start);
                return Err(Error::new(ErrorCode::InvalidRequest, message));
            }
            reached = offsets.end;
        }
        Ok(())
    }

    pub fn not_held(offset: u64) -> Error {
        let message = format!(
            "the worker does not hold the record at offset {offset}: its lock has ended, it is acknowledged already, \
             or the partition has a new leader"
        );
        Error::new(ErrorCode::RecordNotHeld, message)
    }
}

impl SharePartition {
    /// Takes all of them or none. Answer once the change with the serial that it returns [is stored](Self::is_stored).
    pub fn acknowledge(&mut self, worker: &str, acks: &[Ack], now: Now) -> Result<u64, Error> {
        Ack::check_order(acks)?;
        acks.iter().try_for_each(|ack| self.check(worker, ack))?;
        for Ack { offsets, verdict } in acks {
            for (offsets, Unfinished { deliveries, mut state }) in self.runs.select(offsets.clone(), |_| true)
            {
                match *verdict {
                    Verdict::Gap | Verdict::Accept => self.set(offsets, None),
                    Verdict::Release(delay) => {
                        let delay = delay.unwrap_or_else(|| self.rules.backoff_after(deliveries));
                        self.retry(offsets, deliveries, delay, now)
                    }
                    Verdict::Reject => self.kill(offsets, deliveries, Death::Rejected),
                    Verdict::Return => self.retry(offsets, deliveries - 1, Duration::ZERO, now),
                    Verdict::Renew => {
                        if let State::Held { until, .. } = &mut state {
                            *until = now.uptime + self.rules.lock;
                        }
                        self.runs.set(offsets, Some(Unfinished { deliveries, state }));
                    }
                }
            }
        }
        Ok(if acks.iter().all(|ack| ack.verdict == Verdict::Renew) { 0 } else { self.want_change() })
    }

    /// Releases what a worker holds, with no back-off: it has left, or its connection has closed.
    pub fn dismiss(&mut self, worker: &str, now: Now) {
        self.visitors.remove(worker);
        let held = self.runs.tally().held_runs.iter().map(|first| self.runs.beginning_at(*first));
        let its =
            held.filter(|(_, run)| run.is_held_by(worker)).map(|(offsets, run)| (offsets, run.deliveries));
        for (offsets, deliveries) in its.collect::<Vec<_>>() {
            self.retry(offsets, deliveries, Duration::ZERO, now);
        }
    }

    fn check(&self, worker: &str, Ack { offsets, verdict }: &Ack) -> Result<(), Error> {
        match verdict {
            Verdict::Renew if !self.rules.renews => {
                let message =
                    "the group's share.renew.acknowledge.enable is false, so no lock can be renewed";
                return Err(Error::new(ErrorCode::RecordNotHeld, message));
            }
            Verdict::Release(Some(delay)) if *delay > MAX_DELAY => {
                let message =
                    format!("a delay may be 7 days at most, and this one is {} ms", delay.as_millis());
                return Err(Error::new(ErrorCode::InvalidRequest, message));
            }
            _ => {}
        }
        // A gap may be finished already.
        let is_missing = |from: u64, to: u64| from < to && (*verdict != Verdict::Gap || to > self.end);
        let mut reached = offsets.start;
        for (held, run) in self.runs.within(offsets.clone()) {
            if is_missing(reached, held.start) {
                return Err(Ack::not_held(reached));
            } else if !run.is_held_by(worker) {
                return Err(Ack::not_held(held.start));
            }
            reached = held.end;
        }
        if is_missing(reached, offsets.end) { Err(Ack::not_held(reached)) } else { Ok(()) }
    }
}
