//! Cuts a connection's bytes into requests. Memory follows what has arrived, not what is announced.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures::FutureExt;
use futures::future::BoxFuture;
use raftline_proto::Error;
use raftline_proto::limits::MAX_MESSAGE_BYTES;
use raftline_server::{Caller, Hold, STRANGER_BYTES};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

use super::errors::bad_request;

/// The limit for every request but Produce. Decoded, these take many times their size.
const MAX_SMALL_FRAME_BYTES: usize = 8 << 20;
/// An API key, a version and a correlation id.
const MIN_FRAME_BYTES: usize = 8;
const PRODUCE_KEY: [u8; 2] = [0, 0];
const MIN_READ_BYTES: usize = 8 << 10;
/// A connection that is quiet for this long gives its buffer back.
const RELEASE_AFTER: Duration = Duration::from_secs(2);

pub struct Frames<R> {
    socket: R,
    buffer: BytesMut,
    admission: Admission,
    /// The next frames are messages of SASL, with no header.
    pub is_bare: bool,
}

/// Whether the request at the start of the buffer may be read.
#[derive(Default)]
enum Admission {
    #[default]
    Unasked,
    /// It is kept here so that it does not lose its turn when a read is cancelled.
    Waiting(BoxFuture<'static, Hold>),
    Granted(Hold),
}

impl<R: AsyncRead + Unpin> Frames<R> {
    pub fn new(socket: R) -> Self {
        Self { socket, buffer: BytesMut::new(), admission: Admission::Unasked, is_bare: false }
    }

    /// The next request without its length, or `None` if the client has gone between two. It waits for
    /// the caller's quota and for memory. Nothing is lost when this is cancelled.
    pub async fn next(&mut self, caller: Option<&Caller>) -> Result<Option<(Bytes, Hold)>, Error> {
        let mut patience = RELEASE_AFTER;
        loop {
            let length = self.announced(caller.is_none_or(|caller| caller.link.is_known()))?;
            let missing = length.map_or(0, |length| (length + 4).saturating_sub(self.buffer.len()));
            if let (Some(length), Some(caller)) = (length.filter(|_| self.buffer.len() >= 6), caller) {
                self.admit(length, caller).await;
            }
            if let (Some(length), 0) = (length, missing) {
                let mut hold = match std::mem::take(&mut self.admission) {
                    Admission::Granted(hold) => hold,
                    _ => Hold::default(),
                };
                hold.arrived();
                self.buffer.advance(4);
                return Ok(Some((self.buffer.split_to(length).freeze(), hold)));
            }
            self.buffer.reserve(missing.min(8 * self.buffer.len()).max(MIN_READ_BYTES));
            match timeout(patience, self.socket.read_buf(&mut self.buffer)).await {
                Ok(Ok(1..)) => {}
                Err(_) => {
                    self.buffer = BytesMut::from(&self.buffer[..]);
                    patience = Duration::MAX;
                }
                _ if self.buffer.is_empty() => return Ok(None),
                _ => return Err(bad_request(format!("a request ends after {} bytes", self.buffer.len()))),
            }
        }
    }

    /// Waits until the client closes the connection, or for ever once it has sent much that is still to be taken.
    /// Nothing is lost when this is cancelled.
    pub async fn hang_up(&mut self) {
        while self.buffer.len() < MIN_READ_BYTES {
            if !matches!(self.socket.read_buf(&mut self.buffer).await, Ok(1..)) {
                return;
            }
        }
        std::future::pending().await
    }

    async fn admit(&mut self, length: usize, caller: &Caller) {
        if let Admission::Unasked = self.admission {
            let (caller, produces) = (caller.clone(), self.buffer[4..6] == PRODUCE_KEY);
            let mut wait = caller.admit(length, produces).boxed();
            self.admission = match (&mut wait).now_or_never() {
                Some(hold) => Admission::Granted(hold),
                None => {
                    // The buffer is as large as the last request was, and is not counted while it waits.
                    self.buffer = BytesMut::from(&self.buffer[..]);
                    Admission::Waiting(wait)
                }
            };
        }
        if let Admission::Waiting(wait) = &mut self.admission {
            self.admission = Admission::Granted(wait.await);
        }
    }

    fn announced(&self, has_logged_in: bool) -> Result<Option<usize>, Error> {
        let Some(length) = self.buffer.first_chunk().copied().map(i32::from_be_bytes) else {
            return Ok(None);
        };
        let is_small = self.buffer.get(4..6).is_some_and(|key| key != PRODUCE_KEY);
        let least = if self.is_bare { 0 } else { MIN_FRAME_BYTES };
        let limit = match (has_logged_in, is_small) {
            (false, _) => STRANGER_BYTES,
            (true, true) => MAX_SMALL_FRAME_BYTES,
            (true, false) => MAX_MESSAGE_BYTES,
        };
        match usize::try_from(length) {
            Ok(length) if (least..=limit).contains(&length) => Ok(Some(length)),
            _ => {
                Err(bad_request(format!("a request claims {length} bytes, and may have {least} to {limit}")))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn requests_come_out_whole_and_a_cut_one_is_an_error() {
        let mut frames = Frames::new(&b"\0\0\0\x08abcdefgh\0\0\0\x09123456789\0\0\0\x09cut"[..]);
        assert_eq!(frames.next(None).await.unwrap().unwrap().0, "abcdefgh");
        assert_eq!(frames.next(None).await.unwrap().unwrap().0, "123456789");
        assert_eq!(frames.next(None).await.err().unwrap().message, "a request ends after 7 bytes");
    }

    #[tokio::test]
    async fn a_claimed_length_is_checked_and_never_allocated() {
        for refused in [&b"\x7f\xff\xff\xff"[..], b"\xff\xff\xff\xff", b"\0\0\0\x03abc", b"\x01\0\0\0\0\x03"]
        {
            assert!(
                Frames::new(refused).next(None).await.err().unwrap().message.starts_with("a request claims")
            );
        }
        let mut frames = Frames::new(&b"\x03\0\0\0\0\0"[..]);
        assert!(frames.next(None).await.is_err());
        assert!(frames.buffer.capacity() <= 4 * MIN_READ_BYTES);
    }
}
