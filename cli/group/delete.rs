//! `raftline group delete`: a whole group, or its offsets in one topic.

use serde_json::{Value, json};

use crate::connection::ClientFlags;
use crate::failure::Result;
use crate::output::{Output, count};

pub async fn group(out: &mut Output, client: &ClientFlags, group: &str) -> Result {
    client.admin().await?.delete_group(group).await?;
    if client.json { out.json(&json!({ "name": group })) } else { out.line(format!("deleted group {group}")) }
}

pub async fn offsets(
    out: &mut Output,
    client: &ClientFlags,
    group: &str,
    topic: &str,
    partition: Option<u32>,
) -> Result {
    let deleted = client.admin().await?.delete_group_offsets(group, topic, partition.as_slice()).await?;
    if client.json {
        let partitions = deleted.iter().map(
            |(at, offset)| json!({ "topic": *at.topic, "partition": at.partition, "committed": offset }),
        );
        return out.json(&json!({ "name": group, "partitions": partitions.collect::<Value>() }));
    }
    out.line(format!(
        "deleted the offsets of group {group} in {}",
        count(deleted.len() as u64, "partition")
    ))?;
    let rows = deleted
        .iter()
        .map(|(at, offset)| [at.topic.to_string(), at.partition.to_string(), offset.to_string()]);
    out.table(["TOPIC", "PARTITION", "COMMITTED"], rows)
}
