//! `raftline topic`: create, list, describe, alter, trim, delete and restore.

mod delete;
mod restore;
mod show;
mod trim;

use raftline_client::{ErrorKind, NewTopic, TopicChange, TopicSummary};
use raftline_metadata::settings;
use raftline_proto::v1;
use raftline_proto::v1::start_moves_request::Goal;
use serde_json::{Value, json};

use crate::cluster::moves::{self, MoveFlags};
use crate::connection::ClientFlags;
use crate::deletion;
use crate::failure::{Failure, Result};
use crate::flags::{self, key_value};
use crate::output::{Output, count};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Create a topic
    #[command(after_long_help = settings_help())]
    Create {
        name: String,
        /// The number of partitions [default: the cluster's num.partitions, or 1]
        #[arg(long, value_name = "N")]
        partitions: Option<u32>,
        /// The number of copies of each partition [default: the cluster's default.replication.factor, or 3]
        #[arg(long, value_name = "N")]
        replicas: Option<u32>,
        /// A setting, like retention.ms=2d. --help lists them
        #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
        set: Vec<(String, String)>,
        /// Succeed if the topic exists, and leave it as it is
        #[arg(long)]
        if_not_exists: bool,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// List the topics, with their sizes and offsets
    List {
        /// List the deleted topics that can still be restored
        #[arg(long)]
        deleted: bool,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Show a topic's settings and partitions
    Describe {
        name: String,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Add partitions, change settings, or move replicas
    #[command(after_long_help = settings_help(), group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Alter {
        name: String,
        /// The new number of partitions, which cannot be less than the topic has
        #[arg(long, value_name = "N", group = "change")]
        partitions: Option<u32>,
        /// A setting, like retention.ms=2d. --help lists them
        #[arg(long, value_name = "KEY=VALUE", value_parser = key_value, group = "change")]
        set: Vec<(String, String)>,
        /// Put a setting back to its default
        #[arg(long, value_name = "KEY", group = "change")]
        reset: Vec<String>,
        /// The new number of copies of each partition
        #[arg(long, value_name = "N", group = "change", conflicts_with_all = ["partitions", "set", "reset"])]
        replicas: Option<u32>,
        /// The partition that --assign moves
        #[arg(long, value_name = "N", requires = "assign", conflicts_with_all = ["partitions", "set", "reset", "replicas"])]
        partition: Option<u32>,
        /// The brokers that are to hold --partition. The first is its preferred leader
        #[arg(long, value_name = "ID,...", value_delimiter = ',', group = "change", requires = "partition", conflicts_with_all = ["partitions", "set", "reset", "replicas"])]
        assign: Vec<u32>,
        #[command(flatten)]
        flags: MoveFlags,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Delete a topic's oldest records for good
    Trim(trim::Args),
    /// Delete a topic. It can be restored for a while
    Delete(delete::Args),
    /// Bring a deleted topic back, with its settings and its groups' offsets
    Restore(restore::Args),
}

fn settings_help() -> String {
    settings::TABLE.iter().fold("Settings:".into(), |help, setting| {
        let default = setting.default.map(|value| format!(" [default: {}]", setting.kind.display(value)));
        format!("{help}\n\n{}{}\n{}", setting.name, default.unwrap_or_default(), setting.doc)
    })
}

pub async fn run(command: Command, out: &mut Output) -> Result {
    match command {
        Command::Create { name, partitions, replicas, set, if_not_exists, client } => {
            let topic = flags::settings(set)?
                .into_iter()
                .fold(NewTopic::new(&name), |topic, (key, value)| topic.set(key, value));
            let topic = partitions.into_iter().fold(topic, NewTopic::partitions);
            let topic = replicas.into_iter().fold(topic, NewTopic::replicas);
            create(out, &client, &name, topic, if_not_exists).await
        }
        Command::Alter { name: topic, replicas: Some(replicas), flags, client, .. } => {
            moves::run(Goal::ReplicaCount(v1::ReplicaCount { topic, replicas }), &flags, &client, out).await
        }
        Command::Alter {
            name: topic, partition: Some(partition), assign: replicas, flags, client, ..
        } => {
            let partitions = vec![v1::Assignment { topic, partition, replicas }];
            let goal = Goal::Assignments(v1::Assignments { partitions, keep_replica_count: false });
            moves::run(goal, &flags, &client, out).await
        }
        Command::Alter { flags, .. } if flags.controls_moves() => {
            Err(Failure::new("--no-wait and --throttle apply only to --replicas and --assign"))
        }
        Command::Alter { name, partitions, set, reset, flags, client, .. } => {
            let (changes_settings, set) = (!set.is_empty() || !reset.is_empty(), flags::settings(set)?);
            let steps =
                (partitions.iter().map(|partitions| format!("have {}", count(*partitions, "partition"))))
                    .chain(set.iter().map(|(key, value)| format!("set {key}={value}")))
                    .chain(reset.iter().map(|key| format!("reset {key}")));
            let plan = flags.dry_run.then(|| steps.collect::<Vec<_>>().join(", "));
            let change =
                set.into_iter().fold(TopicChange::new(), |change, (key, value)| change.set(key, value));
            let change = reset.into_iter().fold(change, TopicChange::reset);
            let change = partitions.into_iter().fold(change, TopicChange::partitions);
            if changes_settings || flags.dry_run {
                return alter_settings(out, &client, &name, change, plan).await;
            }
            changed(out, &client, "altered", &client.admin().await?.alter_topic(&name, change).await?)
        }
        Command::Trim(args) => trim::run(args, out).await,
        Command::Delete(args) => delete::run(args, out).await,
        Command::Restore(args) => restore::run(args, out).await,
        Command::List { deleted: true, client } => restore::list(out, &client).await,
        Command::List { deleted: false, client } => show::list(out, &client).await,
        Command::Describe { name, client } => show::describe(out, &client, &name).await,
    }
}

async fn create(
    out: &mut Output,
    client: &ClientFlags,
    name: &str,
    topic: NewTopic,
    if_not_exists: bool,
) -> Result {
    let admin = client.admin().await?;
    let created = match admin.create_topic(topic).await {
        Err(error) if if_not_exists && error.kind() == ErrorKind::TopicExists => None,
        outcome => Some(outcome?),
    };
    if !client.json {
        return match &created {
            Some(topic) => changed(out, client, "created", topic),
            None => out.line(format!("topic {name} exists already, and was left as it is")),
        };
    }
    // The right to create a topic does not include that to describe it.
    let existing = if created.is_none() { admin.list_topics().await? } else { Vec::new() };
    let topic = created.as_ref().or(existing.iter().find(|topic| topic.name == name));
    let mut json = topic.map_or_else(|| json!({ "name": name }), summary_json);
    json["created"] = json!(created.is_some());
    out.json(&json)
}

/// With a `plan` it is a dry run.
async fn alter_settings(
    out: &mut Output,
    client: &ClientFlags,
    name: &str,
    change: TopicChange,
    plan: Option<String>,
) -> Result {
    let (admin, dry_run) = (client.admin().await?, plan.is_some());
    let deletion = admin.preview_topic_change(name, change.clone()).await?;
    let topic = if dry_run { None } else { Some(admin.alter_topic(name, change).await?) };
    if client.json {
        let mut json = topic.as_ref().map_or_else(|| json!({ "name": name }), summary_json);
        (json["deletion"], json["dry_run"]) = (deletion::json(deletion.as_ref()), json!(dry_run));
        return out.json(&json);
    }
    topic.iter().try_for_each(|topic| changed(out, client, "altered", topic))?;
    plan.iter().try_for_each(|plan| out.line(format!("topic {name} would {plan}")))?;
    deletion::show(out, deletion.as_ref(), dry_run)
}

fn changed(out: &mut Output, client: &ClientFlags, verb: &str, topic: &TopicSummary) -> Result {
    if client.json {
        return out.json(&summary_json(topic));
    }
    let (partitions, replicas) = (count(topic.partitions, "partition"), count(topic.replicas, "replica"));
    out.line(format!("{verb} topic {}: {partitions}, {replicas}", topic.name))
}

fn summary_json(topic: &TopicSummary) -> Value {
    json!({
        "name": topic.name,
        "id": topic.id,
        "partitions": topic.partitions,
        "replicas": topic.replicas,
        "offline_partitions": topic.offline_partitions,
        "under_replicated_partitions": topic.under_replicated_partitions,
    })
}
