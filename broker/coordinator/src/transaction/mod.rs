//! The transactions of one partition of `__transaction_state`, as a state machine with no I/O and no clock.
//!
//! A producer is known by its transactional id. It is given a producer id and an epoch, and each new
//! instance a later epoch, which fences the last. Its transaction is **open** from when the first partition
//! joins it. It is **ending** from when the log has the decision to commit or abort, until every one of its
//! partitions has a marker that says so. Whoever loads that decision sends the markers again.
//!
//! A [`Coordinator`] runs on the [runtime](crate::runtime): memory changes at once, and only answers and markers wait
//! for the log.
//!
//! What holds:
//! - No write is verified, and no marker sent, before the log has committed the reason for it.
//! - Each transaction of a producer has a higher serial than the last, so a late marker can be told apart.
//! - An open transaction has a deadline.
//! - A producer's id names its coordinator, so a partition that holds records of it knows whom to ask.
//!
//! A call that takes a [`Ticket`] and returns `Ok` is answered by exactly one [`Effect::Done`], unless the
//! coordinator is dropped first. What such a call returns may be told to the caller only then.

mod admin;
mod calls;
mod hold;
pub mod limits;
mod load;
mod record;
#[cfg(test)]
mod tests;
pub mod wire;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::Image;
use raftline_proto::batch::{Batch, Marker, Writer};
use raftline_proto::{Error, Now, Offset, PartitionId, ProducerId};
use raftline_replication::Leadership;

use crate::runtime::{LogState, StateMachine, Write};

pub use admin::{Description, State};
pub use calls::{End, Init, busy};
pub use hold::HoldId;
pub use load::Loader;

pub use crate::group::partition_for;
pub use raftline_replication::{Ticket, TransactionResult};
use writes::TransactionWrites;

const SWEEP_INTERVAL: Duration = Duration::from_secs(10 * 60);

/// The partition whose leader coordinates a producer that has a transactional id.
pub fn partition_of_producer(id: ProducerId) -> u32 {
    id.0.rem_euclid(crate::group::PARTITIONS.into()) as u32
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Done(Ticket, Result<(), Error>),
    /// Bring the verdict to each partition that still exists, and then call [`Coordinator::on_marked`].
    Mark {
        name: Arc<str>,
        verdict: TransactionResult,
        partitions: BTreeSet<PartitionId>,
    },
}

/// What belongs to one transactional id.
struct TransactionMetadata {
    writer: Writer,
    /// The producer id and epoch before the last change that the producer asked for, or may recover from. The
    /// producer may have missed the response, and still use these.
    former: Option<Writer>,
    /// Identifies the call that started the current producer.
    instance: u64,
    timeout: Duration,
    /// The serial number of the id's latest transaction.
    serial: i32,
    phase: Phase,
    changed_ms: i64,
    /// The number of its last record in the write queue.
    written: u64,
}

enum Phase {
    /// No transaction is open. Remembers whether the last one committed, while a retry may still ask.
    Idle {
        committed: Option<bool>,
    },
    Open {
        partitions: BTreeSet<PartitionId>,
        since_ms: i64,
        deadline: Duration,
    },
    /// The outcome is decided, and markers are being written. The callers in `waiting` are answered once all are
    /// committed.
    Ending {
        partitions: BTreeSet<PartitionId>,
        since_ms: i64,
        verdict: TransactionResult,
        waiting: Vec<Ticket>,
    },
}

#[derive(Default)]
pub struct Coordinator {
    by_id: BTreeMap<Arc<str>, TransactionMetadata>,
    /// By each producer id that is in use, or has a transaction ending.
    names: BTreeMap<ProducerId, Arc<str>>,
    deadlines: BTreeSet<(Duration, Arc<str>)>,
    next_sweep: Duration,
    writes: TransactionWrites,
    hold: hold::Hold,
    effects: Vec<Effect>,
}

impl StateMachine for Coordinator {
    type Replay = Loader;
    type Effect = Effect;

    fn begin_replay(_: LogState) -> Loader {
        Loader::default()
    }

    fn replay(loader: &mut Loader, batch: &Batch) -> Result<(), Error> {
        loader.read(batch)
    }

    fn finish_replay(loader: Loader, _: Leadership, now: Now) -> Self {
        loader.finish(now)
    }

    fn catch_up(&mut self, log: &LogState, _: Now) {
        self.on_committed(log.bounds.high_watermark);
    }

    fn has_write(&self, now: Now) -> bool {
        self.writes.has_batch(now)
    }

    fn poll_write(&mut self, max_bytes: usize, now: Now) -> Option<Write> {
        Some((self.writes.offer(max_bytes, now)?, None))
    }

    fn on_append(&mut self, outcome: Result<Offset, Error>, now: Now) {
        self.writes.on_append(outcome, now);
    }

    fn take_effects(&mut self) -> impl Iterator<Item = Effect> {
        self.effects.drain(..)
    }

    fn next_deadline(&self) -> Option<Duration> {
        let sweep = (!self.by_id.is_empty()).then_some(self.next_sweep);
        [self.deadlines.first().map(|(at, _)| *at), sweep, self.writes.retry_at(), self.hold.until]
            .into_iter()
            .flatten()
            .min()
    }

