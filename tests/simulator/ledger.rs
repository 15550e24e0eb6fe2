//! Everything that any client was ever told, and the checks that it never contradicts itself.

use std::collections::BTreeMap;

use raftline_proto::batch::{Batch, BatchBuilder, ProducerStamp, Record, RecordHeader};
use raftline_proto::{LeaderEpoch, Offset, PartitionId, ProducerId};

use crate::broker::Incarnation;

/// A record, as far as the checks care. No two have the same serial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Content {
    pub serial: u64,
    pub key: u8,
    pub is_tombstone: bool,
}

impl Content {
    pub fn push(self, builder: &mut BatchBuilder, unix_ms: i64, padding: usize) {
        let serial = RecordHeader { key: self.serial.to_be_bytes().to_vec().into(), value: None };
        builder.push(
            unix_ms,
            Some(&[self.key]),
            (!self.is_tombstone).then_some(&vec![0; padding]),
            &[serial],
        );
    }

    fn of(record: &Record) -> Content {
        let serial = u64::from_be_bytes(record.headers[0].key[..].try_into().unwrap());
        Content { serial, key: record.key.as_ref().unwrap()[0], is_tombstone: record.value.is_none() }
    }
}

pub fn contents(batches: &[Batch]) -> impl Iterator<Item = (Offset, Content)> {
    batches
        .iter()
        .filter(|batch| !batch.header().control)
        .flat_map(|batch| batch.records().unwrap())
        .map(Result::unwrap)
        .map(|record| (record.offset, Content::of(&record)))
}

#[derive(Default)]
pub struct Ledger(BTreeMap<PartitionId, Account>);

#[derive(Default)]
pub struct Account {
    /// What is known to be committed.
    pub records: BTreeMap<Offset, Content>,
    /// Records below this may have been deleted on request.
    pub deleted_until: Offset,
    end: Offset,
    offsets: BTreeMap<u64, Offset>,
    sequences: BTreeMap<(ProducerId, i32), Offset>,
    leaders: BTreeMap<LeaderEpoch, Incarnation>,
}

impl Account {
    fn learn(&mut self, id: PartitionId, offset: Offset, content: Content) {
        let known = *self.records.entry(offset).or_insert(content);
        assert_eq!(known, content, "offset {offset} of {id} has changed its record");
        let first = *self.offsets.entry(content.serial).or_insert(offset);
        assert_eq!(first, offset, "a record of {id} is stored twice");
        self.end = self.end.max(offset.next());
    }
}

impl Ledger {
    pub fn account(&mut self, id: PartitionId) -> &mut Account {
        self.0.entry(id).or_default()
    }

    pub fn committed_end(&self, id: PartitionId) -> Offset {
        self.0.get(&id).map_or(Offset(0), |account| account.end)
    }

    pub fn keys_from(&self, id: PartitionId, from: Offset) -> impl Iterator<Item = u8> {
        self.0
            .get(&id)
            .into_iter()
            .flat_map(move |account| account.records.range(from..))
            .map(|(_, it)| it.key)
    }

    pub fn deleted_until(&self, id: PartitionId) -> Offset {
        self.0.get(&id).map_or(Offset(0), |account| account.deleted_until)
    }

    pub fn on_acknowledged(
        &mut self,
        id: PartitionId,
        stamp: ProducerStamp,
        base: Offset,
        records: &[Content],
    ) {
        self.on_stored(id, base, records);
        let account = self.account(id);
        account.sequences.insert((stamp.id, stamp.base_sequence), base);
        let offsets = account.sequences.range((stamp.id, 0)..=(stamp.id, i32::MAX)).map(|(_, offset)| offset);
        assert!(offsets.is_sorted(), "the batches of a producer to {id} are out of order");
    }

    pub fn on_stored(&mut self, id: PartitionId, base: Offset, records: &[Content]) {
        let account = self.account(id);
        (0..).zip(records).for_each(|(index, &content)| account.learn(id, base + index, content));
    }

    pub fn on_led(&mut self, id: PartitionId, epoch: LeaderEpoch, incarnation: Incarnation) {
        let first = *self.account(id).leaders.entry(epoch).or_insert(incarnation);
        assert_eq!(first, incarnation, "{id} has two leaders in epoch {epoch}");
    }

    pub fn on_read(&mut self, id: PartitionId, from: Offset, batches: &[Batch], compacts: bool) {
        let (account, mut next) = (self.account(id), from);
        let markers: Vec<_> =
            batches.iter().map(Batch::header).filter(|it| it.control).map(|it| it.base_offset).collect();
        for (offset, content) in contents(batches).filter(|(offset, _)| *offset >= from) {
            while markers.contains(&next) {
                next = next.next();
            }
            assert!(
                offset == next || (compacts && offset > next),
                "a read of {id} went from {next} to {offset}"
            );
            account.learn(id, offset, content);
            next = offset.next();
        }
    }

    /// A deposed leader may report an old end. The current one may not.
    pub fn on_end_reported(&mut self, id: PartitionId, end: Offset, is_current: bool) {
        let account = self.account(id);
        assert!(!is_current || end >= account.end, "the end of {id} went back from {} to {end}", account.end);
        account.end = account.end.max(end);
    }
}
