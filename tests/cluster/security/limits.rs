//! Past a limit a client is refused or slowed, and others go on. `benches/siege` has them at full size.

use std::io::{Read, Write};
use std::net::TcpStream;

use kafka_protocol::messages::*;

use super::calls::Peer;
use raftline_testing::Node::Broker;
use raftline_testing::wire::{self, Connection};
use raftline_testing::{Cluster, assert_same, numbered_lines, wait_until};

fn is_served(connection: &mut Connection) -> bool {
    connection.socket.write_all(&wire::framed(&wire::encode(0, &ApiVersionsRequest::default()))).ok();
    connection.receive().is_some()
}

fn admitted(address: &str) -> Connection {
    raftline_testing::wait_for("a place", || {
        let mut connection = Connection::open(address);
        is_served(&mut connection).then_some(connection)
    })
}

#[test]
fn connections_past_a_limit_are_refused_with_its_name_and_other_nodes_are_not() {
    for flag in ["--max-connections", "--max-connections-per-address"] {
        let mut cluster = Cluster::plan(1, 2).with_broker_flags(&format!("{flag} 5")).started();
        cluster.run("topic create t --replicas 2 --partitions 2").ok();
        let address = cluster.address(Broker(101));
        let mut open: Vec<_> = (0..5).map(|_| admitted(&address)).collect();
        assert!(!is_served(&mut Connection::open(&address)));
        cluster
            .run(&format!("topic list --bootstrap {address}"))
            .fails_with(&[&format!("its limit ({flag})")]);

        cluster.terminate(Broker(102));
        cluster.launch(Broker(102));
        wait_until("the replicas to be in sync", || {
            cluster.partitions("t").iter().all(|one| one.isr.len() == 2)
        });
        assert!(open.iter_mut().all(is_served));
        open.pop();
        admitted(&address);
    }
}

#[test]
fn a_stranger_is_cut_off_by_size_and_by_time_and_a_user_is_not() {
    let cluster = Cluster::plan(1, 1).secured().started();
    let mut user = Connection::as_user(&cluster, 101, "admin");
    let mut large = Connection::open(&cluster.clear_address(101));
    large.socket.write_all(b"\0\x01\0\x01\0\x24").unwrap();
    assert_eq!(large.receive(), None);
    wait_until("the cause", || {
        cluster.logged(Broker(101), "claims 65537 bytes, and may have 8 to 65536") == 1
    });

    let (mut silent, mut chatty) = (Connection::to(&cluster, 101), admitted(&cluster.clear_address(101)));
    wait_until("the chatty one to be cut off", || !is_served(&mut chatty));
    assert_eq!(silent.receive(), None);
    assert_eq!(cluster.logged(Broker(101), "it did not log in within 10s"), 2);
    assert!(is_served(&mut user));
}

#[test]
fn an_idle_connection_is_closed_and_one_that_waits_for_records_is_not() {
    let cluster = Cluster::plan(1, 1).secured().with_broker_flags("--idle-timeout 1s").started();
    cluster.run("topic create t").ok();
    let mut waiting = Connection::as_user(&cluster, 101, "admin");
    waiting.send(&wire::encode(12, &wire::fetch("t", &[(0, 0)]).with_min_bytes(1).with_max_wait_ms(60_000)));
    let mut stream = Peer::user(&cluster, Broker(101), "admin").open("Records/Subscribe", "topics: 't'");
    for _ in 0..2 {
        assert_eq!(Connection::as_user(&cluster, 101, "admin").receive(), None);
    }
    cluster.run_with("produce t", "at last\n").ok();
    assert!(String::from_utf8_lossy(&waiting.receive().unwrap()).contains("at last"));
    assert!(stream.any(|reply| reply.unwrap().contains("at last")));
}

#[test]
fn peers_that_stall_with_all_the_memory_are_closed_and_others_lose_nothing() {
    let cluster = Cluster::plan(1, 1).with_broker_flags("--max-in-flight 4MiB").started();
    cluster.run("topic create t").ok();
    let lines = format!("{}\n", "x".repeat(50_000)).repeat(200);
    cluster.run_with("produce t", &lines).ok();
    let stall = |bytes: &[u8]| {
        let mut socket = TcpStream::connect(cluster.address(Broker(101))).unwrap();
        socket.write_all(bytes).unwrap();
        socket
    };
    let fetches = wire::framed(&wire::encode(12, &wire::fetch("t", &[(0, 0)]))).repeat(20);
    let mut readers: Vec<_> = (0..6).map(|_| stall(&fetches)).collect();
    let _writers: Vec<_> = (0..3).map(|_| stall(b"\0\x40\0\0\0\0\0\x07")).collect();

    cluster.run_with("produce t", &lines).ok();
    assert_same(cluster.read_all("t"), lines.repeat(2).as_bytes());
    assert!(cluster.logged(Broker(101), "it has stalled") >= 3);
    // None is sent anything but whole, right answers up to where it was closed.
    let mut length = [0; 4];
    readers[0].read_exact(&mut length).unwrap();
    assert!(u32::from_be_bytes(length) > 50_000);
}

