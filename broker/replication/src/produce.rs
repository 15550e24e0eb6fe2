//! Appends producers' batches, and answers each when it is as safe as its producer asked.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use raftline_proto::batch::{Batch, Header, ProducerStamp, ValidBatch};
use raftline_proto::{Error, ErrorCode, Now, Offset, PartitionId};
use raftline_storage::{LogConfig, Read, Sequence};

use super::{Effect, Replicas, VerificationGuard, leader_mut, log_config};

/// How long a batch may wait for its replicas. Followers that lag leave the ISR well before this,
/// unless the quorum is down.
const MAX_WAIT: Duration = Duration::from_secs(30);
const MAX_WAITERS: usize = 4_000_000;

/// The caller's name for one call of [`Replicas::produce`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Acks {
    /// Answered when the batch has its offset.
    None,
    /// Answered when it is durable on the leader.
    Leader,
    /// Answered when it is committed.
    All,
}

/// Ordered so that the waiters which an offset releases are one range.
type WaiterKey = (PartitionId, Acks, Offset, Ticket);

struct Waiter {
    base_offset: Offset,
    since: Duration,
}

#[derive(Default)]
pub(super) struct Waiters(BTreeMap<WaiterKey, Waiter>);

fn keys(id: PartitionId, acks: RangeInclusive<Acks>, until: Offset) -> RangeInclusive<WaiterKey> {
    (id, *acks.start(), Offset(0), Ticket(0))..=(id, *acks.end(), until, Ticket(u64::MAX))
}

impl Replicas {
    /// Appends a batch. Exactly one [`Effect::Produced`] follows, now or later.
    pub fn produce(&mut self, id: PartitionId, batch: ValidBatch, acks: Acks, ticket: Ticket, now: Now) {
        let appended = self.append_sent(id, batch, acks, None, now);
        self.answer(id, appended, acks, ticket, now);
    }

    /// As [`produce`](Self::produce), for a batch whose transaction the coordinator has verified (KIP-890).
    pub fn produce_within(
        &mut self,
        id: PartitionId,
        batch: ValidBatch,
        guard: VerificationGuard,
        ticket: Ticket,
        now: Now,
    ) {
        let appended = self.append_sent(id, batch, Acks::All, Some(guard), now);
        self.answer(id, appended, Acks::All, ticket, now);
    }

    /// A batch was refused before it got here, which matters to those that its producer has sent behind it.
    pub fn on_refused(&mut self, id: PartitionId, stamp: ProducerStamp, error: &Error, now: Now) {
        if self.replicas.contains_key(&id) {
            self.refusals.note(id, stamp, error, now);
        }
    }

    /// If a batch repeats the sequence numbers of a stored batch, returns the stored batch's offset and a read of it.
    pub fn original_of(&self, id: PartitionId, header: &Header) -> Option<(Offset, Read)> {
        let Sequence::Duplicate { base_offset, end } = self.logs.get(id).check_sequence(header) else {
            return None;
        };
        self.leader(id).is_ok().then(|| (base_offset, self.logs.read(id, base_offset, end, 0)))
    }

    /// As [`append`](Self::append), for a batch that a client may have sent others behind.
    fn append_sent(
        &mut self,
        id: PartitionId,
        batch: ValidBatch,
        acks: Acks,
        guard: Option<VerificationGuard>,
        now: Now,
    ) -> Result<(Offset, Offset), Error> {
        let producer = batch.header().producer;
        let appended = self.append(id, batch, acks, guard, now);
        let Some(stamp) = producer else { return appended };
        self.refusals.review(id, stamp, appended, now)
    }

    pub(super) fn answer(
        &mut self,
        id: PartitionId,
        appended: Result<(Offset, Offset), Error>,
        acks: Acks,
        ticket: Ticket,
        now: Now,
    ) {
        match appended {
            Err(error) => self.effects.push(Effect::Produced(ticket, Err(error))),
            Ok((base_offset, _)) if acks == Acks::None => {
                self.effects.push(Effect::Produced(ticket, Ok(base_offset)))
            }
            Ok((base_offset, end)) => {
                self.waiters.0.insert((id, acks, end, ticket), Waiter { base_offset, since: now.uptime });
            }
        }
        self.advance_high_watermark(id, now);
    }

