//! The shell around [`Replicas`]: a lock for each shard, and what carries the cores' effects out.
//!
//! Requests and disk threads enter a shard directly, with no task in between. Its lock is held for bookkeeping only,
//! and for a bounded number of partitions: checksums, decompression, wakeups and all I/O happen outside it. Nobody
//! holds two shards' locks, except to close the logs.

mod disk;
mod pool;
mod replies;
mod wake;
mod watch;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use raftline_metadata::{Delta, Image};
use raftline_proto::internal::{Condition, PartitionProposal};
use raftline_proto::shards::by_shard;
use raftline_proto::{BrokerId, Error, Now, PartitionId, ShardSet};
use raftline_replication::condition::DiskPace;
use raftline_replication::{Effect, LeaderStreamId, Replicas, Shards, Timings, changed_partitions};
use raftline_server::allocator::tidy_this_thread;
use raftline_storage::{DiskUsage, Lane, Logs, Store};
use tokio::sync::{Notify, mpsc};
use tokio::time::MissedTickBehavior;

use self::disk::{Task, Tasks};
use self::pool::Pool;
pub use self::replies::{Outcome, Outcomes, Replies};
pub use self::wake::StreamWake;
use self::wake::Wakes;
pub use self::watch::{Watcher, Watchers};
use crate::clock::Clock;
use crate::config::Config;
use crate::faults::Faults;
use crate::metrics::Metrics;
use crate::serial_time::Stage;

/// The most partitions that a caller deals with in one hold of a shard's lock.
pub const PARTITIONS_PER_TURN: usize = 24;
/// A request to the controller ends with the round of the shards that brings it to this many.
const PROPOSALS_PER_REQUEST: usize = 10_000;

pub struct SharedReplicas {
    id: BrokerId,
    shards: Vec<(Mutex<Shard>, Stage)>,
    store: Arc<Store>,
    clock: Clock,
    metrics: Arc<Metrics>,
    faults: Faults,
    stream_orders: mpsc::UnboundedSender<StreamOrder>,
    proposals_ready: Arc<Notify>,

    pool: Arc<Pool<Task>>,
    /// A bit for each of the store's lanes whose task has not begun yet.
    queued_lanes: AtomicU8,
    store_stages: [Stage; Lane::OF_STORE.len()],
    disk_failure: OnceLock<Error>,
    /// Someone waits for `disk_room`, which says that the disk has caught up with what it was given.
    awaits_room: AtomicBool,
    disk_room: Notify,

    /// These two are for heartbeats, which must not wait for a shard.
    damaged_leaders: AtomicU64,
    disk_pace: Mutex<DiskPace>,
}

/// All that is behind one shard's lock.
pub struct Shard {
    pub replicas: Replicas,
    pub replies: Replies,
    pub watchers: Watchers,
    /// Wakes each stream from a follower, and the stream to each leader.
    pub leader_streams: HashMap<LeaderStreamId, Arc<StreamWake>>,
    pub follower_streams: HashMap<BrokerId, Arc<StreamWake>>,
    queued_lanes: u8,
}

/// Whether a shard needs a stream to a leader.
pub struct StreamOrder {
    pub shard: usize,
    pub leader: BrokerId,
    pub is_wanted: bool,
}

/// A place among the watchers of some partitions, which is given up however the wait ends.
pub struct Watch<'a> {
    replicas: &'a SharedReplicas,
    partitions: Vec<PartitionId>,
    watcher: Arc<Watcher>,
    pub changed: Arc<Notify>,
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let partitions = std::mem::take(&mut self.partitions);
        self.replicas.for_each(
            partitions,
            |id| *id,
            |shard, id, _| shard.watchers.remove(id, &self.watcher, 0),
        );
    }
}

impl Shards for &SharedReplicas {
    fn count(&self) -> usize {
        self.shards.len()
    }

    fn enter<R>(&mut self, shard: usize, call: impl FnOnce(&mut Replicas, Now) -> R) -> R {
        self.with_shard(shard, |shard, now| call(&mut shard.replicas, now))
    }
}

