//! The sizes and offsets of topics, `topic trim` and `topic create --if-not-exists`.

use raftline_client::{Client, Position, Trim};
use serde_json::{Value, json};

use raftline_testing::Node::{Broker, Controller};
use raftline_testing::{Cluster, numbered_lines, typing_on_a_terminal};

/// Records 0 to 9 in each partition of `t`, a second apart from the start of 2020 on.
fn cluster_with_records(brokers: u32, shape: &str) -> Cluster {
    let cluster = Cluster::start(1, brokers);
    cluster.run(&format!("topic create t --set retention.ms=-1 {shape}")).ok();
    let record = |n: u64| {
        format!("{}\n", json!({ "value": n.to_string(), "timestamp": 1_577_836_800_000 + n * 1000 }))
    };
    for partition in 0..cluster.partitions("t").len() {
        let lines: String = (0..10).map(record).collect();
        cluster.run_with(&format!("produce t --json --partition {partition}"), lines).ok();
    }
    cluster
}

fn bounds(of: &Value) -> Value {
    json!([of["start_offset"], of["end_offset"]])
}

fn bounds_of_partitions(cluster: &Cluster) -> Value {
    let topic: Value = cluster.run("topic describe t --json").json();
    topic["partitions"].as_array().unwrap().iter().map(bounds).collect()
}

#[test]
fn sizes_and_offsets_are_shown_and_those_of_a_silent_leader_are_unknown() {
    let mut cluster = cluster_with_records(2, "--partitions 2 --replicas 1");
    let topic: Value = cluster.run("topic describe t --json").json();
    let sizes = [0, 1].map(|index| topic["partitions"][index]["bytes"].as_u64().unwrap());
    let listed = cluster.run("topic list --json").json::<Value>()["topics"][0].take();
    assert!(sizes[0] > 0 && sizes[1] > 0);
    for total in [&topic, &listed] {
        assert_eq!((&total["bytes"], bounds(total)), (&json!(sizes[0] + sizes[1]), json!([0, 20])));
    }
    let at_a_controller = cluster.run(&format!("topic list --bootstrap {}", cluster.address(Controller(1))));
    assert!(at_a_controller.text().contains("unknown") && at_a_controller.stderr.contains("warning"));

    cluster.freeze(Broker(cluster.partitions("t")[1].leader.unwrap()));
    assert_eq!(bounds_of_partitions(&cluster), json!([[0, 10], [null, null]]));
    let table = cluster.run("topic list").text();
    assert!(table.lines().nth(1).unwrap().split_whitespace().skip(5).eq(["unknown"; 3]), "{table}");
    let partial = cluster.run("topic trim t --before 2020-01-01T00:00:03Z");
    assert!(!partial.status.success() && partial.stderr.contains("cannot trim t/1"), "{}", partial.stderr);
    assert_eq!(bounds_of_partitions(&cluster), json!([[3, 10], [null, null]]));
}

#[test]
fn a_trim_by_time_or_offset_holds_at_the_next_leader() {
    let mut cluster = cluster_with_records(3, "--partitions 2");
    let dry_run = cluster.run("topic trim t --before 2020-01-01T00:00:04Z --dry-run").text();
    assert!(dry_run.ends_with("would delete 8 offsets in 2 partitions\n"), "{dry_run}");
    let (agreed, shown) = typing_on_a_terminal(cluster.command("topic trim t --before 1h"), "n\n");
    assert!(!agreed && shown.contains("20 offsets in 2 partitions"), "{shown}");
    cluster.run("topic trim t --before 3").fails_with(&["2 partitions", "--partition"]);
    cluster.run("topic trim t --before 11 --partition 0").fails_with(&["t/0", "ends at 10"]);
    cluster.run("topic trim t --before 1 --partition 2").fails_with(&["no partition 2"]);
    cluster.run("topic trim t --before soon").fails_with(&["'soon'", "10m"]);
    assert_eq!(bounds_of_partitions(&cluster), json!([[0, 10], [0, 10]]));

    cluster.run("topic trim t --before 2020-01-01T00:00:04Z").ok();
    let trimmed: Value = cluster.run("topic trim t --before 9 --partition 1 --json").json();
    let expected = json!([{ "partition": 1, "old_start_offset": 4, "start_offset": 9, "error": null }]);
    assert_eq!(trimmed["partitions"], expected);
    cluster.kill(&[Broker(cluster.partitions("t")[1].leader.unwrap())]);
    assert_eq!(cluster.run("consume t --partition 1 --from-beginning --until-end").text(), "9\n");
    cluster.run("topic alter t --set cleanup.policy=compact").ok();
    cluster.run("topic trim t --before 1h").fails_with(&["cleanup.policy"]);
}

#[test]
fn a_creation_if_not_exists_leaves_an_existing_topic_as_it_is() {
    let cluster = Cluster::start(1, 1);
    let create = |flags| cluster.run(&format!("topic create t --if-not-exists {flags}"));
    let first: Value = create("--partitions 2 --json").json();
    cluster.run_with("produce t", numbered_lines(0..1)).ok();
    let second: Value = create("--partitions 5 --json").json();
    assert_eq!([&first["created"], &second["created"]], [true, false]);
    assert_eq!([&second["id"], &second["partitions"]], [&first["id"], &json!(2)]);
    assert!(create("").text().contains("exists already"));
    assert_eq!(cluster.read_all("t"), b"line 0\n");
    cluster.run("topic create u --if-not-exists --replicas 3").fails_with(&["3 replicas"]);
}

#[tokio::test]
async fn a_trim_spares_a_topic_that_has_taken_the_name() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t").ok();
    let admin = Client::connect(cluster.address(Broker(101))).await.unwrap().admin();
    let trim = Trim::before(Position::Offset(1)).id(admin.describe_topic("t").await.unwrap().id);
    cluster.run("topic delete t").ok();
    cluster.run("topic create t").ok();
    cluster.run_with("produce t", "new\n").ok();
    assert!(admin.trim_topic("t", trim).await.is_err());
    assert_eq!(cluster.read_all("t"), b"new\n");
}
