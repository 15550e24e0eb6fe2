//! `raftline.v1.Settings`: reads from the broker's image, and changes through the active controller.

use raftline_metadata::view;
use raftline_proto::v1::*;
use raftline_rpc::v1::settings_server::Settings;
use raftline_server::Caller;
use tonic::{Request, Response};

use super::{Answer, Services};

#[tonic::async_trait]
impl Settings for Services {
    async fn describe_settings(
        &self,
        request: Request<DescribeSettingsRequest>,
    ) -> Answer<DescribeSettingsResponse> {
        let (caller, _) = Caller::of(request)?;
        Ok(Response::new(view::describe_settings(&*self.node.metadata.image()?, &caller.rights())?))
    }

    async fn alter_settings(&self, request: Request<AlterSettingsRequest>) -> Answer<AlterSettingsResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.node.admin.alter_settings(&caller.identity, request).await?))
    }

    async fn describe_group_settings(
        &self,
        request: Request<DescribeGroupSettingsRequest>,
    ) -> Answer<DescribeGroupSettingsResponse> {
        let ((caller, request), image) = (Caller::of(request)?, self.node.metadata.image()?);
        Ok(Response::new(view::describe_group_settings(&image, &request.group, &caller.rights())?))
    }

    async fn alter_group_settings(
        &self,
        request: Request<AlterGroupSettingsRequest>,
    ) -> Answer<AlterGroupSettingsResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.node.admin.alter_group_settings(&caller.identity, request).await?))
    }
}
