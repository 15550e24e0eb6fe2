//! `raftline cluster force-election`.

use raftline_proto::{Error, v1};
use serde_json::{Value, json};

use super::{Operator, selector};
use crate::connection::ClientFlags;
use crate::failure::{Failure, Result, warn};
use crate::output::Output;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A partition, or a topic for all of its partitions that are offline
    #[arg(value_name = "TOPIC[/PARTITION]", value_parser = selector, required_unless_present = "all")]
    partitions: Vec<v1::Selector>,
    /// Every partition that is offline
    #[arg(long, conflicts_with = "partitions")]
    all: bool,
    /// Say who would lead and what may be lost, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    client: ClientFlags,
}

pub async fn run(Args { partitions, dry_run, client, .. }: Args, out: &mut Output) -> Result {
    let request = &v1::ElectLeadersRequest { partitions, force: true, dry_run };
    let operator = Operator::new(&client)?;
    let answer = operator.call(|mut stub| async move { stub.elect_leaders(request.clone()).await }).await?;
    let (held, failed): (Vec<_>, Vec<_>) = answer.elections.into_iter().partition(|it| it.error.is_none());
    if client.json {
        let elections = held.iter().map(|it| {
            json!({
                "topic": it.topic,
                "partition": it.partition,
                "leader": it.leader,
                "end_offset": it.end_offset,
                "loss": it.loss,
            })
        });
        out.json(&json!({ "dry_run": dry_run, "elections": elections.collect::<Value>() }))?;
    } else if held.is_empty() && failed.is_empty() {
        out.line("none of these partitions is offline")?;
    } else {
        for v1::Election { topic, partition, leader, loss, .. } in &held {
            let verb = if dry_run { "would lead" } else { "leads" };
            out.line(format!("broker {leader} {verb} {topic}/{partition}: {loss}"))?;
        }
    }
    out.flush()?;
    let mut errors: Vec<_> = failed.into_iter().filter_map(|it| it.error).map(Error::from).collect();
    let last = errors.pop();
    errors.iter().for_each(|error| warn(&error.message));
    last.map_or(Ok(()), |error| Err(Failure::from(error)))
}
