//! `topic restore` and `topic list --deleted`.

use raftline_client::{Admin, DeletedTopic};
use raftline_metadata::check_topic_name;
use raftline_proto::TopicId;
use serde_json::{Value, json};

use super::changed;
use crate::connection::ClientFlags;
use crate::failure::{Failure, Result, warn};
use crate::moment::{local_time, utc_time};
use crate::output::{Output, count};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The name that the topic had
    name: String,
    /// Restore it under this name
    #[arg(long = "as", value_name = "NEW")]
    new_name: Option<String>,
    /// Which of several deleted topics with that name [default: the one that was deleted last]
    #[arg(long, value_name = "ID")]
    id: Option<TopicId>,
    #[command(flatten)]
    client: ClientFlags,
}

pub async fn run(Args { name, new_name, id, client }: Args, out: &mut Output) -> Result {
    let new_name = new_name.unwrap_or_else(|| name.clone());
    check_topic_name(&new_name)?;
    let admin = client.admin().await?;
    let deleted = find(&admin, &name, id).await?;
    let (latest, older) = deleted.split_first().ok_or_else(|| not_kept("restore", &name, id))?;
    changed(out, &client, "restored", &admin.restore_topic(latest, &new_name).await?)?;
    if !older.is_empty() {
        let older = count(older.len() as u64, "older deleted topic");
        warn(&format!(
            "the cluster also keeps {older} named {name}: see `raftline topic list --deleted`, and pass --id"
        ));
    }
    Ok(())
}

pub async fn list(out: &mut Output, client: &ClientFlags) -> Result {
    let topics = client.admin().await?.list_deleted_topics().await?;
    if client.json {
        return out.json(&json!({ "topics": topics.iter().map(deleted_json).collect::<Value>() }));
    } else if topics.is_empty() {
        return out.line("no deleted topic can be restored");
    }
    let row = |topic: &DeletedTopic| {
        [
            topic.name.clone(),
            topic.partitions.to_string(),
            topic.replicas.to_string(),
            local_time(topic.deleted_unix_ms),
            topic.purge_unix_ms.map_or("purged on request".into(), local_time),
            topic.id.clone(),
        ]
    };
    out.table(["TOPIC", "PARTITIONS", "REPLICAS", "DELETED", "KEPT-UNTIL", "ID"], topics.iter().map(row))
}

/// The deleted topics with this name, and this id if there is one. The latest deletion comes first.
pub(super) async fn find(admin: &Admin, name: &str, id: Option<TopicId>) -> Result<Vec<DeletedTopic>> {
    let mut topics = admin.list_deleted_topics().await?;
    topics.retain(|topic| topic.name == name && id.is_none_or(|id| topic.id == id.to_string()));
    Ok(topics)
}

pub(super) fn not_kept(verb: &str, name: &str, id: Option<TopicId>) -> Failure {
    let with_id = id.map(|id| format!(" and id {id}")).unwrap_or_default();
    Failure::new(format!("cannot {verb} topic {name:?}: no deleted topic with that name{with_id} exists"))
        .help("`raftline topic list --deleted` shows those that are kept, and that you may describe")
        .help(format!("`raftline metadata why {name}` says what became of this one"))
}

fn deleted_json(topic: &DeletedTopic) -> Value {
    json!({
        "name": topic.name,
        "id": topic.id,
        "partitions": topic.partitions,
        "replicas": topic.replicas,
        "deleted": utc_time(topic.deleted_unix_ms),
        "kept_until": topic.purge_unix_ms.and_then(utc_time),
    })
}
