//! Applies the journal to the logs of the last checkpoint.
//!
//! Before each op, and after the last, the log catches up with the batches that went to its segment
//! alone. Where those are incomplete the log *breaks*: it ends there, and takes no more batches unless a
//! truncation or a removal makes the hole irrelevant. Nothing after a break was ever called synced. If
//! the journal says that it was, the break is damage.

use std::collections::BTreeMap;
use std::sync::Arc;

use raftline_proto::{LeaderEpoch, Now, PartitionId};

use super::disk::{Cursor, Disk, Fate, Place};
use super::journal::{Change, Op};
use super::state::{Damage, FileKind, Producers, Segment, SegmentEntry, SegmentFile, Write};
use super::table::Table;
use super::{Log, ReadError};
use crate::Error;
use crate::error::Context;
use crate::fs::Mode;

struct Break {
    /// The serial and the position.
    at: (u64, u64),
    damage: Damage,
    /// The segment that later batches were meant for.
    file: Arc<SegmentFile>,
    /// Those batches, which a damaged log keeps in its files.
    later_writes: Vec<Write>,
    is_damage: bool,
}

pub struct Replay<'a> {
    disk: &'a Disk,
    table: &'a mut Table,
    now: Now,
    /// The epoch of a log's next batch, if the journal gave one.
    epochs: BTreeMap<PartitionId, LeaderEpoch>,
    breaks: BTreeMap<PartitionId, Break>,
    /// The rest of the journal is lost, and the later epochs with it.
    is_cut_short: bool,
}

impl<'a> Replay<'a> {
    pub fn new(disk: &'a Disk, table: &'a mut Table, now: Now) -> Self {
        Self { disk, table, now, epochs: BTreeMap::new(), breaks: BTreeMap::new(), is_cut_short: false }
    }

    pub fn apply(&mut self, Op { sequence, partition: id, segment_size, change }: Op) -> Result<(), Error> {
        self.catch_up(id, segment_size)?;
        let end = self.table.get(id).map(Log::end).unwrap_or_default();
        match (change, self.breaks.get_mut(&id)) {
            (Change::Append(batch), None) => {
                let header = batch.header();
                let fits = |open: &Segment| open.size == segment_size && open.end <= header.base_offset;
                if !self.table.get(id).and_then(Log::open_segment).is_some_and(fits)
                    || header.end_offset() <= end
                {
                    return Err(self.misfit(id));
                }
                self.table.change(id, |log| {
                    let write = log.add(sequence, batch, self.now.birth_ms());
                    log.pipeline().push_write(write);
                });
            }
            (Change::Append(batch), Some(broken)) => {
                let from = batch.header().base_offset;
                let entry = SegmentEntry { position: segment_size, from, earlier_timestamp: i64::MAX, batch };
                broken.later_writes.push(Write::new(sequence, &broken.file, entry));
            }
            (Change::Roll { base, .. }, None) if base > end => return Err(self.misfit(id)),
            (Change::Roll { serial, base, created_ms }, broken) => {
                let file = SegmentFile::new(id, base, serial, false);
                match broken {
                    Some(broken) => broken.file = file,
                    None => self.table.change(id, |log| log.roll(file, created_ms)),
                }
            }
            (Change::Epoch(epoch), _) => drop(self.epochs.insert(id, epoch)),
            (Change::Synced { serial, size }, _) => {
                if self
                    .table
                    .get(id)
                    .and_then(Log::open_segment)
                    .is_some_and(|open| open.file.serial == serial)
                {
                    self.catch_up(id, size)?;
                }
                if let Some(broken) = self.breaks.get_mut(&id) {
                    broken.is_damage |= broken.at < (serial, size);
                }
            }
            (Change::Seal, _) => self.table.change(id, Log::seal),
            (Change::TombstonesRemoved(until), _) => {
                self.table.change(id, |log| log.note_tombstones_removed(until))
            }
            (Change::ProducersForgotten, _) => {}
            (Change::Truncate(to), _) if to <= end => {
                self.breaks.remove(&id);
                let removed = self.table.change(id, |log| log.truncate(to));
                self.table.discard(removed, Fate::Removed);
            }
            (Change::Cut(to, fate), _) if to <= end => {
                self.breaks.remove(&id);
                self.drop_empty_segment(id);
                self.table.complete_files(id, to, fate);
                let removed = self.table.change(id, |log| log.cut(to));
                self.table.discard(removed, fate);
            }
            (Change::Truncate(_) | Change::Cut(..), _) => {}
            (Change::AdvanceStart(start), _) => {
                let removed = self.table.change(id, |log| log.advance_start(start.min(end).max(log.start)));
                self.table.discard(removed, Fate::Removed);
            }
            (Change::Evict(start), _) => {
                let removed = self.table.change(id, |log| log.evict(start.min(end).max(log.start)));
                self.table.discard(removed, Fate::Removed);
            }
            (Change::Skip(start), _) => self.table.change(id, |log| log.skip_to(start.max(end))),
            (Change::AdvanceEvicted(start), _) => self.table.change(id, |log| log.set_evicted(start, false)),
            (Change::Restart { start, producers }, _) => {
                let producers = Producers::from_snapshot(&producers)?;
                self.table.change(id, |log| *log = Log::restarted(start, producers));
            }
            (Change::Remove(fate), _) => {
                self.breaks.remove(&id);
                self.drop_empty_segment(id);
                self.table.remove(id, fate);
            }
        }
        Ok(())
    }

