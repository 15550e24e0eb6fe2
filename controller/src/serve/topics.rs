//! Topic administration. Brokers pass the changes on to here.

use raftline_metadata::{Members, view};
use raftline_proto::v1::topics_server::Topics;
use raftline_proto::{BrokerId, Error, TopicId, v1};
use tonic::{Request, Response, Result};

use super::Services;
use crate::blocking;
use crate::decide::{AlterTopic, Command, CreateTopic, Reply};

impl Services {
    /// Returns once the live brokers know of the change, so that a new topic works at once.
    async fn change(&self, command: Command) -> Result<Option<v1::TopicSummary>, Error> {
        let reign = self.reign()?;
        let reply = reign.submit(command).await?;
        reign.brokers_catch_up().await;
        Ok(if let Reply::Topic(summary) = reply { Some(summary) } else { None })
    }
}

fn members(lists: Vec<v1::ReplicaList>) -> Vec<Members> {
    lists.into_iter().map(|list| list.brokers.into_iter().map(BrokerId).collect()).collect()
}

#[tonic::async_trait]
impl Topics for Services {
    async fn create_topic(
        &self,
        request: Request<v1::CreateTopicRequest>,
    ) -> Result<Response<v1::CreateTopicResponse>> {
        let v1::CreateTopicRequest {
            name,
            partitions,
            replicas,
            settings,
            topic_id,
            assignments,
            validate_only,
        } = request.into_inner();
        let id = TopicId::from_optional_bytes(&topic_id)?.unwrap_or_else(TopicId::random);
        let topic = self
            .change(Command::CreateTopic(CreateTopic {
                name,
                id,
                partitions,
                replicas,
                settings,
                assignments: members(assignments),
                validate_only,
            }))
            .await?;
        Ok(Response::new(v1::CreateTopicResponse { topic }))
    }

    async fn alter_topic(
        &self,
        request: Request<v1::AlterTopicRequest>,
    ) -> Result<Response<v1::AlterTopicResponse>> {
        let v1::AlterTopicRequest { name, partitions, set, reset, assignments, validate_only } =
            request.into_inner();
        let topic = self
            .change(Command::AlterTopic(AlterTopic {
                name,
                partitions,
                set,
                reset,
                assignments: members(assignments),
                validate_only,
            }))
            .await?;
        Ok(Response::new(v1::AlterTopicResponse { topic }))
    }

    async fn delete_topic(
        &self,
        request: Request<v1::DeleteTopicRequest>,
    ) -> Result<Response<v1::DeleteTopicResponse>> {
        let v1::DeleteTopicRequest { name, topic_id } = request.into_inner();
        self.change(Command::DeleteTopic { name, id: TopicId::from_optional_bytes(&topic_id)? }).await?;
        Ok(Response::new(v1::DeleteTopicResponse {}))
    }

    async fn list_topics(
        &self,
        _: Request<v1::ListTopicsRequest>,
    ) -> Result<Response<v1::ListTopicsResponse>> {
        let image = self.reign()?.feed.image();
        let topics = blocking(move || image.topics().map(view::topic_summary).collect()).await;
        Ok(Response::new(v1::ListTopicsResponse { topics }))
    }

    async fn describe_topic(
        &self,
        request: Request<v1::DescribeTopicRequest>,
    ) -> Result<Response<v1::DescribeTopicResponse>> {
        let (image, name) = (self.reign()?.feed.image(), request.into_inner().name);
        let topic = blocking(move || {
            image.topic_named(&name).map(view::topic).ok_or_else(|| Error::unknown_topic(&name))
        });
        Ok(Response::new(v1::DescribeTopicResponse { topic: Some(topic.await?) }))
    }
}
