//! The records on their way to the log, and the effects that wait for them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use raftline_proto::batch::{BatchBuilder, Compression, ValidBatch};
use raftline_proto::internal::StoredTransactionMetadata;
use raftline_proto::{Error, ErrorCode, Now, Offset};

use super::{Coordinator, Effect, Ticket, record};

const BATCH_BYTES: usize = 1 << 20;
const MAX_UNCOMMITTED_BYTES: usize = 64 << 20;
const MAX_WAITING: usize = 100_000;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct TransactionWrites {
    /// Keys and values. They are numbered from 1, in the order of writing.
    unsent: VecDeque<(Vec<u8>, Option<Vec<u8>>)>,
    last: u64,
    /// How many are in the batch that was last offered, and its size.
    offered: (usize, usize),
    /// For each batch its end, the number of its last record, and its size.
    appended: VecDeque<(Offset, u64, usize)>,
    committed: u64,
    bytes: usize,
    /// By the record that each waits for, and then in order.
    waiting: BTreeMap<(u64, u64), Effect>,
    waits: u64,
    /// Why the log refused the last batch, and when to offer it again.
    refusal: Option<(Error, Duration)>,
}

fn size((key, value): &(Vec<u8>, Option<Vec<u8>>)) -> usize {
    key.len() + value.as_ref().map_or(0, Vec::len)
}

impl TransactionWrites {
    /// Returns the record's number.
    pub fn write(&mut self, name: &str, stored: Option<StoredTransactionMetadata>) -> u64 {
        self.bytes += size(self.unsent.push_back_mut(record::encode(name, stored)));
        self.last += 1;
        self.last
    }

    pub fn retry_at(&self) -> Option<Duration> {
        self.refusal.as_ref().map(|(_, at)| *at)
    }

    /// Whether a request may add records, or wait for some.
    pub fn check_open(&self) -> Result<(), Error> {
        match &self.refusal {
            Some((error, _)) => Err(error.clone()),
            None if self.bytes >= MAX_UNCOMMITTED_BYTES || self.waiting.len() >= MAX_WAITING => {
                Err(Error::new(
                    ErrorCode::CoordinatorNotAvailable,
                    "the transaction's coordinator is waiting for its earlier writes to be replicated",
                ))
            }
            None => Ok(()),
        }
    }
}

impl Coordinator {
    pub(super) fn after(&mut self, record: u64, effect: Effect) {
        if record <= self.journal.committed {
            return self.effects.push(effect);
        }
        self.journal.waits += 1;
        self.journal.waiting.insert((record, self.journal.waits), effect);
    }

    pub(super) fn answer_after(&mut self, record: u64, ticket: Ticket) {
        self.after(record, Effect::Done(ticket, Ok(())));
    }

    /// Whether [`poll_write`](Self::poll_write) has a batch.
    pub fn has_write(&self, now: Now) -> bool {
        !self.journal.unsent.is_empty() && self.journal.retry_at().is_none_or(|at| at <= now.uptime)
    }

    /// The next batch for the log. Append it under the epoch that was loaded, and call
    /// [`on_append`](Self::on_append) before polling again.
    pub fn poll_write(&mut self, now: Now) -> Option<ValidBatch> {
        if !self.has_write(now) {
            return None;
        }
        let (mut batch, mut bytes) = (BatchBuilder::default(), 0);
        for record in &self.journal.unsent {
            batch.push(now.unix_ms, Some(&record.0), record.1.as_deref(), &[]);
            bytes += size(record);
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        self.journal.offered = (batch.count() as usize, bytes);
        Some(
            ValidBatch::new(&batch.finish(Compression::None, None), usize::MAX)
                .expect("the builder makes valid batches"),
        )
    }

    /// Takes the end of the batch in the log, or the reason why none of it went in.
    pub fn on_append(&mut self, outcome: Result<Offset, Error>, now: Now) {
        let journal = &mut self.journal;
        let (count, bytes) = std::mem::take(&mut journal.offered);
        journal.refusal = match outcome {
            Ok(end) => {
                journal.unsent.drain(..count);
                journal.appended.push_back((end, journal.last - journal.unsent.len() as u64, bytes));
                None
            }
            Err(error) => {
                Some((Error { code: ErrorCode::CoordinatorNotAvailable, ..error }, now.uptime + RETRY_PAUSE))
            }
        };
    }

    /// Takes the log's high watermark, as seen under the epoch that was loaded.
    pub fn on_committed(&mut self, high_watermark: Offset) {
        let journal = &mut self.journal;
        while let Some((_, last, bytes)) = journal.appended.pop_front_if(|(end, ..)| *end <= high_watermark) {
            (journal.committed, journal.bytes) = (last, journal.bytes - bytes);
        }
        let due = journal.waiting.extract_if(..(journal.committed + 1, 0), |_, _| true);
        self.effects.extend(due.map(|(_, effect)| effect));
    }
}
