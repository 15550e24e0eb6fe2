//! `raftline broker`: one node that stores and serves partitions.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use raftline_broker::{Config, FrontEnds, Sockets};
use raftline_proto::BrokerId;
use raftline_proto::address::{check_listener_name, split_address};
use raftline_proto::shards::MAX_SHARDS;
use raftline_proto::units::{format_duration, format_size, parse_duration, parse_size};
use tokio::net::TcpListener;

use super::gate::{LimitFlags, ListenerFlags, SecurityFlags};
use super::{
    LISTEN_ELSEWHERE, ProcessFlags, interval, is_wildcard, listen, node_id, port_of, reachable_address,
};
use crate::failure::{Failure, Result};
use crate::flags::{self, DEFAULT_BROKER};

pub const FRONT_ENDS: FrontEnds = FrontEnds {
    kafka: raftline_kafka::server,
    grpc: raftline_grpc::serve,
    console: raftline_console::routes,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// This broker's id. A controller may have the same one
    #[arg(long, value_parser = node_id)]
    id: u32,
    /// Where it keeps its partitions. Created if missing
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// The addresses of the controllers
    #[arg(long, value_name = "HOST:PORT,...", required = true, value_delimiter = ',', value_parser = controller)]
    controllers: Vec<String>,
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    process: ProcessFlags,
    #[command(flatten)]
    store: super::store::StoreFlags,
    #[command(flatten)]
    security: SecurityFlags,
    #[command(flatten)]
    listener_security: ListenerFlags,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    tuning: Tuning,
}

/// Where a broker is, and how it is reached.
#[derive(Debug, clap::Args)]
pub(super) struct Place {
    /// The address to listen on
    #[arg(long, value_name = "HOST:PORT", value_parser = flags::address, default_value = DEFAULT_BROKER)]
    listen: String,
    /// The address at which clients and other brokers reach this one [default: the same as --listen]
    #[arg(long, value_name = "HOST:PORT", value_parser = reachable_address)]
    advertise: Option<String>,
    /// A further address to listen on, with a name. A client that comes in there is told the other
    /// brokers' listeners of the same name
    #[arg(long, value_name = "NAME=HOST:PORT", value_delimiter = ',', value_parser = |text: &str| named(text, flags::address))]
    listener: Vec<(String, String)>,
    /// The address at which clients reach a named listener [default: the one that it listens on]
    #[arg(long, value_name = "NAME=HOST:PORT", value_delimiter = ',', value_parser = |text: &str| named(text, reachable_address))]
    advertise_listener: Vec<(String, String)>,
    /// Its rack or zone. The replicas of a partition are spread over racks, and consumers read within their own
    #[arg(long)]
    rack: Option<String>,
    /// Without --rack, a file with the rack's name. It may be empty
    #[arg(long, value_name = "FILE")]
    rack_file: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Broker tuning")]
#[group(id = "broker-tuning")]
pub(super) struct Tuning {
    /// Take a follower out of the in-sync set when it has not caught up for this long
    #[arg(long, value_name = "TIME", value_parser = interval, default_value = format_duration(defaults().replica_lag))]
    replica_lag: Duration,
    /// Remove a group member with `group.protocol=consumer` when it has been silent for this long
    #[arg(long, value_name = "TIME", value_parser = session_timeout, default_value = format_duration(defaults().consumer_session_timeout))]
    consumer_session_timeout: Duration,
    /// Look for segments to delete this often
    #[arg(long, value_name = "TIME", value_parser = interval, default_value = format_duration(defaults().retention_check))]
    retention_check: Duration,
    /// Refuse writes when the disk has less than this free
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = format_size(defaults().disk_reserve))]
    disk_reserve: u64,
    /// Read this much of the stored records back each second, to find damage. 0 turns that off
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = format_size(defaults().scrub_rate))]
    scrub_rate: u64,
    /// Read all the stored records back this often, if the rate allows
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = format_duration(defaults().scrub_interval))]
    scrub_interval: Duration,
    /// Divide the partitions among this many shards, each with a lock of its own [default: the number of cores, from 2 to 64]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u8).range(1..=MAX_SHARDS as i64))]
    shards: Option<u8>,
    /// Show in the metrics how much CPU time passes under each lock and in each serial stage. That costs some speed
    #[arg(long)]
    time_locks: bool,
    /// Create a topic when a Kafka client asks for one that does not exist
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, default_value_t = defaults().auto_create_topics)]
    auto_create_topics: bool,
    /// The folder with the files that `raftline mirror --client-config` may name. `dev` has the current one by default
    #[arg(long, value_name = "DIR")]
    mirror_config_dir: Option<PathBuf>,
    /// Serve the read-only web console at / on the broker's ports
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, default_value_t = defaults().console)]
    pub(super) console: bool,
}

