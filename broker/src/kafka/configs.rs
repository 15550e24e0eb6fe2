//! DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.
//!
//! Topics have their settings. Brokers have flags, which are shown under Kafka's names for the sake
//! of admin tools, and cannot be changed from here. Only the throttle of moves can.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use raftline_metadata::access::{Operation, Resource};
use raftline_metadata::settings::{Definition, INERT, Kind, TABLE};
use raftline_metadata::{DEFAULT_THROTTLE, Settings, Topic};
use raftline_proto::{Error, v1};

use super::errors::{self, Refusal, check_count};
use super::moves::{THROTTLE_SETTINGS, set_throttle};
use super::topics::change_each;
use super::{Client, text};

const MAX_RESOURCES_PER_REQUEST: usize = 20_000;

mod resource {
    pub const TOPIC: i8 = 2;
    pub const BROKER: i8 = 4;
}

mod source {
    pub const TOPIC: i8 = 1;
    pub const DYNAMIC_BROKER: i8 = 2;
    pub const STATIC_BROKER: i8 = 4;
    pub const DEFAULT: i8 = 5;
}

mod operation {
    pub const SET: i8 = 0;
    pub const DELETE: i8 = 1;
    pub const APPEND: i8 = 2;
    pub const SUBTRACT: i8 = 3;
}

mod value_type {
    pub const STRING: i8 = 2;
    pub const INT: i8 = 3;
    pub const LONG: i8 = 5;
    pub const DOUBLE: i8 = 6;
    pub const LIST: i8 = 7;
}

/// What Kafka calls the broker-wide default of each topic setting.
const BROKER_NAMES: &[(&str, &str)] = &[
    ("cleanup.policy", "log.cleanup.policy"),
    ("delete.retention.ms", "log.cleaner.delete.retention.ms"),
    ("max.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms"),
    ("max.message.bytes", "message.max.bytes"),
    ("message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms"),
    ("message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms"),
    ("message.timestamp.type", "log.message.timestamp.type"),
    ("min.cleanable.dirty.ratio", "log.cleaner.min.cleanable.ratio"),
    ("min.compaction.lag.ms", "log.cleaner.min.compaction.lag.ms"),
    ("min.insync.replicas", "min.insync.replicas"),
    ("retention.bytes", "log.retention.bytes"),
    ("retention.ms", "log.retention.ms"),
    ("segment.bytes", "log.segment.bytes"),
    ("segment.ms", "log.roll.ms"),
];

pub struct Config {
    pub name: &'static str,
    pub value: String,
    pub source: i8,
    default: Option<String>,
    value_type: i8,
    doc: &'static str,
}

pub fn of_topic(settings: &Settings, replicas: usize) -> impl Iterator<Item = Config> {
    let defaults = Settings::default();
    let honoured = TABLE.iter().map(move |definition| {
        let value_type = match definition.kind {
            Kind::Time { .. } | Kind::Size { .. } => value_type::LONG,
            Kind::Count { .. } => value_type::INT,
            Kind::Choice(_) => value_type::STRING,
            Kind::List(_) => value_type::LIST,
            Kind::Ratio => value_type::DOUBLE,
        };
        (
            definition.name,
            definition.canonical(defaults.value(definition, replicas)),
            value_type,
            definition.doc,
        )
    });
    let inert =
        INERT.iter().map(|inert| (inert.name, inert.default.to_owned(), value_type::STRING, inert.doc));
    honoured.chain(inert).map(|(name, default, value_type, doc)| {
        let set = settings.overrides().get(name);
        let source = if set.is_some() { source::TOPIC } else { source::DEFAULT };
        Config {
            name,
            value: set.unwrap_or(&default).clone(),
            source,
            default: Some(default),
            value_type,
            doc,
        }
    })
}

fn broker_name(topic_setting: &str) -> Option<&'static str> {
    BROKER_NAMES.iter().find(|(name, _)| *name == topic_setting).map(|(_, name)| *name)
}

