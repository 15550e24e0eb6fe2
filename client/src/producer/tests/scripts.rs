//! One rule or race each.

use std::sync::Arc;

use ErrorCode::{InvalidRecord, NotLeader, OutOfOrderSequence};
use raftline_proto::TopicId;
use raftline_proto::batch::Compression;

use super::*;
use crate::routes::Route;
use crate::{Acks, ErrorKind, Header};

/// Two of these do not fit in one batch.
static LARGE: [u8; 1000] = [0; 1000];

fn eager() -> ProducerConfig {
    ProducerConfig::new().linger(Duration::ZERO)
}

fn small() -> ProducerRecord<'static> {
    ProducerRecord::new("t").value("v")
}

fn large() -> ProducerRecord<'static> {
    ProducerRecord::new("t").value(&LARGE)
}

/// Each batch's epoch and sequence.
fn stamps(sent: &[Transmit]) -> Vec<(i16, i32)> {
    sent.iter().map(|batch| (batch.stamp.epoch, batch.stamp.base_sequence)).collect()
}

/// One acknowledged record, and then `count` batches of one record each.
fn pipeline(config: ProducerConfig, count: usize) -> (Rig, Vec<Delivery>, Vec<Transmit>) {
    let mut rig = Rig::new(config, &["a"]);
    rig.append(small()).unwrap();
    let first = rig.sent()[0].tag;
    rig.answer(first, Ok(0));
    let deliveries = (0..count).map(|_| rig.append(large()).unwrap()).collect();
    let sent = rig.sent();
    (rig, deliveries, sent)
}

#[test]
fn a_small_batch_lingers_until_its_time_its_size_or_a_flush() {
    let config = ProducerConfig::new().linger(Duration::from_millis(50)).batch_size(500);
    let mut rig = Rig::new(config, &["a"; 3]);
    for partition in 0..2 {
        rig.append(small().partition(partition)).unwrap();
    }
    assert_eq!(rig.poll().wake_at, Some(Duration::from_millis(50)));
    let partitions = |rig: &mut Rig| rig.sent().iter().map(|batch| batch.partition.index).collect::<Vec<_>>();
    rig.append(large().partition(1)).unwrap();
    assert_eq!(partitions(&mut rig), [1]);
    rig.wait(49);
    rig.append(small().partition(2)).unwrap();
    assert!(rig.sent().is_empty());
    rig.wait(1);
    assert_eq!(partitions(&mut rig), [0]);
    assert_eq!(rig.sender.start_flush(rig.now.uptime).deliveries.len(), 3);
    assert_eq!(partitions(&mut rig), [2]);
}

#[test]
fn a_batch_grows_to_the_topics_limit_while_the_pipeline_is_busy() {
    let mut rig = Rig::new(eager().batch_size(100), &["a"]);
    rig.append(small()).unwrap();
    let first = rig.sent()[0].tag;
    for _ in 0..300 {
        rig.append(small()).unwrap();
        assert!(rig.sent().is_empty());
    }
    rig.answer(first, Ok(0));
    assert!((2040..=2048).contains(&rig.sent()[0].size));
}

#[test]
fn the_window_of_five_counts_from_the_oldest_unacknowledged_batch() {
    let (mut rig, mut deliveries, sent) = pipeline(eager(), 8);
    assert_eq!(sent.len(), 5);
    for (offset, batch) in (2..).zip(&sent[1..]) {
        rig.answer(batch.tag, Ok(offset));
    }
    assert!(rig.sent().is_empty());
    assert_eq!(outcome(&mut deliveries[1]), None);
    rig.answer(sent[0].tag, Ok(1));
    assert_eq!(stamps(&rig.sent()), [(0, 6), (0, 7), (0, 8)]);
    assert_eq!(outcome(&mut deliveries[4]), Some(Ok(5)));
}

