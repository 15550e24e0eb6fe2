//! Producing. Every batch carries a producer id, so that the broker's own retries store nothing twice.
//!
//! A caller that wants the same of its retries keeps the [`Producer`] itself. For other callers the
//! broker lends one, and reuses it: each id takes room in every partition that it writes to.

mod producer;
mod stream;

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use parking_lot::Mutex;
use raftline_metadata::Topic;
use raftline_metadata::access::Operation;
use raftline_proto::batch::Compression;
use raftline_proto::limits::MAX_BATCHES_IN_FLIGHT;
use raftline_proto::v1::{self, ProduceRecordsRequest as Request, ProduceRecordsResponse as Response};
use raftline_proto::{Error, ErrorCode, PartitionId, TopicId};
use raftline_server::Caller;

use self::producer::{Draft, Place, Producer};
use super::{Proxy, invalid};
use crate::blocking::blocking;
use crate::deliver::deliver;

/// Keeps a response in which every record failed below 4 MiB.
pub const MAX_RECORDS: usize = 10_000;
const MAX_ERROR_BYTES: usize = 300;

const MAX_IDLE_PRODUCERS: usize = 1024;

/// The producers that can be lent, the longest idle first.
#[derive(Default)]
pub struct Idle(Mutex<VecDeque<Producer>>);

impl Idle {
    fn take(&self, topic: TopicId) -> Option<Producer> {
        let mut idle = self.0.lock();
        let index = idle.iter().rposition(|producer| producer.topic_id == topic.0[..])?;
        idle.remove(index)
    }

    fn give_back(&self, producer: Producer) {
        let mut idle = self.0.lock();
        if idle.len() == MAX_IDLE_PRODUCERS {
            idle.pop_front();
        }
        idle.push_back(producer);
    }
}

/// What the first request of a call has set.
struct Session {
    topic: String,
    compression: Compression,
    first_token: Bytes,
    /// The caller's producer, as it is after the requests so far.
    kept: Option<Producer>,
}

impl Session {
    fn new(first: &Request) -> Result<Self, Error> {
        let compression = usize::try_from(first.compression).ok().and_then(|code| Compression::ALL.get(code));
        Ok(Self {
            topic: first.topic.clone(),
            compression: *compression
                .ok_or_else(|| invalid(format!("{} is not a compression", first.compression)))?,
            first_token: first.producer.clone(),
            kept: (!first.producer.is_empty()).then(|| Producer::from_token(&first.producer)).transpose()?,
        })
    }

    fn check(&self, request: &Request) -> Result<(), Error> {
        if request.records.len() > MAX_RECORDS {
            let message =
                format!("the request has {} records, and the limit is {MAX_RECORDS}", request.records.len());
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        let same_topic = request.topic.is_empty() || request.topic == self.topic;
        let same_producer = request.producer.is_empty() || request.producer == self.first_token;
        let same_compression = request.compression == 0 || request.compression == self.compression as i32;
        if same_topic && same_producer && same_compression {
            return Ok(());
        }
        Err(invalid("only the first request of a stream sets its topic, producer and compression"))
    }
}

impl Proxy {
    pub fn open_producer(&self, caller: &Caller, topic: &str) -> Result<Bytes, Error> {
        Ok(Producer::new(self.node.producer_ids.allocate()?, &self.writable(caller, topic)?).token())
    }

    pub async fn produce(&self, caller: &Caller, request: Request) -> Result<Response, Error> {
        let mut session = Session::new(&request)?;
        session.check(&request)?;
        let topic = self.writable(caller, &session.topic)?;
        let mut response = self.round(&mut session, &topic, vec![request]).await?.remove(0);
        // Only here is it certain that the caller has sent nothing with the next state yet.
        if let Some(mut producer) = session.kept {
            producer.follow(&topic);
            response.producer = producer.token();
        }
        Ok(response)
    }

    pub(super) fn writable(&self, caller: &Caller, name: &str) -> Result<Topic, Error> {
        let topic = self.topic(caller, Operation::Write, name)?;
        if topic.is_internal() && name != raftline_metadata::AUDIT_TOPIC {
            return Err(Error::new(
                ErrorCode::InvalidTopicName,
                format!("only brokers write to topic {name:?}"),
            ));
        }
        Ok(topic)
    }

