//! The settings of a producer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use raftline_proto::{batch, v1};

use super::{DefaultPartitioner, Partitioner};
use crate::pacing::FOREVER;

/// How safe a record is when it is acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acks {
    /// The leader has given it an offset. It may be on no disk yet.
    None,
    /// The leader has stored it. It is lost if the leader fails before it is copied.
    Leader,
    /// Every in-sync replica has stored it.
    #[default]
    All,
}

/// The codec for each batch. A batch that would not shrink is sent as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// No compression.
    #[default]
    None,
    /// Small and slow.
    Gzip,
    /// Fast.
    Snappy,
    /// Fast, and the fastest to read.
    Lz4,
    /// As small as gzip, at several times its speed.
    Zstd,
}

/// The settings of a [`Producer`](crate::Producer).
#[derive(Clone)]
#[must_use]
pub struct ProducerConfig {
    pub(super) acks: Acks,
    pub(super) compression: Compression,
    pub(super) batch_size: usize,
    pub(super) linger: Duration,
    pub(super) buffer_memory: usize,
    pub(super) delivery_timeout: Duration,
    pub(super) stop_on_failure: bool,
    pub(super) partitioner: Arc<dyn Partitioner>,
}

impl Default for ProducerConfig {
    fn default() -> Self {
        Self {
            acks: Acks::All,
            compression: Compression::None,
            batch_size: 16 << 10,
            linger: Duration::from_millis(1),
            buffer_memory: 32 << 20,
            delivery_timeout: Duration::from_secs(120),
            stop_on_failure: false,
            partitioner: Arc::new(DefaultPartitioner),
        }
    }
}

impl ProducerConfig {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Default [`Acks::All`].
    pub fn acks(self, acks: Acks) -> Self {
        Self { acks, ..self }
    }

    /// Default [`Compression::None`].
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// The size at which a batch is sent without lingering. Default 16 KiB.
    ///
    /// While a partition waits for acknowledgements, its next batch grows up to the topic's limit.
    pub fn batch_size(self, bytes: usize) -> Self {
        Self { batch_size: bytes, ..self }
    }

    /// How long a smaller batch waits for more records. Default 1 ms; at most half the delivery timeout.
    pub fn linger(self, linger: Duration) -> Self {
        Self { linger, ..self }
    }

    /// The bytes of unacknowledged records, before compression, at which
    /// [`send`](crate::Producer::send) starts to wait. Default 32 MiB.
    pub fn buffer_memory(self, bytes: usize) -> Self {
        Self { buffer_memory: bytes.max(1), ..self }
    }

    /// How long a batch is retried, counted from its first record. Default 2 minutes.
    pub fn delivery_timeout(self, timeout: Duration) -> Self {
        Self { delivery_timeout: timeout.min(FOREVER), ..self }
    }

    /// Whether the first batch that fails stops the producer for good. Default `false`.
    ///
    /// With it, each partition holds the records sent to it up to some point, with no hole, which is
    /// what a copy of a file needs. Without it, later records are stored after the failed ones.
    pub fn stop_on_failure(self, stop: bool) -> Self {
        Self { stop_on_failure: stop, ..self }
    }

    /// Places the records that name no partition. Default [`DefaultPartitioner`].
    pub fn partitioner(self, partitioner: impl Partitioner) -> Self {
        Self { partitioner: Arc::new(partitioner), ..self }
    }
}

impl fmt::Debug for ProducerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProducerConfig")
            .field("acks", &self.acks)
            .field("compression", &self.compression)
            .field("batch_size", &self.batch_size)
            .field("linger", &self.linger)
            .field("buffer_memory", &self.buffer_memory)
            .field("delivery_timeout", &self.delivery_timeout)
            .field("stop_on_failure", &self.stop_on_failure)
            .finish_non_exhaustive()
    }
}

impl Acks {
    pub(super) fn to_wire(self) -> v1::Acks {
        match self {
            Self::None => v1::Acks::None,
            Self::Leader => v1::Acks::Leader,
            Self::All => v1::Acks::All,
        }
    }
}

impl Compression {
    pub(super) fn to_wire(self) -> batch::Compression {
        match self {
            Self::None => batch::Compression::None,
            Self::Gzip => batch::Compression::Gzip,
            Self::Snappy => batch::Compression::Snappy,
            Self::Lz4 => batch::Compression::Lz4,
            Self::Zstd => batch::Compression::Zstd,
        }
    }
}
