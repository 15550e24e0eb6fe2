//! One share partition with its log and its coordinator's copy.

use std::ops::Range;
use std::time::Duration;

use prost::Message;
use raftline_metadata::GroupSettings;
use raftline_proto::batch::{Batch, BatchBuilder, Compression, Marker, ValidBatch, Writer};
use raftline_proto::internal::StoredQueue;
use raftline_proto::{ErrorCode, LeaderEpoch, Now, Offset, ProducerId};
use raftline_replication::Isolation;
use raftline_storage::{Aborted, Transaction};

pub use crate::queue::*;

pub const SECOND: Duration = Duration::from_secs(1);
pub const LOCK: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Log {
    pub batches: Vec<Batch>,
    pub view: LogView,
    pub epoch: u32,
    aborted: Aborted,
}

impl Log {
    /// Like the two below, it commits what it appends.
    pub fn append(&mut self, records: u64) {
        self.push(plain(records));
    }

    /// The records of a transaction, and its marker.
    pub fn transact(&mut self, records: u64, commits: bool) {
        let (first, writer) = (Offset(self.view.end), Writer { id: ProducerId(1), epoch: 0 });
        self.push(plain(records).within(writer));
        if !commits {
            self.aborted.insert(Offset(self.view.end), Transaction { writer, first });
        }
        self.push(Marker { writer, commits, serial: 0 }.to_batch(0));
    }

    fn push(&mut self, batch: ValidBatch) {
        let batch = batch.stamp(Offset(self.view.end), LeaderEpoch(self.epoch));
        let end = batch.header().end_offset().0;
        self.view = LogView { last_stable: end, high_watermark: end, end, ..self.view };
        self.batches.push(batch);
    }

    /// Removes a record. Its batch goes too if that is then empty, unless it `stays`.
    pub fn compact(&mut self, offset: u64, stays: bool) {
        let Some(at) = self.batches.iter().position(|batch| span(batch).contains(&offset)) else { return };
        self.batches[at] = self.batches[at].retain(|other, _, _| other.0 != offset).unwrap();
        if self.batches[at].header().record_count == 0 && !stays {
            self.batches.remove(at);
        }
    }

    /// Up to `most` batches.
    pub fn read(&self, from: u64, most: usize, isolation: Isolation) -> (Window, Vec<Batch>) {
        let end = isolation.choose(Offset(self.view.high_watermark), Offset(self.view.last_stable)).0;
        let found = self.batches.iter().filter(|batch| (from + 1..=end).contains(&span(batch).end));
        let batches = Vec::from_iter(found.take(most).cloned());
        let aborted =
            if isolation == Isolation::Committed { self.aborted.clone() } else { Aborted::default() };
        (Window::of(from..end, &batches, &aborted).unwrap(), batches)
    }
}

fn plain(records: u64) -> ValidBatch {
    let mut builder = BatchBuilder::default();
    (0..records).for_each(|_| builder.push(0, None, Some(b"job"), &[]));
    ValidBatch::new(&builder.finish(Compression::None, None), usize::MAX).unwrap()
}

fn span(batch: &Batch) -> Range<u64> {
    batch.header().base_offset.0..batch.header().end_offset().0
}

pub fn defaults() -> Rules {
    Rules::of(&GroupSettings::default())
}

pub struct Rig {
    pub log: Log,
    pub queue: SharePartition,
    pub progress: Progress,
    pub rules: Rules,
    pub now: Now,
}

impl Rig {
    /// The log has batches of these sizes, and the group begins at its start.
    pub fn new(rules: Rules, batches: &[u64]) -> Rig {
        let (mut log, now) = (Log::default(), Now::new(Duration::ZERO, 1_800_000_000_000));
        batches.iter().for_each(|records| log.append(*records));
        let queue = SharePartition::open(&StoredQueue::default(), 0, log.view, rules, now);
        let mut rig = Rig { log, queue, progress: Progress::default(), rules, now };
        rig.store();
        rig
    }

    pub fn wait(&mut self, time: Duration) {
        self.now = self.now + time;
        self.queue.advance(self.log.view, self.rules, self.now);
    }

    pub fn store(&mut self) {
        self.wait(Duration::ZERO);
        if let Some(change) = self.queue.poll_change() {
            self.progress.apply(&change);
            self.queue.on_stored();
        }
    }

    /// A new coordinator loads what is stored, and a new leader opens it.
    pub fn reload(&mut self) {
        self.reload_until(self.log.view.end);
    }

    pub fn reload_until(&mut self, unchanged_until: u64) {
        let stored = StoredQueue::decode(&self.progress.stored().encode_to_vec()[..]).unwrap();
        self.progress = Progress::restore(&stored);
        self.progress.head.serial = 0;
        self.queue = SharePartition::open(
            &self.progress.stored(),
            unchanged_until,
            self.log.view,
            self.rules,
            self.now,
        );
    }

    pub fn reset(&mut self, offset: u64) {
        self.progress = Progress::default();
        self.progress.head.end = Some(offset);
        self.reload();
    }

    /// The offsets that a worker gets with one strict request, and their delivery counts.
    pub fn take(&mut self, worker: &str, max_records: u64) -> Vec<(u64, u64, u16)> {
        self.take_with(worker, Appetite { max_records, is_strict: true, taken: 0 })
    }

    pub fn take_with(&mut self, worker: &str, mut appetite: Appetite) -> Vec<(u64, u64, u16)> {
        self.wait(Duration::ZERO);
        let Some(from) = self.queue.next_offset(0) else { return Vec::new() };
        let (window, _) = self.log.read(from, usize::MAX, self.rules.isolation);
        let acquired = self.queue.acquire(&worker.into(), &window, &mut appetite, self.now).acquired;
        acquired.into_iter().map(|one| (one.offsets.start, one.offsets.end, one.deliveries)).collect()
    }

    /// Acknowledges, and stores that.
    pub fn say(&mut self, worker: &str, offsets: Range<u64>, verdict: Verdict) -> Result<(), ErrorCode> {
        self.wait(Duration::ZERO);
        let outcome = self.queue.acknowledge(worker, &[Ack { offsets, verdict }], self.now);
        self.store();
        outcome.map(|serial| assert!(self.queue.is_stored(serial))).map_err(|error| error.code)
    }

    pub fn backlog(&self) -> Backlog {
        let LogView { start, high_watermark, .. } = self.log.view;
        Backlog::of(&self.progress.stored(), start..high_watermark, self.now.unix_ms).unwrap()
    }
}
