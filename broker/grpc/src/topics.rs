//! `raftline.v1.Topics`: reads from the broker's image, and changes through the active controller.

use raftline_metadata::view;
use raftline_proto::v1::*;
use raftline_rpc::v1::topics_server::Topics;
use raftline_server::Caller;
use tonic::{Request, Response};

use super::{Answer, Services};
use raftline_broker::blocking;

#[tonic::async_trait]
impl Topics for Services {
    async fn create_topic(&self, request: Request<CreateTopicRequest>) -> Answer<CreateTopicResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.node.admin.create_topic(&caller, request).await?))
    }

    async fn alter_topic(&self, request: Request<AlterTopicRequest>) -> Answer<AlterTopicResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.node.admin.alter_topic(&caller, request).await?))
    }

    async fn delete_topic(&self, request: Request<DeleteTopicRequest>) -> Answer<DeleteTopicResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.node.admin.delete_topic(&caller, request).await?))
    }

    async fn restore_topic(&self, request: Request<RestoreTopicRequest>) -> Answer<RestoreTopicResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.node.admin.restore_topic(&caller.identity, request).await?))
    }

    async fn purge_topic(&self, request: Request<PurgeTopicRequest>) -> Answer<PurgeTopicResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.node.admin.purge_topic(&caller.identity, request).await?))
    }

    async fn list_deleted_topics(
        &self,
        request: Request<ListDeletedTopicsRequest>,
    ) -> Answer<ListDeletedTopicsResponse> {
        let (caller, _) = Caller::of(request)?;
        Ok(Response::new(ListDeletedTopicsResponse { topics: self.deleted_topics(caller.rights()).await? }))
    }

    async fn measure_topics(&self, request: Request<MeasureTopicsRequest>) -> Answer<MeasureTopicsResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.proxy.measure_topics(&caller, request).await?))
    }

    async fn trim_topic(&self, request: Request<TrimTopicRequest>) -> Answer<TrimTopicResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.proxy.trim_topic(&caller, request).await?))
    }

    async fn list_topics(&self, request: Request<ListTopicsRequest>) -> Answer<ListTopicsResponse> {
        let (caller, _) = Caller::of(request)?;
        let image = self.node.metadata.image()?;
        Ok(Response::new(blocking(move || view::list_topics(&image, &caller.rights())).await))
    }

    async fn describe_topic(&self, request: Request<DescribeTopicRequest>) -> Answer<DescribeTopicResponse> {
        let (caller, request) = Caller::of(request)?;
        let image = self.node.metadata.image()?;
        Ok(Response::new(
            blocking(move || view::describe_topic(&image, &request.name, &caller.rights())).await?,
        ))
    }
}
