//! Partitions and offsets in the calls between brokers.

use std::collections::BTreeMap;

use raftline_proto::internal::{QueueOffset, QueuedPartition};
use raftline_proto::{Error, PartitionId};

pub fn partition_to_wire(id: PartitionId) -> QueuedPartition {
    QueuedPartition { topic_id: id.topic.to_bytes(), index: id.index }
}

pub fn partition_from_wire(partition: Option<QueuedPartition>) -> Result<PartitionId, Error> {
    let QueuedPartition { topic_id, index } = partition.unwrap_or_default();
    PartitionId::from_wire(&topic_id, index)
}

pub fn partitions_from_wire(partitions: Vec<QueuedPartition>) -> Result<Vec<PartitionId>, Error> {
    partitions.into_iter().map(Some).map(partition_from_wire).collect()
}

pub fn offset_to_wire(id: PartitionId, offset: u64) -> QueueOffset {
    QueueOffset { partition: Some(partition_to_wire(id)), offset }
}

pub fn offset_from_wire(offset: Option<QueueOffset>) -> Result<(PartitionId, u64), Error> {
    let QueueOffset { partition, offset } = offset.unwrap_or_default();
    Ok((partition_from_wire(partition)?, offset))
}

pub fn offsets_to_wire(offsets: &BTreeMap<PartitionId, u64>) -> Vec<QueueOffset> {
    offsets.iter().map(|(id, offset)| offset_to_wire(*id, *offset)).collect()
}

pub fn offsets_from_wire(offsets: Vec<QueueOffset>) -> Result<BTreeMap<PartitionId, u64>, Error> {
    offsets.into_iter().map(Some).map(offset_from_wire).collect()
}
