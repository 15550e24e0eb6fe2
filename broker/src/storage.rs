//! The broker's data directory: opening it, and leaving word of a clean stop.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use raftline_proto::internal::KnownQuorum;
use raftline_proto::{BrokerEpoch, DirectoryId, Error};
use raftline_server::OpenFiles;
use raftline_storage::{DataDir, Logs, Options, OsFs, Role, whole_file};

use crate::clock::Clock;
use crate::config::Config;
use crate::metadata::Metadata;
use crate::replicas::SharedReplicas;

/// Names the registration whose records were all on disk when the logs were last closed.
const CLEAN_EPOCH_FILE: &str = "clean-epoch";
const CLEAN_EPOCH_VERSION: u32 = 1;
/// Holds the broker's [memory](crate::memory) of the quorum.
const QUORUM_FILE: &str = "controllers";
const QUORUM_VERSION: u32 = 1;

pub struct Storage {
    pub dir: DataDir,
    pub clean_epoch: Option<BrokerEpoch>,
    /// As it was at the start.
    pub known_quorum: KnownQuorum,
}

impl Storage {
    /// Blocks until the logs have been recovered.
    pub fn open(config: &Config) -> Result<(Storage, Logs, Clock), Error> {
        let dir = DataDir::open(
            Arc::new(OsFs),
            &config.data_dir,
            Role::Broker,
            config.id.0,
            DirectoryId::random(),
        )?;
        // These come first, since opening the logs writes to them and a newer format must be left alone.
        let epoch =
            read_hint(&dir, CLEAN_EPOCH_FILE, CLEAN_EPOCH_VERSION, "the last stop counts as unclean")?
                .and_then(|bytes| Some(BrokerEpoch(u64::from_be_bytes(bytes[..].try_into().ok()?))));
        let mut known_quorum = recall(&dir)?;
        let Config { disk_reserve, scrub_rate, scrub_interval, shards, .. } = *config;
        let max_open_files = OpenFiles::of_this_process().for_logs;
        let options = Options {
            disk_reserve,
            scrub_rate,
            scrub_interval,
            shards,
            max_open_files,
            may_evict: config.object_store.is_some(),
            ..Options::default()
        };
        let clock = Clock::start(known_quorum.agreed_unix_ms);
        let logs = match Logs::open(dir.fs().clone(), dir.path(), options.clone(), clock.now()) {
            Err(error @ raftline_storage::Error::Damaged { .. }) if known_quorum.may_rebuild => {
                tracing::error!("{error}; rebuilding the logs, any of which may lack its latest records");
                // First, so that the controller hears of it even if this run does not get that far.
                known_quorum.is_rebuilt = true;
                remember(&dir, &known_quorum)?;
                Logs::rebuild(dir.fs().clone(), dir.path(), options, clock.now())?
            }
            opened => opened?,
        };
        Ok((
            Storage { clean_epoch: epoch.filter(|_| logs.store.stopped_cleanly()), known_quorum, dir },
            logs,
            clock,
        ))
    }

    /// Blocks. The disk threads must have stopped.
    pub fn close(&self, metadata: &Metadata, replicas: &SharedReplicas) -> Result<(), Error> {
        // A run that never registered wrote nothing, and cannot make an earlier crash clean.
        let epoch = metadata.registration().map(|registration| registration.epoch).ok().or(self.clean_epoch);
        let payload = epoch.map(|epoch| epoch.0.to_be_bytes().to_vec()).unwrap_or_default();
        whole_file::write(
            self.dir.fs().as_ref(),
            &self.dir.path().join(CLEAN_EPOCH_FILE),
            CLEAN_EPOCH_VERSION,
            &payload,
        )?;
        replicas.close()
    }
}

/// Reads a file that the broker can do without. If it is damaged, the log says what `follows`.
fn read_hint(dir: &DataDir, name: &str, version: u32, follows: &str) -> Result<Option<Bytes>, Error> {
    match whole_file::read(&**dir.fs(), &dir.path().join(name), version) {
        Err(error @ raftline_storage::Error::Damaged { .. }) => {
            tracing::warn!("{error}; {follows}");
            Ok(None)
        }
        stored => Ok(stored?),
    }
}

/// Blocks.
fn recall(dir: &DataDir) -> Result<KnownQuorum, Error> {
    let stored =
        read_hint(dir, QUORUM_FILE, QUORUM_VERSION, "the broker looks for the quorum at --controllers only")?;
    Ok(stored.and_then(|bytes| KnownQuorum::decode(bytes).ok()).unwrap_or_default())
}

/// Blocks.
pub fn remember(dir: &DataDir, known: &KnownQuorum) -> Result<(), Error> {
    Ok(whole_file::write(&**dir.fs(), &dir.path().join(QUORUM_FILE), QUORUM_VERSION, &known.encode_to_vec())?)
}
