//! What in an image needs an operator's attention. These walk many partitions, so they belong off
//! the async runtime.

use raftline_proto::limits::MAX_PARTITIONS_PER_REQUEST;
use raftline_proto::{BrokerId, Error, ErrorCode, PartitionId, ids, v1};

use crate::access::{Operation, Resource, Rights};
use crate::view::stuck_replicas;
use crate::{Image, Members, Partition, Topic, ids_to_wire, mirror, verdict, view};

const EXAMPLES: usize = 3;
const EXAMPLE_TOPICS: usize = 10;

/// The answer lacks the brokers' vitals, which are not in the metadata. It counts every partition, and
/// names only those that the caller may see.
pub fn check(
    image: &Image,
    without: Option<BrokerId>,
    rights: &Rights,
) -> Result<v1::CheckHealthResponse, Error> {
    rights.require(Operation::Describe, Resource::Cluster)?;
    if let Some(id) = without.filter(|id| image.broker(*id).is_none()) {
        return Err(Error::new(ErrorCode::UnknownBroker, format!("broker {id} is not registered")));
    }
    let mut health = v1::CheckHealthResponse { cluster: Some(view::cluster(image)), ..Default::default() };
    health.missing_brokers = image.missing_brokers() as u32;
    health.few_replicas = few_replicas(image, rights);
    let failed = mirror::view::list(image).into_iter().filter(|mirror| mirror.failed_topics > 0);
    health.failed_mirrors = failed.map(|mirror| (mirror.name, mirror.failed_topics)).collect();
    let has_racks = image.has_several_racks();
    for topic in image.topics() {
        let is_seen = rights.sees_topic(&topic.name);
        for (id, partition) in topic.partitions_with_ids() {
            let isr = &partition.isr;
            let note = |finding: &mut Option<v1::Finding>, brokers: &[BrokerId]| {
                add(finding.get_or_insert_default(), image, is_seen.then_some(id), brokers);
            };
            let missing =
                || partition.origin().iter().copied().filter(|id| !isr.contains(id)).collect::<Members>();
            let minimum = topic.min_in_sync(partition);
            if partition.leader.is_none() {
                note(&mut health.offline, &verdict::awaited(image, partition));
            } else if isr.len() < minimum {
                note(&mut health.below_minimum, &missing());
            } else if let stuck @ [_, ..] = &stuck_replicas(image, partition)[..] {
                note(&mut health.stalled, stuck);
            } else if partition.is_under_replicated() {
                note(&mut health.under_replicated, &missing());
            }
            if partition.moving.is_some() && blockage(image, topic, partition).is_some() {
                let mut down = awaited(topic, partition);
                down.retain(|id| !image.is_active(*id));
                note(&mut health.blocked_moves, &down);
            }
            if partition.is_pinned {
                note(&mut health.pinned, &[]);
            }
            for rack in has_racks.then(|| image.vital_racks(topic, partition)).into_iter().flatten() {
                add(health.rack_dependent.entry(rack.into()).or_default(), image, is_seen.then_some(id), &[]);
            }
            if without.is_some_and(|id| isr.contains(&id)) && isr.len() <= minimum {
                note(&mut health.dependent, &missing());
            }
        }
    }
    Ok(health)
}

/// The topics with a partition that will have fewer replicas than a new topic would get.
pub fn few_replicas(image: &Image, rights: &Rights) -> Option<v1::FewReplicas> {
    let default = image.default_replicas();
    let is_short =
        |topic: &&Topic| topic.partitions.iter().any(|partition| partition.target().len() < default);
    let short: Vec<_> = image.topics().filter(is_short).map(|topic| &topic.name).collect();
    let seen = short.iter().filter(|name| rights.sees_topic(name));
    (!short.is_empty()).then(|| v1::FewReplicas {
        topics: short.len() as u64,
        examples: seen.take(EXAMPLE_TOPICS).map(|name| name.to_string()).collect(),
        default_replicas: default as u32,
    })
}

fn add(finding: &mut v1::Finding, image: &Image, example: Option<PartitionId>, brokers: &[BrokerId]) {
    finding.partitions += 1;
    if finding.examples.len() < EXAMPLES {
        finding.examples.extend(example.map(|id| image.partition_name(id)));
    }
    for broker in brokers {
        if let Err(position) = finding.brokers.binary_search(&broker.0) {
            finding.brokers.insert(position, broker.0);
        }
    }
}

pub fn moves(
    image: &Image,
    request: &v1::ListMovesRequest,
    rights: &Rights,
) -> Result<v1::ListMovesResponse, Error> {
    rights.require(Operation::Describe, Resource::Cluster)?;
    for selector in &request.partitions {
        rights.require(Operation::Describe, Resource::Topic(&selector.topic))?;
    }
    let selection = image.select(&request.partitions)?;
    let is_leaving = |state: &Partition, id| state.replicas.contains(&id) && !state.target().contains(&id);
    let selected = image.moving().filter(|id| selection.contains(*id)).filter_map(|id| {
        let (topic, state) = image.partition(id).filter(|(topic, _)| rights.sees_topic(&topic.name))?;
        let is_wanted = request.leaving.is_none_or(|broker| is_leaving(state, BrokerId(broker)))
            && (!request.only_cancelled || state.origin() == state.target());
        is_wanted.then_some((topic, id.index, state))
    });
    let mut selected: Vec<_> = selected.collect();
    selected.sort_by_cached_key(|(topic, index, state)| {
        (blockage(image, topic, state).is_none(), &topic.name, *index)
    });
    let listed = selected.iter().take(MAX_PARTITIONS_PER_REQUEST.min(request.limit as usize));
    let moves = listed.map(|&(topic, partition, state)| v1::Move {
        topic: topic.name.to_string(),
        partition,
        origin: ids_to_wire(state.origin()),
        target: ids_to_wire(state.target()),
        replicas: ids_to_wire(&state.replicas),
        waiting_for: ids_to_wire(&awaited(topic, state)),
        cause: state.moving.as_ref().map(|moving| moving.cause.to_string()).unwrap_or_default(),
        blocked: blockage(image, topic, state).unwrap_or_default(),
    });
    Ok(v1::ListMovesResponse {
        total: selected.len() as u64,
        moves: moves.collect(),
        throttle: image.throttle(),
    })
}

/// The replicas of the target that must catch up: the new ones, and if those will not do, the others.
fn awaited(topic: &Topic, state: &Partition) -> Members {
    let mut behind: Members = state.target().iter().copied().filter(|id| !state.isr.contains(id)).collect();
    let old = behind.iter().filter(|id| !state.is_adding(**id)).count();
    if state.target().len() - old >= topic.in_sync_to_end_move(state) {
        behind.retain(|id| state.is_adding(*id));
    }
    behind
}

/// Why a move cannot go on.
fn blockage(image: &Image, topic: &Topic, state: &Partition) -> Option<String> {
    let down: Members = awaited(topic, state).into_iter().filter(|id| !image.is_active(*id)).collect();
    match (state.leader, &down[..]) {
        (None, _) => Some("the partition has no leader".into()),
        (_, []) => None,
        (_, [id]) => Some(format!("broker {id} is down")),
        (_, down) => Some(format!("brokers {} are down", ids::list(down))),
    }
}
