//! The metadata timeline and its explanations, which come from the active controller.

use futures::StreamExt;
use raftline_proto::Error;
use raftline_proto::v1::{
    ExplainMetadataRequest, MetadataChange, MetadataEvent, Moment, ReadMetadataLogRequest, moment,
};
use serde_json::{Value, json};

use super::Query;
use raftline_broker::Api;

/// How many events a page is made from, how many changes it lists, and how many events of each.
const MAX_EVENTS: u32 = 20_000;
const MAX_CHANGES: usize = 200;
const EXAMPLES: usize = 3;

fn moment(query: &Query, name: &str) -> Result<Option<Moment>, Error> {
    Ok(query.number(name)?.map(|offset| Moment { at: Some(moment::At::Offset(offset)) }))
}

/// A page of changes, newest first: the oldest from the offset `from` on, or else the newest up to the offset `until`.
/// It holds whole entries, so that the pages on either side can start next to it.
pub async fn log(api: &Api, query: &Query) -> Result<Value, Error> {
    let (from, until) = (query.number::<u64>("from")?, query.number::<u64>("until")?);
    let request = match from {
        Some(_) => ReadMetadataLogRequest { from_offset: from, ..Default::default() },
        None => ReadMetadataLogRequest {
            until: moment(query, "until")?,
            limit: Some(MAX_EVENTS),
            ..Default::default()
        },
    };
    let mut pages = api.node.status.read_metadata_log(&query.caller, request).await?;
    let (mut changes, mut events) = (Vec::new(), 0);
    while let Some(page) = pages.next().await.transpose()? {
        events += page.changes.iter().map(|change| change.events.len()).sum::<usize>();
        changes.extend(page.changes);
        if from.is_some() && (changes.len() > MAX_CHANGES || events >= MAX_EVENTS as usize) {
            break;
        }
    }
    let offset_of = |index: usize| changes.get(index).map(|change| change.offset);
    let (oldest, newest) = match from {
        Some(_) => (0, offset_of(MAX_CHANGES - 1).unwrap_or(u64::MAX)),
        None => (offset_of(changes.len().saturating_sub(MAX_CHANGES)).unwrap_or(0), u64::MAX),
    };
    let listed = changes.iter().rev().filter(|change| (oldest..=newest).contains(&change.offset));
    let listed: Vec<_> = listed.map(summary).collect();
    let is_cut = listed.len() < changes.len() || events >= MAX_EVENTS as usize;
    let applied = api.node.metadata.image()?.offset().0;
    let (has_older, has_newer) = match from {
        Some(from) => (from > 1, is_cut),
        None => (is_cut, until.is_some_and(|until| until < applied)),
    };
    Ok(json!({ "has_older": has_older, "has_newer": has_newer, "changes": listed }))
}

fn summary(change: &MetadataChange) -> Value {
    let first = change.events.iter().find(|event| event.kind != "partition");
    json!({
        "offset": change.offset,
        "unix_ms": change.unix_ms,
        "cause": change.cause,
        "kind": first.map_or("partition", |event| &event.kind),
        "count": change.events.len(),
        "examples": change.events.iter().take(EXAMPLES).map(example).collect::<Value>(),
    })
}

fn example(event: &MetadataEvent) -> String {
    let text = &event.text;
    match (&event.topic, event.partition, event.broker) {
        (Some(topic), Some(partition), _) => format!("{topic}/{partition}: {text}"),
        (Some(topic), None, _) => format!("{topic}: {text}"),
        (None, _, Some(broker)) => format!("broker {broker}: {text}"),
        (None, _, None) => text.clone(),
    }
}

pub async fn why(api: &Api, query: &Query) -> Result<Value, Error> {
    let request = ExplainMetadataRequest {
        topic: query.text("topic").into(),
        partition: query.number("partition")?,
        broker: query.number("broker")?,
        at: moment(query, "at")?,
        limit: None,
    };
    let answer = api.node.status.explain_metadata(&query.caller, request).await?;
    let verdict = answer.verdict.unwrap_or_default();
    let steps = answer.steps.iter().rev().map(|step| {
        json!({ "offset": step.offset, "unix_ms": step.unix_ms, "text": step.text, "cause": step.cause })
    });
    Ok(json!({
        "state": verdict.state,
        "findings": verdict.findings,
        "advice": verdict.advice,
        "steps": steps.collect::<Value>(),
        "notes": answer.notes,
        "unix_ms": answer.metadata_unix_ms,
    }))
}
