//! The broker's ports. Each serves every protocol, and tells them apart by a connection's first byte.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use raftline_server::Speaks;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::node::Node;
use crate::proxy::Proxy;
use crate::{grpc, kafka};

const HANDOFF_QUEUE: usize = 64;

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
pub async fn serve(node: Arc<Node>, sockets: Sockets) {
    let proxy = Proxy::new(node.clone());
    let named = sockets.named.into_iter().map(|(name, socket)| (Some(name.into()), socket));
    join_all(
        named.chain([(None, sockets.main)]).map(|(name, socket)| serve_one(&node, &proxy, name, socket)),
    )
    .await;
}

async fn serve_one(node: &Arc<Node>, proxy: &Arc<Proxy>, name: Option<Arc<str>>, socket: TcpListener) {
    let (to_grpc, for_grpc) = mpsc::channel(HANDOFF_QUEUE);
    let (served, listener) = (node.clone(), name.clone());
    let route = move |socket, speaks| async move {
        match speaks {
            Speaks::Http => _ = to_grpc.send(Ok(socket)).await,
            Speaks::Kafka => kafka::serve(served, listener, socket).await,
        }
    };
    tokio::join!(
        node.closing.run_until_cancelled(node.gate.accept(socket, name.clone(), route)),
        grpc::serve(node.clone(), proxy.clone(), name.clone(), ReceiverStream::new(for_grpc))
    );
}
