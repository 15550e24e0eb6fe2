//! The elections that go by the logs themselves.
//!
//! When a partition has no leader and no eligible replica that can be believed on its own word, the claimants
//! that are back say where their logs end, and the [`longest`] leads. That needs one of:
//! - every claimant, or
//! - `min.insync.replicas` eligible ones with sound logs, since that many disks are not lost at once, or
//! - one such, after a long wait for the others, if no replica knows of a commit beyond its end. The absent replica
//!   then counts as the one faulty machine.

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_metadata::{ApplyError, Durability, Image, Members, Partition, Topic};
use raftline_proto::{BrokerEpoch, BrokerId, LeaderEpoch, Now, Offset, PartitionId};

use super::brokers::BrokerManager;
use super::draft::Draft;
use super::elections::{Roster, admit, demote};
use super::round::{Effect, LogEnd};

const PARTITIONS_PER_QUESTION: usize = 10_000;
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(500);
const CAUSE: &str = "every eligible replica stopped uncleanly, so the longest log was elected";
const CAUSE_AFTER_RESTART: &str = "every in-sync replica was down, so the longest of their logs was elected";
const CAUSE_AFTER_WAIT: &str =
    "the other in-sync replicas stayed away, so the longest log that is back was elected";
const CAUSE_AFTER_SETTING: &str = "the topic's settings no longer call for a comparison of logs";
const CAUSE_AFTER_RECOVERY: &str = "the quorum was recovered, so the longest log was elected";

#[derive(Debug, Default)]
pub(super) struct UncleanRecovery {
    polls: BTreeMap<PartitionId, Poll>,
    /// When the unanswered question to each broker was put.
    asked: BTreeMap<BrokerId, Duration>,
}

#[derive(Debug)]
struct Poll {
    /// When the first claimant was back.
    since: Duration,
    answers: BTreeMap<BrokerId, Answer>,
}

/// An answer holds until the broker restarts or the partition has had a leader.
#[derive(Debug)]
struct Answer {
    broker_epoch: BrokerEpoch,
    leader_epoch: LeaderEpoch,
    end: LogEnd,
}

fn needs_poll(image: &Image, partition: &Partition) -> bool {
    partition.leader.is_none() && partition.claimants().any(|id| image.is_active(id))
}

/// The replicas that must answer before `partition` elects, and the cause to give then. `None` while too few are back.
fn electorate(
    image: &Image,
    topic: &Topic,
    partition: &Partition,
    is_overdue: bool,
) -> Option<(Members, &'static str)> {
    let is_active = |id: &BrokerId| image.is_active(*id);
    let (back, eligible): (Members, _) = (
        partition.claimants().filter(is_active).collect(),
        partition.eligible.iter().filter(|id| is_active(id)).count(),
    );
    if image.is_recovering(partition) {
        (back.len() == partition.last_known_elr.len()).then_some((back, CAUSE_AFTER_RECOVERY))
    } else if back.len() == partition.claimants().count() || eligible >= topic.min_in_sync(partition) {
        Some((
            back,
            if eligible == 0 && topic.settings.durability == Durability::Replicated {
                CAUSE
            } else {
                CAUSE_AFTER_RESTART
            },
        ))
    } else if is_overdue && eligible > 0 {
        // A replica with no claim may still know of a commit.
        Some((partition.replicas.iter().copied().filter(is_active).collect(), CAUSE_AFTER_WAIT))
    } else {
        None
    }
}

/// The partition with its new leader in the ISR, or `None` if these logs do not prove that any of them has every
/// committed record.
fn elect(
    image: &Image,
    topic: &Topic,
    old: &Partition,
    logs: &[(BrokerId, LogEnd)],
    is_overdue: bool,
) -> Option<Partition> {
    // Recovered metadata may have lost a forced election, after which old commits prove nothing.
    let known = logs.iter().map(|(_, log)| log.high_watermark).filter(|_| !image.is_recovering(old));
    let committed = known.max().unwrap_or_default();
    let claims: Vec<_> =
        logs.iter().copied().filter(|(id, _)| old.claimants().any(|claimant| claimant == *id)).collect();
    let complete: Vec<_> =
        claims.iter().copied().filter(|(_, log)| !log.damaged && log.end >= committed).collect();
    // A replica that lacks a committed record was the one faulty machine, and so counts as a witness. A damaged
    // replica proves nothing.
    let witnesses = claims.iter().filter(|(id, log)| old.eligible.contains(id) && !log.damaged).count();
    let winner = if claims.len() == old.claimants().count() {
        longest(&complete).or_else(|| longest(&claims))
    } else if witnesses >= topic.min_in_sync(old)
        || (is_overdue && complete.iter().any(|(id, _)| old.eligible.contains(id)))
    {
        longest(&complete)
    } else {
        None
    };
    let mut next = old.clone();
    for (id, _) in claims.iter().filter(|(_, log)| log.end < committed) {
        demote(&mut next, *id);
    }
    admit(&mut next, winner?.0);
    Some(next)
}

