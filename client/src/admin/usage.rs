//! The sizes and offsets of topics, and trimming them. It needs the partitions' leaders, and no quorum.

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_proto::v1::trim_topic_request::Before;
use raftline_proto::{TopicId, v1};

use super::deleted::parse_id;
use super::{Admin, present, topics};
use crate::{Error, ErrorKind, Position, Result};

/// Where a partition starts and ends, and its size. For a topic, the sums over its partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The offset of the first record that is still kept.
    pub start: u64,
    /// The offset after the last replicated record.
    pub end: u64,
    /// The bytes of one copy on disk.
    pub bytes: u64,
    /// The bytes in the cluster's object store. `None` if it has none, or a leader has not read it yet.
    pub stored_bytes: Option<u64>,
    /// Of those, about how many are no longer on disk.
    pub evicted_bytes: u64,
}

/// What a topic holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicUsage {
    /// 32 hex digits.
    pub id: String,
    /// `None` unless the leader of every partition has answered.
    pub total: Option<Usage>,
    /// By number, the partitions whose leader has answered.
    pub partitions: BTreeMap<u32, Usage>,
    /// What deleting the topic would do now.
    pub if_deleted: DeletionOutlook,
}

/// What [`Admin::delete_topic`] would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeletionOutlook {
    /// It would be refused: the topic has `deletion.protection=true`, or is internal.
    Refused,
    /// It would erase the topic at once, because the cluster keeps no deleted topics.
    Erased,
    /// The topic would be purged within seconds, because some broker's disk has no room to keep it.
    TooLarge,
    /// The topic could be restored for this long.
    Kept(Duration),
    /// The same, unless a broker that did not answer has no room for it.
    PerhapsKept(Duration),
}

/// Records to delete from the start of a topic.
#[derive(Clone, Debug)]
#[must_use]
pub struct Trim {
    before: Position,
    id: Option<String>,
    partition: Option<u32>,
    dry_run: bool,
}

impl Trim {
    /// Deletes the records before an [offset](Position::Offset) or a [time](Position::Time). In a topic with several
    /// partitions an offset needs a [`partition`](Self::partition).
    pub fn before(position: Position) -> Self {
        Self { before: position, id: None, partition: None, dry_run: false }
    }

    /// Only the topic with this id, and not one that has taken its name since.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Trims this partition only.
    pub fn partition(self, partition: u32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Only reports what would be deleted.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }
}

/// What a trim did to one partition.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TrimmedPartition {
    /// The partition's number.
    pub partition: u32,
    /// The offsets that were deleted. The partition now starts at the end of this range.
    pub deleted: Result<std::ops::Range<u64>>,
}

impl Admin {
    /// The totals of every topic, by name. A topic is left out if the leader of any of its partitions does not answer
    /// within a few seconds.
    pub async fn measure_topics(&self) -> Result<BTreeMap<String, Usage>> {
        let topics = self.measure("").await?.into_iter();
        Ok(topics.filter_map(|topic| Some((topic.name, Usage::from_wire(topic.total?)))).collect())
    }

    /// The size and the offsets of each partition of a topic whose leader answers within a few seconds.
    pub async fn measure_topic(&self, name: &str) -> Result<TopicUsage> {
        // An empty name would ask for all topics.
        let found = if name.is_empty() { None } else { self.measure(name).await?.pop() };
        let topic = found.ok_or_else(|| Error::from_wire(raftline_proto::Error::unknown_topic(name)))?;
        let partitions =
            topic.partitions.iter().filter_map(|one| Some((one.partition, Usage::from_wire(one.usage?))));
        Ok(TopicUsage {
            id: TopicId::from_bytes(&topic.id).map_err(Error::from_wire)?.to_string(),
            total: topic.total.map(Usage::from_wire),
            partitions: partitions.collect(),
            if_deleted: DeletionOutlook::from_wire(present(topic.if_deleted)?),
        })
    }

    /// Deletes a topic's oldest records for good. Each partition has its own result, and a repeat finishes those that
    /// failed.
    pub async fn trim_topic(&self, name: &str, trim: Trim) -> Result<Vec<TrimmedPartition>> {
        let before = match trim.before {
            Position::Offset(offset) => Before::Offset(offset),
            Position::Time(unix_ms) => Before::UnixMs(unix_ms),
            Position::Start | Position::End => {
                return Err(Error::new(ErrorKind::InvalidInput, "a trim needs an offset or a time"));
            }
        };
        let id = match &trim.id {
            Some(id) => parse_id(id)?,
            None => self.cluster.route(name).await.map_err(Error::from_wire)?.id,
        };
        let request = &v1::TrimTopicRequest {
            name: name.to_owned(),
            topic_id: id.to_bytes(),
            partition: trim.partition,
            before: Some(before),
            validate_only: trim.dry_run,
        };
        let answer = self.call(|node| async { topics(node).trim_topic(request.clone()).await }).await?;
        let partitions = answer.partitions.into_iter().map(|one| TrimmedPartition {
            partition: one.partition,
            deleted: one.error.map_or(Ok(one.old_start..one.new_start), |error| {
                Err(Error::from_wire(raftline_proto::Error::from(error)))
            }),
        });
        Ok(partitions.collect())
    }

    async fn measure(&self, name: &str) -> Result<Vec<v1::TopicUsage>> {
        let request = &v1::MeasureTopicsRequest { name: name.to_owned() };
        Ok(self.call(|node| async { topics(node).measure_topics(request.clone()).await }).await?.topics)
    }
}

impl Usage {
    fn from_wire(usage: v1::Usage) -> Self {
        Self {
            start: usage.start_offset,
            end: usage.end_offset,
            bytes: usage.bytes,
            stored_bytes: usage.stored_bytes,
            evicted_bytes: usage.evicted_bytes,
        }
    }
}

impl DeletionOutlook {
    fn from_wire(outlook: v1::DeletionOutlook) -> Self {
        let period = Duration::from_millis(outlook.kept_for_ms);
        match outlook.fits {
            _ if outlook.is_protected => Self::Refused,
            _ if period.is_zero() => Self::Erased,
            Some(false) => Self::TooLarge,
            Some(true) => Self::Kept(period),
            None => Self::PerhapsKept(period),
        }
    }
}
