//! Deleted topics that can still be restored, and who may restore one.
//!
//! A soft deletion frees a topic's name and hides its id from clients. All else goes on until a later record purges
//! it: its partitions are led, copied and repaired, they take transaction markers, and groups keep their offsets in
//! them. So restoring it only has to give it a name again.
//!
//! [`Image::topic`], [`Image::topic_named`] and [`Image::topics`] leave such topics out. Code that looks after
//! replicas uses [`Image::stored_topic`], [`Image::stored_topics`] and [`Image::partition`].

use std::time::Duration;

use raftline_proto::{Error, v1};

use crate::access::{Operation, Resource, Rights};
use crate::{Feature, Image, Topic};

impl Image {
    /// How long a deleted topic can be restored. Zero if a deletion erases it at once.
    pub fn restore_period(&self) -> Duration {
        if self.has(Feature::SoftDeletion) {
            self.settings().deleted_topic_retention()
        } else {
            Duration::ZERO
        }
    }

    /// Of the soft-deleted topics that had this name, the one that was deleted last.
    pub fn last_deleted(&self, name: &str) -> Option<&Topic> {
        self.restorable().rfind(|topic| *topic.name == *name)
    }
}

/// `None` unless the topic is soft-deleted.
pub fn summary(image: &Image, topic: &Topic) -> Option<v1::DeletedTopic> {
    let (mark, period) = (topic.deleted?, image.restore_period().as_millis() as i64);
    Some(v1::DeletedTopic {
        name: topic.name.to_string(),
        id: topic.id.to_bytes(),
        partitions: topic.partitions.len() as u32,
        replicas: topic.replica_count() as u32,
        deleted_unix_ms: mark.unix_ms,
        purge_unix_ms: (!mark.is_held).then(|| mark.unix_ms.saturating_add(period)),
    })
}

/// Those whose name the caller may describe, the latest deletion first.
pub fn list(image: &Image, rights: &Rights) -> v1::ListDeletedTopicsResponse {
    let seen = image.restorable().rev().filter(|topic| rights.sees_topic(&topic.name));
    v1::ListDeletedTopicsResponse { topics: seen.filter_map(|topic| summary(image, topic)).collect() }
}

/// Checks that the caller may restore the deleted topic `name` as `new_name`.
///
/// ACLs go by name, so a new name puts the records and the settings before other readers. That takes the rights with
/// which the caller could have copied them there.
pub fn permit_restore(rights: &Rights, name: &str, new_name: &str) -> Result<(), Error> {
    rights.require(Operation::Delete, Resource::Topic(name))?;
    rights.require_create(new_name)?;
    if new_name != name {
        rights.require(Operation::Read, Resource::Topic(name))?;
        rights.require(Operation::DescribeConfigs, Resource::Topic(name))?;
        rights.require(Operation::Write, Resource::Topic(new_name))?;
    }
    Ok(())
}
