//! The checks of a produce request that need more than the log in memory: the coordinator's word on a transaction
//! (KIP-890), and the stored records that a retry claims to repeat.

use std::collections::BTreeSet;

use raftline_proto::batch::{Batch, ValidBatch, Writer};
use raftline_proto::{Error, ErrorCode, LeaderEpoch, Offset, PartitionId};

use super::transactions::VerificationGuard;
use super::waiters::Acks;

/// A batch of a request on its way to the log, or the reason why it was refused.
#[derive(Clone)]
pub struct CheckedBatch {
    pub partition: PartitionId,
    pub batch: Result<ValidBatch, Error>,
    pub guard: Option<VerificationGuard>,
}

impl CheckedBatch {
    fn transactional_writer(&self) -> Option<Writer> {
        let header = self.batch.as_ref().ok()?.header();
        Some(header.producer.filter(|_| header.transactional)?.writer())
    }

    /// Refuses a batch that has the sequence numbers of the `stored` one and other records: it would be acknowledged,
    /// and not stored. This reads every record.
    pub fn compare_with_original(&mut self, base_offset: Offset, stored: &Batch) {
        let sent = self.batch.clone().map(|batch| batch.stamp(base_offset, LeaderEpoch(0)));
        if sent.is_ok_and(|sent| !has_all_of(&sent, stored)) {
            let message = "this producer has already stored other records under the same sequence numbers";
            self.batch = Err(Error::new(ErrorCode::OutOfOrderSequence, message));
        }
    }
}

/// What to ask a transaction's coordinator, before the batches of one request may be appended.
#[derive(Clone, Debug)]
pub struct Verification {
    pub writer: Writer,
    /// The partitions in which the transaction is not open yet.
    pub partitions: BTreeSet<PartitionId>,
}

impl Verification {
    /// Gives each transactional batch its [guard](crate::Replicas::verification_guard), or refuses it.
    /// `allowed` is the verdict of the ACLs on the
    /// transactional id. Returns `None` if there is nothing to ask.
    pub fn begin<'a>(
        mut guard_of: impl FnMut(PartitionId, Writer) -> Result<(VerificationGuard, bool), Error>,
        allowed: Result<(), Error>,
        acks: Acks,
        batches: impl IntoIterator<Item = &'a mut CheckedBatch>,
    ) -> Option<Verification> {
        let invalid = |why| Err(Error::new(ErrorCode::InvalidRequest, why));
        let (mut first, mut partitions) = (None, BTreeSet::new());
        for one in batches {
            let Some(writer) = one.transactional_writer() else { continue };
            let guarded = match &allowed {
                Err(error) => Err(error.clone()),
                _ if acks != Acks::All => invalid("a transaction needs the acknowledgement of all replicas"),
                _ if *first.get_or_insert(writer) != writer => {
                    invalid("a request has the batches of one transaction")
                }
                _ => guard_of(one.partition, writer),
            };
            match guarded {
                Ok((guard, must_ask)) => {
                    one.guard = Some(guard);
                    partitions.extend(must_ask.then_some(one.partition));
                }
                Err(error) => one.batch = Err(error),
            }
        }
        first.filter(|_| !partitions.is_empty()).map(|writer| Verification { writer, partitions })
    }

    /// Takes the coordinator's answer. `joins` says that partitions join the transaction with their first write.
    pub fn finish<'a>(
        &self,
        answer: Result<(), Error>,
        joins: bool,
        batches: impl IntoIterator<Item = &'a mut CheckedBatch>,
    ) {
        let is_later =
            |batch: &ValidBatch| batch.header().producer.is_some_and(|stamp| stamp.base_sequence != 0);
        for one in
            batches.into_iter().filter(|one| one.guard.is_some() && self.partitions.contains(&one.partition))
        {
            match &answer {
                Err(error) if error.is_retriable() => {
                    one.batch = Err(Error { code: ErrorCode::TransactionBusy, ..error.clone() });
                }
                Err(error) => one.batch = Err(error.clone()),
                // With an epoch for each transaction, no batch but the first can open one.
                Ok(()) if joins && one.batch.as_ref().is_ok_and(is_later) => {
                    let message = "a transaction's first batch has sequence number 0";
                    one.batch = Err(Error::new(ErrorCode::OutOfOrderSequence, message));
                }
                Ok(()) => {}
            }
        }
    }
}

/// Compaction may have taken records from `stored`. Times do not count, since a broker gives each attempt its own.
fn has_all_of(sent: &Batch, stored: &Batch) -> bool {
    let records = |batch: &Batch| batch.records().into_iter().flatten().map_while(Result::ok);
    let mut sent = records(sent);
    records(stored).all(|kept| {
        let again = sent.find(|record| record.offset == kept.offset);
        again.is_some_and(|again| {
            (again.key, again.value, again.headers) == (kept.key, kept.value, kept.headers)
        })
    })
}
