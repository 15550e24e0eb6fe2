//! Flags and kinds of value that several commands share.

use raftline_client::{Acks, Compression, ProducerConfig};
use raftline_metadata::Values;
use raftline_proto::address::split_address;

use crate::failure::{Failure, Result};

pub const DEFAULT_BROKER: &str = "127.0.0.1:9092";

#[derive(Debug, clap::Args)]
pub struct DeliveryFlags {
    /// Who must have a record before it counts as sent
    #[arg(long, value_enum, default_value = "all")]
    pub acks: AcksFlag,
    /// How to compress batches
    #[arg(long, value_enum, value_name = "CODEC", default_value = "none")]
    compression: CompressionFlag,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum AcksFlag {
    /// Every in-sync replica. A retry stores nothing twice
    #[value(alias = "-1")]
    All,
    /// The leader. A failover may lose records
    #[value(name = "1", alias = "leader")]
    Leader,
    /// Nobody
    #[value(name = "0", alias = "none")]
    None,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum CompressionFlag {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl DeliveryFlags {
    pub fn applied_to(&self, config: ProducerConfig) -> ProducerConfig {
        let acks = match self.acks {
            AcksFlag::All => Acks::All,
            AcksFlag::Leader => Acks::Leader,
            AcksFlag::None => Acks::None,
        };
        let compression = match self.compression {
            CompressionFlag::None => Compression::None,
            CompressionFlag::Gzip => Compression::Gzip,
            CompressionFlag::Snappy => Compression::Snappy,
            CompressionFlag::Lz4 => Compression::Lz4,
            CompressionFlag::Zstd => Compression::Zstd,
        };
        config.acks(acks).compression(compression)
    }
}

pub fn address(text: &str) -> std::result::Result<String, String> {
    let text = text.trim();
    split_address(text).map(|_| text.to_owned()).map_err(|error| error.help.unwrap_or(error.message))
}

pub fn key_value(text: &str) -> std::result::Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

/// Settings by name. One that is given twice is most likely a mistake, and must not be decided by its place.
pub fn settings(pairs: Vec<(String, String)>) -> Result<Values> {
    let mut values = Values::new();
    for (name, value) in pairs {
        if values.insert(name.clone(), value).is_some() {
            return Err(Failure::new(format!("{name} is given twice")));
        }
    }
    Ok(values)
}

/// What stands between a key and its value on a line. A tab is hard to type, so `\t` means one.
pub fn separator(text: &str) -> std::result::Result<String, String> {
    match text {
        "" => Err("a separator cannot be empty".into()),
        r"\t" => Ok("\t".into()),
        _ if text.contains('\n') => Err("a separator cannot hold a line end".into()),
        _ => Ok(text.into()),
    }
}
