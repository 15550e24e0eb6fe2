//! The limits on groups, and the errors that name them.

use std::time::Duration;

use raftline_metadata::ClusterSettings;
use raftline_proto::units::{format_duration, format_size};
use raftline_proto::{Error, ErrorCode};

/// For group names, and for the other names in a join. The Kafka protocol can carry no more.
pub const MAX_NAME_BYTES: usize = i16::MAX as usize;
pub const MAX_MEMBERS: usize = 10_000;
pub const MAX_PROTOCOLS: usize = 64;
pub const MAX_MEMBER_ID_BYTES: usize = 160;
pub const MAX_PATTERN_BYTES: usize = 4096;

/// For the metadata of all members of a group, and again for their assignments. Both go in one
/// record, which must fit the largest batch.
pub const MAX_GROUP_BYTES: usize = 15 << 20;
pub const MAX_OFFSET_METADATA_BYTES: usize = 4096;

/// These three hold for each partition of `__consumer_offsets`.
pub const MAX_GROUPS: usize = 100_000;
pub const MAX_OFFSET_BYTES: usize = 256 << 20;

/// The empty name passes: old Kafka consumers that join no group keep their offsets under it.
pub fn check_name(group: &str) -> Result<(), Error> {
    if group.len() <= MAX_NAME_BYTES {
        return Ok(());
    }
    let message = format!("a group's name may have {MAX_NAME_BYTES} bytes, and this one has {}", group.len());
    Err(Error::new(ErrorCode::InvalidGroupName, message))
}

pub(super) fn check_group_count(groups: usize) -> Result<(), Error> {
    if groups < MAX_GROUPS {
        return Ok(());
    }
    let message = format!("cannot create the group: its coordinator has {MAX_GROUPS}, which is the limit");
    Err(Error::new(ErrorCode::LimitExceeded, message).with_help(DELETE_SOME))
}

/// `others` is the number of members beside the one that asks.
pub(super) fn check_member_count(group: &str, others: usize) -> Result<(), Error> {
    if others < MAX_MEMBERS {
        return Ok(());
    }
    Err(Error::new(
        ErrorCode::GroupFull,
        format!("group {group:?} has {MAX_MEMBERS} members, which is the limit"),
    ))
}

pub(super) fn too_many_offsets() -> Error {
    let limit = format_size(MAX_OFFSET_BYTES as u64);
    Error::new(
        ErrorCode::LimitExceeded,
        format!("the group's coordinator holds its limit of {limit} of offsets"),
    )
    .with_help(DELETE_SOME)
}

const DELETE_SOME: &str = "delete the groups that are no longer used, with `raftline group delete`";

pub fn check_session_timeout(timeout: Duration, settings: &ClusterSettings) -> Result<(), Error> {
    let allowed = settings.session_timeouts();
    if allowed.contains(&timeout) {
        return Ok(());
    }
    let [least, most] = [allowed.start(), allowed.end()].map(|&end| format_duration(end));
    let message = format!("a session timeout must be from {least} to {most}, not {} ms", timeout.as_millis());
    Err(Error::new(ErrorCode::InvalidSessionTimeout, message))
}

pub(super) fn check_group_bytes(group: &str, what: &str, bytes: usize) -> Result<(), Error> {
    if bytes <= MAX_GROUP_BYTES {
        return Ok(());
    }
    let limit = format_size(MAX_GROUP_BYTES as u64);
    let message = format!("the {what} of group {group:?} would take {bytes} bytes, and the limit is {limit}");
    Err(Error::new(ErrorCode::LimitExceeded, message))
}
