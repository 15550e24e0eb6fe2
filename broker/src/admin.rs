//! Changes to topics, settings, replicas and access, passed on to the active controller.

use std::sync::Arc;

use raftline_metadata::Feature;
use raftline_metadata::access::{GROUP_PREFIX, Identity};
use raftline_proto::v1::*;
use raftline_proto::{Error, TopicId};
use raftline_rpc::v1::access_client::AccessClient;
use raftline_rpc::v1::operations_client::OperationsClient;
use raftline_rpc::v1::settings_client::SettingsClient;
use raftline_rpc::v1::topics_client::TopicsClient;
use raftline_rpc::{Channel, with_limits};
use raftline_server::Caller;

use crate::controller_link::ControllerLink;
use crate::metadata::Metadata;

#[derive(Clone)]
pub struct Admin {
    controller: Arc<ControllerLink>,
    metadata: Arc<Metadata>,
}

impl Admin {
    pub(crate) fn new(controller: &Arc<ControllerLink>, metadata: &Arc<Metadata>) -> Self {
        Self { controller: controller.clone(), metadata: metadata.clone() }
    }

    pub async fn create_topic(
        &self,
        by: &Caller,
        mut request: CreateTopicRequest,
    ) -> Result<CreateTopicResponse, Error> {
        // The call may be repeated through a failover, and must then find its own topic.
        if request.topic_id.is_empty() {
            request.topic_id = TopicId::random().to_bytes();
        }
        let call = |channel, request| async move { TopicsClient::new(channel).create_topic(request).await };
        by.within_quota(request, |request| self.controller.forward(&by.identity, request, call)).await
    }

    pub(crate) async fn create_internal_topic(
        &self,
        mut request: CreateTopicRequest,
    ) -> Result<CreateTopicResponse, Error> {
        request.topic_id = TopicId::random().to_bytes();
        let call = |channel, request| async move { TopicsClient::new(channel).create_topic(request).await };
        self.controller.forward(&Identity::Unchecked, request, call).await
    }

    pub async fn alter_topic(
        &self,
        by: &Caller,
        request: AlterTopicRequest,
    ) -> Result<AlterTopicResponse, Error> {
        let call = |channel, request| async move { TopicsClient::new(channel).alter_topic(request).await };
        by.within_quota(request, |request| self.controller.forward(&by.identity, request, call)).await
    }

    pub async fn delete_topic(
        &self,
        by: &Caller,
        mut request: DeleteTopicRequest,
    ) -> Result<DeleteTopicResponse, Error> {
        if request.topic_id.is_empty()
            && let Some(topic) = self.metadata.image()?.topic_named(&request.name)
        {
            request.topic_id = topic.id.to_bytes();
        }
        let call = |channel, request| async move { TopicsClient::new(channel).delete_topic(request).await };
        by.within_quota(request, |request| self.controller.forward(&by.identity, request, call)).await
    }

    pub async fn restore_topic(
        &self,
        by: &Identity,
        mut request: RestoreTopicRequest,
    ) -> Result<RestoreTopicResponse, Error> {
        // The call may be repeated through a failover, and must then find its own topic.
        if request.topic_id.is_empty()
            && let Some(topic) = self.metadata.image()?.last_deleted(&request.name)
        {
            request.topic_id = topic.id.to_bytes();
        }
        let call = |channel, request| async move { TopicsClient::new(channel).restore_topic(request).await };
        self.controller.forward(by, request, call).await
    }

    pub async fn purge_topic(
        &self,
        by: &Identity,
        request: PurgeTopicRequest,
    ) -> Result<PurgeTopicResponse, Error> {
        let call = |channel, request| async move { TopicsClient::new(channel).purge_topic(request).await };
        self.controller.forward(by, request, call).await
    }

    pub async fn alter_settings(
        &self,
        by: &Identity,
        request: AlterSettingsRequest,
    ) -> Result<AlterSettingsResponse, Error> {
        let call =
            |channel, request| async move { SettingsClient::new(channel).alter_settings(request).await };
        self.controller.forward(by, request, call).await
    }

    pub async fn alter_group_settings(
        &self,
        by: &Identity,
        request: AlterGroupSettingsRequest,
    ) -> Result<AlterGroupSettingsResponse, Error> {
        let call = |channel, request| async move {
            SettingsClient::new(channel).alter_group_settings(request).await
        };
        self.controller.forward(by, request, call).await
    }

    pub async fn start_moves(
        &self,
        by: &Identity,
        request: StartMovesRequest,
    ) -> Result<StartMovesResponse, Error> {
        let call = |channel, request| async move {
            with_limits!(OperationsClient::new(channel)).start_moves(request).await
        };
        self.controller.forward(by, request, call).await
    }

    pub async fn set_throttle(
        &self,
        by: &Identity,
        request: SetThrottleRequest,
    ) -> Result<SetThrottleResponse, Error> {
        let call = |channel, request| async move {
            with_limits!(OperationsClient::new(channel)).set_throttle(request).await
        };
        self.controller.forward(by, request, call).await
    }

    pub async fn elect_leaders(
        &self,
        by: &Identity,
        request: ElectLeadersRequest,
    ) -> Result<ElectLeadersResponse, Error> {
        let call = |channel, request| async move {
            with_limits!(OperationsClient::new(channel)).elect_leaders(request).await
        };
        self.controller.forward(by, request, call).await
    }

    pub async fn set_user(&self, by: &Identity, request: SetUserRequest) -> Result<SetUserResponse, Error> {
        // An older controller would ignore them.
        if !request.stored.is_empty() {
            self.metadata.image()?.require(Feature::Mirrors)?;
        }
        if !request.join.is_empty() || !request.leave.is_empty() || request.allows_tokens.is_some() {
            self.metadata.image()?.require(Feature::Tenants)?;
        }
        let call = |channel, request| async move { access(channel).set_user(request).await };
        self.controller.forward(by, request, call).await
    }

    pub async fn delete_user(
        &self,
        by: &Identity,
        request: DeleteUserRequest,
    ) -> Result<DeleteUserResponse, Error> {
        let call = |channel, request| async move { access(channel).delete_user(request).await };
        self.controller.forward(by, request, call).await
    }

    pub async fn set_quota(
        &self,
        by: &Identity,
        request: SetQuotaRequest,
    ) -> Result<SetQuotaResponse, Error> {
        // An older controller would take it for the default user's.
        if request.tenant.is_some() || request.quota.is_some_and(|it| it.changes.or(it.connections).is_some())
        {
            self.metadata.image()?.require(Feature::Tenants)?;
        }
        let call = |channel, request| async move { access(channel).set_quota(request).await };
        self.controller.forward(by, request, call).await
    }

    pub async fn create_acls(
        &self,
        by: &Identity,
        request: CreateAclsRequest,
    ) -> Result<CreateAclsResponse, Error> {
        // An older controller would take a group for a user.
        if request.acls.iter().any(|acl| acl.user.starts_with(GROUP_PREFIX)) {
            self.metadata.image()?.require(Feature::Tenants)?;
        }
        let call = |channel, request| async move { access(channel).create_acls(request).await };
        self.controller.forward(by, request, call).await
    }

    pub async fn delete_acls(
        &self,
        by: &Identity,
        request: DeleteAclsRequest,
    ) -> Result<DeleteAclsResponse, Error> {
        let call = |channel, request| async move { access(channel).delete_acls(request).await };
        self.controller.forward(by, request, call).await
    }
}

fn access(channel: Channel) -> AccessClient<Channel> {
    with_limits!(AccessClient::new(channel))
}
