//! Transactions through the Rust client, the proxy API and the command line.

use std::time::Duration;

use raftline_client::{
    Client, ErrorKind, GroupConfig, ProducerRecord, TransactionConfig, TransactionalProducer,
};
use raftline_rpc::Dialer;
use serde_json::{Value, json};

use crate::security::calls::{Peer, wait};
use raftline_testing::Node::Broker;
use raftline_testing::{Cluster, assert_same, numbered_lines, wait_until};

fn cluster_with(topics: &[&str]) -> (Cluster, Client) {
    let cluster = Cluster::start(1, 3);
    topics.iter().for_each(|topic| _ = cluster.run(&format!("topic create {topic}")).ok());
    let client = wait(Client::connect(cluster.addresses(&cluster.brokers))).unwrap();
    (cluster, client)
}

fn write(producer: &mut TransactionalProducer, topic: &str, value: &str) {
    wait(async { producer.send(ProducerRecord::new(topic).value(value)).await?.await }).unwrap();
}

#[test]
fn readers_get_committed_transactions_whole_and_wait_at_an_open_one_which_the_commands_show() {
    let (cluster, client) = cluster_with(&["a", "b"]);
    let mut producer = wait(client.transactional_producer(TransactionConfig::new("pay"))).unwrap();
    wait(producer.commit()).unwrap();
    for value in ["dropped", "kept"] {
        ["a", "b"].into_iter().for_each(|topic| write(&mut producer, topic, value));
        if value == "kept" { wait(producer.commit()) } else { wait(producer.abort()) }.unwrap();
    }
    write(&mut producer, "a", "open");
    cluster.run_with("produce a", "plain\n").ok();
    assert_eq!([cluster.read_all("a"), cluster.read_all("b")], [b"kept\n"; 2]);
    assert_eq!(
        cluster.run("consume a --from-beginning --until-end --read-uncommitted").text(),
        "dropped\nkept\nopen\nplain\n"
    );
    let described: Value = cluster.run("transaction describe pay --json").json();
    assert_eq!([&described["state"], &described["topics"][0]["name"]], ["open", "a"]);
    assert!(cluster.run("transaction list").text().contains("pay"));
    cluster.run("transaction describe other").fails_with(&["does not exist"]);

    wait(producer.commit()).unwrap();
    assert_eq!(cluster.read_all("a"), b"kept\nopen\nplain\n");
    assert_eq!(cluster.run("transaction list").text(), "no transaction is open\n");
}

#[test]
fn a_dump_has_what_a_consumer_gets_and_the_rest_marked_on_request() {
    let (mut cluster, client) = cluster_with(&["a --replicas 3"]);
    let mut producer = wait(client.transactional_producer(TransactionConfig::new("pay"))).unwrap();
    write(&mut producer, "a", "dropped");
    wait(producer.abort()).unwrap();
    write(&mut producer, "a", "kept");
    wait(producer.commit()).unwrap();
    write(&mut producer, "a", "open");
    let consumed = cluster.run("consume a --from-beginning --until-end --json").text();
    cluster.terminate(Broker(101));

    let dump = cluster.run("log dump a --data-dir broker-101 --json");
    assert_eq!((dump.text(), dump.stderr.contains("left out 1 record")), (consumed, true));
    let all = cluster.run("log dump a --data-dir broker-101 --json --all");
    let marks: Vec<_> = all.json_lines::<Value>().iter().map(|line| line["hidden"].clone()).collect();
    assert_eq!(Value::from(marks), json!(["aborted", "abort-marker", null, "commit-marker", "undecided"]));
    cluster.run_with("produce a --json", all.ok()).fails_with(&["line 1", "aborted", "nothing was stored"]);
}

#[test]
fn a_new_instance_fences_the_old_and_a_producer_goes_on_after_its_transaction_has_timed_out() {
    let (cluster, client) = cluster_with(&["a"]);
    let config = TransactionConfig::new("pay");
    let mut old = wait(client.transactional_producer(config.clone())).unwrap();
    write(&mut old, "a", "zombie");
    let mut new =
        wait(client.transactional_producer(config.clone().timeout(Duration::from_secs(2)))).unwrap();
    assert_eq!(wait(old.commit()).unwrap_err().kind(), ErrorKind::Fenced);

    write(&mut new, "a", "slow");
    cluster.run_with("produce a", "plain\n").ok();
    wait_until("the timeout", || cluster.read_all("a") == b"plain\n");
    assert_eq!(wait(new.commit()).unwrap_err().kind(), ErrorKind::Aborted);
    write(&mut new, "a", "again");
    wait(new.abort()).unwrap();
    let too_long = wait(client.transactional_producer(config.timeout(Duration::from_secs(3601))));
    assert!(too_long.unwrap_err().message().contains("1h"));
}

