//! DescribeConfigs.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use raftline_metadata::access::{Operation, Resource};
use raftline_metadata::groups::check_group_name;
use raftline_metadata::mirror::SOURCE_CLUSTER_SETTING;
use raftline_metadata::settings::cluster_table::{CLUSTER_TABLE, Form};
use raftline_metadata::settings::group_table::{GROUP_TABLE, GroupForm, GroupSetting};
use raftline_metadata::settings::{Accepts, IGNORED, Ignored, Kind, RETIRED, TABLE};
use raftline_metadata::{ClusterSettings, DEFAULT_THROTTLE, GroupSettings, Settings, view};
use raftline_proto::Error;
use raftline_server::log_level;

use super::{ROOT_LOGGER, check_is_own, resource, unsupported_resource};
use crate::errors::{self, Refusal, check_count};
use crate::moves::THROTTLE_SETTINGS;
use crate::{Client, text};

const MAX_RESOURCES_PER_REQUEST: usize = 20_000;

mod source {
    pub const TOPIC: i8 = 1;
    pub const DYNAMIC_BROKER: i8 = 2;
    pub const DYNAMIC_DEFAULT_BROKER: i8 = 3;
    pub const STATIC_BROKER: i8 = 4;
    pub const DEFAULT: i8 = 5;
    pub const BROKER_LOGGER: i8 = 6;
    pub const GROUP: i8 = 8;
}

mod value_type {
    pub const BOOLEAN: i8 = 1;
    pub const STRING: i8 = 2;
    pub const INT: i8 = 3;
    pub const LONG: i8 = 5;
    pub const DOUBLE: i8 = 6;
    pub const LIST: i8 = 7;
}

pub struct Config {
    pub name: &'static str,
    /// The one in force comes first. There is at least one.
    synonyms: Vec<Synonym>,
    value_type: i8,
    doc: &'static str,
}

struct Synonym {
    name: &'static str,
    value: String,
    source: i8,
}

impl Config {
    fn new(name: &'static str, value: String, source: i8, value_type: i8, doc: &'static str) -> Config {
        Config { name, synonyms: vec![Synonym { name, value, source }], value_type, doc }
    }

    /// Puts a value in front of those that it has, if there is one.
    fn overridden(mut self, name: &'static str, value: Option<&str>, source: i8) -> Config {
        let spelled = |value: &str| match value.parse() {
            Ok(ratio) if self.value_type == value_type::DOUBLE => as_java_writes(ratio),
            _ => value.to_owned(),
        };
        let first = value.map(|value| Synonym { name, value: spelled(value), source });
        self.synonyms.splice(..0, first);
        self
    }

    pub fn value(&self) -> &str {
        &self.synonyms[0].value
    }

    pub fn source(&self) -> i8 {
        self.synonyms[0].source
    }
}

/// For a number from 0 to 1.
fn as_java_writes(ratio: f64) -> String {
    match format!("{ratio:E}") {
        _ if ratio == 0.0 || ratio >= 1e-3 => format!("{ratio:?}"),
        text if text.contains('.') => text,
        text => text.replace('E', ".0E"),
    }
}

fn type_of_ignored(ignored: &Ignored) -> i8 {
    match ignored.accepts {
        Accepts::Number => value_type::LONG,
        Accepts::Boolean | Accepts::DefaultOnly => value_type::BOOLEAN,
        Accepts::Version | Accepts::Text => value_type::STRING,
        Accepts::ReplicaList => value_type::LIST,
    }
}

fn is_shown(topic_name: Option<&str>, config: &Config) -> bool {
    config.source() != source::DEFAULT || topic_name.is_none_or(|name| !RETIRED.contains(&name))
}

fn type_of(kind: Kind) -> i8 {
    match kind {
        Kind::Size { max, .. } if max <= i32::MAX.into() => value_type::INT,
        Kind::Time { .. } | Kind::Size { .. } => value_type::LONG,
        Kind::Count { .. } | Kind::Minutes => value_type::INT,
        Kind::Choice(["false", "true"]) => value_type::BOOLEAN,
        Kind::Choice(_) => value_type::STRING,
        Kind::List(_) => value_type::LIST,
        Kind::Ratio => value_type::DOUBLE,
    }
}

pub fn of_topic(settings: &Settings, replicas: usize) -> impl Iterator<Item = Config> {
    let built_in = Settings::default();
    let honoured = TABLE.iter().map(move |it| {
        let value = it.kind.canonical(built_in.value(it, replicas));
        (it.name, Config::new(it.cluster_name, value, source::DEFAULT, type_of(it.kind), it.doc))
    });
    let ignored = IGNORED.iter().map(|it| {
        let cluster_name = it.cluster_name.unwrap_or(it.name);
        (it.name, Config::new(cluster_name, it.default.into(), source::DEFAULT, type_of_ignored(it), it.doc))
    });
    honoured
        .chain(ignored)
        .map(|(name, default)| {
            let cluster_name = default.name;
            Config { name, ..default }
                .overridden(cluster_name, settings.cluster_default(name), source::DYNAMIC_DEFAULT_BROKER)
                .overridden(name, settings.overrides().get(name).map(String::as_str), source::TOPIC)
        })
        .filter(|config| is_shown(Some(config.name), config))
}

