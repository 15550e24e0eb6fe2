//! Creating mirrored topics and keeping them in their sources' shape, which nobody else may change.

use std::collections::BTreeMap;

use raftline_metadata::mirror::{LOCAL_SETTINGS, MAX_PARTITIONS_PER_MIRROR, Mirror, Mirrored, Phase};
use raftline_metadata::{ApplyError, INTERNAL_TOPICS, Image, Record, Topic};
use raftline_proto::internal::{EmptyCopy, NewCopy, TopicShape};
use raftline_proto::{Error, ErrorCode, Now, TopicId};

use crate::arrivals::Arrivals;
use crate::deletions::DeletionManager;
use crate::draft::Draft;
use crate::round::{AlterTopic, CommandOutcome, CreateTopic, DeleteTopic, Failure, Reply};
use crate::topics::TopicManager;

/// What the decider lends to a mirror's request.
pub(crate) struct Managers<'a> {
    pub topics: &'a mut TopicManager,
    pub deletions: &'a mut DeletionManager,
    pub arrivals: &'a Arrivals,
    /// With the time that most nodes agree on.
    pub agreed: Now,
}

impl Managers<'_> {
    pub(super) fn shape(
        mut self,
        draft: &mut Draft,
        mirror: &Mirror,
        shapes: &[TopicShape],
    ) -> Result<CommandOutcome, Failure> {
        let mut total: usize =
            draft.image().mirrored_by(mirror.id).map(|(topic, _)| topic.partitions.len()).sum();
        let mut refused = BTreeMap::new();
        for shape in shapes {
            if draft.room() == 0 {
                return Ok(CommandOutcome::Again);
            }
            let had = draft.image().topic_named(&shape.name).map_or(0, |topic| topic.partitions.len());
            let added = (shape.partitions as usize).saturating_sub(had);
            let outcome = if total + added > MAX_PARTITIONS_PER_MIRROR {
                let message = format!("a mirror has at most {MAX_PARTITIONS_PER_MIRROR} partitions");
                Err(Error::new(ErrorCode::LimitExceeded, message).into())
            } else if had == 0 {
                self.create(draft, mirror, shape)
            } else {
                self.follow(draft, mirror, shape)
            };
            match outcome {
                Ok(CommandOutcome::Done(_)) => total += added,
                Err(Failure::Refused(error)) => _ = refused.insert(shape.name.clone(), error.message),
                outcome => return outcome,
            }
        }
        Ok(CommandOutcome::Done(Reply::Refused(refused)))
    }

    /// The old copy can be restored like any deleted topic.
    pub(super) fn copy_afresh(
        mut self,
        draft: &mut Draft,
        mirror: &Mirror,
        copy: &NewCopy,
    ) -> Result<(), Failure> {
        let (image, id) = (draft.image().clone(), TopicId::from_bytes(&copy.topic_id)?);
        let Some(topic) = image.topic(id) else { return Ok(()) };
        let Some(state) = topic.as_copy().filter(|state| state.mirror == mirror.id && state.copies()) else {
            return Ok(());
        };
        let failed = Mirrored {
            phase: Phase::Failed(copy.why.as_str().into()),
            serial: state.serial + 1,
            ..state.clone()
        };
        let cause = format!("topic {} must be copied again: {}", topic.name, copy.why);
        draft.push(cause, vec![Record::TopicMirrored(id, Some(failed))])?;
        if topic.settings.is_protected || mirror.is_closed {
            return Ok(());
        }
        let shape = TopicShape {
            name: topic.name.to_string(),
            topic_id: copy.new_topic_id.clone(),
            source_topic_id: state.source_topic.map(TopicId::to_bytes).unwrap_or_default(),
            partitions: topic.partitions.len() as u32,
            replicas: Some(topic.replica_count() as u32),
            set: topic.settings.overrides().clone(),
            reset: Vec::new(),
        };
        self.replace(draft, mirror, topic, &shape)
    }

    /// A failed copy takes no records, so it is still empty if its state is still the same.
    pub(super) fn replace_empty(
        mut self,
        draft: &mut Draft,
        mirror: &Mirror,
        copy: &EmptyCopy,
    ) -> Result<(), Failure> {
        let (image, id) = (draft.image().clone(), TopicId::from_bytes(&copy.topic_id)?);
        let is_unchanged = |state: &Mirrored| {
            (state.mirror, state.serial) == (mirror.id, copy.serial)
                && matches!(state.phase, Phase::Failed(_))
        };
        match image
            .topic(id)
            .filter(|topic| topic.as_copy().is_some_and(is_unchanged))
            .zip(copy.successor.as_ref())
        {
            Some((topic, shape)) if !mirror.is_closed && *topic.name == shape.name => {
                self.replace(draft, mirror, topic, shape)
            }
            _ => Ok(()),
        }
    }

    fn replace(
        &mut self,
        draft: &mut Draft,
        mirror: &Mirror,
        old: &Topic,
        new: &TopicShape,
    ) -> Result<(), Failure> {
        let request = DeleteTopic { name: old.name.to_string(), id: Some(old.id), purge: false };
        self.deletions.delete(draft, &request, self.agreed)?;
        self.topics.on_replaced(Some(old), None);
        self.create(draft, mirror, new).map(drop)
    }

    fn create(
        &mut self,
        draft: &mut Draft,
        mirror: &Mirror,
        shape: &TopicShape,
    ) -> Result<CommandOutcome, Failure> {
        let (id, source) =
            (TopicId::from_bytes(&shape.topic_id)?, TopicId::from_optional_bytes(&shape.source_topic_id)?);
        if mirror.is_closed
            || mirror.released.contains(&shape.name)
            || INTERNAL_TOPICS.contains(&&*shape.name)
        {
            return Err(Error::new(ErrorCode::Refused, "the mirror does not take this topic").into());
        }
        let request = CreateTopic {
            name: shape.name.clone(),
            id,
            partitions: Some(shape.partitions),
            replicas: shape.replicas,
            settings: shape.set.clone(),
            assignments: Vec::new(),
            validate_only: false,
            is_automatic: false,
        };
        let outcome = self.topics.create(draft, &request, self.arrivals, self.agreed)?;
        let state = Mirrored {
            serial: 1,
            since_ms: self.agreed.unix_ms,
            has_compacted: draft.image().topic(id).is_some_and(|topic| topic.settings.compacts),
            ..Mirrored::new(mirror.id, source, Phase::Copying)
        };
        draft.push(
            format!("topic {} was created", shape.name),
            vec![Record::TopicMirrored(id, Some(state))],
        )?;
        Ok(outcome)
    }

    fn follow(
        &mut self,
        draft: &mut Draft,
        mirror: &Mirror,
        shape: &TopicShape,
    ) -> Result<CommandOutcome, Failure> {
        let (image, id) = (draft.image().clone(), TopicId::from_bytes(&shape.topic_id)?);
        let state = image.topic(id).filter(|topic| *topic.name == shape.name).and_then(Topic::as_copy);
        // The request is late. The mirror's coordinator looks at the topic again.
        let Some(state) = state.filter(|state| state.mirror == mirror.id && state.copies()) else {
            return Ok(CommandOutcome::Done(Reply::Done));
        };
        let TopicShape { name, set, reset, .. } = shape.clone();
        let request =
            AlterTopic { name, partitions: Some(shape.partitions), set, reset, ..Default::default() };
        let outcome = self.topics.alter(draft, &request, self.arrivals)?;
        if !state.has_compacted && draft.image().topic(id).is_some_and(|topic| topic.settings.compacts) {
            let state = Mirrored { has_compacted: true, serial: state.serial + 1, ..state.clone() };
            draft.push(
                format!("topic {} was altered", shape.name),
                vec![Record::TopicMirrored(id, Some(state))],
            )?;
        }
        Ok(outcome)
    }
}

