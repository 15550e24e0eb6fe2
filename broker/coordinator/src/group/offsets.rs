//! Committing, fetching and deleting offsets.
//!
//! Requests name topics, and offsets are kept by topic id. So those of a deleted topic vanish with
//! its name, never apply to its successor, and are back if it is restored.

use std::collections::{BTreeMap, BTreeSet};

use raftline_metadata::Image;
use raftline_proto::consumer_protocol::{PROTOCOL_TYPE, Subscription};
use raftline_proto::{Error, ErrorCode, LeaderEpoch, Now, PartitionId, TopicId};

use super::limits::{self, MAX_OFFSET_BYTES, MAX_OFFSET_METADATA_BYTES};
use super::record::{Committed, Record, offset_size};
use super::state::{Group, Phase};
use super::{Coordinator, GroupType, MemberRef, Outbox, Ticket, Within, live};

/// One for each item of a request, in order.
pub type PartitionResults = Vec<Result<(), Error>>;

#[derive(Clone, Debug, Default)]
pub struct Commit {
    pub group: String,
    pub member: MemberRef,
    /// Absent in a commit from outside the group, which only a group with no members takes. The
    /// others answer `GroupNotEmpty`, which Kafka calls `UNKNOWN_MEMBER_ID` here.
    pub generation: Option<i32>,
    pub offsets: Vec<OffsetCommit>,
    pub within: Option<Within>,
}

#[derive(Clone, Debug, Default)]
pub struct OffsetCommit {
    pub topic: String,
    /// The topic that the client means by that name, if it knows.
    pub topic_id: Option<TopicId>,
    pub partition: u32,
    /// Some Kafka clients commit a negative offset, and expect to read it back.
    pub offset: i64,
    pub leader_epoch: Option<LeaderEpoch>,
    pub metadata: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicOffsets {
    pub id: TopicId,
    pub partitions: BTreeMap<u32, Committed>,
}

/// Each of these partitions in each of these topics.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Withheld {
    pub topics: BTreeSet<String>,
    pub partitions: BTreeSet<u32>,
}

impl Withheld {
    pub fn contains(&self, topic: &str, partition: u32) -> bool {
        self.partitions.contains(&partition) && self.topics.contains(topic)
    }
}

impl Coordinator {
    /// Says which offsets are accepted. [`Effect::Done`](super::Effect::Done) follows when those are committed.
    pub fn commit(
        &mut self,
        commit: &Commit,
        ticket: Ticket,
        image: &Image,
        now: Now,
    ) -> Result<PartitionResults, Error> {
        self.out.writes.check_open()?;
        if commit.generation.is_none() {
            self.create(&commit.group)?;
        }
        let group = live(&mut self.groups, &commit.group, ErrorCode::IllegalGeneration)?;
        group.require_consuming()?;
        group.check_committer(commit, image, &mut self.out, now)?;

        let mut room = MAX_OFFSET_BYTES.saturating_sub(self.offset_bytes + self.out.writes.bytes());
        let mut accepted = BTreeMap::new();
        let mut accept = |one: &OffsetCommit| {
            let id = locate(image, &one.topic, one.topic_id, one.partition)?;
            let committed = one.to_committed(now)?;
            let before = group.offsets.get(&id).map_or(0, |old| offset_size(&group.name, old));
            let growth = offset_size(&group.name, &committed).saturating_sub(before);
            room = room.checked_sub(growth).ok_or_else(limits::too_many_offsets)?;
            accepted.insert(id, committed);
            Ok(())
        };
        let verdicts = commit.offsets.iter().map(&mut accept).collect();
        let count = accepted.len();
        let records = accepted.into_iter().map(|(id, committed)| Record::Offset(id, Some(committed)));
        group.write_and_answer(records, ticket, &mut self.out);
        commit.within.into_iter().for_each(|within| self.out.writes.enclose(count, within, ticket));
        if group.is_vacant() {
            self.groups.remove(commit.group.as_str());
        }
        Ok(verdicts)
    }

