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

    /// The number of partitions. Default: the cluster's `num.partitions`. At most 100,000.
    pub fn partitions(self, count: u32) -> Self {
        Self { partitions: Some(count), ..self }
    }

    /// Copies of each partition, at most 9. Default: the cluster's `default.replication.factor`. If that is not
    /// set, 3, and with fewer brokers the topic grows to 3 as they join.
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

/// Changes to the settings of the whole cluster.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClusterChange {
    set: BTreeMap<String, String>,
    reset: Vec<String>,
}

impl ClusterChange {
    /// Changes nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a setting a value, as in `set("log.retention.ms", "30d")`.
    pub fn set(mut self, setting: impl Into<String>, value: impl Into<String>) -> Self {
        self.set.insert(setting.into(), value.into());
        self
    }

    /// Puts a setting back to its built-in value.
    pub fn reset(mut self, setting: impl Into<String>) -> Self {
        self.reset.push(setting.into());
        self
    }

    pub(super) fn into_request(self, validate_only: bool) -> v1::AlterSettingsRequest {
        v1::AlterSettingsRequest { set: self.set, reset: self.reset, validate_only }
    }
}
