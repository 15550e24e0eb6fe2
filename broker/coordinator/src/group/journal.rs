//! The records on their way to the log, and what happens when each is committed.
//!
//! They leave in order, many to a batch, without waiting for earlier batches to commit. A batch that
//! the log refuses is offered again, and no new work is taken until it is in.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use raftline_proto::batch::{BatchBuilder, Compression, ValidBatch};
use raftline_proto::{Error, ErrorCode, Now, Offset, PartitionId};
use raftline_replication::VerificationGuard;

use super::limits::MAX_UNWRITTEN_BYTES;
use super::record::Record;
use super::state::Group;
use super::transactions::{Pending, Undecided, Within};
use super::{Coordinator, Effect, Outbox, Ticket};

const BATCH_BYTES: usize = 1 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// What waits for a record to be committed.
pub(super) enum Then {
    Answer(Ticket),
    Stabilize { generation: i32 },
    Welcome { id: String, pose_as_leader: Option<String> },
}

struct QueuedWrite {
    group: Arc<str>,
    record: Record,
    then: Option<Then>,
    /// The transaction that the record belongs to, and the request that brought the record.
    within: Option<(Within, Ticket)>,
}

#[derive(Default)]
pub(super) struct GroupWrites {
    unsent: VecDeque<QueuedWrite>,
    /// How many of those are in the batch that was last offered.
    offered: usize,
    /// Each with the end of its batch.
    appended: VecDeque<(Offset, QueuedWrite)>,
    bytes: usize,
    /// Why the log refused the last batch, and when to offer it again.
    refusal: Option<(Error, Duration)>,
    pub undecided: Undecided,
}

impl GroupWrites {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn retry_at(&self) -> Option<Duration> {
        self.refusal.as_ref().map(|(_, at)| *at)
    }

    /// Whether a request may add records.
    pub fn check_open(&self) -> Result<(), Error> {
        match &self.refusal {
            Some((error, _)) => Err(error.clone()),
            None if self.bytes >= MAX_UNWRITTEN_BYTES => Err(Error::new(
                ErrorCode::CoordinatorNotAvailable,
                "the group's coordinator is waiting for its earlier writes to be replicated",
            )),
            None => Ok(()),
        }
    }

    /// Makes `then` wait for the record that was just written.
    pub fn then(&mut self, then: Then) {
        self.unsent.back_mut().expect("a record was just written").then = Some(then);
    }

    /// Makes the `count` records that were just written a part of a transaction.
    pub fn enclose(&mut self, count: usize, within: Within, ticket: Ticket) {
        self.unsent.iter_mut().rev().take(count).for_each(|entry| entry.within = Some((within, ticket)));
    }

    pub fn coming_within_transactions(&self, group: &str) -> impl Iterator<Item = PartitionId> {
        let entries = self.appended.iter().map(|(_, entry)| entry).chain(&self.unsent);
        entries.filter_map(move |entry| match entry.record {
            Record::Offset(id, _) if entry.within.is_some() && *entry.group == *group => Some(id),
            _ => None,
        })
    }
}

impl Group {
    pub(super) fn write(&mut self, record: Record, out: &mut Outbox) {
        self.unwritten += 1;
        out.journal.bytes += record.size(&self.name);
        out.journal.unsent.push_back(QueuedWrite {
            group: self.name.clone(),
            record,
            then: None,
            within: None,
        });
    }

    pub(super) fn write_and_answer(
        &mut self,
        records: impl IntoIterator<Item = Record>,
        ticket: Ticket,
        out: &mut Outbox,
    ) {
        let before = self.unwritten;
        records.into_iter().for_each(|record| self.write(record, out));
        if self.unwritten == before {
            out.effects.push(Effect::Done(ticket, Ok(())));
        } else {
            out.journal.then(Then::Answer(ticket));
        }
    }

    /// The partitions that have an offset, or may have one when the journal is written.
    pub(super) fn partitions_ever_written(&self, journal: &GroupWrites) -> BTreeSet<PartitionId> {
        let entries = journal.appended.iter().map(|(_, entry)| entry).chain(&journal.unsent);
        let ours = entries.filter(|entry| entry.group == self.name).take(self.unwritten);
        let coming = ours.filter_map(|entry| match entry.record {
            Record::Offset(id, _) => Some(id),
            Record::Group(_) | Record::Consumer(..) => None,
        });
        self.offsets.keys().copied().chain(coming).chain(journal.undecided.of(&self.name)).collect()
    }
}

impl Coordinator {
    /// Whether [`poll_write`](Self::poll_write) has a batch.
    pub fn has_write(&self, now: Now) -> bool {
        let journal = &self.out.journal;
        !journal.unsent.is_empty() && journal.retry_at().is_none_or(|at| at <= now.uptime)
    }

