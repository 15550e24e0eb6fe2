//! The samples about transactions.

use kafka_protocol::messages::*;

use super::{Sample, Subject, sample};
use raftline_testing::wire::text;

impl Subject {
    pub(super) fn of_transactions(&self, key: ApiKey, v: i16) -> Option<Sample> {
        let (name, id, group): (TopicName, TransactionalId, GroupId) =
            (text(&self.topic), text(&self.topic), text(&self.idle_group));
        let (producer, epoch) = self.producer;
        Some(match key {
            ApiKey::AddPartitionsToTxn => {
                let topic = message!(add_partitions_to_txn_request::AddPartitionsToTxnTopic {
                    name: name,
                    partitions: vec![0]
                });
                let request = message!(AddPartitionsToTxnRequest {
                    v3_and_below_transactional_id: id,
                    v3_and_below_producer_id: producer,
                    v3_and_below_producer_epoch: epoch,
                    v3_and_below_topics: vec![topic],
                });
                sample(v, request)
            }
            ApiKey::AddOffsetsToTxn => {
                let request = message!(AddOffsetsToTxnRequest { transactional_id: id, group_id: group });
                sample(v, request.with_producer_id(producer).with_producer_epoch(epoch))
            }
            ApiKey::TxnOffsetCommit => sample(v, self.outsider().commit_within()),
            ApiKey::EndTxn => {
                let request = message!(EndTxnRequest { transactional_id: id, committed: true });
                sample(v, request.with_producer_id(producer).with_producer_epoch(epoch))
            }
            ApiKey::DescribeTransactions => {
                sample(v, message!(DescribeTransactionsRequest { transactional_ids: vec![id] }))
            }
            ApiKey::ListTransactions => {
                let request = message!(ListTransactionsRequest { state_filters: vec!["Ongoing".into()] });
                sample(v, request.with_transactional_id_pattern((v >= 2).then(|| ".+".into())))
            }
            _ => return None,
        })
    }
}
