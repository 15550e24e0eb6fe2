//! The steps and the refusals of a promotion.
//!
//! A planned promotion watches the source for a moment, drains the topics, seals them, copies the groups, and looks at
//! the source once more. A forced one only seals them. Once they are sealed their logs stand still, so the ends that the
//! leaders report are final, and go into the record that opens the topics.

use std::collections::BTreeMap;

use raftline_metadata::mirror::{Audit, Handover, Mirror, Mirrored, Phase};
use raftline_metadata::{Image, Topic};
use raftline_proto::internal::{CopyState, TopicMark, TopicMarks};
use raftline_proto::v1::PromotedTopic;
use raftline_proto::{Error, ErrorCode, Offset, PartitionId, TopicId};

use crate::source::Layout;
use crate::survey::Survey;
use crate::topics::mark;

/// Where partitions end at the source.
pub type Ends = BTreeMap<PartitionId, Offset>;

/// The topics that one promotion opens.
pub struct Promotion {
    mirror: String,
    topics: Vec<TopicId>,
    closes: bool,
}

impl Promotion {
    /// Of the `named` topics, or else all. A mirror that is being deleted gives up its deleted topics too, since they can
    /// be restored.
    pub fn new(image: &Image, mirror: &Mirror, named: &[String], deletes: bool) -> Result<Promotion, Error> {
        let is_mirrored = |name: &&String| {
            image
                .topic_named(name)
                .and_then(|topic| topic.mirrored.as_ref())
                .is_some_and(|it| it.mirror == mirror.id)
        };
        if let Some(name) = named.iter().find(|name| !is_mirrored(name)) {
            return Err(Error::new(
                ErrorCode::UnknownTopic,
                format!("mirror {:?} copies no topic {name:?}", mirror.name),
            )
            .with_help(format!("see its topics with `raftline mirror status {}`", mirror.name)));
        }
        let topics = image.stored_mirrored_by(mirror.id).filter(|(topic, state)| {
            let is_named = named.is_empty() || named.iter().any(|name| **name == *topic.name);
            is_named && !state.is_promoted() && (deletes || topic.deleted.is_none())
        });
        let topics = topics.map(|(topic, _)| topic.id).collect();
        Ok(Promotion { mirror: mirror.name.to_string(), topics, closes: named.is_empty() })
    }

    pub fn topic_ids(&self) -> &[TopicId] {
        &self.topics
    }

