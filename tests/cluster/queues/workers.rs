//! Receiving and acknowledging over gRPC.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use raftline_proto::v1::Outcome::{Accept, Release, Renew};
use raftline_proto::v1::*;
use raftline_testing::Cluster;
use raftline_testing::Node::Broker;
use tonic::Code;

use super::stub::{GROUP, TOPIC, Worker, ack, offsets, produce, records};

fn start(brokers: u32, topic_flags: &str, settings: &str) -> Cluster {
    let cluster = Cluster::start(1, brokers);
    cluster.run(&format!("topic create {TOPIC} {topic_flags}")).ok();
    if !settings.is_empty() {
        cluster.run(&format!("group config {GROUP} set {settings}")).ok();
    }
    cluster
}

#[tokio::test]
async fn a_frozen_worker_holds_up_only_its_own_records_until_their_locks_end() {
    let cluster =
        start(1, "--partitions 1", "share.partition.max.record.locks=100 share.record.lock.duration.ms=1h");
    produce(&cluster, 0..1000);
    let [mut frozen, mut busy] = ["frozen", "busy"].map(|name| Worker::new(&cluster, 101, name));
    let held = frozen.receive_exactly(10).await;
    for first in (10..1000).step_by(90) {
        let deliveries = busy.receive_exactly(90).await;
        assert_eq!(offsets(&deliveries), Vec::from_iter((first..first + 90).map(|offset| (offset, 1))));
        busy.settle(&deliveries, Accept).await;
    }
    let queue = busy.queue_when(|_| true).await;
    assert_eq!((queue.start_offset, queue.waiting, queue.in_flight), (Some(0), Some(0), Some(10)));
    assert_eq!(queue.oldest_unix_ms, Some(held[0].record.as_ref().unwrap().unix_ms));

    let not_held = ErrorCode::RecordNotHeld;
    assert_eq!(busy.try_acknowledge(vec![ack(&held[0], Accept)]).await.unwrap(), [(0, not_held)]);
    cluster.run(&format!("group config {GROUP} set share.record.lock.duration.ms=1s")).ok();
    frozen.settle(&held[..1], Renew).await;
    assert_eq!(offsets(&busy.receive(10).await), [(0, 2)]);
    let late = vec![ack(&held[1], Accept), ack(&held[0], Accept)];
    assert_eq!(frozen.try_acknowledge(late).await.unwrap(), [(1, not_held)]);
}

#[tokio::test]
async fn a_released_record_waits_for_its_delay_while_others_go_on() {
    let cluster = start(1, "--partitions 1", "share.retry.backoff.ms=1h");
    produce(&cluster, 0..3);
    let mut worker = Worker::new(&cluster, 101, "w");
    let (first, released) = (worker.receive_exactly(2).await, Instant::now());
    let acks =
        vec![ack(&first[0], Release), Acknowledgement { delay_ms: Some(700), ..ack(&first[1], Release) }];
    assert_eq!(worker.try_acknowledge(acks).await.unwrap(), []);
    let rest = worker.receive_exactly(2).await;
    assert_eq!(BTreeSet::from_iter(offsets(&rest)), [(1, 2), (2, 1)].into());
    assert!(released.elapsed() >= Duration::from_millis(700));
    worker.settle(&rest, Accept).await;
    let queue = worker.queue_when(|_| true).await;
    assert_eq!((queue.waiting, queue.delayed, queue.in_flight), (Some(1), Some(1), Some(0)));
}

#[tokio::test]
async fn what_was_accepted_stays_accepted_when_every_broker_is_killed_in_turn() {
    let mut cluster = start(3, "--partitions 3", "share.record.lock.duration.ms=1h");
    let mut accepted = BTreeSet::new();
    for (round, victim) in (0..).zip([101, 102, 103]) {
        produce(&cluster, round * 300..(round + 1) * 300);
        let mut worker = Worker::new(&cluster, 101 + (victim - 100) % 3, "w");
        let deliveries = worker.receive_exactly(300).await;
        let (even, odd): (Vec<_>, Vec<_>) =
            deliveries.into_iter().partition(|one| one.record.as_ref().unwrap().offset % 2 == 0);
        worker.settle(&even, Accept).await;
        cluster.kill(&[Broker(victim)]);
        worker.leave().await;
        let again = worker.receive_exactly(odd.len() as u32).await;
        worker.settle(&again, Accept).await;
        for delivery in even.into_iter().chain(again) {
            assert!(accepted.insert(delivery.record.unwrap().value));
        }
        assert_eq!(worker.try_receive(10, 0).await.unwrap(), []);
        cluster.launch(Broker(victim));
        cluster.wait_until_healthy();
    }
    assert_eq!(accepted.len(), 900);
}

#[tokio::test]
async fn the_backlog_includes_partitions_that_no_worker_has_come_to() {
    let cluster = start(3, "--partitions 3", "");
    produce(&cluster, 0..3000);
    let mut worker = Worker::new(&cluster, 101, "w");
    let first = worker.receive(1).await;
    worker.settle(&first, Accept).await;
    assert_eq!(
        cluster.run(&format!("group describe {GROUP} --json")).json::<serde_json::Value>()["lag"],
        2999
    );
}

