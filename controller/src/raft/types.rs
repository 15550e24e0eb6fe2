//! The types that openraft is given, and their protobuf forms on the wire and on disk.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use openraft::impls::leader_id_std::LeaderId;
use openraft::vote::leader_id_std::CommittedLeaderId;
use openraft::{BasicNode, EntryPayload, alias};
use raftline_decide::quorum::Identity;
use raftline_proto::internal::raft_entry::Payload;
use raftline_proto::internal::raft_membership::{Member, Voters};
use raftline_proto::{ControllerId, DirectoryId, Error, ErrorCode, internal as wire};
use serde::{Deserialize, Serialize};

/// The version of a stored entry, state and snapshot.
pub const FORMAT: u32 = 1;

openraft::declare_raft_types!(
    pub Types:
        D = Proposal,
        R = bool,
        NodeId = NodeId,
        Node = BasicNode,
        // One leader per term, so that the term can be the controller epoch.
        LeaderId = LeaderId<u64, NodeId>,
);

pub type RaftEntry = alias::EntryOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Meta = alias::SnapshotMetaOf<Types>;
pub type Snapshot = alias::SnapshotOf<Types, raftline_metadata::Image>;
pub type Membership = openraft::Membership<NodeId, BasicNode>;

/// An [`Identity`], with the traits that openraft demands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId {
    id: u32,
    directory: [u8; 16],
}

impl NodeId {
    pub fn new(id: ControllerId, directory: DirectoryId) -> NodeId {
        NodeId { id: id.0, directory: directory.0 }
    }

    pub fn id(self) -> ControllerId {
        ControllerId(self.id)
    }

    pub fn directory(self) -> DirectoryId {
        DirectoryId(self.directory)
    }
}

impl From<Identity> for NodeId {
    fn from(Identity { id, directory }: Identity) -> NodeId {
        NodeId::new(id, directory)
    }
}

impl From<NodeId> for Identity {
    fn from(node: NodeId) -> Identity {
        Identity { id: node.id(), directory: node.directory() }
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "controller {} with directory {}", self.id, self.directory())
    }
}

/// An encoded metadata entry. openraft demands serde of it, but nothing is stored or sent that way.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Vec<u8>", into = "Vec<u8>")]
pub struct Proposal(pub Bytes);

/// openraft logs entries, and one may hold a user's verifiers.
impl std::fmt::Debug for Proposal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

impl From<Vec<u8>> for Proposal {
    fn from(bytes: Vec<u8>) -> Self {
        Proposal(bytes.into())
    }
}

