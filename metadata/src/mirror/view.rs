//! Mirrors as the public API and the history show them.

use raftline_proto::units::format_rate;
use raftline_proto::v1::{self, MirrorState};
use raftline_proto::{TopicId, ids};

use super::{Audit, Mirror, Mirrored, Phase};
use crate::Image;
use crate::access::Rights;

pub fn state(mirror: &Mirror, topic: &Mirrored) -> MirrorState {
    match topic.phase {
        Phase::Promoted(_) => MirrorState::Promoted,
        Phase::Failed(_) => MirrorState::Failed,
        Phase::Draining | Phase::Sealed => MirrorState::Draining,
        _ if mirror.is_paused => MirrorState::Paused,
        Phase::Claimed | Phase::Rewinding(_) | Phase::Copying => MirrorState::Mirroring,
    }
}

/// As the command line, the metrics and the console write it.
pub fn state_name(state: MirrorState) -> &'static str {
    match state {
        MirrorState::Mirroring => "mirroring",
        MirrorState::Paused => "paused",
        MirrorState::Draining => "draining",
        MirrorState::Promoted => "promoted",
        MirrorState::Failed => "failed",
        MirrorState::Unspecified => "unknown",
    }
}

pub fn summary(image: &Image, mirror: &Mirror) -> v1::Mirror {
    summary_of(mirror, &Vec::from_iter(image.mirrored_by(mirror.id).map(|(_, topic)| state(mirror, topic))))
}

/// Of a mirror whose topics have these states.
pub fn summary_of(mirror: &Mirror, topics: &[MirrorState]) -> v1::Mirror {
    let count = |wanted| topics.iter().filter(|state| **state == wanted).count();
    let state = match [MirrorState::Failed, MirrorState::Draining].into_iter().find(|state| count(*state) > 0)
    {
        Some(state) => state,
        None if mirror.is_closed && count(MirrorState::Promoted) == topics.len() => MirrorState::Promoted,
        None if mirror.is_paused => MirrorState::Paused,
        None => MirrorState::Mirroring,
    };
    v1::Mirror {
        name: mirror.name.to_string(),
        spec: Some(mirror.spec.clone()),
        source_cluster_id: mirror.source_cluster_id.clone(),
        state: state.into(),
        topics: topics.len() as u64,
        promoted_topics: count(MirrorState::Promoted) as u64,
        failed_topics: count(MirrorState::Failed) as u64,
    }
}

/// In order of name.
pub fn list(image: &Image) -> Vec<v1::Mirror> {
    let mut mirrors = Vec::from_iter(image.mirrors().map(|mirror| summary(image, mirror)));
    mirrors.sort_by(|a, b| a.name.cmp(&b.name));
    mirrors
}

pub fn promotions(image: &Image, rights: &Rights) -> v1::ListPromotionsResponse {
    let promotions = image.topics().filter(|topic| rights.sees_topic(&topic.name)).filter_map(|topic| {
        let state = topic.mirrored.as_deref()?;
        let Phase::Promoted(handovers) = &state.phase else { return None };
        Some(v1::Promotion {
            topic: topic.name.to_string(),
            source_topic_id: state.source_topic.map(TopicId::to_bytes).unwrap_or_default(),
            end_offsets: handovers.iter().map(|one| one.end.0).collect(),
            unix_ms: state.since_ms,
            stable_offsets: handovers.iter().map(|one| one.stable.0).collect(),
        })
    });
    v1::ListPromotionsResponse { promotions: promotions.collect() }
}

/// What a mirror copies, like `orders, payments-.* from kafka-1:9092, with ACLs`.
pub fn spec(spec: &v1::MirrorSpec) -> String {
    let topics = if spec.topics.is_empty() { "all topics".into() } else { ids::list(&spec.topics) };
    let but =
        if spec.exclude.is_empty() { String::new() } else { format!(" but {}", ids::list(&spec.exclude)) };
    let extras = [
        (!spec.client_config.is_empty())
            .then(|| format!("with the client settings in {}", spec.client_config)),
        spec.no_groups.then(|| "without groups".into()),
        spec.acls.then(|| "with ACLs".into()),
        spec.quotas.then(|| "with quotas".into()),
        spec.throttle.map(|rate| format!("at up to {} for each broker", format_rate(rate))),
        spec.reverse.then(|| "in reverse".into()),
    ];
    ids::list(
        [format!("{topics}{but} from {}", spec.from.join(","))]
            .into_iter()
            .chain(extras.into_iter().flatten()),
    )
}

pub(crate) fn mirror_change(old: Option<&Mirror>, new: &Mirror) -> String {
    let what = match old {
        Some(old) if old.spec == new.spec && old.is_closed != new.is_closed => "takes no new topics".into(),
        Some(old) if old.spec == new.spec && old.is_paused != new.is_paused => {
            if new.is_paused { "is paused" } else { "goes on" }.into()
        }
        Some(old) if old.released != new.released => "does not copy a deleted topic again".into(),
        _ => format!("copies {}", spec(&new.spec)),
    };
    format!("mirror {} {what}", new.name)
}

pub(crate) fn topic_change(image: &Image, state: Option<&Mirrored>) -> String {
    let Some((state, mirror)) = state.and_then(|state| Some((state, image.mirror(state.mirror)?))) else {
        return "no longer mirrored".into();
    };
    let phase = match (&state.phase, state.audit) {
        (Phase::Claimed, _) => "closed to writers".into(),
        (Phase::Rewinding(_), _) => "going back to where its copy was promoted".into(),
        (Phase::Copying, Audit::NotNeeded) => "copying".into(),
        (Phase::Copying, Audit::Needed) => "copying, and to be compared with the source".into(),
        (Phase::Copying, Audit::Running) => "copying, and being compared with the source".into(),
        (Phase::Draining, _) => "draining".into(),
        (Phase::Sealed, _) => "copying has stopped for the promotion".into(),
        (Phase::Failed(why), _) => format!("failed: {why}"),
        (Phase::Promoted(_), _) => "promoted".to_owned(),
    };
    format!("mirror {}: {phase}", mirror.name)
}
