//! The producer's core: it puts records in the queues of their partitions, and decides what goes to
//! which broker and when. No I/O and no clock.
//!
//! Only a partition that something has happened to, or whose timer is due, is looked at. So the cost
//! of an event does not depend on the number of partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use raftline_proto::batch::{BatchBuilder, ProducerStamp, RecordHeader};
use raftline_proto::limits::BATCH_OVERHEAD_BYTES;
use raftline_proto::{self as proto, ErrorCode, Now, Offset, PartitionId, ProducerId, TopicId};

use super::payload::Payload;
use super::queue::{Conditions, Next, Queue, Tag};
use super::{Delivery, Partitions, ProducerConfig};
use crate::pacing::Refresh;
use crate::routes::{Address, Route, ids_of, no_leader};
use crate::{Error, ErrorKind, ProducerRecord, Result};

/// How often routes are refreshed when nothing is wrong, to notice new partitions.
const REFRESH_PERIOD: Duration = Duration::from_secs(5);

/// A leader that is this late may be frozen, so its replacement is looked for every `SUSPECT_PERIOD`.
const OVERDUE: Duration = Duration::from_millis(250);
const SUSPECT_PERIOD: Duration = Duration::from_millis(100);

/// A stream that leaves a batch unanswered for this long is replaced. A broker answers within 30 s.
const STREAM_TIMEOUT: Duration = Duration::from_secs(35);

/// The number of batches in flight above which fewer and larger ones are better.
const CROWD: usize = 256;

/// How many partitions of deleted topics keep their place in the sequence.
const MAX_RETIRED: usize = 100_000;

#[derive(Debug)]
pub(super) struct Sender {
    config: ProducerConfig,
    producer_id: Option<ProducerId>,
    topics: BTreeMap<Arc<str>, Partitions>,
    slots: BTreeMap<PartitionId, Slot>,
    /// The empty queues of deleted topics. A restored partition remembers this producer, so its sequence must go on.
    retired: BTreeMap<PartitionId, Queue>,
    /// Partitions to look at. Every partition that holds a batch is in this or in `timers`.
    ready: BTreeSet<PartitionId>,
    timers: BTreeSet<(Duration, PartitionId)>,
    lingering: BTreeSet<PartitionId>,
    hurried: Option<Duration>,
    attempts: BTreeMap<Tag, Attempt>,
    next_tag: Tag,
    refresh: Refresh,
    buffered: usize,
    acknowledged: u64,
    failures: Failures,
    stopped: Option<Error>,
    /// Reused for each record.
    headers: Vec<RecordHeader>,
}

#[derive(Debug)]
struct Slot {
    topic: Arc<str>,
    queue: Queue,
    timer: Option<Duration>,
}

#[derive(Debug)]
struct Attempt {
    partition: PartitionId,
    broker: Address,
    sent: Duration,
}

#[derive(Debug, Default)]
struct Failures {
    count: u64,
    /// How many of them a flush has reported.
    reported: u64,
    /// The first since the report before it.
    first: Option<Error>,
}

/// Why a record was not taken.
#[derive(Debug)]
pub(super) enum Refusal {
    BufferFull,
    NoRoute,
    /// It may be taken if the topic has changed since its route was read.
    DoesNotFit(Error),
    Stopped(Error),
}

#[derive(Debug)]
pub(super) struct Transmit {
    pub tag: Tag,
    pub partition: PartitionId,
    pub stamp: ProducerStamp,
    pub payload: Arc<Payload>,
    pub size: usize,
}

#[derive(Debug, Default)]
pub(super) struct Effects {
    /// Streams to drop, before anything is sent.
    pub close: BTreeSet<Address>,
    pub send: BTreeMap<Address, Vec<Transmit>>,
    /// To be answered with [`Sender::on_lookup`].
    pub lookup: Option<Lookup>,
    pub wake_at: Option<Duration>,
}

#[derive(Debug)]
pub(super) struct Lookup {
    pub topics: Vec<String>,
    pub producer_id: bool,
}

pub(super) struct Flush {
    pub deliveries: Vec<Delivery>,
    pub reported: u64,
}

pub(super) fn max_record_bytes(route: &Route) -> usize {
    route.max_batch_bytes.saturating_sub(BATCH_OVERHEAD_BYTES)
}

