//! `raftline topic`: create, list, describe, alter and delete.

use raftline_client::{NewTopic, Topic, TopicChange, TopicSummary};
use raftline_metadata::settings;
use raftline_proto::v1;
use raftline_proto::v1::start_moves_request::Goal;
use serde_json::{Map, Value, json};

use crate::cluster::moves::{self, MoveFlags};
use crate::connection::ClientFlags;
use crate::deletion;
use crate::failure::{Failure, Result};
use crate::flags::{self, key_value};
use crate::output::{Output, count, id_list, or_dash};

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
        #[command(flatten)]
        client: ClientFlags,
    },
    /// List the topics
    List {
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
    /// Delete a topic and all of its records
    Delete {
        name: String,
        #[command(flatten)]
        client: ClientFlags,
    },
}

fn settings_help() -> String {
    settings::TABLE.iter().fold("Settings:".into(), |help, setting| {
        let default = setting.default.map(|value| format!(" [default: {}]", setting.kind.display(value)));
        format!("{help}\n\n{}{}\n{}", setting.name, default.unwrap_or_default(), setting.doc)
    })
}

pub async fn run(command: Command, out: &mut Output) -> Result {
    match command {
        Command::Create { name, partitions, replicas, set, client } => {
            let topic = flags::settings(set)?
                .into_iter()
                .fold(NewTopic::new(name), |topic, (key, value)| topic.set(key, value));
            let topic = partitions.into_iter().fold(topic, NewTopic::partitions);
            let topic = replicas.into_iter().fold(topic, NewTopic::replicas);
            changed(out, &client, "created", &client.admin().await?.create_topic(topic).await?)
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
        Command::Delete { name, client } => {
            client.admin().await?.delete_topic(&name).await?;
            if client.json {
                out.json(&json!({ "name": name }))
            } else {
                out.line(format!("deleted topic {name}"))
            }
        }
        Command::List { client } => list(out, &client, &client.admin().await?.list_topics().await?),
        Command::Describe { name, client } => {
            let topic = client.admin().await?.describe_topic(&name).await?;
            if client.json { out.json(&topic_json(&topic)) } else { describe(out, &topic) }
        }
    }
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

fn list(out: &mut Output, client: &ClientFlags, topics: &[TopicSummary]) -> Result {
    if client.json {
        return out.json(&json!({ "topics": topics.iter().map(summary_json).collect::<Value>() }));
    }
    let row = |topic: &TopicSummary| {
        [
            topic.name.clone(),
            topic.partitions.to_string(),
            topic.replicas.to_string(),
            topic.offline_partitions.to_string(),
            topic.under_replicated_partitions.to_string(),
        ]
    };
    out.table(["TOPIC", "PARTITIONS", "REPLICAS", "OFFLINE", "UNDER-REPLICATED"], topics.iter().map(row))
}

fn describe(out: &mut Output, topic: &Topic) -> Result {
    out.line(format!("topic {} (id {})", topic.name, topic.id))?;
    out.end_line()?;
    let settings =
        topic.settings.iter().map(|it| [it.name.clone(), it.display.clone(), it.source.to_string()]);
    out.table(["SETTING", "VALUE", "FROM"], settings)?;
    out.end_line()?;
    let partitions = topic.partitions.iter().map(|partition| {
        [
            partition.partition.to_string(),
            or_dash(partition.leader),
            partition.leader_epoch.to_string(),
            id_list(&partition.replicas),
            id_list(&partition.isr),
            id_list(&partition.eligible),
            id_list(&partition.target),
        ]
    });
    out.table(["PARTITION", "LEADER", "EPOCH", "REPLICAS", "IN-SYNC", "ELIGIBLE", "MOVING-TO"], partitions)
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

fn topic_json(topic: &Topic) -> Value {
    let settings: Map<_, _> =
        topic.settings.iter().map(|setting| (setting.name.clone(), setting.value.as_str().into())).collect();
    let sources: Map<_, _> = topic
        .settings
        .iter()
        .map(|setting| (setting.name.clone(), setting.source.to_string().into()))
        .collect();
    let partitions = topic.partitions.iter().map(|partition| {
        json!({
            "partition": partition.partition,
            "leader": partition.leader,
            "leader_epoch": partition.leader_epoch,
            "replicas": partition.replicas,
            "isr": partition.isr,
            "eligible": partition.eligible,
            "target": (!partition.target.is_empty()).then_some(&partition.target),
        })
    });
    json!({ "name": topic.name, "id": topic.id, "settings": settings, "sources": sources, "partitions": partitions.collect::<Value>() })
}
