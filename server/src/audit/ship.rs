//! Writes a node's entries to the audit trail's topic, through any broker. One may be stored twice after a failover.

use std::time::Duration;

use raftline_metadata::{AUDIT_TOPIC, Image};
use raftline_proto::v1::{CreateTopicRequest, NewRecord, ProduceRecordsRequest};
use raftline_proto::{Error, ErrorCode, TopicId};
use raftline_rpc::v1::records_client::RecordsClient;
use raftline_rpc::v1::topics_client::TopicsClient;
use raftline_rpc::{Channel, Dialer};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{Audit, Entry};

const VERSION: u32 = 1;
const ENTRIES_AT_ONCE: usize = 200;
/// Entries gather for this long, so that a stream of them costs few syncs.
const GATHER: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(15);
/// A shorter outage is a start or a failover.
const COMPLAIN_AFTER: Duration = Duration::from_secs(30);

pub fn text(Entry { event, count, unix_ms }: &Entry, node: &str) -> String {
    let value = json!({
        "version": VERSION,
        "unix_ms": unix_ms,
        "node": node,
        "kind": event.deed.kind.name(),
        "user": event.user.as_deref(),
        "address": event.address,
        "action": event.deed.action,
        "outcome": event.deed.outcome.name(),
        "cause": event.deed.cause,
        "count": count,
    });
    value.to_string()
}

/// It never returns.
pub async fn run(audit: &Audit, node: &str, dialer: &Dialer, image: impl Fn() -> Image) {
    let (mut channel, mut failing_since) = (None, None);
    for turn in 0.. {
        let (entries, image) = (audit.next(ENTRIES_AT_ONCE).await, image());
        let attempt = async {
            let open = match channel.take() {
                Some(open) => open,
                None => dial(dialer, &image, turn)?,
            };
            store(open.clone(), &image, &entries, node).await.map(|()| open)
        };
        let late = |_| Err(Error::new(ErrorCode::TimedOut, "the broker did not answer"));
        match timeout(PATIENCE, attempt).await.unwrap_or_else(late) {
            Ok(open) => {
                audit.on_stored(entries.len());
                (channel, failing_since) = (Some(open), None);
                sleep(if entries.len() < ENTRIES_AT_ONCE { GATHER } else { Duration::ZERO }).await;
            }
            Err(error) => {
                if failing_since.get_or_insert(Instant::now()).elapsed() >= COMPLAIN_AFTER {
                    tracing::warn!(
                        "cannot write to the audit trail, and {} entries wait: {error}",
                        audit.figures().waiting
                    );
                    failing_since = None;
                }
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

fn dial(dialer: &Dialer, image: &Image, turn: usize) -> Result<Channel, Error> {
    let active = Vec::from_iter(image.brokers().filter(|broker| image.is_active(broker.id)));
    let chosen = turn
        .checked_rem(active.len())
        .ok_or_else(|| Error::new(ErrorCode::Unavailable, "no broker is active"))?;
    dialer.channel(&active[chosen].address)
}

async fn store(channel: Channel, image: &Image, entries: &[Entry], node: &str) -> Result<(), Error> {
    if image.topic_named(AUDIT_TOPIC).is_none() {
        let request = CreateTopicRequest {
            name: AUDIT_TOPIC.into(),
            topic_id: TopicId::random().to_bytes(),
            ..Default::default()
        };
        let created = TopicsClient::new(channel.clone()).create_topic(request).await.map_err(Error::from);
        created.err().filter(|error| error.code != ErrorCode::TopicExists).map_or(Ok(()), Err)?;
    }
    let records =
        entries.iter().map(|entry| NewRecord { value: Some(text(entry, node).into()), ..Default::default() });
    let request =
        ProduceRecordsRequest { topic: AUDIT_TOPIC.into(), records: records.collect(), ..Default::default() };
    let results = RecordsClient::new(channel).produce(request).await?.into_inner().results;
    results.into_iter().find_map(|result| result.error).map_or(Ok(()), |error| Err(error.into()))
}
