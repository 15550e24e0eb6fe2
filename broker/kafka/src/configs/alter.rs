//! AlterConfigs and IncrementalAlterConfigs.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use raftline_metadata::access::{Operation, Resource};
use raftline_metadata::settings::cluster_table::{CLUSTER_TABLE, ClusterSetting, Form};
use raftline_metadata::settings::group_table::{GROUP_TABLE, GroupSetting};
use raftline_metadata::settings::{Definition, IGNORED, Kind, TABLE};
use raftline_metadata::{Values, view};
use raftline_proto::{Error, v1};
use raftline_server::log_level;

use super::{ROOT_LOGGER, check_is_own, resource, unsupported_resource};
use crate::Client;
use crate::changes::change_each;
use crate::errors::{self, Refusal};
use crate::moves::{THROTTLE_SETTINGS, set_throttle};

mod operation {
    pub const SET: i8 = 0;
    pub const DELETE: i8 = 1;
    pub const APPEND: i8 = 2;
    pub const SUBTRACT: i8 = 3;
}

pub fn required_value(name: &str, value: &Option<StrBytes>) -> Result<String, Refusal> {
    value
        .as_ref()
        .map(StrBytes::to_string)
        .ok_or_else(|| Refusal::new(ResponseError::InvalidConfig, format!("{name} needs a value")))
}

/// A setting, what to do to it, and with what.
type Edit = (StrBytes, i8, Option<StrBytes>);

/// The two requests differ only in their types, and in what becomes of settings that they leave out.
macro_rules! alter_handler {
    ($name:ident($request:ty) -> $response:ty, $module:ident, $replaces:literal, $operation:expr) => {
        pub async fn $name(client: &mut Client, request: $request) -> Result<$response, Error> {
            let resources = request.resources.into_iter().map(|resource| {
                let edits = resource
                    .configs
                    .into_iter()
                    .map(|config| (config.name.clone(), $operation(&config), config.value));
                let key = (resource.resource_type, resource.resource_name);
                (key.clone(), (key, edits.collect()))
            });
            let change =
                |((kind, name), edits)| alter(client, kind, name, edits, $replaces, request.validate_only);
            let results =
                change_each(resources.collect(), change).await?.into_iter().map(|((kind, name), result)| {
                    let (code, message) = errors::fields(&result);
                    let response = $module::AlterConfigsResourceResponse::default()
                        .with_resource_type(kind)
                        .with_resource_name(name);
                    response.with_error_code(code).with_error_message(message)
                });
            Ok(<$response>::default().with_responses(results.collect()))
        }
    };
}

alter_handler!(alter_configs(AlterConfigsRequest) -> AlterConfigsResponse, alter_configs_response, true, |_| operation::SET);
alter_handler!(
    incremental_alter_configs(IncrementalAlterConfigsRequest) -> IncrementalAlterConfigsResponse,
    incremental_alter_configs_response,
    false,
    |config: &incremental_alter_configs_request::AlterableConfig| config.config_operation
);

async fn alter(
    client: &Client,
    kind: i8,
    name: StrBytes,
    edits: Vec<Edit>,
    replaces: bool,
    validate_only: bool,
) -> Result<(), Refusal> {
    if [resource::BROKER, resource::BROKER_LOGGER].contains(&kind) {
        client.rights.require(Operation::AlterConfigs, Resource::Cluster)?;
    }
    match kind {
        resource::TOPIC => alter_topic(client, &name, &edits, replaces, validate_only).await,
        resource::GROUP => alter_group(client, &name, &edits, replaces, validate_only).await,
        resource::BROKER => alter_broker(client, name.is_empty(), edits, replaces, validate_only).await,
        resource::BROKER_LOGGER => {
            check_is_own(client, &name).and_then(|()| alter_logger(client, &edits, validate_only))
        }
        kind => Err(unsupported_resource(kind)),
    }
}

async fn alter_topic(
    client: &Client,
    name: &str,
    edits: &[Edit],
    replaces: bool,
    validate_only: bool,
) -> Result<(), Refusal> {
    let topic = client.topic(Operation::AlterConfigs, name)?;
    let current = |name: &str| {
        let Definition { kind, default, .. } = Definition::named(name).ok()?;
        let given = topic.settings.given(name).map(|(text, _)| text.to_owned());
        Some((*kind, given.or_else(|| Some(kind.canonical((*default)?)))?))
    };
    let (set, mut reset) = set_and_reset(edits, current)?;
    let known = || TABLE.iter().map(|it| it.name).chain(IGNORED.iter().map(|it| it.name));
    // As in Kafka, deleting what cannot be set succeeds.
    reset.retain(|name| known().any(|known| known == name));
    if replaces {
        reset = left_out(known(), &set);
    }
    let request =
        v1::AlterTopicRequest { name: name.into(), set, reset, validate_only, ..Default::default() };
    Ok(client.node.admin.alter_topic(&client.caller, request).await.map(drop)?)
}

