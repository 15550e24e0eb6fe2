//! Listing and describing transactions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::Image;
use raftline_proto::PartitionId;
use raftline_proto::batch::Writer;
pub use raftline_proto::v1::TransactionState as State;

use super::{Coordinator, Phase, TransactionMetadata};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub name: Arc<str>,
    pub writer: Writer,
    pub state: State,
    pub timeout: Duration,
    /// Of a transaction that is open or ending.
    pub since_ms: Option<i64>,
    pub partitions: BTreeSet<PartitionId>,
}

impl Description {
    /// Its partitions by the name of their topic, but for those that have been deleted.
    pub fn topics(&self, image: &Image) -> BTreeMap<String, Vec<u32>> {
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for (topic, id) in self.partitions.iter().filter_map(|id| Some((image.topic(id.topic)?, id))) {
            topics.entry(topic.name.to_string()).or_default().push(id.index);
        }
        topics
    }
}

impl Coordinator {
    /// In order of transactional id.
    pub fn list(&self) -> impl Iterator<Item = Description> {
        self.by_id.iter().map(describe)
    }

    pub fn describe(&self, name: &str) -> Option<Description> {
        self.by_id.get_key_value(name).map(describe)
    }

    /// When each transaction began that is open or ending.
    pub fn beginnings(&self) -> impl Iterator<Item = i64> {
        self.by_id.values().filter_map(|metadata| match metadata.phase {
            Phase::Idle { .. } => None,
            Phase::Open { since_ms, .. } | Phase::Ending { since_ms, .. } => Some(since_ms),
        })
    }
}

fn describe((name, metadata): (&Arc<str>, &TransactionMetadata)) -> Description {
    let (state, running) = match &metadata.phase {
        Phase::Idle { committed: None } => (State::Empty, None),
        Phase::Idle { committed: Some(true) } => (State::Committed, None),
        Phase::Idle { committed: Some(false) } => (State::Aborted, None),
        Phase::Open { partitions, since_ms, .. } => (State::Open, Some((partitions.clone(), *since_ms))),
        Phase::Ending { partitions, since_ms, verdict, .. } => (
            if verdict.marker.commits { State::Committing } else { State::Aborting },
            Some((partitions.clone(), *since_ms)),
        ),
    };
    let ((partitions, since_ms), &TransactionMetadata { writer, timeout, .. }) = (running.unzip(), metadata);
    Description {
        name: name.clone(),
        writer,
        state,
        timeout,
        since_ms,
        partitions: partitions.unwrap_or_default(),
    }
}