impl Sender {
    pub fn new(config: ProducerConfig) -> Self {
        Self {
            config,
            producer_id: None,
            topics: BTreeMap::new(),
            slots: BTreeMap::new(),
            retired: BTreeMap::new(),
            ready: BTreeSet::new(),
            timers: BTreeSet::new(),
            lingering: BTreeSet::new(),
            hurried: None,
            attempts: BTreeMap::new(),
            next_tag: 0,
            refresh: Refresh::default(),
            buffered: 0,
            acknowledged: 0,
            failures: Failures::default(),
            stopped: None,
            headers: Vec::new(),
        }
    }

    pub fn with_producer_id(self, producer_id: Option<ProducerId>) -> Self {
        Self { producer_id, ..self }
    }

    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    pub fn is_empty(&self) -> bool {
        self.buffered == 0
    }

    /// Whether [`poll`](Self::poll) has something to do before the time that it last gave.
    pub fn needs_poll(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn append(&mut self, record: &ProducerRecord<'_>, now: Now) -> Result<Delivery, Refusal> {
        if let Some(error) = &self.stopped {
            return Err(Refusal::Stopped(error.clone()));
        }
        // The last record may overshoot, so a large one never starves behind small ones.
        if self.buffered >= self.config.buffer_memory {
            self.hurry(now.uptime);
            return Err(Refusal::BufferFull);
        }
        let partitions = self.topics.get_mut(record.topic).ok_or(Refusal::NoRoute)?;
        self.headers.clear();
        let headers = record.headers.iter().cloned();
        self.headers.extend(headers.map(|header| RecordHeader { key: header.key, value: header.value }));
        check_size(record, &self.headers, partitions.route()).map_err(Refusal::DoesNotFit)?;
        let index = record.partition.unwrap_or_else(|| self.config.partitioner.partition(record, partitions));
        let route = partitions.route();
        if index >= partitions.count() {
            return Err(Refusal::DoesNotFit(Error::no_such_partition(
                record.topic,
                index,
                route.leaders.len(),
            )));
        }
        let id = PartitionId::new(route.id, index);
        let new_slot = || Slot {
            topic: route.name.clone(),
            queue: self.retired.remove(&id).unwrap_or_default(),
            timer: None,
        };
        let queue = &mut self.slots.entry(id).or_insert_with(new_slot).queue;
        let place = (index, record.timestamp.unwrap_or(now.unix_ms));
        let (delivery, grown) = queue.append(record, place, &self.headers, route.max_batch_bytes, now.uptime);
        if queue.is_worth_a_look(grown, self.config.batch_size) {
            self.ready.insert(id);
        }
        partitions.on_append(index, grown, self.config.batch_size);
        self.buffered += grown;
        Ok(delivery)
    }

    pub fn start_flush(&mut self, now: Duration) -> Flush {
        self.hurry(now);
        let deliveries = self.busy().into_iter().filter_map(|id| self.slots[&id].queue.last_delivery());
        Flush { deliveries: deliveries.collect(), reported: self.failures.reported }
    }

    /// Fails if anything has failed that had not been `reported` when the flush started.
    pub fn finish_flush(&mut self, reported: u64) -> Result<()> {
        self.failures.reported = self.failures.count;
        let failure = self.failures.first.as_ref().filter(|_| self.failures.count > reported);
        self.stopped.as_ref().or(failure).cloned().map_or(Ok(()), Err)
    }

    /// Starts to use a topic. `first_turn` should be random.
    pub fn add_topic(&mut self, route: Arc<Route>, first_turn: u32) {
        self.topics.entry(route.name.clone()).or_insert_with(|| Partitions::new(route, first_turn));
    }

    pub fn on_routes(&mut self, route_of: impl Fn(&str) -> Option<Arc<Route>>, now: Duration) {
        for name in self.topics.keys().cloned().collect::<Vec<_>>() {
            let partitions = self.topics.get_mut(&name).expect("the name was just listed");
            let topic = partitions.route().id;
            match route_of(&name) {
                Some(route) if Arc::ptr_eq(&route, partitions.route()) => {}
                Some(route) if route.id == topic => {
                    partitions.reroute(route);
                    self.ready.extend(self.partitions_of(topic));
                }
                _ => self.remove_topic(&name, topic, &Error::topic_deleted(&name), now),
            }
        }
    }

    pub fn on_lookup(&mut self, producer_id: Option<ProducerId>, now: Duration) {
        self.refresh.finish(now);
        if self.producer_id.is_none() {
            self.producer_id = producer_id;
            // If there is still no id, those that need one ask again.
            self.ready.extend(self.busy());
        }
    }

    pub fn on_answer(&mut self, tag: Tag, answer: Result<Offset, proto::Error>, now: Duration) {
        let Some(Attempt { partition, .. }) = self.attempts.remove(&tag) else { return };
        if answer.is_err() {
            self.refresh.hurry();
        }
        self.slot(partition).queue.on_answer(tag, answer, now);
        self.ready.insert(partition);
    }

    pub fn on_stream_lost(&mut self, broker: &Address, cause: &str, now: Duration) {
        let error = proto::Error::new(ErrorCode::Unavailable, cause).context(broker);
        let lost = self.attempts.iter().filter(|(_, attempt)| attempt.broker == *broker);
        for tag in lost.map(|(tag, _)| *tag).collect::<Vec<_>>() {
            self.on_answer(tag, Err(error.clone()), now);
        }
    }

    /// Fails every record, now and from now on.
    pub fn abort(&mut self, error: &Error, now: Duration) {
        self.stopped.get_or_insert_with(|| error.clone());
        self.fail_all(error, now);
    }

    /// Fails what is waiting. What comes later starts afresh, and so needs a new id for its sequences.
    pub fn fail_all(&mut self, error: &Error, now: Duration) {
        self.producer_id = None;
        while let Some((name, partitions)) = self.topics.pop_first() {
            self.remove_topic(&name, partitions.route().id, error, now);
        }
        self.retired.clear();
    }

    pub fn poll(&mut self, now: Duration) -> Effects {
        let mut effects = Effects::default();
        while let Some(oldest) =
            self.attempts.values().next().filter(|oldest| oldest.sent + STREAM_TIMEOUT <= now)
        {
            self.close_stream(oldest.broker.clone(), now, &mut effects);
        }
        self.ready.extend(self.timers.iter().take_while(|(due, _)| *due <= now).map(|(_, id)| id));
        // Finishing a batch can close a stream or stop the producer, so it all comes before sending.
        let mut settled = BTreeSet::new();
        while let Some(id) = self.ready.pop_first() {
            for broker in self.settle(id, now) {
                self.close_stream(broker, now, &mut effects);
            }
            settled.insert(id);
        }
        for id in settled {
            self.transmit(id, now, &mut effects);
        }
        if self.refresh_due().is_some_and(|due| due <= now) {
            self.refresh.start();
            let topics = self.topics.keys().map(ToString::to_string).collect();
            effects.lookup = Some(Lookup { topics, producer_id: self.producer_id.is_none() });
        }
        let timer = self.timers.first().map(|(due, _)| *due);
        let stream_timeout = self.attempts.values().next().map(|oldest| oldest.sent + STREAM_TIMEOUT);
        effects.wake_at = [timer, stream_timeout, self.refresh_due()].into_iter().flatten().min();
        effects
    }

    fn refresh_due(&self) -> Option<Duration> {
        let routine = self.refresh.due(REFRESH_PERIOD)?;
        let Some(oldest) = self.attempts.values().next() else { return Some(routine) };
        Some(routine.min(self.refresh.due(SUSPECT_PERIOD)?.max(oldest.sent + OVERDUE)))
    }

    /// Reports the batches that are finished. Returns the brokers that left one unanswered too long.
    fn settle(&mut self, id: PartitionId, now: Duration) -> Vec<Address> {
        let mut late = Vec::new();
        loop {
            let slot = self.slots.get_mut(&id).expect("a partition in use has a slot");
            let Some(batch) = slot.queue.pop_finished(&self.config, now) else { return late };
            late.extend(
                batch.abandoned.and_then(|tag| self.attempts.remove(&tag)).map(|attempt| attempt.broker),
            );
            let outcome = batch.outcome.map_err(|error| match &self.stopped {
                Some(stopped) if *stopped == error => error,
                _ => error.during(format_args!("cannot write to partition {} of {:?}", id.index, slot.topic)),
            });
            self.buffered -= batch.size;
            match &outcome {
                Ok(_) => self.acknowledged += u64::from(batch.count),
                Err(error) => self.on_failure(error),
            }
            batch.completion.complete(outcome);
        }
    }

    fn on_failure(&mut self, error: &Error) {
        if self.failures.count == self.failures.reported {
            self.failures.first = Some(error.clone());
        }
        self.failures.count += 1;
        if self.config.stop_on_failure && self.stopped.is_none() {
            self.stopped = Some(error.clone());
            for (id, slot) in &mut self.slots {
                slot.queue.fail_unstamped(error);
                self.ready.insert(*id);
            }
        }
    }

    fn transmit(&mut self, id: PartitionId, now: Duration, effects: &mut Effects) {
        let slot = self.slots.get_mut(&id).expect("a partition in use has a slot");
        let partitions = self.topics.get_mut(&slot.topic).expect("a slot goes when its topic does");
        let (queue, mut timer) = (&mut slot.queue, None);
        self.lingering.remove(&id);
        let deadline = queue.deadline(&self.config);
        match partitions.route().leader(id.index).cloned() {
            _ if deadline.is_none() => {}
            None => {
                self.refresh.hurry();
                timer = Some(queue.back_off(no_leader(), now));
            }
            Some(leader) => {
                for tag in queue.follow(&leader) {
                    self.attempts.remove(&tag);
                }
                let conditions = Conditions {
                    config: &self.config,
                    now,
                    producer_id: self.producer_id,
                    hurried: self.hurried,
                    crowded: self.attempts.len() >= CROWD,
                };
                let was_open = queue.has_open_batch();
                timer = loop {
                    let tag = self.next_tag;
                    match queue.next(tag, &conditions) {
                        Next::Send { stamp, payload, size } => {
                            self.next_tag += 1;
                            self.attempts
                                .insert(tag, Attempt { partition: id, broker: leader.clone(), sent: now });
                            let transmit = Transmit { tag, partition: id, stamp, payload, size };
                            effects.send.entry(leader.clone()).or_default().push(transmit);
                        }
                        Next::Linger(until) => {
                            self.lingering.insert(id);
                            break Some(until);
                        }
                        Next::Retry(at) => break Some(at),
                        Next::NeedProducerId { worn_out } => {
                            self.producer_id.take_if(|current| Some(*current) == worn_out);
                            self.refresh.hurry();
                            break None;
                        }
                        Next::Wait => break None,
                    }
                };
                if was_open && !queue.has_open_batch() {
                    partitions.on_batch_closed(id.index);
                }
            }
        }
        self.set_timer(id, timer.into_iter().chain(deadline).min());
    }

    fn set_timer(&mut self, id: PartitionId, due: Option<Duration>) {
        if let Some(old) = std::mem::replace(&mut self.slot(id).timer, due) {
            self.timers.remove(&(old, id));
        }
        self.timers.extend(due.map(|due| (due, id)));
    }

    fn close_stream(&mut self, broker: Address, now: Duration, effects: &mut Effects) {
        if effects.close.insert(broker.clone()) {
            self.on_stream_lost(&broker, "no answer", now);
        }
    }

    fn remove_topic(&mut self, name: &str, topic: TopicId, error: &Error, now: Duration) {
        for id in self.partitions_of(topic) {
            for tag in self.slot(id).queue.fail_all(error) {
                self.attempts.remove(&tag);
            }
            self.settle(id, now);
            self.set_timer(id, None);
            let slot = self.slots.remove(&id).filter(|_| self.retired.len() < MAX_RETIRED);
            self.retired.extend(slot.map(|slot| (id, slot.queue)));
            self.lingering.remove(&id);
        }
        self.ready.retain(|id| id.topic != topic);
        self.topics.remove(name);
    }

    fn hurry(&mut self, now: Duration) {
        self.hurried = Some(now);
        self.ready.extend(std::mem::take(&mut self.lingering));
    }

    fn busy(&self) -> BTreeSet<PartitionId> {
        self.timers.iter().map(|(_, id)| id).chain(&self.ready).copied().collect()
    }

    fn partitions_of(&self, topic: TopicId) -> Vec<PartitionId> {
        self.slots.range(ids_of(topic)).map(|(id, _)| *id).collect()
    }

    fn slot(&mut self, id: PartitionId) -> &mut Slot {
        self.slots.get_mut(&id).expect("a partition in use has a slot")
    }
}

fn check_size(record: &ProducerRecord<'_>, headers: &[RecordHeader], route: &Route) -> Result<()> {
    /// The most that the lengths of one header's name and value take.
    const HEADER_FRAMING_BYTES: usize = 10;
    let (mut size, mut limit) = (record.size(), max_record_bytes(route));
    // The framing of very many headers can outgrow the room that the limit leaves for it.
    if size <= limit && size + headers.len() * HEADER_FRAMING_BYTES > limit {
        let empty = BatchBuilder::default();
        size = empty.size() + empty.size_of(0, record.key, record.value, headers);
        limit = route.max_batch_bytes;
    }
    if size <= limit {
        return Ok(());
    }
    let message = format!("the record has {size} bytes, and the limit of topic {:?} is {limit}", route.name);
    Err(Error::new(ErrorKind::RecordTooLarge, message).with_help("raise the topic's max.message.bytes"))
}
