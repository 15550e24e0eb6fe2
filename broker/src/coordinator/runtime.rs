//! The coordinators of one internal topic on this broker: finding one, and the task of each partition, which waits to
//! lead, loads, and then serves.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use raftline_coordinator::group::partition_for;
use raftline_coordinator::runtime::{Load, LogState, leadership};
use raftline_metadata::{Broker, INTERNAL_PARTITIONS, Image};
use raftline_proto::limits::MAX_BATCH_BYTES;
use raftline_proto::v1::CreateTopicRequest;
use raftline_proto::{Error, ErrorCode, PartitionId, TopicId};
use raftline_replication::{Isolation, Leadership};
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::term::{Core, Term};
use crate::admin::Admin;
use crate::blocking::blocking;
use crate::clock::Clock;
use crate::fetch::{Reads, Wanted};
use crate::metadata::Metadata;
use crate::replicas::SharedReplicas;

/// Most loads take milliseconds. Waiting for one is quicker than the client's pause before a retry.
const LOAD_PATIENCE: Duration = Duration::from_millis(500);
/// Just above the time for which a call to the controllers is tried, whose error says more.
const CREATE_PATIENCE: Duration = Duration::from_millis(10_500);
const LOAD_PIECE_BYTES: usize = 1 << 20;
const RELOAD_PAUSE: Duration = Duration::from_secs(5);

enum Slot<C: Core> {
    /// Not led, or not loaded yet.
    Vacant,
    Serving(Arc<Term<C>>),
    /// This broker leads the partition, but cannot read its log.
    Failed(Error),
}

pub struct Coordinators<C: Core> {
    replicas: Arc<SharedReplicas>,
    metadata: Arc<Metadata>,
    reads: Arc<Reads>,
    admin: Admin,
    clock: Clock,
    helper: C::Helper,
    /// By partition.
    slots: Vec<watch::Sender<Slot<C>>>,
    /// Lets one of many first calls create the topic.
    creating: Mutex<()>,
}

impl<C: Core> Coordinators<C> {
    pub(crate) fn new(
        replicas: &Arc<SharedReplicas>,
        metadata: &Arc<Metadata>,
        reads: &Arc<Reads>,
        admin: &Admin,
        clock: &Clock,
        helper: C::Helper,
    ) -> Arc<Self> {
        let slots = (0..INTERNAL_PARTITIONS).map(|_| watch::Sender::new(Slot::Vacant)).collect();
        Arc::new(Self {
            replicas: replicas.clone(),
            metadata: metadata.clone(),
            reads: reads.clone(),
            admin: admin.clone(),
            clock: clock.clone(),
            helper,
            slots,
            creating: Mutex::default(),
        })
    }

    /// The coordinators that are loaded. This waits for no load.
    pub(super) fn serving(&self) -> impl Iterator<Item = Arc<Term<C>>> {
        self.slots.iter().filter_map(|slot| {
            if let Slot::Serving(term) = &*slot.borrow() { Some(term.clone()) } else { None }
        })
    }

    /// How many partitions this broker leads, loaded or not.
    pub(super) fn led_count(&self) -> usize {
        let (me, image) = (self.metadata.own_id(), self.metadata.latest());
        (0..INTERNAL_PARTITIONS).filter(|index| leadership(&image, C::TOPIC, *index, me).is_some()).count()
    }

    /// Fails once the leadership is over.
    pub(super) fn log_state(&self, led: Leadership) -> Result<LogState, Error> {
        self.replicas.read(led.partition, |replicas| LogState::of(replicas, led))
    }

