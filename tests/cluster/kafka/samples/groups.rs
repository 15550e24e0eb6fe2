//! The samples about groups.

use kafka_protocol::messages::*;

use super::{Sample, Subject, sample};
use raftline_testing::wire::text;

impl Subject {
    pub(super) fn of_groups(&self, key: ApiKey, v: i16) -> Option<Sample> {
        let (name, group, idle): (TopicName, GroupId, GroupId) =
            (text(&self.topic), text(&self.group), text(&self.idle_group));
        let (member, generation) = (self.member.clone(), self.generation);
        Some(match key {
            ApiKey::FindCoordinator if v < 4 => sample(v, message!(FindCoordinatorRequest { key: group.0 })),
            ApiKey::FindCoordinator => {
                sample(v, message!(FindCoordinatorRequest { coordinator_keys: vec![group.0, idle.0] }))
            }
            ApiKey::JoinGroup => sample(v, self.join(v)),
            ApiKey::SyncGroup => {
                use sync_group_request::*;
                let share = message!(SyncGroupRequestAssignment {
                    member_id: member.clone(),
                    assignment: "all".into()
                });
                let request = message!(SyncGroupRequest {
                    group_id: group,
                    generation_id: generation,
                    member_id: member
                });
                sample(v, request.with_assignments(vec![share]))
            }
            ApiKey::Heartbeat => sample(
                v,
                message!(HeartbeatRequest { group_id: group, generation_id: generation, member_id: member }),
            ),
            ApiKey::LeaveGroup if v < 3 => {
                sample(v, message!(LeaveGroupRequest { group_id: group, member_id: member }))
            }
            ApiKey::LeaveGroup => {
                let member = message!(leave_group_request::MemberIdentity { member_id: member });
                sample(v, message!(LeaveGroupRequest { group_id: group, members: vec![member] }))
            }
            ApiKey::OffsetCommit => sample(v, self.commit()),
            ApiKey::OffsetFetch if v < 8 => {
                use offset_fetch_request::*;
                let topic = message!(OffsetFetchRequestTopic { name: name, partition_indexes: vec![0, 1] });
                sample(v, message!(OffsetFetchRequest { group_id: idle, topics: Some(vec![topic]) }))
            }
            ApiKey::OffsetFetch => {
                use offset_fetch_request::*;
                let topic = message!(OffsetFetchRequestTopics {
                    name: name,
                    topic_id: self.topic_id,
                    partition_indexes: vec![0, 1]
                });
                let some = message!(OffsetFetchRequestGroup { group_id: group, topics: Some(vec![topic]) });
                let all = message!(OffsetFetchRequestGroup { group_id: idle, topics: None });
                sample(v, message!(OffsetFetchRequest { groups: vec![some, all] }))
            }
            ApiKey::OffsetDelete => {
                use offset_delete_request::*;
                let topic =
                    message!(OffsetDeleteRequestTopic { name: name, partitions: vec![Default::default()] });
                sample(v, message!(OffsetDeleteRequest { group_id: idle, topics: vec![topic] }))
            }
            ApiKey::ConsumerGroupHeartbeat => {
                let request = self.consumer_join("first").with_member_epoch(1);
                sample(v, request.with_subscribed_topic_regex((v >= 1).then(|| "no-such-.*".into())))
            }
            ApiKey::ConsumerGroupDescribe => sample(
                v,
                message!(ConsumerGroupDescribeRequest {
                    group_ids: vec![text(&self.consumer_group)],
                    include_authorized_operations: true
                }),
            ),
            ApiKey::DescribeGroups => sample(
                v,
                message!(DescribeGroupsRequest {
                    groups: vec![group, idle],
                    include_authorized_operations: v >= 3
                }),
            ),
            ApiKey::ListGroups => sample(
                v,
                message!(ListGroupsRequest {
                    states_filter: Vec::from_iter((v >= 4).then(|| "Stable".into()))
                }),
            ),
            ApiKey::DeleteGroups => sample(v, message!(DeleteGroupsRequest { groups_names: vec![idle] })),
            _ => return None,
        })
    }
}
