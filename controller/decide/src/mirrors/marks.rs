//! Moving mirrored topics from one phase to the next.

use std::sync::Arc;

use raftline_metadata::mirror::{Fork, Mirror, Mirrored, Phase};
use raftline_metadata::{Partition, Record, Topic};
use raftline_proto::internal::{TopicMark, TopicMarks};
use raftline_proto::{Error, ErrorCode, Offset, TopicId};

use crate::draft::Draft;
use crate::round::Failure;
use crate::topics::settings_record;

/// Sets all of the marks in one entry, or none, so that a promotion never opens only some of its topics.
pub(super) fn set(
    draft: &mut Draft,
    mirror: &Mirror,
    request: &TopicMarks,
    unix_ms: i64,
) -> Result<(), Failure> {
    let (image, mut changes) = (draft.image().clone(), std::collections::BTreeMap::new());
    for mark in &request.marks {
        let topic =
            image.stored_topic(TopicId::from_bytes(&mark.topic_id)?).ok_or_else(|| overtaken(mirror))?;
        let next = next_state(mirror, topic, mark, unix_ms)?;
        if next.as_ref() != topic.mirrored.as_deref() {
            changes.insert(topic.id, (topic, next, &mark.cause));
        }
    }
    let is_left =
        |(topic, state): (&Topic, &Mirrored)| !state.is_promoted() && !changes.contains_key(&topic.id);
    if request.closes && image.mirrored_by(mirror.id).any(is_left) {
        return Err(overtaken(mirror).into());
    }
    for (topic, next, cause) in changes.into_values() {
        let forks = next.as_ref().is_some_and(|state| new_forks(topic, &state.phase).is_some());
        let cause = format!("topic {} {cause}", topic.name);
        // It gets its source's settings a moment later, and must not compact what it copies until then.
        if forks && topic.settings.compacts && next.as_ref().is_some_and(Mirrored::copies) {
            let settings = topic.settings.with(&[("cleanup.policy".into(), "none".into())].into(), &[])?;
            draft.push(cause.clone(), vec![settings_record(topic.id, &topic.name, &settings)])?;
        }
        draft.push(cause.clone(), vec![Record::TopicMirrored(topic.id, next)])?;
        // A leader cuts its log only as a leadership begins, and its followers find the cut by the new epoch.
        let mut slice = draft.slice();
        for (id, old) in topic.partitions_with_ids().filter(|_| forks) {
            slice.set(&cause, id, Partition { leader_epoch: old.leader_epoch.next(), ..old.clone() });
        }
        draft.push_slice(slice)?;
    }
    if request.closes && !mirror.is_closed {
        let closed = Mirror { is_closed: true, ..mirror.clone() };
        draft.push(
            format!("mirror {} was promoted", mirror.name),
            vec![Record::MirrorSet(Box::new(closed))],
        )?;
    }
    Ok(())
}

/// The state that the topic has after the mark. That is its present one if the mark is a repeat.
fn next_state(
    mirror: &Mirror,
    topic: &Topic,
    mark: &TopicMark,
    unix_ms: i64,
) -> Result<Option<Mirrored>, Error> {
    let (old, wanted) =
        (topic.mirrored.as_deref(), mark.state.as_ref().map(Mirrored::from_wire).transpose()?);
    // A topic that leaves its mirror loses the mirror's id with its promotion.
    let essence =
        |state: &Mirrored| ((!state.is_promoted()).then_some(state.mirror), state.phase.clone(), state.audit);
    let serial = old.map_or(0, |old| old.serial);
    if old.map(essence) == wanted.as_ref().map(essence) && (old.is_none() || serial == mark.serial + 1) {
        return Ok(old.cloned());
    }
    let own = old.filter(|old| old.mirror == mirror.id).map(|old| &old.phase);
    let is_leaving = old.is_some_and(|old| old.is_leaving);
    let is_allowed = match (own, wanted.as_ref().map(|state| &state.phase)) {
        (Some(Phase::Sealed), Some(Phase::Promoted(handovers))) => handovers.len() == topic.partitions.len(),
        _ if is_leaving => false,
        (None, Some(Phase::Claimed | Phase::Rewinding(_))) => {
            topic.as_copy().is_none()
                && !topic.is_internal()
                && !mirror.is_closed
                && topic.partitions.len() == mark.partitions as usize
        }
        (Some(Phase::Claimed | Phase::Copying), None) => true,
        (Some(Phase::Claimed | Phase::Rewinding(_)), Some(Phase::Copying)) => true,
        (
            Some(Phase::Copying | Phase::Draining | Phase::Sealed | Phase::Failed(_)),
            Some(Phase::Copying | Phase::Draining | Phase::Sealed | Phase::Failed(_)),
        ) => true,
        _ => false,
    };
    if serial != mark.serial || !is_allowed {
        return Err(overtaken(mirror));
    }
    let next = wanted.map(|state| Mirrored {
        mirror: mirror.id,
        serial: serial + 1,
        since_ms: old.filter(|_| own.is_some() && !state.is_promoted()).map_or(unix_ms, |old| old.since_ms),
        has_compacted: topic.settings.compacts || old.is_some_and(|old| old.has_compacted),
        forks: new_forks(topic, &state.phase).or_else(|| Some(old?.forks.clone())).unwrap_or_default(),
        ..state
    });
    Ok(if is_leaving { next.map(Mirrored::detached) } else { next })
}

/// Where the topic's logs stop being their own, if that is decided by going to `phase`. Each begins a leader epoch there.
fn new_forks(topic: &Topic, phase: &Phase) -> Option<Arc<[Fork]>> {
    let ends = match (topic.as_copy().map(|old| &old.phase), phase) {
        (_, Phase::Rewinding(ends)) => &ends[..],
        (Some(Phase::Claimed), Phase::Copying) => &[],
        _ => return None,
    };
    let ends = ends.iter().copied().chain(std::iter::repeat(Offset(0)));
    Some(
        topic
            .partitions
            .iter()
            .zip(ends)
            .map(|(old, end)| Fork { epoch: old.leader_epoch.next(), end })
            .collect(),
    )
}

fn overtaken(mirror: &Mirror) -> Error {
    Error::new(ErrorCode::Refused, format!("the topics of mirror {:?} have changed meanwhile", mirror.name))
        .with_help("try again")
}
