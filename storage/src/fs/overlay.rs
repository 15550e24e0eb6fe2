//! A file system that reads through to another, and keeps every change in memory.
//!
//! The one below is only listed and opened for reading, so code that repairs what it finds can run on
//! files that must stay as they are. Only files can be renamed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{File, Fs, Lock, Mode, Space};

#[derive(Debug)]
pub struct Overlay {
    below: Arc<dyn Fs>,
    /// The files that were opened, made or renamed. `None` for one that was removed.
    files: Mutex<BTreeMap<PathBuf, Option<Arc<Mutex<Contents>>>>>,
    dirs: Mutex<BTreeSet<PathBuf>>,
}

#[derive(Debug, Default)]
struct Contents {
    /// The file below, and how much of it shows through.
    origin: Option<PathBuf>,
    origin_len: u64,
    len: u64,
    /// By position, the oldest first.
    writes: Vec<(u64, Vec<u8>)>,
}

#[derive(Debug)]
struct Handle {
    origin: Option<Arc<dyn File>>,
    contents: Arc<Mutex<Contents>>,
}

impl Overlay {
    pub fn new(below: Arc<dyn Fs>) -> Overlay {
        Overlay { below, files: Mutex::default(), dirs: Mutex::default() }
    }

    fn find(&self, path: &Path) -> io::Result<Arc<Mutex<Contents>>> {
        let mut files = self.files.lock();
        if let Some(known) = files.get(path) {
            return known.clone().ok_or_else(|| ErrorKind::NotFound.into());
        }
        let len = self.below.open(path, Mode::Read)?.size()?;
        let contents = Contents { origin: Some(path.into()), origin_len: len, len, writes: Vec::new() };
        let contents = Arc::new(Mutex::new(contents));
        files.insert(path.into(), Some(contents.clone()));
        Ok(contents)
    }
}

impl Fs for Overlay {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>> {
        let contents = match self.find(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound && mode == Mode::Create => {
                let blank = Arc::<Mutex<Contents>>::default();
                self.files.lock().insert(path.into(), Some(blank.clone()));
                blank
            }
            found => found?,
        };
        let origin =
            contents.lock().origin.as_ref().map(|path| self.below.open(path, Mode::Read)).transpose()?;
        Ok(Arc::new(Handle { origin, contents }))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.dirs.lock().insert(path.into());
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let contents = self.find(from)?;
        self.files.lock().extend([(from.into(), None), (to.into(), Some(contents))]);
        Ok(())
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let contents = self.find(from)?;
        if self.find(to).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.files.lock().insert(to.into(), Some(contents));
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.find(path)?;
        self.files.lock().insert(path.into(), None);
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let mut names: BTreeSet<_> = match self.below.list(dir) {
            Err(cause) if cause.kind() == ErrorKind::NotFound && self.dirs.lock().contains(dir) => {
                BTreeSet::new()
            }
            names => names?.into_iter().collect(),
        };
        for (path, contents) in self.files.lock().iter().filter(|(path, _)| path.parent() == Some(dir)) {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            if contents.is_some() {
                names.insert(name);
            } else {
                names.remove(&name);
            }
        }
        Ok(names.into_iter().collect())
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn lock(&self, _: &Path) -> io::Result<Lock> {
        Ok(Box::new(()))
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        self.below.space(dir)
    }
}

impl File for Handle {
    fn read_at(&self, position: u64, len: usize) -> io::Result<Vec<u8>> {
        let contents = self.contents.lock();
        let end = contents.len.min(position.saturating_add(len as u64)).max(position);
        let shown = end.min(contents.origin_len).saturating_sub(position) as usize;
        let mut bytes = self.origin.as_ref().map_or(Ok(Vec::new()), |file| file.read_at(position, shown))?;
        bytes.resize((end - position) as usize, 0);
        for (at, written) in &contents.writes {
            let (from, until) = (position.max(*at), end.min(at + written.len() as u64));
            if from < until {
                bytes[(from - position) as usize..(until - position) as usize]
                    .copy_from_slice(&written[(from - at) as usize..(until - at) as usize]);
            }
        }
        Ok(bytes)
    }

    fn write_at(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        let (mut contents, bytes) = (self.contents.lock(), parts.concat());
        contents.len = contents.len.max(position + bytes.len() as u64);
        match contents.writes.last_mut() {
            Some((at, last)) if *at + last.len() as u64 == position => last.extend(bytes),
            _ => contents.writes.push((position, bytes)),
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        let mut contents = self.contents.lock();
        (contents.len, contents.origin_len) = (len, contents.origin_len.min(len));
        contents.writes.iter_mut().for_each(|(at, bytes)| bytes.truncate(len.saturating_sub(*at) as usize));
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.contents.lock().len)
    }
}
