//! Settings: [`Options`] for a whole broker, the rest for one topic.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Options {
    /// How many shards the logs are divided among. Nothing that is stored depends on it.
    pub shards: usize,
    /// The size that journal files reach. The first is a sixteenth of it, so that a start is quick.
    pub journal_file_bytes: u64,
    /// With this much waiting to become durable, a log syncs its own segment and skips the journal.
    pub bulk_bytes: u64,
    /// A checkpoint starts once the journal has grown by this much,
    pub checkpoint_journal_bytes: u64,
    /// or all logs by this much,
    pub checkpoint_log_bytes: u64,
    /// or a change has waited this long.
    pub checkpoint_interval: Duration,
    /// The size of one file of checkpoints.
    pub checkpoint_file_bytes: u64,
    /// Memory for batches that are written already, and may be read soon.
    pub tail_bytes: u64,
    pub max_open_files: usize,
    /// The bytes not yet written, or not yet durable, above which callers must push back.
    pub queue_bytes: u64,
    /// The free bytes below which the disk counts as full. The journal and checkpoints live on them.
    pub disk_reserve: u64,
    /// Beyond this many producers in one partition, the longest silent are forgotten.
    pub max_producers: usize,
    /// Bounds the time for which a checkpoint holds a shard's lock: it takes logs in steps of this many items.
    pub capture_items: usize,
    /// Memory for the keys of one pass of compaction.
    pub compaction_map_bytes: usize,
    /// A segment ends with this many abort markers, and a log moves its aborted transactions to files at this many.
    pub aborted_in_memory: usize,
    /// The broker has an object store, so its logs may have evicted records.
    pub may_evict: bool,
    /// The bytes that the scrub reads in a second. Zero turns it off.
    pub scrub_rate: u64,
    /// The least time from the start of one pass of the scrub to that of the next.
    pub scrub_interval: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            shards: 1,
            journal_file_bytes: 16 << 20,
            bulk_bytes: 128 << 10,
            checkpoint_journal_bytes: 64 << 20,
            checkpoint_log_bytes: 512 << 20,
            checkpoint_interval: Duration::from_secs(30),
            checkpoint_file_bytes: 1 << 20,
            tail_bytes: 32 << 20,
            max_open_files: 256,
            queue_bytes: 128 << 20,
            disk_reserve: 256 << 20,
            max_producers: 10_000,
            capture_items: 2048,
            compaction_map_bytes: 64 << 20,
            aborted_in_memory: 8192,
            may_evict: false,
            scrub_rate: 8 << 20,
            scrub_interval: Duration::from_secs(24 * 60 * 60),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Durability {
    /// A batch is durable once it is synced.
    #[default]
    Fsync,
    /// A batch counts as durable once it is in the page cache.
    Replicated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogConfig {
    pub durability: Durability,
    pub segment_bytes: u64,
    pub segment_age: Duration,
    /// The log follows a leader, so what is synced need not stay in the page cache.
    pub is_copy: bool,
    /// Compaction removes aborted transactions, so they need no files.
    pub compacts: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    pub age: Option<Duration>,
    pub bytes: Option<u64>,
}

/// The Unix time at which `age` has passed since `unix_ms`.
pub(super) fn after(unix_ms: i64, age: Duration) -> i64 {
    unix_ms.saturating_add(i64::try_from(age.as_millis()).unwrap_or(i64::MAX))
}
