//! The checks that no two members of the mixed group read one partition, and that none goes unread.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use raftline_coordinator::group::{GroupType, MemberRef, Partitions};
use raftline_metadata::Image;
use raftline_proto::consumer_protocol::{Assignment, Subscription, TopicPartitions};
use raftline_proto::{Error, PartitionId, TopicId};

use crate::broker::Incarnation;
use crate::consumers::{Consumer, GROUP, Style};
use crate::coordinator::Answer;
use crate::members::Caller;
use crate::world::{Host, World};

/// Classic members know topics by name. Here a name always means its first topic, so that what they
/// have of a later one is never mistaken for what another member has.
#[derive(Default)]
pub struct Names(BTreeMap<String, TopicId>);

impl Names {
    pub fn learn(&mut self, image: &Image) {
        for topic in image.topics() {
            if !self.0.contains_key(&*topic.name) && !self.0.values().any(|id| *id == topic.id) {
                self.0.insert(topic.name.to_string(), topic.id);
            }
        }
    }

    /// What a classic member has under a name belongs to the topic that has the name now. So it has nothing of the first
    /// topic of that name, if that was deleted or has come back under another.
    pub fn is_known_to_classic(&self, id: TopicId, image: &Image) -> bool {
        image.topic(id).is_some_and(|topic| self.0.get(&*topic.name) == Some(&id))
    }

    /// Those that stand for partitions of a later topic with the same name.
    fn reused(&self, partitions: &Partitions, image: &Image) -> Partitions {
        let reused =
            self.0.iter().filter(|(name, first)| image.topic_named(name).is_some_and(|it| it.id != **first));
        reused.flat_map(|(_, first)| partitions.iter().filter(|id| id.topic == *first)).copied().collect()
    }

    pub fn encode<'a>(
        &self,
        partitions: impl Iterator<Item = &'a PartitionId> + Clone,
    ) -> Vec<TopicPartitions> {
        let of_topic = |(name, topic): (&String, &TopicId)| TopicPartitions {
            topic: name.clone(),
            partitions: partitions.clone().filter(|id| id.topic == *topic).map(|id| id.index).collect(),
        };
        self.0.iter().map(of_topic).collect()
    }

    pub fn decode(&self, assignment: &[u8]) -> Partitions {
        self.ids(Assignment::decode(assignment).unwrap().partitions)
    }

    fn ids(&self, topics: Vec<TopicPartitions>) -> Partitions {
        let known = topics.into_iter().filter_map(|one| Some((*self.0.get(&one.topic)?, one.partitions)));
        known
            .flat_map(|(topic, indexes)| indexes.into_iter().map(move |index| PartitionId::new(topic, index)))
            .collect()
    }

    /// What a classic leader does: it deals the partitions out in turn, and holds back those that move.
    pub fn assign(&self, members: &[(MemberRef, Bytes)], image: &Image) -> BTreeMap<String, Bytes> {
        let members = members.iter().map(|(who, metadata)| {
            let Subscription { topics, owned, .. } = Subscription::decode(metadata).unwrap();
            (&who.id, topics, self.ids(owned))
        });
        let members: Vec<_> = members.collect();
        let mut shares = BTreeMap::<_, Partitions>::new();
        for (name, &first) in &self.0 {
            let subscribers = members.iter().filter(|(_, topics, _)| topics.contains(name));
            let count = image.topic_named(name).map_or(0, |topic| topic.partitions.len() as u32);
            for (index, (taker, ..)) in (0..count).zip(subscribers.cycle()) {
                let id = PartitionId::new(first, index);
                if members.iter().all(|(other, _, owned)| other == taker || !owned.contains(&id)) {
                    shares.entry(*taker).or_default().insert(id);
                }
            }
        }
        let encode = |share: Partitions| {
            Assignment { partitions: self.encode(share.iter()), user_data: None }.encode()
        };
        shares.into_iter().map(|(id, share)| (id.clone(), encode(share))).collect()
    }
}

