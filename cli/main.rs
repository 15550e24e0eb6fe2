//! The `raftline` binary: the servers, and the commands that talk to them.
//!
//! Each command family has a module, with its flags and a `run`. Results go to stdout through
//! [`output`]; logs, progress and errors go to stderr.

mod access;
mod bench;
mod cluster;
mod completions;
mod connection;
mod consume;
mod deletion;
mod encoding;
mod failure;
mod flags;
mod group;
mod kubernetes;
mod log;
mod metadata;
mod mirror;
mod moment;
mod offline;
mod output;
mod probe;
mod produce;
mod prompt;
mod quorum;
mod record_json;
mod server;
mod signals;
mod terminal;
mod topic;
mod transaction;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

use crate::failure::{Failure, Result};
use crate::output::Output;
use crate::server::{config_file, log_queue};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The status with which Rust programs report a panic.
const PANICKED: i32 = 101;

/// A replicated log broker whose metadata lives in a Raft quorum
#[derive(Debug, clap::Parser)]
#[command(name = "raftline", version = env!("VERSION"), max_term_width = 110, after_help = "Start with `raftline dev`.")]
enum Command {
    /// Run a whole cluster in this process, to try things out
    Dev(server::dev::Args),
    /// Run a controller, one of the nodes that keep the metadata
    Controller(server::controller::Args),
    /// Run a broker, one of the nodes that keep the records
    Broker(server::broker::Args),
    /// Run a controller and a broker in one process, for a cluster of three machines
    Combined(server::combined::Args),
    /// Create, inspect, change, delete and restore topics
    #[command(subcommand)]
    Topic(topic::Command),
    /// Send each line of a file or of stdin as a record
    Produce(produce::Args),
    /// Print records, one per line
    Consume(consume::Args),
    /// Inspect, reset and delete consumer groups
    #[command(subcommand)]
    Group(group::Command),
    /// List and describe transactions
    #[command(subcommand)]
    Transaction(transaction::Command),
    /// Copy topics from a Kafka or another raftline, with the same offsets
    #[command(subcommand)]
    Mirror(mirror::Command),
    /// Check the cluster's health, change its settings, move replicas, and end an upgrade
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Look at, change and recover the quorum of controllers
    #[command(subcommand)]
    Quorum(quorum::Command),
    /// Read the metadata and its history
    #[command(subcommand)]
    Metadata(metadata::Command),
    /// Create, import, list, change and delete users, and set their quotas
    #[command(subcommand)]
    User(access::user::Command),
    /// Say what users may do
    #[command(subcommand)]
    Acl(access::acl::Command),
    /// Limit users, client ids and addresses
    #[command(subcommand)]
    Quota(access::quota::Command),
    /// Print who logged in, who was refused, and who changed what
    Audit(access::audit::Args),
    /// Make certificates for nodes and users, offline
    #[command(subcommand)]
    Cert(access::cert::Command),
    /// Save a cluster's addresses and credentials under a name
    #[command(subcommand)]
    Profile(access::profile::Command),
    /// Read or check a broker's files, offline
    #[command(subcommand)]
    Log(log::Command),
    /// Measure throughput and latency
    #[command(subcommand)]
    Bench(bench::Command),
    /// Exit with 0 if one node is ready, as a health check
    Probe(probe::Args),
    /// What the Helm chart runs beside the nodes
    #[command(subcommand)]
    Kubernetes(kubernetes::Command),
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Args),
}

impl Command {
    /// Exits the process for `--help`, and with status 2 for a mistake in the arguments.
    fn from_process() -> Result<Command> {
        let arguments: Vec<_> = std::env::args_os().collect();
        let flags = config_file::complete(Command::command(), &arguments)?.try_get_matches_from(arguments);
        let command = flags.and_then(|flags| Command::from_arg_matches(&flags));
        Ok(command.unwrap_or_else(|error| config_file::blame_variable(error).exit()))
    }

    async fn run(self, out: &mut Output) -> Result {
        match self {
            Command::Dev(args) => server::dev::run(args, out).await,
            Command::Controller(args) => server::controller::run(args).await,
            Command::Broker(args) => server::broker::run(args).await,
            Command::Combined(args) => server::combined::run(args).await,
            Command::Topic(command) => topic::run(command, out).await,
            Command::Produce(args) => produce::run(args, out).await,
            Command::Consume(args) => consume::run(args, out).await,
            Command::Group(command) => group::run(command, out).await,
            Command::Transaction(command) => transaction::run(command, out).await,
            Command::Mirror(command) => mirror::run(command, out).await,
            Command::Cluster(command) => cluster::run(command, out).await,
            Command::Quorum(command) => quorum::run(command, out).await,
            Command::Metadata(command) => metadata::run(command, out).await,
            Command::User(command) => access::user::run(command, out).await,
            Command::Acl(command) => access::acl::run(command, out).await,
            Command::Quota(command) => access::quota::run(command, out).await,
            Command::Audit(args) => access::audit::run(args, out).await,
            Command::Cert(command) => access::cert::run(command, out),
            Command::Profile(command) => access::profile::run(command, out).await,
            Command::Log(command) => log::run(command, out),
            Command::Bench(command) => bench::run(command, out).await,
            Command::Kubernetes(command) => kubernetes::run(command, out).await,
            Command::Probe(args) => probe::run(args).await,
            Command::Completions(args) => {
                completions::run(&args, config_file::complete(Command::command(), &[])?, out)
            }
        }
    }
}

fn main() -> ExitCode {
    exit_on_panic();
    let outcome = Command::from_process().and_then(run);
    match (log_queue::flush(), outcome) {
        (_, Ok(())) => ExitCode::SUCCESS,
        (true, Err(failure)) => failure.report(),
        // The report would wait for ever behind the log, and the node would not be restarted.
        (false, Err(_)) => ExitCode::FAILURE,
    }
}

/// The command runs on the main thread, apart from the runtime's workers, so it may block on stdout.
fn run(command: Command) -> Result {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .on_thread_park(raftline_server::allocator::tidy_this_thread)
        .build()
        .map_err(|error| Failure::new(format!("cannot start threads: {error}")))?;
    let mut out = Output::stdout();
    let outcome = runtime.block_on(command.run(&mut out)).and(out.flush());
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// A node that has lost a task to a broken invariant must not go on half alive. The index of
/// the history is only a copy, and is built again after a panic.
fn exit_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if log_queue::flush() {
            report(panic);
        }
        if !raftline_controller::history::is_index_thread() {
            std::process::exit(PANICKED);
        }
    }));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        config_file::complete(Command::command(), &[]).unwrap().debug_assert();
    }

    #[test]
    fn the_manual_names_every_flag() {
        let manual = include_str!("../docs/cli.md");
        let mut commands = vec![Command::command()];
        while let Some(command) = commands.pop() {
            for flag in command.get_arguments().filter_map(clap::Arg::get_long) {
                assert!(manual.contains(&format!("--{flag}")), "--{flag} of {}", command.get_name());
            }
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
