//! The one call with which a worker joins, stays and leaves, and what is reported about workers.

use std::collections::BTreeSet;
use std::time::Duration;

use prost::Message;
use raftline_metadata::{Feature, Image, QueueStart};
use raftline_proto::consumer_protocol::{Assignment, Subscription};
use raftline_proto::internal::StoredWorker;
use raftline_proto::{Error, ErrorCode, Now, PartitionId, TopicId};

use super::sharing;
use crate::group::limits::{self, MAX_MEMBER_ID_BYTES, MAX_NAME_BYTES};
use crate::group::member::{Partitions, unknown_member};
use crate::group::record::Record;
use crate::group::state::sharing::Worker;
use crate::group::state::{Group, Phase};
use crate::group::{
    ConsumerAnswer, ConsumerDescription, Coordinator, Description, GroupState, GroupType, MemberDescription,
    MemberRef, Outbox, Summary, Ticket,
};
use crate::queue::Progress;

/// Kafka's default.
const INTERVAL: Duration = Duration::from_secs(5);
/// While one of a worker's topics does not exist.
const SHORT_INTERVAL: Duration = Duration::from_millis(500);
/// Kafka's tools expect the name of its only assignor.
const ASSIGNOR: &str = "simple";

/// What is absent has not changed since the worker's last heartbeat.
#[derive(Clone, Debug, Default)]
pub struct ShareBeat {
    pub group: String,
    /// A worker makes its id up.
    pub member: String,
    /// The worker's epoch, or one of the constants below.
    pub epoch: i32,
    pub client_id: String,
    pub client_host: String,
    pub rack: Option<String>,
    pub topics: Option<Vec<String>>,
    /// The group begins at the start of a topic that is new to it, unless its settings say otherwise.
    pub prefers_start: bool,
}

impl ShareBeat {
    pub const JOIN: i32 = 0;
    pub const LEAVE: i32 = -1;
    /// The lowest epoch of a member. No heartbeat is refused for an epoch that is too low: a worker owns nothing.
    pub const STAY: i32 = 1;

    pub fn check_member_id(id: &str) -> Result<(), Error> {
        if (1..=MAX_MEMBER_ID_BYTES).contains(&id.len()) {
            return Ok(());
        }
        let message =
            format!("a worker's id must have 1 to {MAX_MEMBER_ID_BYTES} bytes, and this has {}", id.len());
        Err(Error::new(ErrorCode::InvalidRequest, message))
    }

    fn check(&self) -> Result<(), Error> {
        Self::check_member_id(&self.member)?;
        let fault = if self.rack.iter().chain([&self.client_id]).any(|label| label.len() > MAX_NAME_BYTES) {
            format!("a rack or client id may have {MAX_NAME_BYTES} bytes")
        } else if self.epoch < Self::LEAVE {
            format!("{} is not a member epoch", self.epoch)
        } else if self.epoch == Self::JOIN && self.topics.as_ref().is_none_or(Vec::is_empty) {
            "a worker that joins needs topics".into()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorCode::InvalidRequest, fault))
    }

    fn applied_to(&self, old: Option<&StoredWorker>) -> StoredWorker {
        let mut new = old.cloned().unwrap_or_default();
        if let Some(topics) = &self.topics {
            new.topics = BTreeSet::from_iter(topics).into_iter().cloned().collect();
            (new.client_id, new.client_host) = (self.client_id.clone(), self.client_host.clone());
        }
        StoredWorker { rack: self.rack.clone().or(new.rack), ..new }
    }
}

