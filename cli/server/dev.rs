//! `raftline dev`: a whole cluster of real controllers and brokers in one process, on loopback.
//!
//! Every port is bound before any node starts, so a refusal leaves nothing half started.

use std::path::PathBuf;
use std::time::Duration;

use raftline_metadata::Voter;
use raftline_proto::v1::{BrokerState, DescribeClusterRequest, UpgradeClusterRequest};
use raftline_proto::{BrokerId, ControllerId};
use raftline_rpc::Dialer;
use raftline_rpc::v1::cluster_client::ClusterClient;
use raftline_rpc::v1::operations_client::OperationsClient;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::dev_layout::Layout;
use super::{ProcessFlags, broker, controller, listen, port_of};
use crate::failure::{Failure, Result};
use crate::flags::DEFAULT_BROKER;
use crate::output::{Output, count};

const MAX_CONTROLLERS: i64 = 9;
const MAX_BROKERS: i64 = 64;
const FIRST_BROKER_ID: u32 = 101;
/// How far the controllers' ports lie above the first broker's, which leaves room for more brokers.
const CONTROLLER_PORT_GAP: u16 = 100;
const READY_POLL: Duration = Duration::from_millis(10);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The number of controllers [default: 3, or what the data directory has]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_CONTROLLERS))]
    controllers: Option<u16>,
    /// The number of brokers [default: 3, or what the data directory has]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_BROKERS))]
    brokers: Option<u16>,
    /// Where the nodes keep their data, a folder each
    #[arg(long, value_name = "DIR", default_value = "raftline-data")]
    data_dir: PathBuf,
    /// The first broker's port; the others follow it. With 0, every node takes any free port
    #[arg(long, default_value_t = 9092, value_parser = clap::value_parser!(u16).range(..=65_000))]
    port: u16,
    #[command(flatten)]
    process: ProcessFlags,
    #[command(flatten)]
    store: super::store::StoreFlags,
    #[command(flatten)]
    controller: controller::Tuning,
    #[command(flatten)]
    broker: broker::Tuning,
}

/// Nodes that stop together.
#[derive(Default)]
struct Nodes {
    tasks: JoinSet<Result>,
    stop: CancellationToken,
}

pub async fn run(args: Args, out: &mut Output) -> Result {
    let stop = args.process.prepare("warn")?;
    let (controller_listeners, broker_listeners) = bind(&args).await?;
    let (controller_addresses, broker_addresses) =
        (addresses(&controller_listeners)?, addresses(&broker_listeners)?);

    let mut controllers = Nodes::default();
    let quorum: Vec<_> = (1..)
        .zip(controller_addresses.clone())
        .map(|(id, address)| Voter { id: ControllerId(id), address })
        .collect();
    for (Voter { id, .. }, listener) in quorum.iter().zip(controller_listeners) {
        let dir = args.data_dir.join(format!("controller-{id}"));
        let config = args.controller.applied_to(raftline_controller::Config {
            object_store: args.store.config(),
            ..raftline_controller::Config::new(*id, dir, quorum.clone())
        })?;
        let node = raftline_controller::run(config, listener, controllers.stop.clone());
        controllers.spawn(format!("controller {id}"), node);
    }
    let mut brokers = Nodes::default();
    for ((id, address), listener) in (FIRST_BROKER_ID..).zip(broker_addresses.clone()).zip(broker_listeners) {
        let dir = args.data_dir.join(format!("broker-{id}"));
        let config = raftline_broker::Config {
            mirror_config_dir: Some(".".into()),
            object_store: args.store.config(),
            ..raftline_broker::Config::new(BrokerId(id), dir, address, controller_addresses.clone())
        };
        let node = raftline_broker::run(
            args.broker.applied_to(config),
            listener.into(),
            super::broker::FRONT_ENDS,
            brokers.stop.clone(),
        );
        brokers.spawn(format!("broker {id}"), node);
    }

    let serve = async {
        until_active(&broker_addresses).await?;
        raise_level(&broker_addresses[0]).await?;
        // The cluster is of use even if nobody reads the greeting.
        let _ = greet(out, &args, &controller_addresses, &broker_addresses);
        std::future::pending().await
    };
    let outcome = tokio::select! {
        () = stop.cancelled() => Ok(()),
        outcome = serve => outcome,
        Some(outcome) = controllers.next_to_end() => outcome,
        Some(outcome) = brokers.next_to_end() => outcome,
    };
    // Brokers go first, because they need the quorum to record that they stopped cleanly.
    outcome.and(brokers.stop().await).and(controllers.stop().await)
}