/// A user may change only what does not follow the source.
pub(crate) fn check_alteration(image: &Image, request: &AlterTopic) -> Result<(), Error> {
    let Some(topic) = image.topic_named(&request.name) else { return Ok(()) };
    if request.partitions.is_some_and(|count| count as usize != topic.partitions.len()) {
        return image.check_not_a_copy(topic, "add partitions to");
    }
    let followed =
        request.set.keys().chain(&request.reset).find(|name| !LOCAL_SETTINGS.contains(&name.as_str()));
    followed.map_or(Ok(()), |name| image.check_not_a_copy(topic, &format!("change {name} of")))
}

/// A promoted topic that is deleted must not come back as a copy of the source's.
pub(crate) fn on_deleted(draft: &mut Draft, topic: &Topic) -> Result<(), ApplyError> {
    let promoted = topic.mirrored.as_ref().filter(|state| state.is_promoted());
    let Some(mirror) =
        promoted.and_then(|state| draft.image().mirror(state.mirror)).filter(|it| !it.is_closed)
    else {
        return Ok(());
    };
    let mut mirror = Mirror::clone(mirror);
    mirror.released.insert(topic.name.to_string());
    draft.push(
        format!("a promoted topic of mirror {} was deleted", mirror.name),
        vec![Record::MirrorSet(Box::new(mirror))],
    )
}

/// A topic that is restored under another name has no source. A copy is sealed, and the mirror's coordinator then
/// promotes it, since only its leaders know where its logs end and which transactions are open.
pub(crate) fn on_renamed(draft: &mut Draft, topic: &Topic) -> Result<(), ApplyError> {
    let Some(old) = topic.mirrored.as_deref().filter(|old| draft.image().mirror(old.mirror).is_some()) else {
        return Ok(());
    };
    let next = match old.phase {
        Phase::Claimed => None,
        // Its leaders go on as before, so it keeps its serial.
        Phase::Promoted(_) => Some(old.clone().detached()),
        _ => Some(Mirrored { phase: Phase::Sealed, is_leaving: true, serial: old.serial + 1, ..old.clone() }),
    };
    draft.push(
        "a deleted topic was restored under another name".to_owned(),
        vec![Record::TopicMirrored(topic.id, next)],
    )
}
