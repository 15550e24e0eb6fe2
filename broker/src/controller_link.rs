//! Which controller is active, and calls to it.
//!
//! Heartbeats find it, since they notice first when it is gone. Everything else follows them, over
//! a second connection so that a large transfer never delays a heartbeat. What clients ask for has further
//! ones, so that they cannot keep the metadata from this broker.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use raftline_metadata::access::Identity;
use raftline_proto::{Error, ErrorCode};
use raftline_rpc::{Channel, Contacts, Dialer};
use raftline_server::acting_for;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Status, Streaming};

const FORWARD_PATIENCE: Duration = Duration::from_secs(10);
/// A controller that has answered a heartbeat this recently has a quorum.
const RECENTLY: Duration = Duration::from_secs(1);
const MAX_STREAMS: usize = 64;
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub struct ControllerLink {
    pub(crate) contacts: Contacts,
    dialer: Dialer,
    /// The controller that last accepted a heartbeat stream.
    active: watch::Sender<Option<Active>>,
    last_heartbeat: Mutex<Option<Instant>>,
    streams: Arc<Semaphore>,
}

#[derive(Clone)]
struct Active {
    address: String,
    own: Channel,
    for_clients: Channel,
}

impl ControllerLink {
    pub fn new(dialer: &Dialer, controllers: &[String]) -> Result<Self, Error> {
        Ok(Self {
            contacts: Contacts::new(dialer, controllers)?,
            dialer: dialer.clone(),
            active: watch::Sender::default(),
            last_heartbeat: Mutex::default(),
            streams: Arc::new(Semaphore::new(MAX_STREAMS)),
        })
    }

    pub(crate) fn found(&self, address: &str) -> Result<(), Error> {
        let (own, for_clients) = (self.dialer.channel(address)?, self.dialer.channel(address)?);
        self.active.send_replace(Some(Active { address: address.into(), own, for_clients }));
        Ok(())
    }

    pub(crate) fn on_heartbeat_answered(&self) {
        *self.last_heartbeat.lock() = Some(Instant::now());
    }

    /// Calls the active controller, through failovers, until it gives a result or a final error.
    /// The call must be safe to repeat.
    pub async fn call<T, F>(&self, patience: Duration, call: impl FnMut(Channel) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        timeout(patience, self.call_until_answered(|active| Ok(active.own), call, &mut None))
            .await
            .unwrap_or_else(|_| Err(Error::no_quorum()))
    }

    /// As [`call`](Self::call), for a client whose rights have been checked here.
    pub async fn ask<T, F>(&self, patience: Duration, call: impl FnMut(Channel) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        timeout(patience, self.call_until_answered(|active| Ok(active.for_clients), call, &mut None))
            .await
            .unwrap_or_else(|_| Err(Error::no_quorum()))
    }

    /// Passes a client's request on, to be judged by its rights. Gives up soon enough for it to hear why.
    pub async fn forward<R: Clone, T, F>(
        &self,
        by: &Identity,
        request: R,
        call: impl Fn(Channel, R) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        self.forward_over(|active| Ok(active.for_clients), by, |channel| call(channel, request.clone())).await
    }

    /// As [`forward`](Self::forward), for a request that may take long. It ends when its client gives up, or when no
    /// controller has been heard for a while.
    pub async fn forward_long<R: Clone, T, F>(
        &self,
        by: &Identity,
        request: R,
        call: impl Fn(Channel, R) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        let (call, mut last) =
            (|channel: Channel| call(channel.acting_for(acting_for(by)), request.clone()), None);
        let lost = async {
            sleep(FORWARD_PATIENCE).await;
            while self.last_heartbeat.lock().is_some_and(|heard| heard.elapsed() < FORWARD_PATIENCE) {
                sleep(RECENTLY).await;
            }
        };
        tokio::select! {
            answer = self.call_until_answered(|active| Ok(active.for_clients), call, &mut last) => answer,
            () = lost => Err(Error::no_quorum()),
        }
    }

    /// As [`forward`](Self::forward), over a connection of its own: a stream that nobody reads holds up its neighbours.
    pub async fn forward_stream<R: Clone, T, F, C: Fn(Channel, R) -> F>(
        &self,
        by: &Identity,
        request: R,
        call: C,
    ) -> Result<BoxStream<'static, Result<T, Status>>, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<tonic::Response<Streaming<T>>, Status>>,
    {
        let place = self.streams.clone().try_acquire_owned().map_err(|_| {
            let message =
                format!("this broker passes on {MAX_STREAMS} streams of metadata, which is its limit");
            Error::new(ErrorCode::LimitExceeded, message).with_help("ask a controller, or another broker")
        })?;
        let connect = |active: Active| self.dialer.channel(&active.address);
        let replies = self.forward_over(connect, by, |channel| call(channel, request.clone())).await?;
        Ok(replies.inspect(move |_| _ = &place).boxed())
    }

    async fn forward_over<T, F>(
        &self,
        channel: impl Fn(Active) -> Result<Channel, Error>,
        by: &Identity,
        call: impl Fn(Channel) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        let mut last = None;
        let answer =
            self.call_until_answered(channel, |channel| call(channel.acting_for(acting_for(by))), &mut last);
        let answer = timeout(FORWARD_PATIENCE, answer).await;
        answer.unwrap_or_else(|_| {
            let waits_for_brokers = last.filter(|error| error.code == ErrorCode::NotEnoughBrokers);
            Err(waits_for_brokers.unwrap_or_else(|| self.why_unanswered(Instant::now())))
        })
    }

    fn why_unanswered(&self, now: Instant) -> Error {
        if self.last_heartbeat.lock().is_none_or(|heard| now > heard + RECENTLY) {
            return Error::no_quorum();
        }
        let message = format!("the active controller is up, but did not answer in {FORWARD_PATIENCE:?}");
        Error::new(ErrorCode::TimedOut, message)
            .with_help("a change may still be made; look before repeating it")
    }

    /// `last` gets each error that is retried.
    async fn call_until_answered<T, F>(
        &self,
        channel: impl Fn(Active) -> Result<Channel, Error>,
        mut call: impl FnMut(Channel) -> F,
        last: &mut Option<Error>,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        let mut active = self.active.subscribe();
        let mut pause = FIRST_PAUSE;
        loop {
            let channel = active.borrow_and_update().clone().map(&channel).transpose()?;
            let attempt = async {
                if let Some(channel) = channel {
                    match call(channel).await.map_err(Error::from) {
                        Err(error) if error.is_retriable() => *last = Some(error),
                        answer => return Some(answer.map(tonic::Response::into_inner)),
                    }
                }
                sleep(pause).await;
                None
            };
            tokio::select! {
                answer = attempt => if let Some(answer) = answer { return answer },
                _ = active.changed() => {}
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_slow_controller_that_answers_heartbeats_is_not_reported_as_a_lost_quorum() {
        let (link, now) =
            (ControllerLink::new(&Dialer::default(), &["127.0.0.1:1".into()]).unwrap(), Instant::now());
        assert_eq!(link.why_unanswered(now).code, ErrorCode::NoQuorum);
        link.on_heartbeat_answered();
        assert_eq!(link.why_unanswered(now).code, ErrorCode::TimedOut);
        assert_eq!(link.why_unanswered(Instant::now() + 2 * RECENTLY).code, ErrorCode::NoQuorum);
    }
}
