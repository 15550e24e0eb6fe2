//! What users may not do to the topics in which the brokers keep the state of groups and transactions, and the audit trail.

use std::borrow::Cow;

use raftline_metadata::{AUDIT_TOPIC, Feature, INTERNAL_PARTITIONS, INTERNAL_TOPICS, Image, Settings};
use raftline_proto::limits::MAX_BATCH_BYTES;
use raftline_proto::{Error, ErrorCode};

use super::round::{CreateTopic, refuse};

/// Only closed segments are compacted, and a new coordinator reads whatever has not been.
const SEGMENT_BYTES: usize = 16 << 20;

/// Gives an internal topic its one shape, whoever asks for it. Any other request passes through.
pub(super) fn complete<'a>(image: &Image, request: &'a CreateTopic) -> Result<Cow<'a, CreateTopic>, Error> {
    if !INTERNAL_TOPICS.contains(&&*request.name) || image.topic_named(&request.name).is_some() {
        return Ok(Cow::Borrowed(request));
    }
    let settings = [
        ("cleanup.policy", "compact".to_owned()),
        ("retention.ms", "-1".to_owned()),
        ("segment.bytes", SEGMENT_BYTES.to_string()),
        // All members of a group are in one record.
        ("max.message.bytes", MAX_BATCH_BYTES.to_string()),
    ];
    let is_trail = request.name == AUDIT_TOPIC;
    if is_trail {
        image.require(Feature::Audit)?;
    }
    let settings = settings.into_iter().filter(|_| !is_trail);
    let whole = CreateTopic {
        partitions: Some(if is_trail { 1 } else { INTERNAL_PARTITIONS }),
        replicas: Some(image.internal_replicas() as u32),
        settings: settings.map(|(name, value)| (name.to_owned(), value)).collect(),
        ..request.clone()
    };
    let agrees = request.partitions.is_none_or(|count| Some(count) == whole.partitions)
        && request.replicas.is_none_or(|count| Some(count) == whole.replicas)
        && request.settings.iter().all(|(name, value)| whole.settings.get(name) == Some(value))
        && request.assignments.is_empty();
    if !agrees {
        let message =
            format!("cannot create topic {:?}: it is internal, and its shape is fixed", request.name);
        return refuse(ErrorCode::InvalidRequest, message, "it is created when a broker first needs it");
    }
    Ok(Cow::Owned(whole))
}

pub(super) fn check_alteration(
    action: &str,
    name: &str,
    settings: &Settings,
    resized: bool,
) -> Result<(), Error> {
    let (code, problem) = if name == AUDIT_TOPIC {
        (ErrorCode::InvalidSetting, "its only setting is the cluster's audit.retention.ms")
    } else if resized {
        (
            ErrorCode::InvalidPartitionCount,
            "with more partitions the brokers would not find their state in it",
        )
    } else if !settings.compacts || settings.deletes {
        (ErrorCode::InvalidSetting, "its cleanup.policy must be compact, or the brokers' state would expire")
    } else {
        return Ok(());
    };
    Err(Error::new(code, format!("{action}: {problem}")))
}
