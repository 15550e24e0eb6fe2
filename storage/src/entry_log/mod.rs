//! A log of opaque entries with consecutive indexes, for the Raft log and the metadata history.
//!
//! Appended entries are readable at once, and durable after [`EntryLog::sync`]. Every other change is
//! durable when it returns. After a crash the log has no hole, and holds every synced entry that was
//! not being removed. After a failed write or sync it refuses all further changes.

mod segment;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use self::segment::Segment;
use crate::error::Context;
use crate::fs::{self, Mode, TEMPORARY};
use crate::{Error, File, Fs};

#[derive(Debug)]
pub struct EntryLog {
    fs: Arc<dyn Fs>,
    dir: PathBuf,
    segment_bytes: u64,
    /// Rises with each reset. Only the files of the highest generation count, which makes it atomic.
    generation: u64,
    /// Oldest first. Empty only if the log is read-only and has no file.
    segments: Vec<Segment>,
    /// The last segment's file, or why the log may not be changed.
    file: Result<Arc<dyn File>, String>,
    unsynced: bool,
}

impl EntryLog {
    pub const MAX_ENTRY_BYTES: usize = 1 << 30;

    /// Opens or creates the log in `dir`, which is its alone. A new log starts at index 0. All that it
    /// finds is durable afterwards. A segment is closed once it holds `segment_bytes`.
    pub fn open(fs: Arc<dyn Fs>, dir: impl AsRef<Path>, segment_bytes: u64) -> Result<EntryLog, Error> {
        let mut log = EntryLog { segment_bytes, ..Self::open_read_only(fs, dir)? };
        fs::create_dirs(&*log.fs, &log.dir)?;
        log.fs.sync_dir(&log.dir).context("sync", &log.dir)?;
        log.remove_leftovers()?;
        if log.segments.is_empty() {
            log.add_segment(0)?;
        }
        let file = log.open_last()?;
        log.cut_to_size(&*file)?;
        log.file = Ok(file);
        Ok(log)
    }

    /// Opens the log as it is now and changes no file. A missing directory is an empty log.
    pub fn open_read_only(fs: Arc<dyn Fs>, dir: impl AsRef<Path>) -> Result<EntryLog, Error> {
        let dir = dir.as_ref().to_owned();
        let names = fs.list(&dir).optional("list", &dir)?.unwrap_or_default();
        let mut found: Vec<_> =
            names.iter().filter_map(|name| Some((segment::parse_name(name)?, name))).collect();
        let generation = found.iter().map(|&((generation, _), _)| generation).max().unwrap_or(0);
        found.retain(|&((own, _), _)| own == generation);
        let mut segments: Vec<Segment> = Vec::new();
        for (i, &((_, first), name)) in found.iter().enumerate() {
            let path = dir.join(name);
            if let Some(next) = segments.last().map(Segment::next).filter(|&next| next != first) {
                let what = format!("it starts at entry {first}, but the file before it ends at {next}");
                return Err(Error::damaged(&path, what));
            }
            segments.push(Segment::scan(&*fs, path, first, i + 1 == found.len())?);
        }
        Ok(EntryLog {
            fs,
            dir,
            segment_bytes: 0,
            generation,
            segments,
            file: Err("it is read-only".into()),
            unsynced: false,
        })
    }

    /// The last entry of the log in `dir`, if its last file has one. No other file is read.
    pub fn peek_last(fs: &dyn Fs, dir: &Path) -> Result<Option<Bytes>, Error> {
        let names = fs.list(dir).optional("list", dir)?.unwrap_or_default();
        let last = names.iter().filter_map(|name| Some((segment::parse_name(name)?, name))).max();
        let Some(((_, first), name)) = last else { return Ok(None) };
        let (segment, mut entries) = (Segment::scan(fs, dir.join(name), first, true)?, Vec::new());
        segment.read(fs, segment.next().saturating_sub(1).max(first)..segment.next(), &mut entries)?;
        Ok(entries.pop())
    }

    /// The index of the oldest entry; equal to [`next_index`](Self::next_index) if there is none.
    pub fn first_index(&self) -> u64 {
        self.segments.first().map_or(0, |segment| segment.first)
    }

    /// The index that the next appended entry gets.
    pub fn next_index(&self) -> u64 {
        self.segments.last().map_or(0, Segment::next)
    }

    /// The bytes in all files.
    pub fn size(&self) -> u64 {
        self.segments.iter().map(Segment::size).sum()
    }

    /// The indexes and the size of each segment, oldest first.
    pub fn segments(&self) -> impl Iterator<Item = (Range<u64>, u64)> {
        self.segments.iter().map(|segment| (segment.first..segment.next(), segment.size()))
    }

