//! The coordinator's job for groups.

use std::collections::BTreeSet;
use std::sync::Arc;

use raftline_metadata::{Image, Topic};
use raftline_mirror::SourceGroup;
use raftline_mirror::groups::OutOfStep;
use raftline_proto::internal::GroupCopy;
use raftline_proto::{Error, TopicId};
use raftline_source::Groups;
use tokio::time::Instant;

use super::Coordinator;

/// Why offsets are sent. A sealed topic gets only the last ones before its promotion.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    Routine,
    Last,
    DryRun,
}

impl Coordinator {
    pub(super) async fn follow_groups(&self) -> Result<(), Error> {
        let (image, mirror) = self.mirror()?;
        let topics = Vec::from_iter(
            image.mirrored_by(self.id).filter(|(_, state)| state.copies()).map(|(it, _)| it.id),
        );
        if mirror.spec.no_groups || topics.is_empty() {
            self.notes.lock().out_of_step.clear();
            return Ok(());
        }
        self.notes.lock().groups_tried_at.get_or_insert_with(Instant::now);
        let (started, Groups { groups, error, .. }) =
            (Instant::now(), self.read_groups(&image, &topics).await);
        let out_of_step = self.copy_groups(&groups, &topics, Occasion::Routine).await?;
        error.map_or(Ok(()), Err)?;
        let mut sent = self.sent.lock().await;
        sent.keep(&groups, &self.home.image());
        let notes = &mut *self.notes.lock();
        notes.groups = sent.group_count().saturating_sub(out_of_step.count());
        (notes.out_of_step, notes.groups_read_at) = (out_of_step.notes(), Some(started));
        Ok(())
    }

    pub(super) async fn read_groups(&self, image: &Arc<Image>, topics: &[TopicId]) -> Groups {
        self.source
            .groups(&topics.iter().filter_map(|id| Some(image.topic(*id)?.name.to_string())).collect())
            .await
    }

    pub(super) async fn copy_groups(
        &self,
        groups: &[SourceGroup],
        topics: &[TopicId],
        occasion: Occasion,
    ) -> Result<OutOfStep, Error> {
        if groups.is_empty() {
            return Ok(OutOfStep::default());
        }
        let (mut sent, ids) = (self.sent.lock().await, BTreeSet::from_iter(topics));
        let (image, is_last) = (self.home.image(), occasion != Occasion::Routine);
        let survey = self.home.survey(&image, topics).await;
        let wanted = |topic: &Topic| {
            ids.contains(&topic.id) && topic.as_copy().is_some_and(|it| is_last || it.copies())
        };
        let copies = groups.iter().filter_map(|group| sent.to_copy(group, &image, wanted, &survey));
        let copies =
            Vec::from_iter(copies.map(|copy| GroupCopy { dry_run: occasion == Occasion::DryRun, ..copy }));
        let (mut out_of_step, mut outcome) = (OutOfStep::default(), Ok(()));
        for (result, copy) in self.home.copy_offsets(&image, &copies).await?.into_iter().zip(copies) {
            let copied = match result {
                Ok(copied) => copied,
                Err(error) => {
                    outcome = Err(error.context(format!("group {:?}", copy.group)));
                    continue;
                }
            };
            out_of_step.add(&copy, copied.fates());
            sent.on_copied(copy);
        }
        if is_last
            && let Some(topic) =
                topics.iter().filter_map(|id| image.topic(*id)).find(|it| survey.of(it).is_none())
        {
            let message = format!("a leader of topic {} does not answer", topic.name);
            return Err(Error::new(raftline_proto::ErrorCode::Unavailable, message));
        }
        outcome.map(|()| out_of_step)
    }
}
