//! Turns what an operator wants into new targets for partitions.
//!
//! Planners are pure functions of an image, and may walk every partition, so they run off the
//! decision task. A goal that cannot be met is refused here, before anything moves. The decider then
//! checks each move again, on the image of the day.

mod election;
mod layout;
mod rebalance;
mod resize;

use std::collections::BTreeSet;
use std::sync::Arc;

use raftline_metadata::{Image, Members, Partition, Topic, ids_to_wire};
use raftline_proto::limits::{MAX_PARTITIONS_PER_REQUEST, MAX_REPLICAS};
use raftline_proto::{BrokerId, Error, ErrorCode, PartitionId, v1};

pub use election::{Forced, elections, forced_candidates, forced_election, preferred_election};
pub use rebalance::rebalance;
pub use resize::{drain, replica_count, undo_drain};
pub(super) use resize::{grow, grow_internal};

use self::layout::Layout;
use super::checks::{check_minimum, check_replica_list};
use super::round::refuse;

/// An origin, a target, and as many again that earlier targets left in sync.
const MAX_REPLICAS_IN_MOVE: usize = 3 * MAX_REPLICAS as usize;

/// Each partition appears at most once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub moves: Vec<Retarget>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Retarget {
    pub partition: PartitionId,
    /// The partition's target replicas when this change was planned.
    pub from: Members,
    pub to: Members,
    pub cause: Arc<str>,
}

impl Plan {
    /// What the plan does to `image`, from which it was made. Lists the first `limit` moves.
    pub fn describe(&self, image: &Image, limit: usize) -> v1::StartMovesResponse {
        let mut layout = Layout::new(image);
        let before: Vec<_> = layout.brokers.iter().map(|broker| (broker.replicas, broker.leaders)).collect();
        let mut told = v1::StartMovesResponse::default();
        for Retarget { partition: id, from, to, cause } in &self.moves {
            let Some((topic, state)) = image.partition(*id).filter(|(topic, _)| topic.deleted.is_none())
            else {
                continue;
            };
            told.partitions += 1;
            layout.count(from, -1);
            layout.count(to, 1);
            told.copies += to.iter().filter(|id| !state.replicas.contains(id)).count() as u64;
            if told.moves.len() < limit {
                let (from, to) = (ids_to_wire(from), ids_to_wire(to));
                told.moves.push(v1::PlannedMove {
                    topic: topic.name.to_string(),
                    partition: id.index,
                    from,
                    to,
                    cause: cause.to_string(),
                });
            }
        }
        told.brokers.extend(layout.brokers.iter().zip(before).map(|(after, (replicas, leaders))| {
            v1::BrokerShare {
                id: after.id.0,
                replicas_before: replicas as u64,
                replicas_after: after.replicas as u64,
                leaders_before: leaders as u64,
                leaders_after: after.leaders as u64,
            }
        }));
        told
    }
}

/// Plans each assignment by itself, and returns those that are refused beside the rest.
pub fn assign(image: &Image, wanted: &v1::Assignments) -> Result<(Plan, Vec<v1::RefusedAssignment>), Error> {
    if wanted.partitions.len() > MAX_PARTITIONS_PER_REQUEST {
        let message = format!("{} assignments are too many for one request", wanted.partitions.len());
        return refuse(
            ErrorCode::LimitExceeded,
            message,
            format!("send at most {MAX_PARTITIONS_PER_REQUEST}"),
        );
    }
    let (mut plan, mut refused, mut seen) = (Plan::default(), Vec::new(), BTreeSet::new());
    for assignment in &wanted.partitions {
        match assign_one(image, assignment, wanted.keep_replica_count, &mut seen) {
            Ok(retarget) => plan.moves.extend(retarget),
            Err(error) => refused.push(v1::RefusedAssignment {
                topic: assignment.topic.clone(),
                partition: assignment.partition,
                error: Some(error.into()),
            }),
        }
    }
    Ok((plan, refused))
}

/// The partitions whose replicas `wanted` names, apart from those that were `refused`.
pub fn chosen(
    image: &Image,
    wanted: &v1::Assignments,
    refused: &[v1::RefusedAssignment],
) -> Vec<PartitionId> {
    let refused = BTreeSet::from_iter(refused.iter().map(|it| (&it.topic, it.partition)));
    let accepted = wanted
        .partitions
        .iter()
        .filter(|it| !it.replicas.is_empty() && !refused.contains(&(&it.topic, it.partition)));
    accepted.filter_map(|it| image.find_partition(&it.topic, it.partition).ok()).collect()
}