fn of_broker(client: &Client) -> Vec<Config> {
    let config = &client.node.config;
    let replicas = client.image.default_replicas();
    let named = config.listeners.iter().map(|(name, address)| format!("{name}://{address}"));
    let protocol = match (config.gate.authenticates, &config.gate.node) {
        (true, _) => "SASL_SSL",
        (false, Some(_)) => "SSL",
        (false, None) => "PLAINTEXT",
    };
    let listeners: Vec<_> =
        std::iter::once(format!("{protocol}://{}", config.advertise)).chain(named).collect();
    let flags = [
        ("advertised.listeners", listeners.join(",")),
        ("auto.create.topics.enable", config.auto_create_topics.to_string()),
        ("broker.id", config.id.to_string()),
        ("broker.rack", config.rack.clone().unwrap_or_default()),
        ("default.replication.factor", replicas.to_string()),
        ("delete.topic.enable", true.to_string()),
        ("log.dirs", client.node.data_dir()),
        ("log.retention.check.interval.ms", config.retention_check.as_millis().to_string()),
        ("node.id", config.id.to_string()),
        ("num.partitions", 1.to_string()),
        ("group.consumer.session.timeout.ms", config.consumer_session_timeout.as_millis().to_string()),
        ("replica.lag.time.max.ms", config.replica_lag.as_millis().to_string()),
    ];
    let flags = flags.map(|(name, value)| Config {
        name,
        value,
        source: source::STATIC_BROKER,
        default: None,
        value_type: value_type::STRING,
        doc: "",
    });
    let defaults = Settings::default();
    let defaults = of_topic(&defaults, replicas)
        .filter_map(|config| Some(Config { name: broker_name(config.name)?, ..config }));
    let throttle = THROTTLE_SETTINGS.map(|name| Config {
        name,
        value: client.image.throttle().to_string(),
        source: if client.image.chosen_throttle().is_some() {
            source::DYNAMIC_BROKER
        } else {
            source::DEFAULT
        },
        default: Some(DEFAULT_THROTTLE.to_string()),
        value_type: value_type::LONG,
        doc: "The bytes per second that each broker may send to replicas that are being added.",
    });
    flags.into_iter().chain(defaults).chain(throttle).collect()
}

fn unsupported_resource(kind: i8) -> Refusal {
    Refusal::new(
        ResponseError::InvalidRequest,
        format!("resource type {kind} has no settings; topics and brokers do"),
    )
}

pub async fn describe_configs(
    client: &mut Client,
    request: DescribeConfigsRequest,
) -> Result<DescribeConfigsResponse, Error> {
    check_count(request.resources.len(), MAX_RESOURCES_PER_REQUEST, "resources")?;
    let results = request.resources.iter().map(|resource| {
        let configs = look_up(client, resource);
        let (code, message) = errors::fields(&configs);
        let keys = resource.configuration_keys.as_deref().filter(|keys| !keys.is_empty());
        let wanted = configs
            .into_iter()
            .flatten()
            .filter(|config| keys.is_none_or(|keys| keys.iter().any(|key| *key == *config.name)));
        DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone())
            .with_error_code(code)
            .with_error_message(message)
            .with_configs(wanted.map(|config| describe(config, resource.resource_type, &request)).collect())
    });
    Ok(DescribeConfigsResponse::default().with_results(results.collect()))
}

fn look_up(client: &Client, resource: &DescribeConfigsResource) -> Result<Vec<Config>, Refusal> {
    let (name, me) = (resource.resource_name.as_str(), client.node.config.id);
    if resource.resource_type == resource::BROKER {
        client.rights.require(Operation::DescribeConfigs, Resource::Cluster)?;
    }
    match resource.resource_type {
        resource::TOPIC => {
            let topic = client.topic(Operation::DescribeConfigs, name)?;
            Ok(of_topic(&topic.settings, topic.replica_count()).collect())
        }
        // The defaults that were set for all brokers while they ran.
        resource::BROKER if name.is_empty() => Ok(Vec::new()),
        resource::BROKER if name == me.to_string() => Ok(of_broker(client)),
        resource::BROKER => {
            Err(Refusal::new(ResponseError::InvalidRequest, format!("this is broker {me}, not {name:?}")))
        }
        kind => Err(unsupported_resource(kind)),
    }
}

