//! What an application asks of the admin client. The cluster checks the values.

use std::collections::BTreeMap;

use raftline_proto::{TopicId, v1};

/// A topic to create.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewTopic {
    name: String,
    partitions: Option<u32>,
    replicas: Option<u32>,
    settings: BTreeMap<String, String>,
}

impl NewTopic {
    /// A name has 1 to 249 of the characters `a-z`, `A-Z`, `0-9`, `.`, `_` and `-`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), partitions: None, replicas: None, settings: BTreeMap::new() }
    }

    /// The number of partitions. Default 1; at most 100,000.
    pub fn partitions(self, count: u32) -> Self {
        Self { partitions: Some(count), ..self }
    }

    /// Copies of each partition. Default 3, or the number of brokers if there are fewer; at most 9.
    pub fn replicas(self, count: u32) -> Self {
        Self { replicas: Some(count), ..self }
    }

    /// Gives a setting a value, as in `set("retention.ms", "7d")`.
    pub fn set(mut self, setting: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.insert(setting.into(), value.into());
        self
    }

    pub(super) fn into_request(self, id: TopicId) -> v1::CreateTopicRequest {
        let Self { name, partitions, replicas, settings } = self;
        v1::CreateTopicRequest {
            name,
            partitions,
            replicas,
            settings,
            topic_id: id.to_bytes(),
            ..Default::default()
        }
    }
}

/// Changes to a topic.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TopicChange {
    partitions: Option<u32>,
    set: BTreeMap<String, String>,
    reset: Vec<String>,
}

impl TopicChange {
    /// Changes nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Grows the topic to `count` partitions, which moves keys to other partitions. It cannot shrink.
    pub fn partitions(self, count: u32) -> Self {
        Self { partitions: Some(count), ..self }
    }

    /// Gives a setting a value, as in `set("segment.bytes", "64MiB")`.
    pub fn set(mut self, setting: impl Into<String>, value: impl Into<String>) -> Self {
        self.set.insert(setting.into(), value.into());
        self
    }

    /// Puts a setting back to its default.
    pub fn reset(mut self, setting: impl Into<String>) -> Self {
        self.reset.push(setting.into());
        self
    }

    pub(super) fn into_request(self, name: &str) -> v1::AlterTopicRequest {
        let Self { partitions, set, reset } = self;
        v1::AlterTopicRequest { name: name.to_owned(), partitions, set, reset, ..Default::default() }
    }
}
