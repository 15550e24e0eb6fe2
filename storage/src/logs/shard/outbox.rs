//! What a shard has yet to tell the store, and which of its logs wait for the journal.

use std::collections::VecDeque;

use bytes::BytesMut;
use raftline_proto::{PartitionId, SegmentedBuf};

use crate::logs::disk::Garbage;
use crate::logs::journal::{Change, Head};
use crate::logs::store::Report;
use crate::logs::table::Table;

/// What a new producer counts for towards the next checkpoint. That bounds how many one checkpoint must copy.
const BYTES_PER_NEW_PRODUCER: u64 = 8 << 10;

#[derive(Debug)]
pub struct Outbox {
    /// The number of the last change.
    sequence: u64,
    report: Report,
    /// The store knows that there are changed logs, and garbage, since the last cut.
    has_reported: [bool; 2],
    is_in_line_to_compact: bool,
    /// The logs with ops that may not be durable yet, by the ops' numbers.
    awaiting: VecDeque<(u64, PartitionId)>,
    /// The next report's ops probably take as much, and a buffer that grows is copied.
    last_ops_bytes: usize,
}

impl Outbox {
    pub fn new(sequence: u64) -> Outbox {
        Outbox {
            sequence,
            report: Report { sequence, ..Report::default() },
            has_reported: [false; 2],
            is_in_line_to_compact: false,
            awaiting: VecDeque::new(),
            last_ops_bytes: 0,
        }
    }

    pub fn next_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    /// Where to encode the op with this head.
    pub fn ops_for(&mut self, head: Head) -> &mut SegmentedBuf {
        self.awaiting.push_back((head.sequence, head.partition));
        self.report.ops.get_or_insert_with(|| BytesMut::with_capacity(self.last_ops_bytes).into())
    }

    /// Returns the change's number.
    pub fn journal(&mut self, partition: PartitionId, segment_size: u64, change: &Change) -> u64 {
        let head = Head { sequence: self.next_sequence(), partition, segment_size };
        head.encode(change, self.ops_for(head));
        head.sequence
    }

    /// The next log that has an op up to `journaled`.
    pub fn pop_journaled(&mut self, journaled: u64) -> Option<PartitionId> {
        self.awaiting.pop_front_if(|(sequence, _)| *sequence <= journaled).map(|(_, id)| id)
    }

    pub fn on_append(&mut self, bytes: u64) {
        self.report.changes.appended += bytes;
        self.on_consumed(bytes);
    }

    pub fn on_new_producers(&mut self, count: usize) {
        self.report.changes.appended += count as u64 * BYTES_PER_NEW_PRODUCER;
    }

    pub fn on_consumed(&mut self, bytes: u64) {
        self.report.consumed_bytes += bytes;
    }

    pub fn consumed_bytes(&self) -> u64 {
        self.report.consumed_bytes
    }

    /// The written batches that the store counts for this shard.
    pub fn reported_cache(&self) -> u64 {
        self.report.usage[0].cached()
    }

    pub fn request_checkpoint(&mut self) {
        self.report.wants_checkpoint = true;
    }

    pub fn garbage(&mut self) -> &mut Vec<Garbage> {
        &mut self.report.garbage
    }

    /// Later changes get numbers above `sequence`. The checkpoint of this cut holds all before.
    pub fn on_cut(&mut self, sequence: u64) {
        assert!(self.sequence <= sequence, "change {} is past the cut at {sequence}", self.sequence);
        (self.sequence, self.has_reported, self.report.wants_checkpoint) = (sequence, [false; 2], false);
    }

    /// `None` if there is nothing new.
    pub fn take_report(&mut self, table: &Table, compacts: bool) -> Option<Report> {
        let (report, changes) = (&self.report, [table.has_changes(), !table.garbage.is_empty()]);
        let has_news = report.sequence != self.sequence
            || report.usage[0] != table.usage
            || report.wants_checkpoint
            || !report.garbage.is_empty()
            || changes != self.has_reported
            || compacts != self.is_in_line_to_compact;
        if !has_news {
            return None;
        }
        let next = Report { sequence: self.sequence, usage: [table.usage; 2], ..Report::default() };
        let mut report = std::mem::replace(&mut self.report, next);
        (report.sequence, report.usage[1]) = (self.sequence, table.usage);
        self.last_ops_bytes = report.ops.as_mut().map_or(self.last_ops_bytes, |ops| ops.tail().len());
        [report.changes.has_logs, report.changes.has_garbage] = changes;
        report.wants_compaction = (compacts != self.is_in_line_to_compact).then_some(compacts);
        (self.has_reported, self.is_in_line_to_compact) = (changes, compacts);
        Some(report)
    }
}
