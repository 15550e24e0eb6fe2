//! What clients and coordinators ask of the replicas.

use raftline_metadata::{Settings, Topic};
use raftline_proto::batch::{Header, ProducerStamp, ValidBatch, Writer};
use raftline_proto::internal::TopicDeletion;
use raftline_proto::v1::Usage;
use raftline_proto::{Error, LeaderEpoch, Now, Offset, PartitionId};
use raftline_storage::{Log, Read, Sequence, Transaction};

use super::Replicas;
use crate::common::PARTITIONS_PER_TURN;
use crate::effect::{Effect, Ticket};
use crate::leader_log::LeaderLog;
use crate::led::{Leadership, LogBounds};
use crate::probe::{Probe, Proof};
use crate::read::{Fetched, Isolation, OffsetLookup, Position, Reader};
use crate::transactions::{self, TransactionResult, VerificationGuard};
use crate::waiters::Acks;
use crate::{cleanup, produce};

impl Replicas {
    /// Appends a batch. Exactly one [`Effect::Produced`] follows, now or later.
    pub fn produce(&mut self, id: PartitionId, batch: ValidBatch, acks: Acks, ticket: Ticket, now: Now) {
        self.produce_guarded(id, batch, acks, None, ticket, now);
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
        self.produce_guarded(id, batch, Acks::All, Some(guard), ticket, now);
    }

    /// Answers a batch that was refused before it got here. That matters to those that its producer has sent behind it.
    pub fn refuse(
        &mut self,
        id: PartitionId,
        producer: Option<ProducerStamp>,
        error: Error,
        ticket: Ticket,
        now: Now,
    ) {
        if let Some(stamp) = producer.filter(|_| self.is_hosted(id)) {
            self.refusals.note(id, stamp, &error, now);
        }
        self.host.effects.push(Effect::Produced(ticket, Err(error)));
    }

    /// If a batch repeats the sequence numbers of a stored batch, returns the stored batch's offset and a read of it.
    pub fn original_of(&self, id: PartitionId, header: &Header) -> Option<(Offset, Read)> {
        header.producer?;
        let sequence = self.logs().get(id).check_sequence(header, self.led.get(id)?.own_start());
        let Sequence::Duplicate { base_offset, end } = sequence else { return None };
        Some((base_offset, self.logs().read(id, base_offset, end, 0)))
    }

    /// Returns the guard, and whether the coordinator must verify the transaction. That is not needed while the
    /// transaction is open in this partition.
    pub fn verification_guard(
        &self,
        id: PartitionId,
        writer: Writer,
    ) -> Result<(VerificationGuard, bool), Error> {
        let (leader, log) = (self.led.require(&self.host, id)?, self.logs().get(id));
        let is_open = log.open_transaction(writer.id).is_some_and(|open| open.writer == writer);
        Ok((VerificationGuard::new(leader, log), !is_open))
    }

    /// Ends a transaction in this partition. Exactly one [`Effect::Produced`] follows, once
    /// the marker is committed.
    pub fn mark(&mut self, id: PartitionId, result: TransactionResult, ticket: Ticket, now: Now) {
        let end = self.as_leader(id, |led| transactions::end(led, result, now)).flatten();
        self.await_answer(id, end.map(|end| (Offset(end.0.saturating_sub(1)), end)), Acks::All, ticket, now);
    }

    /// The transactions that are open in some of the partitions which this shard leads. `left` is as for
    /// [`LogShard::walk`](raftline_storage::LogShard::walk).
    pub fn open_transactions(&self, left: &mut usize) -> Vec<(PartitionId, Transaction, VerificationGuard)> {
        let mut all = Vec::new();
        for (id, log) in self.logs().walk(left, 4 * PARTITIONS_PER_TURN) {
            if log.open_transactions().next().is_some()
                && let Some(leader) = self.led.get(id).filter(|leader| !leader.is_copy())
            {
                all.extend(
                    log.open_transactions().map(|open| (id, open, VerificationGuard::new(leader, log))),
                );
            }
        }
        all
    }

    /// Aborts a transaction that its coordinator does not know, unless its producer has written `since` it was asked.
    pub fn disown(&mut self, id: PartitionId, open: Transaction, since: VerificationGuard, now: Now) {
        if self.leader_log(id).is_some_and(|mut led| transactions::disown(&mut led, open, since, now)) {
            self.advance_high_watermark(id, now);
        }
    }

    /// Fails once the leadership is over. [`Effect::Changed`] tells of
    /// that, and [`Effect::Committed`] of each move of the high watermark.
    pub fn bounds(&self, of: Leadership) -> Result<LogBounds, Error> {
        self.led.bounds(&self.host, of)
    }

    /// Appends a coordinator's batch, and returns its end. It commits when the high watermark reaches that within this
    /// leadership. After an error nothing was appended.
    pub fn append_under(
        &mut self,
        of: Leadership,
        batch: ValidBatch,
        guard: Option<VerificationGuard>,
        now: Now,
    ) -> Result<Offset, Error> {
        self.bounds(of)?;
        let (_, end) = self.append(of.partition, batch, Acks::All, guard, now)?;
        self.advance_high_watermark(of.partition, now);
        Ok(end)
    }

    /// Without `max_bytes` nothing is read, and only the offsets are of use.
    pub fn fetch(
        &self,
        id: PartitionId,
        offset: Offset,
        max_bytes: Option<usize>,
        isolation: Isolation,
    ) -> Result<Fetched, Error> {
        self.reader().fetch(id, offset, max_bytes, isolation)
    }

