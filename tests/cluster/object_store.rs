//! Tiering, backup and restore, with a folder as the object store. `tests/store` has the real servers.

use std::fs;
use std::path::{Path, PathBuf};

use raftline_client::{Client, ProducerRecord, TransactionConfig};
use raftline_testing::Node::{Broker, Controller};
use raftline_testing::{Cluster, assert_same, numbered_lines, varied_text, wait_until};
use serde_json::Value;

use crate::security::calls::wait;

const TIERED: &str = "--set segment.bytes=64KiB --set local.retention.bytes=0";

fn with_store(cluster: Cluster, folder: &Path) -> Cluster {
    let flag = format!("--object-store file://{}", folder.display());
    let cluster = cluster.with_controller_flags(&flag);
    cluster.with_broker_flags(&format!("{flag} --retention-check 100ms")).started()
}

/// Also returns its store's folder.
fn start(plan: Cluster) -> (Cluster, PathBuf) {
    let folder = plan.sandbox.path("store");
    let cluster = with_store(plan, &folder);
    cluster.run("cluster config set backup.interval.ms=200ms").ok();
    (cluster, folder)
}

fn restore(cluster: &Cluster, from: &Path, flags: &str) -> raftline_testing::Run {
    cluster.run(&format!("cluster restore --from file://{} {flags}", from.display()))
}

fn wait_for_eviction(cluster: &Cluster, topic: &str) {
    wait_until("records to be evicted", || {
        let usage: Value = cluster.run(&format!("topic describe {topic} --json")).json();
        usage["evicted_bytes"].as_u64() > usage["bytes"].as_u64()
    });
}

fn wait_until_degraded(cluster: &Cluster, cause: &str) {
    wait_until(cause, || {
        let status = String::from_utf8(cluster.run("cluster status").stdout.clone()).unwrap();
        status.contains("degraded") && status.contains(cause)
    });
}

fn produce_in_parts(cluster: &Cluster, topic: &str, text: &str) {
    for part in Vec::from_iter(text.split_inclusive('\n')).chunks(1000) {
        cluster.run_with(&format!("produce {topic}"), part.concat()).ok();
    }
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let below = |path: PathBuf| if path.is_dir() { files(&path) } else { vec![path] };
    let mut all =
        Vec::from_iter(fs::read_dir(folder).unwrap().flat_map(|entry| below(entry.unwrap().path())));
    all.sort();
    all
}

#[test]
fn a_missing_or_damaged_object_is_named_and_no_wrong_byte_is_served() {
    let (mut cluster, store) = start(Cluster::plan(1, 1));
    cluster.run("cluster config set backup.interval.ms=1d").ok();
    let faults = [("flipped", "is damaged"), ("cut", "is damaged"), ("deleted", "is missing")];
    let text = |topic: &str| format!("the first line of {topic}\n{}", varied_text(6000));
    for (topic, _) in faults {
        cluster.run(&format!("topic create {topic} {TIERED}")).ok();
        produce_in_parts(&cluster, topic, &text(topic));
        cluster.run("cluster backup").ok();
        wait_for_eviction(&cluster, topic);
    }
    cluster.run("cluster backup").ok();
    let spoiled = faults.map(|(topic, fault)| {
        let line = format!("the first line of {topic}");
        let find = |path: PathBuf| {
            let bytes = fs::read(&path).unwrap();
            bytes.windows(line.len()).position(|it| it == line.as_bytes()).map(|at| (path, bytes, at))
        };
        let (object, good, at) = files(&store.join("data")).into_iter().rev().find_map(find).unwrap();
        match topic {
            "flipped" => fs::write(&object, [&good[..at], b"T", &good[at + 1..]].concat()).unwrap(),
            "cut" => fs::write(&object, &good[..40]).unwrap(),
            _ => fs::remove_file(&object).unwrap(),
        }
        (topic, fault, object, good)
    });
    cluster.kill(&[Broker(101)]);
    cluster.launch(Broker(101));
    cluster.wait_until_healthy();
    // A reader keeps trying for a while, so they run side by side.
    std::thread::scope(|scope| {
        for (topic, fault, object, _) in &spoiled {
            let (cluster, name) = (&cluster, object.file_name().unwrap().to_str().unwrap());
            scope.spawn(move || {
                cluster
                    .run(&format!("consume {topic} --from-beginning --until-end"))
                    .fails_with(&[name, fault]);
                let verified = cluster.run("cluster backup --verify");
                assert!(
                    !verified.status.success() && String::from_utf8_lossy(&verified.stdout).contains(name)
                );
            });
        }
    });
    wait_until_degraded(&cluster, "object store: ");
    let dry_run = restore(&start(cluster.plan_another(1, 1)).0, &store, "--dry-run");
    dry_run.fails_with(&["lacks objects", spoiled[2].2.file_name().unwrap().to_str().unwrap()]);
    for (topic, _, object, good) in spoiled {
        fs::write(object, good).unwrap();
        assert_same(cluster.read_all(topic), text(topic));
    }
    assert!(cluster.run("cluster backup --verify").text().contains("is whole"));
    cluster.wait_until_healthy();
}

