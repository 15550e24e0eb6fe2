//! Internal to raftline, with no stable API: the Raft controller and its decisions.

mod config;

use raftline_proto::{Error, ErrorCode};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub use config::Config;

/// Runs a controller until `stop` is cancelled or it fails.
pub async fn run(config: Config, _listener: TcpListener, _stop: CancellationToken) -> Result<(), Error> {
    Err(Error::new(ErrorCode::Refused, format!("controller {} has no Raft node to run", config.id)))
}
