//! What a change of settings would delete. Only the partitions' leaders know, so each is asked.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use raftline_metadata::access::Rights;
use raftline_metadata::{Broker, Change, Delta, Entry, Image, Record};
use raftline_proto::internal::{PreviewDeletionRequest, TopicDeletion};
use raftline_proto::{ClusterId, Error, TopicId, v1};
use raftline_rpc::internal::replication_client::ReplicationClient;
use raftline_rpc::{Dialer, with_limits};
use tokio::time::timeout;

use crate::blocking;
use crate::fault::fatal;

const ANSWER_LIMIT: Duration = Duration::from_secs(3);
const NAMED_TOPICS: usize = 10;

/// What `change` would delete if it were applied to `image`. Topics that the caller may not see are counted,
/// and not named.
pub async fn preview(
    dialer: &Dialer,
    image: Image,
    change: Record,
    rights: Rights,
) -> Result<v1::Deletion, Error> {
    let changes = vec![Change { cause: String::new(), records: vec![change] }];
    let entry = Entry { unix_ms: image.unix_ms(), decided_on: image.offset(), changes };
    let (before, encoded) = (image.clone(), entry.encode());
    let (at_risk, leaders) = blocking(move || {
        let mut after = before.clone();
        after.apply_records(&entry.changes[0].records, &mut Delta::default()).map_err(fatal)?;
        let tightened = before.topics().filter(|old| {
            after.topic(old.id).is_some_and(|new| new.settings.deletes_more_than(&old.settings))
        });
        let partitions: Vec<_> = tightened.flat_map(|topic| &topic.partitions).map(|it| it.leader).collect();
        Ok::<_, Error>((partitions.len() as u64, partitions.into_iter().flatten().collect::<BTreeSet<_>>()))
    })
    .await?;
    let ask = async |broker: &Broker| {
        let request = PreviewDeletionRequest {
            cluster_id: image.cluster_id().map(ClusterId::to_bytes).unwrap_or_default(),
            broker_id: broker.id.0,
            entry: encoded.clone(),
        };
        let mut client = with_limits!(ReplicationClient::new(dialer.channel(&broker.address).ok()?));
        Some(timeout(ANSWER_LIMIT, client.preview_deletion(request)).await.ok()?.ok()?.into_inner().topics)
    };
    let answers =
        join_all(image.brokers().filter(|broker| leaders.contains(&broker.id)).map(ask).collect::<Vec<_>>());
    Ok(sum(&image, at_risk, answers.await.into_iter().flatten().flatten(), &rights))
}

fn sum(
    image: &Image,
    at_risk: u64,
    answers: impl Iterator<Item = TopicDeletion>,
    rights: &Rights,
) -> v1::Deletion {
    let mut total = v1::Deletion { unknown_partitions: at_risk, ..Default::default() };
    let mut by_topic = BTreeMap::<&str, u64>::new();
    for part in answers {
        total.unknown_partitions = total.unknown_partitions.saturating_sub(part.led_partitions);
        total.partitions += part.losing_partitions;
        total.records += part.records;
        total.bytes += part.bytes;
        total.compacted_bytes += part.compacted_bytes;
        let topic = TopicId::from_bytes(&part.topic_id).ok().and_then(|id| image.topic(id));
        if let Some(topic) = topic.filter(|topic| rights.sees_topic(&topic.name)) {
            *by_topic.entry(&topic.name).or_default() += part.bytes + part.compacted_bytes;
        }
    }
    let mut topics: Vec<_> = by_topic.into_iter().filter(|(_, bytes)| *bytes > 0).collect();
    topics.sort_by_key(|(_, bytes)| Reverse(*bytes));
    total.topics = topics.into_iter().take(NAMED_TOPICS).map(|(name, _)| name.to_owned()).collect();
    total
}
