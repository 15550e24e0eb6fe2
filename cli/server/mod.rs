//! The commands that run nodes, and what their processes have in common.

pub mod broker;
pub mod combined;
pub mod config_file;
pub mod controller;
pub mod dev;
mod dev_layout;
mod dev_ports;
mod dev_secrets;
mod gate;
pub mod log_queue;
mod logs;
mod nodes;
mod oidc;
#[cfg(test)]
mod reference;
mod store;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use raftline_proto::address::split_address;
use raftline_proto::ids::MAX_NODE_ID;
use raftline_proto::units::parse_duration;
use raftline_server::log_level::filter_for;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use crate::failure::{Failure, Result};
use crate::{flags, signals};

/// Enough for any node, and accepted by systems whose hard limit is "none".
const OPEN_FILES: u64 = 1 << 20;

#[derive(Debug, clap::Args)]
pub struct ProcessFlags {
    /// A TOML file that gives any of these flags. A flag overrides a variable, which overrides the file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// What to log: off, error, warn, info, debug or trace, or a filter like raftline=info,openraft=debug
    /// [default: info, and warn for dev]
    #[arg(long, value_name = "FILTER", value_parser = log_filter)]
    log: Option<String>,
    /// How to write the log: as text, or as a JSON object on each line
    #[arg(long, value_name = "FORMAT", value_enum, default_value = "text")]
    log_format: logs::Format,
}

impl ProcessFlags {
    /// Readies the process for running nodes, and returns the token that tells them to stop.
    fn prepare(&self, default_level: &str) -> Result<CancellationToken> {
        let filter = self.log.clone().unwrap_or_else(|| filter_for(default_level));
        logs::start(&filter, self.log_format)?;
        raise_open_file_limit();
        raftline_server::allocator::release_regularly();
        signals::stop_token()
    }
}

fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.map_or(OPEN_FILES, |maximum| maximum.min(OPEN_FILES));
    let try_to_set = |files| setrlimit(Resource::Nofile, Rlimit { current: Some(files), ..limit }).is_ok();
    limit.current.into_iter().for_each(|current| raise(current, wanted, try_to_set));
}

/// macOS reports no hard limit, and refuses any above `kern.maxfilesperproc`. So this searches for the highest that is
/// accepted.
fn raise(mut accepted: u64, wanted: u64, mut try_to_set: impl FnMut(u64) -> bool) {
    let (mut next, mut refused) = (wanted, wanted + 1);
    while next > accepted {
        *(if try_to_set(next) { &mut accepted } else { &mut refused }) = next;
        next = accepted.midpoint(refused);
    }
}

fn log_filter(text: &str) -> std::result::Result<String, String> {
    if text.contains('=') {
        EnvFilter::try_new(text).map(|_| text.to_owned()).map_err(|error| error.to_string())
    } else {
        // A filter would take a misspelt level for the name of a crate, and log nothing.
        let level = text.parse::<tracing::level_filters::LevelFilter>();
        level.map(filter_for).map_err(|_| {
            "write off, error, warn, info, debug or trace, or a filter like raftline=info,openraft=debug"
                .into()
        })
    }
}

pub fn node_id(text: &str) -> std::result::Result<u32, String> {
    let id = text.trim().parse().ok().filter(|id| *id <= MAX_NODE_ID);
    id.ok_or_else(|| format!("an id is a whole number from 0 to {MAX_NODE_ID}"))
}

/// A period or a timeout. One of zero would spin, and an enormous one overflow a deadline.
fn interval(text: &str) -> std::result::Result<Duration, String> {
    let allowed = Duration::from_millis(50)..=Duration::from_secs(86_400);
    Some(parse_duration(text)?)
        .filter(|interval| allowed.contains(interval))
        .ok_or_else(|| "it must be from 50ms to 1d; a bare number is milliseconds".into())
}

/// Whether `address` stands for every interface, which is no place that others could connect to.
fn is_wildcard(address: &str) -> bool {
    let ip = |host: &str| host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().ok();
    split_address(address).is_ok_and(|(host, _)| ip(host).is_some_and(|ip| ip.is_unspecified()))
}

/// An address that other nodes or clients will be told to connect to.
fn reachable_address(text: &str) -> std::result::Result<String, String> {
    let address = flags::address(text)?;
    if is_wildcard(&address) || matches!(split_address(&address), Ok((_, 0))) {
        return Err(format!(
            "nobody can connect to {address}; give the name or IP address by which others reach the node, and its port"
        ));
    }
    Ok(address)
}

/// `remedy` is what to do if the port is taken.
async fn listen(address: &str, remedy: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => {
            Failure::new(format!("cannot listen on {address}: the port is already in use")).help(remedy)
        }
        io::ErrorKind::AddrNotAvailable => {
            Failure::new(format!("cannot listen on {address}: this host has no such address"))
                .help("pass --listen with one of its own addresses, or with 0.0.0.0 for all of them")
        }
        _ => Failure::new(format!("cannot listen on {address}: {error}")),
    })
}

const LISTEN_ELSEWHERE: &str = "stop the process that has it, or pass --listen with another port";

fn port_of(listener: &TcpListener) -> Result<u16> {
    let address = listener.local_addr();
    Ok(address.map_err(|error| Failure::new(format!("cannot tell the port of a socket: {error}")))?.port())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_on_open_files_rises_to_the_highest_that_the_system_accepts() {
        for (current, ceiling, expected) in
            [(256, 61_440, 61_440), (256, u64::MAX, OPEN_FILES), (1 << 21, 0, 1 << 21)]
        {
            let mut limit = current;
            raise(current, OPEN_FILES, |files| (files <= ceiling).then(|| limit = files).is_some());
            assert_eq!(limit, expected);
        }
    }
}