impl From<Proposal> for Vec<u8> {
    fn from(proposal: Proposal) -> Self {
        proposal.0.into()
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

pub fn malformed(what: impl fmt::Display) -> Error {
    Error::new(ErrorCode::InvalidRequest, format!("malformed Raft data: {what}"))
}

pub fn check_format(format: u32) -> Result<(), Error> {
    if format <= FORMAT {
        return Ok(());
    }
    let message = format!("the Raft log has format {format}, and this release reads up to {FORMAT}");
    Err(Error::new(ErrorCode::Refused, message).with_help("run a newer release"))
}

/// A type with a protobuf form.
pub trait Wire: Sized {
    type Form;

    fn to_wire(&self) -> Self::Form;

    fn from_wire(form: Self::Form) -> Result<Self, Error>;

    fn optional(form: Option<Self::Form>) -> Result<Option<Self>, Error> {
        form.map(Self::from_wire).transpose()
    }

    fn required(form: Option<Self::Form>) -> Result<Self, Error> {
        Self::from_wire(form.ok_or_else(|| malformed("a field is missing"))?)
    }
}

impl Wire for NodeId {
    type Form = wire::RaftNode;

    fn to_wire(&self) -> Self::Form {
        wire::RaftNode { id: self.id, directory_id: self.directory().to_bytes() }
    }

    fn from_wire(form: Self::Form) -> Result<Self, Error> {
        Ok(NodeId::new(ControllerId(form.id), DirectoryId::from_bytes(&form.directory_id)?))
    }
}

impl Wire for LogId {
    type Form = wire::RaftLogId;

    fn to_wire(&self) -> Self::Form {
        wire::RaftLogId { term: self.leader_id.term, index: self.index }
    }

    fn from_wire(form: Self::Form) -> Result<Self, Error> {
        Ok(LogId::new(CommittedLeaderId::new(form.term), form.index))
    }
}

impl Wire for Vote {
    type Form = wire::RaftVote;

    fn to_wire(&self) -> Self::Form {
        let LeaderId { term, voted_for } = self.leader_id;
        wire::RaftVote { term, node: Some(voted_for.to_wire()), committed: self.committed }
    }

    fn from_wire(form: Self::Form) -> Result<Self, Error> {
        let leader_id = LeaderId { term: form.term, voted_for: NodeId::required(form.node)? };
        Ok(Vote { leader_id, committed: form.committed })
    }
}

impl Wire for Membership {
    type Form = wire::RaftMembership;

    fn to_wire(&self) -> Self::Form {
        let voters = self.get_joint_config().iter();
        let members =
            self.nodes().map(|(id, node)| Member { node: Some(id.to_wire()), address: node.addr.clone() });
        wire::RaftMembership {
            voters: voters.map(|set| Voters { nodes: set.iter().map(Wire::to_wire).collect() }).collect(),
            members: members.collect(),
        }
    }

    fn from_wire(form: Self::Form) -> Result<Self, Error> {
        if form.voters.is_empty() {
            return Ok(Membership::default());
        }
        let voters =
            form.voters.into_iter().map(|set| set.nodes.into_iter().map(NodeId::from_wire).collect());
        let member = |member: Member| Ok((NodeId::required(member.node)?, BasicNode::new(member.address)));
        let members: BTreeMap<_, _> = form.members.into_iter().map(member).collect::<Result<_, Error>>()?;
        Membership::new(voters.collect::<Result<_, _>>()?, members).map_err(malformed)
    }
}

impl Wire for RaftEntry {
    type Form = wire::RaftEntry;

    fn to_wire(&self) -> Self::Form {
        let payload = match &self.payload {
            EntryPayload::Blank => None,
            EntryPayload::Normal(proposal) => Some(Payload::Metadata(proposal.0.clone())),
            EntryPayload::Membership(membership) => Some(Payload::Membership(membership.to_wire())),
        };
        wire::RaftEntry { format: FORMAT, id: Some(self.log_id.to_wire()), payload }
    }

    fn from_wire(form: Self::Form) -> Result<Self, Error> {
        check_format(form.format)?;
        let payload = match form.payload {
            None => EntryPayload::Blank,
            Some(Payload::Metadata(bytes)) => EntryPayload::Normal(Proposal(bytes)),
            Some(Payload::Membership(membership)) => {
                EntryPayload::Membership(Membership::from_wire(membership)?)
            }
        };
        Ok(RaftEntry { log_id: LogId::required(form.id)?, payload })
    }
}

impl Wire for Meta {
    type Form = wire::RaftSnapshotMeta;

    fn to_wire(&self) -> Self::Form {
        wire::RaftSnapshotMeta {
            last: self.last_log_id.as_ref().map(Wire::to_wire),
            membership_id: self.last_membership.log_id().as_ref().map(Wire::to_wire),
            membership: Some(self.last_membership.membership().to_wire()),
        }
    }

    fn from_wire(form: Self::Form) -> Result<Self, Error> {
        let membership = Membership::required(form.membership)?;
        Ok(Meta {
            last_log_id: LogId::optional(form.last)?,
            last_membership: openraft::StoredMembership::new(
                LogId::optional(form.membership_id)?,
                membership,
            ),
        })
    }
}
