//! The task that carries out the fetcher's effects: long polls, offset lookups and route refreshes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use raftline_proto::batch::Batch;
use raftline_proto::{Error, ErrorCode, PartitionId, v1};
use raftline_rpc::receive;
use tokio::time::timeout;
use tokio_stream::StreamMap;

use super::Shared;
use super::fetcher::{Answer, Call, Fetched, Request};
use crate::cluster::Lane;
use crate::offsets;
use crate::routes::Address;
use crate::task::sleep_until;

/// How long a broker holds a poll that finds no records.
const LONG_POLL: Duration = Duration::from_secs(5);

/// A leader that is replaced is left at once. This is for one that stays the leader, and silent.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

const MAX_FETCH_BYTES: usize = 16 << 20;

/// A partition may have an even share of a response, or this much if that is more.
const PARTITION_BYTES: usize = 256 << 10;

pub(super) struct Driver(pub Arc<Shared>);

impl Driver {
    /// Runs until the consumer aborts it.
    pub async fn run(self) {
        let shared = &*self.0;
        let mut calls = StreamMap::new();
        let mut refreshes = FuturesUnordered::new();
        loop {
            let effects = {
                let mut state = shared.lock();
                let effects = state.fetcher.poll(shared.clock.now().uptime);
                let cancelled: Vec<_> =
                    calls.keys().copied().filter(|id| !state.fetcher.awaits(*id)).collect();
                cancelled.iter().for_each(|id| _ = calls.remove(id));
                if state.waker.is_some() && state.fetcher.has_news() {
                    state.wake();
                }
                effects
            };
            for call in effects.calls {
                calls.insert(call.id, perform(shared, call).boxed().into_stream());
            }
            refreshes
                .extend(effects.refresh.map(|topics| async move { shared.cluster.refresh(&topics).await }));
            tokio::select! {
                Some((id, answer)) = calls.next() => {
                    shared.lock().fetcher.on_answer(id, answer, shared.clock.now().uptime);
                }
                Some(outcome) = refreshes.next() => {
                    if let Err(error) = outcome {
                        tracing::debug!("the consumer cannot refresh its routes: {error}");
                    }
                    shared.lock().fetcher.on_refreshed(shared.clock.now().uptime);
                }
                () = shared.work.notified() => {}
                () = sleep_until(&shared.clock, effects.wake_at) => {}
            }
        }
    }
}

/// The runtime drops its tasks when it shuts down, and nobody may be left waiting then.
impl Drop for Driver {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.closed = true;
        state.wake();
    }
}

async fn perform(shared: &Shared, Call { broker, request, .. }: Call) -> Answer {
    let cluster = &shared.cluster;
    let silent = || Error::new(ErrorCode::Unavailable, "no answer");
    match request {
        Request::Lookup(queries) => {
            let answers = timeout(
                CALL_TIMEOUT,
                offsets::ask(cluster, &broker, &queries, shared.config.read_uncommitted),
            )
            .await;
            let answers = answers.unwrap_or_else(|_| vec![Err(silent().context(&broker)); queries.len()]);
            Answer::Lookup(queries.into_iter().zip(answers).collect())
        }
        Request::Fetch { partitions, max_bytes } => {
            let answer = timeout(CALL_TIMEOUT, fetch(shared, &broker, &partitions, max_bytes)).await;
            Answer::Fetch(answer.unwrap_or_else(|_| Err(silent())).unwrap_or_else(|error| {
                let error = Some(error.context(&broker));
                let failed =
                    |&(partition, _): &_| Fetched { partition, batches: Vec::new(), error: error.clone() };
                partitions.iter().map(failed).collect()
            }))
        }
    }
}

async fn fetch(
    shared: &Shared,
    broker: &Address,
    partitions: &[(PartitionId, u64)],
    max_bytes: usize,
) -> Result<Vec<Fetched>, Error> {
    let max_bytes = max_bytes.min(MAX_FETCH_BYTES);
    let to_wire = |&(id, offset): &(PartitionId, u64)| v1::FetchPartition {
        topic_id: id.topic.to_bytes(),
        partition: id.index,
        offset,
    };
    let mut request = v1::FetchRequest {
        partitions: partitions.iter().map(to_wire).collect(),
        max_wait_ms: LONG_POLL.as_millis() as u32,
        max_bytes: max_bytes as u32,
        max_partition_bytes: (max_bytes / partitions.len()).max(PARTITION_BYTES) as u32,
        peek: false,
        read_uncommitted: shared.config.read_uncommitted,
        rack: shared.cluster.rack.clone().unwrap_or_default(),
    };
    let mut leader = shared.cluster.direct(broker, Lane::Fetch)?;
    let mut allowed = None;
    if let Some(allowance) = &shared.config.allowance {
        // It holds no allowance while it waits for records.
        leader.fetch(v1::FetchRequest { peek: true, ..request.clone() }).await?;
        (allowed, request.max_wait_ms) = (Some(allowance.take(max_bytes).await), 0);
    }
    let mut partitions = receive::reply(request, |request| leader.fetch(request)).await?.partitions;
    if let Some(allowed) = allowed {
        for batch in partitions.iter_mut().flat_map(|partition| &mut partition.batches) {
            *batch = Bytes::from_owner(Counted { bytes: std::mem::take(batch), _allowed: allowed.clone() });
        }
    }
    partitions.into_iter().map(verify).collect()
}

struct Counted {
    bytes: Bytes,
    _allowed: Arc<dyn Send + Sync>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Keeps the batches up to the first that fails its checksum.
fn verify(answer: v1::FetchedPartition) -> Result<Fetched, Error> {
    let partition = PartitionId::from_wire(&answer.topic_id, answer.partition)?;
    let mut fetched = Fetched { partition, batches: Vec::new(), error: answer.error.map(Error::from) };
    for mut bytes in answer.batches {
        match Batch::split_from(&mut bytes) {
            Ok(batch) => fetched.batches.push(batch),
            Err(error) => return Ok(Fetched { error: Some(error.into()), ..fetched }),
        }
    }
    Ok(fetched)
}
