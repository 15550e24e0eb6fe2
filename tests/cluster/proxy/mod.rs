//! The gRPC API as a generated stub sees it: default limits, and one broker's address at a time.

mod direct;
mod produce;
mod read;
mod search;
mod standard;
mod subscribe;

use std::time::Duration;

use raftline_proto::v1::*;
use raftline_rpc::v1::records_client::RecordsClient;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use raftline_testing::{Cluster, Node};

/// Only a test that is going to fail waits this long.
const DEADLINE: Duration = Duration::from_secs(90);

fn channel(cluster: &Cluster, node: Node) -> Channel {
    Endpoint::from_shared(format!("http://{}", cluster.address(node)))
        .unwrap()
        .timeout(DEADLINE)
        .connect_lazy()
}

fn records(cluster: &Cluster, broker: u32) -> RecordsClient<Channel> {
    RecordsClient::new(channel(cluster, Node::Broker(broker)))
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, future).await.expect("it happens before the deadline")
}

fn keyed(key: impl ToString, value: impl ToString) -> NewRecord {
    NewRecord {
        key: Some(key.to_string().into()),
        value: Some(value.to_string().into()),
        ..Default::default()
    }
}

fn request(topic: &str, records: impl IntoIterator<Item = NewRecord>) -> ProduceRecordsRequest {
    ProduceRecordsRequest {
        topic: topic.into(),
        records: records.into_iter().collect(),
        ..Default::default()
    }
}

async fn store(stub: &mut RecordsClient<Channel>, request: ProduceRecordsRequest) -> ProduceRecordsResponse {
    let response = stub.produce(request).await.unwrap().into_inner();
    assert_eq!(response.results.iter().find_map(|result| result.error.as_ref()), None);
    response
}

fn at(at: position::At) -> Option<Position> {
    Some(Position { at: Some(at) })
}

async fn find(stub: &mut RecordsClient<Channel>, topic: &str, position: position::At) -> Vec<u64> {
    let request = FindOffsetsRequest { topic: topic.into(), position: at(position), ..Default::default() };
    stub.find_offsets(request).await.unwrap().into_inner().offsets.iter().map(|found| found.offset).collect()
}

/// Every record of a topic, one partition after another.
async fn fetch_all(stub: &mut RecordsClient<Channel>, topic: &str) -> Vec<Record> {
    let mut all = Vec::new();
    for (partition, end) in (0..).zip(find(stub, topic, position::At::End(true)).await) {
        let mut request = FetchRecordsRequest { topic: topic.into(), partition, ..Default::default() };
        while request.offset < end {
            let response = stub.fetch(request.clone()).await.unwrap().into_inner();
            request.offset = response.next_offset;
            all.extend(response.records);
        }
    }
    all
}

fn number(record: &Record) -> u32 {
    str::from_utf8(record.value()).unwrap().parse().unwrap()
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, Status>, code: Code, words: &str) {
    let status = outcome.unwrap_err();
    assert!(status.code() == code && status.message().contains(words), "{status:?}");
}