async fn alter_group(
    client: &Client,
    group: &str,
    edits: &[Edit],
    replaces: bool,
    validate_only: bool,
) -> Result<(), Refusal> {
    client.rights.require(Operation::AlterConfigs, Resource::Group(group))?;
    let (set, mut reset) = set_and_reset(edits, |_| None)?;
    reset.retain(|name| GroupSetting::named(name).is_ok());
    if replaces {
        reset = left_out(GROUP_TABLE.iter().map(|setting| setting.name), &set);
    }
    let request = v1::AlterGroupSettingsRequest { group: group.into(), set, reset, validate_only };
    Ok(client.node.admin.alter_group_settings(&client.caller.identity, request).await.map(drop)?)
}

/// The throttle is the cluster's, whichever broker is named: Kafka's reassignment tool sets it on each.
async fn alter_broker(
    client: &Client,
    is_default: bool,
    edits: Vec<Edit>,
    replaces: bool,
    validate_only: bool,
) -> Result<(), Refusal> {
    let (throttles, mut others): (Vec<_>, Vec<_>) =
        edits.into_iter().partition(|(name, ..)| THROTTLE_SETTINGS.contains(&name.as_str()));
    // Deleting what cannot be set succeeds: that tool relies on it.
    others.retain(|(name, operation, _)| {
        *operation != operation::DELETE || (is_default && ClusterSetting::named(name).is_ok())
    });
    if let Some((name, ..)) = others.first().filter(|_| !is_default) {
        let why = match ClusterSetting::named(name) {
            Ok(_) => "set it for the whole cluster, with --entity-default",
            Err(_) => "a broker has only its flags",
        };
        let message = format!("{name} cannot be changed on one broker: {why}");
        return Err(Refusal::new(ResponseError::InvalidRequest, message));
    }
    let rates: Vec<_> = set_and_reset(&throttles, |_| None)?.0.into_values().collect();
    // A bad rate must be found before the settings change.
    set_throttle(client, &rates, true).await?;
    if is_default && (replaces || !others.is_empty()) {
        alter_cluster(client, &others, replaces, validate_only).await?;
    }
    set_throttle(client, &rates, validate_only || throttles.is_empty()).await
}

async fn alter_cluster(
    client: &Client,
    edits: &[Edit],
    replaces: bool,
    validate_only: bool,
) -> Result<(), Refusal> {
    let current = |name: &str| {
        let setting = ClusterSetting::named(name).ok()?;
        let Form::Honoured { kind, .. } = setting.form else { return None };
        Some((kind, view::cluster_setting(client.image.settings(), setting).value))
    };
    let (set, mut reset) = set_and_reset(edits, current)?;
    if replaces {
        reset = left_out(CLUSTER_TABLE.iter().map(|setting| setting.name), &set);
    }
    let request = v1::AlterSettingsRequest { set, reset, validate_only };
    Ok(client.node.admin.alter_settings(&client.caller.identity, request).await.map(drop)?)
}

fn alter_logger(client: &Client, edits: &[Edit], validate_only: bool) -> Result<(), Refusal> {
    if let Some((name, ..)) = edits.iter().find(|(name, ..)| name.as_str() != ROOT_LOGGER) {
        let message = format!("there is no logger {name}: the only one is {ROOT_LOGGER}");
        return Err(Refusal::new(ResponseError::InvalidConfig, message));
    }
    let level = set_and_reset(edits, |_| None)?.0.remove(ROOT_LOGGER);
    let parse =
        |text: String| log_level::parse(if text.eq_ignore_ascii_case("fatal") { "error" } else { &text });
    let level = level.map(parse).transpose()?;
    if !validate_only && !edits.is_empty() {
        log_level::set(level, client.caller.identity.user().map(AsRef::as_ref))?;
    }
    Ok(())
}

fn left_out<'a>(known: impl Iterator<Item = &'a str>, set: &Values) -> Vec<String> {
    known.filter(|name| !set.contains_key(*name)).map(str::to_owned).collect()
}

/// `current` gives the kind of a setting and its value in force, for edits of a list.
fn set_and_reset(
    edits: &[Edit],
    current: impl Fn(&str) -> Option<(Kind, String)>,
) -> Result<(Values, Vec<String>), Refusal> {
    let (mut set, mut reset) = (Values::new(), Vec::new());
    for (name, operation, value) in edits {
        let value = match *operation {
            operation::DELETE => {
                reset.push(name.to_string());
                continue;
            }
            operation::SET => required_value(name, value)?,
            operation::APPEND | operation::SUBTRACT => {
                let Some((kind @ Kind::List(_), old)) = current(name) else {
                    return Err(Refusal::new(ResponseError::InvalidConfig, format!("{name} is not a list")));
                };
                let items = kind.judge(name, &required_value(name, value)?)?;
                let others = old.split(',').filter(|old| !items.split(',').any(|item| item == *old));
                let edited = match *operation {
                    operation::APPEND => format!("{old},{items}"),
                    _ => others.collect::<Vec<_>>().join(","),
                };
                kind.judge(name, &edited)?
            }
            other => {
                let message = format!("operation {other} on {name} is unknown");
                return Err(Refusal::new(ResponseError::InvalidRequest, message));
            }
        };
        if set.insert(name.to_string(), value).is_some() {
            return Err(Refusal::new(ResponseError::InvalidRequest, format!("{name} is named twice")));
        }
    }
    Ok((set, reset))
}
