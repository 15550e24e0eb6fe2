//! Searches, which the brokers run beside the data.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use raftline_proto::v1::position::At;
use raftline_proto::{self as proto, ErrorCode, v1};
use raftline_rpc::v1::search_client::SearchClient;
use raftline_rpc::with_limits;
use tokio::time::{Instant, sleep, timeout};
use tonic::Streaming;

use crate::cluster::{Cluster, Lane};
use crate::{ConsumerRecord, Error, Position, Result, pacing};

/// A broker reports several times a second, so one that is silent for this long is left.
const SILENCE: Duration = Duration::from_secs(5);
/// How long a search may get no further before a failure is reported.
const PATIENCE: Duration = Duration::from_secs(25);

/// What to search a topic for. A record must meet every condition.
#[derive(Clone, Debug)]
#[must_use]
pub struct Query(v1::SearchRequest);

impl Query {
    /// Every record of the topic that is there when the search begins.
    pub fn new(topic: impl Into<String>) -> Self {
        Self(v1::SearchRequest { topic: topic.into(), ..Default::default() })
    }

    /// Adds a partition to search. By default all are.
    pub fn partition(mut self, partition: u32) -> Self {
        self.0.partitions.push(partition);
        self
    }

    /// The whole key.
    pub fn key(self, key: impl Into<Bytes>) -> Self {
        Self(v1::SearchRequest { key: Some(key.into()), ..self.0 })
    }

    /// A part of the key or of the value.
    pub fn text(self, text: impl Into<String>) -> Self {
        Self(v1::SearchRequest { text: text.into(), ..self.0 })
    }

    /// A regular expression that must match a part of the key or of the value.
    pub fn pattern(self, pattern: impl Into<String>) -> Self {
        Self(v1::SearchRequest { pattern: pattern.into(), ..self.0 })
    }

    /// Adds a header that the record must have: with this value, or with any.
    pub fn header(mut self, name: impl Into<String>, value: Option<Bytes>) -> Self {
        self.0.headers.push(v1::HeaderFilter { name: name.into(), value });
        self
    }

    /// Leaves out the records before this offset or time.
    pub fn from(self, position: Position) -> Self {
        Self(v1::SearchRequest { from: Some(to_wire(position)), ..self.0 })
    }

    /// Leaves out the records from this offset or time on.
    pub fn until(self, position: Position) -> Self {
        Self(v1::SearchRequest { until: Some(to_wire(position)), ..self.0 })
    }

    /// Also search the records of open and aborted transactions. By default a partition ends at an open one.
    pub fn read_uncommitted(self, read_uncommitted: bool) -> Self {
        Self(v1::SearchRequest { read_uncommitted, ..self.0 })
    }
}

fn to_wire(position: Position) -> v1::Position {
    let at = match position {
        Position::Start => At::Start(true),
        Position::End => At::End(true),
        Position::Offset(offset) => At::Offset(offset),
        Position::Time(unix_ms) => At::UnixMs(unix_ms),
    };
    v1::Position { at: Some(at) }
}

/// The next matches of a [`Search`], and how far it has come.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Matches {
    /// There may be none. Those of a partition come in order.
    pub records: Vec<ConsumerRecord>,
    /// The offsets that have been searched, in all partitions together.
    pub searched_offsets: u64,
    /// The offsets to search. It is 0 until the brokers have found the partitions' ends.
    pub total_offsets: u64,
    /// The bytes that have been searched, as stored.
    pub searched_bytes: u64,
    /// The offsets that are left out, because they come from an open transaction on.
    pub held_offsets: u64,
    /// The offsets that were deleted before the search got to them.
    pub deleted_offsets: u64,
}

/// A search of one topic. Made by [`Client::search`](crate::Client::search), and stopped by dropping it.
///
/// If its broker fails, it goes on at another, and gives no record twice.
#[derive(Debug)]
pub struct Search {
    cluster: Arc<Cluster>,
    request: v1::SearchRequest,
    responses: Option<Streaming<v1::SearchResponse>>,
    is_done: bool,
    progress: v1::SearchProgress,
    /// The time spent waiting since it last got further.
    stalled_for: Duration,
}

impl Search {
    pub(crate) fn new(cluster: Arc<Cluster>, Query(request): Query) -> Self {
        Self {
            cluster,
            request,
            responses: None,
            is_done: false,
            progress: Default::default(),
            stalled_for: Duration::ZERO,
        }
    }

    /// Waits for matches or for news of progress, which comes several times a second. `None` means that all has been
    /// searched. After an error that [is retriable](Error::is_retriable), another call goes on. It is cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Matches>> {
        while !self.is_done {
            let (started, silent) =
                (Instant::now(), proto::Error::new(ErrorCode::Unavailable, "the broker is silent"));
            let response = timeout(SILENCE, self.receive()).await.unwrap_or(Err(silent));
            self.stalled_for += started.elapsed();
            match response {
                Ok(response) => return Ok(Some(self.take(response))),
                Err(error) => {
                    self.responses = None;
                    if !error.is_retriable() || self.stalled_for >= PATIENCE {
                        self.stalled_for = Duration::ZERO;
                        let topic = &self.request.topic;
                        return Err(Error::from_wire(error).during(format_args!("cannot search {topic:?}")));
                    }
                }
            }
            let pause = pacing::pause(self.stalled_for);
            self.stalled_for += pause;
            sleep(pause).await;
        }
        Ok(None)
    }

    async fn receive(&mut self) -> Result<v1::SearchResponse, proto::Error> {
        let responses = match &mut self.responses {
            Some(responses) => responses,
            None => {
                let channel = self.cluster.channel(&self.cluster.live_broker().await?, Lane::Fetch)?;
                let opened = with_limits!(SearchClient::new(channel)).search(self.request.clone()).await?;
                self.responses.insert(opened.into_inner())
            }
        };
        let cut_short = || proto::Error::new(ErrorCode::Unavailable, "the broker ended the search early");
        responses.message().await?.ok_or_else(cut_short)
    }

    fn take(&mut self, response: v1::SearchResponse) -> Matches {
        if let Some(progress) = response.progress
            && std::mem::replace(&mut self.progress, progress).searched_offsets < progress.searched_offsets
        {
            self.stalled_for = Duration::ZERO;
        }
        let v1::SearchProgress {
            searched_offsets,
            total_offsets,
            searched_bytes,
            held_offsets,
            deleted_offsets,
            ..
        } = self.progress;
        (self.request.resume, self.is_done) = (response.resume, response.done);
        let topic: Arc<str> = self.request.topic.as_str().into();
        let records =
            response.records.into_iter().map(|record| ConsumerRecord::from_wire(topic.clone(), record));
        Matches {
            records: records.collect(),
            searched_offsets,
            total_offsets,
            searched_bytes,
            held_offsets,
            deleted_offsets,
        }
    }
}
