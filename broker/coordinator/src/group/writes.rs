//! The groups' records on their way to the log, and what happens when each is committed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use raftline_proto::{Error, Now, Offset, PartitionId};

use super::record::Record;
use super::state::Group;
use super::transactions::{Pending, Undecided, Within};
use super::{Coordinator, Effect, Outbox, Ticket};
use crate::runtime::{QueuedRecord, Write, WriteQueue};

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

impl QueuedRecord for QueuedWrite {
    const OWNER: &str = "group";

    fn size(&self) -> usize {
        self.record.size(&self.group)
    }

    fn encode(&self) -> (Vec<u8>, Option<Vec<u8>>) {
        self.record.encode(&self.group)
    }

    fn may_share_batch_with(&self, first: &Self) -> bool {
        self.within == first.within
    }
}

#[derive(Default)]
pub(super) struct GroupWrites {
    queue: WriteQueue<QueuedWrite>,
    pub undecided: Undecided,
}

impl GroupWrites {
    pub fn bytes(&self) -> usize {
        self.queue.bytes()
    }

    pub fn retry_at(&self) -> Option<Duration> {
        self.queue.retry_at()
    }

    /// Whether a request may add records.
    pub fn check_open(&self) -> Result<(), Error> {
        self.queue.check_open(false)
    }

    pub fn has_batch(&self, now: Now) -> bool {
        self.queue.has_batch(now)
    }

    pub fn offer(&mut self, max_bytes: usize, now: Now) -> Option<Write> {
        let (batch, first) = self.queue.offer(max_bytes, now)?;
        Some(match first.within {
            Some((Within { writer, guard }, _)) => (batch.within(writer), Some(guard)),
            None => (batch, None),
        })
    }

    /// Makes `then` wait for the record that was just written.
    pub fn then(&mut self, then: Then) {
        self.queue.unsent_mut().next_back().expect("a record was just written").then = Some(then);
    }

    /// Makes the `count` records that were just written a part of a transaction.
    pub fn enclose(&mut self, count: usize, within: Within, ticket: Ticket) {
        self.queue.unsent_mut().rev().take(count).for_each(|entry| entry.within = Some((within, ticket)));
    }

    /// The partitions in which the group itself has committed an offset that is not visible yet.
    pub fn coming_commits(&self, group: &str) -> impl Iterator<Item = PartitionId> {
        self.queue.uncommitted().filter_map(move |entry| match &entry.record {
            Record::Offset(id, Some(offset)) if !offset.is_copy && *entry.group == *group => Some(*id),
            _ => None,
        })
    }

    pub fn coming_within_transactions(&self, group: &str) -> impl Iterator<Item = PartitionId> {
        let entries = self.queue.uncommitted();
        entries.filter_map(move |entry| match entry.record {
            Record::Offset(id, _) if entry.within.is_some() && *entry.group == *group => Some(id),
            _ => None,
        })
    }
}

impl Group {
    pub(super) fn write(&mut self, record: Record, out: &mut Outbox) {
        self.unwritten += 1;
        out.writes.queue.push(QueuedWrite { group: self.name.clone(), record, then: None, within: None });
    }

    pub(super) fn write_and_answer(
        &mut self,
        records: impl IntoIterator<Item = Record>,
        ticket: Ticket,
        out: &mut Outbox,
    ) {
        let before = self.unwritten;
        records.into_iter().for_each(|record| self.write(record, out));
        self.answer_after(before, ticket, out);
    }

    /// Answers once all that it has written is committed, since it had `before` unwritten records.
    pub(super) fn answer_after(&self, before: usize, ticket: Ticket, out: &mut Outbox) {
        if self.unwritten == before {
            out.effects.push(Effect::Done(ticket, Ok(())));
        } else {
            out.writes.then(Then::Answer(ticket));
        }
    }

    /// The partitions that have an offset, or may have one when the queued records are written.
    pub(super) fn partitions_ever_written(&self, writes: &GroupWrites) -> BTreeSet<PartitionId> {
        let entries = writes.queue.uncommitted();
        let ours = entries.filter(|entry| entry.group == self.name).take(self.unwritten);
        let coming = ours.filter_map(|entry| match entry.record {
            Record::Offset(id, _) => Some(id),
            _ => None,
        });
        self.offsets.keys().copied().chain(coming).chain(writes.undecided.of(&self.name)).collect()
    }
}

impl Coordinator {
    pub(super) fn on_batch_appended(&mut self, outcome: Result<Offset, Error>, now: Now) {
        let Outbox { writes: GroupWrites { queue, .. }, effects } = &mut self.out;
        let within = queue.unsent_mut().next().and_then(|first| first.within);
        if let (Err(error), Some((_, ticket))) = (&outcome, within) {
            // The record's transaction may be over by the next try, so the record fails now. No other record depends
            // on it.
            while let Some(entry) = queue.withdraw(|entry| entry.within == within) {
                effects.extend(entry.then.map(|_| Effect::Done(ticket, Err(error.clone()))));
                let group =
                    self.groups.get_mut(&entry.group).expect("a group outlives its unwritten records");
                group.unwritten -= 1;
                if group.is_vacant() {
                    self.groups.remove(&entry.group);
                }
            }
        } else if let Err(error) = queue.on_append(outcome, now) {
            for entry in queue.unsent_mut() {
                if let Some(Then::Answer(ticket)) = entry.then.take_if(|then| matches!(then, Then::Answer(_)))
                {
                    effects.push(Effect::Done(ticket, Err(error.clone())));
                }
            }
        }
    }

    /// Takes the log's high watermark, as seen under the epoch that was loaded.
    pub(super) fn on_committed(&mut self, high_watermark: Offset, now: Now) {
        while let Some((end, entry)) = self.out.writes.queue.pop_committed(high_watermark) {
            let QueuedWrite { group: name, record, then, within } = entry;
            let group = self.groups.get_mut(&name).expect("a group outlives its unwritten records");
            group.unwritten -= 1;
            let is_membership = matches!(record, Record::Group(_));
            let undecided = &mut self.out.writes.undecided;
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
