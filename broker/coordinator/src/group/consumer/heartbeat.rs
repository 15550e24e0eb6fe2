//! The one call of the consumer protocol, with which a member joins, stays and leaves.

use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::Image;
use raftline_proto::{Error, ErrorCode, Now};

use super::{Matches, ServerAssignor};
use crate::group::join::MIN_REBALANCE_TIMEOUT;
use crate::group::limits::{MAX_MEMBER_ID_BYTES, MAX_NAME_BYTES};
use crate::group::member::Partitions;
use crate::group::member::{MemberIds, Profile, unknown_member};
use crate::group::state::consumer::{Consumer, Wish};
use crate::group::state::{Group, Phase};
use crate::group::{Coordinator, Effect, MemberRef, Outbox, Ticket, live};

/// A member learns of a new assignment only through a heartbeat, so members of a small group heartbeat often. A large
/// group spreads its heartbeats out.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);
const INTERVAL_PER_MEMBER: Duration = Duration::from_millis(1);
/// How many times as often a member asks while it waits for partitions.
const HASTE: u32 = 5;

/// What is absent has not changed since the member's last heartbeat.
#[derive(Clone, Debug, Default)]
pub struct ConsumerBeat {
    pub group: String,
    /// A member makes its id up. If it joins with none, it is given one.
    pub member: MemberRef,
    /// The member's epoch, or one of the constants below.
    pub epoch: i32,
    pub client_id: String,
    pub client_host: String,
    /// The broker's setting, which the group's overrides. These members have no say in it.
    pub session_timeout: Duration,
    pub rebalance_timeout: Option<Duration>,
    pub rack: Option<String>,
    pub topics: Option<Vec<String>>,
    /// Empty for none.
    pub pattern: Option<String>,
    /// For [`Coordinator::pattern_to_match`].
    pub matches: Option<Matches>,
    pub assignor: Option<ServerAssignor>,
    pub owned: Option<Partitions>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerAnswer {
    pub member_id: String,
    pub epoch: i32,
    /// When to send the next heartbeat.
    pub interval: Duration,
    /// The member's whole assignment, or `None` if the member already knows it.
    pub assignment: Option<Partitions>,
}

impl ConsumerBeat {
    pub const JOIN: i32 = 0;
    pub const LEAVE: i32 = -1;
    /// A static member stops, and its successor is to have its partitions.
    pub const STEP_AWAY: i32 = -2;

    pub(super) fn joins(&self) -> bool {
        self.epoch == Self::JOIN
    }

    pub(super) fn leaves(&self) -> bool {
        self.epoch < Self::JOIN
    }

    /// Whether the heartbeat has every field. A member sends all of them when it joins, and after an error, when it
    /// may have missed a response.
    fn is_full(&self) -> bool {
        self.rebalance_timeout.is_some() && (self.topics.is_some() || self.pattern.is_some())
    }

    fn check(&self) -> Result<(), Error> {
        let MemberRef { id, instance } = &self.member;
        let labels = || instance.iter().chain(&self.rack);
        let fault = if self.group.is_empty() {
            "a group's name cannot be empty".into()
        } else if id.len() > MAX_MEMBER_ID_BYTES || (id.is_empty() && !self.joins()) {
            format!("a member id must have 1 to {MAX_MEMBER_ID_BYTES} bytes")
        } else if labels().any(String::is_empty)
            || labels().chain([&self.client_id]).any(|label| label.len() > MAX_NAME_BYTES)
        {
            format!("an instance id, rack or client id must have 1 to {MAX_NAME_BYTES} bytes")
        } else if self.epoch < Self::STEP_AWAY {
            format!("{} is not a member epoch", self.epoch)
        } else if self.epoch == Self::STEP_AWAY && instance.is_none() {
            "only a member with an instance id can leave and keep its place".into()
        } else if self.joins() && !self.is_full() {
            "a member that joins needs a rebalance timeout, and topics or a pattern".into()
        } else if self.joins() && self.owned.as_ref().is_some_and(|owned| !owned.is_empty()) {
            "a member must give up its partitions before it joins".into()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorCode::InvalidRequest, fault))
    }

    /// The subscription that results from this heartbeat, if it says anything about that.
    fn wish(&self, old: &Wish) -> Option<Wish> {
        if self.topics.is_none()
            && self.pattern.is_none()
            && self.matches.is_none()
            && self.assignor.is_none()
        {
            return None;
        }
        let named = |names: &Vec<String>| names.iter().map(|name| Arc::from(name.as_str())).collect();
        let pattern = self.pattern.as_ref().or(old.pattern.as_ref()).filter(|one| !one.is_empty()).cloned();
        let matched = match self.matches_for(&pattern) {
            Some(matches) => matches.topics.clone(),
            None if pattern == old.pattern => old.matched.clone(),
            None => Default::default(),
        };
        let topics = self.topics.as_ref().map_or_else(|| old.topics.clone(), named);
        Some(Wish { topics, pattern, matched, assignor: self.assignor.or(old.assignor) })
    }

