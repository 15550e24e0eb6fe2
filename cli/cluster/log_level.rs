//! `raftline cluster log-level`: how much a running node logs.

use raftline_metadata::level::{node_name, role_name};
use raftline_proto::v1::{DescribeNodeRequest, NodeName, NodeRole, SetLogLevelRequest};
use raftline_rpc::v1::nodes_client::NodesClient;
use raftline_server::log_level::LEVELS;
use serde_json::json;

use crate::connection::ClientFlags;
use crate::failure::Result;
use crate::metadata::PATIENCE;
use crate::output::Output;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("node").required(true))]
pub struct Args {
    /// The new level, which lasts until the node stops. Without it, the present one is shown
    #[arg(value_parser = LEVELS, ignore_case = true)]
    level: Option<String>,
    /// The broker that is meant
    #[arg(long, value_name = "ID", group = "node")]
    broker: Option<u32>,
    /// The controller that is meant
    #[arg(long, value_name = "ID", group = "node")]
    controller: Option<u32>,
    /// Go back to what the node was started with
    #[arg(long, conflicts_with = "level")]
    reset: bool,
    #[command(flatten)]
    client: ClientFlags,
}

pub async fn run(Args { level, broker, controller, reset, client }: Args, out: &mut Output) -> Result {
    let role = if broker.is_some() { NodeRole::Broker } else { NodeRole::Controller };
    let node = NodeName { role: role.into(), id: broker.or(controller).unwrap_or_default() };
    let level = &level.or(reset.then(String::new));
    let call = |channel| async move {
        let (mut stub, node, direct) = (NodesClient::new(channel), Some(node), false);
        match level.clone() {
            Some(level) => stub.set_log_level(SetLogLevelRequest { node, direct, level }).await,
            None => stub.describe_node(DescribeNodeRequest { node, direct }).await,
        }
    };
    let filter = client.contacts()?.call(PATIENCE, call).await?.log_filter;
    if client.json {
        out.json(&json!({ "role": role_name(node), "id": node.id, "log": filter }))
    } else {
        out.line(format!("{} logs {filter}", node_name(node)))
    }
}
