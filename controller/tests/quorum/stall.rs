//! A disk on which writing the snapshot hangs.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};

use raftline_storage::fs::{Lock, Mode, Space};
use raftline_storage::{File, Fs, SimFs};
use tokio_util::sync::CancellationToken;

#[derive(Debug)]
pub struct Stalling {
    disk: SimFs,
    pub stalled: CancellationToken,
    released: Mutex<mpsc::Receiver<()>>,
}

impl Stalling {
    /// It hangs until the sender is dropped.
    pub fn new(disk: SimFs) -> (Arc<Stalling>, mpsc::Sender<()>) {
        let (hold, released) = mpsc::channel();
        (Arc::new(Stalling { disk, stalled: CancellationToken::new(), released: released.into() }), hold)
    }
}

impl Fs for Stalling {
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        if to.ends_with("raft/snapshot") {
            self.stalled.cancel();
            let _ = self.released.lock().unwrap().recv();
        }
        self.disk.rename(from, to)
    }

    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>> {
        self.disk.open(path, mode)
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

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.disk.sync_dir(dir)
    }

    fn lock(&self, dir: &Path) -> io::Result<Lock> {
        self.disk.lock(dir)
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        self.disk.space(dir)
    }
}
