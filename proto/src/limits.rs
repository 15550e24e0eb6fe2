//! Limits that both ends of a connection must agree on.

use std::ops::RangeInclusive;
use std::time::Duration;

/// The largest gRPC message in either direction.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// The largest batch, however high a topic's `max.message.bytes` is.
pub const MAX_BATCH_BYTES: usize = 32 << 20;

/// What `max.message.bytes` leaves for the framing of a batch with one record. The key, value and
/// headers of a record may take the rest.
pub const BATCH_OVERHEAD_BYTES: usize = 1024;

/// The most that the records of one compressed batch may expand to.
pub const MAX_UNCOMPRESSED_BYTES: usize = 64 << 20;

/// The number of a producer's latest batches that a partition recognises when they are sent again,
/// and so the most that a producer may have in flight to one partition.
pub const MAX_BATCHES_IN_FLIGHT: usize = 5;

pub const MAX_PARTITIONS_PER_TOPIC: u32 = 100_000;

pub const MAX_PARTITIONS_PER_CLUSTER: usize = 4_000_000;

/// The most deleted topics that a cluster keeps for a restore.
pub const MAX_DELETED_TOPICS: usize = 10_000;

/// The most partitions that one request to produce, fetch or look offsets up may name.
pub const MAX_PARTITIONS_PER_REQUEST: usize = 250_000;

pub const MAX_REPLICAS: u32 = 9;

pub const MAX_TOPIC_NAME_BYTES: usize = 249;

/// The bounds within which a cluster sets its own on the session timeouts of group members.
pub const SESSION_TIMEOUTS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(86_400);
