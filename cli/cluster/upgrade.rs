//! `raftline cluster upgrade`, and which release each node runs.

use std::time::Duration;

use futures::StreamExt;
use raftline_metadata::level::{check_upgrade, node_release};
use raftline_metadata::{Level, Release};
use raftline_proto::ErrorCode;
use raftline_proto::v1::{self, NodeRole};
use raftline_rpc::v1::cluster_client::ClusterClient;
use raftline_rpc::v1::nodes_client::NodesClient;
use raftline_rpc::{Patience, with_limits};
use serde_json::json;

use super::Operator;
use crate::connection::ClientFlags;
use crate::failure::{Failure, Result};
use crate::metadata::PATIENCE;
use crate::output::Output;

const ONE_NODE: Patience =
    Patience { unreachable: Duration::ZERO, ..Patience::new(Duration::from_secs(1), Duration::from_secs(1)) };
const NODES_AT_ONCE: usize = 64;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Check that every node is ready, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    client: ClientFlags,
}

pub async fn run(Args { dry_run, client }: Args, out: &mut Output) -> Result {
    let (operator, request) = (Operator::new(&client)?, v1::UpgradeClusterRequest { dry_run });
    let v1::UpgradeClusterResponse { from_level: from, to_level: to } = match operator
        .call(|mut stub| async move { stub.upgrade_cluster(request).await })
        .await
    {
        Err(error) if error.code == ErrorCode::UnservedCall => {
            let ask = |node| async {
                with_limits!(ClusterClient::new(node)).describe_cluster(v1::DescribeClusterRequest {}).await
            };
            let cluster = operator.0.call(PATIENCE, ask).await?.cluster.unwrap_or_default();
            check_upgrade(Level::NEWEST, &ask_each_node(&client, &operator, &cluster).await?)?;
            return Err(Failure::from(error));
        }
        answer => answer?,
    };
    if client.json {
        return out.json(&json!({ "from": from, "to": to, "dry_run": dry_run }));
    }
    out.line(match (from == to, dry_run) {
        (true, _) => format!("the cluster is at level {to} already"),
        (_, true) => format!("would raise the cluster from level {from} to {to}; nothing was changed"),
        _ => format!("raised the cluster from level {from} to {to}"),
    })
}

/// For when the active controller, or the broker that passes calls on to it, is too old to list the releases.
pub(super) async fn ask_each_node(
    client: &ClientFlags,
    operator: &Operator,
    cluster: &v1::ClusterSummary,
) -> Result<Vec<v1::NodeRelease>> {
    let ask = |node| async { ClusterClient::new(node).describe_quorum(v1::DescribeQuorumRequest {}).await };
    let quorum = operator.0.call(PATIENCE, ask).await?;
    let controllers =
        quorum.voters.iter().chain(&quorum.learners).map(|it| (NodeRole::Controller, it.id, &it.address));
    let brokers = cluster.brokers.iter().map(|it| (NodeRole::Broker, it.id, &it.address));
    let answers = futures::stream::iter(controllers.chain(brokers)).map(async |(role, id, address)| {
        let unknown = node_release(role, id, None);
        let Ok(contact) = client.contact(address) else { return unknown };
        let request = v1::DescribeNodeRequest { node: unknown.node, direct: true };
        match contact
            .call(ONE_NODE, |node| async move { NodesClient::new(node).describe_node(request).await })
            .await
        {
            Ok(answer) => answer.release.unwrap_or(unknown),
            Err(error) if error.code == ErrorCode::UnservedCall => {
                node_release(role, id, Some(&Release::silent()))
            }
            Err(_) => unknown,
        }
    });
    Ok(answers.buffered(NODES_AT_ONCE).collect().await)
}
