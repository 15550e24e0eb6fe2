//! Pieces logs together from their segments, and from the journal's whole rounds, when the journal or the
//! checkpoints are damaged.
//!
//! Nothing says which files belong to a log: some were truncated away, and some are the inputs or the output of a
//! compaction. So the rule is that of elections. Of two pieces that overlap, the one that ends in the later epoch, or
//! else at the higher offset, is the truth.
//!
//! The result is a state that the log once had, and maybe not its last. Where that is not certain, the log is marked
//! as having a [gap](Damage::is_gap).

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use raftline_proto::batch::{Batch, Header};
use raftline_proto::{LeaderEpoch, Now, Offset, PartitionId};

use super::disk::{Cursor, Disk, Fate, Place};
use super::journal::{Change, Op};
use super::state::{Damage, FileKind, Producers, SegmentFile};
use super::table::Table;
use super::{Log, ReadError};
use crate::Error;
use crate::error::Context;
use crate::fs::Mode;

pub struct Rebuild<'a> {
    pub disk: &'a Disk,
    pub table: &'a mut Table,
    pub last_serial: &'a mut u64,
    /// The table is from the checkpoints, and it is the journal that has a hole.
    pub has_checkpoint: bool,
    pub now: Now,
    pub journaled: BTreeMap<PartitionId, Journaled>,
}

fn tip(header: &Header) -> (Option<LeaderEpoch>, Offset) {
    (Some(header.leader_epoch), header.end_offset())
}

fn doubt(log: &mut Log, from: Offset, what: String) {
    log.mark_damaged(Damage { what, from, at: None, is_gap: true });
}

/// What the journal alone tells of one log.
#[derive(Default)]
pub struct Journaled {
    /// The log starts here, or earlier.
    start: Option<Offset>,
    /// The batches that no later change has taken out of the log, with their sequence numbers.
    batches: VecDeque<(u64, Batch)>,
}

impl Journaled {
    fn apply(&mut self, op: &Op) {
        let batches = &mut self.batches;
        match op.change {
            Change::Append(ref batch) => batches.push_back((op.sequence, batch.clone())),
            Change::Roll { base, .. } => _ = self.start.get_or_insert(base),
            Change::AdvanceStart(start) | Change::Evict(start) | Change::Skip(start) => {
                self.start = Some(start);
                while batches.pop_front_if(|(_, batch)| batch.header().end_offset() <= start).is_some() {}
            }
            Change::Truncate(to) | Change::Cut(to, _) => {
                while batches.pop_back_if(|(_, batch)| batch.header().end_offset() > to).is_some() {}
            }
            Change::Restart { start, .. } => *self = Journaled { start: Some(start), ..Journaled::default() },
            Change::Remove(_) => *self = Journaled::default(),
            _ => {}
        }
    }
}