    /// The broker that coordinates `name`.
    pub(super) async fn locate(&self, name: &str) -> Result<Broker, Error> {
        let unavailable = |cause: String| {
            Error::new(
                ErrorCode::CoordinatorNotAvailable,
                format!("{} {name:?} has no coordinator: {cause}", C::SUBJECT),
            )
        };
        let topic = self
            .create_topic()
            .await
            .map_err(|error| Error { help: error.help, ..unavailable(error.message) })?;
        let (image, index) = (self.metadata.image()?, partition_for(name));
        let leader =
            image.partition(PartitionId::new(topic, index)).and_then(|(_, partition)| partition.leader);
        let broker = leader.and_then(|id| image.broker(id)).cloned();
        broker.ok_or_else(|| unavailable(format!("partition {}/{index} has no leader", C::TOPIC)))
    }

    /// It returns at once if the topic exists.
    pub(super) async fn create_topic(&self) -> Result<TopicId, Error> {
        let find = |image: &Image| image.topic_named(C::TOPIC).map(|topic| topic.id);
        let create = async {
            loop {
                if let Some(id) = find(&*self.metadata.image()?) {
                    return Ok(id);
                }
                let _turn = self.creating.lock().await;
                if find(&*self.metadata.image()?).is_none() {
                    // The controller supplies its partitions and settings.
                    let request = CreateTopicRequest { name: C::TOPIC.into(), ..Default::default() };
                    match self.admin.create_internal_topic(request).await {
                        Err(error) if error.code != ErrorCode::TopicExists => return Err(error),
                        _ => self.metadata.image_when(|image| find(image).is_some()).await,
                    };
                }
            }
        };
        timeout(CREATE_PATIENCE, create).await.unwrap_or_else(|_| Err(Error::no_quorum())).map_err(|error| {
            Error {
                code: ErrorCode::CoordinatorNotAvailable,
                message: format!("cannot create {}: {error}", C::TOPIC),
                ..error
            }
        })
    }

    pub(super) async fn term_of(&self, name: &str) -> Result<Arc<Term<C>>, Error> {
        self.term(partition_for(name)).await?.ok_or_else(|| {
            let message =
                format!("broker {} does not coordinate {} {name:?}", self.metadata.own_id(), C::SUBJECT);
            Error::new(ErrorCode::NotCoordinator, message)
        })
    }

    pub(super) async fn term_at(&self, index: u32) -> Result<Arc<Term<C>>, Error> {
        self.term(index).await?.ok_or_else(|| {
            Error::new(
                ErrorCode::NotCoordinator,
                format!("broker {} does not lead {}/{index}", self.metadata.own_id(), C::TOPIC),
            )
        })
    }

    /// The coordinator of partition `index`, or `None` if this broker does not lead it.
    pub(super) async fn term(&self, index: u32) -> Result<Option<Arc<Term<C>>>, Error> {
        let me = self.metadata.own_id();
        if leadership(&*self.metadata.image()?, C::TOPIC, index, me).is_none() {
            return Ok(None);
        }
        let mut slot = self.slots[index as usize].subscribe();
        _ = timeout(LOAD_PATIENCE, slot.wait_for(|slot| !matches!(slot, Slot::Vacant))).await;
        match &*slot.borrow() {
            Slot::Serving(term) => Ok(Some(term.clone())),
            Slot::Failed(error) => Err(error.clone()),
            Slot::Vacant => Err(Error::new(
                ErrorCode::CoordinatorLoading,
                format!("broker {me} is loading {}/{index}", C::TOPIC),
            )),
        }
    }

    /// Runs the task of every partition. Returns only if one panics.
    pub(super) async fn run(self: Arc<Self>) -> Error {
        let mut tasks: JoinSet<_> =
            (0..INTERNAL_PARTITIONS).map(|index| self.clone().coordinate(index)).collect();
        let Err(error) = tasks.join_next().await.expect("there are partitions");
        Error::new(ErrorCode::Unspecified, format!("a coordinator has failed: {error}"))
    }

