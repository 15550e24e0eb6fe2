//! Incremental fetch sessions: the broker remembers a consumer's partitions, so that requests and
//! responses name only those that changed.
//!
//! A session belongs to its connection, which has at most one. So no client can evict another's, and
//! none outlives its client. A client that reconnects is told so, and starts a new one.

use indexmap::IndexMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::FetchPartition;

use super::TopicRef;

/// The epochs that open a session, and that close one or do without.
const INITIAL_EPOCH: i32 = 0;
const FINAL_EPOCH: i32 = -1;

pub struct Session {
    /// Zero for a fetch without a session.
    pub id: i32,
    /// That of the next request.
    epoch: i32,
    pub is_incremental: bool,
    /// In the order in which they are served.
    pub partitions: IndexMap<(TopicRef, i32), Tracked>,
}

pub struct Tracked {
    pub wanted: FetchPartition,
    /// The high watermark and log start that the client was last told.
    pub told: Option<[i64; 3]>,
    /// The last response had records of it.
    pub was_served: bool,
}

impl Session {
    /// The session that a request is served from. Unless its id is zero, it is kept for the next.
    pub fn resume(
        current: &mut Option<Session>,
        request: FetchRequest,
        by_id: bool,
    ) -> Result<Session, ResponseError> {
        let mut session = match request.session_epoch {
            FINAL_EPOCH | INITIAL_EPOCH => {
                current.take_if(|session| session.id == request.session_id);
                let id = if request.session_epoch == INITIAL_EPOCH { fastrand::i32(1..) } else { 0 };
                Session { id, epoch: INITIAL_EPOCH, is_incremental: false, partitions: IndexMap::new() }
            }
            epoch => {
                let session = current.take_if(|session| session.id == request.session_id);
                let session = session.ok_or(ResponseError::FetchSessionIdNotFound)?;
                if session.epoch != epoch {
                    return Err(ResponseError::InvalidFetchSessionEpoch);
                }
                if session
                    .partitions
                    .first()
                    .is_some_and(|((topic, _), _)| matches!(topic, TopicRef::Id(_)) != by_id)
                {
                    return Err(ResponseError::FetchSessionTopicIdError);
                }
                Session { is_incremental: true, ..session }
            }
        };
        session.epoch = session.epoch.checked_add(1).unwrap_or(1);
        // Names are copied, so that a session does not keep the buffers in which they came.
        let owned = |name: &str, id| TopicRef::new(by_id, super::text(super::topic_name(name)).into(), id);
        for topic in request.forgotten_topics_data {
            let name = owned(&topic.topic, topic.topic_id);
            for index in topic.partitions {
                session.partitions.swap_remove(&(name.clone(), index));
            }
        }
        for topic in request.topics {
            let name = owned(&topic.topic, topic.topic_id);
            for mut wanted in topic.partitions {
                wanted.unknown_tagged_fields.clear();
                session.partitions.insert(
                    (name.clone(), wanted.partition),
                    Tracked { wanted, told: None, was_served: false },
                );
            }
        }
        Ok(session)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_request::{FetchTopic, ForgottenTopic};

    use super::*;
    use crate::text;

    fn request(id: i32, epoch: i32, added: &[i32], forgotten: &[i32]) -> FetchRequest {
        let partitions = added.iter().map(|&index| FetchPartition::default().with_partition(index)).collect();
        FetchRequest::default()
            .with_session_id(id)
            .with_session_epoch(epoch)
            .with_topics(vec![FetchTopic::default().with_topic(text("t").into()).with_partitions(partitions)])
            .with_forgotten_topics_data(vec![
                ForgottenTopic::default().with_topic(text("t").into()).with_partitions(forgotten.into()),
            ])
    }

    #[test]
    fn a_session_remembers_partitions_and_refuses_a_request_out_of_turn() {
        let first = Session::resume(&mut None, request(0, 0, &[0, 1], &[]), false).unwrap();
        let id = first.id;
        let second = Session::resume(&mut Some(first), request(id, 1, &[2], &[0]), false).unwrap();
        assert_eq!(second.partitions.keys().map(|(_, index)| *index).collect::<Vec<_>>(), [1, 2]);
        let repeated = Session::resume(&mut Some(second), request(id, 1, &[], &[]), false);
        assert_eq!(repeated.err(), Some(ResponseError::InvalidFetchSessionEpoch));
        let unknown = Session::resume(&mut None, request(id, 2, &[], &[]), false);
        assert_eq!(unknown.err(), Some(ResponseError::FetchSessionIdNotFound));
    }
}