    fn matches_for(&self, pattern: &Option<String>) -> Option<&Matches> {
        self.matches.as_ref().filter(|matches| Some(&matches.pattern) == pattern.as_ref())
    }

    fn session_timeout(&self, image: &Image) -> Duration {
        image.group_settings(&self.group).consumer_session_timeout.unwrap_or(self.session_timeout)
    }

    fn profile(&self, old: &Profile, image: &Image) -> Profile {
        Profile {
            instance: self.member.instance.clone().or_else(|| old.instance.clone()),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            session_timeout: self.session_timeout(image),
            rebalance_timeout: self
                .rebalance_timeout
                .unwrap_or(old.rebalance_timeout)
                .max(MIN_REBALANCE_TIMEOUT),
            protocols: Vec::new(),
        }
    }
}

impl Coordinator {
    /// The pattern whose [`Matches`] in `image` this heartbeat should bring, unless they are known.
    pub fn pattern_to_match(&self, beat: &ConsumerBeat, image: &Image) -> Option<String> {
        let member = self
            .groups
            .get(beat.group.as_str())
            .and_then(|group| group.consumers.members.get(&beat.member.id));
        let known = member.and_then(|member| member.wish.pattern.as_ref());
        let pattern = beat.pattern.as_ref().or(known).filter(|pattern| !pattern.is_empty())?;
        let is_matched = known == Some(pattern)
            && !beat.joins()
            && member.is_some_and(|member| member.matched_in == Some(image.catalog()));
        (!is_matched && !beat.leaves()).then(|| pattern.clone())
    }

    /// Answered by [`Effect::Beat`]. `image` must be no older than any that this coordinator was given before.
    pub fn consumer_heartbeat(
        &mut self,
        beat: &ConsumerBeat,
        ticket: Ticket,
        image: &Image,
        now: Now,
    ) -> Result<(), Error> {
        beat.check()?;
        if beat.joins() {
            self.out.writes.check_open()?;
            self.create(&beat.group)?;
        }
        let (group, out) = (live(&mut self.groups, &beat.group, ErrorCode::UnknownMember)?, &mut self.out);
        group.require_consuming()?;
        let unwritten = group.unwritten;
        let answer = match beat.epoch {
            ConsumerBeat::JOIN => group.admit_consumer(beat, &mut self.member_ids, image, out, now),
            ..ConsumerBeat::JOIN => group.see_off(beat, out, now),
            _ => group.hear(beat, image, out, now),
        };
        let heard = answer.map(|answer| {
            group.answer_consumer(&answer.member_id.clone(), Effect::Beat(ticket, Ok(answer)), out)
        });
        // Settling looks at every member, and most heartbeats only put a deadline off.
        let is_revoking =
            group.consumers.members.get(&beat.member.id).is_some_and(|one| one.revoke_by.is_some());
        if beat.joins() || group.unwritten != unwritten || group.consumers.is_stale || is_revoking {
            self.settle(&beat.group, now);
        }
        heard
    }
}

impl Group {
    fn admit_consumer(
        &mut self,
        beat: &ConsumerBeat,
        ids: &mut MemberIds,
        image: &Image,
        out: &mut Outbox,
        now: Now,
    ) -> Result<ConsumerAnswer, Error> {
        let id = if beat.member.id.is_empty() { ids.next(&beat.client_id) } else { beat.member.id.clone() };
        let predecessor = self.predecessor(&id, &beat.member.instance)?;
        let wish = beat.wish(&Wish::default()).unwrap_or_default();
        let new = Consumer {
            profile: beat.profile(&Profile::default(), image),
            rack: beat.rack.clone(),
            matched_in: beat.matches_for(&wish.pattern).map(|matches| matches.catalog.clone()),
            wish,
            ..Consumer::default()
        };
        self.check_room_for_consumer(&predecessor, new.size())?;
        self.turn_server_side(image, out, now)?;
        if predecessor != id {
            self.remove_consumer(&id, "joined again with another instance id", out, now);
        }
        self.enrol(&id, &predecessor, new, image, out, now);
        self.reconcile(&id, Some(&Partitions::new()));
        self.store_consumer(&id, out);
        Ok(self.answer_to(id, true, image))
    }

    /// The member id that a joining member would replace: its own, or for a returning static member that of its
    /// previous process.
    fn predecessor(&self, id: &str, instance: &Option<String>) -> Result<String, Error> {
        let Some((instance, holder)) = instance.as_ref().and_then(|one| self.instances.get_key_value(one))
        else {
            return Ok(id.to_owned());
        };
        // A classic member does not say when it stops, so it is replaced at any time.
        let is_present = |member: &Consumer| member.classic.is_none() && !member.is_away;
        if holder != id && self.consumers.members.get(holder).is_some_and(is_present) {
            let message =
                format!("member {holder:?} of group {:?} still has instance id {instance:?}", self.name);
            return Err(Error::new(ErrorCode::UnreleasedInstance, message)
                .with_help("stop it first; one that has crashed keeps the id until its session ends"));
        }
        Ok(holder.clone())
    }

