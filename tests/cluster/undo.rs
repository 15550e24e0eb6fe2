//! Deleting a topic, and restoring or purging it.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::ApiKey;
use raftline_client::{
    Client, ErrorKind, GroupConfig, Position, ProducerConfig, ProducerRecord, TransactionConfig,
};
use serde_json::{Value, json};

use crate::kafka::samples::Subject;
use crate::security::calls::{Peer, wait};
use raftline_testing::Node::{Broker, Controller};
use raftline_testing::wire::{self, Connection};
use raftline_testing::{Cluster, Load, assert_same, numbered_lines, typing_on_a_terminal, wait_until};

fn deleted(cluster: &Cluster) -> Vec<Value> {
    serde_json::from_value(cluster.run("topic list --deleted --json").json::<Value>()["topics"].take())
        .unwrap()
}

fn metric(cluster: &Cluster, node: raftline_testing::Node, name: &str) -> u64 {
    let (_, text) = Peer::new(&Default::default(), &cluster.address(node)).get("/metrics");
    let value = text.lines().find_map(|line| line.strip_prefix(&format!("raftline_{name} ")));
    value.expect("the metric exists").parse().unwrap()
}

#[test]
fn a_deleted_topic_is_restored_across_a_failover_and_a_restart_and_its_group_goes_on() {
    let mut cluster = Cluster::plan(3, 3).with_controller_flags("--snapshot-every 5").started();
    cluster.run("topic create busy --partitions 3").ok();
    let mut load = Load::start(&cluster, "busy");
    cluster.run("topic create t --set retention.ms=30d").ok();
    cluster.run_with("produce t", numbered_lines(0..100)).ok();
    assert_eq!(cluster.run("consume t --group g --from-beginning --max 40").text(), numbered_lines(0..40));
    let (before, leader): (Value, _) =
        (cluster.run("topic describe t --json").json(), cluster.partitions("t")[0].leader);

    assert!(cluster.run("topic delete t").text().contains("raftline topic restore t"));
    cluster.run("consume t --from-beginning").fails_with(&["does not exist"]);
    assert_eq!(deleted(&cluster)[0]["id"], before["id"]);
    for node in [Controller(cluster.quorum().leader), Broker(leader.unwrap())] {
        cluster.kill(&[node]);
        load.wait_for_progress();
        cluster.launch(node);
        cluster.wait_until_healthy();
    }

    assert_eq!(cluster.run("topic restore t").text(), "restored topic t: 1 partition, 3 replicas\n");
    let after: Value = cluster.run("topic describe t --json").json();
    assert_eq!([&after["id"], &after["settings"]], [&before["id"], &before["settings"]]);
    cluster.run_with("produce t", numbered_lines(100..110)).ok();
    assert_eq!(cluster.run("consume t --group g --until-end").text(), numbered_lines(40..110));
    assert_same(cluster.read_all("t"), numbered_lines(0..110));
    assert!(deleted(&cluster).is_empty());
    load.verify(&cluster);
}

#[test]
fn a_successor_sees_nothing_of_a_deleted_topic_which_comes_back_under_another_name() {
    let cluster = Cluster::start(1, 1);
    let mut ids = Vec::new();
    for lines in [0..10, 10..20, 20..30] {
        ids.push(cluster.run("topic create t --json").json::<Value>()["id"].as_str().unwrap().to_owned());
        cluster.run_with("produce t", numbered_lines(lines.clone())).ok();
        let read = cluster.run("consume t --group g --from-beginning --max 4").text();
        assert_eq!(read, numbered_lines(lines.start..lines.start + 4));
        if ids.len() < 3 {
            cluster.run("topic delete t").ok();
        }
    }
    cluster.run("topic restore t").fails_with(&["another topic has that name", "--as"]);
    cluster.run("topic restore t --as a/b").fails_with(&["\"a/b\""]);
    cluster.run(&format!("topic delete t --purge --id {}", ids[2])).fails_with(&["no deleted topic"]);
    cluster.run(&format!("topic restore t --as first --id {}", ids[0])).ok();
    assert_eq!(cluster.run("consume first --group g --until-end").text(), numbered_lines(4..10));
    assert_eq!(cluster.run("consume t --group g --until-end").text(), numbered_lines(24..30));

    cluster.run(&format!("topic delete t --purge --id {}", ids[1])).ok();
    assert!(deleted(&cluster).is_empty());
    assert_same(cluster.read_all("t"), numbered_lines(20..30));
    assert!(cluster.run("metadata why t").text().contains("purged on request"));
}

