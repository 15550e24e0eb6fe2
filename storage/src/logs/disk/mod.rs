//! The segment files: a bounded cache of open ones, and writing, syncing and removing them.
//!
//! Everything in this module blocks, and runs in jobs and reads only.

pub(super) mod aside;
mod cursor;
pub(super) mod index;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

pub(super) use cursor::Cursor;
use parking_lot::Mutex;

pub use self::aside::{Fate, Garbage, Tail};
pub(super) use super::state::Place;
use super::state::{Damage, FileKind, Segment, SegmentEntry, SegmentFile, Write};
use crate::error::Context;
use crate::fs::{Mode, Space, Volume};
use crate::{Error, File, Fs};

/// From this many files on, syncing the whole volume is faster than syncing each alone.
const MANY_FILES: usize = 32;
/// The largest piece in which Linux caches a file, and so the least that it is sure to release.
const RELEASE_STEP: u64 = 2 << 20;

/// Below this, waiting for the disk once more costs more than the page cache does.
const MIN_UNCACHED_BYTES: u64 = 64 << 10;
const MIN_WRITE_OUT_BYTES: u64 = 48 << 10;

/// When a write is to reach the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Urgency {
    Now,
    Soon,
    Later,
}

type Handles = BTreeMap<(u64, FileKind), Arc<dyn File>>;

#[derive(Debug)]
pub struct Disk {
    pub fs: Arc<dyn Fs>,
    pub root: PathBuf,
    pub logs: PathBuf,
    /// For reading a file that was set aside, which may not have its segment's name.
    only_file: Option<PathBuf>,
    volume: Option<Box<dyn Volume>>,
    /// Recently used files, then less recently used ones, which are closed when the first half fills.
    open: Mutex<(Handles, Handles)>,
    max_open_files: usize,
    /// A job has failed, so no other may report success.
    pub failure: OnceLock<String>,
}

impl Disk {
    pub fn new(fs: Arc<dyn Fs>, root: &Path, max_open_files: usize) -> Disk {
        let (open, failure) = Default::default();
        // It may be a mount or a link. If it does not exist yet, it will be made on the volume of `root`.
        let logs = root.join("logs");
        let volume = fs.volume(if fs.space(&logs).is_ok() { &logs } else { root });
        Disk { volume, fs, root: root.into(), logs, only_file: None, open, max_open_files, failure }
    }

    /// Finds any segment at `path`.
    pub fn with_only_file(self, path: &Path) -> Disk {
        Disk { only_file: Some(path.into()), ..self }
    }

    /// Of the fuller volume, if the segments and the journal are not on the same.
    pub fn space(&self) -> Result<Space, Error> {
        let [logs, root] =
            [&self.logs, &self.root].map(|dir| self.fs.space(dir).context("measure the free space of", dir));
        Ok(std::cmp::min_by_key(logs?, root?, |space| space.available_bytes))
    }

    pub fn path(&self, file: &SegmentFile, kind: FileKind) -> PathBuf {
        self.only_file.clone().unwrap_or_else(|| self.logs.join(file.name(kind)))
    }

    pub fn missing(&self, file: &SegmentFile) -> Damage {
        Damage::new(file.base, format!("{:?} is missing", self.path(file, FileKind::Log)))
    }

    pub fn open(&self, file: &SegmentFile, kind: FileKind, mode: Mode) -> io::Result<Arc<dyn File>> {
        let key = (file.serial, kind);
        let cached = {
            let (recent, older) = &mut *self.open.lock();
            if let Some(handle) = recent.get(&key) {
                return Ok(handle.clone());
            }
            older.remove(&key)
        };
        let open = || self.fs.open(&self.path(file, kind), mode);
        // The process may be out of file descriptors, and the cache has some to give back.
        let reopen = |cause: io::Error| match cause.kind() {
            io::ErrorKind::NotFound => Err(cause),
            _ => {
                self.close_files();
                open()
            }
        };
        let handle = cached.map_or_else(|| open().or_else(reopen), Ok)?;
        let _closed_outside_the_lock = {
            let (recent, older) = &mut *self.open.lock();
            recent.insert(key, handle.clone());
            (recent.len() >= self.max_open_files / 2)
                .then(|| std::mem::replace(older, std::mem::take(recent)))
        };
        Ok(handle)
    }

    pub fn close(&self, file: &SegmentFile) {
        let _closed_outside_the_lock = {
            let (recent, older) = &mut *self.open.lock();
            let keys = [FileKind::Log, FileKind::Index].map(|kind| (file.serial, kind));
            keys.map(|key| (recent.remove(&key), older.remove(&key)))
        };
    }

    pub fn close_files(&self) {
        let _closed_outside_the_lock = std::mem::take(&mut *self.open.lock());
    }

    /// Runs `action` on a file, which is created if need be.
    fn change(
        &self,
        file: &SegmentFile,
        kind: FileKind,
        verb: &'static str,
        action: impl FnOnce(&dyn File) -> io::Result<()>,
    ) -> Result<(), Error> {
        let done = self.open(file, kind, Mode::Create).and_then(|handle| action(&*handle));
        done.or_else(|cause| Err(cause).context(verb, &self.path(file, kind)))
    }

    /// Writes entries and their index slots, with one call for each run of neighbours.
    pub fn write(&self, writes: &[Write]) -> Result<(), Error> {
        self.write_runs(writes, Urgency::Later)
    }

