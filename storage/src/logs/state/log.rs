//! One partition's log. Live changes and recovery go through the same methods here.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use raftline_proto::batch::{Batch, Header, Marker};
use raftline_proto::{LeaderEpoch, Now, Offset, ProducerId};

use super::compaction_progress::CompactionProgress;
use super::pipeline::Pipeline;
use super::{
    Aborted, Damage, Epochs, Outcomes, ProducerSummary, Producers, Segment, SegmentFile, Sequence,
    Transaction, Usage, Write,
};
use crate::logs::options::{Retention, after};
use crate::logs::versioned;

#[derive(Debug, Default)]
pub struct Log {
    /// The local start. The segments hold nothing that counts before it.
    pub(crate) start: Offset,
    pub(crate) evicted: Option<Box<Evicted>>,
    pub(crate) end: Offset,
    pub(crate) durable_start: Offset,
    pub(crate) durable_end: Offset,
    pub(crate) high_watermark: Offset,
    /// Oldest first. Only the last may be unsealed.
    pub(crate) segments: Vec<Segment>,
    pub(crate) size: u64,
    pub(crate) epochs: Epochs,
    pub(crate) producers: Producers,
    /// Whether the expiry of producers has this log in its schedule.
    pub(crate) expiry_is_scheduled: bool,
    /// The number of the first checkpoint that will store its latest change, until that has captured the log.
    pub(crate) changed_for: Option<u64>,
    pub(crate) damage: Option<Box<Damage>>,
    pub(crate) compaction: Option<Box<CompactionProgress>>,
    /// `None` while the log is idle.
    pub(crate) pipeline: Option<Box<Pipeline>>,
}

/// The records before a log's local start that have not been deleted. Only the object store has them.
#[derive(Clone, Copy, prost::Message)]
pub(crate) struct Evicted {
    #[prost(uint64, tag = "1")]
    pub start: u64,
    /// A rebuild cannot tell evicted records from deleted ones, and has taken all for evicted.
    #[prost(bool, tag = "2")]
    pub is_guess: bool,
}

impl Log {
    /// The first offset that has not been deleted.
    pub fn start(&self) -> Offset {
        self.evicted.as_ref().map_or(self.start, |evicted| Offset(evicted.start))
    }

    /// The first offset that is on this disk.
    pub fn local_start(&self) -> Offset {
        self.start
    }

    /// Whether the log may really start as late as its local start. [`LogShard::settle_start`](crate::LogShard) ends that.
    pub fn start_is_guessed(&self) -> bool {
        self.evicted.as_ref().is_some_and(|evicted| evicted.is_guess)
    }

    pub(crate) fn set_evicted(&mut self, start: Offset, is_guess: bool) {
        self.evicted = (start < self.start).then(|| Box::new(Evicted { start: start.0, is_guess }));
    }

    /// A start that a crash cannot take back.
    pub fn durable_start(&self) -> Offset {
        self.durable_start
    }

    pub fn end(&self) -> Offset {
        self.end
    }

    pub fn durable_end(&self) -> Offset {
        self.durable_end
    }

    /// Between the start and the end. After a restart it may be lower than it was.
    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// The bytes in its segments.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// What is wrong with the log's files. It lasts until the log is cut, deleted, set aside or restarted.
    pub fn damage(&self) -> Option<&str> {
        self.damage.as_ref().map(|damage| &damage.what[..])
    }

