//! Subscriptions, commits, and the administration of groups.

use std::collections::HashSet;

use raftline_proto::v1::subscribe_response::Event;
use raftline_rpc::v1::group_admin_client::GroupAdminClient;
use tokio::task::JoinSet;
use tonic::Streaming;

use super::*;

struct Subscriber {
    id: String,
    stream: Streaming<SubscribeResponse>,
}

impl Subscriber {
    async fn start(cluster: &Cluster, broker: u32, request: SubscribeRequest) -> Self {
        let stream = records(cluster, broker).subscribe(request).await.unwrap().into_inner();
        let mut subscriber = Self { id: String::new(), stream };
        let Event::Subscribed(subscribed) = subscriber.next().await else { panic!("it comes first") };
        Self { id: subscribed.subscription, ..subscriber }
    }

    async fn next(&mut self) -> Event {
        soon(self.stream.message()).await.unwrap().unwrap().event.unwrap()
    }

    /// Reads until it has `count` records, and returns them with all that there is to commit.
    async fn take(&mut self, count: usize) -> RecordList {
        let mut all = RecordList::default();
        while all.records.len() < count {
            if let Event::Records(list) = self.next().await {
                all.records.extend(list.records);
                all.next_offsets.extend(list.next_offsets);
            }
        }
        all
    }

    fn commit(&self, offsets: Vec<PartitionOffset>) -> CommitRequest {
        CommitRequest { subscription: self.id.clone(), offsets }
    }
}

fn in_group(group: &str) -> SubscribeRequest {
    SubscribeRequest { topics: vec!["t".into()], group: group.into(), ..Default::default() }
}

fn offset(partition: u32, offset: u64) -> Vec<PartitionOffset> {
    vec![PartitionOffset { topic: "t".into(), partition, offset }]
}

/// Even numbers go to partition 0, and odd ones to partition 1.
fn numbers(range: std::ops::Range<u32>) -> ProduceRecordsRequest {
    request("t", range.map(|n| NewRecord { partition: Some(n % 2), ..keyed("", n) }))
}

fn admin(cluster: &Cluster, broker: u32) -> GroupAdminClient<Channel> {
    GroupAdminClient::new(channel(cluster, Node::Broker(broker)))
}

