//! The topic settings that do something.

use std::time::Duration;

use raftline_proto::batch::Compression;
use raftline_proto::limits::{BATCH_OVERHEAD_BYTES, MAX_BATCH_BYTES};

use super::kind::{DAY_MS, HOUR_MS, RATIO_PARTS, UNLIMITED};
use super::{Definition, Durability, Kind};

const INT_MAX: i64 = i32::MAX as i64;

pub const TAKES_DEAD_LETTERS: &str = "errors.deadletterqueue.group.enable";

/// In order of name.
pub static TABLE: &[Definition] = &[
    Definition {
        name: "cleanup.policy",
        cluster_name: "log.cleanup.policy",
        kind: Kind::List(&["compact", "delete"]),
        default: Some(0b10),
        doc: "`delete` removes old segments by `retention.ms` and `retention.bytes`. `compact` keeps the last \
              record of each key, and refuses records with no key. `compact,delete` does both, and `none` or an empty value neither.",
        store: |s, v| (s.compacts, s.deletes) = (v & 0b01 != 0, v & 0b10 != 0),
    },
    Definition {
        name: "compression.gzip.level",
        cluster_name: "compression.gzip.level",
        kind: Kind::Count { min: -1, max: 9 },
        default: Some(-1),
        doc: "The level with `compression.type=gzip`: 1 to 9, or -1 for gzip's default.",
        store: |s, v| s.gzip_level = v as i32,
    },
    Definition {
        name: "compression.lz4.level",
        cluster_name: "compression.lz4.level",
        kind: Kind::Count { min: 1, max: 17 },
        default: Some(9),
        doc: "The level with `compression.type=lz4`. As in Kafka, 9 is the fast compressor, and any other from 1 to 17 a dense one.",
        store: |s, v| s.lz4_level = v as i32,
    },
    Definition {
        name: "compression.type",
        cluster_name: "compression.type",
        kind: Kind::Choice(&["uncompressed", "gzip", "snappy", "lz4", "zstd", "producer"]),
        default: Some(5),
        doc: "With `producer` a batch is stored as it came. With `gzip`, `snappy`, `lz4`, `zstd` or `uncompressed`, the \
              leader converts each batch that has another codec.",
        store: |s, v| s.codec = Compression::ALL.get(v as usize).copied(),
    },
    Definition {
        name: "compression.zstd.level",
        cluster_name: "compression.zstd.level",
        kind: Kind::Count { min: -131_072, max: 22 },
        default: Some(3),
        doc: "The level with `compression.type=zstd`, up to 22.",
        store: |s, v| s.zstd_level = v as i32,
    },
    Definition {
        name: "delete.retention.ms",
        cluster_name: "log.cleaner.delete.retention.ms",
        kind: Kind::time_from(0),
        default: Some(DAY_MS),
        doc: "How long compaction keeps a tombstone, which is a record with a key and no value.",
        store: |s, v| s.delete_retention = Duration::from_millis(v as u64),
    },
    Definition {
        name: "deletion.protection",
        cluster_name: "topic.deletion.protection",
        kind: Kind::BOOLEAN,
        default: Some(0),
        doc: "With `true` the topic cannot be deleted, by any protocol or user. Its records still expire, and can be trimmed.",
        store: |s, v| s.is_protected = v == 1,
    },
    Definition {
        name: "durability",
        cluster_name: "log.durability",
        kind: Kind::Choice(&["fsync", "replicated"]),
        default: Some(0),
        doc: "With `fsync` a replica counts a record once it is on disk. With `replicated` it counts it once it is in \
              the page cache, so a power loss on every replica can lose acknowledged records.",
        store: |s, v| s.durability = [Durability::Fsync, Durability::Replicated][v as usize],
    },
    // Release 0.1.0 accepts and keeps it, so it needs no level.
    Definition {
        name: TAKES_DEAD_LETTERS,
        cluster_name: TAKES_DEAD_LETTERS,
        kind: Kind::BOOLEAN,
        default: Some(0),
        doc: "With `true` a share group may name the topic for its dead letters.",
        store: |s, v| s.takes_dead_letters = v == 1,
    },
    Definition {
        name: "local.retention.bytes",
        cluster_name: "log.local.retention.bytes",
        kind: Kind::Size { min: i64::MIN, max: i64::MAX },
        default: Some(-2),
        doc: "With an object store, a replica evicts its oldest segment from its disk when the rest hold this much. A \
              negative value sets no limit. A compacted topic stays whole.",
        store: |s, v| s.local_retention_bytes = u64::try_from(v).ok(),
    },
    Definition {
        name: "local.retention.ms",
        cluster_name: "log.local.retention.ms",
        kind: Kind::time_from(-2),
        default: Some(-2),
        doc: "The same, when the segment's newest record is this old.",
        store: |s, v| s.local_retention_age = u64::try_from(v).ok().map(Duration::from_millis),
    },
    Definition {
        name: "max.compaction.lag.ms",
        cluster_name: "log.cleaner.max.compaction.lag.ms",
        kind: Kind::time_from(1),
        default: Some(i64::MAX),
        doc: "A record that has waited this long is compacted, whatever `min.cleanable.dirty.ratio` says.",
        store: |s, v| s.max_compaction_lag = (v < i64::MAX).then_some(Duration::from_millis(v as u64)),
    },
    Definition {
        name: "max.decompressed.message.bytes",
        cluster_name: "max.decompressed.message.bytes",
        kind: Kind::Size { min: 1, max: INT_MAX },
        default: Some(INT_MAX - 8),
        doc: "The largest record in a compressed batch. Whatever this says, a batch may expand to 64 MiB at most.",
        store: |s, v| s.max_record_bytes = v as usize,
    },
    Definition {
        name: "max.message.bytes",
        cluster_name: "message.max.bytes",
        kind: Kind::Size { min: 0, max: INT_MAX },
        default: Some((1 << 20) + BATCH_OVERHEAD_BYTES as i64),
        doc: "The largest batch, after compression. The default fits a record of 1 MiB. A higher value than 32 MiB is \
              accepted, and a larger batch is not.",
        store: |s, v| s.max_batch_bytes = (v as usize).min(MAX_BATCH_BYTES),
    },
    Definition {
        name: "message.timestamp.after.max.ms",
        cluster_name: "log.message.timestamp.after.max.ms",
        kind: Kind::time_from(0),
        default: Some(HOUR_MS),
        doc: "A record whose time is further ahead of the broker's clock is refused: it would hold up retention.",
        store: |s, v| s.max_ms_ahead = v,
    },
    Definition {
        name: "message.timestamp.before.max.ms",
        cluster_name: "log.message.timestamp.before.max.ms",
        kind: Kind::time_from(0),
        default: Some(i64::MAX),
        doc: "A record whose time is further behind the broker's clock is refused.",
        store: |s, v| s.max_ms_behind = v,
    },
    Definition {
        name: "message.timestamp.difference.max.ms",
        cluster_name: "log.message.timestamp.difference.max.ms",
        kind: Kind::time_from(0),
        default: Some(i64::MAX),
        doc: "Kafka 3's name for both limits above. It stands in for each that is not set.",
        store: |s, v| {
            let is_set = |side: &str| s.given(&format!("message.timestamp.{side}.max.ms")).is_some();
            let (ahead, behind) = (is_set("after"), is_set("before"));
            if v < i64::MAX {
                s.max_ms_ahead = if ahead { s.max_ms_ahead } else { v };
                s.max_ms_behind = if behind { s.max_ms_behind } else { v };
            }
        },
    },
    Definition {
        name: "message.timestamp.type",
        cluster_name: "log.message.timestamp.type",
        kind: Kind::Choice(&["CreateTime", "LogAppendTime"]),
        default: Some(0),
        doc: "Whether a record has the time that its producer gave it, or the time at which the leader took it.",
        store: |s, v| s.log_append_time = v == 1,
    },
    Definition {
        name: "min.cleanable.dirty.ratio",
        cluster_name: "log.cleaner.min.cleanable.ratio",
        kind: Kind::Ratio,
        default: Some(RATIO_PARTS as i64 / 2),
        doc: "A partition is compacted when this share of it has not been.",
        store: |s, v| s.min_dirty_parts = v,
    },
    Definition {
        name: "min.compaction.lag.ms",
        cluster_name: "log.cleaner.min.compaction.lag.ms",
        kind: Kind::time_from(0),
        default: Some(0),
        doc: "Compaction leaves records alone until they are this old.",
        store: |s, v| s.min_compaction_lag = Duration::from_millis(v as u64),
    },
    Definition {
        name: "min.insync.replicas",
        cluster_name: "min.insync.replicas",
        kind: Kind::Count { min: 1, max: INT_MAX },
        default: None,
        doc: "With fewer replicas in sync, a partition commits nothing and refuses `acks=all`. The default is half the \
              replicas, rounded up. As in Kafka, a value above the number of replicas asks for all of them.",
        store: |s, v| s.min_in_sync = Some(v as usize),
    },
    Definition {
        name: "remote.storage.enable",
        cluster_name: "log.remote.storage.enable",
        kind: Kind::BOOLEAN,
        default: Some(1),
        doc: "With `false` the topic is not copied to the cluster's object store, and is in no backup. Kafka's default is `false`.",
        store: |s, v| s.is_archived = v == 1,
    },
    Definition {
        name: "retention.bytes",
        cluster_name: "log.retention.bytes",
        kind: Kind::Size { min: i64::MIN, max: i64::MAX },
        default: Some(UNLIMITED),
        doc: "A partition deletes its oldest segment when the rest hold this much.",
        store: |s, v| s.retention_bytes = u64::try_from(v).ok(),
    },
    Definition {
        name: "retention.ms",
        cluster_name: "log.retention.ms",
        kind: Kind::time_from(UNLIMITED),
        default: Some(7 * DAY_MS),
        doc: "A segment is deleted when its newest record is this old. A batch with no timestamps counts from its append.",
        store: |s, v| s.retention_age = u64::try_from(v).ok().map(Duration::from_millis),
    },
    Definition {
        name: "segment.bytes",
        cluster_name: "log.segment.bytes",
        kind: Kind::Size { min: 14, max: INT_MAX },
        default: Some(1 << 30),
        doc: "A new segment file starts when the current one would pass this size.",
        store: |s, v| s.segment_bytes = v as u64,
    },
    Definition {
        name: "segment.ms",
        cluster_name: "log.roll.ms",
        kind: Kind::time_from(1),
        default: Some(7 * DAY_MS),
        doc: "A new segment file starts when a record is this much later than the first in the current one, or that file is this old.",
        store: |s, v| s.segment_age = Duration::from_millis(v as u64),
    },
];
