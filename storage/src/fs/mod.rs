//! The file system as storage sees it: [`OsFs`] in production, `SimFs` (the feature `simulated-disk`) under test.
//!
//! Code above this trait assumes no more than this. A write is durable once its file was synced, and
//! a name once its directory was. Until then either may be lost, torn, or kept out of order. A rename
//! is atomic, and a write never harms bytes outside its own range.

#[cfg(target_os = "linux")]
mod aligned;
#[cfg(target_os = "linux")]
mod direct;
#[cfg(feature = "simulated-disk")]
mod hooked;
mod os;
mod overlay;
#[cfg(feature = "simulated-disk")]
mod sim;
#[cfg(feature = "simulated-disk")]
mod sim_disk;

use std::any::Any;
use std::fmt::Debug;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

#[cfg(feature = "simulated-disk")]
pub use hooked::{Call, HookedFs};
pub use os::OsFs;
pub(crate) use overlay::Overlay;
#[cfg(feature = "simulated-disk")]
pub use sim::SimFs;

use crate::Error;
use crate::error::Context;

/// What a disk or a file system writes, and loses, at once.
pub(crate) const BLOCK_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Read,
    /// Read and write a file that exists.
    Write,
    /// Like `Write`, but a missing file is created.
    Create,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Space {
    pub available_bytes: u64,
    pub total_bytes: u64,
}

/// Holds a lock until it is dropped.
pub type Lock = Box<dyn Any + Send + Sync>;

pub trait Fs: Debug + Send + Sync {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>>;
    /// Creates one directory, unless it exists.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// Takes every right to a file or a directory from all but its owner. New ones are made so.
    fn make_private(&self, _path: &Path) -> io::Result<()> {
        Ok(())
    }
    /// Moves a file or a directory, replacing a file at `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Gives a file a second name, as a hard link. It fails with `AlreadyExists` if `to` is taken.
    fn link(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// The names in a directory, sorted.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// The volume that holds `dir`, if it can be synced as a whole.
    fn volume(&self, _dir: &Path) -> Option<Box<dyn Volume>> {
        None
    }
    /// Locks a directory against other holders, or fails with `WouldBlock`. It creates nothing.
    fn lock(&self, dir: &Path) -> io::Result<Lock>;
    fn space(&self, dir: &Path) -> io::Result<Space>;
}

pub trait Volume: Debug + Send + Sync {
    /// Does what syncing every file and directory would. Fails if any write to the volume has failed
    /// since this handle was made.
    fn sync(&self) -> io::Result<()>;
}

pub trait File: Debug + Send + Sync {
    /// Returns fewer than `len` bytes only at the end of the file.
    fn read_at(&self, position: u64, len: usize) -> io::Result<Vec<u8>>;
    /// Writes all of `parts`, one after the other.
    fn write_at(&self, position: u64, parts: &[&[u8]]) -> io::Result<()>;
    /// As [`write_at`](Self::write_at), for bytes that are about to be synced and that nobody will read soon. It may
    /// bypass the page cache, so no other write to the file may run at the same time.
    fn write_uncached(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        self.write_at(position, parts)
    }
    /// Makes the contents and the size durable. If it fails the unsynced writes may be gone, even
    /// though a second sync would succeed.
    fn sync(&self) -> io::Result<()>;
    fn set_len(&self, len: u64) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;

    /// Advises that these bytes, which are synced, need not stay in memory.
    fn release(&self, _range: Range<u64>) {}

    fn read_all(&self) -> io::Result<Vec<u8>> {
        self.read_at(0, self.size()? as usize)
    }
}

/// Creates a directory and its missing ancestors, durably.
pub fn create_dirs(fs: &dyn Fs, path: &Path) -> Result<(), Error> {
    if path.file_name().is_none() {
        return Ok(());
    }
    if fs.open(path, Mode::Read).is_err_and(|cause| cause.kind() == ErrorKind::NotFound) {
        create_dirs(fs, parent(path))?;
        fs.create_dir(path).context("create", path)?;
    }
    // Also when it exists: a process that crashed may have created it without a sync.
    match fs.sync_dir(parent(path)).map_err(|cause| (cause.kind(), cause)) {
        // The parent is not ours to sync, so someone else made the directory.
        Ok(())
        | Err((ErrorKind::PermissionDenied | ErrorKind::InvalidInput | ErrorKind::ReadOnlyFilesystem, _)) => {
            Ok(())
        }
        Err((_, cause)) => Err(cause).context("sync", parent(path)),
    }
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Ends the name of a file that is still being written, and means nothing after a crash.
pub(crate) const TEMPORARY: &str = ".tmp";

/// Gives `path` new contents, durably, and all or nothing.
pub(crate) fn replace(fs: &dyn Fs, path: &Path, parts: &[&[u8]]) -> Result<(), Error> {
    let mut temporary = path.as_os_str().to_owned();
    temporary.push(TEMPORARY);
    let temporary = Path::new(&temporary);
    let file = fs.open(temporary, Mode::Create).context("create", temporary)?;
    file.set_len(0).and_then(|()| file.write_at(0, parts)).context("write", temporary)?;
    file.sync().context("sync", temporary)?;
    fs.rename(temporary, path).context("rename", temporary)?;
    fs.sync_dir(parent(path)).context("sync", parent(path))
}
