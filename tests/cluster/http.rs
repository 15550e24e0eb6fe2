//! Probes, metrics, logs and the console's files and data. `tests/console` drives the page itself.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::kafka::samples::Subject;
use crate::security::calls::Peer;
use raftline_testing::Node::{Broker, Controller};
use raftline_testing::wire::Connection;
use raftline_testing::{Cluster, Node, Sandbox, numbered_lines, wait_for, wait_until};

struct Response {
    status: u16,
    head: String,
    body: String,
}

/// `None` if nothing answers there.
fn send(address: &str, line: &str, host: &str) -> Option<Response> {
    let (mut socket, mut text) = (TcpStream::connect(address).ok()?, String::new());
    write!(socket, "{line} HTTP/1.0\r\nHost: {host}\r\n\r\n").ok()?;
    socket.read_to_string(&mut text).ok()?;
    let (head, body) = text.split_once("\r\n\r\n")?;
    Some(Response { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: body.into() })
}

fn get(address: &str, path: &str) -> Response {
    wait_for(&format!("{address} to answer {path}"), || send(address, &format!("GET {path}"), address))
}

fn wait_for_pass(cluster: &Cluster, node: Node, path: &str) {
    wait_until(&format!("{node} to pass {path}"), || get(&cluster.address(node), path).status == 200);
}

/// Each series, with its labels, and its value.
pub fn series(address: &str) -> BTreeMap<String, f64> {
    let body = get(address, "/metrics").body;
    let samples =
        body.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
    samples.map(|(name, value)| (name.into(), value.parse().unwrap())).collect()
}

pub fn sum(cluster: &Cluster, nodes: &[Node], name: &str) -> f64 {
    nodes.iter().filter_map(|node| series(&cluster.address(*node)).remove(name)).sum()
}

fn api(cluster: &Cluster, path: &str) -> Value {
    let response = get(&cluster.address(Broker(101)), &format!("/api/{path}"));
    assert_eq!(response.status, 200, "{}", response.body);
    serde_json::from_str(&response.body).unwrap()
}

/// Sends a Kafka ApiVersions v0 request, and waits for the answer to start.
fn ask_kafka_versions(address: &str) {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.write_all(b"\0\0\0\x0a\0\x12\0\0\0\0\0\x01\xff\xff").unwrap();
    socket.read_exact(&mut [0; 8]).unwrap();
}

#[test]
fn a_cold_start_of_one_node_at_a_time_passes_every_probe() {
    let mut cluster = Cluster::start(3, 3);
    cluster.run("topic create t --partitions 6").ok();
    let nodes = cluster.nodes();
    cluster.kill(&nodes);

    cluster.launch(Broker(101));
    assert_eq!(get(&cluster.address(Broker(101)), "/livez").status, 200);
    let waiting = get(&cluster.address(Broker(101)), "/readyz");
    assert_eq!((waiting.status, waiting.body.contains("waits for the controllers")), (503, true));
    cluster.launch(Controller(1));
    wait_for_pass(&cluster, Controller(1), "/readyz");
    for node in [Controller(2), Controller(3), Broker(102), Broker(103)] {
        cluster.launch(node);
        wait_for_pass(&cluster, node, "/readyz?in-sync");
    }
    nodes.into_iter().for_each(|node| wait_for_pass(&cluster, node, "/readyz?in-sync"));
}

#[test]
fn a_broker_stays_ready_and_its_console_works_while_the_quorum_is_down() {
    let mut cluster = Cluster::start(1, 1);
    cluster.run("topic create t --partitions 1").ok();
    cluster.run_with("produce t", "hello\n").ok();
    cluster.kill(&[Controller(1)]);
    let silence = "raftline_broker_controller_silence_seconds";
    wait_until("the broker to notice", || sum(&cluster, &[Broker(101)], silence) > 2.0);

    let address = cluster.address(Broker(101));
    assert_eq!(["/readyz", "/readyz?in-sync"].map(|path| get(&address, path).status), [200, 200]);
    let overview = api(&cluster, "overview");
    assert_eq!(
        (&overview["verdict"], &overview["cluster"]["controller"]),
        (&json!("degraded"), &Value::Null)
    );
    assert_eq!(api(&cluster, "records?topic=t")["records"][0]["value"]["text"], "hello");
    assert_eq!(api(&cluster, "map")["topics"], json!([["t", 1]]));
}

