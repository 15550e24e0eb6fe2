//! Carries a leader's end of a replication stream.

use std::sync::Arc;
use std::time::Duration;

use futures::Stream;
use raftline_proto::internal::{FollowerMessage, LeaderMessage};
use raftline_proto::{BrokerEpoch, BrokerId, Error, ErrorCode};
use raftline_replication::{LeaderReceiver, LeaderSender, LeaderStreamId};
use tokio::time::timeout;
use tonic::{Status, Streaming};

use crate::blocking::start_blocking;
use crate::metadata::Metadata;
use crate::metrics::Metrics;
use crate::replicas::{SharedReplicas, StreamWake};

/// Each end of a quiet stream sends an empty message this often.
pub(super) const PING_INTERVAL: Duration = Duration::from_secs(1);
/// A stream that is silent for this long is given up. TCP would take minutes to notice.
pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(5);

/// Closes the leader stream when either half of the stream ends.
#[derive(Clone)]
struct Open {
    replicas: Arc<SharedReplicas>,
    stream: LeaderStreamId,
    wake: Arc<StreamWake>,
}

impl Drop for Open {
    fn drop(&mut self) {
        for shard in self.replicas.all_shards() {
            self.replicas.with_shard(shard, |shard, _| shard.replicas.close_leader_stream(self.stream));
            self.replicas.read_shard(shard, |shard| shard.leader_streams.remove(&self.stream));
        }
    }
}

pub struct LeaderStreams {
    replicas: Arc<SharedReplicas>,
    metadata: Arc<Metadata>,
    metrics: Arc<Metrics>,
}

impl LeaderStreams {
    pub(crate) fn new(
        replicas: &Arc<SharedReplicas>,
        metadata: &Arc<Metadata>,
        metrics: &Arc<Metrics>,
    ) -> Self {
        Self { replicas: replicas.clone(), metadata: metadata.clone(), metrics: metrics.clone() }
    }

    pub async fn serve(
        &self,
        mut inbound: Streaming<FollowerMessage>,
    ) -> Result<impl Stream<Item = Result<LeaderMessage, Status>> + use<>, Error> {
        let no_hello = || Error::new(ErrorCode::InvalidRequest, "a replication stream starts with a hello");
        let first = timeout(SILENCE_LIMIT, inbound.message()).await.map_err(|_| no_hello())??;
        let hello = first.and_then(|message| message.hello).ok_or_else(no_hello)?;
        let caller = hello.follower.as_ref().ok_or_else(no_hello)?;
        self.metadata.check_callee(&caller.cluster_id, BrokerId(hello.leader_id))?;

        let (follower, epoch) = (BrokerId(caller.broker_id), BrokerEpoch(caller.broker_epoch));
        let (sender, receiver) = LeaderSender::open(&mut &*self.replicas, follower, epoch, &hello)?;
        let open = Open { replicas: self.replicas.clone(), stream: sender.id(), wake: Arc::default() };
        for shard in self.replicas.all_shards() {
            self.replicas
                .read_shard(shard, |shard| shard.leader_streams.insert(open.stream, open.wake.clone()));
        }
        let stage =
            |half| self.metrics.serial_time.stage(format!("{half}-follower-{follower}-{}", hello.index));
        let (receiving, sending, other_half) = (stage("from"), stage("to"), open.clone());
        tokio::spawn(async move { receiving.time_polls(receive(other_half, receiver, inbound)).await });
        Ok(futures::stream::try_unfold((open, sender, sending), |(open, mut sender, stage)| async move {
            Ok(Some((stage.time_polls(next_message(&open, &mut sender)).await?, (open, sender, stage))))
        }))
    }
}

async fn receive(open: Open, receiver: LeaderReceiver, mut inbound: Streaming<FollowerMessage>) {
    while let Ok(Ok(Some(message))) = timeout(SILENCE_LIMIT, inbound.message()).await
        && let Ok(has_credit) = receiver.receive(&mut &*open.replicas, message, open.replicas.now())
    {
        if has_credit {
            open.wake.woken.notify_one();
        }
    }
}

async fn next_message(open: &Open, sender: &mut LeaderSender) -> Result<LeaderMessage, Error> {
    loop {
        let output = sender.poll(&mut &*open.replicas, open.wake.take_shards())?;
        for read in output.reads {
            let replicas = open.replicas.clone();
            start_blocking(move || {
                let done = read.run();
                replicas.with(done.partition(), |replicas, now| replicas.on_leader_read(done, now));
            });
        }
        if !output.updates.is_empty() || timeout(PING_INTERVAL, open.wake.woken.notified()).await.is_err() {
            return Ok(LeaderMessage { updates: output.updates });
        }
    }
}
