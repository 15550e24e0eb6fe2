//! `cluster config`, `cluster log-level`, the level of a new cluster, and topics that are created early.

use std::time::{SystemTime, UNIX_EPOCH};

use raftline_client::{Client, ClusterChange, ErrorKind, ProducerConfig, ProducerRecord, SettingSource};
use serde_json::{Value, json};

use raftline_testing::Node::{Broker, Controller};
use raftline_testing::{Cluster, assert_same, numbered_lines, wait_until};

const DAY_MS: i64 = 86_400_000;

fn has_row(table: &str, row: &str) -> bool {
    table.lines().any(|line| line.split_whitespace().eq(row.split(' ')))
}

#[test]
fn a_default_reaches_old_and_new_topics_and_outlives_a_restart() {
    let mut cluster = Cluster::plan(1, 1).with_controller_flags("--snapshot-every 2").started();
    cluster.run("topic create old").ok();
    cluster.run("topic create own --set retention.ms=1d").ok();
    let set = cluster.run("cluster config set num.partitions=4 log.retention.ms=30d").text();
    assert!(
        has_row(&set, "log.retention.ms 30d cluster") && has_row(&set, "num.partitions 4 cluster"),
        "{set}"
    );
    cluster.terminate(Broker(101));
    cluster.terminate(Controller(1));
    cluster.launch_missing();
    cluster.wait_until_healthy();

    assert_eq!(cluster.run("topic create new").text(), "created topic new: 4 partitions, 1 replica\n");
    for (topic, row) in [("old", "30d cluster"), ("new", "30d cluster"), ("own", "1d topic")] {
        let table = cluster.run(&format!("topic describe {topic}")).text();
        assert!(
            has_row(&table, &format!("retention.ms {row}")) && has_row(&table, "segment.ms 7d built-in"),
            "{table}"
        );
    }
    assert!(
        cluster
            .run("metadata log --kind cluster")
            .text()
            .contains("log.retention.ms 7d -> 30d, num.partitions 1 -> 4")
    );
    assert!(cluster.run("metadata why old").text().contains("retention.ms 7d -> 30d"));

    cluster.run("cluster config reset log.retention.ms").ok();
    let (old, all): (Value, Value) =
        (cluster.run("topic describe old --json").json(), cluster.run("cluster config list --json").json());
    assert_eq!(
        [&old["settings"]["retention.ms"], &old["sources"]["retention.ms"]],
        ["604800000", "built-in"]
    );
    assert_eq!([&all["settings"]["num.partitions"], &all["sources"]["num.partitions"]], ["4", "cluster"]);
}

