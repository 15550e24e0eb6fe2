//! The Kafka protocol, served on the same port and from the same replicas and coordinator as gRPC.
//!
//! This is an adapter: it decodes a request, asks the node, and encodes what comes back. `apis`
//! lists what is served, `connection` keeps requests in order, and each other file translates one
//! family of requests. A handler that returns an error closes its connection.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

mod access;
mod api_versions;
mod apis;
mod changes;
mod config_resources;
mod configs;
mod connection;
mod decode;
mod errors;
mod fetch;
mod fetch_redirect;
mod fetch_response;
mod fetch_session;
mod frames;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod groups;
mod logs;
mod metadata;
mod moves;
mod offsets;
mod produce;
mod quorum;
mod reply;
mod shares;
mod topics;
mod transactions;

use std::collections::HashSet;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{self, TopicName};
use kafka_protocol::protocol::StrBytes;
use raftline_metadata::access::{Operation, Resource, Rights, operations_on};
use raftline_metadata::{Broker, Image, Partition, Topic};
use raftline_proto::limits::MAX_TOPIC_NAME_BYTES;
use raftline_proto::{BrokerId, PartitionId, TopicId};
use raftline_server::{Caller, Hold};
use uuid::Uuid;

use raftline_replication::Isolation;

use raftline_broker::{Node, ServeKafka};

/// What serves the connections of one broker, on all of its listeners.
pub fn server() -> ServeKafka {
    let share_sessions = Arc::<shares::sessions::Registry>::default();
    Arc::new(move |api, socket| Box::pin(connection::serve(api, share_sessions.clone(), socket)))
}

/// One connection, as its requests' handlers see it.
struct Client {
    node: Arc<Node>,
    /// The named listener that it came through. It is told the brokers' addresses on that one.
    listener: Option<Arc<str>>,
    caller: Caller,
    login: access::sasl::Login,
    /// These four describe the current request.
    id: StrBytes,
    version: i16,
    image: Arc<Image>,
    rights: Rights,
    fetch_sessions: fetch_session::Sessions,
    share_sessions: shares::sessions::Sessions,
    redirects: fetch_redirect::Redirects,
    /// The partitions whose end a fetch has been told of.
    confirmed_ends: HashSet<PartitionId>,
    /// The memory of the response that is being made, if its handler has counted it.
    hold: Option<Hold>,
}

/// How a broker is reached, in the parts that Kafka's messages have.
struct Endpoint {
    id: messages::BrokerId,
    host: StrBytes,
    port: i32,
    rack: Option<StrBytes>,
}

impl Client {
    fn endpoint(&self, broker: &Broker) -> Option<Endpoint> {
        endpoint(broker, self.listener.as_deref())
    }

    /// Without the right, a topic that exists and one that does not give the same error.
    fn topic(&self, operation: Operation, name: &str) -> Result<&Topic, ResponseError> {
        if self.rights.require(operation, Resource::Topic(name)).is_err() {
            return Err(ResponseError::TopicAuthorizationFailed);
        }
        let found = Some(name)
            .filter(|name| name.len() <= MAX_TOPIC_NAME_BYTES)
            .and_then(|name| self.image.topic_named(name));
        found.ok_or(ResponseError::UnknownTopicOrPartition)
    }

    fn find(&self, operation: Operation, topic: &TopicRef) -> Result<&Topic, ResponseError> {
        match topic {
            TopicRef::Name(name) => self.topic(operation, name),
            TopicRef::Id(_) => self.topic(operation, &topic.find(&self.image)?.name),
        }
    }

    /// What the caller may do to a resource, as bits numbered by Kafka's ACL codes.
    fn operations(&self, resource: Resource) -> i32 {
        operations_on(resource.kind())
            .iter()
            .filter(|one| self.rights.allows(**one, resource))
            .map(|one| 1 << *one as i32)
            .sum()
    }
}

