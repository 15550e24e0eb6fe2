//! What a mock node answers.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use raftline_proto::batch::{Batch, ValidBatch};
use raftline_proto::limits::MAX_BATCHES_IN_FLIGHT;
use raftline_proto::v1::offset_query::Position;
use raftline_proto::{Error, ErrorCode, LeaderEpoch, Offset, TopicId, v1};
use raftline_rpc::v1::{cluster_server, direct_server, topics_server};
use tonic::{Request, Response, Status, Streaming};

use super::{MAX_BATCH_BYTES, Partition, Shared, State, Topic};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
pub(super) struct Service {
    pub node: usize,
    pub shared: Arc<Shared>,
}

impl Partition {
    fn start(&self) -> u64 {
        self.batches.first().map_or(0, |first| first.header().base_offset.0)
    }

    fn end(&self) -> u64 {
        self.batches.last().map_or(0, |last| last.header().end_offset().0)
    }

    fn append(&mut self, bytes: &[u8]) -> Result<u64, Error> {
        let batch = ValidBatch::new(bytes, MAX_BATCH_BYTES)?;
        let stamp = batch.header().producer.unwrap();
        let same_epoch = |stored: &&Batch| {
            stored.header().producer.is_some_and(|old| (old.id, old.epoch) == (stamp.id, stamp.epoch))
        };
        let mut recent =
            self.batches.iter().rev().filter(same_epoch).take(MAX_BATCHES_IN_FLIGHT).map(Batch::header);
        let expected =
            recent.clone().next().map_or(0, |last| last.producer.unwrap().next_sequence(last.span()));
        if let Some(original) = recent.find(|stored| stored.producer == Some(stamp)) {
            return Ok(original.base_offset.0);
        } else if stamp.base_sequence != expected {
            return Err(Error::new(ErrorCode::OutOfOrderSequence, "out of order"));
        }
        let offset = self.end();
        self.batches.push(batch.stamp(Offset(offset), LeaderEpoch(0)));
        Ok(offset)
    }

    fn read(&self, offset: u64) -> Result<Vec<bytes::Bytes>, Error> {
        if !(self.start()..=self.end()).contains(&offset) {
            return Err(Error::new(ErrorCode::OffsetOutOfRange, "out of range"));
        }
        let first = self.batches.partition_point(|batch| batch.header().end_offset().0 <= offset);
        Ok(self.batches[first..].iter().take(4).map(|batch| batch.bytes().clone()).collect())
    }

    fn find(&self, position: Position) -> u64 {
        let mut records = self.batches.iter().flat_map(|batch| batch.records().unwrap().flatten());
        match position {
            Position::Start(_) => self.start(),
            Position::End(_) => self.end(),
            Position::UnixMs(time) => {
                records.find(|record| record.timestamp >= time).map_or(self.end(), |record| record.offset.0)
            }
        }
    }
}

impl State {
    fn led_by(&mut self, node: usize, topic: &[u8], partition: u32) -> Result<&mut Partition, Error> {
        let topic = self.topics.values_mut().find(|known| known.id.0 == topic);
        let partition = topic.and_then(|topic| topic.partitions.get_mut(partition as usize));
        partition
            .filter(|partition| partition.leader == node)
            .ok_or(Error::new(ErrorCode::NotLeader, "not the leader"))
    }

    fn grow(&mut self, name: &str, count: u32) -> Option<v1::TopicSummary> {
        let Topic { id, partitions } = self.topics.get_mut(name)?;
        let new = (partitions.len()..count as usize)
            .map(|index| Partition { leader: index % self.brokers, batches: vec![] });
        partitions.extend(new);
        Some(v1::TopicSummary {
            name: name.into(),
            id: id.to_bytes(),
            partitions: partitions.len() as u32,
            ..Default::default()
        })
    }

    fn reply<T>(&mut self, answer: T) -> Reply<T> {
        self.admin_faults.pop_front().map_or(Ok(Response::new(answer)), |error| Err(error.into()))
    }
}

fn split<T: Default>(outcome: Result<T, Error>) -> (T, Option<v1::Error>) {
    outcome.map_or_else(|error| (T::default(), Some(error.into())), |value| (value, None))
}

#[tonic::async_trait]
impl direct_server::Direct for Service {
    type ProduceStream = Replies<v1::ProduceResponse>;

