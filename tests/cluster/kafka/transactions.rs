//! What Kafka's transactional requests are refused with, and what readers are told.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use raftline_proto::batch::{ProducerStamp, set_producer, set_transactional};

use super::samples::Subject;
use raftline_testing::wire::{self, Connection, text};
use raftline_testing::{Cluster, wait_until};

fn produce(subject: &Subject, epoch: i16) -> ProduceRequest {
    produce_at(subject, epoch, 0)
}

fn produce_at(subject: &Subject, epoch: i16, base_sequence: i32) -> ProduceRequest {
    let mut batch = wire::batch("within").to_vec();
    let id = raftline_proto::ProducerId(subject.producer.0.0);
    set_producer(&mut batch, Some(ProducerStamp { id, epoch, base_sequence }));
    set_transactional(&mut batch);
    wire::produce(&subject.topic, [batch.into()]).with_transactional_id(Some(text(&subject.topic)))
}

#[test]
fn a_write_outside_its_transaction_a_fenced_producer_and_a_long_timeout_get_their_codes_and_change_nothing() {
    let cluster = Cluster::start(1, 1);
    let mut connection = Connection::to(&cluster, 101);
    let subject = Subject::create(&mut connection, "t").begin(&mut connection, ApiKey::EndTxn);
    let end = |connection: &mut Connection| {
        connection.call(12, &wire::fetch("t", &[(0, 0)])).responses[0].partitions[0].high_watermark
    };
    assert_eq!(wire::errors(&connection.call(11, &produce(&subject, 0))), [InvalidTxnState]);
    assert_eq!(
        wire::errors(&connection.call(12, &produce(&subject, 0).with_transactional_id(None))),
        [InvalidTxnState]
    );

    let init = InitProducerIdRequest::default().with_transactional_id(Some(text("t")));
    assert_eq!(
        wire::errors(&connection.call(4, &init.clone().with_transaction_timeout_ms(3_600_001))),
        [InvalidTransactionTimeout]
    );
    assert_eq!(connection.call(4, &init.with_transaction_timeout_ms(3_600_000)).producer_epoch, 1);
    assert_eq!(wire::errors(&connection.call(12, &produce(&subject, 0))), [InvalidProducerEpoch]);
    for (key, version, code) in [
        (ApiKey::EndTxn, 1, InvalidProducerEpoch),
        (ApiKey::EndTxn, 5, ProducerFenced),
        (ApiKey::AddPartitionsToTxn, 3, ProducerFenced),
        (ApiKey::TxnOffsetCommit, 5, InvalidProducerEpoch),
    ] {
        assert_eq!(subject.ask(&mut connection, key, version), [code], "{key:?}");
    }
    assert_eq!(end(&mut connection), 1);
}

#[test]
fn a_reader_of_committed_records_is_held_at_an_open_transaction_and_then_told_that_it_was_aborted() {
    let cluster = Cluster::start(1, 1);
    let mut connection = Connection::to(&cluster, 101);
    let subject = Subject::create(&mut connection, "t").begin(&mut connection, ApiKey::EndTxn);
    assert_eq!(wire::errors(&connection.call(12, &produce(&subject, 0))), []);
    assert_eq!(subject.ask(&mut connection, ApiKey::TxnOffsetCommit, 3), []);
    let fetch = |connection: &mut Connection, level| {
        let found = connection
            .call(12, &wire::fetch("t", &[(0, 0)]).with_isolation_level(level))
            .responses
            .remove(0)
            .partitions
            .remove(0);
        (
            found.last_stable_offset,
            found.aborted_transactions.map(|all| Vec::from_iter(all.iter().map(|one| one.first_offset))),
        )
    };
    let offsets = OffsetFetchRequest::default()
        .with_group_id(text(&subject.idle_group))
        .with_topics(None)
        .with_require_stable(true);
    assert_eq!(fetch(&mut connection, 1), (1, Some(vec![])));
    assert_eq!(wire::errors(&connection.call(7, &offsets)), [UnstableOffsetCommit]);

    let abort =
        EndTxnRequest::default().with_transactional_id(text("t")).with_producer_id(subject.producer.0);
    assert_eq!(connection.call(5, &abort).producer_epoch, 1);
    wait_until("the markers", || {
        wire::errors(&connection.call(7, &offsets)).is_empty() && fetch(&mut connection, 1).0 == 3
    });
    assert_eq!([fetch(&mut connection, 1), fetch(&mut connection, 0)], [(3, Some(vec![1])), (3, None)]);
    assert_eq!(connection.call(7, &offsets).topics[0].partitions[0].committed_offset, 1);
}

