//! Replicas move between brokers under continuous writes, and no record is lost, repeated or reordered.

use serde_json::Value;

use raftline_testing::Node::{Broker, Controller};
use raftline_testing::{Cluster, Load, assert_same, numbered_lines, wait_until};

fn status(cluster: &Cluster) -> Value {
    cluster.run("cluster status --json").json()
}

fn of_brokers(cluster: &Cluster, field: &str) -> Vec<u64> {
    status(cluster)["brokers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|broker| broker[field].as_u64().unwrap())
        .collect()
}

/// Leaves a topic `t` on brokers 101 to 103, and a move to 104 that the throttle holds up.
fn start_a_slow_move(cluster: &Cluster) -> Load {
    cluster.run("topic create t").ok();
    cluster.run("topic alter t --partition 0 --assign 101,102,103").ok();
    let mut load = Load::start(cluster, "t");
    (0..3).for_each(|_| load.wait_for_progress());
    cluster.run("topic alter t --partition 0 --assign 104,102,103 --throttle 1 --no-wait").ok();
    load.wait_for_progress();
    assert_eq!(cluster.run("cluster moves --json").json::<Value>()["moves"][0]["waiting_for"][0], 104);
    load
}

#[test]
fn three_brokers_grow_to_five_and_shrink_again_while_producing() {
    let mut cluster = Cluster::start(1, 3);
    cluster.run("topic create t --partitions 10").ok();
    let mut load = Load::start(&cluster, "t");
    cluster.run("cluster drain 103").fails_with(&["cannot drain broker 103", "--replicas 2"]);
    cluster.brokers.extend([Broker(104), Broker(105)]);
    cluster.launch_missing();
    cluster.wait_until_healthy();

    assert_eq!(cluster.run("cluster rebalance --dry-run --json").json::<Value>()["copies"], 12);
    assert_eq!(of_brokers(&cluster, "replicas"), [10, 10, 10, 0, 0]);
    cluster.run("cluster rebalance").ok();
    assert_eq!(of_brokers(&cluster, "replicas"), [6; 5]);
    wait_until("even leaders", || of_brokers(&cluster, "leaders") == [2; 5]);
    load.wait_for_progress();

    // One leaves in good order, and the other dies first.
    cluster.run("cluster drain 101").ok();
    cluster.run("cluster remove 101").fails_with(&["is running"]);
    cluster.run("cluster status --can-stop 101").ok();
    cluster.terminate(Broker(101));
    cluster.run("cluster remove 101").ok();
    cluster.kill(&[Broker(102)]);
    cluster.wait_for_state(102, "fenced");
    cluster.run("cluster status --check").fails_with(&["degraded", "under-replicated"]);
    cluster.run("cluster remove 102").ok();
    cluster.brokers.drain(..2);
    cluster.wait_until_healthy();
    assert_eq!(of_brokers(&cluster, "id"), [103, 104, 105]);
    assert_eq!(of_brokers(&cluster, "replicas"), [10; 3]);
    assert!(cluster.run("metadata log").text().contains("drain of broker 102"));
    load.verify(&cluster);
}

#[test]
fn a_move_outlives_the_active_controller() {
    let mut cluster = Cluster::start(3, 4);
    let mut load = start_a_slow_move(&cluster);
    cluster.kill(&[Controller(cluster.quorum().leader)]);
    load.wait_for_progress();
    assert_eq!(cluster.partitions("t")[0].replicas, [101, 102, 103, 104]);
    cluster.run("cluster moves --throttle default --wait").ok();
    assert_eq!(cluster.partitions("t")[0].replicas, [104, 102, 103]);

    // The new replica alone must have it all.
    cluster.run("topic alter t --partition 0 --assign 104").ok();
    load.verify(&cluster);
}

#[test]
fn a_cancelled_move_can_be_made_again() {
    let cluster = Cluster::start(1, 4);
    let load = start_a_slow_move(&cluster);
    assert!(cluster.run("topic describe t").text().contains("104,102,103"));
    cluster.run("cluster moves t --cancel").ok();
    assert_eq!(cluster.partitions("t")[0].replicas, [101, 102, 103]);
    cluster.run("topic alter t --partition 0 --assign 101,101").fails_with(&["101 is listed twice"]);
    cluster.run("topic alter t --partition 1 --assign 101").fails_with(&["no partition 1"]);
    cluster.run("topic alter t --replicas 5").fails_with(&["4 brokers"]);
    cluster.run("cluster moves --throttle 0").fails_with(&["throttle"]);

    cluster.run("topic alter t --partition 0 --assign 104 --throttle unlimited").ok();
    cluster.run("cluster status --can-stop 104").fails_with(&["not safe to stop", "t/0"]);
    cluster.run("topic alter t --replicas 3").ok();
    assert_eq!(cluster.partitions("t")[0].replicas.len(), 3);
    load.verify(&cluster);
}

#[test]
fn a_forced_election_loses_only_what_it_says_and_the_old_leader_follows() {
    let mut cluster = Cluster::start(1, 3);
    cluster.run("topic create t --set min.insync.replicas=1").ok();
    cluster.run("cluster force-election t/0").fails_with(&["leads it"]);
    for (lines, broker) in [(0..100, 101), (100..200, 102), (200..300, 103)] {
        cluster.partition_when("t", "the live brokers to be in sync", |p| p.isr.len() as u32 == 104 - broker);
        cluster.run_with("produce t", numbered_lines(lines)).ok();
        cluster.kill(&[Broker(broker)]);
        cluster.wait_for_state(broker, "fenced");
    }
    for broker in [101, 102] {
        cluster.launch(Broker(broker));
        cluster.wait_for_state(broker, "active");
    }
    let found = status(&cluster);
    assert_eq!(found["verdict"], "unavailable");
    assert!(found["problems"][0]["advice"].as_str().unwrap().starts_with("start broker 103"), "{found}");
    assert!(cluster.run("cluster force-election t --dry-run").text().contains("broker 102 would lead t/0"));
    assert_eq!(cluster.partitions("t")[0].leader, None);
    assert!(cluster.run("cluster force-election --all").text().contains("from offset 200 on may be lost"));
    cluster.run_with("produce t", numbered_lines(300..350)).ok();

    cluster.launch_missing();
    cluster.wait_until_healthy();
    cluster.run("topic alter t --partition 0 --assign 103").ok();
    assert_same(cluster.read_all("t"), numbered_lines(0..200) + &numbered_lines(300..350));
}
