//! gRPC connections, set up the same way on every node and client.

mod burst;
mod connector;
mod contacts;
mod dialer;
pub mod shared;
mod standard;
pub mod tls;

use std::io;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio_stream::wrappers::TcpListenerStream;
use tokio_stream::{Stream, StreamExt};
use tonic::transport::Server;

pub use burst::Burst;
pub use contacts::{Contacts, Patience};
pub use dialer::{Channel, Dialer, NODE_HEADER};
pub use standard::{DESCRIPTORS, Health, standard_services};

use crate::{Error, ErrorCode};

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

/// How soon a peer that vanished without closing its connection is dropped. Failover never waits
/// for this: it only frees the connection.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Raises the message limit of a generated client or server to ours.
#[macro_export]
macro_rules! with_limits {
    ($stub:expr) => {
        $stub.max_decoding_message_size($crate::limits::MAX_MESSAGE_BYTES)
    };
}

/// Splits `HOST:PORT`. An IPv6 host goes in brackets, which it keeps.
pub fn split_address(address: &str) -> Result<(&str, u16), Error> {
    let valid_host = |host: &str| match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(v6) => v6.parse::<std::net::Ipv6Addr>().is_ok(),
        None => {
            (1..=253).contains(&host.len())
                && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
        }
    };
    address
        .rsplit_once(':')
        .and_then(|(host, port)| Some((host, port.parse().ok()?)))
        .filter(|(host, _)| valid_host(host))
        .ok_or_else(|| {
            Error::new(ErrorCode::InvalidRequest, format!("{address:?} is not an address"))
                .with_help("write it as HOST:PORT, like 127.0.0.1:9092")
        })
}

pub fn check_listener_name(name: &str) -> Result<(), Error> {
    if (1..=64).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    {
        return Ok(());
    }
    Err(Error::new(ErrorCode::InvalidRequest, format!("{name:?} is not a name for a listener"))
        .with_help("use 1 to 64 of the characters a-z, A-Z, 0-9, '_' and '-'"))
}

pub fn server() -> Server {
    Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_needs_a_host_and_a_port() {
        assert_eq!(split_address("broker-1.example:9092"), Ok(("broker-1.example", 9092)));
        assert_eq!(split_address("[::1]:9092"), Ok(("[::1]", 9092)));
        for bad in ["", "host", ":9092", "host:", "host:99999", "http://host:1", "::1:9092", "a b:1"] {
            assert!(split_address(bad).is_err(), "{bad}");
        }
    }
}
