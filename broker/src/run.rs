//! A broker's life: recover, register, serve, hand over, and close.

use std::sync::Arc;
use std::time::Duration;

use raftline_proto::Error;
use raftline_server::Gate;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::node::{Node, blocking, control, coordinator, disk, follower_stream, storage::Storage};
use crate::{Config, Sockets, listen};

/// How long clients get to read the errors that send them to the new leaders.
const DRAIN: Duration = Duration::from_millis(200);

/// Runs a broker until `stop`, or until a fault that it must not outlive.
pub async fn run(config: Config, sockets: impl Into<Sockets>, stop: CancellationToken) -> Result<(), Error> {
    let (gate, opening) = (Gate::new(&config.gate)?, config.clone());
    let (storage, logs, clock) = blocking(move || Storage::open(&opening)).await?;
    let storage = Arc::new(storage);
    let (node, follower_streams) = Node::new(config, gate.clone(), logs, clock)?;

    let disk = disk::Threads::start(&node)?;
    let mut server = tokio::spawn(listen::serve(node.clone(), sockets.into()));
    let mut tasks = JoinSet::new();
    tasks.spawn(gate.clone().run());
    tasks.spawn(node.clone().keep_time());
    tasks.spawn(node.clone().sample_traffic());
    tasks.spawn(follower_stream::run(node.clone(), follower_streams));
    tasks.spawn(coordinator::run(node.clone()));

    let outcome = tokio::select! {
        outcome = control::run(&node, &storage, &stop) => outcome,
        fault = node.fault() => Err(fault),
        error = gate.exposure() => Err(error),
    };

    tasks.shutdown().await;
    node.with(|replicas, _| replicas.stop());
    node.closing.cancel();
    if timeout(DRAIN, &mut server).await.is_err() {
        server.abort();
    }
    blocking(move || {
        // After a failed write nothing more may be written, least of all the mark of a clean stop.
        disk.stop()?;
        storage.close(&node)
    })
    .await
    .and(outcome)
}
