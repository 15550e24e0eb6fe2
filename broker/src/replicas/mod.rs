//! The shell around [`Replicas`]: one lock, and what carries the core's effects out.
//!
//! Requests and disk threads enter the core directly, with no task in between. The lock is held for
//! bookkeeping only: checksums, decompression and all I/O happen outside it.

mod disk;
mod replies;
mod watch;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Condvar, Mutex};
use raftline_proto::internal::{Condition, PartitionProposal};
use raftline_proto::{BrokerEpoch, BrokerId, Error, Now, PartitionId};
use raftline_replication::condition::DiskPace;
use raftline_replication::{Effect, LeaderStreamId, Replicas, Timings};
use raftline_storage::{DiskUsage, Lane, Logs};
use tokio::sync::{Notify, mpsc};
use tokio::time::MissedTickBehavior;

pub use self::disk::DiskThreads;
pub use self::replies::{Outcome, Replies};
use self::watch::Watchers;
use crate::clock::Clock;
use crate::config::Config;
use crate::metrics::Metrics;

pub struct SharedReplicas {
    state: Mutex<State>,
    clock: Clock,
    /// Wakes the thread of each of `Lane::ALL`.
    lanes: Vec<Condvar>,
    proposals_ready: Notify,
    /// The disk has caught up with what it was given.
    disk_room: Notify,
    /// These three are for heartbeats, which must not wait for the lock.
    disk_usage: Mutex<DiskUsage>,
    damaged_leaders: AtomicU64,
    disk_pace: Mutex<DiskPace>,
    disk_reserve: u64,
}

struct State {
    replicas: Replicas,
    replies: Replies,
    watchers: Watchers,
    /// Wakes the stream to each follower, and to each leader.
    leader_streams: HashMap<BrokerId, Arc<Notify>>,
    follower_streams: HashMap<BrokerId, Arc<Notify>>,
    stream_orders: mpsc::UnboundedSender<StreamOrder>,
    disk_stopped: bool,
}

/// Which leaders to keep a stream open to.
pub enum StreamOrder {
    /// With what wakes the stream when the core has a message for it.
    Connect(BrokerId, Arc<Notify>),
    Disconnect(BrokerId),
}

/// A place among the watchers of some partitions, which is given up however the wait ends.
pub struct Watch<'a> {
    replicas: &'a SharedReplicas,
    partitions: Vec<PartitionId>,
    pub changed: Arc<Notify>,
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let watchers = &mut self.replicas.state.lock().watchers;
        self.partitions.iter().for_each(|id| watchers.remove(*id, &self.changed));
    }
}

impl SharedReplicas {
    pub fn new(
        config: &Config,
        logs: Logs,
        clock: &Clock,
        metrics: &Arc<Metrics>,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<StreamOrder>) {
        let timings = Timings { replica_lag: config.replica_lag, retention_check: config.retention_check };
        let (stream_orders, orders) = mpsc::unbounded_channel();
        let shared = Self {
            disk_usage: Mutex::new(logs.disk_usage()),
            state: Mutex::new(State {
                replicas: Replicas::new(config.id, logs, timings, clock.now()),
                replies: Replies::new(metrics.clone()),
                watchers: Watchers::default(),
                leader_streams: HashMap::new(),
                follower_streams: HashMap::new(),
                stream_orders,
                disk_stopped: false,
            }),
            clock: clock.clone(),
            lanes: Lane::ALL.iter().map(|_| Condvar::new()).collect(),
            proposals_ready: Notify::new(),
            disk_room: Notify::new(),
            damaged_leaders: AtomicU64::new(0),
            disk_pace: Mutex::default(),
            disk_reserve: config.disk_reserve,
        };
        (Arc::new(shared), orders)
    }

    /// Enters the core, and carries out what it asks for.
    pub fn with<R>(&self, enter: impl FnOnce(&mut Replicas, Now) -> R) -> R {
        self.with_state(|state, now| enter(&mut state.replicas, now))
    }

    /// As [`with`](Self::with), for calls that the core answers later.
    pub fn with_replies<R>(&self, enter: impl FnOnce(&mut Replicas, &mut Replies, Now) -> R) -> R {
        self.with_state(|state, now| enter(&mut state.replicas, &mut state.replies, now))
    }

