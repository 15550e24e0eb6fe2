//! A seeded in-memory file system that misbehaves in every way that the [`Fs`] contract allows.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use super::sim_disk::{Change, DirNode, Disk, FileNode, Inode};
use super::{File, Fs, Lock, Mode, Space};

/// The size that a disk with no set capacity reports.
const ROOMY_BYTES: u64 = 1 << 40;

/// Clones share one disk.
#[derive(Clone, Debug)]
pub struct SimFs(Arc<Mutex<Machine>>);

#[derive(Clone, Debug)]
struct Machine {
    disk: Disk,
    rng: Rng,
    /// Rises with each crash, which ends all open files and locks.
    run: u64,
    locked: BTreeSet<Inode>,
    unreadable: BTreeSet<Inode>,
    operations: u64,
    syncs: u64,
    bytes_written: u64,
    bytes_read: u64,
    halt_at: Option<u64>,
    halted: bool,
    failing_sync: Option<u64>,
    capacity: Option<u64>,
}

impl Machine {
    /// Counts an operation that changes the disk, and fails if the machine halts at it.
    fn operate(&mut self) -> io::Result<()> {
        self.halted |= self.halt_at == Some(self.operations);
        self.check_running()?;
        self.operations += 1;
        Ok(())
    }

    fn check_running(&self) -> io::Result<()> {
        if self.halted { Err(io::Error::other("the simulated machine has halted")) } else { Ok(()) }
    }

    fn count_sync(&mut self) -> io::Result<()> {
        self.syncs += 1;
        let fails = self.failing_sync == Some(self.syncs - 1);
        if fails { Err(io::Error::other("the simulated disk failed to sync")) } else { Ok(()) }
    }

    fn space(&self) -> Space {
        let total_bytes = self.capacity.unwrap_or(ROOMY_BYTES);
        Space { available_bytes: total_bytes.saturating_sub(self.disk.used_bytes()), total_bytes }
    }

    fn file(&mut self, inode: Inode) -> &mut FileNode {
        self.disk.files.entry(inode).or_default()
    }

    fn restart(&mut self) {
        self.run += 1;
        self.locked.clear();
        (self.halt_at, self.halted, self.failing_sync) = (None, false, None);
    }
}

impl SimFs {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Machine {
            disk: Disk::new(),
            rng: Rng::with_seed(seed),
            run: 0,
            locked: BTreeSet::new(),
            unreadable: BTreeSet::new(),
            operations: 0,
            syncs: 0,
            bytes_written: 0,
            bytes_read: 0,
            halt_at: None,
            halted: false,
            failing_sync: None,
            capacity: None,
        })))
    }

    /// This disk, in the form that storage takes it.
    pub fn shared(&self) -> Arc<dyn Fs> {
        Arc::new(self.clone())
    }

    /// An independent copy, unsynced changes included, whose faults follow another seed.
    pub fn fork(&self, seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Machine { rng: Rng::with_seed(seed), ..self.0.lock().clone() })))
    }

    /// Drops, reorders and tears whatever was not synced, and starts the machine again.
    pub fn cut_power(&self) {
        let machine = &mut *self.0.lock();
        machine.disk.cut_power(&mut machine.rng);
        machine.restart();
    }

    /// Ends open files and locks. The page cache survives, and is as unsynced as it was.
    pub fn crash_process(&self) {
        self.0.lock().restart();
    }

    /// Lets that many more writes, syncs and directory changes through. From the next one on
    /// everything fails, until [`cut_power`](Self::cut_power) or [`crash_process`](Self::crash_process).
    pub fn halt_after(&self, operations: u64) {
        let mut machine = self.0.lock();
        machine.halt_at = Some(machine.operations + operations);
    }

    pub fn is_halted(&self) -> bool {
        self.0.lock().halted
    }

    /// Lets that many more syncs through and fails the next. What it should have written is gone,
    /// and a second sync succeeds.
    pub fn fail_sync_after(&self, syncs: u64) {
        let mut machine = self.0.lock();
        machine.failing_sync = Some(machine.syncs + syncs);
    }

    /// Sets the size of the disk. A write that would outgrow it fails.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.0.lock().capacity = bytes;
    }

    /// Damages one byte, in the cache and on the disk.
    pub fn flip_byte(&self, path: &Path, position: u64) -> io::Result<()> {
        let mut machine = self.0.lock();
        let (inode, bit) = (machine.disk.find_file(path)?, 1 << machine.rng.u8(..8));
        let file = machine.file(inode);
        *file.cached.get_mut(position as usize).ok_or(ErrorKind::UnexpectedEof)? ^= bit;
        if let Some(byte) = file.durable.get_mut(position as usize) {
            *byte ^= bit;
        }
        Ok(())
    }

    /// Makes every read of a file fail, as that of a bad sector does.
    pub fn make_unreadable(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.0.lock();
        let inode = machine.disk.find_file(path)?;
        machine.unreadable.insert(inode);
        Ok(())
    }

    /// The writes, syncs and directory changes so far.
    pub fn operations(&self) -> u64 {
        self.0.lock().operations
    }

    pub fn syncs(&self) -> u64 {
        self.0.lock().syncs
    }

    pub fn bytes_written(&self) -> u64 {
        self.0.lock().bytes_written
    }

    pub fn bytes_read(&self) -> u64 {
        self.0.lock().bytes_read
    }

    fn running(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.0.lock();
        machine.check_running()?;
        Ok(machine)
    }
}

