//! `raftline.internal.v1.Monitor`, for the consoles of other brokers.

use raftline_proto::BrokerId;
use raftline_proto::internal::{GetGroupLagsResponse, GetTrafficResponse, MonitorRequest};
use raftline_rpc::internal::monitor_server::Monitor;
use tonic::{Request, Response};

use super::{Answer, Services};
use raftline_broker::lag;

#[tonic::async_trait]
impl Monitor for Services {
    async fn get_traffic(&self, request: Request<MonitorRequest>) -> Answer<GetTrafficResponse> {
        let MonitorRequest { cluster_id, broker_id } = request.into_inner();
        self.node.metadata.check_callee(&cluster_id, BrokerId(broker_id))?;
        Ok(Response::new(GetTrafficResponse { seconds: self.node.metrics.traffic() }))
    }

    async fn get_group_lags(&self, request: Request<MonitorRequest>) -> Answer<GetGroupLagsResponse> {
        let MonitorRequest { cluster_id, broker_id } = request.into_inner();
        self.node.metadata.check_callee(&cluster_id, BrokerId(broker_id))?;
        Ok(Response::new(lag::of_coordinated(self).await))
    }
}
