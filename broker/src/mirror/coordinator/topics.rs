//! The coordinator's jobs for topics and rules.

use std::collections::BTreeMap;

use raftline_metadata::mirror::{Audit, Mirror, Phase};
use raftline_metadata::{Image, Topic};
use raftline_mirror::topics::{self, Standing};
use raftline_mirror::{SourceSetting, SourceTopic, loops, promotion};
use raftline_proto::internal::mirror_change::Kind;
use raftline_proto::internal::{SourceAccess, TopicMark, TopicMarks, TopicShape, TopicShapes};
use raftline_proto::{Error, TopicId};

use super::Coordinator;
use crate::blocking::blocking;

const SHAPES_PER_REQUEST: usize = 500;
/// Of the source's rules that have no like here, the status names this many.
const MAX_LEFT_OUT: usize = 20;

/// What one look at the source's topics has found to do.
#[derive(Default)]
struct Work<'a> {
    shapes: Vec<TopicShape>,
    /// Topics here that are not the mirror's yet.
    taken: Vec<(&'a Topic, &'a SourceTopic)>,
    /// Copies whose sources are copies of this cluster's topics.
    looped: Vec<&'a Topic>,
    /// Failed copies whose sources were recreated, each with the copy that could replace it.
    orphaned: Vec<(&'a Topic, TopicShape)>,
}

impl<'a> Work<'a> {
    /// The error says why the topic is not copied.
    fn add(
        &mut self,
        image: &'a Image,
        mirror: &Mirror,
        name: &str,
        source: &'a SourceTopic,
        settings: &[SourceSetting],
    ) -> Result<(), String> {
        let shape = |topic| topics::shape(image, name, topic, (source, settings), TopicId::random());
        match topics::standing(image, mirror, name) {
            standing if loops::follows_this_cluster(image, settings) => {
                if let Standing::Copied(topic, _) = standing {
                    self.looped.push(topic);
                }
                return Err(loops::REFUSAL.into());
            }
            Standing::New => self.shapes.extend(shape(None)),
            Standing::Copied(topic, _) if topics::is_orphaned(mirror, topic, source) => {
                self.orphaned.extend(shape(None).map(|successor| (topic, successor)))
            }
            Standing::Copied(topic, state) if state.copies() && !source.replaces(state.source_topic) => {
                self.shapes.extend(shape(Some(topic)))
            }
            Standing::Taken(topic) => self.taken.push((topic, source)),
            Standing::Copied(..) | Standing::Done => {}
        }
        Ok(())
    }
}

impl Coordinator {
    /// Takes the source's new topics, and gives all their partitions and settings.
    pub(in crate::mirror) async fn follow_topics(&self) -> Result<(), Error> {
        let (layout, mut refused) = (self.layout().await?, BTreeMap::new());
        let (image, mirror) = self.mirror()?;
        let is_wanted =
            |(name, _): &(&String, _)| !matches!(topics::standing(&image, &mirror, name), Standing::Done);
        let wanted = Vec::from_iter(layout.topics.iter().filter(is_wanted));
        let mut settings =
            self.source.settings(&Vec::from_iter(wanted.iter().map(|(name, _)| name.as_str()))).await?;
        let mut work = Work::default();
        for (name, source) in wanted {
            let sorted = match (source.lacks, settings.remove(name)) {
                (Some(right), _) => Err(format!("the source's user lacks the right {right} on it")),
                (_, Some(Err(error))) => Err(format!("cannot read its settings: {error}")),
                (_, Some(Ok(settings))) => work.add(&image, &mirror, name, source, &settings),
                (_, None) => Ok(()),
            };
            refused.extend(sorted.err().map(|why| (name.clone(), why)));
            tokio::task::consume_budget().await;
        }
        for topics in work.shapes.chunks(SHAPES_PER_REQUEST) {
            refused.extend(
                self.home.change(self.id, None, Kind::Shapes(TopicShapes { topics: topics.into() })).await?.1,
            );
        }
        self.take_over(&image, &mirror, &work.taken, &mut refused).await?;
        let stuck = work.looped.iter().chain(work.orphaned.iter().map(|(topic, _)| topic));
        let survey = self.home.survey(&image, &Vec::from_iter(stuck.map(|topic| topic.id))).await;
        let ways = work.looped.iter().filter_map(|topic| loops::give_way(&image, &mirror, topic, &survey));
        self.mark(ways.collect()).await?;
        for (topic, successor) in work.orphaned {
            if let Some(change) = topics::replace_if_empty(topic, successor, &survey)
                && let Err(error) = self.home.change(self.id, None, change).await
            {
                refused.insert(topic.name.to_string(), error.message);
            }
        }
        self.notes.lock().refused = refused;
        Ok(())
    }

