//! Receives replies without copying their payloads.
//!
//! tonic copies every frame into a buffer of its own. So the [`Channel`](crate::Channel) keeps the frames of each
//! message aside, and gives tonic an empty message in its place. Statuses and trailers are still tonic's work.
//! A payload that came in one frame, as [`shared`](crate::shared) sends it, is decoded as a slice of that frame.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http_body::Frame;
use parking_lot::Mutex;
use prost::Message;
use raftline_proto::limits::MAX_MESSAGE_BYTES;
use tonic::body::Body;
use tonic::{Request, Response, Result, Status, Streaming};

/// Whether the message is compressed, and its length.
const PREFIX_BYTES: usize = 5;

/// Makes a call on a [`Channel`](crate::Channel), as in `reply(request, |request| client.fetch(request))`.
pub async fn reply<Q, M: Message + Default, F: Future<Output = Result<Response<M>>>>(
    request: Q,
    call: impl FnOnce(Request<Q>) -> F,
) -> Result<M> {
    let inbox = Inbox::default();
    call(inbox.attach(request)).await?;
    inbox.decode()
}

/// As [`reply`], for a stream of replies.
pub async fn replies<Q, M, F: Future<Output = Result<Response<Streaming<M>>>>>(
    request: Q,
    call: impl FnOnce(Request<Q>) -> F,
) -> Result<Replies<M>> {
    let inbox = Inbox::default();
    Ok(Replies { empty: call(inbox.attach(request)).await?.into_inner(), inbox })
}

pub struct Replies<M> {
    empty: Streaming<M>,
    inbox: Inbox,
}

impl<M: Message + Default> Replies<M> {
    /// Like [`Streaming::message`], and as cancel-safe.
    pub async fn message(&mut self) -> Result<Option<M>> {
        self.empty.message().await?.map(|_| self.inbox.decode()).transpose()
    }
}

/// The messages for which tonic has been given empty ones.
#[derive(Clone, Default)]
pub(crate) struct Inbox(Arc<Mutex<VecDeque<Frames>>>);

impl Inbox {
    fn attach<Q>(&self, request: Q) -> Request<Q> {
        let mut request = Request::new(request);
        request.extensions_mut().insert(self.clone());
        request
    }

    pub fn divert(self, body: Body) -> Body {
        Body::new(Diverted { body, inbox: self, arrived: Frames::default(), length: None })
    }

    fn decode<M: Message + Default>(&self) -> Result<M> {
        let frames = self.0.lock().pop_front().expect("the call was made on a Channel");
        M::decode(frames).map_err(|error| Status::internal(error.to_string()))
    }
}

struct Diverted {
    body: Body,
    inbox: Inbox,
    arrived: Frames,
    /// Of the message whose prefix has been read.
    length: Option<usize>,
}

impl Diverted {
    fn take_message(&mut self) -> Result<Option<Frames>> {
        if self.length.is_none() && self.arrived.len >= PREFIX_BYTES {
            let (flag, length) = (self.arrived.get_u8(), self.arrived.get_u32() as usize);
            if flag != 0 {
                return Err(Status::internal("the reply is compressed, or is not gRPC"));
            } else if length > MAX_MESSAGE_BYTES {
                let message = format!("the reply has {length} bytes, and the limit is {MAX_MESSAGE_BYTES}");
                return Err(Status::out_of_range(message));
            }
            self.length = Some(length);
        }
        Ok(self
            .length
            .take_if(|length| *length <= self.arrived.len)
            .map(|length| self.arrived.split_to(length)))
    }
}

impl http_body::Body for Diverted {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>>>> {
        loop {
            if let Some(message) = self.take_message()? {
                self.inbox.0.lock().push_back(message);
                return Poll::Ready(Some(Ok(Frame::data(Bytes::from_static(&[0; PREFIX_BYTES])))));
            }
            match ready!(Pin::new(&mut self.body).poll_frame(cx)?).map(Frame::into_data) {
                Some(Ok(data)) => self.arrived.push(data),
                _ if self.length.is_some() || self.arrived.has_remaining() => {
                    return Poll::Ready(Some(Err(Status::internal("the reply ends inside a message"))));
                }
                end => return Poll::Ready(end.and_then(|trailers| trailers.err()).map(Ok)),
            }
        }
    }
}

/// Bytes in the pieces in which they came.
#[derive(Default)]
struct Frames {
    /// None is empty.
    pieces: VecDeque<Bytes>,
    len: usize,
}

