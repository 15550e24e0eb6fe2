//! Segments, and the entries in their files.
//!
//! A byte of a segment file has one value for ever. A truncation only lowers the segment's end, and
//! the log goes on in a new file whose name was never used. So any job may be given any entry, even
//! one that another job has, and no read ever sees a file change.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use parking_lot::Mutex;
use raftline_proto::batch::Batch;
use raftline_proto::{Offset, PartitionId};

use super::place::Bookmarks;
use crate::checksum;

pub const GAP_LEN: usize = 16;

/// Precedes a batch that does not start where the one before it ended. A batch's base offset is
/// outside its checksum, so without this a changed offset could pass for a gap. No batch starts with
/// the first byte, since offsets are not negative.
pub fn gap_marker(from: Offset, to: Offset) -> [u8; GAP_LEN] {
    let mut marker = *b"\xffgap____________";
    marker[4..12].copy_from_slice(&to.0.to_le_bytes());
    let crc = checksum(&[&from.0.to_le_bytes(), &to.0.to_le_bytes()]);
    marker[12..].copy_from_slice(&crc.to_le_bytes());
    marker
}

/// A batch and its place in a segment file.
#[derive(Clone, Debug)]
pub struct SegmentEntry {
    pub position: u64,
    /// Where the entry before this one ended.
    pub from: Offset,
    /// The latest timestamp in the entries before this one.
    pub earlier_timestamp: i64,
    pub batch: Batch,
}

impl SegmentEntry {
    pub fn gap(&self) -> Option<[u8; GAP_LEN]> {
        self.has_gap().then(|| gap_marker(self.from, self.batch.header().base_offset))
    }

    pub fn end_position(&self) -> u64 {
        self.position + (self.batch.header().len + if self.has_gap() { GAP_LEN } else { 0 }) as u64
    }

    fn has_gap(&self) -> bool {
        self.from != self.batch.header().base_offset
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileKind {
    Log,
    Index,
    Aborted,
}

/// Names the files of a segment. They are not removed while a job or a read holds a reference.
#[derive(Debug)]
pub struct SegmentFile {
    pub partition: PartitionId,
    pub base: Offset,
    /// Unique in the data directory.
    pub serial: u64,
    /// Rises when the segment is truncated or leaves its log, which makes planned reads stale.
    version: AtomicU32,
    /// The directory was synced after the file was created.
    pub name_is_durable: AtomicBool,
    /// Held during a sync. The kernel reports a failure to one caller, and every other must learn of it.
    pub sync_failure: Mutex<Option<String>>,
    /// The latest run of bytes that has been written. Held during a write.
    pub written: Mutex<Range<u64>>,
    pub bookmarks: Mutex<Bookmarks>,
    /// Its last batch came from a leader, so no consumer reads it here.
    pub is_copy: AtomicBool,
    /// A consumer or a follower has read it, and so is too far behind for the batches in memory.
    pub has_readers: AtomicBool,
    /// How much of it was released from the page cache, in steps.
    pub released: AtomicU32,
}

impl SegmentFile {
    pub fn new(partition: PartitionId, base: Offset, serial: u64, name_is_durable: bool) -> Arc<Self> {
        let (version, sync_failure, written, bookmarks, is_copy, has_readers, released) = Default::default();
        Arc::new(Self {
            partition,
            base,
            serial,
            version,
            name_is_durable: name_is_durable.into(),
            sync_failure,
            written,
            bookmarks,
            is_copy,
            has_readers,
            released,
        })
    }

    pub fn name(&self, kind: FileKind) -> String {
        let extension = match kind {
            FileKind::Log => "log",
            FileKind::Index => "index",
            FileKind::Aborted => "aborted",
        };
        format!("{}-{:020}-{}.{extension}", self.partition, self.base.0, self.serial)
    }

    pub fn parse_name(name: &str) -> Option<(Arc<Self>, FileKind)> {
        let mut parts = name.split(['-', '.']);
        let partition = PartitionId::new(parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let file =
            Self::new(partition, Offset(parts.next()?.parse().ok()?), parts.next()?.parse().ok()?, true);
        let kind = match parts.next()? {
            "log" => FileKind::Log,
            "index" => FileKind::Index,
            _ => FileKind::Aborted,
        };
        (file.name(kind) == name).then_some((file, kind))
    }

    pub fn version(&self) -> u32 {
        self.version.load(Ordering::Acquire)
    }

    pub fn invalidate_reads(&self) {
        self.version.fetch_add(1, Ordering::Release);
    }
}

#[derive(Clone, Debug)]
pub struct Segment {
    pub file: Arc<SegmentFile>,
    pub end: Offset,
    /// The bytes of all entries, written or not, and truncated ones too.
    pub size: u64,
    /// Never below a timestamp in the segment, and -1 if it has none.
    pub max_timestamp: i64,
    /// Of its first batch that has a timestamp, or -1.
    pub first_timestamp: i64,
    /// When a record with no timestamp was last appended, as a [birth time](raftline_proto::Now::birth_ms), or -1.
    pub untimed_ms: i64,
    pub created_ms: i64,
    /// Takes no more entries.
    pub sealed: bool,
    /// Its end was lowered, and the file may go on past it.
    pub truncated: bool,
    /// A file lists the aborted transactions that have records in it, and the log may have forgotten them.
    pub has_aborted_file: bool,
    /// How many abort markers it has been given since the broker started.
    pub aborts: usize,
    /// Has entries that no checkpoint has synced.
    pub dirty: bool,
}

impl Segment {
    pub fn new(file: Arc<SegmentFile>, created_ms: i64) -> Self {
        Self {
            end: file.base,
            file,
            size: 0,
            max_timestamp: -1,
            first_timestamp: -1,
            untimed_ms: -1,
            created_ms,
            sealed: false,
            truncated: false,
            has_aborted_file: false,
            aborts: 0,
            dirty: false,
        }
    }

    pub fn add(&mut self, batch: Batch, appended_ms: i64) -> SegmentEntry {
        let header = batch.header();
        if self.first_timestamp < 0 {
            self.first_timestamp = header.max_timestamp;
        }
        if header.has_untimed_record() {
            self.untimed_ms = self.untimed_ms.max(appended_ms);
        }
        let entry = SegmentEntry {
            position: self.size,
            from: self.end,
            earlier_timestamp: self.max_timestamp,
            batch,
        };
        self.size = entry.end_position();
        self.end = entry.batch.header().end_offset();
        self.max_timestamp = self.max_timestamp.max(entry.batch.header().max_timestamp);
        self.dirty = true;
        entry
    }

    /// The time of its newest record, from which retention counts. A record with no timestamp has that of its append.
    pub fn newest_ms(&self) -> i64 {
        Some(self.max_timestamp.max(self.untimed_ms)).filter(|newest| *newest >= 0).unwrap_or(self.created_ms)
    }

    /// The time of its first record.
    pub fn oldest_ms(&self) -> i64 {
        if self.first_timestamp < 0 { self.created_ms } else { self.first_timestamp }
    }
}
