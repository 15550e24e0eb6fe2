//! A broker returns with less than it had: a damaged journal or checkpoint, or an older copy of its directory.

use std::fs;
use std::path::PathBuf;

use raftline_testing::Node::{self, Broker};
use raftline_testing::{Cluster, assert_same, numbered_lines, wait_until};

const RECORDS: u32 = 8;

/// Topic `t` has records that were each acknowledged alone. Returns its leader.
fn with_records(brokers: u32) -> (Cluster, Node) {
    let cluster = Cluster::start(1, brokers);
    cluster.run("topic create t").ok();
    (0..RECORDS).for_each(|n| _ = cluster.run_with("produce t", numbered_lines(n..n + 1)).ok());
    let leader = Broker(cluster.partitions("t")[0].leader.unwrap());
    (cluster, leader)
}

/// Changes the first file in a folder of a stopped broker.
fn change(cluster: &Cluster, broker: Node, folder: &str, change: impl FnOnce(&mut [u8])) {
    let files = fs::read_dir(cluster.data_dir(broker).join(folder)).unwrap();
    let path = files.map(|file| file.unwrap().path()).min().unwrap();
    let mut bytes = fs::read(&path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn position_of(record: u32, bytes: &[u8]) -> usize {
    let line = numbered_lines(record..record + 1);
    let value = line.trim_end().as_bytes();
    bytes.windows(value.len()).position(|window| window == value).unwrap()
}

fn copy(cluster: &Cluster, broker: Node) -> PathBuf {
    let copy = cluster.sandbox.path("copy");
    cluster
        .sandbox
        .finish(cluster.sandbox.program("cp").arg("-R").arg(cluster.data_dir(broker)).arg(&copy), "")
        .ok();
    copy
}

/// Starts the quorum and `first`, which must not lead, and then the others.
#[track_caller]
fn restart_with(cluster: &mut Cluster, first: Node) {
    let Broker(id) = first else { unreachable!() };
    cluster.launch(cluster.controllers[0]);
    cluster.partition_when("t", "all brokers to be fenced", |partition| partition.leader.is_none());
    cluster.launch(first);
    cluster.wait_for_state(id, "active");
    assert_eq!(cluster.partitions("t")[0].leader, None);
    assert!(cluster.run("metadata why t/0").text().contains("must return"));
    cluster.launch_missing();
    cluster.wait_until_healthy();
}

#[test]
fn a_leader_that_has_lost_the_end_of_its_journal_unnoticed_costs_no_record() {
    let (mut cluster, leader) = with_records(3);
    cluster.kill(&cluster.nodes());
    change(&cluster, leader, "journal", |bytes| {
        let from = position_of(RECORDS - 3, bytes);
        bytes[from..].fill(0);
    });
    restart_with(&mut cluster, leader);
    assert_same(cluster.read_all("t"), numbered_lines(0..RECORDS));
}

#[test]
fn a_leader_whose_directory_was_put_back_costs_no_record() {
    let (mut cluster, leader) = with_records(3);
    cluster.freeze(leader);
    let copy = copy(&cluster, leader);
    cluster.thaw(leader);
    cluster.wait_until_healthy();
    cluster.run_with("produce t", numbered_lines(RECORDS..3000)).ok();
    cluster.kill(&cluster.nodes());
    cluster.wipe(leader);
    fs::rename(copy, cluster.data_dir(leader)).unwrap();
    restart_with(&mut cluster, leader);
    assert_same(cluster.read_all("t"), numbered_lines(0..3000));
}

#[test]
fn a_copy_of_a_live_brokers_directory_does_not_evict_it() {
    let (mut cluster, broker) = with_records(1);
    cluster.freeze(broker);
    copy(&cluster, broker);
    cluster.thaw(broker);
    cluster.wait_until_healthy();
    let (elsewhere, controller) = (cluster.sandbox.address(9), cluster.addresses(&cluster.controllers));
    let arguments =
        format!("broker --id 101 --data-dir copy --listen {elsewhere} --controllers {controller}");
    let rival = cluster.sandbox.spawn("rival", &mut cluster.sandbox.command(&arguments));
    wait_until("the copy to be refused", || rival.log().contains(&cluster.address(broker)));
    assert_same(cluster.read_all("t"), numbered_lines(0..RECORDS));
}

#[test]
fn a_broker_with_a_damaged_journal_rejoins_unaided() {
    let (mut cluster, leader) = with_records(3);
    cluster.kill(&[leader]);
    change(&cluster, leader, "journal", |bytes| bytes[position_of(2, bytes)] ^= 1);
    cluster.launch_missing();
    cluster.wait_until_healthy();
    assert_eq!(cluster.logged(leader, "rebuilding the logs"), 1);
    cluster.terminate(leader);
    let dump = cluster.run(&format!("log dump t --data-dir {leader}")).text();
    assert_eq!(dump.lines().count() as u32, RECORDS);
}

#[test]
fn a_sole_replica_with_a_damaged_journal_keeps_what_can_be_read_and_says_what_is_missing() {
    let (mut cluster, broker) = with_records(1);
    cluster.kill(&[broker]);
    change(&cluster, broker, "journal", |bytes| bytes[position_of(2, bytes)] ^= 1);
    let dump = cluster.run("log dump t --data-dir broker-101");
    dump.fails_with(&["offsets 2 to 2 could not be rebuilt"]);
    assert_eq!(dump.stdout.iter().filter(|byte| **byte == b'\n').count() as u32, RECORDS - 1);
    cluster.launch_missing();
    cluster.wait_until_healthy();
    cluster.run_with("produce t", numbered_lines(RECORDS..20)).ok();
    assert_same(cluster.read_all("t"), numbered_lines(0..2) + &numbered_lines(3..20));
    wait_until("the report", || cluster.logged(broker, "t/0: offsets 2 to 2 could not be rebuilt") == 1);
}

#[test]
fn a_sole_replica_with_a_damaged_checkpoint_loses_nothing() {
    let (mut cluster, broker) = with_records(1);
    cluster.kill(&[broker]);
    change(&cluster, broker, "checkpoints", |bytes| bytes[40] ^= 1);
    cluster.run("log verify --data-dir broker-101").fails_with(&["checkpoints", "is damaged"]);
    cluster.launch_missing();
    cluster.wait_until_healthy();
    assert_same(cluster.read_all("t"), numbered_lines(0..RECORDS));
}