fn of_cluster(settings: &ClusterSettings) -> impl Iterator<Item = Config> {
    let none = ClusterSettings::default();
    CLUSTER_TABLE.iter().filter_map(move |setting| {
        let set = settings.values().get(setting.name).map(String::as_str);
        let built_in = view::cluster_setting(if set.is_some() { &none } else { settings }, setting).value;
        let value_type = match setting.form {
            Form::Honoured { kind, .. } => type_of(kind),
            Form::Prefix { .. } => value_type::STRING,
            Form::Ignored(ignored) => type_of_ignored(ignored),
        };
        let config = Config::new(setting.name, built_in, source::DEFAULT, value_type, setting.doc);
        Some(config.overridden(setting.name, set, source::DYNAMIC_DEFAULT_BROKER))
            .filter(|config| is_shown(setting.topic_name, config))
    })
}

fn of_group(settings: &GroupSettings) -> Vec<Config> {
    let config =
        |setting: &GroupSetting| {
            let value_type = match setting.form {
                // Each of a group's times fits in 32 bits.
                GroupForm::Typed { kind: Kind::Time { .. }, .. } => value_type::INT,
                GroupForm::Typed { kind, .. } => type_of(kind),
                GroupForm::Start | GroupForm::Topic => value_type::STRING,
                GroupForm::Ignored(ignored) => type_of_ignored(ignored),
            };
            let set = settings.values().get(setting.name).map(String::as_str);
            Config::new(setting.name, setting.built_in(), source::DEFAULT, value_type, setting.doc)
                .overridden(setting.name, set, source::GROUP)
        };
    GROUP_TABLE.iter().map(config).collect()
}

fn of_broker(client: &Client) -> Vec<Config> {
    let config = &client.node.config;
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
        ("delete.topic.enable", true.to_string()),
        ("log.dirs", client.node.config.shown_data_dir()),
        ("log.retention.check.interval.ms", config.retention_check.as_millis().to_string()),
        ("node.id", config.id.to_string()),
        ("group.consumer.session.timeout.ms", config.consumer_session_timeout.as_millis().to_string()),
        ("replica.lag.time.max.ms", config.replica_lag.as_millis().to_string()),
    ];
    let flags =
        flags.map(|(name, value)| Config::new(name, value, source::STATIC_BROKER, value_type::STRING, ""));
    let chosen = client.image.chosen_throttle().map(|rate| rate.to_string());
    let throttle =
        THROTTLE_SETTINGS.map(|name| {
            let doc = "The bytes per second that each broker may send to replicas that are being added.";
            Config::new(name, DEFAULT_THROTTLE.to_string(), source::DEFAULT, value_type::LONG, doc)
                .overridden(name, chosen.as_deref(), source::DYNAMIC_BROKER)
        });
    flags.into_iter().chain(of_cluster(client.image.settings())).chain(throttle).collect()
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
            .with_configs(wanted.map(|config| describe(config, &request)).collect())
    });
    Ok(DescribeConfigsResponse::default().with_results(results.collect()))
}

fn look_up(client: &Client, resource: &DescribeConfigsResource) -> Result<Vec<Config>, Refusal> {
    let name = resource.resource_name.as_str();
    if [resource::BROKER, resource::BROKER_LOGGER].contains(&resource.resource_type) {
        client.rights.require(Operation::DescribeConfigs, Resource::Cluster)?;
    }
    match resource.resource_type {
        resource::TOPIC => {
            let topic = client.topic(Operation::DescribeConfigs, name)?;
            let followed = client.image.source_cluster_of(topic).map(|id| {
                let doc = "The cluster from which a mirror copies this topic.";
                Config::new(SOURCE_CLUSTER_SETTING, id.into(), source::STATIC_BROKER, value_type::STRING, doc)
            });
            Ok(of_topic(&topic.settings, topic.replica_count()).chain(followed).collect())
        }
        resource::GROUP => {
            client.rights.require(Operation::DescribeConfigs, Resource::Group(name))?;
            check_group_name(name)?;
            Ok(of_group(client.image.group_settings(name)))
        }
        resource::BROKER if name.is_empty() => Ok(of_cluster(client.image.settings())
            .filter(|config| config.source() != source::DEFAULT)
            .collect()),
        resource::BROKER => check_is_own(client, name).map(|()| of_broker(client)),
        resource::BROKER_LOGGER => check_is_own(client, name).map(|()| {
            let level = log_level::level().unwrap_or("off").to_ascii_uppercase();
            vec![Config::new(ROOT_LOGGER, level, source::BROKER_LOGGER, value_type::STRING, "")]
        }),
        kind => Err(unsupported_resource(kind)),
    }
}

fn describe(config: Config, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let synonyms = config.synonyms.iter().filter(|_| request.include_synonyms).map(|synonym| {
        DescribeConfigsSynonym::default()
            .with_name(text(synonym.name))
            .with_value(Some(text(&synonym.value)))
            .with_source(synonym.source)
    });
    DescribeConfigsResourceResult::default()
        .with_name(text(config.name))
        .with_value(Some(text(config.value())))
        .with_read_only(config.source() == source::STATIC_BROKER)
        .with_config_source(config.source())
        .with_synonyms(synonyms.collect())
        .with_config_type(config.value_type)
        .with_documentation(request.include_documentation.then(|| text(config.doc)))
}
