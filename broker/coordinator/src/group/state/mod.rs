//! A group, its members, and the checks of who a request is from.

pub mod assignor;
pub mod consumer;
pub mod consumers;
pub mod sharing;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use raftline_proto::{Error, ErrorCode, Now, PartitionId, TopicId, ids};

use self::consumers::Consumers;
use self::sharing::Sharing;
use super::member::{MemberIds, MemberRef, Profile, unknown_member};
use super::{Committed, Effect, GroupType, Outbox, Ticket};

/// How many members an error names.
const MEMBERS_NAMED: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Empty,
    /// Waits for every member to join.
    Preparing {
        deadline: Duration,
    },
    /// Waits for the leader's assignment, and once it is `assigned`, for the log to commit it.
    Completing {
        assigned: bool,
    },
    Stable,
    /// The group uses the consumer protocol (KIP-848). Its members are in `consumers`, and each reconciles at its own
    /// pace.
    ServerSide,
    /// A share group that has workers.
    Sharing,
    /// The group is being deleted, and its tombstones are not committed yet.
    Dead,
}

pub(super) struct Group {
    pub name: Arc<str>,
    pub kind: GroupType,
    pub phase: Phase,
    pub generation: i32,
    pub protocol_type: String,
    /// This generation's protocol and leader. Both are empty in an empty group.
    pub protocol: String,
    pub leader: String,
    /// The group's type says which of these three has its members.
    pub members: BTreeMap<String, Member>,
    pub consumers: Consumers,
    pub sharing: Sharing,
    /// The member id of each instance id.
    pub instances: BTreeMap<String, String>,
    /// Ids that were given out and have yet to join, and when they lapse.
    pub invited: BTreeMap<String, Duration>,
    /// The first rebalance of a group that was empty waits for more members until then, or until its deadline.
    pub gathers_until: Option<Duration>,
    /// When the members that still owe a sync are removed.
    pub sync_deadline: Option<Duration>,
    pub empty_since_ms: i64,
    /// Only those that the log has committed.
    pub offsets: BTreeMap<PartitionId, Committed>,
    /// The topics with offsets to which no member subscribes, and the uptime of the sweep that first saw that.
    pub left_topics: BTreeMap<TopicId, Duration>,
    /// The number of its records that the log has not committed yet.
    pub unwritten: usize,
    /// Its entry among the coordinator's timers.
    pub timer: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Member {
    pub profile: Profile,
    pub assignment: Bytes,
    pub expires: Duration,
    /// The member has not been part of a generation yet.
    pub is_new: bool,
    pub owes_sync: bool,
    /// Its requests that wait for an answer.
    pub joining: Option<Ticket>,
    pub syncing: Option<Ticket>,
    pub listening: Option<Ticket>,
}

impl Member {
    pub fn renew_session(&mut self, now: Now) {
        self.expires = now.uptime + self.profile.session_timeout;
    }

    /// A member cannot heartbeat while it waits for an answer, so its session stands still. A new
    /// one expires regardless: if it has lost its connection, nobody knows its id.
    pub fn deadline(&self) -> Option<Duration> {
        (self.is_new || (self.joining.is_none() && self.syncing.is_none())).then_some(self.expires)
    }

    /// Fails the member's pending JoinGroup and SyncGroup.
    pub fn dismiss(&mut self, error: &Error, out: &mut Outbox) {
        out.effects.extend(self.joining.take().map(|ticket| Effect::Joined(ticket, Err(error.clone()))));
        out.effects.extend(self.syncing.take().map(|ticket| Effect::Synced(ticket, Err(error.clone()))));
        out.effects.extend(self.listening.take().map(|ticket| Effect::Done(ticket, Err(error.clone()))));
    }
}

impl Group {
    pub fn new(name: Arc<str>) -> Self {
        Self {
            name,
            kind: GroupType::Classic,
            phase: Phase::Empty,
            generation: 0,
            protocol_type: String::new(),
            protocol: String::new(),
            leader: String::new(),
            members: BTreeMap::new(),
            consumers: Consumers::default(),
            sharing: Sharing::default(),
            instances: BTreeMap::new(),
            invited: BTreeMap::new(),
            gathers_until: None,
            sync_deadline: None,
            empty_since_ms: 0,
            offsets: BTreeMap::new(),
            left_topics: BTreeMap::new(),
            unwritten: 0,
            timer: None,
        }
    }