/// Sound before damaged, then the highest last epoch, the highest offset, and the first in `logs`.
///
/// A log with no batch has no epoch. But it starts at a committed offset, so any that ends earlier loses.
pub(super) fn longest<T: Copy>(logs: &[(T, LogEnd)]) -> Option<(T, LogEnd)> {
    let empty = logs.iter().filter(|(_, log)| !log.damaged && log.last_epoch.is_none());
    let committed = empty.map(|(_, log)| log.end).max().unwrap_or(Offset(0));
    // Of equals `max_by_key` takes the last.
    let logs = logs.iter().rev().copied();
    logs.max_by_key(|(_, log)| (!log.damaged, log.end >= committed, log.last_epoch, log.end))
}

impl UncleanRecovery {
    /// Starts asking the candidates where their logs end, if the partition needs such an election. This is called
    /// whenever a candidate returns.
    pub fn consider(&mut self, image: &Image, id: PartitionId, partition: &Partition, now: Now) {
        if needs_poll(image, partition) {
            self.polls.entry(id).or_insert_with(|| Poll { since: now.uptime, answers: BTreeMap::new() });
        }
    }

    pub fn record(
        &mut self,
        broker: BrokerId,
        broker_epoch: BrokerEpoch,
        ends: Vec<(PartitionId, LeaderEpoch, LogEnd)>,
    ) {
        self.asked.remove(&broker);
        for (id, leader_epoch, end) in ends {
            if let Some(poll) = self.polls.get_mut(&id) {
                poll.answers.insert(broker, Answer { broker_epoch, leader_epoch, end });
            }
        }
    }

    /// Elects wherever enough replicas have answered, and asks the others.
    pub fn run(&mut self, draft: &mut Draft, brokers: &BrokerManager, now: Now) -> Result<(), ApplyError> {
        let image = draft.image().clone();
        let roster = Roster { image: &image, arrivals: brokers.arrivals() };
        let roll_call = brokers.roll_call(&image, now);
        let mut slice = draft.slice();
        let mut questions = BTreeMap::<BrokerId, Vec<_>>::new();
        let wait = image.settings().absent_replica_wait();
        self.polls.retain(|&id, Poll { since, answers }| {
            let Some((topic, old)) = image.partition(id).filter(|(_, old)| needs_poll(&image, old)) else {
                return false;
            };
            let settled = roster.settle(topic, old, old.clone());
            if settled != *old {
                // A sweep is about to repair the partition, unless the cause was a changed setting.
                if !brokers.is_repairing() && !slice.is_full() {
                    slice.set(CAUSE_AFTER_SETTING, id, settled);
                }
                return true;
            }
            let is_overdue = now.since(*since) >= wait;
            let Some((voters, cause)) = electorate(&image, topic, old, is_overdue) else { return true };
            answers.retain(|broker, answer| {
                answer.leader_epoch == old.leader_epoch
                    && voters.contains(broker)
                    && image.broker(*broker).is_some_and(|broker| broker.epoch == answer.broker_epoch)
            });
            for broker in voters.iter().filter(|broker| !answers.contains_key(broker)) {
                questions.entry(*broker).or_default().push((id, old.leader_epoch));
            }
            let early =
                image.is_recovering(old) && !roll_call.allows(answers.values().map(|answer| &answer.end));
            if answers.len() < voters.len() || early || slice.is_full() {
                return true;
            }
            let logs: Vec<_> =
                old.replicas.iter().filter_map(|id| Some((*id, answers.get(id)?.end))).collect();
            let Some(next) = elect(&image, topic, old, &logs, is_overdue) else { return true };
            slice.set(cause, id, roster.settle(topic, old, next));
            false
        });
        if slice.is_full() {
            draft.wake_by(Duration::ZERO);
        }
        self.asked.retain(|_, asked| now.since(*asked) < ASK_AGAIN_AFTER);
        for (id, mut partitions) in questions {
            if let Some(broker) = image.broker(id).filter(|_| !self.asked.contains_key(&id)) {
                self.asked.insert(id, now.uptime);
                partitions.truncate(PARTITIONS_PER_QUESTION);
                draft.effect(Effect::AskLogEnds { broker: id, address: broker.address.clone(), partitions });
            }
        }
        draft.push_slice(slice)
    }
}
