//! Brings partitions in line with the states of their brokers, a slice at a time.
//!
//! A sweep walks the partitions of one broker and settles each. It looks at the image, not at what
//! happened, so it does not matter which controller started the work. A partition that a sweep has
//! passed stays settled, because every other change goes through the same rules, and a change to the
//! broker's state starts the sweep again.

use std::collections::BTreeMap;

use raftline_metadata::{ApplyError, Broker, BrokerState, Image, Members, Partition};
use raftline_proto::{BrokerId, PartitionId, TopicId};

use super::arrivals::Arrivals;
use super::draft::Draft;
use super::elections::Roster;

/// Bounds the time of a round that finds little to change.
pub(super) const PARTITIONS_PER_ROUND: usize = 50_000;

/// The sweeps that are under way, by broker.
#[derive(Debug)]
pub(super) struct Sweeps(BTreeMap<BrokerId, Sweep>);

#[derive(Clone, Copy, Debug)]
struct Sweep {
    /// A routine sweep will probably find nothing, so other sweeps go first.
    routine: bool,
    next: PartitionId,
}

const FIRST: PartitionId = PartitionId { topic: TopicId::from_u128(0), index: 0 };

impl Sweeps {
    /// The check that a new controller makes of each broker.
    pub fn audit(image: &Image) -> Sweeps {
        let audit = |broker: &Broker| Sweep { routine: broker.state == BrokerState::Active, next: FIRST };
        Sweeps(image.brokers().map(|broker| (broker.id, audit(broker))).collect())
    }

    pub fn start(&mut self, id: BrokerId) {
        self.0.insert(id, Sweep { routine: false, next: FIRST });
    }

    pub fn cancel(&mut self, id: BrokerId) {
        self.0.remove(&id);
    }

    pub fn is_running(&self, id: BrokerId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Goes on with the most urgent sweep, and returns its broker if it has reached the end. `visit` gets each
    /// partition as it will be, and `visits` counts down how many more this round may look at.
    pub fn finish_one(
        &mut self,
        draft: &mut Draft,
        arrivals: &Arrivals,
        visits: &mut usize,
        mut visit: impl FnMut(&Image, PartitionId, &Partition),
    ) -> Result<Option<BrokerId>, ApplyError> {
        let Some((&broker, sweep)) = self.0.iter_mut().min_by_key(|(_, sweep)| sweep.routine) else {
            return Ok(None);
        };
        let image = draft.image().clone();
        let roster = Roster { image: &image, arrivals };
        let mut slice = draft.slice();
        let mut causes = BTreeMap::new();
        let mut rest = image.hosted_from(broker, sweep.next).peekable();
        while let Some(id) = rest.next_if(|_| *visits > 0 && !slice.is_full()) {
            *visits -= 1;
            let Some((topic, old)) = image.partition(id) else { continue };
            let next = roster.settle(topic, old, old.clone());
            visit(&image, id, &next);
            if next != *old {
                let culprits = culprits(roster, old, &next);
                slice.set(causes.entry(culprits).or_insert_with_key(|ids| cause(roster, ids)), id, next);
            }
        }
        draft.push_slice(slice)?;
        if let Some(next) = rest.next() {
            sweep.next = next;
            return Ok(None);
        }
        self.0.remove(&broker);
        Ok(Some(broker))
    }
}

/// The cause to give for what follows from a broker's state.
pub(super) fn cause_of_state(broker: &Broker) -> String {
    let Broker { id, reason, .. } = broker;
    match broker.state {
        BrokerState::Active if let Some(ailment) = broker.ailment => {
            format!("broker {id} gives way ({ailment})")
        }
        BrokerState::Active => format!("broker {id} became active ({reason})"),
        BrokerState::Stopping => format!("broker {id} is stopping ({reason})"),
        BrokerState::Fenced => format!("broker {id} was fenced ({reason})"),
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
        None => roster.image.broker(*id).map(cause_of_state),
    });
    causes.collect::<Vec<_>>().join("; ")
}
