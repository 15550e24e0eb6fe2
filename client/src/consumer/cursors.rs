//! Where the consumer is in each partition, and what it has fetched beyond that. No I/O.
//!
//! A cursor has two places: `next`, which fetching moves, and `position`, which moves only as the
//! application takes records. What lies between is in one queue for all partitions, in order of
//! arrival. Failures and resets go through that queue too, so they take effect after the records
//! that came before them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use raftline_proto::batch::{Batch, BatchError, Records};
use raftline_proto::{PartitionId, TopicId};

use crate::routes::ids_of;
use crate::{ConsumerRecord, Error, Header, Position, Result};

#[derive(Debug)]
pub(super) struct Cursor {
    pub topic: Arc<str>,
    pub position: Position,
    pub next: Position,
    /// Records from this offset on are not wanted.
    pub end: Option<u64>,
    pub paused: bool,
    /// It met an error that asking again would not cure.
    halted: bool,
    queued: usize,
}

#[derive(Debug, Default)]
pub(super) struct Cursors {
    cursors: BTreeMap<PartitionId, Cursor>,
    queue: VecDeque<(PartitionId, Item)>,
    buffered: usize,
}

#[derive(Debug)]
enum Item {
    /// Decompressed only when its turn comes.
    Batch(Batch, Option<Box<Records>>),
    Jump(u64),
    Failure(Error),
}

impl Cursor {
    /// Whether a broker should be asked about `next`.
    pub fn wants_more(&self) -> bool {
        !self.paused && !self.halted && !self.is_past_end(self.next)
    }

    fn is_past_end(&self, place: Position) -> bool {
        matches!((place, self.end), (Position::Offset(offset), Some(end)) if offset >= end)
    }

    pub fn describe(&self, id: PartitionId, error: &Error) -> Error {
        let at = if let Position::Offset(offset) = self.next {
            format!(" at offset {offset}")
        } else {
            String::new()
        };
        error.during(format_args!("cannot read partition {} of {:?}{at}", id.index, self.topic))
    }
}

impl Cursors {
    pub fn get(&self, id: PartitionId) -> Option<&Cursor> {
        self.cursors.get(&id)
    }

    pub fn get_mut(&mut self, id: PartitionId) -> Option<&mut Cursor> {
        self.cursors.get_mut(&id)
    }

    pub fn partitions_of(&self, topic: TopicId) -> impl Iterator<Item = PartitionId> {
        self.cursors.range(ids_of(topic)).map(|(id, _)| *id)
    }

    pub fn buffered(&self) -> usize {
        self.buffered
    }

