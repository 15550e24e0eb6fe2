//! ShareFetch and ShareAcknowledge. Both acknowledge records in a session, and the first then takes more.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    GroupId, ShareAcknowledgeRequest, ShareAcknowledgeResponse, ShareFetchRequest,
};
use kafka_protocol::protocol::StrBytes;
use raftline_broker::queues::{Exchanged, Wish};
use raftline_coordinator::group::limits::check_name;
use raftline_coordinator::queue::Ack;
use raftline_metadata::access::{Operation, Resource};
use raftline_metadata::{Feature, Image};
use raftline_proto::limits::MAX_PARTITIONS_PER_REQUEST;
use raftline_proto::{Error, ErrorCode, PartitionId, TopicId};
use tokio::time::sleep;
use uuid::Uuid;

use super::acks::{AckBatch, translate};
use super::response::{self, Answer, Answers, ShareFetched};
use super::sessions::{self, Member, OPENING_EPOCH, Step, Turn};
use super::{check_member_id, codes};
use crate::errors::{Refusal, bad_request, check_count};
use crate::{Client, millis};

/// Java's consumer fetches again at once after an error. So an answer that has nothing else waits this long.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const BATCH_OPTIMIZED: i8 = 0;
const RECORD_LIMIT: i8 = 1;

/// What the two requests have in common.
struct Request {
    group: Option<GroupId>,
    member: Option<StrBytes>,
    epoch: i32,
    may_renew: bool,
    /// Every partition that it names, with the acknowledgements there.
    named: BTreeMap<PartitionId, Vec<AckBatch>>,
}

/// The two have the same fields, in types of their own.
macro_rules! request {
    ($request:expr) => {{
        let count = $request.topics.iter().map(|topic| topic.partitions.len()).sum();
        check_count(count, MAX_PARTITIONS_PER_REQUEST, "partitions")?;
        let mut named = BTreeMap::<_, Vec<_>>::new();
        for topic in std::mem::take(&mut $request.topics) {
            for partition in topic.partitions {
                let batches = partition.acknowledgement_batches.into_iter().map(|batch| AckBatch {
                    first: batch.first_offset,
                    last: batch.last_offset,
                    types: batch.acknowledge_types,
                });
                named
                    .entry(partition_id(topic.topic_id, partition.partition_index))
                    .or_default()
                    .extend(batches);
            }
        }
        Request {
            group: $request.group_id.take(),
            member: $request.member_id.take(),
            epoch: $request.share_session_epoch,
            may_renew: $request.is_renew_ack,
            named,
        }
    }};
}

fn partition_id(topic: Uuid, index: i32) -> PartitionId {
    PartitionId::new(TopicId(topic.into_bytes()), index as u32)
}

pub async fn fetch(client: &mut Client, mut fetch: ShareFetchRequest) -> Result<ShareFetched, Error> {
    let request = request!(fetch);
    let forgotten = fetch.forgotten_topics_data.iter().map(|topic| topic.partitions.len());
    check_count(forgotten.sum(), MAX_PARTITIONS_PER_REQUEST, "partitions")?;
    let answers = fetch_in_session(client, request, &fetch).await;
    if is_in_vain(&answers) {
        sleep(PAUSE_AFTER_ERROR.min(millis(fetch.max_wait_ms))).await;
    }
    response::to_fetch(client, answers)
}

pub async fn acknowledge(
    client: &mut Client,
    mut request: ShareAcknowledgeRequest,
) -> Result<ShareAcknowledgeResponse, Error> {
    let request = request!(request);
    let answers = acknowledge_in_session(client, request).await;
    response::to_acknowledge(client, answers)
}

async fn fetch_in_session(
    client: &mut Client,
    request: Request,
    fetch: &ShareFetchRequest,
) -> Result<Answers, Refusal> {
    let member = admit(client, &request)?;
    let wish = wish(fetch)?;
    if request.epoch == OPENING_EPOCH && request.named.values().any(|batches| !batches.is_empty()) {
        return Err(bad_request("the request that opens a share session may not acknowledge records").into());
    }
    let forgotten = fetch.forgotten_topics_data.iter();
    let forgotten =
        forgotten.flat_map(|topic| topic.partitions.iter().map(|&index| partition_id(topic.topic_id, index)));
    let step = Step {
        user: client.caller.identity.user(),
        epoch: request.epoch,
        added: &Vec::from_iter(request.named.keys().copied()),
        forgotten: &Vec::from_iter(forgotten),
        fetches: wish.max_records > 0,
    };
    let turn = client.share_sessions.advance(&member, step)?;
    exchange(client, &member, request, turn, Some(wish)).await
}

async fn acknowledge_in_session(client: &mut Client, request: Request) -> Result<Answers, Refusal> {
    let member = admit(client, &request)?;
    if request.epoch == OPENING_EPOCH {
        let why = "only ShareFetch opens a share session";
        return Err(Refusal::new(ResponseError::InvalidShareSessionEpoch, why));
    }
    let user = client.caller.identity.user();
    let step = Step { user, epoch: request.epoch, added: &[], forgotten: &[], fetches: false };
    let turn = client.share_sessions.advance(&member, step)?;
    exchange(client, &member, request, turn, None).await
}

/// The checks that come before the session is touched.
fn admit(client: &Client, request: &Request) -> Result<Arc<Member>, Error> {
    client.image.require(Feature::Queues)?;
    let group = request.group.as_ref().ok_or_else(|| bad_request("the request names no group"))?;
    check_name(group)?;
    client.rights.require(Operation::Read, Resource::Group(group))?;
    let id = request.member.as_deref().unwrap_or_default();
    check_member_id(id)?;
    Ok(Arc::new(Member { group: group.to_string(), id: id.into() }))
}

