//! What is reported about a group whose coordinator assigns.

use raftline_proto::consumer_protocol::{Assignment, Subscription};

use super::ConsumerBeat;
use super::classic::by_name;
use crate::group::description::ConsumerDescription;
use crate::group::state::Group;
use crate::group::state::consumer::Consumer;
use crate::group::{Description, GroupState, GroupType, MemberDescription, MemberRef, Summary};

impl Group {
    pub(in crate::group) fn summarize_consumers(&self) -> Summary {
        let members = self.consumers.members.values();
        let reconciling_members = members.clone().filter(|one| !one.is_at_rest(self.generation)).count();
        Summary {
            name: self.name.to_string(),
            kind: GroupType::Consumer,
            state: match reconciling_members {
                _ if self.consumers.is_stale => GroupState::Assigning,
                0 => GroupState::Stable,
                _ => GroupState::Reconciling,
            },
            protocol_type: self.protocol_type.clone(),
            members: members.len(),
            classic_members: members.filter(|one| one.classic.is_some()).count(),
            reconciling_members,
        }
    }

    /// Subscriptions and assignments are given in the classic encoding too, for tools that know no other.
    pub(in crate::group) fn describe_consumers(&self) -> Description {
        let names = self.consumers.layout.names();
        let describe = |(id, member): (&String, &Consumer)| {
            let topics = member.wish.all_topics().map(ToString::to_string).collect();
            let partitions = by_name(&member.assigned, |id| names.get(&id).copied());
            MemberDescription {
                member: MemberRef { id: id.clone(), instance: member.profile.instance.clone() },
                client_id: member.profile.client_id.clone(),
                client_host: member.profile.client_host.clone(),
                metadata: Subscription { topics, ..Default::default() }.encode(),
                assignment: Assignment { partitions, user_data: None }.encode(),
                consumer: Some(ConsumerDescription {
                    kind: if member.classic.is_some() { GroupType::Classic } else { GroupType::Consumer },
                    epoch: if member.is_away { ConsumerBeat::STEP_AWAY } else { member.epoch },
                    rack: member.rack.clone(),
                    topics: member.wish.topics.iter().map(ToString::to_string).collect(),
                    pattern: member.wish.pattern.clone(),
                    assigned: member.assigned.clone(),
                    target: member.target.clone(),
                }),
            }
        };
        Description {
            summary: self.summarize_consumers(),
            generation: self.generation,
            protocol: self.consumers.assignor.name().into(),
            members: self.consumers.members.iter().map(describe).collect(),
        }
    }
}