#[test]
fn out_of_order_behind_a_retriable_failure_is_retried_with_the_same_bytes() {
    let (mut rig, _, sent) = pipeline(eager(), 3);
    let bytes = |batch: &Transmit| batch.payload.encode(batch.stamp, Compression::Zstd, false);
    let original = bytes(&sent[0]);
    rig.answer(sent[1].tag, Err(OutOfOrderSequence));
    rig.answer(sent[0].tag, Err(NotLeader));
    rig.wait(20);
    assert!(rig.sent().is_empty(), "one is still unanswered");
    rig.answer(sent[2].tag, Err(OutOfOrderSequence));
    let again = rig.sent();
    assert_eq!((stamps(&again), bytes(&again[0])), (vec![(0, 1)], original));
    rig.answer(again[0].tag, Ok(1));
    assert_eq!(stamps(&rig.sent()), [(0, 2), (0, 3)]);
}

#[test]
fn batches_behind_a_refused_one_go_on_in_a_new_epoch() {
    let (mut rig, mut deliveries, sent) = pipeline(eager(), 2);
    rig.answer(sent[0].tag, Err(InvalidRecord));
    rig.answer(sent[1].tag, Err(OutOfOrderSequence));
    let probe = rig.sent();
    assert_eq!(stamps(&probe), [(0, 2)]);
    assert_eq!(outcome(&mut deliveries[0]).unwrap().unwrap_err().kind(), ErrorKind::InvalidInput);
    rig.answer(probe[0].tag, Err(OutOfOrderSequence));
    rig.wait(10);
    assert_eq!(stamps(&rig.sent()), [(1, 0)]);
}

#[test]
fn a_batch_that_may_be_stored_gets_a_second_stamp_only_with_weak_acks() {
    for (acks, resent) in [(Acks::All, vec![]), (Acks::Leader, vec![(1, 0)])] {
        let (mut rig, mut deliveries, _) = pipeline(eager().acks(acks), 1);
        rig.reroute(&["b"]);
        let tag = rig.sent()[0].tag;
        rig.answer(tag, Err(OutOfOrderSequence));
        rig.wait(10);
        assert_eq!(stamps(&rig.sent()), resent);
        assert_eq!(outcome(&mut deliveries[0]).is_some_and(|outcome| outcome.is_err()), acks == Acks::All);
    }
}

#[test]
fn a_timeout_names_its_cause_and_is_reported_by_one_flush() {
    let (mut rig, mut deliveries, sent) = pipeline(eager().delivery_timeout(Duration::from_secs(1)), 1);
    rig.answer(sent[0].tag, Err(ErrorCode::DiskFull));
    rig.wait(1000);
    rig.poll();
    let error = outcome(&mut deliveries[0]).unwrap().unwrap_err();
    assert_eq!(
        error.message(),
        "cannot write to partition 0 of \"t\": not acknowledged within 1s: ERROR_CODE_DISK_FULL"
    );
    for expected in [Err(error), Ok(())] {
        let flush = rig.sender.start_flush(rig.now.uptime);
        assert_eq!(rig.sender.finish_flush(flush.reported), expected);
    }
    rig.append(small()).unwrap();
    assert_eq!(stamps(&rig.sent()), [(1, 0)]);
}

#[test]
fn a_new_producer_id_is_taken_when_the_epochs_run_out() {
    let mut rig = Rig::new(eager(), &["a"]);
    for epoch in 0..=i16::MAX {
        rig.append(small()).unwrap();
        let sent = rig.sent();
        assert_eq!(stamps(&sent), [(epoch, 0)]);
        rig.answer(sent[0].tag, Err(InvalidRecord));
    }
    rig.append(small()).unwrap();
    rig.wait(20);
    assert!(rig.poll().lookup.unwrap().producer_id);
    rig.sender.on_lookup(Some(ProducerId(8)), rig.now.uptime);
    let stamp = rig.sent()[0].stamp;
    assert_eq!((stamp.id, stamp.epoch), (ProducerId(8), 0));
}

