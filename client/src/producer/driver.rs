//! The task that carries out the sender's effects: one Produce stream per broker, lookups and timers.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{FutureExt, Stream, StreamExt, TryFutureExt, TryStreamExt};
use raftline_proto::batch::{Compression, ProducerStamp};
use raftline_proto::{Error, ErrorCode, Offset, ProducerId, v1};
use raftline_rpc::Channel;
use raftline_rpc::v1::direct_client::DirectClient;
use tokio::sync::mpsc;
use tokio_stream::StreamMap;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::Shared;
use super::sender::{Lookup, Transmit};
use super::transactional::Within;
use crate::cluster::Lane;
use crate::routes::Address;
use crate::task::sleep_until;

/// A request ends at this size, so that the broker starts on it while the next is on its way.
const REQUEST_BYTES: usize = 1 << 20;

pub(super) struct Driver {
    shared: Arc<Shared>,
    acks: v1::Acks,
    compression: Compression,
    within: Option<Within>,
    /// These hold only batches that the sender counts against its buffer, or has just given up on.
    requests: BTreeMap<Address, mpsc::UnboundedSender<Vec<Transmit>>>,
    /// Each ends with an error.
    responses: StreamMap<Address, BoxStream<'static, Result<v1::ProduceResponse, Error>>>,
}

impl Driver {
    pub fn new(
        shared: Arc<Shared>,
        acks: v1::Acks,
        compression: Compression,
        within: Option<Within>,
    ) -> Self {
        Self { shared, acks, compression, within, requests: BTreeMap::new(), responses: StreamMap::new() }
    }

    /// Runs until every handle is gone and every record has its outcome.
    pub async fn run(mut self) {
        let shared = self.shared.clone();
        let mut lookups = FuturesUnordered::new();
        loop {
            let effects = {
                let mut state = shared.lock();
                let effects = state.sender.poll(shared.clock.now().uptime);
                if state.dropped && state.sender.is_empty() {
                    return;
                }
                effects
            };
            shared.room.notify_waiters();
            effects.close.iter().for_each(|broker| self.close(broker));
            effects.send.into_iter().for_each(|(broker, batches)| self.send(&broker, batches));
            lookups.extend(effects.lookup.map(|lookup| self.look_up(lookup)));
            tokio::select! {
                Some((broker, response)) = self.responses.next() => {
                    self.on_response(&broker, response);
                    while let Some(Some((broker, response))) = self.responses.next().now_or_never() {
                        self.on_response(&broker, response);
                    }
                }
                Some(id) = lookups.next() => shared.lock().sender.on_lookup(id, shared.clock.now().uptime),
                () = shared.work.notified() => {}
                () = sleep_until(&shared.clock, effects.wake_at) => {}
            }
        }
    }

