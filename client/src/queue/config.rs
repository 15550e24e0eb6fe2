//! The settings of a queue consumer.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::pacing::FOREVER;

/// The settings of a [`QueueConsumer`](crate::QueueConsumer).
///
/// The length of a lock, the delivery limit, the back-off and the dead-letter topic are settings of the group.
#[derive(Clone, Debug)]
#[must_use]
pub struct QueueConfig {
    pub(super) group: String,
    pub(super) topics: BTreeSet<String>,
    pub(super) client_id: String,
    pub(super) timeout: Duration,
}

impl QueueConfig {
    /// A worker of the share group `group`, whose name is any text of 1 to 32,767 bytes. Give it topics.
    pub fn new(group: impl Into<String>) -> Self {
        Self {
            group: group.into(),
            topics: BTreeSet::new(),
            client_id: "raftline".into(),
            timeout: Duration::from_secs(30),
        }
    }

    /// Takes records from these topics too, which must exist.
    pub fn topics(mut self, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.topics.extend(topics.into_iter().map(Into::into));
        self
    }

    /// A label that is shown when the group is described. Default `raftline`.
    pub fn client_id(self, client_id: impl Into<String>) -> Self {
        Self { client_id: client_id.into(), ..self }
    }

    /// How long a receive or an acknowledgement is retried before it fails. Default 30 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(FOREVER), ..self }
    }
}
