//! What the metadata stores of a mirror, of each topic that it copies, and of the rules that it has copied.

mod codec;

use std::collections::BTreeSet;
use std::sync::Arc;

use raftline_proto::internal::mirrored::Audit;
use raftline_proto::v1::MirrorSpec;
use raftline_proto::{LeaderEpoch, MirrorId, Offset, TopicId};

use crate::access::Acl;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mirror {
    pub id: MirrorId,
    pub name: Arc<str>,
    pub spec: MirrorSpec,
    /// An address that leads to another cluster is not followed.
    pub source_cluster_id: String,
    pub is_paused: bool,
    /// It has been promoted whole, and takes no new topics.
    pub is_closed: bool,
    /// Topics that were promoted and then deleted here. They are not mirrored again.
    pub released: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mirrored {
    pub mirror: MirrorId,
    /// Absent if the source gives its topics no ids.
    pub source_topic: Option<TopicId>,
    pub serial: u64,
    /// When the mirror took the topic, or when the topic was promoted.
    pub since_ms: i64,
    /// The topic is compacted or has been, so either side may lack records that the other has.
    pub has_compacted: bool,
    /// Whether the copy must be compared with the source, because it may have missed a tombstone. A leader copies past
    /// such a place only while this is `Needed`, so a comparison that starts afterwards covers it.
    pub audit: Audit,
    /// The copy was restored under another name. It stays sealed until it is promoted, and then has no mirror.
    pub is_leaving: bool,
    /// By partition, if the mirror took over a topic that existed here.
    pub forks: Arc<[Fork]>,
    pub phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The topic existed here and seemed empty. Writers are kept out while its leaders confirm that.
    Claimed,
    /// The topic was the source of the topic that it is to follow. Its leaders set aside what they have beyond
    /// these offsets, by partition.
    Rewinding(Arc<[Offset]>),
    Copying,
    /// As `Copying`, whatever the throttle and the pause say.
    Draining,
    /// The leaders have stopped copying, so that a promotion can learn where the logs end.
    Sealed,
    Failed(Arc<str>),
    /// By partition. The topic stays in this phase when its mirror is deleted.
    Promoted(Arc<[Handover]>),
}

/// Where one partition changed from a log of its own to a copy. It is kept for good: a replica that was away, or that
/// crashed before its truncation was durable, may bring the old records back and be elected with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fork {
    /// The batches of earlier leader epochs are the source's only below `end`.
    pub epoch: LeaderEpoch,
    pub end: Offset,
}

/// Where one partition changed from a copy to a log of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Handover {
    /// Of the source's records.
    pub end: Offset,
    /// Where the oldest of the aborted transactions begins, or else `end`. The source may have committed them, so the
    /// two logs mean the same only below this.
    pub stable: Offset,
    /// The transactions that were open at `end`. The markers that abort them come next in the log.
    pub aborted: u32,
}

impl Handover {
    /// Producer ids below this offset are the source's, and say nothing about this cluster's producers.
    pub fn own_start(self) -> Offset {
        self.end + u64::from(self.aborted)
    }
}

impl Mirrored {
    pub fn new(mirror: MirrorId, source_topic: Option<TopicId>, phase: Phase) -> Mirrored {
        Mirrored {
            mirror,
            source_topic,
            serial: 0,
            since_ms: 0,
            has_compacted: false,
            audit: Audit::NotNeeded,
            is_leaving: false,
            forks: Arc::default(),
            phase,
        }
    }

    /// For a promoted topic that is no longer its mirror's. Its leaders still need the handovers.
    pub fn detached(self) -> Mirrored {
        Mirrored { mirror: MirrorId::from_u128(0), source_topic: None, is_leaving: false, ..self }
    }

    pub fn is_promoted(&self) -> bool {
        matches!(self.phase, Phase::Promoted(_))
    }

    /// Whether leaders take batches from the source.
    pub fn copies(&self) -> bool {
        matches!(self.phase, Phase::Copying | Phase::Draining)
    }

    /// `None` until the topic is promoted.
    pub fn handover(&self, partition: u32) -> Option<Handover> {
        let Phase::Promoted(all) = &self.phase else { return None };
        Some(all.get(partition as usize).copied().unwrap_or_default())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    Acl(Acl),
    /// `None` is the default.
    Quota(Option<Arc<str>>),
}
