//! Frees a shard's memory: batches that have been written, and producers that have fallen silent.
//!
//! Each kind keeps its own queue, so a log that has nothing due costs nothing.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use raftline_proto::{Now, PartitionId};

use super::options::after;
use super::table::Table;

/// How long a written batch stays in memory when nothing pushes it out.
const TAIL_AGE: Duration = Duration::from_secs(5);
/// These bound the time for which one call holds the shard's lock. A log counts as 64 producers.
const TAILS_PER_CALL: usize = 64;
const BATCHES_PER_CALL: usize = 1024;
const PRODUCERS_PER_CALL: usize = 16_384;
const PRODUCERS_PER_LOG: usize = 64;

#[derive(Debug, Default)]
pub struct Tails {
    /// When each log was written up to which change, oldest first.
    written: VecDeque<(PartitionId, u64, Duration)>,
}

impl Tails {
    pub fn on_written(&mut self, id: PartitionId, sequence: u64, now: Now) {
        self.written.push_back((id, sequence, now.uptime));
    }

    /// Drops written batches, oldest first, until they take no more than `limit`. Returns whether more are due.
    pub fn trim(&mut self, table: &mut Table, limit: u64, now: Now) -> bool {
        let mut batches = 0;
        for _ in 0..TAILS_PER_CALL {
            let is_due =
                |(.., at): &mut (_, _, Duration)| table.usage.cached() > limit || now.since(*at) >= TAIL_AGE;
            let Some((id, sequence, _)) = self.written.pop_front_if(is_due) else { return false };
            table.update(id, |log| {
                batches += log.tail_len();
                log.forget_written(sequence);
                batches -= log.tail_len();
            });
            if batches >= BATCHES_PER_CALL {
                break;
            }
        }
        true
    }
}

#[derive(Debug, Default)]
pub struct Expiry {
    /// `None` until the owner knows it.
    after: Option<Duration>,
    /// Each log that has producers, with the Unix time since which one of them has been silent.
    logs: BTreeSet<(i64, PartitionId)>,
}

impl Expiry {
    pub fn set(&mut self, after: Duration) {
        self.after = Some(after);
    }

    pub fn schedule(&mut self, table: &mut Table, id: PartitionId) {
        table.update(id, |log| {
            if !log.expiry_is_scheduled
                && let Some(unix_ms) = log.producers.longest_silent_ms()
            {
                self.logs.insert((unix_ms, id));
                log.expiry_is_scheduled = true;
            }
        });
    }

    /// Forgets the producers that have been silent for too long. Returns whether more are due.
    pub fn run(&mut self, table: &mut Table, now: Now) -> bool {
        let Some(expiry) = self.after.filter(|_| !now.is_doubted) else { return false };
        let (cutoff, mut producers) = (now.unix_ms.saturating_sub(after(0, expiry)), 0);
        while producers < PRODUCERS_PER_CALL {
            // A little late, so that producers with nearly the same age go in one scan.
            let due = self.logs.first().filter(|(since, _)| after(*since, expiry / 64) <= cutoff);
            let untimed = self.logs.last().filter(|(since, _)| *since == i64::MAX);
            let Some(&(at, id)) = due.or(untimed) else { return false };
            self.logs.remove(&(at, id));
            producers += PRODUCERS_PER_LOG + table.get(id).map_or(0, |log| log.producers.len());
            if table.get(id).is_some_and(|log| log.producers.has_times_outside(cutoff, now.unix_ms)) {
                table.change(id, |log| log.producers.expire(cutoff, now.unix_ms));
            }
            table.update(id, |log| log.expiry_is_scheduled = false);
            self.schedule(table, id);
        }
        true
    }
}
