//! The state machine: applies committed entries to the image, and keeps its snapshot.
//!
//! To openraft a snapshot is an [`Image`], which costs nothing to take. It is encoded only to be
//! written or sent, on a blocking thread, while entries go on being applied.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::{Stream, StreamExt};
use openraft::alias::StoredMembershipOf;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::Mutex;
use prost::Message;
use raftline_metadata::{Delta, Entry, Image, Record, SnapshotReader};
use raftline_proto::{Error, MetadataOffset, internal as wire};
use raftline_storage::{Fs, whole_file};

use super::types::{FORMAT, LogId, Membership, Meta, NodeId, Snapshot, Types, Wire, malformed};
use crate::blocking;
use crate::fault::{Faults, fatal};
use crate::history::History;
use crate::metadata_publisher::{Applied, MetadataPublisher};

pub struct Machine {
    meta: Meta,
    publisher: MetadataPublisher,
    snapshots: Snapshots,
}

impl Machine {
    /// Starts from the latest snapshot.
    pub fn new(publisher: MetadataPublisher, snapshots: Snapshots) -> Machine {
        let latest = snapshots.0.latest.lock().clone();
        let meta = latest.map_or_else(Meta::default, |latest| {
            publisher.replace(latest.snapshot);
            latest.meta
        });
        Machine { meta, publisher, snapshots }
    }

    /// Returns whether the entry was decided on the current image, and so took effect.
    async fn apply_metadata(&self, offset: MetadataOffset, bytes: bytes::Bytes) -> Result<bool, Error> {
        let (before, publisher) = (self.publisher.image(), self.publisher.clone());
        let applied = blocking(move || {
            let broken = |error: &dyn std::fmt::Display| {
                fatal(format!("cannot apply metadata entry {offset}: {error}"))
            };
            let entry = Entry::decode(bytes.clone()).map_err(|error| broken(&error))?;
            let mut after = before.clone();
            let current =
                after.apply(offset, &entry, &mut Delta::default()).map_err(|error| broken(&error))?;
            let mut records = entry.changes.iter().flat_map(|change| &change.records);
            if current && records.any(|record| matches!(record, Record::QuorumSet(_))) {
                publisher.set_untold_change(None);
            }
            Ok::<_, Error>(current.then_some(Applied { before, after, bytes }))
        });
        let Some(applied) = applied.await? else { return Ok(false) };
        // History first, so that whoever sees the image finds the entry there too.
        self.snapshots.0.history.record(applied.clone()).await;
        self.publisher.push(applied);
        Ok(true)
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Image;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.meta.last_log_id, self.meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.next().await.transpose()? {
            let took_effect = match entry.payload {
                EntryPayload::Blank => true,
                EntryPayload::Membership(membership) => {
                    // Every controller notes it, so that it is told even if the leader fails now.
                    if let Some(cause) = cause_of_change(self.meta.last_membership.membership(), &membership)
                    {
                        self.publisher.set_untold_change(Some(cause));
                    }
                    self.meta.last_membership =
                        openraft::StoredMembership::new(Some(entry.log_id), membership);
                    true
                }
                EntryPayload::Normal(proposal) => {
                    let applied = self.apply_metadata(MetadataOffset(entry.log_id.index), proposal.0).await;
                    applied.map_err(|error| self.snapshots.fail(error))?
                }
            };
            self.meta.last_log_id = Some(entry.log_id);
            if let Some(responder) = responder {
                responder.send(took_effect);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        let snapshot = Snapshot { meta: self.meta.clone(), snapshot: self.publisher.image() };
        Builder { snapshot, snapshots: self.snapshots.clone() }
    }

    async fn install_snapshot(&mut self, meta: &Meta, image: Image) -> io::Result<()> {
        self.snapshots.save(Snapshot { meta: meta.clone(), snapshot: image.clone() }).await?;
        tracing::info!("installed a snapshot of the metadata at offset {}", image.offset());
        self.meta = meta.clone();
        self.publisher.replace(image);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.snapshots.0.latest.lock().clone())
    }
}

pub struct Builder {
    snapshot: Snapshot,
    snapshots: Snapshots,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.snapshots.save(self.snapshot.clone()).await?;
        Ok(self.snapshot.clone())
    }
}

