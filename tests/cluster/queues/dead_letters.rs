//! Dead letters, sending them back, and a queue's way through a backup.

use std::collections::BTreeMap;

use raftline_proto::v1::Outcome::{Accept, Reject, Release};
use raftline_proto::v1::*;
use raftline_rpc::v1::queues_client::QueuesClient;
use raftline_testing::Node::Broker;
use raftline_testing::{Cluster, wait_until};

use super::stub::{GROUP, TOPIC, Worker, ack, offsets, produce, records};

const CREATE_LETTERS: &str =
    "topic create dlq.jobs --partitions 1 --set errors.deadletterqueue.group.enable=true";

fn prepare(cluster: &Cluster, settings: &str) -> Worker {
    cluster.run(&format!("topic create {TOPIC} --partitions 1")).ok();
    cluster
        .run(&format!("group config {GROUP} set errors.deadletterqueue.topic.name=dlq.jobs {settings}"))
        .ok();
    produce(cluster, 0..4);
    Worker::new(cluster, 101, "w")
}

/// Each one's value, and its headers with Kafka's names.
async fn letters(cluster: &Cluster) -> Vec<(Option<String>, BTreeMap<String, String>)> {
    let text = |bytes: bytes::Bytes| String::from_utf8(bytes.to_vec()).unwrap();
    let request = FetchRecordsRequest { topic: "dlq.jobs".into(), ..Default::default() };
    let found = records(cluster, 101).fetch(request).await.unwrap().into_inner().records.into_iter();
    let header =
        |one: RecordHeader| Some((one.name.strip_prefix("__dlq.errors.")?.to_owned(), text(one.value?)));
    found.map(|one| (one.value.map(text), one.headers.into_iter().filter_map(header).collect())).collect()
}