impl Frames {
    fn push(&mut self, piece: Bytes) {
        self.len += piece.len();
        self.pieces.extend(Some(piece).filter(|piece| !piece.is_empty()));
    }

    /// Up to `max` bytes of the first piece.
    fn pop(&mut self, max: usize) -> Bytes {
        let whole = self.pieces.pop_front_if(|piece| piece.len() <= max);
        let piece = whole.unwrap_or_else(|| self.pieces[0].split_to(max));
        self.len -= piece.len();
        piece
    }

    fn split_to(&mut self, len: usize) -> Frames {
        let mut front = Frames::default();
        while front.len < len {
            front.push(self.pop(len - front.len));
        }
        front
    }
}

impl Buf for Frames {
    fn remaining(&self) -> usize {
        self.len
    }

    fn chunk(&self) -> &[u8] {
        self.pieces.front().map_or(&[], |piece| piece)
    }

    fn advance(&mut self, mut count: usize) {
        self.len -= count;
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= count) {
            count -= piece.len();
        }
        if count > 0 {
            self.pieces[0].advance(count);
        }
    }

    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        if (1..=self.chunk().len()).contains(&len) {
            return self.pop(len);
        }
        let mut joined = BytesMut::with_capacity(len);
        joined.put(self.take(len));
        joined.freeze()
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, stream};
    use http_body_util::StreamBody;
    use raftline_proto::v1::{FetchResponse, FetchedPartition};
    use tonic::Code;
    use tonic::codec::Codec;
    use tonic::codegen::http::{HeaderMap, StatusCode};
    use tonic_prost::ProstCodec;

    use super::*;
    use crate::shared::frame;

    fn response(lengths: &[usize]) -> FetchResponse {
        let batches = lengths.iter().map(|&len| Bytes::from(vec![len as u8; len])).collect();
        FetchResponse { partitions: vec![FetchedPartition { batches, ..Default::default() }] }
    }

    /// The messages in `pieces`, and the code that ends them.
    fn receive(pieces: Vec<Bytes>, status: Status) -> (Vec<FetchResponse>, Code) {
        let (inbox, mut trailers) = (Inbox::default(), HeaderMap::new());
        status.add_header(&mut trailers).unwrap();
        let frames = pieces.into_iter().map(Frame::data).chain([Frame::trailers(trailers)]);
        let body =
            inbox.clone().divert(Body::new(StreamBody::new(stream::iter(frames.map(Ok::<_, Status>)))));
        let decoder = ProstCodec::<(), FetchResponse>::default().decoder();
        let empty = Streaming::new_response(decoder, body, StatusCode::OK, None, None);
        let (mut replies, mut messages) = (Replies { empty, inbox }, Vec::new());
        loop {
            match replies.message().now_or_never().unwrap() {
                Ok(Some(message)) => messages.push(message),
                Ok(None) => return (messages, Code::Ok),
                Err(status) => return (messages, status.code()),
            }
        }
    }

    #[test]
    fn messages_and_the_status_arrive_wherever_the_frames_are_cut() {
        let messages = vec![response(&[0, 3, 200]), FetchResponse::default(), response(&[9])];
        let bytes: Vec<u8> =
            messages.iter().flat_map(|one| frame(one.clone()).into_pieces()).flatten().collect();
        for size in 1..=bytes.len() {
            let pieces = bytes.chunks(size).flat_map(|piece| [Bytes::copy_from_slice(piece), Bytes::new()]);
            assert_eq!(receive(pieces.collect(), Status::aborted("")), (messages.clone(), Code::Aborted));
        }
    }

    #[test]
    fn a_large_payload_is_not_copied() {
        let sent = response(&[50_000, 60_000]);
        let (received, code) = receive(frame(sent.clone()).into_pieces().collect(), Status::ok(""));
        let place = |message: &FetchResponse| message.partitions[0].batches[1].as_ptr();
        assert_eq!((place(&received[0]), code), (place(&sent), Code::Ok));
    }

    #[test]
    fn a_reply_that_is_cut_short_compressed_or_too_large_is_an_error() {
        let cases: [(&[u8], _); 4] = [
            (&[0, 0], Code::Internal),
            (&[0, 0, 0, 0, 1], Code::Internal),
            (&[1, 0, 0, 0, 0], Code::Internal),
            (&[0, 255, 0, 0, 0], Code::OutOfRange),
        ];
        for (bytes, code) in cases {
            assert_eq!(receive(vec![Bytes::from_static(bytes)], Status::ok("")), (Vec::new(), code));
        }
    }
}
