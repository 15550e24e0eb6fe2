//! How far each of a mirror's topics is. What is not known is left out, and never shown as no lag.

use std::collections::{BTreeMap, BTreeSet};

use raftline_metadata::mirror::{Audit, Mirror, Mirrored, Phase, view};
use raftline_metadata::{Image, Topic};
use raftline_proto::internal::CopyState;
use raftline_proto::v1::{MirrorState, MirroredTopic};
use raftline_proto::{Offset, PartitionId};

use crate::names::naming;
use crate::promotion::Ends;
use crate::source::{Layout, SourceTopic};
use crate::survey::Survey;
use crate::topics::{Standing, standing};

/// What has just been learnt from both sides.
pub struct Findings<'a> {
    /// With the topics that the mirror has or selects. `None` if the source does not answer.
    pub layout: Option<&'a Layout>,
    pub ends: &'a Ends,
    pub survey: &'a Survey,
    /// By name, why topics were not taken, or do not have their sources' shape.
    pub refused: &'a BTreeMap<String, String>,
    /// Those of the [`surplus`] that are copies of this cluster's topics, as after a reversal.
    pub copied_back: &'a BTreeSet<String>,
}

/// The source's topics that have something which the mirror will never copy, because of a promotion.
pub fn surplus<'a>(image: &Image, mirror: &Mirror, layout: &'a Layout, ends: &Ends) -> Vec<&'a str> {
    let has_more =
        |name: &&str| image.topic_named(name).is_some_and(|topic| beyond_promotion(topic, ends) > 0);
    let names = layout.topics.keys().map(String::as_str);
    names.filter(|name| is_too_late(image, mirror, name) || has_more(name)).collect()
}

/// Names the source's topics that a mirror does not take because it has been promoted whole.
pub fn left_behind(image: &Image, mirror: &Mirror, found: &Findings<'_>) -> Option<String> {
    let names = found.layout?.topics.keys().map(String::as_str);
    naming(
        "the source has topics that are not copied, since the mirror is promoted",
        names.filter(|name| is_too_late(image, mirror, name) && !found.copied_back.contains(*name)),
    )
}

fn is_too_late(image: &Image, mirror: &Mirror, name: &str) -> bool {
    let state = image.topic_named(name).and_then(|topic| topic.mirrored.as_deref());
    mirror.is_closed && !mirror.released.contains(name) && state.is_none_or(|state| state.mirror != mirror.id)
}

/// How many offsets the source has beyond a topic's promotion.
fn beyond_promotion(topic: &Topic, ends: &Ends) -> u64 {
    let beyond =
        |(id, _): (PartitionId, _)| Some(*ends.get(&id)? - topic.mirrored.as_ref()?.handover(id.index)?.end);
    topic.partitions_with_ids().filter_map(beyond).sum()
}

/// In order of name.
pub fn topics(image: &Image, mirror: &Mirror, found: &Findings<'_>) -> Vec<MirroredTopic> {
    let mut topics: Vec<_> =
        image.mirrored_by(mirror.id).map(|(topic, state)| of_topic(mirror, topic, state, found)).collect();
    let others = found.layout.iter().flat_map(|layout| &layout.topics);
    for (name, source) in
        others.filter(|(name, _)| matches!(standing(image, mirror, name), Standing::New | Standing::Taken(_)))
    {
        let (state, problem) = match found.refused.get(name) {
            Some(why) => (MirrorState::Failed, why.clone()),
            None if mirror.is_paused => (MirrorState::Paused, "it has not been created here yet".into()),
            None => (MirrorState::Mirroring, "it is being created here".into()),
        };
        let partitions = source.leaders.len() as u32;
        topics.push(MirroredTopic {
            name: name.clone(),
            state: state.into(),
            partitions,
            problem,
            ..Default::default()
        });
    }
    topics.sort_by(|a, b| a.name.cmp(&b.name));
    topics
}

