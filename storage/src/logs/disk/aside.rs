//! Where segments go when they leave their logs, and the bounds of `set-aside/`.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use raftline_proto::Offset;

use super::Disk;
use crate::Error;
use crate::error::Context;
use crate::fs::{self, Mode};
use crate::logs::state::{FileKind, SegmentFile};

/// The most that the replaced segments may take.
const MAX_REPLACED_BYTES: u64 = 10 << 30;
/// Precedes the offset in the name of a [`Tail`].
const FROM: &str = "-from-";
const COPY_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Removed,
    /// It may hold the only copy of something, so only an operator removes it.
    Kept,
    /// Another replica has the same records. It stays for as long as there is room.
    Replaced,
}

/// The files of a segment that has left its log.
#[derive(Debug)]
pub struct Garbage {
    pub file: Arc<SegmentFile>,
    pub fate: Fate,
}

/// The batches that were cut from a segment which stays in its log. They are still in its file, so `set-aside/` gets a
/// hard link to that. This takes no space, and outlasts the segment.
#[derive(Debug)]
pub struct Tail {
    pub file: Arc<SegmentFile>,
    pub from: Offset,
}

/// The bytes in `set-aside/`, by their [`Fate`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SetAside {
    pub kept_bytes: u64,
    pub replaced_bytes: u64,
}

#[derive(Debug)]
pub struct AsideFile {
    pub file: Arc<SegmentFile>,
    /// The batches before this offset were not set aside.
    pub from: Offset,
    pub path: PathBuf,
    pub size: u64,
}

fn folder(parent: &Path, fate: Fate) -> PathBuf {
    parent.join(if fate == Fate::Replaced { "set-aside/replaced" } else { "set-aside" })
}

impl Tail {
    fn name(&self) -> String {
        self.file.name(FileKind::Log).replace(".log", &format!("{FROM}{}.log", self.from))
    }

    /// A whole segment is a tail from its base.
    fn parse_name(name: &str) -> Option<Tail> {
        let stem = name.strip_suffix(".log")?;
        let (stem, from) = stem.split_once(FROM).map_or((stem, None), |(stem, from)| (stem, Some(from)));
        let (file, _) = SegmentFile::parse_name(&format!("{stem}.log"))?;
        Some(Tail { from: from.map_or(Some(file.base), |from| from.parse().ok().map(Offset))?, file })
    }
}

impl Disk {
    /// The files must be synced. If a crash comes before the checkpoint that follows, recovery repeats this.
    pub fn keep_tails(&self, tails: &[Tail]) -> Result<(), Error> {
        let mut used = BTreeSet::new();
        for tail in tails {
            let (path, name) = (self.path(&tail.file, FileKind::Log), tail.name());
            let (linked, aside) =
                self.put_aside(Fate::Kept, |aside| self.fs.link(&path, &aside.join(&name)))?;
            match linked.map_err(|cause| cause.kind()) {
                Ok(()) | Err(ErrorKind::AlreadyExists | ErrorKind::NotFound) => {}
                // Some file systems have no hard links, and they do not agree on the error.
                Err(_) => self.copy(&path, &aside.join(name)).context("set aside", &path)?,
            }
            used.insert(aside);
        }
        used.iter().try_for_each(|aside| self.fs.sync_dir(aside).context("sync", aside))
    }

    /// A removal that a crash undoes is repeated by recovery.
    pub fn dispose(&self, garbage: &[Garbage]) -> Result<(), Error> {
        let mut used = BTreeSet::new();
        for Garbage { file, fate } in garbage {
            for kind in [FileKind::Aborted, FileKind::Index, FileKind::Log] {
                let path = self.path(file, kind);
                if *fate != Fate::Removed && kind == FileKind::Log {
                    used.insert(self.move_aside(&path, &file.name(kind), *fate)?);
                } else {
                    self.fs.remove(&path).optional("remove", &path)?;
                }
            }
        }
        if !garbage.is_empty() {
            // An open file keeps its space.
            self.close_files();
        }
        used.iter().try_for_each(|aside| self.fs.sync_dir(aside).context("sync", aside))?;
        if used.is_empty() { Ok(()) } else { self.sync_names() }
    }

    /// Returns the folder that took the file.
    fn move_aside(&self, path: &Path, name: &str, fate: Fate) -> Result<PathBuf, Error> {
        let (moved, aside) = self.put_aside(fate, |aside| self.fs.rename(path, &aside.join(name)))?;
        moved.optional("move", path).map(|_| aside)
    }

    /// Returns what `put` has made of the folder for `fate`, and that folder. It is inside `logs/` if that is a volume
    /// of its own.
    fn put_aside(
        &self,
        fate: Fate,
        put: impl Fn(&Path) -> io::Result<()>,
    ) -> Result<(io::Result<()>, PathBuf), Error> {
        let put_under = |parent: &Path| {
            let aside = folder(parent, fate);
            fs::create_dirs(&*self.fs, &aside).map(|()| (put(&aside), aside))
        };
        match put_under(&self.root)? {
            (Err(error), _) if error.kind() == ErrorKind::CrossesDevices => put_under(&self.logs),
            tried => Ok(tried),
        }
    }

    fn copy(&self, from: &Path, to: &Path) -> io::Result<()> {
        let temporary = to.with_extension(&fs::TEMPORARY[1..]);
        let (from, copy) = (self.fs.open(from, Mode::Read)?, self.fs.open(&temporary, Mode::Create)?);
        for position in (0..from.size()?).step_by(COPY_BYTES) {
            copy.write_at(position, &[&from.read_at(position, COPY_BYTES)?])?;
        }
        copy.sync().and_then(|()| self.fs.rename(&temporary, to))
    }

    /// The oldest first.
    pub fn list_aside(&self, fate: Fate) -> Result<Vec<AsideFile>, Error> {
        let mut found = Vec::new();
        for dir in [&self.root, &self.logs].map(|parent| folder(parent, fate)) {
            for name in self.fs.list(&dir).optional("list", &dir)?.unwrap_or_default() {
                let Some(Tail { file, from }) = Tail::parse_name(&name) else { continue };
                let path = dir.join(name);
                let size = self.fs.open(&path, Mode::Read).and_then(|file| file.size());
                found.extend(size.optional("read", &path)?.map(|size| AsideFile { file, from, path, size }));
            }
        }
        found.sort_by_key(|one| one.file.serial);
        Ok(found)
    }

    /// Removes the oldest replaced segments, until they take no more than is free above `reserve`. That leaves room to
    /// copy their records again.
    pub fn trim_aside(&self, reserve: u64) -> Result<SetAside, Error> {
        let bytes_in = |files: &[AsideFile]| files.iter().map(|one| one.size).sum::<u64>();
        let replaced = self.list_aside(Fate::Replaced)?;
        let (mut replaced_bytes, mut available) = (bytes_in(&replaced), self.space()?.available_bytes);
        for AsideFile { path, size, .. } in replaced {
            if replaced_bytes <= MAX_REPLACED_BYTES.min(available.saturating_sub(reserve)) {
                break;
            }
            self.fs.remove(&path).optional("remove", &path)?;
            tracing::info!("removed {path:?} to make room");
            (replaced_bytes, available) = (replaced_bytes - size, available + size);
        }
        Ok(SetAside { kept_bytes: bytes_in(&self.list_aside(Fate::Kept)?), replaced_bytes })
    }
}
