//! Keeps replication streams open to each broker that leads a partition which this one follows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use raftline_metadata::{Broker, Image};
use raftline_proto::internal::{FollowerMessage, Hello};
use raftline_proto::{Error, ErrorCode};
use raftline_replication::{FollowerSender, Replicas, StreamSlot, VerifiedUpdate, WantedStreams};
use raftline_rpc::internal::replication_client::ReplicationClient;
use raftline_rpc::{receive, with_limits};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::leader_stream::{PING_INTERVAL, SILENCE_LIMIT};
use crate::node::Node;
use crate::replicas::{StreamOrder, StreamWake};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub async fn run(node: Arc<Node>, mut orders: mpsc::UnboundedReceiver<StreamOrder>) {
    let mut wanted = WantedStreams::new(node.config.shards);
    let (mut streams, mut images) = (BTreeMap::new(), node.metadata.subscribe());
    loop {
        tokio::select! {
            Some(StreamOrder { shard, leader, is_wanted }) = orders.recv() => wanted.set(shard, leader, is_wanted),
            Ok(()) = images.changed() => wanted.on_metadata(&images.borrow_and_update()),
            else => return,
        }
        let slots = wanted.slots();
        for (_, stream) in streams.extract_if(.., |slot, _| !slots.contains(slot)).collect::<Vec<_>>() {
            // It must not reconnect after its successor has.
            AbortOnDropHandle::abort(&stream);
            _ = stream.await;
        }
        for slot in slots {
            let start = || AbortOnDropHandle::new(tokio::spawn(keep_copying(node.clone(), slot)));
            streams.entry(slot).or_insert_with(start);
        }
    }
}

async fn keep_copying(node: Arc<Node>, slot: StreamSlot) {
    let StreamSlot { leader, index, .. } = slot;
    let stage = node.metrics.serial_time.stage(format!("from-leader-{leader}-{index}"));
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
            Err(error) = stage.time_polls(copy(&node, slot, &address)) => error,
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

async fn copy(node: &Arc<Node>, slot: StreamSlot, address: &str) -> Result<std::convert::Infallible, Error> {
    let StreamSlot { leader, index, last_index } = slot;
    let hello = Hello { follower: Some(node.metadata.caller()?), leader_id: leader.0, index, last_index };
    let mut client = with_limits!(ReplicationClient::new(node.gate.dialer().channel(address)?));
    let wake = Arc::<StreamWake>::default();
    for shard in slot.shards(node.config.shards) {
        node.replicas.read_shard(shard, |shard| shard.follower_streams.insert(leader, wake.clone()));
    }
    let (sender, mut receiver) = FollowerSender::open(&mut &*node.replicas, slot);
    // The connection owns the outbound half, and may keep it after this function has given up.
    let ended = CancellationToken::new();
    let _end_on_return = ended.clone().drop_guard();
    let half = (node.clone(), sender, wake.clone(), ended);
    let rest = futures::stream::unfold(half, |(node, mut sender, wake, ended)| async move {
        let message = ended.run_until_cancelled(next_message(&node, &mut sender, &wake)).await?;
        Some((message, (node, sender, wake, ended)))
    });
    let outbound =
        futures::stream::iter([FollowerMessage { hello: Some(hello), ..Default::default() }]).chain(rest);

    let silent = |_| Error::new(ErrorCode::TimedOut, format!("no answer in {} s", SILENCE_LIMIT.as_secs()));
    let call = receive::replies(outbound, |outbound| client.replicate(outbound));
    let mut inbound = timeout(SILENCE_LIMIT, call).await.map_err(silent)??;
    let distance = node.reads.distance_to(node.metadata.latest().rack_of(leader));
    loop {
        let message = timeout(SILENCE_LIMIT, inbound.message()).await.map_err(silent)??;
        let message = message.ok_or_else(|| Error::new(ErrorCode::Unavailable, "the stream ended"))?;
        let batches = message.updates.iter().flat_map(|update| &update.batches);
        node.metrics.on_replicated(batches.map(|batch| batch.len()).sum(), distance);
        let updates = message.updates.into_iter().map(VerifiedUpdate::new).collect::<Result<_, _>>()?;
        if receiver.receive(&mut &*node.replicas, updates)? {
            wake.woken.notify_one();
        }
    }
}

async fn next_message(node: &Node, sender: &mut FollowerSender, wake: &StreamWake) -> FollowerMessage {
    let ping_at = Instant::now() + PING_INTERVAL;
    loop {
        if let Some(message) = sender.poll(&mut &*node.replicas, wake.take_shards()) {
            return message;
        }
        let room = async {
            node.replicas.wait_for_disk().await;
            // A disk that is full says nothing when it has room again.
            if node.replicas.is_full() {
                sleep(Replicas::TICK).await;
            }
        };
        tokio::select! {
            biased;
            () = wake.woken.notified() => {}
            () = sleep_until(ping_at) => return FollowerMessage::default(),
            () = room, if sender.owes_credit() => {}
        }
    }
}
