//! One pass of compaction over one log: collect the keys of the dirty part, then rewrite the segments.
//!
//! A pass that lacks the disk space for its keys or its output covers a prefix of the log. That is safe,
//! since a tombstone goes only where an earlier pass has removed every older record of its key.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use raftline_proto::batch::Batch;
use raftline_proto::{Offset, PartitionId};

use super::Compaction;
use super::keys::{Keys, KeysOnDisk, Latest};
use super::sort::Resources;
use crate::Error;
use crate::logs::ReadError;
use crate::logs::disk::Disk;
use crate::logs::options::after;
use crate::logs::read::{Extent, unreadable};
use crate::logs::state::compaction_progress::Summary;
use crate::logs::state::{Aborted, Epochs, Segment, SegmentFile, Write};

/// A pass holds this much of the log in memory, or this many batches, before it writes them.
const FLUSH_BYTES: u64 = 1 << 20;
const FLUSH_BATCHES: usize = 1024;

#[derive(Debug)]
pub struct Input {
    pub segment: Segment,
    pub extent: Extent,
}

#[derive(Debug)]
pub struct Pass {
    pub id: PartitionId,
    pub policy: Compaction,
    /// What the log's files still lack.
    pub writes: Vec<Write>,
    /// The first segments of the log.
    pub inputs: Vec<Input>,
    pub start: Offset,
    pub clean_until: Offset,
    pub tombstone_horizon: Offset,
    pub epochs: Epochs,
    pub aborted: Aborted,
    /// The base offsets of the batches that stay even without records.
    pub landmarks: BTreeSet<Offset>,
    /// The first of as many unused serials as there are inputs.
    pub first_serial: u64,
    pub map_bytes: usize,
    pub disk_reserve: u64,
    pub stopped: Arc<AtomicBool>,
}

#[derive(Debug, Default)]
pub struct Rewritten {
    /// Which inputs give way to which segment, in order. Nothing may be left of them.
    pub replacements: Vec<(Range<usize>, Option<Segment>)>,
    pub summary: Summary,
}

#[derive(Debug)]
pub struct Passed {
    pub id: PartitionId,
    pub inputs: Vec<Input>,
    /// Every file that the pass may have created.
    pub created: Vec<Arc<SegmentFile>>,
    /// If the pass gave up, the damage that made it.
    pub result: Result<Rewritten, Option<crate::Damage>>,
}

/// Why a pass ends early.
enum Stop {
    Cancelled,
    NoSpace,
    Read(ReadError),
    Write(Error),
    /// The scratch file holds no data of the log, so its failure does not stop the node.
    Sort(io::Error),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Stop {
        if error.kind() == ErrorKind::Interrupted { Stop::Cancelled } else { Stop::Sort(error) }
    }
}

impl From<ReadError> for Stop {
    fn from(error: ReadError) -> Stop {
        Stop::Read(error)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        match &error {
            Error::Io { cause, .. } if cause.kind() == ErrorKind::StorageFull => Stop::NoSpace,
            _ => Stop::Write(error),
        }
    }
}

impl Pass {
    pub fn run(mut self, disk: &Disk) -> Result<Passed, Error> {
        disk.write(&std::mem::take(&mut self.writes))?;
        // The log has files of aborted transactions if it was not always compacted.
        let all = Offset(0)..Offset(u64::MAX);
        let loaded =
            self.inputs.iter().try_for_each(|it| it.extent.add_aborted(disk, all.clone(), &mut self.aborted));
        let mut run = Run { pass: &self, disk, created: Vec::new() };
        let result = match loaded.map_err(Stop::from).and_then(|()| run.rewrite()) {
            Ok(rewritten) => Ok(rewritten),
            Err(Stop::Write(error)) => return Err(error),
            Err(Stop::Read(ReadError::Damaged(what))) => Err(Some(what)),
            Err(Stop::Read(error)) => {
                tracing::warn!(partition = %self.id, "compaction gave up: {error}");
                Err(None)
            }
            Err(Stop::Sort(error)) => {
                tracing::warn!(partition = %self.id, "compaction gave up: cannot read its sorted keys: {error}");
                Err(None)
            }
            Err(Stop::Cancelled | Stop::NoSpace) => Err(None),
        };
        let created = run.created;
        Ok(Passed { id: self.id, inputs: self.inputs, created, result })
    }
}

struct Run<'a> {
    pass: &'a Pass,
    disk: &'a Disk,
    created: Vec<Arc<SegmentFile>>,
}

