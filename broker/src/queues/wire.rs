//! Offsets in the calls between brokers.

use std::collections::BTreeMap;

use raftline_proto::internal::QueueOffset;
use raftline_proto::{Error, PartitionId};

pub fn offset_to_wire(id: PartitionId, offset: u64) -> QueueOffset {
    QueueOffset { partition: Some(id.to_ref()), offset }
}

pub fn offset_from_wire(offset: Option<QueueOffset>) -> Result<(PartitionId, u64), Error> {
    let QueueOffset { partition, offset } = offset.unwrap_or_default();
    Ok((PartitionId::from_ref(partition)?, offset))
}

pub fn offsets_to_wire(offsets: &BTreeMap<PartitionId, u64>) -> Vec<QueueOffset> {
    offsets.iter().map(|(id, offset)| offset_to_wire(*id, *offset)).collect()
}

pub fn offsets_from_wire(offsets: Vec<QueueOffset>) -> Result<BTreeMap<PartitionId, u64>, Error> {
    offsets.into_iter().map(Some).map(offset_from_wire).collect()
}
