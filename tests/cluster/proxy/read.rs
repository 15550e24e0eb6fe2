//! Fetching, looking offsets up, and what compaction leaves to be read.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn records_come_back_exactly_through_a_broker_that_holds_none_of_them() {
    let cluster = Cluster::start(1, 2);
    cluster.run("topic create t --partitions 1 --replicas 1").ok();
    let mut stub = records(&cluster, 101 + 102 - cluster.partitions("t")[0].leader.unwrap());
    let fields = [None, Some(Bytes::new()), Some(Bytes::from_static(b"\0\xff\n"))];
    let headers = fields.clone().map(|value| RecordHeader { name: "caf\u{e9}".into(), value }).to_vec();
    let sent: Vec<_> = (0..9)
        .map(|n| NewRecord {
            key: fields[n / 3].clone(),
            value: fields[n % 3].clone(),
            headers: headers[..n % 4].to_vec(),
            unix_ms: Some(n as i64 * 1000),
            partition: None,
        })
        .collect();
    let from = |offset| FetchRecordsRequest { topic: "t".into(), offset, ..Default::default() };
    let mut waiter = stub.clone();
    let long_poll = FetchRecordsRequest { max_wait_ms: 60_000, ..from(0) };
    let (polled, _) = tokio::join!(waiter.fetch(long_poll), store(&mut stub, request("t", sent.clone())));
    let as_sent = |Record { key, value, headers, unix_ms, .. }| NewRecord {
        key,
        value,
        headers,
        unix_ms: Some(unix_ms),
        partition: None,
    };
    assert_eq!(polled.unwrap().into_inner().records.into_iter().map(as_sent).collect::<Vec<_>>(), sent);

    let part = stub.fetch(FetchRecordsRequest { max_records: 2, ..from(3) }).await.unwrap().into_inner();
    assert!(part.records.iter().map(|record| record.offset).eq([3, 4]));
    assert_eq!((part.next_offset, part.end_offset), (5, Some(9)));
    let none = stub.fetch(from(9)).await.unwrap().into_inner();
    assert_eq!((none.records.len(), none.next_offset), (0, 9));
    assert_eq!(find(&mut stub, "t", position::At::UnixMs(4500)).await, [5]);
    assert_fails(stub.fetch(from(10)).await, Code::OutOfRange, "ends at 9");
    assert_fails(
        stub.fetch(FetchRecordsRequest { partition: 1, ..from(0) }).await,
        Code::NotFound,
        "no partition 1",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn small_batches_that_expand_a_lot_are_fetched_within_a_stubs_default_limit() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t --partitions 1").ok();
    let mut stub = records(&cluster, 101);
    let zeros = NewRecord { value: Some(vec![0; 500_000].into()), ..Default::default() };
    store(
        &mut stub,
        ProduceRecordsRequest { compression: Compression::Zstd.into(), ..request("t", vec![zeros; 20]) },
    )
    .await;
    let greedy = FetchRecordsRequest { topic: "t".into(), max_bytes: u32::MAX, ..Default::default() };
    assert_eq!(stub.fetch(greedy.clone()).await.unwrap().into_inner().next_offset, 6);
    assert_eq!(
        stub.fetch(FetchRecordsRequest { max_bytes: 1, ..greedy }).await.unwrap().into_inner().next_offset,
        1
    );
    assert!(fetch_all(&mut stub, "t").await.iter().map(|record| record.offset).eq(0..20));
}

#[tokio::test(flavor = "multi_thread")]
async fn every_replica_compacts_to_the_last_value_of_each_key_at_its_offset() {
    let cluster = Cluster::plan(1, 3).with_broker_flags("--retention-check 100ms").started();
    let settings = "--set cleanup.policy=compact --set segment.ms=100ms --set delete.retention.ms=100ms \
                    --set min.cleanable.dirty.ratio=0 --set min.insync.replicas=1";
    cluster.run(&format!("topic create t --partitions 1 --replicas 3 {settings}")).ok();
    let mut stub = records(&cluster, 101);
    let mut model = BTreeMap::new();
    for round in 0..10 {
        let record = |key: i32| NewRecord {
            value: (key % 7 != round % 7).then(|| format!("{round:0>99}").into()),
            ..keyed(key, "")
        };
        let request =
            ProduceRecordsRequest { compression: round % 5, ..request("t", (round * 3..50).map(record)) };
        for (record, result) in
            request.records.clone().into_iter().zip(store(&mut stub, request).await.results)
        {
            model.insert(record.key, record.value.map(|value| (result.offset, value)));
        }
    }
    let mut expected: Vec<_> = model.into_iter().filter_map(|(key, last)| Some((last?, key))).collect();
    expected.sort();
    let keyless = stub.produce(request("t", [NewRecord::default()])).await.unwrap().into_inner();
    assert!(keyless.results[0].error.as_ref().unwrap().message.contains("needs a key"));

    // Only a leader can be read, so each replica gets its turn at that. All stay up, since a new leader
    // keeps tombstones while a replica is down.
    for (broker, others) in [(101, "102,103"), (102, "103,101"), (103, "101,102")] {
        cluster.run(&format!("topic alter t --partition 0 --assign {broker},{others}")).ok();
        cluster
            .partition_when("t", "its turn to lead", |now| now.leader == Some(broker) && now.isr.len() == 3);
        let mut stub = records(&cluster, broker);
        soon(async {
            loop {
                // Only closed segments are compacted, and it takes a write to close one.
                store(&mut stub, request("t", [keyed("tick", "")])).await;
                let kept =
                    fetch_all(&mut stub, "t").await.into_iter().filter(|record| record.key() != b"tick");
                if kept.map(|one| ((one.offset, one.value.unwrap_or_default()), one.key)).eq(expected.clone())
                {
                    return;
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        })
        .await;
    }
}
