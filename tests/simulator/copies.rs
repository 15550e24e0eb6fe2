//! What the source has served and what promotions have promised, and the checks that each copy holds just that.

use std::collections::BTreeMap;
use std::slice;

use raftline_coordinator::group::Coordinator;
use raftline_metadata::Topic;
use raftline_metadata::mirror::Phase;
use raftline_mirror::promotion::Ends;
use raftline_proto::batch::Batch;
use raftline_proto::{Offset, PartitionId, TopicId};
use raftline_storage::Aborted;

use crate::audit::latest;
use crate::commits::Loaded;
use crate::ledger::{Content, contents};
use crate::mirror::MIRROR;
use crate::source::{GROUP, decisions};
use crate::world::World;

#[derive(Default)]
pub struct Copies {
    /// The name at the source, and the highest start that it has told.
    served: BTreeMap<PartitionId, (String, Offset)>,
    /// By the serial of a sealed topic: the source's ends, unless it may have been promoted by force.
    promised: BTreeMap<(TopicId, u64), Option<Ends>>,
    /// By the same: each of the group's offsets at the source, by partition, when it was read for that topic.
    last_offsets: BTreeMap<(TopicId, u64), Vec<Vec<i64>>>,
}

impl Copies {
    pub fn on_served(&mut self, id: PartitionId, name: &str, start: Offset) {
        let (_, highest) = self.served.entry(id).or_insert_with(|| (name.into(), start));
        *highest = start.max(*highest);
    }

    pub fn on_last_offsets(&mut self, id: TopicId, serial: u64, offsets: &[i64]) {
        self.last_offsets.entry((id, serial)).or_default().push(offsets.into());
    }

    pub fn on_opening(&mut self, topic: &Topic, ends: Option<Ends>) {
        let key = (topic.id, topic.as_copy().unwrap().serial);
        self.promised
            .entry(key)
            .and_modify(|old| _ = old.take_if(|old| ends.as_ref() != Some(old)))
            .or_insert(ends);
    }

    fn promise(&self, topic: &Topic) -> Option<&Ends> {
        self.promised[&(topic.id, topic.mirrored.as_ref()?.serial - 1)].as_ref()
    }
}

impl World {
    /// Below this offset a partition's records are the source's.
    pub fn own_start(&self, id: PartitionId) -> Offset {
        // A broker that is behind may still serve a topic that has been purged.
        let mut images =
            [&self.quorum.image].into_iter().chain(self.quorum.log.iter().rev().map(|(image, _)| &**image));
        let topic = images.find_map(|image| image.stored_topic(id.topic));
        let state = topic.and_then(|topic| topic.mirrored.as_ref()?.handover(id.index));
        let state = state.or_else(|| topic?.import(id.index));
        let unpromoted = if self.copies.served.contains_key(&id) { Offset(u64::MAX) } else { Offset(0) };
        state.map_or(unpromoted, |handover| handover.own_start())
    }

    /// A faithful source never makes a copy stop, except to be replaced at once.
    pub fn check_no_copy_has_failed(&self) {
        for (topic, state) in self.quorum.image.mirrored_by(MIRROR) {
            let is_excused = self.plan.source_betrays
                || !self.can_be_drained(topic)
                || self
                    .copies
                    .served
                    .iter()
                    .any(|(id, (name, _))| id.topic != topic.id && **name == *topic.name);
            assert!(
                is_excused || !matches!(state.phase, Phase::Failed(_)) || self.was_replaced(topic),
                "the copy of {} is {state:?}",
                topic.name
            );
        }
    }

    /// Whether a failed copy has had a successor. It may have been restored since.
    fn was_replaced(&self, topic: &Topic) -> bool {
        self.quorum.log.iter().any(|(image, _)| {
            let state = image.stored_topic(topic.id).and_then(Topic::as_copy);
            state.is_some_and(|state| matches!(state.phase, Phase::Failed(_)))
                && image.topic_named(&topic.name).is_some_and(|other| other.id != topic.id)
        })
    }

    /// Each record that a reader gets is one that the source has had at that offset.
    pub fn check_copied(&self, id: PartitionId, batches: &[Batch]) {
        for (offset, content) in contents(batches).filter(|_| self.copies.served.contains_key(&id)) {
            let has_it = |history: &Vec<Batch>| {
                let at = history.partition_point(|batch| batch.header().end_offset() <= offset);
                contents(history.get(at..=at).unwrap_or_default()).any(|one| one == (offset, content))
            };
            assert!(self.histories(id).iter().any(has_it), "offset {offset} of {id} is not the source's");
        }
    }

