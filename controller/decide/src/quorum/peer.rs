//! Who a controller is, and what it says of itself when another asks.

use raftline_metadata::{RecoveryEpoch, Release};
use raftline_proto::{ClusterId, ControllerId, DirectoryId, Error, internal as wire};

/// A controller and its data directory, as in KIP-853. A wiped controller is another node, with no vote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    pub id: ControllerId,
    pub directory: DirectoryId,
}

#[derive(Clone, Debug)]
pub struct Peer {
    pub node: Identity,
    /// It has never voted, and holds no entry.
    pub is_blank: bool,
    pub is_stopping: bool,
    pub has_slow_disk: bool,
    /// The ids in its `--quorum`, in order.
    pub founders: Vec<ControllerId>,
    /// The voters and learners, as far as it knows.
    pub members: Vec<Identity>,
    /// The index of the entry that lists those members, if it is committed.
    pub committed_membership: Option<u64>,
    pub cluster: Option<ClusterId>,
    pub recovery_epoch: RecoveryEpoch,
    pub release: Release,
}

impl Peer {
    /// Whether this is `node`, and will go on running.
    pub fn stays_as(&self, node: Identity) -> bool {
        self.node == node && !self.is_stopping
    }
}

impl TryFrom<wire::IdentifyResponse> for Peer {
    type Error = Error;

    fn try_from(answer: wire::IdentifyResponse) -> Result<Peer, Error> {
        let identity = |node: wire::RaftNode| {
            Ok(Identity {
                id: ControllerId(node.id),
                directory: DirectoryId::from_bytes(&node.directory_id)?,
            })
        };
        Ok(Peer {
            node: identity(answer.node.unwrap_or_default())?,
            is_blank: answer.blank,
            is_stopping: answer.stopping,
            has_slow_disk: answer.has_slow_disk,
            founders: answer.founders.into_iter().map(ControllerId).collect(),
            members: answer.members.into_iter().map(identity).collect::<Result<_, Error>>()?,
            committed_membership: answer.committed_membership,
            cluster: ClusterId::from_optional_bytes(&answer.cluster_id)?,
            recovery_epoch: RecoveryEpoch::from_wire(answer.recovery_epoch),
            release: Release::from_wire(answer.release.as_ref()),
        })
    }
}
