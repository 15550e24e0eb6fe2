//! Reads. They are planned in memory, and those that need the disk run outside the owner's lock.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use raftline_proto::Offset;
use raftline_proto::batch::{Batch, Header};

use super::aborted_file;
use super::disk::{Cursor, Disk, Place, index};
use super::read_error::ReadError;
use super::state::{Aborted, Damage, Epochs, Log, Segment, SegmentFile, Write};

const MAX_READ_AHEAD: usize = 4 << 20;

#[derive(Debug)]
pub enum Read {
    Ready(Vec<Batch>),
    Disk(DiskRead),
}

/// The part of a segment that is on disk, as it was when a read was planned.
#[derive(Debug)]
pub(super) struct Extent {
    pub file: Arc<SegmentFile>,
    version: u32,
    size: u64,
    pub end: Offset,
    has_aborted_file: bool,
}

impl Extent {
    pub fn whole(segment: &Segment) -> Extent {
        Extent {
            file: segment.file.clone(),
            version: segment.file.version(),
            size: segment.size,
            end: segment.end,
            has_aborted_file: segment.has_aborted_file,
        }
    }

    /// Adds what its file has of the transactions that were aborted with records at `offsets`.
    pub fn add_aborted(
        &self,
        disk: &Disk,
        offsets: Range<Offset>,
        to: &mut Aborted,
    ) -> Result<(), ReadError> {
        if self.has_aborted_file {
            aborted_file::load(disk, &self.file, self.end, offsets, to)
        } else {
            Ok(())
        }
    }

    pub fn is_stale(&self) -> bool {
        self.file.version() != self.version
    }

    /// A cursor at the last indexed place for which `is_early` holds.
    pub fn seek<'a>(
        &'a self,
        disk: &'a Disk,
        is_early: impl Fn(&Place) -> bool,
    ) -> Result<Cursor<'a>, ReadError> {
        Cursor::new(disk, &self.file, index::seek(disk, &self.file, self.size, is_early), self.size)
    }

    /// The next batch that ends after `from`, fully checked.
    pub fn next(
        &self,
        cursor: &mut Cursor,
        from: Offset,
        epochs: &Epochs,
    ) -> Result<Option<Batch>, ReadError> {
        while cursor.place().from < self.end {
            let header = cursor.peek()?;
            // If a header lies about where its batch ends, the next one does not follow from it.
            if header.end_offset() <= from {
                cursor.skip(&header);
                continue;
            }
            let batch = cursor.take()?.batch;
            if header.end_offset() > self.end {
                break;
            }
            if epochs.at(header.base_offset) != Some(header.leader_epoch) {
                let Header { base_offset, leader_epoch, .. } = header;
                return Err(
                    cursor.damaged(format_args!("offset {base_offset} is not of epoch {leader_epoch}"))
                );
            }
            return Ok(Some(batch));
        }
        Ok(None)
    }
}

impl Log {
    pub(super) fn tail(&self) -> impl Iterator<Item = &Write> {
        self.pipeline.iter().flat_map(|pipeline| &pipeline.tail)
    }

    pub(super) fn tail_len(&self) -> usize {
        self.pipeline.as_ref().map_or(0, |pipeline| pipeline.tail.len())
    }

    /// The segments with offsets from `from` on that are not in the tail.
    pub(super) fn on_disk(&self, from: Offset) -> impl Iterator<Item = (&Segment, Extent)> {
        let tail = self.tail().next();
        let tail_from = tail.map_or(self.end, |write| write.entry.from);
        let segments = self.segments[self.segments.partition_point(|segment| segment.end <= from)..].iter();
        segments.take_while(move |segment| from.max(segment.file.base) < tail_from).filter_map(
            move |segment| {
                let mut extent = Extent::whole(segment);
                if let Some(entry) = tail.map(|write| &write.entry).filter(|_| tail_from < segment.end) {
                    (extent.size, extent.end) = (entry.position, entry.from);
                }
                if segment.truncated {
                    // What was cut from it has left the tail, written or not. The rest leaves only once it is in the file.
                    let mut unwritten = self.pipeline.iter().flat_map(|pipeline| &pipeline.unwritten);
                    let first = unwritten.find(|write| {
                        write.file.serial == segment.file.serial
                            && write.entry.batch.header().end_offset() > segment.end
                    });
                    extent.size = first.map_or(extent.size, |write| write.entry.position.min(extent.size));
                }
                (segment.file.base < extent.end).then_some((segment, extent))
            },
        )
    }

    fn read_tail(&self, from: Offset, until: Offset, max_bytes: usize) -> Vec<Batch> {
        let Some(pipeline) = &self.pipeline else { return Vec::new() };
        let mut budget = Budget { until, max_bytes, taken: 0 };
        let batches = pipeline.tail.range(pipeline.tail_index(from)..).map(|write| &write.entry.batch);
        batches.take_while(|batch| budget.admit(batch.header())).cloned().collect()
    }
}

struct Budget {
    until: Offset,
    max_bytes: usize,
    taken: usize,
}

