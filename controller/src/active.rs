//! What the services use to reach the decider, and what brokers have told the active controller.
//!
//! An [`ActiveController`] lives while this controller is the Raft leader. Everything that serves brokers belongs to
//! it and ends with it, so that brokers move on from a leader that has lost its majority.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use raftline_decide::self_repair::Review;
use raftline_decide::{Announcements, Caller, Command, Event, Reply};
use raftline_metadata::{BrokerState, Image, Release};
use raftline_proto::internal::HeartbeatRequest;
use raftline_proto::{BrokerEpoch, BrokerId, Clock, ControllerEpoch, Error, MetadataOffset, v1};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::archiving::Archiving;
use crate::metadata_publisher::MetadataPublisher;
use crate::raft::{Ask, Deposed, Node};

pub const QUEUED_INPUTS: usize = 4096;
/// How long a change waits for brokers to apply it. One that takes longer is probably about to be fenced.
const APPLY_WAIT: Duration = Duration::from_secs(1);
const POLLS_ANSWERED_AT_ONCE: usize = 8;

pub type Answer = oneshot::Sender<Result<Reply, Error>>;

pub enum Input {
    Command(Command, Answer),
    Event(BrokerId, BrokerEpoch, Event),
}

pub struct ActiveController {
    pub epoch: ControllerEpoch,
    pub node: Node,
    pub publisher: MetadataPublisher,
    /// The registrations that have handed everything over.
    pub may_stop: watch::Sender<BTreeMap<BrokerId, BrokerEpoch>>,
    /// Held for the length of a change of membership. It has the user who asked for the latest.
    pub changing_quorum: tokio::sync::Mutex<Option<Arc<str>>>,
    /// The Unix time that most nodes agree on, less the uptime of `clock`.
    pub agreed_origin_ms: parking_lot::Mutex<Option<i64>>,
    pub clock: Clock,
    /// `None` without an object store.
    pub archiving: Option<Archiving>,
    /// Self-repair's.
    pub last_review: parking_lot::Mutex<Arc<Review>>,
    applied: watch::Sender<BTreeMap<BrokerId, MetadataOffset>>,
    heartbeats: parking_lot::Mutex<BTreeMap<BrokerId, HeartbeatRequest>>,
    turnstile: Semaphore,
    inputs: mpsc::Sender<Input>,
    pub ended: CancellationToken,
}

impl ActiveController {
    /// Also returns the inputs for the decider.
    pub fn new(
        epoch: ControllerEpoch,
        node: &Node,
        publisher: &MetadataPublisher,
        store: Option<&Arc<raftline_store::Client>>,
    ) -> (Arc<Self>, mpsc::Receiver<Input>) {
        let (inputs, received) = mpsc::channel(QUEUED_INPUTS);
        let active = Arc::new(ActiveController {
            epoch,
            node: node.clone(),
            publisher: publisher.clone(),
            may_stop: watch::Sender::default(),
            changing_quorum: tokio::sync::Mutex::default(),
            agreed_origin_ms: Default::default(),
            clock: Clock::start(),
            archiving: store.map(Archiving::new),
            last_review: Default::default(),
            applied: watch::Sender::default(),
            heartbeats: Default::default(),
            turnstile: Semaphore::new(POLLS_ANSWERED_AT_ONCE),
            inputs,
            ended: CancellationToken::new(),
        });
        (active, received)
    }

