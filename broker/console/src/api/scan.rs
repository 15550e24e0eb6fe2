//! Reads a page of one partition, in either direction.
//!
//! Compaction and transactions leave gaps in the offsets, and records may be large, so the extent of a page cannot be
//! worked out. A scan therefore returns the offsets that it has covered, with every committed record among them. The
//! next page starts where those end, which gives each record exactly once however early a scan stops.

use std::ops::Range;

use raftline_broker::{Api, blocking};
use raftline_proto::{Error, ErrorCode, v1};
use raftline_server::Caller;
use serde_json::Value;
use tokio::time::Instant;

use super::content;

pub const PAGE: usize = 50;
/// A window with more records than this is too wide.
const WINDOW_RECORDS: u64 = 1000;

pub struct Row {
    pub offset: u64,
    pub unix_ms: i64,
    pub json: Value,
}

pub struct Span {
    pub offsets: Range<u64>,
    /// In order of offset.
    pub rows: Vec<Row>,
}

pub struct Scan<'a> {
    pub api: &'a Api,
    pub caller: &'a Caller,
    pub topic: &'a str,
    pub partition: u32,
    /// With either spent, the scan stops as soon as it has covered anything.
    pub fetches_left: usize,
    pub deadline: Instant,
}

impl Scan<'_> {
    /// Covers the start of `within`, up to a page of records.
    pub async fn forward(mut self, within: Range<u64>) -> Result<Span, Error> {
        let mut span = Span { offsets: within.start..within.start, rows: Vec::new() };
        while span.offsets.end < within.end && !self.has_enough(&span) {
            let next = self.fetch(span.offsets.end..within.end, (PAGE - span.rows.len()) as u64).await?;
            span.offsets.end = next.offsets.end;
            span.rows.extend(next.rows);
        }
        Ok(span)
    }

    /// Covers the end of `within`, with a page of records or more.
    ///
    /// A log can only be read forward. So this steps back by windows, each of which must fit in one fetch. A window
    /// is halved when it does not fit, and doubled while it does, to cross a wide gap in few steps.
    pub async fn backward(mut self, within: Range<u64>) -> Result<Span, Error> {
        let mut span = Span { offsets: within.end..within.end, rows: Vec::new() };
        let (mut width, mut has_just_shrunk) = (PAGE as u64, false);
        while span.offsets.start > within.start && !self.has_enough(&span) {
            let end = span.offsets.start;
            // One offset always fits.
            width = if self.is_spent() { 1 } else { width.min(end - within.start) };
            let window = self.fetch(end - width..end, width.min(WINDOW_RECORDS)).await?;
            if window.offsets.end < end {
                (width, has_just_shrunk) = (width / 2, true);
                continue;
            }
            span.offsets.start = window.offsets.start;
            span.rows.splice(..0, window.rows);
            if !std::mem::take(&mut has_just_shrunk) {
                width = width.saturating_mul(2);
            }
        }
        Ok(span)
    }

    fn is_spent(&self) -> bool {
        self.fetches_left == 0 || Instant::now() >= self.deadline
    }

    fn has_enough(&self, span: &Span) -> bool {
        span.rows.len() >= PAGE || (self.is_spent() && !span.offsets.is_empty())
    }

    /// Covers at least the first offset of `window`.
    async fn fetch(&mut self, window: Range<u64>, max_records: u64) -> Result<Span, Error> {
        self.fetches_left = self.fetches_left.saturating_sub(1);
        let (topic, partition, offset) = (self.topic, self.partition, window.start);
        let request = v1::FetchRecordsRequest {
            topic: topic.into(),
            partition,
            offset,
            max_records: max_records as u32,
            ..Default::default()
        };
        let found = self.api.proxy.fetch(self.caller, request).await?;
        if found.next_offset <= offset {
            let message = format!("the leader of {topic}/{partition} cannot serve offset {offset} yet");
            return Err(Error::new(ErrorCode::Unavailable, message));
        }
        Ok(blocking(move || {
            let rows = found.records.iter().take_while(|record| record.offset < window.end).map(|record| {
                Row { offset: record.offset, unix_ms: record.unix_ms, json: content::brief(record) }
            });
            Span { offsets: offset..found.next_offset.min(window.end), rows: rows.collect() }
        })
        .await)
    }
}
