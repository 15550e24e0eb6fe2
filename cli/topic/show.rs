//! `topic list` and `topic describe`: the metadata, beside the sizes and offsets that the leaders give.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use raftline_client::{Topic, TopicSummary, Usage};
use serde_json::{Map, Value, json};

use super::summary_json;
use crate::connection::ClientFlags;
use crate::failure::{Result, warn};
use crate::output::{Output, id_list, or_dash};

pub async fn list(out: &mut Output, client: &ClientFlags) -> Result {
    let admin = client.admin().await?;
    let topics = admin.list_topics().await?;
    let totals =
        if topics.is_empty() { None } else { or_warn(admin.measure_topics().await) }.unwrap_or_default();
    let total = |topic: &TopicSummary| totals.get(&topic.name).copied();
    if client.json {
        let topics = topics.iter().map(|topic| with_usage(summary_json(topic), total(topic)));
        return out.json(&json!({ "topics": topics.collect::<Value>() }));
    }
    let row = |topic: &TopicSummary| {
        let [size, start, end] = cells(total(topic));
        [
            topic.name.clone(),
            topic.partitions.to_string(),
            topic.replicas.to_string(),
            topic.offline_partitions.to_string(),
            topic.under_replicated_partitions.to_string(),
            size,
            start,
            end,
        ]
    };
    let header = ["TOPIC", "PARTITIONS", "REPLICAS", "OFFLINE", "UNDER-REPLICATED", "SIZE", "START", "END"];
    out.table(header, topics.iter().map(row))
}

pub async fn describe(out: &mut Output, client: &ClientFlags, name: &str) -> Result {
    let admin = client.admin().await?;
    let topic = admin.describe_topic(name).await?;
    let usage = or_warn(admin.measure_topic(name).await).filter(|usage| usage.id == topic.id);
    let (total, usage) = usage.map(|usage| (usage.total, usage.partitions)).unwrap_or_default();
    if client.json {
        return out.json(&with_usage(topic_json(&topic, &usage), total));
    }
    out.line(format!("topic {} (id {})", topic.name, topic.id))?;
    if let Some(mirror) = &topic.mirror {
        out.line(format!("a read-only copy for mirror {mirror}; see `raftline mirror status {mirror}`"))?;
    }
    out.line(format!(
        "size {}",
        total.map_or(UNKNOWN.into(), |total| format!("{} in each copy", ByteSize(total.bytes)))
    ))?;
    if let Some((stored, evicted)) = total.and_then(|total| Some((total.stored_bytes?, total.evicted_bytes)))
    {
        out.line(format!(
            "{} in the object store, of which {} is only there",
            ByteSize(stored),
            ByteSize(evicted)
        ))?;
    }
    out.end_line()?;
    let settings =
        topic.settings.iter().map(|it| [it.name.clone(), it.display.clone(), it.source.to_string()]);
    out.table(["SETTING", "VALUE", "FROM"], settings)?;
    out.end_line()?;
    let partitions = topic.partitions.iter().map(|partition| {
        let [size, start, end] = cells(usage.get(&partition.partition).copied());
        [
            partition.partition.to_string(),
            or_dash(partition.leader),
            partition.leader_epoch.to_string(),
            id_list(&partition.replicas),
            id_list(&partition.isr),
            id_list(&partition.eligible),
            id_list(&partition.target),
            size,
            start,
            end,
        ]
    });
    let header = [
        "PARTITION",
        "LEADER",
        "EPOCH",
        "REPLICAS",
        "IN-SYNC",
        "ELIGIBLE",
        "MOVING-TO",
        "SIZE",
        "START",
        "END",
    ];
    out.table(header, partitions)
}

const UNKNOWN: &str = "unknown";

/// The metadata is worth showing by itself, as when the node is a controller or runs release 0.1.0.
fn or_warn<T>(measured: raftline_client::Result<T>) -> Option<T> {
    measured.inspect_err(|error| warn(&format!("sizes and offsets are unknown: {}", error.message()))).ok()
}

/// They have no spaces, so that columns can be split on them.
fn cells(usage: Option<Usage>) -> [String; 3] {
    match usage {
        Some(Usage { start, end, bytes, .. }) => {
            [ByteSize(bytes).to_string().replace(' ', ""), start.to_string(), end.to_string()]
        }
        None => [UNKNOWN; 3].map(String::from),
    }
}

/// What is unknown is `null`.
fn with_usage(mut json: Value, usage: Option<Usage>) -> Value {
    json["bytes"] = json!(usage.map(|usage| usage.bytes));
    json["stored_bytes"] = json!(usage.and_then(|usage| usage.stored_bytes));
    json["evicted_bytes"] = json!(usage.map(|usage| usage.evicted_bytes));
    json["start_offset"] = json!(usage.map(|usage| usage.start));
    json["end_offset"] = json!(usage.map(|usage| usage.end));
    json
}

fn topic_json(topic: &Topic, usage: &BTreeMap<u32, Usage>) -> Value {
    let settings: Map<_, _> =
        topic.settings.iter().map(|setting| (setting.name.clone(), setting.value.as_str().into())).collect();
    let sources: Map<_, _> = topic
        .settings
        .iter()
        .map(|setting| (setting.name.clone(), setting.source.to_string().into()))
        .collect();
    let partitions = topic.partitions.iter().map(|partition| {
        let json = json!({
            "partition": partition.partition,
            "leader": partition.leader,
            "leader_epoch": partition.leader_epoch,
            "replicas": partition.replicas,
            "isr": partition.isr,
            "eligible": partition.eligible,
            "target": (!partition.target.is_empty()).then_some(&partition.target),
        });
        with_usage(json, usage.get(&partition.partition).copied())
    });
    json!({
        "name": topic.name,
        "id": topic.id,
        "mirror": topic.mirror,
        "settings": settings,
        "sources": sources,
        "partitions": partitions.collect::<Value>(),
    })
}
