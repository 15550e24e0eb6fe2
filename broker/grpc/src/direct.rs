//! `raftline.v1.Direct`: whole batches to and from the partitions that this broker leads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::OFFSETS_TOPIC;
use raftline_metadata::access::Operation::Describe;
use raftline_metadata::access::{Resource, Rights};
use raftline_metadata::{BrokerState, Image, Topic};
use raftline_proto::batch::Batch;
use raftline_proto::limits::MAX_PARTITIONS_PER_REQUEST;
use raftline_proto::v1::{self, *};
use raftline_proto::{BrokerId, Error, ErrorCode, Offset, PartitionId};
use raftline_replication::{Acks, Isolation, Position};
use raftline_rpc::shared;
use raftline_rpc::v1::direct_server::Direct;
use raftline_server::Caller;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Streaming};

use super::{Answer, Replies, Services};
use raftline_broker::Claim;
use raftline_broker::fetch::{Fetch, Found, MAX_FETCH_BYTES, Session, Wanted};
use raftline_broker::produce::{Incoming, Outcomes};
use raftline_broker::{Node, permit};

/// How many batches of one stream may await their results. The broker then stops reading it.
const MAX_UNANSWERED: usize = 1 << 19;
const RESULTS_PER_RESPONSE: usize = 10_000;
const DEFAULT_PARTITION_BYTES: usize = 1 << 20;

#[tonic::async_trait]
impl Direct for Services {
    async fn get_routes(&self, request: Request<GetRoutesRequest>) -> Answer<GetRoutesResponse> {
        let (caller, request) = Caller::of(request)?;
        let image = self.node.metadata.image()?;
        check_count(request.topics.len())?;
        let (rights, mut names, mut denied) = (caller.rights(), BTreeSet::new(), BTreeMap::new());
        for name in request.topics {
            // Its leaders are the coordinators, which any user may ask for the groups that it may see.
            match (name != OFFSETS_TOPIC).then(|| rights.require(Describe, Resource::Topic(&name))) {
                Some(Err(error)) => _ = denied.insert(name, error.into()),
                _ => _ = names.insert(name),
            }
        }
        let rack = Some(request.rack.as_str()).filter(|rack| !rack.is_empty());
        let routes = |topic| routes(&image, topic, rack);
        let live = image.brokers().filter(|broker| broker.state != BrokerState::Fenced);
        Ok(Response::new(GetRoutesResponse {
            cluster_id: self.node.metadata.registration()?.cluster.to_bytes(),
            metadata_offset: image.offset().0,
            brokers: live.filter_map(|broker| self.address(broker)).collect(),
            topics: names.iter().filter_map(|name| image.topic_named(name)).map(routes).collect(),
            denied,
        }))
    }

    async fn init_producer(&self, request: Request<InitProducerRequest>) -> Answer<InitProducerResponse> {
        let (caller, _) = Caller::of(request)?;
        caller.rights().require_producer()?;
        Ok(Response::new(InitProducerResponse { producer_id: self.node.producer_ids.allocate()?.0 }))
    }

    type ProduceStream = Replies<ProduceResponse>;

    async fn produce(&self, request: Request<Streaming<ProduceRequest>>) -> Answer<Self::ProduceStream> {
        let (caller, request) = Caller::of(request)?;
        caller.rights().require_producer()?;
        let outcomes = Outcomes::default();
        let room = Arc::new(Semaphore::new(MAX_UNANSWERED));
        let reader = AbortOnDropHandle::new(tokio::spawn(append_all(
            self.node.clone(),
            caller.clone(),
            request,
            room.clone(),
            outcomes.clone(),
        )));
        self.stream_until(
            caller.lapse(Rights::require_producer),
            futures::stream::try_unfold(
                (outcomes, room, reader, None),
                |(outcomes, room, mut reader, mut ended): (
                    Outcomes,
                    Arc<Semaphore>,
                    _,
                    Option<Result<(), Error>>,
                )| async move {
                    let ready = loop {
                        if let Some(ended) = ended.take_if(|_| outcomes.is_finished()) {
                            return ended.map(|()| None).map_err(Into::into);
                        }
                        tokio::select! {
                            biased;
                            ready = outcomes.next(RESULTS_PER_RESPONSE) => break ready,
                            end = &mut reader, if ended.is_none() => ended = Some(end.unwrap_or(Ok(()))),
                        }
                    };
                    room.add_permits(ready.len());
                    let results = ready.into_iter().map(|(tag, result)| {
                        let (base_offset, error) = split(result);
                        ProduceResult { tag, base_offset, error }
                    });
                    Ok(Some((
                        ProduceResponse { results: results.collect() },
                        (outcomes, room, reader, ended),
                    )))
                },
            ),
        )
    }

