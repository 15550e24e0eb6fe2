//! The broker's data directory: opening it, and leaving word of a clean stop.

use std::sync::Arc;

use raftline_proto::{BrokerEpoch, DirectoryId, Error, Now};
use raftline_storage::{DataDir, Logs, Options, OsFs, Role, whole_file};

use super::Node;
use crate::Config;

/// Names the registration whose records were all on disk when the logs were last closed.
const CLEAN_EPOCH_FILE: &str = "clean-epoch";
const CLEAN_EPOCH_VERSION: u32 = 1;

pub struct Storage {
    pub dir: DataDir,
    pub clean_epoch: Option<BrokerEpoch>,
}

impl Storage {
    /// Blocks until the logs have been recovered.
    pub fn open(config: &Config, now: Now) -> Result<(Storage, Logs), Error> {
        let dir = DataDir::open(
            Arc::new(OsFs),
            &config.data_dir,
            Role::Broker,
            config.id.0,
            DirectoryId::random(),
        )?;
        let Config { disk_reserve, scrub_rate, scrub_interval, .. } = *config;
        let options = Options { disk_reserve, scrub_rate, scrub_interval, ..Options::default() };
        let logs = Logs::open(dir.fs().clone(), dir.path(), options, now)?;
        // A file that cannot be read only makes the stop count as unclean.
        let stored =
            whole_file::read(dir.fs().as_ref(), &dir.path().join(CLEAN_EPOCH_FILE), CLEAN_EPOCH_VERSION);
        let epoch = stored
            .ok()
            .flatten()
            .and_then(|bytes| Some(BrokerEpoch(u64::from_be_bytes(bytes[..].try_into().ok()?))));
        Ok((Storage { clean_epoch: epoch.filter(|_| logs.stopped_cleanly()), dir }, logs))
    }

    /// Blocks. The disk threads must have stopped.
    pub fn close(&self, node: &Node) -> Result<(), Error> {
        // A run that never registered wrote nothing, and cannot make an earlier crash clean.
        let epoch = node.registration().map(|registration| registration.epoch).ok().or(self.clean_epoch);
        let payload = epoch.map(|epoch| epoch.0.to_be_bytes().to_vec()).unwrap_or_default();
        whole_file::write(
            self.dir.fs().as_ref(),
            &self.dir.path().join(CLEAN_EPOCH_FILE),
            CLEAN_EPOCH_VERSION,
            &payload,
        )?;
        Ok(node.with(|replicas, now| replicas.logs_mut().close(now))?)
    }
}
