//! The way to the `Queues` service, which any broker serves: stays with one broker, and moves to another when it fails.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use raftline_proto::units::format_duration;
use raftline_proto::{Error, ErrorCode, v1};
use raftline_rpc::v1::queues_client::QueuesClient;
use raftline_rpc::{Channel, with_limits};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::{Response, Status};

use crate::cluster::{Cluster, Lane, UNREACHABLE};
use crate::pacing;
use crate::routes::Address;

/// Calls may wait for long, so a frozen broker is found out by asking it something else this often.
const PROBE_PERIOD: Duration = Duration::from_millis(1500);

#[derive(Debug)]
pub(crate) struct Relay {
    cluster: Arc<Cluster>,
    broker: Mutex<Option<Address>>,
}

impl Relay {
    pub fn new(cluster: Arc<Cluster>, first_choice: Option<Address>) -> Self {
        Self { cluster, broker: Mutex::new(first_choice) }
    }

    /// Repeats a call until it has a final answer, or `patience` runs out.
    pub async fn call<T, F>(
        &self,
        lane: Lane,
        patience: Duration,
        call: impl Fn(QueuesClient<Channel>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let started = Instant::now();
        let mut cause = "no answer".to_owned();
        while let Ok(outcome) = timeout_at(started + patience, self.attempt(lane, &call)).await {
            match outcome {
                Err(error) if error.is_retriable() => cause = error.message,
                outcome => return outcome,
            }
            sleep(pacing::pause(started.elapsed())).await;
        }
        self.broker.lock().take();
        Err(Error::new(ErrorCode::TimedOut, format!("gave up after {}: {cause}", format_duration(patience))))
    }

    async fn attempt<T, F>(
        &self,
        lane: Lane,
        call: impl FnOnce(QueuesClient<Channel>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let known = self.broker.lock().clone();
        let broker = match known {
            Some(broker) => broker,
            None => {
                let live = self.cluster.live_broker().await?;
                self.broker.lock().get_or_insert(live).clone()
            }
        };
        let stub = with_limits!(QueuesClient::new(self.cluster.channel(&broker, lane)?));
        let outcome = tokio::select! {
            biased;
            answer = call(stub) => answer.map(Response::into_inner).map_err(Error::from),
            error = self.silence(&broker) => Err(error),
        };
        outcome.map_err(|error| {
            if !error.is_retriable() {
                return error;
            }
            self.broker.lock().take_if(|known| *known == broker);
            error.context(&broker)
        })
    }

    /// Returns once the broker has stopped answering.
    async fn silence(&self, broker: &Address) -> Error {
        loop {
            sleep(PROBE_PERIOD).await;
            let mut stub = match self.cluster.direct(broker, Lane::Control) {
                Ok(stub) => stub,
                Err(error) => return error,
            };
            if timeout(UNREACHABLE, stub.get_routes(v1::GetRoutesRequest::default())).await.is_err() {
                return Error::new(ErrorCode::Unavailable, "no answer");
            }
        }
    }
}
