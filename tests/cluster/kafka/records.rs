//! What producers and consumers rely on in Produce and Fetch.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::*;
use raftline_proto::batch::Batch;

use raftline_testing::wire::{self, Connection, batch, fetch, produce};
use raftline_testing::{Cluster, Node, wait_until};

fn with_topic(options: &str) -> (Cluster, Connection) {
    let cluster = Cluster::start(1, 1);
    cluster.run(&format!("topic create t {options}")).ok();
    let connection = Connection::to(&cluster, 101);
    (cluster, connection)
}

fn outcomes(response: &ProduceResponse) -> Vec<(Option<ResponseError>, i64)> {
    let partitions = response.responses[0].partition_responses.iter();
    partitions.map(|one| (ResponseError::try_from_code(one.error_code), one.base_offset)).collect()
}

#[test]
fn a_bad_batch_gets_its_code_and_offset_minus_one_and_the_other_partitions_go_ahead() {
    use ResponseError::*;
    let (cluster, mut connection) = with_topic("--partitions 7 --set max.message.bytes=1000");
    let changed = |at: usize, byte| {
        let mut bytes = batch("value").to_vec();
        bytes[at] = byte;
        Bytes::from(bytes)
    };
    let (wrong_checksum, old_format, large) = (changed(68, b'!'), changed(16, 1), batch(&"x".repeat(2000)));
    let batches = [
        batch("a"),
        wrong_checksum,
        batch("cut").slice(..65),
        old_format,
        large,
        Bytes::new(),
        batch("b"),
        batch("c"),
    ];
    let failed = |error| (Some(error), -1);
    assert_eq!(
        outcomes(&connection.call(9, &produce("t", batches))),
        [
            (None, 0),
            failed(CorruptMessage),
            failed(CorruptMessage),
            failed(UnsupportedForMessageFormat),
            failed(MessageTooLarge),
            failed(CorruptMessage),
            (None, 0),
            failed(UnknownTopicOrPartition)
        ]
    );
    let mut stored = cluster.read_all("t");
    stored.sort();
    assert_eq!(stored, b"\n\nab");
}

#[test]
fn acks_0_gets_no_response_and_a_failure_closes_the_connection() {
    let (_cluster, mut connection) = with_topic("");
    connection.send(&wire::encode(9, &produce("t", [batch("quiet")]).with_acks(0)));
    assert_eq!(outcomes(&connection.call(9, &produce("t", [batch("loud")]))), [(None, 1)]);
    connection.send(&wire::encode(9, &produce("missing", [batch("lost")]).with_acks(0)));
    assert_eq!(connection.receive(), None);
}

#[test]
fn pipelined_produces_are_appended_before_the_first_commits_and_answered_in_order() {
    let mut cluster = wire::patient_cluster(2);
    cluster.run("topic create t --replicas 2").ok();
    let [leader, follower] = cluster.partitions("t")[0].replicas[..] else { panic!("two replicas") };
    let (mut connection, mut watcher) = (Connection::to(&cluster, leader), Connection::to(&cluster, leader));
    cluster.freeze(Node::Broker(follower));
    (0..20).for_each(|_| connection.send(&wire::encode(9, &produce("t", [batch("x")]))));
    connection.send(&wire::encode(12, &fetch("t", &[(0, 0)])));
    wait_until("all to be appended", || watcher.stored_bytes() == 20 * batch("x").len());
    cluster.thaw(Node::Broker(follower));
    for offset in 0..20 {
        assert_eq!(
            outcomes(&wire::decode::<ProduceRequest>(9, connection.receive().unwrap())),
            [(None, offset)]
        );
    }
    let fetched = wire::decode::<FetchRequest>(12, connection.receive().unwrap());
    assert_eq!(fetched.responses[0].partitions[0].high_watermark, 20);
}

#[test]
fn a_fetch_has_empty_records_or_a_whole_batch_and_lists_aborts_only_for_read_committed() {
    let (_cluster, mut connection) = with_topic("--partitions 2");
    let sent = batch(&"x".repeat(5000));
    connection.call(9, &produce("t", [sent.clone()]));
    for (isolation, aborted) in [(0, None), (1, Some(vec![]))] {
        let request = fetch("t", &[(1, 0), (0, 0)]).with_max_bytes(10).with_isolation_level(isolation);
        let [empty, full] = &connection.call(12, &request).responses[0].partitions[..] else { panic!("two") };
        assert_eq!(empty.records, Some(Bytes::new()));
        assert_eq!(Batch::split_all(full.records.clone().unwrap()).unwrap()[0].header().len, sent.len());
        assert_eq!(full.aborted_transactions, aborted);
    }
}

#[test]
fn an_incremental_fetch_names_only_what_changed_and_its_session_ends_with_its_connection() {
    let (cluster, mut connection) = with_topic("--partitions 3");
    let named = |response: FetchResponse| -> Vec<i32> {
        assert_eq!(wire::errors(&response), []);
        response.responses.iter().flat_map(|topic| &topic.partitions).map(|one| one.partition_index).collect()
    };
    let opened = connection.call(12, &fetch("t", &[(0, 0), (1, 0), (2, 0)]).with_session_epoch(0));
    let id = opened.session_id;
    let next = |epoch, moved| fetch("t", moved).with_session_id(id).with_session_epoch(epoch);
    assert_eq!(named(opened), [0, 1, 2]);
    assert!(named(connection.call(12, &next(1, &[]))).is_empty());

    connection.call(9, &produce("t", [batch("a"), batch("b")]));
    let forgotten = ForgottenTopic::default().with_topic(wire::text("t")).with_partitions(vec![0]);
    assert_eq!(named(connection.call(12, &next(2, &[]).with_forgotten_topics_data(vec![forgotten]))), [1]);
    connection.call(12, &next(3, &[(1, 1)]));
    assert!(named(connection.call(12, &next(4, &[]))).is_empty());

    let stranger = Connection::to(&cluster, 101).call(12, &next(5, &[]));
    assert_eq!(wire::errors(&stranger), [ResponseError::FetchSessionIdNotFound]);
    assert_eq!(wire::errors(&connection.call(12, &next(4, &[]))), [ResponseError::InvalidFetchSessionEpoch]);
}
