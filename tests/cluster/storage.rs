//! What brokers keep and delete: retention, deleted topics, rot, and the weaker durability.

use std::path::{Path, PathBuf};

use raftline_testing::Node::Broker;
use raftline_testing::{Cluster, Load, assert_same, numbered_lines, wait_for, wait_until};

fn write_in_rounds(cluster: &Cluster, rounds: std::ops::Range<u32>) {
    for round in rounds {
        cluster.run_with("produce t", numbered_lines(round * 1000..(round + 1) * 1000)).ok();
    }
}

/// Waits until topic `t` has lost at least its first `lines`, and returns the rest.
#[track_caller]
fn rest_after_losing(cluster: &Cluster, lines: u32, of: u32) -> Vec<u8> {
    let most = numbered_lines(lines..of).len();
    let rest = wait_for("retention", || Some(cluster.read_all("t")).filter(|rest| rest.len() <= most));
    assert!(numbered_lines(0..of).as_bytes().ends_with(&rest));
    rest
}

#[test]
fn retention_by_size_deletes_the_oldest_records_only() {
    let cluster = Cluster::plan(1, 1).with_broker_flags("--retention-check 100ms").started();
    cluster.run("topic create t --set segment.bytes=20KiB --set retention.bytes=50KiB").ok();
    write_in_rounds(&cluster, 0..12);
    assert!(rest_after_losing(&cluster, 6000, 12_000).ends_with(numbered_lines(10_000..12_000).as_bytes()));
    cluster.run("consume t --from 0 --until-end").fails_with(&["offset 0"]);
}

#[test]
fn retention_by_time_applies_once_it_is_set_and_offsets_go_on() {
    let mut cluster = Cluster::plan(1, 1).with_broker_flags("--retention-check 100ms").started();
    cluster.run("topic create t --set segment.bytes=20KiB").ok();
    write_in_rounds(&cluster, 0..4);
    assert_same(cluster.read_all("t"), numbered_lines(0..4000));
    cluster.run("topic alter t --set retention.ms=200ms").ok();
    rest_after_losing(&cluster, 4000, 4000);

    cluster.run("topic alter t --reset retention.ms").ok();
    cluster.kill(&[Broker(101)]);
    cluster.launch_missing();
    cluster.wait_until_healthy();
    cluster.run_with("produce t", "next\n").ok();
    let records =
        cluster.run("consume t --from-beginning --until-end --json").json_lines::<serde_json::Value>();
    assert_eq!(records.iter().map(|record| &record["offset"]).collect::<Vec<_>>(), [4000]);
}

#[test]
fn a_follower_that_retention_overtook_starts_from_the_leaders_oldest_record() {
    let mut cluster = Cluster::plan(1, 2).with_broker_flags("--retention-check 100ms").started();
    cluster.run("topic create t --set segment.bytes=20KiB --set retention.bytes=50KiB").ok();
    write_in_rounds(&cluster, 0..1);
    cluster.kill(&[Broker(102)]);
    write_in_rounds(&cluster, 1..12);
    rest_after_losing(&cluster, 6000, 12_000);
    cluster.launch_missing();
    cluster.wait_until_healthy();
    cluster.kill(&[Broker(101)]);
    assert!(rest_after_losing(&cluster, 6000, 12_000).ends_with(numbered_lines(10_000..12_000).as_bytes()));
}

fn has_name(dir: &Path, part: &str) -> bool {
    let mut entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    entries.any(|entry| entry.file_name().to_string_lossy().contains(part) || has_name(&entry.path(), part))
}

#[test]
fn a_topic_that_was_recreated_while_a_broker_was_away_has_none_of_the_old_records() {
    let mut cluster = Cluster::start(1, 2);
    let old =
        cluster.run("topic create t --json").json::<serde_json::Value>()["id"].as_str().unwrap().to_owned();
    write_in_rounds(&cluster, 0..1);
    cluster.terminate(Broker(102));
    assert!(has_name(&cluster.data_dir(Broker(102)), &old));
    cluster.run("topic delete t --purge").ok();
    cluster.run("topic create t --replicas 1").ok();
    write_in_rounds(&cluster, 1..2);
    cluster.launch_missing();
    cluster.wait_until_healthy();
    assert_same(cluster.read_all("t"), numbered_lines(1000..2000));
    wait_until("the old files to go", || {
        !cluster.brokers.iter().any(|b| has_name(&cluster.data_dir(*b), &old))
    });
}

#[test]
fn a_topic_that_does_not_wait_for_the_disk_survives_the_crash_of_every_broker() {
    let mut cluster = Cluster::start(1, 3);
    cluster.run("topic create t --partitions 3 --set durability=replicated").ok();
    let load = Load::start(&cluster, "t");
    cluster.kill(&cluster.brokers.clone());
    cluster.launch_missing();
    cluster.wait_until_healthy();
    load.verify(&cluster);
}

const SCRUBBING: &str = "--scrub-interval 100ms";

/// Changes a byte in the only segment of a stopped broker, and returns the file's new contents.
fn rot(cluster: &Cluster, broker: u32) -> (PathBuf, Vec<u8>) {
    let files = std::fs::read_dir(cluster.data_dir(Broker(broker)).join("logs")).unwrap();
    let mut paths = files.map(|file| file.unwrap().path());
    let path = paths.find(|path| path.extension().unwrap() == "log").unwrap();
    let mut bytes = std::fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(&path, &bytes).unwrap();
    (path, bytes)
}

#[test]
fn a_follower_finds_rot_that_nobody_reads_and_heals_from_its_leader() {
    let mut cluster = Cluster::plan(1, 2).with_broker_flags(SCRUBBING).started();
    cluster.run("topic create t").ok();
    write_in_rounds(&cluster, 0..2);
    let [leader, follower] = cluster.partitions("t")[0].replicas[..] else { panic!("not two replicas") };
    cluster.terminate(Broker(follower));
    let (path, rotten) = rot(&cluster, follower);
    cluster.launch_missing();
    let kept = cluster.data_dir(Broker(follower)).join("set-aside/replaced").join(path.file_name().unwrap());
    assert_eq!(wait_for("the segment to be set aside", || std::fs::read(&kept).ok()), rotten);
    cluster.wait_until_healthy();
    wait_until("the status to say so", || cluster.run("cluster status").text().contains("has set aside"));
    let dump = cluster.run(&format!("log dump t --set-aside --max 1000 --data-dir broker-{follower}"));
    assert_eq!(dump.text().lines().count(), 1000);
    cluster.kill(&[Broker(leader)]);
    assert_same(cluster.read_all("t"), numbered_lines(0..2000));
}

#[test]
fn a_sole_replica_reports_rot_and_deletes_nothing() {
    let mut cluster = Cluster::plan(1, 1).with_broker_flags(SCRUBBING).started();
    cluster.run("topic create t").ok();
    write_in_rounds(&cluster, 0..2);
    cluster.terminate(Broker(101));
    let (path, rotten) = rot(&cluster, 101);
    cluster.launch_missing();
    wait_until("the report", || cluster.logged(Broker(101), "is damaged near byte") > 0);
    wait_until("the status to say so", || {
        cluster.run("cluster status").text().contains("only copy is damaged: 1")
    });
    assert_same(cluster.run("consume t --from-beginning --max 1000").ok(), numbered_lines(0..1000));
    cluster.terminate(Broker(101));
    assert_eq!(std::fs::read(path).unwrap(), rotten);
}
