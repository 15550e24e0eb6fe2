//! Promotions of one topic at a time, planned and forced. Each step acts on one survey, and may be repeated.

use std::time::Duration;

use raftline_metadata::mirror::Phase;
use raftline_metadata::{Image, Topic};
use raftline_mirror::Survey;
use raftline_mirror::promotion::{Ends, Promotion};
use raftline_proto::internal::mirror_change::Kind;
use raftline_proto::{Error, ErrorCode, Offset, PartitionId};

use crate::broker::Incarnation;
use crate::mirror::MIRROR;
use crate::source::Log;
use crate::world::World;

const PATIENCE: Duration = Duration::from_secs(3);

pub struct Run {
    promotion: Promotion,
    /// The source's, unless it is forced.
    ends: Option<Ends>,
    has_copied_group: bool,
    deadline: Duration,
}

fn unanswered() -> Error {
    Error::new(ErrorCode::SourceFailed, "the source does not have the topic as it was")
}

impl World {
    /// Whether a copy's source is still the log that was copied, under the same name.
    pub fn can_be_drained(&self, topic: &Topic) -> bool {
        let source = self.source.topics.get(&*topic.name).filter(|source| !source.has_betrayed);
        source
            .is_some_and(|source| topic.as_copy().is_some_and(|state| state.source_topic == Some(source.id)))
    }

    pub fn promote(&mut self, incarnation: Incarnation, image: &Image, survey: &Survey) {
        let old = self.process(incarnation).unwrap().mirror.run.take();
        let Some(run) = old.or_else(|| self.begin_promotion(image)).filter(|run| self.time < run.deadline)
        else {
            return;
        };
        match self.advance_promotion(incarnation, &run, image, survey) {
            Ok(()) => self.process(incarnation).unwrap().mirror.run = Some(run),
            Err(error) => self.trace(format_args!("a promotion ends: {error}")),
        }
    }

    fn begin_promotion(&mut self, image: &Image) -> Option<Run> {
        let copies =
            image.mirrored_by(MIRROR).map(|(topic, _)| topic).filter(|topic| topic.as_copy().is_some());
        let topic = self.pick(copies.collect()).filter(|_| !self.storm || self.chance(0.01))?;
        let is_forced =
            if self.storm { self.chance(0.3) } else { !self.can_be_drained(topic) && self.chance(0.05) };
        if !is_forced && self.chance(0.8) {
            self.source.quiet_until = self.time + PATIENCE / 2;
        }
        let promotion =
            Promotion::new(image, image.mirror(MIRROR)?, &[topic.name.to_string()], false).unwrap();
        promotion.check_phases(image, is_forced).ok()?;
        let mut ends = None;
        if !is_forced {
            let (end, stable) =
                (self.source_ends(topic, |log| log.end).ok()?, self.source_ends(topic, Log::stable).ok()?);
            promotion.check_decided(image, &end, &stable).ok()?;
            ends = Some(end);
        }
        self.trace(format_args!("a promotion of {} begins, with the ends {ends:?}", topic.name));
        Some(Run { promotion, ends, has_copied_group: false, deadline: self.time + PATIENCE })
    }

    fn source_ends(&self, topic: &Topic, edge: fn(&Log) -> Offset) -> Result<Ends, Error> {
        let source = self.source_layout().and_then(|mut layout| layout.topics.remove(&*topic.name));
        let source = source.filter(|it| !it.replaces(topic.mirrored.as_ref().unwrap().source_topic));
        let source = source.filter(|it| it.leaders.len() == topic.partitions.len()).ok_or_else(unanswered)?;
        let end = |id: PartitionId| {
            self.settled_source(&topic.name, id.index, source.leader(id.index).unwrap()).map(edge)
        };
        topic.partitions_with_ids().map(|(id, _)| Ok((id, end(id)?))).collect()
    }

    fn advance_promotion(
        &mut self,
        incarnation: Incarnation,
        run: &Run,
        image: &Image,
        survey: &Survey,
    ) -> Result<(), Error> {
        let Run { promotion, ends, has_copied_group, .. } = run;
        let (topic, state) = promotion.topics(image)?[0];
        let marks = match (&state.phase, ends, has_copied_group) {
            (Phase::Sealed, ..) if promotion.unsettled(image, survey)?.is_some() => return Ok(()),
            (Phase::Sealed, None, _) => {
                self.on_opening(topic, survey, None);
                promotion.open(image, survey, None)?
            }
            (Phase::Sealed, Some(_), false) => {
                self.copy_group_at_last(incarnation, topic, image, survey);
                return Ok(());
            }
            (Phase::Sealed, Some(ends), true) => {
                promotion.check_unwritten(image, ends, &self.source_ends(topic, |log| log.end)?)?;
                let marks = promotion.open(image, survey, Some(ends))?;
                self.on_opening(topic, survey, Some(ends.clone()));
                marks
            }
            (Phase::Copying, Some(_), false) => promotion.enter(image, &Phase::Draining)?,
            (_, Some(_), true) => {
                return Err(promotion.refusal("its topics have changed meanwhile", "try again"));
            }
            (_, Some(ends), _) if promotion.undrained(image, survey, ends)?.is_some() => return Ok(()),
            _ => promotion.enter(image, &Phase::Sealed)?,
        };
        self.change_mirror(incarnation.host(), Kind::Marks(marks));
        Ok(())
    }

    /// The ends at which a topic opens are final, so every replica that may lead must have reached them.
    fn on_opening(&mut self, topic: &Topic, survey: &Survey, promised: Option<Ends>) {
        for (id, _) in topic.partitions_with_ids() {
            self.ledger.on_end_reported(id, Offset(survey.get(id).unwrap().end), false);
        }
        self.copies.on_opening(topic, promised);
    }

    fn copy_group_at_last(
        &mut self,
        incarnation: Incarnation,
        topic: &Topic,
        image: &Image,
        survey: &Survey,
    ) {
        let (group, sent) = (self.source_group(), &self.process(incarnation).unwrap().mirror.sent);
        let Some(copy) = sent.to_copy(&group, image, |other| other.id == topic.id, survey) else {
            return;
        };
        let (id, serial) = (topic.id, topic.mirrored.as_ref().unwrap().serial);
        let offsets = Vec::from_iter(
            group.offsets.iter().filter(|it| *it.topic == *topic.name).filter_map(|it| it.offset),
        );
        self.copies.on_last_offsets(id, serial, &offsets);
        self.copy_offsets(incarnation, copy, move |world| {
            let is_current = world
                .image_of(incarnation)
                .unwrap()
                .stored_topic(id)
                .and_then(Topic::as_copy)
                .is_some_and(|it| it.serial == serial);
            let run = world.process(incarnation).unwrap().mirror.run.as_mut();
            if let Some(run) = run.filter(|run| is_current && run.promotion.topic_ids() == [id]) {
                run.has_copied_group = true;
            }
        });
    }
}
