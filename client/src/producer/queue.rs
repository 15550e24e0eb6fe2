//! The unacknowledged batches of one partition, and the rules that store each once and in order.
//! No I/O and no clock.
//!
//! A batch is stamped with a sequence number when it is first sent. The leader accepts only the
//! sequence that follows its last one, and recognises a repeat of the last five. So:
//!
//! - Only the five oldest batches may be in flight, even if some of them are answered already.
//! - After an error nothing is sent until every batch in flight is answered. Then the oldest goes alone.
//! - "Out of order" means nothing for a batch that was sent behind another: that one was refused. For
//!   a batch that was sent first, it means that the partition lacks something before it.
//! - A batch that fails for good may or may not have used its sequence numbers. Those stamped after it
//!   keep their stamps until the leader tells which. Later ones start a new epoch, which shuts out any
//!   copy of the failed batch that is still on its way.
//! - A batch gets a second stamp only if it is known not to be stored under its first.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use raftline_proto::batch::{BatchBuilder, ProducerStamp, RecordHeader};
use raftline_proto::limits::MAX_BATCHES_IN_FLIGHT;
use raftline_proto::units::format_duration;
use raftline_proto::{self as proto, ErrorCode, Offset, ProducerId};

use super::delivery::{Completion, Delivery};
use super::payload::Payload;
use super::{Acks, ProducerConfig};
use crate::routes::{Address, is_passing};
use crate::{Error, ErrorKind, ProducerRecord, Result, pacing};

/// Names one attempt to send one batch. Later attempts have higher tags.
pub(super) type Tag = u64;

#[derive(Debug, Default)]
pub(super) struct Queue {
    /// Oldest first. Those with a stamp come before those without.
    batches: VecDeque<Batch>,
    next_stamp: Option<ProducerStamp>,
    sequence: Sequence,
    leader: Option<Address>,
    /// The last answer was an acknowledgement, so several batches may be in flight.
    steady: bool,
    trouble: Option<Trouble>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Sequence {
    #[default]
    Intact,
    /// A stamped batch has failed, so `next_stamp` may not be what the leader expects.
    Uncertain,
    /// The leader refuses the oldest stamp, and so all of them.
    Broken,
}

#[derive(Debug)]
struct Trouble {
    since: Duration,
    retry_at: Duration,
    cause: proto::Error,
}

#[derive(Debug)]
struct Batch {
    body: Body,
    size: usize,
    count: u32,
    created: Duration,
    completion: Arc<Completion>,
    stamp: Option<ProducerStamp>,
    progress: BatchState,
    /// Some attempt ended with no word on whether it stored the batch.
    in_doubt: bool,
}

#[derive(Debug)]
enum Body {
    Open(BatchBuilder),
    Closed(Arc<Payload>),
}

#[derive(Debug)]
enum BatchState {
    Unsent,
    Sent {
        tag: Tag,
        first: bool,
    },
    /// It waits for those before it, so that outcomes are reported in order.
    Done(Result<Offset>),
}

/// A batch that has left the queue.
pub(super) struct Finished {
    pub outcome: Result<Offset>,
    pub completion: Arc<Completion>,
    pub size: usize,
    pub count: u32,
    /// The attempt that was still unanswered when time ran out.
    pub abandoned: Option<Tag>,
}

pub(super) enum Next {
    Send {
        stamp: ProducerStamp,
        payload: Arc<Payload>,
        size: usize,
    },
    Linger(Duration),
    Retry(Duration),
    NeedProducerId {
        worn_out: Option<ProducerId>,
    },
    /// Nothing, until an answer or a record arrives.
    Wait,
}

/// What [`Queue::next`] needs to know of the rest of the producer.
pub(super) struct Conditions<'a> {
    pub config: &'a ProducerConfig,
    pub now: Duration,
    pub producer_id: Option<ProducerId>,
    /// Batches created by this time do not linger.
    pub hurried: Option<Duration>,
    /// So much is in flight that small batches should wait for their partition's answers.
    pub crowded: bool,
}

impl Queue {
    /// Adds a record, and returns its future and the bytes by which the queue grew.
    pub fn append(
        &mut self,
        record: &ProducerRecord<'_>,
        (partition, timestamp): (u32, i64),
        headers: &[RecordHeader],
        max_batch_bytes: usize,
        now: Duration,
    ) -> (Delivery, usize) {
        let ProducerRecord { key, value, .. } = *record;
        if let Some(Batch {
            body: Body::Open(open),
            progress: BatchState::Unsent,
            size,
            count,
            completion,
            ..
        }) = self.batches.back_mut()
            && *size + open.size_of(timestamp, key, value, headers) <= max_batch_bytes
        {
            open.push(timestamp, key, value, headers);
            let grown = open.size() - *size;
            (*size, *count) = (open.size(), open.count());
            return (completion.delivery(*count - 1), grown);
        }
        let mut open = BatchBuilder::default();
        open.push(timestamp, key, value, headers);
        let (size, completion) = (open.size(), Completion::new(partition));
        let delivery = completion.delivery(0);
        self.batches.push_back(Batch {
            body: Body::Open(open),
            size,
            count: 1,
            created: now,
            completion,
            stamp: None,
            progress: BatchState::Unsent,
            in_doubt: false,
        });
        (delivery, size)
    }