impl Coordinator {
    /// Give the answer once [`Effect::Done`](crate::group::Effect::Done) follows.
    pub fn share_heartbeat(
        &mut self,
        beat: &ShareBeat,
        ticket: Ticket,
        image: &Image,
        now: Now,
    ) -> Result<ConsumerAnswer, Error> {
        self.enrol(beat, ticket, image, now)?;
        let (settings, member_id) = (image.group_settings(&beat.group), beat.member.clone());
        let group = self.groups.get(beat.group.as_str());
        let Some(Worker { stored, layout, .. }) =
            group.and_then(|group| group.sharing.workers.get(&member_id))
        else {
            return Ok(ConsumerAnswer {
                member_id,
                epoch: beat.epoch,
                interval: Duration::ZERO,
                assignment: None,
            });
        };
        let layout = layout.as_deref().unwrap_or_default();
        let usual = if layout.len() < stored.topics.len() { SHORT_INTERVAL } else { INTERVAL };
        Ok(ConsumerAnswer {
            member_id,
            epoch: stored.epoch,
            interval: settings
                .share_heartbeat_interval
                .unwrap_or(usual.min(settings.share_session_timeout / 3)),
            assignment: (beat.epoch != stored.epoch || beat.topics.is_some())
                .then(|| partitions(layout).collect()),
        })
    }

    /// A heartbeat that needs no answer but [`Effect::Done`](crate::group::Effect::Done). One that changes nothing
    /// writes nothing, even if it joins.
    pub fn enrol(&mut self, beat: &ShareBeat, ticket: Ticket, image: &Image, now: Now) -> Result<(), Error> {
        image.require(Feature::Queues)?;
        beat.check()?;
        if beat.epoch == ShareBeat::JOIN
            && self.groups.get(beat.group.as_str()).is_none_or(|it| it.generation == 0)
        {
            self.out.writes.check_open()?;
            self.create_share_group(&beat.group, now)?;
        }
        let (group, out) = (sharing(&mut self.groups, &beat.group, ErrorCode::UnknownMember)?, &mut self.out);
        let (unwritten, room) = (group.unwritten, limits::MAX_OFFSET_BYTES.saturating_sub(self.offset_bytes));
        match (beat.epoch, group.sharing.workers.get(&beat.member)) {
            (ShareBeat::JOIN, _) => {}
            (_, None) => return Err(unknown_member(&group.name, &beat.member)),
            (epoch, Some(Worker { stored, .. })) if epoch > stored.epoch => {
                let message = format!("the worker's epoch is {}, and not {epoch}", stored.epoch);
                return Err(Error::new(ErrorCode::FencedMemberEpoch, message));
            }
            _ => {}
        }
        if beat.epoch == ShareBeat::LEAVE {
            group.remove_worker(&beat.member, "left", out, now);
        } else {
            self.offset_bytes += group.hear_worker(beat, room, image, out, now)?;
        }
        let has_changed = group.unwritten != unwritten;
        group.answer_after(unwritten, ticket, out);
        if has_changed {
            self.settle(&beat.group, now);
        }
        Ok(())
    }
}

impl Group {
    /// Returns what the partitions that are new to the group count against the limit on offsets.
    fn hear_worker(
        &mut self,
        beat: &ShareBeat,
        room: usize,
        image: &Image,
        out: &mut Outbox,
        now: Now,
    ) -> Result<usize, Error> {
        let (id, settings) = (&beat.member, image.group_settings(&self.name));
        let expires = Some(now.uptime + settings.share_session_timeout);
        self.sharing.workers.get_mut(id).into_iter().for_each(|worker| worker.expires = expires);
        let old = self.sharing.workers.get(id);
        let mut stored = beat.applied_to(old.map(|old| &old.stored));
        let topics = || stored.topics.iter().filter_map(|name| image.topic_named(name));
        let layout = Vec::from_iter(topics().map(|topic| (topic.id, topic.partitions.len() as u32)));
        if old.is_some_and(|old| old.stored == stored && old.layout.as_ref() == Some(&layout)) {
            return Ok(0);
        }
        out.writes.check_open()?;
        let others = self.sharing.workers.iter().filter(|(other, _)| *other != id);
        limits::check_member_count(&self.name, others.clone().count())?;
        let bytes = others.map(|(_, other)| other.stored.encoded_len()).sum::<usize>() + stored.encoded_len();
        limits::check_group_bytes(&self.name, "subscriptions", bytes)?;

        let mut added = Vec::new();
        for topic in topics() {
            // Records that are older than their partition's first fetch may still be newer than the subscription.
            let was_awaited = old
                .is_some_and(|old| old.stored.topics.iter().any(|name| **name == *topic.name))
                || self.sharing.in_topic(topic.id).any(|(_, queue)| queue.progress.head.token != 0);
            let begin_unix_ms = match settings.start {
                Some(QueueStart::Ago(age)) => Some(now.unix_ms.saturating_sub(age.as_millis() as i64).max(0)),
                Some(QueueStart::Earliest) => Some(0),
                None if beat.prefers_start => Some(0),
                Some(QueueStart::Latest) | None => was_awaited.then_some(0),
            };
            let ids = topic.partitions_with_ids().map(|(id, _)| id);
            added
                .extend(ids.filter(|id| !self.sharing.queues.contains_key(id)).map(|id| (id, begin_unix_ms)));
        }
        let growth = added.len() * self.queue_size();
        if growth > room {
            return Err(limits::too_many_offsets());
        }
        for (id, begin_unix_ms) in added {
            let mut progress = Progress::default();
            progress.begin_unix_ms = begin_unix_ms;
            self.put_queue(id, progress, out);
        }
        self.phase = Phase::Sharing;
        self.raise_share_epoch(out);
        stored.epoch = self.generation;
        self.write(Record::Worker(id.clone(), Some(Box::new(stored.clone()))), out);
        self.sharing.workers.insert(id.clone(), Worker { stored, layout: Some(layout), expires });
        Ok(growth)
    }

