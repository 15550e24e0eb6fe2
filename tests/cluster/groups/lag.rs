//! Lag in the commands, over gRPC and in the metrics, when it is unknown or held up by a transaction.

use raftline_client::{Client, GroupConfig, ProducerRecord, TransactionConfig};
use raftline_rpc::Dialer;
use serde_json::{Value, json};

use super::{group_when, spawn};
use crate::http::series;
use crate::security::calls::{Peer, wait};
use raftline_testing::Node::Broker;
use raftline_testing::{Cluster, numbered_lines, wait_until};

/// The table's cell, and the JSON's two fields, which `group describe` must share.
fn listed(cluster: &Cluster, group: &str) -> (String, Value) {
    let fields = |group: &Value| json!([group["lag"], group["lag_at_least"]]);
    let all: Value = cluster.run("group list --json").json();
    let found = fields(all["groups"].as_array().unwrap().iter().find(|one| one["name"] == group).unwrap());
    assert_eq!(found, fields(&cluster.run(&format!("group describe {group} --json")).json()));
    let table = cluster.run("group list").text();
    let row = table.lines().find(|row| row.starts_with(group)).unwrap();
    (row.split_whitespace().last().unwrap().into(), found)
}

/// The lag in topic `t`, and the number of partitions in which it is unknown.
fn measured(cluster: &Cluster, brokers: &[u32], group: &str) -> [Option<f64>; 2] {
    ["lag", "unknown_lag_partitions"].map(|name| {
        let name = format!("raftline_group_{name}{{group=\"{group}\",topic=\"t\"}}");
        brokers.iter().find_map(|id| series(&cluster.address(Broker(*id))).remove(&name))
    })
}

fn over_grpc(cluster: &Cluster, group: &str) -> String {
    let peer = Peer::new(&Dialer::default(), &cluster.address(Broker(101)));
    peer.call("GroupAdmin/Describe", &format!("group: '{group}'")).unwrap()
}

#[test]
fn the_lag_in_an_offline_partition_is_unknown_everywhere() {
    let mut cluster = Cluster::start(1, 3);
    cluster.run("topic create t --partitions 3 --replicas 1").ok();
    let lost = cluster.partitions("t").iter().position(|one| one.leader == Some(103)).unwrap();
    for partition in 0..3 {
        cluster.run_with(&format!("produce t --partition {partition}"), numbered_lines(0..5)).ok();
    }
    cluster.run("group reset whole --topic t --to start").ok();
    cluster.run(&format!("group reset stranded --topic t/{lost} --to start")).ok();
    assert_eq!(listed(&cluster, "whole"), ("15".into(), json!([15, 15])));

    cluster.wait_until_healthy();
    cluster.kill(&[Broker(103)]);
    wait_until("the metrics", || {
        ["whole", "stranded"].map(|group| measured(&cluster, &[101, 102], group))
            == [[Some(10.0), Some(1.0)], [None, Some(1.0)]]
    });
    assert_eq!(listed(&cluster, "whole"), ("10+".into(), json!([null, 10])));
    assert_eq!(listed(&cluster, "stranded"), ("unknown".into(), json!([null, 0])));
    let told = cluster.run("group describe stranded").text();
    assert!(told.contains("lag unknown") && told.contains(&format!("t/{lost}: no leader answers")), "{told}");
    let described = over_grpc(&cluster, "whole");
    assert!(described.contains("at_least:10") && !described.contains("exact"), "{described}");
}

#[test]
fn the_lag_of_a_member_that_has_never_committed_is_unknown_once_there_are_records() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t").ok();
    let client = wait(Client::connect(cluster.address(Broker(101)))).unwrap();
    let _member = wait(client.group_consumer(GroupConfig::new("g").topics(["t"]).manual_commit())).unwrap();
    group_when(&cluster, "g", "an assignment", |group| group.is_shared(1, 1));
    assert_eq!(listed(&cluster, "g"), ("0".into(), json!([0, 0])));
    assert_eq!(measured(&cluster, &[101], "g"), [Some(0.0), Some(0.0)]);

    cluster.run_with("produce t", numbered_lines(0..5)).ok();
    assert_eq!(listed(&cluster, "g"), ("unknown".into(), json!([null, 0])));
    assert_eq!(measured(&cluster, &[101], "g"), [None, Some(1.0)]);
    assert!(cluster.run("group describe g").text().contains("t/0: the group has no commit there"));
}

#[test]
fn lag_grows_behind_an_open_transaction_and_the_description_says_why() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t").ok();
    cluster.run_with("produce t", numbered_lines(0..3)).ok();
    cluster.run("group reset g --topic t --to end").ok();
    let client = wait(Client::connect(cluster.address(Broker(101)))).unwrap();
    let mut producer = wait(client.transactional_producer(TransactionConfig::new("pay"))).unwrap();
    wait(async { producer.send(ProducerRecord::new("t").value("open")).await?.await }).unwrap();
    cluster.run_with("produce t", numbered_lines(0..9)).ok();

    assert_eq!(listed(&cluster, "g"), ("10".into(), json!([10, 10])));
    assert_eq!(measured(&cluster, &[101], "g"), [Some(10.0), Some(0.0)]);
    let held_at =
        || cluster.run("group describe g --json").json::<Value>()["partitions"][0]["held_at"].take();
    assert_eq!(held_at(), 3);
    assert!(cluster.run("group describe g").text().contains("an open transaction holds t/0 at offset 3"));
    assert!(over_grpc(&cluster, "g").contains("held_at:3"));

    wait(producer.commit()).unwrap();
    wait_until("the marker", || held_at().is_null());
    assert!(!cluster.run("group describe g").text().contains("transaction"));
}

#[test]
fn a_group_shows_no_topic_that_the_user_may_not_describe() {
    let cluster = Cluster::plan(1, 1).secured().started();
    for topic in ["t", "secret"] {
        cluster.run(&format!("topic create {topic}")).ok();
        cluster.run_with(&format!("produce {topic}"), numbered_lines(0..5)).ok();
    }
    cluster.run("group reset g --topic t --to 2").ok();
    let _member = spawn(&cluster, "member", "consume secret --group g");
    group_when(&cluster, "g", "an assignment", |group| group.is_shared(1, 1));
    cluster.add_user("ann", &["describe --cluster --group g --topic t"]);

    let ann = Peer::user(&cluster, Broker(101), "ann");
    let told = cluster.run_as("ann", "group describe g").text();
    assert!(told.contains("lag 3"), "{told}");
    let pages = ["/metrics", "/api/groups", "/api/group?group=g"].map(|path| ann.get(path).1);
    let calls =
        ["Groups/DescribeGroup", "GroupAdmin/Describe"].map(|call| ann.call(call, "group: 'g'").unwrap());
    for shown in pages.into_iter().chain(calls).chain([told]) {
        assert!(shown.contains("member") && !shown.contains("secret"), "{shown}");
    }
}
