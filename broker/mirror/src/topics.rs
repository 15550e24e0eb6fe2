//! What a mirror's coordinator asks of the controller, so that the topics here follow the source's.
//!
//! Each function looks only at how things are, so a coordinator that takes over needs nothing from the last.

use raftline_metadata::mirror::{Audit, LOCAL_SETTINGS, Mirror, Mirrored, Phase};
use raftline_metadata::{Image, Topic};
use raftline_proto::internal::mirror_change::Kind;
use raftline_proto::internal::{
    ComparedCopy, CopyState, EmptyCopy, NewCopy, TopicMark, TopicMarks, TopicShape,
};
use raftline_proto::v1::Promotion;
use raftline_proto::{Offset, TopicId};

use crate::cursor::Verdict;
use crate::settings::translate;
use crate::source::{SourceSetting, SourceTopic};
use crate::survey::Survey;

/// How a topic of the source that the mirror selects stands to the topic of that name here.
#[derive(Debug)]
pub enum Standing<'a> {
    /// There is none.
    New,
    /// The mirror copies it.
    Copied(&'a Topic, &'a Mirrored),
    /// The mirror has promoted it, or takes no more topics.
    Done,
    /// It has nothing to do with this mirror.
    Taken(&'a Topic),
}

pub fn standing<'a>(image: &'a Image, mirror: &Mirror, name: &str) -> Standing<'a> {
    let topic = image.topic_named(name);
    match topic
        .and_then(|topic| Some((topic, topic.mirrored.as_deref().filter(|it| it.mirror == mirror.id)?)))
    {
        Some((topic, state)) if !state.is_promoted() => Standing::Copied(topic, state),
        None if !mirror.is_closed && !mirror.released.contains(name) => {
            topic.map_or(Standing::New, Standing::Taken)
        }
        _ => Standing::Done,
    }
}

/// The number of replicas of a new copy, if the default would be fewer than its source has.
pub fn replicas(image: &Image, source: &SourceTopic) -> Option<usize> {
    Some(image.room_for_replicas(source.replicas)).filter(|count| *count > image.default_replicas())
}

/// What a topic needs to be like its source, if anything. Without `topic` it is created, as `new_id`.
pub fn shape(
    image: &Image,
    name: &str,
    topic: Option<&Topic>,
    (source, settings): (&SourceTopic, &[SourceSetting]),
    new_id: TopicId,
) -> Option<TopicShape> {
    let replicas = replicas(image, source);
    let mut wanted = translate(image, name, replicas.unwrap_or(image.settings().wanted_replicas()), settings);
    let mut shape = TopicShape {
        name: name.into(),
        topic_id: topic.map_or(new_id, |topic| topic.id).to_bytes(),
        source_topic_id: source.id.map(TopicId::to_bytes).unwrap_or_default(),
        partitions: source.leaders.len().max(topic.map_or(0, |topic| topic.partitions.len())) as u32,
        replicas: replicas.map(|count| count as u32),
        ..Default::default()
    };
    let Some(topic) = topic else {
        wanted.values.extend(wanted.minimum);
        return Some(TopicShape { set: wanted.values, ..shape });
    };
    let own = topic.settings.overrides();
    let is_dropped =
        |name: &&String| !wanted.values.contains_key(*name) && !LOCAL_SETTINGS.contains(&name.as_str());
    shape.reset = own.keys().filter(is_dropped).cloned().collect();
    shape.set = wanted.values.into_iter().filter(|(name, value)| own.get(name) != Some(value)).collect();
    let differs = shape.partitions as usize > topic.partitions.len()
        || !shape.set.is_empty()
        || !shape.reset.is_empty();
    differs.then_some(shape)
}

