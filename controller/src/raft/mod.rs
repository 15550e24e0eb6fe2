//! Consensus. This module is the only one that knows openraft.
//!
//! A [`Node`] replicates encoded metadata entries, applies the committed ones to the [`MetadataPublisher`], and
//! says when it holds office. It stores and sends only our own protobuf types. A node's identity is
//! its id and its directory id, and every call names the identity that it is meant for.

mod campaign;
mod disk;
mod founding;
mod leadership;
mod log;
mod machine;
mod members;
mod network;
mod releases;
mod service;
mod slow_disk;
mod survey;
mod survivor;
#[cfg(test)]
mod tests;
mod thread;
mod types;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, RaftMetrics, SnapshotPolicy};
use parking_lot::Mutex;
use raftline_decide::quorum::LEASE;
use raftline_decide::quorum::membership::{Member, Membership};
use raftline_metadata::Voter;
use raftline_proto::{ControllerEpoch, ControllerId, Error, v1};
use raftline_storage::DataDir;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub use leadership::Deposed;
pub use releases::Ask;
pub use survivor::Survivor;
pub use types::FORMAT;

use self::campaign::Appends;
use self::leadership::{HEARTBEAT, backing_left};
use self::log::Log;
use self::machine::{Machine, Snapshots};
use self::network::Network;
use self::thread::RaftThread;
use self::types::{NodeId, Types};
use crate::fault::{Faults, fatal};
use crate::history::History;
use crate::metadata_publisher::MetadataPublisher;
use crate::{Config, blocking};

/// A snapshot is also taken after this many bytes of entries, since the log is held in memory.
const SNAPSHOT_AFTER_BYTES: u64 = 64 << 20;
/// Entries that outlive a snapshot, for followers that are a little behind.
const MAX_ENTRIES_KEPT: u64 = 128;
const QUEUE_LENGTH: u64 = 1024;
/// In the data directory.
pub const DIRECTORY: &str = "raft";
/// In [`DIRECTORY`].
pub const LOG_DIR: &str = "log";
pub const STATE_DIR: &str = "state";
pub const SNAPSHOT_FILE: &str = "snapshot";

#[derive(Clone)]
pub struct Node {
    id: NodeId,
    raft: openraft::Raft<Types, Machine>,
    thread: RaftThread,
    network: Network,
    log: Log,
    snapshots: Snapshots,
    publisher: MetadataPublisher,
    stop: CancellationToken,
    /// The index of the latest committed membership that another node has, and that leaves this one out.
    left_out_at: Arc<Mutex<Option<u64>>>,
    /// A running cluster has called this address, and asked for an earlier identity.
    summoned: Arc<AtomicBool>,
    /// Notified by every message from a leader that this node follows.
    led: Arc<Notify>,
    appends: Arc<Appends>,
}

impl Node {
    /// Recovers from `dir`. The publisher then has every entry that is known to be committed.
    pub async fn open(
        config: &Config,
        dir: &DataDir,
        publisher: MetadataPublisher,
        history: History,
        faults: Faults,
        stop: CancellationToken,
    ) -> Result<Node, Error> {
        let thread = RaftThread::start().await?;
        let (snapshots, log) = open_files(dir, history.clone(), faults).await?;
        let id = NodeId::new(config.id, dir.directory_id());
        let network = Network::new(config.quorum.clone(), dir.cluster_id(), publisher.clone(), history);
        let machine = Machine::new(publisher.clone(), snapshots.clone());
        let settings = Arc::new(settings(config).validate().map_err(fatal)?);
        match thread.run(openraft::Raft::new(id, settings, network.clone(), log.clone(), machine)).await {
            Ok(raft) => Ok(Node {
                id,
                raft,
                thread,
                network,
                log,
                snapshots,
                publisher,
                stop,
                left_out_at: Arc::default(),
                summoned: Arc::default(),
                led: Arc::default(),
                appends: Arc::default(),
            }),
            Err(error) => {
                log.close().await;
                Err(fatal(error))
            }
        }
    }

