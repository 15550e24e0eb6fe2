//! `raftline metadata show`: the whole image at one offset.

use raftline_proto::v1::show_metadata_request::At;
use raftline_proto::v1::{Broker, ClusterSummary, GroupWithSettings, Setting, ShowMetadataRequest, Topic};
use raftline_proto::{ClusterId, TopicId};
use serde_json::{Map, Value, json};

use super::source::{Flags, Source};
use crate::failure::{Failure, Result};
use crate::moment::{Moment, local_time, utc_time};
use crate::output::{Output, id_list, or_dash};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Show the past: an offset, a time like "2026-03-01 14:02" or RFC 3339, or how long ago, like 10m
    #[arg(long, value_name = "OFFSET_OR_TIME", value_parser = Moment::parse)]
    at: Option<Moment>,
    /// Show only this topic
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    #[command(flatten)]
    source: Flags,
}

pub async fn run(args: Args, out: &mut Output) -> Result {
    let at = args.at.map(|moment| match moment {
        Moment::Offset(offset) => At::Offset(offset),
        Moment::UnixMs(time) => At::UnixMs(time),
    });
    let request = &ShowMetadataRequest { topic: args.topic.unwrap_or_default(), at };
    let mut parts = Source::new(&args.source)?.show(request).await?;
    let (mut cluster, mut topics, mut groups) = (None, Vec::new(), Vec::new());
    while let Some(part) = parts.next().await? {
        cluster = cluster.or(part.cluster);
        topics.extend(part.topics);
        groups.extend(part.groups);
    }
    let cluster = cluster.ok_or_else(|| Failure::new("the node sent no metadata"))?;
    if args.source.client.json {
        out.json(&image_json(&cluster, &topics, &groups)?)
    } else {
        tables(out, &cluster, &topics, &groups)
    }
}

fn state(broker: &Broker) -> String {
    broker.state().as_str_name().trim_start_matches("BROKER_STATE_").to_lowercase()
}

fn own_settings(settings: &[Setting]) -> String {
    let own = settings.iter().filter(|setting| !setting.is_default);
    let own: Vec<_> = own.map(|setting| format!("{}={}", setting.name, setting.display)).collect();
    or_dash((!own.is_empty()).then(|| own.join(" ")))
}

fn tables(
    out: &mut Output,
    cluster: &ClusterSummary,
    topics: &[Topic],
    groups: &[GroupWithSettings],
) -> Result {
    out.line(format!(
        "cluster {} at offset {} ({}), in controller epoch {}",
        ClusterId::from_bytes(&cluster.cluster_id)?,
        cluster.metadata_offset,
        local_time(cluster.metadata_unix_ms),
        cluster.controller_epoch,
    ))?;
    out.end_line()?;
    let brokers = cluster.brokers.iter().map(|broker| {
        let rack = or_dash(broker.rack.as_ref());
        [broker.id.to_string(), state(broker), broker.address.clone(), rack, broker.reason.clone()]
    });
    out.table(["BROKER", "STATE", "ADDRESS", "RACK", "WHY"], brokers)?;
    if !groups.is_empty() {
        out.end_line()?;
        out.table(
            ["GROUP", "SETTINGS"],
            groups.iter().map(|it| [it.name.clone(), own_settings(&it.settings)]),
        )?;
    }
    if topics.is_empty() {
        return Ok(());
    }
    out.end_line()?;
    let settings = topics
        .iter()
        .map(|topic| [topic.name.clone(), topic.partitions.len().to_string(), own_settings(&topic.settings)]);
    out.table(["TOPIC", "PARTITIONS", "SETTINGS"], settings)?;
    out.end_line()?;
    let partitions = topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| {
            let [replicas, isr, eligible] =
                [&partition.replicas, &partition.isr, &partition.eligible].map(|ids| id_list(ids));
            let name = format!("{}/{}", topic.name, partition.partition);
            [name, or_dash(partition.leader), partition.leader_epoch.to_string(), replicas, isr, eligible]
        })
    });
    out.table(["PARTITION", "LEADER", "EPOCH", "REPLICAS", "IN-SYNC", "ELIGIBLE"], partitions)
}

fn image_json(cluster: &ClusterSummary, topics: &[Topic], groups: &[GroupWithSettings]) -> Result<Value> {
    let brokers = cluster.brokers.iter().map(|broker| {
        let Broker { id, reason, address, rack, epoch, .. } = broker;
        json!({ "id": id, "state": state(broker), "reason": reason, "address": address, "rack": rack, "epoch": epoch })
    });
    let groups = groups.iter().map(|group| {
        let settings = group.settings.iter().map(|setting| (setting.name.clone(), json!(setting.value)));
        json!({ "name": group.name, "settings": settings.collect::<Map<_, _>>() })
    });
    Ok(json!({
        "cluster_id": ClusterId::from_bytes(&cluster.cluster_id)?.to_string(),
        "offset": cluster.metadata_offset,
        "time": utc_time(cluster.metadata_unix_ms),
        "controller_epoch": cluster.controller_epoch,
        "brokers": brokers.collect::<Value>(),
        "groups": groups.collect::<Value>(),
        "topics": topics.iter().map(topic_json).collect::<Result<Value>>()?,
    }))
}

/// The same form as `topic describe` has, without the sizes and offsets.
fn topic_json(Topic { name, id, settings, partitions, mirror }: &Topic) -> Result<Value> {
    let sources =
        settings.iter().map(|it| (it.name.clone(), json!(raftline_metadata::view::source_name(it.source()))));
    let settings = settings.iter().map(|setting| (setting.name.clone(), json!(setting.value)));
    let partitions = partitions.iter().map(|p| {
        json!({
            "partition": p.partition,
            "leader": p.leader,
            "leader_epoch": p.leader_epoch,
            "replicas": p.replicas,
            "isr": p.isr,
            "eligible": p.eligible,
            "target": (!p.target.is_empty()).then_some(&p.target),
        })
    });
    Ok(json!({
        "name": name,
        "id": TopicId::from_bytes(id)?.to_string(),
        "mirror": (!mirror.is_empty()).then_some(mirror),
        "settings": settings.collect::<Map<_, _>>(),
        "sources": sources.collect::<Map<_, _>>(),
        "partitions": partitions.collect::<Value>(),
    }))
}
