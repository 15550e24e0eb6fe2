//! The settings of the whole cluster, and of groups. Brokers pass the changes on to here.

use raftline_decide::{AlterGroup, AlterSettings, Command, Reply};
use raftline_metadata::access::Operation::{AlterConfigs, Read, Write};
use raftline_metadata::access::Resource;
use raftline_metadata::groups::check_group_name;
use raftline_metadata::settings::TAKES_DEAD_LETTERS;
use raftline_metadata::settings::cluster_table::CLUSTER_TABLE;
use raftline_metadata::settings::group_table::{COPY_DEAD_LETTERS, DEAD_LETTER_TOPIC, GROUP_TABLE};
use raftline_metadata::{GroupSettings, Record, view};
use raftline_proto::{TopicId, v1};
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

    async fn describe_group_settings(
        &self,
        request: Request<v1::DescribeGroupSettingsRequest>,
    ) -> Result<Response<v1::DescribeGroupSettingsResponse>> {
        let (image, (caller, request)) = (self.active()?.publisher.image(), Caller::of(request)?);
        Ok(Response::new(view::describe_group_settings(&image, &request.group, &caller.rights())?))
    }

    async fn alter_group_settings(
        &self,
        request: Request<v1::AlterGroupSettingsRequest>,
    ) -> Result<Response<v1::AlterGroupSettingsResponse>> {
        let (active, (caller, request)) = (self.active()?, Caller::of(request)?);
        let v1::AlterGroupSettingsRequest { group, set, reset, validate_only } = request;
        check_group_name(&group)?;
        caller.require(AlterConfigs, Resource::Group(&group))?;
        // Brokers write dead letters with their own rights, and copy into them what the group reads.
        let mut routing = set.clone();
        routing.retain(|name, _| [DEAD_LETTER_TOPIC.name, COPY_DEAD_LETTERS.name].contains(&name.as_str()));
        let routing = GroupSettings::default().with(&routing, &[])?;
        if let Some(topic) = &routing.dead_letter_topic {
            caller.require(Write, Resource::Topic(topic))?;
        }
        if routing.dead_letter_topic.is_some() || routing.copies_dead_letters {
            caller.require(Read, Resource::Group(&group))?;
        }
        let is_named = |name: &str| set.contains_key(name) || reset.iter().any(|it| it == name);
        let named: Vec<_> = GROUP_TABLE.iter().filter(|setting| is_named(setting.name)).collect();
        let change = AlterSettings { set, reset, validate_only };
        let command = AlterGroup { group, change, topic_id: TopicId::random() };
        let Reply::GroupSettings(next) = self.change(&caller, Command::AlterGroup(command)).await? else {
            return Err(fatal("a change of a group's settings got the wrong kind of reply").into());
        };
        let settings = named.into_iter().map(|setting| view::group_setting(&next, setting)).collect();
        let image = active.publisher.image();
        let is_missing = |name: &String| {
            image.topic_named(name).is_none() && !image.settings().creates_dead_letter_topics()
        };
        let warning = routing.dead_letter_topic.filter(is_missing).map(|name| {
            format!("topic {name:?} does not exist: create it with {TAKES_DEAD_LETTERS}=true, or no dead letter can be written")
        });
        Ok(Response::new(v1::AlterGroupSettingsResponse { settings, warning: warning.unwrap_or_default() }))
    }
}
