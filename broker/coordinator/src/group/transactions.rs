//! Offsets that are committed within a producer's transaction.
//!
//! They go to the log at once, as records of that transaction, and count only when the log says that it has
//! committed. Until then their partitions are *unstable*. Of two records for one partition the later in the
//! log wins, whichever is decided first, because that is what compaction keeps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use raftline_metadata::Image;
use raftline_proto::batch::Writer;
use raftline_proto::{Now, Offset, PartitionId, ProducerId};
use raftline_replication::VerificationGuard;
use raftline_storage::Outcomes;

use super::{Committed, Coordinator};

/// A transaction that its coordinator has verified for a commit of offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Within {
    pub writer: Writer,
    pub guard: VerificationGuard,
}

pub(super) struct Pending {
    pub producer: ProducerId,
    /// Some offset of its batch.
    pub at: Offset,
    pub partition: PartitionId,
    pub committed: Committed,
}

/// The offsets of transactions that have not ended, by group and in the order of the log. They count among their
/// group's unwritten records.
#[derive(Default)]
pub(super) struct Undecided(pub BTreeMap<Arc<str>, Vec<Pending>>);

impl Undecided {
    /// Drops what a later record has overruled, and returns how many that were.
    pub fn overrule(&mut self, group: &str, partition: PartitionId) -> usize {
        let Some(pending) = self.0.get_mut(group) else { return 0 };
        let count = pending.extract_if(.., |one| one.partition == partition).count();
        if pending.is_empty() {
            self.0.remove(group);
        }
        count
    }

    pub fn of(&self, group: &str) -> impl Iterator<Item = PartitionId> {
        self.0.get(group).into_iter().flatten().map(|one| one.partition)
    }
}

impl Coordinator {
    /// Takes what the log knows of transactions, after [`on_committed`](Self::on_committed).
    pub(super) fn on_outcomes(&mut self, outcomes: &Outcomes, now: Now) {
        for (name, pending) in std::mem::take(&mut self.out.writes.undecided.0) {
            let group = self.groups.get_mut(&name).expect("a group outlives its unwritten records");
            let (mut left, mut set) = (Vec::new(), BTreeSet::new());
            group.unwritten -= pending.len();
            for one in pending.into_iter().rev() {
                match outcomes.commits(one.producer, one.at) {
                    _ if set.contains(&one.partition) => {}
                    Some(true) => {
                        set.insert(one.partition);
                        group.set_offset(one.partition, Some(one.committed), &mut self.offset_bytes);
                    }
                    Some(false) => {}
                    None => left.push(one),
                }
            }
            group.unwritten += left.len();
            if !left.is_empty() {
                left.reverse();
                self.out.writes.undecided.0.insert(name, left);
            } else if group.is_vacant() {
                self.settle(&name, now);
            }
        }
    }

    /// The partitions whose offsets a transaction may yet change. Whoever takes one over must wait.
    pub fn unstable(&self, group: &str, image: &Image) -> BTreeMap<String, BTreeSet<u32>> {
        let (writes, mut unstable) = (&self.out.writes, BTreeMap::<_, BTreeSet<_>>::new());
        if self.groups.get(group).is_some_and(|group| group.unwritten > 0) {
            for id in writes.undecided.of(group).chain(writes.coming_within_transactions(group)) {
                let Some(topic) = image.topic(id.topic) else { continue };
                unstable.entry(topic.name.to_string()).or_default().insert(id.index);
            }
        }
        unstable
    }
}
