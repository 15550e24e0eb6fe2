//! The broker's ports. Each serves every protocol, and tells them apart by a connection's first byte.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use futures::future::{BoxFuture, join_all};
use raftline_server::{Front, Hosts, Socket, Speaks};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::api::Api;
use crate::config::Config;
use crate::mirror::Mirrors;
use crate::node::Node;
use crate::proxy::Proxy;

const HANDOFF_QUEUE: usize = 64;

/// Serves one connection until it ends.
pub type ServeKafka = Arc<dyn Fn(Api, Socket) -> BoxFuture<'static, ()> + Send + Sync>;

/// The protocols that a broker speaks. Each is a crate that depends on this one, so the program names them.
#[derive(Clone, Copy)]
pub struct FrontEnds {
    /// Called once for a broker.
    pub kafka: fn() -> ServeKafka,
    /// Serves one listener's HTTP connections until the node closes. What is not gRPC goes to the [`Front`].
    pub grpc: fn(Api, Front, mpsc::Receiver<Socket>) -> BoxFuture<'static, ()>,
    pub console: fn(Api) -> Router,
}

pub struct Sockets {
    pub main: TcpListener,
    /// One for each of the configuration's named listeners.
    pub named: BTreeMap<String, TcpListener>,
}

impl From<TcpListener> for Sockets {
    fn from(main: TcpListener) -> Self {
        Self { main, named: BTreeMap::new() }
    }
}

/// Returns when the node has closed, and its gRPC calls have ended.
pub async fn serve(node: Arc<Node>, sockets: Sockets, front_ends: FrontEnds) {
    let (proxy, mirrors) = (Proxy::new(node.clone()), Mirrors::new(&node));
    let kafka = (front_ends.kafka)();
    let named = sockets.named.into_iter().map(|(name, socket)| (Some(name.into()), socket));
    let listeners = named.chain([(None, sockets.main)]).map(|(listener, socket)| {
        serve_one(
            Api { node: node.clone(), proxy: proxy.clone(), mirrors: mirrors.clone(), listener },
            socket,
            front_ends,
            kafka.clone(),
        )
    });
    tokio::join!(join_all(listeners), mirrors.run());
}

async fn serve_one(api: Api, socket: TcpListener, front_ends: FrontEnds, kafka: ServeKafka) {
    let ((to_grpc, for_grpc), served) = (mpsc::channel(HANDOFF_QUEUE), api.clone());
    let route = move |socket, speaks| async move {
        match speaks {
            Speaks::Http => _ = to_grpc.send(socket).await,
            Speaks::Kafka => kafka(served, socket).await,
        }
    };
    tokio::join!(
        api.node.closing.run_until_cancelled(api.node.gate.accept(socket, api.listener.clone(), route)),
        (front_ends.grpc)(api.clone(), pages(&api, front_ends), for_grpc)
    );
}

/// The probes and the metrics, and the console if it is on.
fn pages(api: &Api, front_ends: FrontEnds) -> Front {
    let Config { advertise, listeners, console, .. } = &api.node.config;
    let mut pages = raftline_server::routes(api.clone());
    if *console {
        pages = pages.merge((front_ends.console)(api.clone()));
    }
    let here = api.listener.as_deref().and_then(|name| listeners.get(name)).unwrap_or(advertise);
    let hosts = Hosts::new([here, advertise].into_iter().chain(listeners.values()));
    Front { pages, hosts: Arc::new(hosts), requests: api.node.metrics.requests.clone() }
}
