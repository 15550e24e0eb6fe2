//! `raftline.v1.Mirrors`, and `raftline.internal.v1.Mirroring`, by which brokers share a mirror's work.

use futures::{StreamExt, stream};
use raftline_broker::blocking;
use raftline_metadata::mirror::view;
use raftline_proto::MetadataOffset;
use raftline_proto::internal::*;
use raftline_proto::v1::*;
use raftline_rpc::internal::mirroring_server::Mirroring;
use raftline_rpc::v1::mirrors_server::Mirrors;
use raftline_server::Caller;
use tonic::{Request, Response};

use super::{Answer, Replies, Services};

const GROUPS_AT_ONCE: usize = 1000;

#[tonic::async_trait]
impl Mirrors for Services {
    type VerifyMirrorStream = Replies<VerifiedTopic>;

    async fn check_source(&self, request: Request<CheckSourceRequest>) -> Answer<CheckSourceResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.mirrors.check_source(&caller, request).await?))
    }

    async fn create_mirror(&self, request: Request<CreateMirrorRequest>) -> Answer<CreateMirrorResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.mirrors.create(&caller, request).await?))
    }

    async fn alter_mirror(&self, request: Request<AlterMirrorRequest>) -> Answer<AlterMirrorResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.mirrors.alter(&caller, request).await?))
    }

    async fn list_mirrors(&self, request: Request<ListMirrorsRequest>) -> Answer<ListMirrorsResponse> {
        Ok(Response::new(self.mirrors.list(&Caller::of(request)?.0)?))
    }

    async fn describe_mirror(
        &self,
        request: Request<DescribeMirrorRequest>,
    ) -> Answer<DescribeMirrorResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.mirrors.describe(&caller, &request.name).await?))
    }

    async fn verify_mirror(&self, request: Request<VerifyMirrorRequest>) -> Answer<Self::VerifyMirrorStream> {
        let (caller, request) = Caller::of(request)?;
        let topics = self.mirrors.verify(&caller, request).await?.map(Ok);
        self.stream_until(caller.lapse(|_| Ok(())), topics)
    }

    async fn promote_mirror(&self, request: Request<PromoteMirrorRequest>) -> Answer<PromoteMirrorResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.mirrors.promote(&caller, request).await?))
    }

    async fn delete_mirror(&self, request: Request<DeleteMirrorRequest>) -> Answer<PromoteMirrorResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.mirrors.delete(&caller, &request.name).await?))
    }

    async fn list_promotions(
        &self,
        request: Request<ListPromotionsRequest>,
    ) -> Answer<ListPromotionsResponse> {
        let (image, rights) = (self.node.metadata.image()?, Caller::of(request)?.0.rights());
        Ok(Response::new(blocking(move || view::promotions(&image, &rights)).await))
    }
}

#[tonic::async_trait]
impl Mirroring for Services {
    async fn survey_copies(&self, request: Request<SurveyCopiesRequest>) -> Answer<SurveyCopiesResponse> {
        Ok(Response::new(self.mirrors.survey(request.into_inner()).await?))
    }

    async fn compare_copy(&self, request: Request<CompareCopyRequest>) -> Answer<ComparedCopy> {
        Ok(Response::new(self.mirrors.compare(request.into_inner()).await?))
    }

    async fn copy_offsets(&self, request: Request<CopyOffsetsRequest>) -> Answer<CopyOffsetsResponse> {
        let request = request.into_inner();
        self.image_at(MetadataOffset(request.metadata_offset)).await?;
        let copy = |group: GroupCopy| async move {
            match self.node.groups.copy_offsets(&group).await {
                Ok(fates) => GroupCopied { fates: fates.into_iter().map(Into::into).collect(), error: None },
                Err(error) => GroupCopied { fates: Vec::new(), error: Some(error.into()) },
            }
        };
        let groups = stream::iter(request.groups).map(copy).buffered(GROUPS_AT_ONCE).collect().await;
        Ok(Response::new(CopyOffsetsResponse { groups }))
    }

    async fn rewind_offsets(&self, request: Request<RewindOffsetsRequest>) -> Answer<RewindOffsetsResponse> {
        let request = request.into_inner();
        self.image_at(MetadataOffset(request.metadata_offset)).await?;
        for partition in request.partitions {
            self.node.groups.rewind_offsets(partition).await?;
        }
        Ok(Response::new(RewindOffsetsResponse {}))
    }

    async fn describe(&self, request: Request<CoordinatorRequest>) -> Answer<DescribeMirrorResponse> {
        Ok(Response::new(self.mirrors.describe_as_coordinator(request.into_inner()).await?))
    }

    async fn promote(&self, request: Request<CoordinatorRequest>) -> Answer<PromoteMirrorResponse> {
        Ok(Response::new(self.mirrors.promote_as_coordinator(request.into_inner()).await?))
    }
}
