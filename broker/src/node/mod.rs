//! The shell around [`Replicas`]: one lock, and what carries the core's effects out.
//!
//! Requests and disk threads enter the core directly, with no task in between. The lock is held for
//! bookkeeping only: checksums, decompression and all I/O happen outside it.

mod admin;
mod clock;
pub mod confirm;
pub mod control;
pub mod coordinator;
pub mod disk;
pub mod fetch;
pub mod follower_stream;
pub mod leader_stream;
mod metrics;
pub mod peers;
pub mod produce;
pub mod storage;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Condvar, Mutex};
use raftline_metadata::access::{Operation, Resource, Rights};
use raftline_metadata::{Image, RecoveryEpoch};
use raftline_proto::TopicId;
use raftline_proto::internal::{Caller, Condition};
use raftline_proto::{BrokerEpoch, BrokerId, ClusterId, Error, ErrorCode, MetadataOffset, Now};
use raftline_server::Gate;
use raftline_storage::{DiskUsage, Lane, Logs};
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

pub use self::clock::Clock;
use raftline_replication::condition::DiskPace;
use raftline_replication::{Effect, Replicas, Ticket, Timings, missing_topic};

use crate::Config;

pub struct Node {
    pub config: Config,
    pub gate: Arc<Gate>,
    pub controller: control::ControllerLink,
    /// Ends every stream and long poll.
    pub closing: CancellationToken,
    pub metrics: metrics::Metrics,
    pub clock: Clock,
    state: Mutex<State>,
    /// Wakes the thread of each of `Lane::ALL`.
    lanes: Vec<Condvar>,
    /// Empty until it includes this run's registration. The core always has it first.
    image: watch::Sender<Arc<Image>>,
    /// Replaced only after a recovery of the quorum.
    registration: Mutex<Option<Registration>>,
    fault: watch::Sender<Option<Error>>,
    proposals_ready: Notify,
    /// The disk has caught up with what it was given.
    disk_room: Notify,
    /// Producers wait for that in turn, so that fast ones cannot starve the others.
    disk_turn: tokio::sync::Mutex<()>,
    disk_reads: Arc<Semaphore>,
    /// A copy for heartbeats, which must not wait for the core.
    disk_usage: Mutex<DiskUsage>,
    damaged_leaders: AtomicU64,
    disk_pace: Mutex<DiskPace>,
    producer_ids: AtomicU64,
    coordinating: coordinator::Coordinating,
}

struct State {
    replicas: Replicas,
    replies: HashMap<Ticket, produce::Reply>,
    last_ticket: u64,
    watchers: fetch::Watchers,
    /// Wakes the stream to each follower, and to each leader.
    leader_streams: HashMap<BrokerId, Arc<Notify>>,
    follower_streams: HashMap<BrokerId, Arc<Notify>>,
    follower_stream: mpsc::UnboundedSender<follower_stream::Order>,
    disk_stopped: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Registration {
    pub cluster: ClusterId,
    pub epoch: BrokerEpoch,
    pub offset: MetadataOffset,
    pub recovery_epoch: RecoveryEpoch,
}

impl Node {
    pub fn new(
        config: Config,
        gate: Arc<Gate>,
        logs: Logs,
        clock: Clock,
    ) -> Result<(Arc<Node>, mpsc::UnboundedReceiver<follower_stream::Order>), Error> {
        let timings = Timings { replica_lag: config.replica_lag, retention_check: config.retention_check };
        let (follower_stream, orders) = mpsc::unbounded_channel();
        let disk_usage = Mutex::new(logs.disk_usage());
        let state = State {
            replicas: Replicas::new(config.id, logs, timings, clock.now()),
            replies: HashMap::new(),
            last_ticket: 0,
            watchers: fetch::Watchers::default(),
            leader_streams: HashMap::new(),
            follower_streams: HashMap::new(),
            follower_stream,
            disk_stopped: false,
        };
        let node = Node {
            controller: control::ControllerLink::new(gate.dialer(), &config.controllers)?,
            gate,
            config,
            closing: CancellationToken::new(),
            metrics: metrics::Metrics::new(),
            clock,
            state: Mutex::new(state),
            lanes: Lane::ALL.iter().map(|_| Condvar::new()).collect(),
            image: watch::Sender::default(),
            registration: Mutex::default(),
            fault: watch::Sender::default(),
            proposals_ready: Notify::new(),
            disk_room: Notify::new(),
            disk_turn: tokio::sync::Mutex::default(),
            disk_reads: Arc::new(Semaphore::new(fetch::DISK_READS_AT_ONCE)),
            disk_usage,
            damaged_leaders: AtomicU64::new(0),
            disk_pace: Mutex::default(),
            producer_ids: AtomicU64::new(0),
            coordinating: Default::default(),
        };
        Ok((Arc::new(node), orders))
    }

    /// Enters the core, and carries out what it asks for.
    pub fn with<R>(&self, enter: impl FnOnce(&mut Replicas, Now) -> R) -> R {
        self.with_state(|state, now| enter(&mut state.replicas, now))
    }

