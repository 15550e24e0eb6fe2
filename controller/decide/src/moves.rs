//! Moves a partition from one list of replicas to another.
//!
//! Starting a move only adds replicas. They copy the leader and join the ISR like any follower. Once
//! they have, one record hands the leadership over, removes the old replicas and reorders the rest.
//! A new target replaces the old one, and cancelling makes the origin the target. The move is part of
//! the partition's state, so whichever controller is active takes the next step.
//!
//! What holds:
//! - The in-sync minimum is that of the origin until the record that ends the move. That record needs
//!   the target's minimum in sync, so no replica stays eligible across a change of minimum.
//! - A replica that may lead is removed only while enough of the target are in sync.
//! - A removal raises the leader epoch. A leader may read a removal and a later addition together,
//!   and must not go on crediting that replica with a log that it has deleted in between.

use std::collections::BTreeSet;
use std::sync::Arc;

use raftline_metadata::{ApplyError, Feature, Image, Move, Partition, Topic};
use raftline_proto::{BrokerId, ErrorCode, PartitionId};

use super::arrivals::Arrivals;
use super::draft::Draft;
use super::elections::Roster;
use super::plan::{self, Plan, Retarget};
use super::round::{CommandOutcome, Failure, Reply, refuse};

/// Bounds the time of a round in which few moves can take a step.
const MOVES_PER_ROUND: usize = 50_000;

#[derive(Debug)]
pub(super) struct MoveManager {
    /// The moving partitions that have changed, and so may be able to take a step.
    changed: BTreeSet<PartitionId>,
}

impl MoveManager {
    pub fn new(image: &Image) -> MoveManager {
        MoveManager { changed: image.stored_moving().collect() }
    }

    pub fn consider(&mut self, id: PartitionId, partition: &Partition) {
        self.changed.extend(partition.moving.is_some().then_some(id));
    }