#[test]
fn a_copy_with_its_offsets_in_the_transaction_is_exact_through_aborts_restarts_and_killed_brokers() {
    let (mut cluster, client) = cluster_with(&["in", "out"]);
    let lines = numbered_lines(0..1200);
    cluster.run_with("produce in", &lines).ok();
    let start = || async {
        let config = GroupConfig::new("copy").topics(["in"]).manual_commit().instance_id("only");
        let producer = client.transactional_producer(TransactionConfig::new("copy")).await.unwrap();
        (client.group_consumer(config).await.unwrap(), producer)
    };
    let (mut consumer, mut producer) = wait(start());
    for round in 0u32.. {
        let records = wait(consumer.recv_many(100)).unwrap();
        for record in &records {
            wait(producer.send(ProducerRecord::new("out").value(record.value.as_ref().unwrap()))).unwrap();
        }
        if round % 4 == 1 {
            cluster.kill(&[Broker(101 + round % 3)]);
        }
        match round % 7 {
            2 => wait(producer.abort_with(&mut consumer)).unwrap(),
            5 => (consumer, producer) = wait(start()),
            _ => match wait(producer.commit_with(&mut consumer)) {
                Ok(()) if records.last().unwrap().offset == 1199 => break,
                outcome => assert!(
                    outcome.as_ref().err().is_none_or(|it| it.kind() == ErrorKind::Aborted),
                    "{outcome:?}"
                ),
            },
        }
        if round % 4 == 1 {
            cluster.launch_missing();
            cluster.wait_until_healthy();
        }
    }
    wait_until("the last markers", || cluster.read_all("out").len() >= lines.len());
    assert_same(cluster.read_all("out"), lines);
}

#[test]
fn offsets_that_a_transaction_committed_count_after_a_clean_restart() {
    let (mut cluster, client) = cluster_with(&["in"]);
    cluster.run_with("produce in", "old\n").ok();
    let mut consumer =
        wait(client.group_consumer(GroupConfig::new("g").topics(["in"]).manual_commit())).unwrap();
    let mut producer = wait(client.transactional_producer(TransactionConfig::new("t"))).unwrap();
    wait(consumer.recv()).unwrap();
    wait(producer.commit_with(&mut consumer)).unwrap();
    wait(consumer.close()).unwrap();
    (101..=103).for_each(|id| cluster.terminate(Broker(id)));
    cluster.launch_missing();
    cluster.wait_until_healthy();
    cluster.run_with("produce in", "new\n").ok();
    assert_eq!(cluster.run("consume in --group g --until-end").ok(), b"new\n");
}

#[test]
fn the_proxy_api_stores_all_records_of_an_atomic_request_or_none() {
    let (cluster, _) = cluster_with(&["a", "b --set cleanup.policy=compact"]);
    let peer = Peer::new(&Dialer::default(), &cluster.address(Broker(101)));
    let produce = |value, second: &str| {
        peer.call(
            "Records/ProduceAtomically",
            &format!("topics {{ topic: 'a' records {{ value: '{value}' }} }} topics {{ {second} }}"),
        )
    };
    for (bad, code) in [
        ("topic: 'b' records { value: 'no key' }", tonic::Code::InvalidArgument),
        ("topic: 'c'", tonic::Code::NotFound),
    ] {
        assert_eq!(produce("dropped", bad).unwrap_err().code(), code);
    }
    assert_eq!(
        produce("kept", "topic: 'b' records { key: 'k' value: 'kept' }").unwrap().matches('{').count(),
        2
    );
    assert_eq!([cluster.read_all("a"), cluster.read_all("b")], [b"kept\n"; 2]);
    let fetched = peer.call("Records/Fetch", "topic: 'a'").unwrap();
    assert!(fetched.contains("kept") && !fetched.contains("dropped"), "{fetched}");
}