/// The selected partitions that are pinned.
pub fn pinned(image: &Image, selectors: &[v1::Selector]) -> Result<Vec<PartitionId>, Error> {
    let (selection, all) = (image.select(selectors)?, image.topics().flat_map(Topic::partitions_with_ids));
    Ok(all.filter(|(id, state)| state.is_pinned && selection.contains(*id)).map(|(id, _)| id).collect())
}

fn assign_one(
    image: &Image,
    wanted: &v1::Assignment,
    keep_count: bool,
    seen: &mut BTreeSet<PartitionId>,
) -> Result<Option<Retarget>, Error> {
    let id = image.find_partition(&wanted.topic, wanted.partition)?;
    let (topic, state) = partition(image, id)?;
    let name = image.partition_name(id);
    if !seen.insert(id) {
        return Err(Error::new(ErrorCode::InvalidRequest, format!("{name} is assigned twice")));
    } else if wanted.replicas.is_empty() {
        if state.moving.is_none() {
            return Err(Error::new(ErrorCode::NotMoving, format!("{name} has no move to cancel")));
        }
        check_target(image, topic, state, state.origin(), &format!("cannot cancel the move of {name}"))?;
        return Ok(cancellation(id, state));
    }
    let (from, to): (_, Members) =
        (state.target().clone(), wanted.replicas.iter().copied().map(BrokerId).collect());
    check_target(image, topic, state, &to, &format!("cannot move {name}"))?;
    if keep_count && to.len() != from.len() {
        let message = format!("cannot move {name}: its number of replicas must stay {}", from.len());
        return Err(Error::new(ErrorCode::InvalidReplicaCount, message));
    }
    let cause = format!("reassignment in topic {}", topic.name).into();
    Ok((to != from).then_some(Retarget { partition: id, from, to, cause }))
}

/// Sends the selected moves back to their origins. The growth of an internal topic goes on.
pub fn cancel(image: &Image, selectors: &[v1::Selector]) -> Result<Plan, Error> {
    let selection = image.select(selectors)?;
    let moves = image.moving().filter(|id| selection.contains(*id)).filter_map(|id| {
        let (topic, state) = image.partition(id)?;
        check_target(image, topic, state, state.origin(), "").ok().and_then(|()| cancellation(id, state))
    });
    Ok(Plan { moves: moves.collect() })
}

fn cancellation(partition: PartitionId, state: &Partition) -> Option<Retarget> {
    let moving = state.moving.as_ref().filter(|moving| moving.target != moving.origin)?;
    let cause = format!("a move was cancelled ({})", moving.cause).into();
    Some(Retarget { partition, from: moving.target.clone(), to: moving.origin.clone(), cause })
}

/// Checks that a partition may be given this target. `action` opens the message.
pub(super) fn check_target(
    image: &Image,
    topic: &Topic,
    state: &Partition,
    to: &[BrokerId],
    action: &str,
) -> Result<(), Error> {
    check_replica_list(image, action, to, &state.replicas)?;
    check_minimum(action, &topic.settings, state.target().len(), to.len())?;
    let added = to.iter().filter(|id| !state.replicas.contains(id)).count();
    let internal_floor = || image.internal_replicas().min(state.target().len());
    if topic.is_internal() && to.len() < internal_floor() {
        let message = format!("{action}: an internal topic keeps {} replicas", internal_floor());
        refuse(ErrorCode::InvalidReplicaCount, message, "it shrinks only when a drain leaves too few brokers")
    } else if state.replicas.len() + added > MAX_REPLICAS_IN_MOVE {
        let message =
            format!("{action}: with those of earlier moves it would pass {MAX_REPLICAS_IN_MOVE} replicas");
        refuse(ErrorCode::LimitExceeded, message, "wait for its move to end, or cancel it")
    } else {
        Ok(())
    }
}

fn partition(image: &Image, id: PartitionId) -> Result<(&Topic, &Partition), Error> {
    image
        .partition(id)
        .ok_or_else(|| Error::new(ErrorCode::UnknownPartition, format!("there is no partition {id}")))
}
