//! The rules that every partition must meet, and so who leads it.
//!
//! A leader commits nothing while its ISR is below the minimum. So a replica that leaves in a change
//! which ends below the minimum holds every committed record for as long as the ISR stays there: it
//! is *eligible*. Only in-sync and eligible replicas are elected here, in replica order, which
//! placement varies so that the partitions of a failed leader spread over the other brokers.
//!
//! An eligible replica that restarts is no longer believed on its own word: its disk may have been damaged or
//! put back meanwhile. [`unclean_recovery`](super::unclean_recovery) compares its log with the others' first.
//!
//! A broker with an [ailment](super::ailments) leads only if no healthy replica is in sync, and stays in an ISR only
//! if that would fall below the minimum without it.

use raftline_metadata::{Durability, Feature, Image, Members, Partition, Topic};
use raftline_proto::BrokerId;

use super::arrivals::{Arrivals, Loss};

/// What is known of the brokers.
#[derive(Clone, Copy)]
pub(super) struct Roster<'a> {
    pub image: &'a Image,
    pub arrivals: &'a Arrivals,
}

impl Roster<'_> {
    /// Turns `next`, a state wanted in place of `old`, into the nearest that meets the rules. It
    /// leaves the partition epoch alone, and changes nothing in a state that meets them already.
    pub fn settle(self, topic: &Topic, old: &Partition, mut next: Partition) -> Partition {
        // All at once, so that brokers that failed together all stay eligible.
        keep_in_sync(&mut next, |id| self.image.is_active(id));
        let is_healthy = |id: BrokerId| self.image.is_healthy(id);
        if next.isr.iter().filter(|id| is_healthy(**id)).count() >= topic.min_in_sync(&next) {
            keep_in_sync(&mut next, is_healthy);
        }
        for id in next.claimants().collect::<Members>() {
            match self.arrivals.get(&id).map(|arrival| arrival.loss) {
                Some(Loss::Disk) => expel(&mut next, id),
                Some(Loss::Recent) => demote(&mut next, id),
                Some(Loss::Unsynced) if topic.settings.durability == Durability::Replicated => {
                    demote(&mut next, id)
                }
                Some(Loss::Nothing | Loss::Unsynced) if self.image.has(Feature::ComparedLogs) => {
                    add(&mut next.restarted, id);
                }
                _ => {}
            }
        }
        let present = next.leader.filter(|leader| next.isr.contains(leader));
        let in_sync =
            present.into_iter().chain(next.replicas.iter().copied().filter(|id| next.isr.contains(id)));
        // Of equals, the first.
        next.leader =
            in_sync.min_by_key(|id| !is_healthy(*id)).or_else(|| self.active_eligible(topic, &next));
        if let Some(leader) = next.leader.filter(|leader| Some(*leader) != present) {
            admit(&mut next, leader);
        }
        if next.isr.len() >= topic.min_in_sync(&next) {
            next.eligible.clear();
            next.last_known_elr.clear();
        }
        next.restarted.retain(|id| next.eligible.contains(id));
        assert!(
            next.leader.is_some() || next.isr.is_empty(),
            "a partition has an in-sync replica and no leader"
        );
        assert!(next.isr.iter().all(|id| self.image.is_active(*id)), "a fenced broker stays in sync");
        if next.leader != old.leader {
            next.leader_epoch = old.leader_epoch.next();
        }
        next
    }

    pub fn is_settled(self, topic: &Topic, partition: &Partition) -> bool {
        self.settle(topic, partition, partition.clone()) == *partition
    }

    /// An eligible replica that can lead at once.
    pub fn active_eligible(self, topic: &Topic, partition: &Partition) -> Option<BrokerId> {
        let fit = |id: &BrokerId| topic.trusts(partition, *id) && self.image.is_active(*id);
        partition.replicas.iter().copied().filter(fit).min_by_key(|id| !self.image.is_healthy(*id))
    }
}

/// Moves the other members of the ISR to the eligible set, which `settle` clears if enough stay.
pub(super) fn keep_in_sync(partition: &mut Partition, stays: impl Fn(BrokerId) -> bool) {
    partition.eligible.extend(partition.isr.iter().copied().filter(|id| !stays(*id)));
    partition.isr.retain(|id| stays(*id));
}

/// Moves a replica into the ISR, which is kept in replica order.
pub(super) fn admit(partition: &mut Partition, id: BrokerId) {
    expel(partition, id);
    let in_sync = |replica: &BrokerId| *replica == id || partition.isr.contains(replica);
    partition.isr = partition.replicas.iter().copied().filter(in_sync).collect();
}

/// Moves a replica to the last known ELR (KIP-966), from where it leads only if its log is the longest of all.
pub(super) fn demote(partition: &mut Partition, id: BrokerId) {
    remove(&mut partition.eligible, id);
    add(&mut partition.last_known_elr, id);
}

/// Takes away every claim that a replica has to lead.
pub(super) fn expel(partition: &mut Partition, id: BrokerId) {
    for set in [&mut partition.isr, &mut partition.eligible, &mut partition.last_known_elr] {
        remove(set, id);
    }
}

fn add(set: &mut Members, id: BrokerId) {
    if !set.contains(&id) {
        set.push(id);
    }
}

fn remove(set: &mut Members, id: BrokerId) {
    set.retain(|member| *member != id);
}
