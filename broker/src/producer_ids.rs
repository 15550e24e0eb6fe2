//! Gives out producer ids.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use raftline_proto::{Error, ErrorCode, ProducerId};

use crate::metadata::Metadata;

pub struct ProducerIds {
    metadata: Arc<Metadata>,
    given: AtomicU64,
}

impl ProducerIds {
    pub(crate) fn new(metadata: &Arc<Metadata>) -> Self {
        Self { metadata: metadata.clone(), given: AtomicU64::new(0) }
    }

    /// The broker epoch is unique in the cluster, so this needs no quorum.
    pub fn allocate(&self) -> Result<ProducerId, Error> {
        let epoch = self.metadata.registration()?.epoch;
        match (i32::try_from(epoch.0), u32::try_from(self.given.fetch_add(1, Ordering::Relaxed))) {
            (Ok(epoch), Ok(count)) => Ok(ProducerId(i64::from(epoch) << 32 | i64::from(count))),
            _ => Err(Error::new(
                ErrorCode::LimitExceeded,
                "this run of the broker has given out all its producer ids",
            )
            .with_help("restart the broker")),
        }
    }
}