#[test]
fn a_bad_setting_is_refused_by_name_and_changes_nothing() {
    let cluster = Cluster::start(1, 1);
    let before = cluster.run("cluster config list").text();
    let cases: [(&str, &[&str]); 6] = [
        ("set num.partitions=4 num.partition=4", &["\"num.partition\" is not a cluster setting"]),
        ("set retention.ms=1d", &["log.retention.ms"]),
        ("set num.partitions=4 log.retention.ms=soon", &["log.retention.ms", "\"soon\""]),
        ("set num.partitions=4 num.partitions=5", &["num.partitions is given twice"]),
        ("set unclean.leader.election.enable=true", &["unclean.leader.election.enable", "only be false"]),
        ("reset nothing", &["\"nothing\""]),
    ];
    for (arguments, words) in cases {
        cluster.run(&format!("cluster config {arguments}")).fails_with(words);
    }
    assert_eq!(cluster.run("cluster config list").text(), before);
    let flags = cluster.arguments(Controller(1));
    cluster
        .run(&format!("{flags} --cluster-config num.partitions=many"))
        .fails_with(&["num.partitions", "many"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shorter_retention_says_what_it_deletes_and_a_dry_run_deletes_nothing() {
    let mut cluster = Cluster::plan(1, 2).with_broker_flags("--retention-check 50ms").started();
    cluster.run("topic create t --partitions 2 --replicas 1 --set segment.bytes=1KiB").ok();
    cluster.run("topic create own --replicas 1 --set retention.ms=7d").ok();
    let client = Client::connect(cluster.addresses(&cluster.brokers)).await.unwrap();
    let (admin, producer) = (client.admin(), client.producer(ProducerConfig::new()));
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
    // Each fills a segment.
    let value = "x".repeat(900);
    for (topic, partition, days) in [("t", 0, 3), ("t", 0, 3), ("t", 0, 0), ("t", 1, 3), ("own", 0, 3)] {
        let record = ProducerRecord::new(topic).partition(partition).value(&value);
        producer.send(record.timestamp(now - days * DAY_MS)).await.unwrap().await.unwrap();
    }
    let count = |cluster: &Cluster, topic| cluster.read_all(topic).len() / 901;

    let preview = cluster.run("cluster config set log.retention.ms=1d --dry-run").text();
    assert!(
        preview.contains("would delete 3 records (2.8 KiB) from 2 partitions\nmost affected: t\n"),
        "{preview}"
    );
    let of_topic: Value = cluster.run("topic alter own --set retention.ms=1d --dry-run --json").json();
    assert_eq!(
        [&of_topic["deletion"]["records"], &of_topic["deletion"]["topics"]],
        [&json!(1), &json!(["own"])]
    );
    assert!(
        cluster
            .run("topic alter own --set cleanup.policy=compact --dry-run")
            .text()
            .contains("would compact 9")
    );
    let harmless = cluster.run("topic alter own --partitions 3 --set retention.ms=5d --dry-run").text();
    assert!(
        harmless.starts_with("topic own would have 3 partitions, set retention.ms=5d\nthis would delete no")
    );
    cluster.run("topic alter own --set retention.ms=5d --set retention.ms=1").fails_with(&["is given twice"]);
    let retention =
        admin.describe_topic("t").await.unwrap().settings.into_iter().find(|it| it.name == "retention.ms");
    assert_eq!(retention.unwrap().source, SettingSource::BuiltIn);
    assert_eq!(count(&cluster, "t"), 4);

    cluster.terminate(Broker(102));
    let change = ClusterChange::new().set("log.retention.ms", "1d");
    assert_eq!(admin.preview_cluster_change(change).await.unwrap().unknown_partitions, 1);
    cluster.launch_missing();
    cluster.wait_until_healthy();

    assert!(cluster.run("cluster config set log.retention.ms=1d").text().contains("this deletes 3 records"));
    let start = async |topic| admin.offsets(topic, raftline_client::Position::Start).await.unwrap();
    while start("t").await != [2, 1] {
        assert!(SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64 - now < 120_000);
    }
    assert_eq!((count(&cluster, "t"), count(&cluster, "own")), (1, 1));

    let bad = admin.alter_cluster_settings(ClusterChange::new().set("num.partitions", "0")).await;
    assert_eq!(bad.unwrap_err().kind(), ErrorKind::InvalidInput);
    admin.alter_cluster_settings(ClusterChange::new().reset("log.retention.ms")).await.unwrap();
    assert!(admin.cluster_settings().await.unwrap().iter().all(|it| it.source == SettingSource::BuiltIn));
}

#[test]
fn a_topic_from_the_time_of_one_broker_gets_three_copies_and_the_status_names_one_that_chose_fewer() {
    let mut cluster = Cluster::start(1, 1);
    cluster.run("topic create early").ok();
    cluster.run("topic create pinned").ok();
    cluster.run("topic alter pinned --replicas 1").ok();
    cluster.run_with("produce early", numbered_lines(0..100)).ok();
    cluster.brokers.extend([Broker(102), Broker(103)]);
    cluster.launch_missing();
    cluster.partition_when("early", "three replicas in sync", |partition| partition.isr.len() == 3);
    cluster.wait_until_healthy();
    let status = cluster.run("cluster status --check").text();
    assert!(status.contains("1 topic has fewer replicas than the default of 3 (pinned)"), "{status}");

    cluster.kill(&[Broker(101)]);
    assert_same(cluster.read_all("early"), numbered_lines(0..100));
}

#[test]
fn with_a_default_replication_factor_creation_waits_for_that_many_brokers() {
    let mut cluster =
        Cluster::plan(1, 1).with_controller_flags("--cluster-config default.replication.factor=2").started();
    cluster.run("cluster status --check").fails_with(&["wait for 1 more broker"]);
    cluster.run("topic create t").fails_with(&["ask for 2 replicas, and it has 1 broker"]);
    let waiting = cluster.sandbox.spawn("create", &mut cluster.command("topic create t"));
    cluster.brokers.push(Broker(102));
    cluster.launch_missing();
    assert_eq!(waiting.wait().text(), "created topic t: 1 partition, 2 replicas\n");
}

#[test]
fn a_new_cluster_is_at_the_newest_level_and_the_status_has_each_nodes_release() {
    let cluster = Cluster::start(2, 1);
    let status: Value = cluster.run("cluster status --json").json();
    let node = |role, id| json!({ "role": role, "id": id, "release": env!("CARGO_PKG_VERSION"), "level": 2 });
    assert_eq!(status["nodes"], json!([node("controller", 1), node("controller", 2), node("broker", 101)]));
    assert_eq!([&status["level"], &status["upgradable_to"]], [&json!(2), &Value::Null]);
    assert_eq!(cluster.run("cluster upgrade").text(), "the cluster is at level 2 already\n");
}

#[test]
fn the_log_level_of_one_running_node_is_changed_through_any_other() {
    let mut cluster = Cluster::plan(1, 2).with_broker_flags("--log error").started();
    let through = format!("--bootstrap {}", cluster.address(Broker(101)));
    let level =
        |cluster: &Cluster, arguments: &str| cluster.run(&format!("cluster log-level {arguments} {through}"));
    assert_eq!(level(&cluster, "info --broker 102").text(), "broker 102 logs raftline=info\n");
    assert_eq!(level(&cluster, "--broker 101").text(), "broker 101 logs raftline=error\n");
    level(&cluster, "debug --controller 1").ok();
    assert_eq!(level(&cluster, "--reset --controller 1").text(), "controller 1 logs raftline=info\n");
    level(&cluster, "debug --broker 7").fails_with(&["no broker 7"]);
    level(&cluster, "h2=trace --broker 101").fails_with(&["h2=trace"]);

    cluster.kill(&[Controller(1)]);
    wait_until("broker 102 to log a warning", || {
        cluster.logged(Broker(102), "finds no active controller") > 0
    });
    assert_eq!(cluster.logged(Broker(101), "WARN"), 0);
    level(&cluster, "debug --controller 1").fails_with(&["controller 1, at"]);
}