    /// As [`write`](Self::write), for entries that are synced next. They bypass the page cache, unless a reader has
    /// fallen so far behind that it needed this file.
    pub fn write_to_sync(&self, writes: &[Write]) -> Result<(), Error> {
        self.write_runs(writes, Urgency::Now)
    }

    /// As [`write`](Self::write), for entries that the journal holds. The kernel is told to start writing long runs out,
    /// which leaves less for a checkpoint to sync while the journal waits behind it.
    pub fn write_behind(&self, writes: &[Write]) -> Result<(), Error> {
        self.write_runs(writes, Urgency::Soon)
    }

    fn write_runs(&self, writes: &[Write], urgency: Urgency) -> Result<(), Error> {
        let adjacent = |a: &Write, b: &Write| {
            a.file.serial == b.file.serial && a.entry.end_position() == b.entry.position
        };
        for run in writes.chunk_by(adjacent) {
            let file = &run[0].file;
            // Another job may have been given the same entries.
            let mut written = file.written.lock();
            let run = &run[run.iter().take_while(|write| written.contains(&write.entry.position)).count()..];
            let Some((first, last)) = run.first().zip(run.last()) else { continue };
            let gaps: Vec<_> = run.iter().map(|write| write.entry.gap()).collect();
            let mut parts: Vec<&[u8]> = Vec::with_capacity(run.len());
            for (write, gap) in run.iter().zip(&gaps) {
                parts.extend(gap.as_ref().map(|gap| &gap[..]));
                parts.push(write.entry.batch.bytes());
            }
            let (start, end) = (first.entry.position, last.entry.end_position());
            let is_uncached = urgency == Urgency::Now
                && end - start >= MIN_UNCACHED_BYTES
                && (file.is_copy.load(Ordering::Relaxed) || !file.has_readers.load(Ordering::Relaxed));
            self.change(file, FileKind::Log, "write", |log| match is_uncached {
                true => log.write_uncached(start, &parts),
                false => log.write_at(start, &parts).map(|()| {
                    if urgency == Urgency::Soon && end - start >= MIN_WRITE_OUT_BYTES {
                        log.release(start..end);
                    }
                }),
            })?;
            self.write_index(file, run.iter().map(|write| &write.entry))?;
            *written = if written.end == start { written.start } else { start }..end;
        }
        Ok(())
    }

    /// Writes the index slots of neighbouring entries.
    pub fn write_index<'a>(
        &self,
        file: &SegmentFile,
        entries: impl IntoIterator<Item = &'a SegmentEntry>,
    ) -> Result<(), Error> {
        let Some((position, slots)) = index::slots(file, entries) else { return Ok(()) };
        self.change(file, FileKind::Index, "write", |index| index.write_at(position, &[&slots]))
    }

    /// Makes the batches in these files durable, and the files' names.
    pub fn sync(&self, files: &[&SegmentFile]) -> Result<(), Error> {
        for file in files {
            let mut failure = file.sync_failure.lock();
            self.change(file, FileKind::Log, "sync", |log| match &*failure {
                Some(cause) => Err(io::Error::other(format!("an earlier sync of it failed: {cause}"))),
                None => log.sync().inspect_err(|cause| *failure = Some(cause.to_string())),
            })?;
        }
        if !files.iter().all(|file| file.name_is_durable.load(Ordering::Acquire)) {
            self.sync_names()?;
            files.iter().for_each(|file| file.name_is_durable.store(true, Ordering::Release));
        }
        Ok(())
    }

    /// Lets a follower's copy leave the page cache, up to `synced`. That keeps the cache for what is
    /// read, and the kernel reuses these pages at a fraction of the cost of finding others.
    pub fn release(&self, file: &SegmentFile, synced: u64) {
        let until = u32::try_from(synced / RELEASE_STEP).unwrap_or(u32::MAX);
        let from = file.released.fetch_max(until, Ordering::Relaxed);
        if from < until
            && file.is_copy.load(Ordering::Relaxed)
            && let Ok(log) = self.open(file, FileKind::Log, Mode::Write)
        {
            log.release(u64::from(from) * RELEASE_STEP..u64::from(until) * RELEASE_STEP);
        }
    }

    /// Makes segments durable, with their indexes.
    pub fn sync_segments(&self, segments: &[Segment]) -> Result<(), Error> {
        let Some(volume) = self.volume.as_ref().filter(|_| segments.len() >= MANY_FILES) else {
            return self.sync_each(segments);
        };
        let synced = volume.sync().context("sync the volume of", &self.logs);
        if synced.is_err() || segments.iter().any(|segment| segment.file.sync_failure.lock().is_some()) {
            // This names the file that failed, and drops its unwritten pages from the cache.
            self.sync_each(segments)?;
        }
        synced
    }

    fn sync_each(&self, segments: &[Segment]) -> Result<(), Error> {
        for segment in segments.iter().filter(|segment| index::slot_count(segment.size) > 0) {
            self.change(&segment.file, FileKind::Index, "sync", |index| index.sync())?;
        }
        self.sync(&segments.iter().map(|segment| &*segment.file).collect::<Vec<_>>())?;
        // An index may be younger than the name of its segment.
        if segments.is_empty() { Ok(()) } else { self.sync_names() }
    }

    pub fn sync_names(&self) -> Result<(), Error> {
        self.fs.sync_dir(&self.logs).context("sync", &self.logs)
    }
}
