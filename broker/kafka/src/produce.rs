//! Produce.
//!
//! A Produce request is read by hand. It is the one that may be large, so it is read once and
//! nothing is reserved for it; and the `kafka-protocol` crate lacks the versions below 3.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceResponse;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::protocol::StrBytes;
use raftline_metadata::access::Operation;
use raftline_proto::batch::Header;
use raftline_proto::limits::MAX_PARTITIONS_PER_REQUEST;
use raftline_proto::{Error, ErrorCode, Offset, PartitionId, ProducerId, SegmentedBuf};
use raftline_replication::{Acks, faulty_records};
use raftline_server::Flow;
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::errors::{self, Refusal, bad_request};
use super::reply::{Reply, Respond};
use super::{Client, TopicRef, endpoint, find_partition, leader_hint, millis, node_id, throttle_ms};
use raftline_broker::Claim;
use raftline_broker::produce::{Incoming, Outcomes};
use raftline_broker::{Node, blocking};

/// The most records of one batch that an answer names as its cause (KIP-467).
const MAX_RECORD_ERRORS: usize = 100;

/// One partition of a request, and what has become of it.
struct Slot {
    /// The position of its topic in the request.
    topic: usize,
    index: i32,
    /// The partition, and whether it stamps records with the time of their append.
    target: Option<(PartitionId, bool)>,
    producer: Option<ProducerId>,
    result: Result<Offset, Refusal>,
    /// The records for which its batch was refused.
    faults: Vec<(u32, String)>,
}

/// Appends the request's batches. The returned future waits for them, and gives the response.
pub async fn start(
    client: &Client,
    body: Bytes,
    reply: Reply,
) -> Result<impl Future<Output = Result<Option<SegmentedBuf>, Error>> + use<>, Error> {
    let request = Request::parse(body, reply.version)?;
    let acks = match request.acks {
        0 => Ok(Acks::None),
        1 => Ok(Acks::Leader),
        -1 => Ok(Acks::All),
        _ => Err(ResponseError::InvalidRequiredAcks),
    };
    let (mut topics, mut slots, mut batches, mut sent) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (topic, partitions) in request.topics {
        let found = acks.and_then(|_| client.find(Operation::Write, &topic));
        for (index, batch) in partitions {
            let partition = find_partition(found, index, -1).map(|(id, _)| id);
            let producer = Header::parse(&batch).ok().and_then(|header| Some(header.producer?.id));
            sent.push(batch.clone());
            if let Ok(partition) = partition {
                batches.push(Incoming { tag: slots.len() as u64, partition, batch });
            }
            let target =
                partition.ok().map(|id| (id, found.is_ok_and(|topic| topic.settings.log_append_time)));
            let result = Err(partition.err().unwrap_or(ResponseError::RequestTimedOut).into());
            slots.push(Slot { topic: topics.len(), index, target, producer, result, faults: Vec::new() });
        }
        topics.push(topic);
    }

    let (node, listener, caller) = (client.node.clone(), client.listener.clone(), client.caller.clone());
    let outcomes = Outcomes::default();
    let claim = request.transactional_id.map(|name| Claim { name, joins: reply.version >= 12 });
    let append_time = node
        .writes
        .produce(client.rights.clone(), batches, acks.unwrap_or(Acks::None), claim.as_ref(), &outcomes)
        .await;
    // A batch that is not valid has its outcome by now.
    for (tag, result) in outcomes.take() {
        let slot = &mut slots[tag as usize];
        if let (Err(Error { code: ErrorCode::InvalidRecord | ErrorCode::InvalidTimestamp, .. }), 8..) =
            (&result, reply.version)
            && let Some(topic) = slot.target.and_then(|(id, _)| client.image.topic(id.topic))
        {
            let (settings, batch) = (topic.settings.clone(), sent[tag as usize].clone());
            slot.faults =
                blocking(move || faulty_records(&settings, &batch, append_time, MAX_RECORD_ERRORS)).await;
        }
        slot.result = result.map_err(refusal);
    }
    let deadline = Instant::now() + millis(request.timeout_ms);
    Ok(async move {
        // Kafka's timeout is for the followers alone.
        if acks == Ok(Acks::All) {
            _ = timeout_at(deadline, outcomes.wait_for_all()).await
        } else {
            outcomes.wait_for_all().await
        }
        for (tag, result) in outcomes.take() {
            slots[tag as usize].result = result.map_err(refusal);
        }
        if acks == Ok(Acks::None) {
            // With no response, only a closed connection makes the producer look for a new leader.
            let failed = slots.iter().find_map(|slot| slot.result.as_ref().err());
            return failed.map_or(Ok(None), |refusal| Err(unanswered(refusal)));
        }
        let response = respond(&node, listener, &topics, &slots, append_time, reply.version)?
            .with_throttle_time_ms(throttle_ms(caller.charge(Flow::In, 0)));
        if reply.version >= 3 { response.respond(reply) } else { encode_early(reply, &response) }.map(Some)
    })
}

