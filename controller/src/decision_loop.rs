//! The shell around the decider: decide, commit, and only then answer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use raftline_decide::{Decider, DeciderConfig, ENTRY_BYTES, FirstAccess, Founding, Round, Ticket};
use raftline_metadata::{Entry, Feature, Image, Level, Record};
use raftline_proto::{ClusterId, Error};
use raftline_server::password;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::active::{ActiveController, ActiveSlot, Answer, Input, QUEUED_INPUTS};
use crate::fault::fatal;
use crate::metadata_publisher::MetadataPublisher;
use crate::metrics::Metrics;
use crate::raft::{Ask, Deposed, Node};
use crate::{Config, blocking, effects, joined, voter_changes};

/// Acts as the active controller whenever this one is the Raft leader. Returns only if an invariant breaks.
pub async fn run(
    config: &Config,
    node: &Node,
    publisher: &MetadataPublisher,
    active_slot: &ActiveSlot,
    metrics: &Metrics,
    store: Option<&Arc<raftline_store::Client>>,
) -> Error {
    loop {
        let epoch = node.elected().await;
        metrics.controller_elections.inc();
        let (active, received) = ActiveController::new(epoch, node, publisher, store);
        let _ends = active.ended.clone().drop_guard();
        let archivist = AbortOnDropHandle::new(tokio::spawn(crate::archivist::run(active.clone())));
        let repair =
            AbortOnDropHandle::new(tokio::spawn(crate::self_repair::run(active.clone(), metrics.clone())));
        let Err(end) = tokio::select! {
            ended = repair => Ok(joined(ended).await),
            ended = archivist => Ok(joined(ended).await),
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
            decoy: if config.gate.allows_plaintext {
                Default::default()
            } else {
                password::random_text().as_bytes().into()
            },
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
