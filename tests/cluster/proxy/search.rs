//! `raftline.v1.Search`, and the commands that use it.

use std::collections::BTreeSet;

use raftline_client::{Client, ProducerRecord, Query, TransactionConfig};
use raftline_rpc::v1::search_client::SearchClient;

use super::*;

fn query() -> SearchRequest {
    SearchRequest { topic: "t".into(), ..Default::default() }
}

/// The values that one call finds, and its last response.
async fn search(
    cluster: &Cluster,
    broker: u32,
    request: SearchRequest,
) -> Result<(Vec<u64>, SearchResponse), Status> {
    let mut responses =
        SearchClient::new(channel(cluster, Node::Broker(broker))).search(request).await?.into_inner();
    let (mut found, mut last) = (Vec::new(), SearchResponse::default());
    while let Some(response) = responses.message().await? {
        found.extend(response.records.iter().map(|record| number(record.value.as_deref())));
        last = response;
    }
    found.sort_unstable();
    Ok((found, last))
}

fn number(value: Option<&[u8]>) -> u64 {
    str::from_utf8(value.unwrap()).unwrap().split(' ').next().unwrap().parse().unwrap()
}

/// Record `n` has the key `k` and `n % 100`, the value `n` and padding, and the time `n`. Codecs take turns.
async fn with_records(brokers: u32, count: u64, padding: usize) -> Cluster {
    let cluster = Cluster::start(1, brokers);
    cluster.run(&format!("topic create t --partitions 6 --replicas {brokers} --set retention.ms=-1")).ok();
    let record = |n: u64| NewRecord {
        unix_ms: Some(n as i64),
        partition: Some(n as u32 % 6),
        headers: vec![RecordHeader {
            name: format!("h{}", n % 2),
            value: Some((n % 500).to_string().into()),
        }],
        ..keyed(format!("k{}", n % 100), format!("{n} {}", ".".repeat(padding)))
    };
    for first in (0..count).step_by(500) {
        let compression = (first / 500 % 5) as i32;
        let records = request("t", (first..count.min(first + 500)).map(record));
        store(&mut super::records(&cluster, 101), ProduceRecordsRequest { compression, ..records }).await;
    }
    cluster
}

#[tokio::test]
async fn a_search_finds_exactly_the_records_that_meet_every_condition() {
    let cluster = with_records(3, 3000, 10).await;
    let header = |name: &str, value: Option<&'static str>| {
        vec![HeaderFilter { name: name.into(), value: value.map(Into::into) }]
    };
    let late = NewRecord { unix_ms: Some(15), partition: Some(0), ..keyed("late", "3000") };
    store(&mut records(&cluster, 101), request("t", [late])).await;
    let time = |unix_ms| at(position::At::UnixMs(unix_ms));
    let offset = |offset| at(position::At::Offset(offset));
    type IsWanted = fn(&u64) -> bool;
    let cases: [(_, IsWanted); 9] = [
        (query(), |_| true),
        (SearchRequest { key: Some("k7".into()), ..query() }, |n| n % 100 == 7),
        (SearchRequest { key: Some("".into()), ..query() }, |_| false),
        (SearchRequest { text: "99 .".into(), partitions: vec![3, 3], ..query() }, |n| n % 300 == 99),
        (SearchRequest { pattern: r"^(K5|12\d{2} )".into(), key: Some("k5".into()), ..query() }, |n| {
            *n == 1205
        }),
        (SearchRequest { headers: header("h1", Some("3")), ..query() }, |n| n % 500 == 3),
        (SearchRequest { headers: header("h1", None), until: offset(2), ..query() }, |n| {
            n % 2 == 1 && *n < 12
        }),
        (SearchRequest { from: offset(499), ..query() }, |n| *n >= 2994),
        (SearchRequest { from: time(10), until: time(20), ..query() }, |n| {
            (10..20).contains(n) || *n == 3000
        }),
    ];
    for (request, is_wanted) in cases {
        let (found, last) = search(&cluster, 102, request.clone()).await.unwrap();
        assert_eq!(found, Vec::from_iter((0..=3000).filter(is_wanted)), "{request:?}");
        let progress = last.progress.unwrap();
        assert!(last.done && progress.searched_offsets == progress.total_offsets);
    }
    for (request, code, cause) in [
        (SearchRequest { pattern: "a(".into(), ..query() }, Code::InvalidArgument, "unclosed group"),
        (
            SearchRequest { from: time(2), until: time(1), ..query() },
            Code::InvalidArgument,
            "ends before it starts",
        ),
        (SearchRequest { resume: "junk".into(), ..query() }, Code::InvalidArgument, "`resume` is not from"),
        (SearchRequest { text: "x".repeat(70_000), ..query() }, Code::InvalidArgument, "65536 bytes"),
        (SearchRequest { partitions: vec![6], ..query() }, Code::NotFound, "no partition 6"),
    ] {
        let status = search(&cluster, 101, request).await.unwrap_err();
        assert!(status.code() == code && status.message().contains(cause), "{status}");
    }

    let read = |flags: &str| cluster.run(&format!("consume t --format %o:%k {flags}")).text();
    assert_eq!(read("--key k7 --partition 1 --max 2"), "1:k7\n51:k7\n");
    assert_eq!(read("--match ^k[12]$ --header h0=402 --last 2"), "400:k2\n483:k2\n");
    assert_eq!(read("--text nowhere"), "");
    assert_eq!(
        ["", "--match ."].map(|flags| read(&format!("--partition 0 --last 2 {flags}"))),
        ["499:k94\n500:late\n"; 2]
    );
    cluster.run("consume t --match a(").fails_with(&["unclosed group"]);
}

