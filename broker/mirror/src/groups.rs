//! Which of the source's committed offsets to send to the groups' coordinators here, and what becomes of them.

use std::collections::{BTreeMap, BTreeSet};

use raftline_metadata::{Image, Topic};
use raftline_proto::PartitionId;
use raftline_proto::internal::group_copied::Fate;
use raftline_proto::internal::{GroupCopy, OffsetCopy};

use crate::names::naming;
use crate::source::{SourceGroup, SourceOffset};
use crate::survey::Survey;

/// The source's offsets that a mirror's coordinator has last sent. One that takes over starts without them, and so
/// replaces no offset that a group has committed here until it sees the group commit at the source.
#[derive(Debug, Default)]
pub struct Sent(BTreeMap<String, BTreeMap<PartitionId, i64>>);

/// The groups that would not go on here where they are at the source.
#[derive(Debug, Default)]
pub struct OutOfStep {
    in_use: BTreeSet<String>,
    kept_own: BTreeSet<String>,
    ahead: BTreeSet<String>,
}

impl Sent {
    /// The offsets of a group that are in `wanted` topics. None goes beyond what is committed here, so a consumer that
    /// moves early repeats records, and misses none.
    pub fn to_copy(
        &self,
        group: &SourceGroup,
        image: &Image,
        wanted: impl Fn(&Topic) -> bool,
        survey: &Survey,
    ) -> Option<GroupCopy> {
        let sent = self.0.get(&group.name);
        let copy = |SourceOffset { topic, partition, offset, metadata }: &SourceOffset| {
            let topic = image.topic_named(topic).filter(|topic| wanted(topic))?;
            let id = PartitionId::new(topic.id, *partition);
            let (state, source_offset) = (survey.get(id)?, (*offset)?);
            Some(OffsetCopy {
                topic_id: topic.id.to_bytes(),
                partition: *partition,
                serial: state.serial,
                offset: source_offset.min(state.high_watermark as i64),
                source_offset,
                metadata: metadata.clone(),
                is_news: sent.and_then(|sent| sent.get(&id)).is_some_and(|last| *last != source_offset),
            })
        };
        let offsets: Vec<_> = group.offsets.iter().filter_map(copy).collect();
        (!offsets.is_empty()).then(|| GroupCopy { group: group.name.clone(), offsets, dry_run: false })
    }

    /// The group's coordinator has answered.
    pub fn on_copied(&mut self, copy: GroupCopy) {
        if copy.dry_run {
            return;
        }
        let sent = copy.offsets.iter().filter_map(|one| {
            Some((PartitionId::from_wire(&one.topic_id, one.partition).ok()?, one.source_offset))
        });
        self.0.entry(copy.group).or_default().extend(sent);
    }

    /// Forgets all groups but these, which are in order of name, and the topics that are no longer copied.
    pub fn keep(&mut self, groups: &[SourceGroup], image: &Image) {
        self.0.retain(|name, sent| {
            sent.retain(|id, _| image.topic(id.topic).is_some_and(|topic| topic.as_copy().is_some()));
            !sent.is_empty() && groups.binary_search_by(|group| group.name.cmp(name)).is_ok()
        });
    }

    pub fn group_count(&self) -> usize {
        self.0.len()
    }
}

impl OutOfStep {
    pub fn add(&mut self, copy: &GroupCopy, fates: impl Iterator<Item = Fate>) {
        for (one, fate) in copy.offsets.iter().zip(fates) {
            let groups = match fate {
                Fate::InUse => &mut self.in_use,
                Fate::KeptOwn => &mut self.kept_own,
                // A promotion would copy the records first.
                Fate::Stored if one.offset < one.source_offset && !copy.dry_run => &mut self.ahead,
                Fate::Stored => continue,
            };
            groups.insert(copy.group.clone());
        }
    }

    pub fn count(&self) -> usize {
        BTreeSet::from_iter([&self.in_use, &self.kept_own, &self.ahead].into_iter().flatten()).len()
    }

    pub fn notes(&self) -> Vec<String> {
        let own = "these groups keep the offsets that they have committed here, unless `raftline group delete GROUP \
                   --topic TOPIC` drops those before the promotion";
        let all = [
            ("these groups have members here, and keep their offsets", &self.in_use),
            (own, &self.kept_own),
            ("these groups are ahead of the copy, and would repeat records here", &self.ahead),
        ];
        all.into_iter().filter_map(|(what, names)| naming(what, names.iter().map(String::as_str))).collect()
    }
}
