//! The three calls that a worker makes, under the name by which the brokers know it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use raftline_proto::{self as proto, ErrorCode, v1};

use super::QueueConfig;
use crate::cluster::{Cluster, Lane};
use crate::relay::Relay;
use crate::routes::Address;
use crate::{Error, ErrorKind, Result};

/// The most records that a call may ask for, or acknowledge.
pub(super) const MAX_RECORDS: usize = 10_000;

/// An acknowledgement that did not count.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    /// Its position among those of the call, from 0.
    pub index: usize,
    /// Names the record and the cause.
    pub error: Error,
}

#[derive(Debug)]
pub(super) struct Worker {
    pub id: String,
    config: QueueConfig,
    relay: Relay,
}

impl Worker {
    pub fn new(cluster: Arc<Cluster>, config: QueueConfig, broker: Option<Address>) -> Self {
        let id = format!("worker-{}", proto::TopicId::random());
        Self { id, config, relay: Relay::new(cluster, broker) }
    }

    pub async fn receive(&self, max: usize, wait: Duration) -> Result<v1::ReceiveResponse> {
        let QueueConfig { group, topics, client_id, timeout } = &self.config;
        let request = &v1::ReceiveRequest {
            group: group.clone(),
            worker: self.id.clone(),
            topics: topics.iter().cloned().collect(),
            max_records: max.min(MAX_RECORDS) as u32,
            max_wait_ms: wait.as_micros().div_ceil(1000) as u32,
            client_id: client_id.clone(),
        };
        let answer = self
            .relay
            .call(Lane::Fetch, wait + *timeout, |mut c| async move { c.receive(request.clone()).await });
        answer.await.map_err(|error| self.failure("receive from", error))
    }

    pub async fn acknowledge(&self, acknowledgements: Vec<v1::Acknowledgement>) -> Result<Vec<Refusal>> {
        match acknowledgements.len() {
            0 => return Ok(Vec::new()),
            1..=MAX_RECORDS => {}
            count => {
                let message = format!("a call may acknowledge {MAX_RECORDS} records, not {count}");
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
        }
        let request = &v1::AcknowledgeRequest {
            group: self.config.group.clone(),
            worker: self.id.clone(),
            acknowledgements,
        };
        let attempts = &AtomicUsize::new(0);
        let answer = self.relay.call(Lane::Group, self.config.timeout, |mut c| async move {
            attempts.fetch_add(1, Ordering::Relaxed);
            c.acknowledge(request.clone()).await
        });
        let answer = answer.await.map_err(|error| self.failure("acknowledge records of", error))?;
        let was_repeated = attempts.load(Ordering::Relaxed) > 1;
        let refusal = |v1::RefusedAcknowledgement { index, error }| {
            let (Some(sent), Some(error)) = (request.acknowledgements.get(index as usize), error) else {
                return Err(Error::new(ErrorKind::Other, "the broker sent a malformed refusal"));
            };
            Ok(Refusal { index: index as usize, error: explain(sent, error.into(), was_repeated) })
        };
        answer.refused.into_iter().map(refusal).collect()
    }

    pub async fn leave(&self) -> Result<()> {
        let request = &v1::LeaveQueueRequest { group: self.config.group.clone(), worker: self.id.clone() };
        let answer = self
            .relay
            .call(Lane::Group, self.config.timeout, |mut c| async move { c.leave(request.clone()).await });
        answer.await.map(drop).map_err(|error| self.failure("leave", error))
    }

    fn failure(&self, verb: &str, error: proto::Error) -> Error {
        Error::from_wire(error).during(format_args!("cannot {verb} queue {:?}", self.config.group))
    }
}

fn explain(sent: &v1::Acknowledgement, mut error: proto::Error, was_repeated: bool) -> Error {
    if was_repeated && error.code == ErrorCode::RecordNotHeld {
        error.message += "; the call was repeated, and an earlier attempt may have counted";
    }
    let verb = match sent.outcome() {
        v1::Outcome::Accept => "accept",
        v1::Outcome::Release => "release",
        v1::Outcome::Reject => "reject",
        v1::Outcome::Return => "return",
        v1::Outcome::Renew | v1::Outcome::Unspecified => "renew the lock of",
    };
    Error::from_wire(error)
        .during(format_args!("cannot {verb} offset {} of {}/{}", sent.offset, sent.topic, sent.partition))
}
