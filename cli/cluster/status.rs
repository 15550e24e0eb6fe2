//! `raftline cluster status`: a verdict, what to do about it, and each broker.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use raftline_metadata::Ailment;
use raftline_metadata::level::{Level, node_name, role_name, upgradable_to};
use raftline_metadata::problems::{
    Problem, START_CONTROLLERS, Verdict, brokers, notes, partitions, problems, state,
};
use raftline_proto::v1::{BrokerState, CheckHealthResponse, ClusterSummary};
use raftline_proto::{ClusterId, ids, v1};
use serde_json::{Value, json};

use super::{Operator, backup, upgrade};
use crate::connection::ClientFlags;
use crate::failure::{Failure, Result};
use crate::output::{Output, count, or_dash};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Exit with status 1 unless the cluster is healthy
    #[arg(long)]
    check: bool,
    /// Exit with status 1 unless every partition of this broker would take writes without it
    #[arg(long, value_name = "ID")]
    can_stop: Option<u32>,
    #[command(flatten)]
    client: ClientFlags,
}

pub async fn run(Args { check, can_stop, client }: Args, out: &mut Output) -> Result {
    let request = v1::CheckHealthRequest { without_broker: can_stop };
    let operator = Operator::new(&client)?;
    let mut health = operator.call(|mut stub| async move { stub.check_health(request).await }).await?;
    let cluster = health.cluster.take().unwrap_or_default();
    if health.nodes.is_empty() && cluster.active_controller.is_some() {
        // The verdict matters more than the releases, which then stay unknown.
        health.nodes = upgrade::ask_each_node(&client, &operator, &cluster).await.unwrap_or_default();
    }
    let (problems, notes) = (problems(&cluster, &health), notes(&cluster, &health));
    let verdict = Verdict::of(&problems);
    let stop = can_stop.map(|id| (id, check_stop(id, &cluster, &health)));
    if client.json {
        let mut json = status_json(&cluster, &health, &problems, &notes)?;
        if let Some((_, answer)) = &stop {
            json["can_stop"] = answer.is_ok().into();
        }
        out.json(&json)?;
    } else {
        show_verdict(out, &cluster, &problems, &notes)?;
        if let Some((id, Ok(()))) = stop {
            out.line(format!("broker {id} is safe to stop"))?;
        }
        show_cluster(out, &cluster, &health)?;
    }
    out.flush()?;
    match (stop, problems.first()) {
        (Some((_, answer)), _) => answer,
        (None, Some(worst)) if check => {
            Err(Failure::new(format!("the cluster is {}: {}", verdict.name(), worst.what)))
        }
        _ => Ok(()),
    }
}

fn check_stop(id: u32, cluster: &ClusterSummary, health: &CheckHealthResponse) -> Result {
    let unsafe_to = |why: String| Failure::new(format!("broker {id} is not safe to stop: {why}"));
    match &health.dependent {
        _ if cluster.active_controller.is_none() => {
            Err(unsafe_to("no controller is active to hand its partitions over".into())
                .help(START_CONTROLLERS))
        }
        Some(dependent) => Err(unsafe_to(format!("{} would take no writes", partitions(dependent))).help(
            match &dependent.brokers[..] {
                [] => format!("give them more replicas, or run `raftline cluster drain {id}`"),
                behind => format!("wait until {} back in sync", brokers(behind, " is", " are")),
            },
        )),
        None => Ok(()),
    }
}

fn show_verdict(
    out: &mut Output,
    cluster: &ClusterSummary,
    problems: &[Problem],
    notes: &[Problem],
) -> Result {
    let verdict = Verdict::of(problems);
    out.line(format!("{}: {}", verdict.name(), verdict.meaning(cluster)))?;
    for Problem { what, advice, .. } in problems.iter().chain(notes) {
        out.line(format!("  {what}"))?;
        out.line(format!("    to do: {advice}"))?;
    }
    if cluster.moving_partitions > 0 {
        let moving = count(cluster.moving_partitions, "partition");
        out.line(format!("  {moving} moving: `raftline cluster moves` shows where"))?;
    }
    Ok(())
}

