//! A node's data directory: its lock, and the identity that ties it to one node of one cluster.
//!
//! A directory that is refused is left exactly as it was.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use raftline_proto::{ClusterId, DirectoryId};

use crate::error::Context;
use crate::fs::{self, Lock, TEMPORARY};
use crate::role::Role;
use crate::{Error, Fs, whole_file};

const IDENTITY: &str = "identity";
/// The version of the directory's layout as a whole.
const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub role: Role,
    pub node_id: u32,
    pub directory_id: DirectoryId,
    pub cluster_id: Option<ClusterId>,
}

#[derive(Message)]
struct StoredIdentity {
    #[prost(bool, tag = "1")]
    controller: bool,
    #[prost(uint32, tag = "2")]
    node_id: u32,
    #[prost(bytes = "bytes", tag = "3")]
    directory_id: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    cluster_id: Bytes,
}

impl Identity {
    /// Reads the identity of the data directory `dir` without locking it. `None` if it has none.
    pub fn read(fs: &dyn Fs, dir: &Path) -> Result<Option<Identity>, Error> {
        let path = dir.join(IDENTITY);
        let decode = |bytes| {
            let stored = StoredIdentity::decode(bytes).ok()?;
            Some(Identity {
                role: if stored.controller { Role::Controller } else { Role::Broker },
                node_id: stored.node_id,
                directory_id: DirectoryId::from_bytes(&stored.directory_id).ok()?,
                cluster_id: ClusterId::from_optional_bytes(&stored.cluster_id).ok()?,
            })
        };
        whole_file::read(fs, &path, VERSION)?
            .map(|bytes: Bytes| decode(bytes).ok_or_else(|| Error::damaged(&path, "it holds no identity")))
            .transpose()
    }

    fn write(&self, fs: &dyn Fs, dir: &Path) -> Result<(), Error> {
        let stored = StoredIdentity {
            controller: self.role == Role::Controller,
            node_id: self.node_id,
            directory_id: self.directory_id.to_bytes(),
            cluster_id: self.cluster_id.map(ClusterId::to_bytes).unwrap_or_default(),
        };
        whole_file::write(fs, &dir.join(IDENTITY), VERSION, &stored.encode_to_vec())
    }
}

/// Holds the directory's lock until it is dropped.
#[derive(Debug)]
pub struct DataDir {
    fs: Arc<dyn Fs>,
    path: PathBuf,
    identity: Mutex<Identity>,
    _lock: Lock,
}

impl DataDir {
    /// Opens or creates the directory. A new one takes `fresh_id`, durably, before this returns.
    pub fn open(
        fs: Arc<dyn Fs>,
        path: impl AsRef<Path>,
        role: Role,
        node_id: u32,
        fresh_id: DirectoryId,
    ) -> Result<DataDir, Error> {
        let path = path.as_ref().to_owned();
        if fs.list(&path).optional("use data directory", &path)?.is_none() {
            fs::create_dirs(&*fs, &path)?;
        }
        let lock = match fs.lock(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return Err(Error::Locked { path }),
            lock => lock.context("lock", &path)?,
        };
        let identity = match Identity::read(&*fs, &path)? {
            Some(found) if (found.role, found.node_id) != (role, node_id) => {
                let (found_role, found_id) = (found.role, found.node_id);
                return Err(Error::OtherNode { path, found_role, found_id, role, id: node_id });
            }
            Some(found) => {
                // The run that wrote the identity may have crashed before it synced the name.
                fs.sync_dir(&path).context("sync", &path)?;
                found
            }
            None => {
                let names = fs.list(&path).context("list", &path)?;
                if let Some(entry) = names.into_iter().find(|name| !may_be_in_a_blank_directory(name)) {
                    return Err(Error::Foreign { path, entry });
                }
                fs::create_dirs(&*fs, &path)?;
                let identity = Identity { role, node_id, directory_id: fresh_id, cluster_id: None };
                identity.write(&*fs, &path)?;
                identity
            }
        };
        make_private(&*fs, &path)?;
        Ok(DataDir { fs, path, identity: Mutex::new(identity), _lock: lock })
    }

    pub fn directory_id(&self) -> DirectoryId {
        self.identity.lock().directory_id
    }

    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.identity.lock().cluster_id
    }

    /// Ties the directory to a cluster, durably. Once it has one, any other is refused.
    pub fn set_cluster_id(&self, id: ClusterId) -> Result<(), Error> {
        let mut identity = self.identity.lock();
        match identity.cluster_id {
            Some(found) if found == id => Ok(()),
            Some(found) => Err(Error::OtherCluster { path: self.path.clone(), found, expected: id }),
            None => {
                Identity { cluster_id: Some(id), ..*identity }.write(&*self.fs, &self.path)?;
                identity.cluster_id = Some(id);
                Ok(())
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn fs(&self) -> &Arc<dyn Fs> {
        &self.fs
    }
}

/// The directory holds records or password verifiers. It may be a volume that belongs to another user, so what is
/// directly in it is closed too.
fn make_private(fs: &dyn Fs, dir: &Path) -> Result<(), Error> {
    let is_closed = fs.make_private(dir).is_ok();
    for name in fs.list(dir).context("list", dir)?.iter().filter(|name| !may_be_in_a_blank_directory(name)) {
        let path = dir.join(name);
        if let (Err(cause), false) = (fs.make_private(&path), is_closed) {
            tracing::warn!("other users may read {path:?}, since its mode cannot be changed: {cause}");
        }
    }
    Ok(())
}

fn may_be_in_a_blank_directory(name: &str) -> bool {
    name.starts_with('.') || name == "lost+found" || name.strip_suffix(TEMPORARY) == Some(IDENTITY)
}
