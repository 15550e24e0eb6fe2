//! Deleting topics, and restoring or purging the deleted ones.

use raftline_proto::{TopicId, v1};

use super::{Admin, TopicSummary, present, topics};
use crate::{Error, ErrorKind, Result};

/// A deleted topic that can still be restored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeletedTopic {
    /// The name that it had. Other deleted topics, and one that is in use, may have the same.
    pub name: String,
    /// 32 hex digits. A restored topic keeps its id.
    pub id: String,
    /// The number of partitions.
    pub partitions: u32,
    /// The number of replicas of the first partition.
    pub replicas: u32,
    /// When it was deleted, in milliseconds since the Unix epoch.
    pub deleted_unix_ms: i64,
    /// When it is purged, unless a disk or a limit needs the room sooner. `None` if it stays until it is restored or
    /// purged on request, as after a recovery of the quorum.
    pub purge_unix_ms: Option<i64>,
}

/// A topic to delete, and how.
#[derive(Clone, Debug)]
#[must_use]
pub struct TopicDeletion {
    name: String,
    id: Option<String>,
    purge: bool,
}

impl TopicDeletion {
    /// The topic that has this name now.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), id: None, purge: false }
    }

    /// Only the topic with this id, and not one that has taken its name since.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Erases the topic at once, so that it cannot be restored.
    pub fn purge(self, purge: bool) -> Self {
        Self { purge, ..self }
    }
}

impl Admin {
    /// Deletes a topic. It vanishes for clients at once, and can be [restored](Self::restore_topic) for a while.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        self.delete_topic_with(TopicDeletion::new(name)).await.map(drop)
    }

    /// Deletes a topic, and returns it if it can be restored.
    pub async fn delete_topic_with(&self, deletion: TopicDeletion) -> Result<Option<DeletedTopic>> {
        let TopicDeletion { name, id, purge } = deletion;
        // With the id, a retry succeeds, and cannot hit a newer topic of the same name.
        let id = match id {
            Some(id) => parse_id(&id)?,
            None => self.cluster.route(&name).await.map_err(Error::from_wire)?.id,
        };
        let request = &v1::DeleteTopicRequest { name, topic_id: id.to_bytes(), purge };
        let answer = self.call(|node| async { topics(node).delete_topic(request.clone()).await }).await?;
        self.reroute(&request.name).await;
        answer.restorable.map(DeletedTopic::from_wire).transpose()
    }

    /// Lists the deleted topics that can still be restored, the latest deletion first.
    pub async fn list_deleted_topics(&self) -> Result<Vec<DeletedTopic>> {
        let request = v1::ListDeletedTopicsRequest {};
        let answer = self.call(|node| async move { topics(node).list_deleted_topics(request).await }).await?;
        answer.topics.into_iter().map(DeletedTopic::from_wire).collect()
    }

    /// Brings a deleted topic back, with its records and settings and the offsets of its groups. `name` is usually
    /// the one that it had. If that is in use, this fails with [`ErrorKind::TopicExists`].
    pub async fn restore_topic(&self, topic: &DeletedTopic, name: &str) -> Result<TopicSummary> {
        if name.is_empty() {
            return Err(Error::new(ErrorKind::InvalidInput, "a restored topic needs a name"));
        }
        let request = &v1::RestoreTopicRequest {
            name: topic.name.clone(),
            topic_id: parse_id(&topic.id)?.to_bytes(),
            new_name: name.to_owned(),
        };
        let answer = self.call(|node| async { topics(node).restore_topic(request.clone()).await }).await?;
        self.reroute(name).await;
        TopicSummary::from_wire(present(answer.topic)?)
    }

    /// Erases a deleted topic now. It fails if the topic has been restored meanwhile.
    pub async fn purge_topic(&self, topic: &DeletedTopic) -> Result<()> {
        let request =
            &v1::PurgeTopicRequest { name: topic.name.clone(), topic_id: parse_id(&topic.id)?.to_bytes() };
        self.call(|node| async { topics(node).purge_topic(request.clone()).await }).await.map(drop)
    }
}

impl DeletedTopic {
    fn from_wire(topic: v1::DeletedTopic) -> Result<Self> {
        let v1::DeletedTopic { name, id, partitions, replicas, deleted_unix_ms, purge_unix_ms } = topic;
        let id = TopicId::from_bytes(&id).map_err(Error::from_wire)?.to_string();
        Ok(Self { name, id, partitions, replicas, deleted_unix_ms, purge_unix_ms })
    }
}

pub(super) fn parse_id(id: &str) -> Result<TopicId> {
    id.parse().map_err(|_| {
        Error::new(ErrorKind::InvalidInput, format!("{id:?} is not a topic id: it has 32 hex digits"))
    })
}
