//! The registrations of restarted brokers, while the controller takes away what each restart has cost.

use std::collections::BTreeMap;

use raftline_metadata::Reason;
use raftline_proto::BrokerId;

use super::round::{Registration, Ticket};

/// At most one for each broker.
pub(super) type Arrivals = BTreeMap<BrokerId, Arrival>;

/// A registration that waits for the sweep of its broker's partitions.
#[derive(Debug)]
pub(super) struct Arrival {
    pub registration: Registration,
    pub tickets: Vec<Ticket>,
    pub loss: Loss,
}

/// What a broker may have lost between two incarnations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Loss {
    Nothing,
    Unsynced,
    /// The broker's data directory is an older copy, or was rebuilt.
    Recent,
    Disk,
}

impl Loss {
    pub fn reason(self) -> Reason {
        match self {
            Loss::Nothing => Reason::Restarted,
            Loss::Unsynced => Reason::RestartedUncleanly,
            Loss::Recent => Reason::RestartedWithOlderDisk,
            Loss::Disk => Reason::RestartedWithNewDisk,
        }
    }
}
