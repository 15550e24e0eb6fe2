//! `raftline cluster repair`: what self-repair is doing or would do, and which partitions it must leave alone.

use raftline_metadata::problems::partitions;
use raftline_proto::v1;
use raftline_proto::v1::start_moves_request::Goal;
use serde_json::{Value, json};

use super::{Operator, selector};
use crate::connection::ClientFlags;
use crate::failure::{Failure, Result};
use crate::output::{Output, count, id_list};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Let it move these topics or partitions, or with none all, although an operator chose their replicas
    #[arg(long, value_name = "TOPIC[/PARTITION]", value_parser = selector, num_args = 0..)]
    unpin: Option<Vec<v1::Selector>>,
    #[command(flatten)]
    client: ClientFlags,
}

pub async fn run(Args { unpin, client }: Args, out: &mut Output) -> Result {
    if let Some(partitions) = unpin {
        let unpinned = Operator::new(&client)?
            .start(&Goal::Unpin(v1::Unpinning { partitions }), false, 0)
            .await?
            .partitions;
        return match client.json {
            true => out.json(&json!({ "unpinned": unpinned })),
            false => out.line(format!("unpinned {}", count(unpinned, "partition"))),
        };
    }
    let health = super::health(&client).await?;
    let cluster = health.cluster.unwrap_or_default();
    let status = health.self_repair.ok_or_else(|| match cluster.active_controller {
        Some(_) => Failure::new("self-repair needs level 2").help("run `raftline cluster upgrade`"),
        None => Failure::new("no controller is active, so nothing is repaired"),
    })?;
    if client.json {
        let advised = status.advised.iter().map(|it| {
            json!({ "topic": it.topic, "partition": it.partition, "from": it.from, "to": it.to, "cause": it.cause })
        });
        return out.json(&json!({
            "mode": status.mode,
            "hindrance": Some(&status.hindrance).filter(|it| !it.is_empty()),
            "moving_partitions": cluster.moving_partitions,
            "stranded_partitions": status.stranded_partitions,
            "pinned_partitions": health.pinned.map_or(0, |pinned| pinned.partitions),
            "advised_partitions": status.advised_partitions,
            "advised": advised.collect::<Value>(),
        }));
    }
    out.line(format!(
        "auto.repair.mode is {}; {} moving",
        status.mode,
        count(cluster.moving_partitions, "partition")
    ))?;
    if !status.hindrance.is_empty() {
        out.line(format!("held back: {}", status.hindrance))?;
    }
    if status.stranded_partitions > 0 {
        out.line(format!("not being rebuilt: {}", count(status.stranded_partitions, "partition")))?;
    }
    health.pinned.iter().try_for_each(|pinned| out.line(format!("pinned: {}", partitions(pinned))))?;
    if status.advised_partitions == 0 {
        return Ok(());
    }
    out.line(format!("a higher mode would move {} next", count(status.advised_partitions, "partition")))?;
    out.end_line()?;
    let row = |it: &v1::PlannedMove| {
        [format!("{}/{}", it.topic, it.partition), id_list(&it.from), id_list(&it.to), it.cause.clone()]
    };
    out.table(["PARTITION", "FROM", "TO", "CAUSE"], status.advised.iter().map(row))
}
