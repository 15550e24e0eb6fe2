//! Syncing: the leader's assignment goes to the log, and from there to the members.

use std::collections::BTreeMap;

use bytes::Bytes;
use raftline_proto::{Error, ErrorCode, Now};

use super::record::Record;
use super::state::{Group, Phase};
use super::writes::Then;
use super::{Coordinator, Effect, MemberRef, Outbox, Ticket, limits, live};

#[derive(Clone, Debug, Default)]
pub struct SyncRequest {
    pub group: String,
    pub member: MemberRef,
    pub generation: i32,
    /// What the member believes that the group uses, if it says.
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    /// By member id. Only the leader's count.
    pub assignments: BTreeMap<String, Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synced {
    pub protocol_type: String,
    pub protocol: String,
    pub assignment: Bytes,
}

impl Coordinator {
    /// Answered by [`Effect::Synced`].
    pub fn sync(&mut self, sync: SyncRequest, ticket: Ticket, now: Now) -> Result<(), Error> {
        live(&mut self.groups, &sync.group, ErrorCode::UnknownMember)?.sync(
            &sync,
            ticket,
            &mut self.out,
            now,
        )?;
        self.settle(&sync.group, now);
        Ok(())
    }
}

impl Group {
    fn sync(&mut self, sync: &SyncRequest, ticket: Ticket, out: &mut Outbox, now: Now) -> Result<(), Error> {
        if self.phase == Phase::ServerSide {
            return self.sync_consumer(sync, ticket, out, now);
        }
        self.identify_in(&sync.member, sync.generation)?;
        // A group that has just turned classic has neither until its members have joined again.
        if self.leader.is_empty() && self.protocol.is_empty() {
            return Err(self.rebalancing());
        }
        let differs =
            |claimed: &Option<String>, actual: &str| claimed.as_ref().is_some_and(|one| one != actual);
        if differs(&sync.protocol_type, &self.protocol_type) || differs(&sync.protocol, &self.protocol) {
            let Self { name, protocol, protocol_type, .. } = self;
            let message = format!("group {name:?} uses protocol {protocol:?} of type {protocol_type:?}");
            return Err(Error::new(ErrorCode::InconsistentGroupProtocol, message));
        }
        match self.phase {
            Phase::Completing { assigned: false } if self.leader == sync.member.id => {
                self.assign(&sync.assignments, out)?;
            }
            // The first assignment of a generation stands, whatever its leader sends later.
            Phase::Completing { .. } | Phase::Stable => {}
            _ => return Err(self.rebalancing()),
        }
        let superseded = self.rebalancing();
        let member = self.identify(&sync.member)?;
        member.owes_sync = false;
        out.effects.extend(member.syncing.replace(ticket).map(|old| Effect::Synced(old, Err(superseded))));
        if self.phase == Phase::Stable {
            self.hand_out(out, now);
        }
        Ok(())
    }

    fn assign(&mut self, assignments: &BTreeMap<String, Bytes>, out: &mut Outbox) -> Result<(), Error> {
        out.writes.check_open()?;
        limits::check_group_bytes(&self.name, "assignments", assignments.values().map(Bytes::len).sum())?;
        for (id, member) in &mut self.members {
            member.assignment =
                assignments.get(id).map(|given| Bytes::copy_from_slice(given)).unwrap_or_default();
        }
        self.phase = Phase::Completing { assigned: true };
        self.write(Record::Group(Some(self.stored())), out);
        out.writes.then(Then::Stabilize { generation: self.generation });
        Ok(())
    }

    /// The log has committed the assignment of `generation`, which the group may have left since.
    pub(super) fn stabilize(&mut self, generation: i32, out: &mut Outbox, now: Now) {
        if self.generation == generation && matches!(self.phase, Phase::Completing { .. }) {
            tracing::info!(
                "group {:?} is stable in generation {generation}, with {} members",
                self.name,
                self.members.len()
            );
            self.phase = Phase::Stable;
            self.hand_out(out, now);
        }
    }

    fn hand_out(&mut self, out: &mut Outbox, now: Now) {
        for member in self.members.values_mut() {
            let Some(ticket) = member.syncing.take() else { continue };
            member.renew_session(now);
            let synced = Synced {
                protocol_type: self.protocol_type.clone(),
                protocol: self.protocol.clone(),
                assignment: member.assignment.clone(),
            };
            out.effects.push(Effect::Synced(ticket, Ok(synced)));
        }
    }
}