fn show_cluster(out: &mut Output, cluster: &ClusterSummary, health: &CheckHealthResponse) -> Result {
    out.end_line()?;
    out.line(format!("cluster {}, at metadata offset {}", cluster_id(cluster)?, cluster.metadata_offset))?;
    if let Some(id) = cluster.active_controller {
        out.line(format!("controller {id} is active, in epoch {}", cluster.controller_epoch))?;
    }
    out.line(format!("level {}; {}", Level::of(cluster), releases(&health.nodes)))?;
    out.line(format!(
        "{}, {}: {} offline, {} under-replicated, {} below min.insync.replicas, {} moving",
        count(cluster.topics, "topic"),
        count(cluster.partitions, "partition"),
        cluster.offline_partitions,
        cluster.under_replicated_partitions,
        cluster.under_min_isr_partitions,
        cluster.moving_partitions,
    ))?;
    health.store.iter().try_for_each(|store| out.line(backup::store_line(store)))?;
    out.end_line()?;
    let row = |broker: &v1::Broker| {
        let vitals = health.vitals.iter().find(|vitals| vitals.id == broker.id);
        let size =
            |bytes: Option<u64>| or_dash(bytes.map(|bytes| ByteSize(bytes).to_string().replace(' ', "")));
        // Only a controller would notice that a broker has died.
        let is_unknown = cluster.active_controller.is_none() && broker.state() == BrokerState::Active;
        [
            broker.id.to_string(),
            format!(
                "{}{}",
                if is_unknown { "unknown" } else { state(broker) },
                if broker.draining { ",draining" } else { "" }
            ),
            broker.address.clone(),
            or_dash(broker.rack.as_ref()),
            broker.replicas.to_string(),
            broker.leaders.to_string(),
            or_dash(vitals.map(|vitals| vitals.metadata_lag)),
            size(vitals.map(|vitals| vitals.log_bytes)),
            size(vitals.map(|vitals| vitals.available_bytes)),
            match broker.state() {
                BrokerState::Active => or_dash(Ailment::from_wire(broker.ailment())),
                _ => broker.reason.clone(),
            },
        ]
    };
    out.table(
        ["BROKER", "STATE", "ADDRESS", "RACK", "REPLICAS", "LEADS", "METADATA-LAG", "LOGS", "FREE", "WHY"],
        cluster.brokers.iter().map(row),
    )
}

/// `every node runs 0.2.0`, or which nodes run which release.
fn releases(nodes: &[v1::NodeRelease]) -> String {
    let mut by_release = BTreeMap::<_, Vec<_>>::new();
    for node in nodes {
        by_release.entry(node.release.as_deref()).or_default().push(node_name(node.node.unwrap_or_default()));
    }
    match by_release.first_key_value() {
        None => "the nodes' releases are unknown".into(),
        Some((Some(release), _)) if by_release.len() == 1 => format!("every node runs {release}"),
        Some(_) => {
            let parts = by_release.iter().rev().map(|(release, names)| {
                format!("{} on {}", release.unwrap_or("an unknown release"), ids::list(names))
            });
            parts.collect::<Vec<_>>().join("; ")
        }
    }
}

fn cluster_id(cluster: &ClusterSummary) -> Result<String> {
    Ok(ClusterId::from_bytes(&cluster.cluster_id)?.to_string())
}

fn status_json(
    cluster: &ClusterSummary,
    health: &CheckHealthResponse,
    problems: &[Problem],
    notes: &[Problem],
) -> Result<Value> {
    let brokers = cluster.brokers.iter().map(|broker| {
        let vitals = health.vitals.iter().find(|vitals| vitals.id == broker.id);
        json!({
            "id": broker.id,
            "state": state(broker),
            "draining": broker.draining,
            "reason": broker.reason,
            "set_aside_bytes": vitals.map(|vitals| vitals.kept_aside_bytes + vitals.replaced_aside_bytes),
            "ailment": Ailment::from_wire(broker.ailment()).map(Ailment::name),
            "address": broker.address,
            "rack": broker.rack,
            "epoch": broker.epoch,
            "replicas": broker.replicas,
            "leaders": broker.leaders,
            "metadata_lag": vitals.map(|vitals| vitals.metadata_lag),
            "log_bytes": vitals.map(|vitals| vitals.log_bytes),
            "available_bytes": vitals.map(|vitals| vitals.available_bytes),
            "total_bytes": vitals.map(|vitals| vitals.total_bytes),
        })
    });
    let listed = |problems: &[Problem]| -> Value {
        problems.iter().map(|problem| json!({ "problem": problem.what, "advice": problem.advice })).collect()
    };
    let nodes = health.nodes.iter().map(|node| {
        let name = node.node.unwrap_or_default();
        json!({ "role": role_name(name), "id": name.id, "release": node.release, "level": node.level })
    });
    let level = Level::of(cluster);
    Ok(json!({
        "verdict": Verdict::of(problems).name(),
        "problems": listed(problems),
        "notes": listed(notes),
        "level": level.0,
        "upgradable_to": upgradable_to(level, &health.nodes).map(|level| level.0),
        "nodes": nodes.collect::<Value>(),
        "cluster_id": cluster_id(cluster)?,
        "metadata_offset": cluster.metadata_offset,
        "active_controller": cluster.active_controller,
        "controller_epoch": cluster.controller_epoch,
        "topics": cluster.topics,
        "partitions": cluster.partitions,
        "offline_partitions": cluster.offline_partitions,
        "under_replicated_partitions": cluster.under_replicated_partitions,
        "under_min_isr_partitions": cluster.under_min_isr_partitions,
        "stalled_partitions": cluster.stalled_partitions,
        "moving_partitions": cluster.moving_partitions,
        "object_store": health.store.as_ref().map(backup::store_json),
        "brokers": brokers.collect::<Value>(),
    }))
}
