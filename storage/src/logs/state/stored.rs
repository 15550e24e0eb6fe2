//! The form in which a checkpoint stores a log.

use prost::{DecodeError, Message};
use raftline_proto::{LeaderEpoch, Offset, PartitionId, TopicId};

use super::compaction_progress::CompactionProgress;
use super::log::Evicted;
use super::stored_producers::StoredProducers;
use super::{Damage, Epochs, Log, Producers, Segment, SegmentFile};

#[derive(Clone, Message)]
pub struct StoredLog {
    #[prost(fixed64, tag = "1")]
    topic_high: u64,
    #[prost(fixed64, tag = "2")]
    topic_low: u64,
    #[prost(uint32, tag = "3")]
    index: u32,
    #[prost(bool, tag = "4")]
    deleted: bool,
    #[prost(uint64, tag = "5")]
    start: u64,
    #[prost(uint64, tag = "6")]
    end: u64,
    #[prost(uint64, tag = "7")]
    high_watermark: u64,
    #[prost(message, repeated, tag = "8")]
    segments: Vec<StoredSegment>,
    #[prost(message, repeated, tag = "9")]
    epochs: Vec<StoredEpoch>,
    /// An encoded [`StoredProducers`], which takes a fraction of the memory of a decoded one.
    #[prost(bytes = "vec", tag = "10")]
    producers: Vec<u8>,
    #[prost(string, optional, tag = "11")]
    damage: Option<String>,
    #[prost(message, optional, boxed, tag = "12")]
    compaction: Option<Box<CompactionProgress>>,
    #[prost(uint64, tag = "13")]
    damaged_from: u64,
    #[prost(bool, tag = "14")]
    damage_is_gap: bool,
    /// The producers that it does not list are as in the checkpoint before. From version 2 on.
    #[prost(bool, tag = "15")]
    omits_producers: bool,
    /// From version 2 on.
    #[prost(message, optional, boxed, tag = "16")]
    evicted: Option<Box<Evicted>>,
    #[prost(uint64, optional, tag = "17")]
    damaged_at: Option<u64>,
}

#[derive(Clone, Message)]
struct StoredSegment {
    #[prost(uint64, tag = "1")]
    serial: u64,
    #[prost(uint64, tag = "2")]
    base: u64,
    #[prost(uint64, tag = "3")]
    end: u64,
    #[prost(uint64, tag = "4")]
    size: u64,
    #[prost(int64, tag = "5")]
    max_timestamp: i64,
    #[prost(int64, tag = "6")]
    created_ms: i64,
    #[prost(bool, tag = "7")]
    sealed: bool,
    #[prost(bool, tag = "8")]
    truncated: bool,
    /// Release 0.1.0 stored neither of these.
    #[prost(int64, optional, tag = "9")]
    first_timestamp: Option<i64>,
    #[prost(int64, optional, tag = "10")]
    untimed_ms: Option<i64>,
    /// From version 2 on.
    #[prost(bool, tag = "11")]
    has_aborted_file: bool,
}

#[derive(Clone, Message)]
struct StoredEpoch {
    #[prost(uint32, tag = "1")]
    epoch: u32,
    #[prost(uint64, tag = "2")]
    start: u64,
}

impl StoredLog {
    /// Describes a log but for its producers, or with `None` its deletion.
    pub fn new(id: PartitionId, log: Option<&Log>) -> StoredLog {
        let topic = u128::from_be_bytes(id.topic.0);
        let (topic_high, topic_low) = ((topic >> 64) as u64, topic as u64);
        let named = StoredLog { topic_high, topic_low, index: id.index, ..StoredLog::default() };
        let Some(log) = log else { return StoredLog { deleted: true, ..named } };
        let segments = log.segments.iter().map(|segment| StoredSegment {
            serial: segment.file.serial,
            base: segment.file.base.0,
            end: segment.end.0,
            size: segment.size,
            max_timestamp: segment.max_timestamp,
            first_timestamp: Some(segment.first_timestamp),
            untimed_ms: Some(segment.untimed_ms),
            created_ms: segment.created_ms,
            sealed: segment.sealed,
            truncated: segment.truncated,
            has_aborted_file: segment.has_aborted_file,
        });
        StoredLog {
            start: log.start.0,
            evicted: log.evicted.clone(),
            damaged_at: log.damage.as_ref().and_then(|damage| Some(damage.at?.0)),
            end: log.end.0,
            high_watermark: log.high_watermark.0,
            segments: segments.collect(),
            epochs: log
                .epochs
                .0
                .iter()
                .map(|(epoch, at)| StoredEpoch { epoch: epoch.0, start: at.0 })
                .collect(),
            damage: log.damage().map(String::from),
            damaged_from: log.damage.as_ref().map_or(0, |damage| damage.from.0),
            damage_is_gap: log.damage.as_ref().is_some_and(|damage| damage.is_gap),
            compaction: log.compaction.clone(),
            ..named
        }
    }

