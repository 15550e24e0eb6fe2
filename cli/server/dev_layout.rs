//! What `dev` remembers about its cluster between runs.
//!
//! The quorum's log names each controller's address, so the controllers keep their number and their
//! ports for life. Brokers register anew at each start: they may move, and more may join.

use std::path::Path;

use raftline_storage::{Identity, OsFs, fs, whole_file};
use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Result};
use crate::output::count;

const FILE: &str = "dev-layout";
const VERSION: u32 = 1;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub controller_ports: Vec<u16>,
    pub brokers: u16,
}

impl Layout {
    /// `None` if `dev` has not run in `dir` yet.
    pub fn read(dir: &Path) -> Result<Option<Layout>> {
        if dir.exists() && !dir.is_dir() {
            return Err(Failure::new(format!("data directory {dir:?} is a file")));
        }
        if let Some(Identity { role, node_id, .. }) = Identity::read(&OsFs, dir)? {
            return Err(Failure::new(format!("data directory {dir:?} belongs to {role} {node_id}"))
                .help("`dev` keeps each node in a folder of its own: pass --data-dir with a new directory"));
        }
        let path = dir.join(FILE);
        let Some(bytes) = whole_file::read(&OsFs, &path, VERSION)? else { return Ok(None) };
        serde_json::from_slice(&bytes).map_err(|error| Failure::new(format!("{path:?} is damaged: {error}")))
    }

    pub fn write(&self, dir: &Path) -> Result {
        fs::create_dirs(&OsFs, dir)?;
        let bytes = serde_json::to_vec(self).expect("numbers can be written as JSON");
        Ok(whole_file::write(&OsFs, &dir.join(FILE), VERSION, &bytes)?)
    }

    /// Refuses a restart that would leave the quorum or some partitions without their nodes.
    pub fn check(&self, dir: &Path, controllers: Option<u16>, brokers: Option<u16>) -> Result {
        let refuse = |has: u16, noun: &str, asked: u16| {
            Err(Failure::new(format!("the cluster in {dir:?} has {}, not {asked}", count(has, noun)))
                .help(format!("pass --{noun}s {has}, or start a new cluster with another --data-dir")))
        };
        let has_controllers = self.controller_ports.len() as u16;
        match (controllers, brokers) {
            (Some(asked), _) if asked != has_controllers => refuse(has_controllers, "controller", asked),
            (_, Some(asked)) if asked < self.brokers => refuse(self.brokers, "broker", asked),
            _ => Ok(()),
        }
    }
}