#[test]
fn a_restarted_broker_is_ready_but_not_in_sync_until_it_has_caught_up() {
    let mut cluster = Cluster::plan(1, 2).with_controller_flags("--session-timeout 1h").started();
    cluster.run("topic create t --partitions 1 --replicas 2").ok();
    cluster.terminate(Broker(102));
    cluster.run_with("produce t", "missed\n").ok();
    cluster.freeze(Broker(101));
    cluster.launch(Broker(102));
    wait_for_pass(&cluster, Broker(102), "/readyz");

    let behind = get(&cluster.address(Broker(102)), "/readyz?in-sync");
    assert_eq!((behind.status, behind.body.contains("t/0")), (503, true), "{}", behind.body);
    assert_eq!(sum(&cluster, &[Broker(102)], "raftline_broker_out_of_sync_replicas"), 1.0);
    cluster.thaw(Broker(101));
    wait_for_pass(&cluster, Broker(102), "/readyz?in-sync");
    assert_eq!(cluster.partitions("t")[0].isr.len(), 2);
}

#[test]
fn a_broker_that_drops_out_of_sync_later_fails_the_probe_again() {
    let mut cluster = Cluster::plan(1, 3)
        .with_controller_flags("--session-timeout 1h")
        .with_broker_flags("--replica-lag 2s")
        .started();
    cluster.run("topic create t --partitions 1").ok();
    cluster.run("topic alter t --partition 0 --assign 101,102,103").ok();
    cluster.partition_when("t", "the first replica to lead", |it| it.leader == Some(101));
    wait_for_pass(&cluster, Broker(102), "/readyz?in-sync");
    cluster.freeze(Broker(102));
    cluster.run_with("produce t", "missed\n").ok();
    cluster.partition_when("t", "a smaller in-sync set", |it| !it.isr.contains(&102));
    cluster.freeze(Broker(101));
    cluster.thaw(Broker(102));
    wait_until("the probe to fail", || {
        get(&cluster.address(Broker(102)), "/readyz?in-sync").body.contains("t/0")
    });
    cluster.thaw(Broker(101));
    wait_for_pass(&cluster, Broker(102), "/readyz?in-sync");
}

