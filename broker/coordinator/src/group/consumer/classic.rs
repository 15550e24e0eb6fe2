//! The classic calls, in a group whose coordinator assigns.
//!
//! To such a member every rebalance is one of its own, which somebody else leads. Its join reports what
//! it has and moves it one step, its sync fetches the result, and its heartbeat says when to join again.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use raftline_metadata::Image;
use raftline_proto::consumer_protocol::{
    Assignment, MORE_TO_COME, PROTOCOL_TYPE, Subscription, TopicPartitions,
};
use raftline_proto::{Error, ErrorCode, Now, PartitionId, TopicId};

use crate::group::member::{MemberIds, Profile, unknown_member};
use crate::group::member::{Partitions, indexes_by_topic};
use crate::group::state::Group;
use crate::group::state::consumer::{Classic, Consumer, Wish};
use crate::group::state::consumers::Holders;
use crate::group::{
    Effect, Heartbeat, Join, JoinOutcome, Joined, MemberRef, Outbox, SyncRequest, Synced, Ticket,
};

/// A classic member's subscription, and what it claims to have. Only a cooperative assignor's metadata
/// has the claims, and the member may be using any of those that it offers.
pub(super) fn read_subscription(profile: &Profile, image: &Image) -> Result<(Wish, Partitions), Error> {
    let (mut wish, mut owned) = (Wish::default(), Partitions::new());
    for protocol in &profile.protocols {
        wish.topics.extend(Subscription::decode_topics(&protocol.metadata)?.into_iter().map(Arc::from));
        let claims = Subscription::decode(&protocol.metadata).map(|whole| whole.owned).unwrap_or_default();
        owned.extend(by_id(claims, image));
    }
    Ok((wish, owned))
}

/// Leaves out the topics that do not exist.
pub(super) fn by_id(topics: Vec<TopicPartitions>, image: &Image) -> impl Iterator<Item = PartitionId> {
    let found = topics.into_iter().filter_map(|one| Some((image.topic_named(&one.topic)?, one.partitions)));
    found.flat_map(|(topic, indexes)| {
        let existing = indexes.into_iter().filter(|&index| topic.partition(index).is_some());
        existing.map(|index| PartitionId::new(topic.id, index))
    })
}

pub(super) fn by_name<'a>(
    partitions: &Partitions,
    name_of: impl Fn(TopicId) -> Option<&'a Arc<str>>,
) -> Vec<TopicPartitions> {
    let named = |(id, partitions)| Some(TopicPartitions { topic: name_of(id)?.to_string(), partitions });
    indexes_by_topic(partitions).into_iter().filter_map(named).collect()
}

impl Consumer {
    /// Whether the member must join again to make progress. An eager member drops all partitions to join, so while it
    /// waits for partitions it is left alone until all of them are free.
    fn must_join(&self, group_epoch: i32, holders: &Holders) -> bool {
        let mut awaited = self.awaited().peekable();
        self.epoch != group_epoch || (awaited.peek().is_some() && awaited.all(|id| holders.is_free(id)))
    }

    fn owe_a_call(&mut self, now: Now) {
        let deadline = now.uptime + self.profile.rebalance_timeout;
        self.classic.iter_mut().for_each(|classic| _ = classic.call_by.get_or_insert(deadline));
    }
}

