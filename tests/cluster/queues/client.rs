//! The Rust client's queue consumer and its admin calls on queues, and the `GroupAdmin` service on top of those.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::FutureExt;
use raftline_client::{
    Client, ErrorKind, Group, GroupType, Lag, OffsetReset, Outcome, Position, QueueConfig, QueueConsumer,
    QueueRecord,
};
use raftline_proto::v1;
use raftline_rpc::v1::group_admin_client::GroupAdminClient;
use raftline_testing::controllers::eventually;
use raftline_testing::{Cluster, DEADLINE, Node, numbered_lines};

/// A topic `t` with one partition, and a queue `q` whose locks outlast any test.
async fn start(brokers: u32, records: u32) -> (Cluster, Client) {
    let cluster = Cluster::start(1, brokers);
    cluster.run("topic create t").ok();
    cluster.run("group config q set share.record.lock.duration.ms=1h share.session.timeout.ms=1h").ok();
    cluster.run_with("produce t", numbered_lines(0..records)).ok();
    let client = Client::connect(cluster.address(Node::Broker(101))).await.unwrap();
    (cluster, client)
}

async fn worker(client: &Client) -> QueueConsumer {
    client.queue_consumer(QueueConfig::new("q").topics(["t"])).await.unwrap()
}

async fn take(worker: &mut QueueConsumer, count: usize) -> Vec<QueueRecord> {
    let mut taken = Vec::new();
    while taken.len() < count {
        let more = worker.recv_within(count - taken.len(), DEADLINE).await.unwrap();
        assert!(!more.is_empty(), "only {taken:?} came");
        taken.extend(more);
    }
    taken
}

/// Offsets, with their delivery counts.
fn deliveries(records: &[QueueRecord]) -> Vec<(u64, u32)> {
    records.iter().map(|held| (held.record.offset, held.delivery_count)).collect()
}

async fn queue_when(client: &Client, holds: impl Fn(&Group) -> bool) -> Group {
    eventually(async || client.admin().describe_group("q").await.ok().filter(&holds)).await
}

fn in_flight(group: &Group) -> Option<u64> {
    group.queue_partitions.first()?.in_flight
}

#[tokio::test]
async fn each_outcome_has_its_effect_and_a_refusal_names_its_record() {
    let (_cluster, client) = start(1, 6).await;
    let mut worker = worker(&client).await;
    let held = take(&mut worker, 6).await;
    assert_eq!(deliveries(&held), Vec::from_iter((0..6).map(|offset| (offset, 1))));
    assert_eq!((held[2].record.value.as_deref(), held[2].lock.as_secs()), (Some(&b"line 2"[..]), 3600));
    held[0].accept().await.unwrap();
    held[1].reject().await.unwrap();
    held[2].release_after(Duration::from_secs(3600)).await.unwrap();
    held[3].release().await.unwrap();
    held[4].renew().await.unwrap();

    let group = client.admin().describe_group("q").await.unwrap();
    let one = &group.queue_partitions[0];
    assert_eq!(
        (group.kind, group.lag(), &*group.members[0].id),
        (GroupType::Share, Lag::Exact(4), worker.member_id())
    );
    assert_eq!(
        (one.start, one.waiting, one.delayed, one.in_flight, one.dead),
        (Some(2), Some(2), Some(1), Some(2), 1)
    );
    assert_eq!(one.oldest_unix_ms, Some(held[2].record.timestamp));
    assert_eq!(deliveries(&take(&mut worker, 1).await), [(3, 2)]);
    assert!(worker.recv_within(9, Duration::ZERO).await.unwrap().is_empty());

    let error = held[0].reject().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::RecordNotHeld);
    assert!(error.message().starts_with("cannot reject offset 0 of t/0: "), "{error}");
    assert_eq!(held[5].release_after(Duration::MAX).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    let outcomes = [5, 1, 4].map(|offset| (&held[offset], Outcome::Accept));
    let refused = worker.acknowledger().acknowledge(&outcomes).await.unwrap();
    assert_eq!(Vec::from_iter(refused.iter().map(|refusal| refusal.index)), [1]);
    assert_eq!(client.admin().list_groups_with_lag().await.unwrap()[0].1, Lag::Exact(2));
}

#[tokio::test]
async fn closing_or_dropping_a_worker_releases_its_records_and_leaves() {
    let (_cluster, client) = start(1, 2).await;
    let (mut first, mut second) = (worker(&client).await, worker(&client).await);
    take(&mut first, 2).await[0].accept().await.unwrap();
    first.close().await.unwrap();
    assert_eq!(client.admin().describe_group("q").await.unwrap().members, []);
    let held = take(&mut second, 1).await;
    assert_eq!(held[0].record.offset, 1);
    // It goes with a poll under way.
    assert!(second.recv().now_or_never().is_none());
    drop(second);
    queue_when(&client, |group| group.members.is_empty() && in_flight(group) == Some(0)).await;
    assert_eq!(held[0].accept().await.unwrap_err().kind(), ErrorKind::RecordNotHeld);
}

