//! The two kinds of coordinator, as the shell sees them.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use raftline_coordinator::group::{ConsumerAnswer, JoinOutcome, Synced};
use raftline_coordinator::{group, transaction};
use raftline_metadata::{Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use raftline_proto::batch::{Batch, ValidBatch};
use raftline_proto::limits::MAX_BATCH_BYTES;
use raftline_proto::{Error, Now, Offset};
use raftline_replication::{Leadership, LogBounds, VerificationGuard};
use raftline_storage::Outcomes;

use super::Coordinators;
use super::markers::MarkerWrite;
use super::term::{Callers, Term, send};
use crate::node::Node;

/// The bounds and the transactions' outcomes of a log that this broker leads, at one moment.
pub(super) struct LogState {
    pub bounds: LogBounds,
    pub outcomes: Outcomes,
}

pub(super) trait Core: Sized + Send + 'static {
    const TOPIC: &str;
    /// What this kind of coordinator manages, for messages.
    const SUBJECT: &str;
    type Loader: Send + 'static;
    /// Where its effects go.
    type Waiting: Default + Send;

    fn coordinators(node: &Node) -> &Coordinators<Self>;

    fn loader(log: LogState) -> Option<Self::Loader>;
    fn wanted(loader: &Self::Loader) -> Option<Offset>;
    fn read_piece(loader: &mut Self::Loader, batches: &[Batch]) -> Result<(), Error>;
    fn finish(loader: Self::Loader, led: Leadership, now: Now) -> Self;

    /// Passes its effects on, and says whether its task has something to do now.
    fn deliver(&mut self, waiting: &mut Self::Waiting, now: Now) -> bool;
    fn deadline(&self) -> Option<Duration>;
    fn catch_up(&mut self, log: &LogState, now: Now);
    /// Lets time pass, and gives the next batch for the log.
    fn advance(
        &mut self,
        image: &Image,
        led: Leadership,
        now: Now,
    ) -> Option<(ValidBatch, Option<VerificationGuard>)>;
    fn appended(&mut self, outcome: Result<Offset, Error>, now: Now);

    /// Work that runs beside the task, and ends with the term.
    fn writes(_node: &Arc<Node>, _term: &Arc<Term<Self>>) -> Vec<BoxFuture<'static, ()>> {
        Vec::new()
    }
}

#[derive(Default)]
pub(super) struct GroupCallers {
    pub joins: Callers<JoinOutcome>,
    pub syncs: Callers<Synced>,
    pub beats: Callers<ConsumerAnswer>,
    pub others: Callers<()>,
}

impl Core for group::Coordinator {
    const TOPIC: &str = OFFSETS_TOPIC;
    const SUBJECT: &str = "group";
    type Loader = group::Loader;
    type Waiting = GroupCallers;

    fn coordinators(node: &Node) -> &Coordinators<Self> {
        &node.coordinating.groups
    }

    fn loader(log: LogState) -> Option<Self::Loader> {
        group::Loader::of(log.bounds, log.outcomes)
    }

    fn wanted(loader: &Self::Loader) -> Option<Offset> {
        loader.wanted()
    }

    fn read_piece(loader: &mut Self::Loader, batches: &[Batch]) -> Result<(), Error> {
        loader.read_piece(batches)
    }

    fn finish(loader: Self::Loader, led: Leadership, now: Now) -> Self {
        loader.finish(led.partition.topic, led.epoch, now)
    }

    fn deliver(&mut self, waiting: &mut GroupCallers, now: Now) -> bool {
        for effect in self.take_effects() {
            match effect {
                group::Effect::Joined(ticket, answer) => send(&mut waiting.joins, ticket, answer),
                group::Effect::Synced(ticket, answer) => send(&mut waiting.syncs, ticket, answer),
                group::Effect::Beat(ticket, answer) => send(&mut waiting.beats, ticket, answer),
                group::Effect::Done(ticket, answer) => send(&mut waiting.others, ticket, answer),
            }
        }
        self.has_write(now)
    }

    fn deadline(&self) -> Option<Duration> {
        self.next_deadline()
    }

    fn catch_up(&mut self, log: &LogState, now: Now) {
        self.on_committed(log.bounds.high_watermark, now);
        self.on_outcomes(&log.outcomes, now);
    }

    fn advance(
        &mut self,
        image: &Image,
        led: Leadership,
        now: Now,
    ) -> Option<(ValidBatch, Option<VerificationGuard>)> {
        self.tick(image, now);
        self.poll_write(
            image.topic(led.partition.topic).map_or(MAX_BATCH_BYTES, |topic| topic.settings.max_batch_bytes),
            now,
        )
    }

    fn appended(&mut self, outcome: Result<Offset, Error>, now: Now) {
        self.on_append(outcome, now);
    }
}

#[derive(Default)]
pub(super) struct TransactionCallers {
    pub all: Callers<()>,
    writes: Vec<MarkerWrite>,
}

impl Core for transaction::Coordinator {
    const TOPIC: &str = TRANSACTIONS_TOPIC;
    const SUBJECT: &str = "transactional id";
    type Loader = transaction::Loader;
    type Waiting = TransactionCallers;

    fn coordinators(node: &Node) -> &Coordinators<Self> {
        &node.coordinating.transactions
    }

    fn loader(log: LogState) -> Option<Self::Loader> {
        transaction::Loader::of(log.bounds)
    }

    fn wanted(loader: &Self::Loader) -> Option<Offset> {
        loader.wanted()
    }

    fn read_piece(loader: &mut Self::Loader, batches: &[Batch]) -> Result<(), Error> {
        loader.read_piece(batches)
    }

    fn finish(loader: Self::Loader, _: Leadership, now: Now) -> Self {
        loader.finish(now)
    }

    fn deliver(&mut self, waiting: &mut TransactionCallers, now: Now) -> bool {
        for effect in self.take_effects() {
            match effect {
                transaction::Effect::Done(ticket, answer) => send(&mut waiting.all, ticket, answer),
                transaction::Effect::Mark { name, verdict, partitions } => {
                    waiting.writes.push(MarkerWrite { name, verdict, partitions })
                }
            }
        }
        self.has_write(now) || !waiting.writes.is_empty()
    }

    fn deadline(&self) -> Option<Duration> {
        self.next_deadline()
    }

    fn catch_up(&mut self, log: &LogState, _: Now) {
        self.on_committed(log.bounds.high_watermark);
    }

    fn advance(
        &mut self,
        image: &Image,
        _: Leadership,
        now: Now,
    ) -> Option<(ValidBatch, Option<VerificationGuard>)> {
        self.tick(image, now);
        Some((self.poll_write(now)?, None))
    }

    fn appended(&mut self, outcome: Result<Offset, Error>, now: Now) {
        self.on_append(outcome, now);
    }

    fn writes(node: &Arc<Node>, term: &Arc<Term<Self>>) -> Vec<BoxFuture<'static, ()>> {
        let writes = term.with_waiting(|waiting| std::mem::take(&mut waiting.writes)).unwrap_or_default();
        writes.into_iter().map(|write| write.run(node.clone(), term.clone()).boxed()).collect()
    }
}
