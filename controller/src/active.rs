//! The shell around the decider: decide, commit, and only then answer.
//!
//! An [`ActiveController`] lives while this controller is the Raft leader. Everything that serves brokers belongs to
//! it and ends with it, so that brokers move on from a leader that has lost its majority.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use raftline_decide::{
    Announcements, Caller, Command, Decider, DeciderConfig, ENTRY_BYTES, Event, FirstAccess, Founding, Reply,
    Round, Ticket,
};
use raftline_metadata::{BrokerState, Entry, Feature, Image, Level, Record, Release};
use raftline_proto::internal::HeartbeatRequest;
use raftline_proto::{BrokerEpoch, BrokerId, Clock, ClusterId, ControllerEpoch, Error, MetadataOffset, v1};
use raftline_server::password;
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::fault::fatal;
use crate::metadata_publisher::MetadataPublisher;
use crate::metrics::Metrics;
use crate::raft::{Ask, Deposed, Node};
use crate::{Config, blocking, effects, voter_changes};

const QUEUED_INPUTS: usize = 4096;
/// How long a change waits for brokers to apply it. One that takes longer is probably about to be fenced.
const APPLY_WAIT: Duration = Duration::from_secs(1);
const POLLS_ANSWERED_AT_ONCE: usize = 8;

type Answer = oneshot::Sender<Result<Reply, Error>>;

enum Input {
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
    clock: Clock,
    applied: watch::Sender<BTreeMap<BrokerId, MetadataOffset>>,
    heartbeats: parking_lot::Mutex<BTreeMap<BrokerId, HeartbeatRequest>>,
    turnstile: Semaphore,
    inputs: mpsc::Sender<Input>,
    ended: CancellationToken,
}

