//! A worker that has nothing but the generated stub.

use std::time::Duration;

use raftline_proto::v1::*;
use raftline_rpc::v1::queues_client::QueuesClient;
use raftline_rpc::v1::records_client::RecordsClient;
use raftline_testing::{Cluster, Node};
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

pub const GROUP: &str = "jobs";
pub const TOPIC: &str = "work";

fn channel(cluster: &Cluster, broker: u32) -> Channel {
    let address = format!("http://{}", cluster.address(Node::Broker(broker)));
    Endpoint::from_shared(address).unwrap().timeout(Duration::from_secs(90)).connect_lazy()
}

pub fn records(cluster: &Cluster, broker: u32) -> RecordsClient<Channel> {
    RecordsClient::new(channel(cluster, broker))
}

pub fn produce(cluster: &Cluster, numbers: std::ops::Range<u32>) {
    cluster.run_with(&format!("produce {TOPIC}"), numbers.map(|n| format!("{n}\n")).collect::<String>()).ok();
}

pub fn offsets(deliveries: &[Delivery]) -> Vec<(u64, u32)> {
    deliveries.iter().map(|one| (one.record.as_ref().unwrap().offset, one.delivery_count)).collect()
}

pub fn ack(delivery: &Delivery, outcome: Outcome) -> Acknowledgement {
    let Record { topic, partition, offset, .. } = delivery.record.clone().unwrap();
    Acknowledgement { topic, partition, offset, outcome: outcome.into(), delay_ms: None }
}

pub struct Worker {
    pub stub: QueuesClient<Channel>,
    name: String,
}

impl Worker {
    pub fn new(cluster: &Cluster, broker: u32, name: &str) -> Worker {
        Worker { stub: QueuesClient::new(channel(cluster, broker)), name: name.into() }
    }

    pub async fn try_receive(&mut self, max_records: u32, max_wait_ms: u32) -> Result<Vec<Delivery>, Status> {
        let (group, worker, topics) = (GROUP.into(), self.name.clone(), vec![TOPIC.into()]);
        let request =
            ReceiveRequest { group, worker, topics, max_records, max_wait_ms, ..Default::default() };
        Ok(self.stub.receive(request).await?.into_inner().deliveries)
    }

    /// Waits for some.
    pub async fn receive(&mut self, max_records: u32) -> Vec<Delivery> {
        let deliveries = self.try_receive(max_records, 60_000).await.unwrap();
        assert!(!deliveries.is_empty(), "no record came");
        deliveries
    }

    pub async fn receive_exactly(&mut self, count: u32) -> Vec<Delivery> {
        let mut all = Vec::new();
        while all.len() < count as usize {
            all.extend(self.receive(count - all.len() as u32).await);
        }
        all
    }

    /// Returns the positions of those that were refused, with their codes.
    pub async fn try_acknowledge(
        &mut self,
        acknowledgements: Vec<Acknowledgement>,
    ) -> Result<Vec<(u32, ErrorCode)>, Status> {
        let request = AcknowledgeRequest { group: GROUP.into(), worker: self.name.clone(), acknowledgements };
        let refused = self.stub.acknowledge(request).await?.into_inner().refused;
        Ok(refused.into_iter().map(|one| (one.index, one.error.unwrap().code())).collect())
    }

    pub async fn settle(&mut self, deliveries: &[Delivery], outcome: Outcome) {
        let acks = deliveries.iter().map(|one| ack(one, outcome)).collect();
        assert_eq!(self.try_acknowledge(acks).await.unwrap(), []);
    }

    pub async fn leave(&mut self) {
        self.stub.leave(LeaveQueueRequest { group: GROUP.into(), worker: self.name.clone() }).await.unwrap();
    }

    pub async fn redrive(&mut self, request: RedriveRequest) -> RedriveResponse {
        self.stub.redrive(RedriveRequest { group: GROUP.into(), ..request }).await.unwrap().into_inner()
    }

    /// The first partition, once it is as wanted.
    pub async fn queue_when(&mut self, holds: impl Fn(&QueuePartition) -> bool) -> QueuePartition {
        let deadline = tokio::time::Instant::now() + Duration::from_secs(60);
        loop {
            let found = self.stub.describe_queue(DescribeQueueRequest { group: GROUP.into() }).await;
            let found = found.map(|found| found.into_inner().partitions.remove(0));
            if found.as_ref().is_ok_and(&holds) {
                return found.unwrap();
            }
            assert!(tokio::time::Instant::now() < deadline, "the queue stays at {found:?}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}