#[test]
fn nothing_is_evicted_into_a_folder_that_was_moved_away_or_unmounted() {
    let (mut cluster, store) = start(Cluster::plan(1, 1));
    let (away, text) = (store.with_file_name("away"), varied_text(6000));
    for (topic, leaves_mount_point) in [("moved", false), ("unmounted", true)] {
        cluster.run(&format!("topic create {topic} {TIERED}")).ok();
        cluster.run("cluster backup").ok();
        fs::rename(&store, &away).unwrap();
        if leaves_mount_point {
            fs::create_dir_all(&store).unwrap();
        }
        produce_in_parts(&cluster, topic, &text);
        cluster.run("cluster backup --timeout 2s").fails_with(&["no recovery point was made"]);
        wait_until_degraded(&cluster, "object store: ");
        _ = fs::remove_dir_all(&store);
        fs::rename(&away, &store).unwrap();
        cluster.run("cluster backup").ok();
        wait_for_eviction(&cluster, topic);
        assert_same(cluster.read_all(topic), text.clone());
        cluster.wait_until_healthy();
    }
}

#[test]
fn a_cluster_that_is_started_with_an_empty_store_or_none_says_so_until_it_forgets_its_own() {
    let (mut cluster, store) = start(Cluster::plan(1, 1));
    cluster.run("topic create t").ok();
    cluster.run_with("produce t", "kept\n").ok();
    cluster.run("cluster backup").ok();
    let typo = store.with_file_name("stroe");
    cluster.kill(&[Controller(1), Broker(101)]);
    cluster = cluster.with_controller_flags("").with_broker_flags("");
    [Controller(1), Broker(101)].into_iter().for_each(|node| cluster.launch(node));
    wait_until_degraded(&cluster, "the active controller has no --object-store");
    cluster.kill(&[Controller(1), Broker(101)]);
    let flag = format!("--object-store file://{}", typo.display());
    cluster = cluster.with_controller_flags(&flag).with_broker_flags(&flag);
    [Controller(1), Broker(101)].into_iter().for_each(|node| cluster.launch(node));
    wait_until_degraded(&cluster, "stroe lacks the catalog");
    cluster.run("cluster backup --forget-store").ok();
    cluster.run("cluster backup").ok();
    cluster.wait_until_healthy();
    let (new, _) = start(cluster.plan_another(1, 1));
    restore(&new, &typo, "").ok();
    assert_eq!(new.read_all("t"), b"kept\n");
}

