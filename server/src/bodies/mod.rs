//! Puts the bodies of HTTP requests and responses under the limits on memory, and the quota for producing.

mod framing;
mod gzip;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::future::BoxFuture;
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};

use self::framing::{Announced, Framing};
use self::gzip::Inflated;
use crate::{Busy, Caller, Hold, Link};

const ENCODING: &str = "grpc-encoding";

/// What a call holds for its latest message. A handler may have that until it has answered.
#[derive(Clone, Default)]
pub struct Received(Arc<Mutex<Hold>>);

impl Received {
    /// For the handler of a stream that keeps a message while it reads the next.
    pub fn take(&self) -> Hold {
        let mut hold = self.0.lock();
        if hold.is_owed() { Hold::default() } else { std::mem::take(&mut hold) }
    }

    pub(crate) fn shrink_to(&self, bytes: usize) {
        self.0.lock().shrink_to(bytes);
    }
}

/// Makes each message of a gRPC call wait for room, and for the quota if it `produces`. The result
/// must be kept until the call is answered.
pub fn meter_request(request: &mut Request<Body>, caller: &Caller, produces: bool) -> Received {
    let received = Received::default();
    if !caller.link.is_node() {
        let framing = Framing::new(request.uri().path());
        *request.body_mut() = Body::new(Incoming {
            body: std::mem::take(request.body_mut()),
            caller: caller.clone(),
            produces,
            framing,
            received: received.clone(),
            waiting: None,
            rest: None,
        });
    }
    if request.headers().get(ENCODING).is_some_and(|encoding| encoding == "gzip") {
        request.headers_mut().remove(ENCODING);
        *request.body_mut() = Body::new(Inflated {
            body: std::mem::take(request.body_mut()),
            path: request.uri().path().to_owned(),
            producer: produces.then(|| caller.clone()),
            received: received.clone(),
            arrived: Default::default(),
            inflating: None,
        });
    }
    request.extensions_mut().insert(received.clone());
    received
}

/// Counts what the connection has not sent yet. A handler that has counted its whole response puts an
/// `Arc<Hold>` among its extensions.
pub fn meter_response(mut response: Response<Body>, link: Arc<Link>, busy: Busy) -> Response<Body> {
    let whole = response.extensions_mut().remove::<Arc<Hold>>().filter(|hold| !hold.is_empty());
    response.map(
        |body| if link.is_node() { body } else { Body::new(Outgoing { body, link, whole, _busy: busy }) },
    )
}

struct Incoming {
    body: Body,
    caller: Caller,
    produces: bool,
    framing: Framing,
    received: Received,
    /// The start of a message, and its wait.
    waiting: Option<(Frame<Bytes>, BoxFuture<'static, Hold>)>,
    /// What followed the end of a large message in its frame.
    rest: Option<Bytes>,
}

impl http_body::Body for Incoming {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let this = self.get_mut();
        let mut hold = this.received.0.lock();
        let frame = loop {
            if let Some((_, wait)) = &mut this.waiting {
                *hold = ready!(wait.as_mut().poll(cx));
                break this.waiting.take().expect("it was just there").0;
            }
            let rest = this.rest.take().map(|rest| Poll::Ready(Some(Ok(Frame::data(rest)))));
            let mut frame = match rest.unwrap_or_else(|| Pin::new(&mut this.body).poll_frame(cx)) {
                Poll::Ready(Some(Ok(frame))) => frame,
                // The handler of a stream has done with the last message, and waits for the next.
                Poll::Pending if this.framing.missing == 0 => {
                    *hold = Hold::default();
                    return Poll::Pending;
                }
                other => return other,
            };
            // A message reaches its handler with its hold, before the next one waits for room.
            if let Some(data) =
                frame.data_mut().filter(|data| hold.is_owed() && data.len() > this.framing.missing)
            {
                this.rest = Some(data.split_off(this.framing.missing));
            }
            let Announced { bytes, memory } =
                frame.data_ref().map_or(Ok(Announced::default()), |data| this.framing.scan(data))?;
            if bytes == 0 {
                break frame;
            }
            // Whoever waits holds nothing, or all could wait for each other.
            *hold = Hold::default();
            this.waiting =
                Some((frame, Box::pin(this.caller.clone().admit_expanding(bytes, memory, this.produces))));
        };
        if this.framing.missing == 0 {
            hold.arrived();
        }
        Poll::Ready(Some(Ok(frame)))
    }
}

struct Outgoing {
    body: Body,
    link: Arc<Link>,
    whole: Option<Arc<Hold>>,
    _busy: Busy,
}

/// The connection drops this once it has written it.
struct Unsent {
    bytes: Bytes,
    _hold: Arc<Hold>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl http_body::Body for Outgoing {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        let count = |bytes: Bytes| {
            let own = || Some(self.link.send(bytes.len())).filter(|hold| !hold.is_empty()).map(Arc::new);
            match self.whole.clone().or_else(own) {
                Some(hold) => Bytes::from_owner(Unsent { bytes, _hold: hold }),
                None => bytes,
            }
        };
        Poll::Ready(frame.map(|frame| Ok(frame?.map_data(count))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
