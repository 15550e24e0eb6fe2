//! The state and the history of the cluster, for operators.

use std::sync::Arc;

use raftline_metadata::view;
use raftline_proto::v1::cluster_server::Cluster;
use raftline_proto::{Error, v1};
use tonic::{Request, Response, Result};

use super::{Services, Stream, stream};
use crate::active::Reign;
use crate::blocking;
use crate::history::Archive;

#[tonic::async_trait]
impl Cluster for Services {
    type ShowMetadataStream = Stream<v1::ShowMetadataResponse>;
    type ReadMetadataLogStream = Stream<v1::ReadMetadataLogResponse>;

    async fn describe_cluster(
        &self,
        _: Request<v1::DescribeClusterRequest>,
    ) -> Result<Response<v1::DescribeClusterResponse>> {
        let image = self.confirmed_reign().await?.feed.image();
        Ok(Response::new(v1::DescribeClusterResponse {
            cluster: Some(blocking(move || view::cluster(&image)).await),
        }))
    }

    async fn describe_quorum(
        &self,
        _: Request<v1::DescribeQuorumRequest>,
    ) -> Result<Response<v1::DescribeQuorumResponse>> {
        Ok(Response::new(self.node.describe(self.confirmed_reign().await?.epoch)))
    }

    async fn show_metadata(
        &self,
        request: Request<v1::ShowMetadataRequest>,
    ) -> Result<Response<Self::ShowMetadataStream>> {
        let (reign, archive) = self.archive().await?;
        let mut parts = blocking(move || archive.show(request.get_ref())).await?;
        Ok(stream(reign, async move |outbox| {
            loop {
                let part;
                (part, parts) = blocking(move || (parts.next(), parts)).await;
                let Some(part) = part else { return Ok(()) };
                outbox.send(part).await;
            }
        }))
    }

    async fn read_metadata_log(
        &self,
        request: Request<v1::ReadMetadataLogRequest>,
    ) -> Result<Response<Self::ReadMetadataLogStream>> {
        let ((reign, archive), history) = (self.archive().await?, self.history.clone());
        let feed = reign.feed.clone();
        let mut pages = blocking(move || archive.log(request.into_inner())).await?;
        Ok(stream(reign, async move |outbox| {
            loop {
                let page;
                (page, pages) = blocking(move || (pages.next(), pages)).await;
                if let Some(page) = page {
                    outbox.send(page?).await;
                } else if let Some(offset) = pages.waits_after() {
                    feed.moves_past(offset).await;
                    let end = feed.image().offset();
                    history.settle().await?;
                    pages.extend_to(end);
                } else {
                    return Ok(());
                }
            }
        }))
    }

    async fn diff_metadata(
        &self,
        request: Request<v1::DiffMetadataRequest>,
    ) -> Result<Response<v1::DiffMetadataResponse>> {
        let (_, archive) = self.archive().await?;
        Ok(Response::new(blocking(move || archive.diff(request.get_ref())).await?))
    }

    async fn explain_metadata(
        &self,
        request: Request<v1::ExplainMetadataRequest>,
    ) -> Result<Response<v1::ExplainMetadataResponse>> {
        let (_, archive) = self.archive().await?;
        Ok(Response::new(blocking(move || archive.explain(request.get_ref())).await?))
    }
}

impl Services {
    /// The history, up to an image that is known to be current.
    async fn archive(&self) -> Result<(Arc<Reign>, Archive), Error> {
        let reign = self.confirmed_reign().await?;
        let archive = self.history.archive(reign.feed.image()).await?;
        Ok((reign, archive))
    }
}
