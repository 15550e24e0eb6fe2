//! `raftline bench`. These check what it counts, never how fast the cluster is.

use serde_json::Value;

use raftline_testing::{Cluster, wait_until};

#[test]
fn a_benchmark_counts_every_record_and_leaves_only_a_named_topic_behind() {
    let cluster = Cluster::start(1, 1);
    let counts = |report: &Value| (report["records"].as_u64(), report["bytes"].as_u64());
    let report: Value = cluster.run("bench produce --records 500 --size 100 --json").json();
    assert_eq!(counts(&report), (Some(500), Some(50_000)));
    assert!(!cluster.run("topic list").text().contains("bench-"));

    cluster.run("topic create kept --partitions 3").ok();
    cluster.run("bench consume kept").fails_with(&["no records", "bench produce --topic kept"]);
    let table = cluster.run("bench produce --topic kept --rate 1000 --duration 200ms --size 16").text();
    assert!(table.starts_with("200 records written in ") && table.contains("acknowledgement"), "{table}");
    let report: Value = cluster.run("bench latency --topic kept --records 50 --size 32 --json").json();
    assert_eq!((counts(&report), &report["latency_ms"]["samples"]), ((Some(50), Some(1600)), &50.into()));
    let report: Value = cluster.run("bench consume kept --json").json();
    assert_eq!(counts(&report), (Some(250), Some(4800)));

    cluster.run("bench produce --size 2MiB").fails_with(&["--size", "max.message.bytes"]);
    cluster.run("bench latency --topic missing").fails_with(&["missing"]);
    assert!(!cluster.run("topic list").text().contains("bench-"));
}

#[test]
fn an_interrupted_benchmark_reports_and_deletes_its_topic() {
    let cluster = Cluster::start(1, 1);
    let bench = cluster.sandbox.spawn("bench", &mut cluster.command("bench latency --rate 50 --duration 1h"));
    wait_until("its topic", || cluster.run("topic list").text().contains("bench-"));
    assert!(bench.terminate().text().contains("written and read"));
    assert!(!cluster.run("topic list").text().contains("bench-"));
}