impl Fs for SimFs {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>> {
        let mut machine = self.running()?;
        let inode = match machine.disk.find_file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && mode == Mode::Create => {
                machine.operate()?;
                let inode = machine.disk.create(path)?;
                machine.disk.files.insert(inode, FileNode::default());
                inode
            }
            found => found?,
        };
        Ok(Arc::new(SimFile { fs: self.clone(), run: machine.run, inode, mode }))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.running()?;
        match machine.disk.find_dir(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                machine.operate()?;
                let inode = machine.disk.create(path)?;
                machine.disk.dirs.insert(inode, DirNode::default());
                Ok(())
            }
            found => found.map(drop),
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut machine = self.running()?;
        let disk = &machine.disk;
        let links = vec![disk.link(from, None)?, disk.link(to, Some(disk.find(from)?))?];
        machine.operate()?;
        machine.disk.relink(links);
        Ok(())
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut machine = self.running()?;
        let link = machine.disk.link(to, Some(machine.disk.find_file(from)?))?;
        if machine.disk.find(to).is_ok() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        machine.operate()?;
        machine.disk.relink(vec![link]);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.running()?;
        machine.disk.find_file(path)?;
        let link = machine.disk.link(path, None)?;
        machine.operate()?;
        machine.disk.relink(vec![link]);
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let disk = &self.running()?.disk;
        Ok(disk.dirs[&disk.find_dir(dir)?].cached.keys().cloned().collect())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let mut machine = self.running()?;
        let inode = machine.disk.find_dir(dir)?;
        machine.operate()?;
        machine.count_sync()?;
        machine.disk.sync_dir(inode);
        Ok(())
    }

    fn lock(&self, dir: &Path) -> io::Result<Lock> {
        let mut machine = self.running()?;
        let inode = machine.disk.find_dir(dir)?;
        if !machine.locked.insert(inode) {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(SimLock { fs: self.clone(), run: machine.run, inode }))
    }

    fn space(&self, _dir: &Path) -> io::Result<Space> {
        Ok(self.running()?.space())
    }
}

struct SimLock {
    fs: SimFs,
    run: u64,
    inode: Inode,
}

impl Drop for SimLock {
    fn drop(&mut self) {
        let mut machine = self.fs.0.lock();
        if machine.run == self.run {
            machine.locked.remove(&self.inode);
        }
    }
}

#[derive(Debug)]
struct SimFile {
    fs: SimFs,
    run: u64,
    inode: Inode,
    mode: Mode,
}

impl SimFile {
    fn machine(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.fs.running()?;
        if machine.run == self.run { Ok(machine) } else { Err(io::Error::other("opened before a crash")) }
    }

    fn change(&self, new_len: u64, change: Change) -> io::Result<()> {
        if self.mode == Mode::Read {
            return Err(ErrorKind::PermissionDenied.into());
        }
        let mut machine = self.machine()?;
        machine.operate()?;
        let growth = new_len.saturating_sub(machine.file(self.inode).cached.len() as u64);
        if machine.capacity.is_some() && growth > machine.space().available_bytes {
            return Err(ErrorKind::StorageFull.into());
        }
        if let Change::Write { bytes, .. } = &change {
            machine.bytes_written += bytes.len() as u64;
        }
        machine.file(self.inode).change(change);
        Ok(())
    }
}

impl File for SimFile {
    fn read_at(&self, position: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut machine = self.machine()?;
        if machine.unreadable.contains(&self.inode) {
            return Err(rustix::io::Errno::IO.into());
        }
        let rest = machine.file(self.inode).cached.get(position as usize..).unwrap_or_default();
        let bytes = rest[..len.min(rest.len())].to_vec();
        machine.bytes_read += bytes.len() as u64;
        Ok(bytes)
    }

    fn write_at(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        let bytes = parts.concat();
        if bytes.is_empty() {
            return Ok(());
        }
        self.change(position + bytes.len() as u64, Change::Write { position: position as usize, bytes })
    }

    fn sync(&self) -> io::Result<()> {
        let mut machine = self.machine()?;
        machine.operate()?;
        machine.count_sync().inspect_err(|_| machine.file(self.inode).lose_unsynced())?;
        machine.file(self.inode).sync();
        Ok(())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.change(len, Change::SetLen(len as usize))
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.machine()?.file(self.inode).cached.len() as u64)
    }
}
