//! Answers other controllers, after checking that each call is meant for this very node.

use std::sync::atomic::Ordering;

use openraft::raft::{AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest};
use raftline_metadata::{RecoveryEpoch, Release, SnapshotReader};
use raftline_proto::internal::append_entries_response::Outcome;
use raftline_proto::{ClusterId, Error, ErrorCode, internal as wire};
use raftline_rpc::internal::raft_server;
use tonic::{Request, Response, Result, Streaming};

use super::Node;
use super::types::{LogId, Meta, NodeId, RaftEntry, Snapshot, Vote, Wire, malformed};
use crate::blocking;

impl Node {
    fn check(&self, recipient: Option<wire::Recipient>) -> Result<(), Error> {
        let recipient = recipient.ok_or_else(|| malformed("a call names no recipient"))?;
        let meant = NodeId::required(recipient.node)?;
        match (ClusterId::from_optional_bytes(&recipient.cluster_id)?, self.network.cluster_id()) {
            (Some(theirs), Some(own)) if theirs != own => Err(Error::new(
                ErrorCode::WrongCluster,
                format!("its data directory belongs to cluster {own}, and the caller's to cluster {theirs}"),
            )),
            (theirs, _) if meant != self.id => {
                self.summoned.fetch_or(theirs.is_some() && meant.id() == self.id.id(), Ordering::Relaxed);
                Err(Error::new(
                    ErrorCode::Refused,
                    format!("the call is for {meant}, but it reached {}", self.id),
                ))
            }
            _ if !RecoveryEpoch::from_wire(recipient.recovery_epoch)
                .covers(self.publisher.recovery_epoch()) =>
            {
                Err(Error::new(ErrorCode::Refused, "the quorum has been recovered without the caller"))
            }
            _ => Ok(()),
        }
    }

    /// The vote of the leader that handed over to `candidate`, if that is the vote this node holds.
    ///
    /// The call need not carry it: a successor campaigns in the term after its leader's, and a term has
    /// one leader. So a late transfer from an earlier leader cannot break the present leader's lease.
    async fn transferring_leader(&self, candidate: Vote) -> Result<Option<Vote>, Error> {
        let own = self.raft.with_raft_state(|state| *state.vote_ref()).await.map_err(unavailable)?;
        Ok((candidate.leader_id.term.checked_sub(1) == Some(own.leader_id.term)).then_some(own))
    }
}

fn unavailable(error: impl ToString) -> Error {
    Error::new(ErrorCode::Unavailable, error.to_string())
}

#[tonic::async_trait]
impl raft_server::Raft for Node {
    async fn identify(&self, _: Request<wire::IdentifyRequest>) -> Result<Response<wire::IdentifyResponse>> {
        let metrics = self.metrics();
        let (members, committed) = (&metrics.membership_config, metrics.committed_membership_config.log_id());
        Ok(Response::new(wire::IdentifyResponse {
            node: Some(self.id.to_wire()),
            blank: self.log.is_blank(),
            stopping: self.stop.is_cancelled(),
            founders: self.network.contacts().iter().map(|contact| contact.id.0).collect(),
            members: members.nodes().map(|(id, _)| id.to_wire()).collect(),
            committed_membership: committed.filter(|_| committed == members.log_id()).map(|id| id.index),
            cluster_id: self.network.cluster_id().map(ClusterId::to_bytes).unwrap_or_default(),
            recovery_epoch: self.publisher.recovery_epoch().to_wire(),
            applied_offset: self.publisher.image().offset().0,
            has_slow_disk: self.has_slow_disk(),
            release: Some(Release::own().to_wire()),
        }))
    }

    async fn append_entries(
        &self,
        request: Request<wire::AppendEntriesRequest>,
    ) -> Result<Response<wire::AppendEntriesResponse>> {
        let request = request.into_inner();
        self.check(request.to)?;
        let request = AppendEntriesRequest {
            vote: Vote::required(request.vote)?,
            prev_log_id: LogId::optional(request.previous)?,
            entries: request.entries.into_iter().map(RaftEntry::from_wire).collect::<Result<_, _>>()?,
            leader_commit: LogId::optional(request.committed)?,
        };
        let append = self.appends.begin();
        let outcome = match self.raft.append_entries(request).await.map_err(unavailable)? {
            // openraft accepts all of a call's entries or none.
            Ok(_) => Outcome::Success(true),
            Err(AppendError::Conflict { .. }) => Outcome::Conflict(true),
            Err(AppendError::HigherVote(vote)) => Outcome::HigherVote(vote.to_wire()),
        };
        if !matches!(outcome, Outcome::HigherVote(_)) {
            append.answer_leader();
            self.led.notify_waiters();
        }
        Ok(Response::new(wire::AppendEntriesResponse { outcome: Some(outcome) }))
    }

    async fn request_vote(
        &self,
        request: Request<wire::RequestVoteRequest>,
    ) -> Result<Response<wire::RequestVoteResponse>> {
        let wire::RequestVoteRequest { to, vote, last, pre_vote, transfer } = request.into_inner();
        self.check(to)?;
        let vote = Vote::required(vote)?;
        let request = VoteRequest {
            vote,
            last_log_id: LogId::optional(last)?,
            leadership_transfer_from: if transfer { self.transferring_leader(vote).await? } else { None },
        };
        let response =
            if pre_vote { self.raft.pre_vote(request).await } else { self.raft.vote(request).await };
        let response = response.map_err(unavailable)?;
        Ok(Response::new(wire::RequestVoteResponse {
            vote: Some(response.vote.to_wire()),
            granted: response.vote_granted,
            last: response.last_log_id.as_ref().map(Wire::to_wire),
        }))
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<wire::InstallSnapshotRequest>>,
    ) -> Result<Response<wire::InstallSnapshotResponse>> {
        let mut messages = request.into_inner();
        let head = messages.message().await?.ok_or_else(|| malformed("a snapshot is empty"))?;
        self.check(head.to)?;
        let (vote, meta) = (Vote::required(head.vote)?, Meta::required(head.meta)?);
        let (mut reader, mut history) = (SnapshotReader::default(), self.snapshots.history().import());
        while let Some(message) = messages.message().await? {
            if !message.history.is_empty() {
                history.push(message.history).await;
                continue;
            }
            reader =
                blocking(move || reader.push(message.chunk).map(|()| reader)).await.map_err(malformed)?;
        }
        let snapshot = Snapshot { meta, snapshot: reader.finish().map_err(malformed)? };
        let response = self.raft.install_full_snapshot(vote, snapshot).await.map_err(unavailable)?;
        Ok(Response::new(wire::InstallSnapshotResponse { vote: Some(response.vote.to_wire()) }))
    }

    async fn transfer_leader(
        &self,
        request: Request<wire::TransferLeaderRequest>,
    ) -> Result<Response<wire::TransferLeaderResponse>> {
        let wire::TransferLeaderRequest { to, vote, successor, last } = request.into_inner();
        self.check(to)?;
        let request = TransferLeaderRequest::new(
            Vote::required(vote)?,
            NodeId::required(successor)?,
            LogId::optional(last)?,
        );
        self.raft.handle_transfer_leader(request).await.map_err(unavailable)?.map_err(unavailable)?;
        Ok(Response::new(wire::TransferLeaderResponse {}))
    }
}
