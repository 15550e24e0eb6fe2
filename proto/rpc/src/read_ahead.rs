//! A socket for TLS, which would otherwise make a system call for every 4 KiB that it reads.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::io::poll_read_buf;

const BURST_BYTES: usize = 128 << 10;

/// It has a buffer only while bytes pour in, so an idle connection costs nothing more.
pub struct ReadAhead {
    socket: TcpStream,
    ahead: BytesMut,
    /// The last read got all that it had room for.
    is_pouring: bool,
}

impl ReadAhead {
    pub fn new(socket: TcpStream) -> ReadAhead {
        ReadAhead { socket, ahead: BytesMut::new(), is_pouring: false }
    }
}

impl AsyncRead for ReadAhead {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, into: &mut ReadBuf) -> Poll<io::Result<()>> {
        let ReadAhead { socket, ahead, is_pouring } = self.get_mut();
        if ahead.is_empty() {
            if !*is_pouring {
                *ahead = BytesMut::new();
                ready!(Pin::new(socket).poll_read(cx, into))?;
                *is_pouring = into.remaining() == 0;
                return Poll::Ready(Ok(()));
            }
            ahead.reserve(BURST_BYTES);
            let read = poll_read_buf(Pin::new(socket), cx, ahead)?;
            *is_pouring = ahead.len() >= BURST_BYTES;
            if read.is_pending() {
                *ahead = BytesMut::new();
                return Poll::Pending;
            }
        }
        let count = ahead.len().min(into.remaining());
        into.put_slice(&ahead[..count]);
        ahead.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ReadAhead {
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
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
