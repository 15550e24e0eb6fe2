//! The deleted topics that can still be restored. It needs no quorum.

use raftline_broker::Api;
use raftline_proto::{Error, TopicId};
use serde_json::{Value, json};

use super::Query;

const MAX_TOPICS: usize = 100;

pub async fn list(api: &Api, query: &Query) -> Result<Value, Error> {
    let topics = api.deleted_topics(query.caller.rights()).await?;
    let listed = topics.iter().take(MAX_TOPICS).map(|topic| {
        Ok(json!({
            "name": topic.name,
            "id": TopicId::from_bytes(&topic.id)?.to_string(),
            "partitions": topic.partitions,
            "deleted_unix_ms": topic.deleted_unix_ms,
            "purge_unix_ms": topic.purge_unix_ms,
        }))
    });
    Ok(json!({ "total": topics.len(), "topics": listed.collect::<Result<Value, Error>>()? }))
}
