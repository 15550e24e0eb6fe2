//! Connects to a name, and ends the connection once the name leads somewhere else.
//!
//! Resolving on every connect is not enough. While DNS is out of date, a node's old address may
//! already be another node's, which accepts the connection and keeps it open for ever.

use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, lookup_host};
use tonic::transport::Uri;
use tower::{BoxError, ServiceExt};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RESOLVE_EVERY: Duration = Duration::from_secs(10);

pub struct Connection {
    socket: TcpStream,
    /// Ends when the name has moved, and is `None` from then on.
    watch: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

pub async fn connect(uri: Uri) -> Result<TokioIo<Connection>, BoxError> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let address = uri.authority().map(ToString::to_string).unwrap_or_default();
    let socket = connector.oneshot(uri).await?.into_inner();
    let peer = socket.peer_addr()?.ip();
    let watch = async move {
        if address.parse::<SocketAddr>().is_ok() {
            std::future::pending().await
        }
        moved_from(peer, || lookup_host(address.clone())).await;
    };
    Ok(TokioIo::new(Connection { socket, watch: Some(Box::pin(watch)) }))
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
        Pin::new(&mut self.socket).poll_read(cx, into)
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