    fn remove_worker(&mut self, id: &str, why: &str, out: &mut Outbox, now: Now) {
        tracing::debug!("worker {id:?} of group {:?} {why}", self.name);
        self.sharing.workers.remove(id);
        self.write(Record::Worker(id.into(), None), out);
        if self.sharing.workers.is_empty() {
            (self.phase, self.empty_since_ms) = (Phase::Empty, now.unix_ms);
        }
        self.raise_share_epoch(out);
    }

    pub(in crate::group) fn expire_workers(&mut self, image: &Image, out: &mut Outbox, now: Now) {
        let (fresh, mut expired) =
            (now.uptime + image.group_settings(&self.name).share_session_timeout, Vec::new());
        for (id, worker) in &mut self.sharing.workers {
            if *worker.expires.get_or_insert(fresh) <= now.uptime {
                expired.push(id.clone());
            }
        }
        expired.iter().for_each(|id| self.remove_worker(id, "let its session expire", out, now));
    }

    pub(in crate::group) fn summarize_workers(&self) -> Summary {
        Summary {
            name: self.name.to_string(),
            kind: GroupType::Share,
            state: GroupState::Stable,
            protocol_type: self.protocol_type.clone(),
            members: self.sharing.workers.len(),
            classic_members: 0,
            reconciling_members: 0,
        }
    }

    /// No worker owns a partition, so the assignments in the classic encoding are empty.
    pub(in crate::group) fn describe_workers(&self) -> Description {
        let describe = |(id, Worker { stored, layout, .. }): (&String, &Worker)| {
            let assigned: Partitions = partitions(layout.as_deref().unwrap_or_default()).collect();
            MemberDescription {
                member: MemberRef { id: id.clone(), instance: None },
                client_id: stored.client_id.clone(),
                client_host: stored.client_host.clone(),
                metadata: Subscription { topics: stored.topics.clone(), ..Default::default() }.encode(),
                assignment: Assignment::default().encode(),
                consumer: Some(ConsumerDescription {
                    kind: GroupType::Share,
                    epoch: stored.epoch,
                    rack: stored.rack.clone(),
                    topics: stored.topics.clone(),
                    pattern: None,
                    target: assigned.clone(),
                    assigned,
                }),
            }
        };
        Description {
            summary: self.summarize_workers(),
            generation: self.generation,
            protocol: ASSIGNOR.into(),
            members: self.sharing.workers.iter().map(describe).collect(),
        }
    }
}

fn partitions(layout: &[(TopicId, u32)]) -> impl Iterator<Item = PartitionId> {
    layout.iter().flat_map(|&(topic, count)| (0..count).map(move |index| PartitionId::new(topic, index)))
}