impl Group {
    pub(in crate::group) fn join_consumers(
        &mut self,
        join: &Join,
        ticket: Ticket,
        ids: &mut MemberIds,
        image: &Image,
        out: &mut Outbox,
        now: Now,
    ) -> Result<(), Error> {
        let (who, mut profile) = (&join.member, join.profile());
        let is_invited = who.instance.is_none() && self.invited.contains_key(&who.id);
        if !who.id.is_empty() && !is_invited {
            profile.instance = self.classic_consumer(who)?.profile.instance.clone();
        }
        let holder = who.instance.as_ref().and_then(|instance| self.instances.get(instance));
        let predecessor = holder.unwrap_or(&who.id).clone();
        self.check_classic_protocols(join, &predecessor)?;
        let (wish, owned) = read_subscription(&profile, image).map_err(|error| self.unfit(&error.message))?;
        let new = Consumer { profile, wish, ..Consumer::default() };
        self.check_room_for_consumer(&predecessor, new.size())?;

        let mut id = who.id.clone();
        if id.is_empty() {
            id = ids.next(who.instance.as_ref().unwrap_or(&join.client_id));
            if who.instance.is_none() && join.can_join_again {
                self.invited.insert(id.clone(), now.uptime + join.session_timeout);
                out.effects.push(Effect::Joined(ticket, Ok(JoinOutcome::MemberIdRequired(id))));
                return Ok(());
            }
        }
        self.invited.remove(&id);
        self.enrol(&id, &predecessor, new, image, out, now);
        self.reconcile(&id, Some(&owned));

        let member = self.consumer_mut(&id);
        let assignment = Assignment {
            partitions: by_name(&member.assigned, |id| Some(&image.topic(id)?.name)),
            user_data: member.awaited().next().map(|_| Bytes::from_static(MORE_TO_COME)),
        };
        member.classic =
            Some(Classic { assignment: assignment.encode(), owes_sync: true, ..Classic::default() });
        member.owe_a_call(now);
        let joined = Joined {
            member_id: id.clone(),
            generation: member.epoch,
            protocol_type: PROTOCOL_TYPE.into(),
            protocol: join.protocols[0].name.clone(),
            leader: String::new(),
            members: Vec::new(),
            skip_assignment: false,
        };
        self.store_consumer(&id, out);
        self.answer_consumer(&id, Effect::Joined(ticket, Ok(JoinOutcome::Joined(joined))), out);
        Ok(())
    }

    /// A classic leader may have handed out partitions that this broker had yet to hear of. They count as their
    /// member's before any target has them. Returns whether there were any.
    pub(super) fn count_late_partitions(&mut self, image: &Image, out: &mut Outbox) -> bool {
        let mut found = Vec::new();
        for (id, member) in self.consumers.members.iter().filter(|(_, member)| member.epoch > 0) {
            let (_, mut late) = read_subscription(&member.profile, image).unwrap_or_default();
            let told = member.classic.as_ref().and_then(|one| Assignment::decode(&one.assignment).ok());
            late.extend(told.into_iter().flat_map(|told| by_id(told.partitions, image)));
            late.retain(|id| self.consumers.holders.is_free(id));
            if !late.is_empty() {
                found.push((id.clone(), late));
            }
        }
        for (id, late) in &found {
            self.consumers.holders.hold(late);
            self.consumer_mut(id).assigned.extend(late);
            self.store_consumer(id, out);
        }
        !found.is_empty()
    }

    /// The classic members need an assignor in common, for when they are left alone.
    fn check_classic_protocols(&self, join: &Join, except: &str) -> Result<(), Error> {
        let others = self.consumers.members.iter().filter(|(id, one)| *id != except && one.classic.is_some());
        let is_common = |name: &str| others.clone().all(|(_, other)| other.profile.metadata(name).is_some());
        if join.protocol_type != PROTOCOL_TYPE {
            Err(self
                .unfit(&format!("its members are of type {PROTOCOL_TYPE:?}, not {:?}", join.protocol_type)))
        } else if !join.protocols.iter().any(|one| is_common(&one.name)) {
            Err(self.unfit("this member has no assignor in common with its other classic members"))
        } else {
            Ok(())
        }
    }

    fn unfit(&self, cause: &str) -> Error {
        Error::new(
            ErrorCode::InconsistentGroupProtocol,
            format!("cannot join group {:?}: {cause}", self.name),
        )
    }

    fn classic_consumer(&self, who: &MemberRef) -> Result<&Consumer, Error> {
        let member = Some(self.consumer(who)?).filter(|member| member.classic.is_some());
        member.ok_or_else(|| unknown_member(&self.name, &who.id))
    }