    async fn coordinate(self: Arc<Self>, index: u32) -> Infallible {
        let (me, topic, slot) = (self.metadata.own_id(), C::TOPIC, &self.slots[index as usize]);
        loop {
            let image = self.metadata.image_when(|image| leadership(image, topic, index, me).is_some()).await;
            let Some(led) = leadership(&image, topic, index, me) else { continue };
            drop(image);
            let watch = self.replicas.watch(vec![led.partition]);
            let over = || self.metadata.image_when(|image| leadership(image, topic, index, me) != Some(led));
            match self.load(led, &watch.changed).await {
                Ok(core) => {
                    let term =
                        Serving::new(slot, Term::new(core, led, self.clock.clone(), watch.changed.clone()));
                    let Err(cause) = self.serve(&term.term, &watch.changed).await;
                    tracing::debug!("broker {me} stops coordinating {topic}/{index}: {cause}");
                }
                Err(error) if error.code == ErrorCode::NotLeader => {}
                Err(error) => {
                    let message = format!("broker {me} cannot load {topic}/{index}: {error}");
                    let error = Error { code: ErrorCode::CoordinatorNotAvailable, message, ..error };
                    if !matches!(slot.send_replace(Slot::Failed(error.clone())), Slot::Failed(_)) {
                        tracing::error!("{error}");
                    }
                    if timeout(RELOAD_PAUSE, over()).await.is_err() {
                        continue;
                    }
                }
            }
            slot.send_replace(Slot::Vacant);
            over().await;
        }
    }

    async fn load(&self, led: Leadership, changed: &Notify) -> Result<C, Error> {
        let mut load = loop {
            if let Some(load) = Load::<C>::begin(self.log_state(led)?) {
                break load;
            }
            changed.notified().await;
        };
        while let Some(offset) = load.wanted() {
            let wanted = Wanted { id: led.partition, offset, max_bytes: LOAD_PIECE_BYTES };
            let batches =
                self.reads.read_one(&wanted, Some(LOAD_PIECE_BYTES), Isolation::Uncommitted).await?.batches;
            load = blocking(move || load.read_piece(&batches).map(|()| load)).await?;
        }
        // Epochs only rise, so every read above was made under this one.
        self.log_state(led)?;
        Ok(load.finish(led, self.clock.now()))
    }

    /// Returns when the leadership is over. `changed` is woken by the log and by requests alike.
    async fn serve(&self, term: &Arc<Term<C>>, changed: &Notify) -> Result<Infallible, Error> {
        let mut side_tasks = JoinSet::new();
        loop {
            let log = self.log_state(term.led)?;
            let write = term.with(|core, now| {
                // Taken under the lock, the image is no older than any that a request brought.
                let image = self.metadata.image()?;
                let topic = image.topic(term.led.partition.topic);
                let max_bytes = topic.map_or(MAX_BATCH_BYTES, |topic| topic.settings.max_batch_bytes);
                Ok::<_, Error>(core.advance(&log, &image, max_bytes, now))
            })??;
            while side_tasks.try_join_next().is_some() {}
            side_tasks.extend(C::side_tasks(&self.helper, term));
            if let Some((batch, guard)) = write {
                self.replicas.wait_for_disk().await;
                let outcome = self.replicas.with(term.led.partition, |replicas, now| {
                    replicas.append_under(term.led, batch, guard, now)
                });
                term.with(|core, now| core.on_append(outcome, now))?;
                tokio::task::yield_now().await;
            } else {
                _ = timeout(term.idle_time()?, changed.notified()).await;
            }
        }
    }
}

/// A term's place in its slot, which it gives up however the task ends.
struct Serving<'a, C: Core> {
    slot: &'a watch::Sender<Slot<C>>,
    term: Arc<Term<C>>,
}

impl<'a, C: Core> Serving<'a, C> {
    fn new(slot: &'a watch::Sender<Slot<C>>, term: Term<C>) -> Self {
        let term = Arc::new(term);
        slot.send_replace(Slot::Serving(term.clone()));
        Self { slot, term }
    }
}

impl<C: Core> Drop for Serving<'_, C> {
    fn drop(&mut self) {
        self.slot.send_replace(Slot::Vacant);
        self.term.end();
    }
}
