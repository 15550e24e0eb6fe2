//! The contents of a simulated disk: what a process sees, what is durable, and the changes between.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Component, Path};

use fastrand::Rng;

pub(super) type Inode = u64;
const ROOT: Inode = 0;

#[derive(Clone, Debug)]
pub(super) enum Change {
    Write { position: usize, bytes: Vec<u8> },
    SetLen(usize),
}

#[derive(Clone, Debug, Default)]
pub(super) struct FileNode {
    pub cached: Vec<u8>,
    pub durable: Vec<u8>,
    pub unsynced: Vec<Change>,
}

impl FileNode {
    pub fn change(&mut self, change: Change) {
        apply(&mut self.cached, &change);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| apply(&mut self.durable, &change));
    }

    pub fn lose_unsynced(&mut self) {
        self.unsynced.clear();
        self.cached.clone_from(&self.durable);
    }

    fn cut_power(&mut self, rng: &mut Rng) {
        let luck = luck(rng);
        for change in self.unsynced.drain(..) {
            let Change::Write { position, bytes } = &change else {
                if rng.u8(..100) < luck {
                    apply(&mut self.durable, &change);
                }
                continue;
            };
            // The size of a file can reach the disk without its data.
            if rng.u8(..4) == 0 && self.durable.len() < position + bytes.len() {
                self.durable.resize(position + bytes.len(), 0);
            }
            let mut done = 0;
            while done < bytes.len() {
                let end = if rng.bool() { bytes.len() } else { rng.usize(done + 1..=bytes.len()) };
                if rng.u8(..100) < luck {
                    write(&mut self.durable, position + done, &bytes[done..end]);
                }
                done = end;
            }
        }
        self.cached.clone_from(&self.durable);
    }
}

/// The chance, in percent, that an unsynced change survives. The extremes matter as much as the mix.
fn luck(rng: &mut Rng) -> u8 {
    [0, 50, 85, 100][rng.usize(..4)]
}

fn apply(contents: &mut Vec<u8>, change: &Change) {
    match change {
        Change::Write { position, bytes } => write(contents, *position, bytes),
        Change::SetLen(len) => resize(contents, *len),
    }
}

fn write(contents: &mut Vec<u8>, position: usize, bytes: &[u8]) {
    resize(contents, contents.len().max(position + bytes.len()));
    contents[position..position + bytes.len()].copy_from_slice(bytes);
}

/// `Vec::resize` goes byte by byte in unoptimised builds, where tests run.
fn resize(contents: &mut Vec<u8>, len: usize) {
    contents.truncate(len);
    contents.extend_from_slice(&vec![0; len - contents.len()]);
}

#[derive(Clone, Debug, Default)]
pub(super) struct DirNode {
    pub cached: BTreeMap<String, Inode>,
    durable: BTreeMap<String, Inode>,
}

/// Points a name at an inode, or removes the name.
#[derive(Clone, Debug)]
pub(super) struct Link {
    pub dir: Inode,
    pub name: String,
    pub target: Option<Inode>,
}

impl Link {
    fn apply(&self, names: &mut BTreeMap<String, Inode>) {
        match self.target {
            Some(inode) => names.insert(self.name.clone(), inode),
            None => names.remove(&self.name),
        };
    }
}

#[derive(Clone, Debug)]
pub(super) struct Disk {
    pub files: BTreeMap<Inode, FileNode>,
    pub dirs: BTreeMap<Inode, DirNode>,
    /// Directory operations in order. The links of one operation reach the disk together.
    unsynced: Vec<Vec<Link>>,
    next_inode: Inode,
}

impl Disk {
    pub fn new() -> Self {
        let dirs = BTreeMap::from([(ROOT, DirNode::default())]);
        Self { files: BTreeMap::new(), dirs, unsynced: Vec::new(), next_inode: ROOT + 1 }
    }

    pub fn find(&self, path: &Path) -> io::Result<Inode> {
        path.components().try_fold(ROOT, |at, component| match component {
            Component::Normal(name) => {
                let dir = self.dirs.get(&at).ok_or(ErrorKind::NotADirectory)?;
                Ok(*dir.cached.get(&*name.to_string_lossy()).ok_or(ErrorKind::NotFound)?)
            }
            _ => Ok(at),
        })
    }

    pub fn find_dir(&self, path: &Path) -> io::Result<Inode> {
        let inode = self.find(path)?;
        if self.dirs.contains_key(&inode) { Ok(inode) } else { Err(ErrorKind::NotADirectory.into()) }
    }

    pub fn find_file(&self, path: &Path) -> io::Result<Inode> {
        let inode = self.find(path)?;
        if self.files.contains_key(&inode) { Ok(inode) } else { Err(ErrorKind::IsADirectory.into()) }
    }

    pub fn link(&self, path: &Path, target: Option<Inode>) -> io::Result<Link> {
        let name = path.file_name().ok_or(ErrorKind::InvalidInput)?.to_string_lossy().into_owned();
        Ok(Link { dir: self.find_dir(super::parent(path))?, name, target })
    }

    /// Gives `path` a new inode, which the caller makes a file or a directory.
    pub fn create(&mut self, path: &Path) -> io::Result<Inode> {
        let inode = self.next_inode;
        self.relink(vec![self.link(path, Some(inode))?]);
        self.next_inode += 1;
        Ok(inode)
    }

    pub fn relink(&mut self, links: Vec<Link>) {
        links.iter().for_each(|link| link.apply(&mut self.dirs.entry(link.dir).or_default().cached));
        self.unsynced.push(links);
    }

    pub fn sync_dir(&mut self, dir: Inode) {
        let mut waiting: Vec<Vec<Link>> = Vec::new();
        for links in std::mem::take(&mut self.unsynced) {
            if !links.iter().any(|link| link.dir == dir) {
                waiting.push(links);
                continue;
            }
            for link in links {
                link.apply(&mut self.dirs.entry(link.dir).or_default().durable);
                // A rename between directories overtakes older operations on its other name.
                for older in &mut waiting {
                    older.retain(|old| (old.dir, &old.name) != (link.dir, &link.name));
                }
            }
        }
        self.unsynced = waiting;
    }

    pub fn cut_power(&mut self, rng: &mut Rng) {
        let luck = luck(rng);
        for links in self.unsynced.drain(..).filter(|_| rng.u8(..100) < luck) {
            links.iter().for_each(|link| link.apply(&mut self.dirs.entry(link.dir).or_default().durable));
        }
        self.dirs.values_mut().for_each(|dir| dir.cached.clone_from(&dir.durable));
        let named = self.named();
        self.files.retain(|inode, _| named.contains(inode));
        self.files.values_mut().for_each(|file| file.cut_power(rng));
    }

    pub fn used_bytes(&self) -> u64 {
        self.named().iter().filter_map(|inode| self.files.get(inode)).map(|f| f.cached.len() as u64).sum()
    }

    fn named(&self) -> BTreeSet<Inode> {
        let (mut named, mut dirs) = (BTreeSet::new(), vec![ROOT]);
        while let Some(dir) = dirs.pop() {
            let children = self.dirs.get(&dir).into_iter().flat_map(|dir| dir.cached.values());
            dirs.extend(children.filter(|&&child| named.insert(child)));
        }
        named
    }
}
