//! The settings of groups, through `group config` and through the Kafka protocol.

use kafka_protocol::ResponseError::{
    self, GroupAuthorizationFailed, InvalidConfig, TopicAuthorizationFailed,
};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;
use raftline_testing::Node::{Broker, Controller};
use raftline_testing::wire::{self, Connection, text};
use raftline_testing::{Cluster, wait_until};
use serde_json::{Value, json};

use crate::kafka::samples::Subject;

const GROUP: i8 = 32;
const LOCK: &str = "share.record.lock.duration.ms";
const LIMIT: &str = "share.delivery.count.limit";
const TOPIC: &str = "errors.deadletterqueue.topic.name";

/// A value of `None` deletes the setting.
fn edit(connection: &mut Connection, group: &str, name: &str, value: Option<&str>) -> Vec<ResponseError> {
    use incremental_alter_configs_request::*;
    let config = AlterableConfig::default().with_name(text(name)).with_value(value.map(text));
    let resource = AlterConfigsResource::default().with_resource_type(GROUP).with_resource_name(text(group));
    let resource = resource.with_configs(vec![config.with_config_operation(value.is_none().into())]);
    wire::errors(
        &connection.call(1, &IncrementalAlterConfigsRequest::default().with_resources(vec![resource])),
    )
}

/// Those with a value of the group's own, as `NAME=VALUE`.
fn dynamic(connection: &mut Connection, group: &str) -> Result<Vec<String>, Vec<ResponseError>> {
    let resource =
        DescribeConfigsResource::default().with_resource_type(GROUP).with_resource_name(text(group));
    let response = connection.call(4, &DescribeConfigsRequest::default().with_resources(vec![resource]));
    let errors = wire::errors(&response);
    let own = response.results[0].configs.iter().filter(|config| config.config_source == 8);
    let own = own.map(|config| format!("{}={}", config.name, config.value.as_deref().unwrap()));
    if errors.is_empty() { Ok(own.collect()) } else { Err(errors) }
}

fn listed(connection: &mut Connection) -> Vec<String> {
    let response =
        connection.call(1, &ListConfigResourcesRequest::default().with_resource_types(vec![GROUP]));
    response.config_resources.iter().map(|group| group.resource_name.to_string()).collect()
}

#[test]
fn settings_outlive_a_restart_and_their_group_and_are_in_the_history() {
    let mut cluster = Cluster::plan(1, 1).with_controller_flags("--snapshot-every 2").started();
    let set = cluster.run(&format!("group config g set {LOCK}=2m {TOPIC}=dlq.g")).text();
    assert!(set.contains("\"dlq.g\" does not exist"), "{set}");
    cluster.run(&format!("group config g set {LIMIT}=9 --dry-run")).ok();
    cluster.run(&format!("group config g set {LIMIT}=9 {LOCK}=2h")).fails_with(&[LOCK, "more than 1h"]);
    cluster.run(&format!("group config g set {TOPIC}=g")).fails_with(&["must start with \"dlq.\""]);
    cluster.run("group config g reset retention.ms").fails_with(&["not a group setting"]);
    cluster.run("topic create t").ok();
    cluster.run("group reset g --topic t --to start").ok();
    cluster.run("group delete g").ok();
    cluster.terminate(Broker(101));
    cluster.terminate(Controller(1));
    cluster.launch_missing();
    cluster.wait_until_healthy();

    let all: Value = cluster.run("group config g list --json").json();
    assert_eq!([LOCK, LIMIT].map(|name| &all["settings"][name]), ["120000", "5"]);
    assert_eq!([LOCK, LIMIT].map(|name| &all["sources"][name]), ["group", "built-in"]);
    let shown = || cluster.run("metadata show --json").json::<Value>()["groups"].take();
    assert_eq!(shown(), json!([{ "name": "g", "settings": { LOCK: "120000", TOPIC: "dlq.g" } }]));
    for command in ["metadata log --kind group", "metadata diff 0"] {
        let history = cluster.run(command).text();
        assert!(history.contains(&format!("\"g\": {TOPIC} (none) -> dlq.g, {LOCK} 30s -> 2m")), "{history}");
    }
    cluster.run("group config g reset --all").ok();
    assert_eq!(shown(), json!([]));
}

#[test]
fn kafkas_config_calls_edit_replace_and_list_the_settings_of_groups() {
    let cluster = Cluster::start(1, 1);
    let connection = &mut Connection::to(&cluster, 101);
    for (name, value) in [(LIMIT, Some("7")), (LOCK, Some("15000")), (LIMIT, None), ("unknown", None)] {
        assert_eq!(edit(connection, "g", name, value), []);
    }
    assert_eq!(edit(connection, "g", "share.auto.offset.reset", Some("none")), [InvalidConfig]);
    assert_eq!(
        (dynamic(connection, "g"), listed(connection)),
        (Ok(vec![format!("{LOCK}=15000")]), vec!["g".into()])
    );

    let config =
        alter_configs_request::AlterableConfig::default().with_name(text(LIMIT)).with_value(Some(text("3")));
    let resource = alter_configs_request::AlterConfigsResource::default().with_resource_type(GROUP);
    let resource = resource.with_resource_name(text("g")).with_configs(vec![config]);
    assert_eq!(
        wire::errors(&connection.call(2, &AlterConfigsRequest::default().with_resources(vec![resource]))),
        []
    );
    assert_eq!(dynamic(connection, "g"), Ok(vec![format!("{LIMIT}=3")]));
}

#[test]
fn a_user_sees_and_changes_only_the_settings_of_its_own_groups() {
    let cluster = Cluster::plan(1, 1).secured().started();
    cluster.run(&format!("group config secret set {LIMIT}=3")).ok();
    cluster
        .add_user("ann", &["alter-configs --group own", "describe --cluster", "describe-configs --cluster"]);
    let ann = &mut Connection::as_user(&cluster, 101, "ann");
    assert_eq!(edit(ann, "own", LIMIT, Some("4")), []);
    assert_eq!(edit(ann, "own", TOPIC, Some("dlq.own")), [TopicAuthorizationFailed]);
    assert_eq!(edit(ann, "secret", LIMIT, None), [GroupAuthorizationFailed]);
    assert_eq!(dynamic(ann, "secret"), Err(vec![GroupAuthorizationFailed]));
    assert_eq!(listed(ann), ["own"]);
    for command in ["metadata log --from 0", "metadata diff 0", "metadata show"] {
        let seen = cluster.run_as("ann", command).text();
        assert!(seen.contains(LIMIT) && !seen.contains("secret"), "{seen}");
    }
    let action = format!("change the settings of group \"own\": {LIMIT}=4");
    cluster.audit_until(&action, |event| event["user"] == "ann" && event["action"] == action);
}

#[test]
fn a_consumer_group_takes_its_heartbeat_interval_and_session_timeout_from_its_settings() {
    let cluster = Cluster::plan(1, 1).with_broker_flags("--consumer-session-timeout 30m").started();
    cluster.run("topic create t").ok();
    cluster.run("group config g set consumer.session.timeout.ms=1s consumer.heartbeat.interval.ms=700").ok();
    cluster.run("group reset g --topic t --to start").ok();
    let subject = Subject { consumer_group: "g".into(), ..Subject::missing("t") };
    let answer = Connection::to(&cluster, 101).call(1, &subject.consumer_join("m"));
    assert_eq!((wire::errors(&answer), answer.heartbeat_interval_ms), (vec![], 700));
    wait_until("its session to end", || {
        cluster.run("group describe g --json").json::<Value>()["members"] == json!([])
    });
}