#[test]
fn aborted_records_stay_hidden_in_the_store_and_after_a_restore() {
    let (old, store) = start(Cluster::plan(1, 1));
    old.run(&format!("topic create t {TIERED}")).ok();
    let mut committed = String::new();
    wait(async {
        let client = Client::connect(old.address(Broker(101))).await.unwrap();
        let mut producer = client.transactional_producer(TransactionConfig::new("writer")).await.unwrap();
        for number in 0..31 {
            let line = format!("{number} {}", "x".repeat(20_000));
            producer.send(ProducerRecord::new("t").value(&line)).await.unwrap().await.unwrap();
            if number % 3 != 0 {
                producer.commit().await.unwrap();
                committed += &(line + "\n");
            } else if number < 30 {
                producer.abort().await.unwrap();
            }
        }
        // Its last transaction stays open.
        std::mem::forget(producer);
    });
    old.run("cluster backup").ok();
    wait_for_eviction(&old, "t");
    assert_same(old.run("consume t --from-beginning --max 20").ok(), &committed);

    let (new, _) = start(old.plan_another(1, 2));
    let report: Value = restore(&new, &store, "--json").json();
    assert_eq!(report["topics"][0]["aborted_transactions"], 1);
    new.run_with("produce t", "after\n").ok();
    assert_same(new.read_all("t"), committed + "after\n");
}

#[test]
fn a_restore_takes_an_earlier_point_or_chosen_topics_and_never_replaces_one() {
    let (old, store) = start(Cluster::plan(1, 1));
    for arguments in ["a --set retention.ms=30d", "b", "unstored --set remote.storage.enable=false"] {
        old.run(&format!("topic create {arguments}")).ok();
    }
    old.run("cluster config set backup.interval.ms=1d").ok();
    old.run_with("produce a", numbered_lines(0..10)).ok();
    old.run("consume a --group g --from-beginning --max 4").ok();
    let earlier =
        old.run("cluster backup --json").json::<Value>()["newest_point"].as_str().unwrap().to_owned();
    old.run_with("produce a", numbered_lines(10..20)).ok();
    old.run_with("produce b", numbered_lines(0..5)).ok();
    old.run("cluster backup").ok();

    let (new, _) = start(old.plan_another(1, 3));
    new.run("topic create b").ok();
    let before = new.run("topic list --json").text();
    restore(&new, &store, "").fails_with(&["has topics of these names: b"]);
    restore(&new, &store, "--topic unstored").fails_with(&["remote.storage.enable=false"]);
    restore(&new, &store, "--at 2001-01-01T00:00:00Z").fails_with(&["no recovery point that early"]);
    restore(&new, &new.sandbox.path(""), "").fails_with(&["has no recovery point"]);
    assert!(restore(&new, &store, "--topic a --dry-run").text().contains("nothing was changed"));
    assert_eq!(new.run("topic list --json").text(), before);

    restore(&new, &store, &format!("--topic a --at {earlier}")).ok();
    assert_eq!(new.run("consume a --group g --until-end").text(), numbered_lines(4..10));
    let settings =
        |cluster: &Cluster| cluster.run("topic describe a --json").json::<Value>()["settings"].take();
    assert_eq!(settings(&new)["retention.ms"], settings(&old)["retention.ms"]);

    // A cluster's own store has a topic that was purged by mistake.
    old.run("topic delete b --purge --yes").ok();
    restore(&old, &store, "--topic b").ok();
    assert_eq!(old.read_all("b"), numbered_lines(0..5).as_bytes());
}

#[test]
fn a_restore_of_the_cluster_brings_back_the_settings_of_groups() {
    let (old, store) = start(Cluster::plan(1, 1));
    old.run("topic create t").ok();
    old.run("group config g set share.delivery.count.limit=9").ok();
    old.run("cluster backup").ok();
    let (new, _) = start(old.plan_another(1, 1));
    restore(&new, &store, "").ok();
    assert_eq!(new.run("group config g list").text(), old.run("group config g list").text());
}

#[test]
fn another_clusters_prefix_is_refused_and_left_as_it_is() {
    let (mut first, store) = start(Cluster::plan(1, 1));
    first.run("cluster backup").ok();
    first.kill(&first.nodes());
    let (before, second) = (files(&store), with_store(first.plan_another(1, 1), &store));
    second.run("topic create t").ok();
    second.run_with("produce t", numbered_lines(0..5)).ok();
    wait_until("the controller to refuse", || {
        second.logged(Controller(1), "holds another cluster's data") > 0
    });
    second.run("cluster backup --timeout 100ms").fails_with(&["holds another cluster's data"]);
    assert_eq!(
        Vec::from_iter(files(&store).into_iter().filter(|it| !it.starts_with(store.join("probes")))),
        before
    );
}