#[test]
fn no_protocol_reads_a_deleted_topic_by_name_or_by_id_and_a_waiting_fetch_ends() {
    let cluster = Cluster::plan(1, 1).with_broker_flags("--auto-create-topics false").started();
    cluster.run("topic create t").ok();
    let [mut kafka, mut waiting] = [(); 2].map(|()| Connection::to(&cluster, 101));
    let subject = Subject::create(&mut kafka, "t");
    let id: String = subject.topic_id.as_bytes().iter().map(|byte| format!("\\{byte:03o}")).collect();
    let peer = Peer::new(&Default::default(), &cluster.address(Broker(101)));
    let long_poll = wire::fetch("t", &[(0, 1)]).with_min_bytes(1).with_max_wait_ms(60_000);
    waiting.send(&wire::encode(12, &long_poll));
    assert_eq!(subject.ask(&mut kafka, ApiKey::DeleteTopics, 5), []);

    let answer = wire::decode::<kafka_protocol::messages::FetchRequest>(12, waiting.receive().unwrap());
    assert_eq!(wire::errors(&answer), [UnknownTopicOrPartition]);
    let by_name = |key, version| (key, version, UnknownTopicOrPartition);
    let refusals: [(_, _, ResponseError); 6] = [
        by_name(ApiKey::Fetch, 12),
        by_name(ApiKey::ListOffsets, 7),
        by_name(ApiKey::DescribeProducers, 0),
        by_name(ApiKey::OffsetFetch, 5),
        (ApiKey::Fetch, 13, UnknownTopicId),
        (ApiKey::Produce, 13, UnknownTopicId),
    ];
    for (key, version, error) in refusals {
        let mut errors = subject.outsider().ask(&mut kafka, key, version);
        errors.dedup();
        assert_eq!(errors, [error], "{key:?} v{version}");
    }
    let fetch = || peer.call("Direct/Fetch", &format!("partitions {{ topic_id: '{id}' }}")).unwrap();
    let offsets =
        peer.call("Direct/ListOffsets", &format!("queries {{ topic_id: '{id}' end: true }}")).unwrap();
    assert!(
        [fetch(), offsets].iter().all(|text| text.contains("UNKNOWN_TOPIC") && !text.contains("batches"))
    );
    assert_eq!(peer.get("/api/records?topic=t").0, 404);

    peer.call("Topics/RestoreTopic", "name: 't'").unwrap();
    assert!(fetch().contains("batches"));
    assert_eq!(subject.ask(&mut kafka, ApiKey::Fetch, 13), []);
}

#[test]
fn a_transaction_that_commits_while_one_of_its_topics_is_deleted_is_whole_after_the_restore() {
    let cluster = Cluster::start(1, 3);
    ["a", "b"].into_iter().for_each(|topic| _ = cluster.run(&format!("topic create {topic}")).ok());
    let client = wait(Client::connect(cluster.addresses(&cluster.brokers))).unwrap();
    let mut producer = wait(client.transactional_producer(TransactionConfig::new("pay"))).unwrap();
    for topic in ["a", "b"] {
        wait(async { producer.send(ProducerRecord::new(topic).value("paid")).await?.await }).unwrap();
    }
    cluster.run("topic delete a").ok();
    wait(producer.commit()).unwrap();
    wait_until("the markers", || cluster.run("transaction list").text() == "no transaction is open\n");
    cluster.run("topic restore a").ok();
    assert_eq!([cluster.read_all("a"), cluster.read_all("b")], [b"paid\n"; 2]);
}

#[test]
fn a_producer_and_a_group_member_that_outlive_a_deletion_go_on_after_the_restore() {
    let cluster = Cluster::start(1, 1);
    ["t", "u"].into_iter().for_each(|topic| _ = cluster.run(&format!("topic create {topic}")).ok());
    wait(async {
        let client = Client::connect(cluster.addresses(&cluster.brokers)).await.unwrap();
        let (admin, producer) = (client.admin(), client.producer(ProducerConfig::new()));
        // Equal batches, so that a reused sequence number would pass for a retry.
        let write = async |topic| {
            producer.send(ProducerRecord::new(topic).value("v").timestamp(1 << 40)).await?.await
        };
        let config = GroupConfig::new("g").topics(["t", "u"]).start(Position::Start);
        let mut member = client.group_consumer(config).await.unwrap();
        let mut read_and_commit = async || loop {
            match member.recv().await {
                Ok(record) => {
                    break member.commit().await.map(|()| record.map(|it| (it.topic.to_string(), it.offset)));
                }
                Err(error) => assert_eq!(error.kind(), ErrorKind::UnknownTopic),
            }
        };
        write("t").await.unwrap();
        assert_eq!(read_and_commit().await.unwrap(), Some(("t".into(), 0)));

        admin.delete_topic("t").await.unwrap();
        assert_eq!(write("t").await.unwrap_err().kind(), ErrorKind::UnknownTopic);
        write("u").await.unwrap();
        assert_eq!(read_and_commit().await.unwrap(), Some(("u".into(), 0)));

        admin.restore_topic(&admin.list_deleted_topics().await.unwrap()[0], "t").await.unwrap();
        write("t").await.unwrap();
        assert_eq!(read_and_commit().await.unwrap(), Some(("t".into(), 1)));
    });
}

