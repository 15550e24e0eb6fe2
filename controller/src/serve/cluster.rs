//! The state and the history of the cluster, for operators.

use raftline_metadata::access::{Operation, Resource};
use raftline_metadata::view;
use raftline_proto::{Error, v1};
use raftline_rpc::v1::cluster_server::Cluster;
use raftline_server::Caller;
use tonic::{Request, Response, Result};

use super::{Services, Stream, stream};
use crate::blocking;
use crate::history::Archive;

#[tonic::async_trait]
impl Cluster for Services {
    type ShowMetadataStream = Stream<v1::ShowMetadataResponse>;
    type ReadMetadataLogStream = Stream<v1::ReadMetadataLogResponse>;

    async fn describe_cluster(
        &self,
        request: Request<v1::DescribeClusterRequest>,
    ) -> Result<Response<v1::DescribeClusterResponse>> {
        self.admit(request, Operation::Describe)?;
        let image = self.confirmed_active().await?.publisher.image();
        Ok(Response::new(v1::DescribeClusterResponse {
            cluster: Some(blocking(move || view::cluster(&image)).await),
        }))
    }

    async fn describe_quorum(
        &self,
        request: Request<v1::DescribeQuorumRequest>,
    ) -> Result<Response<v1::DescribeQuorumResponse>> {
        self.admit(request, Operation::Describe)?;
        Ok(Response::new(self.node.describe(self.confirmed_active().await?.epoch)))
    }

    async fn show_metadata(
        &self,
        request: Request<v1::ShowMetadataRequest>,
    ) -> Result<Response<Self::ShowMetadataStream>> {
        let (active, caller, request) = self.admit(request, Operation::Describe)?;
        let (archive, lapse) = (self.archive(&caller).await?, lapse(caller, request.topic.clone()));
        let mut parts = blocking(move || archive.show(&request)).await?;
        Ok(stream(active, |outbox| {
            unless(lapse, async move {
                loop {
                    let part;
                    (part, parts) = blocking(move || (parts.next(), parts)).await;
                    let Some(part) = part else { return Ok(()) };
                    outbox.send(part).await;
                }
            })
        }))
    }

    async fn read_metadata_log(
        &self,
        request: Request<v1::ReadMetadataLogRequest>,
    ) -> Result<Response<Self::ReadMetadataLogStream>> {
        let (active, caller, request) = self.admit(request, Operation::Describe)?;
        let (archive, lapse) = (self.archive(&caller).await?, lapse(caller.clone(), request.topic.clone()));
        let (publisher, history) = (active.publisher.clone(), self.history.clone());
        let mut pages = blocking(move || archive.log(request)).await?;
        Ok(stream(active, |outbox| {
            unless(lapse, async move {
                loop {
                    let page;
                    (page, pages) = blocking(move || (pages.next(), pages)).await;
                    if let Some(page) = page {
                        outbox.send(page?).await;
                    } else if let Some(offset) = pages.waits_after() {
                        publisher.moves_past(offset).await;
                        let end = publisher.image().offset();
                        history.settle().await?;
                        pages.extend_to(end, caller.rights());
                    } else {
                        return Ok(());
                    }
                }
            })
        }))
    }

    async fn diff_metadata(
        &self,
        request: Request<v1::DiffMetadataRequest>,
    ) -> Result<Response<v1::DiffMetadataResponse>> {
        let (_, caller, request) = self.admit(request, Operation::Describe)?;
        let archive = self.archive(&caller).await?;
        Ok(Response::new(blocking(move || archive.diff(&request)).await?))
    }

    async fn explain_metadata(
        &self,
        request: Request<v1::ExplainMetadataRequest>,
    ) -> Result<Response<v1::ExplainMetadataResponse>> {
        let (_, caller, request) = self.admit(request, Operation::Describe)?;
        let archive = self.archive(&caller).await?;
        Ok(Response::new(blocking(move || archive.explain(&request)).await?))
    }
}

impl Services {
    /// The history, up to an image that is known to be current.
    async fn archive(&self, caller: &Caller) -> Result<Archive, Error> {
        let image = self.confirmed_active().await?.publisher.image();
        Ok(self.history.archive(image).await?.seen_with(caller.rights()))
    }
}

/// Ends when the caller may no longer read the history, of `topic` if that is not empty.
fn lapse(caller: Caller, topic: String) -> impl Future<Output = Error> {
    caller.lapse(move |rights| {
        rights.require(Operation::Describe, Resource::Cluster)?;
        if topic.is_empty() { Ok(()) } else { rights.require(Operation::Describe, Resource::Topic(&topic)) }
    })
}

async fn unless(
    lapse: impl Future<Output = Error>,
    work: impl Future<Output = Result<(), Error>>,
) -> Result<(), Error> {
    tokio::select! {
        biased;
        error = lapse => Err(error),
        outcome = work => outcome,
    }
}
