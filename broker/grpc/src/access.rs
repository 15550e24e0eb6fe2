//! `raftline.v1.Access`: reads from the broker's image, and changes through the active controller.

use raftline_metadata::access::Operation::{Describe, DescribeConfigs};
use raftline_proto::v1::*;
use raftline_rpc::v1::access_server::Access;
use raftline_server::Caller;
use tonic::{Request, Response};

use super::{Answer, Services};
use raftline_broker::blocking;

#[tonic::async_trait]
impl Access for Services {
    async fn list_users(&self, request: Request<ListUsersRequest>) -> Answer<ListUsersResponse> {
        let (_, image) = (Caller::of_cluster(request, Describe)?, self.node.metadata.image()?);
        Ok(Response::new(blocking(move || image.access().list_users()).await))
    }

    async fn set_user(&self, request: Request<SetUserRequest>) -> Answer<SetUserResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.node.admin.set_user(&caller.identity, request).await?))
    }

    async fn delete_user(&self, request: Request<DeleteUserRequest>) -> Answer<DeleteUserResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.node.admin.delete_user(&caller.identity, request).await?))
    }

    async fn set_quota(&self, request: Request<SetQuotaRequest>) -> Answer<SetQuotaResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.node.admin.set_quota(&caller.identity, request).await?))
    }

    async fn list_quotas(&self, request: Request<ListQuotasRequest>) -> Answer<ListQuotasResponse> {
        let (_, image) = (Caller::of_cluster(request, DescribeConfigs)?, self.node.metadata.image()?);
        Ok(Response::new(blocking(move || image.access().list_quotas()).await))
    }

    async fn check_access(&self, request: Request<CheckAccessRequest>) -> Answer<CheckAccessResponse> {
        let ((_, request), image) = (Caller::of_cluster(request, Describe)?, self.node.metadata.image()?);
        self.node.gate.check_authenticates()?;
        Ok(Response::new(image.access().check(request)?))
    }

    async fn list_acls(&self, request: Request<ListAclsRequest>) -> Answer<ListAclsResponse> {
        let ((_, request), image) = (Caller::of_cluster(request, Describe)?, self.node.metadata.image()?);
        Ok(Response::new(blocking(move || image.access().list_acls(request)).await?))
    }

    async fn create_acls(&self, request: Request<CreateAclsRequest>) -> Answer<CreateAclsResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.node.admin.create_acls(&caller.identity, request).await?))
    }

    async fn delete_acls(&self, request: Request<DeleteAclsRequest>) -> Answer<DeleteAclsResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.node.admin.delete_acls(&caller.identity, request).await?))
    }
}
