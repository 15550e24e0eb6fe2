//! The record browser: a page of one partition, or of several merged by time.
//!
//! An answer gives each partition's `from` and `to`, and has every committed record between them. So the older page is
//! the one `before` the `from`s, and the newer one that `after` the `to`s. A live tail asks for the newest page `since`
//! the `to`s, and so skips ahead if more than a page is new: it costs the same however busy the topic is.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use raftline_broker::Api;
use raftline_metadata::Topic;
use raftline_metadata::access::Operation;
use raftline_proto::{Error, ErrorCode, PartitionId};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::scan::{PAGE, Row, Scan, Span};
use super::{Query, bounds};

/// How many of a topic's partitions are read when none is named, and how many of those at a time.
const MAX_PARTITIONS: usize = 64;
const PARTITIONS_AT_ONCE: usize = 4;
/// A page ends early rather than take longer, or more fetches of 1 MiB, which its partitions share.
const PATIENCE: Duration = Duration::from_secs(4);
const MAX_FETCHES: usize = 512;

/// An offset for each of some partitions.
type Cursor = BTreeMap<u32, u64>;

/// What a page that is not live keeps asking for.
pub async fn ends(api: &Api, query: &Query) -> Result<Value, Error> {
    let topic = query.topic(api, Operation::Describe)?;
    let ids = partitions(&topic, query)?;
    let bounds = bounds::find(api, &ids).await;
    let partitions =
        ids.iter().map(|id| json!({ "partition": id.index, "bounds": bounds::to_json(bounds.get(id)) }));
    Ok(json!({ "topic_id": topic.id.to_string(), "partitions": partitions.collect::<Value>() }))
}

pub async fn read(api: &Api, query: &Query) -> Result<Value, Error> {
    let topic = query.topic(api, Operation::Read)?;
    let ids = partitions(&topic, query)?;
    let everywhere = |offset: u64| ids.iter().map(|id| (id.index, offset)).collect();
    // A page begins at `offset`, or ends with `record`.
    let after = query.number("offset")?.map_or(cursor(query, "after")?, everywhere);
    let end = query.number::<u64>("record")?.map(|offset| offset.saturating_add(1));
    let (before, since) = (end.map_or(cursor(query, "before")?, everywhere), cursor(query, "since")?);
    let (bounds, goes_forward) = (bounds::find(api, &ids).await, !after.is_empty());
    let floors = if goes_forward { &after } else { &since };
    let wanted = bounds.iter().map(|(id, bounds)| {
        let find = |cursor: &Cursor| cursor.get(&id.index).map(|at| bounds.start.max(bounds.stable.min(*at)));
        let start = find(floors).unwrap_or(bounds.start);
        (id.index, start..find(&before).unwrap_or(bounds.stable).max(start))
    });
    let (caller, fetches_left, deadline) =
        (&query.caller, MAX_FETCHES / ids.len().max(1), Instant::now() + PATIENCE);
    let name = &*topic.name;
    let scans = futures::stream::iter(wanted.collect::<Vec<_>>()).map(|(partition, within)| async move {
        let scan = Scan { api, caller, topic: name, partition, fetches_left, deadline };
        let span = if goes_forward { scan.forward(within).await } else { scan.backward(within).await };
        span.map(|span| (partition, span))
    });
    let mut spans: BTreeMap<_, _> = scans.buffered(PARTITIONS_AT_ONCE).try_collect().await?;
    query.check_still_there(api, &topic)?;

    let rows = if goes_forward { oldest(&mut spans) } else { newest(&mut spans) };
    let partitions = ids.iter().map(|id| {
        // A partition with no leader keeps its place.
        let given = floors.get(&id.index).or(before.get(&id.index)).copied();
        let covered = spans.get(&id.index).map(|span| &span.offsets);
        json!({
            "partition": id.index,
            "bounds": bounds::to_json(bounds.get(id)),
            "from": covered.map(|offsets| offsets.start).or(given),
            "to": covered.map(|offsets| offsets.end).or(given),
        })
    });
    let skipped = since.iter().filter_map(|(index, seen)| spans.get(index)?.offsets.start.checked_sub(*seen));
    Ok(json!({
        "topic_id": topic.id.to_string(),
        "records": rows.into_iter().map(|row| row.json).collect::<Value>(),
        "partitions": partitions.collect::<Value>(),
        "total_partitions": topic.partitions.len(),
        "skipped": skipped.sum::<u64>(),
    }))
}

fn partitions(topic: &Topic, query: &Query) -> Result<Vec<PartitionId>, Error> {
    match query.number::<u32>("partition")? {
        Some(index) if topic.partition(index).is_none() => {
            let message = format!("topic {:?} has no partition {index}", topic.name);
            Err(Error::new(ErrorCode::UnknownPartition, message))
        }
        Some(index) => Ok(vec![PartitionId::new(topic.id, index)]),
        None => Ok(topic.partitions_with_ids().map(|(id, _)| id).take(MAX_PARTITIONS).collect()),
    }
}

/// It is written `PARTITION:OFFSET,...`.
fn cursor(query: &Query, name: &str) -> Result<Cursor, Error> {
    let parse = |place: &str| {
        place.split_once(':').and_then(|(index, next)| index.parse().ok().zip(next.parse().ok()))
    };
    let places: Option<_> = query.text(name).split_terminator(',').take(MAX_PARTITIONS).map(parse).collect();
    let invalid = || format!("`{name}` must be a list of PARTITION:OFFSET, in whole numbers");
    places.ok_or_else(|| Error::new(ErrorCode::InvalidRequest, invalid()))
}

/// Takes a page from the starts of the spans, oldest first, and shrinks their offsets to what it has taken.
fn oldest(spans: &mut BTreeMap<u32, Span>) -> Vec<Row> {
    let next = || {
        let span = spans
            .values_mut()
            .filter(|span| !span.rows.is_empty())
            .min_by_key(|span| span.rows[0].unix_ms)?;
        Some(span.rows.remove(0))
    };
    let rows = std::iter::from_fn(next).take(PAGE).collect();
    for Span { offsets, rows: left } in spans.values_mut() {
        offsets.end = left.first().map_or(offsets.end, |row| row.offset);
    }
    rows
}

/// As [`oldest`], from the ends of the spans. The page is still in order of time.
fn newest(spans: &mut BTreeMap<u32, Span>) -> Vec<Row> {
    let next = || spans.values_mut().max_by_key(|span| span.rows.last().map(|row| row.unix_ms))?.rows.pop();
    let mut rows: Vec<_> = std::iter::from_fn(next).take(PAGE).collect();
    rows.reverse();
    for Span { offsets, rows: left } in spans.values_mut() {
        offsets.start = left.last().map_or(offsets.start, |row| row.offset + 1);
    }
    rows
}
