//! Finds the partitions that a request names.

use std::collections::BTreeSet;

use raftline_proto::{Error, ErrorCode, PartitionId, TopicId, v1};

use crate::Image;

/// Some partitions, or all if none were named.
#[derive(Debug, Default)]
pub struct Selection {
    topics: BTreeSet<TopicId>,
    partitions: BTreeSet<PartitionId>,
}

impl Selection {
    pub fn contains(&self, id: PartitionId) -> bool {
        let is_all = self.topics.is_empty() && self.partitions.is_empty();
        is_all || self.topics.contains(&id.topic) || self.names(id)
    }

    /// Whether it was named by its number.
    pub fn names(&self, id: PartitionId) -> bool {
        self.partitions.contains(&id)
    }
}

impl Image {
    pub fn find_partition(&self, name: &str, index: u32) -> Result<PartitionId, Error> {
        let topic = self.topic_named(name).ok_or_else(|| Error::unknown_topic(name))?;
        if topic.partition(index).is_none() {
            let last = topic.partitions.len().saturating_sub(1);
            let message = format!("topic {name:?} has no partition {index}: its last is {last}");
            return Err(Error::new(ErrorCode::UnknownPartition, message));
        }
        Ok(PartitionId::new(topic.id, index))
    }

    pub fn select(&self, selectors: &[v1::Selector]) -> Result<Selection, Error> {
        let mut selection = Selection::default();
        for v1::Selector { topic, partition } in selectors {
            let id = self.find_partition(topic, partition.unwrap_or(0))?;
            match partition {
                Some(_) => selection.partitions.insert(id),
                None => selection.topics.insert(id.topic),
            };
        }
        Ok(selection)
    }
}
