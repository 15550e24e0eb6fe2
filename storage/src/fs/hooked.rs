//! A simulated disk whose calls a test can watch, delay or hang.

use std::fmt;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::{File, Fs, Lock, Mode, SimFs, Space, Volume};

/// What a [`HookedFs`] is about to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call<'a> {
    /// Of a file or a directory.
    Sync,
    Rename {
        to: &'a Path,
    },
    Volume {
        dir: &'a Path,
    },
}

type Hook = Arc<dyn Fn(Call<'_>) + Send + Sync>;

pub struct HookedFs {
    disk: SimFs,
    before: Hook,
    /// A directory that counts as another volume, and its space.
    mount: Option<(Box<Path>, Space)>,
    has_links: bool,
}

impl HookedFs {
    pub fn new(disk: SimFs, before: impl Fn(Call<'_>) + Send + Sync + 'static) -> HookedFs {
        HookedFs { disk, before: Arc::new(before), mount: None, has_links: true }
    }

    pub fn with_mount(self, dir: &Path, space: Space) -> HookedFs {
        HookedFs { mount: Some((dir.into(), space)), ..self }
    }

    pub fn without_links(self) -> HookedFs {
        HookedFs { has_links: false, ..self }
    }

    fn is_mounted(&self, path: &Path) -> bool {
        self.mount.as_ref().is_some_and(|(dir, _)| path.starts_with(dir))
    }
}

impl fmt::Debug for HookedFs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.disk.fmt(f)
    }
}

impl Fs for HookedFs {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(HookedFile { file: self.disk.open(path, mode)?, before: self.before.clone() }))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.disk.create_dir(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        (self.before)(Call::Rename { to });
        if self.is_mounted(from) != self.is_mounted(to) {
            return Err(io::ErrorKind::CrossesDevices.into());
        }
        self.disk.rename(from, to)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        if self.is_mounted(from) != self.is_mounted(to) {
            return Err(io::ErrorKind::CrossesDevices.into());
        }
        if self.has_links { self.disk.link(from, to) } else { Err(io::ErrorKind::Unsupported.into()) }
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.disk.remove(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.disk.list(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        (self.before)(Call::Sync);
        self.disk.sync_dir(dir)
    }

    /// None can be synced as a whole, so that every sync passes the hook.
    fn volume(&self, dir: &Path) -> Option<Box<dyn Volume>> {
        (self.before)(Call::Volume { dir });
        None
    }

    fn lock(&self, dir: &Path) -> io::Result<Lock> {
        self.disk.lock(dir)
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        match &self.mount {
            Some((_, space)) if self.is_mounted(dir) => Ok(*space),
            _ => self.disk.space(dir),
        }
    }
}

struct HookedFile {
    file: Arc<dyn File>,
    before: Hook,
}

impl fmt::Debug for HookedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.file.fmt(f)
    }
}

impl File for HookedFile {
    fn read_at(&self, position: u64, len: usize) -> io::Result<Vec<u8>> {
        self.file.read_at(position, len)
    }

    fn write_at(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        self.file.write_at(position, parts)
    }

    fn sync(&self) -> io::Result<()> {
        (self.before)(Call::Sync);
        self.file.sync()
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.file.set_len(len)
    }

    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }
}