    /// Whether the record that was just appended, which `grown` the queue, may let a batch be sent.
    pub fn is_worth_a_look(&self, grown: usize, batch_size: usize) -> bool {
        self.batches
            .back()
            .is_some_and(|last| last.count == 1 || (last.size - grown + 1..=last.size).contains(&batch_size))
    }

    pub fn has_open_batch(&self) -> bool {
        self.batches.back().is_some_and(|last| matches!(last.body, Body::Open(_)))
    }

    /// Resolves when everything that is in the queue now has left it.
    pub fn last_delivery(&self) -> Option<Delivery> {
        self.batches.back().map(|last| last.completion.delivery(0))
    }

    /// When the oldest batch runs out of time. `None` if the queue is empty.
    pub fn deadline(&self, config: &ProducerConfig) -> Option<Duration> {
        self.batches.front().map(|oldest| oldest.created + config.delivery_timeout)
    }

    /// Follows the partition to `leader`, and returns the attempts that are no longer awaited.
    pub fn follow(&mut self, leader: &Address) -> Vec<Tag> {
        if self.leader.as_ref() == Some(leader) {
            return Vec::new();
        }
        (self.leader, self.steady, self.trouble) = (Some(leader.clone()), false, None);
        self.batches.iter_mut().take(MAX_BATCHES_IN_FLIGHT).filter_map(Batch::abandon).collect()
    }

    pub fn on_answer(&mut self, tag: Tag, answer: Result<Offset, proto::Error>, now: Duration) {
        let attempt = self.batches.iter_mut().find_map(|batch| match batch.progress {
            BatchState::Sent { tag: sent, first } if sent == tag => Some((batch, first)),
            _ => None,
        });
        let Some((batch, first)) = attempt else { return };
        batch.progress = BatchState::Unsent;
        self.steady = answer.is_ok();
        match answer {
            Ok(offset) => (batch.progress, self.trouble) = (BatchState::Done(Ok(offset)), None),
            Err(error) if error.code == ErrorCode::OutOfOrderSequence => {
                if first {
                    self.sequence = Sequence::Broken;
                    self.back_off(error, now);
                }
            }
            Err(error) if is_passing(&error) => {
                batch.in_doubt = true;
                self.back_off(error, now);
            }
            Err(error) => {
                batch.progress = BatchState::Done(Err(Error::from_wire(error)));
                self.sequence = self.sequence.max(Sequence::Uncertain);
            }
        }
    }

    /// Returns when to try again.
    pub fn back_off(&mut self, cause: proto::Error, now: Duration) -> Duration {
        let since = self.trouble.as_ref().map_or(now, |trouble| trouble.since);
        self.trouble.insert(Trouble { since, retry_at: now + pacing::pause(now - since), cause }).retry_at
    }

    /// Fails every batch that has never been sent.
    pub fn fail_unstamped(&mut self, error: &Error) {
        for batch in self.batches.iter_mut().filter(|batch| batch.stamp.is_none()) {
            batch.fail(error);
        }
    }

    /// Fails every batch, and returns the attempts that are no longer awaited.
    pub fn fail_all(&mut self, error: &Error) -> Vec<Tag> {
        let abandoned = self.batches.iter_mut().filter_map(Batch::abandon).collect();
        self.batches.iter_mut().for_each(|batch| batch.fail(error));
        abandoned
    }

    /// Takes the oldest batch out, if it has its outcome or has run out of time.
    pub fn pop_finished(&mut self, config: &ProducerConfig, now: Duration) -> Option<Finished> {
        if self.sequence == Sequence::Broken && !self.is_in_flight() {
            self.give_up_stamps(config);
        }
        let expired = self.deadline(config)? <= now;
        let mut batch =
            self.batches.pop_front_if(|batch| expired || matches!(batch.progress, BatchState::Done(_)))?;
        let abandoned = batch.abandon();
        let outcome = match batch.progress {
            BatchState::Done(outcome) => outcome,
            _ => Err(self.timed_out(config, batch.in_doubt)),
        };
        if outcome.is_err() && batch.stamp.is_some() {
            (self.sequence, self.steady) = (self.sequence.max(Sequence::Uncertain), false);
        }
        if self.batches.is_empty() {
            self.batches = VecDeque::new();
        }
        Some(Finished {
            outcome,
            completion: batch.completion,
            size: batch.size,
            count: batch.count,
            abandoned,
        })
    }

