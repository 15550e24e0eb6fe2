//! Where segments go when they leave their logs, and the bounds of `set-aside/`.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Disk;
use crate::Error;
use crate::error::Context;
use crate::fs::{self, Mode};
use crate::logs::state::{FileKind, SegmentFile};

/// The most that the replaced segments may take.
const MAX_REPLACED_BYTES: u64 = 10 << 30;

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

/// The bytes in `set-aside/`, by their [`Fate`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SetAside {
    pub kept_bytes: u64,
    pub replaced_bytes: u64,
}

#[derive(Debug)]
pub struct AsideFile {
    pub file: Arc<SegmentFile>,
    pub path: PathBuf,
    pub size: u64,
}

fn folder(parent: &Path, fate: Fate) -> PathBuf {
    parent.join(if fate == Fate::Replaced { "set-aside/replaced" } else { "set-aside" })
}

impl Disk {
    /// A removal that a crash undoes is repeated by recovery.
    pub fn dispose(&self, garbage: &[Garbage]) -> Result<(), Error> {
        let mut used = BTreeSet::new();
        for Garbage { file, fate } in garbage {
            for kind in [FileKind::Index, FileKind::Log] {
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

    /// Returns the folder that took the file. That is inside `logs/` if a file cannot be moved out of there.
    fn move_aside(&self, path: &Path, name: &str, fate: Fate) -> Result<PathBuf, Error> {
        let move_under = |parent: &Path| {
            let aside = folder(parent, fate);
            fs::create_dirs(&*self.fs, &aside).map(|()| (self.fs.rename(path, &aside.join(name)), aside))
        };
        let (moved, aside) = match move_under(&self.root)? {
            (Err(error), _) if error.kind() == ErrorKind::CrossesDevices => move_under(&self.logs)?,
            tried => tried,
        };
        moved.optional("move", path).map(|_| aside)
    }

    /// The oldest first.
    pub fn list_aside(&self, fate: Fate) -> Result<Vec<AsideFile>, Error> {
        let mut found = Vec::new();
        for dir in [&self.root, &self.logs].map(|parent| folder(parent, fate)) {
            for name in self.fs.list(&dir).optional("list", &dir)?.unwrap_or_default() {
                let Some((file, FileKind::Log)) = SegmentFile::parse_name(&name) else { continue };
                let path = dir.join(name);
                let size = self.fs.open(&path, Mode::Read).and_then(|file| file.size());
                found.extend(size.optional("read", &path)?.map(|size| AsideFile { file, path, size }));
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
