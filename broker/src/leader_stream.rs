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

use crate::metadata::Metadata;
use crate::replicas::SharedReplicas;

/// Each end of a quiet stream sends an empty message this often.
pub(super) const PING_INTERVAL: Duration = Duration::from_secs(1);
/// A stream that is silent for this long is given up. TCP would take minutes to notice.
pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(5);

/// Closes the leader stream when either half of the stream ends.
#[derive(Clone)]
struct Open {
    replicas: Arc<SharedReplicas>,
    stream: LeaderStreamId,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.replicas.with(|replicas, _| replicas.close_leader_stream(self.stream));
    }
}

pub struct LeaderStreams {
    replicas: Arc<SharedReplicas>,
    metadata: Arc<Metadata>,
}

impl LeaderStreams {
    pub(crate) fn new(replicas: &Arc<SharedReplicas>, metadata: &Arc<Metadata>) -> Self {
        Self { replicas: replicas.clone(), metadata: metadata.clone() }
    }

    pub async fn serve(
        &self,
        mut inbound: Streaming<FollowerMessage>,
    ) -> Result<impl Stream<Item = Result<LeaderMessage, Status>> + use<>, Error> {
        let no_hello = || Error::new(ErrorCode::InvalidRequest, "a replication stream starts with a hello");
        let first = timeout(SILENCE_LIMIT, inbound.message()).await.map_err(|_| no_hello())??;
        let hello = first.and_then(|message| message.hello).ok_or_else(no_hello)?;
        let caller = hello.follower.ok_or_else(no_hello)?;
        self.metadata.check_callee(&caller.cluster_id, BrokerId(hello.leader_id))?;

        let ready = Arc::new(Notify::new());
        let stream = self.replicas.open_leader_stream(
            BrokerId(caller.broker_id),
            BrokerEpoch(caller.broker_epoch),
            &ready,
        )?;
        let open = Open { replicas: self.replicas.clone(), stream };
        tokio::spawn(receive(open.clone(), inbound));
        Ok(futures::stream::try_unfold((open, ready), |(open, ready)| async move {
            Ok(Some((next_message(&open, &ready).await?, (open, ready))))
        }))
    }
}

async fn receive(open: Open, mut inbound: Streaming<FollowerMessage>) {
    while let Ok(Ok(Some(message))) = timeout(SILENCE_LIMIT, inbound.message()).await {
        if open
            .replicas
            .with(|replicas, now| replicas.on_follower_message(open.stream, message, now))
            .is_err()
        {
            return;
        }
    }
}

async fn next_message(open: &Open, ready: &Notify) -> Result<LeaderMessage, Error> {
    loop {
        let output = open.replicas.with(|replicas, _| replicas.poll_leader_stream(open.stream))?;
        for read in output.reads {
            let replicas = open.replicas.clone();
            tokio::task::spawn_blocking(move || {
                let done = read.run();
                replicas.with(|replicas, now| replicas.on_leader_read(done, now));
            });
        }
        if !output.updates.is_empty() || timeout(PING_INTERVAL, ready.notified()).await.is_err() {
            return Ok(LeaderMessage { updates: output.updates });
        }
    }
}
