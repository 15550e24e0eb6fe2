//! The logs of one shard, and the changes that its owner makes to them.

mod eviction;
mod lanes;
mod outbox;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use raftline_proto::batch::Batch;
use raftline_proto::{Now, Offset, PartitionId, walk_step};

use self::outbox::Outbox;
use super::compaction::{self, Compaction};
use super::disk::Fate;
use super::journal::{Change, Head};
use super::memory::{Expiry, Tails};
use super::options::{self, Durability, LogConfig};
use super::read::Read;
use super::schedule::Schedule;
use super::scrub::Scrub;
use super::search::TimeSearch;
use super::state::{Damage, Log, Need, Producers, SegmentFile};
use super::store::Store;
use super::table::Table;
use crate::Error;
use crate::fs::BLOCK_BYTES;

/// While a log takes bulk appends, a batch of this part of `bulk_bytes` counts as one too.
const BULK_FRACTION: u64 = 4;

#[derive(Debug)]
pub struct LogShard {
    index: usize,
    store: Arc<Store>,
    table: Table,
    /// Stands for every partition that was never written.
    empty: Log,
    outbox: Outbox,
    schedule: Schedule,
    tails: Tails,
    expiry: Expiry,
    compactions: compaction::Queue,
    scrub: Scrub,
    /// The jobs that are running, or have failed.
    running: Vec<super::Lane>,
    /// The sequence number of the last cut, and whether its checkpoint has logs to capture.
    cut: u64,
    is_capturing: bool,
    /// For each checkpoint that this shard has not caught up with: its sequence number, and the logs in it.
    in_checkpoints: VecDeque<(u64, Vec<PartitionId>)>,
}

impl LogShard {
    pub(super) fn new(
        index: usize,
        store: &Arc<Store>,
        mut table: Table,
        sequence: u64,
        now: Now,
    ) -> LogShard {
        let mut expiry = Expiry::default();
        table.ids().collect::<Vec<_>>().into_iter().for_each(|id| expiry.schedule(&mut table, id));
        LogShard {
            index,
            store: store.clone(),
            scrub: Scrub::new(&table, &store.options, now),
            table,
            empty: Log::default(),
            outbox: Outbox::new(sequence),
            schedule: Schedule::default(),
            tails: Tails::default(),
            expiry,
            compactions: compaction::Queue::default(),
            running: Vec::new(),
            cut: sequence,
            is_capturing: false,
            in_checkpoints: VecDeque::new(),
        }
    }

    /// Takes the logs out, as if the shard had never reported them.
    pub(super) fn into_table(mut self) -> Table {
        let table = std::mem::take(&mut self.table);
        self.report();
        table
    }

    pub fn index(&self) -> usize {
        self.index
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub fn get(&self, id: PartitionId) -> &Log {
        self.table.get(id).unwrap_or(&self.empty)
    }

    pub fn contains(&self, id: PartitionId) -> bool {
        self.table.get(id).is_some()
    }

    /// The partitions that have a log, in no order.
    pub fn ids(&self) -> impl Iterator<Item = PartitionId> {
        self.table.ids()
    }

    /// Up to `count` logs, as the [next step](walk_step) of a walk.
    pub fn walk(
        &self,
        left: &mut usize,
        count: usize,
    ) -> impl Iterator<Item = (PartitionId, &Log)> + use<'_> {
        walk_step(self.table.len(), left, count).filter_map(|index| self.table.nth(index))
    }

    /// Whole batches, from the one that holds `from` or else the first after it, that end at or before
    /// `until`. The first comes whole even above `max_bytes`. There may be more than one read returns.
    pub fn read(&self, id: PartitionId, from: Offset, until: Offset, max_bytes: usize) -> Read {
        Read::plan(&self.store.disk, self.get(id), from, until, max_bytes)
    }

    /// Plans a search for the first record from the start on, and before `until`, whose timestamp is at
    /// least `unix_ms`.
    pub fn find_time(&self, id: PartitionId, unix_ms: i64, until: Offset) -> TimeSearch {
        TimeSearch::for_time(&self.store.disk, self.get(id), unix_ms, until)
    }

    /// Plans a search for the first record with the latest time, from the start on and before `until`.
    pub fn find_newest(&self, id: PartitionId, until: Offset) -> TimeSearch {
        TimeSearch::for_newest(&self.store.disk, self.get(id), until)
    }

    /// As [`Store::is_full`], counting what this shard has yet to report.
    pub fn is_full(&self) -> bool {
        let available = self.store.published.available_bytes.load(Relaxed);
        available.saturating_sub(self.outbox.consumed_bytes()) < self.store.options.disk_reserve
    }