#[tokio::test]
async fn a_search_that_is_resumed_at_other_brokers_gives_each_record_once() {
    let cluster = with_records(3, 2000, 2000).await;
    let (mut request, mut all) = (SearchRequest { max_records: 333, ..query() }, Vec::new());
    for broker in (101..104).cycle() {
        let (found, last) = search(&cluster, broker, request.clone()).await.unwrap();
        assert!(found.len() == 333 || last.done);
        all.extend(found);
        request.resume = last.resume;
        if last.done {
            break;
        }
    }
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..2000));

    cluster.run("topic delete t").ok();
    cluster.run("topic create t --partitions 6").ok();
    assert!(
        search(&cluster, 101, request).await.unwrap_err().message().contains("an earlier one with this name")
    );
}

#[tokio::test]
async fn a_search_outlasts_the_death_of_each_broker_in_turn() {
    let mut cluster = with_records(3, 6000, 6000).await;
    let client = Client::connect(cluster.addresses(&[101, 102, 103].map(Node::Broker))).await.unwrap();
    let (mut search, mut found, mut victims) = (client.search(Query::new("t")), BTreeSet::new(), 101..104);
    while let Some(matches) = soon(search.next()).await.unwrap() {
        assert!(matches.records.iter().all(|record| found.insert(number(record.value.as_deref()))));
        if found.len() as u32 > (victims.start - 101) * 1000
            && let Some(victim) = victims.next().map(Node::Broker)
        {
            cluster.kill(&[victim]);
            cluster.launch(victim);
            cluster.wait_until_healthy();
        }
    }
    assert!(victims.is_empty() && found.into_iter().eq(0..6000));
}

#[tokio::test]
async fn a_search_and_the_last_records_leave_out_what_is_aborted_or_open() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t").ok();
    let client = Client::connect(cluster.address(Node::Broker(101))).await.unwrap();
    let mut producer = client.transactional_producer(TransactionConfig::new("id")).await.unwrap();
    for (numbers, commits) in [(0..3, Some(true)), (3..300, Some(false)), (300..301, None)] {
        for n in numbers {
            let delivery =
                producer.send(ProducerRecord::new("t").key("k").value(&n.to_string())).await.unwrap();
            delivery.await.unwrap();
        }
        match commits {
            Some(true) => producer.commit().await.unwrap(),
            Some(false) => producer.abort().await.unwrap(),
            None => {}
        }
    }
    assert_eq!(search(&cluster, 101, query()).await.unwrap().0, [0, 1, 2]);
    let all = search(&cluster, 101, SearchRequest { read_uncommitted: true, ..query() }).await;
    assert_eq!(all.unwrap().0, Vec::from_iter(0..301));
    assert_eq!(cluster.run("consume t --last 2").text(), "1\n2\n");
    let held = cluster.run("consume t --text 300");
    assert!(
        held.text().is_empty() && held.stderr.contains("1 offset from an open transaction on"),
        "{}",
        held.stderr
    );
}

#[tokio::test]
async fn an_offline_partition_is_searched_last_and_what_is_trimmed_meanwhile_is_told() {
    let mut cluster = Cluster::start(1, 2);
    cluster.run("topic create t --partitions 2 --replicas 1").ok();
    let record = |n: u32| NewRecord { partition: Some(n / 10), ..keyed("k", n) };
    store(&mut records(&cluster, 101), request("t", (0..20).map(record))).await;
    let [alive, dead] = [0, 1].map(|index| cluster.partitions("t")[index].leader.unwrap());
    cluster.kill(&[Node::Broker(dead)]);

    let (found, last) = search(&cluster, alive, SearchRequest { max_records: 4, ..query() }).await.unwrap();
    assert_eq!((found, last.progress.unwrap().waiting_partitions), (vec![0, 1, 2, 3], 1));
    cluster.launch(Node::Broker(dead));
    cluster.wait_until_healthy();
    cluster.run("topic trim t --partition 0 --before 7").ok();
    let (found, last) =
        search(&cluster, alive, SearchRequest { resume: last.resume, ..query() }).await.unwrap();
    assert_eq!((found, last.progress.unwrap().deleted_offsets), (Vec::from_iter(7..20), 3));
}
