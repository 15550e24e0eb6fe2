//! Commits of explicit offsets, from any task.

use std::collections::BTreeMap;
use std::sync::Arc;

use raftline_proto::units::format_duration;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Shared;
use crate::{Error, ErrorKind, Result, TopicPartition};

/// Commits on behalf of a [`GroupConsumer`](crate::GroupConsumer), also while that waits for records.
/// Clones are cheap.
#[derive(Clone, Debug)]
pub struct Committer(pub(super) Arc<Shared>);

impl Committer {
    /// Commits, for each partition, the offset of the next record to read.
    ///
    /// The commit starts at once, and commits take effect in the order of these calls. The future gives
    /// the outcome; if it has been dropped, a refusal is reported to the reader instead.
    ///
    /// Nothing is committed if the member does not hold one of the partitions
    /// ([`ErrorKind::CommitRefused`]), or if an offset lies beyond what has been received
    /// ([`ErrorKind::InvalidInput`]). After [`ErrorKind::TimedOut`] the consumer goes on trying.
    pub fn commit<I>(&self, offsets: I) -> impl Future<Output = Result<()>> + Send + use<I>
    where
        I: IntoIterator<Item = (TopicPartition, u64)>,
    {
        self.start(offsets.into_iter().collect())
    }

    /// Like [`commit`](Self::commit), for all that has been received from the partitions that the member holds.
    pub fn commit_received(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let received = self.0.state.lock().member.owned_partitions.all_received();
        self.start(received)
    }

    fn start(
        &self,
        offsets: BTreeMap<TopicPartition, u64>,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        let (waiter, outcome) = oneshot::channel();
        let mut state = self.0.state.lock();
        match state.member.owned_partitions.commit(offsets) {
            Ok(_) if state.has_ended => drop(waiter),
            Ok(ticket) => _ = state.waiters.insert(ticket, waiter),
            Err(error) => _ = waiter.send(Err(error)),
        }
        self.0.work.notify_one();
        let patience = self.0.config.consumer.timeout;
        async move {
            match timeout(patience, outcome).await {
                Ok(outcome) => {
                    outcome.unwrap_or_else(|_| Err(Error::new(ErrorKind::Closed, "the consumer has stopped")))
                }
                Err(_) => {
                    let message = format!("a commit was not confirmed within {}", format_duration(patience));
                    Err(Error::new(ErrorKind::TimedOut, message))
                }
            }
        }
    }
}
