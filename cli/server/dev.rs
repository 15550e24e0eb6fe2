//! `raftline dev`: a whole cluster of real controllers and brokers in one process.
//!
//! Every port is bound before any node starts, so a refusal leaves nothing half started.

use std::path::{Path, PathBuf};
use std::time::Duration;

use raftline_metadata::Voter;
use raftline_proto::v1::{BrokerState, DescribeClusterRequest, UpgradeClusterRequest};
use raftline_proto::{BrokerId, ControllerId};
use raftline_rpc::Dialer;
use raftline_rpc::v1::cluster_client::ClusterClient;
use raftline_rpc::v1::operations_client::OperationsClient;
use raftline_server::Gate;

use super::dev_layout::Layout;
use super::dev_ports::{BrokerPorts, PortFlags};
use super::gate::{AdminFlags, LimitFlags, SecurityFlags};
use super::nodes::{self, Nodes};
use super::{ProcessFlags, broker, controller, dev_secrets};
use crate::failure::Result;
use crate::flags::DEFAULT_BROKER;
use crate::output::{Output, count};

const MAX_CONTROLLERS: i64 = 9;
const MAX_BROKERS: i64 = 64;
const FIRST_BROKER_ID: u32 = 101;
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
    #[command(flatten)]
    ports: PortFlags,
    /// Turn TLS and logins on, with a certificate and a password for `admin` that it keeps in the data directory
    #[arg(long, conflicts_with_all = ["tls_cert", "tls_key", "tls_ca"])]
    secure: bool,
    #[command(flatten)]
    process: ProcessFlags,
    #[command(flatten)]
    store: super::store::StoreFlags,
    #[command(flatten)]
    security: SecurityFlags,
    #[command(flatten)]
    admin: AdminFlags,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    controller: controller::Tuning,
    #[command(flatten)]
    broker: broker::Tuning,
}

pub async fn run(mut args: Args, out: &mut Output) -> Result {
    let stop = args.process.prepare("warn")?;
    let saved = Layout::read(&args.data_dir)?;
    let layout = Layout::choose(&args.data_dir, saved, args.controllers, args.brokers)?;
    let ports = args.ports.bind(layout).await?;
    if args.secure {
        dev_secrets::provide(&args.data_dir, &args.ports.names(), &mut args.security, &mut args.admin)?;
    }
    for socket in ports.brokers.iter().flat_map(|broker| broker.sockets.named.values()) {
        args.security
            .check_exposure(socket)
            .map_err(|failure| failure.help("or pass --secure, which makes the files"))?;
    }
    let gate = args.security.config(&args.limits)?;
    let first_admin = args.admin.first_admin(&gate)?;
    if saved != Some(layout) {
        layout.write(&args.data_dir)?;
    }

    let (mut controllers, mut brokers) = (Nodes::default(), Nodes::default());
    let (controller_addresses, listeners): (Vec<_>, Vec<_>) = ports.controllers.into_iter().unzip();
    let quorum: Vec<_> = (1..)
        .zip(controller_addresses.clone())
        .map(|(id, address)| Voter { id: ControllerId(id), address })
        .collect();
    for (Voter { id, .. }, listener) in quorum.iter().zip(listeners) {
        let dir = args.data_dir.join(format!("controller-{id}"));
        let config = args.controller.applied_to(raftline_controller::Config {
            object_store: args.store.config(),
            gate: gate.clone(),
            first_admin: first_admin.clone(),
            ..raftline_controller::Config::new(*id, dir, quorum.clone())
        })?;
        let node = raftline_controller::run(config, listener, controllers.stop.clone());
        controllers.spawn(format!("controller {id}"), node);
    }
    let (own, shown): (Vec<_>, Vec<_>) =
        ports.brokers.iter().map(|it| (it.address.clone(), it.shown())).unzip();
    for (id, BrokerPorts { sockets, address, listeners }) in (FIRST_BROKER_ID..).zip(ports.brokers) {
        let dir = args.data_dir.join(format!("broker-{id}"));
        let config = raftline_broker::Config {
            mirror_config_dir: Some(".".into()),
            object_store: args.store.config(),
            gate: gate.clone(),
            listeners,
            ..raftline_broker::Config::new(BrokerId(id), dir, address, controller_addresses.clone())
        };
        let node = raftline_broker::run(
            args.broker.applied_to(config),
            sockets,
            broker::FRONT_ENDS,
            brokers.stop.clone(),
        );
        brokers.spawn(format!("broker {id}"), node);
    }

    let serve = async {
        let dialer = Gate::new(&gate)?.dialer().clone();
        until_active(&dialer, &own).await?;
        raise_level(&dialer, &own[0]).await?;
        // The cluster is of use even if nobody reads the greeting.
        let _ = greet(out, &args, &gate, &controller_addresses, &shown);
        std::future::pending().await
    };
    nodes::run(controllers, brokers, async { stop.run_until_cancelled(serve).await.unwrap_or(Ok(())) }).await
}

/// Waits until every broker, asked itself, reports a quorum and all brokers active.
async fn until_active(dialer: &Dialer, brokers: &[String]) -> Result {
    for address in brokers {
        let mut client = ClusterClient::new(dialer.channel(address)?);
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
async fn raise_level(dialer: &Dialer, broker: &str) -> Result {
    let mut client = OperationsClient::new(dialer.channel(broker)?);
    if let Err(status) = client.upgrade_cluster(UpgradeClusterRequest { dry_run: false }).await {
        tracing::warn!("{}", status.message());
    }
    Ok(())
}

fn greet(
    out: &mut Output,
    args: &Args,
    gate: &raftline_server::Config,
    controllers: &[String],
    brokers: &[String],
) -> Result {
    // The name that started this process also works in another terminal, whether it was found on the
    // path or is the one under target/ that `cargo run` passes.
    let program = shell_word(&std::env::args_os().next().unwrap_or("raftline".into()).to_string_lossy());
    let mut bootstrap =
        if brokers[0] == DEFAULT_BROKER { String::new() } else { format!(" --bootstrap {}", brokers[0]) };
    let path = |path: &Path| shell_word(&path.to_string_lossy());
    bootstrap.extend(gate.node.as_ref().map(|files| format!(" --tls-ca {}", path(&files.authorities))));
    if gate.authenticates {
        bootstrap += &format!(" --user {}", shell_word(&args.admin.admin_user));
        bootstrap.extend(
            args.admin.admin_password_file.as_deref().map(|it| format!(" --password-file {}", path(it))),
        );
    }
    let scheme = if gate.node.is_some() { "https" } else { "http" };
    let console = if args.broker.console {
        format!("  console      {scheme}://{}/\n", brokers[0])
    } else {
        String::new()
    };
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
