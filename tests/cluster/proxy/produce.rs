//! Producing, and retrying without duplicates.

use std::io::Write;

use bytes::Bytes;
use flate2::write::GzEncoder;
use prost::Message;
use raftline_proto::ErrorCode;
use raftline_rpc::Dialer;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::*;
use crate::security::calls::Peer;

async fn open(stub: &mut RecordsClient<Channel>, topic: &str) -> Bytes {
    stub.open_producer(OpenProducerRequest { topic: topic.into() }).await.unwrap().into_inner().producer
}

/// Ten numbers, of which every other has no key.
fn nth_request(nth: u32, producer: Bytes) -> ProduceRecordsRequest {
    let record =
        |n: u32| NewRecord { key: n.is_multiple_of(2).then(|| n.to_string().into()), ..keyed("", n) };
    ProduceRecordsRequest { producer, ..request("t", (nth * 10..nth * 10 + 10).map(record)) }
}

/// The topic has each number once, where its result says, and each partition has them in order.
async fn assert_stored_once(stub: &mut RecordsClient<Channel>, results: &[RecordResult]) {
    let mut stored = fetch_all(stub, "t").await;
    assert!(stored.is_sorted_by_key(|record| (record.partition, number(record))));
    stored.sort_by_key(number);
    let found: Vec<_> =
        stored.iter().map(|record| (number(record), record.partition, record.offset)).collect();
    let promised: Vec<_> =
        (0..).zip(results).map(|(n, result)| (n, result.partition, result.offset)).collect();
    assert_eq!(found, promised);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeat_at_another_broker_after_a_failover_and_new_partitions_is_stored_once() {
    let mut cluster = Cluster::start(1, 3);
    cluster.run("topic create t --partitions 3 --replicas 3").ok();
    let (mut first, mut second) = (records(&cluster, 101), records(&cluster, 102));
    let request = nth_request(0, open(&mut first, "t").await);
    let lost = store(&mut first, request.clone()).await;

    cluster.run("topic alter t --partitions 7").ok();
    cluster.kill(&[Node::Broker(101)]);
    let mut response = store(&mut second, request.clone()).await;
    assert_eq!(response.results, lost.results);

    let mut results = response.results.clone();
    for nth in 1..20 {
        response = store(&mut second, nth_request(nth, response.producer)).await;
        results.extend(response.results.clone());
    }
    assert!(results.iter().any(|result| result.partition == 6));
    assert_fails(second.produce(request).await, Code::FailedPrecondition, "last five");
    assert_stored_once(&mut second, &results).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn other_records_with_a_used_producer_are_refused() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t").ok();
    let mut stub = records(&cluster, 101);
    let used = open(&mut stub, "t").await;
    let stored = store(&mut stub, nth_request(0, used.clone())).await;
    let fewer = ProduceRecordsRequest { producer: used.clone(), ..request("t", [keyed("", 99)]) };
    for other in [nth_request(1, used), fewer] {
        assert_eq!(stub.produce(other).await.unwrap_err().code(), Code::FailedPrecondition);
    }
    assert_stored_once(&mut stub, &stored.results).await;
}

#[test]
fn a_request_may_be_compressed_with_gzip_and_has_the_same_limit_once_expanded() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t").ok();
    let mut peer = Peer::new(&Dialer::default(), &cluster.address(Node::Broker(101)));
    peer.headers.insert("grpc-encoding", "gzip".parse().unwrap());
    let gzip = |bytes: &[u8]| {
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let send = |message: &[u8]| peer.open_framed("Records/Produce", true, message).next().unwrap();
    send(&gzip(&request("t", [keyed("", "zipped")]).encode_to_vec())).unwrap();
    assert_fails(send(&gzip(&vec![0; 1 << 20]).repeat(65)), Code::ResourceExhausted, "compressed or not");
    assert_fails(send(b"plain"), Code::InvalidArgument, "not valid gzip");
    assert_eq!(cluster.read_all("t"), b"zipped\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_whose_broker_is_killed_resumes_at_another_without_duplicates() {
    const REQUESTS: u32 = 40;
    let mut cluster = Cluster::start(1, 3);
    cluster.run("topic create t --partitions 3 --replicas 3").ok();
    let mut producer = open(&mut records(&cluster, 103), "t").await;
    let (mut answered, mut results) = (0, Vec::new());
    for (broker, until) in [(101, REQUESTS / 2), (102, REQUESTS)] {
        let (to, requests) = mpsc::unbounded_channel();
        to.send(nth_request(answered, producer.clone())).unwrap();
        (answered + 1..answered + 5).for_each(|nth| to.send(nth_request(nth, Bytes::new())).unwrap());
        let opened = records(&cluster, broker).produce_stream(UnboundedReceiverStream::new(requests)).await;
        let mut responses = opened.unwrap().into_inner();
        while answered < until {
            let response = soon(responses.message()).await.unwrap().unwrap();
            producer = response.producer;
            results.extend(response.results);
            if answered + 5 < REQUESTS {
                to.send(nth_request(answered + 5, Bytes::new())).unwrap();
            }
            answered += 1;
        }
        if broker == 101 {
            // The caller never learns of this answer, and the four requests after it are under way.
            soon(responses.message()).await.unwrap().unwrap();
            cluster.kill(&[Node::Broker(101)]);
        }
    }
    assert_stored_once(&mut records(&cluster, 103), &results).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_with_no_producer_keeps_its_order_while_a_leader_freezes() {
    let mut cluster = Cluster::start(1, 3);
    cluster.run("topic create t --partitions 3 --replicas 3").ok();
    let mut stub = records(&cluster, 101);
    let (to, requests) = mpsc::unbounded_channel();
    let mut responses =
        stub.produce_stream(UnboundedReceiverStream::new(requests)).await.unwrap().into_inner();
    let send =
        |range: std::ops::Range<u32>| range.for_each(|nth| to.send(nth_request(nth, Bytes::new())).unwrap());
    send(0..200);
    let mut results = soon(responses.message()).await.unwrap().unwrap().results;
    cluster.freeze(Node::Broker(102));
    send(200..400);
    drop(to);
    while let Some(response) = soon(responses.message()).await.unwrap() {
        results.extend(response.results);
    }
    assert_eq!(results.len(), 4000);
    assert_stored_once(&mut stub, &results).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_record_fails_alone_and_a_bad_request_stores_nothing() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t --partitions 1").ok();
    cluster.run("topic create other").ok();
    let mut stub = records(&cluster, 101);
    let sized = |size| NewRecord { value: Some(vec![b'x'; size].into()), ..Default::default() };
    let mixed =
        [sized(1 << 20), sized((1 << 20) + 1), NewRecord { partition: Some(1), ..sized(1) }, sized(1)];
    let response = stub.produce(request("t", mixed)).await.unwrap().into_inner();
    let outcomes = response
        .results
        .iter()
        .map(|one| one.error.as_ref().map_or(Ok(one.offset), |error| Err(error.code())));
    assert!(outcomes.eq([Ok(0), Err(ErrorCode::RecordTooLarge), Err(ErrorCode::UnknownPartition), Ok(1)]));
    assert_eq!(response.failed, 2);
    assert!(response.results[1].error.as_ref().unwrap().message.contains("max.message.bytes allows 1048576"));

    let with = |producer, records| ProduceRecordsRequest { producer, ..request("t", records) };
    let (ours, theirs) = (open(&mut stub, "t").await, open(&mut stub, "other").await);
    for (request, code, words) in [
        (request("missing", [sized(1)]), Code::NotFound, "\"missing\" does not exist"),
        (request("t", vec![sized(0); 10_001]), Code::ResourceExhausted, "limit is 10000"),
        (with("nonsense".into(), vec![sized(1)]), Code::InvalidArgument, "not one that a broker gave out"),
        (with(theirs, vec![sized(1)]), Code::FailedPrecondition, "another topic"),
        (with(ours, vec![sized(600_000); 6]), Code::ResourceExhausted, "6 batches"),
    ] {
        assert_fails(stub.produce(request).await, code, words);
    }
    assert_eq!(find(&mut stub, "t", position::At::End(true)).await, [2]);

    let many_batches = store(&mut stub, request("t", vec![sized(600_000); 7])).await;
    assert!(many_batches.results.iter().map(|result| result.offset).eq(2..9));
}
