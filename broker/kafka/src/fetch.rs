//! Fetch. Every caller is a consumer, whatever replica id it claims: brokers copy over gRPC.

use std::collections::BTreeMap;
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
use super::fetch_response::Fetched;
use super::fetch_session::{Session, Tracked};
use super::{Client, TopicRef, find_partition, isolation, leader_hint, millis, node_id, throttle_ms};
use raftline_broker::fetch::{CONFIRMATION_WAIT, Fetch, Found, Wanted};

pub async fn fetch(client: &mut Client, request: FetchRequest) -> Result<Fetched, Error> {
    let mut fetch = Fetch {
        partitions: Vec::new(),
        min_bytes: request.min_bytes.max(0) as usize,
        max_bytes: request.max_bytes.max(0) as usize,
        max_wait: millis(request.max_wait_ms),
        peeks: false,
        isolation: isolation(request.isolation_level),
        is_strict: true,
    };
    let mut session = match Session::resume(&mut client.fetch_session, request, client.version >= 13) {
        Ok(session) => session,
        Err(error) => {
            let response = FetchResponse::default().with_error_code(error.code());
            return Ok(Fetched { response, batches: Vec::new() });
        }
    };
    check_count(session.partitions.len(), MAX_PARTITIONS_PER_REQUEST, "partitions")?;

    let mut plans: Vec<_> =
        session.partitions.iter().map(|((topic, _), tracked)| plan(client, topic, tracked)).collect();
    Box::pin(confirm_ends(client, &mut plans, fetch.isolation)).await;
    // The partitions that are answered without a read.
    let settled: Vec<_> =
        plans.into_iter().map(|plan| plan.map(|wanted| fetch.partitions.push(wanted)).err()).collect();
    if fetch.partitions.is_empty() || fetch.partitions.len() < settled.len() {
        fetch.max_wait = Duration::ZERO;
    }
    let (found, hold) = client.node.reads.fetch(&client.caller, &fetch).await;
    let mut found = found.into_iter();

    let image = client.node.metadata.image()?;
    let mut response = FetchResponse::default()
        .with_session_id(session.id)
        .with_throttle_time_ms(throttle_ms(client.caller.charge(Flow::Out, 0)));
    let mut batches = Vec::new();
    let (mut leaders, mut last_topic) = (BTreeMap::new(), None);
    for (((topic, index), tracked), settled) in session.partitions.iter_mut().zip(settled) {
        let read = || found.next().map(|found| answer(found, client.version));
        let Some((mut data, records)) = settled.map(|answer| (*answer, Vec::new())).or_else(read) else {
            continue;
        };
        let bytes: usize = records.iter().map(|batch| batch.header().len).sum();
        let told = (data.error_code == 0).then_some([
            data.high_watermark,
            data.last_stable_offset,
            data.log_start_offset,
        ]);
        let is_old_news = bytes == 0 && told.is_some() && told == tracked.told;
        (tracked.told, tracked.was_served) = (told, bytes > 0);
        if session.is_incremental && is_old_news {
            continue;
        }
        data.partition_index = *index;
        data.aborted_transactions.take_if(|_| fetch.isolation == Isolation::Uncommitted);
        if client.version >= 16
            && let Some((leader, epoch)) = leader_hint(&image, topic, *index, data.error_code)
        {
            data.current_leader =
                LeaderIdAndEpoch::default().with_leader_id(node_id(leader.id)).with_leader_epoch(epoch);
            leaders.insert(leader.id, leader);
        }
        if last_topic.replace(topic) != Some(topic) {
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
    client.hold = Some(hold);
    if session.id != 0 {
        // Those that were served may have crowded the rest out, which go first next time.
        session.partitions.sort_by(|_, a, _, b| a.was_served.cmp(&b.was_served));
        client.fetch_session = Some(session);
    }
    Ok(Fetched { response, batches })
}

/// A partition's read, or its answer if it needs none.
type Plan = Result<Wanted, Box<PartitionData>>;

/// Clients take a fetch that finds nothing for the end of a partition. So the first time that a connection gets there,
/// this broker confirms that it still leads.
async fn confirm_ends(client: &mut Client, plans: &mut [Plan], isolation: Isolation) {
    let ends: Vec<_> =
        plans.iter().flatten().filter(|wanted| !client.confirmed_ends.contains(&wanted.id)).collect();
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
    let deposed = client.node.confirmer.confirm_leading(ends.clone(), CONFIRMATION_WAIT).await;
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

fn plan(client: &Client, topic: &TopicRef, tracked: &Tracked) -> Plan {
    let wanted = &tracked.wanted;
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
    let Found { batches, log_start, high_watermark, last_stable, aborted } = match found {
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
    let data = PartitionData::default()
        .with_aborted_transactions(Some(aborted.collect()))
        .with_high_watermark(high_watermark.0 as i64)
        .with_last_stable_offset(last_stable.0 as i64)
        .with_log_start_offset(log_start.0 as i64);
    (data, batches)
}
