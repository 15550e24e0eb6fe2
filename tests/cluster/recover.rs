//! Recovering the quorum when most controllers are gone for good.

use std::path::Path;

use serde_json::Value;

use raftline_testing::Node::{Broker, Controller};
use raftline_testing::{Cluster, Load, assert_same, numbered_lines, wait_until};

const RECOVER: &str = "quorum recover --data-dir controller-1";

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.file_type().unwrap().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => drop(std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

#[test]
fn a_survivor_that_is_behind_recovers_the_quorum_and_no_record_is_lost() {
    let mut cluster = Cluster::start(3, 3);
    cluster.run("topic create t --partitions 3").ok();
    let mut load = Load::start(&cluster, "t");
    cluster.wait_until_healthy();
    cluster.run(RECOVER).fails_with(&["stop the controller first"]);
    cluster
        .run("quorum recover --data-dir broker-101")
        .fails_with(&["not the data directory of a controller"]);

    // The survivor never hears of this topic, of this registration, or of who fell out of sync.
    cluster.kill(&[Controller(1)]);
    cluster.run("topic create unheard-of").ok();
    cluster.run_with("produce unheard-of", numbered_lines(0..10)).ok();
    cluster.kill(&[Broker(102)]);
    cluster.launch(Broker(102));
    cluster.wait_until_healthy();
    cluster.kill(&[Broker(101)]);
    load.wait_for_progress();
    let (partitions, quorum) = (cluster.partitions("t"), cluster.quorum());
    cluster.kill(&[Controller(2), Controller(3)]);
    load.wait_for_progress();

    let report = cluster.run(RECOVER).text();
    assert!(report.contains("What may be lost") && report.contains("1 topic,"), "{report}");
    cluster.launch(Controller(1));
    cluster.launch(Broker(101));
    assert!(cluster.quorum().epoch > quorum.epoch);
    cluster.wait_until_healthy();
    load.wait_for_progress();
    for (old, new) in partitions.iter().zip(cluster.partitions("t")) {
        assert!(new.leader_epoch > old.leader_epoch);
    }
    cluster.run("topic describe unheard-of").fails_with(&["does not exist"]);
    wait_until("the unknown log to be set aside", || {
        std::fs::read_dir(cluster.data_dir(Broker(103)).join("set-aside")).is_ok_and(|logs| logs.count() == 1)
    });
    let log = cluster.run("metadata log").text();
    assert!(log.contains("topic t was created") && log.contains("recovered from controller 1"), "{log}");

    // The old majority comes back, and changes nothing.
    let old = [2, 3].map(|id| {
        cluster
            .sandbox
            .spawn(&format!("old-{id}"), &mut cluster.sandbox.command(&cluster.arguments(Controller(id))))
    });
    old.into_iter().for_each(|process| process.wait().fails_with(&["recovered without it"]));
    for node in [Controller(2), Controller(3)] {
        cluster.wipe(node);
        cluster.launch_blank(node, &cluster.arguments(node));
        cluster.run(&format!("quorum add {}", cluster.contact(node))).ok();
    }
    cluster.kill(&[Controller(1)]);
    cluster.run("topic create later").ok();
    cluster.run_with("produce later", numbered_lines(0..10)).ok();
    load.verify(&cluster);
}

#[test]
fn a_backup_that_is_restored_twice_is_refused_by_the_brokers_until_it_is_above_their_generation() {
    let mut cluster = Cluster::start(1, 1);
    cluster.run("topic create t").ok();
    let (node, backup) = (Controller(1), cluster.sandbox.path("backup"));
    cluster.terminate(node);
    copy(&cluster.data_dir(node), &backup);
    let restore = |cluster: &mut Cluster, flags: &str| {
        cluster.wipe(node);
        copy(&backup, &cluster.data_dir(node));
        let report: Value = cluster.run(&format!("{RECOVER} --json {flags}")).json();
        assert!(cluster.sandbox.path(report["old_files"].as_str().unwrap()).join("log").is_dir());
        cluster.launch(node);
    };
    restore(&mut cluster, "");
    cluster.wait_until_healthy();
    cluster.run_with("produce t", numbered_lines(0..10)).ok();

    cluster.kill(&cluster.nodes());
    restore(&mut cluster, "");
    cluster.quorum();
    cluster.launch(Broker(101));
    wait_until("the broker to say why it stays away", || cluster.logged(Broker(101), "--generation 2") > 0);
    cluster.wait_for_state(101, "fenced");
    cluster.kill(&[node]);
    restore(&mut cluster, "--generation 2");
    cluster.wait_until_healthy();
    cluster.run_with("produce t", numbered_lines(10..20)).ok();
    assert_same(cluster.read_all("t"), numbered_lines(0..20));
}

#[test]
fn a_partition_that_was_moved_after_the_backup_keeps_its_records() {
    let mut cluster = Cluster::start(1, 2);
    cluster.run("topic create t --replicas 1").ok();
    let (node, backup) = (Controller(1), cluster.sandbox.path("backup"));
    cluster.terminate(node);
    copy(&cluster.data_dir(node), &backup);
    cluster.launch(node);
    let load = Load::start(&cluster, "t");
    let origin = cluster.partitions("t").remove(0).replicas;
    cluster.run(&format!("topic alter t --partition 0 --assign {}", 101 + 102 - origin[0])).ok();
    cluster.partition_when("t", "the move to end", |partition| !partition.replicas.contains(&origin[0]));

    cluster.kill(&[node]);
    cluster.wipe(node);
    copy(&backup, &cluster.data_dir(node));
    cluster.run(RECOVER).ok();
    cluster.launch(node);
    cluster.partition_when("t", "the records to be back on the replica on record", |partition| {
        partition.replicas == origin && partition.leader.is_some()
    });
    load.verify(&cluster);
}
