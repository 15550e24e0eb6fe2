//! `raftline.v1.Cluster`, passed on to the active controller.

use std::time::Duration;

use raftline_metadata::access::Operation::Describe;
use raftline_metadata::view;
use raftline_proto::ErrorCode;
use raftline_proto::v1::*;
use raftline_rpc::v1::cluster_client::ClusterClient;
use raftline_rpc::v1::cluster_server::Cluster;
use raftline_rpc::{Channel, with_limits};
use raftline_server::Caller;
use tonic::{Request, Response};

use super::{Answer, Api, Replies};
use crate::node::blocking;

/// Long enough for a failover, and short enough for someone who asks what is wrong.
pub(super) const STATUS_PATIENCE: Duration = Duration::from_secs(2);

fn client(channel: Channel) -> ClusterClient<Channel> {
    with_limits!(ClusterClient::new(channel))
}

#[tonic::async_trait]
impl Cluster for Api {
    async fn describe_cluster(
        &self,
        request: Request<DescribeClusterRequest>,
    ) -> Answer<DescribeClusterResponse> {
        let (_, request) = Caller::of_cluster(request, Describe)?;
        let call = |channel| async move { client(channel).describe_cluster(request).await };
        match self.node.controller.ask(STATUS_PATIENCE, call).await {
            Err(error) if error.code == ErrorCode::NoQuorum => {
                let image = self.node.image()?;
                let cluster = ClusterSummary {
                    active_controller: None,
                    ..blocking(move || view::cluster(&image)).await
                };
                Ok(Response::new(DescribeClusterResponse { cluster: Some(cluster) }))
            }
            answer => Ok(Response::new(answer?)),
        }
    }

    async fn describe_quorum(
        &self,
        request: Request<DescribeQuorumRequest>,
    ) -> Answer<DescribeQuorumResponse> {
        let (_, request) = Caller::of_cluster(request, Describe)?;
        let call = |channel| async move { client(channel).describe_quorum(request).await };
        Ok(Response::new(self.node.controller.ask(STATUS_PATIENCE, call).await?))
    }

    async fn diff_metadata(&self, request: Request<DiffMetadataRequest>) -> Answer<DiffMetadataResponse> {
        let (caller, request) = Caller::of(request)?;
        let call = |channel, request| async move { client(channel).diff_metadata(request).await };
        Ok(Response::new(self.node.controller.forward(&caller.identity, request, call).await?))
    }

    async fn explain_metadata(
        &self,
        request: Request<ExplainMetadataRequest>,
    ) -> Answer<ExplainMetadataResponse> {
        let (caller, request) = Caller::of(request)?;
        let call = |channel, request| async move { client(channel).explain_metadata(request).await };
        Ok(Response::new(self.node.controller.forward(&caller.identity, request, call).await?))
    }

    type ShowMetadataStream = Replies<ShowMetadataResponse>;

    async fn show_metadata(&self, request: Request<ShowMetadataRequest>) -> Answer<Self::ShowMetadataStream> {
        let (caller, request) = Caller::of_cluster(request, Describe)?;
        let call = |channel, request| async move { client(channel).show_metadata(request).await };
        let replies = self.node.controller.forward_stream(&caller.identity, request, call).await?;
        self.stream_until(caller.lapse(|_| Ok(())), replies)
    }

    type ReadMetadataLogStream = Replies<ReadMetadataLogResponse>;

    async fn read_metadata_log(
        &self,
        request: Request<ReadMetadataLogRequest>,
    ) -> Answer<Self::ReadMetadataLogStream> {
        let (caller, request) = Caller::of_cluster(request, Describe)?;
        let call = |channel, request| async move { client(channel).read_metadata_log(request).await };
        let replies = self.node.controller.forward_stream(&caller.identity, request, call).await?;
        self.stream_until(caller.lapse(|_| Ok(())), replies)
    }
}