impl SharedReplicas {
    pub fn new(
        config: &Config,
        Logs { store, shards }: Logs,
        clock: &Clock,
        metrics: &Arc<Metrics>,
        faults: &Faults,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<StreamOrder>) {
        let timings = Timings { replica_lag: config.replica_lag, retention_check: config.retention_check };
        let (stream_orders, orders) = mpsc::unbounded_channel();
        let shards =
            Replicas::for_shards(config.id, shards, timings, clock.now()).into_iter().map(|replicas| {
                let stage = metrics.serial_time.lock(format!("shard-{}", replicas.logs().index()));
                let (watchers, leader_streams, follower_streams) = Default::default();
                let replies = Replies::new(metrics.clone());
                (
                    Mutex::new(Shard {
                        replicas,
                        replies,
                        watchers,
                        leader_streams,
                        follower_streams,
                        queued_lanes: 0,
                    }),
                    stage,
                )
            });
        let shared = Arc::new_cyclic(|me: &Weak<Self>| {
            let me = me.clone();
            Self {
                id: config.id,
                shards: shards.collect(),
                store,
                clock: clock.clone(),
                metrics: metrics.clone(),
                faults: faults.clone(),
                stream_orders,
                proposals_ready: Arc::default(),
                pool: Pool::new(move |task| {
                    me.upgrade().into_iter().for_each(|me| me.work(task));
                    tidy_this_thread();
                }),
                queued_lanes: AtomicU8::new(0),
                store_stages: Lane::OF_STORE
                    .map(|lane| metrics.serial_time.stage(format!("{lane:?}").to_lowercase())),
                disk_failure: OnceLock::new(),
                awaits_room: AtomicBool::new(false),
                disk_room: Notify::new(),
                damaged_leaders: AtomicU64::new(0),
                disk_pace: Mutex::default(),
            }
        });
        (shared, orders)
    }

    pub fn id(&self) -> BrokerId {
        self.id
    }

    pub fn now(&self) -> Now {
        self.clock.now()
    }

    pub fn all_shards(&self) -> ShardSet {
        ShardSet::all(self.shards.len())
    }

    /// Enters a shard, and carries out what its core asks for.
    pub fn with_shard<R>(&self, shard: usize, enter: impl FnOnce(&mut Shard, Now) -> R) -> R {
        let mut tasks = Tasks::new();
        let result = self.turn(shard, &mut tasks, enter);
        self.submit(&mut tasks);
        result
    }

    /// Enters the shard that has the partition.
    pub fn with<R>(&self, id: PartitionId, enter: impl FnOnce(&mut Replicas, Now) -> R) -> R {
        self.with_shard(id.shard(self.shards.len()), |shard, now| enter(&mut shard.replicas, now))
    }

    pub fn read<R>(&self, id: PartitionId, look: impl FnOnce(&Replicas) -> R) -> R {
        self.read_shard(id.shard(self.shards.len()), |shard| look(&shard.replicas))
    }

    /// For a caller that leaves the core unchanged.
    pub fn read_shard<R>(&self, shard: usize, look: impl FnOnce(&mut Shard) -> R) -> R {
        let (lock, stage) = &self.shards[shard];
        let mut shard = lock.lock();
        stage.time(|| look(&mut shard))
    }

    /// Enters every shard, one after the other.
    pub fn each<R>(&self, mut enter: impl FnMut(&mut Replicas, Now) -> R) -> Vec<R> {
        self.all_shards()
            .map(|shard| self.with_shard(shard, |shard, now| enter(&mut shard.replicas, now)))
            .collect()
    }

