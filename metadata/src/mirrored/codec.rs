//! The records of mirrors in their stored form.

use raftline_proto::internal::mirrored::Phase as Stored;
use raftline_proto::{Error, LeaderEpoch, MirrorId, Offset, TopicId, internal as wire};

use super::{Fork, Handover, Mirror, Mirrored, Phase, Rule};
use crate::access::Acl;

impl Mirror {
    pub fn to_wire(&self) -> wire::MirrorSet {
        wire::MirrorSet {
            id: self.id.to_bytes(),
            name: self.name.to_string(),
            spec: Some(self.spec.clone()),
            source_cluster_id: self.source_cluster_id.clone(),
            is_paused: self.is_paused,
            is_closed: self.is_closed,
            released: self.released.iter().cloned().collect(),
        }
    }

    pub fn from_wire(mirror: wire::MirrorSet) -> Result<Mirror, Error> {
        Ok(Mirror {
            id: MirrorId::from_bytes(&mirror.id)?,
            name: mirror.name.into(),
            spec: mirror.spec.unwrap_or_default(),
            source_cluster_id: mirror.source_cluster_id,
            is_paused: mirror.is_paused,
            is_closed: mirror.is_closed,
            released: mirror.released.into_iter().collect(),
        })
    }
}

impl Mirrored {
    pub fn to_wire(&self) -> wire::Mirrored {
        let mut state = wire::Mirrored {
            mirror_id: self.mirror.to_bytes(),
            source_topic_id: self.source_topic.map(TopicId::to_bytes).unwrap_or_default(),
            serial: self.serial,
            since_unix_ms: self.since_ms,
            has_compacted: self.has_compacted,
            audit: self.audit.into(),
            is_leaving: self.is_leaving,
            fork_ends: self.forks.iter().map(|fork| fork.end.0).collect(),
            fork_epochs: self.forks.iter().map(|fork| fork.epoch.0).collect(),
            ..Default::default()
        };
        state.phase = i32::from(match &self.phase {
            Phase::Claimed => Stored::Claimed,
            Phase::Copying => Stored::Copying,
            Phase::Draining => Stored::Draining,
            Phase::Sealed => Stored::Sealed,
            Phase::Rewinding(ends) => {
                state.ends = ends.iter().map(|end| end.0).collect();
                Stored::Rewinding
            }
            Phase::Failed(why) => {
                state.failure = why.to_string();
                Stored::Failed
            }
            Phase::Promoted(handovers) => {
                (state.ends, state.aborted) = handovers.iter().map(|one| (one.end.0, one.aborted)).unzip();
                state.stable = handovers.iter().map(|one| one.stable.0).collect();
                Stored::Promoted
            }
        });
        state
    }

    pub fn from_wire(state: &wire::Mirrored) -> Result<Mirrored, Error> {
        let ends = state.ends.iter().copied().map(Offset);
        let handover = |((end, &aborted), &stable)| Handover { end, stable: Offset(stable), aborted };
        let fork = |(&epoch, &end)| Fork { epoch: LeaderEpoch(epoch), end: Offset(end) };
        Ok(Mirrored {
            mirror: MirrorId::from_bytes(&state.mirror_id)?,
            source_topic: TopicId::from_optional_bytes(&state.source_topic_id)?,
            serial: state.serial,
            since_ms: state.since_unix_ms,
            has_compacted: state.has_compacted,
            audit: state.audit(),
            is_leaving: state.is_leaving,
            forks: state.fork_epochs.iter().zip(&state.fork_ends).map(fork).collect(),
            phase: match state.phase() {
                Stored::Claimed => Phase::Claimed,
                Stored::Copying => Phase::Copying,
                Stored::Draining => Phase::Draining,
                Stored::Sealed => Phase::Sealed,
                Stored::Rewinding => Phase::Rewinding(ends.collect()),
                Stored::Failed => Phase::Failed(state.failure.as_str().into()),
                Stored::Promoted => {
                    Phase::Promoted(ends.zip(&state.aborted).zip(&state.stable).map(handover).collect())
                }
            },
        })
    }
}

impl Rule {
    pub(crate) fn to_wire(&self, mirror: MirrorId, is_copy: bool) -> wire::RuleCopied {
        let (acl, user) = match self {
            Rule::Acl(acl) => (Some(acl.to_wire()), None),
            Rule::Quota(user) => (None, user.as_deref().map(Into::into)),
        };
        wire::RuleCopied { mirror_id: mirror.to_bytes(), is_copy, acl, user }
    }

    pub(crate) fn from_wire(copied: &wire::RuleCopied) -> Result<Rule, Error> {
        Ok(match &copied.acl {
            Some(acl) => Rule::Acl(Acl::from_wire(acl)?),
            None => Rule::Quota(copied.user.as_deref().map(Into::into)),
        })
    }
}
