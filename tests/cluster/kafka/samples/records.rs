//! The samples about records.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;

use super::{Sample, Subject, TIMEOUT_MS, sample};
use raftline_testing::wire::{self, text};

impl Subject {
    pub(super) fn of_records(&self, key: ApiKey, v: i16) -> Option<Sample> {
        let name: TopicName = text(&self.topic);
        Some(match key {
            ApiKey::Produce if v < 3 => Sample {
                prelude: None,
                request: wire::encode_early_produce(v, &self.produce()),
                errors: |version, response| {
                    // After the code: the offset, and then the fields that versions 2 and 1 added.
                    let code = &response[response.len() - [10, 14, 22][version as usize]..];
                    Vec::from_iter(ResponseError::try_from_code(i16::from_be_bytes([code[0], code[1]])))
                },
            },
            ApiKey::Produce => sample(v, self.produce()),
            ApiKey::Fetch => sample(v, self.fetch()),
            ApiKey::InitProducerId => sample(v, message!(InitProducerIdRequest { transactional_id: None })),
            ApiKey::ListOffsets => {
                use list_offsets_request::*;
                let partitions =
                    [-1, -2, -3, 0].map(|time| message!(ListOffsetsPartition { timestamp: time }));
                let topic = message!(ListOffsetsTopic { name: name, partitions: partitions.into() });
                sample(v, message!(ListOffsetsRequest { topics: vec![topic] }))
            }
            ApiKey::OffsetForLeaderEpoch => {
                use offset_for_leader_epoch_request::*;
                let topic =
                    message!(OffsetForLeaderTopic { topic: name, partitions: vec![Default::default()] });
                sample(v, message!(OffsetForLeaderEpochRequest { topics: vec![topic] }))
            }
            ApiKey::DeleteRecords => {
                use delete_records_request::*;
                let topic = message!(DeleteRecordsTopic { name: name, partitions: vec![Default::default()] });
                sample(v, message!(DeleteRecordsRequest { topics: vec![topic], timeout_ms: TIMEOUT_MS }))
            }
            ApiKey::DescribeProducers => {
                let topic = message!(describe_producers_request::TopicRequest {
                    name: name,
                    partition_indexes: vec![0]
                });
                sample(v, message!(DescribeProducersRequest { topics: vec![topic] }))
            }
            ApiKey::DescribeLogDirs => {
                use describe_log_dirs_request::*;
                let topic = message!(DescribableLogDirTopic { topic: name, partitions: vec![0] });
                sample(v, message!(DescribeLogDirsRequest { topics: Some(vec![topic]) }))
            }
            _ => return None,
        })
    }
}