    /// Once [`Effect::Done`](super::Effect::Done) follows, [`offsets`](Self::offsets) has every commit
    /// that was accepted before this call. The proof is a write, which a deposed coordinator cannot
    /// get committed: it deletes an offset that never exists.
    pub fn confirm(&mut self, name: &str, ticket: Ticket) -> Result<(), Error> {
        self.out.writes.check_open()?;
        self.create(name)?;
        let nothing = Record::Offset(PartitionId::new(TopicId::from_u128(0), u32::MAX), None);
        let group = live(&mut self.groups, name, ErrorCode::UnknownGroup)?;
        group.write_and_answer([nothing], ticket, &mut self.out);
        Ok(())
    }

    /// The committed offsets in these topics, or in all, by topic name.
    pub fn offsets(
        &self,
        group: &str,
        topics: Option<&[String]>,
        image: &Image,
    ) -> BTreeMap<String, TopicOffsets> {
        let group = self.groups.get(group).filter(|group| group.kind != GroupType::Share);
        let Some(group) = group else { return BTreeMap::new() };
        let topics: BTreeSet<TopicId> = match topics {
            Some(names) => names.iter().filter_map(|name| Some(image.topic_named(name)?.id)).collect(),
            None => group.offsets.keys().map(|id| id.topic).collect(),
        };
        let of_topic = |id: TopicId| {
            let found = group.offsets.range(PartitionId::new(id, 0)..=PartitionId::new(id, u32::MAX));
            let partitions: BTreeMap<_, _> =
                found.map(|(id, committed)| (id.index, committed.clone())).collect();
            let name = image.topic(id).filter(|_| !partitions.is_empty())?.name.to_string();
            Some((name, TopicOffsets { id, partitions }))
        };
        topics.into_iter().filter_map(of_topic).collect()
    }

    /// The partitions of soft-deleted topics in which the group has offsets. [`offsets`](Self::offsets) leaves them out.
    pub fn restorable_offsets(&self, group: &str, image: &Image) -> BTreeSet<PartitionId> {
        let offsets =
            self.groups.get(group).filter(|_| image.restorable().len() > 0).map(|group| &group.offsets);
        offsets
            .into_iter()
            .flat_map(|offsets| offsets.keys())
            .filter(|id| image.is_restorable(id.topic))
            .copied()
            .collect()
    }

    /// Of those `topics` that do not exist, the partitions in which a restore may give the group an offset, under any
    /// name. It may have done so already, in metadata that is newer than `image`. A consumer that was told that there
    /// is no offset would reset its position, so it must ask again.
    pub fn withheld(&self, group: &str, topics: &[String], image: &Image) -> Withheld {
        let topics: BTreeSet<_> =
            topics.iter().filter(|name| image.topic_named(name).is_none()).cloned().collect();
        if topics.is_empty() {
            return Withheld::default();
        }
        Withheld {
            topics,
            partitions: self.restorable_offsets(group, image).iter().map(|id| id.index).collect(),
        }
    }

    /// Says which offsets may go. [`Effect::Done`](super::Effect::Done) follows when they are gone.
    pub fn delete_offsets(
        &mut self,
        name: &str,
        partitions: &[(String, u32)],
        ticket: Ticket,
        image: &Image,
    ) -> Result<PartitionResults, Error> {
        self.out.writes.check_open()?;
        let group = live(&mut self.groups, name, ErrorCode::UnknownGroup)?;
        group.require_consuming()?;
        let subscribed = group.subscribed_topics().ok_or_else(|| group.not_empty("delete offsets of"))?;
        let mut doomed = BTreeSet::new();
        let mut judge = |(topic, partition): &(String, u32)| {
            let id = locate(image, topic, None, *partition)?;
            if subscribed.contains(topic) {
                let message = format!("a member of the group subscribes to topic {topic:?}");
                return Err(Error::new(ErrorCode::GroupSubscribed, message));
            }
            doomed.insert(id);
            Ok(())
        };
        let verdicts = partitions.iter().map(&mut judge).collect();
        let held = group.partitions_ever_written(&self.out.writes);
        group.write_and_answer(
            doomed.intersection(&held).map(|&id| Record::Offset(id, None)),
            ticket,
            &mut self.out,
        );
        Ok(verdicts)
    }
}

