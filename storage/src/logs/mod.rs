//! The partition logs of one broker.
//!
//! [`Logs`] is memory only. A change takes effect there at once, and reaches the disk through
//! [`Job`]s, which the owner runs outside its lock, one at a time on each [`Lane`] and in any order
//! between lanes. Finished jobs move each log's durable end, in the order of its changes.
//!
//! A batch becomes durable in one of three ways. A small one goes to the journal, which all logs
//! share, and to its segment much later. A large one goes to its segment alone, which is then synced,
//! and the journal notes that sync. With [`Durability::Replicated`] it goes to its segment, and nothing
//! waits for a sync. Every other change goes to the journal.
//!
//! A checkpoint syncs the segments and stores the state of the changed logs. Recovery loads the last
//! one, replays the journal after it, and reads the batches that skipped the journal from the segments.

mod checkpoint;
mod compaction;
mod disk;
mod inspect;
mod job;
mod journal;
mod lanes;
mod options;
mod read;
mod read_error;
mod rebuild;
mod recovery;
mod replay;
mod schedule;
mod scrub;
mod search;
mod state;
mod table;
mod upkeep;
mod versioned;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use raftline_proto::batch::Batch;
use raftline_proto::{Now, Offset, PartitionId};

pub use self::compaction::Compaction;
pub use self::disk::aside::SetAside;
use self::disk::{Disk, Fate};
pub use self::inspect::{AsideSegment, Inspection};
pub use self::job::{Done, Job, Lane};
use self::journal::{Change, Journal, Op};
pub use self::options::{Durability, LogConfig, Options, Retention};
pub use self::read::{DiskRead, Read};
pub use self::read_error::ReadError;
use self::schedule::Schedule;
use self::scrub::Scrub;
pub use self::search::TimeSearch;
pub use self::state::{Aborted, Damage, Log, Outcomes, ProducerSummary, Sequence, Transaction};
use self::state::{Need, Producers, SegmentFile};
use self::table::Table;
pub use self::upkeep::DiskUsage;
use self::upkeep::Upkeep;
use crate::Error;

#[derive(Debug)]
pub struct Logs {
    options: Options,
    disk: Arc<Disk>,
    table: Table,
    /// Stands for every partition that was never written.
    empty: Log,
    journal: Journal,
    schedule: Schedule,
    upkeep: Upkeep,
    compactions: compaction::Queue,
    scrub: Scrub,
    /// The number of the last change.
    sequence: u64,
    /// The serial of the last segment.
    last_serial: u64,
    stopped_cleanly: bool,
    allows_cuts: bool,
}

impl Logs {
    /// Whether the previous run ended with [`close`](Self::close).
    pub fn stopped_cleanly(&self) -> bool {
        self.stopped_cleanly
    }

    pub fn get(&self, id: PartitionId) -> &Log {
        self.table.get(id).unwrap_or(&self.empty)
    }

    pub fn contains(&self, id: PartitionId) -> bool {
        self.table.get(id).is_some()
    }

    /// The partitions that have a log, in order.
    pub fn ids(&self) -> impl Iterator<Item = PartitionId> {
        self.table.ids()
    }

    /// Whole batches, from the one that holds `from` or else the first after it, that end at or before
    /// `until`. The first comes whole even above `max_bytes`. There may be more than one read returns.
    pub fn read(&self, id: PartitionId, from: Offset, until: Offset, max_bytes: usize) -> Read {
        Read::plan(&self.disk, self.get(id), from, until, max_bytes)
    }

    /// Plans a search for the first record from the start on, and before `until`, whose timestamp is at
    /// least `unix_ms`.
    pub fn find_time(&self, id: PartitionId, unix_ms: i64, until: Offset) -> TimeSearch {
        TimeSearch::for_time(&self.disk, self.get(id), unix_ms, until)
    }

    /// Plans a search for the first record with the latest time, from the start on and before `until`.
    pub fn find_newest(&self, id: PartitionId, until: Offset) -> TimeSearch {
        TimeSearch::for_newest(&self.disk, self.get(id), until)
    }

    pub fn disk_usage(&self) -> DiskUsage {
        self.upkeep.disk_usage(&self.table)
    }

    /// Whether free space is below the reserve, so that callers should refuse appends. It clears unaided.
    pub fn is_full(&self) -> bool {
        self.disk_usage().available_bytes < self.options.disk_reserve
    }

    /// Whether so much waits for the disk that callers should stop appending for now.
    pub fn is_backlogged(&self) -> bool {
        self.schedule.is_backlogged(&self.table, &self.journal, &self.options)
    }

    /// A producer is forgotten this long after its last batch. Until this is called, none is.
    pub fn set_producer_expiry(&mut self, expiry: Duration) {
        self.upkeep.set_producer_expiry(expiry);
    }

