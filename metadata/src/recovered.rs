//! What an image shows of the last recovery of the quorum.

use crate::{Broker, Image, Members, Partition, RecoveryEpoch};

impl Image {
    pub fn recovery_epoch(&self) -> RecoveryEpoch {
        self.recovery_epoch
    }

    /// A [`Partition::new`] whose leader epoch is above any that a lost partition of its name had.
    pub fn new_partition(&self, replicas: Members) -> Partition {
        Partition { leader_epoch: self.recovery_epoch.first_leader_epoch(), ..Partition::new(replicas) }
    }

    /// Whether `partition` has had no leader since the quorum was recovered.
    pub fn is_recovering(&self, partition: &Partition) -> bool {
        self.recovery_epoch.number > 0
            && partition.leader.is_none()
            && partition.leader_epoch == self.recovery_epoch.leader_epoch
    }

    /// The brokers that have not registered since the quorum was recovered.
    pub fn missing_since_recovery(&self) -> impl Iterator<Item = &Broker> {
        self.brokers().filter(|broker| broker.epoch < self.recovery_epoch.broker_epoch)
    }
}
