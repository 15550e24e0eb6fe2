//! What the clones of a client share: connections, the route table, and the way to ask "any broker".
//!
//! A question goes to one node, and to one more each time that [`HEDGE`] passes with no answer, so a
//! frozen broker costs little. Each question starts at the next node, so that a broker which is cut
//! off from the controllers cannot keep the client on old routes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use raftline_proto::{Error, ErrorCode, ProducerId, v1};
use raftline_rpc::v1::direct_client::DirectClient;
use raftline_rpc::{Channel, Contacts, Dialer, with_limits};
use tokio::time::{Instant, sleep_until};
use tonic::codegen::http::HeaderValue;

use crate::routes::{Address, Route, RouteTable};

const HEDGE: Duration = Duration::from_millis(50);

/// How long a question may go unanswered by every node.
pub(crate) const UNREACHABLE: Duration = Duration::from_secs(2);

/// Bulk data delays whatever shares its connection, so each kind of traffic has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    Control,
    Produce,
    Fetch,
    Group,
}

#[derive(Debug)]
pub(crate) struct Cluster {
    pub rack: Option<String>,
    bootstrap: Vec<Address>,
    dialer: Dialer,
    /// Set in a broker that works for a user, on connections that it shares among all.
    user: Option<HeaderValue>,
    channels: Arc<Mutex<BTreeMap<(Address, Lane), Channel>>>,
    table: Mutex<RouteTable>,
    /// Rises after each change to a topic in the table.
    version: AtomicU64,
    questions: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Broker,
    AnyNode,
}

/// The outcome of a question to any broker.
enum Answer<T> {
    Broker(Address, T),
    /// Only a node that is no broker answered.
    Controller(Address),
}

impl Cluster {
    pub fn new(dialer: Dialer, bootstrap: &[String], rack: Option<String>) -> Self {
        Self {
            rack,
            bootstrap: bootstrap.iter().map(|address| address.as_str().into()).collect(),
            dialer,
            user: None,
            channels: Arc::default(),
            table: Mutex::default(),
            version: AtomicU64::new(0),
            questions: AtomicUsize::new(0),
        }
    }

    /// It has routes of its own, since users see different topics.
    pub fn acting_for(&self, user: HeaderValue) -> Result<(Cluster, Contacts), Error> {
        let bootstrap: Vec<_> = self.bootstrap.iter().map(ToString::to_string).collect();
        let contacts = Contacts::new(&self.dialer.clone().acting_for(user.clone()), &bootstrap)?;
        let cluster = Cluster::new(self.dialer.clone(), &bootstrap, self.rack.clone());
        Ok((Cluster { user: Some(user), channels: self.channels.clone(), ..cluster }, contacts))
    }

    pub fn direct(&self, address: &Address, lane: Lane) -> Result<DirectClient<Channel>, Error> {
        self.channel(address, lane).map(direct)
    }

    pub fn channel(&self, address: &Address, lane: Lane) -> Result<Channel, Error> {
        let mut channels = self.channels.lock();
        let key = (address.clone(), lane);
        let channel = match channels.get(&key) {
            Some(channel) => channel.clone(),
            None => channels.entry(key).or_insert(self.dialer.channel(address)?).clone(),
        };
        Ok(channel.acting_for(self.user.clone()))
    }

    /// The brokers last heard of, and the bootstrap addresses.
    pub fn nodes(&self) -> BTreeSet<Address> {
        self.table.lock().brokers().iter().chain(&self.bootstrap).cloned().collect()
    }

    /// The route of a topic as last heard.
    pub fn known_route(&self, topic: &str) -> Option<Arc<Route>> {
        self.table.lock().topic(topic)
    }

    /// Whether a route has changed since the last call with this `seen`. Cheap enough for every record.
    pub fn routes_changed(&self, seen: &mut u64) -> bool {
        let version = self.version.load(Ordering::Acquire);
        std::mem::replace(seen, version) != version
    }

    /// Finds a node that answers now: a broker if there is one, or else a controller.
    pub async fn live_node(&self) -> Result<Address, Error> {
        let (Answer::Broker(address, ()) | Answer::Controller(address)) =
            self.ask_routes(Need::AnyNode, &[]).await?;
        Ok(address)
    }

    pub async fn live_broker(&self) -> Result<Address, Error> {
        match self.ask_routes(Need::Broker, &[]).await? {
            Answer::Broker(address, ()) => Ok(address),
            Answer::Controller(address) => Answer::Controller(address).of_broker(),
        }
    }

    pub async fn refresh(&self, topics: &[String]) -> Result<(), Error> {
        self.ask_routes(Need::Broker, topics).await?.of_broker()
    }