    /// Runs `work` unless its time as the active controller ends first.
    pub async fn during<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        self.ended.run_until_cancelled(work).await.unwrap_or_else(|| Err(self.node.redirect()))
    }

    /// `None` if the cluster has no object store.
    pub fn store_status(&self) -> Option<v1::StoreStatus> {
        let image = self.publisher.image();
        let Some(archiving) = &self.archiving else {
            let url = image.store()?.url.clone();
            let problem =
                format!("the cluster relies on {url}, but the active controller has no --object-store");
            return Some(v1::StoreStatus {
                url,
                problem,
                is_broken: true,
                is_overdue: true,
                ..Default::default()
            });
        };
        let unix_ms = self.agreed_unix_ms().unwrap_or(self.clock.now().unix_ms);
        Some(archiving.status(image.settings().backup_interval(), unix_ms))
    }

    /// Answers once the outcome is committed.
    pub async fn submit(&self, command: Command) -> Result<Reply, Error> {
        let (answer, reply) = oneshot::channel();
        self.inputs.send(Input::Command(command, answer)).await.map_err(|_| self.node.redirect())?;
        reply.await.map_err(|_| self.node.redirect())?
    }

    pub async fn report(&self, broker: BrokerId, epoch: BrokerEpoch, event: Event) {
        // News is of no use once its time as the active controller has ended.
        let _ = self.inputs.send(Input::Event(broker, epoch, event)).await;
    }

    pub async fn confirm(&self) -> Result<(), Error> {
        self.during(async { self.node.confirm(self.epoch).await.map_err(|Deposed| self.node.redirect()) })
            .await
    }

    /// A broker stops if it is refused here, so a refusal waits for proof that the image is current.
    pub async fn verify(&self, caller: &Caller) -> Result<(), Error> {
        if raftline_decide::verify(&self.publisher.image(), caller).is_err() {
            self.confirm().await?;
            raftline_decide::verify(&self.publisher.image(), caller)?;
        }
        Ok(())
    }

    /// Lets polls through a few at a time. One entry wakes them all, and Raft's messages and the brokers'
    /// heartbeats must not queue behind the sending of all those copies.
    pub async fn take_turn(&self) {
        let _turn = self.turnstile.acquire().await;
        tokio::task::yield_now().await;
    }

    pub fn note_applied(&self, broker: BrokerId, offset: MetadataOffset) {
        self.applied.send_if_modified(|applied| {
            let known = applied.entry(broker).or_default();
            std::mem::replace(known, offset) < offset
        });
    }

    pub fn note_heartbeat(&self, broker: BrokerId, heartbeat: HeartbeatRequest) {
        self.heartbeats.lock().insert(broker, heartbeat);
    }

    /// What most nodes' clocks show, if they agree.
    pub fn agreed_unix_ms(&self) -> Option<i64> {
        self.agreed_origin_ms.lock().map(|origin| origin + self.clock.now().uptime.as_millis() as i64)
    }

    /// What the brokers of `image` last said of themselves.
    pub fn vitals(&self, image: &Image) -> Vec<v1::BrokerVitals> {
        let (heartbeats, polls) = (self.heartbeats.lock(), self.applied.borrow());
        let vitals = image.brokers().filter_map(|broker| {
            let HeartbeatRequest {
                applied_offset, log_bytes, available_bytes, total_bytes, condition, ..
            } = *heartbeats.get(&broker.id)?;
            let applied = applied_offset.max(polls.get(&broker.id).map_or(0, |offset| offset.0));
            let metadata_lag = image.offset().0.saturating_sub(applied);
            let condition = condition.filter(|_| broker.state == BrokerState::Active).unwrap_or_default();
            Some(v1::BrokerVitals {
                id: broker.id.0,
                metadata_lag,
                log_bytes,
                available_bytes,
                total_bytes,
                doubts_time: condition.doubts_time,
                damaged_leaders: condition.damaged_leaders,
                kept_aside_bytes: condition.kept_aside_bytes,
                replaced_aside_bytes: condition.replaced_aside_bytes,
            })
        });
        vitals.collect()
    }

    /// The release that each controller and broker last announced.
    pub async fn announcements(&self, ask: Ask) -> Announcements {
        let controllers = self.node.releases(ask).await;
        let heartbeats = self.heartbeats.lock();
        let brokers = heartbeats.iter().filter_map(|(id, beat)| {
            let epoch = BrokerEpoch(beat.caller.as_ref()?.broker_epoch);
            Some((*id, (epoch, Release::from_wire(beat.release.as_ref()))))
        });
        Announcements { controllers, brokers: brokers.collect() }
    }

    /// Waits, briefly, until the active brokers have applied all that is committed.
    pub async fn brokers_catch_up(&self) {
        let image = self.publisher.image();
        let mut applied = self.applied.subscribe();
        let all = async {
            for broker in image.brokers().filter(|broker| broker.state == BrokerState::Active) {
                let _ = applied.wait_for(|applied| applied.get(&broker.id) >= Some(&image.offset())).await;
            }
        };
        self.ended.run_until_cancelled(timeout(APPLY_WAIT, all)).await;
    }
}

/// Holds the [`ActiveController`] while this controller is active.
pub type ActiveSlot = watch::Sender<Option<Arc<ActiveController>>>;