    /// Reads what each log's segment holds beyond the journal.
    pub fn finish(mut self, is_cut_short: bool) -> Result<(), Error> {
        self.is_cut_short = is_cut_short;
        for id in self.table.ids().collect::<Vec<_>>() {
            if let Some(open) = self.table.get(id).and_then(Log::open_segment) {
                let path = self.disk.path(&open.file, FileKind::Log);
                let size = self.disk.fs.open(&path, Mode::Read).and_then(|file| file.size());
                self.catch_up(id, size.optional("read", &path)?.unwrap_or(0))?;
            }
            self.drop_empty_segment(id);
        }
        let mut torn = self.breaks.iter().filter(|(_, broken)| !broken.is_damage);
        if let Some((first, _)) = torn.next() {
            tracing::info!(%first, more = torn.count(), "some logs end where their last unsynced write was cut off");
        }
        for (id, broken) in self.breaks {
            if broken.is_damage {
                self.disk.write(&broken.later_writes)?;
                self.disk.sync(&broken.later_writes.iter().map(|write| &*write.file).collect::<Vec<_>>())?;
                self.table.change(id, |log| log.mark_damaged(broken.damage));
            }
        }
        Ok(())
    }

    fn misfit(&self, id: PartitionId) -> Error {
        Error::damaged(&self.disk.root, format!("its journal does not fit the log of {id}"))
    }

    /// Adds the batches that the open segment holds up to `size`.
    fn catch_up(&mut self, id: PartitionId, size: u64) -> Result<(), Error> {
        let Some(log) = self.table.get(id) else { return Ok(()) };
        let Some(open) = log.open_segment().filter(|open| open.size < size) else { return Ok(()) };
        let (file, epoch) = (open.file.clone(), self.epochs.get(&id).copied().or(log.last_epoch()));
        let place = Place { position: open.size, from: open.end, earlier_timestamp: open.max_timestamp };
        let mut reached = place.position;
        let scanned = self.table.change(id, |log| {
            let mut cursor = Cursor::new(self.disk, &file, place, size)?;
            while reached < size {
                let batch = cursor.take()?.batch;
                let found = Some(batch.header().leader_epoch);
                if if self.is_cut_short { found < log.last_epoch() } else { found != epoch } {
                    return Err(cursor.damaged("a batch has the wrong leader epoch"));
                }
                let entry = log.add(0, batch, self.now.birth_ms()).entry.clone();
                self.disk.write_index(&file, [&entry])?;
                reached = entry.end_position();
                // The tail must stay a suffix of the log, and nothing is read before the checkpoint.
                log.forget_tail_before(log.end);
            }
            Ok(())
        });
        match scanned {
            Err(ReadError::Io(error)) => return Err(error),
            Err(error) => {
                self.table.change(id, Log::seal);
                let (at, damage) = ((file.serial, reached), Damage::new(file.base, error.to_string()));
                self.breaks
                    .insert(id, Break { at, damage, file, later_writes: Vec::new(), is_damage: false });
            }
            Ok(()) => {}
        }
        Ok(())
    }

    /// Drops a last segment whose first batch was lost. Its file, if any, belongs to no log then.
    fn drop_empty_segment(&mut self, id: PartitionId) {
        if self.table.get(id).and_then(|log| log.segments.last()).is_some_and(|last| last.size == 0) {
            self.table.change(id, |log| log.segments.pop());
        }
    }
}
