//! The transactions' records on their way to the log, and the effects that wait for them.

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_proto::batch::ValidBatch;
use raftline_proto::internal::StoredTransactionMetadata;
use raftline_proto::{Error, Now, Offset};

use super::{Coordinator, Effect, Ticket, record};
use crate::runtime::{QueuedRecord, WriteQueue};

const MAX_WAITING: usize = 100_000;

struct Encoded(Vec<u8>, Option<Vec<u8>>);

impl QueuedRecord for Encoded {
    const OWNER: &str = "transaction";

    fn size(&self) -> usize {
        self.0.len() + self.1.as_ref().map_or(0, Vec::len)
    }

    fn encode(&self) -> (Vec<u8>, Option<Vec<u8>>) {
        (self.0.clone(), self.1.clone())
    }
}

#[derive(Default)]
pub(super) struct TransactionWrites {
    queue: WriteQueue<Encoded>,
    /// Records are numbered from 1, in the order of writing. These are the last one, and the last that is committed.
    last: u64,
    committed: u64,
    /// By the record that each waits for, and then in order.
    waiting: BTreeMap<(u64, u64), Effect>,
    waits: u64,
}

impl TransactionWrites {
    /// Returns the record's number.
    pub fn write(&mut self, name: &str, stored: Option<StoredTransactionMetadata>) -> u64 {
        let (key, value) = record::encode(name, stored);
        self.queue.push(Encoded(key, value));
        self.last += 1;
        self.last
    }

    pub fn retry_at(&self) -> Option<Duration> {
        self.queue.retry_at()
    }

    /// Whether a request may add records, or wait for some.
    pub fn check_open(&self) -> Result<(), Error> {
        self.queue.check_open(self.waiting.len() >= MAX_WAITING)
    }

    pub fn has_batch(&self, now: Now) -> bool {
        self.queue.has_batch(now)
    }

    pub fn offer(&mut self, max_bytes: usize, now: Now) -> Option<ValidBatch> {
        self.queue.offer(max_bytes, now).map(|(batch, _)| batch)
    }

    /// After a refusal the callers go on waiting, since the batch is offered again.
    pub fn on_append(&mut self, outcome: Result<Offset, Error>, now: Now) {
        _ = self.queue.on_append(outcome, now);
    }
}

impl Coordinator {
    pub(super) fn after(&mut self, record: u64, effect: Effect) {
        if record <= self.writes.committed {
            return self.hold.pass(effect, &mut self.effects);
        }
        self.writes.waits += 1;
        self.writes.waiting.insert((record, self.writes.waits), effect);
    }

    pub(super) fn answer_after(&mut self, record: u64, ticket: Ticket) {
        self.after(record, Effect::Done(ticket, Ok(())));
    }

    pub(super) fn on_committed(&mut self, high_watermark: Offset) {
        let writes = &mut self.writes;
        while writes.queue.pop_committed(high_watermark).is_some() {
            writes.committed += 1;
        }
        let due = writes.waiting.extract_if(..(writes.committed + 1, 0), |_, _| true);
        due.for_each(|(_, effect)| self.hold.pass(effect, &mut self.effects));
    }
}