impl Budget {
    fn admit(&mut self, header: &Header) -> bool {
        let fits = header.end_offset() <= self.until
            && (self.taken == 0 || self.taken + header.len <= self.max_bytes);
        self.taken += header.len;
        fits
    }
}

impl Read {
    pub(super) fn plan(disk: &Arc<Disk>, log: &Log, from: Offset, until: Offset, max_bytes: usize) -> Read {
        let (from, until) = (from.max(log.start), until.min(log.end));
        if from >= until {
            return Read::Ready(Vec::new());
        }
        // A truncation inside a gap leaves a segment with offsets after its last batch. Every other
        // segment ends with a batch, so the read need not look past the first of those.
        let (mut extents, mut may_be_empty) = (Vec::new(), true);
        for (segment, extent) in log.on_disk(from) {
            extents.push(extent);
            may_be_empty = segment.truncated;
            if !may_be_empty {
                break;
            }
        }
        let then = if may_be_empty { log.read_tail(from, until, max_bytes) } else { Vec::new() };
        let Some(last) = extents.last() else { return Read::Ready(then) };
        let epochs = log.epochs.between(from, last.end);
        Read::Disk(DiskRead { disk: disk.clone(), extents, then, epochs, from, until, max_bytes })
    }
}

#[derive(Debug)]
pub struct DiskRead {
    disk: Arc<Disk>,
    extents: Vec<Extent>,
    /// The answer if the extents hold nothing.
    then: Vec<Batch>,
    epochs: Epochs,
    from: Offset,
    until: Offset,
    max_bytes: usize,
}

impl DiskRead {
    pub fn limited_to(self, max_bytes: usize) -> DiskRead {
        DiskRead { max_bytes: self.max_bytes.min(max_bytes), ..self }
    }

    /// Blocks. If good batches precede damage, they are returned, and the next read reports it.
    pub fn run(self) -> Result<Vec<Batch>, ReadError> {
        self.run_with(None)
    }

    /// The same. `aborted` is the log's from when the read was planned, and is made complete for the batches.
    pub fn run_with(self, aborted: Option<&mut Aborted>) -> Result<Vec<Batch>, ReadError> {
        self.extents.iter().for_each(|extent| extent.file.has_readers.store(true, Ordering::Relaxed));
        let read = self.read().and_then(|batches| {
            let mut offsets =
                batches.iter().map(Batch::header).filter(|it| it.transactional).map(|it| it.base_offset);
            if let Some((aborted, first)) = aborted.zip(offsets.next()) {
                let offsets = first..offsets.last().unwrap_or(first).next();
                self.extents
                    .iter()
                    .try_for_each(|it| it.add_aborted(&self.disk, offsets.clone(), aborted))?;
            }
            Ok(batches)
        });
        if self.is_stale() { Err(ReadError::Stale) } else { read }
    }

    pub(super) fn is_stale(&self) -> bool {
        self.extents.iter().any(Extent::is_stale)
    }

    pub(super) fn close_files(&self) {
        self.extents.iter().for_each(|extent| self.disk.close(&extent.file));
    }

    /// The result means nothing if the read [is stale](Self::is_stale) afterwards.
    pub(super) fn read(&self) -> Result<Vec<Batch>, ReadError> {
        let mut budget = Budget { until: self.until, max_bytes: self.max_bytes, taken: 0 };
        for extent in &self.extents {
            let bookmark =
                extent.file.bookmarks.lock().take(self.from).filter(|place| place.position <= extent.size);
            let mut cursor = match bookmark {
                Some(place) => Cursor::new(&self.disk, &extent.file, place, extent.size)?,
                None => extent.seek(&self.disk, |place| place.from <= self.from)?,
            };
            // Until the first batch is found, it is unknown how much is worth reading.
            cursor.read_ahead =
                bookmark.map_or(index::INTERVAL as usize, |_| self.max_bytes.min(MAX_READ_AHEAD));
            let Some(first) = extent.next(&mut cursor, self.from, &self.epochs)? else { continue };
            let mut batches = Vec::from_iter(budget.admit(first.header()).then_some(first));
            while !batches.is_empty() && cursor.place().from < extent.end.min(self.until) {
                cursor.read_ahead = self.max_bytes.saturating_sub(budget.taken).min(MAX_READ_AHEAD);
                if !cursor.peek().is_ok_and(|header| budget.admit(&header)) {
                    break;
                }
                let Ok(Some(batch)) = extent.next(&mut cursor, self.from, &self.epochs) else { break };
                batches.push(batch);
            }
            if batches.last().is_some_and(|last| last.header().end_offset() == cursor.place().from) {
                extent.file.bookmarks.lock().add(cursor.place());
            }
            return Ok(batches);
        }
        Ok(self.then.clone())
    }
}

pub(super) fn unreadable(batch: &Batch, error: impl std::fmt::Display) -> ReadError {
    let offset = batch.header().base_offset;
    ReadError::Damaged(Damage::new(offset, format!("at offset {offset}, {error}")))
}
