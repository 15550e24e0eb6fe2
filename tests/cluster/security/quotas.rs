//! Quotas by client id and by address, with no logins. `limits` has those of users.

use kafka_protocol::ResponseError::ThrottlingQuotaExceeded;
use kafka_protocol::messages::CreateTopicsRequest;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use raftline_testing::Cluster;
use raftline_testing::Node::Broker;
use raftline_testing::wire::{self, Connection, batch, errors, text};
use serde_json::{Value, json};

#[test]
fn a_client_id_is_held_to_its_own_quota_before_the_default() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t").ok();
    let pause_ms = || {
        let mut connection = Connection::to(&cluster, 101);
        connection.advertised();
        connection.call(9, &wire::produce("t", [batch(&"x".repeat(500_000))])).throttle_time_ms
    };
    cluster.run("quota set --for-client other --produce 1KiB").ok();
    assert_eq!(pause_ms(), 0);
    cluster.run("quota set --for-client * --produce 1KiB").ok();
    assert!(pause_ms() > 400_000);
    cluster.run("quota set --for-client tests --produce 1GiB").ok();
    assert_eq!(pause_ms(), 0);
    let listed: Value = cluster.run("quota list --json").json();
    assert_eq!([&listed[2]["client_id"], &listed[2]["produce"]], [&json!("tests"), &json!(1 << 30)]);
    cluster.run("quota set --for-user ann --produce 1KiB").fails_with(&["runs without authentication"]);
    cluster.run("quota set --for-client a --connections 1").fails_with(&["only an address"]);
}

#[test]
fn topic_changes_past_the_quota_are_refused_for_that_client_id_over_both_protocols() {
    let cluster = Cluster::start(1, 1);
    cluster.run("quota set --for-client tests --changes 1").ok();
    let as_tests =
        |arguments| cluster.sandbox.finish(cluster.command(arguments).env("RAFTLINE_CLIENT_ID", "tests"), "");
    as_tests("topic create refused --partitions 300 --set no.such=1").fails_with(&["no.such"]);
    as_tests("topic create large --partitions 300").ok();
    as_tests("topic create next").fails_with(&["quota", "try again in"]);
    let topic =
        CreatableTopic::default().with_name(text("next")).with_num_partitions(1).with_replication_factor(1);
    let answer =
        Connection::to(&cluster, 101).call(7, &CreateTopicsRequest::default().with_topics(vec![topic]));
    assert_eq!(errors(&answer), [ThrottlingQuotaExceeded]);
    cluster.run("topic create next").ok();
}

#[test]
fn connections_past_an_addresss_rate_are_closed_and_open_ones_go_on() {
    let cluster = Cluster::start(1, 1);
    let mut open = Connection::to(&cluster, 101);
    cluster.run("quota set --for-address * --connections 2").ok();
    let is_served = |mut connection: Connection| {
        connection.send(&wire::encode(12, &wire::metadata("t").with_allow_auto_topic_creation(false)));
        connection.receive().is_some()
    };
    let began = std::time::Instant::now();
    let served = (0..40).filter(|_| is_served(Connection::to(&cluster, 101))).count() as u64;
    assert!(served <= 2 * (began.elapsed().as_secs() + 2), "{served}");
    raftline_testing::wait_until("the log", || cluster.logged(Broker(101), "2 connections a second") > 0);
    assert!(!open.advertised().is_empty());
}
