//! What a group consumer does for a transaction that commits its offsets.

use std::collections::BTreeMap;

use raftline_proto::v1;

use super::GroupConsumer;
use crate::{Error, ErrorKind, Position, Result, TopicPartition};

/// What the application has received since its last transaction ended.
#[derive(Debug, Default)]
pub(super) struct Unsettled {
    /// Where that starts in each partition.
    pub firsts: BTreeMap<TopicPartition, u64>,
    /// One of those has gone to another member, which reads the same records again.
    is_spoilt: bool,
}

impl Unsettled {
    pub fn on_gone(&mut self, partitions: &[TopicPartition]) {
        partitions.iter().for_each(|partition| self.is_spoilt |= self.firsts.remove(partition).is_some());
    }
}

impl GroupConsumer {
    /// `None` if nothing has been received.
    pub(crate) fn offsets_to_commit(&self) -> Result<Option<v1::CommitGroupOffsetsRequest>> {
        let config = &self.shared.config;
        if config.auto_commit.is_some() {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "a consumer that commits by itself cannot be part of a transaction",
            )
            .with_help("set GroupConfig::manual_commit"));
        }
        let state = self.shared.state.lock();
        if state.unsettled.firsts.is_empty() && !state.unsettled.is_spoilt {
            return Ok(None);
        }
        let owned_partitions = &state.member.owned_partitions;
        let topic_ids: BTreeMap<_, _> = owned_partitions.topic_ids().collect();
        let offset = |at: &TopicPartition| {
            let (topic_id, offset) =
                (topic_ids.get(at)?.to_bytes(), self.reader.position(&at.topic, at.partition)?);
            Some(v1::GroupOffset {
                topic: at.topic.to_string(),
                topic_id,
                partition: at.partition,
                offset,
                ..Default::default()
            })
        };
        let offsets = state.unsettled.firsts.keys().map(offset).collect::<Option<_>>();
        let is_whole = !state.unsettled.is_spoilt && !owned_partitions.has_untold_loss();
        let ((id, generation), offsets) =
            state.member.identity().zip(offsets).filter(|_| is_whole).ok_or_else(|| {
                Error::new(
                    ErrorKind::CommitRefused,
                    "the group has moved a partition that the transaction read from",
                )
            })?;
        Ok(Some(v1::CommitGroupOffsetsRequest {
            group: config.group.clone(),
            member: Some(v1::GroupMemberRef {
                member_id: id.into(),
                instance_id: config.instance_id.clone().unwrap_or_default(),
            }),
            generation: Some(generation),
            offsets,
            ..Default::default()
        }))
    }

    pub(crate) async fn commit_within(&self, request: v1::CommitGroupOffsetsRequest) -> Result<()> {
        let (request, patience) = (&request, self.shared.config.consumer.timeout);
        let answer = self
            .shared
            .coordinator
            .call(patience, |mut to| async move { to.commit_group_offsets(request.clone()).await });
        let failure =
            answer.await.map_err(Error::from_wire)?.failures.into_iter().find_map(|failure| failure.error);
        failure.map_or(Ok(()), |error| Err(Error::from_wire(error)))
    }

    pub(crate) async fn on_transaction_ended(&mut self, committed: bool) -> Result<()> {
        let Unsettled { firsts, .. } = std::mem::take(&mut self.shared.state.lock().unsettled);
        for (TopicPartition { topic, partition, .. }, first) in firsts.into_iter().filter(|_| !committed) {
            if self.position(&topic, partition).is_some() {
                self.seek(&topic, partition, Position::Offset(first)).await?;
            }
        }
        Ok(())
    }
}