    /// Deals with each item in the shard of its partition. The items of a partition keep their order.
    pub fn for_each<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        partition: impl Fn(&T) -> PartitionId,
        mut enter: impl FnMut(&mut Shard, T, Now),
    ) {
        // Submitted last, so that one round of the journal takes what all the shards were given.
        let mut tasks = Tasks::new();
        for (shard, items) in by_shard(self.shards.len(), items, partition) {
            let mut items = items.into_iter();
            while items.len() > 0 {
                let turn = items.by_ref().take(PARTITIONS_PER_TURN);
                self.turn(shard, &mut tasks, |shard, now| turn.for_each(|item| enter(shard, item, now)));
            }
        }
        self.submit(&mut tasks);
    }

    pub fn watch(&self, partitions: Vec<PartitionId>) -> Watch<'_> {
        let watcher = Arc::<Watcher>::default();
        self.for_each(
            partitions.iter().copied(),
            |id| *id,
            |shard, id, _| shard.watchers.add(id, &watcher, 0),
        );
        Watch { replicas: self, partitions, changed: watcher.woken.clone(), watcher }
    }

    /// Blocks until every replica has the role that `image` gives it.
    pub fn apply_metadata(&self, image: &Image, delta: Option<&Delta>) {
        let mut busy = self.all_shards();
        for (shard, partitions) in busy.zip(changed_partitions(self.id, image, delta, self.shards.len())) {
            self.with_shard(shard, |shard, now| {
                shard.replicas.on_metadata(image.clone(), delta, partitions, now)
            });
        }
        while !busy.is_empty() {
            busy =
                busy.filter(|shard| self.with_shard(*shard, |shard, now| shard.replicas.work(now))).collect();
        }
    }

    pub async fn next_proposals(&self) -> Vec<PartitionProposal> {
        loop {
            let (mut proposals, mut busy) = (Vec::new(), self.all_shards());
            while !busy.is_empty() && proposals.len() < PROPOSALS_PER_REQUEST {
                let poll = |shard: &usize| {
                    let before = proposals.len();
                    proposals.extend(self.with_shard(*shard, |shard, _| shard.replicas.poll_proposals()));
                    proposals.len() > before
                };
                busy = busy.filter(poll).collect();
            }
            if !proposals.is_empty() {
                return proposals;
            }
            self.proposals_ready.notified().await;
        }
    }

    /// Waits while the disk is far behind.
    pub async fn wait_for_disk(&self) {
        while self.store.is_backlogged() {
            let room = self.disk_room.notified();
            self.awaits_room.store(true, Ordering::SeqCst);
            if self.store.is_backlogged() {
                room.await;
            }
        }
    }

    pub async fn keep_time(self: Arc<Self>) {
        let mut ticks = tokio::time::interval(Replicas::TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            self.store.tick(self.clock.now());
            let (mut damaged_leaders, mut busy) = (0, ShardSet::default());
            for shard in self.all_shards() {
                self.with_shard(shard, |Shard { replicas, replies, .. }, now| {
                    replies.shrink();
                    replicas.tick(now);
                    damaged_leaders += replicas.damaged_leaders() as u64;
                    busy.add(replicas.work(now).then_some(shard).into_iter().collect());
                });
            }
            self.damaged_leaders.store(damaged_leaders, Ordering::Relaxed);
            // What is left after one period waits for the next tick, so that no shard takes a late one for a pause.
            let (deadline, mut last) = (self.clock.own().uptime + Replicas::TICK, 0);
            while self.clock.own().uptime < deadline
                && let Some(shard) = busy.take_after(last)
            {
                if self.with_shard(shard, |shard, now| shard.replicas.work(now)) {
                    busy.insert(shard);
                }
                last = shard;
                tokio::task::yield_now().await;
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.store.is_full()
    }

    /// Waits for no shard.
    pub fn disk_usage(&self) -> DiskUsage {
        self.store.disk_usage()
    }

    /// For heartbeats. It waits neither for a shard nor for the disk.
    pub fn condition(&self) -> Condition {
        let (own, disk) = (self.clock.own(), self.disk_usage());
        Condition {
            disk_delay_ms: self.disk_pace.lock().delay(own.uptime).as_millis() as u64,
            disk_is_full: self.store.is_full(),
            wall_unix_ms: own.unix_ms,
            doubts_time: self.clock.now().is_doubted,
            damaged_leaders: self.damaged_leaders.load(Ordering::Relaxed),
            kept_aside_bytes: disk.set_aside.kept_bytes,
            replaced_aside_bytes: disk.set_aside.replaced_bytes,
        }
    }

    /// Blocks until everything is durable. The disk must have been [stopped](Self::stop_disk).
    pub fn close(&self) -> Result<(), Error> {
        let mut shards: Vec<_> = self.shards.iter().map(|(lock, _)| lock.lock()).collect();
        let mut logs: Vec<_> = shards.iter_mut().map(|shard| shard.replicas.logs_mut()).collect();
        Ok(self.store.close(&mut logs, self.clock.now())?)
    }

    /// One hold of a shard's lock. The disk work that it gives rise to is added to `tasks`.
    fn turn<R>(&self, index: usize, tasks: &mut Tasks, enter: impl FnOnce(&mut Shard, Now) -> R) -> R {
        let mut wakes = Wakes::new();
        let result = self.read_shard(index, |shard| {
            let now = self.clock.now();
            let result = enter(shard, now);
            self.dispatch(index, shard, &mut wakes, tasks);
            shard.replies.count_acknowledged(now.uptime);
            result
        });
        wakes.iter().for_each(|task| task.notify_one());
        self.poll_store(tasks);
        result
    }

    /// Runs under the lock, so that effects take hold in the order in which they arose. None blocks.
    fn dispatch(&self, index: usize, shard: &mut Shard, wakes: &mut Wakes, tasks: &mut Tasks) {
        let Shard { replicas, replies, watchers, leader_streams, follower_streams, queued_lanes } = shard;
        let order =
            |leader, is_wanted| _ = self.stream_orders.send(StreamOrder { shard: index, leader, is_wanted });
        for effect in replicas.take_effects() {
            match effect {
                Effect::Produced(ticket, result) => replies.answer(ticket, result, wakes),
                Effect::Committed(id, bytes) => watchers.on_change(id, bytes, wakes),
                Effect::Changed(id) => watchers.on_change(id, usize::MAX, wakes),
                Effect::LeaderStreamReady(stream) => {
                    leader_streams.get(&stream).into_iter().for_each(|stream| stream.mark(index, wakes))
                }
                Effect::FollowerStreamReady(leader) => {
                    follower_streams.get(&leader).into_iter().for_each(|stream| stream.mark(index, wakes))
                }
                Effect::Connect(leader) => order(leader, true),
                Effect::Disconnect(leader) => order(leader, false),
                Effect::ProposalsReady => wakes.push(self.proposals_ready.clone()),
            }
        }
        for lane in Lane::OF_SHARD {
            if *queued_lanes & lane.bit() == 0 && replicas.logs().has_job(lane) {
                *queued_lanes |= lane.bit();
                tasks.push(Task::OfShard(index, lane));
            }
        }
    }
}
