//! Incremental fetch sessions: the broker remembers a consumer's partitions, so that requests and
//! responses name only those that changed.
//!
//! A session belongs to its connection, which has at most one. So no client can evict another's, and
//! none outlives its client. A client that reconnects is told so, and starts a new one.
//!
//! A client without sessions, such as librdkafka, names all its partitions in every request. Its connection remembers
//! the last such request in the same way, so that only the partitions which differ are looked at again.

use std::collections::HashMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::FetchPartition;
use raftline_broker::fetch;
use raftline_proto::MetadataOffset;

use super::TopicRef;

/// The epochs that open a session, and that close one or do without.
const INITIAL_EPOCH: i32 = 0;
const FINAL_EPOCH: i32 = -1;

/// One connection's.
#[derive(Default)]
pub struct Sessions {
    named: Option<Box<Session>>,
    unnamed: Option<Box<Session>>,
}

#[derive(Default)]
pub struct Session {
    /// Zero for fetches without a session.
    pub id: i32,
    /// That of the next request.
    epoch: i32,
    numbers: HashMap<Arc<TopicRef>, HashMap<i32, usize>>,
    /// By the numbers that `reader` knows them under. `None` for a number that is free.
    pub partitions: Vec<Option<Tracked>>,
    free: Vec<usize>,
    requests: u64,
    /// The partitions of the current request in its order, if the response must have them all.
    pub named_in_full: Option<Vec<usize>>,
    /// The partitions that have changed or gone, or could not be read, since `reader` was last told.
    pub unplanned: Vec<usize>,
    /// The metadata by which the others were planned.
    pub planned_at: Option<MetadataOffset>,
    pub reader: Option<fetch::Session>,
}

pub struct Tracked {
    pub topic: Arc<TopicRef>,
    pub wanted: FetchPartition,
    /// The high watermark, last stable offset and log start that the client was last told.
    pub told: Option<[i64; 3]>,
    /// The last request that named it.
    named_in: u64,
}

impl Sessions {
    /// The session that a request is served from, with the request's changes. [`keep`](Self::keep) it for the next.
    pub fn resume(&mut self, request: FetchRequest, by_id: bool) -> Result<Box<Session>, ResponseError> {
        let named = self.named.take_if(|session| session.id == request.session_id);
        let (mut session, is_full) = match request.session_epoch {
            FINAL_EPOCH => (self.unnamed.take().unwrap_or_default(), true),
            INITIAL_EPOCH => (Box::new(Session { id: fastrand::i32(1..), ..Session::default() }), true),
            epoch => {
                let session = named.ok_or(ResponseError::FetchSessionIdNotFound)?;
                if session.epoch != epoch {
                    return Err(ResponseError::InvalidFetchSessionEpoch);
                }
                if session
                    .numbers
                    .keys()
                    .next()
                    .is_some_and(|topic| matches!(**topic, TopicRef::Id(_)) != by_id)
                {
                    return Err(ResponseError::FetchSessionTopicIdError);
                }
                (session, false)
            }
        };
        session.epoch = session.epoch.checked_add(1).unwrap_or(1);
        session.apply(request, by_id, is_full);
        Ok(session)
    }

    pub fn keep(&mut self, session: Box<Session>) {
        let place = if session.id == 0 { &mut self.unnamed } else { &mut self.named };
        *place = Some(session);
    }
}

impl Session {
    pub fn count(&self) -> usize {
        self.partitions.len() - self.free.len()
    }

    fn apply(&mut self, request: FetchRequest, by_id: bool, is_full: bool) {
        self.requests += 1;
        // Names are copied, so that a session does not keep the buffers in which they came.
        let owned = |name: &str, id| TopicRef::new(by_id, super::text(super::topic_name(name)).into(), id);
        for topic in request.forgotten_topics_data {
            let name = owned(&topic.topic, topic.topic_id);
            for index in topic.partitions {
                let number = self.numbers.get(&name).and_then(|numbers| numbers.get(&index));
                number.copied().into_iter().for_each(|number| self.remove(number));
            }
        }
        let mut named = Vec::new();
        for topic in request.topics.into_iter().filter(|topic| !topic.partitions.is_empty()) {
            let entry = self.numbers.entry(Arc::new(owned(&topic.topic, topic.topic_id)));
            let (name, numbers) = (entry.key().clone(), entry.or_default());
            for mut wanted in topic.partitions {
                wanted.unknown_tagged_fields.clear();
                let number = *numbers.entry(wanted.partition).or_insert_with(|| {
                    self.free.pop().unwrap_or_else(|| {
                        self.partitions.push(None);
                        self.partitions.len() - 1
                    })
                });
                let (old, named_in) = (&mut self.partitions[number], self.requests);
                named.extend(old.as_ref().is_none_or(|old| old.named_in != named_in).then_some(number));
                match old {
                    Some(old) if is_full && old.wanted == wanted => old.named_in = named_in,
                    _ => {
                        *old = Some(Tracked { topic: name.clone(), wanted, told: None, named_in });
                        self.unplanned.push(number);
                    }
                }
            }
        }
        if is_full && named.len() < self.count() {
            for number in 0..self.partitions.len() {
                if self.partitions[number].as_ref().is_some_and(|old| old.named_in != self.requests) {
                    self.remove(number);
                }
            }
        }
        self.named_in_full = is_full.then_some(named);
    }

    fn remove(&mut self, number: usize) {
        let Some(Tracked { topic, wanted, .. }) = self.partitions[number].take() else { return };
        let numbers = self.numbers.get_mut(&topic).expect("every partition has a number");
        numbers.remove(&wanted.partition);
        if numbers.is_empty() {
            self.numbers.remove(&topic);
        }
        self.free.push(number);
        self.unplanned.push(number);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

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

    /// Returns the session's id, the partitions that it has, and those of them that must be looked at.
    fn resume(
        sessions: &mut Sessions,
        request: FetchRequest,
    ) -> Result<(i32, Vec<i32>, Vec<i32>), ResponseError> {
        let mut session = sessions.resume(request, false)?;
        let unplanned = std::mem::take(&mut session.unplanned);
        let index = |number: usize| Some(session.partitions[number].as_ref()?.wanted.partition);
        let all = BTreeSet::from_iter((0..session.partitions.len()).filter_map(index));
        let unplanned = BTreeSet::from_iter(unplanned.into_iter().filter_map(index));
        let id = session.id;
        sessions.keep(session);
        Ok((id, Vec::from_iter(all), Vec::from_iter(unplanned)))
    }

    #[test]
    fn a_session_remembers_partitions_and_refuses_a_request_out_of_turn() {
        let sessions = &mut Sessions::default();
        let (id, ..) = resume(sessions, request(0, 0, &[0, 1], &[])).unwrap();
        assert_eq!(resume(sessions, request(id, 1, &[2], &[0])), Ok((id, vec![1, 2], vec![2])));
        assert_eq!(resume(sessions, request(id, 1, &[], &[])), Err(ResponseError::InvalidFetchSessionEpoch));
        assert_eq!(resume(sessions, request(id, 2, &[], &[])), Err(ResponseError::FetchSessionIdNotFound));
    }

    #[test]
    fn without_a_session_only_what_differs_from_the_last_request_is_looked_at() {
        let sessions = &mut Sessions::default();
        resume(sessions, request(0, -1, &[0, 1, 2], &[])).unwrap();
        let mut next = request(0, -1, &[3, 2, 1], &[]);
        next.topics[0].partitions[2].fetch_offset = 7;
        assert_eq!(resume(sessions, next), Ok((0, vec![1, 2, 3], vec![1, 3])));
    }
}