#[test]
fn a_user_past_its_quota_is_told_to_pause_and_is_held_until_the_quota_is_lifted() {
    let cluster = Cluster::plan(1, 1).secured().started();
    cluster.run("topic create t").ok();
    ["ann", "bob"].into_iter().for_each(|user| cluster.add_user(user, &["read,write --topic t"]));
    cluster.run("user quota ann --produce 100 --fetch 100").ok();
    let (write, read) =
        (wire::produce("t", [wire::batch(&"x".repeat(100_000))]), wire::fetch("t", &[(0, 0)]));
    let pauses = |user| {
        let (mut writer, mut reader) =
            (Connection::as_user(&cluster, 101, user), Connection::as_user(&cluster, 101, user));
        [writer.call(9, &write).throttle_time_ms, reader.call(12, &read).throttle_time_ms]
    };
    assert!(pauses("ann").iter().all(|pause| *pause > 10_000));
    assert_eq!(pauses("bob"), [0, 0]);

    // She owes a quarter of an hour, over gRPC too.
    let lines = numbered_lines(0..1000);
    cluster.sandbox.write("lines", &lines);
    let mut command = cluster.command("produce t --user ann --password-file password");
    let mut producer = cluster
        .sandbox
        .spawn("producer", command.stdin(std::fs::File::open(cluster.sandbox.path("lines")).unwrap()));
    let mut consumer = cluster.sandbox.spawn(
        "consumer",
        &mut cluster.command("consume t --from-beginning --user ann --password-file password"),
    );
    cluster.run_with("produce t --user bob --password-file password", "from bob\n").ok();
    wait_until("both to have asked", || {
        Peer::user(&cluster, Broker(101), "admin").get("/metrics").1.contains("Direct/Produce")
    });
    assert!(cluster.read_all("t").ends_with(b"from bob\n") && consumer.output().is_empty());
    producer.assert_running();

    cluster.run("user quota ann --produce none --fetch none").ok();
    producer.wait().ok();
    consumer.wait_for_output("from bob");
    assert!(cluster.read_all("t").ends_with(lines.as_ref()));
}

#[test]
fn a_search_pays_for_all_that_it_reads_and_ends_with_the_right_to_read() {
    // The audit trail's own records would count too.
    let cluster =
        Cluster::plan(1, 1).with_controller_flags("--cluster-config audit.enable=false").secured().started();
    cluster.run("topic create t").ok();
    cluster.add_user("ann", &["read,write --topic t"]);
    for _ in 0..3 {
        cluster.run_with("produce t --user ann --password-file password", "x".repeat(100_000)).ok();
    }
    cluster.run("user quota ann --fetch 100").ok();
    let value_of = |series: &str| {
        let metrics = Peer::user(&cluster, Broker(101), "admin").get("/metrics").1;
        metrics.lines().find_map(|line| line.strip_prefix(series)?.trim().parse::<u64>().ok()).unwrap_or(0)
    };
    let mut command = cluster.command("consume t --key none --user ann --password-file password");
    let search = cluster.sandbox.spawn("search", &mut command);
    wait_until("the first batch to be paid for", || {
        value_of(r#"raftline_user_bytes_out_total{user="ann"}"#) > 0
    });
    assert_eq!(value_of("raftline_searches"), 1);
    cluster.run("user delete ann").ok();
    search.wait().fails_with(&["cannot search"]);
    assert!((100_000..101_000).contains(&value_of("raftline_searched_bytes_total")));

    cluster.read_all("t");
    let by_topic =
        ["in", "out"].map(|way| value_of(&format!(r#"raftline_topic_bytes_{way}_total{{topic="t"}}"#)));
    assert_eq!(by_topic, ["raftline_produced_bytes_total", "raftline_fetched_bytes_total"].map(value_of));
    assert!(by_topic[1] >= by_topic[0]);
    assert!(
        (by_topic[0]..by_topic[0] + 1000).contains(&value_of(r#"raftline_user_bytes_in_total{user="ann"}"#))
    );
}

#[test]
fn a_user_who_takes_all_it_can_of_the_streams_of_metadata_does_not_keep_changes_from_the_broker() {
    let cluster = Cluster::plan(1, 1).secured().started();
    cluster.add_user("ann", &["describe --cluster"]);
    let peer = Peer::user(&cluster, Broker(101), "ann");
    let follow = || peer.open("Cluster/ReadMetadataLog", "from_offset: 0 follow: true");
    let mut streams: Vec<_> = (0..64).map(|_| follow()).collect();
    assert!(streams.iter_mut().all(|stream| stream.next().unwrap().is_ok()));
    assert!(follow().next().unwrap().unwrap_err().message().contains("64 streams"));
    cluster.run("topic create t").ok();
    streams.pop();
    wait_until("a free place", || follow().next().unwrap().is_ok());
}

#[test]
fn a_request_that_would_grow_in_decoding_or_by_a_long_name_is_refused_or_answered_in_short() {
    let cluster = Cluster::plan(1, 1).secured().started();
    let records = format!("topic: 't' records {{ {} }}", "headers {} ".repeat(500_000));
    let refusal = Peer::user(&cluster, Broker(101), "admin").call("Records/Produce", &records).unwrap_err();
    assert!(refusal.message().contains("more than 500000 items"), "{refusal}");

    let topic =
        elect_leaders_request::TopicPartitions::default().with_topic(wire::text(&"n".repeat(100_000)));
    let request = ElectLeadersRequest::default()
        .with_topic_partitions(Some(vec![topic.with_partitions((0..1000).collect())]));
    let mut connection = Connection::as_user(&cluster, 101, "admin");
    connection.send(&wire::encode(2, &request));
    assert!(connection.receive().unwrap().len() < 500_000);
}

#[test]
fn a_connection_that_keeps_guessing_passwords_is_closed() {
    let cluster = Cluster::plan(1, 1).secured().started();
    let peer =
        Peer::new(&cluster.dialer(None).with_password("admin", "guess"), &cluster.address(Broker(101)));
    let codes: Vec<_> = (0..11).map(|_| peer.call("Topics/ListTopics", "").unwrap_err().code()).collect();
    assert_eq!(codes.iter().position(|code| *code != tonic::Code::Unauthenticated), Some(10));
}
