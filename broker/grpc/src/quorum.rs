//! `raftline.v1.Quorum`, passed on to the active controller.

use raftline_proto::v1::*;
use raftline_rpc::v1::quorum_client::QuorumClient;
use raftline_rpc::v1::quorum_server::Quorum;
use raftline_server::Caller;
use tonic::{Request, Response};

use super::{Answer, Services};

#[tonic::async_trait]
impl Quorum for Services {
    async fn add_controller(&self, request: Request<AddControllerRequest>) -> Answer<AddControllerResponse> {
        let (caller, request) = Caller::of(request)?;
        let call = |channel, request| async move { QuorumClient::new(channel).add_controller(request).await };
        Ok(Response::new(self.node.controller.forward(&caller.identity, request, call).await?))
    }

    async fn remove_controller(
        &self,
        request: Request<RemoveControllerRequest>,
    ) -> Answer<RemoveControllerResponse> {
        let (caller, request) = Caller::of(request)?;
        let call =
            |channel, request| async move { QuorumClient::new(channel).remove_controller(request).await };
        Ok(Response::new(self.node.controller.forward(&caller.identity, request, call).await?))
    }

    async fn transfer_leadership(
        &self,
        request: Request<TransferLeadershipRequest>,
    ) -> Answer<TransferLeadershipResponse> {
        let (caller, request) = Caller::of(request)?;
        let call =
            |channel, request| async move { QuorumClient::new(channel).transfer_leadership(request).await };
        Ok(Response::new(self.node.controller.forward(&caller.identity, request, call).await?))
    }
}