    /// The next batch for the log, of at most `max_bytes` unless it has only one record. Append it
    /// under the epoch that was loaded, and call [`on_append`](Self::on_append) before polling again.
    pub fn poll_write(
        &mut self,
        max_bytes: usize,
        now: Now,
    ) -> Option<(ValidBatch, Option<VerificationGuard>)> {
        if !self.has_write(now) {
            return None;
        }
        let mut batch = BatchBuilder::default();
        let within = self.out.journal.unsent[0].within;
        for entry in self.out.journal.unsent.iter().take_while(|entry| entry.within == within) {
            let (key, value) = entry.record.encode(&entry.group);
            let size = batch.size() + batch.size_of(now.unix_ms, Some(&key), value.as_deref(), &[]);
            if batch.count() > 0 && size > max_bytes.min(BATCH_BYTES) {
                break;
            }
            batch.push(now.unix_ms, Some(&key), value.as_deref(), &[]);
        }
        self.out.journal.offered = batch.count() as usize;
        let batch = ValidBatch::new(&batch.finish(Compression::None, None), usize::MAX)
            .expect("the builder makes valid batches");
        Some(match within {
            Some((Within { writer, guard }, _)) => (batch.within(writer), Some(guard)),
            None => (batch, None),
        })
    }

    /// Takes the end of the batch in the log, or the reason why none of it went in.
    pub fn on_append(&mut self, outcome: Result<Offset, Error>, now: Now) {
        let Outbox { journal, effects } = &mut self.out;
        let offered = std::mem::take(&mut journal.offered);
        match outcome {
            Ok(end) => {
                journal.refusal = None;
                journal.appended.extend(journal.unsent.drain(..offered).map(|entry| (end, entry)));
            }
            // The record's transaction may be over by the next try, so the record fails now. No other record depends
            // on it.
            Err(error) if let Some(within) = journal.unsent[0].within => {
                while let Some(entry) = journal.unsent.pop_front_if(|entry| entry.within == Some(within)) {
                    journal.bytes -= entry.record.size(&entry.group);
                    effects.extend(entry.then.map(|_| Effect::Done(within.1, Err(error.clone()))));
                    let group =
                        self.groups.get_mut(&entry.group).expect("a group outlives its unwritten records");
                    group.unwritten -= 1;
                    if group.is_vacant() {
                        self.groups.remove(&entry.group);
                    }
                }
                journal.refusal = None;
            }
            Err(error) => {
                let error = Error { code: ErrorCode::CoordinatorNotAvailable, ..error };
                for entry in &mut journal.unsent {
                    if let Some(Then::Answer(ticket)) =
                        entry.then.take_if(|then| matches!(then, Then::Answer(_)))
                    {
                        effects.push(Effect::Done(ticket, Err(error.clone())));
                    }
                }
                journal.refusal = Some((error, now.uptime + RETRY_PAUSE));
            }
        }
    }

    /// Takes the log's high watermark, as seen under the epoch that was loaded.
    pub fn on_committed(&mut self, high_watermark: Offset, now: Now) {
        while let Some((end, entry)) =
            self.out.journal.appended.pop_front_if(|(end, _)| *end <= high_watermark)
        {
            let QueuedWrite { group: name, record, then, within } = entry;
            self.out.journal.bytes -= record.size(&name);
            let group = self.groups.get_mut(&name).expect("a group outlives its unwritten records");
            group.unwritten -= 1;
            let is_membership = matches!(record, Record::Group(_));
            let undecided = &mut self.out.journal.undecided;
            match (record, within) {
                (Record::Offset(partition, Some(committed)), Some((Within { writer, .. }, _))) => {
                    group.unwritten += 1;
                    let pending =
                        Pending { producer: writer.id, at: Offset(end.0 - 1), partition, committed };
                    undecided.0.entry(name.clone()).or_default().push(pending);
                }
                (Record::Offset(id, committed), _) => {
                    group.unwritten -= undecided.overrule(&name, id);
                    group.set_offset(id, committed, &mut self.offset_bytes);
                }
                (Record::Consumer(id, _), _) => group.on_consumer_committed(&id, &mut self.out),
                _ => {}
            }
            match then {
                Some(Then::Answer(ticket)) => self.out.effects.push(Effect::Done(ticket, Ok(()))),
                Some(Then::Stabilize { generation }) => group.stabilize(generation, &mut self.out, now),
                Some(Then::Welcome { id, pose_as_leader }) => {
                    group.welcome(&id, pose_as_leader, &mut self.out, now)
                }
                None => {}
            }
            // Settling looks at every member, which a commit gives no reason for.
            if is_membership || group.is_vacant() {
                self.settle(&name, now);
            }
        }
    }
}