#[test]
fn a_partition_that_has_forgotten_a_producer_still_wants_a_transactions_first_batch_first() {
    const REMEMBERED_PRODUCERS: i64 = 10_000;
    let cluster = Cluster::start(1, 1);
    let mut connection = Connection::to(&cluster, 101);
    let subject = Subject::create(&mut connection, "t").begin(&mut connection, ApiKey::EndTxn);
    let idempotent = |id, base_sequence| {
        let mut batch = wire::batch("other").to_vec();
        let id = raftline_proto::ProducerId(id);
        set_producer(&mut batch, Some(ProducerStamp { id, epoch: 0, base_sequence }));
        wire::produce("t", [batch.into()])
    };
    (1..=REMEMBERED_PRODUCERS + 1)
        .for_each(|id| connection.send(&wire::encode(12, &idempotent(id, 0).with_acks(0))));
    let tries = [(); 2].map(|()| wire::errors(&connection.call(12, &idempotent(1, 5))));
    assert_eq!(tries, [vec![NotLeaderOrFollower], vec![]]);

    assert_eq!(wire::errors(&connection.call(12, &produce_at(&subject, 0, 1))), [OutOfOrderSequenceNumber]);
    for sequence in [0, 1] {
        assert_eq!(wire::errors(&connection.call(12, &produce_at(&subject, 0, sequence))), []);
    }
}

#[test]
fn a_transactional_commit_names_a_stale_member_epoch_and_a_missing_group_only_from_version_6() {
    let cluster = Cluster::start(1, 1);
    let mut connection = Connection::to(&cluster, 101);
    let subject = Subject::create(&mut connection, "t").begin(&mut connection, ApiKey::EndTxn);
    let late = Subject { generation: subject.generation + 1, ..subject.clone() };
    let stale = Subject { group: late.consumer_group.clone(), member: "first".into(), ..late.clone() };
    let missing = Subject { group: "missing".into(), ..subject };
    for (who, code) in [(late, IllegalGeneration), (stale, StaleMemberEpoch), (missing, GroupIdNotFound)] {
        let codes = [5, 6].map(|version| wire::errors(&connection.call(version, &who.commit_within())));
        assert_eq!(codes, [[IllegalGeneration], [code]]);
    }
}

#[test]
fn a_pattern_lists_the_transactional_ids_that_it_matches_whole_and_a_bad_one_is_refused() {
    let cluster = Cluster::start(1, 1);
    let mut connection = Connection::to(&cluster, 101);
    let all = ["__pay", "pay-1", "repay-1"];
    for name in all {
        let init = InitProducerIdRequest::default().with_transactional_id(Some(text(name)));
        wait_until("the coordinator", || {
            connection.call(3, &FindCoordinatorRequest::default().with_key(text(name)).with_key_type(1));
            connection.call(4, &init.clone().with_transaction_timeout_ms(60_000)).error_code == 0
        });
    }
    let mut list = |pattern: Option<&str>| {
        let request = ListTransactionsRequest::default().with_transactional_id_pattern(pattern.map(text));
        let response = connection.call(2, &request);
        let mut names =
            Vec::from_iter(response.transaction_states.iter().map(|one| one.transactional_id.to_string()));
        names.sort();
        (names.join(" "), wire::errors(&response))
    };
    wait_until("every coordinator to load", || list(None) == (all.join(" "), vec![]));
    for (pattern, expected) in
        [("", "__pay pay-1 repay-1"), (r"pay-\d", "pay-1"), (".*y", "__pay"), ("pay", "")]
    {
        assert_eq!(list(Some(pattern)), (expected.into(), vec![]), "{pattern}");
    }
    for pattern in ["pay[", &"a".repeat(4097)] {
        assert_eq!(list(Some(pattern)), (String::new(), vec![InvalidRegularExpression]));
    }
}
