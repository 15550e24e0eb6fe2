//! Creating and altering topics.
//!
//! A request is checked whole before anything is allocated or recorded, and may be repeated.

use raftline_metadata::{
    ApplyError, Durability, Feature, INTERNAL_TOPICS, Image, Members, Partition, Record, Settings, Topic,
    Values, check_topic_name, view,
};
use raftline_proto::{Error, ErrorCode, Now, TopicId, v1};

use super::arrivals::Arrivals;
use super::checks::{check_assignments, check_brokers, check_level, check_partitions, check_replicas};
use super::draft::Draft;
use super::elections::{Roster, demote};
use super::internal;
use super::placement::Placer;
use super::refused::RefusedTopics;
use super::round::{AlterTopic, CommandOutcome, CreateTopic, Failure, Reply, refuse};

#[derive(Debug, Default)]
pub(super) struct TopicManager {
    placer: Placer,
    refused: RefusedTopics,
}

impl TopicManager {
    /// Keeps the count of each broker's preferred leaderships right.
    pub fn on_changed(&mut self, old: Option<&Partition>, new: &Partition) {
        if new.moving.is_none() && old.is_none_or(|old| old.replicas[0] != new.replicas[0]) {
            self.placer.recount();
        }
    }

    /// The same, after a command that may have deleted a topic or restored one. `was` and `is` have its name.
    pub fn on_replaced(&mut self, was: Option<&Topic>, is: Option<&Topic>) {
        match (was, is) {
            (Some(deleted), None) => self.placer.forget(deleted),
            (None, Some(_)) => self.placer.recount(),
            _ => {}
        }
    }

    pub fn create(
        &mut self,
        draft: &mut Draft,
        request: &CreateTopic,
        arrivals: &Arrivals,
        now: Now,
    ) -> Result<CommandOutcome, Failure> {
        self.refused.check(request, now)?;
        let outcome = self.try_to_create(draft, request, arrivals);
        match &outcome {
            Ok(_) => self.refused.note(request, None, now),
            Err(Failure::Refused(error)) => self.refused.note(request, Some(error), now),
            Err(_) => {}
        }
        outcome
    }

    fn try_to_create(
        &mut self,
        draft: &mut Draft,
        request: &CreateTopic,
        arrivals: &Arrivals,
    ) -> Result<CommandOutcome, Failure> {
        let request = &*internal::complete(draft.image(), request)?;
        let CreateTopic { name, id, .. } = request;
        let image = draft.image();
        check_topic_name(name)?;
        let action = format!("cannot create topic {name:?}");
        if let Some(existing) = image.topic_named(name) {
            if existing.id == *id {
                return Ok(summary(image, *id));
            }
            let help = "choose another name, or change it with `raftline topic alter`";
            return refuse(ErrorCode::TopicExists, format!("{action}: it already exists"), help);
        }
        if image.topic(*id).is_some() || image.was_deleted(*id) || *id == TopicId::from_u128(0) {
            let message = format!("{action}: topic id {id} is reserved or has been used");
            return refuse(ErrorCode::InvalidRequest, message, "send a new random id, or none");
        }
        let settings = image.settings().of_topic(name, Values::new()).with(&request.settings, &[])?;
        let assignments = &request.assignments;
        let assigned = (!assignments.is_empty()).then_some(assignments.len() as u32);
        let partitions = request.partitions.or(assigned).unwrap_or(image.settings().partitions());
        check_partitions(image, &action, 0, partitions)?;
        let chosen = request.replicas.map(|n| n as usize).or(assignments.first().map(Members::len));
        if chosen.is_none() || INTERNAL_TOPICS.contains(&name.as_str()) {
            check_brokers(image, &action)?;
        }
        let replicas = chosen.unwrap_or(image.default_replicas());
        check_assignments(image, &action, assignments, partitions as usize, replicas)?;
        check_replicas(image, &action, replicas)?;
        check_level(image, &action, &settings, replicas)?;
        if request.validate_only {
            let (name, id, replicas) = (name.clone(), id.to_bytes(), replicas as u32);
            return Ok(CommandOutcome::Done(Reply::Topic(v1::TopicSummary {
                name,
                id,
                partitions,
                replicas,
                ..Default::default()
            })));
        }
        let cause = format!("topic {name} was created");
        let grows = chosen.is_none()
            && replicas < image.settings().wanted_replicas()
            && image.has(Feature::TopicGrowth);
        draft.push(cause.clone(), vec![settings_record(*id, name, &settings)])?;
        let added =
            self.new_partitions(draft.image(), arrivals, *id, partitions as usize, replicas, assignments);
        draft.push(cause.clone(), vec![added])?;
        if grows {
            draft.push(cause, vec![Record::GrowthSet { topic: *id, grows }])?;
        }
        Ok(summary(draft.image(), *id))
    }

