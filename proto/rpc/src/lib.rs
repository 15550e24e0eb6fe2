//! The generated gRPC clients and servers, and their connections, set up the same way on every node and client.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

mod bearer;
mod connector;
mod contacts;
mod dialer;
pub mod provider;
mod read_ahead;
pub mod receive;
pub mod shared;
mod standard;
pub mod tls;

use std::io;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio_stream::wrappers::TcpListenerStream;
use tokio_stream::{Stream, StreamExt};
use tonic::transport::Server;

pub use bearer::{Bearer, ClientCredentials};
pub use contacts::{Contacts, Patience};
pub use dialer::{CLIENT_ID_HEADER, Channel, Dialer, NODE_HEADER};
pub use read_ahead::ReadAhead;
pub use standard::{DESCRIPTORS, Health, standard_services};

/// The services of `raftline.v1`. Their messages are in [`raftline_proto::v1`].
pub mod v1 {
    tonic::include_proto!("raftline.v1");
}

/// The services between nodes. Their messages are in [`raftline_proto::internal`].
pub mod internal {
    tonic::include_proto!("raftline.internal.v1");
}

// Large windows and frames double the throughput of bulk data over the defaults.
const STREAM_WINDOW_BYTES: u32 = 8 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 32 << 20;
/// What a client may send to a broker ahead of its handlers. No budget covers that, so it is kept small.
const BROKER_STREAM_WINDOW_BYTES: u32 = 1 << 20;
const BROKER_CONNECTION_WINDOW_BYTES: u32 = 4 << 20;
/// A connection keeps a buffer for the largest frame that it has read.
const BROKER_FRAME_BYTES: u32 = 128 << 10;
const FRAME_BYTES: u32 = 1 << 20;
const MAX_STREAMS_PER_CONNECTION: u32 = 1024;
/// Room for the largest token, and for the groups in it when a node passes the call on.
const MAX_HEADER_BYTES: u32 = 60 << 10;

/// How soon a peer that vanished without closing its connection is dropped. Failover never waits
/// for this: it only frees the connection.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Raises the message limit of a generated client or server to ours.
#[macro_export]
macro_rules! with_limits {
    ($stub:expr) => {
        $stub.max_decoding_message_size(::raftline_proto::limits::MAX_MESSAGE_BYTES)
    };
}

pub fn server() -> Server {
    Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .http2_max_header_list_size(MAX_HEADER_BYTES)
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
}

pub fn broker_server() -> Server {
    server()
        .initial_stream_window_size(BROKER_STREAM_WINDOW_BYTES)
        .initial_connection_window_size(BROKER_CONNECTION_WINDOW_BYTES)
        .max_frame_size(BROKER_FRAME_BYTES)
}

/// The connections of `listener`, for `serve_with_incoming`, which sets no socket options itself.
pub fn incoming(listener: TcpListener) -> impl Stream<Item = io::Result<TcpStream>> {
    TcpListenerStream::new(listener)
        .then(|accepted| async {
            match accepted {
                Ok(socket) => socket.set_nodelay(true).ok().map(|()| socket),
                Err(error) => {
                    // Usually the process is out of descriptors, and trying again at once would spin.
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    None
                }
            }
        })
        .filter_map(|socket| socket.map(Ok))
}
