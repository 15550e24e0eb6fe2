//! Fetch. Every caller is a consumer, whatever replica id it claims: brokers copy over gRPC.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, EpochEndOffset, FetchableTopicResponse, LeaderIdAndEpoch, NodeEndpoint, PartitionData,
};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use raftline_metadata::access::Operation;
use raftline_proto::batch::{Batch, Compression};
use raftline_proto::limits::MAX_PARTITIONS_PER_REQUEST;
use raftline_proto::{Error, LeaderEpoch, Offset};
use raftline_replication::Isolation;
use raftline_server::Flow;

use super::errors::{check_count, kafka_code};
use super::fetch_redirect::redirect;
use super::fetch_response::Fetched;
use super::fetch_session::{Session, Tracked};
use super::{Client, find_partition, isolation, leader_hint, millis, node_id, throttle_ms};
use raftline_broker::fetch::{self, CONFIRMATION_WAIT, Fetch, Found, Wanted};

pub async fn fetch(client: &mut Client, request: FetchRequest) -> Result<Fetched, Error> {
    let rack = request.rack_id.clone();
    let mut fetch = Fetch {
        min_bytes: request.min_bytes.max(0) as usize,
        max_bytes: request.max_bytes.max(0) as usize,
        max_wait: millis(request.max_wait_ms),
        peeks: false,
        isolation: isolation(request.isolation_level),
        is_strict: true,
        distance: client.node.reads.distance_to(Some(&rack)),
    };
    let mut session = match client.fetch_sessions.resume(request, client.version >= 13) {
        Ok(session) => session,
        Err(error) => {
            let response = FetchResponse::default().with_error_code(error.code());
            return Ok(Fetched { response, batches: Vec::new() });
        }
    };
    check_count(session.count(), MAX_PARTITIONS_PER_REQUEST, "partitions")?;

    let mut reader = session.reader.take().unwrap_or_else(|| fetch::Session::new(&client.node.reads));
    let mut answers = update_reader(client, &mut session, &mut reader, fetch.isolation, &rack).await;
    if session.count() == 0 || !answers.is_empty() {
        fetch.max_wait = Duration::ZERO;
    }
    let (found, hold) = reader.poll(&client.caller, &fetch).await;
    answers.extend(found.into_iter().map(|(number, found)| (number, answer(found, client.version))));
    let fetched = respond(client, &mut session, answers, fetch.isolation, !rack.is_empty())?;
    (client.hold, session.reader) = (Some(hold), Some(reader));
    client.fetch_sessions.keep(session);
    Ok(fetched)
}

/// For partitions of a session, by their numbers.
type Answers = Vec<(usize, (PartitionData, Vec<Batch>))>;

/// Tells the reader what has changed, and returns the answers for the partitions that need no read.
async fn update_reader(
    client: &mut Client,
    session: &mut Session,
    reader: &mut fetch::Session,
    isolation: Isolation,
    rack: &str,
) -> Answers {
    let mut numbers = std::mem::take(&mut session.unplanned);
    if session.planned_at.replace(client.image.offset()) != Some(client.image.offset()) {
        numbers = (0..session.partitions.len()).collect();
    }
    numbers.sort_unstable();
    numbers.dedup();
    numbers.retain(|&number| {
        let is_there = session.partitions[number].is_some();
        if !is_there {
            reader.set(number, None);
        }
        is_there
    });
    let tracked = numbers.iter().filter_map(|&number| session.partitions[number].as_ref());
    let mut plans: Vec<_> = tracked.map(|tracked| plan(client, tracked)).collect();
    for plan in plans.iter_mut().filter(|_| !rack.is_empty()) {
        if let Ok(wanted) = plan
            && let Some(follower) = redirect(client, wanted, rack)
        {
            let offsets = client.node.partitions.inspect(
                &[wanted.id],
                |id| *id,
                |_, log| [log.high_watermark(), log.last_stable(), log.start()],
            )[0];
            let data = with_offsets(offsets.map(|offset| offset.0 as i64));
            *plan = Err(Box::new(data.with_preferred_read_replica(node_id(follower))));
        }
    }
    confirm_ends(client, &mut plans, isolation).await;
    let mut answers = Answers::new();
    for (number, plan) in numbers.into_iter().zip(plans) {
        reader.set(number, plan.as_ref().ok().copied());
        if let Err(data) = plan {
            answers.push((number, (*data, Vec::new())));
            session.unplanned.push(number);
        }
    }
    session.named_in_full.iter().flatten().for_each(|&number| reader.move_to_back(number));
    answers
}