#[test]
fn metrics_follow_traffic_lag_and_a_failure() {
    let mut cluster = Cluster::start(1, 3);
    let (brokers, controller) = (cluster.brokers.clone(), [Controller(1)]);
    cluster.run("topic create t --partitions 6").ok();
    cluster.run("group reset g --topic t --to start").ok();
    cluster.run_with("produce t", numbered_lines(0..1000)).ok();
    cluster.read_all("t");
    ask_kafka_versions(&cluster.address(Broker(101)));

    let total = |name| sum(&cluster, &brokers, name);
    assert_eq!(total("raftline_produced_records_total"), 1000.0);
    let bytes = total("raftline_produced_bytes_total");
    assert!(bytes > 1000.0 && total("raftline_fetched_bytes_total") >= bytes);
    assert!(total("raftline_replicated_bytes_total") >= bytes);
    assert!(total(r#"raftline_sync_duration_seconds_count{target="journal"}"#) > 0.0);
    assert!(total(r#"raftline_requests_total{protocol="grpc",method="Direct/Produce",outcome="ok"}"#) > 0.0);
    assert_eq!(total(r#"raftline_requests_total{protocol="kafka",method="ApiVersions",outcome="ok"}"#), 1.0);
    wait_until("the group's lag", || total(r#"raftline_group_lag{group="g",topic="t"}"#) == 1000.0);

    cluster.wait_until_healthy();
    let elections = sum(&cluster, &controller, "raftline_partition_elections_total");
    cluster.kill(&[Broker(103)]);
    wait_until("every partition to lack a replica", || {
        let now = series(&cluster.address(Controller(1)));
        now["raftline_cluster_under_replicated_partitions"] == now["raftline_cluster_partitions"]
            && now["raftline_partition_elections_total"] > elections
    });
    assert_eq!(sum(&cluster, &controller, r#"raftline_cluster_brokers{state="fenced"}"#), 1.0);
    assert_eq!(sum(&cluster, &controller, "raftline_cluster_offline_partitions"), 0.0);
}

#[test]
fn the_metrics_and_the_console_show_how_far_a_group_has_changed_its_protocol() {
    let cluster = Cluster::start(1, 1);
    let mut connection = Connection::to(&cluster, 101);
    let subject = Subject::create(&mut connection, "t");
    let gauges = |group: &str| {
        let names = ["members", "classic_members", "rebalancing_members"];
        names
            .map(|name| sum(&cluster, &[Broker(101)], &format!("raftline_group_{name}{{group=\"{group}\"}}")))
    };
    assert_eq!([gauges("t"), gauges(&subject.consumer_group)], [[1.0, 1.0, 0.0], [1.0, 0.0, 0.0]]);
    connection.call(1, &subject.consumer_join("second"));
    assert_eq!(gauges(&subject.consumer_group), [2.0, 0.0, 1.0]);
    let group = api(&cluster, &format!("group?group={}", subject.consumer_group));
    assert_eq!(
        [&group["type"], &group["state"], &group["members"][0]["type"]],
        ["consumer", "rebalancing", "consumer"]
    );
}

#[test]
fn a_queue_reports_what_waits_and_no_zero_for_a_partition_that_has_no_leader() {
    let mut cluster = Cluster::start(1, 3);
    cluster.run("topic create t --replicas 1").ok();
    cluster.run_with("produce t", "a\nb\nc\n").ok();
    cluster.run("consume t --queue q --max 1").ok();
    let series = |cluster: &Cluster, nodes: &[Node]| {
        let bodies =
            String::from_iter(nodes.iter().map(|node| get(&cluster.address(*node), "/metrics").body));
        let of_queue = bodies.lines().filter(|line| line.contains("{group=\"q\",topic=\"t\"}"));
        BTreeSet::from_iter(of_queue.map(|line| line.replace("{group=\"q\",topic=\"t\"}", "")))
    };
    let known = series(&cluster, &cluster.brokers);
    for line in
        ["queue_waiting_records 2", "queue_in_flight_records 0", "queue_dead_records 0", "group_lag 2"]
    {
        assert!(known.contains(&format!("raftline_{line}")), "{known:?}");
    }

    let leader = cluster.run("topic describe t --json").json::<Value>()["partitions"][0]["leader"].as_u64();
    let leader = Broker(leader.unwrap() as u32);
    cluster.kill(&[leader]);
    let others = Vec::from_iter(cluster.brokers.iter().copied().filter(|node| *node != leader));
    let left = ["group_unknown_lag_partitions 1", "queue_dead_records 0", "queue_unwritten_dead_letters 0"];
    let left = BTreeSet::from(left.map(|line| format!("raftline_{line}")));
    wait_until("only what the coordinator knows", || series(&cluster, &others) == left);
}

#[test]
fn the_manual_lists_every_metric_with_its_type_and_labels() {
    let cluster = Cluster::plan(1, 1);
    let store = format!("--object-store file://{}", cluster.sandbox.path("store").display());
    let cluster = cluster.with_controller_flags(&store).with_broker_flags(&format!("--time-locks {store}"));
    let provider = raftline_testing::Provider::start();
    let cluster = cluster.secured().with_flags(&provider.flags()).started();
    Peer::bearer(&cluster, Broker(101), &provider.token("ann", Value::Null))
        .call("Topics/ListTopics", "")
        .unwrap();
    cluster.run("topic create t").ok();
    cluster.run_with("produce t", "hello\n").ok();
    cluster.run("cluster backup").ok();
    cluster.run("group reset g --topic t --to start").ok();
    cluster.run("group reset workers --queue --topic t --to start").ok();
    let source = cluster.plan_another(1, 1).started();
    source.run("topic create copied").ok();
    crate::mirror::create(&cluster, &source, "");
    crate::mirror::status_when(&cluster, "every figure of the mirror", |status| {
        status["topics"][0]["lag"] == 0 && status["groups_age_ms"].is_u64()
    });

    let mut served = BTreeSet::new();
    for node in cluster.nodes() {
        let (_, body) = Peer::user(&cluster, node, "admin").get("/metrics?partitions");
        let lines: Vec<_> = body.lines().collect();
        for pair in lines.windows(2) {
            let Some((name, kind)) = pair[0].strip_prefix("# TYPE ").and_then(|rest| rest.split_once(' '))
            else {
                continue;
            };
            let labels = pair[1]
                .split(['{', ','])
                .skip(1)
                .map(|label| format!(" `{}`", label.split('=').next().unwrap()));
            let suffix = if kind == "counter" { "_total" } else { "" };
            served.insert(format!("| `{name}{suffix}` | {kind} |{} ", labels.collect::<Vec<_>>().join(",")));
        }
    }
    let rows =
        include_str!("../../docs/monitoring.md").lines().filter(|line| line.starts_with("| `raftline_"));
    let listed: BTreeSet<_> = rows.map(|row| row.split('|').take(4).collect::<Vec<_>>().join("|")).collect();
    assert_eq!(listed.symmetric_difference(&served).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn neither_series_nor_log_lines_grow_with_partitions() {
    let mut cluster = Cluster::start(1, 3);
    cluster.run("topic create wide --partitions 2000").ok();
    cluster.kill(&[Broker(103)]);
    cluster.wait_for_state(103, "fenced");
    cluster.launch(Broker(103));
    cluster.wait_until_healthy();
    for node in cluster.nodes() {
        assert!(cluster.logged(node, "\n") < 100, "{node} logs too much");
        assert!(!get(&cluster.address(node), "/metrics").body.contains("wide"));
    }
    let asked = cluster.brokers.iter().map(|node| get(&cluster.address(*node), "/metrics?partitions").body);
    assert_eq!(asked.collect::<String>().matches("raftline_partition_end_offset{").count(), 2000);
}

#[test]
fn foreign_hosts_unknown_paths_and_other_methods_are_refused() {
    let mut cluster = Cluster::plan(1, 1);
    let named = cluster.sandbox.address(9);
    cluster.broker_flags =
        format!("--listener outside={named} --advertise-listener outside=logs.example:9092");
    let cluster = cluster.started();
    for address in [cluster.address(Controller(1)), cluster.address(Broker(101)), named.clone()] {
        let status = |line, host| send(&address, line, host).unwrap().status;
        assert_eq!(status("GET /metrics", "localhost:1234"), 200);
        for line in ["GET /metrics", "GET /", "GET /api/topics"] {
            assert_eq!(status(line, "other.example"), 403, "{line}");
        }
        for line in [
            "GET /nothing",
            "GET /api/nothing",
            "GET /console/../Cargo.toml",
            "POST /raftline.v1.Topics/ListTopics",
        ] {
            assert_eq!(status(line, "localhost"), 404, "{line}");
        }
        assert_eq!(status("POST /livez", "localhost"), 405);
        assert_eq!(status("GET /readyz?insync", "localhost"), 400);
    }
    assert_eq!(send(&named, "GET /", "logs.example:9092").unwrap().status, 200);
    for (path, status) in
        [("topic?topic=none", 404), ("map?at=soon", 400), ("why?topic=%00", 400), ("group", 400)]
    {
        let response = get(&named, &format!("/api/{path}"));
        assert_eq!((response.status, response.body.contains("\"error\"")), (status, true), "{path}");
    }
}

#[test]
fn the_console_can_be_switched_off() {
    let cluster = Cluster::plan(1, 1).with_broker_flags("--console false").started();
    let status = |path| get(&cluster.address(Broker(101)), path).status;
    assert_eq!(["/", "/console/main.js", "/api/topics", "/metrics"].map(status), [404, 404, 404, 200]);
}

#[test]
fn dev_prints_the_consoles_address_and_each_of_its_nodes_has_its_own_metrics() {
    let sandbox = Sandbox::new();
    let mut dev = sandbox.spawn("dev", &mut sandbox.command(&format!("dev --port {}", sandbox.port(0))));
    dev.wait_for_output("Ctrl-C");
    assert!(dev.output().contains(&format!("  console      http://{}/\n", sandbox.address(0))));
    let page = get(&sandbox.address(0), "/");
    assert!(
        page.body.contains("<title>raftline")
            && page.head.contains("content-security-policy: default-src 'none'")
    );

    ask_kafka_versions(&sandbox.address(1));
    let counted = |nth| get(&sandbox.address(nth), "/metrics").body.contains("ApiVersions");
    assert_eq!([0, 1, 2, 100].map(counted), [false, true, false, false]);
    assert!(get(&sandbox.address(101), "/metrics").body.contains(r#"{role="controller",id="2","#));
}

#[test]
fn a_json_log_has_one_object_on_each_line() {
    let cluster = Cluster::plan(1, 1).with_broker_flags("--log-format json").started();
    let log = std::fs::read_to_string(cluster.sandbox.path(&format!("{}.log", Broker(101)))).unwrap();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let active =
        lines.iter().find(|line| line["message"].as_str().unwrap().starts_with("broker 101 is active"));
    assert_eq!(active.unwrap()["level"], "info");
    assert!(active.unwrap()["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
}
