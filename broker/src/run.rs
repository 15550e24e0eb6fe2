//! A broker's life: recover, register, serve, hand over, and close.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use raftline_metadata::Image;
use raftline_proto::Error;
use raftline_server::{Gate, Home};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::blocking::blocking;
use crate::config::Config;
use crate::listen::{self, FrontEnds, Sockets};
use crate::node::Node;
use crate::storage::Storage;
use crate::{control, follower_stream};

/// How long clients get to read the errors that send them to the new leaders.
const DRAIN: Duration = Duration::from_millis(200);
/// While replicas move, their throttle is filled this often.
const MOVE_PACE: Duration = Duration::from_millis(4);

/// Runs a broker until `stop`, or until a fault that it must not outlive.
///
/// The future is boxed so that it is compiled once, here, and not again in the crate that awaits it.
pub fn run(
    config: Config,
    sockets: Sockets,
    front_ends: FrontEnds,
    stop: CancellationToken,
) -> BoxFuture<'static, Result<(), Error>> {
    Box::pin(live(config, sockets, front_ends, stop))
}

async fn live(
    config: Config,
    sockets: Sockets,
    front_ends: FrontEnds,
    stop: CancellationToken,
) -> Result<(), Error> {
    let (gate, opening) = (Gate::new(&config.gate)?, config.clone());
    let store = config.object_store.as_ref().map(raftline_store::Client::new).transpose()?;
    let (storage, logs, clock) = blocking(move || Storage::open(&opening)).await?;
    let storage = Arc::new(storage);
    let (node, follower_streams) = Node::new(config, gate.clone(), logs, clock, store)?;

    let mut server = tokio::spawn(listen::serve(node.clone(), sockets, front_ends));
    let mut tasks = JoinSet::new();
    let (name, data_dir) = (format!("broker {}", node.config.id), node.config.data_dir.clone());
    tasks.spawn(gate.clone().run(Home { name, data_dir }));
    // The audit trail may need this very broker.
    let (asked, stop) = (stop, CancellationToken::new());
    let (flushing, flushed) = (gate.clone(), stop.clone());
    tasks.spawn(async move {
        asked.cancelled().await;
        flushing.flush_audit_trail().await;
        flushed.cancel();
    });
    tasks.spawn(node.replicas.clone().keep_time());
    tasks.spawn(pace_moves(node.clone()));
    tasks.spawn(node.metrics.clone().sample_traffic());
    tasks.spawn(follower_stream::run(node.clone(), follower_streams));
    tasks.spawn(node.deleted.clone().run());
    tasks.spawn(coordinate(node.clone()));
    if let Some(archive) = &node.archive {
        archive.start(storage.dir.cluster_id()).await;
        tasks.spawn(archive.clone().run());
    }

    let outcome = tokio::select! {
        outcome = control::run(&node, &storage, &stop) => outcome,
        fault = node.faults.first() => Err(fault),
        error = gate.exposure() => Err(error),
    };

    tasks.shutdown().await;
    node.replicas.each(|replicas, _| replicas.stop());
    node.closing.cancel();
    if timeout(DRAIN, &mut server).await.is_err() {
        server.abort();
    }
    blocking(move || {
        // After a failed write nothing more may be written, least of all the mark of a clean stop.
        node.replicas.stop_disk()?;
        storage.close(&node.metadata, &node.replicas)
    })
    .await
    .and(outcome)
}

async fn pace_moves(node: Arc<Node>) {
    // Only a leader sends to the new replicas, so only a leader has a throttle to fill.
    let leads_a_move = |image: &Image| {
        image.moving().filter_map(|id| image.partition(id)?.1.leader).any(|leader| leader == node.config.id)
    };
    loop {
        node.metadata.image_when(leads_a_move).await;
        node.replicas.each(|replicas, now| replicas.pace_moves(now));
        tokio::time::sleep(MOVE_PACE).await;
    }
}

async fn coordinate(node: Arc<Node>) {
    node.faults.report(tokio::select! {
        error = node.groups.run() => error,
        error = node.transactions.run() => error,
        error = node.queues.run() => error,
        never = node.remote_transactions.abort_hanging(&node.replicas, node.config.retention_check) => match never {},
    });
}
