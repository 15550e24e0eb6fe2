//! The Rust client's group consumer, against a real broker.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use raftline_client::{
    Client, ConsumerConfig, ErrorKind, GroupConfig, GroupConsumer, GroupEvent, NewTopic, Position,
    ProducerConfig, ProducerRecord, RangeAssignor, Rebalance, Reset, RoundRobinAssignor, TopicChange,
    TopicPartition,
};

use raftline_testing::Cluster;

/// Runs `test` with a topic `t`, of which each of two partitions has ten records.
fn with_client(test: impl AsyncFnOnce(Client)) {
    let cluster = Cluster::start(1, 1);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = Client::connect(cluster.addresses(&cluster.brokers)).await.unwrap();
        client.admin().create_topic(NewTopic::new("t").partitions(2)).await.unwrap();
        for partition in 0..2 {
            write(&client, "t", partition, 10).await;
        }
        tokio::time::timeout(Duration::from_secs(90), test(client)).await.expect("the test is stuck");
    });
}

async fn write(client: &Client, topic: &str, partition: u32, records: usize) {
    let producer = client.producer(ProducerConfig::new());
    for _ in 0..records {
        producer.send(ProducerRecord::new(topic).partition(partition).value("v")).await.unwrap();
    }
    producer.flush().await.unwrap();
}

fn config() -> GroupConfig {
    GroupConfig::new("g").topics(["t"]).session_timeout(Duration::from_secs(60))
}

async fn committed(client: &Client) -> u64 {
    client.admin().group_offsets("g").await.unwrap().values().sum()
}

async fn take(consumer: &mut GroupConsumer, records: usize) -> BTreeSet<(String, u64)> {
    let mut taken = BTreeSet::new();
    for _ in 0..records {
        let record = consumer.recv().await.unwrap().unwrap();
        assert!(taken.insert((record.topic_partition().to_string(), record.offset)), "{record:?} came twice");
    }
    taken
}

async fn rebalance(consumer: &mut GroupConsumer) -> Rebalance {
    match consumer.next_event(0).await {
        Ok(Some(GroupEvent::Rebalance(rebalance))) => rebalance,
        other => panic!("{other:?}"),
    }
}

/// The next rebalance of `consumer`, while `other` takes part with no room for records.
async fn rebalance_beside(consumer: &mut GroupConsumer, other: &mut GroupConsumer) -> Rebalance {
    loop {
        tokio::select! {
            rebalance = rebalance(consumer) => return rebalance,
            _ = rebalance(other) => {}
        }
    }
}

#[test]
fn a_record_is_committed_once_the_application_comes_back_or_closes() {
    with_client(async |client| {
        let mut consumer = client.group_consumer(config()).await.unwrap();
        take(&mut consumer, 3).await;
        consumer.leave().await.unwrap();
        assert_eq!(committed(&client).await, 2);
        let mut consumer = client.group_consumer(config()).await.unwrap();
        take(&mut consumer, 3).await;
        consumer.close().await.unwrap();
        assert_eq!(committed(&client).await, 5);
    });
}

#[test]
fn a_manual_commit_takes_only_what_was_received_from_partitions_that_are_held() {
    with_client(async |client| {
        let mut first = client.group_consumer(config().manual_commit()).await.unwrap();
        take(&mut first, 20).await;
        let committer = first.committer();
        let beyond = committer.commit([(TopicPartition::new("t", 0), 11)]).await;
        assert_eq!(beyond.unwrap_err().kind(), ErrorKind::InvalidInput);

        let mut second = client.group_consumer(config().manual_commit()).await.unwrap();
        let Rebalance::Revoked(moving) = rebalance(&mut first).await else { panic!("nothing was revoked") };
        committer.commit([(moving[0].clone(), 6)]).await.unwrap();
        assert_eq!(rebalance_beside(&mut second, &mut first).await, Rebalance::Assigned(moving.clone()));
        assert_eq!(second.recv().await.unwrap().unwrap().offset, 6);
        let late = committer.commit([(moving[0].clone(), 10)]).await;
        assert_eq!(late.unwrap_err().kind(), ErrorKind::CommitRefused);

        second.commit().await.unwrap();
        first.close().await.unwrap();
        assert_eq!(committed(&client).await, 7);
    });
}

