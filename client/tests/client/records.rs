//! Producing and consuming.

use std::ops::Range;
use std::time::Duration;

use futures::{FutureExt, TryStreamExt};
use raftline_client::{
    Client, Compression, Consumer, ConsumerConfig, ConsumerRecord, ErrorKind, Header, NewTopic, Partitioner,
    Partitions, Position, Producer, ProducerConfig, ProducerRecord, RoundRobinPartitioner, TopicChange,
};
use raftline_proto::{Error, ErrorCode, limits};

use crate::eventually;
use crate::mock::{MAX_BATCH_BYTES, Mock};

/// Three brokers, and topic "t".
async fn cluster(partitions: u32) -> (Mock, Client) {
    let mock = Mock::start(3, 0);
    let client = mock.client().await;
    client.admin().create_topic(NewTopic::new("t").partitions(partitions)).await.unwrap();
    (mock, client)
}

fn record(value: &str) -> ProducerRecord<'_> {
    ProducerRecord::new("t").value(value)
}

async fn send_numbers(producer: &Producer, numbers: Range<u32>) {
    for number in numbers {
        eventually(producer.send(record(&number.to_string()).timestamp(number.into()))).await.unwrap();
    }
}

async fn fill(client: &Client, numbers: Range<u32>) {
    let producer = client.producer(ProducerConfig::new().partitioner(RoundRobinPartitioner));
    send_numbers(&producer, numbers).await;
    eventually(producer.flush()).await.unwrap();
}

fn number(record: &ConsumerRecord) -> u32 {
    str::from_utf8(record.value.as_ref().unwrap()).unwrap().parse().unwrap()
}

async fn consumer(client: &Client, position: Position) -> Consumer {
    let mut consumer = client.consumer(ConsumerConfig::new());
    consumer.assign_topic("t", position).await.unwrap();
    consumer
}

async fn next(consumer: &mut Consumer) -> ConsumerRecord {
    eventually(consumer.recv()).await.unwrap().unwrap()
}

async fn read_to_end(mut consumer: Consumer) -> Vec<ConsumerRecord> {
    consumer.stop_at_end().await.unwrap();
    eventually(consumer.try_collect()).await.unwrap()
}

async fn numbers_from(client: &Client, position: Position) -> Vec<u32> {
    read_to_end(consumer(client, position).await).await.iter().map(number).collect()
}