fn session_timeout(text: &str) -> std::result::Result<Duration, String> {
    let timeout = interval(text)?;
    raftline_coordinator::group::limits::check_session_timeout(timeout, &Default::default())
        .map_err(|error| error.message)?;
    Ok(timeout)
}

impl Tuning {
    pub(super) fn applied_to(&self, config: Config) -> Config {
        Config {
            replica_lag: self.replica_lag,
            consumer_session_timeout: self.consumer_session_timeout,
            retention_check: self.retention_check,
            disk_reserve: self.disk_reserve,
            scrub_rate: self.scrub_rate,
            scrub_interval: self.scrub_interval,
            auto_create_topics: self.auto_create_topics,
            console: self.console,
            mirror_config_dir: self.mirror_config_dir.clone().or(config.mirror_config_dir),
            shards: self.shards.map_or(config.shards, usize::from),
            time_locks: self.time_locks,
            ..config
        }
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

fn named(
    text: &str,
    address: fn(&str) -> std::result::Result<String, String>,
) -> std::result::Result<(String, String), String> {
    let (name, rest) =
        text.split_once('=').ok_or("write it as NAME=HOST:PORT, like outside=0.0.0.0:19092")?;
    check_listener_name(name)
        .map_err(|error| format!("{error}; {}", error.help.as_deref().unwrap_or_default()))?;
    Ok((name.to_owned(), address(rest)?))
}

pub async fn run(args: Args) -> Result {
    let stop = args.process.prepare("info")?;
    let config = Config::new(BrokerId(args.id), args.data_dir, String::new(), args.controllers);
    let config =
        Config { gate: args.security.config(&args.limits)?, object_store: args.store.config(), ..config };
    let (config, sockets) = args.place.open(config, &args.security, args.listener_security).await?;
    Ok(raftline_broker::run(args.tuning.applied_to(config), sockets, FRONT_ENDS, stop).await?)
}

impl Place {
    /// Binds the ports, and adds their addresses and the rack to `config`.
    pub(super) async fn open(
        self,
        mut config: Config,
        security: &SecurityFlags,
        listener_security: ListenerFlags,
    ) -> Result<(Config, Sockets)> {
        let read = |path: PathBuf| {
            super::config_file::read(&path).map_err(|failure| failure.at(format_args!("rack file {path:?}")))
        };
        let rack = self.rack.map(Ok).or_else(|| self.rack_file.map(read)).transpose()?;
        let (main, advertise) = bind(&self.listen, self.advertise, "--advertise ").await?;
        security.check_exposure(&main)?;
        (config.advertise, config.rack) =
            (advertise, rack.map(|rack| rack.trim().to_owned()).filter(|rack| !rack.is_empty()));
        let (mut sockets, mut advertised) =
            (Sockets::from(main), BTreeMap::from_iter(self.advertise_listener));
        for (name, address) in self.listener {
            if sockets.named.contains_key(&name) {
                return Err(Failure::new(format!("listener {name} is given twice")));
            }
            let (socket, advertise) =
                bind(&address, advertised.remove(&name), &format!("--advertise-listener {name}=")).await?;
            security.check_exposure(&socket)?;
            sockets.named.insert(name.clone(), socket);
            config.listeners.insert(name, advertise);
        }
        if let Some(name) = advertised.keys().next() {
            return Err(Failure::new(format!("there is no listener {name} to advertise"))
                .help(format!("pass --listener {name}=HOST:PORT too")));
        }
        config.gate.listeners = listener_security.of(&config.listeners)?;
        Ok((config, sockets))
    }
}

/// Returns the socket, and the address to advertise for it. `flag` is how that is given.
async fn bind(address: &str, advertise: Option<String>, flag: &str) -> Result<(TcpListener, String)> {
    let (host, port) = split_address(address)?;
    if advertise.is_none() && is_wildcard(address) {
        return Err(Failure::new(format!("cannot advertise {address}: nobody can connect to it")).help(
            format!(
                "pass {flag}HOST:{port} too, with the name or IP address by which others reach this broker"
            ),
        ));
    }
    let socket = listen(address, LISTEN_ELSEWHERE).await?;
    let advertise = match advertise {
        Some(address) => address,
        None => format!("{host}:{}", port_of(&socket)?),
    };
    Ok((socket, advertise))
}