    /// Fails if one has been deleted or promoted meanwhile.
    pub fn topics<'a>(&self, image: &'a Image) -> Result<Vec<(&'a Topic, &'a Mirrored)>, Error> {
        let found = self
            .topics
            .iter()
            .map(|id| image.stored_topic(*id).and_then(|topic| Some((topic, topic.as_copy()?))));
        found
            .collect::<Option<_>>()
            .ok_or_else(|| self.refusal("its topics have changed meanwhile", "try again"))
    }

    pub fn refusal(&self, why: &str, help: &str) -> Error {
        Error::new(ErrorCode::Refused, format!("cannot promote mirror {:?}: {why}", self.mirror))
            .with_help(help)
    }

    /// A topic that has failed is promoted only by force.
    pub fn check_phases(&self, image: &Image, is_forced: bool) -> Result<(), Error> {
        self.topics(image)?.into_iter().try_for_each(|(topic, state)| match &state.phase {
            Phase::Claimed | Phase::Rewinding(_) => {
                Err(self.refusal(&format!("topic {} has not begun to copy yet", topic.name), "try again"))
            }
            Phase::Sealed if !is_forced && state.is_leaving => {
                Err(self.refusal(&format!("topic {} has just been restored", topic.name), "try again"))
            }
            Phase::Failed(why) if !is_forced && topic.deleted.is_some() => Err(self.refusal(
                &format!("topic {} is being copied again from its start: {why}", topic.name),
                "try again once `raftline mirror status` shows no lag",
            )),
            Phase::Failed(why) if !is_forced => {
                Err(self.refusal(&format!("topic {} has failed: {why}", topic.name), &apart(topic)))
            }
            _ => Ok(()),
        })
    }

    pub fn check_present(&self, image: &Image, layout: &Layout) -> Result<(), Error> {
        match self.topics(image)?.into_iter().find(|(topic, _)| !layout.topics.contains_key(&*topic.name)) {
            Some((topic, _)) => Err(self.refusal(&layout.why_missing(&topic.name), &apart(topic))),
            None => Ok(()),
        }
    }

    /// `before` and `after` are the source's high watermarks at two moments.
    pub fn check_unwritten(&self, image: &Image, before: &Ends, after: &Ends) -> Result<(), Error> {
        let help = "stop the producers at the source first; --force is for a source that is gone";
        match after.iter().find(|(id, end)| before.get(id) != Some(end)) {
            Some((id, _)) => {
                Err(self
                    .refusal(&format!("{} is still written at the source", image.partition_name(*id)), help))
            }
            None => Ok(()),
        }
    }

    /// `stable` are the source's last stable offsets.
    pub fn check_decided(&self, image: &Image, ends: &Ends, stable: &Ends) -> Result<(), Error> {
        let Some((id, first)) = stable.iter().find(|(id, stable)| ends.get(id) > Some(stable)) else {
            return Ok(());
        };
        let why = format!(
            "a transaction is open at the source, in {} from offset {first}",
            image.partition_name(*id)
        );
        Err(self.refusal(&why, "wait until it ends or times out; --force aborts it here"))
    }

    /// Why the topics do not have all of the source's records yet, if they do not.
    pub fn undrained(&self, image: &Image, survey: &Survey, ends: &Ends) -> Result<Option<String>, Error> {
        self.check_phases(image, false)?;
        for (topic, state) in self.topics(image)? {
            for (id, _) in topic.partitions_with_ids() {
                let name = || image.partition_name(id);
                let Some(copy) = survey.get(id) else {
                    return Ok(Some(format!("{} has no leader here that answers", name())));
                };
                let lag = ends.get(&id).map_or(0, |end| *end - Offset(copy.high_watermark));
                match copy
                    .progress
                    .as_ref()
                    .map(|progress| &progress.problem)
                    .filter(|problem| !problem.is_empty())
                {
                    Some(problem) => return Ok(Some(format!("{} is held up: {problem}", name()))),
                    None if lag > 0 => return Ok(Some(format!("{} is {lag} offsets behind", name()))),
                    None => {}
                }
            }
            if state.audit != Audit::NotNeeded || !survey.keeps_up(topic) {
                return Ok(Some(format!("topic {} is being checked against the source", topic.name)));
            }
        }
        Ok(None)
    }

    /// Moves the topics to `Draining` or `Sealed`, or back to `Copying`.
    pub fn enter(&self, image: &Image, phase: &Phase) -> Result<TopicMarks, Error> {
        let cause = if *phase == Phase::Copying { "was not promoted" } else { "is being promoted" };
        let moves = |state: &Mirrored| {
            *phase == Phase::Sealed || !(state.is_leaving || matches!(state.phase, Phase::Failed(_)))
        };
        let topics =
            self.topics(image)?.into_iter().filter(|(_, state)| state.phase != *phase && moves(state));
        let marks = topics.map(|(topic, state)| {
            mark(topic, Some(Mirrored { phase: phase.clone(), ..state.clone() }), cause)
        });
        Ok(TopicMarks { marks: marks.collect(), closes: false })
    }

    /// Why the sealed topics cannot be opened yet, if they cannot.
    pub fn unsettled(&self, image: &Image, survey: &Survey) -> Result<Option<String>, Error> {
        let mut partitions =
            self.topics(image)?.into_iter().flat_map(|(topic, _)| topic.partitions_with_ids());
        let first = partitions.find(|(id, _)| survey.get(*id).is_none_or(|copy| !copy.is_settled));
        Ok(first.map(|(id, _)| {
            format!("{} has no leader here, or too few replicas in sync", image.partition_name(id))
        }))
    }

    /// Opens the topics. The survey must be of their sealed state. A planned promotion gives the source's `ends`.
    pub fn open(&self, image: &Image, survey: &Survey, ends: Option<&Ends>) -> Result<TopicMarks, Error> {
        let mut marks = Vec::new();
        for (topic, state) in self.topics(image)? {
            let changed =
                || self.refusal(&format!("topic {} has changed meanwhile", topic.name), "try again");
            let copies =
                survey.settled(topic).filter(|_| state.phase == Phase::Sealed).ok_or_else(changed)?;
            let is_whole = |copy: &&CopyState| {
                let end = ends.and_then(|ends| ends.get(&PartitionId::new(topic.id, copy.partition)));
                end == Some(&Offset(copy.end)) && copy.open_transactions.is_empty()
            };
            if ends.is_some() && !(state.audit == Audit::NotNeeded && copies.iter().all(is_whole)) {
                return Err(changed());
            }
            let cause = if ends.is_some() { "was promoted" } else { "was promoted as it was" };
            marks.push(promoted(topic, state, &copies, cause));
        }
        Ok(TopicMarks { marks, closes: self.closes })
    }

    /// What the topics hold, and what they lack. `ends` has the partitions for which the source has just answered.
    pub fn report(&self, image: &Image, survey: &Survey, ends: &Ends) -> Result<Vec<PromotedTopic>, Error> {
        let topics = self.topics(image)?.into_iter().filter(|(topic, _)| topic.deleted.is_none());
        let reports = topics.map(|(topic, _)| {
            let copies = survey.of(topic).unwrap_or_default();
            let current =
                |copy: &CopyState| ends.get(&PartitionId::new(topic.id, copy.partition)).map(|end| end.0);
            let missing = |copy: &&CopyState| {
                let progress = copy.progress.as_ref();
                let end = current(copy).or(progress.and_then(|it| it.source_end))?;
                Some(end.saturating_sub(copy.end.max(progress.map_or(0, |it| it.source_start))))
            };
            let ago = |copy: &&CopyState| {
                copy.progress.as_ref().filter(|it| it.was_complete).map(|it| it.behind_ms)
            };
            let stale: Option<Vec<_>> =
                copies.iter().filter(|copy| current(copy) != Some(copy.end)).map(ago).collect();
            PromotedTopic {
                name: topic.name.to_string(),
                end_offsets: copies.iter().map(|copy| copy.end).collect(),
                missing: copies
                    .iter()
                    .map(missing)
                    .sum::<Option<u64>>()
                    .filter(|sum| *sum > 0 || stale.is_some()),
                complete_ms_ago: stale.and_then(|times| times.into_iter().max()),
                aborted: copies.iter().flat_map(|copy| copy.open_transactions.iter().copied()).collect(),
            }
        });
        Ok(reports.collect())
    }
}

/// Opens a copy that was restored under another name, once its logs stand still.
pub fn let_go(topic: &Topic, state: &Mirrored, survey: &Survey) -> Option<TopicMark> {
    let copies = survey.settled(topic).filter(|_| state.is_leaving)?;
    Some(promoted(topic, state, &copies, "has left its mirror"))
}

fn promoted(topic: &Topic, state: &Mirrored, copies: &[&CopyState], cause: &str) -> TopicMark {
    let handover = |copy: &&CopyState| Handover {
        end: Offset(copy.end),
        stable: Offset(copy.open_transactions.iter().map(|open| open.first_offset).fold(copy.end, u64::min)),
        aborted: copy.open_transactions.len() as u32,
    };
    let phase = Phase::Promoted(copies.iter().map(handover).collect());
    mark(topic, Some(Mirrored { phase, audit: Audit::NotNeeded, ..state.clone() }), cause)
}

/// How to get one topic out of the way, without forcing the others.
fn apart(topic: &Topic) -> String {
    format!(
        "take what has been copied of it with `--topic {} --force`, or delete it here; then try again",
        topic.name
    )
}