    /// Does the node's own chores, and returns only if Raft fails.
    pub async fn run(&self) -> Error {
        let node = self.clone();
        self.thread.run(async move { node.do_chores().await }).await
    }

    async fn do_chores(&self) -> Error {
        let chores = async {
            let elections = async {
                let restarted = !self.log.is_blank();
                self.join().await;
                self.campaign(restarted).await;
            };
            tokio::join!(elections, self.snapshot_by_size(), self.give_way_when_slow());
            std::future::pending().await
        };
        tokio::select! {
            error = self.watch(|metrics| metrics.running_state.clone().err()) => fatal(error),
            error = self.survey() => error,
            never = chores => never,
        }
    }

    async fn snapshot_by_size(&self) {
        let mut next = SNAPSHOT_AFTER_BYTES;
        loop {
            next = self.publisher.bytes_reach(next).await + SNAPSHOT_AFTER_BYTES;
            if self.raft.trigger().snapshot().await.is_err() {
                return;
            }
        }
    }

    /// Once this returns, the node touches its files no more.
    pub async fn close(&self) {
        if let Err(error) = self.raft.shutdown().await {
            tracing::debug!("the Raft task had ended: {error}");
        }
        self.snapshots.close().await;
        self.log.close().await;
    }

    pub fn id(&self) -> ControllerId {
        self.id.id()
    }

    /// In the middle of a change, the voters that it started from.
    pub fn voters(&self) -> Vec<Voter> {
        let metrics = self.metrics();
        let first = metrics.membership_config.membership().get_joint_config().first();
        let votes = |member: &Member| first.is_some_and(|voters| voters.contains(&member.node.into()));
        let voters = self.membership_in(&metrics).members.into_iter().filter(votes);
        voters.map(|member| Voter { id: member.node.id, address: member.address }).collect()
    }

    pub fn directory(&self) -> raftline_proto::DirectoryId {
        self.id.directory()
    }

    /// The answer to a request that only the active controller can serve.
    pub fn redirect(&self) -> Error {
        let metrics = self.metrics();
        let leader = metrics.current_leader.filter(|leader| *leader != self.id && !self.is_removed());
        let address = |id| Some(self.network.address(id, metrics.membership_config.get_node(&id)?));
        Error::not_active_controller(leader.and_then(address))
    }

    /// Waits until [`Node::redirect`] is known to name a live leader, or this node stops.
    pub async fn hears_a_leader(&self) {
        self.stop.run_until_cancelled(self.led.notified()).await;
    }

    /// Meaningful only on the leader.
    pub fn describe(&self, epoch: ControllerEpoch) -> v1::DescribeQuorumResponse {
        let Membership { me, members, committed, .. } = self.membership();
        let mut quorum = v1::DescribeQuorumResponse {
            leader: self.id.id().0,
            epoch: epoch.0,
            committed_offset: committed,
            ..Default::default()
        };
        for member in members {
            let is_self = member.node == me;
            let list = if member.votes { &mut quorum.voters } else { &mut quorum.learners };
            list.push(v1::QuorumMember {
                id: member.node.id.0,
                address: member.address,
                directory_id: member.node.directory.to_bytes(),
                lag: if is_self {
                    Some(0)
                } else {
                    member.matched.map(|matched| committed.saturating_sub(matched))
                },
                silent_ms: if is_self {
                    Some(0)
                } else {
                    member.silence.map(|silence| silence.as_millis() as u64)
                },
            });
        }
        quorum
    }

    fn membership(&self) -> Membership {
        self.membership_in(&self.metrics())
    }