    async fn round(
        &self,
        session: &mut Session,
        topic: &Topic,
        requests: Vec<Request>,
    ) -> Result<Vec<Response>, Error> {
        let is_kept = session.kept.is_some();
        let producer = match session.kept.take() {
            Some(producer) if producer.topic_id == topic.id.0[..] => producer,
            Some(_) => {
                let message =
                    format!("the producer was opened for another topic, or an earlier {:?}", topic.name);
                return Err(Error::new(ErrorCode::Refused, message).with_help("open a new producer"));
            }
            None => self.lend(topic)?,
        };
        let (id, compression, unix_ms) = (topic.id, session.compression, self.node.clock.now().unix_ms);
        let (producer, plans, batches) = blocking(move || {
            let (mut producer, mut drafts) = (producer, Vec::new());
            let plan = if is_kept { plan_apart } else { plan_together };
            let plans = plan(&mut producer, &requests, unix_ms, &mut drafts)?;
            let finish = |draft: Draft| {
                (
                    PartitionId::new(id, draft.partition),
                    draft.records.finish(compression, Some(draft.stamp)).freeze(),
                )
            };
            Ok::<_, Error>((producer, plans, drafts.into_iter().map(finish).collect::<Vec<_>>()))
        })
        .await?;
        let partitions: Vec<_> = batches.iter().map(|(id, _)| id.index).collect();
        let offsets = deliver(&self.producing, batches).await?;
        match offsets.iter().find_map(|offset| offset.as_ref().err()) {
            Some(error) if is_kept => return Err(explain(error.clone())),
            // Its sequence numbers are in doubt, so it is not lent again.
            Some(_) => {}
            None if is_kept => session.kept = Some(producer),
            None => self.idle_producers.give_back(producer),
        }
        let result = |place: Place| {
            let stored = place
                .and_then(|(batch, nth)| Ok((partitions[batch], offsets[batch].clone()? + u64::from(nth))));
            match stored {
                Ok((partition, offset)) => v1::RecordResult { partition, offset, error: None },
                Err(error) => v1::RecordResult { error: Some(brief(error)), ..Default::default() },
            }
        };
        let respond = |Plan { places, token }| {
            let results: Vec<_> = places.into_iter().map(result).collect();
            let failed = results.iter().filter(|result| result.error.is_some()).count() as u32;
            Response { results, failed, producer: token }
        };
        Ok(plans.into_iter().map(respond).collect())
    }

    fn lend(&self, topic: &Topic) -> Result<Producer, Error> {
        let mut producer = match self.idle_producers.take(topic.id) {
            Some(producer) => producer,
            None => Producer::new(self.node.producer_ids.allocate()?, topic),
        };
        producer.follow(topic);
        producer.avoid_leaderless(topic);
        Ok(producer)
    }
}

/// Where the records of one request went, and the producer for its response.
struct Plan {
    places: Vec<Place>,
    token: Bytes,
}

/// A resumed stream falls into other rounds, so each request has batches of its own.
fn plan_apart(
    producer: &mut Producer,
    requests: &[Request],
    unix_ms: i64,
    drafts: &mut Vec<Draft>,
) -> Result<Vec<Plan>, Error> {
    let plan = |request: &Request| {
        let first = drafts.len();
        let places = producer.place(&request.records, unix_ms, drafts);
        let mut counts = BTreeMap::<u32, usize>::new();
        drafts[first..].iter().for_each(|draft| *counts.entry(draft.partition).or_default() += 1);
        match counts.into_iter().find(|&(_, count)| count > MAX_BATCHES_IN_FLIGHT) {
            None => Ok(Plan { places, token: producer.token() }),
            Some((partition, count)) => {
                let message = format!(
                    "the request needs {count} batches in partition {partition}, \
                     and the limit with a producer is {MAX_BATCHES_IN_FLIGHT}"
                );
                Err(Error::new(ErrorCode::LimitExceeded, message).with_help("send smaller requests"))
            }
        }
    };
    requests.iter().map(plan).collect()
}

fn plan_together(
    producer: &mut Producer,
    requests: &[Request],
    unix_ms: i64,
    drafts: &mut Vec<Draft>,
) -> Result<Vec<Plan>, Error> {
    let records = requests.iter().flat_map(|request| &request.records);
    let mut places = producer.place(records, unix_ms, drafts).into_iter();
    let plan = |request: &Request| Plan {
        places: places.by_ref().take(request.records.len()).collect(),
        token: Bytes::new(),
    };
    Ok(requests.iter().map(plan).collect())
}

fn explain(error: Error) -> Error {
    if error.code != ErrorCode::OutOfOrderSequence {
        return error;
    }
    let message = format!("{error}; the request is neither its next nor a repeat of one of its last five");
    Error::new(error.code, message).with_help("open a new producer")
}

/// An error that is repeated for each record.
fn brief(Error { code, mut message, .. }: Error) -> v1::Error {
    message.truncate(message.floor_char_boundary(MAX_ERROR_BYTES));
    Error::new(code, message).into()
}