    /// Returns the offsets that the batch has. A repeated batch has those of its original, and
    /// waits for them like any other: the original may not be committed yet.
    pub(super) fn append(
        &mut self,
        id: PartitionId,
        batch: ValidBatch,
        acks: Acks,
        guard: Option<VerificationGuard>,
        now: Now,
    ) -> Result<(Offset, Offset), Error> {
        let (leader, settings) = self.leader(id)?;
        let (epoch, config, log) = (leader.epoch, log_config(settings), self.logs.get(id));
        let refuse = |code, why: String| {
            Err(Error::new(code, format!("cannot write to {}: {why}", self.image.partition_name(id))))
        };
        if acks == Acks::All && !leader.can_commit() {
            return Err(self.not_enough_replicas(id));
        }
        if self.waiters.0.len() >= MAX_WAITERS {
            return refuse(
                ErrorCode::Unavailable,
                format!("{MAX_WAITERS} batches are waiting on broker {}", self.id),
            );
        }
        match log.check_sequence(batch.header()) {
            Sequence::New => {}
            Sequence::Unknown => {
                batch.header().producer.map_or(Ok(()), |stamp| self.refusals.admit_unknown(id, stamp, now))?
            }
            Sequence::Duplicate { base_offset, end } => return Ok((base_offset, end)),
            Sequence::OutOfOrder { expected } => {
                return refuse(
                    ErrorCode::OutOfOrderSequence,
                    format!("this producer's next sequence number is {expected}"),
                );
            }
            Sequence::StaleEpoch { current } => {
                return refuse(
                    ErrorCode::StaleProducerEpoch,
                    format!("this producer has moved on to epoch {current}"),
                );
            }
        }
        if self.logs.is_full() {
            return refuse(ErrorCode::DiskFull, format!("the disk of broker {} is almost full", self.id));
        }
        let (mut end, header) = (log.end(), batch.header());
        if header.transactional
            || header.producer.is_some_and(|stamp| log.open_transaction(stamp.id).is_some())
        {
            self.enter_transaction(id, header, guard, now)?;
            end = self.logs.get(id).end();
        }
        let batch = batch.stamp(end, epoch);
        let offsets = (batch.header().base_offset, batch.header().end_offset());
        self.extend_log(id, batch, config, now);
        Ok(offsets)
    }

    /// A truncation can leave the end of a log among offsets that compaction has emptied. Followers
    /// advance only by batches, so they could not reach that end until somebody wrote after it.
    pub(super) fn cover_bare_end(&mut self, id: PartitionId, now: Now) {
        let end = self.logs.get(id).end();
        if leader_mut(&mut self.replicas, id).is_some_and(|leader| leader.bare_end.take() == Some(end))
            && let Ok((leader, settings)) = self.leader(id)
        {
            self.extend_log(id, Batch::empty(end, leader.epoch), log_config(settings), now);
        }
    }

    pub(super) fn extend_log(&mut self, id: PartitionId, batch: Batch, config: LogConfig, now: Now) {
        let (end, bytes) = (batch.header().end_offset(), batch.header().len);
        self.logs.append(id, batch, config, now);
        if let Some(leader) = leader_mut(&mut self.replicas, id) {
            leader.on_append(end, bytes, now);
        }
        self.offer_to_followers(id);
    }

    pub(super) fn not_enough_replicas(&self, id: PartitionId) -> Error {
        let (in_sync, minimum) =
            self.leader(id).map_or((0, 0), |(leader, _)| (leader.in_sync(), leader.min_in_sync));
        let name = self.image.partition_name(id);
        Error::new(
            ErrorCode::NotEnoughReplicas,
            format!("cannot write to {name}: {in_sync} of its replicas are in sync, and min.insync.replicas is {minimum}"),
        )
        .with_help("bring its other brokers back; `raftline topic describe` shows which they are")
    }

    pub(super) fn release_waiters(&mut self, id: PartitionId) {
        let log = self.logs.get(id);
        for (acks, reached) in [(Acks::Leader, log.durable_end()), (Acks::All, log.high_watermark())] {
            let released = self.waiters.0.extract_if(keys(id, acks..=acks, reached), |_, _| true);
            self.effects.extend(
                released.map(|((.., ticket), waiter)| Effect::Produced(ticket, Ok(waiter.base_offset))),
            );
        }
    }

    /// Fails the partition's waiters: all of them, or those that asked for `only`.
    pub(super) fn fail_waiters(
        &mut self,
        id: PartitionId,
        only: Option<Acks>,
        why: fn(&Self, PartitionId) -> Error,
    ) {
        let range = keys(id, only.map_or(Acks::None..=Acks::All, |acks| acks..=acks), Offset(u64::MAX));
        if self.waiters.0.range(range.clone()).next().is_some() {
            let error = why(self, id);
            let failed = self.waiters.0.extract_if(range, |_, _| true);
            self.effects.extend(failed.map(|((.., ticket), _)| Effect::Produced(ticket, Err(error.clone()))));
        }
    }

    pub(super) fn expire_waiters(&mut self, now: Now) {
        for ((id, .., ticket), _) in
            self.waiters.0.extract_if(.., |_, waiter| now.since(waiter.since) > MAX_WAIT)
        {
            let name = self.image.partition_name(id);
            let message =
                format!("the replicas of {name} did not store the batch within {} s", MAX_WAIT.as_secs());
            self.effects.push(Effect::Produced(ticket, Err(Error::new(ErrorCode::TimedOut, message))));
        }
    }
}
