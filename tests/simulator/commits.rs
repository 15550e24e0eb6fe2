//! What the members of groups were told, and the checks that it never contradicts itself.

use std::collections::{BTreeMap, BTreeSet};

use raftline_coordinator::group::{Coordinator, TopicOffsets};
use raftline_metadata::Image;
use raftline_proto::PartitionId;

#[derive(Default)]
pub struct Commits {
    /// The highest offset known to be committed, after each call that was the latest when it rose.
    marks: BTreeMap<(String, PartitionId), Vec<(u64, i64)>>,
    owners: BTreeMap<(String, i32, PartitionId), usize>,
    last_call: u64,
}

impl Commits {
    pub fn next_call(&mut self) -> u64 {
        self.last_call += 1;
        self.last_call
    }

    /// A commit may not be below any that was known before its `call` was made.
    pub fn on_committed(&mut self, group: &str, id: PartitionId, offset: i64, call: u64) {
        let marks = self.marks.entry((group.into(), id)).or_default();
        if let Some(known) = known_before(marks, call) {
            assert!(
                offset >= known,
                "the commit of group {group} in {id} went back from {known} to {offset}"
            );
        }
        if marks.last().is_none_or(|(_, highest)| offset > *highest) {
            marks.push((self.last_call, offset));
        }
    }

    pub fn on_assigned(&mut self, group: &str, generation: i32, id: PartitionId, member: usize) {
        let owner = *self.owners.entry((group.into(), generation, id)).or_insert(member);
        assert_eq!(owner, member, "{id} has two owners in generation {generation} of group {group}");
    }

    /// What a `call` finds may not lack a commit that was known before it was made.
    pub fn check_found(&self, group: &str, found: &Loaded, call: u64, image: &Image) {
        for ((_, id), marks) in self.marks.iter().filter(|((of, _), _)| of == group) {
            assert!(
                image.was_purged(id.topic)
                    || found.withheld.contains(id)
                    || found.offset(*id) >= known_before(marks, call),
                "a commit of group {group} in {id} is lost"
            );
        }
    }
}

fn known_before(marks: &[(u64, i64)], call: u64) -> Option<i64> {
    marks.iter().rfind(|(latest, _)| *latest < call).map(|(_, offset)| *offset)
}

/// A group's offsets, as its coordinator gives them.
#[derive(Clone)]
pub struct Loaded {
    offsets: BTreeMap<String, TopicOffsets>,
    /// Of topics that the coordinator knows as deleted. A member must ask for them again.
    withheld: BTreeSet<PartitionId>,
}

impl Loaded {
    pub fn from(coordinator: &Coordinator, group: &str, image: &Image) -> Loaded {
        Loaded {
            offsets: coordinator.offsets(group, None, image),
            withheld: coordinator.restorable_offsets(group, image),
        }
    }

    /// Where a member starts, if it may.
    pub fn position(&self, id: PartitionId) -> Option<i64> {
        (!self.withheld.contains(&id)).then(|| self.offset(id).unwrap_or(0))
    }

    fn offset(&self, id: PartitionId) -> Option<i64> {
        Some(self.offsets.values().find(|topic| topic.id == id.topic)?.partitions.get(&id.index)?.offset)
    }
}
