//! The life of the metadata between two recoveries of the quorum.
//!
//! A recovery goes on from one controller's copy, which may lack entries that brokers have applied.
//! Offsets and epochs from before it therefore prove nothing, and nodes compare recovery epochs first.

use raftline_proto::{BrokerEpoch, LeaderEpoch, internal as wire};

/// The default is the recovery epoch in which the cluster was founded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecoveryEpoch {
    /// Rises with each recovery.
    pub number: u32,
    /// Tells apart two recoveries that started from copies of one recovery epoch.
    pub id: u64,
    /// Every registration of an earlier recovery epoch has a lower broker epoch, and every later one a higher.
    pub broker_epoch: BrokerEpoch,
    /// The same for leaderships. The recovery left every partition here, with no leader.
    pub leader_epoch: LeaderEpoch,
}

impl RecoveryEpoch {
    /// Whether this recovery epoch is `other`, or has replaced it.
    pub fn covers(self, other: RecoveryEpoch) -> bool {
        self == other || self.number > other.number
    }

    /// The leader epoch with which a new partition starts.
    pub fn first_leader_epoch(self) -> LeaderEpoch {
        if self.number == 0 { LeaderEpoch(0) } else { self.leader_epoch.next() }
    }

    /// Absent for a cluster that has never been recovered.
    pub fn to_wire(self) -> Option<wire::RecoveryEpoch> {
        (self.number > 0).then_some(wire::RecoveryEpoch {
            number: self.number,
            id: self.id,
            broker_epoch: self.broker_epoch.0,
            leader_epoch: self.leader_epoch.0,
        })
    }

    pub fn from_wire(form: Option<wire::RecoveryEpoch>) -> RecoveryEpoch {
        let wire::RecoveryEpoch { number, id, broker_epoch, leader_epoch } = form.unwrap_or_default();
        RecoveryEpoch {
            number,
            id,
            broker_epoch: BrokerEpoch(broker_epoch),
            leader_epoch: LeaderEpoch(leader_epoch),
        }
    }
}
