//! What a topic accepts from a client. This reads every record, so it runs before the core is entered.

use raftline_metadata::Image;
use raftline_proto::batch::ValidBatch;
use raftline_proto::{Error, ErrorCode, TopicId};

pub fn admit(image: &Image, topic: TopicId, batch: &[u8]) -> Result<ValidBatch, Error> {
    let topic = image.topic(topic).ok_or_else(|| missing_topic(image, topic))?;
    let refuse =
        |code, why: &str| Err(Error::new(code, format!("cannot write to topic {:?}: {why}", topic.name)));
    if topic.is_internal() {
        return refuse(ErrorCode::InvalidTopicName, "only brokers write to it");
    }
    let batch = ValidBatch::new(batch, topic.settings.max_batch_bytes)?;
    if topic.settings.compacts && batch.has_keyless_record() {
        return refuse(ErrorCode::InvalidRecord, "it is compacted, so every record needs a key");
    }
    Ok(batch)
}

/// A topic that is not known to be deleted may be newer than this broker's image.
pub(super) fn missing_topic(image: &Image, topic: TopicId) -> Error {
    if image.was_deleted(topic) {
        Error::new(ErrorCode::UnknownTopic, "the topic was deleted")
    } else {
        Error::new(ErrorCode::NotLeader, format!("this broker has not heard of topic id {topic}"))
    }
}
