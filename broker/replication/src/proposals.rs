//! The changes that replicas ask the controller for, as with Kafka's AlterPartition (KIP-497).

use raftline_proto::internal::PartitionProposal;
use raftline_proto::internal::partition_proposal::Kind;
use raftline_proto::{PartitionEpoch, PartitionId, PartitionMap, PartitionSet};

use super::common::PARTITIONS_PER_TURN;
use super::effect::Effect;
use super::host::Host;

#[derive(Default)]
pub(super) struct Proposals {
    /// A proposal is repeated until its partition's epoch changes.
    open: PartitionMap<PartitionProposal>,
    unsent: PartitionSet,
}

impl Proposals {
    pub fn add(&mut self, host: &mut Host, id: PartitionId, epoch: PartitionEpoch, kind: Kind) {
        let (topic_id, partition) = (id.topic.to_bytes(), id.index);
        self.open.insert(
            id,
            PartitionProposal { topic_id, partition, partition_epoch: epoch.0, kind: Some(kind) },
        );
        if self.unsent.is_empty() {
            host.effects.push(Effect::ProposalsReady);
        }
        self.unsent.insert(id);
    }

    /// `epoch` is `None` if the partition has no replica here.
    pub fn on_metadata(&mut self, id: PartitionId, epoch: Option<PartitionEpoch>) {
        if self.open.get(&id).is_some_and(|proposal| Some(PartitionEpoch(proposal.partition_epoch)) != epoch)
        {
            self.open.swap_remove(&id);
        }
    }

    pub fn repeat(&mut self, host: &mut Host) {
        self.unsent.extend(self.open.keys());
        if !self.unsent.is_empty() {
            host.effects.push(Effect::ProposalsReady);
        }
    }

    pub fn poll(&mut self) -> Vec<PartitionProposal> {
        let unsent = std::iter::from_fn(|| self.unsent.pop());
        unsent.filter_map(|id| self.open.get(&id).cloned()).take(PARTITIONS_PER_TURN).collect()
    }
}
