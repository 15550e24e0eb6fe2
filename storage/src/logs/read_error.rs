//! Why a planned read of a log can fail.

use super::state::Damage;
use crate::Error;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The log was truncated, trimmed, deleted or compacted meanwhile. Plan the read again.
    #[error("the log changed during the read")]
    Stale,
    #[error("{0}")]
    Damaged(Damage),
    #[error(transparent)]
    Io(#[from] Error),
}
