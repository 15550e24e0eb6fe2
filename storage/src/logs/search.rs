//! Finding a record by its time. Like a read, a search is planned in memory and runs outside the owner's lock.

use std::cmp::Reverse;
use std::sync::Arc;

use raftline_proto::Offset;
use raftline_proto::batch::{Batch, Header};

use super::disk::{Disk, Place, index};
use super::read::{Extent, unreadable};
use super::read_error::ReadError;
use super::state::{Epochs, Log};

/// A record's offset and timestamp.
type Found = Option<(Offset, i64)>;

#[derive(Debug)]
pub struct TimeSearch {
    disk: Arc<Disk>,
    /// Each with a time that none of its records passes.
    extents: Vec<(Extent, i64)>,
    then: Vec<Batch>,
    epochs: Epochs,
    from: Offset,
    until: Offset,
    unix_ms: i64,
    seeks_newest: bool,
}

impl TimeSearch {
    pub(super) fn for_time(disk: &Arc<Disk>, log: &Log, unix_ms: i64, until: Offset) -> TimeSearch {
        let candidates = log
            .on_disk(log.start)
            .filter(|(segment, _)| segment.max_timestamp >= unix_ms && segment.file.base < until);
        let tail = log.tail().map(|write| &write.entry.batch);
        TimeSearch {
            disk: disk.clone(),
            extents: candidates.map(|(segment, extent)| (extent, segment.max_timestamp)).collect(),
            // The first may have its late records before the start; the second cannot.
            then: tail.filter(|batch| may_hold_time(batch.header(), unix_ms)).take(2).cloned().collect(),
            epochs: log.epochs.clone(),
            from: log.start,
            until,
            unix_ms,
            seeks_newest: false,
        }
    }

    pub(super) fn for_newest(disk: &Arc<Disk>, log: &Log, until: Offset) -> TimeSearch {
        let tail = log.tail().map(|write| &write.entry.batch);
        let then = tail.filter(|batch| batch.header().end_offset() <= until).cloned().collect();
        TimeSearch { then, seeks_newest: true, ..Self::for_time(disk, log, 0, until) }
    }

    /// Blocks. Returns the record's offset and timestamp.
    pub fn run(self) -> Result<Found, ReadError> {
        let found = if self.seeks_newest { self.newest() } else { self.first_from(self.unix_ms) };
        if self.extents.iter().any(|(extent, _)| extent.is_stale()) { Err(ReadError::Stale) } else { found }
    }

    fn first_from(&self, unix_ms: i64) -> Result<Found, ReadError> {
        let mut found = None;
        let mut look = |batch: &Batch| {
            found = self.records(batch, unix_ms)?.into_iter().next();
            Ok(found.is_none())
        };
        for (extent, _) in self.extents.iter().filter(|(_, latest)| *latest >= unix_ms) {
            if !self.scan(extent, unix_ms, &mut look)? {
                return Ok(found);
            }
        }
        for batch in &self.then {
            if !look(batch)? {
                break;
            }
        }
        Ok(found)
    }

    fn newest(&self) -> Result<Found, ReadError> {
        let bounds = self.extents.iter().map(|(_, latest)| *latest);
        let bound = bounds.chain(self.then.iter().map(|batch| batch.header().max_timestamp)).max();
        if let Some(found) = self.first_from(bound.unwrap_or(0).max(0))? {
            return Ok(Some(found));
        }
        // The record with that time is deleted, truncated or not committed yet. The later records come first here,
        // since their times let the indexes skip most of the others.
        let time_of = |found: Found| found.map_or(0, |(_, unix_ms)| unix_ms);
        let improve = |best: Found, batch: &Batch| {
            let records = self.records(batch, time_of(best))?.into_iter();
            Ok(records.chain(best).max_by_key(|&(offset, unix_ms)| (unix_ms, Reverse(offset))))
        };
        let mut best = self.then.iter().rev().try_fold(None, improve)?;
        for (extent, latest) in self.extents.iter().rev() {
            if *latest >= time_of(best) {
                self.scan(extent, time_of(best), |batch| {
                    improve(best, batch).map(|better| best = better).map(|()| true)
                })?;
            }
        }
        Ok(best)
    }

    /// Visits the batches from where one may have `unix_ms`. Returns false as soon as `visit` does.
    fn scan(
        &self,
        extent: &Extent,
        unix_ms: i64,
        mut visit: impl FnMut(&Batch) -> Result<bool, ReadError>,
    ) -> Result<bool, ReadError> {
        let is_early = |place: &Place| place.from <= self.from || place.earlier_timestamp < unix_ms;
        let mut cursor = extent.seek(&self.disk, is_early)?;
        cursor.read_ahead = 2 * index::INTERVAL as usize;
        while let Some(batch) = extent.next(&mut cursor, self.from, &self.epochs)? {
            if !visit(&batch)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The offsets and times of those records of a batch that are in range, and not before `unix_ms`.
    fn records(&self, batch: &Batch, unix_ms: i64) -> Result<Vec<(Offset, i64)>, ReadError> {
        let mut found = Vec::new();
        if may_hold_time(batch.header(), unix_ms) {
            for record in batch.records().map_err(|error| unreadable(batch, error))? {
                let record = record.map_err(|error| unreadable(batch, error))?;
                if (self.from..self.until).contains(&record.offset) && record.timestamp >= unix_ms {
                    found.push((record.offset, record.timestamp));
                }
            }
        }
        Ok(found)
    }
}

fn may_hold_time(header: &Header, unix_ms: i64) -> bool {
    header.record_count > 0 && header.max_timestamp >= unix_ms
}