impl Nodes {
    fn spawn(
        &mut self,
        name: String,
        node: impl Future<Output = std::result::Result<(), raftline_proto::Error>> + Send + 'static,
    ) {
        self.tasks.spawn(async move { node.await.map_err(|error| Failure::from(error).at(name)) });
    }

    async fn next_to_end(&mut self) -> Option<Result> {
        let ended = self.tasks.join_next().await?;
        Some(ended.unwrap_or_else(|error| Err(Failure::new(format!("a node ended: {error}")))))
    }

    async fn stop(mut self) -> Result {
        self.stop.cancel();
        let mut outcome = Ok(());
        while let Some(ended) = self.next_to_end().await {
            outcome = outcome.and(ended);
        }
        outcome
    }
}

fn loopback(port: u16) -> String {
    format!("127.0.0.1:{port}")
}

fn addresses(listeners: &[TcpListener]) -> Result<Vec<String>> {
    listeners.iter().map(|listener| port_of(listener).map(loopback)).collect()
}

/// Binds the controllers' and the brokers' ports, and records the layout for the next run.
async fn bind(args: &Args) -> Result<(Vec<TcpListener>, Vec<TcpListener>)> {
    let dir = &args.data_dir;
    let saved = Layout::read(dir)?;
    let layout = Layout::choose(dir, saved, args.controllers, args.brokers)?;
    let bind_from = async |first: u16, nodes: u16| {
        let remedy =
            "stop the process that has it (another `raftline dev`?), or move the cluster with --port";
        let mut listeners = Vec::new();
        for nth in first..first + nodes {
            listeners
                .push(listen(&loopback(if args.port == 0 { 0 } else { args.port + nth }), remedy).await?);
        }
        Ok::<_, Failure>(listeners)
    };
    let brokers = bind_from(0, layout.brokers).await?;
    let controllers = bind_from(CONTROLLER_PORT_GAP, layout.controllers).await?;
    if saved != Some(layout) {
        layout.write(dir)?;
    }
    Ok((controllers, brokers))
}

/// Waits until every broker, asked itself, reports a quorum and all brokers active.
async fn until_active(brokers: &[String]) -> Result {
    for address in brokers {
        let mut client = ClusterClient::new(Dialer::default().channel(address)?);
        loop {
            let reply = client.describe_cluster(DescribeClusterRequest {}).await;
            let cluster = reply.ok().and_then(|reply| reply.into_inner().cluster).unwrap_or_default();
            let is_active = |address: &String| {
                cluster.brokers.iter().any(|b| b.address == *address && b.state() == BrokerState::Active)
            };
            if cluster.active_controller.is_some() && brokers.iter().all(is_active) {
                break;
            }
            tokio::time::sleep(READY_POLL).await;
        }
    }
    Ok(())
}

/// The data may be an earlier release's. Every node of this process is of this one, but others may have joined.
async fn raise_level(broker: &str) -> Result {
    let mut client = OperationsClient::new(Dialer::default().channel(broker)?);
    if let Err(status) = client.upgrade_cluster(UpgradeClusterRequest { dry_run: false }).await {
        tracing::warn!("{}", status.message());
    }
    Ok(())
}

fn greet(out: &mut Output, args: &Args, controllers: &[String], brokers: &[String]) -> Result {
    // The name that started this process also works in another terminal, whether it was found on the
    // path or is the one under target/ that `cargo run` passes.
    let program = shell_word(&std::env::args_os().next().unwrap_or("raftline".into()).to_string_lossy());
    let bootstrap =
        if brokers[0] == DEFAULT_BROKER { String::new() } else { format!(" --bootstrap {}", brokers[0]) };
    let console =
        if args.broker.console { format!("  console      http://{}/\n", brokers[0]) } else { String::new() };
    let greeting = format!(
        "raftline is ready: {} and {}, with data in {}\n\
         \x20 brokers      {}\n\
         \x20 controllers  {}\n\
         {console}\n\
         Try, in another terminal:\n\
         \x20 {program} topic create demo{bootstrap}\n\
         \x20 echo hello | {program} produce demo{bootstrap}\n\
         \x20 {program} consume demo --from-beginning --until-end{bootstrap}\n\
         \x20 {program} cluster status{bootstrap}\n\
         \x20 {program} metadata log{bootstrap}\n\
         \n\
         Ctrl-C stops the cluster and keeps its data.",
        count(controllers.len() as u64, "controller"),
        count(brokers.len() as u64, "broker"),
        args.data_dir.display(),
        brokers.join(","),
        controllers.join(","),
    );
    greeting.lines().try_for_each(|line| out.line(line))?;
    out.flush()
}

fn shell_word(text: &str) -> String {
    if text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
