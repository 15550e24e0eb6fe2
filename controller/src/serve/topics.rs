//! Topic administration. Brokers pass the changes on to here.

use raftline_decide::{AlterTopic, Command, CreateTopic, DeleteTopic, Reply, RestoreTopic};
use raftline_metadata::access::{Operation, Resource};
use raftline_metadata::{Members, Record, deleted, view};
use raftline_proto::{BrokerId, Error, TopicId, v1};
use raftline_rpc::v1::topics_server::Topics;
use raftline_server::Caller;
use tonic::{Request, Response, Result, Status};

use super::Services;
use crate::{blocking, deletion};

fn summary(reply: Reply) -> Option<v1::TopicSummary> {
    if let Reply::Topic(summary) = reply { Some(summary) } else { None }
}

const BROKERS_ONLY: &str = "only brokers know their logs";

fn members(lists: Vec<v1::ReplicaList>) -> Vec<Members> {
    lists.into_iter().map(|list| list.brokers.into_iter().map(BrokerId).collect()).collect()
}

fn creation(id: TopicId, request: v1::CreateTopicRequest) -> Command {
    let v1::CreateTopicRequest {
        name,
        partitions,
        replicas,
        settings,
        assignments,
        validate_only,
        automatic,
        ..
    } = request;
    let assignments = members(assignments);
    Command::CreateTopic(CreateTopic {
        name,
        id,
        partitions,
        replicas,
        settings,
        assignments,
        validate_only,
        is_automatic: automatic,
    })
}

#[tonic::async_trait]
impl Topics for Services {
    async fn create_topic(
        &self,
        request: Request<v1::CreateTopicRequest>,
    ) -> Result<Response<v1::CreateTopicResponse>> {
        let (_, (caller, request)) = (self.active()?, Caller::of(request)?);
        caller.rights().require_create(&request.name)?;
        let id = TopicId::from_optional_bytes(&request.topic_id)?.unwrap_or_else(TopicId::random);
        let reply =
            caller.within_quota(request, |request| self.change(&caller, creation(id, request))).await?;
        Ok(Response::new(v1::CreateTopicResponse { topic: summary(reply) }))
    }

    async fn alter_topic(
        &self,
        request: Request<v1::AlterTopicRequest>,
    ) -> Result<Response<v1::AlterTopicResponse>> {
        let (active, (caller, request)) = (self.active()?, Caller::of(request)?);
        let v1::AlterTopicRequest { name, partitions, set, reset, assignments, validate_only } =
            request.clone();
        let grows = partitions.is_some() || !assignments.is_empty();
        if grows {
            caller.require(Operation::Alter, Resource::Topic(&name))?;
        }
        if !grows || !set.is_empty() || !reset.is_empty() {
            caller.require(Operation::AlterConfigs, Resource::Topic(&name))?;
        }
        let change =
            AlterTopic { name, partitions, set, reset, assignments: members(assignments), validate_only };
        let reply = caller
            .within_quota(request, |_| self.change(&caller, Command::AlterTopic(change.clone())))
            .await?;
        let mut deletion = None;
        if validate_only {
            let (image, AlterTopic { name, set, reset, .. }) = (active.publisher.image(), change);
            let topic = image.topic_named(&name).ok_or_else(|| Error::unknown_topic(&name))?;
            let settings = topic.settings.with(&set, &reset)?.overrides().clone();
            let record = Record::TopicSet { id: topic.id, name, settings };
            deletion =
                Some(deletion::preview(active.publisher.dialer(), image, record, caller.rights()).await?);
        }
        Ok(Response::new(v1::AlterTopicResponse { topic: summary(reply), deletion }))
    }

    async fn delete_topic(
        &self,
        request: Request<v1::DeleteTopicRequest>,
    ) -> Result<Response<v1::DeleteTopicResponse>> {
        let (_, (caller, request)) = (self.active()?, Caller::of(request)?);
        caller.require(Operation::Delete, Resource::Topic(&request.name))?;
        let id = TopicId::from_optional_bytes(&request.topic_id)?;
        let deletion =
            Command::DeleteTopic(DeleteTopic { name: request.name.clone(), id, purge: request.purge });
        let reply = caller.within_quota(request, |_| self.change(&caller, deletion)).await?;
        let restorable = if let Reply::Deleted(restorable) = reply { restorable } else { None };
        Ok(Response::new(v1::DeleteTopicResponse { restorable }))
    }

    async fn restore_topic(
        &self,
        request: Request<v1::RestoreTopicRequest>,
    ) -> Result<Response<v1::RestoreTopicResponse>> {
        let (_, (caller, v1::RestoreTopicRequest { name, topic_id, new_name })) =
            (self.active()?, Caller::of(request)?);
        let new_name = if new_name.is_empty() { name.clone() } else { new_name };
        deleted::permit_restore(&caller.rights(), &name, &new_name)?;
        let restore = RestoreTopic { name, id: TopicId::from_optional_bytes(&topic_id)?, new_name };
        let reply = self.change(&caller, Command::RestoreTopic(restore)).await?;
        Ok(Response::new(v1::RestoreTopicResponse { topic: summary(reply) }))
    }

    async fn purge_topic(
        &self,
        request: Request<v1::PurgeTopicRequest>,
    ) -> Result<Response<v1::PurgeTopicResponse>> {
        let (_, (caller, v1::PurgeTopicRequest { name, topic_id })) = (self.active()?, Caller::of(request)?);
        caller.require(Operation::Delete, Resource::Topic(&name))?;
        self.change(&caller, Command::PurgeTopic { name, id: TopicId::from_bytes(&topic_id)? }).await?;
        Ok(Response::new(v1::PurgeTopicResponse {}))
    }

    async fn list_deleted_topics(
        &self,
        request: Request<v1::ListDeletedTopicsRequest>,
    ) -> Result<Response<v1::ListDeletedTopicsResponse>> {
        let (image, rights) = (self.active()?.publisher.image(), Caller::of(request)?.0.rights());
        Ok(Response::new(blocking(move || deleted::list(&image, &rights)).await))
    }

    async fn measure_topics(
        &self,
        _: Request<v1::MeasureTopicsRequest>,
    ) -> Result<Response<v1::MeasureTopicsResponse>> {
        Err(Status::unimplemented(BROKERS_ONLY))
    }

    async fn trim_topic(&self, _: Request<v1::TrimTopicRequest>) -> Result<Response<v1::TrimTopicResponse>> {
        Err(Status::unimplemented(BROKERS_ONLY))
    }

    async fn list_topics(
        &self,
        request: Request<v1::ListTopicsRequest>,
    ) -> Result<Response<v1::ListTopicsResponse>> {
        let (image, rights) = (self.active()?.publisher.image(), Caller::of(request)?.0.rights());
        Ok(Response::new(blocking(move || view::list_topics(&image, &rights)).await))
    }

    async fn describe_topic(
        &self,
        request: Request<v1::DescribeTopicRequest>,
    ) -> Result<Response<v1::DescribeTopicResponse>> {
        let (image, (caller, request)) = (self.active()?.publisher.image(), Caller::of(request)?);
        Ok(Response::new(
            blocking(move || view::describe_topic(&image, &request.name, &caller.rights())).await?,
        ))
    }
}