impl<'a> Run<'a> {
    fn rewrite(&mut self) -> Result<Rewritten, Stop> {
        let (mut latest, summary) = self.collect_keys()?;
        let mut done = Rewritten { summary, replacements: Vec::new() };
        let inputs = &self.pass.inputs;
        let inputs = &inputs[..inputs.partition_point(|input| input.segment.file.base < done.summary.until)];
        let mut next = 0;
        while next < inputs.len() {
            let (first, mut summary) = (&inputs[next], done.summary.clone());
            let could_merge =
                inputs.get(next + 1).is_some_and(|second| self.can_merge(first, first.segment.size, second));
            if !could_merge && self.is_unchanged(first, &mut latest, &mut summary)? {
                (done.summary, next) = (summary, next + 1);
                continue;
            }
            match self.merge(&inputs[next..], &mut latest, &mut summary) {
                Ok((count, output)) => {
                    done.replacements.push((next..next + count, output));
                    (done.summary, next) = (summary, next + count);
                }
                Err(Stop::NoSpace) => {
                    tracing::warn!(partition = %self.pass.id, "compaction ends early: the disk is almost full");
                    (done.summary.until, done.summary.is_unfinished) = (first.segment.file.base, true);
                    break;
                }
                Err(stop) => return Err(stop),
            }
        }
        Ok(done)
    }

    fn collect_keys(&self) -> Result<(Latest<'a>, Summary), Stop> {
        let pass = self.pass;
        let from = pass.clean_until.max(pass.start);
        let until = pass.inputs.last().map_or(from, |input| input.segment.end);
        let whole = Summary { until, ..Summary::default() };
        // A map that is full is dropped, so that the sort has its memory.
        if let (latest, None) = self.map_keys(from)? {
            return Ok((latest, whole));
        }
        match self.sort_keys() {
            Err(Stop::Sort(error)) => tracing::warn!(
                partition = %pass.id,
                "compaction needs several passes: cannot sort its keys on disk: {error}"
            ),
            sorted => return Ok((sorted?, whole)),
        }
        let (latest, full_at) = self.map_keys(from)?;
        Ok((latest, Summary { until: full_at.unwrap_or(until), is_unfinished: full_at.is_some(), ..whole }))
    }

    /// Also returns the offset of the first key that did not fit.
    fn map_keys(&self, from: Offset) -> Result<(Latest<'static>, Option<Offset>), Stop> {
        let mut keys = Keys::new(self.pass.map_bytes);
        let full_at = self.visit_keys(from, |key, offset| Ok(offset < from || keys.insert(key, offset)))?;
        Ok((Latest::Map(Rc::new(keys)), full_at))
    }