/// Its partitions are left to the session.
fn wish(fetch: &ShareFetchRequest) -> Result<Wish, Error> {
    let sizes = [fetch.max_records, fetch.max_bytes, fetch.min_bytes, fetch.max_wait_ms];
    if fetch.is_renew_ack && sizes != [0; 4] {
        return Err(bad_request("with IsRenewAck, MaxRecords, MaxBytes, MinBytes and MaxWaitMs must be 0"));
    }
    let is_strict = match fetch.share_acquire_mode {
        BATCH_OPTIMIZED => false,
        RECORD_LIMIT => true,
        mode => return Err(bad_request(format!("ShareAcquireMode must be 0 or 1, not {mode}"))),
    };
    let max_records = usize::try_from(fetch.max_records)
        .map_err(|_| bad_request(format!("MaxRecords may not be negative, and is {}", fetch.max_records)))?;
    let (max_bytes, max_wait) = (fetch.max_bytes.max(1) as usize, millis(fetch.max_wait_ms));
    Ok(Wish { partitions: Vec::new(), max_records, max_bytes, max_wait, is_strict })
}

async fn exchange(
    client: &mut Client,
    member: &Member,
    request: Request,
    turn: Turn,
    wish: Option<Wish>,
) -> Result<Answers, Refusal> {
    let (mut partitions, acks) = check_acks(request);
    let acknowledged = Vec::from_iter(acks.iter().map(|(id, _)| *id));
    let (queues, mut fetched) = (&client.node.queues, Vec::new());
    let exchanged = match turn {
        Turn::Closing(_dismissal) => {
            queues.exchange(&client.caller, &member.group, &member.id, acks, None).await
        }
        Turn::Open(order, mut fate) => {
            fetched.clone_from(&order);
            let wish = wish.filter(|_| !order.is_empty()).map(|wish| Wish { partitions: order, ..wish });
            let takes = wish.is_some();
            let exchanged = tokio::select! {
                biased;
                () = fate.ended(), if takes => None,
                exchanged = queues.exchange(&client.caller, &member.group, &member.id, acks, wish) => Some(exchanged),
            };
            // Another connection closed the session just as this request acquired records.
            if takes && fate.is_closed() {
                queues.dismiss(&member.group, &member.id, &fetched);
                return Err(sessions::not_found());
            }
            exchanged.ok_or_else(sessions::not_found)?
        }
    };
    let exchanged = match exchanged {
        Ok(exchanged) => exchanged,
        // On an error for the whole request franz-go gives up its session, and with it the records that it holds.
        Err(error) if codes::passes(&error) => Exchanged {
            acknowledged: vec![Err(error.clone()); acknowledged.len()],
            delivered: fetched.into_iter().map(|id| (id, Err(error.clone()))).collect(),
            lock: client.image.group_settings(&member.group).lock,
            hold: Default::default(),
        },
        Err(error) => return Err(error.into()),
    };
    let explain = |id, error| explain(&client.image, id, error);
    for (id, result) in acknowledged.into_iter().zip(exchanged.acknowledged) {
        partitions.entry(id).or_default().acknowledged =
            Some(result.map_err(|error| codes::of_acknowledgement(explain(id, error))));
    }
    for (id, result) in exchanged.delivered {
        partitions.entry(id).or_default().delivered =
            Some(result.map_err(|error| codes::of_fetch(explain(id, error))));
    }
    if partitions.values().any(Answer::has_records) {
        client.hold = Some(exchanged.hold);
    }
    Ok(Answers { lock: exchanged.lock, partitions })
}

/// Kafka's clients are told that a partition does not exist, and not only that this broker does not lead it.
fn explain(image: &Image, id: PartitionId, error: Error) -> Error {
    match image.topic(id.topic) {
        _ if !error.is_retriable() => error,
        None => Error { code: ErrorCode::UnknownTopic, ..error },
        Some(topic) if topic.partition(id.index).is_none() => {
            Error { code: ErrorCode::UnknownPartition, ..error }
        }
        Some(_) => error,
    }
}

type Acks = Vec<(PartitionId, Vec<Ack>)>;

/// An answer for each partition that is named, and the acknowledgements of those whose batches are well formed.
fn check_acks(request: Request) -> (BTreeMap<PartitionId, Answer>, Acks) {
    let (mut answers, mut all) = (BTreeMap::new(), Acks::new());
    for (id, batches) in request.named {
        let answer: &mut Answer = answers.entry(id).or_default();
        match translate(&batches, request.may_renew) {
            Ok(acks) if acks.is_empty() => {}
            Ok(acks) => all.push((id, acks)),
            Err(error) => answer.acknowledged = Some(Err(error.into())),
        }
    }
    (answers, all)
}

/// Whether a fetch has only errors to show, and the client can do nothing but repeat it.
fn is_in_vain(answers: &Result<Answers, Refusal>) -> bool {
    use ResponseError::{InvalidShareSessionEpoch, ShareSessionNotFound};
    match answers {
        Err(refusal) => !matches!(refusal.code, InvalidShareSessionEpoch | ShareSessionNotFound),
        Ok(Answers { partitions, .. }) => {
            partitions.values().any(|answer| matches!(answer.delivered, Some(Err(_))))
                && !partitions.values().any(|answer| answer.has_records() || answer.acknowledged.is_some())
        }
    }
}