    /// Whether the group has no state, in memory or in the log.
    pub fn is_vacant(&self) -> bool {
        let is_gone = self.phase == Phase::Dead || (self.phase == Phase::Empty && self.generation == 0);
        let has_state = !self.invited.is_empty() || !self.offsets.is_empty() || !self.sharing.is_empty();
        is_gone && !has_state && self.unwritten == 0
    }

    pub fn assert_invariants(&self) {
        let (name, classic, others) = (&self.name, self.members.len(), self.consumers.count());
        let has_its_members = match self.phase {
            Phase::Empty | Phase::Dead => classic + others == 0 && self.sharing.workers.is_empty(),
            Phase::Sharing => classic + others == 0 && self.kind == GroupType::Share,
            Phase::Preparing { .. } => others == 0,
            Phase::Completing { .. } | Phase::Stable => {
                others == 0 && self.members.contains_key(&self.leader)
            }
            Phase::ServerSide => classic == 0 && others > 0 && self.kind == GroupType::Consumer,
        };
        assert!(has_its_members, "group {name:?} is {:?} with {classic} and {others} members", self.phase);
        assert!(self.instances.len() <= classic + others, "an instance id of group {name:?} has no member");
    }

    pub fn insert(&mut self, id: String, member: Member) {
        self.instances.extend(member.profile.instance.clone().map(|instance| (instance, id.clone())));
        self.members.insert(id, member);
    }

    /// Checks that `who` is a member now.
    pub fn identify(&mut self, who: &MemberRef) -> Result<&mut Member, Error> {
        if let Some(instance) = &who.instance {
            match self.instances.get(instance) {
                Some(current) if *current == who.id => {}
                Some(current) if !MemberIds::is_later(&who.id, current) => return Err(self.fenced(instance)),
                // This later id came from a coordinator that failed before storing it. Nobody has replaced the
                // member, so it must join again, and not stop as a fenced one would.
                _ => return Err(unknown_member(&self.name, &who.id)),
            }
        }
        self.members.get_mut(&who.id).ok_or_else(|| unknown_member(&self.name, &who.id))
    }

    /// Checks that `who` is a member, and has taken part in the latest rebalance.
    pub fn identify_in(&mut self, who: &MemberRef, generation: i32) -> Result<&mut Member, Error> {
        if generation == self.generation {
            return self.identify(who);
        }
        self.identify(who)?;
        let Self { name, generation: current, .. } = self;
        let message = format!("group {name:?} is in generation {current}, and the member in {generation}");
        Err(Error::new(ErrorCode::IllegalGeneration, message))
    }

    pub fn fenced(&self, instance: &str) -> Error {
        let message = format!("another member of group {:?} has taken instance id {instance:?}", self.name);
        Error::new(ErrorCode::FencedInstance, message)
            .with_help("give each process an instance id of its own")
    }

    pub fn rebalancing(&self) -> Error {
        Error::new(ErrorCode::RebalanceInProgress, format!("group {:?} is rebalancing", self.name))
    }

    /// Why `action` cannot be done to a group that is in use.
    pub fn not_empty(&self, action: &str) -> Error {
        let classic = self.members.iter().map(|(id, member)| (id, &member.profile.client_host));
        let members: Vec<_> = classic.chain(self.consumers.hosts()).chain(self.sharing.hosts()).collect();
        let names = members.iter().map(|(id, host)| format!("{id:?} at {host}"));
        let named = ids::list_some(names, MEMBERS_NAMED, members.len());
        let cause = match members.len() {
            0 => "a member is joining it".to_owned(),
            1 => format!("it has a live member, {named}"),
            count => format!("it has {count} live members: {named}"),
        };
        Error::new(ErrorCode::GroupNotEmpty, format!("cannot {action} group {:?}: {cause}", self.name))
            .with_help("stop its consumers first; one that has crashed stays a member until its session ends")
    }
}
