//! Calls to other controllers. Replication, heartbeats and snapshots each get their own connection.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use raftline_decide::quorum;
use raftline_metadata::{Image, Release, Voter};
use raftline_proto::internal::append_entries_response::Outcome;
use raftline_proto::{ClusterId, ControllerId, Error, ErrorCode, MetadataOffset, internal as wire};
use raftline_rpc::Channel;
use raftline_rpc::internal::raft_client::RaftClient;

use super::types::{LogId, NodeId, Snapshot, Types, Vote, Wire, malformed};
use crate::history::History;
use crate::metadata_publisher::{self, MetadataPublisher};

/// openraft allows one heartbeat interval, which is too short for a large entry and a slow sync.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(300);
pub const IDENTIFY_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Network(Arc<Shared>);

struct Shared {
    contacts: Vec<Voter>,
    stored_cluster: Option<ClusterId>,
    publisher: MetadataPublisher,
    history: History,
    /// Where each node was last seen to answer, if that was not where it was expected.
    found: Mutex<BTreeMap<NodeId, String>>,
    /// What each controller last announced, and from which data directory.
    releases: Mutex<BTreeMap<ControllerId, (NodeId, Release)>>,
    /// The last refusal from each controller, so that it is logged once.
    refusals: Mutex<BTreeMap<ControllerId, String>>,
}

impl Network {
    pub fn new(
        mut contacts: Vec<Voter>,
        stored_cluster: Option<ClusterId>,
        publisher: MetadataPublisher,
        history: History,
    ) -> Network {
        contacts.sort_by_key(|contact| contact.id);
        Network(Arc::new(Shared {
            contacts,
            stored_cluster,
            publisher,
            history,
            found: Mutex::default(),
            releases: Mutex::default(),
            refusals: Mutex::default(),
        }))
    }

    /// In order of id.
    pub fn contacts(&self) -> &[Voter] {
        &self.0.contacts
    }

    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.0.stored_cluster.or_else(|| self.0.publisher.cluster_id())
    }

    pub fn found(&self, id: NodeId, address: &str) {
        self.0.found.lock().insert(id, address.to_owned());
    }

    /// The configured address comes before the one on record, so that controllers can move, unless the
    /// node has been found elsewhere. Identities make that safe.
    pub fn address(&self, id: NodeId, on_record: &BasicNode) -> String {
        if let Some(address) = self.0.found.lock().get(&id) {
            return address.clone();
        }
        let contact = self.contacts().iter().find(|contact| contact.id == id.id());
        contact.map_or(&on_record.addr, |contact| &contact.address).clone()
    }

    pub async fn identify(&self, address: &str, limit: Duration) -> Result<quorum::Peer, Error> {
        let mut client = RaftClient::new(self.0.publisher.dialer().channel(address)?);
        let peer = quorum::Peer::try_from(within(limit, client.identify(wire::IdentifyRequest {})).await?)?;
        self.0.releases.lock().insert(peer.node.id, (peer.node.into(), peer.release.clone()));
        Ok(peer)
    }

    pub fn release_of(&self, node: NodeId) -> Option<Release> {
        self.0
            .releases
            .lock()
            .get(&node.id())
            .filter(|(known, _)| *known == node)
            .map(|(_, release)| release.clone())
    }
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = tonic::Result<tonic::Response<T>>>,
) -> Result<T, Error> {
    let answer =
        tokio::time::timeout(limit, call).await.map_err(|_| Error::new(ErrorCode::TimedOut, "no answer"))?;
    Ok(answer?.into_inner())
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: NodeId, node: &BasicNode) -> Peer {
        Peer { network: self.clone(), id, on_record: node.clone(), connection: Mutex::default() }
    }
}

pub struct Peer {
    network: Network,
    id: NodeId,
    on_record: BasicNode,
    connection: Mutex<Option<(String, Channel)>>,
}

impl Peer {
    fn address(&self) -> String {
        self.network.address(self.id, &self.on_record)
    }

    fn client(&self) -> Result<RaftClient<Channel>, Error> {
        let (address, mut connection) = (self.address(), self.connection.lock());
        let channel = match connection.take() {
            Some((connected, channel)) if connected == address => channel,
            _ => self.network.0.publisher.dialer().channel(&address)?,
        };
        *connection = Some((address, channel.clone()));
        Ok(RaftClient::new(channel))
    }

    fn recipient(&self) -> Option<wire::Recipient> {
        let cluster_id = self.network.cluster_id().map(ClusterId::to_bytes).unwrap_or_default();
        let recovery_epoch = self.network.0.publisher.recovery_epoch().to_wire();
        Some(wire::Recipient { node: Some(self.id.to_wire()), cluster_id, recovery_epoch })
    }