    /// Writes entries from [`next_index`](Self::next_index) on, without a sync.
    pub fn append(&mut self, entries: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<(), Error> {
        self.change(|log, mut file| {
            let mut unwritten = Vec::new();
            for entry in entries {
                let len = entry.as_ref().len();
                if len > Self::MAX_ENTRY_BYTES {
                    return Err(log.refused(format!("an entry has {len} bytes, above 1 GiB")));
                }
                if log.last().size() >= log.segment_bytes && log.last().first < log.next_index() {
                    log.write(&*file, &std::mem::take(&mut unwritten))?;
                    log.sync_file(&*file)?;
                    log.add_segment(log.next_index())?;
                    file = log.open_last()?;
                }
                let segment = log.segments.last_mut().expect("a writable log has a segment");
                unwritten.push((segment.add(entry.as_ref()), entry));
            }
            log.write(&*file, &unwritten).map(|()| file)
        })
    }

    pub fn sync(&mut self) -> Result<(), Error> {
        self.change(|log, file| if log.unsynced { log.sync_file(&*file).map(|()| file) } else { Ok(file) })
    }

    /// Reads the entries in the part of `range` that the log holds, so the first has the index
    /// `max(range.start, first_index())`. It stops before `max_bytes`, but never before the first entry.
    pub fn read(&self, range: Range<u64>, max_bytes: usize) -> Result<Vec<Bytes>, Error> {
        let (mut entries, mut bytes) = (Vec::new(), 0usize);
        for segment in &self.segments[self.segments.partition_point(|s| s.next() <= range.start)..] {
            let start = range.start.max(segment.first);
            let fits = |&index: &u64| {
                bytes += segment.payload_len(index);
                bytes <= max_bytes || (index == start && entries.is_empty())
            };
            let end = start + (start..range.end.min(segment.next())).take_while(fits).count() as u64;
            if start < end {
                segment.read(&*self.fs, start..end, &mut entries)?;
            }
            if end < segment.next() {
                break;
            }
        }
        Ok(entries)
    }

    /// Removes the entries from `index` on, so that it is the next index if it was lower.
    pub fn truncate_from(&mut self, index: u64) -> Result<(), Error> {
        if index < self.first_index() {
            return self.reset(index);
        }
        self.change(|log, file| {
            if index >= log.next_index() {
                return Ok(file);
            }
            while log.last().first > index {
                log.remove_segment(log.segments.len() - 1)?;
            }
            let file = log.open_last()?;
            // The mark must drop before the entries go, and may cover only what is synced.
            file.sync().context("sync", &log.last().path)?;
            log.segments.last_mut().expect("a writable log has a segment").forget_from(index);
            log.last().write_mark(&*file)?;
            file.sync().context("sync", &log.last().path)?;
            log.cut_to_size(&*file).map(|()| file)
        })
    }

    /// Removes the segments that end at or before `index`, except the last one.
    pub fn drop_before(&mut self, index: u64) -> Result<(), Error> {
        self.change(|log, file| {
            while log.segments.len() > 1 && log.segments[0].next() <= index {
                log.remove_segment(0)?;
            }
            Ok(file)
        })
    }

    /// Removes every entry and continues at `index`, atomically.
    pub fn reset(&mut self, index: u64) -> Result<(), Error> {
        self.change(|log, _| {
            log.generation += 1;
            log.add_segment(index)?;
            log.segments.drain(..log.segments.len() - 1);
            log.unsynced = false;
            log.remove_leftovers()?;
            log.open_last()
        })
    }

    /// Runs a change on the last file. The log gets a file back only if the change succeeds.
    fn change(
        &mut self,
        change: impl FnOnce(&mut Self, Arc<dyn File>) -> Result<Arc<dyn File>, Error>,
    ) -> Result<(), Error> {
        let file = self.file.clone().map_err(|why| self.refused(why))?;
        let changed = change(self, file);
        self.file = changed.as_ref().cloned().map_err(Error::as_earlier_failure);
        changed.map(drop)
    }

    fn refused(&self, why: impl Into<String>) -> Error {
        Error::Refused { path: self.dir.clone(), why: why.into() }
    }

    fn last(&self) -> &Segment {
        self.segments.last().expect("a writable log has a segment")
    }

    fn open_last(&self) -> Result<Arc<dyn File>, Error> {
        self.fs.open(&self.last().path, Mode::Write).context("open", &self.last().path)
    }

    /// Writes the bytes with which the last segment ends.
    fn write(&mut self, file: &dyn File, entries: &[([u8; 8], impl AsRef<[u8]>)]) -> Result<(), Error> {
        self.unsynced |= !entries.is_empty();
        let parts: Vec<_> = entries.iter().flat_map(|(header, entry)| [header, entry.as_ref()]).collect();
        let len: usize = parts.iter().map(|part| part.len()).sum();
        file.write_at(self.last().size() - len as u64, &parts).context("write", &self.last().path)
    }

    fn sync_file(&mut self, file: &dyn File) -> Result<(), Error> {
        file.sync().context("sync", &self.last().path)?;
        self.unsynced = false;
        self.last().write_mark(file)
    }

    fn cut_to_size(&mut self, file: &dyn File) -> Result<(), Error> {
        file.set_len(self.last().size()).context("truncate", &self.last().path)?;
        self.sync_file(file)
    }

    fn add_segment(&mut self, first: u64) -> Result<(), Error> {
        self.segments.push(Segment::create(&*self.fs, &self.dir, self.generation, first)?);
        Ok(())
    }

    /// Syncs after each file, since removals that reach the disk out of order would leave a hole.
    fn remove_segment(&mut self, at: usize) -> Result<(), Error> {
        let path = self.segments.remove(at).path;
        self.fs.remove(&path).context("remove", &path)?;
        self.fs.sync_dir(&self.dir).context("sync", &self.dir)
    }

    fn remove_leftovers(&self) -> Result<(), Error> {
        for name in self.fs.list(&self.dir).context("list", &self.dir)? {
            let finished = name.strip_suffix(TEMPORARY).unwrap_or(&name);
            if segment::parse_name(finished)
                .is_some_and(|(own, _)| own != self.generation || finished != name)
            {
                let path = self.dir.join(name);
                self.fs.remove(&path).context("remove", &path)?;
            }
        }
        Ok(())
    }
}