    fn sort_keys(&self) -> Result<Latest<'a>, Stop> {
        let Pass { id, map_bytes: memory, disk_reserve, start, ref stopped, .. } = *self.pass;
        let mut keys = KeysOnDisk::new(Resources { disk: self.disk, id, memory, disk_reserve, stopped })?;
        self.visit_keys(start, |key, offset| keys.insert(key, offset).map(|()| true))?;
        Ok(keys.finish()?)
    }

    /// Visits the keys in the batches that end after `from`, except markers and aborted batches. Returns the
    /// offset at which `visit` said no.
    fn visit_keys(
        &self,
        from: Offset,
        mut visit: impl FnMut(&[u8], Offset) -> io::Result<bool>,
    ) -> Result<Option<Offset>, Stop> {
        let (pass, mut ended) = (self.pass, None);
        for input in pass.inputs.iter().filter(|input| input.segment.end > from) {
            scan(pass, self.disk, input, from, |batch| {
                if batch.header().control || pass.aborted.of(batch.header()).is_some() {
                    return Ok(true);
                }
                // Keeping every record makes this a walk that copies nothing.
                let walked = batch.retain(|offset, key, _| {
                    if let (Some(key), None) = (key, &ended) {
                        ended = visit(key, offset).map(|goes_on| (!goes_on).then_some(offset)).transpose();
                    }
                    true
                });
                walked.map_err(|error| unreadable(&batch, error))?;
                Ok(ended.is_none())
            })?;
            if ended.is_some() {
                break;
            }
        }
        Ok(ended.transpose()?)
    }

    /// The batch with the records that stay.
    fn filter(&self, batch: &Batch, latest: &mut Latest, summary: &mut Summary) -> Result<Batch, Stop> {
        if let Some(marker) = batch.marker() {
            let (offset, ends_records) =
                (batch.header().base_offset, summary.unmarked.remove(&marker.writer.id));
            let stays = ends_records
                || self.pass.landmarks.contains(&offset)
                || self.keeps_tombstone(offset, summary);
            return Ok(if stays { batch.clone() } else { batch.emptied() });
        }
        let is_aborted = self.pass.aborted.of(batch.header()).is_some();
        let mut failure = None;
        let keep = |offset: Offset, key: Option<&[u8]>, value: Option<&[u8]>| {
            let is_live = |key| {
                latest.is_superseded(key, offset).map_err(|error| failure = Some(error)) == Ok(false)
                    && (value.is_some() || self.keeps_tombstone(offset, summary))
            };
            !is_aborted && key.is_none_or(is_live)
        };
        let kept = batch.retain(keep).map_err(|error| unreadable(batch, error))?;
        failure.map_or(Ok(()), Err)?;
        let header = kept.header();
        summary.unmarked.extend(
            header.producer.filter(|_| header.transactional && header.record_count > 0).map(|stamp| stamp.id),
        );
        Ok(kept)
    }

    fn keeps_tombstone(&self, offset: Offset, summary: &mut Summary) -> bool {
        let stays = offset >= self.pass.tombstone_horizon;
        match stays {
            true => _ = summary.oldest_tombstone.get_or_insert(offset),
            false => summary.tombstones_removed_until = offset.next(),
        }
        stays
    }

    /// Reading a segment twice costs less than writing it again for nothing.
    fn is_unchanged(&self, input: &Input, latest: &mut Latest, summary: &mut Summary) -> Result<bool, Stop> {
        let (mut unchanged, mut ahead, mut seen) = (true, latest.clone(), summary.clone());
        scan(self.pass, self.disk, input, self.pass.start, |batch| {
            let kept = self.filter(&batch, &mut ahead, &mut seen)?;
            unchanged = kept.header().record_count == batch.header().record_count;
            Ok(unchanged)
        })?;
        if unchanged {
            (*latest, *summary) = (ahead, seen);
        }
        Ok(unchanged)
    }

    /// Whether `next` may join the `size` bytes that are left of the inputs from `first` on.
    fn can_merge(&self, first: &Input, size: u64, next: &Input) -> bool {
        let Compaction { segment_bytes, segment_age, expires_by_age, .. } = self.pass.policy;
        let is_close =
            !expires_by_age || next.segment.newest_ms() <= after(first.segment.oldest_ms(), segment_age);
        is_close && size + next.segment.size <= segment_bytes
    }

    /// Rewrites the first input, and as many more as fit, into one segment. Returns how many it took.
    fn merge(
        &mut self,
        inputs: &[Input],
        latest: &mut Latest,
        summary: &mut Summary,
    ) -> Result<(usize, Option<Segment>), Stop> {
        let (pass, first) = (self.pass, &inputs[0].segment);
        let file =
            SegmentFile::new(pass.id, first.file.base, pass.first_serial + self.created.len() as u64, false);
        self.created.push(file.clone());
        let mut output = Output { segment: Segment::new(file, first.created_ms), unwritten: Vec::new() };
        let (mut count, mut last_if_dropped) = (0, None);
        while let Some(input) = inputs
            .get(count)
            .filter(|input| count == 0 || self.can_merge(&inputs[0], output.segment.size, input))
        {
            scan(pass, self.disk, input, pass.start, |batch| {
                let batch = self.filter(&batch, latest, summary)?;
                if batch.header().record_count == 0 && !pass.landmarks.contains(&batch.header().base_offset) {
                    last_if_dropped = Some(batch);
                } else {
                    last_if_dropped = None;
                    output.add(batch, input.segment.untimed_ms, self)?;
                }
                Ok(true)
            })?;
            count += 1;
        }
        last_if_dropped.into_iter().try_for_each(|batch| output.add(batch, -1, self))?;
        if output.segment.size == 0 {
            return Ok((count, None));
        }
        output.flush(self)?;
        self.disk.sync_segments(std::slice::from_ref(&output.segment))?;
        Ok((count, Some(Segment { sealed: true, dirty: false, ..output.segment })))
    }
}

struct Output {
    segment: Segment,
    unwritten: Vec<Write>,
}

impl Output {
    fn add(&mut self, batch: Batch, appended_ms: i64, run: &Run) -> Result<(), Stop> {
        // A copy, since a slice would keep the whole buffer of its read in memory.
        let entry = self.segment.add(batch.detached(), appended_ms);
        self.unwritten.push(Write::new(0, &self.segment.file, entry));
        let is_due = self.unwritten_bytes() >= FLUSH_BYTES || self.unwritten.len() >= FLUSH_BATCHES;
        if is_due { self.flush(run) } else { Ok(()) }
    }

    fn unwritten_bytes(&self) -> u64 {
        self.unwritten.first().map_or(0, |first| self.segment.size - first.entry.position)
    }

    /// May use half of the reserve: on a full disk, compaction is what frees space.
    fn flush(&mut self, Run { disk, pass, .. }: &Run) -> Result<(), Stop> {
        if disk.space()?.available_bytes < pass.disk_reserve / 2 + self.unwritten_bytes() {
            return Err(Stop::NoSpace);
        }
        Ok(disk.write(&std::mem::take(&mut self.unwritten))?)
    }
}

/// Visits the batches of an input that end after `from`, for as long as `visit` says.
fn scan(
    pass: &Pass,
    disk: &Disk,
    Input { extent, .. }: &Input,
    from: Offset,
    mut visit: impl FnMut(Batch) -> Result<bool, Stop>,
) -> Result<(), Stop> {
    let mut cursor = extent.seek(disk, |place| place.from <= from)?;
    while let Some(batch) = extent.next(&mut cursor, from, &pass.epochs)? {
        if pass.stopped.load(Ordering::Relaxed) || extent.is_stale() {
            return Err(Stop::Cancelled);
        }
        if !visit(batch)? {
            break;
        }
    }
    Ok(())
}
