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
}
