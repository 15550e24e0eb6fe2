//! Where the answers come from: the active controller, or a controller's files.
//!
//! The gRPC stubs are used directly: applications have no need for these calls in the client.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use raftline_controller::history::Archive;
use raftline_proto::v1::*;
use raftline_proto::{Error, ErrorCode};
use raftline_rpc::v1::cluster_client::ClusterClient;
use raftline_rpc::{Channel, Contacts, Patience, with_limits};
use raftline_storage::{OsFs, Role};
use tonic::{Response, Status, Streaming};

use crate::connection::ClientFlags;
use crate::{failure, offline};

/// A broker looks for the quorum for 10 s, and one attempt must outlast that to hear its verdict.
pub const PATIENCE: Patience = Patience {
    attempt: Duration::from_secs(11),
    total: Duration::from_secs(13),
    unreachable: Duration::from_secs(2),
};

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// Read a controller's data directory instead of asking the cluster. Nothing in it is changed
    #[arg(long, value_name = "DIR", display_order = 99)]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    pub client: ClientFlags,
}

pub enum Source {
    Live(Contacts),
    Offline(Box<Archive>),
}

/// An answer that comes in several messages.
pub enum Parts<T> {
    Live(Box<Streaming<T>>),
    Offline(Box<dyn Iterator<Item = Result<T, Error>>>),
}

impl<T> Parts<T> {
    pub async fn next(&mut self) -> Result<Option<T>, Error> {
        match self {
            Parts::Live(stream) => Ok(stream.message().await?),
            Parts::Offline(parts) => parts.next().transpose(),
        }
    }
}

impl Source {
    pub fn new(flags: &Flags) -> failure::Result<Source> {
        let Some(dir) = &flags.data_dir else {
            return Ok(Source::Live(flags.client.contacts()?));
        };
        offline::identity(dir, Role::Controller)?;
        Ok(Source::Offline(Archive::open(Arc::new(OsFs), dir)?.into()))
    }

    pub async fn show(&self, request: &ShowMetadataRequest) -> Result<Parts<ShowMetadataResponse>, Error> {
        Ok(match self {
            Source::Offline(archive) => Parts::Offline(Box::new(archive.show(request)?.map(Ok))),
            Source::Live(nodes) => Parts::Live(
                call(nodes, async |mut node| node.show_metadata(request.clone()).await).await?.into(),
            ),
        })
    }

    pub async fn log(
        &self,
        request: &ReadMetadataLogRequest,
    ) -> Result<Parts<ReadMetadataLogResponse>, Error> {
        Ok(match self {
            Source::Offline(archive) => Parts::Offline(Box::new(archive.log(request.clone())?)),
            Source::Live(nodes) => Parts::Live(
                call(nodes, async |mut node| node.read_metadata_log(request.clone()).await).await?.into(),
            ),
        })
    }

    pub async fn diff(&self, request: &DiffMetadataRequest) -> Result<DiffMetadataResponse, Error> {
        match self {
            Source::Offline(archive) => archive.diff(request),
            Source::Live(nodes) => {
                call(nodes, async |mut node| node.diff_metadata(request.clone()).await).await
            }
        }
    }

    pub async fn explain(&self, request: &ExplainMetadataRequest) -> Result<ExplainMetadataResponse, Error> {
        match self {
            Source::Offline(archive) => archive.explain(request),
            Source::Live(nodes) => {
                call(nodes, async |mut node| node.explain_metadata(request.clone()).await).await
            }
        }
    }
}

async fn call<T, F>(nodes: &Contacts, call: impl Fn(ClusterClient<Channel>) -> F) -> Result<T, Error>
where
    F: Future<Output = Result<Response<T>, Status>>,
{
    let answer = nodes.call(PATIENCE, |node| call(with_limits!(ClusterClient::new(node)))).await;
    answer.map_err(|error| match error.code {
        ErrorCode::NoQuorum | ErrorCode::Unavailable => {
            let first = error.help.clone().unwrap_or_else(|| "pass --bootstrap HOST:PORT".into());
            error.with_help(format!("{first}; or read a controller's files with --data-dir DIR"))
        }
        _ => error,
    })
}
