//! The one election that goes by the logs themselves.
//!
//! When every eligible replica of a `durability=replicated` partition has stopped uncleanly, any of
//! them may have lost its tail. The partition waits until all of these former members are back and
//! have said where their logs end, and then elects the [`longest`].

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_metadata::{ApplyError, Image, Partition};
use raftline_proto::{BrokerEpoch, BrokerId, LeaderEpoch, Now, Offset, PartitionId};

use super::draft::Draft;
use super::elections::{Roster, admit};
use super::{Decider, Effect, LogEnd};

const PARTITIONS_PER_QUESTION: usize = 10_000;
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(500);
const CAUSE: &str = "every eligible replica stopped uncleanly, so the longest log was elected";
const CAUSE_AFTER_RECOVERY: &str = "the quorum was recovered, so the longest log was elected";

#[derive(Debug, Default)]
pub(super) struct Recovery {
    polls: BTreeMap<PartitionId, BTreeMap<BrokerId, Answer>>,
    /// When the unanswered question to each broker was put.
    asked: BTreeMap<BrokerId, Duration>,
}

/// An answer holds until the broker restarts or the partition has had a leader.
#[derive(Debug)]
struct Answer {
    broker_epoch: BrokerEpoch,
    leader_epoch: LeaderEpoch,
    end: LogEnd,
}

fn is_ready(image: &Image, partition: &Partition) -> bool {
    let Partition { leader, eligible, former, .. } = partition;
    leader.is_none()
        && eligible.is_empty()
        && !former.is_empty()
        && former.iter().all(|id| image.is_active(*id))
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

impl Recovery {
    /// Opens a poll if the partition needs one. The sweep of the last member to return gets here.
    pub fn consider(&mut self, image: &Image, id: PartitionId, partition: &Partition) {
        if is_ready(image, partition) {
            self.polls.entry(id).or_default();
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
            if let Some(answers) = self.polls.get_mut(&id) {
                answers.insert(broker, Answer { broker_epoch, leader_epoch, end });
            }
        }
    }
}

impl Decider {
    pub(super) fn recover(&mut self, draft: &mut Draft, now: Now) -> Result<(), ApplyError> {
        let image = draft.image().clone();
        let roster = Roster { image: &image, arrivals: &self.arrivals };
        let muster = self.muster(&image, now);
        let mut slice = draft.slice();
        let mut questions = BTreeMap::<BrokerId, Vec<_>>::new();
        self.recovery.polls.retain(|&id, answers| {
            let Some((topic, old)) = image.partition(id).filter(|(_, old)| is_ready(&image, old)) else {
                return false;
            };
            answers.retain(|broker, answer| {
                answer.leader_epoch == old.leader_epoch
                    && old.former.contains(broker)
                    && image.broker(*broker).is_some_and(|broker| broker.epoch == answer.broker_epoch)
            });
            for broker in old.former.iter().filter(|broker| !answers.contains_key(broker)) {
                questions.entry(*broker).or_default().push((id, old.leader_epoch));
            }
            let recovering = image.is_recovering(old);
            let early = recovering && !muster.allows(answers.values().map(|answer| &answer.end));
            if answers.len() < old.former.len() || early || slice.is_full() {
                return true;
            }
            let ends = old.replicas.iter().filter_map(|id| Some((*id, answers.get(id)?.end)));
            if let Some((winner, _)) = longest(&ends.collect::<Vec<_>>()) {
                let mut next = old.clone();
                admit(&mut next, winner);
                slice.set(
                    if recovering { CAUSE_AFTER_RECOVERY } else { CAUSE },
                    id,
                    roster.settle(topic, old, next),
                );
            }
            false
        });
        if slice.is_full() {
            self.wake_by(Duration::ZERO);
        }
        self.recovery.asked.retain(|_, asked| now.since(*asked) < ASK_AGAIN_AFTER);
        for (id, mut partitions) in questions {
            if let Some(broker) = image.broker(id).filter(|_| !self.recovery.asked.contains_key(&id)) {
                self.recovery.asked.insert(id, now.uptime);
                partitions.truncate(PARTITIONS_PER_QUESTION);
                draft.effect(Effect::AskLogEnds { broker: id, address: broker.address.clone(), partitions });
            }
        }
        draft.push_slice(slice)
    }
}