#[test]
fn a_silent_leader_is_left_as_soon_as_the_routes_change() {
    let (mut rig, mut deliveries, sent) = pipeline(eager(), 2);
    assert_eq!(rig.poll().wake_at, Some(Duration::from_millis(250)));
    rig.wait(250);
    assert_eq!(rig.poll().lookup.unwrap().topics, ["t"]);
    rig.reroute(&["b"]);
    assert_eq!(stamps(&rig.poll().send["b"]), [(0, 1)]);
    rig.answer(sent[0].tag, Ok(99));
    assert_eq!(outcome(&mut deliveries[0]), None, "the deposed leader's answer is dropped");
}

#[test]
fn a_lost_stream_is_retried_within_tens_of_milliseconds() {
    let (mut rig, ..) = pipeline(eager(), 1);
    rig.wait(100);
    rig.sender.on_stream_lost(&"a".into(), "connection reset", rig.now.uptime);
    let effects = rig.poll();
    assert!(effects.lookup.is_some());
    assert_eq!(effects.wake_at, Some(Duration::from_millis(110)));
}

#[test]
fn records_for_a_deleted_topic_fail_and_never_reach_its_successor() {
    let (mut rig, mut deliveries, _) = pipeline(eager(), 7);
    let successor = Arc::new(Route { id: TopicId::from_u128(2), ..Route::clone(&route(&["a"])) });
    rig.sender.on_routes(|_| Some(successor.clone()), rig.now.uptime);
    assert!(rig.sent().is_empty() && rig.sender.is_empty());
    assert_eq!(outcome(&mut deliveries[6]).unwrap().unwrap_err().kind(), ErrorKind::UnknownTopic);
    assert!(matches!(rig.append(small()), Err(Refusal::NoRoute)));
}

#[test]
fn a_restored_topic_is_never_sent_a_stamp_that_was_used_before() {
    for (unanswered, next) in [(0, (0, 1)), (2, (1, 0))] {
        let (mut rig, ..) = pipeline(eager(), unanswered);
        rig.sender.on_routes(|_| None, rig.now.uptime);
        rig.sender.add_topic(route(&["a"]), 0);
        rig.append(small()).unwrap();
        assert_eq!(stamps(&rig.sent()), [next]);
    }
}

#[test]
fn a_full_buffer_refuses_records_and_stops_lingering() {
    let mut rig = Rig::new(ProducerConfig::new().buffer_memory(500).linger(Duration::from_secs(9)), &["a"]);
    rig.append(large()).unwrap();
    assert!(rig.sent().is_empty());
    assert!(matches!(rig.append(small()), Err(Refusal::BufferFull)));
    let tag = rig.sent()[0].tag;
    rig.answer(tag, Ok(0));
    rig.poll();
    assert!(rig.append(small()).is_ok());
}

#[test]
fn the_record_limit_counts_key_value_and_headers() {
    let mut rig = Rig::new(eager(), &["a"]);
    let mut refusal = |headers: &[Header]| match rig.append(large().key(&[0; 20]).headers(headers)) {
        Err(Refusal::DoesNotFit(error)) => Some(error.message().to_owned()),
        _ => None,
    };
    assert_eq!(refusal(&[Header::new("ab", "cd")]), None);
    assert_eq!(
        refusal(&[Header::new("ab", "cde")]).unwrap(),
        "the record has 1025 bytes, and the limit of topic \"t\" is 1024"
    );
    assert!(refusal(&vec![Header::without_value(""); 600]).unwrap().ends_with("is 2048"));
}

#[test]
fn ten_thousand_partitions_leave_no_timer_once_idle() {
    let mut rig = Rig::new(eager(), &["a"; 10_000]);
    for partition in 0..10_000 {
        rig.append(small().partition(partition)).unwrap();
    }
    for batch in rig.sent() {
        rig.answer(batch.tag, Ok(0));
    }
    assert_eq!(rig.poll().wake_at, Some(Duration::from_secs(5)), "only the routine refresh");
    assert_eq!(rig.sender.acknowledged(), 10_000);
}
