//! `raftline profile`: save, list and delete the addresses and credentials of clusters.

use std::fs;

use raftline_client::{Client, ClientConfig, internal};
use serde_json::{Value, json};

use crate::connection::ClientFlags;
use crate::failure::{Failure, Result};
use crate::output::{Output, or_dash};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Save the given addresses and credentials, once they have been seen to work
    Save {
        /// Commands use the one named default unless they are given another
        #[arg(default_value = "default")]
        name: String,
        #[command(flatten)]
        client: Box<ClientFlags>,
    },
    /// List the profiles
    List {
        /// Use JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete a profile
    Delete { name: String },
}

pub async fn run(command: Command, out: &mut Output) -> Result {
    match command {
        Command::Save { name, client } => {
            internal::profile_path(&name)?;
            let config = client.resolve(|| ClientConfig::new().with_env())?;
            Client::connect_with(&config).await?;
            let path = internal::save_profile(&name, &config)?.display().to_string();
            match client.json {
                true => out.json(&json!({ "name": name, "path": path })),
                false => out.line(format!("saved profile {name} in {path}")),
            }
        }
        Command::List { json } => list(json, out),
        Command::Delete { name } => {
            let path = internal::profile_path(&name)?.filter(|path| path.exists());
            let path = path.ok_or_else(|| internal::missing_profile(&name))?;
            fs::remove_file(&path)
                .map_err(|error| Failure::new(format!("cannot delete {path:?}: {error}")))?;
            out.line(format!("deleted profile {name}"))
        }
    }
}

fn list(json: bool, out: &mut Output) -> Result {
    let files = internal::profile_directory()
        .and_then(|directory| fs::read_dir(directory).ok())
        .into_iter()
        .flatten();
    let names =
        files.filter_map(|file| Some(file.ok()?.file_name().to_str()?.strip_suffix(".toml")?.to_owned()));
    let mut profiles = Vec::new();
    for name in names.collect::<std::collections::BTreeSet<_>>() {
        let config = ClientConfig::from_profile(&name)?;
        let (addresses, user) = internal::summary(&config);
        profiles.push((name, addresses, user.map(str::to_owned)));
    }
    if json {
        let profiles = profiles
            .iter()
            .map(|(name, addresses, user)| json!({ "name": name, "bootstrap": addresses, "user": user }));
        return out.json(&profiles.collect::<Value>());
    }
    let rows = profiles.into_iter().map(|(name, addresses, user)| [name, addresses.join(","), or_dash(user)]);
    out.table(["PROFILE", "BOOTSTRAP", "USER"], rows)
}