/// How the mirror takes a topic that exists here, or why it does not. `promotion` is what the source says of its own
/// topic, to a mirror in reverse. `None` means that it cannot be told yet.
pub fn take_over(
    image: &Image,
    mirror: &Mirror,
    topic: &Topic,
    source: &SourceTopic,
    promotion: Option<&Promotion>,
    survey: &Survey,
) -> Result<Option<TopicMark>, String> {
    let (ours, theirs, old) = (topic.partitions.len(), source.leaders.len(), topic.mirrored.as_deref());
    let promotion = promotion.filter(|promotion| promotion.source_topic_id == topic.id.to_bytes());
    let is_later = |then: &Promotion| {
        old.is_some_and(|old| old.source_topic == source.id && old.since_ms > then.unix_ms)
    };
    let mut audit = Audit::NotNeeded;
    let (phase, cause) = if let Some(other) = image.mirror_of(topic) {
        return Err(format!("mirror {other} copies the topic of that name here"));
    } else if ours > theirs {
        return Err(format!(
            "a topic of that name exists here with {ours} partitions, and the source has {theirs}"
        ));
    } else if promotion.is_some_and(is_later) {
        return Err(
            "the topic was promoted here later than at the source, so the source must follow this cluster"
                .into(),
        );
    } else if let Some(promotion) = promotion {
        let Some(states) = survey.of(topic) else { return Ok(None) };
        if let Some(open) = states.iter().flat_map(|state| &state.open_transactions).next() {
            // Its producer would be told that it has committed, although the source has other records.
            return Err(format!(
                "a transaction is open here, in partition {} from offset {}; wait until it ends or times out",
                open.partition, open.first_offset
            ));
        } else if let Some(loss) = beyond(promotion, &states).next().filter(|_| !mirror.spec.set_aside) {
            return Err(format!("{loss} that the source lacks; --set-aside takes them out of the log"));
        }
        // A log does not reopen a transaction that it has committed, so those that the source aborted are copied again.
        let ends = promotion.stable_offsets.iter().copied().map(Offset).take(ours).collect();
        // Compaction here may have removed a shared record in favour of one that is now set aside.
        if topic.settings.compacts && beyond(promotion, &states).next().is_some() {
            audit = Audit::Needed;
        }
        (Phase::Rewinding(ends), "follows the cluster that has promoted its copy")
    } else {
        match survey.of(topic).map(|states| states.iter().all(|state| state.end == 0)) {
            None => return Ok(None),
            Some(true) => (Phase::Claimed, "is empty, and becomes a mirror's copy"),
            Some(false) if mirror.spec.reverse => {
                return Err(
                    "a topic of that name has records here, and the source's was not promoted from it".into(),
                );
            }
            Some(false) => {
                return Err("a topic of that name has records here, and is never overwritten".into());
            }
        }
    };
    Ok(Some(mark(topic, Some(Mirrored { audit, ..Mirrored::new(mirror.id, source.id, phase) }), cause)))
}

/// Whether a copy has failed, and another topic has its source's name now.
pub fn is_orphaned(mirror: &Mirror, topic: &Topic, source: &SourceTopic) -> bool {
    let has_failed =
        |state: &Mirrored| matches!(state.phase, Phase::Failed(_)) && source.replaces(state.source_topic);
    topic.as_copy().is_some_and(has_failed) && !topic.settings.is_protected && !mirror.is_closed
}

/// Replaces an [orphaned](is_orphaned) copy if it has no records to keep.
pub fn replace_if_empty(topic: &Topic, successor: TopicShape, survey: &Survey) -> Option<Kind> {
    let (topic_id, serial) = (topic.id.to_bytes(), topic.as_copy()?.serial);
    let is_empty = survey.settled(topic)?.iter().all(|state| state.start == state.end);
    is_empty.then_some(Kind::EmptyCopy(EmptyCopy { topic_id, serial, successor: Some(successor) }))
}

