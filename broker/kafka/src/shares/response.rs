//! The responses to ShareFetch and ShareAcknowledge. As in Fetch, the batches are not copied into the frame.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ShareAcknowledgeResponse, ShareFetchResponse, share_acknowledge_response as acknowledge,
    share_fetch_response as fetch,
};
use kafka_protocol::protocol::{Encodable, StrBytes};
use prost::encoding::encoded_len_varint;
use raftline_broker::queues::Delivered;
use raftline_metadata::Image;
use raftline_proto::batch::Batch;
use raftline_proto::{BrokerId, Error, PartitionId, SegmentedBuf};
use raftline_server::Flow;
use uuid::Uuid;

use crate::errors::{Refusal, fields};
use crate::fetch_response::splice;
use crate::reply::{Reply, Respond, unencodable};
use crate::{Client, Endpoint, node_id, throttle_ms};

pub struct Answers {
    pub lock: Duration,
    pub partitions: BTreeMap<PartitionId, Answer>,
}

#[derive(Default)]
pub struct Answer {
    pub acknowledged: Option<Result<(), Refusal>>,
    pub delivered: Option<Result<Delivered, Refusal>>,
}

impl Answer {
    pub fn has_records(&self) -> bool {
        matches!(self.delivered, Some(Ok(_)))
    }
}

fn error_fields<T>(result: &Option<Result<T, Refusal>>) -> (i16, Option<StrBytes>) {
    result.as_ref().map_or((0, None), fields)
}

/// The leaders that a response names, for a client that has asked the wrong broker (KIP-951).
struct Hints<'a> {
    client: &'a Client,
    /// As of the end of the request, which may have waited.
    image: Arc<Image>,
    endpoints: BTreeMap<BrokerId, Endpoint>,
}

impl<'a> Hints<'a> {
    fn new(client: &'a Client) -> Result<Self, Error> {
        Ok(Self { client, image: client.node.metadata.image()?, endpoints: BTreeMap::new() })
    }

    /// The leader's id and epoch, or -1 for both. This broker never names itself, or franz-go would not back off.
    fn leader(&mut self, id: PartitionId, codes: &[i16]) -> (i32, i32) {
        let mut find = || {
            let (_, partition) = self.image.partition(id)?;
            let leader = partition.leader.filter(|leader| *leader != self.client.node.config.id)?;
            self.endpoints.insert(leader, self.client.endpoint(self.image.broker(leader)?)?);
            Some((node_id(leader).0, partition.leader_epoch.0 as i32))
        };
        codes
            .contains(&ResponseError::NotLeaderOrFollower.code())
            .then(&mut find)
            .flatten()
            .unwrap_or((-1, -1))
    }
}

/// The two responses have the same outline, in types of their own. `$partition` makes the data of one partition.
macro_rules! response {
    ($client:expr, $answers:expr, $response:ty, $topic:ty, $endpoint:ty, $partition:expr) => {{
        let (code, message) = fields(&$answers);
        let mut response = <$response>::default().with_error_code(code).with_error_message(message);
        if let Ok(Answers { lock, partitions }) = $answers {
            response.acquisition_lock_timeout_ms = lock.as_millis().try_into().unwrap_or(i32::MAX);
            let mut hints = Hints::new($client)?;
            for (id, answer) in partitions {
                let topic_id = Uuid::from_bytes(id.topic.0);
                if response.responses.last().is_none_or(|topic| topic.topic_id != topic_id) {
                    response.responses.push(<$topic>::default().with_topic_id(topic_id));
                }
                let topic = response.responses.last_mut().expect("the partition's topic is the last");
                topic.partitions.push($partition(id, answer, &mut hints));
            }
            response.node_endpoints.extend(hints.endpoints.into_values().map(|at| {
                <$endpoint>::default()
                    .with_node_id(at.id)
                    .with_host(at.host)
                    .with_port(at.port)
                    .with_rack(at.rack)
            }));
        }
        response
    }};
}

pub fn to_acknowledge(
    client: &Client,
    answers: Result<Answers, Refusal>,
) -> Result<ShareAcknowledgeResponse, Error> {
    use acknowledge::*;
    let partition = |id: PartitionId, answer: Answer, hints: &mut Hints| {
        let (code, message) = error_fields(&answer.acknowledged);
        let (leader, epoch) = hints.leader(id, &[code]);
        PartitionData::default()
            .with_partition_index(id.index as i32)
            .with_error_code(code)
            .with_error_message(message)
            .with_current_leader(LeaderIdAndEpoch::default().with_leader_id(leader).with_leader_epoch(epoch))
    };
    Ok(response!(
        client,
        answers,
        ShareAcknowledgeResponse,
        ShareAcknowledgeTopicResponse,
        NodeEndpoint,
        partition
    ))
}