#[test]
fn a_commit_that_the_callback_starts_is_stored_before_the_member_leaves() {
    with_client(async |client| {
        let heard = Arc::new(Mutex::new(Vec::new()));
        let log = heard.clone();
        let config = config().manual_commit().on_rebalance(move |change, committer| {
            log.lock().unwrap().push(change.clone());
            if let Rebalance::Revoked(_) = change {
                drop(committer.commit_received());
            }
        });
        let mut consumer = client.group_consumer(config).await.unwrap();
        take(&mut consumer, 4).await;
        consumer.close().await.unwrap();
        let both = vec![TopicPartition::new("t", 0), TopicPartition::new("t", 1)];
        assert_eq!(*heard.lock().unwrap(), [Rebalance::Assigned(both.clone()), Rebalance::Revoked(both)]);
        assert_eq!(committed(&client).await, 4);
    });
}

#[test]
fn a_group_turns_eager_for_a_member_that_has_only_range() {
    with_client(async |client| {
        let mut first = client.group_consumer(config()).await.unwrap();
        take(&mut first, 20).await;
        first.commit().await.unwrap();
        let eager = config().assignors([Arc::new(RangeAssignor) as _, Arc::new(RoundRobinAssignor) as _]);
        let mut second = client.group_consumer(eager).await.unwrap();
        let Rebalance::Assigned(moved) = rebalance(&mut second).await else { panic!("nothing was assigned") };
        assert_eq!(rebalance(&mut first).await, Rebalance::Lost(moved));
        assert_eq!(client.admin().describe_group("g").await.unwrap().assignor.unwrap(), "range");

        second.close().await.unwrap();
        assert!(matches!(rebalance(&mut first).await, Rebalance::Revoked(one) if one.len() == 1));
        assert!(matches!(rebalance(&mut first).await, Rebalance::Assigned(both) if both.len() == 2));

        let stranger = config().assignors([Arc::new(RoundRobinAssignor) as _]);
        let mut stranger = client.group_consumer(stranger).await.unwrap();
        assert_eq!(stranger.recv().await.unwrap_err().kind(), ErrorKind::Refused);
        assert!(stranger.has_failed());
    });
}

#[test]
fn new_partitions_and_matching_topics_are_noticed() {
    with_client(async |client| {
        let mut consumer = client.group_consumer(GroupConfig::new("g").pattern("t[0-9]*")).await.unwrap();
        take(&mut consumer, 20).await;
        client.admin().alter_topic("t", TopicChange::new().partitions(3)).await.unwrap();
        write(&client, "t", 2, 1).await;
        assert_eq!(take(&mut consumer, 1).await, [("t/2".into(), 0)].into());
        for topic in ["not-t1", "t1"] {
            client.admin().create_topic(NewTopic::new(topic)).await.unwrap();
            write(&client, topic, 0, 1).await;
        }
        assert_eq!(take(&mut consumer, 1).await, [("t1/0".into(), 0)].into());
        assert_eq!(Vec::from_iter(consumer.assignment().into_keys()), ["t", "t1"]);
        let broken = client.group_consumer(GroupConfig::new("g").pattern("a)(b")).await;
        assert_eq!(broken.unwrap_err().kind(), ErrorKind::InvalidInput);
    });
}

#[test]
fn a_topic_that_is_created_again_is_read_from_its_own_start() {
    with_client(async |client| {
        let mut consumer = client.group_consumer(config()).await.unwrap();
        take(&mut consumer, 20).await;
        consumer.commit().await.unwrap();
        client.admin().delete_topic("t").await.unwrap();
        client.admin().create_topic(NewTopic::new("t").partitions(2)).await.unwrap();
        write(&client, "t", 0, 15).await;
        let record = loop {
            match consumer.recv().await {
                Ok(record) => break record.unwrap(),
                Err(error) => assert_eq!(error.kind(), ErrorKind::UnknownTopic),
            }
        };
        assert_eq!(record.offset, 0);
    });
}

#[test]
fn with_no_commit_and_no_reset_a_partition_waits_for_a_seek() {
    with_client(async |client| {
        let config = config().consumer(ConsumerConfig::new().reset(Reset::Fail));
        let mut consumer = client.group_consumer(config).await.unwrap();
        for _ in 0..2 {
            assert_eq!(consumer.recv().await.unwrap_err().kind(), ErrorKind::OffsetOutOfRange);
        }
        consumer.seek("t", 0, Position::Start).await.unwrap();
        consumer.pause("t", 0).unwrap();
        consumer.seek("t", 1, Position::Offset(9)).await.unwrap();
        assert_eq!(take(&mut consumer, 1).await, [("t/1".into(), 9)].into());
        consumer.resume("t", 0).unwrap();
        assert_eq!(take(&mut consumer, 1).await, [("t/0".into(), 0)].into());
        consumer.close().await.unwrap();
        assert_eq!(committed(&client).await, 11);
    });
}
