//! `raftline cluster`: its health, settings and level, and the moves and elections that change it.
//!
//! These commands use the gRPC stubs directly: applications have no need for them in the client.

mod backup;
pub mod config;
mod election;
mod log_level;
pub mod moves;
mod repair;
mod status;
mod upgrade;

use raftline_proto::v1::start_moves_request::Goal;
use raftline_proto::{Error, v1};
use raftline_rpc::v1::operations_client::OperationsClient;
use raftline_rpc::{Channel, Contacts, with_limits};
use serde_json::json;
use tonic::{Response, Status};

use self::moves::MoveFlags;
use crate::connection::ClientFlags;
use crate::failure::Result;
use crate::metadata::PATIENCE;
use crate::offline::TopicOrPartition;
use crate::output::Output;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Say whether the cluster is healthy, what to do if not, and how each broker is
    Status(status::Args),
    /// Show and change the settings of the whole cluster, such as every topic's defaults
    #[command(subcommand)]
    Config(config::Command),
    /// Raise the cluster's level, once every node runs the new release. No node can go back after that
    Upgrade(upgrade::Args),
    /// Make a recovery point in the object store with all that is committed, or verify the newest
    Backup(backup::BackupArgs),
    /// Bring a cluster's topics, offsets, settings and users back from its object store
    Restore(backup::RestoreArgs),
    /// Show or change how much a running node logs
    LogLevel(log_level::Args),
    /// Even out the replicas and the leaders of the active brokers
    Rebalance {
        #[command(flatten)]
        flags: MoveFlags,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Move every replica off a broker, live or dead, and keep new ones away from it
    Drain {
        id: u32,
        /// Let it take replicas again, and cancel the moves that have not ended
        #[arg(long)]
        undo: bool,
        #[command(flatten)]
        flags: MoveFlags,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Forget a broker that has stopped, after draining it if it holds replicas
    Remove {
        id: u32,
        #[command(flatten)]
        flags: MoveFlags,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// List the moves that are under way, cancel them, or change their speed
    Moves(moves::Args),
    /// Show what self-repair waits for or advises, and let it move partitions that were placed by hand
    Repair(repair::Args),
    /// Give an offline partition the live replica with the longest log. Committed records may be lost
    ForceElection(election::Args),
}

pub async fn run(command: Command, out: &mut Output) -> Result {
    match command {
        Command::Status(args) => status::run(args, out).await,
        Command::Config(command) => config::run(command, out).await,
        Command::Upgrade(args) => upgrade::run(args, out).await,
        Command::Backup(args) => backup::back_up(args, out).await,
        Command::Restore(args) => backup::restore(args, out).await,
        Command::LogLevel(args) => log_level::run(args, out).await,
        Command::Rebalance { flags, client } => {
            moves::run(Goal::Rebalance(v1::Rebalance {}), &flags, &client, out).await
        }
        Command::Drain { id, undo, flags, client } => {
            moves::run(if undo { Goal::UndoDrain(id) } else { Goal::Drain(id) }, &flags, &client, out).await
        }
        Command::Remove { id, flags, client } => remove(id, &flags, &client, out).await,
        Command::Moves(args) => moves::list(args, out).await,
        Command::Repair(args) => repair::run(args, out).await,
        Command::ForceElection(args) => election::run(args, out).await,
    }
}

async fn remove(id: u32, flags: &MoveFlags, client: &ClientFlags, out: &mut Output) -> Result {
    let operator = Operator::new(client)?;
    let remove = |dry_run| {
        let request = v1::RemoveBrokerRequest { id, dry_run };
        operator.call(move |mut stub| async move { stub.remove_broker(request).await })
    };
    remove(true).await?;
    let outcome = moves::carry_out(&operator, &Goal::Drain(id), flags, client, out).await?;
    if outcome.done {
        remove(false).await?;
    }
    if client.json {
        let mut json = outcome.json(flags);
        json["removed"] = json!(outcome.done);
        return out.json(&json);
    }
    out.line(match (outcome.done, flags.dry_run) {
        (true, _) => format!("removed broker {id}"),
        (_, true) => format!("would then remove broker {id}; nothing was changed"),
        _ => format!("broker {id} is draining; run this again to remove it once it is empty"),
    })
}

pub async fn health(client: &ClientFlags) -> Result<v1::CheckHealthResponse> {
    let call = |mut stub: OperationsClient<Channel>| async move {
        stub.check_health(v1::CheckHealthRequest::default()).await
    };
    Ok(Operator::new(client)?.call(call).await?)
}

/// The way to the active controller, directly or through a broker.
struct Operator(Contacts);

impl Operator {
    fn new(client: &ClientFlags) -> Result<Operator> {
        Ok(Operator(client.contacts()?))
    }

    async fn call<T, F>(&self, call: impl Fn(OperationsClient<Channel>) -> F) -> std::result::Result<T, Error>
    where
        F: Future<Output = std::result::Result<Response<T>, Status>>,
    {
        self.0.call(PATIENCE, |node| call(with_limits!(OperationsClient::new(node)))).await
    }
}

fn selector(text: &str) -> std::result::Result<v1::Selector, String> {
    TopicOrPartition::parse(text)
        .map(|TopicOrPartition { topic, partition }| v1::Selector { topic, partition })
}