    fn tick(&mut self, image: &Image, now: Now) {
        if self.hold.until.is_some_and(|until| until <= now.uptime) {
            self.hold.end(&mut self.effects);
        }
        while let Some((_, name)) = self.deadlines.first().filter(|(at, _)| *at <= now.uptime).cloned() {
            tracing::info!("the transaction of {name:?} has timed out, and is aborted");
            let writer = self.by_id[&name].writer;
            self.change(&name, now, |metadata| {
                metadata.decide(false, true);
                // No producer is given the highest epoch, so there is always a next epoch to fence with.
                (metadata.former, metadata.writer.epoch) = (Some(writer), writer.epoch + 1);
            });
        }
        let expiry = image.settings().transactional_id_expiry();
        let next_sweep = now.uptime + SWEEP_INTERVAL.min(expiry);
        self.next_sweep = self.next_sweep.min(next_sweep);
        if now.uptime >= self.next_sweep {
            self.next_sweep = next_sweep;
            let oldest_ms = now.expiry_ms().saturating_sub(expiry.as_millis() as i64);
            let is_unused = |one: &TransactionMetadata| {
                matches!(one.phase, Phase::Idle { .. }) && one.changed_ms <= oldest_ms
            };
            for (name, gone) in self.by_id.extract_if(.., |_, one| is_unused(one)) {
                self.names.remove(&gone.writer.id);
                self.writes.write(&name, None);
            }
        }
    }
}

/// Whether a partition of an ending transaction must get its marker. One of a soft-deleted topic must: without the
/// marker its records would be aborted, and a restore would show a committed transaction in part.
pub fn needs_marker(image: &Image, id: PartitionId) -> bool {
    image.stored_topic(id.topic).is_some()
}

impl Coordinator {
    /// Every partition has committed the marker.
    pub fn on_marked(&mut self, name: &str, marked: TransactionResult, now: Now) {
        let Some((name, TransactionMetadata { phase: Phase::Ending { verdict, waiting, .. }, .. })) =
            self.by_id.get_key_value(name)
        else {
            return;
        };
        if *verdict == marked {
            self.hold.on_marked(name);
            self.effects.extend(waiting.iter().map(|ticket| Effect::Done(*ticket, Ok(()))));
            let committed = Some(marked.marker.commits);
            self.change(&name.clone(), now, |metadata| metadata.phase = Phase::Idle { committed });
        }
    }

    /// Changes a transactional id's metadata, writes it to the log, and keeps the indexes in step.
    fn change(&mut self, name: &Arc<str>, now: Now, change: impl FnOnce(&mut TransactionMetadata)) {
        let mut metadata = self.by_id.remove(name).expect("the caller has found it");
        metadata.producer_ids().for_each(|id| _ = self.names.remove(&id));
        if let Phase::Open { deadline, .. } = metadata.phase {
            self.deadlines.remove(&(deadline, name.clone()));
        }
        let (writer, verdict, was_open) = (metadata.writer, metadata.verdict(), metadata.is_open());
        change(&mut metadata);
        let is_earlier = metadata.writer.id == writer.id && metadata.writer.epoch < writer.epoch;
        assert!(!is_earlier, "the epoch of {name:?} has gone back");
        assert!(
            !was_open || metadata.is_open() || metadata.verdict().is_some(),
            "{name:?} ends without markers"
        );
        assert!(
            verdict.is_none()
                || (!metadata.is_open() && metadata.verdict().is_none_or(|new| Some(new) == verdict)),
            "the decision of {name:?} has changed"
        );
        metadata.changed_ms = now.unix_ms;
        metadata.written = self.writes.write(name, Some(metadata.stored()));
        self.admit(name.clone(), metadata);
    }

    fn admit(&mut self, name: Arc<str>, metadata: TransactionMetadata) {
        self.names.extend(metadata.producer_ids().map(|id| (id, name.clone())));
        match &metadata.phase {
            Phase::Idle { .. } => {}
            Phase::Open { deadline, .. } => _ = self.deadlines.insert((*deadline, name.clone())),
            Phase::Ending { partitions, verdict, .. } => {
                let mark =
                    Effect::Mark { name: name.clone(), verdict: *verdict, partitions: partitions.clone() };
                self.after(metadata.written, mark);
            }
        }
        self.by_id.insert(name, metadata);
    }
}

impl TransactionMetadata {
    fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open { .. })
    }

    /// Of the transaction that is ending.
    fn verdict(&self) -> Option<TransactionResult> {
        if let Phase::Ending { verdict, .. } = self.phase { Some(verdict) } else { None }
    }

    fn producer_ids(&self) -> impl Iterator<Item = ProducerId> + use<> {
        self.verdict().map(|verdict| verdict.marker.writer.id).into_iter().chain([self.writer.id])
    }

    /// Ends the open transaction. If it `fences`, the markers have a new epoch, which shuts out writes that are still
    /// in flight.
    fn decide(&mut self, commits: bool, fences: bool) {
        if let Phase::Open { partitions, since_ms, .. } = &mut self.phase {
            let writer = Writer { epoch: self.writer.epoch + i16::from(fences), ..self.writer };
            let verdict = TransactionResult {
                marker: Marker { writer, commits, serial: self.serial },
                of_epoch: self.writer.epoch,
            };
            let (partitions, since_ms) = (std::mem::take(partitions), *since_ms);
            self.phase = Phase::Ending { partitions, since_ms, verdict, waiting: Vec::new() };
        }
    }
}
