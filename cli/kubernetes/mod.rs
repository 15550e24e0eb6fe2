//! `raftline kubernetes`: the two helpers that the chart runs. They alone have a token for Kubernetes' API.

mod api;
mod roll;
mod rollout;

use std::path::PathBuf;

use self::api::{Api, ApiFlags};
use crate::failure::{Failure, Result};
use crate::output::Output;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Write a machine's zone to a file, for a broker's --rack-file
    Zone {
        /// The name of its Node
        #[arg(value_parser = api::name)]
        node: String,
        file: PathBuf,
        /// The Node's label that has the zone
        #[arg(long, default_value = "topology.kubernetes.io/zone")]
        label: String,
        #[command(flatten)]
        api: ApiFlags,
    },
    /// Replace the outdated pods of two StatefulSets, one at a time and only while all the others are in sync
    Roll(Box<roll::Args>),
}

pub async fn run(command: Command, out: &mut Output) -> Result {
    match command {
        Command::Zone { node, file, label, api } => {
            let found: api::Object = Api::new(api)?.get(&format!("api/v1/nodes/{node}")).await?;
            let zone = found.metadata.labels.get(&label).map_or("", String::as_str);
            std::fs::write(&file, zone)
                .map_err(|error| Failure::new(format!("cannot write {file:?}: {error}")))?;
            out.line(match zone {
                "" => format!("node {node} has no label {label}, so the broker has no rack"),
                _ => format!("node {node} is in zone {zone}"),
            })
        }
        Command::Roll(args) => roll::run(*args, out).await,
    }
}