impl Rebuild<'_> {
    /// `files` are those that the table does not account for.
    pub fn run(mut self, mut files: Vec<Arc<SegmentFile>>, ops: Vec<Op>) -> Result<(), Error> {
        files.sort_by_key(|file| (file.partition, file.base, file.serial));
        ops.iter().for_each(|op| self.journaled.entry(op.partition).or_default().apply(op));
        for file in files {
            self.offer_batches_before(&file);
            self.offer_file(file)?;
        }
        // No byte of a segment ever changes, and these may go on past what was read.
        self.seal_all();
        for Op { sequence, partition: id, change, .. } in ops {
            match change {
                Change::Append(batch) => self.offer_batch(id, sequence, batch),
                Change::AdvanceStart(start)
                | Change::Evict(start)
                | Change::Skip(start)
                | Change::Restart { start, .. } => self.offer_start(id, start),
                _ => {}
            }
        }
        Ok(())
    }

    fn seal_all(&mut self) {
        for id in self.table.ids().collect::<Vec<_>>() {
            self.table.change(id, Log::seal);
        }
    }

    /// A segment can reach the disk while the batches before it are in the journal alone.
    fn offer_batches_before(&mut self, file: &SegmentFile) {
        let id = file.partition;
        if self.table.get(id).is_some() {
            self.table.change(id, Log::seal);
        }
        let is_before = |(_, batch): &mut (u64, Batch)| batch.header().end_offset() <= file.base;
        while let Some((sequence, batch)) =
            self.journaled.get_mut(&id).and_then(|log| log.batches.pop_front_if(is_before))
        {
            self.offer_batch(id, sequence, batch);
        }
    }

    fn offer_file(&mut self, file: Arc<SegmentFile>) -> Result<(), Error> {
        let (id, disk, now, has_checkpoint) = (file.partition, self.disk, self.now, self.has_checkpoint);
        let log = self.log(id, file.base);
        let (own, overlaps, is_committed) =
            ((log.last_epoch(), log.end), file.base < log.end, file.base < log.high_watermark);
        // Only where it overlaps must it be read twice.
        let (mut first, mut last) = (None, None);
        scan(disk, &file, |batch| {
            first.get_or_insert(batch.header().leader_epoch);
            last = Some(tip(batch.header()));
            Ok(overlaps)
        })?;
        let Some(epoch) = first.filter(|_| !is_committed && last > Some(own)) else {
            self.table.throw_out(file, Fate::Replaced);
            return Ok(());
        };
        self.link(id, file.base, epoch);
        self.table.change(id, |log| {
            log.roll(file.clone(), now.unix_ms);
            scan(disk, &file, |batch| {
                let header = *batch.header();
                if Some(header.leader_epoch) < log.last_epoch() {
                    return Ok(false);
                }
                // Compaction may have taken tombstones and producers from here. It never leaves a hole between files.
                if header.base_offset > log.end.max(file.base) || header.record_count < header.span() {
                    log.note_tombstones_removed(header.end_offset());
                    if has_checkpoint {
                        doubt(log, log.high_watermark, "some of its producers could not be rebuilt".into());
                    }
                }
                disk.write_index(&file, [&log.add(0, batch, now.birth_ms()).entry])?;
                log.forget_tail_before(log.end);
                Ok(true)
            })
            .map(|()| drop(log.segments.pop_if(|last| last.size == 0)))
        })
    }

    fn offer_batch(&mut self, id: PartitionId, sequence: u64, batch: Batch) {
        let (header, now) = (*batch.header(), self.now);
        let log = self.log(id, header.base_offset);
        if tip(&header) <= (log.last_epoch(), log.end) || header.base_offset < log.high_watermark {
            return;
        }
        self.link(id, header.base_offset, header.leader_epoch);
        self.table.change(id, |log| {
            if log.open_segment().is_none() {
                *self.last_serial += 1;
                log.roll(SegmentFile::new(id, header.base_offset, *self.last_serial, false), now.unix_ms);
            }
            let write = log.add(sequence, batch, now.birth_ms());
            log.pipeline().push_write(write);
        });
    }

    fn offer_start(&mut self, id: PartitionId, start: Offset) {
        let log = self.log(id, start);
        if start > log.end {
            self.table.remove(id, Fate::Removed);
            self.begin(id, start);
            if self.has_checkpoint {
                self.table.change(id, |log| doubt(log, start, "its producers could not be rebuilt".into()));
            }
        } else if start > log.start {
            let removed = self.table.change(id, |log| log.advance_start(start));
            self.table.discard(removed, Fate::Removed);
        }
    }

    /// One that the checkpoints do not list was begun after them. With no checkpoints, it starts at its first
    /// piece, unless the journal shows an earlier start. Lost first records must count as a gap, and not as deleted.
    fn log(&mut self, id: PartitionId, first: Offset) -> &Log {
        if self.table.get(id).is_none() {
            let start =
                self.journaled.get(&id).and_then(|log| log.start).map_or(first, |start| start.min(first));
            self.begin(id, if self.has_checkpoint { Offset(0) } else { start });
        }
        self.table.get(id).expect("it was just begun")
    }

    fn begin(&mut self, id: PartitionId, start: Offset) {
        self.table.change(id, |log| *log = Log::restarted(start, Producers::default()));
    }

    /// Makes way for a piece that starts at `base`, and notes if it may not follow from what is before it.
    fn link(&mut self, id: PartitionId, base: Offset, epoch: LeaderEpoch) {
        let removed = self.table.change(id, |log| {
            let removed = if base < log.end { log.cut(base) } else { Vec::new() };
            let what = if base > log.end {
                log.seal();
                format!("offsets {} to {} could not be rebuilt", log.end, base.0 - 1)
            } else if self.has_checkpoint && log.last_epoch().is_some_and(|last| last != epoch) {
                format!("the journal may have lost a truncation before offset {base}")
            } else {
                return removed;
            };
            // The hole in the journal may hide the truncation of anything that was not committed.
            let from = if self.has_checkpoint { log.high_watermark } else { log.end };
            doubt(log, from, what);
            removed
        });
        self.table.discard(removed, Fate::Replaced);
    }
}

/// Passes on the batches of a file, up to the first that is not whole, or until `each` returns false.
fn scan(
    disk: &Disk,
    file: &SegmentFile,
    mut each: impl FnMut(Batch) -> Result<bool, Error>,
) -> Result<(), Error> {
    let path = disk.path(file, FileKind::Log);
    let size = disk.fs.open(&path, Mode::Read).and_then(|file| file.size()).context("read", &path)?;
    let read = Cursor::new(disk, file, Place::first(file.base), size).and_then(|mut cursor| {
        while cursor.place().position < size && each(cursor.take()?.batch)? {}
        Ok(())
    });
    if let Err(ReadError::Io(error)) = read { Err(error) } else { Ok(()) }
}
