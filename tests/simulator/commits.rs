//! What the members of groups were told, and the checks that it never contradicts itself.

use std::collections::BTreeMap;

use raftline_coordinator::group::TopicOffsets;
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
    pub fn check_found(&self, group: &str, found: &BTreeMap<String, TopicOffsets>, call: u64, image: &Image) {
        for ((_, id), marks) in self.marks.iter().filter(|((of, _), _)| of == group) {
            assert!(
                image.was_deleted(id.topic) || offset_in(found, *id) >= known_before(marks, call),
                "a commit of group {group} in {id} is lost"
            );
        }
    }
}

fn known_before(marks: &[(u64, i64)], call: u64) -> Option<i64> {
    marks.iter().rfind(|(latest, _)| *latest < call).map(|(_, offset)| *offset)
}

pub fn offset_in(offsets: &BTreeMap<String, TopicOffsets>, id: PartitionId) -> Option<i64> {
    Some(offsets.values().find(|topic| topic.id == id.topic)?.partitions.get(&id.index)?.offset)
}