    pub fn has_work(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Takes the next step of each move whose partition has changed since it was last looked at.
    pub fn advance(&mut self, draft: &mut Draft, arrivals: &Arrivals) -> Result<(), ApplyError> {
        let image = draft.image().clone();
        let roster = Roster { image: &image, arrivals };
        let mut slice = draft.slice();
        for _ in 0..MOVES_PER_ROUND {
            let Some(id) = (!slice.is_full()).then(|| self.changed.pop_first()).flatten() else {
                break;
            };
            // A partition that breaks a rule is about to be repaired, and that change brings it back here.
            if let Some((topic, old)) = image.partition(id)
                && let Some(moving) = &old.moving
                && roster.is_settled(topic, old)
                && let Some(next) = finish(topic, old, moving).or_else(|| drop_strays(old, moving))
            {
                slice.set(&moving.cause, id, roster.settle(topic, old, next));
            }
        }
        draft.push_slice(slice)
    }
}

pub(super) fn start(draft: &mut Draft, plan: &Plan) -> Result<CommandOutcome, Failure> {
    match retarget_all(draft, plan, false)? {
        None => Ok(CommandOutcome::Again),
        Some(0) => Ok(CommandOutcome::Done(Reply::Done)),
        // The code is retriable, and a repeat plans on a newer image.
        Some(stale) => refuse(
            ErrorCode::Unavailable,
            format!("{stale} partitions changed while their moves were being planned"),
            "run the command again",
        ),
    }
}

/// Returns how many of the moves no longer fit the image, or `None` if the entry had no room for all.
pub(super) fn retarget_all(
    draft: &mut Draft,
    plan: &Plan,
    is_automatic: bool,
) -> Result<Option<usize>, ApplyError> {
    let image = draft.image().clone();
    let (mut slice, mut stale) = (draft.slice(), 0);
    let mut rest = plan.moves.iter().peekable();
    while let Some(wanted) = rest.next_if(|_| !slice.is_full()) {
        match image.partition(wanted.partition) {
            Some((_, old)) if *old.target() == wanted.to => {}
            // It may have been pinned since the plan was made.
            Some((_, old)) if is_automatic && old.is_pinned => stale += 1,
            Some((topic, old)) if still_fits(&image, topic, old, wanted) => {
                slice.set(&wanted.cause, wanted.partition, retarget(old, wanted, is_automatic));
            }
            _ => stale += 1,
        }
    }
    draft.push_slice(slice)?;
    Ok(rest.peek().is_none().then_some(stale))
}

pub(super) fn pin(
    draft: &mut Draft,
    ids: &[PartitionId],
    is_pinned: bool,
) -> Result<CommandOutcome, Failure> {
    let image = draft.image().clone();
    let cause =
        if is_pinned { "an operator chose the replicas" } else { "self-repair was allowed to move it" };
    let (mut slice, mut rest) =
        (draft.slice(), ids.iter().filter(|_| image.has(Feature::SelfRepair)).peekable());
    while let Some(&id) = rest.next_if(|_| !slice.is_full()) {
        if let Some((_, old)) = image.partition(id).filter(|(_, old)| old.is_pinned != is_pinned) {
            slice.set(cause, id, Partition { is_pinned, ..old.clone() });
        }
    }
    draft.push_slice(slice)?;
    Ok(if rest.peek().is_some() { CommandOutcome::Again } else { CommandOutcome::Done(Reply::Done) })
}

fn still_fits(image: &Image, topic: &Topic, old: &Partition, wanted: &Retarget) -> bool {
    *old.target() == wanted.from && plan::check_target(image, topic, old, &wanted.to, "").is_ok()
}

fn retarget(old: &Partition, wanted: &Retarget, is_automatic: bool) -> Partition {
    let mut next = old.clone();
    next.replicas.extend(wanted.to.iter().copied().filter(|id| !old.replicas.contains(id)));
    let moving = Move {
        origin: old.origin().clone(),
        target: wanted.to.clone(),
        cause: wanted.cause.clone(),
        is_automatic,
    };
    // Whoever cancels a move of self-repair has chosen the replicas that the partition had.
    next.is_pinned |=
        !is_automatic && old.moving.as_ref().is_some_and(|it| it.is_automatic && it.origin == wanted.to);
    Partition { moving: Some(Arc::new(moving)), ..next }
}

/// The state that ends the move, if it may end.
fn finish(topic: &Topic, old: &Partition, moving: &Move) -> Option<Partition> {
    let Move { origin, target, .. } = moving;
    let isr = target.iter().copied().filter(|id| old.isr.contains(id)).collect();
    let mut next = Partition { replicas: target.clone(), isr, moving: None, ..old.clone() };
    let only_reorders = old.replicas.len() == target.len() && origin.len() == target.len();
    if !only_reorders {
        let caught_up = target.iter().all(|id| origin.contains(id) || old.isr.contains(id));
        if !caught_up || next.isr.len() < topic.in_sync_to_end_move(old) {
            return None;
        }
        next.eligible.clear();
        next.last_known_elr.clear();
    }
    let has_new_preference = target[0] != origin[0] && next.isr.contains(&target[0]);
    if has_new_preference || old.leader.is_some_and(|leader| !target.contains(&leader)) {
        next.leader = next.isr.first().copied();
    }
    if next.leader != old.leader || next.replicas.len() < old.replicas.len() {
        next.leader_epoch = old.leader_epoch.next();
    }
    Some(next)
}

/// Removes the replicas that only an earlier target wanted, and that have no claim to lead. While no
/// replica is known to hold every committed record they stay: one may be the best copy that is left.
fn drop_strays(old: &Partition, moving: &Move) -> Option<Partition> {
    let lists = [&moving.origin, &moving.target, &old.isr, &old.eligible, &old.last_known_elr];
    let is_needed = |id: &BrokerId| lists.iter().any(|list| list.contains(id));
    if old.replicas.iter().all(is_needed) || (old.isr.is_empty() && old.eligible.is_empty()) {
        return None;
    }
    let replicas = old.replicas.iter().copied().filter(is_needed).collect();
    Some(Partition { replicas, leader_epoch: old.leader_epoch.next(), ..old.clone() })
}
