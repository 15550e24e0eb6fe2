//! Reading one partition, and looking offsets up, at whichever broker leads.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use prost::Message;
use raftline_metadata::Image;
use raftline_metadata::access::{Operation, Resource};
use raftline_proto::batch::{Batch, Record};
use raftline_proto::limits::MAX_PARTITIONS_PER_REQUEST;
use raftline_proto::v1::{self, offset_query, position};
use raftline_proto::{Error, PartitionId};
use raftline_rpc::v1::direct_client::DirectClient;
use raftline_rpc::with_limits;
use raftline_server::{Caller, Flow};
use tokio::time::Instant;

use super::{Proxy, invalid};
use crate::blocking::blocking;
use crate::fetch::{MAX_FETCH_WAIT, header};
use crate::metadata::partition_id;
use crate::peers::{PATIENCE, leader};

const DEFAULT_BYTES: usize = 1 << 20;
/// Leaves room below the 4 MiB that stubs accept by default.
pub(super) const MAX_BYTES: usize = 3 << 20;

/// How much more one response may take. It is counted as sent, so after decompression.
pub struct Room {
    records: usize,
    bytes: usize,
    is_empty: bool,
}

impl Room {
    /// No `max_records` means any number.
    pub fn new(max_records: u32, bytes: usize) -> Self {
        Self {
            records: if max_records == 0 { usize::MAX } else { max_records as usize },
            bytes,
            is_empty: true,
        }
    }

    /// Counts the record if it fits. The first always does, or a large one could never be read.
    pub fn admit(&mut self, record: &v1::Record) -> bool {
        let len = record.encoded_len();
        let size = 1 + prost::length_delimiter_len(len) + len;
        let fits = self.is_empty || (self.records > 0 && size <= self.bytes);
        if fits {
            *self =
                Self { records: self.records - 1, bytes: self.bytes.saturating_sub(size), is_empty: false };
        }
        fits
    }
}

impl Proxy {
    pub async fn fetch(
        &self,
        caller: &Caller,
        request: v1::FetchRecordsRequest,
    ) -> Result<v1::FetchRecordsResponse, Error> {
        let id = partition_id(&self.topic(caller, Operation::Read, &request.topic)?, request.partition)?;
        caller.pace(Flow::Out, 0).await;
        let max_bytes =
            if request.max_bytes == 0 { DEFAULT_BYTES } else { MAX_BYTES.min(request.max_bytes as usize) };
        let wait = Duration::from_millis(request.max_wait_ms.into()).min(MAX_FETCH_WAIT);
        let (until, offset, read_uncommitted) =
            (Instant::now() + wait, request.offset, request.read_uncommitted);
        let rack = self.node.config.rack.as_deref().filter(|_| request.from_nearest);
        // After one failure of the follower the call goes to the leader.
        let has_failed = &AtomicBool::new(false);
        let target = |image: &Image| {
            let rack = rack.filter(|_| !has_failed.load(Relaxed));
            leader(image, id)
                .map(|leader| rack.and_then(|rack| image.nearby_follower(id, rack)).unwrap_or(leader))
        };
        // With no room it waits for a record, and with some it takes what is there.
        let ask = |channel, room: Option<usize>| async move {
            let (bytes, wait) = room.map_or((0, until.saturating_duration_since(Instant::now())), |bytes| {
                (bytes as u32, Duration::ZERO)
            });
            let fetch = v1::FetchRequest {
                partitions: vec![v1::FetchPartition {
                    topic_id: id.topic.to_bytes(),
                    partition: id.index,
                    offset,
                }],
                max_wait_ms: wait.as_millis() as u32,
                max_bytes: bytes,
                max_partition_bytes: bytes,
                peek: room.is_none(),
                read_uncommitted,
                rack: rack.unwrap_or_default().into(),
            };
            let answer = with_limits!(DirectClient::new(channel)).fetch(fetch).await.map_err(Error::from);
            let found = answer.and_then(|answer| match answer.into_inner().partitions.pop() {
                Some(v1::FetchedPartition { error: Some(error), .. }) => Err(error.into()),
                found => Ok(found),
            });
            found.inspect_err(|_| has_failed.store(true, Relaxed))
        };
        let peers = self.fetching.lease("calls of Fetch and Receive")?;
        let (found, max_bytes, _hold) = loop {
            let (room, hold) = caller.link.prepare(max_bytes).await;
            match peers.call(PATIENCE, target, |to| ask(to, Some(room))).await? {
                Some(found) => break (found, room, hold),
                None if Instant::now() + Duration::from_millis(1) >= until => {
                    return Ok(v1::FetchRecordsResponse { next_offset: offset, ..Default::default() });
                }
                None => drop(hold),
            }
            peers.call(wait + PATIENCE, target, |to| ask(to, None)).await?;
        };
        // The wait may have been long.
        caller.require(Operation::Read, Resource::Topic(&request.topic))?;
        let response =
            blocking(move || unpack(&request, found, Room::new(request.max_records, max_bytes))).await?;
        caller.charge(Flow::Out, response.encoded_len());
        Ok(response)
    }