fn describe(config: Config, kind: i8, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let synonym = |name: &str, value: &str, source| {
        DescribeConfigsSynonym::default()
            .with_name(text(name))
            .with_value(Some(text(value)))
            .with_source(source)
    };
    let mut synonyms = Vec::new();
    if request.include_synonyms {
        synonyms.extend(
            (config.source != source::DEFAULT).then(|| synonym(config.name, &config.value, config.source)),
        );
        let default_name = broker_name(config.name).unwrap_or(config.name);
        synonyms.extend(config.default.map(|default| synonym(default_name, &default, source::DEFAULT)));
    }
    DescribeConfigsResourceResult::default()
        .with_name(text(config.name))
        .with_value(Some(text(config.value)))
        .with_read_only(kind == resource::BROKER && !THROTTLE_SETTINGS.contains(&config.name))
        .with_config_source(config.source)
        .with_synonyms(synonyms)
        .with_config_type(config.value_type)
        .with_documentation(request.include_documentation.then(|| text(config.doc)))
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
    match kind {
        resource::TOPIC => {
            let mut request = topic_change(client.topic(Operation::AlterConfigs, &name)?, &edits)?;
            if replaces {
                let known = TABLE
                    .iter()
                    .map(|definition| definition.name)
                    .chain(INERT.iter().map(|inert| inert.name));
                request.reset =
                    known.filter(|name| !request.set.contains_key(*name)).map(str::to_owned).collect();
            }
            Ok(client
                .node
                .alter_topic(&client.caller.identity, v1::AlterTopicRequest { validate_only, ..request })
                .await
                .map(drop)?)
        }
        resource::BROKER => alter_broker(client, &edits, validate_only).await,
        kind => Err(unsupported_resource(kind)),
    }
}

async fn alter_broker(client: &Client, edits: &[Edit], validate_only: bool) -> Result<(), Refusal> {
    client.rights.require(Operation::AlterConfigs, Resource::Cluster)?;
    let is_throttle = |name: &StrBytes| THROTTLE_SETTINGS.contains(&name.as_str());
    // Deleting what cannot be set succeeds: Kafka's reassignment tool relies on that.
    let rates = edits.iter().filter(|(_, operation, _)| *operation != operation::DELETE).map(
        |(name, operation, value)| {
            if is_throttle(name) && *operation == operation::SET {
                return required_value(name, value);
            }
            Err(Refusal::new(
                ResponseError::InvalidRequest,
                format!("{name} cannot be changed: a broker has only its flags"),
            ))
        },
    );
    let rates = rates.collect::<Result<Vec<_>, _>>()?;
    if edits.iter().any(|(name, ..)| is_throttle(name)) {
        set_throttle(client, &rates, validate_only).await?;
    }
    Ok(())
}

fn topic_change(topic: &Topic, edits: &[Edit]) -> Result<v1::AlterTopicRequest, Refusal> {
    let mut request = v1::AlterTopicRequest { name: topic.name.to_string(), ..Default::default() };
    for (name, operation, value) in edits {
        let value = match *operation {
            operation::DELETE => {
                request.reset.push(name.to_string());
                continue;
            }
            operation::SET => required_value(name, value)?,
            operation::APPEND | operation::SUBTRACT => {
                let definition = Definition::named(name)
                    .ok()
                    .filter(|definition| matches!(definition.kind, Kind::List(_)));
                let definition = definition.ok_or_else(|| {
                    Refusal::new(ResponseError::InvalidConfig, format!("{name} is not a list"))
                })?;
                let (old, items) =
                    (topic.settings.value(definition, 0), definition.parse(&required_value(name, value)?)?);
                definition.canonical(if *operation == operation::APPEND { old | items } else { old & !items })
            }
            other => {
                return Err(Refusal::new(
                    ResponseError::InvalidRequest,
                    format!("operation {other} on {name} is unknown"),
                ));
            }
        };
        if request.set.insert(name.to_string(), value).is_some() {
            return Err(Refusal::new(ResponseError::InvalidRequest, format!("{name} is named twice")));
        }
    }
    Ok(request)
}
