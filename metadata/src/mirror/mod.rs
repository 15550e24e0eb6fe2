//! Mirrors, and the state of each topic that one copies or has copied.
//!
//! A [`Mirror`] says where to copy from. A topic's [`Mirrored`] state tells its leaders whether to copy, and refuses
//! writers until the topic is promoted. Every change of that state raises its serial, and names the serial that it was
//! decided on, so a broker that acts on an old state changes nothing.

mod rules;
mod spec;
pub mod view;

use std::sync::Arc;

pub use raftline_proto::internal::mirrored::Audit;
use raftline_proto::{BrokerId, Error, ErrorCode, MirrorId};

pub use self::spec::{Selector, check_mirror_name, check_spec};
pub use crate::mirrored::{Fork, Handover, Mirror, Mirrored, Phase, Rule};
use crate::{Image, Topic};

pub const MAX_MIRRORS: usize = 64;
/// Keeps the entry that promotes a whole mirror at a few MiB.
pub const MAX_PARTITIONS_PER_MIRROR: usize = 200_000;
/// These settings say how this cluster keeps a topic safe, so they do not follow the source.
pub const LOCAL_SETTINGS: [&str; 6] = [
    "deletion.protection",
    "durability",
    "local.retention.bytes",
    "local.retention.ms",
    "min.insync.replicas",
    "remote.storage.enable",
];
/// Kafka's DescribeConfigs gives this for a copy, so that the cluster which it follows does not copy it back.
pub const SOURCE_CLUSTER_SETTING: &str = "mirror.source.cluster.id";

impl Image {
    pub fn mirror(&self, id: MirrorId) -> Option<&Arc<Mirror>> {
        self.mirrors.get(&id)
    }

    pub fn mirrors(&self) -> impl ExactSizeIterator<Item = &Arc<Mirror>> {
        self.mirrors.values()
    }

    pub fn mirror_named(&self, name: &str) -> Result<&Arc<Mirror>, Error> {
        self.mirrors().find(|mirror| *mirror.name == *name).ok_or_else(|| {
            Error::new(ErrorCode::UnknownMirror, format!("mirror {name:?} does not exist"))
                .with_help("see the mirrors with `raftline mirror list`")
        })
    }

    pub fn require_mirror(&self, id: MirrorId) -> Result<&Arc<Mirror>, Error> {
        self.mirror(id).ok_or_else(|| Error::new(ErrorCode::UnknownMirror, "the mirror has been deleted"))
    }

    /// The topics in use that a mirror copies or has promoted, in order of name.
    pub fn mirrored_by(&self, id: MirrorId) -> impl Iterator<Item = (&Topic, &Mirrored)> {
        self.stored_mirrored_by(id).filter(|(topic, _)| topic.deleted.is_none())
    }

    /// The same, and then the soft-deleted ones.
    pub fn stored_mirrored_by(&self, id: MirrorId) -> impl Iterator<Item = (&Topic, &Mirrored)> {
        self.stored_topics().filter_map(move |topic| {
            Some((topic, topic.mirrored.as_deref().filter(|state| state.mirror == id)?))
        })
    }

    /// The broker that follows the source's topics and groups for a mirror. It changes only when that broker fails, or
    /// another joins.
    pub fn mirror_coordinator(&self, id: MirrorId) -> Option<BrokerId> {
        let score =
            |broker: BrokerId| raftline_proto::batch::crc32c(&[&id.0[..], &broker.0.to_be_bytes()].concat());
        let active = self.brokers().map(|broker| broker.id).filter(|broker| self.is_active(*broker));
        active.max_by_key(|broker| (self.is_healthy(*broker), score(*broker)))
    }

    /// The name of the mirror for which a topic is a read-only copy.
    pub fn mirror_of(&self, topic: &Topic) -> Option<&str> {
        Some(&self.mirror(topic.as_copy()?.mirror)?.name)
    }

    /// The id of the cluster that a topic follows, once its leaders have confirmed that it may.
    pub fn source_cluster_of(&self, topic: &Topic) -> Option<&str> {
        let state = topic.as_copy().filter(|state| state.phase != Phase::Claimed && !state.is_leaving)?;
        Some(&self.mirror(state.mirror)?.source_cluster_id)
    }

    /// Refuses `action`, as in "write to", on a read-only copy.
    pub fn check_not_a_copy(&self, topic: &Topic, action: &str) -> Result<(), Error> {
        let Some(mirror) = self.mirror_of(topic) else { return Ok(()) };
        if topic.as_copy().is_some_and(|state| state.is_leaving) {
            let message =
                format!("cannot {action} topic {:?} yet: it is leaving mirror {mirror:?}", topic.name);
            return Err(Error::new(ErrorCode::Unavailable, message));
        }
        // Kafka clients get only the message, so the command is part of it.
        let message = format!(
            "cannot {action} topic {:?}: it is a read-only copy for mirror {mirror:?} until `raftline mirror promote \
             {mirror}`",
            topic.name
        );
        Err(Error::new(ErrorCode::Refused, message))
    }
}