    async fn get_routes(&self, request: Request<v1::GetRoutesRequest>) -> Reply<v1::GetRoutesResponse> {
        let mut state = self.shared.state.lock();
        state.counter += 1;
        let routes = |name: String| {
            let topic = state.topics.get(&name)?;
            let leaders = topic.partitions.iter().map(|partition| partition.leader as i32).collect();
            Some(v1::TopicRoutes {
                name,
                id: topic.id.to_bytes(),
                leaders,
                max_batch_bytes: MAX_BATCH_BYTES as u32,
                ..Default::default()
            })
        };
        let brokers = (0..).zip(state.addresses[..state.brokers].to_vec());
        Ok(Response::new(v1::GetRoutesResponse {
            denied: Default::default(),
            cluster_id: state.cluster.to_bytes(),
            metadata_offset: state.counter,
            brokers: brokers.map(|(id, address)| v1::BrokerAddress { id, address }).collect(),
            topics: request.into_inner().topics.into_iter().filter_map(routes).collect(),
        }))
    }

    async fn init_producer(&self, _: Request<v1::InitProducerRequest>) -> Reply<v1::InitProducerResponse> {
        let mut state = self.shared.state.lock();
        state.counter += 1;
        Ok(Response::new(v1::InitProducerResponse { producer_id: state.counter as i64 }))
    }

    async fn produce(&self, requests: Request<Streaming<v1::ProduceRequest>>) -> Reply<Self::ProduceStream> {
        let Self { node, shared } = self.clone();
        let responses = requests.into_inner().map(move |request| {
            let mut state = shared.state.lock();
            let results = request?.batches.into_iter().map(|batch| {
                let (base_offset, error) = split(match state.produce_faults.pop_front() {
                    Some(error) => Err(error),
                    None => state
                        .led_by(node, &batch.topic_id, batch.partition)
                        .and_then(|log| log.append(&batch.batch)),
                });
                v1::ProduceResult { tag: batch.tag, base_offset, error }
            });
            let results = results.collect();
            shared.appended.notify_waiters();
            Ok(v1::ProduceResponse { results })
        });
        Ok(Response::new(responses.boxed()))
    }

    async fn fetch(&self, request: Request<v1::FetchRequest>) -> Reply<v1::FetchResponse> {
        loop {
            let appended = self.shared.appended.notified();
            let read = |v1::FetchPartition { topic_id, partition, offset }| {
                let outcome = self
                    .shared
                    .state
                    .lock()
                    .led_by(self.node, &topic_id, partition)
                    .and_then(|log| log.read(offset));
                let (batches, error) = split(outcome);
                let has_news = !batches.is_empty() || error.is_some();
                has_news.then(|| v1::FetchedPartition {
                    topic_id,
                    partition,
                    batches,
                    error,
                    ..Default::default()
                })
            };
            let partitions: Vec<_> = request.get_ref().partitions.iter().cloned().filter_map(read).collect();
            if !partitions.is_empty() {
                return Ok(Response::new(v1::FetchResponse { partitions }));
            }
            appended.await;
        }
    }

    async fn list_offsets(&self, request: Request<v1::ListOffsetsRequest>) -> Reply<v1::ListOffsetsResponse> {
        let mut state = self.shared.state.lock();
        let results = request.into_inner().queries.into_iter().map(|query| {
            let log = state.led_by(self.node, &query.topic_id, query.partition);
            let (offset, error) = split(log.map(|log| log.find(query.position.unwrap())));
            v1::OffsetResult { offset, error }
        });
        Ok(Response::new(v1::ListOffsetsResponse { results: results.collect() }))
    }
}

#[tonic::async_trait]
impl topics_server::Topics for Service {
    async fn create_topic(&self, request: Request<v1::CreateTopicRequest>) -> Reply<v1::CreateTopicResponse> {
        let (request, mut state) = (request.into_inner(), self.shared.state.lock());
        let id = TopicId::from_bytes(&request.topic_id)?;
        if state.topics.entry(request.name.clone()).or_insert(Topic { id, partitions: vec![] }).id != id {
            return Err(Error::new(ErrorCode::TopicExists, "it exists")
                .with_help("pick another name")
                .into());
        }
        let topic = state.grow(&request.name, request.partitions.unwrap_or(1));
        state.reply(v1::CreateTopicResponse { topic })
    }

    async fn alter_topic(&self, request: Request<v1::AlterTopicRequest>) -> Reply<v1::AlterTopicResponse> {
        let mut state = self.shared.state.lock();
        let topic = state.grow(&request.get_ref().name, request.get_ref().partitions());
        state.reply(v1::AlterTopicResponse { topic, deletion: None })
    }

    async fn delete_topic(&self, request: Request<v1::DeleteTopicRequest>) -> Reply<v1::DeleteTopicResponse> {
        let (id, mut state) = (TopicId::from_bytes(&request.get_ref().topic_id)?, self.shared.state.lock());
        state.topics.retain(|_, topic| topic.id != id);
        state.reply(v1::DeleteTopicResponse { restorable: None })
    }