/// Producers know a transaction's troubles here only by the codes that Produce has always had.
fn refusal(error: Error) -> Refusal {
    match error.code {
        ErrorCode::TransactionBusy => Refusal::new(ResponseError::NotEnoughReplicas, error.message),
        ErrorCode::ProducerFenced => Refusal::new(ResponseError::InvalidProducerEpoch, error.message),
        // As for a mirror's copy. librdkafka shows only the code.
        ErrorCode::Refused => Refusal::new(ResponseError::PolicyViolation, error.message),
        _ => error.into(),
    }
}

fn unanswered(refusal: &Refusal) -> Error {
    let code = if refusal.code.is_retriable() { ErrorCode::Unavailable } else { ErrorCode::InvalidRequest };
    let cause = refusal.message.as_ref().map_or_else(|| refusal.code.to_string(), StrBytes::to_string);
    Error::new(code, format!("a batch with acks=0 was refused: {cause}"))
}

fn respond(
    node: &Node,
    listener: Option<Arc<str>>,
    topics: &[TopicRef],
    slots: &[Slot],
    append_time: i64,
    version: i16,
) -> Result<ProduceResponse, Error> {
    let image = node.metadata.image()?;
    // A retry is answered with the time of its original.
    let written: Vec<_> = slots
        .iter()
        .filter_map(|slot| Some((*slot.result.as_ref().ok()?, slot.target?, slot.producer)))
        .collect();
    let found = node.partitions.inspect(
        &written,
        |(_, (id, _), _)| *id,
        |&(offset, (_, stamps_time), producer), log| {
            let time =
                || producer.and_then(|producer| log.append_time(producer, offset)).unwrap_or(append_time);
            (offset, log.start(), stamps_time.then(time))
        },
    );
    let mut found = found.into_iter();
    let stored: Vec<_> = slots
        .iter()
        .map(|slot| (slot.result.is_ok() && slot.target.is_some()).then(|| found.next())?)
        .collect();
    let mut response = ProduceResponse::default();
    response.responses.extend(topics.iter().map(|topic| {
        let (name, id) = topic.fields();
        TopicProduceResponse::default().with_name(name).with_topic_id(id)
    }));
    let mut leaders = BTreeMap::new();
    for (slot, stored) in slots.iter().zip(stored) {
        let mut partition = PartitionProduceResponse::default().with_index(slot.index).with_base_offset(-1);
        (partition.error_code, partition.error_message) = errors::fields(&slot.result);
        partition.record_errors.extend(slot.faults.iter().map(|(index, why)| {
            BatchIndexAndErrorMessage::default()
                .with_batch_index(*index as i32)
                .with_batch_index_error_message(Some(super::text(why)))
        }));
        if let Some((offset, start, append_time)) = stored {
            partition.base_offset = offset.0 as i64;
            partition.log_start_offset = start.0 as i64;
            partition.log_append_time_ms = append_time.unwrap_or(-1);
        } else if version >= 10
            && let Some((leader, epoch)) =
                leader_hint(&image, &topics[slot.topic], slot.index, partition.error_code)
        {
            partition.current_leader =
                LeaderIdAndEpoch::default().with_leader_id(node_id(leader.id)).with_leader_epoch(epoch);
            leaders.insert(leader.id, leader);
        }
        response.responses[slot.topic].partition_responses.push(partition);
    }
    response.node_endpoints.extend(
        leaders.values().filter_map(|leader| endpoint(leader, listener.as_deref())).map(|at| {
            NodeEndpoint::default()
                .with_node_id(at.id)
                .with_host(at.host)
                .with_port(at.port)
                .with_rack(at.rack)
        }),
    );
    Ok(response)
}

/// Versions 0 to 2.
fn encode_early(reply: Reply, response: &ProduceResponse) -> Result<SegmentedBuf, Error> {
    let frame = reply.frame(0, |out| {
        out.put_i32(response.responses.len() as i32);
        for topic in &response.responses {
            out.put_i16(topic.name.len() as i16);
            out.put_slice(topic.name.as_bytes());
            out.put_i32(topic.partition_responses.len() as i32);
            for partition in &topic.partition_responses {
                out.put_i32(partition.index);
                out.put_i16(partition.error_code);
                out.put_i64(partition.base_offset);
                if reply.version >= 2 {
                    out.put_i64(partition.log_append_time_ms);
                }
            }
        }
        if reply.version >= 1 {
            out.put_i32(response.throttle_time_ms);
        }
        Ok(())
    });
    frame.map(SegmentedBuf::from)
}