#[test]
fn the_only_replica_is_repaired_from_the_store_after_a_flipped_bit_and_after_a_lost_disk() {
    let (mut cluster, _) = start(Cluster::plan(1, 1));
    let text = varied_text(6000);
    for (topic, settings) in [("t", ""), ("compacted", "--set cleanup.policy=compact")] {
        cluster.run(&format!("topic create {topic} --set segment.bytes=64KiB {settings}")).ok();
    }
    produce_in_parts(&cluster, "t", &text);
    let keyed = String::from_iter((0..3000).map(|key| format!("{key}:{}\n", "v".repeat(100))));
    produce_in_parts(&cluster, "compacted --key-separator :", &keyed);
    cluster.run("cluster backup").ok();
    let is_whole = |cluster: &Cluster| {
        [("t", &text), ("compacted --key-separator :", &keyed)].iter().all(|(topic, all)| {
            let read = cluster.run(&format!("consume {topic} --from-beginning --until-end"));
            assert!(all.as_bytes().starts_with(&read.stdout), "{topic} has other records");
            read.status.success() && read.stdout == all.as_bytes()
        })
    };

    cluster.terminate(Broker(101));
    let logs = files(&cluster.data_dir(Broker(101)).join("logs"));
    let is_first_segment = |name: &str| name.ends_with(".log") && name.contains(&format!("-{:020}-", 0));
    let firsts = Vec::from_iter(logs.iter().filter(|it| is_first_segment(&it.to_string_lossy())));
    assert!(firsts.len() >= 2);
    for (segment, mut bytes) in
        firsts.into_iter().map(|it| (it, fs::read(it).unwrap())).filter(|it| it.1.len() > 9000)
    {
        bytes[9000] ^= 1;
        fs::write(segment, bytes).unwrap();
    }
    cluster.launch(Broker(101));
    wait_until("the logs to be repaired", || is_whole(&cluster));

    cluster.terminate(Broker(101));
    cluster.wipe(Broker(101));
    cluster.launch(Broker(101));
    cluster.wait_for_state(101, "active");
    for topic in ["t", "compacted"] {
        cluster.run(&format!("cluster force-election {topic}")).ok();
    }
    wait_until("the logs to be refilled", || is_whole(&cluster));
}

#[test]
fn a_wiped_replica_copies_only_what_the_store_lacks_and_serves_everything() {
    let (mut cluster, _) = start(Cluster::plan(1, 2));
    cluster.run("topic create t").ok();
    cluster.run("bench produce --topic t --size 100KiB --records 400").ok();
    cluster.run("cluster backup").ok();
    let leader = cluster.partitions("t")[0].leader.unwrap();
    let follower = Broker(101 + 102 - leader);
    cluster.terminate(follower);
    cluster.wipe(follower);
    cluster.launch(follower);
    cluster.wait_until_healthy();
    cluster.terminate(Broker(leader));
    cluster.partition_when("t", "the other to lead", |it| it.leader.is_some_and(|id| id != leader));
    let usage: Value = cluster.run("topic describe t --json").json();
    assert!(usage["bytes"].as_u64().unwrap() < 20 << 20, "{usage}");
    assert_eq!(cluster.run("bench consume t --json").json::<Value>()["records"], 400);
}

#[test]
fn the_commands_say_so_when_the_cluster_has_no_store() {
    let cluster = Cluster::start(1, 1);
    for command in ["cluster backup", "cluster backup --verify", "cluster restore --from file:///nowhere"] {
        cluster.run(command).fails_with(&["--object-store"]);
    }
    assert_eq!(cluster.run("cluster status --json").json::<Value>()["object_store"], Value::Null);
}
