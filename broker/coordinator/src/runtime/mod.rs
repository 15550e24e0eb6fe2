//! What every coordinator has in common, like Kafka's `CoordinatorRuntime`.
//!
//! A coordinator serves one partition of an internal topic for one leader epoch. A [`Load`] replays that partition's
//! log into it. From then on it changes its memory at once, queues records for the log, and answers a request only
//! when the log has committed what the request wrote. Within an epoch a leader's log only grows, so a write commits,
//! or the coordinator ends first: nothing is ever undone.
//!
//! The broker and the simulator drive a coordinator alike. Whenever the log or a request has changed anything, or
//! [`next_deadline`](StateMachine::next_deadline) has come, they call [`advance`](StateMachine::advance), append the
//! [`Write`] that it returns, and carry out the effects.

mod write_queue;

use std::ops::Range;
use std::time::Duration;

use raftline_metadata::Image;
use raftline_proto::batch::{Batch, ValidBatch};
use raftline_proto::{BrokerId, Error, Now, Offset, PartitionId};
use raftline_replication::{Leadership, LogBounds, Replicas, VerificationGuard};
use raftline_storage::Outcomes;

pub(crate) use write_queue::{QueuedRecord, WriteQueue};

/// A batch for the log, with a guard if it belongs to a transaction.
pub type Write = (ValidBatch, Option<VerificationGuard>);

/// The leadership of partition `index` of `topic`, if `broker` has it.
pub fn leadership(image: &Image, topic: &str, index: u32, broker: BrokerId) -> Option<Leadership> {
    let topic = image.topic_named(topic)?;
    let partition = topic.partition(index).filter(|partition| partition.leader == Some(broker))?;
    Some(Leadership { partition: PartitionId::new(topic.id, index), epoch: partition.leader_epoch })
}

/// The bounds and the transactions' outcomes of a coordinator's log, at one moment.
pub struct LogState {
    pub bounds: LogBounds,
    pub outcomes: Outcomes,
}

impl LogState {
    /// Fails once the leadership is over.
    pub fn of(replicas: &Replicas, led: Leadership) -> Result<LogState, Error> {
        Ok(LogState {
            bounds: replicas.bounds(led)?,
            outcomes: replicas.logs().get(led.partition).outcomes(),
        })
    }
}

/// One kind of coordinator.
pub trait StateMachine: Sized + Send + 'static {
    /// The state while the log is being read. It answers no request.
    type Replay: Send + 'static;
    type Effect;

    fn begin_replay(log: LogState) -> Self::Replay;
    /// Takes the batches in order.
    fn replay(replay: &mut Self::Replay, batch: &Batch) -> Result<(), Error>;
    fn finish_replay(replay: Self::Replay, led: Leadership, now: Now) -> Self;

    /// Takes in what the log has committed, as seen under the epoch that was loaded.
    fn catch_up(&mut self, log: &LogState, now: Now);
    /// `image` must be no older than any that this coordinator was given before.
    fn tick(&mut self, image: &Image, now: Now);
    /// The uptime by which to call [`advance`](Self::advance) again.
    fn next_deadline(&self) -> Option<Duration>;

    /// Whether [`poll_write`](Self::poll_write) has a batch.
    fn has_write(&self, now: Now) -> bool;
    /// The next batch for the log, of at most `max_bytes` unless it has only one record. Append it under the epoch that
    /// was loaded, and call [`on_append`](Self::on_append) before polling again.
    fn poll_write(&mut self, max_bytes: usize, now: Now) -> Option<Write>;
    /// Takes the end of the batch in the log, or the reason why none of it went in.
    fn on_append(&mut self, outcome: Result<Offset, Error>, now: Now);

    fn take_effects(&mut self) -> impl Iterator<Item = Self::Effect>;

    fn advance(&mut self, log: &LogState, image: &Image, max_bytes: usize, now: Now) -> Option<Write> {
        self.catch_up(log, now);
        self.tick(image, now);
        self.poll_write(max_bytes, now)
    }
}

/// Reads a coordinator's log, a piece at a time.
pub struct Load<C: StateMachine> {
    unread: Range<Offset>,
    replay: C::Replay,
}

impl<C: StateMachine> Load<C> {
    /// `None` until all of the log is committed: an earlier leader may have committed anything in it.
    pub fn begin(log: LogState) -> Option<Self> {
        let LogBounds { start, high_watermark, end } = log.bounds;
        (high_watermark >= end).then(|| Load { unread: start..end, replay: C::begin_replay(log) })
    }

    /// The offset to read from next, until all has been read.
    pub fn wanted(&self) -> Option<Offset> {
        (!self.unread.is_empty()).then_some(self.unread.start)
    }

    /// Takes what a read from [`wanted`](Self::wanted) found. Skipping a record that cannot be read could move an
    /// offset backwards or forget a decision, so that is an error.
    pub fn read_piece(&mut self, batches: &[Batch]) -> Result<(), Error> {
        // Nothing is found only if compaction has removed all the rest.
        self.unread.start = batches.last().map_or(self.unread.end, |last| last.header().end_offset());
        batches.iter().try_for_each(|batch| C::replay(&mut self.replay, batch))
    }

    /// Every read must have been made under `led`.
    pub fn finish(self, led: Leadership, now: Now) -> C {
        C::finish_replay(self.replay, led, now)
    }
}
