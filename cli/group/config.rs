//! `raftline group config`: the settings of one group.

use raftline_metadata::Values;
use raftline_metadata::settings::group_table::GROUP_TABLE;
use raftline_proto::v1;
use raftline_rpc::v1::settings_client::SettingsClient;
use serde_json::json;

use crate::cluster::config::{settings_json, table};
use crate::connection::ClientFlags;
use crate::failure::Result;
use crate::flags::{key_value, settings};
use crate::metadata::PATIENCE;
use crate::output::Output;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The group need not exist yet
    group: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Show each setting, and whether it is set or built in
    List {
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Give settings a value
    #[command(after_long_help = settings_help())]
    Set {
        /// Like share.record.lock.duration.ms=2m. --help lists the settings
        #[arg(value_name = "KEY=VALUE", required = true, value_parser = key_value)]
        settings: Vec<(String, String)>,
        #[command(flatten)]
        flags: ChangeFlags,
    },
    /// Put settings back to their defaults
    Reset {
        #[arg(value_name = "KEY", required_unless_present = "all")]
        names: Vec<String>,
        /// Reset every setting of the group
        #[arg(long, conflicts_with = "names")]
        all: bool,
        #[command(flatten)]
        flags: ChangeFlags,
    },
}

#[derive(Debug, clap::Args)]
struct ChangeFlags {
    /// Check the change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    client: ClientFlags,
}

fn settings_help() -> String {
    GROUP_TABLE.iter().filter(|setting| setting.has_effect()).fold("Settings:".into(), |help, setting| {
        format!(
            "{help}\n\n{} [default: {}]\n{}",
            setting.name,
            setting.display(&setting.built_in()),
            setting.doc
        )
    })
}

pub async fn run(Args { group, command }: Args, out: &mut Output) -> Result {
    match command {
        Command::List { client } => {
            let settings = describe(&group, &client).await?;
            if client.json { out.json(&settings_json(&settings)) } else { table(out, &settings) }
        }
        Command::Set { settings: pairs, flags } => {
            change(group, settings(pairs)?, Vec::new(), &flags, out).await
        }
        Command::Reset { all: true, flags, .. } => {
            let set =
                describe(&group, &flags.client).await?.into_iter().filter(|setting| !setting.is_default);
            change(group, Values::new(), set.map(|setting| setting.name).collect(), &flags, out).await
        }
        Command::Reset { names, flags, .. } => change(group, Values::new(), names, &flags, out).await,
    }
}

async fn describe(group: &str, client: &ClientFlags) -> Result<Vec<v1::Setting>> {
    let ask = |node| async {
        SettingsClient::new(node)
            .describe_group_settings(v1::DescribeGroupSettingsRequest { group: group.into() })
            .await
    };
    Ok(client.contacts()?.call(PATIENCE, ask).await?.settings)
}

async fn change(
    group: String,
    set: Values,
    reset: Vec<String>,
    flags: &ChangeFlags,
    out: &mut Output,
) -> Result {
    let ChangeFlags { dry_run, client } = flags;
    let request = v1::AlterGroupSettingsRequest { group, set, reset, validate_only: *dry_run };
    let alter = |node| async { SettingsClient::new(node).alter_group_settings(request.clone()).await };
    let v1::AlterGroupSettingsResponse { settings, warning } =
        client.contacts()?.call(PATIENCE, alter).await?;
    let warning = Some(warning).filter(|text| !text.is_empty());
    if client.json {
        let mut json = settings_json(&settings);
        (json["warning"], json["dry_run"]) = (json!(warning), json!(dry_run));
        return out.json(&json);
    }
    table(out, &settings)?;
    let mut remarks = warning.into_iter().chain(dry_run.then(|| "nothing was changed".into()));
    remarks.try_for_each(|remark| out.line(remark))
}