fn respond(
    client: &Client,
    session: &mut Session,
    answers: Answers,
    isolation: Isolation,
    has_rack: bool,
) -> Result<Fetched, Error> {
    let image = client.node.metadata.image()?;
    let mut response = FetchResponse::default()
        .with_session_id(session.id)
        .with_throttle_time_ms(throttle_ms(client.caller.charge(Flow::Out, 0)));
    let (mut batches, mut leaders, mut last_topic) = (Vec::new(), BTreeMap::new(), None);
    let named_in_full = session.named_in_full.take();
    let is_incremental = named_in_full.is_none();
    let order = named_in_full.unwrap_or_else(|| answers.iter().map(|(number, _)| *number).collect());
    let mut answers = BTreeMap::from_iter(answers);
    for number in order {
        let Some(Tracked { topic, wanted, told, .. }) = &mut session.partitions[number] else { continue };
        let unchanged = || told.map(|offsets| (with_offsets(offsets), Vec::new()));
        let Some((mut data, records)) = answers.remove(&number).or_else(unchanged) else { continue };
        let offsets = [data.high_watermark, data.last_stable_offset, data.log_start_offset];
        let is_served = data.error_code == 0 && data.preferred_read_replica.0 < 0;
        let was_told = std::mem::replace(told, is_served.then_some(offsets));
        if is_incremental && records.is_empty() && told.is_some() && *told == was_told {
            continue;
        }
        data.partition_index = wanted.partition;
        data.aborted_transactions.take_if(|_| isolation == Isolation::Uncommitted);
        let hint = leader_hint(&image, topic, wanted.partition, data.error_code);
        // On the error alone franz-go stays with a follower for as long as the leader is the same (KAFKA-14372).
        if let Some((leader, _)) = hint.filter(|(leader, _)| has_rack && leader.id != client.node.config.id)
            && data.error_code == ResponseError::NotLeaderOrFollower.code()
        {
            data.preferred_read_replica = node_id(leader.id);
        }
        if let Some((leader, epoch)) = hint.filter(|_| client.version >= 16) {
            data.current_leader =
                LeaderIdAndEpoch::default().with_leader_id(node_id(leader.id)).with_leader_epoch(epoch);
            leaders.insert(leader.id, leader);
        }
        if last_topic.replace(Arc::as_ptr(topic)) != Some(Arc::as_ptr(topic)) {
            let (name, id) = topic.fields();
            response.responses.push(FetchableTopicResponse::default().with_topic(name).with_topic_id(id));
        }
        if let Some(topic) = response.responses.last_mut() {
            topic.partitions.push(data);
            batches.push(records);
        }
    }
    response.node_endpoints.extend(leaders.values().filter_map(|leader| client.endpoint(leader)).map(|at| {
        NodeEndpoint::default().with_node_id(at.id).with_host(at.host).with_port(at.port).with_rack(at.rack)
    }));
    Ok(Fetched { response, batches })
}

fn with_offsets([high_watermark, last_stable, log_start]: [i64; 3]) -> PartitionData {
    PartitionData::default()
        .with_high_watermark(high_watermark)
        .with_last_stable_offset(last_stable)
        .with_log_start_offset(log_start)
}

