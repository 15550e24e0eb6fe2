//! Who is a member: admitting, recognising and removing those of either protocol.

use raftline_metadata::Image;
use raftline_proto::{Error, ErrorCode, Now, PartitionId};

use crate::group::limits;
use crate::group::member::Partitions;
use crate::group::member::{MemberIds, unknown_member};
use crate::group::record::Record;
use crate::group::state::consumer::Consumer;
use crate::group::state::{Group, Phase};
use crate::group::{Coordinator, Effect, MemberRef, Outbox};

impl Coordinator {
    /// Checks a member that asks for offsets, in a group that has members of the consumer protocol.
    pub fn check_reader(&self, group: &str, who: &MemberRef, epoch: i32) -> Result<(), Error> {
        match self.groups.get(group) {
            Some(group) if group.phase == Phase::ServerSide => group.check_epoch(who, epoch),
            _ => Ok(()),
        }
    }
}

impl Group {
    pub(super) fn consumer(&self, who: &MemberRef) -> Result<&Consumer, Error> {
        if let Some(instance) = &who.instance {
            let current = self.instances.get(instance).ok_or_else(|| unknown_member(&self.name, &who.id))?;
            // See `identify`: such an id was given out while the group was classic, and never stored.
            let is_unstored =
                self.consumers.members[current].classic.is_some() && MemberIds::is_later(&who.id, current);
            if *current != who.id && !is_unstored {
                return Err(self.fenced(instance));
            }
        }
        let member = self.consumers.members.get(&who.id);
        member
            .filter(|member| who.instance.is_none() || member.profile.instance == who.instance)
            .ok_or_else(|| unknown_member(&self.name, &who.id))
    }

    /// For an id that has just been checked or admitted.
    pub(super) fn consumer_mut(&mut self, id: &str) -> &mut Consumer {
        self.consumers.members.get_mut(id).expect("the member has been identified")
    }

    /// Checks that `who` is a member, and knows its epoch. To a classic member, that is the generation.
    pub(super) fn check_epoch(&self, who: &MemberRef, epoch: i32) -> Result<(), Error> {
        let member = self.consumer(who)?;
        if member.is_away {
            return Err(unknown_member(&self.name, &who.id));
        }
        match member.classic {
            _ if epoch == member.epoch => Ok(()),
            Some(_) => Err(self.wrong_epoch(ErrorCode::IllegalGeneration, member, epoch)),
            None => Err(self.wrong_epoch(ErrorCode::StaleMemberEpoch, member, epoch)),
        }
    }

    /// `partitions` are those of the commit that exist.
    pub(in crate::group) fn check_committing_consumer(
        &mut self,
        who: &MemberRef,
        epoch: i32,
        mut partitions: impl Iterator<Item = PartitionId>,
        out: &mut Outbox,
        now: Now,
    ) -> Result<(), Error> {
        if let Err(error) = self.check_epoch(who, epoch) {
            let has_kept_all =
                |member: &Consumer| epoch < member.epoch && partitions.all(|id| member.has_kept(&id, epoch));
            if error.code != ErrorCode::StaleMemberEpoch || !self.consumer(who).is_ok_and(has_kept_all) {
                return Err(error);
            }
        }
        let member = self.consumer_mut(&who.id);
        if member.classic.is_some() {
            member.renew_session(now);
        }
        if member.close_epochs_before(epoch) {
            self.store_consumer_unawaited(&who.id, out);
        }
        Ok(())
    }

    pub(super) fn wrong_epoch(&self, code: ErrorCode, member: &Consumer, claimed: i32) -> Error {
        let (name, epoch) = (&self.name, member.epoch);
        Error::new(code, format!("the member of group {name:?} is in epoch {epoch}, not {claimed}"))
    }

