//! Gets batches to their leaders, in order. One that carries a producer id is stored once.

use std::collections::BTreeMap;

use bytes::Bytes;
use raftline_proto::limits::MAX_BATCHES_IN_FLIGHT;
use raftline_proto::{Error, ErrorCode, PartitionId, v1};
use raftline_rpc::v1::direct_client::DirectClient;
use raftline_rpc::{Channel, with_limits};

use crate::peers::{PATIENCE, Peers, leader};

/// What one message to a leader holds, besides its last batch.
const MESSAGE_BYTES: usize = 4 << 20;

pub type Outgoing = (PartitionId, Bytes);

/// Gives the offset of each batch. A partition's batches after one that failed fail with it.
pub async fn deliver(peers: &Peers, batches: Vec<Outgoing>) -> Result<Vec<Result<u64, Error>>, Error> {
    // A partition gets no more batches at a time than it would recognise if they came again.
    let (mut counts, mut waves) =
        (BTreeMap::<PartitionId, usize>::new(), BTreeMap::<usize, Vec<usize>>::new());
    for (index, (id, _)) in batches.iter().enumerate() {
        let count = counts.entry(*id).or_default();
        waves.entry(*count / MAX_BATCHES_IN_FLIGHT).or_default().push(index);
        *count += 1;
    }
    let (mut results, mut failures) = (BTreeMap::new(), BTreeMap::<PartitionId, Error>::new());
    for mut wave in waves.into_values() {
        wave.retain(|&index| !failures.contains_key(&batches[index].0));
        let items: Vec<_> = wave.iter().map(|&index| batches[index].clone()).collect();
        let sent = peers.scatter(&items, PATIENCE, |image, (id, _)| leader(image, *id), send);
        for (index, result) in wave.into_iter().zip(sent.await?) {
            if let Err(error) = &result {
                failures.entry(batches[index].0).or_insert_with(|| error.clone());
            }
            results.insert(index, result);
        }
    }
    let result = |(index, (id, _)): (_, &Outgoing)| {
        results.remove(&index).unwrap_or_else(|| Err(failures[id].clone()))
    };
    Ok(batches.iter().enumerate().map(result).collect())
}

async fn send(channel: Channel, batches: Vec<Outgoing>) -> Result<Vec<Result<u64, Error>>, Error> {
    let (mut requests, mut size) = (Vec::<v1::ProduceRequest>::new(), 0);
    for (tag, (id, batch)) in (0..).zip(batches.iter().cloned()) {
        if requests.is_empty() || size > MESSAGE_BYTES {
            requests.push(v1::ProduceRequest::default());
            size = 0;
        }
        size += batch.len();
        let batch = v1::ProduceBatch { tag, topic_id: id.topic.to_bytes(), partition: id.index, batch };
        requests.last_mut().expect("one was pushed").batches.push(batch);
    }
    let mut leader = with_limits!(DirectClient::new(channel));
    let mut responses = leader.produce(futures::stream::iter(requests)).await?.into_inner();
    let mut answers = BTreeMap::new();
    while let Some(response) = responses.message().await? {
        answers.extend(response.results.into_iter().map(|result| (result.tag, result)));
    }
    let mut causes = BTreeMap::<PartitionId, Error>::new();
    let results = (0..).zip(batches).map(|(tag, (id, _))| {
        let error = match answers.remove(&tag) {
            Some(v1::ProduceResult { error: None, base_offset, .. }) => return Ok(base_offset),
            Some(v1::ProduceResult { error: Some(error), .. }) => error.into(),
            None => Error::new(ErrorCode::Unavailable, "the leader did not answer"),
        };
        // What follows a refused batch is out of order only because of it, and is retried with it.
        Err(causes.entry(id).or_insert(error).clone())
    });
    Ok(results.collect())
}
