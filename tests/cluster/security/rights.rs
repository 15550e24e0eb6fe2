//! Rights that change while they are in use, and the ways around them that must not work.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use tonic::Code;

use super::calls::Peer;
use raftline_testing::Cluster;
use raftline_testing::Node::Broker;
use raftline_testing::wire::{self, Connection};

fn cluster_with_a_record(brokers: u32) -> Cluster {
    let cluster = Cluster::plan(1, brokers).secured().started();
    cluster.run("topic create t --replicas 1").ok();
    cluster.run_with("produce t", "before\n").ok();
    cluster
}

#[test]
fn a_revoked_right_a_new_password_and_a_deleted_user_each_end_the_open_streams() {
    let cluster = cluster_with_a_record(1);
    cluster.sandbox.write("another", "another");
    let changes = [
        ("acl remove USER read --topic t", Code::PermissionDenied),
        ("acl deny USER all --topic *", Code::PermissionDenied),
        ("user alter USER --new-password-file another", Code::Unauthenticated),
        ("user delete USER", Code::Unauthenticated),
    ];
    for (number, (change, code)) in changes.into_iter().enumerate() {
        let user = format!("user-{number}");
        cluster.add_user(&user, &["read --topic t --group *"]);
        let (peer, mut kafka) =
            (Peer::user(&cluster, Broker(101), &user), Connection::as_user(&cluster, 101, &user));
        let mut streams = ["topics: 't'".into(), format!("topics: 't' group: '{user}'")]
            .map(|request| peer.open("Records/Subscribe", &request));
        streams.iter_mut().for_each(|stream| assert!(stream.any(|reply| reply.unwrap().contains("before"))));
        let mut command =
            cluster.command(&format!("consume t --from-beginning --user {user} --password-file password"));
        let mut consumer = cluster.sandbox.spawn(&user, &mut command);
        consumer.wait_for_output("before");
        let waiting = wire::fetch("t", &[(0, number as i64 + 1)]).with_min_bytes(1).with_max_wait_ms(60_000);
        kafka.send(&wire::encode(12, &waiting));

        cluster.run(&change.replace("USER", &user)).ok();
        // No record is needed to end them.
        for stream in streams {
            assert_eq!(stream.collect::<Result<String, _>>().unwrap_err().code(), code, "{change}");
        }
        cluster.run_with("produce t", format!("after {number}\n")).ok();
        let ended = consumer.wait();
        ended.fails_with(&[]);
        let fetched = kafka.receive().unwrap_or_default();
        for bytes in [&ended.stdout[..], &fetched] {
            assert!(!String::from_utf8_lossy(bytes).contains(&format!("after {number}")), "{change}");
        }
    }
}

#[test]
fn a_reader_of_the_metadata_log_and_a_producer_stop_when_they_lose_their_rights() {
    let cluster = cluster_with_a_record(1);
    cluster.add_user("ann", &["describe --cluster", "write --topic t"]);
    let mut log = Peer::user(&cluster, Broker(101), "ann")
        .open("Cluster/ReadMetadataLog", "from_offset: 0 follow: true");
    log.next().unwrap().unwrap();
    let mut command = cluster.command("produce t --user ann --password-file password");
    let mut producer = cluster.sandbox.spawn("producer", command.stdin(std::process::Stdio::piped()));
    let mut input = producer.stdin();
    std::io::Write::write_all(&mut input, b"allowed\n").unwrap();
    raftline_testing::wait_until("the record", || cluster.read_all("t") == b"before\nallowed\n");

    cluster.run("acl deny ann describe,write --topic t --cluster").ok();
    assert_eq!(log.collect::<Result<String, _>>().unwrap_err().code(), Code::PermissionDenied);
    std::io::Write::write_all(&mut input, b"refused\n").unwrap();
    drop(input);
    producer.wait().fails_with(&["lacks the right"]);
    assert_eq!(cluster.read_all("t"), b"before\nallowed\n");
}