/// For each partition that has records here beyond its copy's promotion, which those are. Transactions that
/// committed among them may have records before the promotion, and lose those too.
pub fn beyond(promotion: &Promotion, states: &[&CopyState]) -> impl Iterator<Item = String> {
    states.iter().filter_map(|CopyState { partition, end, .. }| {
        let shared = promotion.end_offsets.get(*partition as usize).copied().unwrap_or(0);
        let stable = promotion.stable_offsets.get(*partition as usize).filter(|stable| **stable < shared);
        let aborted = stable.map_or(String::new(), |first| {
            format!("transactions from offset {first} on that the promotion aborted, and ")
        });
        (*end > shared)
            .then(|| format!("partition {partition} has {aborted}offsets {shared} to {} here", end - 1))
    })
}

/// The next step of a topic that is not simply being copied. A promotion that nobody carries out any more is undone,
/// unless one `is_promoting`.
pub fn next_step(topic: &Topic, state: &Mirrored, survey: &Survey, is_promoting: bool) -> Option<TopicMark> {
    let (next, cause) = match (&state.phase, state.audit) {
        (Phase::Claimed, _) if survey.settled(topic)?.iter().any(|it| it.end > 0) => {
            return Some(mark(topic, None, "has got records, and is not mirrored"));
        }
        (Phase::Claimed | Phase::Rewinding(_), _) => {
            survey.settled(topic)?;
            (Mirrored { phase: Phase::Copying, ..state.clone() }, "begins to copy its source")
        }
        (Phase::Draining | Phase::Sealed, _) if !is_promoting && !state.is_leaving => {
            (Mirrored { phase: Phase::Copying, ..state.clone() }, "was not promoted")
        }
        (Phase::Copying | Phase::Draining, Audit::Needed) if survey.keeps_up(topic) => {
            (Mirrored { audit: Audit::Running, ..state.clone() }, "has caught up with its source")
        }
        _ => return None,
    };
    Some(mark(topic, Some(next), cause))
}

/// What follows from a cursor's verdict on one of a topic's partitions. `new_id` is for a new copy.
pub fn after_verdict(topic: &Topic, state: &Mirrored, verdict: Verdict, new_id: TopicId) -> Option<Kind> {
    let (next, cause) = match verdict {
        Verdict::Append(_) => return None,
        Verdict::CopyAfresh(why) => {
            return Some(Kind::NewCopy(NewCopy {
                topic_id: topic.id.to_bytes(),
                new_topic_id: new_id.to_bytes(),
                why,
            }));
        }
        Verdict::Audit => (
            Mirrored { audit: Audit::Needed, ..state.clone() },
            "may lack something that its source has compacted away",
        ),
        Verdict::Fail(why) => {
            (Mirrored { phase: Phase::Failed(why.into()), ..state.clone() }, "is no longer copied")
        }
    };
    Some(Kind::Marks(TopicMarks { marks: vec![mark(topic, Some(next), cause)], closes: false }))
}

/// What follows from comparing all of a topic's partitions. `worst` is a result with a difference, if any has one.
pub fn after_audit(topic: &Topic, state: &Mirrored, worst: &ComparedCopy, new_id: TopicId) -> Option<Kind> {
    let Some(found) = &worst.difference else {
        let passed = mark(
            topic,
            Some(Mirrored { audit: Audit::NotNeeded, ..state.clone() }),
            "is equal to its source",
        );
        return Some(Kind::Marks(TopicMarks { marks: vec![passed], closes: false }));
    };
    let why = format!(
        "it differs from the source at offset {} of partition {}: {}",
        found.offset, found.partition, found.what
    );
    after_verdict(
        topic,
        state,
        if worst.is_outdated { Verdict::CopyAfresh(why) } else { Verdict::Fail(why) },
        new_id,
    )
}

pub(crate) fn mark(topic: &Topic, next: Option<Mirrored>, cause: &str) -> TopicMark {
    TopicMark {
        topic_id: topic.id.to_bytes(),
        serial: topic.mirrored.as_ref().map_or(0, |state| state.serial),
        state: next.as_ref().map(Mirrored::to_wire),
        cause: cause.into(),
        partitions: topic.partitions.len() as u32,
    }
}
