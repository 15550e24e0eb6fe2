//! Creating, altering and deleting topics.
//!
//! A request is checked whole before anything is allocated or recorded, and may be repeated.

use raftline_metadata::{
    ApplyError, Durability, Feature, INTERNAL_TOPICS, Image, Members, Record, Settings, Topic, Values,
    check_topic_name, level, view,
};
use raftline_proto::limits::{MAX_PARTITIONS_PER_CLUSTER, MAX_PARTITIONS_PER_TOPIC, MAX_REPLICAS};
use raftline_proto::{BrokerId, Error, ErrorCode, Now, TopicId, ids, v1};

use super::draft::Draft;
use super::elections::{Roster, demote};
use super::{AlterTopic, CommandOutcome, CreateTopic, Decider, Failure, Reply, internal, refuse};

impl Decider {
    pub(super) fn create_topic(
        &mut self,
        draft: &mut Draft,
        request: &CreateTopic,
        now: Now,
    ) -> Result<CommandOutcome, Failure> {
        self.refused_topics.check(request, now)?;
        let outcome = self.try_to_create_topic(draft, request);
        match &outcome {
            Ok(_) => self.refused_topics.note(request, None, now),
            Err(Failure::Refused(error)) => self.refused_topics.note(request, Some(error), now),
            Err(_) => {}
        }
        outcome
    }

    fn try_to_create_topic(
        &mut self,
        draft: &mut Draft,
        request: &CreateTopic,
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
        self.add_partitions(draft, cause.clone(), *id, partitions as usize, replicas, assignments)?;
        if grows {
            draft.push(cause, vec![Record::GrowthSet { topic: *id, grows }])?;
        }
        Ok(summary(draft.image(), *id))
    }