#[tokio::test]
async fn held_records_that_a_trim_deletes_count_as_in_flight_alone() {
    let cluster = start(1, "--partitions 1", "share.record.lock.duration.ms=1h");
    produce(&cluster, 0..100);
    let mut worker = Worker::new(&cluster, 101, "w");
    let held = worker.receive_exactly(5).await;
    cluster.run(&format!("topic trim {TOPIC} --before 50 --yes")).ok();
    let figures = |queue: QueuePartition| (queue.waiting, queue.in_flight, queue.expired);
    assert_eq!(
        figures(worker.queue_when(|queue| queue.start_offset == Some(50)).await),
        (Some(50), Some(5), 45)
    );
    worker.settle(&held[..3], Accept).await;
    worker.settle(&held[3..], Release).await;
    assert_eq!(figures(worker.queue_when(|_| true).await), (Some(50), Some(0), 47));
}

#[tokio::test]
async fn a_repeated_accept_is_not_answered_while_the_first_cannot_be_stored() {
    let mut cluster = start(2, "--partitions 1 --replicas 1", "share.record.lock.duration.ms=1h");
    produce(&cluster, 0..1);
    let leader = cluster.partitions(TOPIC)[0].leader.unwrap();
    let (mut worker, other) = (Worker::new(&cluster, leader, "w"), Broker(203 - leader));
    let held = worker.receive(1).await;
    cluster.run("topic alter __consumer_offsets --set min.insync.replicas=2").ok();
    cluster.kill(&[other]);
    for _ in 0..2 {
        let accept = worker.try_acknowledge(vec![ack(&held[0], Accept)]);
        assert!(tokio::time::timeout(Duration::from_secs(1), accept).await.is_err());
    }
    cluster.launch(other);
    worker.try_acknowledge(vec![ack(&held[0], Accept)]).await.unwrap();
    worker.queue_when(|queue| queue.start_offset == Some(1) && queue.problem.is_empty()).await;
}

#[tokio::test]
async fn a_reset_reaches_a_leader_that_still_has_the_old_progress() {
    let cluster = start(1, "--partitions 1", "");
    produce(&cluster, 0..5);
    let mut worker = Worker::new(&cluster, 101, "w");
    let deliveries = worker.receive_exactly(5).await;
    worker.settle(&deliveries, Accept).await;
    let offsets_wanted = vec![PartitionOffset { topic: TOPIC.into(), partition: 0, offset: 3 }];
    let reset = ResetQueueRequest { group: GROUP.into(), offsets: offsets_wanted };
    assert_eq!(worker.stub.reset_queue(reset.clone()).await.unwrap_err().code(), Code::FailedPrecondition);
    worker.leave().await;
    worker.stub.reset_queue(reset).await.unwrap();
    assert_eq!(worker.queue_when(|_| true).await.waiting, Some(2));
    assert_eq!(offsets(&worker.receive_exactly(2).await), [(3, 1), (4, 1)]);
}

#[tokio::test]
async fn records_that_do_not_fit_once_decompressed_keep_their_first_delivery() {
    let cluster = start(1, "--partitions 1", "");
    for _ in 0..4 {
        let large = NewRecord { value: Some(vec![b'x'; 900 << 10].into()), ..Default::default() };
        let (topic, compression) = (TOPIC.into(), Compression::Zstd.into());
        let request =
            ProduceRecordsRequest { topic, records: vec![large; 2], compression, ..Default::default() };
        assert_eq!(records(&cluster, 101).produce(request).await.unwrap().into_inner().failed, 0);
    }
    let deliveries = Worker::new(&cluster, 101, "w").receive_exactly(8).await;
    assert_eq!(offsets(&deliveries), Vec::from_iter((0..8).map(|offset| (offset, 1))));
}

#[tokio::test]
async fn a_bad_call_names_its_cause_and_changes_nothing() {
    let cluster = start(1, "--partitions 1", "");
    produce(&cluster, 0..2);
    let mut worker = Worker::new(&cluster, 101, "w");
    let held = worker.receive_exactly(2).await;
    let (good, other) = (ack(&held[0], Accept), ack(&held[1], Accept));
    for (bad, code, words) in [
        (good.clone(), Code::InvalidArgument, "twice"),
        (Acknowledgement { outcome: 99, ..other.clone() }, Code::InvalidArgument, "has no outcome"),
        (Acknowledgement { delay_ms: Some(1), ..other.clone() }, Code::InvalidArgument, "only a release"),
        (Acknowledgement { partition: 7, ..other.clone() }, Code::NotFound, "no partition 7"),
    ] {
        let status = worker.try_acknowledge(vec![good.clone(), bad]).await.unwrap_err();
        assert!(status.code() == code && status.message().contains(words), "{status:?}");
    }
    let status = Worker::new(&cluster, 101, "").try_receive(1, 0).await.unwrap_err();
    assert!(status.message().contains("a worker's id"), "{status:?}");
    assert_eq!(worker.try_receive(10_001, 0).await.unwrap_err().code(), Code::ResourceExhausted);
    worker.settle(&held, Accept).await;

    cluster.run(&format!("consume {TOPIC} --group {GROUP} --until-end")).fails_with(&["is a share group"]);
    worker.leave().await;
    cluster.run(&format!("group delete {GROUP}")).ok();
    cluster.run(&format!("consume {TOPIC} --group {GROUP} --from-beginning --until-end")).ok();
    let status = worker.try_receive(1, 0).await.unwrap_err();
    assert!(status.code() == Code::FailedPrecondition && status.message().contains("is a consumer group"));
}