    pub fn has_queued(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn are_all_at_end(&self) -> bool {
        self.cursors.values().all(|cursor| cursor.is_past_end(cursor.position))
    }

    pub fn insert(&mut self, id: PartitionId, topic: Arc<str>, position: Position) {
        self.rewind(id);
        let cursor =
            Cursor { topic, position, next: position, end: None, paused: false, halted: false, queued: 0 };
        self.cursors.insert(id, cursor);
    }

    pub fn remove(&mut self, id: PartitionId) {
        self.rewind(id);
        self.cursors.remove(&id);
    }

    /// Forgets what was fetched for a partition beyond its position, failures included.
    pub fn rewind(&mut self, id: PartitionId) -> Option<&mut Cursor> {
        let cursor = self.cursors.get_mut(&id)?;
        if cursor.queued > 0 {
            self.queue.retain(|(partition, item)| {
                self.buffered -= if *partition == id { item.size() } else { 0 };
                *partition != id
            });
        }
        (cursor.next, cursor.halted, cursor.queued) = (cursor.position, false, 0);
        Some(cursor)
    }

    pub fn on_batch(&mut self, id: PartitionId, batch: Batch) {
        let end = batch.header().end_offset().0;
        let Some(cursor) = self.cursors.get_mut(&id).filter(|cursor| cursor.wants_more()) else { return };
        if matches!(cursor.next, Position::Offset(next) if next < end) {
            cursor.next = Position::Offset(end);
            self.push(id, Item::Batch(batch, None));
        }
    }

    /// Takes in the offset that `next` stands for.
    pub fn on_offset(&mut self, id: PartitionId, offset: u64) {
        let Some(cursor) = self.cursors.get_mut(&id) else { return };
        cursor.next = Position::Offset(offset);
        match cursor.queued {
            0 => cursor.position = cursor.next,
            _ => self.push(id, Item::Jump(offset)),
        }
    }

    pub fn halt(&mut self, id: PartitionId, error: &Error) {
        let Some(cursor) = self.cursors.get_mut(&id).filter(|cursor| cursor.wants_more()) else { return };
        cursor.halted = true;
        let error = cursor.describe(id, error);
        self.push(id, Item::Failure(error));
    }

    /// Hands up to `max` records over, and returns their number. A failure is returned on its own.
    pub fn take(&mut self, max: usize, mut give: impl FnMut(ConsumerRecord)) -> Result<usize> {
        let mut taken = 0;
        while let Some((id, item)) = self.queue.front_mut().filter(|_| taken < max) {
            let id = *id;
            let cursor = self.cursors.get_mut(&id).expect("items go when their cursor does");
            match item {
                Item::Failure(_) if taken > 0 => break,
                Item::Failure(_) => {}
                Item::Jump(offset) => cursor.position = Position::Offset(*offset),
                Item::Batch(batch, records) => {
                    let give = |record| {
                        give(record);
                        taken += 1;
                        taken < max
                    };
                    match read(cursor, id.index, batch, records, give) {
                        Ok(Reading::Finished) => {}
                        Ok(Reading::Interrupted) => break,
                        Err(error) => {
                            self.rewind(id);
                            self.halt(id, &Error::from_wire(error));
                            continue;
                        }
                    }
                }
            }
            cursor.queued -= 1;
            let (_, item) = self.queue.pop_front().expect("it was just read");
            self.buffered -= item.size();
            if let Item::Failure(error) = item {
                return Err(error);
            }
        }
        Ok(taken)
    }

    fn push(&mut self, id: PartitionId, item: Item) {
        self.cursors.get_mut(&id).expect("the caller has found it").queued += 1;
        self.buffered += item.size();
        self.queue.push_back((id, item));
    }
}

impl Item {
    fn size(&self) -> usize {
        if let Self::Batch(batch, _) = self { batch.bytes().len() } else { 0 }
    }
}

enum Reading {
    Finished,
    Interrupted,
}

/// Gives the records of `batch` that the cursor wants, for as long as `give` returns true.
fn read(
    cursor: &mut Cursor,
    partition: u32,
    batch: &Batch,
    records: &mut Option<Box<Records>>,
    mut give: impl FnMut(ConsumerRecord) -> bool,
) -> Result<Reading, BatchError> {
    let from = if let Position::Offset(offset) = cursor.position { offset } else { 0 };
    let until = batch.header().end_offset().0.min(cursor.end.unwrap_or(u64::MAX));
    if !batch.header().control {
        let records = match records {
            Some(records) => records,
            None => records.insert(Box::new(batch.records()?)),
        };
        for record in records {
            let record = record?;
            let offset = record.offset.0;
            if offset >= until {
                break;
            } else if offset < from {
                continue;
            }
            cursor.position = Position::Offset(offset + 1);
            let headers =
                record.headers.into_iter().map(|header| Header { key: header.key, value: header.value });
            let wants_more = give(ConsumerRecord {
                topic: cursor.topic.clone(),
                partition,
                offset,
                timestamp: record.timestamp,
                key: record.key,
                value: record.value,
                headers: headers.collect(),
            });
            if !wants_more && offset + 1 < until {
                return Ok(Reading::Interrupted);
            }
        }
    }
    // Compaction may have removed the last records of the batch, or all of them.
    cursor.position = Position::Offset(until.max(from));
    Ok(Reading::Finished)
}