    pub fn read<R>(&self, look: impl FnOnce(&Replicas) -> R) -> R {
        look(&self.state.lock().replicas)
    }

    pub fn watch(&self, partitions: Vec<PartitionId>) -> Watch<'_> {
        let (changed, watchers) = (Arc::new(Notify::new()), &mut self.state.lock().watchers);
        partitions.iter().for_each(|id| watchers.add(*id, &changed));
        Watch { replicas: self, partitions, changed }
    }

    /// `ready` is notified whenever the core has something to send on the stream.
    pub fn open_leader_stream(
        &self,
        follower: BrokerId,
        epoch: BrokerEpoch,
        ready: &Arc<Notify>,
    ) -> Result<LeaderStreamId, Error> {
        self.with_state(|state, _| {
            let stream = state.replicas.open_leader_stream(follower, epoch)?;
            state.leader_streams.insert(follower, ready.clone()).into_iter().for_each(|old| old.notify_one());
            Ok(stream)
        })
    }

    pub async fn next_proposals(&self) -> Vec<PartitionProposal> {
        loop {
            let proposals = self.with(|replicas, _| replicas.poll_proposals());
            if !proposals.is_empty() {
                return proposals;
            }
            self.proposals_ready.notified().await;
        }
    }

    /// Waits while the disk is far behind.
    pub async fn wait_for_disk(&self) {
        loop {
            let room = self.disk_room.notified();
            if !self.read(|replicas| replicas.logs().is_backlogged()) {
                return;
            }
            room.await;
        }
    }

    pub async fn keep_time(self: Arc<Self>) {
        let mut ticks = tokio::time::interval(Replicas::TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let usage = self.with(|replicas, now| {
                replicas.tick(now);
                self.damaged_leaders.store(replicas.damaged_leaders() as u64, Ordering::Relaxed);
                replicas.logs().disk_usage()
            });
            *self.disk_usage.lock() = usage;
        }
    }

    /// As of the last tick.
    pub fn disk_usage(&self) -> DiskUsage {
        *self.disk_usage.lock()
    }

    /// For heartbeats. It waits neither for the core nor for the disk.
    pub fn condition(&self) -> Condition {
        let (own, disk) = (self.clock.own(), self.disk_usage());
        Condition {
            disk_delay_ms: self.disk_pace.lock().delay(own.uptime).as_millis() as u64,
            disk_is_full: disk.available_bytes < self.disk_reserve,
            wall_unix_ms: own.unix_ms,
            doubts_time: self.clock.now().is_doubted,
            damaged_leaders: self.damaged_leaders.load(Ordering::Relaxed),
            kept_aside_bytes: disk.set_aside.kept_bytes,
            replaced_aside_bytes: disk.set_aside.replaced_bytes,
        }
    }

    fn with_state<R>(&self, enter: impl FnOnce(&mut State, Now) -> R) -> R {
        let mut state = self.state.lock();
        let result = enter(&mut state, self.clock.now());
        self.dispatch(&mut state);
        result
    }

    /// Runs under the lock, so that effects leave in the order in which they arose. None blocks.
    fn dispatch(&self, state: &mut State) {
        let wake = |stream: Option<&Arc<Notify>>| stream.into_iter().for_each(|ready| ready.notify_one());
        for effect in state.replicas.take_effects() {
            match effect {
                Effect::Produced(ticket, result) => state.replies.answer(ticket, result),
                Effect::Readable(id) => state.watchers.wake(id),
                Effect::LeaderStreamReady(follower) => wake(state.leader_streams.get(&follower)),
                Effect::FollowerStreamReady(leader) => wake(state.follower_streams.get(&leader)),
                Effect::Connect(leader) => {
                    let ready = Arc::new(Notify::new());
                    state.follower_streams.insert(leader, ready.clone());
                    _ = state.stream_orders.send(StreamOrder::Connect(leader, ready));
                }
                Effect::Disconnect(leader) => {
                    state.follower_streams.remove(&leader);
                    _ = state.stream_orders.send(StreamOrder::Disconnect(leader));
                }
                Effect::ProposalsReady => self.proposals_ready.notify_one(),
            }
        }
        for (&lane, thread) in Lane::ALL.iter().zip(&self.lanes) {
            if state.replicas.logs().has_job(lane) {
                thread.notify_one();
            }
        }
    }
}
