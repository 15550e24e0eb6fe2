//! The settings of a consumer.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use crate::pacing::FOREVER;

/// Where to go on from when a position has been deleted or is past the end of its partition, or when a
/// group has no commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reset {
    /// The first record that is still kept.
    #[default]
    Start,
    /// The end, which skips every record that is there.
    End,
    /// Nowhere: report [`ErrorKind::OffsetOutOfRange`](crate::ErrorKind::OffsetOutOfRange), and wait for a seek.
    Fail,
}

/// The settings of a [`Consumer`](crate::Consumer).
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerConfig {
    pub(crate) reset: Reset,
    pub(crate) prefetch: usize,
    pub(crate) timeout: Duration,
    pub(crate) read_uncommitted: bool,
    pub(crate) allowance: Option<Arc<dyn Allowance>>,
}

/// Lets a broker count what its own consumers have fetched.
pub trait Allowance: Debug + Send + Sync {
    /// Waits until a fetch of this size may be made. The result is kept for as long as the batches are.
    fn take(&self, bytes: usize) -> BoxFuture<'_, Arc<dyn Send + Sync>>;
}

impl Default for ConsumerConfig {
    fn default() -> Self {
        Self {
            reset: Reset::Start,
            prefetch: 16 << 20,
            timeout: Duration::from_secs(30),
            read_uncommitted: false,
            allowance: None,
        }
    }
}

impl ConsumerConfig {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Default [`Reset::Start`].
    pub fn reset(self, reset: Reset) -> Self {
        Self { reset, ..self }
    }

    /// The bytes that may be fetched ahead of the application, as stored. Default 16 MiB.
    ///
    /// Batches are fetched whole, so one batch for each broker may come on top.
    pub fn prefetch(self, bytes: usize) -> Self {
        Self { prefetch: bytes, ..self }
    }

    /// Also read the records of open and aborted transactions. By default reading waits at an open one.
    pub fn read_uncommitted(self, read_uncommitted: bool) -> Self {
        Self { read_uncommitted, ..self }
    }

    /// How long a partition may be unavailable before that is reported. Default 30 s.
    ///
    /// A call that needs an offset fails then. Reading gives a retriable error, and keeps trying.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(FOREVER), ..self }
    }
}
