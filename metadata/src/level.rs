//! Levels, which let two releases run in one cluster.
//!
//! A cluster has one level, and whatever crosses between its nodes must be of that level or a lower one. A
//! release speaks its own level and the one before. `cluster upgrade` raises the level once every node speaks it.

use std::fmt;

use raftline_proto::{Error, ErrorCode, ids, internal as wire, v1};

const MAX_VERSION_CHARS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level(pub u32);

impl Level {
    /// The levels that this release speaks.
    pub const OLDEST: Level = Level(1);
    pub const NEWEST: Level = Level(2);

    /// The level in a node's answer. Release 0.1.0 names none.
    pub fn of(cluster: &v1::ClusterSummary) -> Level {
        cluster.level.map_or(Level(1), Level)
    }
}

impl Default for Level {
    fn default() -> Level {
        Level::OLDEST
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a node announces of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Release {
    pub version: String,
    pub oldest: Level,
    pub newest: Level,
}

impl Release {
    pub fn own() -> Release {
        Release { version: env!("CARGO_PKG_VERSION").into(), oldest: Level::OLDEST, newest: Level::NEWEST }
    }

    /// The only release that announces nothing.
    pub fn silent() -> Release {
        Release { version: "0.1.0".into(), oldest: Level(1), newest: Level(1) }
    }

    pub fn from_wire(form: Option<&wire::Release>) -> Release {
        form.map_or_else(Release::silent, |form| Release {
            version: form.version.chars().take(MAX_VERSION_CHARS).collect(),
            oldest: Level(form.oldest_level),
            newest: Level(form.newest_level),
        })
    }

    pub fn to_wire(&self) -> wire::Release {
        wire::Release {
            version: self.version.clone(),
            oldest_level: self.oldest.0,
            newest_level: self.newest.0,
        }
    }

    /// Checks that a node with this release may join a cluster that is at `level`.
    pub fn check_joins(&self, level: Level) -> Result<(), Error> {
        let version = &self.version;
        let (problem, help) = if self.newest < level {
            (format!("speaks up to level {}", self.newest), "run a newer release on this node")
        } else if self.oldest > level {
            (format!("speaks level {} and above", self.oldest), "run `raftline cluster upgrade` first")
        } else {
            return Ok(());
        };
        let message = format!("its release, {version}, {problem}, and the cluster is at level {level}");
        Err(Error::new(ErrorCode::UnsupportedLevel, message).with_help(help))
    }
}

/// A node as the status lists it. `release` is `None` if it is not known.
pub fn node_release(role: v1::NodeRole, id: u32, release: Option<&Release>) -> v1::NodeRelease {
    v1::NodeRelease {
        node: Some(v1::NodeName { role: role.into(), id }),
        release: release.map(|release| release.version.clone()),
        level: release.map(|release| release.newest.0),
    }
}

pub fn role_name(node: v1::NodeName) -> &'static str {
    match node.role() {
        v1::NodeRole::Controller => "controller",
        v1::NodeRole::Broker => "broker",
        v1::NodeRole::Unspecified => "node",
    }
}

/// `broker 103`.
pub fn node_name(node: v1::NodeName) -> String {
    format!("{} {}", role_name(node), node.id)
}

/// The level above `level` that all of `nodes` are known to speak, if there is one.
pub fn upgradable_to(level: Level, nodes: &[v1::NodeRelease]) -> Option<Level> {
    // An unknown level is the least.
    nodes.iter().map(|node| node.level).min().flatten().map(Level).filter(|common| *common > level)
}

/// Names each of `nodes` that keeps the cluster from reaching `level`.
pub fn check_upgrade(level: Level, nodes: &[v1::NodeRelease]) -> Result<(), Error> {
    let behind = nodes.iter().filter(|node| node.level < Some(level.0));
    let (old, unknown): (Vec<_>, Vec<_>) = behind.partition(|node| node.release.is_some());
    let names = |nodes: &[&v1::NodeRelease]| {
        ids::list(nodes.iter().map(|node| {
            let release = node.release.as_ref().map(|release| format!(" ({release})"));
            node_name(node.node.unwrap_or_default()) + &release.unwrap_or_default()
        }))
    };
    let (mut problems, mut advice) = (Vec::new(), Vec::new());
    if !old.is_empty() {
        problems.push(format!("too old: {}", names(&old)));
        advice.push("upgrade the old nodes, one at a time");
    }
    if !unknown.is_empty() {
        problems.push(format!("not answering, so perhaps too old: {}", names(&unknown)));
        advice.push("start the nodes that are down with the new release, or remove them if they are gone");
    }
    if problems.is_empty() {
        return Ok(());
    }
    let message = format!("cannot raise the cluster to level {level}; {}", problems.join("; "));
    Err(Error::new(ErrorCode::UnsupportedLevel, message).with_help(advice.join("; ")))
}

#[cfg(test)]
mod tests {
    use v1::NodeRole::{Broker, Controller};

    use super::*;

    #[test]
    fn an_upgrade_is_refused_for_each_node_that_is_old_or_unknown() {
        let (new, old) = (Release::own(), Release::silent());
        let nodes = [
            node_release(Controller, 1, Some(&new)),
            node_release(Controller, 2, Some(&old)),
            node_release(Broker, 101, None),
            node_release(Broker, 102, Some(&old)),
        ];
        assert_eq!(
            check_upgrade(Level(2), &nodes).unwrap_err().message,
            "cannot raise the cluster to level 2; too old: controller 2 (0.1.0), broker 102 (0.1.0); \
             not answering, so perhaps too old: broker 101"
        );
        assert_eq!(check_upgrade(Level(2), &nodes[..1]), Ok(()));
        let offered = |nodes: &[_]| upgradable_to(Level(1), nodes);
        assert_eq!(offered(&nodes[..1]), Some(Level(2)));
        assert_eq!(
            [offered(&nodes[..2]), offered(&[nodes[0].clone(), nodes[2].clone()]), offered(&[])],
            [None; 3]
        );
    }

    #[test]
    fn a_release_joins_only_at_a_level_that_it_speaks() {
        let later = Release { version: "0.3.0".into(), oldest: Level(2), newest: Level(3) };
        assert_eq!(
            [1, 2, 3, 4].map(|level| later.check_joins(Level(level)).is_ok()),
            [false, true, true, false]
        );
        assert_eq!(Release::from_wire(None).newest, Level(1));
    }
}