fn of_topic(mirror: &Mirror, topic: &Topic, state: &Mirrored, found: &Findings<'_>) -> MirroredTopic {
    let source = found.layout.and_then(|layout| layout.topics.get(&*topic.name));
    let (lag, problem) = match &state.phase {
        Phase::Failed(why) => (None, why.to_string()),
        Phase::Claimed => (None, "its leaders here are confirming that it is empty".into()),
        Phase::Rewinding(_) => (None, "its leaders here are setting aside what the source lacks".into()),
        Phase::Sealed if state.is_leaving => {
            (None, "it was restored under this name, and is leaving the mirror".into())
        }
        Phase::Promoted(_) => {
            let problem = match beyond_promotion(topic, found.ends) {
                0 => String::new(),
                _ if found.copied_back.contains(&*topic.name) => String::new(),
                stray => format!("the source has {stray} offsets beyond the promotion, which are not copied"),
            };
            (Some((0, Some(0))), problem)
        }
        Phase::Copying | Phase::Draining | Phase::Sealed => {
            let is_idle = state.phase == Phase::Sealed || (mirror.is_paused && state.phase == Phase::Copying);
            (source.and_then(|source| lag(topic, source, found, is_idle)), hindrance(topic, state, found))
        }
    };
    // While the source is silent, the time is still known to leaders that have once had everything.
    let silent_for = || {
        let age =
            |copy: &CopyState| copy.progress.as_ref().filter(|it| it.was_complete).map(|it| it.behind_ms);
        found.survey.of(topic)?.into_iter().map(age).collect::<Option<Vec<_>>>()?.into_iter().max()
    };
    MirroredTopic {
        name: topic.name.to_string(),
        state: view::state(mirror, state).into(),
        partitions: topic.partitions.len() as u32,
        lag: lag.map(|(offsets, _)| offsets),
        lag_ms: lag.map_or_else(silent_for, |(_, ms)| ms),
        problem,
    }
}

/// In offsets, and in milliseconds.
fn lag(
    topic: &Topic,
    source: &SourceTopic,
    found: &Findings<'_>,
    is_idle: bool,
) -> Option<(u64, Option<u64>)> {
    let (mut offsets, mut ms) = (0, Some(0));
    for (id, _) in topic.partitions_with_ids() {
        let (copy, end) = (found.survey.get(id)?, *found.ends.get(&id)?);
        let progress = copy.progress.as_ref();
        match end - Offset(copy.high_watermark.max(progress.map_or(0, |it| it.source_start))) {
            // The same end proves nothing until the source has shown that it has the same records.
            0 if end.0 != copy.high_watermark || !(is_idle || progress?.is_checked) => return None,
            0 => {}
            lag => (offsets, ms) = (offsets + lag, ms.zip(progress).map(|(ms, it)| ms.max(it.behind_ms))),
        }
    }
    (source.leaders.len() == topic.partitions.len()).then_some((offsets, ms))
}

fn hindrance(topic: &Topic, state: &Mirrored, found: &Findings<'_>) -> String {
    let of_partition = |(id, _): (PartitionId, _)| match found.survey.get(id) {
        Some(copy) => Some(copy.progress.as_ref()?.problem.clone()).filter(|problem| !problem.is_empty()),
        None => Some(format!("partition {} has no leader here that answers", id.index)),
    };
    let missing = found.layout.filter(|layout| !layout.topics.contains_key(&*topic.name));
    let audit = || {
        (state.audit != Audit::NotNeeded)
            .then(|| "it is being compared with the source, which has compacted".into())
    };
    let undecided = |(id, _): (PartitionId, _)| {
        let first = found.survey.get(id)?.open_transactions.iter().map(|open| open.first_offset).min()?;
        Some(format!(
            "an open transaction of the source holds read_committed readers at offset {first} of partition {}",
            id.index
        ))
    };
    (missing.map(|layout| layout.why_missing(&topic.name)))
        .or_else(|| topic.partitions_with_ids().find_map(of_partition))
        .or_else(|| found.refused.get(&*topic.name).cloned())
        .or_else(audit)
        .or_else(|| topic.partitions_with_ids().find_map(undecided))
        .unwrap_or_default()
}
