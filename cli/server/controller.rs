//! `raftline controller`: one member of the metadata quorum.

use std::path::PathBuf;
use std::time::Duration;

use raftline_controller::Config;
use raftline_metadata::settings::cluster_table::ClusterSetting;
use raftline_metadata::{ClusterSettings, Voter};
use raftline_proto::units::{format_duration, format_size, parse_duration, parse_size};
use raftline_proto::{ControllerId, ids};

use super::gate::{AdminFlags, LimitFlags, SecurityFlags};
use super::{LISTEN_ELSEWHERE, ProcessFlags, interval, listen, node_id, reachable_address};
use crate::failure::{Failure, Result};
use crate::flags;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// This controller's id. A broker may have the same one
    #[arg(long, value_parser = node_id)]
    id: u32,
    /// Where it keeps the metadata log. Created if missing
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// The address to listen on [default: its own address in --quorum]
    #[arg(long, value_name = "HOST:PORT", value_parser = flags::address)]
    listen: Option<String>,
    /// Every controller, this one included
    #[arg(long, value_name = "ID@HOST:PORT,...", required = true, value_delimiter = ',', value_parser = voter)]
    quorum: Vec<Voter>,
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
    tuning: Tuning,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Controller tuning")]
#[group(id = "controller-tuning")]
pub(super) struct Tuning {
    /// Fence a broker that is silent for this long
    #[arg(long, value_name = "TIME", value_parser = interval, default_value = format_duration(defaults().session_timeout))]
    session_timeout: Duration,
    /// Take a snapshot of the metadata after this many entries
    #[arg(long, value_name = "ENTRIES", value_parser = clap::value_parser!(u64).range(1..=1_000_000_000), default_value = defaults().snapshot_every.to_string())]
    snapshot_every: u64,
    /// Keep the metadata's history for this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = format_duration(defaults().history_age))]
    history_age: Duration,
    /// Keep at most this much of the metadata's history
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = format_size(defaults().history_bytes))]
    history_bytes: u64,
    /// A setting that a new cluster starts with, like default.replication.factor=3. Later, use `raftline
    /// cluster config`
    #[arg(long, value_name = "KEY=VALUE", value_parser = cluster_setting)]
    cluster_config: Vec<(String, String)>,
}

/// How it fits the others is checked later.
fn cluster_setting(text: &str) -> std::result::Result<(String, String), String> {
    let (name, value) = flags::key_value(text)?;
    let stored = ClusterSetting::named(&name).and_then(|setting| setting.judge(&value));
    Ok((name, stored.map_err(|error| error.message)?))
}

impl Tuning {
    pub(super) fn applied_to(&self, config: Config) -> Result<Config> {
        let Tuning { session_timeout, snapshot_every, history_age, history_bytes, ref cluster_config } =
            *self;
        let founding_settings =
            ClusterSettings::default().with(&flags::settings(cluster_config.clone())?, &[])?;
        Ok(Config {
            session_timeout,
            snapshot_every,
            history_age,
            history_bytes,
            founding_settings,
            ..config
        })
    }
}

fn defaults() -> Config {
    Config::new(ControllerId(0), "", Vec::new())
}

pub fn voter(text: &str) -> std::result::Result<Voter, String> {
    let (id, address) =
        text.split_once('@').ok_or("write each controller as ID@HOST:PORT, like 1@10.0.0.1:9192")?;
    Ok(Voter { id: ControllerId(node_id(id)?), address: reachable_address(address)? })
}

pub async fn run(args: Args) -> Result {
    let id = ControllerId(args.id);
    let own = own_entry(id, &args.quorum)?;
    let stop = args.process.prepare("info")?;
    let listener = listen(args.listen.as_ref().unwrap_or(&own.address), LISTEN_ELSEWHERE).await?;
    args.security.check_exposure(&listener)?;
    let gate = args.security.config(&args.limits)?;
    let config = Config {
        first_admin: args.admin.first_admin(&gate)?,
        gate,
        object_store: args.store.config(),
        ..Config::new(id, args.data_dir, args.quorum)
    };
    Ok(raftline_controller::run(args.tuning.applied_to(config)?, listener, stop).await?)
}

pub(super) fn own_entry(id: ControllerId, quorum: &[Voter]) -> Result<&Voter> {
    for (position, voter) in quorum.iter().enumerate() {
        if quorum[..position].iter().any(|earlier| earlier.id == voter.id) {
            return Err(Failure::new(format!("--quorum names controller {} twice", voter.id)));
        }
        if quorum[..position].iter().any(|earlier| earlier.address == voter.address) {
            return Err(Failure::new(format!("--quorum gives {} to two controllers", voter.address)));
        }
    }
    quorum.iter().find(|voter| voter.id == id).ok_or_else(|| {
        let listed = ids::list(quorum.iter().map(|voter| voter.id));
        Failure::new(format!("controller {id} is not in --quorum, which has {listed}"))
            .help(format!("add {id}@HOST:PORT to --quorum, or correct --id"))
    })
}
