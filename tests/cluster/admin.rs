//! `topic`, `cluster`, `quorum` and `metadata`.

use serde_json::{Value, json};

use raftline_testing::Node::{Broker, Controller};
use raftline_testing::{Cluster, Sandbox};

#[test]
fn a_topic_is_created_grown_configured_and_deleted() {
    let cluster = Cluster::start(1, 3);
    let created = cluster.run("topic create orders --partitions 6 --set retention.bytes=10MiB");
    assert_eq!(created.text(), "created topic orders: 6 partitions, 3 replicas\n");
    for broker in 101..=103 {
        assert_eq!(cluster.partitions("orders").iter().filter(|p| p.leader == Some(broker)).count(), 2);
    }
    cluster.run("topic alter orders --partitions 8 --set retention.ms=2d --reset retention.bytes").ok();

    let mut topic: Value = cluster.run("topic describe orders --json").json();
    assert_eq!(topic["partitions"].as_array().unwrap().len(), 8);
    assert_eq!(topic["settings"]["retention.ms"], "172800000");
    assert_eq!(topic["settings"]["retention.bytes"], "-1");
    let drop_usage = |json: &mut Value| {
        for field in ["bytes", "start_offset", "end_offset", "evicted_bytes"] {
            assert_eq!(json.as_object_mut().unwrap().remove(field), Some(json!(0)));
        }
        assert_eq!(json.as_object_mut().unwrap().remove("stored_bytes"), Some(Value::Null));
    };
    drop_usage(&mut topic);
    topic["partitions"].as_array_mut().unwrap().iter_mut().for_each(drop_usage);
    assert_eq!(cluster.run("metadata show --json").json::<Value>()["topics"], json!([topic]));
    let has_row =
        |table: String, row: &str| table.lines().any(|line| line.split_whitespace().eq(row.split(' ')));
    assert!(has_row(cluster.run("topic describe orders").text(), "retention.ms 2d topic"));
    assert!(has_row(cluster.run("topic list").text(), "orders 8 3 0 0 0B 0 0"));
    assert!(has_row(cluster.run("metadata show").text(), "orders 8 retention.ms=2d"));

    cluster.run("topic delete orders").ok();
    assert_eq!(cluster.run("topic list --json").json::<Value>(), json!({ "topics": [] }));
}

#[test]
fn a_bad_request_names_its_cause_and_changes_nothing() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t --partitions 3").ok();
    let before = cluster.run("topic describe t").text();
    let long_name = format!("topic create {}", "x".repeat(250));
    let cases: [(&str, &[&str]); 15] = [
        ("topic create a/b", &["\"a/b\""]),
        ("topic create ..", &["\"..\""]),
        (&long_name, &["249"]),
        ("topic create t", &["\"t\"", "exists"]),
        ("topic create u --set retention=1d", &["\"retention\" is not a topic setting", "retention.ms"]),
        ("topic create u --set retention.ms=soon", &["retention.ms", "\"soon\""]),
        ("topic create u --set retention.ms", &["KEY=VALUE"]),
        ("topic create u --partitions 2000000000", &["2000000000", "100"]),
        ("topic create u --partitions 0", &["partition"]),
        ("topic create u --replicas 5", &["5 replicas", "101"]),
        ("topic alter t --partitions 2", &["3", "keys"]),
        ("topic alter t --partitions 4 --set durability=fast", &["\"fast\""]),
        ("topic alter t", &["--partitions"]),
        ("produce t --partition 3", &["partition 3"]),
        ("consume t --partition 3", &["partition 3"]),
    ];
    for (arguments, words) in cases {
        cluster.run_with(arguments, "a line\n").fails_with(words);
    }
    for command in [
        "topic describe",
        "topic delete",
        "topic delete --purge",
        "topic restore",
        "topic trim --before 1h",
        "topic alter --partitions 2",
        "produce",
        "consume",
        "metadata show --topic",
    ] {
        cluster.run(&format!("{command} absent")).fails_with(&["\"absent\"", "exist"]);
    }
    assert_eq!(cluster.run("topic describe t").text(), before);
    assert_eq!(cluster.run("topic list --json").json::<Value>()["topics"].as_array().unwrap().len(), 1);
}

#[test]
fn an_unreachable_cluster_is_named() {
    let sandbox = Sandbox::new();
    let commands =
        ["topic list", "produce t", "consume t", "cluster status", "quorum status", "metadata log --follow"];
    std::thread::scope(|scope| {
        for command in commands {
            scope
                .spawn(|| sandbox.run(command).fails_with(&["cannot reach", &sandbox.address(0), "refused"]));
        }
    });
    sandbox.run("topic list --bootstrap nonsense").fails_with(&["'nonsense'", "HOST:PORT"]);
}

#[test]
fn status_comes_through_any_node() {
    let mut cluster = Cluster::start(3, 2);
    cluster.run("topic create t").ok();
    cluster.kill(&[Broker(102)]);
    cluster.wait_for_state(102, "fenced");
    for node in [Controller(1), Controller(2), Controller(3), Broker(101)] {
        let ask = |command| cluster.run(&format!("{command} --bootstrap {}", cluster.address(node)));
        let quorum: Value = ask("quorum status --json").json();
        assert!(quorum["leader"].is_u64() && quorum["epoch"].is_u64());
        assert_eq!(
            quorum["voters"].as_array().unwrap().iter().map(|v| &v["id"]).collect::<Vec<_>>(),
            [1, 2, 3]
        );
        let brokers = &ask("cluster status --json").json::<Value>()["brokers"];
        assert_eq!([&brokers[0]["state"], &brokers[1]["state"]], ["active", "fenced"]);
        assert!(ask("quorum status").text().contains("leader"));
        assert!(ask("cluster status").text().contains("fenced"));
        let log = ask("metadata log").text();
        assert!(log.contains("broker 102: active -> fenced") && log.contains("t/0: "), "{log}");
    }
    let at_a_controller = format!("produce t --bootstrap {}", cluster.address(Controller(1)));
    cluster.run(&at_a_controller).fails_with(&["broker"]);
}

#[test]
fn the_metadata_is_shown_as_it_was_at_an_offset_or_a_time() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t").ok();
    let then: Value = cluster.run("metadata show --json").json();
    cluster.run("topic alter t --partitions 2").ok();
    cluster.run("topic delete t").ok();

    for at in [then["offset"].to_string(), then["time"].as_str().unwrap().to_owned()] {
        assert_eq!(cluster.run(&format!("metadata show --json --at {at}")).json::<Value>(), then);
    }
    assert_eq!(cluster.run("metadata show --json --at 0s").json::<Value>()["topics"], json!([]));
    cluster.run("metadata show --at 1d").fails_with(&["not been founded"]);
    cluster.run("metadata show --at 999999").fails_with(&["999999"]);
    cluster.run("metadata show --at yesterday").fails_with(&["'yesterday'", "10m"]);

    let changes: Vec<Value> =
        cluster.run(&format!("metadata log --json --from {}", then["offset"])).json_lines();
    assert_eq!(changes.iter().map(|change| &change["events"][0]["topic"]).collect::<Vec<_>>(), ["t"; 3]);
    assert!(changes.iter().all(|change| change["cause"] != "" && change["time"].is_string()));
}