pub fn to_fetch(client: &Client, answers: Result<Answers, Refusal>) -> Result<ShareFetched, Error> {
    use fetch::*;
    let mut all_batches = Vec::new();
    let mut partition = |id: PartitionId, answer: Answer, hints: &mut Hints| {
        let ((code, message), (ack_code, ack_message)) =
            (error_fields(&answer.delivered), error_fields(&answer.acknowledged));
        let (leader, epoch) = hints.leader(id, &[code, ack_code]);
        let (batches, acquired) =
            answer.delivered.and_then(Result::ok).map(|it| (it.batches, it.acquired)).unwrap_or_default();
        all_batches.push(batches);
        let acquired = acquired.into_iter().map(|run| {
            AcquiredRecords::default()
                .with_first_offset(run.offsets.start as i64)
                .with_last_offset(run.offsets.end as i64 - 1)
                .with_delivery_count(run.deliveries.try_into().unwrap_or(i16::MAX))
        });
        PartitionData::default()
            .with_partition_index(id.index as i32)
            .with_error_code(code)
            .with_error_message(message)
            .with_acknowledge_error_code(ack_code)
            .with_acknowledge_error_message(ack_message)
            .with_current_leader(LeaderIdAndEpoch::default().with_leader_id(leader).with_leader_epoch(epoch))
            .with_acquired_records(acquired.collect())
    };
    let response =
        response!(client, answers, ShareFetchResponse, ShareFetchableTopicResponse, NodeEndpoint, partition);
    let throttle = throttle_ms(client.caller.charge(Flow::Out, 0));
    Ok(ShareFetched { response: response.with_throttle_time_ms(throttle), batches: all_batches })
}

pub struct ShareFetched {
    /// Every partition has empty records, and nothing has a tagged field.
    response: ShareFetchResponse,
    /// For each of its partitions, in order.
    batches: Vec<Vec<Batch>>,
}

impl Respond for ShareFetched {
    fn respond(self, reply: Reply) -> Result<SegmentedBuf, Error> {
        /// The length of empty records, and the count of no tagged fields.
        const EMPTY: usize = 1;
        fn size(one: &impl Encodable, version: i16) -> Result<usize, Error> {
            one.compute_size(version).map_err(unencodable)
        }
        fn array_size(all: &[impl Encodable], version: i16) -> Result<usize, Error> {
            let items = all.iter().map(|one| size(one, version)).sum::<Result<usize, _>>()?;
            Ok(encoded_len_varint(all.len() as u64 + 1) + items)
        }
        let (ShareFetched { response, batches }, version) = (self, reply.version);
        let frame = reply
            .frame(size(&response, version)?, |out| response.encode(out, version).map_err(unencodable))?;

        // From the end backwards. In a partition, only the acquired ranges follow the records.
        let mut places = Vec::with_capacity(batches.len());
        let mut topic_end = frame.len() - EMPTY - array_size(&response.node_endpoints, version)?;
        for topic in response.responses.iter().rev() {
            let mut end = topic_end - EMPTY;
            for partition in topic.partitions.iter().rev() {
                places.push(end - EMPTY - array_size(&partition.acquired_records, version)? - EMPTY);
                end -= size(partition, version)?;
            }
            topic_end -= size(topic, version)?;
        }
        places.reverse();
        splice(frame, places, batches, true)
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use kafka_protocol::messages::ApiKey;

    use super::*;
    use crate::fetch_response::tests::batch;
    use crate::text;

    #[test]
    fn every_version_is_what_the_crate_would_encode() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (version, topics) in [1, 2].into_iter().flat_map(|version| [0, 1, 3, 130].map(|it| (version, it)))
        {
            let mut bare = ShareFetchResponse::default();
            bare.node_endpoints.resize(topics % 3, fetch::NodeEndpoint::default().with_host(text("host")));
            let (mut whole, mut all_batches) = (bare.clone(), Vec::new());
            for _ in 0..topics {
                let [mut without, mut with] = <[fetch::ShareFetchableTopicResponse; 2]>::default();
                for _ in 0..rng.usize(..4) {
                    let sizes = (0..rng.usize(..3)).map(|_| [1, 200, 20_000][rng.usize(..3)]);
                    let batches = Vec::from_iter(sizes.map(batch));
                    let data = fetch::PartitionData::default()
                        .with_acknowledge_error_message(rng.bool().then(|| text("why")))
                        .with_acquired_records(vec![Default::default(); [0, 1, 200][rng.usize(..3)]]);
                    let records = Bytes::from_iter(batches.iter().flat_map(|one| one.bytes().to_vec()));
                    with.partitions.push(data.clone().with_records(Some(records)));
                    without.partitions.push(data);
                    all_batches.push(batches);
                }
                bare.responses.push(without);
                whole.responses.push(with);
            }
            let reply = Reply { key: ApiKey::ShareFetch, version, correlation: 9 };
            let bytes = |frame: SegmentedBuf| frame.into_pieces().collect::<Vec<_>>().concat();
            let spliced = ShareFetched { response: bare, batches: all_batches }.respond(reply).unwrap();
            assert!(bytes(spliced) == bytes(whole.respond(reply).unwrap()));
        }
    }
}