    pub fn find_offset(
        &self,
        id: PartitionId,
        position: Position,
        isolation: Isolation,
    ) -> Result<OffsetLookup, Error> {
        self.reader().find_offset(id, position, isolation)
    }

    /// The highest leader epoch that is not above `epoch`, and the offset at which it ends. A reader
    /// that is past it has read records which a forced election has since removed.
    pub fn epoch_end(
        &self,
        id: PartitionId,
        epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, Error> {
        self.reader().epoch_end(id, epoch)
    }

    /// The log of a partition that has a replica here, leading or not.
    pub fn hosted_log(&self, id: PartitionId) -> Result<&Log, Error> {
        self.is_hosted(id).then(|| self.logs().get(id)).ok_or_else(|| self.host.not_leading(id))
    }

    /// Where a partition that this broker leads starts and ends, and its size.
    pub fn usage(&self, id: PartitionId) -> Result<Usage, Error> {
        let (end, log) = (self.reader().committed_end(id)?, self.logs().get(id));
        let stored = |range| self.host.manifest(id).map_or(0, |manifest| manifest.bytes_in(range));
        Ok(Usage {
            start_offset: log.start().0,
            end_offset: end.0,
            bytes: log.size(),
            stored_bytes: self.host.archive.as_ref().map(|_| stored(log.start()..end)),
            evicted_bytes: stored(log.start()..log.local_start()),
        })
    }

    /// The bytes that a partition has been given since this broker last became its leader.
    pub fn written_bytes(&self, id: PartitionId) -> Option<u64> {
        self.led.get(id).map(|leader| leader.written_bytes)
    }

    /// Asks the followers to confirm that this broker still leads.
    pub fn probe(&mut self, id: PartitionId) -> Result<Probe, Error> {
        self.as_leader(id, Probe::send)
    }

    /// Fails once the leadership is over.
    pub fn proof(&self, probe: Probe) -> Result<Proof, Error> {
        probe.proof(&self.host, &self.led)
    }

    /// Adds to `sum` what `new` settings would delete from a partition of `topic`, if this broker leads it.
    pub fn preview_deletion(
        &self,
        id: PartitionId,
        topic: &Topic,
        new: &Settings,
        sum: &mut TopicDeletion,
        now: Now,
    ) {
        if self.led.get(id).is_some() {
            cleanup::preview_deletion(&self.host, id, &topic.settings, new, sum, now);
        }
    }

    /// Deletes the records below `before`, or all committed ones, and returns the new start. They
    /// are gone for good once [`committed_start`](Self::committed_start) has reached it.
    pub fn delete_records(&mut self, id: PartitionId, before: Option<Offset>) -> Result<Offset, Error> {
        let start = cleanup::start_after_deletion(self.reader(), id, before)?;
        if self.as_leader(id, |led| led.advance_start(start))? {
            self.led.unsettle(id);
        }
        Ok(self.logs().get(id).start())
    }

    pub fn committed_start(&self, id: PartitionId) -> Result<Offset, Error> {
        Ok(self.led.require(&self.host, id)?.committed_start(self.logs().get(id)))
    }

    pub(super) fn reader(&self) -> Reader<'_> {
        Reader { host: &self.host, led: &self.led }
    }

    pub(super) fn as_leader<T>(
        &mut self,
        id: PartitionId,
        change: impl FnOnce(&mut LeaderLog<'_>) -> T,
    ) -> Result<T, Error> {
        self.leader_log(id).map(|mut led| change(&mut led)).ok_or_else(|| self.host.not_leading(id))
    }

    fn produce_guarded(
        &mut self,
        id: PartitionId,
        batch: ValidBatch,
        acks: Acks,
        guard: Option<VerificationGuard>,
        ticket: Ticket,
        now: Now,
    ) {
        let producer = batch.header().producer;
        let mut appended = self.append(id, batch, acks, guard, now);
        if let Some(stamp) = producer {
            appended = self.refusals.review(id, stamp, appended, now);
        }
        self.await_answer(id, appended, acks, ticket, now);
    }

    /// Answers `ticket` at once, or has it wait for the end of what was `appended`.
    pub(super) fn await_answer(
        &mut self,
        id: PartitionId,
        appended: Result<(Offset, Offset), Error>,
        acks: Acks,
        ticket: Ticket,
        now: Now,
    ) {
        match appended {
            Ok(offsets) => {
                let waiters = &mut self.led.get_mut_unsettled(id).expect("only a leader appends").waiters;
                waiters.add(&mut self.host, offsets, acks, ticket, now);
                // The original of a retry may be committed already.
                let log = self.host.logs.get(id);
                let (durable_end, high_watermark) = (log.durable_end(), log.high_watermark());
                waiters.release(&mut self.host, durable_end, high_watermark);
            }
            Err(error) => self.host.effects.push(Effect::Produced(ticket, Err(error))),
        }
    }

    fn append(
        &mut self,
        id: PartitionId,
        batch: ValidBatch,
        acks: Acks,
        guard: Option<VerificationGuard>,
        now: Now,
    ) -> Result<(Offset, Offset), Error> {
        self.host.check_not_deleted(id)?;
        let leader = self.led.get_mut(id).ok_or_else(|| self.host.not_leading(id))?;
        let mut led = LeaderLog { id, leader, host: &mut self.host, streams: &mut self.leader_streams };
        produce::append(&mut led, batch, acks, guard, &mut self.refusals, now)
    }
}