#[tokio::test]
async fn a_record_comes_back_whole_under_every_codec() {
    let (mock, client) = cluster(1).await;
    let (value, headers) = ("tea ".repeat(500), [Header::new("a", "b"), Header::without_value("c")]);
    let codecs =
        [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
    for (offset, codec) in (0..).zip(codecs) {
        let producer = client.producer(ProducerConfig::new().compression(codec));
        let delivery =
            producer.send(record(&value).key(b"\xff").headers(&headers).timestamp(42)).await.unwrap();
        assert_eq!(eventually(delivery).await.unwrap().offset, offset);
    }
    let records = read_to_end(consumer(&client, Position::Start).await).await;
    assert_eq!(records.len(), codecs.len());
    for record in records {
        assert_eq!((record.key.unwrap(), record.value.unwrap()), (b"\xff"[..].into(), value.clone().into()));
        assert_eq!((&*record.topic, record.timestamp, record.headers), ("t", 42, headers.to_vec()));
    }
    let stored: Vec<_> = mock.state().topics["t"].partitions[0]
        .batches
        .iter()
        .map(|batch| batch.header().compression)
        .collect();
    assert_eq!(stored, raftline_proto::batch::Compression::ALL);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_repeated_or_reordered_when_leaders_freeze_and_die() {
    let (mut mock, client) = cluster(1).await;
    let producer = client.producer(ProducerConfig::new().batch_size(256).buffer_memory(8 << 10));
    let mut consumer = consumer(&client, Position::Start).await;
    let reader = tokio::spawn(async move {
        for expected in 0..15_000 {
            assert_eq!(number(&next(&mut consumer).await), expected);
        }
    });
    send_numbers(&producer, 0..5000).await;
    let frozen = mock.freeze(0).await;
    mock.move_leaders(0, 1);
    send_numbers(&producer, 5000..10_000).await;
    drop(frozen);
    mock.kill(1);
    mock.move_leaders(1, 0);
    send_numbers(&producer, 10_000..15_000).await;
    eventually(producer.flush()).await.unwrap();
    reader.await.unwrap();
    assert_eq!(client.admin().offsets("t", Position::End).await.unwrap(), [producer.acknowledged()]);
}

#[tokio::test]
async fn a_consumer_leaves_a_frozen_leader() {
    let (mock, client) = cluster(1).await;
    fill(&client, 0..3).await;
    let (reader, admin) = (mock.client().await, mock.client().await.admin());
    let mut tail = consumer(&reader, Position::End).await;
    let _frozen = mock.freeze(0).await;
    let failover = async {
        admin.describe_topic("t").await.unwrap();
        mock.move_leaders(0, 2);
        fill(&client, 3..4).await;
    };
    let ((), start, record) = tokio::join!(failover, admin.offsets("t", Position::Start), next(&mut tail));
    assert_eq!((start.unwrap(), number(&record)), (vec![0], 3));
}

#[tokio::test]
async fn a_bad_record_fails_alone() {
    struct Beyond;
    impl Partitioner for Beyond {
        fn partition(&self, _: &ProducerRecord<'_>, partitions: &mut Partitions) -> u32 {
            partitions.count()
        }
    }
    let (_mock, client) = cluster(1).await;
    let producer = client.producer(ProducerConfig::new().partitioner(Beyond).stop_on_failure(true));
    let limit = producer.max_record_bytes("t").await.unwrap();
    assert_eq!(limit, MAX_BATCH_BYTES - limits::BATCH_OVERHEAD_BYTES);
    let largest = "x".repeat(limit);
    for (bad, kind) in [
        (record(&largest).key("k").partition(0), ErrorKind::RecordTooLarge),
        (record("v").partition(1), ErrorKind::UnknownPartition),
        (record("v"), ErrorKind::UnknownPartition),
        (ProducerRecord::new("other"), ErrorKind::UnknownTopic),
    ] {
        assert_eq!(producer.send(bad).await.unwrap_err().kind(), kind);
        producer.send(record(&largest).partition(0)).await.unwrap();
    }
    eventually(producer.flush()).await.unwrap();
    assert_eq!(producer.acknowledged(), 4);
}

#[tokio::test]
async fn a_failed_batch_is_reported_by_flush_and_may_stop_the_producer() {
    for stop in [false, true] {
        let (mock, client) = cluster(1).await;
        mock.state().produce_faults.push_back(Error::new(ErrorCode::InvalidRecord, "it needs a key"));
        let producer = client.producer(ProducerConfig::new().stop_on_failure(stop));
        send_numbers(&producer, 0..1).await;
        let error = eventually(producer.flush()).await.unwrap_err();
        assert_eq!(error.message(), "cannot write to partition 0 of \"t\": it needs a key");
        assert_eq!(producer.send(record("1")).await.err(), stop.then(|| error.clone()));
        assert_eq!(eventually(producer.flush()).await.err(), stop.then_some(error));
        assert_eq!(numbers_from(&client, Position::Start).await, if stop { vec![] } else { vec![1] });
    }
}

#[tokio::test]
async fn a_dropped_producer_still_sends_what_it_holds() {
    let (_mock, client) = cluster(1).await;
    let producer =
        client.producer(ProducerConfig::new().linger(Duration::MAX).delivery_timeout(Duration::MAX));
    let delivery = producer.send(record("0")).await.unwrap();
    drop(producer);
    assert_eq!(eventually(delivery).await.unwrap().offset, 0);
}

#[test]
fn nobody_is_left_waiting_when_the_runtime_shuts_down() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (_mock, mut consumer, _producer, delivery) = runtime().block_on(async {
        let (mock, client) = cluster(1).await;
        let producer = client.producer(ProducerConfig::new().linger(Duration::MAX));
        let delivery = producer.send(record("0")).await.unwrap();
        (mock, consumer(&client, Position::Start).await, producer, delivery)
    });
    assert_eq!(delivery.now_or_never().unwrap().unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(consumer.recv().now_or_never().unwrap().unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn reading_starts_at_the_start_the_end_an_offset_or_a_time() {
    let (mock, client) = cluster(1).await;
    fill(&client, 100..103).await;
    fill(&client, 103..106).await;
    assert!(numbers_from(&client, Position::End).await.is_empty());
    assert_eq!(numbers_from(&client, Position::Offset(4)).await, [104, 105]);
    assert_eq!(numbers_from(&client, Position::Time(105)).await, [105]);
    let mut consumer = client.consumer(ConsumerConfig::new());
    assert_eq!(
        consumer.assign("t", 1, Position::Start).await.unwrap_err().kind(),
        ErrorKind::UnknownPartition
    );
    consumer.assign("t", 0, Position::End).await.unwrap();
    assert_eq!(consumer.position("t", 0), Some(6));
    consumer.seek("t", 0, Position::Start).await.unwrap();
    assert_eq!(number(&next(&mut consumer).await), 100);
    consumer.unassign("t", 0).unwrap();
    assert!(consumer.pause("t", 0).is_err() && consumer.assignment().is_empty());

    let mut state = mock.state().topics.remove("t").unwrap();
    state.partitions[0].batches.retain(|batch| batch.header().base_offset.0 >= 3);
    mock.state().topics.insert("t".into(), state);
    assert_eq!(numbers_from(&client, Position::Offset(1)).await, [103, 104, 105]);
}

#[tokio::test]
async fn a_cancelled_read_takes_nothing() {
    let (_mock, client) = cluster(1).await;
    fill(&client, 0..3000).await;
    let mut consumer = consumer(&client, Position::Start).await;
    let mut received = Vec::new();
    eventually(async {
        while received.len() < 3000 {
            received.extend(
                consumer
                    .recv_many(7)
                    .now_or_never()
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|record| number(&record)),
            );
            assert_eq!(consumer.position("t", 0).unwrap_or(0), received.len() as u64);
            tokio::task::yield_now().await;
        }
    })
    .await;
    assert!(received.into_iter().eq(0..3000));
}

#[tokio::test]
async fn new_partitions_are_noticed_and_read_from_their_start() {
    let (mock, client) = cluster(1).await;
    let mut tail = consumer(&mock.client().await, Position::End).await;
    let producer = client.producer(ProducerConfig::new());
    producer.max_record_bytes("t").await.unwrap();
    mock.client().await.admin().alter_topic("t", TopicChange::new().partitions(2)).await.unwrap();
    producer.send(record("7").partition(1)).await.unwrap();
    let record = next(&mut tail).await;
    assert_eq!((record.partition, number(&record)), (1, 7));
}

#[tokio::test]
async fn a_producer_goes_on_with_a_recreated_topic_and_a_consumer_is_told() {
    let (mock, client) = cluster(1).await;
    let mut old = consumer(&mock.client().await, Position::Offset(1)).await;
    old.pause("t", 0).unwrap();
    let producer = client.producer(ProducerConfig::new());
    eventually(producer.send(record("0")).await.unwrap()).await.unwrap();
    client.admin().delete_topic("t").await.unwrap();
    client.admin().create_topic(NewTopic::new("t")).await.unwrap();
    assert_eq!(eventually(producer.send(record("1")).await.unwrap()).await.unwrap().offset, 0);
    assert_eq!(eventually(old.recv()).await.unwrap_err().kind(), ErrorKind::UnknownTopic);
}

#[tokio::test]
async fn ten_thousand_partitions_are_written_and_read_to_their_end() {
    let (_mock, client) = cluster(10_000).await;
    fill(&client, 0..9000).await;
    let mut numbers = numbers_from(&client, Position::Start).await;
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..9000));
}
