//! The samples about share groups.

use kafka_protocol::messages::*;
use raftline_testing::wait_until;
use raftline_testing::wire::{self, Connection, text};

use super::{Sample, Subject, TIMEOUT_MS, sample};

const ACCEPT: i8 = 1;

/// Its first offset, its last, and its types.
pub type AckBatch<'a> = (i64, i64, &'a [i8]);

impl Subject {
    /// Makes both groups share groups. The idle one is at the start of the topic.
    pub fn with_share_groups(mut self, connection: &mut Connection) -> Subject {
        (self.group, self.idle_group) =
            (format!("{}-queue", self.topic), format!("{}-idle-queue", self.topic));
        self.generation = 0;
        wait_until("the share group to form", || {
            let joined = connection.call(1, &self.share_heartbeat());
            self.generation = joined.member_epoch;
            joined.error_code == 0
        });
        wait_until("the reset", || self.ask(connection, ApiKey::AlterShareGroupOffsets, 0).is_empty());
        self
    }

    pub fn share_heartbeat(&self) -> ShareGroupHeartbeatRequest {
        message!(ShareGroupHeartbeatRequest {
            group_id: text(&self.group),
            member_id: "first".into(),
            member_epoch: self.generation,
            rack_id: Some("rack".into()),
            subscribed_topic_names: Some(vec![text(&self.topic)]),
        })
    }

    /// Opens a session in the idle group, and waits for a record.
    pub fn share_fetch(&self, member: &str) -> ShareFetchRequest {
        let topic = message!(share_fetch_request::FetchTopic {
            topic_id: self.topic_id,
            partitions: vec![Default::default()]
        });
        message!(ShareFetchRequest {
            group_id: Some(text(&self.idle_group)),
            member_id: Some(text(member)),
            max_wait_ms: TIMEOUT_MS,
            min_bytes: 1,
            max_bytes: 1 << 20,
            max_records: 100,
            batch_size: 100,
            topics: vec![topic],
        })
    }

    pub fn share_acknowledge(
        &self,
        member: &str,
        epoch: i32,
        batches: &[AckBatch],
    ) -> ShareAcknowledgeRequest {
        use share_acknowledge_request::*;
        let batches = batches.iter().map(|&(first, last, types)| {
            message!(AcknowledgementBatch {
                first_offset: first,
                last_offset: last,
                acknowledge_types: types.into()
            })
        });
        let partition = message!(AcknowledgePartition { acknowledgement_batches: batches.collect() });
        message!(ShareAcknowledgeRequest {
            group_id: Some(text(&self.idle_group)),
            member_id: Some(text(member)),
            share_session_epoch: epoch,
            topics: vec![message!(AcknowledgeTopic { topic_id: self.topic_id, partitions: vec![partition] })],
        })
    }

    pub(super) fn of_shares(&self, key: ApiKey, v: i16) -> Option<Sample> {
        let (name, idle): (TopicName, GroupId) = (text(&self.topic), text(&self.idle_group));
        // A session may outlast its client for a moment, and belongs to its user.
        let member = format!("{:016x}", fastrand::u64(..));
        Some(match key {
            ApiKey::ShareGroupHeartbeat => sample(v, self.share_heartbeat()),
            ApiKey::ShareGroupDescribe => sample(
                v,
                message!(ShareGroupDescribeRequest {
                    group_ids: vec![text(&self.group)],
                    include_authorized_operations: true
                }),
            ),
            ApiKey::ShareFetch => {
                sample(v, self.share_fetch(&member).with_share_acquire_mode((v >= 2).into()))
            }
            ApiKey::ShareAcknowledge => Sample {
                prelude: Some(wire::encode(v, &self.share_fetch(&member))),
                ..sample(v, self.share_acknowledge(&member, 1, &[(0, 0, &[ACCEPT])]))
            },
            ApiKey::DescribeShareGroupOffsets => {
                use describe_share_group_offsets_request::*;
                let topic = message!(DescribeShareGroupOffsetsRequestTopic {
                    topic_name: name,
                    partitions: vec![0, 1]
                });
                let groups = [(idle, Some(vec![topic])), (text(&self.group), None)].map(|(group, topics)| {
                    message!(DescribeShareGroupOffsetsRequestGroup { group_id: group, topics: topics })
                });
                sample(v, message!(DescribeShareGroupOffsetsRequest { groups: groups.into() }))
            }
            ApiKey::AlterShareGroupOffsets => {
                let topic = message!(alter_share_group_offsets_request::AlterShareGroupOffsetsRequestTopic {
                    topic_name: name,
                    partitions: vec![Default::default()]
                });
                sample(v, message!(AlterShareGroupOffsetsRequest { group_id: idle, topics: vec![topic] }))
            }
            ApiKey::DeleteShareGroupOffsets => {
                use delete_share_group_offsets_request::*;
                let topic = message!(DeleteShareGroupOffsetsRequestTopic { topic_name: name });
                sample(v, message!(DeleteShareGroupOffsetsRequest { group_id: idle, topics: vec![topic] }))
            }
            _ => return None,
        })
    }
}