    async fn restore_topic(&self, _: Request<v1::RestoreTopicRequest>) -> Reply<v1::RestoreTopicResponse> {
        Err(tonic::Status::unimplemented("as in release 0.1.0"))
    }

    async fn purge_topic(&self, _: Request<v1::PurgeTopicRequest>) -> Reply<v1::PurgeTopicResponse> {
        Err(tonic::Status::unimplemented("as in release 0.1.0"))
    }

    async fn list_deleted_topics(
        &self,
        _: Request<v1::ListDeletedTopicsRequest>,
    ) -> Reply<v1::ListDeletedTopicsResponse> {
        Err(tonic::Status::unimplemented("as in release 0.1.0"))
    }

    async fn measure_topics(&self, _: Request<v1::MeasureTopicsRequest>) -> Reply<v1::MeasureTopicsResponse> {
        Err(tonic::Status::unimplemented("as in release 0.1.0"))
    }

    async fn trim_topic(&self, _: Request<v1::TrimTopicRequest>) -> Reply<v1::TrimTopicResponse> {
        Err(tonic::Status::unimplemented("as in release 0.1.0"))
    }

    async fn list_topics(&self, _: Request<v1::ListTopicsRequest>) -> Reply<v1::ListTopicsResponse> {
        let mut state = self.shared.state.lock();
        let names: Vec<_> = state.topics.keys().cloned().collect();
        let topics = names.iter().filter_map(|name| state.grow(name, 0)).collect();
        Ok(Response::new(v1::ListTopicsResponse { topics }))
    }

    async fn describe_topic(
        &self,
        request: Request<v1::DescribeTopicRequest>,
    ) -> Reply<v1::DescribeTopicResponse> {
        let (name, state) = (request.into_inner().name, self.shared.state.lock());
        let topic = state.topics.get(&name).ok_or_else(|| Error::unknown_topic(&name))?;
        let describe = |(partition, log): (u32, &Partition)| v1::Partition {
            partition,
            leader: Some(log.leader as u32),
            ..Default::default()
        };
        let partitions = (0..).zip(&topic.partitions).map(describe).collect();
        let topic = Some(v1::Topic { name, id: topic.id.to_bytes(), partitions, ..Default::default() });
        Ok(Response::new(v1::DescribeTopicResponse { topic }))
    }
}

impl Service {
    /// The id of the active controller, or a redirect to it from another controller.
    fn active_controller(&self) -> Result<u32, Error> {
        let state = self.shared.state.lock();
        let active = state.addresses.len() - 1;
        if (state.brokers..active).contains(&self.node) {
            return Err(Error::not_active_controller(Some(state.addresses[active].clone())));
        }
        Ok(active as u32)
    }
}

#[tonic::async_trait]
impl cluster_server::Cluster for Service {
    type ShowMetadataStream = Replies<v1::ShowMetadataResponse>;
    type ReadMetadataLogStream = Replies<v1::ReadMetadataLogResponse>;

    async fn describe_cluster(
        &self,
        _: Request<v1::DescribeClusterRequest>,
    ) -> Reply<v1::DescribeClusterResponse> {
        let active_controller = Some(self.active_controller()?);
        let cluster_id = self.shared.state.lock().cluster.to_bytes();
        let cluster = Some(v1::ClusterSummary { cluster_id, active_controller, ..Default::default() });
        Ok(Response::new(v1::DescribeClusterResponse { cluster }))
    }

    async fn describe_quorum(
        &self,
        _: Request<v1::DescribeQuorumRequest>,
    ) -> Reply<v1::DescribeQuorumResponse> {
        Ok(Response::new(v1::DescribeQuorumResponse {
            leader: self.active_controller()?,
            ..Default::default()
        }))
    }

    async fn show_metadata(&self, _: Request<v1::ShowMetadataRequest>) -> Reply<Self::ShowMetadataStream> {
        Err(Status::unimplemented("the client never calls this"))
    }

    async fn diff_metadata(&self, _: Request<v1::DiffMetadataRequest>) -> Reply<v1::DiffMetadataResponse> {
        Err(Status::unimplemented("the client never calls this"))
    }

    async fn explain_metadata(
        &self,
        _: Request<v1::ExplainMetadataRequest>,
    ) -> Reply<v1::ExplainMetadataResponse> {
        Err(Status::unimplemented("the client never calls this"))
    }

    async fn read_metadata_log(
        &self,
        _: Request<v1::ReadMetadataLogRequest>,
    ) -> Reply<Self::ReadMetadataLogStream> {
        Err(Status::unimplemented("the client never calls this"))
    }
}