#[tokio::test]
async fn the_records_of_a_cancelled_receive_go_to_the_next_unless_their_locks_have_ended() {
    let (cluster, client) = start(1, 3).await;
    let mut worker = worker(&client).await;
    let cancel_until_held = async |worker: &mut QueueConsumer, count| {
        assert!(worker.recv_many(9).now_or_never().is_none());
        queue_when(&client, |group| in_flight(group) == Some(count)).await;
    };
    // The queue is open before the receive that is cancelled, whose one poll then finds records.
    take(&mut worker, 1).await[0].accept().await.unwrap();
    cancel_until_held(&mut worker, 2).await;
    for offset in 1..3 {
        let held = take(&mut worker, 1).await;
        assert_eq!(deliveries(&held), [(offset, 1)]);
        held[0].accept().await.unwrap();
    }

    cluster.run("group config q set share.record.lock.duration.ms=2s").ok();
    cluster.run_with("produce t", "late\n").ok();
    cancel_until_held(&mut worker, 1).await;
    queue_when(&client, |group| in_flight(group) == Some(0)).await;
    assert_eq!(deliveries(&take(&mut worker, 1).await), [(3, 2)]);
}

#[tokio::test]
async fn a_worker_goes_on_when_its_broker_is_killed_or_frozen() {
    let (mut cluster, client) = start(3, 20).await;
    let mut accepted = BTreeSet::new();
    for (goal, freezes) in [(10, false), (20, true)] {
        // A new worker starts at the leader.
        let mut worker = worker(&client).await;
        let held = take(&mut worker, 1).await;
        held[0].accept().await.unwrap();
        assert!(accepted.insert(held[0].record.offset));
        cluster.wait_until_healthy();
        let victim = Node::Broker(cluster.partitions("t")[0].leader.unwrap());
        if freezes {
            cluster.freeze(victim)
        } else {
            cluster.kill(&[victim])
        }
        let started = Instant::now();
        while accepted.len() < goal {
            assert!(started.elapsed() < DEADLINE, "only {accepted:?} were accepted");
            let held = take(&mut worker, 1).await;
            held[0].accept().await.unwrap();
            assert!(accepted.insert(held[0].record.offset), "{held:?} came again after it was accepted");
        }
        worker.close().await.unwrap();
        if !freezes {
            cluster.launch(victim);
            cluster.wait_until_healthy();
        }
    }
    queue_when(&client, |group| group.lag() == Lag::Exact(0)).await;
}

#[tokio::test]
async fn a_worker_that_cannot_work_says_why() {
    let (_cluster, client) = start(1, 1).await;
    let start = async |group, topics: &[&str]| {
        client.queue_consumer(QueueConfig::new(group).topics(topics.to_vec())).await
    };
    assert_eq!(start("q", &[]).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(start("", &["t"]).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(start("q", &["t", "none"]).await.unwrap_err().kind(), ErrorKind::UnknownTopic);
    client.admin().reset_group("g", OffsetReset::to(Position::Start).topic("t")).await.unwrap();
    let mut misnamed = start("g", &["t"]).await.unwrap();
    assert_eq!(misnamed.recv_many(0).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    let error = misnamed.recv().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Refused && error.message().contains("consumer group"), "{error:?}");
}

#[tokio::test]
async fn the_group_admin_service_creates_lists_describes_and_deletes_a_queue() {
    let (cluster, client) = start(1, 10).await;
    let address = format!("http://{}", cluster.address(Node::Broker(101)));
    let mut stub =
        GroupAdminClient::new(tonic::transport::Endpoint::from_shared(address).unwrap().connect_lazy());
    let reset = v1::ResetGroupRequest {
        group: "q".into(),
        to: Some(v1::Position { at: Some(v1::position::At::Offset(3)) }),
        topics: vec![v1::GroupPartitions { topic: "t".into(), partitions: Vec::new() }],
        queue: true,
        ..Default::default()
    };
    stub.reset(reset.clone()).await.unwrap();
    let mut worker = worker(&client).await;
    assert_eq!(deliveries(&take(&mut worker, 2).await), [(3, 1), (4, 1)]);
    assert_eq!(stub.reset(reset).await.unwrap_err().code(), tonic::Code::FailedPrecondition);

    let listed = stub.list(v1::GroupListRequest { with_lag: true }).await.unwrap().into_inner().groups;
    assert_eq!((listed[0].r#type(), listed[0].lag.unwrap().exact), (v1::GroupType::Share, Some(7)));
    let described = stub.describe(v1::DescribeGroupRequest { group: "q".into() }).await.unwrap().into_inner();
    let one = &described.queue_partitions[0];
    assert_eq!((one.start_offset, one.waiting, one.in_flight), (Some(3), Some(5), Some(2)));
    assert_eq!((described.members[0].r#type(), described.partitions.len()), (v1::GroupType::Share, 0));

    worker.close().await.unwrap();
    let forget = v1::DeleteOffsetsRequest { group: "q".into(), topic: "t".into(), partitions: Vec::new() };
    assert_eq!(stub.delete_offsets(forget).await.unwrap().into_inner().offsets[0].offset, 3);
    assert_eq!(take(&mut self::worker(&client).await, 1).await[0].record.offset, 0);
    queue_when(&client, |group| group.members.is_empty()).await;
    stub.delete(v1::DeleteGroupRequest { group: "q".into() }).await.unwrap();
    assert_eq!(client.admin().list_groups().await.unwrap(), []);
}
