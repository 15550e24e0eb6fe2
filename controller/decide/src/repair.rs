//! Brings partitions in line with the states of their brokers, a slice at a time.
//!
//! A sweep walks the partitions of one broker and settles each. It looks at the image, not at what
//! happened, so it does not matter which controller started the work. A partition that a sweep has
//! passed stays settled, because every other change goes through the same rules, and a change to the
//! broker's state starts the sweep again.

use std::collections::BTreeMap;

use raftline_metadata::{ApplyError, Broker, BrokerState, Members, Partition};
use raftline_proto::{BrokerId, Now, PartitionId, TopicId};

use super::draft::Draft;
use super::elections::Roster;
use super::{Decider, brokers};

/// Bounds the time of a round that finds little to change.
const PARTITIONS_PER_ROUND: usize = 50_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Sweep {
    /// A routine sweep will probably find nothing, so other sweeps go first.
    routine: bool,
    next: PartitionId,
}

impl Sweep {
    pub fn urgent() -> Sweep {
        Sweep { routine: false, next: PartitionId::new(TopicId::from_u128(0), 0) }
    }

    /// The check that a new controller makes of each broker.
    pub fn audit(broker: &Broker) -> Sweep {
        Sweep { routine: broker.state == BrokerState::Active, ..Sweep::urgent() }
    }
}

impl Decider {
    pub(super) fn repair(&mut self, draft: &mut Draft, now: Now) -> Result<(), ApplyError> {
        let mut visits = PARTITIONS_PER_ROUND;
        while let Some((&id, &sweep)) = self.sweeps.iter().min_by_key(|(_, sweep)| sweep.routine) {
            if let Some(next) = self.sweep(draft, id, sweep.next, &mut visits, now)? {
                self.sweeps.insert(id, Sweep { next, ..sweep });
                break;
            }
            self.sweeps.remove(&id);
            self.after_sweep(draft, id, now)?;
        }
        Ok(())
    }

    /// Returns the partition to go on from, if it did not reach the end.
    fn sweep(
        &mut self,
        draft: &mut Draft,
        broker: BrokerId,
        first: PartitionId,
        visits: &mut usize,
        now: Now,
    ) -> Result<Option<PartitionId>, ApplyError> {
        let image = draft.image().clone();
        let roster = Roster { image: &image, arrivals: &self.arrivals };
        let mut slice = draft.slice();
        let mut causes = BTreeMap::new();
        let mut rest = image.hosted_from(broker, first).peekable();
        while let Some(id) = rest.next_if(|_| *visits > 0 && !slice.is_full()) {
            *visits -= 1;
            let Some((topic, old)) = image.partition(id) else { continue };
            let next = roster.settle(topic, old, old.clone());
            self.recovery.consider(&image, id, &next, now);
            self.returns.consider(id, &next, now);
            if next.moving.is_some() {
                self.stirred_moves.insert(id);
            }
            if next != *old {
                let culprits = culprits(roster, old, &next);
                slice.set(causes.entry(culprits).or_insert_with_key(|ids| cause(roster, ids)), id, next);
            }
        }
        draft.push_slice(slice)?;
        Ok(rest.next())
    }
}

/// The brokers whose states explain a repair, in order of id.
fn culprits(roster: Roster, old: &Partition, next: &Partition) -> Members {
    let place = |partition: &Partition, id: &BrokerId| {
        [&partition.isr, &partition.eligible, &partition.restarted, &partition.last_known_elr]
            .map(|set| set.contains(id))
    };
    let is_culprit = |id: &BrokerId| {
        let returned = old.leader.is_none() && next.leader == Some(*id);
        let failed = old.isr.contains(id) || roster.arrivals.contains_key(id);
        let gave_way = old.leader == Some(*id) && next.leader != old.leader;
        returned || gave_way || (failed && place(old, id) != place(next, id))
    };
    let mut culprits: Members = old.replicas.iter().filter(|id| is_culprit(id)).copied().collect();
    culprits.sort_unstable();
    culprits
}

fn cause(roster: Roster, culprits: &[BrokerId]) -> String {
    let causes = culprits.iter().filter_map(|id| match roster.arrivals.get(id) {
        Some(arrival) => Some(format!("broker {id} was fenced ({})", arrival.loss.reason())),
        None => roster.image.broker(*id).map(brokers::cause),
    });
    causes.collect::<Vec<_>>().join("; ")
}
