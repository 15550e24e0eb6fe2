//! The record browser: a page of one partition, or the newest records of several.
//!
//! A live tail asks again with the `cursor` of its last answer. It is given what is new since, and
//! skips ahead if that is more than a page, so it costs the same however busy the topic is.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use raftline_metadata::access::Operation;
use raftline_proto::{Error, ErrorCode, PartitionId, v1};
use raftline_server::Caller;
use serde_json::{Value, json};

use super::{Query, topics};
use raftline_broker::Api;

const PAGE: u64 = 50;
/// How many of a topic's partitions are read when none is named, and how many of those at a time.
const MAX_PARTITIONS: usize = 64;
const PARTITIONS_AT_ONCE: usize = 4;
/// A page of large records ends early rather than take more fetches than this from one partition.
const MAX_FETCHES: usize = 4;
/// How much of a key, a value or a header is shown, and how many headers.
const SHOWN_BYTES: usize = 4096;
const SHOWN_HEADERS: usize = 16;

pub async fn read(api: &Api, query: &Query) -> Result<Value, Error> {
    let (topic, offset) = (query.topic(api, Operation::Read)?, query.number::<u64>("offset")?);
    let ids: Vec<_> = match query.number::<u32>("partition")? {
        Some(index) if topic.partition(index).is_none() => {
            let message = format!("topic {:?} has no partition {index}", topic.name);
            return Err(Error::new(ErrorCode::UnknownPartition, message));
        }
        Some(index) => vec![PartitionId::new(topic.id, index)],
        None => topic.partitions_with_ids().map(|(id, _)| id).take(MAX_PARTITIONS).collect(),
    };
    let mut cursor = parse_cursor(query.text("cursor"))?;
    let (starts, ends) = topics::bounds(api, &ids).await;
    let (mut wanted, mut partitions, mut skipped) = (Vec::new(), Vec::new(), 0);
    for id in &ids {
        let (start, end) = (starts.get(id).copied(), ends.get(id).copied());
        partitions.push(json!({ "partition": id.index, "start": start, "end": end }));
        let (Some(start), Some(end)) = (start, end) else { continue };
        // A place past the end is in a topic that has been made anew.
        let seen = cursor.get(&id.index).copied().filter(|seen| *seen <= end);
        let from = offset.unwrap_or(end.saturating_sub(PAGE).max(seen.unwrap_or(0))).max(start).min(end);
        skipped += from.saturating_sub(seen.unwrap_or(from));
        wanted.push((id.index, from..end));
    }
    let name = &*topic.name;
    let reads = futures::stream::iter(wanted)
        .map(|(index, range)| read_range(api, &query.caller, name, index, range));
    let mut records = Vec::new();
    for (index, next, found) in reads.buffered(PARTITIONS_AT_ONCE).try_collect::<Vec<_>>().await? {
        cursor.insert(index, next);
        records.extend(found);
    }
    if ids.len() > 1 {
        records.sort_by_key(|(unix_ms, _)| *unix_ms);
        skipped += records.drain(..records.len().saturating_sub(PAGE as usize)).count() as u64;
    }
    let cursor: Vec<_> = cursor.iter().map(|(index, next)| format!("{index}:{next}")).collect();
    Ok(json!({
        "records": records.into_iter().map(|(_, record)| record).collect::<Value>(),
        "partitions": partitions,
        "total_partitions": topic.partitions.len(),
        "page": PAGE,
        "cursor": cursor.join(","),
        "skipped": skipped,
    }))
}

/// `PARTITION:OFFSET,...`
fn parse_cursor(text: &str) -> Result<BTreeMap<u32, u64>, Error> {
    let parse = |place: &str| {
        place.split_once(':').and_then(|(index, next)| index.parse().ok().zip(next.parse().ok()))
    };
    let places: Option<_> = text.split_terminator(',').take(MAX_PARTITIONS).map(parse).collect();
    places.ok_or_else(|| Error::new(ErrorCode::InvalidRequest, "`cursor` is not one that an answer gave"))
}

/// Returns the partition, the next offset to read, and up to a page of records with their times.
async fn read_range(
    api: &Api,
    caller: &Caller,
    topic: &str,
    partition: u32,
    Range { start: mut offset, end }: Range<u64>,
) -> Result<(u32, u64, Vec<(i64, Value)>), Error> {
    let mut records = Vec::new();
    for _ in 0..MAX_FETCHES {
        let max_records = PAGE as u32 - records.len() as u32;
        if offset >= end || max_records == 0 {
            break;
        }
        let request = v1::FetchRecordsRequest {
            topic: topic.into(),
            partition,
            offset,
            max_records,
            ..Default::default()
        };
        let found = api.proxy.fetch(caller, request).await?;
        offset = found.next_offset;
        records.extend(found.records.iter().map(|record| (record.unix_ms, show(record))));
    }
    Ok((partition, offset, records))
}

fn show(record: &v1::Record) -> Value {
    let headers = record.headers.iter().take(SHOWN_HEADERS).map(|header| {
        let name = &header.name[..header.name.floor_char_boundary(SHOWN_BYTES)];
        json!({ "name": name, "value": header.value.as_ref().map(content) })
    });
    json!({
        "partition": record.partition,
        "offset": record.offset,
        "unix_ms": record.unix_ms,
        "key": record.key.as_ref().map(content),
        "value": record.value.as_ref().map(content),
        "headers": headers.collect::<Value>(),
        "header_count": record.headers.len(),
    })
}

/// The start of `bytes`: as text if it is that, or else in hexadecimal.
fn content(bytes: &Bytes) -> Value {
    let is_text =
        |text: &&str| !text.contains(|c: char| c.is_control() && !c.is_whitespace() && c != '\u{1b}');
    let (text, shown, binary) = match str::from_utf8(bytes).ok().filter(is_text) {
        Some(text) => {
            let shown = text.floor_char_boundary(SHOWN_BYTES);
            (text[..shown].to_owned(), shown, false)
        }
        None => {
            let shown = bytes.len().min(SHOWN_BYTES / 3);
            let mut hex = String::new();
            bytes[..shown].iter().for_each(|byte| _ = write!(hex, "{byte:02x} "));
            (hex.trim_end().to_owned(), shown, true)
        }
    };
    json!({ "text": text, "binary": binary, "bytes": bytes.len(), "cut": shown < bytes.len() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_cut_between_characters_and_other_bytes_are_shown_in_hexadecimal() {
        let long = content(&"\u{20ac}".repeat(2000).into());
        assert_eq!(
            long,
            json!({ "text": "\u{20ac}".repeat(1365), "binary": false, "bytes": 6000, "cut": true })
        );
        let binary = content(&Bytes::from_static(b"\0\x01a"));
        assert_eq!(binary, json!({ "text": "00 01 61", "binary": true, "bytes": 3, "cut": false }));
    }
}
