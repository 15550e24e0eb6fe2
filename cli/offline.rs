//! What the commands that inspect a node share: finding its directory, and naming a partition.

use std::fmt;
use std::path::{Path, PathBuf};

use raftline_metadata::check_topic_name;
use raftline_storage::{Identity, OsFs, Role};

use crate::failure::{Failure, Result};

/// How many entries of a directory are looked at in search of a node's.
const SEARCHED: usize = 1000;

#[derive(Clone, Debug)]
pub struct TopicOrPartition {
    pub topic: String,
    pub partition: Option<u32>,
}

impl TopicOrPartition {
    pub fn parse(text: &str) -> std::result::Result<TopicOrPartition, String> {
        let (topic, number) = text.split_once('/').map_or((text, None), |(topic, n)| (topic, Some(n)));
        check_topic_name(topic).map_err(|error| error.message)?;
        let partition = number.map(str::parse).transpose();
        let partition = partition
            .map_err(|_| format!("write a partition as its topic and its number, like {topic}/0"))?;
        Ok(TopicOrPartition { topic: topic.into(), partition })
    }
}

impl fmt::Display for TopicOrPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.partition {
            Some(index) => write!(f, "{}/{index}", self.topic),
            None => write!(f, "topic {}", self.topic),
        }
    }
}

/// Checks that `dir` is the data directory of a node with this role.
pub fn identity(dir: &Path, role: Role) -> Result<Identity> {
    if let Err(error) = std::fs::read_dir(dir) {
        return Err(Failure::new(format!("cannot read the directory {dir:?}: {error}")));
    }
    match Identity::read(&OsFs, dir)? {
        Some(found) if found.role == role => Ok(found),
        Some(found) => {
            Err(Failure::new(format!("{dir:?} belongs to {} {}, not to a {role}", found.role, found.node_id))
                .help("`raftline metadata` reads a controller's directory, and `raftline log` a broker's"))
        }
        None => {
            let fits = |inner: &PathBuf| {
                Identity::read(&OsFs, inner).is_ok_and(|it| it.is_some_and(|it| it.role == role))
            };
            let hint = children(dir).find(fits).map(|inner| format!("try --data-dir {inner:?}"));
            Err(hint
                .into_iter()
                .fold(Failure::new(format!("{dir:?} is not the data directory of a {role}")), Failure::help))
        }
    }
}

/// In order of name. None if `dir` cannot be read.
pub fn children(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten().take(SEARCHED);
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths.into_iter()
}