    pub async fn find_offsets(
        &self,
        caller: &Caller,
        request: v1::FindOffsetsRequest,
    ) -> Result<v1::FindOffsetsResponse, Error> {
        let topic = self.topic(caller, Operation::Describe, &request.topic)?;
        let position = match request.position.and_then(|position| position.at) {
            Some(position::At::Start(_)) => offset_query::Position::Start(true),
            Some(position::At::End(_)) => offset_query::Position::End(true),
            Some(position::At::UnixMs(unix_ms)) => offset_query::Position::UnixMs(unix_ms),
            _ => return Err(invalid("the position must be start, end or unix_ms")),
        };
        let ids: Vec<_> = match &request.partitions[..] {
            [] => topic.partitions_with_ids().map(|(id, _)| id).collect(),
            some => some.iter().map(|&index| partition_id(&topic, index)).collect::<Result<_, _>>()?,
        };
        let found = self.offsets(&ids, position, request.read_uncommitted, PATIENCE).await?;
        let offsets = ids.iter().zip(found).map(|(id, offset)| {
            Ok(v1::PartitionOffset { topic: request.topic.clone(), partition: id.index, offset: offset? })
        });
        Ok(v1::FindOffsetsResponse { offsets: offsets.collect::<Result<_, Error>>()? })
    }

    /// The offsets that leaders give within `patience`. A partition with no leader is not waited for.
    pub async fn known_offsets(
        &self,
        ids: &[PartitionId],
        position: offset_query::Position,
        patience: Duration,
    ) -> BTreeMap<PartitionId, u64> {
        self.ask_leaders(ids, position, false, patience).await
    }

    /// As [`known_offsets`](Self::known_offsets), for the ends that lie past open transactions.
    pub async fn known_high_watermarks(
        &self,
        ids: &[PartitionId],
        patience: Duration,
    ) -> BTreeMap<PartitionId, u64> {
        self.ask_leaders(ids, offset_query::Position::End(true), true, patience).await
    }

    async fn ask_leaders(
        &self,
        ids: &[PartitionId],
        position: offset_query::Position,
        read_uncommitted: bool,
        patience: Duration,
    ) -> BTreeMap<PartitionId, u64> {
        let image = self.node.metadata.image().unwrap_or_default();
        let mut known = BTreeMap::new();
        for some in ids.chunks(MAX_PARTITIONS_PER_REQUEST) {
            let led: Vec<_> = some.iter().copied().filter(|id| leader(&image, *id).is_ok()).collect();
            let found = self.offsets(&led, position, read_uncommitted, patience).await.unwrap_or_default();
            known.extend(led.into_iter().zip(found).filter_map(|(id, offset)| Some((id, offset.ok()?))));
        }
        known
    }

    pub(crate) async fn offsets(
        &self,
        ids: &[PartitionId],
        position: offset_query::Position,
        read_uncommitted: bool,
        patience: Duration,
    ) -> Result<Vec<Result<u64, Error>>, Error> {
        let ask = |channel, ids: Vec<PartitionId>| async move {
            let query = |id: PartitionId| v1::OffsetQuery {
                topic_id: id.topic.to_bytes(),
                partition: id.index,
                position: Some(position),
            };
            let request =
                v1::ListOffsetsRequest { queries: ids.into_iter().map(query).collect(), read_uncommitted };
            let results =
                with_limits!(DirectClient::new(channel)).list_offsets(request).await?.into_inner().results;
            Ok(results
                .into_iter()
                .map(|one| one.error.map_or(Ok(one.offset), |error| Err(error.into())))
                .collect())
        };
        self.control.scatter(ids, patience, |image, &id| leader(image, id), ask).await
    }
}

pub(super) fn record_to_wire(topic: &str, partition: u32, record: Record) -> v1::Record {
    v1::Record {
        topic: topic.into(),
        partition,
        offset: record.offset.0,
        unix_ms: record.timestamp,
        key: record.key,
        value: record.value,
        headers: record.headers.into_iter().map(|one| header(&one.key, one.value)).collect(),
    }
}

/// Decompresses one batch at a time, and no more of them than the response has room for.
fn unpack(
    request: &v1::FetchRecordsRequest,
    found: v1::FetchedPartition,
    mut room: Room,
) -> Result<v1::FetchRecordsResponse, Error> {
    let mut response = v1::FetchRecordsResponse {
        records: Vec::new(),
        next_offset: request.offset,
        end_offset: Some(found.high_watermark),
    };
    for mut bytes in found.batches {
        let batch = Batch::split_from(&mut bytes)?;
        for record in batch.records()? {
            let record = record?;
            if record.offset.0 < request.offset {
                continue;
            }
            let record = record_to_wire(&request.topic, request.partition, record);
            if !room.admit(&record) {
                return Ok(v1::FetchRecordsResponse { next_offset: record.offset, ..response });
            }
            response.records.push(record);
        }
        response.next_offset = response.next_offset.max(batch.header().end_offset().0);
    }
    Ok(response)
}