    async fn fetch(&self, request: Request<FetchRequest>) -> Answer<FetchResponse> {
        let (caller, request) = Caller::of(request)?;
        check_count(request.partitions.len())?;
        let or_default = |bytes: u32, default| if bytes == 0 { default } else { bytes as usize };
        let max_bytes = or_default(request.max_partition_bytes, DEFAULT_PARTITION_BYTES);
        let mut session = Session::new(&self.node.reads);
        for (number, wanted) in request.partitions.iter().enumerate() {
            let id = PartitionId::from_wire(&wanted.topic_id, wanted.partition)?;
            session.set(number, Some(Wanted { id, offset: Offset(wanted.offset), max_bytes }));
        }
        let fetch = Fetch {
            min_bytes: 1,
            max_bytes: or_default(request.max_bytes, MAX_FETCH_BYTES),
            max_wait: Duration::from_millis(request.max_wait_ms.into()),
            peeks: request.peek,
            isolation: isolation(request.read_uncommitted),
            is_strict: false,
            distance: self.node.reads.distance_to(Some(&request.rack)),
        };
        let (found, hold) = session.poll(&caller, &fetch).await;
        let partitions = found.into_iter().filter_map(|(number, found)| {
            let wanted = &request.partitions[number];
            let empty = || FetchedPartition {
                topic_id: wanted.topic_id.clone(),
                partition: wanted.partition,
                ..Default::default()
            };
            match found {
                Ok(Found { batches, .. }) if batches.is_empty() => None,
                Ok(found) => Some(FetchedPartition {
                    high_watermark: found.end(fetch.isolation).0,
                    batches: found.into_visible().map(Batch::into_bytes).collect(),
                    ..empty()
                }),
                Err(error) => Some(FetchedPartition { error: Some(error.into()), ..empty() }),
            }
        });
        let mut response = shared::reply(FetchResponse { partitions: partitions.collect() });
        response.extensions_mut().insert(Arc::new(hold));
        Ok(response)
    }

    async fn list_offsets(&self, request: Request<ListOffsetsRequest>) -> Answer<ListOffsetsResponse> {
        let (caller, request) = Caller::of(request)?;
        let (queries, isolation) = (request.queries, isolation(request.read_uncommitted));
        check_count(queries.len())?;
        let (image, rights) = (self.node.metadata.image()?, caller.rights());
        let parse = |query: OffsetQuery| {
            let position = match query.position {
                Some(offset_query::Position::Start(_)) => Position::Start,
                Some(offset_query::Position::End(_)) => Position::End,
                Some(offset_query::Position::UnixMs(unix_ms)) => Position::Time(unix_ms),
                None => {
                    return Err(Error::new(ErrorCode::InvalidRequest, "an offset query needs a position"));
                }
            };
            let id = PartitionId::from_wire(&query.topic_id, query.partition)?;
            Ok(permit(&image, &rights, Describe, id.topic).map(|()| (id, position)))
        };
        let queries = queries.into_iter().map(parse).collect::<Result<Vec<_>, Error>>()?;
        let allowed: Vec<_> = queries.iter().flatten().copied().collect();
        let mut found = self.node.reads.find_offsets(&allowed, isolation).await.into_iter();
        let result = |query: Result<_, Error>| {
            let (offset, error) = split(
                query.and_then(|_| found.next().expect("there is one for each")).map(|found| found.offset),
            );
            OffsetResult { offset, error }
        };
        let results = queries.into_iter().map(result).collect();
        Ok(Response::new(ListOffsetsResponse { results }))
    }
}

fn isolation(read_uncommitted: bool) -> Isolation {
    if read_uncommitted { Isolation::Uncommitted } else { Isolation::Committed }
}

fn routes(image: &Image, topic: &Topic, rack: Option<&str>) -> TopicRoutes {
    let to_wire = |broker: Option<BrokerId>| broker.map_or(-1, |id| id.0 as i32);
    let mut routes = TopicRoutes {
        name: topic.name.to_string(),
        id: topic.id.to_bytes(),
        leaders: topic.partitions.iter().map(|partition| to_wire(partition.leader)).collect(),
        max_batch_bytes: topic.settings.max_batch_bytes as u32,
        ..TopicRoutes::default()
    };
    if let Some(rack) = rack {
        let nearest =
            topic.partitions_with_ids().map(|(id, it)| image.nearby_follower(id, rack).or(it.leader));
        routes.nearest.extend(nearest.map(to_wire));
        let by_rack = image.partitions_by_rack(topic).into_iter();
        routes.racks.extend(by_rack.map(|(rack, bits)| (rack.into(), bits.0.into())));
    }
    routes
}

async fn append_all(
    node: Arc<Node>,
    caller: Caller,
    mut requests: Streaming<ProduceRequest>,
    room: Arc<Semaphore>,
    outcomes: Outcomes,
) -> Result<(), Error> {
    while let Some(request) = requests.message().await? {
        check_count(request.batches.len())?;
        let acks = match request.acks() {
            v1::Acks::All => Acks::All,
            v1::Acks::Leader => Acks::Leader,
            v1::Acks::None => Acks::None,
        };
        let batches = request.batches.into_iter().map(|sent| {
            Ok(Incoming {
                tag: sent.tag,
                partition: PartitionId::from_wire(&sent.topic_id, sent.partition)?,
                batch: sent.batch,
            })
        });
        let batches = batches.collect::<Result<Vec<_>, Error>>()?;
        room.acquire_many(batches.len() as u32).await.expect("the semaphore is never closed").forget();
        let claim = Some(Claim { name: request.transactional_id, joins: true })
            .filter(|claim| !claim.name.is_empty());
        node.writes.produce(caller.rights(), batches, acks, claim.as_ref(), &outcomes).await;
    }
    Ok(())
}

pub(super) fn check_count(count: usize) -> Result<(), Error> {
    if count <= MAX_PARTITIONS_PER_REQUEST {
        return Ok(());
    }
    let message =
        format!("the request names {count} partitions, and the limit is {MAX_PARTITIONS_PER_REQUEST}");
    Err(Error::new(ErrorCode::LimitExceeded, message))
}

fn split(result: Result<Offset, Error>) -> (u64, Option<v1::Error>) {
    result.map_or_else(|error| (0, Some(error.into())), |offset| (offset.0, None))
}
