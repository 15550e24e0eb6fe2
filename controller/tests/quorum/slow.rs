//! A disk on which every sync takes longer.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use raftline_storage::fs::{Lock, Mode, Space};
use raftline_storage::{File, Fs, SimFs};

#[derive(Debug)]
pub struct SlowDisk {
    disk: SimFs,
    delay: Duration,
}

impl SlowDisk {
    pub fn new(disk: SimFs, delay: Duration) -> Arc<SlowDisk> {
        Arc::new(SlowDisk { disk, delay })
    }
}

impl Fs for SlowDisk {
    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        sleep(self.delay);
        self.disk.sync_dir(dir)
    }

    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(SlowFile { file: self.disk.open(path, mode)?, delay: self.delay }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.disk.rename(from, to)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.disk.create_dir(path)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.disk.remove(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.disk.list(dir)
    }

    fn lock(&self, dir: &Path) -> io::Result<Lock> {
        self.disk.lock(dir)
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        self.disk.space(dir)
    }
}

#[derive(Debug)]
struct SlowFile {
    file: Arc<dyn File>,
    delay: Duration,
}

impl File for SlowFile {
    fn sync(&self) -> io::Result<()> {
        sleep(self.delay);
        self.file.sync()
    }

    fn read_at(&self, position: u64, len: usize) -> io::Result<Vec<u8>> {
        self.file.read_at(position, len)
    }

    fn write_at(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        self.file.write_at(position, parts)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.file.set_len(len)
    }

    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }
}
