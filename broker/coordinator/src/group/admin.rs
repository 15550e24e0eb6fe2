//! Listing, describing and deleting groups.

use raftline_proto::{Error, ErrorCode};

use super::description::{Description, GroupState, MemberDescription, Summary};
use super::record::Record;
use super::state::{Group, Member, Phase};
use super::{Coordinator, MemberRef, Outbox, Ticket, live, no_such_group};

impl Coordinator {
    /// In order of name.
    pub fn list(&self) -> impl Iterator<Item = Summary> {
        self.groups.values().filter_map(Group::summary)
    }

    pub fn describe(&self, name: &str) -> Result<Description, Error> {
        self.groups.get(name).and_then(Group::describe).ok_or_else(|| {
            no_such_group(name, ErrorCode::UnknownGroup)
                .with_help("see the groups with `raftline group list`")
        })
    }

    /// Deletes a group that has no members, with its offsets. Answered by [`Effect::Done`](super::Effect::Done).
    pub fn delete(&mut self, name: &str, ticket: Ticket) -> Result<(), Error> {
        self.out.writes.check_open()?;
        let group = live(&mut self.groups, name, ErrorCode::UnknownGroup)?;
        if group.phase != Phase::Empty {
            return Err(group.not_empty("delete"));
        }
        let tombstones = group.die(&mut self.offset_bytes, &self.out);
        group.write_and_answer(tombstones, ticket, &mut self.out);
        Ok(())
    }
}

impl Group {
    /// Returns the tombstones for all that the log has or will have of this group.
    pub(super) fn die(&mut self, total_bytes: &mut usize, out: &Outbox) -> Vec<Record> {
        self.phase = Phase::Dead;
        self.invited.clear();
        let offsets =
            self.partitions_ever_written(&out.writes).into_iter().map(|id| Record::Offset(id, None));
        let queues = Vec::from_iter(self.sharing.queues.keys().copied());
        offsets.chain(self.drop_queues(&queues, total_bytes)).chain([Record::Group(None)]).collect()
    }

    fn summary(&self) -> Option<Summary> {
        let state = match self.phase {
            Phase::Empty => GroupState::Empty,
            Phase::Sharing => return Some(self.summarize_workers()),
            Phase::Preparing { .. } => GroupState::PreparingRebalance,
            Phase::Completing { .. } => GroupState::CompletingRebalance,
            Phase::Stable => GroupState::Stable,
            Phase::ServerSide => return Some(self.summarize_consumers()),
            Phase::Dead => return None,
        };
        let members = self.members.len();
        Some(Summary {
            name: self.name.to_string(),
            kind: self.kind,
            state,
            protocol_type: self.protocol_type.clone(),
            members,
            classic_members: members,
            reconciling_members: if state == GroupState::Stable { 0 } else { members },
        })
    }

    fn describe(&self) -> Option<Description> {
        if self.phase == Phase::ServerSide {
            return Some(self.describe_consumers());
        } else if self.phase == Phase::Sharing {
            return Some(self.describe_workers());
        }
        let protocol = (self.phase == Phase::Stable).then_some(&self.protocol);
        let describe = |(id, Member { profile, assignment, .. }): (&String, &Member)| MemberDescription {
            member: MemberRef { id: id.clone(), instance: profile.instance.clone() },
            client_id: profile.client_id.clone(),
            client_host: profile.client_host.clone(),
            metadata: protocol.and_then(|name| profile.metadata(name)).cloned().unwrap_or_default(),
            assignment: protocol.map(|_| assignment.clone()).unwrap_or_default(),
            consumer: None,
        };
        Some(Description {
            summary: self.summary()?,
            generation: self.generation,
            protocol: protocol.cloned().unwrap_or_default(),
            members: self.members.iter().map(describe).collect(),
        })
    }
}