/// A partition's read, or its answer if it needs none.
type Plan = Result<Wanted, Box<PartitionData>>;

/// Clients take a fetch that finds nothing for the end of a partition. So the first time that a connection gets there,
/// this broker confirms that it still leads. A follower claims no such thing.
async fn confirm_ends(client: &mut Client, plans: &mut [Plan], isolation: Isolation) {
    let leads =
        |id| client.image.partition(id).is_some_and(|(_, it)| it.leader == Some(client.node.config.id));
    let is_unconfirmed = |wanted: &&Wanted| !client.confirmed_ends.contains(&wanted.id) && leads(wanted.id);
    let ends: Vec<_> = plans.iter().flatten().filter(is_unconfirmed).collect();
    if ends.is_empty() {
        return;
    }
    let at_end = client.node.partitions.inspect(
        &ends,
        |wanted| wanted.id,
        |wanted, log| {
            (wanted.offset >= isolation.choose(log.high_watermark(), log.last_stable())).then_some(wanted.id)
        },
    );
    let ends: Vec<_> = at_end.into_iter().flatten().collect();
    let deposed = Box::pin(client.node.confirmer.confirm_leading(ends.clone(), CONFIRMATION_WAIT)).await;
    if client.confirmed_ends.len() > MAX_PARTITIONS_PER_REQUEST {
        client.confirmed_ends.clear();
    }
    client.confirmed_ends.extend(ends.into_iter().filter(|id| !deposed.contains_key(id)));
    for plan in plans {
        if let Some(error) = plan.as_ref().ok().and_then(|wanted| deposed.get(&wanted.id)) {
            *plan = Err(Box::new(failed(kafka_code(error.code))));
        }
    }
}

fn plan(client: &Client, Tracked { topic, wanted, .. }: &Tracked) -> Plan {
    let (id, _) =
        find_partition(client.find(Operation::Read, topic), wanted.partition, wanted.current_leader_epoch)
            .map_err(failed)?;
    let offset =
        Offset(u64::try_from(wanted.fetch_offset).map_err(|_| failed(ResponseError::OffsetOutOfRange))?);
    if let Ok(last) = u32::try_from(wanted.last_fetched_epoch).map(LeaderEpoch)
        && let Ok(Some((epoch, end))) = client.node.partitions.epoch_end(id, last)
        && (epoch < last || end < offset)
    {
        let diverging = EpochEndOffset::default().with_epoch(epoch.0 as i32).with_end_offset(end.0 as i64);
        return Err(Box::new(
            PartitionData::default().with_high_watermark(-1).with_diverging_epoch(diverging),
        ));
    }
    Ok(Wanted { id, offset, max_bytes: wanted.partition_max_bytes.max(1) as usize })
}

fn failed(error: ResponseError) -> PartitionData {
    PartitionData::default().with_error_code(error.code()).with_high_watermark(-1)
}

fn answer(found: Result<Found, Error>, version: i16) -> (PartitionData, Vec<Batch>) {
    let Found { batches, log_start, high_watermark, last_stable, aborted, .. } = match found {
        Ok(found) => found,
        Err(error) => return (failed(kafka_code(error.code)), Vec::new()),
    };
    if version < 10 && batches.iter().any(|batch| batch.header().compression == Compression::Zstd) {
        return (failed(ResponseError::UnsupportedCompressionType), Vec::new());
    }
    let aborted = BTreeMap::from_iter(
        batches.iter().filter_map(|batch| aborted.of(batch.header())).map(|one| (one.first, one.writer.id)),
    );
    let aborted = aborted.into_iter().map(|(first, producer)| {
        AbortedTransaction::default().with_producer_id(producer.0.into()).with_first_offset(first.0 as i64)
    });
    let offsets = [high_watermark, last_stable, log_start].map(|offset| offset.0 as i64);
    (with_offsets(offsets).with_aborted_transactions(Some(aborted.collect())), batches)
}