fn isolation(level: i8) -> Isolation {
    if level == 1 { Isolation::Committed } else { Isolation::Uncommitted }
}

/// A name is copied for each of its partitions, so one that is too long to be a topic's is cut short.
fn topic_name(name: &str) -> String {
    name[..name.ceil_char_boundary(MAX_TOPIC_NAME_BYTES + 1)].to_owned()
}

fn endpoint(broker: &Broker, listener: Option<&str>) -> Option<Endpoint> {
    let (host, port) = host_and_port(broker.address_on(listener)?)?;
    Some(Endpoint { id: node_id(broker.id), host, port: port.into(), rack: broker.rack.as_deref().map(text) })
}

fn host_and_port(address: &str) -> Option<(StrBytes, u16)> {
    let (host, port) = raftline_proto::address::split_address(address).ok()?;
    Some((text(host.trim_matches(['[', ']'])), port))
}

/// Newer versions of some requests name a topic by its id.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum TopicRef {
    Name(TopicName),
    Id(Uuid),
}

impl TopicRef {
    fn new(by_id: bool, name: TopicName, id: Uuid) -> Self {
        if by_id { Self::Id(id) } else { Self::Name(name) }
    }

    /// The two fields of a response, of which each version has one.
    fn fields(&self) -> (TopicName, Uuid) {
        match self {
            Self::Name(name) => (name.clone(), Uuid::nil()),
            Self::Id(id) => (TopicName::default(), *id),
        }
    }

    fn find<'a>(&self, image: &'a Image) -> Result<&'a Topic, ResponseError> {
        match self {
            Self::Name(name) => image.topic_named(name).ok_or(ResponseError::UnknownTopicOrPartition),
            Self::Id(id) => image.topic(TopicId(id.into_bytes())).ok_or(ResponseError::UnknownTopicId),
        }
    }
}

/// Finds a partition, and checks the leader epoch that the client knows, which is -1 for none.
fn find_partition(
    topic: Result<&Topic, ResponseError>,
    index: i32,
    known_epoch: i32,
) -> Result<(PartitionId, &Partition), ResponseError> {
    let topic = topic?;
    let partition = topic.partition(index as u32).ok_or(ResponseError::UnknownTopicOrPartition)?;
    match u32::try_from(known_epoch).map(|known| known.cmp(&partition.leader_epoch.0)) {
        Ok(std::cmp::Ordering::Less) => Err(ResponseError::FencedLeaderEpoch),
        Ok(std::cmp::Ordering::Greater) => Err(ResponseError::UnknownLeaderEpoch),
        _ => Ok((PartitionId::new(topic.id, index as u32), partition)),
    }
}

/// The leader and its epoch, for a client whose `error` says that it asked the wrong broker.
fn leader_hint<'a>(image: &'a Image, topic: &TopicRef, index: i32, error: i16) -> Option<(&'a Broker, i32)> {
    [ResponseError::NotLeaderOrFollower, ResponseError::FencedLeaderEpoch]
        .iter()
        .find(|code| code.code() == error)?;
    let (_, partition) = find_partition(topic.find(image), index, -1).ok()?;
    Some((image.broker(partition.leader?)?, partition.leader_epoch.0 as i32))
}

fn text(text: impl Into<String>) -> StrBytes {
    StrBytes::from_string(text.into())
}

fn node_id(id: BrokerId) -> messages::BrokerId {
    messages::BrokerId(id.0 as i32)
}

fn node_ids<'a>(ids: impl IntoIterator<Item = &'a BrokerId>) -> Vec<messages::BrokerId> {
    ids.into_iter().copied().map(node_id).collect()
}

fn millis(ms: i32) -> std::time::Duration {
    std::time::Duration::from_millis(ms.max(0) as u64)
}

fn throttle_ms(pause: std::time::Duration) -> i32 {
    pause.as_millis().try_into().unwrap_or(i32::MAX)
}
