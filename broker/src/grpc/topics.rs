//! `raftline.v1.Topics`: reads from the broker's image, and changes through the active controller.

use raftline_metadata::view;
use raftline_proto::Error;
use raftline_proto::v1::topics_server::Topics;
use raftline_proto::v1::*;
use tonic::{Request, Response};

use super::{Answer, Api};
use crate::node::blocking;

#[tonic::async_trait]
impl Topics for Api {
    async fn create_topic(&self, request: Request<CreateTopicRequest>) -> Answer<CreateTopicResponse> {
        Ok(Response::new(self.node.create_topic(request.into_inner()).await?))
    }

    async fn alter_topic(&self, request: Request<AlterTopicRequest>) -> Answer<AlterTopicResponse> {
        Ok(Response::new(self.node.alter_topic(request.into_inner()).await?))
    }

    async fn delete_topic(&self, request: Request<DeleteTopicRequest>) -> Answer<DeleteTopicResponse> {
        Ok(Response::new(self.node.delete_topic(request.into_inner()).await?))
    }

    async fn list_topics(&self, _: Request<ListTopicsRequest>) -> Answer<ListTopicsResponse> {
        let image = self.node.image()?;
        let topics = blocking(move || image.topics().map(view::topic_summary).collect()).await;
        Ok(Response::new(ListTopicsResponse { topics }))
    }

    async fn describe_topic(&self, request: Request<DescribeTopicRequest>) -> Answer<DescribeTopicResponse> {
        let name = request.into_inner().name;
        let topic =
            self.node.image()?.topic_named(&name).cloned().ok_or_else(|| Error::unknown_topic(&name))?;
        Ok(Response::new(DescribeTopicResponse { topic: Some(blocking(move || view::topic(&topic)).await) }))
    }
}
