//! `raftline group`: the administration of consumer groups and queues.

mod config;
mod delete;
mod queue;
mod redrive;
mod reset;
mod show;

use crate::connection::ClientFlags;
use crate::failure::Result;
use crate::output::Output;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List the groups, with their lag
    List {
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Show a group's members, offsets and lag, or a queue's waiting, held and dead records
    Describe {
        group: String,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Move the offsets of a group that has no members
    Reset(reset::Args),
    /// Send a queue's dead letters back, so that its workers get those records again
    Redrive(redrive::Args),
    /// Show or change a group's settings
    Config(config::Args),
    /// Delete a group that has no members, with its offsets, or only a group's offsets in one topic
    Delete {
        group: String,
        /// Delete only the offsets in this topic, or in one partition as TOPIC/N. No member may subscribe to the topic
        #[arg(long, value_name = "TOPIC", value_parser = scope)]
        topic: Option<(String, Option<u32>)>,
        #[command(flatten)]
        client: ClientFlags,
    },
}

fn scope(text: &str) -> std::result::Result<(String, Option<u32>), String> {
    let Some((topic, partition)) = text.split_once('/') else { return Ok((text.into(), None)) };
    let partition = partition.parse().map_err(|_| format!("{partition:?} is not a partition's number"))?;
    Ok((topic.into(), Some(partition)))
}

pub async fn run(command: Command, out: &mut Output) -> Result {
    match command {
        Command::List { client } => {
            show::list(out, &client, &client.admin().await?.list_groups_with_lag().await?)
        }
        Command::Describe { group, client } => {
            let group = client.admin().await?.describe_group(&group).await?;
            if client.json { out.json(&show::group_json(&group)) } else { show::describe(out, &group) }
        }
        Command::Config(args) => config::run(args, out).await,
        Command::Reset(args) => reset::run(args, out).await,
        Command::Redrive(args) => redrive::run(args, out).await,
        Command::Delete { group, topic: Some((topic, partition)), client } => {
            delete::offsets(out, &client, &group, &topic, partition).await
        }
        Command::Delete { group, topic: None, client } => delete::group(out, &client, &group).await,
    }
}
