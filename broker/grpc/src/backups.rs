//! `raftline.v1.Backups`, which the active controller serves, and `raftline.internal.v1.Archiving`, which it calls.

use raftline_proto::internal::{ArchivingRequest, ArchivingResponse};
use raftline_proto::v1::*;
use raftline_proto::{BrokerId, Error, ErrorCode, TopicId};
use raftline_rpc::internal::archiving_server::Archiving;
use raftline_rpc::v1::backups_client::BackupsClient;
use raftline_rpc::v1::backups_server::Backups;
use raftline_rpc::{Channel, with_limits};
use raftline_server::Caller;
use tonic::{Request, Response};

use super::{Answer, Services};

fn client(channel: Channel) -> BackupsClient<Channel> {
    with_limits!(BackupsClient::new(channel))
}

#[tonic::async_trait]
impl Backups for Services {
    async fn back_up(&self, request: Request<BackUpRequest>) -> Answer<BackUpResponse> {
        let (caller, request) = Caller::of(request)?;
        let call = |channel, request| async move { client(channel).back_up(request).await };
        Ok(Response::new(self.node.controller.forward_long(&caller.identity, request, call).await?))
    }

    async fn forget_store(&self, request: Request<ForgetStoreRequest>) -> Answer<ForgetStoreResponse> {
        let (caller, request) = Caller::of(request)?;
        let call = |channel, request| async move { client(channel).forget_store(request).await };
        Ok(Response::new(self.node.controller.forward_long(&caller.identity, request, call).await?))
    }

    async fn verify_backup(&self, request: Request<VerifyBackupRequest>) -> Answer<VerifyBackupResponse> {
        let (caller, request) = Caller::of(request)?;
        let call = |channel, request| async move { client(channel).verify_backup(request).await };
        Ok(Response::new(self.node.controller.forward_long(&caller.identity, request, call).await?))
    }

    async fn restore_cluster(
        &self,
        request: Request<RestoreClusterRequest>,
    ) -> Answer<RestoreClusterResponse> {
        let (caller, mut request) = Caller::of(request)?;
        // The call may be repeated through a failover, and must then find its own topics.
        if request.request_id.is_empty() {
            request.request_id = TopicId::random().to_bytes();
        }
        let call = |channel, request| async move { client(channel).restore_cluster(request).await };
        Ok(Response::new(self.node.controller.forward_long(&caller.identity, request, call).await?))
    }
}

#[tonic::async_trait]
impl Archiving for Services {
    async fn ask(&self, request: Request<ArchivingRequest>) -> Answer<ArchivingResponse> {
        let ArchivingRequest { cluster_id, broker_id, request } = request.into_inner();
        self.node.metadata.check_callee(&cluster_id, BrokerId(broker_id))?;
        let lacking = || Error::new(ErrorCode::StoreFailed, "it was started without --object-store");
        let archive = self.node.archive.as_ref().ok_or_else(lacking)?;
        tokio::select! {
            reply = archive.answer(request) => Ok(Response::new(ArchivingResponse { reply: reply? })),
            error = self.node.interruption(std::future::pending()) => Err(error.into()),
        }
    }
}