    /// A node that is down is routine, but one that refuses needs an operator.
    fn unreachable(&self, error: Error) -> Unreachable<Types> {
        let refusals = &self.network.0.refusals;
        if !error.is_retriable()
            && refusals.lock().insert(self.id.id(), error.message.clone()).as_ref() != Some(&error.message)
        {
            tracing::warn!("controller {} at {} refuses Raft calls: {error}", self.id.id(), self.address());
        }
        Unreachable::new(&error)
    }

    async fn append(&self, request: AppendEntriesRequest<Types>) -> Result<AppendResult<Types>, Error> {
        let (previous, last) = (request.prev_log_id, request.last_log_id());
        let request = wire::AppendEntriesRequest {
            to: self.recipient(),
            vote: Some(request.vote.to_wire()),
            previous: previous.as_ref().map(Wire::to_wire),
            entries: request.entries.iter().map(Wire::to_wire).collect(),
            committed: request.leader_commit.as_ref().map(Wire::to_wire),
        };
        let response = within(CALL_TIMEOUT, self.client()?.append_entries(request)).await?;
        Ok(match response.outcome.ok_or_else(|| malformed("an append has no outcome"))? {
            Outcome::Success(_) => Ok(last),
            Outcome::Partial(partial) => Ok(LogId::optional(partial.matched)?),
            Outcome::Conflict(_) => {
                let log_id = previous.ok_or_else(|| malformed("an append at the log's start conflicts"))?;
                Err(AppendError::Conflict { log_id, hint: None })
            }
            Outcome::HigherVote(vote) => Err(AppendError::HigherVote(Vote::from_wire(vote)?)),
        })
    }

    async fn ask_vote(
        &self,
        request: VoteRequest<Types>,
        pre_vote: bool,
    ) -> Result<VoteResponse<Types>, Error> {
        let request = wire::RequestVoteRequest {
            to: self.recipient(),
            vote: Some(request.vote.to_wire()),
            last: request.last_log_id.as_ref().map(Wire::to_wire),
            pre_vote,
            transfer: request.leadership_transfer_from.is_some(),
        };
        let response = within(CALL_TIMEOUT, self.client()?.request_vote(request)).await?;
        Ok(VoteResponse::new(
            Vote::required(response.vote)?,
            LogId::optional(response.last)?,
            response.granted,
        ))
    }

    async fn send_snapshot(&self, vote: Vote, snapshot: Snapshot) -> Result<SnapshotResponse<Types>, Error> {
        let head = wire::InstallSnapshotRequest {
            to: self.recipient(),
            vote: Some(vote.to_wire()),
            meta: Some(snapshot.meta.to_wire()),
            ..Default::default()
        };
        let applied =
            within(CALL_TIMEOUT, self.client()?.identify(wire::IdentifyRequest {})).await?.applied_offset;
        let history = (self.network.0.history.export(MetadataOffset(applied), snapshot.snapshot.offset()))
            .map(|history| wire::InstallSnapshotRequest { history, ..Default::default() });
        let chunks = metadata_publisher::snapshot_chunks(snapshot.snapshot)
            .map(|chunk| wire::InstallSnapshotRequest { chunk, ..Default::default() });
        let messages = futures::stream::iter([head]).chain(history).chain(chunks);
        let response = within(SNAPSHOT_TIMEOUT, self.client()?.install_snapshot(messages)).await?;
        Ok(SnapshotResponse::new(Vote::required(response.vote)?))
    }

    async fn transfer(&self, request: TransferLeaderRequest<Types>) -> Result<(), Error> {
        let request = wire::TransferLeaderRequest {
            to: self.recipient(),
            vote: Some(request.from_leader().to_wire()),
            successor: Some(request.to_node_id().to_wire()),
            last: request.last_log_id().map(Wire::to_wire),
        };
        within(CALL_TIMEOUT, self.client()?.transfer_leader(request)).await.map(drop)
    }
}

type Answer<T> = Result<T, RPCError<Types>>;

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Answer<AppendResult<Types>> {
        self.append(request).await.map_err(|error| self.unreachable(error).into())
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Answer<VoteResponse<Types>> {
        self.ask_vote(request, false).await.map_err(|error| self.unreachable(error).into())
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Answer<VoteResponse<Types>> {
        self.ask_vote(request, true).await.map_err(|error| self.unreachable(error).into())
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = self.send_snapshot(vote, snapshot) => sent.map_err(|error| self.unreachable(error).into()),
            closed = cancel => Err(closed.into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Answer<TransferLeaderResponse<Types>> {
        self.transfer(request).await.map(Ok).map_err(|error| self.unreachable(error).into())
    }
}
