//! Brokers crash, freeze, stop and lose their disks, and no record is lost, repeated or reordered.

use raftline_testing::Node::{Broker, Controller};
use raftline_testing::{Cluster, Load, Partition, assert_same, numbered_lines, wait_until};

fn followers(partition: &Partition) -> Vec<u32> {
    partition.replicas.iter().copied().filter(|replica| Some(*replica) != partition.leader).collect()
}

/// Kills the followers of topic `t` one after the other. The second stays eligible to lead.
fn leave_the_leader_alone(cluster: &mut Cluster) -> (u32, u32, u32) {
    let partition = cluster.partition_when("t", "a full in-sync set", |p| p.isr.len() == 3);
    let (leader, followers) = (partition.leader.unwrap(), followers(&partition));
    for follower in &followers {
        cluster.kill(&[Broker(*follower)]);
        cluster.partition_when("t", "the follower to be out of sync", |p| !p.isr.contains(follower));
    }
    let alone = &cluster.partitions("t")[0];
    assert_eq!((&alone.isr, &alone.eligible), (&vec![leader], &vec![followers[1]]));
    (leader, followers[0], followers[1])
}

#[test]
fn killing_the_active_controller_and_a_leader_while_producing_loses_nothing() {
    let mut cluster = Cluster::start(3, 3);
    cluster.run("topic create t --partitions 6").ok();
    let mut load = Load::start(&cluster, "t");
    for _ in 0..3 {
        let (before, leader) = (cluster.quorum(), cluster.partitions("t")[0].leader.unwrap());
        cluster.kill(&[Controller(before.leader), Broker(leader)]);
        load.wait_for_progress();

        let after = cluster.quorum();
        assert!(after.epoch > before.epoch && after.leader != before.leader, "{before:?} then {after:?}");
        assert!(cluster.partitions("t").iter().all(|partition| partition.leader != Some(leader)));
        cluster.launch_missing();
        cluster.wait_until_healthy();
    }
    load.verify(&cluster);
}

#[test]
fn killing_all_six_nodes_while_producing_loses_nothing() {
    let mut cluster = Cluster::start(3, 3);
    cluster.run("topic create t --partitions 6").ok();
    let mut load = Load::start(&cluster, "t");
    for _ in 0..2 {
        cluster.kill(&cluster.nodes());
        cluster.launch_missing();
        load.wait_for_progress();
        cluster.wait_until_healthy();
    }
    load.verify(&cluster);
}

#[test]
fn a_leader_that_freezes_while_producing_is_replaced_and_rejoins() {
    let mut cluster = Cluster::start(3, 3);
    cluster.run("topic create t --partitions 3").ok();
    let mut load = Load::start(&cluster, "t");
    let leader = cluster.partitions("t")[0].leader.unwrap();
    cluster.freeze(Broker(leader));
    load.wait_for_progress();
    assert_ne!(cluster.partitions("t")[0].leader, Some(leader));
    cluster.thaw(Broker(leader));
    cluster.wait_until_healthy();
    load.verify(&cluster);
}

#[test]
fn a_frozen_leader_that_wakes_after_it_was_replaced_truncates() {
    let mut cluster = Cluster::start(3, 3);
    cluster.run("topic create t").ok();
    cluster.run_with("produce t", numbered_lines(0..1000)).ok();
    let (old, first, second) = leave_the_leader_alone(&mut cluster);
    cluster.run_with("produce t --acks 1", "only the old leader has this\n".repeat(50)).ok();
    assert_same(cluster.read_all("t"), numbered_lines(0..1000));

    // The only other eligible replica restarts, and so leads only once it has waited for the old leader.
    cluster.run("cluster config set election.absent.replica.wait.ms=1s").ok();
    cluster.freeze(Broker(old));
    cluster.launch_missing();
    cluster.partition_when("t", "a new leader", |p| p.leader == Some(second) && p.isr.contains(&first));
    cluster.run_with("produce t", numbered_lines(1000..2000)).ok();
    assert_eq!(cluster.logged(Broker(old), "truncated"), 0);
    cluster.thaw(Broker(old));
    cluster.wait_until_healthy();
    assert!(cluster.logged(Broker(old), "truncated") > 0);

    // Only the old leader's copy is left to read.
    cluster.terminate(Broker(first));
    cluster.terminate(Broker(second));
    cluster.partition_when("t", "the old leader to lead", |p| p.leader == Some(old));
    cluster.wipe(Broker(first));
    cluster.launch(Broker(first));
    assert_same(cluster.read_all("t"), numbered_lines(0..2000));
}

#[test]
fn every_broker_in_turn_returns_with_an_empty_disk() {
    let mut cluster = Cluster::start(3, 3);
    cluster.run("topic create t --partitions 3").ok();
    let mut load = Load::start(&cluster, "t");
    for broker in cluster.brokers.clone() {
        cluster.kill(&[broker]);
        cluster.wipe(broker);
        cluster.launch(broker);
        load.wait_for_progress();
        cluster.wait_until_healthy();
    }
    load.verify(&cluster);
}

#[test]
fn the_last_broker_alive_returns_with_an_empty_disk_and_does_not_lead() {
    let mut cluster = Cluster::start(3, 3);
    cluster.run("topic create t").ok();
    let load = Load::start(&cluster, "t");
    let (last, stale, eligible) = leave_the_leader_alone(&mut cluster);
    cluster.kill(&[Broker(last)]);
    cluster.wait_for_state(last, "fenced");
    cluster.wipe(Broker(last));

    for broker in [last, stale] {
        cluster.launch(Broker(broker));
        cluster.wait_for_state(broker, "active");
        let partition = &cluster.partitions("t")[0];
        assert_eq!((partition.leader, &partition.eligible), (None, &vec![eligible]));
    }
    cluster.launch(Broker(eligible));
    cluster.wait_until_healthy();
    load.verify(&cluster);
}

#[test]
fn a_rolling_restart_by_sigterm_hands_everything_over() {
    // With so long a session, silence cannot be what moves a leadership.
    let mut cluster = Cluster::plan(3, 3).with_controller_flags("--session-timeout 10m").started();
    cluster.run("topic create t --partitions 6").ok();
    let mut load = Load::start(&cluster, "t");
    for node in cluster.nodes() {
        cluster.terminate(node);
        assert_ne!(Controller(cluster.quorum().leader), node);
        assert!(
            cluster.partitions("t").iter().all(|p| p.leader.is_some_and(|leader| Broker(leader) != node))
        );
        load.wait_for_progress();
        cluster.launch(node);
        cluster.wait_until_healthy();
    }
    load.verify(&cluster);
    let history = cluster.run("metadata log").text();
    assert!(!history.contains("refused"), "a broker was taken for crashed:\n{history}");
}

#[test]
fn a_follower_that_stalls_leaves_the_in_sync_set_before_it_is_fenced() {
    let mut cluster = Cluster::plan(1, 3)
        .with_controller_flags("--session-timeout 10m")
        .with_broker_flags("--replica-lag 2s")
        .started();
    cluster.run("topic create t").ok();
    let mut load = Load::start(&cluster, "t");
    let follower = followers(&cluster.partitions("t")[0])[0];
    cluster.freeze(Broker(follower));
    load.wait_for_progress();
    wait_until("the follower to be out of sync", || !cluster.partitions("t")[0].isr.contains(&follower));
    cluster.thaw(Broker(follower));
    cluster.wait_until_healthy();
    load.verify(&cluster);
}