    fn membership_in(&self, metrics: &RaftMetrics<Types>) -> Membership {
        let config = &metrics.membership_config;
        let member = |(id, node): (&NodeId, &openraft::BasicNode)| Member {
            node: (*id).into(),
            address: self.network.address(*id, node),
            recorded_address: node.addr.clone(),
            votes: config.voter_ids().any(|voter| voter == *id),
            matched: metrics.replication.as_ref().and_then(|all| *all.get(id)?).map(|id| id.index),
            silence: metrics.heartbeat.as_ref().and_then(|all| *all.get(id)?).map(|acked| acked.elapsed()),
        };
        Membership {
            me: self.id.into(),
            members: config.nodes().map(member).collect(),
            is_joint: config.membership().get_joint_config().len() > 1,
            index: config.log_id().map(|id| id.index),
            committed: metrics.local_committed.map_or(0, |id| id.index),
        }
    }

    fn metrics(&self) -> RaftMetrics<Types> {
        self.raft.metrics().borrow_watched().clone()
    }

    /// Waits until `test` finds something. It runs when the metrics change, and when the office lapses.
    async fn watch<T>(&self, test: impl Fn(&RaftMetrics<Types>) -> Option<T>) -> T {
        let mut metrics = self.raft.metrics();
        loop {
            let lapses_in = {
                let metrics = metrics.borrow_watched();
                // Read first: an office that lapses during the test must still set the timer.
                let lapses_in = backing_left(&metrics);
                if let Some(found) = test(&metrics) {
                    return found;
                }
                lapses_in
            };
            let changed = async {
                if metrics.changed().await.is_err() {
                    std::future::pending().await
                }
            };
            match lapses_in {
                Some(limit) => _ = tokio::time::timeout(limit, changed).await,
                None => changed.await,
            }
        }
    }

    /// As [`Node::watch`], for a long wait. Every heartbeat changes the metrics, and would wake the caller's thread.
    async fn watch_for_long<T: Send + 'static>(
        &self,
        test: impl Fn(&RaftMetrics<Types>) -> Option<T> + Send + 'static,
    ) -> T {
        let node = self.clone();
        self.thread.run(async move { node.watch(test).await }).await
    }
}

async fn open_files(dir: &DataDir, history: History, faults: Faults) -> Result<(Snapshots, Log), Error> {
    let (fs, path, cluster) = (dir.fs().clone(), dir.path().join(DIRECTORY), dir.cluster_id());
    blocking(move || {
        let snapshots = Snapshots::open(fs.clone(), &path, history, faults.clone())?;
        let log = Log::open(&fs, &path, faults)?;
        if cluster.is_some() && log.is_blank() {
            // Under its old identity it could vote twice in one term.
            return Err(fatal(format!(
                "the Raft log in {path:?} is gone, but its data directory has been used"
            ))
            .with_help("restore the whole data directory, or start with an empty one"));
        }
        Ok((snapshots, log))
    })
    .await
}

fn settings(config: &Config) -> openraft::Config {
    let ms = |duration: Duration| duration.as_millis() as u64;
    openraft::Config {
        cluster_name: "raftline".into(),
        // Each follower has one heartbeat in flight, whose answer counts however late it comes. So a
        // leader that can send but hears no answers falls silent, and the others elect a new one.
        heartbeat_interval: ms(HEARTBEAT),
        // `campaign` starts the elections. That leaves the two timeouts as the time that a transfer
        // waits for its successor's log, and the lease.
        enable_elect: false,
        election_timeout_min: ms(LEASE) - 1,
        election_timeout_max: ms(LEASE),
        enable_pre_vote: Some(true),
        // A restarted leader would campaign with no pre-vote, and could depose its successor.
        enable_leader_restore: Some(false),
        backoff: Some("10ms 20ms ...200ms".into()),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(config.snapshot_every),
        max_in_snapshot_log_to_keep: MAX_ENTRIES_KEPT.min(config.snapshot_every / 2),
        api_channel_size: Some(QUEUE_LENGTH),
        notification_channel_size: Some(QUEUE_LENGTH),
        ..Default::default()
    }
}