    /// Adds a batch at the end or after it, with the last epoch or a later one. The first batch of an
    /// empty log may also begin before the start.
    pub fn append(&mut self, id: PartitionId, batch: Batch, config: LogConfig, now: Now) {
        let (log, header) = (self.get(id), *batch.header());
        let straddles_start = log.segments.is_empty() && header.end_offset() > log.end;
        assert!(header.base_offset >= log.end || straddles_start, "{id}: a batch overlaps the log");
        assert!(Some(header.leader_epoch) >= log.last_epoch(), "{id}: a batch has an older epoch");
        let len = header.len as u64;
        // By the records' times, so that old records do not wait for newer ones to expire, and by the clock.
        let rolls = log.open_segment().is_none_or(|open| {
            open.size + len > config.segment_bytes
                || options::after(open.oldest_ms(), config.segment_age) < header.max_timestamp
                || options::after(open.created_ms, config.segment_age) <= now.unix_ms
        });
        let changes_epoch = log.last_epoch() != Some(header.leader_epoch);
        let need = self.route(log, len, config.durability);
        if rolls {
            let base = log.end.min(header.base_offset);
            self.last_serial += 1;
            let (serial, created_ms) = (self.last_serial, now.unix_ms);
            let file = SegmentFile::new(id, base, serial, false);
            self.record(id, Change::Roll { serial, base, created_ms }, |log| log.roll(file, created_ms));
            self.upkeep.on_new_file();
        }
        if rolls || changes_epoch {
            self.record(id, Change::Epoch(header.leader_epoch), |_| ());
        }
        self.sequence += 1;
        let (sequence, max_producers) = (self.sequence, self.options.max_producers);
        let change = (need == Need::Journal).then(|| Change::Append(batch.clone()));
        let segment_size = self.table.change(id, |log| {
            let write = log.add(sequence, batch, now.birth_ms());
            log.producers.limit(max_producers);
            write.file.is_copy.store(config.is_copy, Ordering::Relaxed);
            let (position, start, end) = (write.entry.position, log.start, log.end);
            log.pipeline().push_write(write);
            log.pipeline().push_step(sequence, need, len, start, end);
            log.assert_invariants();
            position
        });
        if let Some(change) = change {
            self.journal.push(Op { sequence, partition: id, segment_size, change });
        }
        if header.producer.is_some() {
            self.upkeep.schedule_expiry(&mut self.table, id);
        }
        self.schedule.on_append(id, need, len);
        self.upkeep.on_append(len);
    }

    fn route(&self, log: &Log, len: u64, durability: Durability) -> Need {
        // What was appended without a sync must get one before anything after it is called durable.
        let follows_volatile =
            log.pipeline.as_ref().is_some_and(|p| p.volatile > p.synced.max(p.sync_wanted));
        let is_bulk = log.usage().undurable + len >= self.options.bulk_bytes;
        match durability {
            Durability::Replicated => Need::SegmentWrite,
            Durability::Fsync if follows_volatile || is_bulk => Need::SegmentSync,
            Durability::Fsync => Need::Journal,
        }
    }

    /// Removes the batches from `end` on, which must not be inside one. It may be below the high
    /// watermark and even the start, which then drop with it.
    pub fn truncate(&mut self, id: PartitionId, end: Offset) {
        if end < self.get(id).end {
            let removed = self.record(id, Change::Truncate(end), |log| log.truncate(end));
            self.table.discard(removed, Fate::Removed);
        }
    }

    /// Discards the log and continues at `start`, with the leader's [`Log::producer_snapshot`]. The
    /// durable end is zero until that is on disk. The files of a damaged log are set aside.
    pub fn restart_at(&mut self, id: PartitionId, start: Offset, producers: Bytes) -> Result<(), Error> {
        let restarted = Log::restarted(start, Producers::from_snapshot(&producers)?);
        self.remove(id, if self.get(id).damage.is_some() { Fate::Kept } else { Fate::Removed });
        self.record(id, Change::Restart { start, producers }, |log| *log = restarted);
        self.upkeep.schedule_expiry(&mut self.table, id);
        Ok(())
    }

    /// Raises the high watermark, as far as the end. Checkpoints save it.
    pub fn set_high_watermark(&mut self, id: PartitionId, offset: Offset) {
        let log = self.get(id);
        let offset = offset.min(log.end);
        if offset > log.high_watermark {
            self.table.change(id, |log| log.high_watermark = offset);
        }
    }

    /// Raises the start, as far as the high watermark. Segments that end by it are deleted.
    pub fn advance_start(&mut self, id: PartitionId, start: Offset) {
        let log = self.get(id);
        let start = start.min(log.high_watermark);
        if start > log.start {
            let removed = self.record(id, Change::AdvanceStart(start), |log| log.advance_start(start));
            self.table.discard(removed, Fate::Removed);
        }
    }