    async fn take_over(
        &self,
        image: &Image,
        mirror: &Mirror,
        taken: &[(&Topic, &SourceTopic)],
        refused: &mut BTreeMap<String, String>,
    ) -> Result<(), Error> {
        let promotions = if mirror.spec.reverse && !taken.is_empty() {
            self.source.promotions().await?
        } else {
            Vec::new()
        };
        let promotions =
            BTreeMap::from_iter(promotions.iter().map(|promotion| (promotion.topic.as_str(), promotion)));
        let survey = self.home.survey(image, &Vec::from_iter(taken.iter().map(|(topic, _)| topic.id))).await;
        for &(topic, source) in taken {
            match topics::take_over(
                image,
                mirror,
                topic,
                source,
                promotions.get(&*topic.name).copied(),
                &survey,
            ) {
                Ok(mark) => self.mark(Vec::from_iter(mark)).await?,
                Err(why) => _ = refused.insert(topic.name.to_string(), why),
            }
        }
        Ok(())
    }

    /// Moves on the topics that wait for their leaders, or for a promotion that has ended.
    pub(super) async fn take_steps(&self) -> Result<(), Error> {
        // In this order, a promotion that has not ended by now cannot be taken for one that has.
        let (image, is_promoting) = (self.home.image(), self.promoting.try_lock().is_err());
        let waiting =
            Vec::from_iter(image.stored_mirrored_by(self.id).filter(|(_, state)| match state.phase {
                Phase::Failed(_) | Phase::Promoted(_) => false,
                Phase::Draining | Phase::Sealed if !is_promoting || state.is_leaving => true,
                Phase::Claimed | Phase::Rewinding(_) => true,
                _ => state.audit == Audit::Needed,
            }));
        let survey =
            self.home.survey(&image, &Vec::from_iter(waiting.iter().map(|(topic, _)| topic.id))).await;
        if waiting.iter().any(|(_, state)| matches!(state.phase, Phase::Rewinding(_))) {
            self.home.rewind_offsets(&image).await?;
        }
        let marks = waiting.into_iter().filter_map(|(topic, state)| {
            promotion::let_go(topic, state, &survey)
                .or_else(|| topics::next_step(topic, state, &survey, is_promoting))
        });
        self.mark(marks.collect()).await
    }

    /// Compares the topics that may have missed a tombstone with the source.
    pub(super) async fn audit(&self) -> Result<(), Error> {
        let (image, mirror) = self.mirror()?;
        let due = image.mirrored_by(self.id).filter(|(_, state)| {
            state.audit == Audit::Running
                && (state.phase == Phase::Draining || (state.copies() && !mirror.is_paused))
        });
        let (due, mut outcome) = (Vec::from_iter(due), Ok(()));
        if !due.is_empty() {
            // The source may have just begun to compact.
            self.follow_topics().await?;
        }
        for (topic, state) in due {
            let has_changed =
                |image: &Image| image.topic(topic.id).is_none_or(|now| now.mirrored != topic.mirrored);
            let (compared, error) = tokio::select! {
                biased;
                _ = self.home.node.metadata.image_when(has_changed) => continue,
                compared = self.home.compare(&image, topic) => compared,
            };
            match (error, topics::after_audit(topic, state, &compared, TopicId::random())) {
                (None, Some(change)) => {
                    outcome = outcome.and(self.home.change(self.id, None, change).await.map(drop))
                }
                (error, _) => outcome = outcome.and(error.map_or(Ok(()), Err)),
            }
        }
        outcome
    }

    pub(in crate::mirror) async fn follow_access(&self) -> Result<(), Error> {
        let ((image, mirror), mut source, mut left_out) =
            (self.mirror()?, SourceAccess::default(), Vec::new());
        if mirror.is_closed || !(mirror.spec.acls || mirror.spec.quotas) {
            self.notes.lock().left_out.clear();
            return Ok(());
        }
        // It fails if the addresses have come to lead to another cluster.
        self.source.layout(Some(&[])).await?;
        if mirror.spec.acls {
            let found = self.source.acls().await?;
            (source.acls, left_out) = (found.rules, found.left_out);
        }
        if mirror.spec.quotas {
            let found = self.source.quotas().await?;
            source.quotas = found.rules;
            left_out.extend(found.left_out);
        }
        left_out.truncate(MAX_LEFT_OUT);
        self.notes.lock().left_out = left_out;
        let (changes, source) = blocking(move || (image.rules_to_copy(mirror.id, &source), source)).await;
        if !changes?.is_empty() {
            self.home.change(self.id, None, Kind::Access(source)).await?;
        }
        Ok(())
    }

    async fn mark(&self, marks: Vec<TopicMark>) -> Result<(), Error> {
        if !marks.is_empty() {
            self.home.change(self.id, None, Kind::Marks(TopicMarks { marks, closes: false })).await?;
        }
        Ok(())
    }
}
