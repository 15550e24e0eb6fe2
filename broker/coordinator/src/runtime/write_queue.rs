//! A coordinator's records on their way to the log.
//!
//! They leave in order, many to a batch, without waiting for earlier batches to commit. A batch that
//! the log refuses is offered again, and no new work is taken until it is in.

use std::collections::VecDeque;
use std::time::Duration;

use raftline_proto::batch::{BatchBuilder, Compression, ValidBatch};
use raftline_proto::{Error, ErrorCode, Now, Offset};

const BATCH_BYTES: usize = 1 << 20;
const MAX_UNCOMMITTED_BYTES: usize = 64 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(crate) trait QueuedRecord {
    /// Whose coordinator writes it, for messages.
    const OWNER: &str;

    /// What it counts against the limit on uncommitted bytes. It must not change while the record is queued.
    fn size(&self) -> usize;
    /// Its key and value.
    fn encode(&self) -> (Vec<u8>, Option<Vec<u8>>);
    fn may_share_batch_with(&self, _first: &Self) -> bool {
        true
    }
}

pub(crate) struct WriteQueue<R> {
    unsent: VecDeque<R>,
    /// How many of those are in the batch that was last offered.
    offered: usize,
    /// Each with the end of its batch.
    appended: VecDeque<(Offset, R)>,
    bytes: usize,
    /// Why the log refused the last batch, and when to offer it again.
    refusal: Option<(Error, Duration)>,
}

impl<R> Default for WriteQueue<R> {
    fn default() -> Self {
        Self { unsent: VecDeque::new(), offered: 0, appended: VecDeque::new(), bytes: 0, refusal: None }
    }
}

impl<R: QueuedRecord> WriteQueue<R> {
    pub fn push(&mut self, record: R) {
        self.bytes += record.size();
        self.unsent.push_back(record);
    }

    /// The size of all that is not committed yet.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The records that are not committed yet, oldest first.
    pub fn uncommitted(&self) -> impl Iterator<Item = &R> {
        self.appended.iter().map(|(_, record)| record).chain(&self.unsent)
    }

    /// The records that are not in the log yet, oldest first.
    pub fn unsent_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut R> {
        self.unsent.iter_mut()
    }

    /// Whether a request may add records. `is_crowded` refuses it for a limit of the caller's own.
    pub fn check_open(&self, is_crowded: bool) -> Result<(), Error> {
        match &self.refusal {
            Some((error, _)) => Err(error.clone()),
            None if is_crowded || self.bytes >= MAX_UNCOMMITTED_BYTES => Err(Error::new(
                ErrorCode::CoordinatorNotAvailable,
                format!("the {}'s coordinator is waiting for its earlier writes to be replicated", R::OWNER),
            )),
            None => Ok(()),
        }
    }

    pub fn retry_at(&self) -> Option<Duration> {
        self.refusal.as_ref().map(|(_, at)| *at)
    }

    pub fn has_batch(&self, now: Now) -> bool {
        !self.unsent.is_empty() && self.retry_at().is_none_or(|at| at <= now.uptime)
    }

    /// The next batch, and its first record.
    pub fn offer(&mut self, max_bytes: usize, now: Now) -> Option<(ValidBatch, &R)> {
        let (first, mut batch) =
            (self.unsent.front().filter(|_| self.has_batch(now))?, BatchBuilder::default());
        for record in self.unsent.iter().take_while(|record| record.may_share_batch_with(first)) {
            let (key, value) = record.encode();
            let size = batch.size() + batch.size_of(now.unix_ms, Some(&key), value.as_deref(), &[]);
            if batch.count() > 0 && size > max_bytes.min(BATCH_BYTES) {
                break;
            }
            batch.push(now.unix_ms, Some(&key), value.as_deref(), &[]);
        }
        self.offered = batch.count() as usize;
        let batch = ValidBatch::new(&batch.finish(Compression::None, None), usize::MAX);
        Some((batch.expect("the builder makes valid batches"), first))
    }

    /// Takes the end of the offered batch in the log. After a refusal it returns what to tell callers.
    pub fn on_append(&mut self, outcome: Result<Offset, Error>, now: Now) -> Result<(), Error> {
        let offered = std::mem::take(&mut self.offered);
        let outcome = outcome.map_err(|error| Error { code: ErrorCode::CoordinatorNotAvailable, ..error });
        self.refusal = outcome.as_ref().err().map(|error| (error.clone(), now.uptime + RETRY_PAUSE));
        outcome.map(|end| self.appended.extend(self.unsent.drain(..offered).map(|record| (end, record))))
    }

    /// Gives up the oldest unsent record if it is `unwanted`, in place of offering it again.
    pub fn withdraw(&mut self, unwanted: impl FnOnce(&R) -> bool) -> Option<R> {
        let record = self.unsent.pop_front_if(|record| unwanted(record))?;
        (self.bytes, self.offered, self.refusal) = (self.bytes - record.size(), 0, None);
        Some(record)
    }

    /// The oldest record that is now committed, with the end of its batch.
    pub fn pop_committed(&mut self, high_watermark: Offset) -> Option<(Offset, R)> {
        let (end, record) = self.appended.pop_front_if(|(end, _)| *end <= high_watermark)?;
        self.bytes -= record.size();
        Some((end, record))
    }
}