    /// Starts the age of the records with no timestamp that were appended while the time was in doubt.
    pub fn settle_times(&mut self, id: PartitionId, now: Now) {
        if !now.is_doubted && self.get(id).segments.iter().any(|segment| segment.untimed_ms > now.unix_ms) {
            self.table.change(id, |log| {
                log.segments
                    .iter_mut()
                    .for_each(|segment| segment.untimed_ms = segment.untimed_ms.min(now.unix_ms))
            });
        }
    }

    /// Deletes a log. The partition may be written again at once.
    pub fn delete(&mut self, id: PartitionId) {
        self.remove(id, Fate::Removed);
    }

    /// Like [`delete`](Self::delete), but the segments move to `set-aside/`, and stay there.
    pub fn set_aside(&mut self, id: PartitionId) {
        self.remove(id, Fate::Kept);
    }

    /// Moves the segment that holds `offset` to `set-aside/`, with those after it. They stay there.
    pub fn set_aside_from(&mut self, id: PartitionId, offset: Offset) {
        self.cut(id, offset, Fate::Kept);
    }

    /// Takes out a damaged segment and those after it, so that they can be copied again.
    pub fn cut_damage(&mut self, id: PartitionId) {
        if let Some(from) = self.get(id).damage.as_ref().map(|damage| damage.from) {
            self.cut(id, from, Fate::Replaced);
        }
    }

    /// Lets a rebuilt log go on without the offsets that it lacks, and says which those are. Other damage stays.
    pub fn accept_gap(&mut self, id: PartitionId) -> Option<Damage> {
        self.get(id).damage.as_ref().filter(|damage| damage.is_gap)?;
        self.checkpoint_now();
        self.table.change(id, |log| log.damage.take().map(|damage| *damage))
    }

    /// Raises the format to version 2, for good. Until then a log is set aside only as a whole.
    pub fn allow_cuts(&mut self) {
        if !std::mem::replace(&mut self.allows_cuts, true) {
            self.checkpoint_now();
        }
    }

    /// Records what a read found, for [`Log::damage`]. The first report stays.
    pub fn mark_damaged(&mut self, id: PartitionId, damage: Damage) {
        if self.table.get(id).is_some_and(|log| log.damage.is_none()) {
            self.table.change(id, |log| log.mark_damaged(damage));
            self.checkpoint_now();
        }
    }

    /// Queues a pass over a log if one is due. It costs no I/O otherwise, so it suits a periodic sweep.
    pub fn compact(&mut self, id: PartitionId, policy: Compaction, now: Now) {
        // A pass records when it saw each tombstone.
        if now.is_doubted {
            return;
        }
        if self.get(id).open_segment().is_some_and(|open| policy.seals(open, now)) {
            self.record(id, Change::Seal, Log::seal);
        }
        self.table.get(id).into_iter().for_each(|log| self.compactions.request(id, log, policy, now));
    }

    /// Takes over a leader's [`Log::tombstones_removed_until`]. It is durable before any later batch.
    pub fn inherit_tombstones_removed_until(&mut self, id: PartitionId, until: Offset) {
        if until > self.get(id).tombstones_removed_until() {
            self.record(id, Change::TombstonesRemoved(until), |log| log.note_tombstones_removed(until));
        }
    }

    /// The offset after the last tombstone or marker that compaction has removed since this was last asked.
    pub fn take_removal(&mut self, id: PartitionId) -> Option<Offset> {
        self.compactions.take_removal(id)
    }

    /// Makes a running pass give up soon, and starts no other. Without it a stop may wait for minutes.
    pub fn stop_compaction(&mut self) {
        self.compactions.stop();
    }

    fn cut(&mut self, id: PartitionId, offset: Offset, fate: Fate) {
        match self.get(id).boundary_before(offset).filter(|_| self.allows_cuts) {
            Some(end) => {
                self.table.complete_files(id, end, fate);
                let removed = self.record(id, Change::Cut(end, fate), |log| log.cut(end));
                self.table.discard(removed, fate);
            }
            None => self.remove(id, fate),
        }
        // The copy that follows may need the room.
        self.checkpoint_now();
    }

    fn remove(&mut self, id: PartitionId, fate: Fate) {
        if self.contains(id) {
            self.journal_change(id, Change::Remove(fate));
            self.table.remove(id, fate);
        }
    }

    /// Makes a change to a log, which becomes durable through the journal.
    fn record<T>(&mut self, id: PartitionId, change: Change, apply: impl FnOnce(&mut Log) -> T) -> T {
        let sequence = self.journal_change(id, change);
        self.table.change(id, |log| {
            let result = apply(log);
            let (start, end) = (log.start, log.end);
            log.pipeline().push_step(sequence, Need::Journal, 0, start, end);
            log.assert_invariants();
            result
        })
    }

    fn journal_change(&mut self, id: PartitionId, change: Change) -> u64 {
        self.sequence += 1;
        let segment_size = self.get(id).open_segment().map_or(0, |segment| segment.size);
        self.journal.push(Op { sequence: self.sequence, partition: id, segment_size, change });
        self.sequence
    }
}