#[tokio::test]
async fn dead_letters_wait_for_their_topic_across_a_reset_and_a_restart_and_are_sent_back_once() {
    let mut cluster = Cluster::start(1, 1);
    let mut worker = prepare(&cluster, "share.delivery.count.limit=2");
    let first = worker.receive_exactly(4).await;
    let acks = first.iter().zip([Accept, Reject, Release, Accept]).map(|(one, outcome)| ack(one, outcome));
    assert_eq!(worker.try_acknowledge(acks.collect()).await.unwrap(), []);
    let last = worker.receive(4).await;
    assert_eq!(offsets(&last), [(2, 2)]);
    worker.settle(&last, Release).await;
    worker.leave().await;
    cluster.run(&format!("group reset {GROUP} --to end")).ok();
    cluster.kill(&[Broker(101)]);
    cluster.launch(Broker(101));
    let stuck = worker.queue_when(|queue| queue.problem.contains("\"dlq.jobs\" does not exist")).await;
    assert_eq!((stuck.dead, stuck.unwritten_dead_letters, stuck.waiting), (2, 2, Some(0)));

    cluster.run(CREATE_LETTERS).ok();
    worker.queue_when(|queue| queue.unwritten_dead_letters == 0 && queue.problem.is_empty()).await;
    let expected = |offset: &str, count: &str, message: &str| {
        let fields = [("topic", TOPIC), ("partition", "0"), ("offset", offset), ("group", GROUP)];
        let fields = fields.into_iter().chain([("delivery.count", count), ("message", message)]);
        (None, fields.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    };
    let exhausted = expected("2", "2", "Offset delivery count exceeded the threshold.");
    assert_eq!(letters(&cluster).await, [expected("1", "1", "Offset rejected by client."), exhausted]);

    assert_eq!(worker.redrive(RedriveRequest { dry_run: true, ..Default::default() }).await.sent_back, 2);
    assert_eq!(worker.try_receive(4, 0).await.unwrap(), []);
    assert_eq!(worker.redrive(RedriveRequest::default()).await.sent_back, 2);
    let again = worker.receive_exactly(2).await;
    assert_eq!(offsets(&again), [(1, 1), (2, 1)]);
    worker.settle(&again, Accept).await;
    assert_eq!(worker.redrive(RedriveRequest::default()).await.sent_back, 0);
    let queue = worker.queue_when(|_| true).await;
    assert_eq!((queue.dead, queue.waiting, queue.end_offset), (0, Some(0), Some(4)));
}

#[tokio::test]
async fn a_letter_whose_record_is_gone_stops_a_redrive_until_its_copy_is_republished() {
    let cluster = Cluster::start(1, 1);
    cluster.run(CREATE_LETTERS).ok();
    let mut worker = prepare(&cluster, "errors.deadletterqueue.copy.record.enable=true");
    let first = worker.receive_exactly(2).await;
    worker.settle(&first, Reject).await;
    worker.queue_when(|queue| queue.dead == 2 && queue.unwritten_dead_letters == 0).await;
    let values = letters(&cluster).await.into_iter().map(|(value, _)| value.unwrap());
    assert_eq!(Vec::from_iter(values), ["0", "1"]);

    // A topic of the same name has other records at those offsets.
    cluster.run(&format!("topic delete {TOPIC} --purge --yes")).ok();
    cluster.run(&format!("topic create {TOPIC} --partitions 1")).ok();
    produce(&cluster, 10..12);
    let others = worker.receive_exactly(2).await;
    worker.settle(&others, Accept).await;
    let blocked = worker.redrive(RedriveRequest::default()).await;
    assert!(
        blocked.sent_back == 0 && blocked.has_more && blocked.blocked_by.contains("offset 0"),
        "{blocked:?}"
    );
    assert_eq!(worker.redrive(RedriveRequest { republish: true, ..Default::default() }).await.republished, 2);
    let again = worker.receive_exactly(2).await.into_iter().map(|one| one.record.unwrap());
    let again = Vec::from_iter(again.map(|record| (record.value.unwrap(), record.headers.len())));
    assert_eq!(again, [("0".into(), 0), ("1".into(), 0)]);
}

#[tokio::test]
async fn a_record_that_compaction_has_removed_is_not_counted_as_sent_back() {
    let cluster = Cluster::plan(1, 1).with_broker_flags("--retention-check 100ms").started();
    cluster.run(CREATE_LETTERS).ok();
    let compacted = "--set cleanup.policy=compact --set segment.ms=100 --set min.cleanable.dirty.ratio=0";
    cluster.run(&format!("topic create {TOPIC} --partitions 1 {compacted}")).ok();
    let settings =
        "errors.deadletterqueue.topic.name=dlq.jobs errors.deadletterqueue.copy.record.enable=true";
    cluster.run(&format!("group config {GROUP} set {settings}")).ok();
    let write = |line: &str| _ = cluster.run_with(&format!("produce {TOPIC} --key-separator :"), line).ok();
    write("other:kept\nkey:first\n");
    let mut worker = Worker::new(&cluster, 101, "w");
    let first = worker.receive_exactly(2).await;
    worker.settle(&first, Reject).await;
    worker.queue_when(|queue| queue.dead == 2 && queue.unwritten_dead_letters == 0).await;
    wait_until("the record to be compacted away", || {
        write("key:later\n");
        !String::from_utf8(cluster.read_all(TOPIC)).unwrap().contains("first")
    });
    let done = worker.redrive(RedriveRequest { republish: true, ..Default::default() }).await;
    assert_eq!((done.sent_back, done.republished, worker.queue_when(|_| true).await.dead), (1, 1, 0));
}

#[tokio::test]
async fn redrives_at_the_same_time_send_each_letter_back_once() {
    let cluster = Cluster::start(1, 1);
    cluster.run(CREATE_LETTERS).ok();
    let mut worker = prepare(&cluster, "");
    let first = worker.receive_exactly(4).await;
    worker.settle(&first, Reject).await;
    worker.queue_when(|queue| queue.dead == 4 && queue.unwritten_dead_letters == 0).await;
    let redrive = async |mut stub: QueuesClient<_>| match stub
        .redrive(RedriveRequest { group: GROUP.into(), ..Default::default() })
        .await
    {
        Ok(response) => response.into_inner().sent_back,
        Err(status) if status.message().contains("another redrive") => 0,
        Err(status) => panic!("{status:?}"),
    };
    let counts = futures::future::join_all((0..8).map(|_| redrive(worker.stub.clone()))).await;
    assert_eq!(counts.iter().sum::<u64>(), 4);
}

#[tokio::test]
async fn a_restored_cluster_has_a_queues_progress_delays_settings_and_dead_letters() {
    let plan = Cluster::plan(1, 1);
    let (other_plan, old_store) = (plan.plan_another(1, 1), plan.sandbox.path("old"));
    let start = |plan: Cluster, store: &std::path::Path| {
        let flag = format!("--object-store file://{}", store.display());
        plan.with_controller_flags(&flag).with_broker_flags(&flag).started()
    };
    let new_store = plan.sandbox.path("new");
    let old = start(plan, &old_store);
    old.run(CREATE_LETTERS).ok();
    let mut worker = prepare(&old, "share.retry.backoff.ms=1h");
    let first = worker.receive_exactly(4).await;
    let acks = vec![ack(&first[1], Accept), ack(&first[2], Reject), ack(&first[3], Release)];
    assert_eq!(worker.try_acknowledge(acks).await.unwrap(), []);
    worker.queue_when(|queue| queue.dead == 1 && queue.unwritten_dead_letters == 0).await;
    produce(&old, 4..5);
    old.run("cluster backup").ok();

    let new = start(other_plan, &new_store);
    new.run(&format!("cluster restore --from file://{}", old_store.display())).ok();
    let mut worker = Worker::new(&new, 101, "w");
    let unfinished = worker.receive_exactly(2).await;
    assert_eq!(offsets(&unfinished), [(0, 1), (4, 1)]);
    worker.settle(&unfinished, Accept).await;
    let queue = worker.queue_when(|_| true).await;
    assert_eq!((queue.waiting, queue.delayed, queue.dead), (Some(1), Some(1), 1));
    assert_eq!(worker.redrive(RedriveRequest::default()).await.sent_back, 1);
    assert_eq!(offsets(&worker.receive(5).await), [(2, 1)]);
}
