//! A stream of produce requests is served in rounds. The requests that arrive during one make up the next.

use std::pin::pin;
use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use prost::Message;
use raftline_proto::Error;
use raftline_proto::limits::MAX_BATCHES_IN_FLIGHT;
use raftline_server::{Caller, Hold};

use super::{Request, Response, Session};
use crate::proxy::Proxy;

/// A round takes no further request once it has this much.
const ROUND_BYTES: usize = 4 << 20;
const ROUND_REQUESTS: usize = 4096;

/// Each comes with the memory that it counts for.
type Requests = BoxStream<'static, Result<(Request, Hold), Error>>;

struct Inbox {
    requests: Requests,
    /// The next round so far, and its size.
    round: Vec<(Request, Hold)>,
    bytes: usize,
    max_requests: usize,
    /// How the stream ends, once the requests before that are answered.
    end: Option<Result<(), Error>>,
}

impl Inbox {
    fn has_room(&self) -> bool {
        self.end.is_none() && self.bytes < ROUND_BYTES && self.round.len() < self.max_requests
    }

    /// It is cancel-safe.
    async fn read_one(&mut self) {
        match self.requests.try_next().await {
            Ok(Some(request)) => self.bytes += self.round.push_mut(request).0.encoded_len(),
            end => self.end = Some(end.map(drop)),
        }
    }

    /// A request that breaks a rule ends the stream, after those before it.
    fn take_round(&mut self, session: &Session) -> (Vec<Request>, Vec<Hold>) {
        // Each response carries a copy of a kept producer, and more could not be resumed anyway.
        self.max_requests = if session.kept.is_some() { MAX_BATCHES_IN_FLIGHT } else { ROUND_REQUESTS };
        self.bytes = 0;
        let check = |(request, hold)| {
            let verdict = session.check(&request).inspect_err(|error| self.end = Some(Err(error.clone())));
            verdict.ok().map(|()| (request, hold))
        };
        std::mem::take(&mut self.round).into_iter().map_while(check).unzip()
    }
}

impl Proxy {
    pub fn produce_stream(
        self: Arc<Self>,
        caller: Caller,
        requests: Requests,
    ) -> impl Stream<Item = Result<Response, Error>> {
        let inbox = Inbox { requests, round: Vec::new(), bytes: 0, max_requests: 1, end: None };
        let rounds = futures::stream::try_unfold(
            (self, caller, inbox, None),
            |(proxy, caller, mut inbox, session)| async move {
                if inbox.round.is_empty() && inbox.end.is_none() {
                    inbox.read_one().await;
                }
                let Some((first, _)) = inbox.round.first() else {
                    return inbox.end.unwrap_or(Ok(())).map(|()| None);
                };
                let mut session = session.map_or_else(|| Session::new(first), Ok)?;
                let responses = proxy.serve_round(&caller, &mut session, &mut inbox).await?;
                Ok(Some((futures::stream::iter(responses).map(Ok), (proxy, caller, inbox, Some(session)))))
            },
        );
        rounds.try_flatten()
    }

    /// Reading goes on meanwhile: a request that is left half read would count against its sender as a stall.
    async fn serve_round(
        &self,
        caller: &Caller,
        session: &mut Session,
        inbox: &mut Inbox,
    ) -> Result<Vec<Response>, Error> {
        let (requests, _holds) = inbox.take_round(session);
        if requests.is_empty() {
            return Ok(Vec::new());
        }
        let topic = self.writable(caller, &session.topic)?;
        let mut serving = pin!(self.round(session, &topic, requests));
        loop {
            tokio::select! {
                biased;
                () = inbox.read_one(), if inbox.has_room() => {}
                responses = &mut serving => return responses,
            }
        }
    }
}