    fn beating_consumer(&self, who: &MemberRef) -> Result<&Consumer, Error> {
        let member = if self.phase == Phase::ServerSide { Some(self.consumer(who)?) } else { None };
        member.filter(|member| member.classic.is_none()).ok_or_else(|| unknown_member(&self.name, &who.id))
    }

    fn see_off(&mut self, beat: &ConsumerBeat, out: &mut Outbox, now: Now) -> Result<ConsumerAnswer, Error> {
        let id = &beat.member.id;
        let is_away = self.beating_consumer(&beat.member)?.is_away;
        if beat.epoch == ConsumerBeat::LEAVE {
            self.remove_consumer(id, "left", out, now);
        } else if !is_away {
            let member = self.consumer_mut(id);
            member.is_away = true;
            member.renew_session(now);
            self.reconcile(id, Some(&Partitions::new()));
            self.store_consumer(id, out);
        }
        Ok(ConsumerAnswer {
            member_id: id.clone(),
            epoch: beat.epoch,
            interval: Duration::ZERO,
            assignment: None,
        })
    }

    fn hear(
        &mut self,
        beat: &ConsumerBeat,
        image: &Image,
        out: &mut Outbox,
        now: Now,
    ) -> Result<ConsumerAnswer, Error> {
        let (id, owned) = (&beat.member.id, beat.owned.as_ref());
        let member = self.beating_consumer(&beat.member)?;
        let is_its_own = |id| member.assigned.contains(id) || member.revoking.contains(id);
        let missed_an_answer =
            beat.epoch == member.previous_epoch && owned.is_some_and(|owned| owned.iter().all(is_its_own));
        if member.is_away || (beat.epoch != member.epoch && !missed_an_answer) {
            return Err(self.wrong_epoch(ErrorCode::FencedMemberEpoch, member, beat.epoch));
        }
        self.consumer_mut(id).expires = now.uptime + beat.session_timeout(image);
        // While the log refuses writes, a fully reconciled member carries on, and any other member queues one record
        // at most.
        if self.awaits_the_log(id) {
            out.writes.check_open()?;
        }

        let is_updated = self.update_consumer(beat, image)?;
        self.refresh_targets(false, image, out, now);
        let has_moved = self.reconcile(id, owned);
        let member = self.consumer_mut(id);
        member.start_revocation_clock(now);
        if member.epoch != beat.epoch {
            member.previous_epoch = beat.epoch;
        }
        let lacks_some = owned.is_some_and(|owned| !member.assigned.is_subset(owned));
        let may_not_know = owned.is_some_and(|owned| beat.is_full() || *owned != member.assigned);
        if is_updated || has_moved || lacks_some {
            self.store_consumer(id, out);
        }
        Ok(self.answer_to(id.clone(), has_moved || may_not_know, image))
    }

    /// Takes what the member says of itself, and returns whether that is new.
    fn update_consumer(&mut self, beat: &ConsumerBeat, image: &Image) -> Result<bool, Error> {
        let id = &beat.member.id;
        let old = &self.consumers.members[id];
        let (profile, rack) =
            (beat.profile(&old.profile, image), beat.rack.clone().or_else(|| old.rack.clone()));
        let wish = beat.wish(&old.wish).filter(|wish| *wish != old.wish);
        let is_new = wish.is_some() || profile != old.profile || rack != old.rack;
        if is_new {
            let bytes = profile.size() + rack.as_ref().map_or(0, String::len);
            self.check_room_for_consumer(id, bytes + wish.as_ref().unwrap_or(&old.wish).size())?;
        }
        self.consumers.is_stale |= wish.is_some() || rack != old.rack;
        let member = self.consumer_mut(id);
        (member.profile, member.rack) = (profile, rack);
        if let Some(wish) = wish {
            member.matched_in.take_if(|_| wish.pattern != member.wish.pattern);
            member.wish = wish;
        }
        if let Some(matches) = beat.matches_for(&member.wish.pattern) {
            member.matched_in = Some(matches.catalog.clone());
        }
        Ok(is_new)
    }

    fn answer_to(&self, id: String, with_assignment: bool, image: &Image) -> ConsumerAnswer {
        let (consumers, member) = (&self.consumers, &self.consumers.members[&id]);
        let session = member.profile.session_timeout;
        // The group's interval may not fit a session timeout that comes from the broker's flag.
        let chosen = image.group_settings(&self.name).consumer_heartbeat_interval.filter(|it| *it < session);
        let by_size =
            (INTERVAL_PER_MEMBER * consumers.members.len() as u32).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        let interval = chosen.unwrap_or(by_size.min(session / 3));
        let waits = consumers.is_stale || member.awaited().next().is_some();
        ConsumerAnswer {
            member_id: id,
            epoch: member.epoch,
            interval: if waits { interval / HASTE } else { interval },
            assignment: with_assignment.then(|| member.assigned.clone()),
        }
    }
}
