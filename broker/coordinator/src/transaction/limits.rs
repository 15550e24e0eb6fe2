//! How large transactions may get.

use std::time::Duration;

use raftline_metadata::ClusterSettings;
use raftline_proto::units::format_duration;
use raftline_proto::{Error, ErrorCode};

const MAX_NAME_BYTES: usize = 1024;
/// In one partition of `__transaction_state`.
pub(super) const MAX_TRANSACTIONAL_IDS: usize = 100_000;
pub(super) const MAX_PARTITIONS: usize = 20_000;

pub fn check_name(name: &str) -> Result<(), Error> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    let message = format!("a transactional id has 1 to {MAX_NAME_BYTES} bytes, not {}", name.len());
    Err(Error::new(ErrorCode::InvalidRequest, message))
}

pub(super) fn check_timeout(timeout: Duration, settings: &ClusterSettings) -> Result<(), Error> {
    let longest = settings.max_transaction_timeout();
    if !timeout.is_zero() && timeout <= longest {
        return Ok(());
    }
    let (most, given) = (format_duration(longest), format_duration(timeout));
    let message = format!("a transaction's timeout is from 1ms to {most}, not {given}");
    Err(Error::new(ErrorCode::InvalidTransactionTimeout, message)
        .with_help("the cluster's transaction.max.timeout.ms sets the limit"))
}

pub(super) fn check_count(count: usize, limit: usize, what: &str) -> Result<(), Error> {
    if count <= limit {
        return Ok(());
    }
    Err(Error::new(
        ErrorCode::LimitExceeded,
        format!("that would make {count} {what}, and the limit is {limit}"),
    ))
}
