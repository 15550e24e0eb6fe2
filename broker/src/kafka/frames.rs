//! Cuts a connection's bytes into requests. Memory follows what has arrived, not what is announced.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use raftline_proto::Error;
use raftline_proto::limits::MAX_MESSAGE_BYTES;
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
/// Kafka's `connections.max.idle.ms`, by which clients set their own.
const IDLE_LIMIT: Duration = Duration::from_secs(600);

pub struct Frames<R> {
    socket: R,
    buffer: BytesMut,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    pub fn new(socket: R) -> Self {
        Self { socket, buffer: BytesMut::new() }
    }

    /// The next request without its length, or `None` if the client has gone or gone quiet between
    /// two. Nothing is lost when this is cancelled.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        let mut patience = RELEASE_AFTER;
        loop {
            let length = self.announced()?;
            let missing = length.map_or(0, |length| (length + 4).saturating_sub(self.buffer.len()));
            if let (Some(length), 0) = (length, missing) {
                self.buffer.advance(4);
                return Ok(Some(self.buffer.split_to(length).freeze()));
            }
            self.buffer.reserve(missing.min(8 * self.buffer.len()).max(MIN_READ_BYTES));
            match timeout(patience, self.socket.read_buf(&mut self.buffer)).await {
                Ok(Ok(1..)) => {}
                Err(_) if patience == RELEASE_AFTER => {
                    self.buffer = BytesMut::from(&self.buffer[..]);
                    patience = IDLE_LIMIT;
                }
                _ if self.buffer.is_empty() => return Ok(None),
                _ => return Err(bad_request(format!("a request ends after {} bytes", self.buffer.len()))),
            }
        }
    }

    fn announced(&self) -> Result<Option<usize>, Error> {
        let Some(length) = self.buffer.first_chunk().copied().map(i32::from_be_bytes) else {
            return Ok(None);
        };
        let is_small = self.buffer.get(4..6).is_some_and(|key| key != PRODUCE_KEY);
        let limit = if is_small { MAX_SMALL_FRAME_BYTES } else { MAX_MESSAGE_BYTES };
        match usize::try_from(length) {
            Ok(length) if (MIN_FRAME_BYTES..=limit).contains(&length) => Ok(Some(length)),
            _ if self.buffer.starts_with(&[0x16, 0x03]) => {
                Err(bad_request("the client speaks TLS, and this port does not"))
            }
            _ => Err(bad_request(format!(
                "a request claims {length} bytes, and may have {MIN_FRAME_BYTES} to {limit}"
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn requests_come_out_whole_and_a_cut_one_is_an_error() {
        let mut frames = Frames::new(&b"\0\0\0\x08abcdefgh\0\0\0\x09123456789\0\0\0\x09cut"[..]);
        assert_eq!(frames.next().await.unwrap().unwrap(), "abcdefgh");
        assert_eq!(frames.next().await.unwrap().unwrap(), "123456789");
        assert_eq!(frames.next().await.unwrap_err().message, "a request ends after 7 bytes");
    }

    #[tokio::test]
    async fn a_claimed_length_is_checked_and_never_allocated() {
        for refused in [&b"\x7f\xff\xff\xff"[..], b"\xff\xff\xff\xff", b"\0\0\0\x03abc", b"\x01\0\0\0\0\x03"]
        {
            assert!(Frames::new(refused).next().await.unwrap_err().message.starts_with("a request claims"));
        }
        let mut frames = Frames::new(&b"\x03\0\0\0\0\0"[..]);
        assert!(frames.next().await.is_err());
        assert!(frames.buffer.capacity() <= 4 * MIN_READ_BYTES);
    }
}
