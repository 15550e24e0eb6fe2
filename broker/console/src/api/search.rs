//! A search of a topic, as a stream with one line of JSON for each of the broker's responses.
//!
//! The conditions are in the query. The request's body is the `resume` of an earlier line, if the search goes on from
//! there: with many partitions it is too long for an address. Closing the connection cancels the search.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::StreamExt;
use raftline_broker::{Api, blocking};
use raftline_metadata::access::Operation;
use raftline_proto::v1::position::At;
use raftline_proto::{Error, TopicId, v1};
use raftline_server::status_of;
use serde_json::{Value, json};

use super::{Query, content, failure, invalid};

/// The search then pauses, until the reader asks for more.
const MAX_MATCHES: u32 = 200;

pub fn stream(api: &Api, query: &Query, resume: &[u8]) -> Result<Response, Error> {
    let topic = query.topic(api, Operation::Read)?.id;
    let lines = api.search(&query.caller, request(query, resume)?)?.then(move |response| {
        blocking(move || {
            let line = response.map_or_else(|error| last_line(&error), |response| line(topic, &response));
            Ok::<_, Infallible>(format!("{line}\n"))
        })
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

fn request(query: &Query, resume: &[u8]) -> Result<v1::SearchRequest, Error> {
    let given = |name| Some(query.text(name)).filter(|text| !text.is_empty());
    let bytes = |text: &str| Bytes::copy_from_slice(text.as_bytes());
    let partition = |text: &str| {
        text.trim().parse().map_err(|_| {
            invalid(format!("{text:?} is not a partition's number")).with_help("write a list like 0,3")
        })
    };
    let header = |text: &str| match text.split_once('=') {
        Some((name, value)) => v1::HeaderFilter { name: name.into(), value: Some(bytes(value)) },
        None => v1::HeaderFilter { name: text.into(), value: None },
    };
    let position = |side: &str| {
        let offset = query.number(&format!("{side}_offset"))?.map(At::Offset);
        let time = query.number(&format!("{side}_unix_ms"))?.map(At::UnixMs);
        Ok::<_, Error>(offset.or(time).map(|at| v1::Position { at: Some(at) }))
    };
    Ok(v1::SearchRequest {
        topic: query.text("topic").into(),
        partitions: query
            .text("partitions")
            .split_terminator(',')
            .map(partition)
            .collect::<Result<_, _>>()?,
        key: given("key").map(bytes),
        text: query.text("text").into(),
        pattern: query.text("pattern").into(),
        headers: given("header").map(header).into_iter().collect(),
        from: position("from")?,
        until: position("until")?,
        read_uncommitted: false,
        max_records: MAX_MATCHES,
        resume: BASE64_STANDARD
            .decode(resume)
            .map_err(|_| invalid("the body is not a `resume` that a search gave"))?
            .into(),
    })
}

fn line(topic: TopicId, response: &v1::SearchResponse) -> Value {
    let progress = response.progress.map(|progress| {
        json!({
            "searched": progress.searched_offsets,
            "total": progress.total_offsets,
            "bytes": progress.searched_bytes,
            "held": progress.held_offsets,
            "deleted": progress.deleted_offsets,
            "waiting": progress.waiting_partitions,
        })
    });
    json!({
        "topic_id": topic.to_string(),
        "records": response.records.iter().map(content::brief).collect::<Value>(),
        "progress": progress,
        "resume": BASE64_STANDARD.encode(&response.resume),
        "done": response.done,
    })
}

/// The response's own status has been sent by now.
fn last_line(error: &Error) -> Value {
    let mut line = failure(error);
    line["status"] = status_of(error).as_u16().into();
    line
}
