//! The settings of the whole cluster. Brokers pass the changes on to here.

use raftline_decide::{AlterSettings, Command, Reply};
use raftline_metadata::access::Operation::AlterConfigs;
use raftline_metadata::settings::cluster::CLUSTER_TABLE;
use raftline_metadata::{Record, view};
use raftline_proto::v1;
use raftline_rpc::v1::settings_server::Settings;
use raftline_server::Caller;
use tonic::{Request, Response, Result};

use super::Services;
use crate::deletion;
use crate::fault::fatal;

#[tonic::async_trait]
impl Settings for Services {
    async fn describe_settings(
        &self,
        request: Request<v1::DescribeSettingsRequest>,
    ) -> Result<Response<v1::DescribeSettingsResponse>> {
        let (image, rights) = (self.active()?.publisher.image(), Caller::of(request)?.0.rights());
        Ok(Response::new(view::describe_settings(&image, &rights)?))
    }

    async fn alter_settings(
        &self,
        request: Request<v1::AlterSettingsRequest>,
    ) -> Result<Response<v1::AlterSettingsResponse>> {
        let (active, caller, v1::AlterSettingsRequest { set, reset, validate_only }) =
            self.admit(request, AlterConfigs)?;
        if set.keys().chain(&reset).any(|name| name.starts_with("audit.")) {
            caller.rights().require_administrator("change the settings of the audit trail")?;
        }
        let named = CLUSTER_TABLE
            .iter()
            .filter(|it| set.contains_key(it.name) || reset.iter().any(|name| name == it.name));
        let named: Vec<_> = named.collect();
        let command = Command::AlterSettings(AlterSettings { set, reset, validate_only });
        let Reply::Settings(next) = self.change(&caller, command).await? else {
            return Err(fatal("a change of settings got the wrong kind of reply").into());
        };
        let image = active.publisher.image();
        let deletion = match validate_only {
            true if next == *image.settings() => Some(v1::Deletion::default()),
            true => {
                let change = Record::ClusterSettingsSet(next.values().clone());
                Some(deletion::preview(active.publisher.dialer(), image, change, caller.rights()).await?)
            }
            false => None,
        };
        let settings = named.into_iter().map(|setting| view::cluster_setting(&next, setting)).collect();
        Ok(Response::new(v1::AlterSettingsResponse { settings, deletion }))
    }
}
