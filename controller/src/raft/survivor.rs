//! The Raft files of a stopped controller, and their replacement by those of a quorum of one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use openraft::storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use openraft::vote::leader_id_std::CommittedLeaderId;
use openraft::{BasicNode, EntryPayload, LogIdOptionExt, Membership, RaftLogReader, StoredMembership};
use raftline_decide::quorum_recovery::Plan;
use raftline_metadata::{Delta, Image, Voter};
use raftline_proto::{ControllerEpoch, ControllerId, Error, ErrorCode, MetadataOffset, time};
use raftline_server::Gate;
use raftline_storage::DataDir;

use super::log::Log;
use super::machine::{Machine, Snapshots};
use super::types::{LogId, Meta, NodeId, Proposal, RaftEntry, Snapshot, Vote};
use super::{DIRECTORY, open_files};
use crate::blocking;
use crate::fault::{Faults, fatal};
use crate::history::History;
use crate::metadata_publisher::MetadataPublisher;

pub struct Survivor {
    node: NodeId,
    voter: Voter,
    image: Image,
    position: (ControllerEpoch, MetadataOffset),
    history: History,
    faults: Faults,
}

impl Survivor {
    /// Applies the whole log: an entry that is not known to be committed may well have been.
    pub async fn open(
        dir: &DataDir,
        id: ControllerId,
        history: History,
        faults: Faults,
    ) -> Result<Self, Error> {
        let (snapshots, mut log) = open_files(dir, history.clone(), faults.clone()).await?;
        let publisher = MetadataPublisher::new(1, Gate::new(&raftline_server::Config::default())?);
        let mut machine = Machine::new(publisher.clone(), snapshots);
        let replay = async {
            let entries = log.try_get_log_entries(machine.applied_state().await?.0.next_index()..).await?;
            machine.apply(futures::stream::iter(entries.into_iter().map(|entry| Ok((entry, None))))).await?;
            Ok::<_, std::io::Error>((machine.applied_state().await?, log.read_vote().await?))
        };
        let replayed = replay.await;
        log.close().await;
        let ((last, membership), vote) = replayed.map_err(fatal)?;
        history.sync().await?;

        let (node, image) = (NodeId::new(id, dir.directory_id()), publisher.image());
        let address = membership.get_node(&node).map(|own| own.addr.clone());
        let (Some(last), Some(address), Some(_)) = (last, address, image.cluster_id()) else {
            let message = format!("controller {id} in {:?} is not a member of any quorum", dir.path());
            return Err(Error::new(ErrorCode::Refused, message)
                .with_help("recover from another controller, or from a backup of one"));
        };
        let term = vote.map_or(0, |vote| vote.leader_id.term).max(last.leader_id.term);
        let position = (ControllerEpoch(term), MetadataOffset(last.index));
        Ok(Survivor { node, voter: Voter { id, address }, image, position, history, faults })
    }

    pub fn image(&self) -> Image {
        self.image.clone()
    }

    pub fn voter(&self) -> &Voter {
        &self.voter
    }

    /// The highest term that it has seen, and the end of its log.
    pub fn position(&self) -> (ControllerEpoch, MetadataOffset) {
        self.position
    }

    /// Writes a snapshot of the image, and the plan as committed entries after it. The new files take
    /// the place of the old only when they are whole. Returns where the old ones are kept.
    pub async fn start_over(self, dir: &DataDir, plan: Plan) -> Result<PathBuf, Error> {
        let unix_ms = time::unix_ms();
        let current = dir.path().join(DIRECTORY);
        let fresh = current.with_extension(format!("unfinished-{unix_ms}"));
        let kept = current.with_extension(format!("before-recovery-{unix_ms}"));

        let log_id = |index| LogId::new(CommittedLeaderId::new(plan.epoch.0), index);
        let (base, mut image, mut entries) = (log_id(plan.offset.0), self.image.clone(), Vec::new());
        for (index, change) in (base.index + 1..).zip(plan.changes) {
            let entry =
                raftline_metadata::Entry { unix_ms, decided_on: image.offset(), changes: vec![change] };
            image.apply(MetadataOffset(index), &entry, &mut Delta::default()).map_err(fatal)?;
            entries.push(RaftEntry {
                log_id: log_id(index),
                payload: EntryPayload::Normal(Proposal(entry.encode())),
            });
        }
        let nodes = BTreeMap::from([(self.node, BasicNode::new(&self.voter.address))]);
        let alone = Membership::new(vec![BTreeSet::from([self.node])], nodes).map_err(fatal)?;
        let meta =
            Meta { last_log_id: Some(base), last_membership: StoredMembership::new(Some(base), alone) };

        let (fs, path, Survivor { history, faults, node, .. }) = (dir.fs().clone(), fresh.clone(), &self);
        let (history, faults) = (history.clone(), faults.clone());
        let (snapshots, mut log) = blocking(move || {
            let log = Log::open(&fs, &path, faults.clone())?;
            Ok::<_, Error>((Snapshots::open(fs, &path, history, faults)?, log))
        })
        .await?;
        let write = async {
            snapshots.save(Snapshot { meta, snapshot: self.image.clone() }).await?;
            log.purge(base).await?;
            log.blocking_append(entries).await.map_err(std::io::Error::other)?;
            log.save_committed(Some(log_id(image.offset().0))).await?;
            log.save_vote(&Vote::new(plan.epoch.0, *node)).await
        };
        let written = write.await;
        log.close().await;
        written.map_err(fatal)?;

        let (fs, parent, old) = (dir.fs().clone(), dir.path().to_owned(), kept.clone());
        let rename = move |from: &Path, to: &Path| {
            let renamed = fs.rename(from, to).and_then(|()| fs.sync_dir(&parent));
            renamed.map_err(|error| fatal(format!("cannot rename {from:?} to {to:?}: {error}")))
        };
        blocking(move || rename(&current, &old).and_then(|()| rename(&fresh, &current))).await?;
        Ok(kept)
    }
}