impl OffsetCommit {
    pub(super) fn to_committed(&self, now: Now) -> Result<Committed, Error> {
        let (size, limit) = (self.metadata.len(), MAX_OFFSET_METADATA_BYTES);
        if size > limit {
            let message = format!("an offset's metadata may have {limit} bytes, and this has {size}");
            return Err(Error::new(ErrorCode::OffsetMetadataTooLarge, message));
        }
        let Self { offset, leader_epoch, .. } = *self;
        Ok(Committed {
            offset,
            leader_epoch,
            metadata: self.metadata.clone(),
            unix_ms: now.unix_ms,
            is_copy: false,
        })
    }
}

fn locate(image: &Image, name: &str, meant: Option<TopicId>, index: u32) -> Result<PartitionId, Error> {
    let topic = match (image.topic_named(name), meant) {
        (Some(topic), _) if meant.is_none_or(|id| id == topic.id) => topic,
        (_, Some(id)) if image.was_deleted(id) => {
            return Err(Error::new(ErrorCode::UnknownTopic, format!("topic {name:?} was deleted")));
        }
        // The client's metadata may be newer than this broker's.
        (_, Some(id)) if image.topic(id).is_none() => {
            return Err(Error::new(
                ErrorCode::Unavailable,
                format!("the coordinator has not heard of topic id {id}"),
            ));
        }
        _ => return Err(Error::unknown_topic(name)),
    };
    if topic.partition(index).is_none() {
        return Err(Error::new(
            ErrorCode::UnknownPartition,
            format!("topic {name:?} has no partition {index}"),
        ));
    }
    Ok(PartitionId::new(topic.id, index))
}

impl Group {
    /// Checks a committer's member id, and its generation or epoch, in a group of either type.
    pub(super) fn check_committer(
        &mut self,
        commit: &Commit,
        image: &Image,
        out: &mut Outbox,
        now: Now,
    ) -> Result<(), Error> {
        let phase = self.phase;
        match commit.generation {
            None if phase == Phase::Empty => return Ok(()),
            // Before KIP-447 a producer did not say for which member it commits.
            None if commit.within.is_some() && commit.member == MemberRef::default() => return Ok(()),
            None if commit.member == MemberRef::default() => return Err(self.not_empty("set the offsets of")),
            epoch if phase == Phase::ServerSide => {
                let partitions = commit
                    .offsets
                    .iter()
                    .filter_map(|one| locate(image, &one.topic, one.topic_id, one.partition).ok());
                return self.check_committing_consumer(
                    &commit.member,
                    epoch.unwrap_or(-1),
                    partitions,
                    out,
                    now,
                );
            }
            _ => {}
        }
        let member = self.identify_in(&commit.member, commit.generation.unwrap_or(-1))?;
        // Members keep their partitions while others join, and commit before they revoke them. Once the generation
        // has risen, a member does not know its partitions until it has synced. A transactional producer is let
        // through: it would treat the refusal as fatal, and its pending offsets hold the next owner up anyway.
        if commit.within.is_none() && (member.is_new || matches!(phase, Phase::Completing { .. })) {
            return Err(self.rebalancing());
        }
        member.renew_session(now);
        Ok(())
    }

    /// `None` if that cannot be told from the members' metadata, and for a share group.
    pub(super) fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        if self.kind == GroupType::Share || (!self.members.is_empty() && self.protocol_type != PROTOCOL_TYPE)
        {
            return None;
        }
        let mut topics: BTreeSet<_> = self.consumers.subscribed_topics().collect();
        for protocol in self.members.values().flat_map(|member| &member.profile.protocols) {
            topics.extend(Subscription::decode_topics(&protocol.metadata).ok()?);
        }
        Some(topics)
    }
}
