//! Carries a leader's end of a replication stream.

use std::sync::Arc;
use std::time::Duration;

use futures::Stream;
use raftline_proto::internal::{FollowerMessage, LeaderMessage};
use raftline_proto::{BrokerEpoch, BrokerId, Error, ErrorCode};
use tokio::sync::Notify;
use tokio::time::timeout;
use tonic::{Status, Streaming};

use super::Node;
use crate::replica::FeedId;

/// Each end of a quiet stream sends an empty message this often.
pub(super) const PING_INTERVAL: Duration = Duration::from_secs(1);
/// A stream that is silent for this long is given up. TCP would take minutes to notice.
pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(5);

/// Closes the feed when either half of the stream ends.
#[derive(Clone)]
struct Open {
    node: Arc<Node>,
    feed: FeedId,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.node.with(|replicas, _| replicas.close_feed(self.feed));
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
    let feed = node.with_state(|state, _| {
        let feed = state.replicas.open_feed(BrokerId(caller.broker_id), BrokerEpoch(caller.broker_epoch))?;
        if let Some(replaced) = state.feeds.insert(feed.follower, ready.clone()) {
            replaced.notify_one();
        }
        Ok::<_, Error>(feed)
    })?;
    let open = Open { node, feed };
    tokio::spawn(receive(open.clone(), inbound));
    Ok(futures::stream::try_unfold((open, ready), |(open, ready)| async move {
        Ok(Some((next_message(&open, &ready).await?, (open, ready))))
    }))
}

async fn receive(open: Open, mut inbound: Streaming<FollowerMessage>) {
    while let Ok(Ok(Some(message))) = timeout(SILENCE_LIMIT, inbound.message()).await {
        if open.node.with(|replicas, now| replicas.on_follower_message(open.feed, message, now)).is_err() {
            return;
        }
    }
}

async fn next_message(open: &Open, ready: &Notify) -> Result<LeaderMessage, Error> {
    loop {
        let output = open.node.with(|replicas, _| replicas.poll_feed(open.feed))?;
        for read in output.reads {
            let node = open.node.clone();
            tokio::task::spawn_blocking(move || {
                let done = read.run();
                node.with(|replicas, now| replicas.on_feed_read(done, now));
            });
        }
        if !output.updates.is_empty() || timeout(PING_INTERVAL, ready.notified()).await.is_err() {
            return Ok(LeaderMessage { updates: output.updates });
        }
    }
}
