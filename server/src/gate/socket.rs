//! A connection's bytes, with or without TLS. It ends when its link is closed, whoever holds it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use raftline_rpc::ReadAhead;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tonic::transport::server::Connected;

use super::register::Seat;
use crate::{Flow, Link};

type Stream = Either<TcpStream, Box<TlsStream<ReadAhead>>>;

/// One task must do both the reading and the writing.
pub struct Socket {
    stream: Stream,
    seat: Seat,
}

impl Socket {
    pub(crate) fn new(stream: Stream, seat: Seat) -> Socket {
        Socket { stream, seat }
    }

    pub fn link(&self) -> &Arc<Link> {
        &self.seat.link
    }

    fn open(&mut self, cx: &Context) -> io::Result<Pin<&mut Stream>> {
        let link = &self.seat.link;
        link.waker.register(cx.waker());
        if link.is_closed() {
            Err(io::ErrorKind::ConnectionAborted.into())
        } else {
            Ok(Pin::new(&mut self.stream))
        }
    }

    fn count(&self, flow: Flow, bytes: usize) {
        self.seat.link.moved[flow as usize].fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

impl Connected for Socket {
    type ConnectInfo = Arc<Link>;

    fn connect_info(&self) -> Arc<Link> {
        self.link().clone()
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, into: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.open(cx)?;
        // A first call may be large, and its password still be under check. So this is no error yet.
        if self.link().has_sent_too_much() {
            return Poll::Pending;
        }
        let before = into.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, into))?;
        self.count(Flow::In, into.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(self.open(cx)?.poll_write(cx, bytes))?;
        self.count(Flow::Out, written);
        Poll::Ready(Ok(written))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(self.open(cx)?.poll_write_vectored(cx, slices))?;
        self.count(Flow::Out, written);
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.open(cx)?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.open(cx)?.poll_shutdown(cx)
    }
}
