//! The broker's ports. Each serves every protocol, and tells them apart by a connection's first byte.

use std::collections::BTreeMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use raftline_proto::transport;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;

use crate::node::Node;
use crate::plain::Plain;
use crate::{grpc, kafka};

/// Some Kafka clients connect long before their first request.
const FIRST_BYTE_LIMIT: Duration = Duration::from_secs(600);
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
    let plain = Plain::new(node.clone());
    let named = sockets.named.into_iter().map(|(name, socket)| (Some(name.into()), socket));
    join_all(
        named.chain([(None, sockets.main)]).map(|(name, socket)| serve_one(&node, &plain, name, socket)),
    )
    .await;
}

async fn serve_one(node: &Arc<Node>, plain: &Arc<Plain>, name: Option<Arc<str>>, socket: TcpListener) {
    let (to_grpc, for_grpc) = mpsc::channel(HANDOFF_QUEUE);
    let accept = async {
        let mut connections = pin!(transport::incoming(socket).take_until(node.closing.cancelled()));
        while let Some(Ok(connection)) = connections.next().await {
            tokio::spawn(route(node.clone(), name.clone(), connection, to_grpc.clone()));
        }
    };
    tokio::join!(
        accept,
        grpc::serve(node.clone(), plain.clone(), name.clone(), ReceiverStream::new(for_grpc))
    );
}

async fn route(
    node: Arc<Node>,
    name: Option<Arc<str>>,
    connection: TcpStream,
    to_grpc: mpsc::Sender<io::Result<TcpStream>>,
) {
    let mut first = [0];
    let (Ok(peer), Ok(Ok(1))) =
        (connection.peer_addr(), timeout(FIRST_BYTE_LIMIT, connection.peek(&mut first)).await)
    else {
        return;
    };
    // HTTP starts with a method in capitals. Kafka starts with a length, which is never that large.
    if first[0].is_ascii_uppercase() {
        _ = to_grpc.send(Ok(connection)).await;
    } else {
        kafka::serve(node, name, connection, peer).await;
    }
}
