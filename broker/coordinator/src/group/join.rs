//! Joining: new members, members that join again, and static members that return.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use raftline_metadata::Image;
use raftline_proto::consumer_protocol::{PROTOCOL_TYPE, Subscription};
use raftline_proto::{Error, ErrorCode, Now, ids};

use super::limits::{self, MAX_NAME_BYTES, MAX_PROTOCOLS};
use super::member::{MemberIds, Profile, Protocol};
use super::record::Record;
use super::state::{Group, Member, Phase};
use super::writes::Then;
use super::{Coordinator, Effect, MemberRef, Outbox, Ticket, live};

/// How long a new member may wait for its first generation.
const NEW_MEMBER_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// A timeout of zero would have a group that waits for static members wake without pause.
pub(super) const MIN_REBALANCE_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct Join {
    pub group: String,
    pub member: MemberRef,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout: Duration,
    /// The session timeout, if absent.
    pub rebalance_timeout: Option<Duration>,
    pub protocol_type: String,
    /// In order of preference.
    pub protocols: Vec<Protocol>,
    /// The client understands [`JoinOutcome::MemberIdRequired`]; in Kafka, from JoinGroup v4.
    pub can_join_again: bool,
    /// The client understands [`Joined::skip_assignment`]; in Kafka, from JoinGroup v9.
    pub can_skip_assignment: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JoinOutcome {
    /// The client must join again, with this id.
    MemberIdRequired(String),
    Joined(Joined),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joined {
    pub member_id: String,
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    /// For the leader only: every member, with its metadata for the chosen protocol.
    pub members: Vec<(MemberRef, Bytes)>,
    /// The leader has returned to a stable group, whose assignment stands.
    pub skip_assignment: bool,
}

impl Coordinator {
    /// Answered by [`Effect::Joined`].
    pub fn join(&mut self, join: Join, ticket: Ticket, image: &Image, now: Now) -> Result<(), Error> {
        join.check(image)?;
        self.out.writes.check_open()?;
        let name = join.group.clone();
        if join.member.id.is_empty() {
            self.create(&name)?;
        }
        let group = live(&mut self.groups, &name, ErrorCode::UnknownMember)?;
        group.require_consuming()?;
        let (ids, out) = (&mut self.member_ids, &mut self.out);
        let (is_gathering, had) =
            (group.phase == Phase::Empty || group.gathers_until.is_some(), group.members.len());
        let accepted = match group.phase {
            Phase::ServerSide => group.join_consumers(&join, ticket, ids, image, out, now),
            _ => group.join(join, ticket, ids, out, now),
        };
        let delay = image.settings().initial_rebalance_delay();
        if is_gathering && group.members.len() > had && !delay.is_zero() {
            group.gathers_until = Some(now.uptime + delay);
        }
        self.settle(&name, now);
        accepted
    }
}

impl Join {
    fn check(&self, image: &Image) -> Result<(), Error> {
        if self.group.is_empty() {
            return Err(Error::new(ErrorCode::InvalidGroupName, "a group's name cannot be empty"));
        }
        limits::check_session_timeout(self.session_timeout, image.settings())?;
        if self.protocol_type.is_empty() || !(1..=MAX_PROTOCOLS).contains(&self.protocols.len()) {
            let message = format!("a member needs a protocol type, and 1 to {MAX_PROTOCOLS} protocols");
            return Err(Error::new(ErrorCode::InconsistentGroupProtocol, message));
        }
        let names = [&self.client_id, &self.protocol_type].into_iter().chain(&self.member.instance);
        if names.chain(self.protocols.iter().map(|one| &one.name)).any(|name| name.len() > MAX_NAME_BYTES) {
            let message =
                format!("a client id, instance id or protocol name may have {MAX_NAME_BYTES} bytes");
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        Ok(())
    }

    /// The metadata is copied, so that a member never pins the larger buffer in which it arrived.
    pub(super) fn profile(&self) -> Profile {
        let copy = |one: &Protocol| Protocol {
            name: one.name.clone(),
            metadata: Bytes::copy_from_slice(&one.metadata),
        };
        Profile {
            instance: self.member.instance.clone(),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            session_timeout: self.session_timeout,
            rebalance_timeout: self
                .rebalance_timeout
                .unwrap_or(self.session_timeout)
                .max(MIN_REBALANCE_TIMEOUT),
            protocols: self.protocols.iter().map(copy).collect(),
        }
    }
}

impl Group {
    fn join(
        &mut self,
        join: Join,
        ticket: Ticket,
        ids: &mut MemberIds,
        out: &mut Outbox,
        now: Now,
    ) -> Result<(), Error> {
        let (who, profile) = (&join.member, join.profile());
        let predecessor = who.instance.as_ref().and_then(|instance| self.instances.get(instance)).cloned();
        self.check_protocols(&join)?;
        self.check_room(predecessor.as_ref().unwrap_or(&who.id), &profile)?;
        if !who.id.is_empty() {
            if who.instance.is_some() || self.invited.remove(&who.id).is_none() {
                return self.rejoin(who, profile, ticket, out, now);
            }
            self.admit(who.id.clone(), join.protocol_type, profile, ticket, out, now);
            return Ok(());
        }
        let id = ids.next(who.instance.as_ref().unwrap_or(&join.client_id));
        if let Some(old_id) = predecessor {
            let member = Member { profile, joining: Some(ticket), ..Member::default() };
            self.replace(&old_id, id, member, join.can_skip_assignment, out, now);
        } else if who.instance.is_none() && join.can_join_again {
            self.invited.insert(id.clone(), now.uptime + join.session_timeout);
            out.effects.push(Effect::Joined(ticket, Ok(JoinOutcome::MemberIdRequired(id))));
        } else {
            self.admit(id, join.protocol_type, profile, ticket, out, now);
        }
        Ok(())
    }

    fn check_protocols(&self, join: &Join) -> Result<(), Error> {
        let Some(first) = self.members.values().next() else { return Ok(()) };
        let cause = if join.protocol_type != self.protocol_type {
            format!("its members are of type {:?}, not {:?}", self.protocol_type, join.protocol_type)
        } else if join.protocols.iter().any(|one| self.is_common(&one.name)) {
            return Ok(());
        } else {
            let quote = |one: &Protocol| format!("{:?}", one.name);
            let common =
                ids::list(first.profile.protocols.iter().filter(|one| self.is_common(&one.name)).map(quote));
            format!(
                "its members share {common}, and this one offers {}",
                ids::list(join.protocols.iter().map(quote))
            )
        };
        Err(Error::new(
            ErrorCode::InconsistentGroupProtocol,
            format!("cannot join group {:?}: {cause}", self.name),
        )
        .with_help("use the same assignor as the other members, or another group"))
    }

    /// Checks that `profile` fits, in the place of member `id` if there is one.
    fn check_room(&self, id: &str, profile: &Profile) -> Result<(), Error> {
        let has_place = self.members.contains_key(id) || self.invited.contains_key(id);
        if !has_place {
            limits::check_member_count(&self.name, self.members.len() + self.invited.len())?;
        }
        let others =
            self.members.iter().filter(|(other, _)| *other != id).map(|(_, member)| member.profile.size());
        limits::check_group_bytes(&self.name, "members' metadata", others.sum::<usize>() + profile.size())
    }

    fn admit(
        &mut self,
        id: String,
        protocol_type: String,
        profile: Profile,
        ticket: Ticket,
        out: &mut Outbox,
        now: Now,
    ) {
        if self.members.is_empty() {
            self.turn_classic_while_empty(out);
            (self.protocol_type, self.leader) = (protocol_type, id.clone());
        }
        let expires = now.uptime + NEW_MEMBER_TIMEOUT;
        self.insert(
            id.clone(),
            Member { profile, expires, is_new: true, joining: Some(ticket), ..Member::default() },
        );
        self.start_rebalance(format_args!("member {id:?} joined"), out, now);
    }

    fn rejoin(
        &mut self,
        who: &MemberRef,
        profile: Profile,
        ticket: Ticket,
        out: &mut Outbox,
        now: Now,
    ) -> Result<(), Error> {
        let (phase, leads, superseded) = (self.phase, self.leader == who.id, self.rebalancing());
        let member = self.identify(who)?;
        // A leader joins a stable group to have it rebalance, as when a topic has grown. Anybody
        // else who brings nothing new has only missed an answer.
        let is_current = matches!(phase, Phase::Completing { .. }) || (phase == Phase::Stable && !leads);
        if is_current && member.profile.protocols == profile.protocols {
            out.effects.push(Effect::Joined(ticket, Ok(JoinOutcome::Joined(self.joined(&who.id)))));
            return Ok(());
        }
        member.profile = Profile { instance: member.profile.instance.take(), ..profile };
        out.effects.extend(member.joining.replace(ticket).map(|old| Effect::Joined(old, Err(superseded))));
        self.start_rebalance(format_args!("member {:?} joined again", who.id), out, now);
        Ok(())
    }

    /// Gives a static member's place to its new process, and fences the old one.
    fn replace(
        &mut self,
        old_id: &str,
        id: String,
        member: Member,
        can_skip: bool,
        out: &mut Outbox,
        now: Now,
    ) {
        let mut old = self.members.remove(old_id).expect("every instance id names a member");
        old.dismiss(&self.fenced(member.profile.instance.as_deref().unwrap_or_default()), out);
        // The rest of the metadata, such as what it owns, differs with every start.
        let topics = |member: &Member| {
            let metadata =
                member.profile.metadata(&self.protocol).filter(|_| self.protocol_type == PROTOCOL_TYPE)?;
            Subscription::decode_topics(metadata).ok().map(BTreeSet::from_iter)
        };
        let keeps_its_topics = topics(&old) == topics(&member);
        self.insert(id.clone(), Member { assignment: old.assignment, ..member });
        let old_leader = self.leader.clone();
        if self.leader == old_id {
            self.leader = id.clone();
        }
        if self.phase == Phase::Stable && keeps_its_topics && self.select_protocol() == self.protocol {
            self.write(Record::Group(Some(self.stored())), out);
            out.writes.then(Then::Welcome { id, pose_as_leader: (!can_skip).then_some(old_leader) });
        } else {
            // The leader may be making an assignment that names the old id.
            self.start_rebalance(format_args!("static member {id:?} returned"), out, now);
        }
    }

    /// Answers a static member whose return is now stored, unless a rebalance has started meanwhile.
    ///
    /// A client from before KIP-814 cannot be told to skip the assignment, so it is told that its previous member id
    /// is the leader.
    pub(super) fn welcome(&mut self, id: &str, pose_as_leader: Option<String>, out: &mut Outbox, now: Now) {
        let Some(member) = self.members.get_mut(id).filter(|_| self.phase == Phase::Stable) else { return };
        let Some(ticket) = member.joining.take() else { return };
        member.renew_session(now);
        let joined = match pose_as_leader {
            Some(leader) => Joined { leader, members: Vec::new(), ..self.joined(id) },
            None => Joined { skip_assignment: self.leader == id, ..self.joined(id) },
        };
        out.effects.push(Effect::Joined(ticket, Ok(JoinOutcome::Joined(joined))));
    }

    /// The current generation as member `id` is told of it.
    pub(super) fn joined(&self, id: &str) -> Joined {
        let introduce = |(id, member): (&String, &Member)| {
            let who = MemberRef { id: id.clone(), instance: member.profile.instance.clone() };
            (who, member.profile.metadata(&self.protocol).cloned().unwrap_or_default())
        };
        Joined {
            member_id: id.to_owned(),
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: if self.leader == id {
                self.members.iter().map(introduce).collect()
            } else {
                Vec::new()
            },
            skip_assignment: false,
        }
    }
}
