//! `raftline broker`: one node that stores and serves partitions.

use std::path::PathBuf;
use std::time::Duration;

use raftline_broker::Config;
use raftline_proto::BrokerId;
use raftline_proto::transport::split_address;
use raftline_proto::units::{format_duration, format_size, parse_size};

use super::{
    LISTEN_ELSEWHERE, ProcessFlags, interval, is_wildcard, listen, node_id, port_of, reachable_address,
};
use crate::failure::{Failure, Result};
use crate::flags::{self, DEFAULT_BROKER};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// This broker's id. A controller may have the same one
    #[arg(long, value_parser = node_id)]
    id: u32,
    /// Where it keeps its partitions. Created if missing
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// The address to listen on
    #[arg(long, value_name = "HOST:PORT", value_parser = flags::address, default_value = DEFAULT_BROKER)]
    listen: String,
    /// The addresses of the controllers
    #[arg(long, value_name = "HOST:PORT,...", required = true, value_delimiter = ',', value_parser = controller)]
    controllers: Vec<String>,
    /// The address at which clients and other brokers reach this one [default: the same as --listen]
    #[arg(long, value_name = "HOST:PORT", value_parser = reachable_address)]
    advertise: Option<String>,
    /// Its rack or zone. The replicas of a partition are spread over racks
    #[arg(long)]
    rack: Option<String>,
    #[command(flatten)]
    process: ProcessFlags,
    #[command(flatten)]
    tuning: Tuning,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Broker tuning")]
#[group(id = "broker-tuning")]
pub(super) struct Tuning {
    /// Take a follower out of the in-sync set when it has not caught up for this long
    #[arg(long, value_name = "TIME", value_parser = interval, default_value = format_duration(defaults().replica_lag))]
    replica_lag: Duration,
    /// Look for segments to delete this often
    #[arg(long, value_name = "TIME", value_parser = interval, default_value = format_duration(defaults().retention_check))]
    retention_check: Duration,
    /// Refuse writes when the disk has less than this free
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = format_size(defaults().disk_reserve))]
    disk_reserve: u64,
}

impl Tuning {
    pub(super) fn applied_to(&self, config: Config) -> Config {
        let Tuning { replica_lag, retention_check, disk_reserve } = *self;
        Config { replica_lag, retention_check, disk_reserve, ..config }
    }
}

fn defaults() -> Config {
    Config::new(BrokerId(0), PathBuf::new(), String::new(), Vec::new())
}

/// Takes `ID@HOST:PORT` too, so that one list can serve as `--quorum` and as `--controllers`.
fn controller(text: &str) -> std::result::Result<String, String> {
    let with_id = text.split_once('@').filter(|(id, _)| node_id(id).is_ok());
    reachable_address(with_id.map_or(text, |(_, address)| address))
}

pub async fn run(args: Args) -> Result {
    let (host, port) = split_address(&args.listen)?;
    if args.advertise.is_none() && is_wildcard(&args.listen) {
        return Err(Failure::new(format!("cannot advertise {}: nobody can connect to it", args.listen)).help(
            format!("pass --advertise HOST:{port} too, with the name or IP address by which others reach this broker"),
        ));
    }
    let stop = args.process.prepare("info")?;
    let listener = listen(&args.listen, LISTEN_ELSEWHERE).await?;
    let advertise = match args.advertise {
        Some(address) => address,
        None => format!("{host}:{}", port_of(&listener)?),
    };
    let config = Config {
        rack: args.rack.filter(|rack| !rack.is_empty()),
        ..Config::new(BrokerId(args.id), args.data_dir, advertise, args.controllers)
    };
    Ok(raftline_broker::run(args.tuning.applied_to(config), listener, stop).await?)
}