/// The snapshot file.
#[derive(Clone)]
pub struct Snapshots(Arc<Shared>);

struct Shared {
    fs: Arc<dyn Fs>,
    /// Locked while the file is written. `None` once closed.
    path: Mutex<Option<PathBuf>>,
    latest: Mutex<Option<Snapshot>>,
    history: History,
    faults: Faults,
}

impl Snapshots {
    /// Blocks.
    pub fn open(fs: Arc<dyn Fs>, dir: &Path, history: History, faults: Faults) -> Result<Snapshots, Error> {
        let path = dir.join(super::SNAPSHOT_FILE);
        let latest = whole_file::read(&*fs, &path, FORMAT).map_err(fatal)?.map(decode).transpose();
        let latest = latest.map_err(|error| fatal(format!("cannot read {path:?}: {error}")))?;
        let (path, latest) = (Mutex::new(Some(path)), Mutex::new(latest));
        Ok(Snapshots(Arc::new(Shared { fs, path, latest, history, faults })))
    }

    /// Once this returns, the file is not touched again.
    pub async fn close(&self) {
        let shared = self.0.clone();
        blocking(move || *shared.path.lock() = None).await;
    }

    pub fn history(&self) -> &History {
        &self.0.history
    }

    pub async fn save(&self, snapshot: Snapshot) -> io::Result<()> {
        // A restart replays only the entries after the snapshot, so history must have the others.
        self.0.history.sync().await.map_err(io::Error::other)?;
        let this = self.clone();
        blocking(move || {
            let Shared { fs, path, latest, .. } = &*this.0;
            let path = path.lock();
            let path = path.as_ref().ok_or_else(|| io::Error::other("the controller has stopped"))?;
            // One that was installed may have overtaken one that was being built.
            if latest
                .lock()
                .as_ref()
                .is_some_and(|latest| latest.meta.last_log_id > snapshot.meta.last_log_id)
            {
                return Ok(());
            }
            let chunks = snapshot.snapshot.snapshot_chunks().collect();
            let stored = wire::RaftSnapshot { meta: Some(snapshot.meta.to_wire()), chunks };
            whole_file::write(&**fs, path, FORMAT, &stored.encode_to_vec())
                .map_err(|error| this.fail(fatal(error)))?;
            let replaced = latest.lock().replace(snapshot);
            drop(replaced);
            Ok(())
        })
        .await
    }

    fn fail(&self, error: Error) -> io::Error {
        io::Error::other(self.0.faults.report(error))
    }
}

fn decode(bytes: bytes::Bytes) -> Result<Snapshot, Error> {
    let stored = wire::RaftSnapshot::decode(bytes).map_err(malformed)?;
    let mut reader = SnapshotReader::default();
    stored.chunks.into_iter().try_for_each(|chunk| reader.push(chunk)).map_err(fatal)?;
    Ok(Snapshot { meta: Meta::required(stored.meta)?, snapshot: reader.finish().map_err(fatal)? })
}

/// Tells the change of voters that ends with `new`, if there is one.
fn cause_of_change(old: &Membership, new: &Membership) -> Option<String> {
    let (before, [after]) = (old.get_joint_config().first()?, &new.get_joint_config()[..]) else {
        return None;
    };
    let has = |voters: &BTreeSet<NodeId>, id| voters.iter().any(|voter| voter.id() == id);
    let causes = before.union(after).filter_map(|node| {
        let id = node.id();
        let what = match (before.contains(node), after.contains(node)) {
            (true, true) if old.get_node(node) == new.get_node(node) => return None,
            (true, true) => format!("moved to {}", new.get_node(node)?.addr),
            (true, false) if has(after, id) => return None,
            (true, false) => "was removed from the quorum".into(),
            (false, _) if has(before, id) => "has a new data directory, and replaced its former self".into(),
            (false, _) => "was added to the quorum".into(),
        };
        Some(format!("controller {id} {what}"))
    });
    causes.reduce(|all, next| format!("{all}; {next}"))
}
