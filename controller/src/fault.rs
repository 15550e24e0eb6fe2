//! Failures that stop the controller: a disk that fails, or a broken invariant.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use raftline_proto::{Error, ErrorCode};
use tokio_util::sync::CancellationToken;

pub fn fatal(cause: impl Display) -> Error {
    Error::new(ErrorCode::Unspecified, cause.to_string())
}

/// Keeps the first failure, which is the cause of those that follow.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    first: Arc<OnceLock<Error>>,
    raised: CancellationToken,
}

impl Faults {
    /// Returns the first failure.
    pub fn report(&self, error: Error) -> Error {
        let first = self.first.get_or_init(|| error).clone();
        self.raised.cancel();
        first
    }

    pub async fn raised(&self) {
        self.raised.cancelled().await;
    }

    pub fn check(&self) -> Result<(), Error> {
        self.first.get().cloned().map_or(Ok(()), Err)
    }
}
