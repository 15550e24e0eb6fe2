//! `raftline.v1.Operations`, passed on to the active controller.

use raftline_proto::v1::*;
use raftline_rpc::v1::operations_client::OperationsClient;
use raftline_rpc::v1::operations_server::Operations;
use raftline_rpc::{Channel, with_limits};
use raftline_server::Caller;
use tonic::{Request, Response};

use super::{Answer, Services};

fn client(channel: Channel) -> OperationsClient<Channel> {
    with_limits!(OperationsClient::new(channel))
}

#[tonic::async_trait]
impl Operations for Services {
    async fn check_health(&self, request: Request<CheckHealthRequest>) -> Answer<CheckHealthResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.node.status.check_health(&caller, request).await?))
    }

    async fn start_moves(&self, request: Request<StartMovesRequest>) -> Answer<StartMovesResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.node.admin.start_moves(&caller.identity, request).await?))
    }

    async fn list_moves(&self, request: Request<ListMovesRequest>) -> Answer<ListMovesResponse> {
        let (caller, request) = Caller::of(request)?;
        let call = |channel, request| async move { client(channel).list_moves(request).await };
        Ok(Response::new(self.node.controller.forward(&caller.identity, request, call).await?))
    }

    async fn set_throttle(&self, request: Request<SetThrottleRequest>) -> Answer<SetThrottleResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.node.admin.set_throttle(&caller.identity, request).await?))
    }

    async fn remove_broker(&self, request: Request<RemoveBrokerRequest>) -> Answer<RemoveBrokerResponse> {
        let (caller, request) = Caller::of(request)?;
        let call = |channel, request| async move { client(channel).remove_broker(request).await };
        Ok(Response::new(self.node.controller.forward(&caller.identity, request, call).await?))
    }

    async fn upgrade_cluster(
        &self,
        request: Request<UpgradeClusterRequest>,
    ) -> Answer<UpgradeClusterResponse> {
        let (caller, request) = Caller::of(request)?;
        let call = |channel, request| async move { client(channel).upgrade_cluster(request).await };
        Ok(Response::new(self.node.controller.forward(&caller.identity, request, call).await?))
    }

    async fn elect_leaders(&self, request: Request<ElectLeadersRequest>) -> Answer<ElectLeadersResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.node.admin.elect_leaders(&caller.identity, request).await?))
    }
}
