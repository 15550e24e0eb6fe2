//! Changes of leader that no failure calls for: the return to the preferred replica, and the
//! elections that an operator asks for.
//!
//! A partition goes back to its first replica once that has been in sync for a few seconds. A broker
//! that gave a leadership up because its followers could not reach it may well follow without fault,
//! so it waits much longer, and twice as long each time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use raftline_metadata::{ApplyError, Image, Members, Partition, Topic};
use raftline_proto::{BrokerEpoch, BrokerId, LeaderEpoch, Now, PartitionId};

use super::arrivals::Arrivals;
use super::draft::Draft;
use super::elections::Roster;
use super::round::{CommandOutcome, Failure, Reply};

pub(super) const STABLE_FOR: Duration = Duration::from_secs(5);
pub(super) const FIRST_SHUN: Duration = Duration::from_secs(300);
const LONGEST_SHUN: Duration = Duration::from_secs(3600);
/// Each change of leader stalls its partition briefly, so they are spread out.
const RETURNS_PER_SLICE: usize = 1000;
const SLICE_PAUSE: Duration = Duration::from_millis(100);

/// An election that was worked out on an earlier image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appointment {
    pub partition: PartitionId,
    /// An appointment is void once the partition's leader epoch has changed from this.
    pub leader_epoch: LeaderEpoch,
    pub leader: BrokerId,
    /// For a forced election: the registration whose log was the longest, and how many logs were compared.
    pub forced: Option<(BrokerEpoch, usize)>,
}

/// The partitions whose preferred replica is in sync and does not lead.
#[derive(Debug, Default)]
pub(super) struct PreferredLeaders {
    waiting: BTreeMap<PartitionId, (BrokerId, Duration)>,
    by_time: BTreeSet<(Duration, PartitionId)>,
    shunned: BTreeMap<BrokerId, Shun>,
    next_slice: Duration,
}

#[derive(Debug)]
struct Shun {
    since: Duration,
    length: Duration,
}

fn rightful_leader(partition: &Partition) -> Option<BrokerId> {
    let first = partition.replicas[0];
    (partition.leader != Some(first) && partition.isr.contains(&first) && partition.moving.is_none())
        .then_some(first)
}

impl PreferredLeaders {
    /// Takes note of a partition's latest state. The wait starts again if its replica drops out.
    pub fn consider(&mut self, id: PartitionId, partition: &Partition, now: Now) {
        let rightful = rightful_leader(partition);
        if rightful == self.waiting.get(&id).map(|(broker, _)| *broker) {
            return;
        }
        if let Some((_, due)) = self.waiting.remove(&id) {
            self.by_time.remove(&(due, id));
        }
        if let Some(broker) = rightful {
            self.wait(id, broker, now.uptime + STABLE_FOR);
        }
    }

    /// `broker` has handed a partition over because it was cut off.
    pub fn shun(&mut self, broker: BrokerId, now: Now) {
        let length = match self.shunned.get(&broker) {
            Some(shun) if now.since(shun.since) < shun.length => return,
            Some(shun) if now.since(shun.since) < 2 * shun.length => LONGEST_SHUN.min(2 * shun.length),
            _ => FIRST_SHUN,
        };
        self.shunned.insert(broker, Shun { since: now.uptime, length });
    }

    fn wait(&mut self, id: PartitionId, broker: BrokerId, due: Duration) {
        self.waiting.insert(id, (broker, due));
        self.by_time.insert((due, id));
    }

    fn next_due(&self) -> Option<Duration> {
        self.by_time.first().map(|(due, _)| self.next_slice.max(*due))
    }

    /// Gives the partitions whose wait is over back to their preferred leaders.
    pub fn run(&mut self, draft: &mut Draft, arrivals: &Arrivals, now: Now) -> Result<(), ApplyError> {
        let image = draft.image().clone();
        let roster = Roster { image: &image, arrivals };
        let (mut slice, mut looked_at) = (draft.slice(), 0);
        while looked_at < RETURNS_PER_SLICE
            && !slice.is_full()
            && self.next_due().is_some_and(|due| due <= now.uptime)
            && let Some((_, id)) = self.by_time.pop_first()
        {
            looked_at += 1;
            self.waiting.remove(&id);
            let settled = image.partition(id).filter(|(topic, old)| roster.is_settled(topic, old));
            let rightful = settled.and_then(|(_, old)| Some((old, rightful_leader(old)?)));
            // The sweep that follows a recovery from an ailment brings the partition back here.
            let Some((old, broker)) = rightful.filter(|(_, broker)| image.is_healthy(*broker)) else {
                continue;
            };
            match self.shunned.get(&broker).map(|shun| shun.since + shun.length) {
                Some(until) if until > now.uptime => self.wait(id, broker, until),
                _ => {
                    slice.set(&format!("preferred leader {broker} is back in sync"), id, led_by(old, broker))
                }
            }
        }
        if looked_at > 0 {
            self.next_slice = now.uptime + SLICE_PAUSE;
        }
        if let Some(due) = self.next_due() {
            draft.wake_by(due);
        }
        draft.push_slice(slice)
    }
}

pub(super) fn appoint(
    draft: &mut Draft,
    appointments: &[Appointment],
    arrivals: &Arrivals,
) -> Result<CommandOutcome, Failure> {
    let image = draft.image().clone();
    let roster = Roster { image: &image, arrivals };
    let (mut slice, mut done) = (draft.slice(), BTreeSet::new());
    let mut rest = appointments.iter().peekable();
    while let Some(appointment) = rest.next_if(|_| !slice.is_full()) {
        let Appointment { partition: id, leader, .. } = *appointment;
        let Some((topic, old)) = image.partition(id) else { continue };
        if !appointment.fits(&image, topic, old) || !done.insert(id) {
            continue;
        }
        let mut next = led_by(old, leader);
        let cause = if appointment.forced.is_some() {
            // The others may hold records that the winner lacks, so their claims end here.
            (next.isr, next.eligible, next.last_known_elr) =
                (Members::from_elem(leader, 1), Members::new(), Members::new());
            format!(
                "an operator forced an election, and broker {leader} had the longest log of the live replicas"
            )
        } else {
            "an operator asked for the preferred leader".into()
        };
        slice.set(&cause, id, roster.settle(topic, old, next));
    }
    draft.push_slice(slice)?;
    // On the next pass, the appointments that were already decided have a stale epoch and are skipped.
    Ok(if rest.peek().is_some() { CommandOutcome::Again } else { CommandOutcome::Done(Reply::Done) })
}

impl Appointment {
    fn fits(&self, image: &Image, topic: &Topic, partition: &Partition) -> bool {
        let is_fit = match self.forced {
            None => {
                partition.isr.contains(&self.leader)
                    && partition.leader != Some(self.leader)
                    && image.is_healthy(self.leader)
            }
            Some((epoch, compared)) => {
                let has_grown =
                    partition.replicas.iter().filter(|id| image.is_active(**id)).count() > compared;
                partition.leader.is_none()
                    && partition.replicas.contains(&self.leader)
                    && !partition
                        .eligible
                        .iter()
                        .any(|id| image.is_active(*id) && (has_grown || topic.trusts(partition, *id)))
                    && image.broker(self.leader).is_some_and(|broker| broker.epoch == epoch)
            }
        };
        is_fit && partition.leader_epoch == self.leader_epoch && image.is_active(self.leader)
    }
}

fn led_by(old: &Partition, leader: BrokerId) -> Partition {
    Partition { leader: Some(leader), leader_epoch: old.leader_epoch.next(), ..old.clone() }
}