    /// Asks for the route of a topic as it is now.
    pub async fn route(&self, topic: &str) -> Result<Arc<Route>, Error> {
        // The first broker may not have heard of a new topic yet, so it takes two to deny one.
        for _ in 0..2 {
            self.refresh(&[topic.to_owned()]).await?;
            if let Some(route) = self.table.lock().permitted(topic)? {
                return Ok(route);
            }
        }
        Err(Error::unknown_topic(topic))
    }

    pub async fn producer_id(&self) -> Result<ProducerId, Error> {
        let answer = self.ask_broker(|broker| async move {
            Ok(ProducerId(
                direct(broker).init_producer(v1::InitProducerRequest {}).await?.into_inner().producer_id,
            ))
        });
        answer.await
    }

    /// Puts a question to any broker. It may be put to several.
    pub async fn ask_broker<T, F>(&self, call: impl Fn(Channel) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        self.ask(Need::Broker, call).await?.of_broker()
    }

    async fn ask_routes(&self, need: Need, topics: &[String]) -> Result<Answer<()>, Error> {
        self.ask(need, |broker| async move {
            let request =
                v1::GetRoutesRequest { topics: topics.to_vec(), rack: self.rack.clone().unwrap_or_default() };
            let answer = direct(broker).get_routes(request).await?;
            if self.table.lock().learn(topics, answer.into_inner())? {
                self.version.fetch_add(1, Ordering::Release);
            }
            let nodes = self.nodes();
            self.channels.lock().retain(|(address, _), _| nodes.contains(address));
            Ok(())
        })
        .await
    }

    async fn ask<T, F>(&self, need: Need, call: impl Fn(Channel) -> F) -> Result<Answer<T>, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut waiting: VecDeque<Address> = self.nodes().into_iter().collect();
        let silent = Error::new(ErrorCode::Unavailable, "no answer");
        let mut causes: BTreeMap<_, _> = waiting.iter().map(|node| (node.clone(), silent.clone())).collect();
        waiting.rotate_left(self.questions.fetch_add(1, Ordering::Relaxed) % causes.len());
        let mut unasked = waiting.len();
        let mut calls = FuturesUnordered::new();
        let mut controller = None;
        let mut next_call = Instant::now();
        let mut deadline = next_call + UNREACHABLE;
        let call = &call;
        while Instant::now() < deadline && !(waiting.is_empty() && calls.is_empty()) {
            if let Some(node) = waiting.pop_front_if(|_| Instant::now() >= next_call) {
                calls.push(
                    async move { (async { call(self.channel(&node, Lane::Control)?).await }.await, node) },
                );
                unasked = unasked.saturating_sub(1);
                next_call = Instant::now() + HEDGE;
            }
            let wake = if waiting.is_empty() { deadline } else { next_call.min(deadline) };
            let (outcome, node) = tokio::select! {
                biased;
                Some(finished) = calls.next() => finished,
                () = sleep_until(wake) => continue,
            };
            let error = match outcome {
                Ok(answer) => return Ok(Answer::Broker(node, answer)),
                // Every node has the same users and rules, but a certificate of its own.
                Err(error) if error.is_about_access() && error.code != ErrorCode::TlsFailed => {
                    return Err(error);
                }
                Err(error) => error,
            };
            if unasked > 0 {
                next_call = Instant::now();
            }
            if matches!(error.code, ErrorCode::Refused | ErrorCode::UnservedCall) {
                if need == Need::AnyNode {
                    // The other nodes may all be controllers too, so they get only a short while.
                    deadline = deadline.min(Instant::now() + HEDGE * (unasked as u32 + 4));
                }
                controller.get_or_insert(node.clone());
            } else if error.is_retriable() {
                waiting.push_back(node.clone());
            }
            causes.insert(node, error);
        }
        controller.map(Answer::Controller).ok_or_else(|| unreachable(&causes))
    }
}

impl<T> Answer<T> {
    fn of_broker(self) -> Result<T, Error> {
        match self {
            Self::Broker(_, answer) => Ok(answer),
            Self::Controller(address) => Err(Error::new(
                ErrorCode::Refused,
                format!("{address} is not a broker, and no broker answers"),
            )
            .with_help("give the address of a broker; `raftline cluster status` lists them")),
        }
    }
}

fn direct(channel: Channel) -> DirectClient<Channel> {
    with_limits!(DirectClient::new(channel))
}

fn unreachable(causes: &BTreeMap<Address, Error>) -> Error {
    let lasting = causes.values().find(|cause| !cause.is_retriable());
    let code = lasting.map_or(ErrorCode::Unavailable, |cause| cause.code);
    let help = match lasting {
        Some(cause) if code == ErrorCode::TlsFailed => cause.help.clone(),
        _ => Some(
            "check the bootstrap address, and that the cluster is running; `raftline dev` starts one".into(),
        ),
    };
    let causes: Vec<_> = causes.iter().map(|(address, cause)| format!("{address}: {cause}")).collect();
    Error { help, ..Error::new(code, format!("cannot reach the cluster: {}", causes.join("; "))) }
}