    /// The epoch of the last batch, even if retention has taken that batch.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.last()
    }

    /// The largest epoch in this log that is at most `epoch`, and the offset at which the next higher
    /// one starts, or else the end. That offset may be below the start.
    pub fn epoch_end(&self, epoch: LeaderEpoch) -> (Option<LeaderEpoch>, Offset) {
        self.epochs.end_of(epoch, self.end)
    }

    /// The epoch of the batch that holds `offset`, or the last epoch for an offset past the end.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs.at(offset)
    }

    /// The producers that the log knows, by id.
    pub fn producers(&self) -> impl Iterator<Item = ProducerSummary> {
        self.producers.summaries()
    }

    /// Between the start and the high watermark. Below it every transaction has been committed or aborted.
    pub fn last_stable(&self) -> Offset {
        let transactions = self.producers.transactions.as_ref();
        transactions.map_or(self.high_watermark, |all| all.stable(self.high_watermark).max(self.start))
    }

    pub fn open_transactions(&self) -> impl Iterator<Item = Transaction> {
        self.producers.transactions.iter().flat_map(|all| all.open().values().copied())
    }

    pub fn open_transaction(&self, producer: ProducerId) -> Option<Transaction> {
        self.producers.transactions.as_ref()?.open().get(&producer).copied()
    }

    /// Take it together with a read: compaction forgets a transaction along with its records. It lacks those that are
    /// in files, which [`DiskRead::run_with`](crate::DiskRead::run_with) adds.
    pub fn aborted(&self) -> Aborted {
        self.producers.transactions.as_ref().map(|all| all.aborted().clone()).unwrap_or_default()
    }

    pub fn outcomes(&self) -> Outcomes {
        self.producers.transactions.as_deref().unwrap_or(&Default::default()).outcomes(self.high_watermark)
    }

    /// A producer's last marker from the offset `since` on, with its end.
    pub fn last_marker(&self, producer: ProducerId, since: Offset) -> Option<(Marker, Offset)> {
        self.producers.last_marker(producer, since..self.end)
    }

    /// The time that the leader gave one of a producer's latest batches, in a topic with `LogAppendTime`.
    pub fn append_time(&self, producer: ProducerId, base_offset: Offset) -> Option<i64> {
        self.producers.append_time(producer, base_offset)
    }

    /// The end of a producer's last batch or marker, or zero.
    pub fn producer_end(&self, producer: ProducerId) -> Offset {
        self.producers.end_of(producer).unwrap_or_default()
    }

    pub(crate) fn forget_aborted_before(&mut self, offset: Offset) {
        self.producers.transactions.iter_mut().for_each(|all| all.forget_aborted_before(offset));
    }

    /// Where the local start belongs now. Only whole, committed segments go.
    pub fn retention_start(&self, retention: Retention, now: Now) -> Offset {
        let mut rest = self.size;
        let expired = self.segments.iter().take_while(|segment| {
            rest -= segment.size;
            let too_old = retention.age.is_some_and(|age| after(segment.newest_ms(), age) < now.expiry_ms());
            segment.end <= self.high_watermark
                && (too_old || retention.bytes.is_some_and(|limit| rest >= limit))
        });
        expired.last().map_or(self.start, |segment| segment.end.max(self.start))
    }

    /// The end of the last segment that ends by `offset` and takes no more batches, or else the local start.
    pub fn sealed_until(&self, offset: Offset) -> Offset {
        let sealed = self.segments.iter().take_while(|segment| segment.sealed && segment.end <= offset);
        sealed.last().map_or(self.start, |segment| segment.end.max(self.start))
    }

    /// The size of the batches in `range`, if they are all in memory.
    pub fn bytes_in(&self, range: Range<Offset>) -> Option<usize> {
        let pipeline = self.pipeline.as_ref()?;
        let tail = &pipeline.tail;
        let [first, end] = [range.start, range.end].map(|offset| pipeline.tail_index(offset));
        (tail.front()?.entry.from <= range.start)
            .then(|| tail.range(first..end).map(|write| write.entry.batch.header().len).sum())
    }

    /// The bytes of the segments that lie wholly below `offset`.
    pub fn size_before(&self, offset: Offset) -> u64 {
        self.segments.iter().take_while(|segment| segment.end <= offset).map(|segment| segment.size).sum()
    }

    /// About how many bytes the segments have in `range`. Within a segment it takes all records to be of one size.
    pub fn estimate_bytes(&self, range: Range<Offset>) -> u64 {
        let segments = &self.segments[self.segments.partition_point(|segment| segment.end <= range.start)..];
        let share = |segment: &Segment| {
            let inside = range.end.min(segment.end) - range.start.max(segment.file.base);
            (u128::from(segment.size) * u128::from(inside))
                .div_ceil((segment.end - segment.file.base).max(1).into())
        };
        segments.iter().take_while(|segment| segment.file.base < range.end).map(share).sum::<u128>() as u64
    }

    /// Judges a batch by what its producer has written from the offset `since` on.
    pub fn check_sequence(&self, header: &Header, since: Offset) -> Sequence {
        self.producers.check(header, since..self.end)
    }

    /// The committed producer state, for [`LogShard::restart_at`](crate::LogShard::restart_at) on a follower.
    pub fn producer_snapshot(&self) -> Bytes {
        versioned::encode(&self.producers.snapshot(
            self.local_start(),
            self.high_watermark,
            self.last_epoch().unwrap_or_default(),
        ))
        .into()
    }

    pub(crate) fn restarted(start: Offset, producers: Producers) -> Log {
        Log { start, end: start, high_watermark: start, producers, ..Log::default() }
    }

    /// Takes constant time, so it runs after every change of a log that is in use.
    pub(crate) fn assert_invariants(&self) {
        let Log { start, high_watermark, end, durable_start, durable_end, .. } = *self;
        assert!(
            start <= high_watermark && high_watermark <= end,
            "a log from {start} to {end} has committed {high_watermark}"
        );
        assert!(durable_start <= start, "a log starts at {start}, and durably at {durable_start}");
        assert!(durable_end <= end, "a log ends at {end}, and durably at {durable_end}");
        assert!(
            self.segments.last().is_none_or(|last| last.end <= end),
            "a segment goes on past its log's end"
        );
    }

    pub(crate) fn mark_damaged(&mut self, damage: Damage) {
        match &mut self.damage {
            Some(first) => first.at = first.at.zip(damage.at).map(|(first, second)| first.max(second)),
            None => self.damage = Some(damage.into()),
        }
    }

    pub(crate) fn pipeline(&mut self) -> &mut Pipeline {
        self.pipeline.get_or_insert_default()
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage {
            stored: self.size,
            ..self.pipeline.as_ref().map(|pipeline| pipeline.usage).unwrap_or_default()
        }
    }

    pub(crate) fn open_segment(&self) -> Option<&Segment> {
        self.segments.last().filter(|segment| !segment.sealed)
    }

    pub(crate) fn seal(&mut self) {
        if let Some(last) = self.segments.last_mut() {
            last.sealed = true;
        }
    }

    pub(crate) fn roll(&mut self, file: Arc<SegmentFile>, unix_ms: i64) {
        self.seal();
        self.segments.reserve_exact(1);
        self.segments.push(Segment::new(file, unix_ms));
    }

    /// Adds a batch to the open segment, and returns what must be written for it.
    pub(crate) fn add(&mut self, sequence: u64, batch: Batch, unix_ms: i64) -> Write {
        let header = batch.header();
        self.epochs.record(header.leader_epoch, header.base_offset);
        self.producers.record(&batch, self.high_watermark, unix_ms);
        let segment = self.segments.last_mut().expect("a segment is opened before a batch is added");
        segment.aborts += usize::from(batch.marker().is_some_and(|marker| !marker.commits));
        let entry = segment.add(batch, unix_ms);
        self.end = segment.end;
        self.size += entry.end_position() - entry.position;
        Write::new(sequence, &segment.file, entry)
    }

    /// Returns the segments that leave the log.
    pub(crate) fn truncate(&mut self, end: Offset) -> Vec<Segment> {
        let kept = if end <= self.start { 0 } else { self.segments.partition_point(|s| s.file.base < end) };
        let removed = self.replace_segments(kept..self.segments.len(), Vec::new());
        if let Some(last) = self.segments.last_mut().filter(|last| last.end > end) {
            // A read learns that `end` lies in a gap from the entry after it, which may be unwritten.
            let mut tail = self.pipeline.iter().flat_map(|pipeline| &pipeline.tail).map(|write| &write.entry);
            let cut = tail.find(|entry| entry.batch.header().end_offset() > end);
            (last.end, last.truncated) = (cut.map_or(end, |entry| entry.from.min(end)), true);
            last.file.invalidate_reads();
        }
        self.seal();
        self.end = end;
        for offset in
            [&mut self.start, &mut self.durable_start, &mut self.durable_end, &mut self.high_watermark]
        {
            *offset = end.min(*offset);
        }
        self.set_evicted(self.start(), self.start_is_guessed());
        self.epochs.truncate(end);
        self.producers.truncate(end);
        self.compaction.iter_mut().for_each(|progress| progress.truncate(end));
        if let Some(pipeline) = &mut self.pipeline {
            pipeline.truncate(end);
            pipeline.evict(|_| kept == 0);
        }
        removed
    }

    /// The end of the last segment that ends by `offset`.
    pub(crate) fn boundary_before(&self, offset: Offset) -> Option<Offset> {
        self.segments.iter().map(|segment| segment.end).take_while(|end| *end <= offset).last()
    }

    /// The segment that has offsets on both sides of `offset`.
    pub(crate) fn segment_across(&self, offset: Offset) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.file.base < offset && offset < segment.end)
    }

    /// Whether a cut at `offset` leaves a log that is whole up to there. Compaction may have removed the records before
    /// it in favour of later ones.
    pub(crate) fn can_split_at(&self, offset: Offset) -> bool {
        self.start < offset
            && self.compaction.as_ref().is_none_or(|progress| progress.clean_until() <= offset)
    }

    /// A truncation of batches that will be copied again.
    pub(crate) fn cut(&mut self, end: Offset) -> Vec<Segment> {
        let removed = self.truncate(end);
        self.damage.take_if(|damage| damage.from >= end);
        removed
    }

    /// Returns the segments that leave the log.
    pub(crate) fn advance_start(&mut self, start: Offset) -> Vec<Segment> {
        (self.start, self.evicted) = (start, None);
        self.high_watermark = self.high_watermark.max(start);
        self.epochs.forget_before(start);
        self.forget_aborted_before(start);
        self.forget_tail_before(start);
        self.replace_segments(0..self.segments.partition_point(|segment| segment.end <= start), Vec::new())
    }

    /// Raises the local start alone, and returns the segments that leave the log.
    pub(crate) fn evict(&mut self, local_start: Offset) -> Vec<Segment> {
        let (start, is_guess) = (self.start(), self.start_is_guessed());
        let removed = self.advance_start(local_start);
        self.set_evicted(start, is_guess);
        self.damage.take_if(|damage| damage.at.is_some_and(|at| at < local_start));
        removed
    }

    /// For a log that has just been restarted.
    pub(crate) fn skip_to(&mut self, local_start: Offset) {
        self.end = local_start;
        self.evict(local_start);
    }

    /// Where an eviction up to `limit` would rid the log of its damage.
    pub fn end_of_damage(&self, limit: Offset) -> Option<Offset> {
        let at = self.damage.as_ref()?.at.filter(|at| *at < limit && self.start < limit)?;
        let ends = self.segments.iter().map(|segment| segment.end);
        Some(ends.into_iter().find(|end| *end > at).map_or(limit, |end| end.min(limit)))
    }

    /// Whether a crash could still bring back batches that were taken off its end.
    pub fn is_truncating(&self) -> bool {
        self.pipeline.as_ref().is_some_and(|pipeline| pipeline.is_truncating())
    }

    /// Whether the log is damaged only within its files, and still ends where it did.
    pub fn has_only_rot(&self) -> bool {
        self.damage.as_ref().is_some_and(|damage| damage.at.is_some())
    }

    pub(crate) fn forget_tail_before(&mut self, offset: Offset) {
        if let Some(pipeline) = &mut self.pipeline {
            pipeline.evict(|write| write.entry.batch.header().end_offset() <= offset);
        }
    }

    /// Drops the batches up to the change `sequence` from memory. They must have been written.
    pub(crate) fn forget_written(&mut self, sequence: u64) {
        self.pipeline.take_if(|pipeline| {
            pipeline.evict(|write| write.sequence <= sequence);
            pipeline.is_idle()
        });
    }

    pub(crate) fn replace_segments(&mut self, range: Range<usize>, new: Vec<Segment>) -> Vec<Segment> {
        self.size += new.iter().map(|segment| segment.size).sum::<u64>();
        let removed: Vec<_> = self.segments.splice(range, new).collect();
        self.size -= removed.iter().map(|segment| segment.size).sum::<u64>();
        removed
    }

    /// Moves the durable bounds as far as the finished work allows, and says whether they moved or a truncation has
    /// become durable.
    pub(crate) fn settle(&mut self, journaled: u64) -> bool {
        let (before, was_truncating) = ((self.durable_start, self.durable_end), self.is_truncating());
        let after = self.pipeline.as_mut().and_then(|pipeline| pipeline.settle(journaled)).unwrap_or(before);
        (self.durable_start, self.durable_end) = after;
        self.pipeline.take_if(|pipeline| pipeline.is_idle());
        before != after || was_truncating != self.is_truncating()
    }
}
