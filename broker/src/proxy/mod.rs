//! The proxy API: what a client library does, done by a broker for callers that have only a stub.
//!
//! Subscriptions and group administration run on the client crate. Single produces and fetches go
//! by this broker's own metadata, through [`Peers`]: they need sequence numbers and single answers,
//! which the client keeps to itself. Either way the work reaches leaders and coordinators over their
//! public services, so their rules hold here too. It is done with the caller's rights: a client acts
//! for the caller, and a single call is checked here, for the one topic that it names.

mod admin;
mod atomic;
mod measure;
mod pool;
mod produce;
mod queues;
mod read;
mod subscribe;
mod trim;

use std::sync::Arc;

use raftline_client::{Client, ErrorKind, Position, internal};
use raftline_metadata::Topic;
use raftline_metadata::access::Operation;
use raftline_proto::v1::{self, position};
use raftline_proto::{Error, ErrorCode};
use raftline_server::{Caller, acting_for};
use tokio::sync::OnceCell;

use self::pool::Pool;
use crate::metadata::permitted_topic;
use crate::node::Node;
use crate::peers::Peers;

pub struct Proxy {
    node: Arc<Node>,
    /// Bulk data delays whatever shares its connection, so each kind of traffic has its own.
    pub control: Peers,
    producing: Peers,
    pub(crate) searching: Peers,
    fetching: Pool<Peers>,
    subscribing: Pool<LazyClient>,
    administering: LazyClient,
    idle_producers: produce::Idle,
    members: subscribe::Members,
    transacting: atomic::Producers,
    transacting_client: LazyClient,
}

/// A client of this broker's own cluster, which connects on first use.
#[derive(Default)]
struct LazyClient(OnceCell<Client>);

impl LazyClient {
    /// It has every right.
    async fn own(&self, node: &Node) -> Result<&Client, Error> {
        node.metadata.image()?;
        let connect =
            || internal::connect(node.gate.dialer(), &node.config.advertise, node.config.rack.clone());
        self.0.get_or_try_init(connect).await.map_err(from_client)
    }

    async fn get(&self, node: &Node, caller: &Caller) -> Result<Client, Error> {
        let own = self.own(node).await?;
        acting_for(&caller.identity)
            .map_or_else(|| Ok(own.clone()), |user| internal::acting_for(own, user))
            .map_err(from_client)
    }
}

impl Proxy {
    pub(crate) fn new(node: Arc<Node>) -> Arc<Self> {
        let fetching = node.clone();
        Arc::new(Self {
            control: peers(&node),
            producing: peers(&node),
            searching: peers(&node),
            fetching: Pool::new(move || peers(&fetching)),
            subscribing: Pool::new(LazyClient::default),
            administering: LazyClient::default(),
            idle_producers: produce::Idle::default(),
            members: subscribe::Members::default(),
            transacting: Default::default(),
            transacting_client: LazyClient::default(),
            node,
        })
    }

    pub fn topic(&self, caller: &Caller, operation: Operation, name: &str) -> Result<Topic, Error> {
        permitted_topic(&*self.node.metadata.image()?, &caller.rights(), operation, name).cloned()
    }
}

fn peers(node: &Node) -> Peers {
    Peers::new(&node.metadata, node.gate.dialer())
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::InvalidRequest, message)
}

fn position(given: Option<v1::Position>) -> Option<Position> {
    Some(match given?.at? {
        position::At::Start(_) => Position::Start,
        position::At::End(_) => Position::End,
        position::At::UnixMs(unix_ms) => Position::Time(unix_ms),
        position::At::Offset(offset) => Position::Offset(offset),
    })
}

fn from_client(error: raftline_client::Error) -> Error {
    let code = match error.kind() {
        ErrorKind::InvalidInput => ErrorCode::InvalidRequest,
        ErrorKind::Unavailable | ErrorKind::Closed => ErrorCode::Unavailable,
        ErrorKind::TimedOut => ErrorCode::TimedOut,
        ErrorKind::NoQuorum => ErrorCode::NoQuorum,
        ErrorKind::UnknownTopic => ErrorCode::UnknownTopic,
        ErrorKind::UnknownPartition => ErrorCode::UnknownPartition,
        ErrorKind::OffsetOutOfRange => ErrorCode::OffsetOutOfRange,
        ErrorKind::LimitExceeded => ErrorCode::LimitExceeded,
        ErrorKind::Refused => ErrorCode::Refused,
        ErrorKind::UnknownGroup => ErrorCode::UnknownGroup,
        ErrorKind::GroupNotEmpty => ErrorCode::GroupNotEmpty,
        ErrorKind::CommitRefused => ErrorCode::IllegalGeneration,
        ErrorKind::Unauthenticated => ErrorCode::Unauthenticated,
        ErrorKind::PermissionDenied => internal::code(&error),
        _ => ErrorCode::Unspecified,
    };
    Error { help: error.help().map(str::to_owned), ..Error::new(code, error.message()) }
}