    pub fn read<R>(&self, look: impl FnOnce(&Replicas) -> R) -> R {
        look(&self.state.lock().replicas)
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
                Effect::Produced(ticket, result) => {
                    if let Some(reply) = state.replies.remove(&ticket) {
                        reply.send(result, &self.metrics);
                    }
                }
                Effect::Readable(id) => state.watchers.wake(id),
                Effect::LeaderStreamReady(follower) => wake(state.leader_streams.get(&follower)),
                Effect::FollowerStreamReady(leader) => wake(state.follower_streams.get(&leader)),
                Effect::Connect(leader) => {
                    let ready = Arc::new(Notify::new());
                    state.follower_streams.insert(leader, ready.clone());
                    _ = state.follower_stream.send(follower_stream::Order::Connect(leader, ready));
                }
                Effect::Disconnect(leader) => {
                    state.follower_streams.remove(&leader);
                    _ = state.follower_stream.send(follower_stream::Order::Disconnect(leader));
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

    /// The metadata as this broker knows it, once it knows any.
    pub fn image(&self) -> Result<Arc<Image>, Error> {
        let image = self.image.borrow().clone();
        if image.cluster_id().is_some() { Ok(image) } else { Err(self.starting()) }
    }

    /// Waits for an image of which `holds` is true.
    pub async fn image_when(&self, mut holds: impl FnMut(&Image) -> bool) -> Arc<Image> {
        let mut images = self.image.subscribe();
        let image = images.wait_for(|image| holds(image)).await;
        image.expect("the sender is borrowed for this call").clone()
    }

    pub fn disk_usage(&self) -> DiskUsage {
        *self.disk_usage.lock()
    }

    /// For heartbeats. It waits neither for the core nor for the disk.
    fn condition(&self) -> Condition {
        let (own, disk) = (self.clock.own(), self.disk_usage());
        Condition {
            disk_delay_ms: self.disk_pace.lock().delay(own.uptime).as_millis() as u64,
            disk_is_full: disk.available_bytes < self.config.disk_reserve,
            wall_unix_ms: own.unix_ms,
            doubts_time: self.clock.now().is_doubted,
            damaged_leaders: self.damaged_leaders.load(Ordering::Relaxed),
            kept_aside_bytes: disk.set_aside.kept_bytes,
            replaced_aside_bytes: disk.set_aside.replaced_bytes,
        }
    }

    /// The absolute path of the data directory, for display.
    pub fn data_dir(&self) -> String {
        let given = &self.config.data_dir;
        std::path::absolute(given).as_ref().unwrap_or(given).display().to_string()
    }

    pub fn registration(&self) -> Result<Registration, Error> {
        self.registration.lock().ok_or_else(|| self.starting())
    }

    fn caller(&self) -> Result<Caller, Error> {
        let Registration { cluster, epoch, recovery_epoch, .. } = self.registration()?;
        Ok(Caller {
            cluster_id: cluster.to_bytes(),
            broker_id: self.config.id.0,
            broker_epoch: epoch.0,
            recovery_epoch: recovery_epoch.to_wire(),
        })
    }

    /// Checks that another node's call is meant for this broker: addresses get reused.
    pub fn check_callee(&self, cluster: &[u8], broker: BrokerId) -> Result<(), Error> {
        let (me, ours) = (self.config.id, self.registration()?.cluster);
        if cluster == ours.0 && broker == me {
            return Ok(());
        }
        Err(Error::new(
            ErrorCode::WrongCluster,
            format!("{} is broker {me} of cluster {ours}", self.config.advertise),
        ))
    }

    fn starting(&self) -> Error {
        Error::new(
            ErrorCode::Unavailable,
            format!("broker {} is starting, and waits for the controllers", self.config.id),
        )
    }

    /// Stops the broker. The first fault is the one reported.
    pub fn fail(&self, error: Error) {
        self.fault.send_modify(|fault| _ = fault.get_or_insert(error));
    }

    pub async fn fault(&self) -> Error {
        let mut faults = self.fault.subscribe();
        let fault = faults.wait_for(Option::is_some).await.ok().and_then(|fault| fault.clone());
        fault.expect("the sender is borrowed for this call")
    }
}

/// Checks a right on a topic that a request names by its id.
pub fn permit(image: &Image, rights: &Rights, operation: Operation, id: TopicId) -> Result<(), Error> {
    if rights.are_all() {
        return Ok(());
    }
    let name = &image.topic(id).ok_or_else(|| missing_topic(image, id))?.name;
    rights.require(operation, Resource::Topic(name)).map_err(|error| match error.code {
        ErrorCode::TopicDenied if !rights.sees_topic(name) => {
            Error { message: format!("this user lacks the right to the topic with id {id}"), ..error }
        }
        _ => error,
    })
}

/// Runs disk or long CPU work off the async runtime.
pub async fn blocking<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> R {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and drops this task next.
        Err(_) => std::future::pending().await,
    }
}
