//! How large and how old transactions may get.

use std::time::Duration;

use raftline_proto::units::format_duration;
use raftline_proto::{Error, ErrorCode};

const MAX_NAME_BYTES: usize = 1024;
/// Kafka's `transaction.max.timeout.ms`. Readers of committed records may be held up for this long.
pub const MAX_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// How long a transactional id is kept after its last use.
pub const RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
/// In one partition of `__transaction_state`.
pub(super) const MAX_TRANSACTORS: usize = 100_000;
pub(super) const MAX_PARTITIONS: usize = 20_000;

pub fn check_name(name: &str) -> Result<(), Error> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    let message = format!("a transactional id has 1 to {MAX_NAME_BYTES} bytes, not {}", name.len());
    Err(Error::new(ErrorCode::InvalidRequest, message))
}

pub(super) fn check_timeout(timeout: Duration) -> Result<(), Error> {
    if !timeout.is_zero() && timeout <= MAX_TIMEOUT {
        return Ok(());
    }
    let (most, given) = (format_duration(MAX_TIMEOUT), format_duration(timeout));
    let message = format!("a transaction's timeout is from 1ms to {most}, not {given}");
    Err(Error::new(ErrorCode::InvalidTransactionTimeout, message))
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
