//! Which controller is active, and calls to it.
//!
//! Heartbeats find it, since they notice first when it is gone. Everything else follows them, over
//! a second connection so that a large transfer never delays a heartbeat.

use std::time::Duration;

use raftline_proto::Error;
use raftline_proto::transport::{self, Contacts};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::Status;
use tonic::transport::Channel;

const FORWARD_PATIENCE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub struct ControllerLink {
    pub(super) contacts: Contacts,
    /// The controller that last accepted a heartbeat stream.
    active: watch::Sender<Option<Channel>>,
}

impl ControllerLink {
    pub fn new(controllers: &[String]) -> Result<Self, Error> {
        Ok(Self { contacts: Contacts::new(controllers)?, active: watch::Sender::default() })
    }

    pub(super) fn found(&self, address: &str) -> Result<(), Error> {
        self.active.send_replace(Some(transport::channel(address)?));
        Ok(())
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
        self.call(FORWARD_PATIENCE, |channel| call(channel, request.clone())).await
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
