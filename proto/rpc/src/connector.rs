//! Connects to a name, and ends the connection once the name leads somewhere else.
//!
//! Resolving on every connect is not enough. While DNS is out of date, a node's old address may
//! already be another node's, which accepts the connection and keeps it open for ever.

use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use raftline_proto::{Error, ErrorCode};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;
use tonic::transport::Uri;
use tower::{BoxError, ServiceExt};

use crate::ReadAhead;
use crate::tls::{NODE_NAME, explain};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const RESOLVE_EVERY: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Connector {
    pub tls: Option<Arc<Mutex<Arc<ClientConfig>>>>,
    pub falls_back: bool,
    pub between_nodes: bool,
    /// Why TLS ended the latest connection. A server refuses a client's certificate only after the
    /// handshake, and HTTP/2 then reports no more than a closed connection.
    pub refusal: Mutex<Option<Error>>,
}

pub struct Connection {
    socket: Either<TcpStream, Box<TlsStream<ReadAhead>>>,
    connector: Arc<Connector>,
    /// Ends when the name has moved, and is `None` from then on.
    watch: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

impl Connector {
    pub async fn connect(self: Arc<Self>, uri: Uri) -> Result<TokioIo<Connection>, BoxError> {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let address = uri.authority().map(ToString::to_string).unwrap_or_default();
        let socket = connector.clone().oneshot(uri.clone()).await;
        *self.refusal.lock() = None;
        let socket = socket?.into_inner();
        let peer = socket.peer_addr()?.ip();
        let socket = match self.tls.as_ref().map(|config| config.lock().clone()) {
            None => Either::Left(socket),
            Some(config) => {
                let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
                let name = ServerName::try_from(if self.between_nodes { NODE_NAME } else { host })?;
                let handshake = TlsConnector::from(config).connect(name.to_owned(), ReadAhead::new(socket));
                let socket = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await;
                match socket.map_err(|_| "no answer to the TLS handshake")? {
                    Err(error) if self.falls_back && is_not_tls(&error) => {
                        Either::Left(connector.oneshot(uri).await?.into_inner())
                    }
                    socket => Either::Right(Box::new(socket.inspect_err(|error| self.note(error))?)),
                }
            }
        };
        let watch = async move {
            if address.parse::<SocketAddr>().is_ok() {
                std::future::pending().await
            }
            moved_from(peer, || lookup_host(address.clone())).await;
        };
        Ok(TokioIo::new(Connection { socket, connector: self, watch: Some(Box::pin(watch)) }))
    }

    /// A node keeps trying: certificates are replaced one node at a time.
    fn note(&self, error: &io::Error) {
        if let Some(error) = explain(error, if self.between_nodes { "the node" } else { "the server" }) {
            let code = if self.between_nodes { ErrorCode::Unavailable } else { error.code };
            *self.refusal.lock() = Some(Error { code, ..error });
        }
    }
}

fn is_not_tls(error: &io::Error) -> bool {
    matches!(error.get_ref().and_then(|error| error.downcast_ref()), Some(rustls::Error::InvalidMessage(_)))
}

/// A lookup that fails proves nothing: an outage of DNS must not end connections that work.
async fn moved_from<F, A>(peer: IpAddr, mut resolve: impl FnMut() -> F)
where
    F: Future<Output = io::Result<A>>,
    A: Iterator<Item = SocketAddr>,
{
    loop {
        tokio::time::sleep(RESOLVE_EVERY).await;
        if resolve().await.is_ok_and(|mut found| found.all(|address| address.ip() != peer)) {
            return;
        }
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, into: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.watch.take_if(|watch| watch.as_mut().poll(cx).is_ready());
        if self.watch.is_none() {
            let cause = "its name now leads to another address";
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::ConnectionReset, cause)));
        }
        Pin::new(&mut self.socket)
            .poll_read(cx, into)
            .map(|read| read.inspect_err(|it| self.connector.note(it)))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
