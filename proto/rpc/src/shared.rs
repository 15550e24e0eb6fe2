//! Replies whose payloads reach the socket without a copy.
//!
//! tonic encodes every message into a buffer of its own. So a handler hands it an empty reply, with the
//! real body beside it, and the server's outermost layer puts that in its place.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use http_body::Frame;
use http_body_util::StreamBody;
use parking_lot::Mutex;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use raftline_proto::internal::{LeaderMessage, PullMetadataResponse};
use raftline_proto::{SHARED_BYTES, SegmentedBuf, v1};
use tonic::body::Body;
use tonic::codegen::http::{self, HeaderMap};
use tonic::{Response, Status};

pub trait Share: Message + Default + 'static {
    /// Writes what `encode` would, with the fields in another order.
    fn share(self, out: &mut SegmentedBuf);
}

impl Share for LeaderMessage {
    fn share(self, out: &mut SegmentedBuf) {
        let LeaderMessage { updates } = self;
        share_each(updates, 7, |update| std::mem::take(&mut update.batches), out);
    }
}

impl Share for v1::FetchResponse {
    fn share(self, out: &mut SegmentedBuf) {
        let v1::FetchResponse { partitions } = self;
        share_each(partitions, 3, |partition| std::mem::take(&mut partition.batches), out);
    }
}

/// It is copied, so that a message which waits for its reader keeps no batch alive.
impl Share for v1::SubscribeResponse {
    fn share(self, out: &mut SegmentedBuf) {
        out.tail().reserve(self.encoded_len());
        self.encode_raw(out.tail());
    }
}

impl Share for PullMetadataResponse {
    fn share(mut self, out: &mut SegmentedBuf) {
        let entries = std::mem::take(&mut self.entries);
        share_each(entries, 2, |one| Some(std::mem::take(&mut one.entry)).filter(|it| !it.is_empty()), out);
        self.encode_raw(out.tail());
    }
}

/// Writes the items of field 1. `take` removes an item's payloads, which are its field `number`.
fn share_each<T: Message, P: IntoIterator<Item = Bytes>>(
    items: Vec<T>,
    number: u32,
    take: impl Fn(&mut T) -> P,
    out: &mut SegmentedBuf,
) {
    let begin = |number, len: usize, out: &mut SegmentedBuf| {
        encode_key(number, WireType::LengthDelimited, out.tail());
        encode_varint(len as u64, out.tail());
    };
    out.tail()
        .reserve(items.iter().map(|item| item.encoded_len() + 8).filter(|len| *len < SHARED_BYTES).sum());
    for mut item in items {
        begin(1, item.encoded_len(), out);
        let payloads = take(&mut item);
        item.encode_raw(out.tail());
        for payload in payloads {
            begin(number, payload.len(), out);
            out.attach(payload);
        }
    }
}

#[derive(Clone)]
struct RealBody(Arc<Mutex<Body>>);

/// The server must have a layer that calls [`unwrap`].
pub fn reply<M: Share>(message: M) -> Response<M> {
    wrap(M::default(), stream::iter([Ok(frame(message))]))
}

/// As [`reply`], for a stream.
pub fn replies<M: Share>(
    messages: impl Stream<Item = Result<M, Status>> + Send + 'static,
) -> Response<BoxStream<'static, Result<M, Status>>> {
    framed_replies(messages.map(|message| message.map(frame)))
}

/// As [`replies`], for messages that have been through [`frame`].
pub fn framed_replies<M: Share>(
    frames: impl Stream<Item = Result<SegmentedBuf, Status>> + Send + 'static,
) -> Response<BoxStream<'static, Result<M, Status>>> {
    wrap(stream::empty().boxed(), frames)
}

pub fn unwrap(mut response: http::Response<Body>) -> http::Response<Body> {
    if let Some(RealBody(body)) = response.extensions_mut().remove() {
        *response.body_mut() = std::mem::take(&mut *body.lock());
    }
    response
}

fn wrap<T>(
    empty: T,
    messages: impl Stream<Item = Result<SegmentedBuf, Status>> + Send + 'static,
) -> Response<T> {
    // The connection asks for nothing after the trailers.
    let frames = messages.chain(stream::iter([Err(Status::ok(""))])).flat_map(|message| {
        let frames: Vec<_> = match message {
            Ok(message) => message.into_pieces().map(Frame::data).collect(),
            Err(status) => vec![Frame::trailers(trailers(&status))],
        };
        stream::iter(frames.into_iter().map(Ok::<_, Infallible>))
    });
    let mut response = Response::new(empty);
    response.extensions_mut().insert(RealBody(Arc::new(Mutex::new(Body::new(StreamBody::new(frames))))));
    response
}

pub fn frame(message: impl Share) -> SegmentedBuf {
    let mut segmented_buf = SegmentedBuf::default();
    segmented_buf.tail().put_u8(0);
    segmented_buf.tail().put_u32(message.encoded_len() as u32);
    message.share(&mut segmented_buf);
    segmented_buf
}

fn trailers(status: &Status) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    // It fails only for a message that no header can hold, and then the code is there already.
    _ = status.add_header(&mut trailers);
    trailers
}

#[cfg(test)]
mod tests {
    use bytes::Buf;
    use raftline_proto::internal::{CommittedEntry, Update};

    use super::*;

    fn check<M: Share + Clone + PartialEq>(message: M) {
        let mut segmented_buf = frame(message.clone());
        assert_eq!(
            (segmented_buf.get_u8(), segmented_buf.get_u32() as usize),
            (0, segmented_buf.remaining())
        );
        assert!(M::decode(segmented_buf).unwrap() == message);
    }

    #[test]
    fn a_shared_message_decodes_to_itself() {
        let batches = [0, 3, 200, 50_000].map(|len| Bytes::from(vec![9; len])).to_vec();
        let update = Update { token: 5, held_by_all: 7, batches: batches.clone(), ..Default::default() };
        check(LeaderMessage::default());
        check(LeaderMessage { updates: vec![update.clone(), Update::default(), update] });
        let partition =
            v1::FetchedPartition { batches: batches.clone(), high_watermark: 8, ..Default::default() };
        check(v1::FetchResponse { partitions: vec![partition.clone(), partition] });
        let entries = batches.into_iter().map(|entry| CommittedEntry { offset: 4, entry }).collect();
        check(PullMetadataResponse { entries, snapshot_needed: true });
    }
}
