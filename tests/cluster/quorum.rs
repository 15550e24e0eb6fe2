//! The controllers: quorums of several sizes, life without one, and catching up from snapshots.

use std::collections::BTreeSet;

use serde_json::Value;

use raftline_testing::Node::{Broker, Controller};
use raftline_testing::{Cluster, Load, assert_same, numbered_lines};

#[test]
fn partitions_serve_with_no_controller_and_keep_their_leaders_when_they_return() {
    let mut cluster = Cluster::start(3, 3);
    cluster.run("topic create t --partitions 6").ok();
    cluster.run("topic create untouched").ok();
    let mut load = Load::start(&cluster, "t");
    let (partitions, epoch) = (cluster.partitions("t"), cluster.quorum().epoch);
    cluster.kill(&cluster.controllers.clone());

    // This takes longer than a broker's session, so what follows is no mere grace period.
    cluster.run("topic create other").fails_with(&["no quorum"]);
    load.wait_for_progress();
    cluster.run_with("produce untouched", numbered_lines(0..100)).ok();
    assert_same(cluster.read_all("untouched"), numbered_lines(0..100));
    assert!(cluster.run("topic list").text().contains("untouched"));
    assert_eq!(cluster.run("topic describe t --json").json::<Value>()["partitions"][5]["partition"], 5);
    assert_eq!(cluster.run("cluster status --json").json::<Value>()["active_controller"], Value::Null);

    cluster.launch_missing();
    cluster.wait_until_healthy();
    assert!(cluster.quorum().epoch > epoch);
    cluster.run("topic create other").ok();
    load.verify(&cluster);
    assert_eq!(cluster.partitions("t"), partitions);
}

#[test]
fn a_single_controller_keeps_the_metadata_across_a_crash() {
    let mut cluster = Cluster::start(1, 1);
    cluster.run("topic create t --partitions 2 --set retention.ms=2d").ok();
    let load = Load::start(&cluster, "t");
    let epoch = cluster.quorum().epoch;
    cluster.kill(&cluster.nodes());
    cluster.launch_missing();
    cluster.wait_until_healthy();
    assert!(cluster.quorum().epoch > epoch);
    assert_eq!(
        cluster.run("topic describe t --json").json::<Value>()["settings"]["retention.ms"],
        "172800000"
    );
    load.verify(&cluster);
}

#[test]
fn five_controllers_outlive_two_failures_but_not_three() {
    let mut cluster = Cluster::start(5, 1);
    assert_eq!(cluster.quorum().voters.len(), 5);
    for name in ["a", "b"] {
        cluster.kill(&[Controller(cluster.quorum().leader)]);
        cluster.run(&format!("topic create {name}")).ok();
    }
    cluster.kill(&[Controller(cluster.quorum().leader)]);
    cluster.run("topic create c").fails_with(&["no quorum"]);
    cluster.launch_missing();
    cluster.run("topic create d").ok();
    assert!(["a", "b", "d"].iter().all(|topic| cluster.partitions(topic).len() == 1));
}

#[test]
fn a_frozen_controller_is_replaced_and_changes_nothing_when_it_wakes() {
    let mut cluster = Cluster::start(3, 3);
    cluster.run("topic create t --partitions 3").ok();
    let load = Load::start(&cluster, "t");
    let (before, partitions) = (cluster.quorum(), cluster.partitions("t"));
    cluster.freeze(Controller(before.leader));
    assert!(cluster.quorum().epoch > before.epoch);
    cluster.run("topic create later").ok();
    cluster.thaw(Controller(before.leader));
    cluster.wait_until_healthy();
    load.verify(&cluster);
    assert_eq!(cluster.partitions("t"), partitions);
    assert_eq!(cluster.partitions("later").len(), 1);
}

#[test]
fn a_controller_and_a_broker_each_catch_up_from_a_snapshot() {
    const CONTROLLER_SAYS: &str = "installed a snapshot";
    const BROKER_SAYS: &str = "loaded a metadata snapshot";
    let mut cluster = Cluster::plan(3, 3).with_controller_flags("--snapshot-every 5").started();
    cluster.run("topic create t --partitions 3").ok();
    let load = Load::start(&cluster, "t");
    let (controller, broker) = (Controller(cluster.quorum().leader % 3 + 1), Broker(103));
    cluster.kill(&[controller]);
    // A broker that restarts has no metadata at all, but one that wakes must replace what it has.
    cluster.freeze(broker);
    cluster.wait_for_state(103, "fenced");
    let before = (cluster.logged(controller, CONTROLLER_SAYS), cluster.logged(broker, BROKER_SAYS));
    for number in 0..30 {
        cluster.run(&format!("topic create topic-{number} --replicas 2")).ok();
    }
    cluster.launch(controller);
    cluster.thaw(broker);
    cluster.wait_until_healthy();
    assert!(cluster.logged(controller, CONTROLLER_SAYS) > before.0);
    assert!(cluster.logged(broker, BROKER_SAYS) > before.1);

    let listed = cluster.run(&format!("topic list --json --bootstrap {}", cluster.address(broker)));
    assert_eq!(listed.json::<Value>()["topics"].as_array().unwrap().len(), 31);

    // Of the two controllers left in the end, only the one that caught up has the latest entry.
    let others: Vec<_> = cluster.controllers.iter().copied().filter(|node| *node != controller).collect();
    cluster.kill(&others[..1]);
    cluster.run("topic create latest").ok();
    cluster.kill(&others[1..]);
    cluster.launch(others[0]);
    assert_eq!(Controller(cluster.quorum().leader), controller);
    assert_eq!(cluster.run("metadata show --json").json::<Value>()["topics"].as_array().unwrap().len(), 32);
    load.verify(&cluster);
}

#[test]
fn a_followed_log_shows_each_change_once_across_a_failover() {
    let mut cluster = Cluster::start(3, 1);
    let mut follower = cluster.sandbox.spawn("log", &mut cluster.command("metadata log --follow --json"));
    cluster.run("topic create before").ok();
    follower.wait_for_output("\"before\"");
    cluster.kill(&[Controller(cluster.quorum().leader)]);
    cluster.run("topic create after").ok();
    follower.wait_for_output("\"after\"");

    let (followed, whole) = (follower.output(), cluster.run("metadata log --json").text());
    assert!(whole.starts_with(&followed), "{followed}\nis not the start of\n{whole}");
    assert_eq!(whole.lines().collect::<BTreeSet<_>>().len(), whole.lines().count());
}

#[test]
fn sigterm_ends_nodes_that_have_no_successor_and_no_quorum() {
    let mut cluster = Cluster::start(3, 1);
    cluster.run("topic create t").ok();
    cluster.run_with("produce t", numbered_lines(0..100)).ok();
    let leader = Controller(cluster.quorum().leader);
    cluster.kill(&cluster.controllers.iter().copied().filter(|node| *node != leader).collect::<Vec<_>>());
    cluster.terminate(leader);
    cluster.terminate(Broker(101));
    cluster.launch_missing();
    cluster.wait_until_healthy();
    assert_same(cluster.read_all("t"), numbered_lines(0..100));
}
