//! `raftline.v1.Topics`: reads from the broker's image, and changes through the active controller.

use raftline_metadata::view;
use raftline_proto::v1::topics_client::TopicsClient;
use raftline_proto::v1::topics_server::Topics;
use raftline_proto::v1::*;
use raftline_proto::{Error, TopicId};
use tonic::{Request, Response};

use super::{Answer, Api};
use crate::node::blocking;

#[tonic::async_trait]
impl Topics for Api {
    async fn create_topic(&self, request: Request<CreateTopicRequest>) -> Answer<CreateTopicResponse> {
        let mut request = request.into_inner();
        // The call may be repeated through a failover, and must then find its own topic.
        if request.topic_id.is_empty() {
            request.topic_id = TopicId::random().to_bytes();
        }
        let call = |channel, request| async move { TopicsClient::new(channel).create_topic(request).await };
        Ok(Response::new(self.node.controller.forward(request, call).await?))
    }

    async fn alter_topic(&self, request: Request<AlterTopicRequest>) -> Answer<AlterTopicResponse> {
        let call = |channel, request| async move { TopicsClient::new(channel).alter_topic(request).await };
        Ok(Response::new(self.node.controller.forward(request.into_inner(), call).await?))
    }

    async fn delete_topic(&self, request: Request<DeleteTopicRequest>) -> Answer<DeleteTopicResponse> {
        let mut request = request.into_inner();
        if request.topic_id.is_empty()
            && let Some(topic) = self.node.image()?.topic_named(&request.name)
        {
            request.topic_id = topic.id.to_bytes();
        }
        let call = |channel, request| async move { TopicsClient::new(channel).delete_topic(request).await };
        Ok(Response::new(self.node.controller.forward(request, call).await?))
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
