//! What a group consumer and a broker need of the consumer inside them, beyond the public calls.

use std::collections::BTreeMap;

use raftline_proto::PartitionId;

use super::Consumer;
use crate::{Error, ErrorKind, Position, Result, TopicPartition};

impl Consumer {
    /// Starts on a partition. With no position, it reports that and waits for a seek.
    pub(crate) fn take_over(
        &self,
        topic: &str,
        id: PartitionId,
        position: Option<Position>,
        end: Option<u64>,
    ) {
        self.shared.update(|state| {
            let Some(route) = self.shared.latest_route(state, topic, id.topic) else {
                return state.fetcher.report_deleted(topic);
            };
            state.fetcher.assign(&route, id.index, position.unwrap_or(Position::Start));
            state.fetcher.set_end(id, end);
            if position.is_none() {
                state
                    .fetcher
                    .halt(id, &Error::new(ErrorKind::OffsetOutOfRange, "the group has no commit for it"));
            }
        });
    }

    pub(crate) fn give_up(&self, partitions: &[TopicPartition]) {
        self.shared.update(|state| {
            for TopicPartition { topic, partition, .. } in partitions {
                if let Some(id) = state.fetcher.find(topic, *partition) {
                    state.fetcher.unassign(id);
                }
            }
        });
    }

    pub(crate) fn drop_prefetched(&self) {
        self.shared.update(|state| state.fetcher.drop_prefetched());
    }

    pub(crate) fn stop_at(&self, ends: &BTreeMap<PartitionId, u64>) {
        self.shared.update(|state| {
            state.whole_topics.clear();
            state.fetcher.stop_at(ends);
        });
    }

    /// Seeks, and returns the offset that `position` stands for.
    pub(crate) async fn seek_exactly(
        &mut self,
        topic: &str,
        partition: u32,
        position: Position,
    ) -> Result<u64> {
        let offset = self.resolve(&self.route_of(topic, partition)?, &[partition], position).await?[0];
        self.seek(topic, partition, Position::Offset(offset)).await.map(|()| offset)
    }
}
