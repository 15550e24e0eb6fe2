//! What a topic accepts from a client. This reads every record, so it runs before the core is entered.

use raftline_metadata::{AUDIT_TOPIC, Image, Settings};
use raftline_proto::batch::{Compression, Record, ValidBatch};
use raftline_proto::{Error, ErrorCode, LeaderEpoch, Offset, TopicId};

const NEEDS_A_KEY: &str = "it is compacted, so every record needs a key";

pub fn admit(image: &Image, topic: TopicId, batch: &[u8], unix_ms: i64) -> Result<ValidBatch, Error> {
    let topic = image.topic(topic).ok_or_else(|| missing_topic(image, topic))?;
    let refuse =
        |code, why: &str| Err(Error::new(code, format!("cannot write to topic {:?}: {why}", topic.name)));
    // The nodes write the audit trail as clients do, and no user has the right to.
    if topic.is_internal() && *topic.name != *AUDIT_TOPIC {
        return refuse(ErrorCode::InvalidTopicName, "only brokers write to it");
    }
    image.check_not_a_copy(topic, "write to")?;
    let settings = &topic.settings;
    let mut batch = ValidBatch::new(batch, settings.max_batch_bytes)?;
    let (codec, largest, limit) =
        (batch.header().compression, batch.largest_record(), settings.max_record_bytes);
    if settings.compacts && batch.has_keyless_record() {
        return refuse(ErrorCode::InvalidRecord, NEEDS_A_KEY);
    }
    if codec != Compression::None && largest > limit {
        let why = format!("a record has {largest} bytes, and max.decompressed.message.bytes is {limit}");
        return refuse(ErrorCode::InvalidRecord, &why);
    }
    let mut extremes = batch.timestamps().into_iter().flat_map(|times| [*times.end(), *times.start()]);
    if let Some(why) = extremes.find_map(|time| fault_in_time(settings, time, unix_ms)) {
        return refuse(ErrorCode::InvalidTimestamp, &why);
    }
    if settings.log_append_time {
        batch.set_append_time(unix_ms);
    }
    if let Some((codec, level)) = settings.conversion(codec) {
        batch.recompress(codec, level, settings.max_batch_bytes)?;
    }
    Ok(batch)
}

/// The first `limit` records for whose key or time [`admit`] refuses a batch: the index of each, and why.
pub fn faulty_records(settings: &Settings, batch: &[u8], unix_ms: i64, limit: usize) -> Vec<(u32, String)> {
    let batch = ValidBatch::new(batch, usize::MAX).map(|batch| batch.stamp(Offset(0), LeaderEpoch(0)));
    let fault = |Record { offset, key, timestamp, .. }| {
        let keyless = (settings.compacts && key.is_none()).then(|| NEEDS_A_KEY.to_owned());
        Some((offset.0 as u32, keyless.or_else(|| fault_in_time(settings, timestamp, unix_ms))?))
    };
    let records = batch.and_then(|batch| batch.records()).into_iter().flatten();
    records.map_while(Result::ok).filter_map(fault).take(limit).collect()
}

fn fault_in_time(settings: &Settings, timestamp: i64, unix_ms: i64) -> Option<String> {
    if settings.log_append_time || timestamp == -1 {
        return None;
    }
    let ahead = ("after", timestamp.saturating_sub(unix_ms), settings.max_ms_ahead);
    let behind = ("before", unix_ms.saturating_sub(timestamp), settings.max_ms_behind);
    let (side, distance, limit) =
        [ahead, behind].into_iter().find(|(_, distance, limit)| distance > limit)?;
    Some(format!(
        "a record's time is {distance} ms {side} the broker's, and message.timestamp.{side}.max.ms is {limit}"
    ))
}

/// A topic that is not known to be deleted may be newer than this broker's image.
pub fn missing_topic(image: &Image, topic: TopicId) -> Error {
    if image.was_deleted(topic) {
        Error::new(ErrorCode::UnknownTopic, "the topic was deleted")
    } else {
        Error::new(ErrorCode::NotLeader, format!("this broker has not heard of topic id {topic}"))
    }
}