    pub(in crate::group) fn sync_consumer(
        &mut self,
        sync: &SyncRequest,
        ticket: Ticket,
        out: &mut Outbox,
        now: Now,
    ) -> Result<(), Error> {
        let id = &sync.member.id;
        let profile = &self.classic_consumer(&sync.member)?.profile;
        self.check_epoch(&sync.member, sync.generation)?;
        // A member that joined while the group was classic may have been given another protocol than its first
        // choice.
        let protocol = sync.protocol.as_ref().or(profile.protocols.first().map(|first| &first.name));
        let is_a_consumer = sync.protocol_type.as_ref().is_none_or(|claimed| claimed == PROTOCOL_TYPE);
        let Some(protocol) =
            protocol.filter(|name| is_a_consumer && profile.metadata(name).is_some()).cloned()
        else {
            return Err(self.unfit("the member syncs with a protocol that it did not join with"));
        };
        out.writes.check_open()?;

        let member = self.consumer_mut(id);
        member.renew_session(now);
        member.start_revocation_clock(now);
        let classic = member.classic.get_or_insert_default();
        if std::mem::take(&mut classic.owes_sync) {
            classic.call_by = None;
        }
        let synced =
            Synced { protocol_type: PROTOCOL_TYPE.into(), protocol, assignment: classic.assignment.clone() };
        self.store_consumer(id, out);
        self.answer_consumer(id, Effect::Synced(ticket, Ok(synced)), out);
        Ok(())
    }

    /// As [`Coordinator::heartbeat`](crate::group::Coordinator::heartbeat). An error may set a deadline.
    pub(in crate::group) fn hear_classic_consumer(
        &mut self,
        beat: &Heartbeat,
        ticket: Ticket,
        out: &mut Outbox,
        now: Now,
    ) -> Result<Duration, Error> {
        let must_join =
            self.classic_consumer(&beat.member)?.must_join(self.generation, &self.consumers.holders);
        self.check_epoch(&beat.member, beat.generation)?;
        let member = self.consumer_mut(&beat.member.id);
        member.renew_session(now);
        if must_join {
            member.owe_a_call(now);
            return Err(self.rebalancing());
        }
        let earlier = member.classic.as_mut().and_then(|classic| classic.listening.replace(ticket));
        out.effects.extend(earlier.map(|old| Effect::Done(old, Ok(()))));
        Ok(beat.max_wait.min(member.profile.session_timeout / 3))
    }

    /// Answers the held heartbeat of each classic member that has something to do.
    pub(in crate::group) fn wake_classic_consumers(&mut self, out: &mut Outbox) {
        let mut woken = Vec::new();
        for member in self.consumers.members.values_mut() {
            let is_listening = member.classic.as_ref().is_some_and(|classic| classic.listening.is_some());
            if is_listening && member.must_join(self.generation, &self.consumers.holders) {
                woken.extend(member.classic.as_mut().and_then(|classic| classic.listening.take()));
            }
        }
        out.effects.extend(woken.into_iter().map(|ticket| Effect::Done(ticket, Err(self.rebalancing()))));
    }

    /// A member of either protocol can be removed with this call, which is how an operator does it.
    pub(in crate::group) fn leave_consumers(
        &mut self,
        who: &MemberRef,
        out: &mut Outbox,
        now: Now,
    ) -> Result<(), Error> {
        if let Some(instance) = who.instance.as_ref().filter(|_| who.id.is_empty()) {
            let id =
                self.instances.get(instance).cloned().ok_or_else(|| unknown_member(&self.name, instance))?;
            self.remove_consumer(&id, "was removed", out, now);
        } else if self.invited.remove(&who.id).is_none() {
            self.consumer(who)?;
            self.remove_consumer(&who.id, "left", out, now);
        }
        Ok(())
    }
}