    /// A producer is forgotten this long after its last batch. Until this is called, none is.
    pub fn set_producer_expiry(&mut self, expiry: Duration) {
        self.expiry.set(expiry);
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
                || open.aborts >= self.store.options.aborted_in_memory
                || options::after(open.oldest_ms(), config.segment_age) < header.max_timestamp
                || options::after(open.created_ms, config.segment_age) <= now.unix_ms
        });
        let changes_epoch = log.last_epoch() != Some(header.leader_epoch);
        let schedules_expiry = header.producer.is_some() && !log.expiry_is_scheduled;
        let need = self.route(log, len, config.durability);
        if rolls {
            let base = log.end.min(header.base_offset);
            let (serial, created_ms) = (self.store.take_serials(1), now.unix_ms);
            let file = SegmentFile::new(id, base, serial, false);
            self.record(id, Change::Roll { serial, base, created_ms }, |log| log.roll(file, created_ms));
            self.outbox.on_consumed(BLOCK_BYTES as u64);
            if !config.compacts {
                self.file_aborted(id);
            }
        }
        if rolls || changes_epoch {
            self.record(id, Change::Epoch(header.leader_epoch), |_| ());
        }
        let (sequence, max_producers) = (self.outbox.next_sequence(), self.store.options.max_producers);
        let is_first = self.table.change(id, |log| {
            let producers = log.producers.len();
            let write = log.add(sequence, batch, now.birth_ms());
            self.outbox.on_new_producers(log.producers.len().saturating_sub(producers));
            log.producers.limit(max_producers);
            write.file.is_copy.store(config.is_copy, Relaxed);
            if need == Need::Journal {
                let head = Head { sequence, partition: id, segment_size: write.entry.position };
                head.encode_append(&write.entry.batch, self.outbox.ops_for(head));
            }
            log.assert_invariants();
            let (start, end, pipeline) = (log.start(), log.end, log.pipeline());
            pipeline.push_write(write);
            pipeline.push_step(sequence, need, len, start, end);
            pipeline.unwritten.len() == 1
        });
        if schedules_expiry {
            self.expiry.schedule(&mut self.table, id);
        }
        self.schedule.on_append(id, need, is_first);
        self.outbox.on_append(len);
    }

    fn route(&self, log: &Log, len: u64, durability: Durability) -> Need {
        let (pipeline, bulk_bytes) = (log.pipeline.as_deref(), self.store.options.bulk_bytes);
        // What was appended without a sync must get one before anything after it is called durable.
        let follows_volatile = pipeline.is_some_and(|p| p.volatile > p.synced.max(p.sync_wanted));
        let is_bulk = log.usage().undurable + len >= bulk_bytes
            || pipeline.is_some_and(|p| p.is_bulk && len >= bulk_bytes / BULK_FRACTION);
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
        self.expiry.schedule(&mut self.table, id);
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
        } else if start > log.start() {
            self.settle_start(id, start);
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
        self.cut(id, self.get(id).boundary_before(offset), Fate::Kept);
    }

    /// Like [`set_aside_from`](Self::set_aside_from), but the batches before `offset` stay in the log, unless compaction
    /// has gone past it. A transaction that has committed after `offset` does not become open again.
    pub fn split_off(&mut self, id: PartitionId, offset: Offset) {
        let log = self.get(id);
        if offset < log.end {
            let end = if log.can_split_at(offset) { Some(offset) } else { log.boundary_before(offset) };
            self.cut(id, end, Fate::Kept);
        }
    }

    /// Takes out a damaged segment and those after it, so that they can be copied again.
    pub fn cut_damage(&mut self, id: PartitionId) {
        if let Some(from) = self.get(id).damage.as_ref().map(|damage| damage.from) {
            self.cut(id, self.get(id).boundary_before(from), Fate::Replaced);
        }
    }

    /// Lets a rebuilt log go on without the offsets that it lacks, and says which those are. Other damage stays.
    pub fn accept_gap(&mut self, id: PartitionId) -> Option<Damage> {
        self.get(id).damage.as_ref().filter(|damage| damage.is_gap)?;
        self.checkpoint_now();
        self.table.change(id, |log| log.damage.take().map(|damage| *damage))
    }

    /// Has a checkpoint begin that holds every change so far.
    pub fn checkpoint_now(&mut self) {
        self.outbox.request_checkpoint();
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

    /// Has the log's aborted transactions moved from memory to files, if it has many.
    pub fn file_aborted(&mut self, id: PartitionId) {
        if self.store.published.is_version_2.load(Relaxed)
            && self.get(id).aborted().len() >= self.store.options.aborted_in_memory
        {
            self.compactions.request_filing(id);
        }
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

    /// With no `end`, the whole log goes.
    fn cut(&mut self, id: PartitionId, end: Option<Offset>, fate: Fate) {
        match end.filter(|_| self.store.published.is_version_2.load(Relaxed)) {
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
        let truncates = matches!(change, Change::Truncate(_) | Change::Cut(..) | Change::Restart { .. });
        let sequence = self.journal_change(id, change);
        self.table.change(id, |log| {
            let result = apply(log);
            if truncates {
                log.pipeline().truncated = sequence;
            }
            let (start, end) = (log.start(), log.end);
            log.pipeline().push_step(sequence, Need::Journal, 0, start, end);
            log.assert_invariants();
            result
        })
    }

    fn journal_change(&mut self, id: PartitionId, change: Change) -> u64 {
        let segment_size = self.get(id).open_segment().map_or(0, |segment| segment.size);
        self.outbox.journal(id, segment_size, &change)
    }
}