    /// `batches` are all that a replica of a promoted topic holds below its own start.
    pub fn audit_copy(
        &self,
        topic: &Topic,
        id: PartitionId,
        start: Offset,
        batches: &[Batch],
        aborted: &Aborted,
    ) {
        let Some(handover) = topic.mirrored.as_ref().and_then(|state| state.handover(id.index)) else {
            return;
        };
        let (promised, end) = (self.copies.promise(topic).and_then(|ends| ends.get(&id)), handover.end);
        assert!(
            promised.is_none_or(|promised| *promised == end),
            "{id} was promoted at {end}, not at {promised:?}"
        );
        let Some((name, source_start)) = self.copies.served.get(&id).filter(|_| end > Offset(0)) else {
            return assert_eq!(end, Offset(0), "{id} has records of its own before its promotion");
        };
        self.check_copied(id, batches);
        let deleted = self.ledger.deleted_until(id);
        assert!(
            start <= deleted.max(*source_start),
            "{id} starts at {start}, and its source at {source_start}"
        );
        let range = start.max(*source_start)..end;
        let records = |batches: &[Batch],
                       counts: &dyn Fn(&Batch) -> bool|
         -> Vec<((Offset, Content), bool)> {
            let all =
                batches.iter().flat_map(|it| contents(slice::from_ref(it)).map(move |one| (one, counts(it))));
            all.filter(|((offset, _), _)| range.contains(offset)).collect()
        };
        let held = records(batches, &|batch| aborted.of(batch.header()).is_none());
        let is_copy_of = |history: &Vec<Batch>| {
            let decided = decisions(history);
            let written = records(history, &|batch| {
                let header = batch.header();
                !header.transactional
                    || decided.get(&header.base_offset).is_some_and(|(at, commits)| *commits && *at < end)
            });
            let values =
                |all: &[((Offset, Content), bool)]| latest(all.iter().filter(|it| it.1).map(|it| it.0));
            let is_kept = |batch: &Batch| history.iter().any(|it| it.checksum() == batch.checksum());
            // A copy whose source was replaced at once may never have got that source's settings.
            match topic.settings.compacts || self.source.topics[&**name].compacts {
                false => {
                    held == written
                        && batches
                            .iter()
                            .filter(|it| {
                                it.header().record_count > 0 && range.contains(&it.header().base_offset)
                            })
                            .all(is_kept)
                }
                // A record that has been superseded may be taken for aborted, and one that a truncation took may stay.
                true => {
                    let is_sound =
                        |one: &((Offset, Content), bool)| !one.1 || !written.contains(&(one.0, false));
                    held.iter().all(is_sound) && (promised.is_none() || values(&held) == values(&written))
                }
            }
        };
        assert!(
            self.histories(id).iter().any(is_copy_of),
            "{id} is not a copy of its source in {range:?}: it has {:?}, and {:?}",
            Vec::from_iter(held.iter().map(|((offset, _), counts)| (offset.0, counts))),
            topic.settings.overrides()
        );
    }

    /// The group goes on where it was at the source, after a planned promotion. Else it skips nothing.
    pub fn audit_moved_group(&self, coordinator: &Coordinator) {
        let found = Loaded::from(coordinator, GROUP, &self.quorum.image);
        for (topic, state) in self.quorum.image.mirrored_by(MIRROR) {
            for (id, _) in topic.partitions_with_ids() {
                let (position, end) =
                    (found.position(id).unwrap(), state.handover(id.index).unwrap().end.0 as i64);
                assert!(
                    position <= end,
                    "group {GROUP} is at {position} in {id}, which was promoted at {end}"
                );
                let Some(_) = self.copies.promise(topic).and_then(|ends| ends.get(&id)) else { continue };
                let mut read = self.copies.last_offsets[&(topic.id, state.serial - 1)].iter();
                assert!(
                    read.any(|it| it[id.index as usize].min(end) == position),
                    "group {GROUP} is at {position} in {id}"
                );
            }
        }
    }

    fn histories(&self, id: PartitionId) -> &[Vec<Batch>] {
        let log =
            self.copies.served.get(&id).map(|(name, _)| &self.source.topics[&**name].logs[id.index as usize]);
        log.map_or(&[], |log| &log.histories)
    }
}