    pub(super) fn alter_topic(
        &mut self,
        draft: &mut Draft,
        request: &AlterTopic,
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
            internal::check_alteration(&action, &settings, wanted as usize != had)?;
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
            self.add_partitions(draft, cause, topic.id, added, replicas, &request.assignments)?;
        }
        Ok(summary(draft.image(), topic.id))
    }

    pub(super) fn delete_topic(
        &mut self,
        draft: &mut Draft,
        name: &str,
        id: Option<TopicId>,
    ) -> Result<CommandOutcome, Failure> {
        match (draft.image().topic_named(name), id) {
            (_, Some(id)) if draft.image().was_deleted(id) => {}
            (None, _) => return Err(Error::unknown_topic(name).into()),
            (Some(topic), Some(id)) if topic.id != id => {
                let message = format!("cannot delete topic {name:?}: its id is {}, not {id}", topic.id);
                return refuse(ErrorCode::UnknownTopic, message, "check that it is the topic that you mean");
            }
            (Some(topic), _) if topic.is_internal() => {
                let message = format!("cannot delete topic {name:?}: the brokers keep their own state in it");
                return refuse(ErrorCode::Refused, message, "delete groups with `raftline group delete`");
            }
            (Some(topic), _) => {
                self.placer.forget(topic);
                draft.push(format!("topic {name} was deleted"), vec![Record::TopicDeleted(topic.id)])?;
            }
        }
        Ok(CommandOutcome::Done(Reply::Done))
    }

    fn add_partitions(
        &mut self,
        draft: &mut Draft,
        cause: String,
        id: TopicId,
        count: usize,
        each: usize,
        assignments: &[Members],
    ) -> Result<(), ApplyError> {
        let image = draft.image();
        let topic = drafted(image, id);
        let replicas = match assignments {
            [] => self.placer.place(image, topic, count, each),
            _ => self.placer.adopt(assignments),
        };
        let record = if replicas.iter().all(|id| image.is_healthy(*id)) {
            Record::PartitionsAdded { topic: id, replicas_each: each, replicas }
        } else {
            let roster = Roster { image, arrivals: &self.arrivals };
            let fresh = replicas.chunks(each).map(|replicas| image.new_partition(replicas.into()));
            let settled = fresh.map(|partition| roster.settle(topic, &partition, partition.clone()));
            Record::PartitionsSet {
                topic: id,
                partitions: (topic.partitions.len() as u32..).zip(settled).collect(),
            }
        };
        draft.push(cause, vec![record])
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

fn settings_record(id: TopicId, name: &str, settings: &Settings) -> Record {
    Record::TopicSet { id, name: name.into(), settings: settings.overrides().clone() }
}

fn drafted(image: &Image, id: TopicId) -> &Topic {
    image.topic(id).expect("the topic was found or recorded in this round")
}

fn summary(image: &Image, id: TopicId) -> CommandOutcome {
    CommandOutcome::Done(Reply::Topic(view::topic_summary(drafted(image, id))))
}

fn check_partitions(image: &Image, action: &str, had: usize, wanted: u32) -> Result<(), Failure> {
    let total = image.partition_count() - had + wanted as usize;
    let (code, problem, help) = if (wanted as usize) < had {
        (
            ErrorCode::InvalidPartitionCount,
            format!("it has {had}, and with fewer, keys would move and records would be lost"),
            "create a topic with fewer partitions, and copy the records to it".into(),
        )
    } else if !(1..=MAX_PARTITIONS_PER_TOPIC).contains(&wanted) {
        (
            ErrorCode::InvalidPartitionCount,
            format!("a topic has 1 to {MAX_PARTITIONS_PER_TOPIC}"),
            format!("pass --partitions {}", if wanted == 0 { "1 or more" } else { "with a lower number" }),
        )
    } else if total > MAX_PARTITIONS_PER_CLUSTER {
        (
            ErrorCode::LimitExceeded,
            format!("the cluster would have {total}, and its limit is {MAX_PARTITIONS_PER_CLUSTER}"),
            "ask for fewer, or delete topics that are not in use".into(),
        )
    } else {
        return Ok(());
    };
    refuse(code, format!("{action} with {}: {problem}", counted(wanted as usize, "partition")), help)
}

/// The cluster's settings may ask for more replicas than there are brokers yet. Whoever asks again gets the topic
/// once those have registered.
fn check_brokers(image: &Image, action: &str) -> Result<(), Error> {
    let (least, missing) = (image.settings().least_default_replicas(), image.missing_brokers());
    if missing == 0 {
        return Ok(());
    }
    let message = format!(
        "{action} yet: the cluster's settings ask for {}, and it has {}",
        counted(least, "replica"),
        counted(least - missing, "broker")
    );
    refuse(ErrorCode::NotEnoughBrokers, message, "start more brokers, or give the number of replicas")
}

pub(super) fn check_replicas(image: &Image, action: &str, replicas: usize) -> Result<(), Error> {
    let brokers: Vec<_> = image.brokers().filter(|broker| !broker.draining).map(|broker| broker.id).collect();
    let active = brokers.iter().filter(|id| image.is_active(**id)).count();
    let (problem, help) = if replicas > brokers.len() && active > 0 && brokers.len() < MAX_REPLICAS as usize {
        let verb = if brokers.len() == 1 { "is" } else { "are" };
        let state = if active == brokers.len() { "active" } else { "registered" };
        let proviso = if brokers.len() < image.brokers().count() { " and not draining" } else { "" };
        (
            format!("{} {verb} {state}{proviso} ({})", counted(brokers.len(), "broker"), ids::list(&brokers)),
            format!("pass --replicas {}, or start more brokers", brokers.len()),
        )
    } else if !(1..=MAX_REPLICAS as usize).contains(&replicas) {
        (format!("a partition has 1 to {MAX_REPLICAS}"), "leave --replicas out for the default".into())
    } else if active == 0 && image.brokers().any(|broker| image.is_active(broker.id)) {
        (
            "every active broker is draining".into(),
            "start a broker, or run `raftline cluster drain ID --undo`".into(),
        )
    } else if active == 0 {
        ("no broker is active".into(), "start a broker; `raftline cluster status` lists them".into())
    } else {
        return Ok(());
    };
    refuse(
        ErrorCode::InvalidReplicaCount,
        format!("{action} with {}: {problem}", counted(replicas, "replica")),
        help,
    )
}

/// `assignments` is empty, or has `count` lists of `each` brokers.
fn check_assignments(
    image: &Image,
    action: &str,
    assignments: &[Members],
    count: usize,
    each: usize,
) -> Result<(), Failure> {
    if !assignments.is_empty()
        && (assignments.len() != count || assignments.iter().any(|list| list.len() != each))
    {
        let message = format!(
            "{action}: the assignment must give {} to each of {}",
            counted(each, "replica"),
            counted(count, "new partition")
        );
        return refuse(ErrorCode::InvalidAssignment, message, "correct it, or leave it out");
    }
    Ok(assignments.iter().try_for_each(|list| check_replica_list(image, action, list, &[]))?)
}

/// A draining broker may be in `list` only if it is in `held`, the replicas that exist already.
pub(super) fn check_replica_list(
    image: &Image,
    action: &str,
    list: &[BrokerId],
    held: &[BrokerId],
) -> Result<(), Error> {
    let is_draining = |id: &BrokerId| image.broker(*id).is_some_and(|broker| broker.draining);
    let problem = if !(1..=MAX_REPLICAS as usize).contains(&list.len()) {
        format!("a partition has 1 to {MAX_REPLICAS} replicas")
    } else if let Some(id) = list.iter().find(|id| image.broker(**id).is_none()) {
        format!("broker {id} is not registered")
    } else if let Some((_, id)) = list.iter().enumerate().find(|(i, id)| list[..*i].contains(id)) {
        format!("broker {id} is listed twice")
    } else if let Some(id) = list.iter().find(|id| is_draining(id) && !held.contains(id)) {
        format!("broker {id} is draining")
    } else {
        return Ok(());
    };
    refuse(
        ErrorCode::InvalidAssignment,
        format!("{action}: {problem}"),
        "`raftline cluster status` lists the brokers",
    )
}

/// Checks that every node can go by the settings of a topic whose smallest partition has this many replicas.
fn check_level(image: &Image, action: &str, settings: &Settings, replicas: usize) -> Result<(), Error> {
    let too_high = settings
        .overrides()
        .get_key_value("min.insync.replicas")
        .filter(|_| settings.wanted_in_sync(replicas) > replicas);
    let Some((name, value)) = level::beyond_level_1(settings.overrides()).or(too_high) else { return Ok(()) };
    image.require(Feature::KafkaSettings).map_err(|error| {
        Error::new(ErrorCode::InvalidSetting, format!("{action} with {name}={value}: {error}"))
    })
}

/// Checks that a partition may go from `had` replicas to `replicas`, without losing what its minimum stands for.
pub(super) fn check_minimum(
    action: &str,
    settings: &Settings,
    had: usize,
    replicas: usize,
) -> Result<(), Error> {
    let minimum = settings.wanted_in_sync(replicas);
    if minimum.min(had) <= replicas {
        return Ok(());
    }
    let message = format!(
        "{action}: {} would be fewer than min.insync.replicas={minimum}",
        counted(replicas, "replica")
    );
    refuse(ErrorCode::InvalidSetting, message, format!("set min.insync.replicas to {replicas} or less"))
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