    /// Decides what to do next. If that is to send, the attempt is recorded under `tag`.
    pub fn next(&mut self, tag: Tag, conditions: &Conditions<'_>) -> Next {
        let &Conditions { config, now, .. } = conditions;
        let in_flight = self.is_in_flight();
        let window = if self.steady { MAX_BATCHES_IN_FLIGHT } else { usize::from(!in_flight) };
        let unsent =
            self.batches.iter().take(window).position(|batch| matches!(batch.progress, BatchState::Unsent));
        let Some(index) = unsent else { return Next::Wait };
        if let Some(trouble) = self.trouble.as_ref().filter(|trouble| now < trouble.retry_at) {
            return Next::Retry(trouble.retry_at);
        }
        let batch = &self.batches[index];
        let stamp = match batch.stamp {
            Some(stamp) => stamp,
            None if self.sequence != Sequence::Intact && index > 0 => return Next::Wait,
            None => {
                if index + 1 == self.batches.len() && batch.size < config.batch_size {
                    let until = batch.created + config.linger.min(config.delivery_timeout / 2);
                    if conditions.crowded && in_flight {
                        return Next::Wait;
                    } else if now < until && conditions.hurried < Some(batch.created) {
                        return Next::Linger(until);
                    }
                }
                match self.take_stamp(batch.count, conditions.producer_id) {
                    Some(stamp) => stamp,
                    None => return Next::NeedProducerId { worn_out: self.next_stamp.map(|stamp| stamp.id) },
                }
            }
        };
        let batch = &mut self.batches[index];
        (batch.stamp, batch.progress) = (Some(stamp), BatchState::Sent { tag, first: index == 0 });
        Next::Send { stamp, payload: batch.close(), size: batch.size }
    }

    fn is_in_flight(&self) -> bool {
        self.batches
            .iter()
            .take(MAX_BATCHES_IN_FLIGHT)
            .any(|batch| matches!(batch.progress, BatchState::Sent { .. }))
    }

    fn take_stamp(&mut self, records: u32, producer_id: Option<ProducerId>) -> Option<ProducerStamp> {
        let stamp = match self.next_stamp {
            Some(next) if self.sequence == Sequence::Intact => next,
            Some(old) if old.epoch < i16::MAX => {
                ProducerStamp { epoch: old.epoch + 1, base_sequence: 0, ..old }
            }
            old => {
                let id = producer_id.filter(|id| old.is_none_or(|old| old.id != *id))?;
                ProducerStamp { id, epoch: 0, base_sequence: 0 }
            }
        };
        // A partition that has forgotten producers lets a new one start anywhere, so the first batch
        // goes alone: otherwise the second could be stored without it.
        self.steady &= stamp.base_sequence != 0;
        self.sequence = Sequence::Intact;
        self.next_stamp = Some(ProducerStamp { base_sequence: stamp.next_sequence(records), ..stamp });
        Some(stamp)
    }

    fn give_up_stamps(&mut self, config: &ProducerConfig) {
        self.sequence = Sequence::Uncertain;
        let lost = Error::new(
            ErrorKind::Other,
            "records that were sent before these are missing from the partition",
        );
        tracing::warn!("a partition lacks records that this producer sent earlier");
        for batch in self.batches.iter_mut().filter(|batch| batch.stamp.is_some()) {
            // With weaker acks, a failover that drops batches is expected, and those in flight go on.
            if config.stop_on_failure || (batch.in_doubt && config.acks == Acks::All) {
                batch.fail(&lost);
            }
            (batch.stamp, batch.in_doubt) = (None, false);
        }
    }

    fn timed_out(&self, config: &ProducerConfig, in_doubt: bool) -> Error {
        let cause = self.trouble.as_ref().map_or("no answer", |trouble| &trouble.cause.message);
        let timeout = format_duration(config.delivery_timeout);
        Error::new(ErrorKind::TimedOut, format!("not acknowledged within {timeout}: {cause}")).with_help(
            if in_doubt { "the records may or may not be stored" } else { "the records were not stored" },
        )
    }
}

impl Batch {
    fn close(&mut self) -> Arc<Payload> {
        let payload = match &mut self.body {
            Body::Closed(payload) => return payload.clone(),
            Body::Open(records) => Arc::new(Payload::new(std::mem::take(records))),
        };
        self.body = Body::Closed(payload.clone());
        payload
    }

    fn abandon(&mut self) -> Option<Tag> {
        let BatchState::Sent { tag, .. } = self.progress else { return None };
        (self.progress, self.in_doubt) = (BatchState::Unsent, true);
        Some(tag)
    }

    fn fail(&mut self, error: &Error) {
        if !matches!(self.progress, BatchState::Done(_)) {
            self.progress = BatchState::Done(Err(error.clone()));
        }
    }
}
