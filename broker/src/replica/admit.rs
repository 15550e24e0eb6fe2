//! What a topic accepts from a client. This reads every record, so it runs before the core is entered.

use raftline_metadata::Image;
use raftline_proto::batch::ValidBatch;
use raftline_proto::{Error, ErrorCode, TopicId};

pub fn admit(image: &Image, topic: TopicId, batch: &[u8], unix_ms: i64) -> Result<ValidBatch, Error> {
    let topic = image.topic(topic).ok_or_else(|| missing_topic(image, topic))?;
    let refuse =
        |code, why: &str| Err(Error::new(code, format!("cannot write to topic {:?}: {why}", topic.name)));
    if topic.is_internal() {
        return refuse(ErrorCode::InvalidTopicName, "only brokers write to it");
    }
    let settings = &topic.settings;
    let mut batch = ValidBatch::new(batch, settings.max_batch_bytes)?;
    if settings.compacts && batch.has_keyless_record() {
        return refuse(ErrorCode::InvalidRecord, "it is compacted, so every record needs a key");
    }
    if settings.log_append_time {
        batch.set_append_time(unix_ms);
    } else if let Some(times) = batch.timestamps() {
        let ahead = ("after", times.end().saturating_sub(unix_ms), settings.max_ms_ahead);
        let behind = ("before", unix_ms.saturating_sub(*times.start()), settings.max_ms_behind);
        if let Some((side, distance, limit)) =
            [ahead, behind].into_iter().find(|(_, distance, limit)| distance > limit)
        {
            let why = format!(
                "a record's time is {distance} ms {side} the broker's, and message.timestamp.{side}.max.ms is {limit}"
            );
            return refuse(ErrorCode::InvalidTimestamp, &why);
        }
    }
    Ok(batch)
}

/// A topic that is not known to be deleted may be newer than this broker's image.
pub fn missing_topic(image: &Image, topic: TopicId) -> Error {
    if image.was_deleted(topic) {
        Error::new(ErrorCode::UnknownTopic, "the topic was deleted")
    } else {
        Error::new(ErrorCode::NotLeader, format!("this broker has not heard of topic id {topic}"))
    }
}