impl ActiveController {
    /// Runs `work` unless its time as the active controller ends first.
    pub async fn during<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        self.ended.run_until_cancelled(work).await.unwrap_or_else(|| Err(self.node.redirect()))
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

/// Acts as the active controller whenever this one is the Raft leader. Returns only if an invariant breaks.
pub async fn run(
    config: &Config,
    node: &Node,
    publisher: &MetadataPublisher,
    active_slot: &ActiveSlot,
    metrics: &Metrics,
) -> Error {
    loop {
        let epoch = node.elected().await;
        metrics.controller_elections.inc();
        let (inputs, received) = mpsc::channel(QUEUED_INPUTS);
        let active = Arc::new(ActiveController {
            epoch,
            node: node.clone(),
            publisher: publisher.clone(),
            may_stop: watch::Sender::default(),
            changing_quorum: tokio::sync::Mutex::default(),
            agreed_origin_ms: Default::default(),
            clock: Clock::start(),
            applied: watch::Sender::default(),
            heartbeats: Default::default(),
            turnstile: Semaphore::new(POLLS_ANSWERED_AT_ONCE),
            inputs,
            ended: CancellationToken::new(),
        });
        let _ends = active.ended.clone().drop_guard();
        let Err(end) = tokio::select! {
            deposed = node.deposed(epoch) => Err(End::from(deposed)),
            end = rule(config, &active, received, active_slot, metrics) => end,
            never = voter_changes::run(&active) => Ok(never),
        };
        if let End::Broken(error) = end {
            return error;
        } else if active_slot.send_replace(None).is_some() {
            tracing::warn!(
                "controller {} is no longer active: a majority has stopped following it",
                config.id
            );
        }
    }
}

enum End {
    Deposed,
    Broken(Error),
}

impl From<Deposed> for End {
    fn from(_: Deposed) -> End {
        End::Deposed
    }
}

async fn rule(
    config: &Config,
    active: &Arc<ActiveController>,
    mut inputs: mpsc::Receiver<Input>,
    active_slot: &ActiveSlot,
    metrics: &Metrics,
) -> Result<std::convert::Infallible, End> {
    let ActiveController { epoch, node, publisher, clock, .. } = &**active;
    let decider_config = DeciderConfig {
        id: config.id,
        epoch: *epoch,
        // A change that `voter_changes` is about to tell is left to it, because it knows the cause.
        voters: publisher
            .untold_change()
            .map_or_else(|| node.voters(), |_| publisher.image().voters().to_vec()),
        founding: founding(config, node, &publisher.image()).await,
        first_access: config.gate.authenticates.then(|| FirstAccess {
            decoy: password::random_text().as_bytes().into(),
            admin: config.first_admin.clone(),
        }),
        session_timeout: config.session_timeout,
        entry_bytes: ENTRY_BYTES,
    };
    let mut image = publisher.image();
    if config.gate.authenticates
        && config.first_admin.is_none()
        && !image.access().users().any(|user| user.admin)
    {
        tracing::warn!("the cluster has no administrator: start the controllers with --admin-password-file");
    }
    let mut decider = Decider::new(decider_config, &image, clock.now());
    let mut waiting = BTreeMap::<Ticket, Answer>::new();
    let mut tickets = 0;
    let mut batch = Vec::new();
    loop {
        // Even when a round is overdue this takes what is queued, so no heartbeat waits behind a fence.
        let pause = decider.due().saturating_sub(clock.now().uptime);
        if !pause.is_zero() || !inputs.is_empty() {
            let _ = timeout(pause, inputs.recv_many(&mut batch, QUEUED_INPUTS)).await;
        }
        let now = clock.now();
        for input in batch.drain(..) {
            match input {
                Input::Event(broker, epoch, event) => decider.observe(&image, broker, epoch, event, now),
                Input::Command(command, answer) => {
                    tickets += 1;
                    match decider.submit(Ticket(tickets), command) {
                        Ok(()) => drop(waiting.insert(Ticket(tickets), answer)),
                        Err(busy) => drop(answer.send(Err(busy))),
                    }
                }
            }
        }
        if now.uptime < decider.due() {
            continue;
        }
        let decided;
        (decider, decided) = blocking(move || {
            let round = decider.decide(&image, now);
            (decider, round.map(|round| (round.entry.as_ref().map(Entry::encode), round)))
        })
        .await;
        let (encoded, Round { entry, replies, effects }) =
            decided.map_err(|error| End::Broken(fatal(error)))?;
        let (before, started) = (publisher.image(), Instant::now());
        match encoded {
            Some(encoded) => node.commit(*epoch, encoded).await?,
            None if !replies.is_empty() => node.confirm(*epoch).await?,
            None => {}
        }
        image = publisher.image();
        if let Some(entry) = &entry {
            metrics.on_commit(&before, entry, started.elapsed());
            log(entry);
        }
        if active_slot.send_if_modified(|active_slot| active_slot.replace(active.clone()).is_none()) {
            report_unused_settings(config, &image);
        }
        for (ticket, reply) in replies {
            waiting.remove(&ticket).map(|answer| answer.send(reply));
        }
        effects.into_iter().for_each(|effect| effects::carry_out(active, effect));
    }
}

/// What the cluster starts with, if `image` shows that it has not been founded yet.
async fn founding(config: &Config, node: &Node, image: &Image) -> Founding {
    let settings = config.founding_settings.values().clone();
    let mut founding = Founding { settings, ..Founding::new(ClusterId::random()) };
    if image.cluster_id().is_none() {
        let releases = node.releases(Ask::All).await;
        let levels =
            releases.iter().map(|(_, release)| release.as_ref().map_or(Level::OLDEST, |it| it.newest));
        founding.level = levels.fold(Level::NEWEST, Level::min);
    }
    founding
}

fn report_unused_settings(config: &Config, image: &Image) {
    for (name, value) in config.founding_settings.values() {
        if image.settings().values().get(name) != Some(value) {
            let why = match image.has(Feature::ClusterSettings) {
                true => "--cluster-config counts only when a cluster is founded; use",
                false => "its level has no cluster settings; after `raftline cluster upgrade`, use",
            };
            tracing::warn!("the cluster does not have {name}={value}: {why} `raftline cluster config set`");
        }
    }
}

/// One line for each cause, except those that touch only partitions.
fn log(entry: &Entry) {
    for change in &entry.changes {
        match change.records.iter().find(|record| !matches!(record, Record::PartitionsSet { .. })) {
            Some(Record::BrokerSet(broker)) if broker.reason.is_failure() || broker.ailment.is_some() => {
                tracing::warn!("{}", change.cause)
            }
            Some(_) => tracing::info!("{}", change.cause),
            None => {}
        }
    }
}
