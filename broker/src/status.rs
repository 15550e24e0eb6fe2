//! The cluster's status and history, from the active controller. With no quorum, the status comes from this broker's
//! own image, and names no active controller.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use raftline_metadata::access::Operation::Describe;
use raftline_metadata::access::Resource;
use raftline_metadata::{health, view};
use raftline_proto::v1::*;
use raftline_proto::{BrokerId, Error, ErrorCode};
use raftline_rpc::v1::cluster_client::ClusterClient;
use raftline_rpc::v1::operations_client::OperationsClient;
use raftline_rpc::{Channel, with_limits};
use raftline_server::{Caller, acting_for};

use crate::blocking::blocking;
use crate::controller_link::ControllerLink;
use crate::metadata::Metadata;

/// Long enough for a failover, and short enough for someone who asks what is wrong.
const PATIENCE: Duration = Duration::from_secs(2);

type Pages<T> = BoxStream<'static, tonic::Result<T>>;

fn client(channel: Channel) -> ClusterClient<Channel> {
    with_limits!(ClusterClient::new(channel))
}

pub struct Status {
    controller: Arc<ControllerLink>,
    metadata: Arc<Metadata>,
}

impl Status {
    pub(crate) fn new(controller: &Arc<ControllerLink>, metadata: &Arc<Metadata>) -> Self {
        Self { controller: controller.clone(), metadata: metadata.clone() }
    }

    pub async fn describe_cluster(
        &self,
        caller: &Caller,
        request: DescribeClusterRequest,
    ) -> Result<DescribeClusterResponse, Error> {
        caller.require(Describe, Resource::Cluster)?;
        let call = |channel| async move { client(channel).describe_cluster(request).await };
        match self.controller.ask(PATIENCE, call).await {
            Err(error) if error.code == ErrorCode::NoQuorum => {
                let image = self.metadata.image()?;
                let cluster = ClusterSummary {
                    active_controller: None,
                    ..blocking(move || view::cluster(&image)).await
                };
                Ok(DescribeClusterResponse { cluster: Some(cluster) })
            }
            answer => answer,
        }
    }

    pub async fn check_health(
        &self,
        caller: &Caller,
        request: CheckHealthRequest,
    ) -> Result<CheckHealthResponse, Error> {
        caller.require(Describe, Resource::Cluster)?;
        let call = |channel: Channel| {
            let mut client =
                with_limits!(OperationsClient::new(channel.acting_for(acting_for(&caller.identity))));
            async move { client.check_health(request).await }
        };
        match self.controller.ask(PATIENCE, call).await {
            Err(error) if error.code == ErrorCode::NoQuorum => {
                let (image, rights, without) =
                    (self.metadata.image()?, caller.rights(), request.without_broker.map(BrokerId));
                let mut health = blocking(move || health::check(&image, without, &rights)).await?;
                health.cluster.get_or_insert_default().active_controller = None;
                Ok(health)
            }
            answer => answer,
        }
    }

    pub async fn describe_quorum(&self, caller: &Caller) -> Result<DescribeQuorumResponse, Error> {
        caller.require(Describe, Resource::Cluster)?;
        let call = |channel| async move { client(channel).describe_quorum(DescribeQuorumRequest {}).await };
        self.controller.ask(PATIENCE, call).await
    }

    pub async fn diff_metadata(
        &self,
        caller: &Caller,
        request: DiffMetadataRequest,
    ) -> Result<DiffMetadataResponse, Error> {
        let call = |channel, request| async move { client(channel).diff_metadata(request).await };
        self.controller.forward(&caller.identity, request, call).await
    }

    pub async fn explain_metadata(
        &self,
        caller: &Caller,
        request: ExplainMetadataRequest,
    ) -> Result<ExplainMetadataResponse, Error> {
        let call = |channel, request| async move { client(channel).explain_metadata(request).await };
        self.controller.forward(&caller.identity, request, call).await
    }

    pub async fn show_metadata(
        &self,
        caller: &Caller,
        request: ShowMetadataRequest,
    ) -> Result<Pages<ShowMetadataResponse>, Error> {
        caller.require(Describe, Resource::Cluster)?;
        let call = |channel, request| async move { client(channel).show_metadata(request).await };
        self.controller.forward_stream(&caller.identity, request, call).await
    }

    pub async fn read_metadata_log(
        &self,
        caller: &Caller,
        request: ReadMetadataLogRequest,
    ) -> Result<Pages<ReadMetadataLogResponse>, Error> {
        caller.require(Describe, Resource::Cluster)?;
        let call = |channel, request| async move { client(channel).read_metadata_log(request).await };
        self.controller.forward_stream(&caller.identity, request, call).await
    }
}
