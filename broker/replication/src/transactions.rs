//! A leader's part in transactions: which transactional batches it takes, and the markers that end them.
//!
//! A batch may open a transaction here only if the coordinator has verified it (KIP-890), and will therefore send a
//! marker. The marker may overtake the coordinator's answer. So the caller first takes a [`VerificationGuard`], then
//! asks, and the batch is refused if a marker of its producer has come since.

use raftline_proto::batch::{Header, Marker, Writer};
use raftline_proto::{Error, ErrorCode, LeaderEpoch, Now, Offset, PartitionId};
use raftline_storage::Transaction;

use super::{Acks, Replicas, Ticket, log_config};

const MAX_OPEN_TRANSACTIONS: usize = 10_000;
/// Each takes about 60 bytes of memory, and 20 in every checkpoint of its partition.
const MAX_ABORTED_TRANSACTIONS: usize = 1_000_000;

/// Where a led log ended before a coordinator was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VerificationGuard {
    epoch: LeaderEpoch,
    end: Offset,
}

/// How a coordinator ends a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionResult {
    pub marker: Marker,
    /// The producer epoch in which the transaction's records were written. The marker may have the next epoch, and so
    /// fence late writes.
    pub of_epoch: i16,
}

impl Replicas {
    /// Returns the guard, and whether the coordinator must verify the transaction. That is not needed while the
    /// transaction is open in this partition.
    pub fn verification_guard(
        &self,
        id: PartitionId,
        writer: Writer,
    ) -> Result<(VerificationGuard, bool), Error> {
        let (epoch, log) = (self.leader(id)?.0.epoch, self.logs.get(id));
        let is_open = log.open_transaction(writer.id).is_some_and(|open| open.writer == writer);
        Ok((VerificationGuard { epoch, end: log.end() }, !is_open))
    }

    /// Checks that a new batch fits the transaction that its producer has open, or may open one.
    pub(super) fn enter_transaction(
        &mut self,
        id: PartitionId,
        header: &Header,
        guard: Option<VerificationGuard>,
        now: Now,
    ) -> Result<(), Error> {
        let (epoch, log) = (self.leader(id)?.0.epoch, self.logs.get(id));
        let refuse = |code, why: &str| {
            Err(Error::new(code, format!("cannot write to {}: {why}", self.image.partition_name(id))))
        };
        let open = header.producer.and_then(|stamp| log.open_transaction(stamp.id));
        let Some((stamp, guard)) = header.producer.zip(guard).filter(|_| header.transactional) else {
            return refuse(
                ErrorCode::InvalidTransactionState,
                "the batch is outside its producer's transaction",
            );
        };
        if guard.epoch != epoch || log.last_marker(stamp.id).is_some_and(|(_, end)| end > guard.end) {
            return refuse(ErrorCode::TransactionBusy, "a transaction of this producer has just ended");
        }
        match open {
            Some(open) if open.writer.epoch == stamp.epoch => Ok(()),
            Some(open) if open.writer.epoch > stamp.epoch => {
                refuse(ErrorCode::StaleProducerEpoch, "this producer has moved on to another epoch")
            }
            // The coordinator has verified a later producer epoch, so it will never end the open transaction.
            Some(open) => self.abort_stray(id, open, now),
            None if log.open_transactions().count() >= MAX_OPEN_TRANSACTIONS => {
                refuse(ErrorCode::LimitExceeded, &format!("it has {MAX_OPEN_TRANSACTIONS} open transactions"))
            }
            None if log.aborted().len() >= MAX_ABORTED_TRANSACTIONS => refuse(
                ErrorCode::LimitExceeded,
                &format!("it holds {MAX_ABORTED_TRANSACTIONS} aborted transactions; shorten its retention"),
            ),
            None => Ok(()),
        }
    }

    /// Ends a transaction in this partition. Exactly one [`Effect::Produced`](super::Effect::Produced) follows, once that is committed.
    pub fn mark(&mut self, id: PartitionId, verdict: TransactionResult, ticket: Ticket, now: Now) {
        let appended = self.append_verdict(id, verdict, now).map(|end| (Offset(end.0 - 1), end));
        self.answer(id, appended, Acks::All, ticket, now);
    }

    /// There is a marker even if no record came: only a commit shows that this broker still leads, and
    /// that none came to another.
    fn append_verdict(
        &mut self,
        id: PartitionId,
        verdict: TransactionResult,
        now: Now,
    ) -> Result<Offset, Error> {
        let (TransactionResult { marker, of_epoch }, log) = (verdict, self.logs.get(id));
        if !self.leader(id)?.0.can_commit() {
            return Err(self.not_enough_replicas(id));
        }
        // A late copy must not end the producer's next transaction.
        if let Some((last, end)) = log.last_marker(marker.writer.id)
            && marker.serial.wrapping_sub(last.serial) <= 0
        {
            return Ok(end);
        }
        match log.open_transaction(marker.writer.id) {
            Some(open) if open.writer.epoch < of_epoch => self.abort_stray(id, open, now)?,
            Some(open) if open.writer.epoch > of_epoch => return Ok(open.first.next()),
            _ => {}
        }
        self.append_marker(id, marker, now)
    }

    /// A full disk does not hold a marker up, because readers wait for it.
    fn append_marker(&mut self, id: PartitionId, marker: Marker, now: Now) -> Result<Offset, Error> {
        let (leader, settings) = self.leader(id)?;
        let batch = marker.to_batch(now.unix_ms);
        self.extend_log(id, batch.stamp(self.logs.get(id).end(), leader.epoch), log_config(settings), now);
        Ok(self.logs.get(id).end())
    }

    fn abort_stray(&mut self, id: PartitionId, open: Transaction, now: Now) -> Result<(), Error> {
        let (name, producer) = (self.image.partition_name(id), open.writer.id.0);
        tracing::warn!(
            "aborting a transaction of producer {producer} in {name}, which no coordinator will end"
        );
        let serial = self.logs.get(id).last_marker(open.writer.id).map_or(0, |(last, _)| last.serial);
        self.append_marker(id, Marker { writer: open.writer, commits: false, serial }, now).map(drop)
    }

    /// The transactions that are open in the partitions which this broker leads.
    pub fn open_transactions(&self) -> Vec<(PartitionId, Transaction, VerificationGuard)> {
        let mut all = Vec::new();
        for (id, log) in self.logs.ids().map(|id| (id, self.logs.get(id))) {
            if log.open_transactions().next().is_some()
                && let Ok((leader, _)) = self.leader(id)
            {
                let guard = VerificationGuard { epoch: leader.epoch, end: log.end() };
                all.extend(log.open_transactions().map(|open| (id, open, guard)));
            }
        }
        all
    }

    /// Aborts a hanging transaction that its coordinator does not know, unless its producer has written since. A
    /// transaction hangs if a deposed coordinator verified its first write, or if the coordinator's log lost it.
    pub fn disown(&mut self, id: PartitionId, open: Transaction, since: VerificationGuard, now: Now) {
        let log = self.logs.get(id);
        if self.leader(id).is_ok_and(|(leader, _)| leader.epoch == since.epoch)
            && log.open_transaction(open.writer.id) == Some(open)
            && log.producer_end(open.writer.id) <= since.end
            && self.abort_stray(id, open, now).is_ok()
        {
            self.advance_high_watermark(id, now);
        }
    }
}