    pub fn alter(
        &mut self,
        draft: &mut Draft,
        request: &AlterTopic,
        arrivals: &Arrivals,
    ) -> Result<CommandOutcome, Failure> {
        let name = &request.name;
        let image = draft.image().clone();
        let topic = image.topic_named(name).ok_or_else(|| Error::unknown_topic(name))?;
        let action = format!("cannot alter topic {name:?}");
        let (had, replicas) = (topic.partitions.len(), topic.replica_count());
        let settings = topic.settings.with(&request.set, &request.reset)?;
        let counts = topic.partitions.iter().flat_map(|it| [it.origin().len(), it.target().len()]);
        check_level(&image, &action, &settings, counts.min().unwrap_or(0))?;
        let wanted = request.partitions.unwrap_or(had as u32);
        if topic.is_internal() {
            internal::check_alteration(&action, name, &settings, wanted as usize != had)?;
        }
        check_partitions(&image, &action, had, wanted)?;
        let added = wanted as usize - had;
        if added > 0 {
            check_assignments(&image, &action, &request.assignments, added, replicas)?;
            check_replicas(&image, &action, replicas)?;
        }
        if request.validate_only {
            return Ok(summary(&image, topic.id));
        }
        let cause = format!("topic {name} was altered");
        if !revise_claims(draft, &cause, topic, &settings)? {
            return Ok(CommandOutcome::Again);
        }
        if settings != *topic.settings {
            draft.push(cause.clone(), vec![settings_record(topic.id, name, &settings)])?;
        }
        if added > 0 {
            let added =
                self.new_partitions(draft.image(), arrivals, topic.id, added, replicas, &request.assignments);
            draft.push(cause, vec![added])?;
        }
        Ok(summary(draft.image(), topic.id))
    }

    fn new_partitions(
        &mut self,
        image: &Image,
        arrivals: &Arrivals,
        id: TopicId,
        count: usize,
        each: usize,
        assignments: &[Members],
    ) -> Record {
        let topic = drafted(image, id);
        let replicas = match assignments {
            [] => self.placer.place(image, topic, count, each),
            _ => self.placer.adopt(assignments),
        };
        let is_pinned = !assignments.is_empty() && image.has(Feature::SelfRepair);
        if !is_pinned && replicas.iter().all(|id| image.is_healthy(*id)) {
            Record::PartitionsAdded { topic: id, replicas_each: each, replicas }
        } else {
            let roster = Roster { image, arrivals };
            let fresh = replicas
                .chunks(each)
                .map(|replicas| Partition { is_pinned, ..image.new_partition(replicas.into()) });
            let settled = fresh.map(|partition| roster.settle(topic, &partition, partition.clone()));
            Record::PartitionsSet {
                topic: id,
                partitions: (topic.partitions.len() as u32..).zip(settled).collect(),
            }
        }
    }
}

/// Takes away the claims to lead that new settings would make unsound. Returns whether the entry had room for all.
///
/// A leader whose ISR meets a new minimum commits without its eligible replicas, so they must go before it learns
/// of that minimum. Any other partition keeps them: its leader reads the minimum before any later ISR.
///
/// A replica that is away while its topic starts to sync may have lost what it did not sync, and its return will be
/// judged by the new setting. So it is judged now.
pub(super) fn revise_claims(
    draft: &mut Draft,
    cause: &str,
    topic: &Topic,
    new: &Settings,
) -> Result<bool, ApplyError> {
    let image = draft.image().clone();
    let starts_to_sync =
        topic.settings.durability == Durability::Replicated && new.durability == Durability::Fsync;
    let revised = topic.partitions_with_ids().filter(|(_, old)| old.claimants().next().is_some()).filter_map(
        |(id, old)| {
            let mut next = old.clone();
            if old.isr.len() >= new.min_in_sync(old.origin().len()) {
                (next.eligible, next.last_known_elr) = Default::default();
            } else if starts_to_sync {
                old.eligible.iter().filter(|id| !image.is_active(**id)).for_each(|id| demote(&mut next, *id));
            }
            (next != *old).then_some((id, next))
        },
    );
    let (mut slice, mut rest) = (draft.slice(), revised.peekable());
    while let Some((id, next)) = rest.next_if(|_| !slice.is_full()) {
        slice.set(cause, id, next);
    }
    draft.push_slice(slice)?;
    Ok(rest.peek().is_none())
}

pub(super) fn settings_record(id: TopicId, name: &str, settings: &Settings) -> Record {
    Record::TopicSet { id, name: name.into(), settings: settings.overrides().clone() }
}

fn drafted(image: &Image, id: TopicId) -> &Topic {
    image.topic(id).expect("the topic was found or recorded in this round")
}

fn summary(image: &Image, id: TopicId) -> CommandOutcome {
    CommandOutcome::Done(Reply::Topic(view::topic_summary(drafted(image, id))))
}