    /// Checks that `bytes` fit, in the place of member `id` if there is one. The group may still be classic.
    pub(super) fn check_room_for_consumer(&self, id: &str, bytes: usize) -> Result<(), Error> {
        let classic = self.members.iter().map(|(id, member)| (id, member.profile.size()));
        let all = classic.chain(self.consumers.members.iter().map(|(id, member)| (id, member.size())));
        let invited = self.invited.keys().map(|id| (id, 0));
        let others = all.chain(invited).filter(|(other, _)| *other != id);
        let (count, total) = others.fold((0, bytes), |(count, total), (_, size)| (count + 1, total + size));
        limits::check_member_count(&self.name, count)?;
        limits::check_group_bytes(&self.name, "members' metadata", total)
    }

    /// Makes `new` a member, with the epoch and partitions of `predecessor` if that is a member. The caller must
    /// reconcile and store it next.
    pub(super) fn enrol(
        &mut self,
        id: &str,
        predecessor: &str,
        mut new: Consumer,
        image: &Image,
        out: &mut Outbox,
        now: Now,
    ) {
        let old = self.take_consumer(predecessor, out);
        let is_new = old.is_none();
        self.consumers.is_stale |=
            old.as_ref().is_none_or(|old| old.wish != new.wish || old.rack != new.rack);
        if let Some(old) = old {
            let Consumer { epoch, assigned, revoking, target, revoke_by, .. } = old;
            new = Consumer { epoch, assigned, revoking, target, revoke_by, ..new };
            if predecessor != id {
                tracing::info!("member {id:?} of group {:?} takes the place of {predecessor:?}", self.name);
                self.store_consumer(predecessor, out);
            }
        } else {
            tracing::info!("member {id:?} joins group {:?} after epoch {}", self.name, self.generation);
        }
        new.renew_session(now);
        self.put_consumer(id.to_owned(), new);
        self.refresh_targets(is_new, image, out, now);
    }

    pub(super) fn put_consumer(&mut self, id: String, member: Consumer) {
        self.phase = Phase::ServerSide;
        self.instances.extend(member.profile.instance.clone().map(|instance| (instance, id.clone())));
        self.consumers.members.insert(id, member);
    }

    /// Takes a member out of the group. Its partitions still count as held.
    pub(super) fn take_consumer(&mut self, id: &str, out: &mut Outbox) -> Option<Consumer> {
        let mut member = self.consumers.members.remove(id)?;
        if let Some(instance) = &member.profile.instance {
            self.instances.remove(instance);
        }
        // The member's next heartbeat tells it that it was removed.
        let listening = member.classic.as_mut().and_then(|classic| classic.listening.take());
        out.effects.extend(listening.map(|ticket| Effect::Done(ticket, Err(self.rebalancing()))));
        Some(member)
    }

    pub(super) fn reconcile(&mut self, id: &str, owned: Option<&Partitions>) -> bool {
        let consumers = &mut self.consumers;
        let member = consumers.members.get_mut(id);
        member.is_some_and(|member| member.reconcile(owned, self.generation, &mut consumers.holders))
    }

    pub(super) fn remove_consumer(&mut self, id: &str, why: &str, out: &mut Outbox, now: Now) {
        let Some(member) = self.take_consumer(id, out) else { return };
        tracing::info!("member {id:?} of group {:?} {why}", self.name);
        self.consumers.holders.release(member.held());
        self.consumers.is_stale = true;
        if self.consumers.members.is_empty() {
            self.consumers.forget_targets();
            (self.phase, self.empty_since_ms) = (Phase::Empty, now.unix_ms);
            // This comes first, or a log that ended between the two would have an older time.
            self.write(Record::Group(Some(self.stored())), out);
        }
        self.store_consumer(id, out);
    }

    /// Acts on every deadline that has passed.
    pub(in crate::group) fn tend_consumers(&mut self, image: &Image, out: &mut Outbox, now: Now) {
        let lapsed =
            self.consumers.members.iter().filter_map(|(id, one)| Some((id.clone(), one.lapse(now)?)));
        for (id, why) in lapsed.collect::<Vec<_>>() {
            self.remove_consumer(&id, why, out, now);
        }
        self.turn_classic_if_ready(out, now);
        if self.phase == Phase::ServerSide {
            self.refresh_targets(false, image, out, now);
        }
    }
}
