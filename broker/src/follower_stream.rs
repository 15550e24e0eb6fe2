//! Keeps a replication stream open to each broker that leads a partition which this one follows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use raftline_metadata::{Broker, Image};
use raftline_proto::internal::{FollowerMessage, Hello};
use raftline_proto::{BrokerId, Error, ErrorCode};
use raftline_replication::VerifiedUpdate;
use raftline_rpc::internal::replication_client::ReplicationClient;
use raftline_rpc::with_limits;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::leader_stream::{PING_INTERVAL, SILENCE_LIMIT};
use crate::node::Node;
use crate::replicas::StreamOrder;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub async fn run(node: Arc<Node>, mut orders: mpsc::UnboundedReceiver<StreamOrder>) {
    let mut streams = HashMap::new();
    while let Some(order) = orders.recv().await {
        match order {
            StreamOrder::Connect(leader, ready) => {
                streams.insert(
                    leader,
                    AbortOnDropHandle::new(tokio::spawn(keep_copying(node.clone(), leader, ready))),
                );
            }
            StreamOrder::Disconnect(leader) => {
                // Two streams to one leader would take each other's messages.
                if let Some(stream) = streams.remove(&leader) {
                    stream.abort();
                    _ = stream.await;
                }
            }
        }
    }
}

async fn keep_copying(node: Arc<Node>, leader: BrokerId, ready: Arc<Notify>) {
    let mut pause = FIRST_PAUSE;
    let mut reported = false;
    loop {
        let image = node.metadata.image_when(|image| image.broker(leader).is_some()).await;
        let Some(Broker { address, epoch, .. }) = image.broker(leader).cloned() else { continue };
        drop(image);
        let has_registered_again =
            |image: &Image| image.broker(leader).is_none_or(|broker| broker.epoch != epoch);
        let started = Instant::now();
        let error = tokio::select! {
            Err(error) = copy(&node, leader, &address, &ready) => error,
            _ = node.metadata.image_when(has_registered_again) => continue,
        };
        if started.elapsed() > 2 * SILENCE_LIMIT {
            (pause, reported) = (FIRST_PAUSE, false);
        }
        // A leader that crashed is replaced before this is worth a line.
        if pause == LONGEST_PAUSE && !std::mem::replace(&mut reported, true) {
            tracing::warn!("cannot copy from broker {leader} at {address}: {error}");
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

async fn copy(
    node: &Arc<Node>,
    leader: BrokerId,
    address: &str,
    ready: &Arc<Notify>,
) -> Result<std::convert::Infallible, Error> {
    let hello = Hello { follower: Some(node.metadata.caller()?), leader_id: leader.0 };
    let mut client = with_limits!(ReplicationClient::new(node.gate.dialer().channel(address)?));
    // The connection owns the outbound half, and may keep it after this function has given up.
    let ended = CancellationToken::new();
    let _end_on_return = ended.clone().drop_guard();
    let (sender, ready) = (node.clone(), ready.clone());
    let rest = futures::stream::unfold((sender, ready, ended), move |(node, ready, ended)| async move {
        let message = ended.run_until_cancelled(next_message(&node, leader, &ready, &ended)).await??;
        Some((message, (node, ready, ended)))
    });
    node.replicas.with(|replicas, _| replicas.on_leader_connected(leader));
    let outbound =
        futures::stream::iter([FollowerMessage { hello: Some(hello), ..Default::default() }]).chain(rest);

    let silent = |_| Error::new(ErrorCode::TimedOut, format!("no answer in {} s", SILENCE_LIMIT.as_secs()));
    let mut inbound = timeout(SILENCE_LIMIT, client.replicate(outbound)).await.map_err(silent)??.into_inner();
    loop {
        let message = timeout(SILENCE_LIMIT, inbound.message()).await.map_err(silent)??;
        let message = message.ok_or_else(|| Error::new(ErrorCode::Unavailable, "the stream ended"))?;
        let batches = message.updates.iter().flat_map(|update| &update.batches);
        node.metrics.replicated_bytes.inc_by(batches.map(|batch| batch.len() as u64).sum());
        let updates = message.updates.into_iter().map(VerifiedUpdate::new).collect::<Result<_, _>>()?;
        node.replicas.with(|replicas, now| replicas.on_leader_updates(leader, updates, now))?;
    }
}

async fn next_message(
    node: &Node,
    leader: BrokerId,
    ready: &Notify,
    ended: &CancellationToken,
) -> Option<FollowerMessage> {
    loop {
        // Asked under the lock, so that an old stream cannot take a message meant for the new one.
        if let Some(message) = node
            .replicas
            .with(|replicas, _| (!ended.is_cancelled()).then(|| replicas.poll_follower_stream(leader)))?
        {
            return Some(message);
        }
        if timeout(PING_INTERVAL, ready.notified()).await.is_err() {
            return Some(FollowerMessage::default());
        }
    }
}