async fn describe(admin: &mut GroupAdminClient<Channel>, group: &str) -> GroupDescription {
    admin.describe(DescribeGroupRequest { group: group.into() }).await.unwrap().into_inner()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_moves_after_its_commit_and_its_old_owner_can_commit_no_more() {
    let mut cluster = Cluster::start(1, 3);
    cluster.run("topic create t --partitions 2 --replicas 3").ok();
    // Every commit goes to a broker that runs neither subscription.
    let mut stub = records(&cluster, 103);
    store(&mut stub, numbers(0..10)).await;
    let patient = SubscribeRequest { revoke_timeout_ms: Some(60_000), ..in_group("g") };
    let mut old = Subscriber::start(&cluster, 101, patient.clone()).await;
    assert!(matches!(old.next().await, Event::Assigned(list) if list.partitions.len() == 2));
    let handled = old.take(10).await.next_offsets;

    let mut new = Subscriber::start(&cluster, 102, patient).await;
    let Event::Revoking(moving) = old.next().await else { panic!("it is warned") };
    stub.commit(old.commit(handled)).await.unwrap();
    assert_eq!(old.next().await, Event::Revoked(moving.clone()));
    assert_eq!(new.next().await, Event::Assigned(moving.clone()));

    let moved = moving.partitions[0].partition;
    store(&mut stub, numbers(10..12)).await;
    let (theirs, ours) = (new.take(1).await, old.take(1).await);
    assert_eq!(theirs.records.iter().map(number).collect::<Vec<_>>(), [10 + moved]);
    stub.commit(new.commit(theirs.next_offsets)).await.unwrap();
    assert_fails(stub.commit(old.commit(offset(moved, 5))).await, Code::Aborted, "has lost the partition");
    stub.commit(old.commit(ours.next_offsets.clone())).await.unwrap();

    cluster.kill(&[Node::Broker(101)]);
    assert_fails(stub.commit(old.commit(ours.next_offsets)).await, Code::Aborted, "is down");
    let group = describe(&mut admin(&cluster, 103), "g").await;
    assert!(group.partitions.iter().map(|one| one.committed).eq([Some(6); 2]), "{group:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_that_commit_after_each_message_handle_nothing_twice_when_one_joins() {
    const RECORDS: u32 = 4000;
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t --partitions 2").ok();
    store(&mut records(&cluster, 101), numbers(0..RECORDS)).await;
    let (handled, mut all) = tokio::sync::mpsc::unbounded_channel();
    // What a stub buffers takes it far longer than a partition waits.
    let request = SubscribeRequest { revoke_timeout_ms: Some(5000), ..in_group("g") };
    let mut workers = JoinSet::new();
    let mut start = async |worker: usize| {
        let (mut stub, handled) = (records(&cluster, 101), handled.clone());
        let mut subscriber = Subscriber::start(&cluster, 101, request.clone()).await;
        workers.spawn(async move {
            loop {
                let list = subscriber.take(1).await;
                for record in &list.records {
                    tokio::time::sleep(Duration::from_millis(4)).await;
                    handled.send((worker, number(record))).unwrap();
                }
                stub.commit(subscriber.commit(list.next_offsets)).await.unwrap();
            }
        });
    };
    let (mut seen, mut shares) = (HashSet::new(), [0; 2]);
    start(0).await;
    while seen.len() < RECORDS as usize {
        let (worker, number) = soon(all.recv()).await.unwrap();
        assert!(seen.insert(number), "record {number} was handled twice");
        shares[worker] += 1;
        if seen.len() == 200 {
            start(1).await;
        }
    }
    assert!(shares[1] > 0 && workers.try_join_next().is_none(), "{shares:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_subscriber_holds_the_broker_back_but_not_its_group() {
    const RECORDS: usize = 32;
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t --partitions 2").ok();
    let mut stub = records(&cluster, 101);
    // Compressed, all of them together are well within what a consumer fetches ahead.
    let large = |n| NewRecord {
        partition: Some(n % 2),
        value: Some(vec![0; 1_000_000].into()),
        ..Default::default()
    };
    let request = request("t", (0..RECORDS as u32).map(large));
    store(&mut stub, ProduceRecordsRequest { compression: Compression::Zstd.into(), ..request }).await;

    let hasty = SubscribeRequest { revoke_timeout_ms: Some(1), ..in_group("g") };
    let mut slow = Subscriber::start(&cluster, 101, hasty.clone()).await;
    let first = slow.take(1).await.records.remove(0);
    Subscriber::start(&cluster, 101, in_group("fast")).await.take(RECORDS).await;
    // The broker has had the time to send everything, but has stopped once the buffers on the way were
    // full. The caller's window, the server's queues and the broker's hold about nine records.
    let ahead = slow.commit(offset(first.partition, 14));
    assert_fails(stub.commit(ahead).await, Code::InvalidArgument, "follows no record");

    let mut other = Subscriber::start(&cluster, 101, hasty).await;
    let moved = other.take(RECORDS / 2).await.records;
    assert!(moved.iter().map(|record| record.offset).eq(0..RECORDS as u64 / 2));
    let mut kept = vec![first];
    while kept.last().is_none_or(|last| last.offset + 1 < RECORDS as u64 / 2) {
        kept.extend(slow.take(1).await.records);
    }
    kept.retain(|record| record.partition != moved[0].partition);
    assert!(kept.iter().map(|record| record.offset).eq(0..RECORDS as u64 / 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_vanished_subscriber_leaves_commits_nothing_and_any_broker_administers_its_group() {
    let cluster = Cluster::start(1, 2);
    cluster.run("topic create t --partitions 2").ok();
    let mut stub = records(&cluster, 102);
    store(&mut stub, numbers(0..10)).await;
    let name = "any\ntext \u{1f980}";
    // Its session outlasts the test, so only leaving can end its membership.
    let request = SubscribeRequest { session_timeout_ms: 600_000, client_id: "me".into(), ..in_group(name) };
    let mut subscriber = Subscriber::start(&cluster, 101, request).await;
    subscriber.take(10).await;
    let commit = subscriber.commit(offset(0, 2));
    stub.commit(commit.clone()).await.unwrap();

    let mut admins = [101, 102].map(|broker| admin(&cluster, broker));
    let reset =
        ResetGroupRequest { group: name.into(), to: at(position::At::End(true)), ..Default::default() };
    let delete = DeleteGroupRequest { group: name.into() };
    for admin in &mut admins {
        let listed = admin.list(GroupListRequest::default()).await.unwrap().into_inner().groups;
        assert_eq!(
            listed,
            [ListedGroup {
                r#type: raftline_proto::v1::GroupType::Classic.into(),
                name: name.into(),
                state: GroupState::Stable.into(),
                members: 1,
                lag: None,
            }]
        );
        let listed = admin.list(GroupListRequest { with_lag: true }).await.unwrap().into_inner().groups;
        assert_eq!(listed[0].lag.map(|lag| lag.at_least), Some(3));
        assert_eq!(listed[0].lag, describe(admin, name).await.lag);
        let member = describe(admin, name).await.members.remove(0);
        assert_eq!(member.client_id, "me");
        assert_fails(admin.reset(reset.clone()).await, Code::FailedPrecondition, &member.member_id);
        assert_fails(admin.delete(delete.clone()).await, Code::FailedPrecondition, &member.member_id);
    }

    drop(subscriber);
    soon(async { while !describe(&mut admins[0], name).await.members.is_empty() {} }).await;
    assert_fails(stub.commit(commit).await, Code::Aborted, "has ended");
    let progress = describe(&mut admins[1], name).await.partitions;
    assert!(progress.iter().map(|one| (one.partition, one.committed, one.lag)).eq([(0, Some(2), Some(3))]));
    let changes = admins[1].reset(reset).await.unwrap().into_inner().changes;
    assert!(changes.iter().map(|change| (change.before, change.after)).eq([(Some(2), 5), (None, 5)]));
    admins[0].delete(delete.clone()).await.unwrap();
    assert_fails(admins[1].delete(delete).await, Code::NotFound, "group");
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_group_a_subscription_starts_where_it_is_told_and_follows_its_pattern() {
    let mut cluster = Cluster::start(1, 1);
    cluster.run("topic create t --partitions 2").ok();
    let mut stub = records(&cluster, 101);
    store(&mut stub, numbers(0..10)).await;
    let by_pattern = |pattern: &str| SubscribeRequest { pattern: pattern.into(), ..Default::default() };
    let late = SubscribeRequest {
        position: at(position::At::End(true)),
        resume: offset(1, 4),
        ..by_pattern(r"t\d?")
    };
    let mut subscriber = Subscriber::start(&cluster, 101, late).await;
    for (topic, n) in [("t22", 100), ("t2", 200)] {
        cluster.run(&format!("topic create {topic}")).ok();
        store(&mut stub, request(topic, [keyed("", n)])).await;
    }
    store(&mut stub, numbers(10..11)).await;
    let mut found: Vec<_> = subscriber.take(3).await.records.iter().map(number).collect();
    found.sort();
    assert_eq!(found, [9, 10, 200]);

    for (request, code, words) in [
        (SubscribeRequest::default(), Code::InvalidArgument, "either topics or a pattern"),
        (by_pattern("("), Code::InvalidArgument, "not a regular expression"),
        (SubscribeRequest { topics: vec!["missing".into()], ..in_group("g") }, Code::NotFound, "missing"),
        (
            SubscribeRequest { session_timeout_ms: 1, ..in_group("g") },
            Code::InvalidArgument,
            "session timeout",
        ),
    ] {
        assert_fails(stub.subscribe(request).await, code, words);
    }
    let mut astray = Subscriber::start(
        &cluster,
        101,
        SubscribeRequest { resume: offset(0, 99), position: at(position::At::End(true)), ..in_group("") },
    )
    .await;
    assert_fails(soon(astray.stream.message()).await, Code::OutOfRange, "offset 99");

    cluster.terminate(Node::Broker(101));
    assert_fails(soon(subscriber.stream.message()).await, Code::Unavailable, "is stopping");
}