pub struct Request {
    transactional_id: Option<String>,
    acks: i16,
    timeout_ms: i32,
    topics: Vec<(TopicRef, Vec<(i32, Bytes)>)>,
}

impl Request {
    pub fn parse(bytes: Bytes, version: i16) -> Result<Request, Error> {
        Reader { bytes, version, items: 0 }.request().ok_or_else(|| {
            bad_request(format!(
                "it is malformed, or names more than {MAX_PARTITIONS_PER_REQUEST} partitions"
            ))
        })
    }
}

/// Each method gives `None` if the request is malformed.
struct Reader {
    bytes: Bytes,
    version: i16,
    items: usize,
}

impl Reader {
    fn request(&mut self) -> Option<Request> {
        let name = if self.version >= 3 { self.string()? } else { Bytes::new() };
        let transactional_id =
            Some(str::from_utf8(&name).ok()?).filter(|name| !name.is_empty()).map(str::to_owned);
        let (acks, timeout_ms) = (self.bytes.try_get_i16().ok()?, self.bytes.try_get_i32().ok()?);
        let topics = self.structs(|reader| {
            let topic = match reader.version {
                13.. => TopicRef::Id(Uuid::from_u128(reader.bytes.try_get_u128().ok()?)),
                // A copy, so that the batches beside it are freed before the response is sent.
                _ => TopicRef::Name(super::text(str::from_utf8(&reader.string()?).ok()?).into()),
            };
            let partitions = reader.structs(|reader| {
                let (index, length) = (reader.bytes.try_get_i32().ok()?, reader.length()?);
                Some((index, reader.take(length)?))
            });
            Some((topic, partitions?))
        })?;
        Some(Request { transactional_id, acks, timeout_ms, topics })
    }

    fn is_flexible(&self) -> bool {
        self.version >= 9
    }

    fn structs<T>(&mut self, read: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let count = self.length()?;
        self.items = Some(self.items + count).filter(|&items| items <= 2 * MAX_PARTITIONS_PER_REQUEST)?;
        let mut items = Vec::new();
        for _ in 0..count {
            items.push(read(self)?);
            for _ in 0..if self.is_flexible() { self.varint()? } else { 0 } {
                let (_tag, size) = (self.varint()?, self.varint()?);
                self.take(size)?;
            }
        }
        Some(items)
    }

    /// Null counts as empty, here and in `length`.
    fn string(&mut self) -> Option<Bytes> {
        let length =
            if self.is_flexible() { self.length()? } else { self.bytes.try_get_i16().ok()?.max(0) as usize };
        self.take(length)
    }

    fn length(&mut self) -> Option<usize> {
        Some(if self.is_flexible() {
            self.varint()?.saturating_sub(1)
        } else {
            self.bytes.try_get_i32().ok()?.max(0) as usize
        })
    }

    fn varint(&mut self) -> Option<usize> {
        Some(u32::try_from(prost::encoding::decode_varint(&mut self.bytes).ok()?).ok()? as usize)
    }

    fn take(&mut self, length: usize) -> Option<Bytes> {
        (length <= self.bytes.len()).then(|| self.bytes.split_to(length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &[u8] = b"\xff\xff\xff\xff\0\0\0\x05\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x02\0\0\0\x03abc";
    /// With a tagged field that nobody knows after the partition.
    const FLEXIBLE: &[u8] = b"\0\xff\xff\0\0\0\x05\x02\x02t\x02\0\0\0\x02\x04abc\x01\x09\x01x\0";

    fn read(bytes: &'static [u8], version: i16) -> Option<Request> {
        Request::parse(Bytes::from_static(bytes), version).ok()
    }

    #[test]
    fn every_layout_gives_the_same_request_and_every_cut_is_refused() {
        for (bytes, version) in [(&PLAIN[2..], 0), (PLAIN, 7), (FLEXIBLE, 9)] {
            let request = read(bytes, version).unwrap();
            assert_eq!((request.acks, request.timeout_ms), (-1, 5));
            assert_eq!(request.topics, [(TopicRef::Name(crate::text("t").into()), vec![(2, "abc".into())])]);
            assert!((0..bytes.len()).all(|length| read(&bytes[..length], version).is_none()));
        }
    }
}