    fn look_up(&self, lookup: Lookup) -> BoxFuture<'static, Option<ProducerId>> {
        let shared = self.shared.clone();
        Box::pin(async move {
            let cluster = &shared.cluster;
            let failed = |error: &Error| {
                tracing::debug!("the producer cannot ask a broker: {error}");
                give_up_if_refused(&shared, error);
            };
            let routes = async {
                if lookup.topics.is_empty() { Ok(()) } else { cluster.refresh(&lookup.topics).await }
            };
            let id =
                async { if lookup.producer_id { cluster.producer_id().await.map(Some) } else { Ok(None) } };
            let (routes, id) = tokio::join!(routes, id);
            if let Err(error) = routes {
                failed(&error);
            }
            id.inspect_err(failed).ok().flatten()
        })
    }

    fn on_response(&mut self, broker: &Address, response: Result<v1::ProduceResponse, Error>) {
        match response {
            Ok(response) => {
                let mut state = self.shared.lock();
                let now = self.shared.clock.now().uptime;
                for v1::ProduceResult { tag, base_offset, error } in response.results {
                    let answer = error.map_or(Ok(Offset(base_offset)), |error| Err(error.into()));
                    state.sender.on_answer(tag, answer, now);
                }
            }
            Err(error) => {
                tracing::debug!("the produce stream to {broker} ended: {error}");
                self.close(broker);
                give_up_if_refused(&self.shared, &error);
                self.shared.lock().sender.on_stream_lost(
                    broker,
                    &error.message,
                    self.shared.clock.now().uptime,
                );
            }
        }
    }

    fn send(&mut self, broker: &Address, batches: Vec<Transmit>) {
        if !self.requests.contains_key(broker) {
            self.open(broker);
        }
        let mut batches = batches.into_iter().peekable();
        while batches.peek().is_some() {
            let (mut request, mut size) = (Vec::new(), 0);
            while let Some(batch) = batches.next_if(|_| size < REQUEST_BYTES) {
                size += batch.size;
                request.push(batch);
            }
            // If the stream has ended, its responses say so, and the batches are sent again.
            let _ = self.requests[broker].send(request);
        }
    }

    fn open(&mut self, broker: &Address) {
        let (acks, compression, within) = (self.acks, self.compression, self.within.clone());
        let (requests, queued) = mpsc::unbounded_channel();
        let outgoing = UnboundedReceiverStream::new(queued)
            .then(move |batches| encode(batches, acks, compression, within.clone()));
        let outgoing = tokio_stream::StreamExt::map_while(outgoing, |request| request);
        let opened = produce(self.shared.cluster.direct(broker, Lane::Produce), outgoing);
        let ended = async { Err(Error::new(ErrorCode::Unavailable, "the broker closed the stream")) };
        self.requests.insert(broker.clone(), requests);
        self.responses.insert(broker.clone(), opened.try_flatten_stream().chain(stream::once(ended)).boxed());
    }

    fn close(&mut self, broker: &Address) {
        self.requests.remove(broker);
        self.responses.remove(broker);
    }
}

/// The runtime drops its tasks when it shuts down, and nobody may be left waiting then.
impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.lock().sender.abort(&crate::Error::closed(), self.shared.clock.now().uptime);
        self.shared.room.notify_waiters();
    }
}

/// Retrying would only hide the cause until the records time out.
fn give_up_if_refused(shared: &Shared, error: &Error) {
    if error.is_about_access() && error.code != ErrorCode::TlsFailed {
        shared.lock().sender.fail_all(&crate::Error::from_wire(error.clone()), shared.clock.now().uptime);
        shared.room.notify_waiters();
    }
}

async fn produce(
    broker: Result<DirectClient<Channel>, Error>,
    requests: impl Stream<Item = v1::ProduceRequest> + Send + 'static,
) -> Result<impl Stream<Item = Result<v1::ProduceResponse, Error>>, Error> {
    Ok(broker?.produce(requests).await?.into_inner().err_into())
}

/// Returns `None` if the runtime is shutting down.
async fn encode(
    batches: Vec<Transmit>,
    acks: v1::Acks,
    compression: Compression,
    within: Option<Within>,
) -> Option<v1::ProduceRequest> {
    let encode = move || {
        // A transaction stops at its first failure, so no queue ever leaves the epoch that it starts in.
        let stamp = |own: ProducerStamp| ProducerStamp {
            epoch: within.as_ref().map_or(own.epoch, |within| within.writer.epoch),
            ..own
        };
        let batches = batches.into_iter().map(|batch| v1::ProduceBatch {
            tag: batch.tag,
            topic_id: batch.partition.topic.to_bytes(),
            partition: batch.partition.index,
            batch: batch.payload.encode(stamp(batch.stamp), compression, within.is_some()),
        });
        let batches = batches.collect();
        v1::ProduceRequest {
            acks: acks.into(),
            batches,
            transactional_id: within.map(|within| within.name).unwrap_or_default(),
        }
    };
    match compression {
        Compression::None => Some(encode()),
        _ => tokio::task::spawn_blocking(encode).await.ok(),
    }
}