#[test]
fn a_broker_that_passes_a_call_on_lends_it_no_rights_and_keeps_the_callers_address() {
    let cluster = cluster_with_a_record(2);
    let other = Broker(203 - cluster.partitions("t")[0].leader.unwrap());
    cluster.add_user("ann", &["describe --topic t", "read,write --topic t --host 192.0.2.1"]);
    let peer = Peer::user(&cluster, other, "ann");
    let calls = [("Records/Fetch", "topic: 't'"), ("Records/Produce", "topic: 't' records { value: 'v' }")];
    for (method, request) in calls {
        assert_eq!(peer.call(method, request).unwrap_err().code(), Code::PermissionDenied);
    }
    cluster.run("acl allow ann read,write --topic t --host 127.0.0.1").ok();
    for (method, request) in calls {
        assert!(!peer.call(method, request).unwrap().contains("error"));
    }
    assert_eq!(cluster.read_all("t"), b"before\nv\n");
}

#[test]
fn a_pattern_and_a_listing_cover_only_what_the_caller_may_see_and_a_name_does_not_tell_what_exists() {
    let cluster = cluster_with_a_record(1);
    cluster.run("topic create team-a").ok();
    cluster.run_with("produce team-a", "ours\n").ok();
    cluster.add_user("ann", &["read --topic team- --prefixed"]);
    let mut all = Peer::user(&cluster, Broker(101), "ann").open("Records/Subscribe", "pattern: 't.*'");
    let first = all.find(|reply| reply.as_ref().unwrap().contains("value")).unwrap().unwrap();
    assert!(first.contains("ours") && !first.contains("before"), "{first}");

    let mut kafka = Connection::as_user(&cluster, 101, "ann");
    let listed = kafka.call(12, &MetadataRequest::default().with_topics(None)).topics;
    assert_eq!(
        listed.iter().map(|topic| topic.name.as_deref().unwrap().as_str()).collect::<Vec<_>>(),
        ["team-a"]
    );
    for name in ["t", "missing"] {
        assert_eq!(
            wire::errors(&kafka.call(12, &wire::metadata(name))),
            [ResponseError::TopicAuthorizationFailed]
        );
        cluster.run_as("ann", &format!("topic describe {name}")).fails_with(&["lacks the right describe"]);
    }
    // To read a topic is not to create it.
    kafka.call(12, &wire::metadata("team-b"));
    cluster.run("topic describe team-b").fails_with(&["does not exist"]);
}

#[test]
fn a_fetch_that_claims_to_be_a_replica_is_a_consumers() {
    let cluster = cluster_with_a_record(1);
    cluster.add_user("ann", &["all --cluster"]);
    let request = wire::fetch("t", &[(0, 0)]).with_replica_id(BrokerId(102));
    let answer = Connection::as_user(&cluster, 101, "ann").call(12, &request);
    assert_eq!(wire::errors(&answer), [ResponseError::TopicAuthorizationFailed]);
}

#[test]
fn the_history_leaves_out_the_acls_of_what_the_user_may_not_describe() {
    let cluster = cluster_with_a_record(1);
    cluster.add_user("ann", &["describe --cluster --topic t"]);
    cluster.run("acl allow bob read --topic t --topic secret --group secret").ok();
    cluster.run("acl allow bob write --topic secret --transactional-id secret --prefixed").ok();
    for command in ["metadata log", "metadata diff 3"] {
        assert_eq!(cluster.run(command).text().matches("secret").count(), 4);
        let told = cluster.run_as("ann", command).text();
        assert!(told.contains(r#""bob" read on topic "t""#) && !told.contains("secret"), "{told}");
    }
}

#[test]
fn a_deleted_topic_is_restored_under_a_new_name_only_by_who_may_read_the_old_one() {
    let cluster = cluster_with_a_record(1);
    cluster.add_user("ann", &["delete,create --topic t", "all --topic ann- --prefixed"]);
    cluster.run_as("ann", "topic delete t").ok();
    cluster
        .run_as("ann", "topic restore t --as ann-copy")
        .fails_with(&["lacks the right read on topic \"t\""]);
    cluster.run("acl allow ann read,describe-configs --topic t").ok();
    cluster.run_as("ann", "topic restore t --as public").fails_with(&["lacks the right create"]);
    cluster.run_as("ann", "topic restore t --as ann-copy").ok();
    assert_eq!(cluster.read_all("ann-copy"), b"before\n");
}
