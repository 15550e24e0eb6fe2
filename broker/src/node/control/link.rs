//! Which controller is active, and calls to it.
//!
//! Heartbeats find it, since they notice first when it is gone. Everything else follows them, over
//! a second connection so that a large transfer never delays a heartbeat.

use std::time::Duration;

use parking_lot::Mutex;
use raftline_proto::transport::{self, Contacts};
use raftline_proto::{Error, ErrorCode};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;
use tonic::transport::Channel;

const FORWARD_PATIENCE: Duration = Duration::from_secs(10);
/// A controller that has answered a heartbeat this recently has a quorum.
const RECENTLY: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub struct ControllerLink {
    pub(super) contacts: Contacts,
    /// The controller that last accepted a heartbeat stream.
    active: watch::Sender<Option<Channel>>,
    last_heartbeat: Mutex<Option<Instant>>,
}

impl ControllerLink {
    pub fn new(controllers: &[String]) -> Result<Self, Error> {
        Ok(Self {
            contacts: Contacts::new(controllers)?,
            active: watch::Sender::default(),
            last_heartbeat: Mutex::default(),
        })
    }

    pub(super) fn found(&self, address: &str) -> Result<(), Error> {
        self.active.send_replace(Some(transport::channel(address)?));
        Ok(())
    }

    pub(super) fn on_heartbeat_answered(&self) {
        *self.last_heartbeat.lock() = Some(Instant::now());
    }

    /// Calls the active controller, through failovers, until it gives a result or a final error.
    /// The call must be safe to repeat.
    pub async fn call<T, F>(&self, patience: Duration, call: impl FnMut(Channel) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        timeout(patience, self.call_until_answered(call)).await.unwrap_or_else(|_| Err(Error::no_quorum()))
    }

    /// Passes a client's request on, and gives up soon enough for the client to hear why.
    pub async fn forward<R: Clone, T, F>(
        &self,
        request: R,
        call: impl Fn(Channel, R) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        let answer = self.call_until_answered(|channel| call(channel, request.clone()));
        timeout(FORWARD_PATIENCE, answer).await.unwrap_or_else(|_| Err(self.why_unanswered(Instant::now())))
    }

    fn why_unanswered(&self, now: Instant) -> Error {
        if self.last_heartbeat.lock().is_none_or(|heard| now > heard + RECENTLY) {
            return Error::no_quorum();
        }
        let message = format!("the active controller is up, but did not answer in {FORWARD_PATIENCE:?}");
        Error::new(ErrorCode::TimedOut, message)
            .with_help("a change may still be made; look before repeating it")
    }

    async fn call_until_answered<T, F>(&self, mut call: impl FnMut(Channel) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        let mut active = self.active.subscribe();
        let mut pause = FIRST_PAUSE;
        loop {
            let channel = active.borrow_and_update().clone();
            let attempt = async {
                if let Some(channel) = channel {
                    match call(channel).await.map_err(Error::from) {
                        Err(error) if error.is_retriable() => {}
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
        let (link, now) = (ControllerLink::new(&["127.0.0.1:1".into()]).unwrap(), Instant::now());
        assert_eq!(link.why_unanswered(now).code, ErrorCode::NoQuorum);
        link.on_heartbeat_answered();
        assert_eq!(link.why_unanswered(now).code, ErrorCode::TimedOut);
        assert_eq!(link.why_unanswered(Instant::now() + 2 * RECENTLY).code, ErrorCode::NoQuorum);
    }
}
