//! The flags that give a node its object store.

use raftline_store::{Config, Location};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Object store")]
pub(super) struct StoreFlags {
    /// Copy every topic there, for long retention, quick moves and backups: s3://BUCKET/PREFIX, gs://BUCKET/PREFIX,
    /// az://CONTAINER/PREFIX or file:///FOLDER. Give every node the same. Credentials come from the cloud's usual variables
    #[arg(long, value_name = "URL", value_parser = location)]
    object_store: Option<Location>,
    /// Without credentials in those variables, take the machine's own from the cloud's metadata service
    #[arg(long)]
    object_store_instance_credentials: bool,
}

impl StoreFlags {
    pub(super) fn config(&self) -> Option<Config> {
        Some(Config {
            location: self.object_store.clone()?,
            asks_instance: self.object_store_instance_credentials,
        })
    }
}

fn location(text: &str) -> Result<Location, String> {
    text.parse().map_err(|error: raftline_proto::Error| error.message)
}
