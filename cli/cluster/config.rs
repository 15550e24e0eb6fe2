//! `raftline cluster config`: the settings of the whole cluster.

use raftline_client::internal;
use raftline_metadata::settings::cluster_table::{CLUSTER_TABLE, Form};
use raftline_metadata::{Values, view};
use raftline_proto::v1;
use raftline_rpc::v1::settings_client::SettingsClient;
use serde_json::{Map, Value, json};

use crate::connection::ClientFlags;
use crate::deletion;
use crate::failure::Result;
use crate::flags::{key_value, settings};
use crate::metadata::PATIENCE;
use crate::output::Output;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Show each setting, and whether it is set or built in
    List {
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Give settings a value. A default reaches every topic that has no value of its own
    #[command(after_long_help = settings_help())]
    Set {
        /// Like log.retention.ms=30d. --help lists the settings
        #[arg(value_name = "KEY=VALUE", required = true, value_parser = key_value)]
        settings: Vec<(String, String)>,
        #[command(flatten)]
        flags: ChangeFlags,
    },
    /// Put settings back to their built-in values
    Reset {
        #[arg(value_name = "KEY", required = true)]
        names: Vec<String>,
        #[command(flatten)]
        flags: ChangeFlags,
    },
}

#[derive(Debug, clap::Args)]
pub struct ChangeFlags {
    /// Check the change, say what it would delete, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    client: ClientFlags,
}

fn settings_help() -> String {
    let honoured = CLUSTER_TABLE.iter().filter(|setting| !matches!(setting.form, Form::Ignored(_)));
    honoured.fold("Settings:".into(), |help, setting| {
        let default = setting.built_in().map(|value| format!(" [default: {}]", setting.display(&value)));
        let of_topic = setting.topic_name.map(|name| format!("The default of each topic's {name}. "));
        format!(
            "{help}\n\n{}{}\n{}{}",
            setting.name,
            default.unwrap_or_default(),
            of_topic.unwrap_or_default(),
            setting.doc
        )
    })
}

pub async fn run(command: Command, out: &mut Output) -> Result {
    match command {
        Command::List { client } => list(&client, out).await,
        Command::Set { settings: pairs, flags } => change(settings(pairs)?, Vec::new(), &flags, out).await,
        Command::Reset { names, flags } => change(Values::new(), names, &flags, out).await,
    }
}

async fn list(client: &ClientFlags, out: &mut Output) -> Result {
    let ask =
        |node| async { SettingsClient::new(node).describe_settings(v1::DescribeSettingsRequest {}).await };
    let settings = client.contacts()?.call(PATIENCE, ask).await?.settings;
    if client.json { out.json(&settings_json(&settings)) } else { table(out, &settings) }
}

async fn change(set: Values, reset: Vec<String>, flags: &ChangeFlags, out: &mut Output) -> Result {
    let ChangeFlags { dry_run, client } = flags;
    let contacts = client.contacts()?;
    let alter = |validate_only| {
        let request = v1::AlterSettingsRequest { set: set.clone(), reset: reset.clone(), validate_only };
        contacts.call(PATIENCE, move |node| {
            let request = request.clone();
            async move { SettingsClient::new(node).alter_settings(request).await }
        })
    };
    let preview = alter(true).await?;
    let settings = if *dry_run { preview.settings } else { alter(false).await?.settings };
    let deletion = preview.deletion.map(internal::deletion);
    if client.json {
        let mut json = settings_json(&settings);
        (json["deletion"], json["dry_run"]) = (deletion::json(deletion.as_ref()), json!(dry_run));
        return out.json(&json);
    }
    table(out, &settings)?;
    deletion::show(out, deletion.as_ref(), *dry_run)
}

pub fn table(out: &mut Output, settings: &[v1::Setting]) -> Result {
    let row = |it: &v1::Setting| [it.name.clone(), it.display.clone(), view::source_name(it.source()).into()];
    out.table(["SETTING", "VALUE", "FROM"], settings.iter().map(row))
}

pub fn settings_json(settings: &[v1::Setting]) -> Value {
    let by_name = |field: fn(&v1::Setting) -> &str| {
        settings.iter().map(|setting| (setting.name.clone(), field(setting).into())).collect::<Map<_, _>>()
    };
    json!({ "settings": by_name(|it| &it.value), "sources": by_name(|it| view::source_name(it.source())) })
}
