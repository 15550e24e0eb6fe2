//! A record under a lock, and the ways to acknowledge it.

use std::sync::Arc;
use std::time::Duration;

use raftline_proto::v1;

use super::worker::{Refusal, Worker};
use crate::{ConsumerRecord, Result};

/// What a worker says about a record that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The record is done, and never comes again.
    Accept,
    /// The record is to come again, after the group's back-off. After its last delivery it is dead.
    Release,
    /// As `Release`, with this delay in place of the group's back-off. At most 7 days.
    ReleaseAfter(Duration),
    /// The record is dead: it goes to the group's dead-letter topic, if there is one.
    Reject,
    /// The worker needs more time, and the lock starts afresh.
    Renew,
    /// The worker has not begun on the record. It comes again at once, and this delivery does not count.
    Return,
}

/// A record that a [`QueueConsumer`](crate::QueueConsumer) holds. It may be acknowledged from any task.
///
/// An acknowledgement returns once it is replicated. It fails with [`RecordNotHeld`](crate::ErrorKind::RecordNotHeld) if
/// the lock has ended, or the partition has a new leader. A record that is dropped comes again when its lock ends.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueRecord {
    /// The record.
    pub record: ConsumerRecord,
    /// 1 the first time.
    pub delivery_count: u32,
    /// How long the lock lasts, from the delivery and from each renewal.
    pub lock: Duration,
    pub(super) worker: Arc<Worker>,
}

/// Acknowledges many records in one call, from any task. Made by
/// [`QueueConsumer::acknowledger`](crate::QueueConsumer::acknowledger).
#[derive(Clone, Debug)]
pub struct Acknowledger(pub(super) Arc<Worker>);

impl QueueRecord {
    /// See [`Outcome::Accept`].
    pub async fn accept(&self) -> Result<()> {
        self.acknowledge(Outcome::Accept).await
    }

    /// See [`Outcome::Release`].
    pub async fn release(&self) -> Result<()> {
        self.acknowledge(Outcome::Release).await
    }

    /// See [`Outcome::ReleaseAfter`].
    pub async fn release_after(&self, delay: Duration) -> Result<()> {
        self.acknowledge(Outcome::ReleaseAfter(delay)).await
    }

    /// See [`Outcome::Reject`].
    pub async fn reject(&self) -> Result<()> {
        self.acknowledge(Outcome::Reject).await
    }

    /// See [`Outcome::Renew`].
    pub async fn renew(&self) -> Result<()> {
        self.acknowledge(Outcome::Renew).await
    }

    async fn acknowledge(&self, outcome: Outcome) -> Result<()> {
        let mut refused = self.worker.acknowledge(vec![self.to_wire(outcome)]).await?;
        refused.pop().map_or(Ok(()), |refusal| Err(refusal.error))
    }

    pub(super) fn to_wire(&self, outcome: Outcome) -> v1::Acknowledgement {
        let (outcome, delay) = match outcome {
            Outcome::Accept => (v1::Outcome::Accept, None),
            Outcome::Release => (v1::Outcome::Release, None),
            Outcome::ReleaseAfter(delay) => (v1::Outcome::Release, Some(delay)),
            Outcome::Reject => (v1::Outcome::Reject, None),
            Outcome::Renew => (v1::Outcome::Renew, None),
            Outcome::Return => (v1::Outcome::Return, None),
        };
        v1::Acknowledgement {
            topic: self.record.topic.to_string(),
            partition: self.record.partition,
            offset: self.record.offset,
            outcome: outcome.into(),
            // The broker refuses a delay that is too long, and names the limit.
            delay_ms: delay.map(|delay| delay.as_millis().try_into().unwrap_or(u32::MAX)),
        }
    }
}

impl Acknowledger {
    /// Acknowledges up to 10,000 records of its consumer, and returns the acknowledgements that did not count. The
    /// others did. After an `Err` that [is retriable](crate::Error::is_retriable), any of them may have counted.
    pub async fn acknowledge(&self, outcomes: &[(&QueueRecord, Outcome)]) -> Result<Vec<Refusal>> {
        self.0.acknowledge(outcomes.iter().map(|(record, outcome)| record.to_wire(*outcome)).collect()).await
    }
}
