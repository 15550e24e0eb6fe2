//! One record: whole for the page, or one of its parts as a file.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use raftline_broker::{Api, blocking};
use raftline_metadata::access::Operation;
use raftline_proto::{Error, ErrorCode, v1};
use serde_json::Value;

use super::{Query, content, invalid};

pub async fn show(api: &Api, query: &Query) -> Result<Value, Error> {
    let record = find(api, query).await?;
    Ok(blocking(move || content::whole(&record)).await)
}

/// The exact bytes of the `part`: `key`, `value`, or `header-N` for the header with that index. A browser saves
/// them whatever they are, and never shows or runs them.
pub async fn download(api: &Api, query: &Query) -> Result<Response, Error> {
    let (record, part) = (find(api, query).await?, query.text("part"));
    let bytes = match (part, part.strip_prefix("header-").and_then(|index| index.parse::<usize>().ok())) {
        ("key", _) => record.key,
        ("value", _) => record.value,
        (_, Some(index)) => record.headers.get(index).and_then(|header| header.value.clone()),
        _ => return Err(invalid("`part` must be key, value or header-N")),
    };
    let bytes = bytes.ok_or_else(|| invalid(format!("the record has no {part}")))?;
    let file =
        format!("attachment; filename=\"{}-{}-{}.{part}\"", record.topic, record.partition, record.offset);
    let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_DISPOSITION, &file)];
    Ok((headers, bytes).into_response())
}

async fn find(api: &Api, query: &Query) -> Result<v1::Record, Error> {
    let topic = query.topic(api, Operation::Read)?;
    let (partition, offset) = (query.number("partition")?, query.number("offset")?);
    let (partition, offset) =
        partition.zip(offset).ok_or_else(|| invalid("a record needs `partition` and `offset`"))?;
    if !["", &topic.id.to_string()].contains(&query.text("topic_id")) {
        let message = format!("the record's topic was deleted, and another is now called {:?}", topic.name);
        return Err(Error::new(ErrorCode::UnknownTopic, message));
    }
    let request = v1::FetchRecordsRequest {
        topic: topic.name.to_string(),
        partition,
        offset,
        max_records: 1,
        ..Default::default()
    };
    let found = api.proxy.fetch(&query.caller, request).await?.records.pop();
    query.check_still_there(api, &topic)?;
    found.filter(|record| record.offset == offset).ok_or_else(|| {
        let message = format!("{}/{partition} has no committed record at offset {offset}", topic.name);
        Error::new(ErrorCode::OffsetOutOfRange, message).with_help("compaction may have removed it")
    })
}
