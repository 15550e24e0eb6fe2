//! The checks that a request for partitions or replicas must pass, and the wording of each refusal.

use raftline_metadata::{Broker, Feature, Image, Members, Settings};
use raftline_proto::limits::{MAX_PARTITIONS_PER_CLUSTER, MAX_PARTITIONS_PER_TOPIC, MAX_REPLICAS};
use raftline_proto::{BrokerId, Error, ErrorCode, ids};

use super::round::{Failure, refuse};

pub(super) fn known_broker<'a>(image: &'a Image, id: BrokerId, verb: &str) -> Result<&'a Broker, Error> {
    image.broker(id).ok_or_else(|| {
        Error::new(ErrorCode::UnknownBroker, format!("cannot {verb} broker {id}: it is not registered"))
            .with_help("`raftline cluster status` lists the brokers")
    })
}

pub(super) fn check_partitions(image: &Image, action: &str, had: usize, wanted: u32) -> Result<(), Failure> {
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
pub(super) fn check_brokers(image: &Image, action: &str) -> Result<(), Error> {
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
pub(super) fn check_assignments(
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
pub(super) fn check_level(
    image: &Image,
    action: &str,
    settings: &Settings,
    replicas: usize,
) -> Result<(), Error> {
    let too_high = settings
        .overrides()
        .get_key_value("min.insync.replicas")
        .filter(|_| settings.wanted_in_sync(replicas) > replicas);
    let Some((name, value)) = raftline_metadata::beyond_level_1(settings.overrides()).or(too_high) else {
        return Ok(());
    };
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
