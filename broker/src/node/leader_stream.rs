//! Carries a leader's end of a replication stream.

use std::sync::Arc;
use std::time::Duration;

use futures::Stream;
use raftline_proto::internal::{FollowerMessage, LeaderMessage};
use raftline_proto::{BrokerEpoch, BrokerId, Error, ErrorCode};
use raftline_replication::LeaderStreamId;
use tokio::sync::Notify;
use tokio::time::timeout;
use tonic::{Status, Streaming};

use super::Node;

/// Each end of a quiet stream sends an empty message this often.
pub(super) const PING_INTERVAL: Duration = Duration::from_secs(1);
/// A stream that is silent for this long is given up. TCP would take minutes to notice.
pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(5);

/// Closes the leader stream when either half of the stream ends.
#[derive(Clone)]
struct Open {
    node: Arc<Node>,
    stream: LeaderStreamId,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.node.with(|replicas, _| replicas.close_leader_stream(self.stream));
    }
}

pub async fn serve(
    node: Arc<Node>,
    mut inbound: Streaming<FollowerMessage>,
) -> Result<impl Stream<Item = Result<LeaderMessage, Status>> + use<>, Error> {
    let no_hello = || Error::new(ErrorCode::InvalidRequest, "a replication stream starts with a hello");
    let first = timeout(SILENCE_LIMIT, inbound.message()).await.map_err(|_| no_hello())??;
    let hello = first.and_then(|message| message.hello).ok_or_else(no_hello)?;
    let caller = hello.follower.ok_or_else(no_hello)?;
    node.check_callee(&caller.cluster_id, BrokerId(hello.leader_id))?;

    let ready = Arc::new(Notify::new());
    let stream = node.with_state(|state, _| {
        let stream = state
            .replicas
            .open_leader_stream(BrokerId(caller.broker_id), BrokerEpoch(caller.broker_epoch))?;
        if let Some(replaced) = state.leader_streams.insert(stream.follower, ready.clone()) {
            replaced.notify_one();
        }
        Ok::<_, Error>(stream)
    })?;
    let open = Open { node, stream };
    tokio::spawn(receive(open.clone(), inbound));
    Ok(futures::stream::try_unfold((open, ready), |(open, ready)| async move {
        Ok(Some((next_message(&open, &ready).await?, (open, ready))))
    }))
}

async fn receive(open: Open, mut inbound: Streaming<FollowerMessage>) {
    while let Ok(Ok(Some(message))) = timeout(SILENCE_LIMIT, inbound.message()).await {
        if open.node.with(|replicas, now| replicas.on_follower_message(open.stream, message, now)).is_err() {
            return;
        }
    }
}

async fn next_message(open: &Open, ready: &Notify) -> Result<LeaderMessage, Error> {
    loop {
        let output = open.node.with(|replicas, _| replicas.poll_leader_stream(open.stream))?;
        for read in output.reads {
            let node = open.node.clone();
            tokio::task::spawn_blocking(move || {
                let done = read.run();
                node.with(|replicas, now| replicas.on_leader_read(done, now));
            });
        }
        if !output.updates.is_empty() || timeout(PING_INTERVAL, ready.notified()).await.is_err() {
            return Ok(LeaderMessage { updates: output.updates });
        }
    }
}
