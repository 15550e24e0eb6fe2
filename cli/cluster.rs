//! `raftline cluster`: the brokers, and the health of their partitions.

use raftline_client::{Broker, BrokerState, ClusterStatus};
use serde_json::{Value, json};

use crate::failure::Result;
use crate::flags::ClientFlags;
use crate::output::{Output, count, or_dash};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Show each broker's state, and how many partitions need attention
    Status {
        #[command(flatten)]
        client: ClientFlags,
    },
}

pub async fn run(command: Command, out: &mut Output) -> Result {
    match command {
        Command::Status { client } => {
            let cluster = client.admin().await?.cluster_status().await?;
            if client.json { out.json(&status_json(&cluster)) } else { status(out, &cluster) }
        }
    }
}

fn status(out: &mut Output, cluster: &ClusterStatus) -> Result {
    out.line(format!("cluster {}, at metadata offset {}", cluster.cluster_id, cluster.metadata_offset))?;
    out.line(match cluster.active_controller {
        Some(id) => format!("controller {id} is active, in epoch {}", cluster.controller_epoch),
        None => "no controller is active: this is one broker's last view, and nothing can change".into(),
    })?;
    out.line(format!(
        "{}, {}: {} offline, {} under-replicated, {} below min.insync.replicas",
        count(cluster.topics, "topic"),
        count(cluster.partitions, "partition"),
        cluster.offline_partitions,
        cluster.under_replicated_partitions,
        cluster.under_min_isr_partitions,
    ))?;
    out.end_line()?;
    let row = |broker: &Broker| {
        [
            broker.id.to_string(),
            broker.state.to_string(),
            broker.address.clone(),
            or_dash(broker.rack.as_ref()),
            broker.replicas.to_string(),
            broker.leaders.to_string(),
            or_dash((broker.state != BrokerState::Active).then_some(&broker.reason)),
        ]
    };
    out.table(
        ["BROKER", "STATE", "ADDRESS", "RACK", "REPLICAS", "LEADS", "WHY"],
        cluster.brokers.iter().map(row),
    )
}

fn status_json(cluster: &ClusterStatus) -> Value {
    let brokers = cluster.brokers.iter().map(|broker| {
        json!({
            "id": broker.id,
            "state": broker.state.to_string(),
            "reason": broker.reason,
            "address": broker.address,
            "rack": broker.rack,
            "epoch": broker.epoch,
            "replicas": broker.replicas,
            "leaders": broker.leaders,
        })
    });
    json!({
        "cluster_id": cluster.cluster_id,
        "metadata_offset": cluster.metadata_offset,
        "active_controller": cluster.active_controller,
        "controller_epoch": cluster.controller_epoch,
        "topics": cluster.topics,
        "partitions": cluster.partitions,
        "offline_partitions": cluster.offline_partitions,
        "under_replicated_partitions": cluster.under_replicated_partitions,
        "under_min_isr_partitions": cluster.under_min_isr_partitions,
        "brokers": brokers.collect::<Value>(),
    })
}