#[test]
fn a_subscription_by_pattern_takes_a_restored_topic_up_again() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t").ok();
    let peer = Peer::new(&Default::default(), &cluster.address(Broker(101)));
    cluster.run_with("produce t", "before\n").ok();
    let mut replies = peer.open("Records/Subscribe", "pattern: 't' position { start: true }");
    assert!(replies.any(|reply| reply.unwrap().contains("before")));
    for command in ["topic delete t", "topic restore t"] {
        cluster.run(command).ok();
    }
    cluster.run_with("produce t", "after\n").ok();
    assert!(replies.any(|reply| reply.unwrap().contains("after")));
}

#[test]
fn on_a_terminal_a_deletion_shows_the_size_and_the_live_groups_and_needs_a_yes() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t --set deletion.protection=true").ok();
    cluster.run_with("produce t", numbered_lines(0..10)).ok();
    cluster.run("consume t --group idle --from-beginning --until-end").ok();
    let mut reader =
        cluster.sandbox.spawn("reader", &mut cluster.command("consume t --group billing --from-beginning"));
    reader.wait_for_output("line 9");
    let delete =
        |flags, typed| typing_on_a_terminal(cluster.command(&format!("topic delete t {flags}")), typed);
    let (succeeded, shown) = delete("--purge", "");
    assert!(!succeeded && shown.contains("deletion.protection=false") && !shown.contains("[y/N]"), "{shown}");
    cluster.run("topic alter t --reset deletion.protection").ok();

    let (succeeded, shown) = delete("", "\n");
    let facts = [
        "1 partition, with 10 offsets in ",
        "read it: billing (1 member)\n",
        "restored for 1h\n",
        "nothing was deleted",
    ];
    assert!(!succeeded && facts.iter().all(|fact| shown.contains(fact)), "{shown}");
    assert!(delete("--purge", "no\n").1.contains("CANNOT be restored"));
    assert!(delete("", "y\n").0 && deleted(&cluster).len() == 1);
    let (succeeded, shown) = delete("--purge --yes", "");
    assert!(succeeded && shown == "purged 1 deleted topic named t\n", "{shown}");
}

#[test]
fn a_deleted_topic_is_counted_and_then_purged_when_its_time_is_up() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t --partitions 2").ok();
    cluster.run_with("produce t", numbered_lines(0..10)).ok();
    let bytes = cluster.run("topic describe t --json").json::<Value>()["bytes"].as_u64().unwrap();
    assert!(cluster.run("topic delete t --json").json::<Value>()["kept_until"].is_string());
    wait_until("the metric", || metric(&cluster, Broker(101), "disk_deleted_topic_bytes") == bytes);
    let counts = ["cluster_deleted_topics", "cluster_deleted_partitions", "cluster_partitions"];
    assert_eq!(counts.map(|name| metric(&cluster, Controller(1), name)), [1, 2, 0]);

    cluster.run("cluster config set deleted.topic.retention.ms=1s").ok();
    wait_until("the purge", || metric(&cluster, Broker(101), "disk_log_bytes") == 0);
    cluster.run("topic restore t").fails_with(&["no deleted topic", "metadata why t"]);
    assert!(cluster.run("metadata why t").text().contains("purged after 1s"));
}

#[test]
fn a_low_disk_is_foretold_and_has_the_deleted_topics_on_it_purged() {
    let mut cluster = Cluster::start(1, 2);
    for (topic, broker) in [("spared", 101), ("t", 102)] {
        cluster.run(&format!("topic create {topic} --replicas 1")).ok();
        cluster.run(&format!("topic alter {topic} --partition 0 --assign {broker}")).ok();
        cluster.run_with(&format!("produce {topic}"), "v\n").ok();
    }
    cluster.run("topic delete spared").ok();
    cluster.terminate(Broker(102));
    cluster
        .launch_with(Broker(102), &format!("{} --disk-reserve 1000000GiB", cluster.arguments(Broker(102))));
    wait_until("the forecast", || {
        typing_on_a_terminal(cluster.command("topic delete t"), "n\n").1.contains("too large to keep")
    });
    cluster.run("topic delete t").ok();
    wait_until("the purge", || {
        cluster.run("metadata why t").text().contains("the disk of broker 102 is running low")
    });
    assert_eq!(
        Value::from_iter(deleted(&cluster).iter().map(|topic| topic["name"].clone())),
        json!(["spared"])
    );
}