    pub fn id(&self) -> PartitionId {
        let topic = (u128::from(self.topic_high) << 64) | u128::from(self.topic_low);
        PartitionId::new(TopicId::from_u128(topic), self.index)
    }

    pub fn with_producers(self, producers: &Producers, omits_some: bool) -> StoredLog {
        StoredLog { producers: producers.store().encode_to_vec(), omits_producers: omits_some, ..self }
    }

    /// Reads its producers together with the `earlier` forms of them, which it may have left some to.
    fn all_producers(&self, earlier: &[Vec<u8>]) -> Result<Producers, DecodeError> {
        let mut all = StoredProducers::default();
        for encoded in earlier.iter().chain([&self.producers]) {
            let mut later = StoredProducers::decode(&encoded[..])?;
            all.producers.append(&mut later.producers);
            all = StoredProducers { producers: all.producers, ..later };
        }
        Ok(Producers::load(all))
    }

    pub fn load(self) -> Result<Log, DecodeError> {
        let producers = self.all_producers(&[])?.into_stored(Offset(self.end));
        let segments = self.segments.iter().map(|segment| Segment {
            file: SegmentFile::new(self.id(), Offset(segment.base), segment.serial, true),
            end: Offset(segment.end),
            size: segment.size,
            max_timestamp: segment.max_timestamp,
            first_timestamp: segment.first_timestamp.unwrap_or(segment.max_timestamp),
            untimed_ms: segment.untimed_ms.unwrap_or(if segment.max_timestamp < 0 { i64::MAX } else { -1 }),
            created_ms: segment.created_ms,
            sealed: segment.sealed,
            truncated: segment.truncated,
            has_aborted_file: segment.has_aborted_file,
            aborts: 0,
            dirty: false,
        });
        Ok(Log {
            start: Offset(self.start),
            end: Offset(self.end),
            durable_start: Offset(self.evicted.as_ref().map_or(self.start, |evicted| evicted.start)),
            durable_end: Offset(self.end),
            high_watermark: Offset(self.high_watermark),
            segments: segments.collect(),
            size: self.segments.iter().map(|segment| segment.size).sum(),
            epochs: Epochs(self.epochs.iter().map(|e| (LeaderEpoch(e.epoch), Offset(e.start))).collect()),
            producers,
            damage: self.damage.map(|what| {
                Box::new(Damage {
                    what,
                    from: Offset(self.damaged_from),
                    at: self.damaged_at.map(Offset),
                    is_gap: self.damage_is_gap,
                })
            }),
            compaction: self.compaction,
            evicted: self.evicted,
            expiry_is_scheduled: false,
            changed_for: None,
            pipeline: None,
        })
    }
}

/// One log, as the checkpoints that have been read so far have it.
#[derive(Default)]
pub struct Folded {
    latest: StoredLog,
    /// Oldest first.
    earlier_producers: Vec<Vec<u8>>,
}

impl Folded {
    pub fn add(&mut self, later: StoredLog) {
        let earlier = std::mem::replace(&mut self.latest, later);
        match self.latest.omits_producers {
            true => self.earlier_producers.push(earlier.producers),
            false => self.earlier_producers.clear(),
        }
    }

    /// `None` if the log was deleted.
    pub fn finish(self) -> Result<Option<StoredLog>, DecodeError> {
        let Folded { mut latest, earlier_producers } = self;
        if latest.omits_producers {
            let all = latest.all_producers(&earlier_producers)?;
            latest = latest.with_producers(&all, false);
        }
        Ok((!latest.deleted).then_some(latest))
    }
}
