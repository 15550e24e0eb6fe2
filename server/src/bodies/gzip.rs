//! Inflates the gzip messages of a gRPC call, so that the limits on a request hold for what it expands to.

use std::io::Read;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use http_body::Frame;
use raftline_proto::limits::MAX_MESSAGE_BYTES;
use raftline_proto::{Error, ErrorCode};
use tokio::task::JoinHandle;
use tonic::Status;
use tonic::body::Body;

use super::framing::{Framing, PREFIX_BYTES};
use crate::{Caller, Flow, Received};

/// Passes on each message whole, and as if it had not been compressed.
pub(crate) struct Inflated {
    pub body: Body,
    pub path: String,
    /// Whose quota for producing the messages count against.
    pub producer: Option<Caller>,
    pub received: Received,
    pub arrived: BytesMut,
    /// With the size of the message as it came.
    pub inflating: Option<(usize, JoinHandle<Result<Bytes, Error>>)>,
}

impl http_body::Body for Inflated {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let this = self.get_mut();
        loop {
            if let Some((size, task)) = &mut this.inflating {
                let (size, outcome) = (*size, ready!(Pin::new(task).poll(cx)));
                this.inflating = None;
                let message = outcome.map_err(|error| Status::unavailable(error.to_string()))??;
                this.producer
                    .iter()
                    .for_each(|caller| _ = caller.charge(Flow::In, message.len().saturating_sub(size)));
                // Its hold may also be for the next message, if that has begun.
                if this.arrived.is_empty() {
                    this.received.shrink_to(message.len());
                }
                return Poll::Ready(Some(Ok(Frame::data(message))));
            }
            if let Some(&[is_compressed, a, b, c, d]) = this.arrived.first_chunk() {
                let size = PREFIX_BYTES + u32::from_be_bytes([a, b, c, d]) as usize;
                if size > PREFIX_BYTES + MAX_MESSAGE_BYTES {
                    return Poll::Ready(Some(Err(too_large().into())));
                } else if size <= this.arrived.len() {
                    let (message, path) = (this.arrived.split_to(size).freeze(), this.path.clone());
                    if is_compressed != 1 {
                        return Poll::Ready(Some(Ok(Frame::data(message))));
                    }
                    this.inflating =
                        Some((size, tokio::task::spawn_blocking(move || inflate(message, &path))));
                    continue;
                }
            }
            match ready!(Pin::new(&mut this.body).poll_frame(cx)).transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => this.arrived.extend_from_slice(&data),
                Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                // The decoder says what is wrong with a message that is cut short.
                None => {
                    return Poll::Ready(
                        (!this.arrived.is_empty()).then(|| Ok(Frame::data(this.arrived.split().freeze()))),
                    );
                }
            }
        }
    }
}

fn inflate(mut message: Bytes, path: &str) -> Result<Bytes, Error> {
    message.advance(PREFIX_BYTES);
    let mut inflated = vec![0; PREFIX_BYTES];
    let mut decoder = flate2::bufread::MultiGzDecoder::new(&message[..]).take(MAX_MESSAGE_BYTES as u64 + 1);
    let size = decoder.read_to_end(&mut inflated).map_err(|cause| {
        Error::new(ErrorCode::InvalidRequest, format!("the request is not valid gzip: {cause}"))
    })?;
    if size > MAX_MESSAGE_BYTES {
        return Err(too_large());
    }
    inflated[1..PREFIX_BYTES].copy_from_slice(&(size as u32).to_be_bytes());
    Framing::new(path).scan(&inflated)?;
    Ok(inflated.into())
}

fn too_large() -> Error {
    Error::new(
        ErrorCode::LimitExceeded,
        format!("a request may have {MAX_MESSAGE_BYTES} bytes, compressed or not"),
    )
}
