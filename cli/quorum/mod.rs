//! `raftline quorum`: the controllers.

mod change;
mod recover;

use raftline_client::{QuorumMember, QuorumStatus};
use raftline_metadata::Voter;
use raftline_proto::units::format_duration;
use serde_json::{Value, json};

use crate::connection::ClientFlags;
use crate::failure::Result;
use crate::output::{Output, or_dash};
use crate::server;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Show the active controller, and how far behind the others are
    Status {
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Add a running controller. It gets a vote once it has caught up
    Add {
        #[arg(value_name = "ID@HOST:PORT", value_parser = server::controller::voter)]
        controller: Voter,
        /// Return as soon as it is a learner
        #[arg(long)]
        no_wait: bool,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Remove a controller, running or not, unless that would lose the majority
    Remove {
        #[arg(value_parser = server::node_id)]
        id: u32,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Make another voter the active controller
    Transfer {
        /// [default: the voter with the longest log]
        #[arg(value_parser = server::node_id)]
        id: Option<u32>,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Rebuild the quorum from one stopped controller, when most are gone for good
    Recover(recover::Args),
}

pub async fn run(command: Command, out: &mut Output) -> Result {
    match command {
        Command::Status { client } => {
            let quorum = client.admin().await?.quorum_status().await?;
            if client.json { out.json(&status_json(&quorum)) } else { status(out, &quorum) }
        }
        Command::Add { controller, no_wait, client } => change::add(controller, no_wait, &client, out).await,
        Command::Remove { id, client } => change::remove(id, &client, out).await,
        Command::Transfer { id, client } => change::transfer(id, &client, out).await,
        Command::Recover(args) => recover::run(args, out).await,
    }
}

fn status(out: &mut Output, quorum: &QuorumStatus) -> Result {
    let QuorumStatus { leader, epoch, committed_offset, .. } = quorum;
    out.line(format!(
        "controller {leader} leads in epoch {epoch}, and has committed offset {committed_offset}"
    ))?;
    out.end_line()?;
    let row = |member: &QuorumMember, role: &str| {
        [
            member.id.to_string(),
            role.to_owned(),
            member.address.clone(),
            or_dash(member.lag),
            or_dash(member.silent_for.map(format_duration)),
        ]
    };
    let voters =
        quorum.voters.iter().map(|voter| row(voter, if voter.id == *leader { "leader" } else { "voter" }));
    let learners = quorum.learners.iter().map(|learner| row(learner, "learner"));
    out.table(["CONTROLLER", "ROLE", "ADDRESS", "LAG", "SILENT"], voters.chain(learners))
}

fn status_json(quorum: &QuorumStatus) -> Value {
    let member = |member: &QuorumMember| {
        json!({
            "id": member.id,
            "address": member.address,
            "directory_id": member.directory_id,
            "lag": member.lag,
            "silent_ms": member.silent_for.map(|silence| silence.as_millis() as u64),
        })
    };
    json!({
        "leader": quorum.leader,
        "epoch": quorum.epoch,
        "committed_offset": quorum.committed_offset,
        "voters": quorum.voters.iter().map(member).collect::<Value>(),
        "learners": quorum.learners.iter().map(member).collect::<Value>(),
    })
}