/// What keeps a coordinator from knowing what a classic member has, once it takes an assignment.
#[derive(Clone, Default)]
pub struct Doubts {
    /// The assignment is a deposed coordinator's.
    pub is_stale: bool,
    /// It was given these by a reused name. If their first topic is restored, it reads that one, whoever else has it.
    pub misnamed: Partitions,
}

impl Consumer {
    /// The classic protocol lets a static member miss a rebalance, and a deposed coordinator repeat an
    /// assignment. A group that then changes its type cannot know what such a member has.
    fn is_accounted_for(&self, id: &PartitionId) -> bool {
        let Doubts { is_stale, misnamed } = &self.doubts;
        !is_stale && !misnamed.contains(id) && (self.style != Style::Eager || self.who.instance.is_none())
    }
}

impl World {
    pub fn answer_consumer(
        &mut self,
        incarnation: Incarnation,
        caller: Caller,
        answer: Result<Answer, Error>,
    ) {
        let told = match &answer {
            Ok(Answer::Heard(heard)) => heard.assignment.clone(),
            Ok(Answer::Synced(assignment)) => Some(self.names.decode(assignment)),
            _ => None,
        };
        let doubts = told.map_or_else(Doubts::default, |told| {
            let is_stale = self.check_exclusive(incarnation, caller.member, &told);
            let image = self.image_of(incarnation).unwrap_or_default();
            Doubts { is_stale, misnamed: self.names.reused(&told, &image) }
        });
        self.send(incarnation.host(), Host::Client, move |world| {
            world.on_consumer_answer(caller, answer, doubts)
        });
    }

    /// A coordinator that assigns may tell a member to have a partition only when every other has let go
    /// of it. One that it has removed may be frozen with it: the commits' check covers that.
    ///
    /// Returns whether the answer comes from a classic group's deposed coordinator.
    fn check_exclusive(&mut self, incarnation: Incarnation, taker: usize, told: &Partitions) -> bool {
        let Some(group) = self.describe_group(incarnation, GROUP) else { return false };
        let is_deposed = self.deposed_coordinators().contains(&incarnation);
        if is_deposed || group.summary.kind == GroupType::Classic {
            return is_deposed && group.summary.kind == GroupType::Classic;
        }
        let members: BTreeSet<_> = group.members.iter().map(|one| &one.member.id).collect();
        let image = &self.quorum.image;
        let is_read_by = |one: &Consumer, id: &PartitionId| {
            image.topic(id.topic).is_some()
                && (!one.is_classic() || self.names.is_known_to_classic(id.topic, image))
        };
        for (index, other) in self.consumers.iter().enumerate() {
            if index != taker && members.contains(&other.who.id) {
                let shared = told.iter().find(|id| {
                    other.held.contains_key(id)
                        && other.is_accounted_for(id)
                        && is_read_by(other, id)
                        && is_read_by(&self.consumers[taker], id)
                });
                if let Some(name) = shared.map(|&id| image.partition_name(id)) {
                    panic!("{name} is given to consumer {taker}, and consumer {index} has not let go of it");
                }
            }
        }
        false
    }

    /// Says what the mixed group has yet to do.
    pub fn audit_consumers(&self) -> Result<(), String> {
        if let Some(index) = self.consumers.iter().position(|one| !one.is_at_work()) {
            return Err(format!("consumer {index} has not committed"));
        }
        // The leader of a classic group does not look out for new partitions here.
        if self.consumers.iter().all(Consumer::is_classic) {
            return Ok(());
        }
        for topic in self.quorum.image.topics() {
            let readers = self.consumers.iter().filter(|one| one.topics.contains(&&*topic.name));
            for (id, _) in topic.partitions_with_ids().filter(|_| readers.clone().next().is_some()) {
                let by_name =
                    PartitionId::new(*self.names.0.get(&*topic.name).unwrap_or(&id.topic), id.index);
                let holds =
                    |one: &&Consumer| one.held.contains_key(if one.is_classic() { &by_name } else { &id });
                let count = readers.clone().filter(holds).count();
                if count != 1 {
                    return Err(format!("{count} consumers read {}/{}", topic.name, id.index));
                }
            }
        }
        Ok(())
    }
}
