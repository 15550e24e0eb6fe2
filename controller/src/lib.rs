//! A controller: one member of the quorum that keeps the cluster's metadata.
//!
//! `raft` replicates the log, and applies what commits to the `metadata_publisher`, which brokers pull, and to the
//! `history`. While this controller holds office, `active` turns what `serve` receives into entries,
//! by the pure rules in `raftline-decide`.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

// The futures of a change of membership nest deeply inside openraft's.
#![recursion_limit = "256"]

mod active;
mod archiving;
mod archivist;
mod config;
mod decision_loop;
mod deletion;
mod effects;
mod fault;
mod formats;
pub mod history;
mod metadata_publisher;
mod metrics;
mod raft;
pub mod recover;
mod self_repair;
mod serve;
mod voter_changes;

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use raftline_proto::{DirectoryId, Error};
use raftline_server::{Gate, Home};
use raftline_storage::{DataDir, Fs, OsFs, Role};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use config::Config;

use crate::active::ActiveSlot;
use crate::fault::{Faults, fatal};
use crate::history::{History, Limits};
use crate::metadata_publisher::MetadataPublisher;
use crate::metrics::Metrics;
use crate::raft::Node;
use crate::serve::Services;

/// How long callers get to take their last answers and hang up.
const CLOSE_WAIT: Duration = Duration::from_millis(250);

/// Runs a controller until `stop` is cancelled or it fails. Its data directory is free on return.
///
/// The future is boxed so that it is compiled once, here, and not again in the crate that awaits it.
pub fn run(
    config: Config,
    listener: TcpListener,
    stop: CancellationToken,
) -> BoxFuture<'static, Result<(), Error>> {
    let index = config.data_dir.join(history::INDEX_DIR);
    Box::pin(run_with(Arc::new(OsFs), Some(index), config, listener, stop))
}

/// Like [`run`], on another file system. The history has no index there, as sled knows only the real one.
pub fn run_on(
    fs: Arc<dyn Fs>,
    config: Config,
    listener: TcpListener,
    stop: CancellationToken,
) -> BoxFuture<'static, Result<(), Error>> {
    Box::pin(run_with(fs, None, config, listener, stop))
}

async fn run_with(
    fs: Arc<dyn Fs>,
    index: Option<std::path::PathBuf>,
    config: Config,
    listener: TcpListener,
    stop: CancellationToken,
) -> Result<(), Error> {
    config.validate()?;
    let gate = Gate::new(&config.gate)?;
    let store = config.object_store.as_ref().map(raftline_store::Client::new).transpose()?;
    let _probe = store.clone().map(|store| {
        let name = format!("controller-{}", config.id);
        raftline_store::spawn(async move {
            store.probe(&name).await.unwrap_or_else(|error| tracing::error!("{error}"))
        })
    });
    let (path, id) = (config.data_dir.clone(), config.id.0);
    let dir = blocking(move || {
        let dir = DataDir::open(fs, path, Role::Controller, id, DirectoryId::random())?;
        formats::check(&dir).map(|()| dir)
    });
    let dir = Arc::new(dir.await.map_err(fatal)?);
    let faults = Faults::default();
    let publisher = MetadataPublisher::new(config.snapshot_every, gate.clone());
    let limits = Limits { age: config.history_age, bytes: config.history_bytes };
    let history =
        History::start(dir.fs().clone(), dir.path().join(history::DIR), index, limits, faults.clone());
    match Node::open(&config, &dir, publisher.clone(), history.clone(), faults.clone(), stop.clone()).await {
        Ok(node) => {
            let services = Services {
                node,
                gate,
                active_slot: ActiveSlot::default(),
                history: history.clone(),
                metrics: Metrics::default(),
                store,
            };
            let recording =
                tokio::spawn(record_cluster_id(dir.clone(), publisher.clone(), faults.clone(), stop.clone()));
            operate(&config, services, &publisher, listener, &faults, &stop).await;
            recording.await.map_err(fatal)?;
        }
        Err(error) => drop(faults.report(error)),
    }
    history.close().await;
    faults.check()
}

async fn operate(
    config: &Config,
    services: Services,
    publisher: &MetadataPublisher,
    listener: TcpListener,
    faults: &Faults,
    stop: &CancellationToken,
) {
    let Services { node, active_slot, metrics, store, .. } = services.clone();
    let front = serve::front(config, &services, publisher, stop);
    let (close, gate) = (CancellationToken::new(), services.gate.clone());
    let mut server = AbortOnDropHandle::new(tokio::spawn(services.serve(
        listener,
        front,
        Home { name: format!("controller {}", config.id), data_dir: config.data_dir.clone() },
        publisher.clone(),
        close.clone(),
    )));
    let failure = tokio::select! {
        () = stop.cancelled() => None,
        () = faults.raised() => None,
        error = node.run() => Some(error),
        error = gate.exposure() => Some(error),
        error = decision_loop::run(config, &node, publisher, &active_slot, &metrics, store.as_ref()) => Some(error),
        ended = &mut server => Some(ended.map_err(fatal).flatten().err().unwrap_or_else(|| fatal("the server ended"))),
    };
    active_slot.send_replace(None);
    if failure.map(|error| faults.report(error)).is_none() && faults.check().is_ok() {
        node.hand_over().await;
        gate.flush_audit_trail().await;
    }
    close.cancel();
    node.close().await;
    if !server.is_finished() {
        let _ = tokio::time::timeout(CLOSE_WAIT, server).await;
    }
}

/// Ties the data directory to the cluster, as soon as there is one.
async fn record_cluster_id(
    dir: Arc<DataDir>,
    publisher: MetadataPublisher,
    faults: Faults,
    stop: CancellationToken,
) {
    let id = tokio::select! {
        id = publisher.founded() => id,
        () = stop.cancelled() => return,
        () = faults.raised() => return,
    };
    if let Err(error) = blocking(move || dir.set_cluster_id(id)).await {
        faults.report(fatal(error));
    }
}

/// Runs disk I/O or a long computation off the runtime.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work).await).await
}

/// The result of a task, whose panic goes on in the caller.
async fn joined<T>(outcome: Result<T, tokio::task::JoinError>) -> T {
    match outcome.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and drops this task next.
        Err(Err(_)) => std::future::pending().await,
    }
}
