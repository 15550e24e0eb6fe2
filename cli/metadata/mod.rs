//! `raftline metadata`: the cluster as it is or was, and the log of its changes.
//!
//! These commands use the gRPC stubs directly: applications have no need for them in the client.

mod log;
mod show;

use std::time::Duration;

use raftline_proto::transport::{Contacts, Patience};
use raftline_proto::v1::cluster_client::ClusterClient;
use raftline_proto::{Error, with_limits};
use tonic::transport::Channel;
use tonic::{Response, Status};

use crate::failure::Result;
use crate::flags::ClientFlags;
use crate::output::Output;

/// A broker looks for the quorum for 10 s, and one attempt must outlast that to hear its verdict.
const PATIENCE: Patience = Patience {
    attempt: Duration::from_secs(11),
    total: Duration::from_secs(13),
    unreachable: Duration::from_secs(2),
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Show the brokers and the partitions, as they are or as they were
    Show(show::Args),
    /// List the changes, each with its time and its cause
    Log(log::Args),
}

pub async fn run(command: Command, out: &mut Output) -> Result {
    match command {
        Command::Show(args) => show::run(args, out).await,
        Command::Log(args) => log::run(args, out).await,
    }
}

/// The way to the active controller, directly or through a broker.
struct Source(Contacts);

impl Source {
    fn new(client: &ClientFlags) -> Result<Source> {
        Ok(Source(Contacts::new(&client.bootstrap)?))
    }

    async fn call<T, F>(&self, call: impl Fn(ClusterClient<Channel>) -> F) -> std::result::Result<T, Error>
    where
        F: Future<Output = std::result::Result<Response<T>, Status>>,
    {
        self.0.call(PATIENCE, |node| call(with_limits!(ClusterClient::new(node)))).await
    }
}
