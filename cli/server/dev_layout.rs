//! What `dev` remembers about its cluster between runs.
//!
//! The voters are fixed when the cluster is founded, and partitions need the brokers that hold them.
//! So a restart must bring back every node, though it may add brokers.

use std::path::Path;

use raftline_storage::{Identity, OsFs, fs, whole_file};
use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Result};
use crate::output::count;

const FILE: &str = "dev-layout";
const VERSION: u32 = 1;
const DEFAULT: Layout = Layout { controllers: 3, brokers: 3 };

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub controllers: u16,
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

    /// The layout to run now, given the one `saved` in `dir` and the numbers that were asked for.
    pub fn choose(
        dir: &Path,
        saved: Option<Layout>,
        controllers: Option<u16>,
        brokers: Option<u16>,
    ) -> Result<Layout> {
        let usual = saved.unwrap_or(DEFAULT);
        let chosen = Layout {
            controllers: controllers.unwrap_or(usual.controllers),
            brokers: brokers.unwrap_or(usual.brokers),
        };
        let refuse = |has: u16, noun: &str, asked: u16| {
            Err(Failure::new(format!("the cluster in {dir:?} has {}, not {asked}", count(has, noun)))
                .help(format!("pass --{noun}s {has}, or start a new cluster with another --data-dir")))
        };
        match saved {
            Some(saved) if chosen.controllers != saved.controllers => {
                refuse(saved.controllers, "controller", chosen.controllers)
            }
            Some(saved) if chosen.brokers < saved.brokers => refuse(saved.brokers, "broker", chosen.brokers),
            _ => Ok(chosen),
        }
    }
}
