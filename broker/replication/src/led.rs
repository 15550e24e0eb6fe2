//! The partitions that this shard leads.

use raftline_proto::{BrokerId, Error, ErrorCode, LeaderEpoch, Offset, PartitionId, PartitionMap, walk_step};

use super::common::PARTITIONS_PER_TURN;
use super::host::Host;
use super::leader::Leader;

/// One broker's time as the leader of one partition.
///
/// A coordinator's memory reflects its log as of one epoch, so its calls name that. If the broker has lost the
/// partition and won it back, others may have written in between, and the coordinator must load again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leadership {
    pub partition: PartitionId,
    pub epoch: LeaderEpoch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogBounds {
    pub start: Offset,
    pub high_watermark: Offset,
    pub end: Offset,
}

#[derive(Default)]
pub(super) struct LedPartitions {
    leaders: PartitionMap<Box<Leader>>,
    /// Those that the next tick must look at.
    unsettled: Vec<PartitionId>,
}

impl LedPartitions {
    /// The leader of `id`, or why this broker does not act as one.
    pub fn require(&self, host: &Host, id: PartitionId) -> Result<&Leader, Error> {
        self.get(id).ok_or_else(|| host.not_leading(id))
    }

    pub fn get(&self, id: PartitionId) -> Option<&Leader> {
        self.leaders.get(&id).map(|leader| &**leader)
    }

    pub fn get_mut(&mut self, id: PartitionId) -> Option<&mut Leader> {
        self.leaders.get_mut(&id).map(|leader| &mut **leader)
    }

    pub fn ids(&self) -> impl Iterator<Item = PartitionId> {
        self.leaders.keys().copied()
    }

    /// The [next step](walk_step) of a walk that unsettles the partitions that are not [settled](Leader::is_settled).
    pub fn check(&mut self, left: &mut usize, has_stream: impl Fn(BrokerId) -> bool) {
        for index in walk_step(self.leaders.len(), left, PARTITIONS_PER_TURN) {
            if !self.leaders[index].is_settled(&has_stream) {
                self.unsettle(self.leaders.keys()[index]);
            }
        }
    }

    pub fn insert(&mut self, id: PartitionId, leader: Box<Leader>) {
        self.leaders.insert(id, leader);
    }

    pub fn remove(&mut self, id: PartitionId) -> Option<Box<Leader>> {
        self.leaders.swap_remove(&id)
    }

    pub fn unsettle(&mut self, id: PartitionId) {
        self.get_mut_unsettled(id);
    }

    /// For a change that the next tick must follow up.
    pub fn get_mut_unsettled(&mut self, id: PartitionId) -> Option<&mut Leader> {
        let leader = self.leaders.get_mut(&id)?;
        if !std::mem::replace(&mut leader.is_unsettled, true) {
            self.unsettled.push(id);
        }
        Some(leader)
    }

    #[cfg(test)]
    pub fn unsettled_count(&self) -> usize {
        self.unsettled.len()
    }

    pub fn take_unsettled(&mut self) -> Vec<PartitionId> {
        std::mem::take(&mut self.unsettled)
    }

    /// Fails once the leadership is over.
    pub fn bounds(&self, host: &Host, of: Leadership) -> Result<LogBounds, Error> {
        if self.require(host, of.partition)?.epoch != of.epoch {
            let name = host.image.partition_name(of.partition);
            return Err(Error::new(ErrorCode::NotLeader, format!("epoch {} of {name} is over", of.epoch)));
        }
        let log = host.logs.get(of.partition);
        Ok(LogBounds { start: log.start(), high_watermark: log.high_watermark(), end: log.end() })
    }
}
