//! `raftline.v1.Cluster`.

use raftline_proto::v1::*;
use raftline_rpc::v1::cluster_server::Cluster;
use raftline_server::Caller;
use tonic::{Request, Response};

use super::{Answer, Replies, Services};

#[tonic::async_trait]
impl Cluster for Services {
    async fn describe_cluster(
        &self,
        request: Request<DescribeClusterRequest>,
    ) -> Answer<DescribeClusterResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.node.status.describe_cluster(&caller, request).await?))
    }

    async fn describe_quorum(
        &self,
        request: Request<DescribeQuorumRequest>,
    ) -> Answer<DescribeQuorumResponse> {
        let (caller, _) = Caller::of(request)?;
        Ok(Response::new(self.node.status.describe_quorum(&caller).await?))
    }

    async fn diff_metadata(&self, request: Request<DiffMetadataRequest>) -> Answer<DiffMetadataResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.node.status.diff_metadata(&caller, request).await?))
    }

    async fn explain_metadata(
        &self,
        request: Request<ExplainMetadataRequest>,
    ) -> Answer<ExplainMetadataResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.node.status.explain_metadata(&caller, request).await?))
    }

    type ShowMetadataStream = Replies<ShowMetadataResponse>;

    async fn show_metadata(&self, request: Request<ShowMetadataRequest>) -> Answer<Self::ShowMetadataStream> {
        let (caller, request) = Caller::of(request)?;
        let replies = self.node.status.show_metadata(&caller, request).await?;
        self.stream_until(caller.lapse(|_| Ok(())), replies)
    }

    type ReadMetadataLogStream = Replies<ReadMetadataLogResponse>;

    async fn read_metadata_log(
        &self,
        request: Request<ReadMetadataLogRequest>,
    ) -> Answer<Self::ReadMetadataLogStream> {
        let (caller, request) = Caller::of(request)?;
        let replies = self.node.status.read_metadata_log(&caller, request).await?;
        self.stream_until(caller.lapse(|_| Ok(())), replies)
    }
}
