//! Which transactions of a partition are open, and which records belong to aborted ones.
//!
//! All of it follows from the batches, so every replica has the same. A transaction that has ended is
//! remembered until its marker is committed, so that a truncation can open it again. An aborted one is
//! remembered for as long as any of its records are left, or until the segments with those have it in a file.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use imbl::OrdMap;
use raftline_proto::batch::{Header, Marker, Writer};
use raftline_proto::{Offset, ProducerId};

use super::stored_producers::StoredTransaction;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub writer: Writer,
    /// The offset of its first record in this partition.
    pub first: Offset,
}

/// The aborted transactions of a log at one moment. Clones are cheap.
#[derive(Clone, Debug, Default)]
pub struct Aborted(Option<OrdMap<(ProducerId, Offset), Transaction>>);

impl Aborted {
    /// The aborted transaction that a batch has records of.
    pub fn of(&self, batch: &Header) -> Option<Transaction> {
        let has_records = batch.transactional && !batch.control && batch.record_count > 0;
        self.at(batch.producer.filter(|_| has_records)?.id, batch.base_offset)
    }

    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, OrdMap::len)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn at(&self, producer: ProducerId, offset: Offset) -> Option<Transaction> {
        let (_, next_to_end) = self.0.as_ref()?.get_next(&(producer, offset))?;
        (next_to_end.writer.id == producer && next_to_end.first <= offset).then_some(*next_to_end)
    }

    /// Each with the offset of its marker.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Offset, Transaction)> {
        self.0.iter().flatten().map(|((_, marker), transaction)| (*marker, *transaction))
    }

    /// `marker` may be any offset from that of the transaction's last record up to its marker's.
    pub fn insert(&mut self, marker: Offset, transaction: Transaction) {
        self.0.get_or_insert_default().insert((transaction.writer.id, marker), transaction);
    }

    fn remove(&mut self, goes: impl Fn(Offset) -> bool) -> Vec<(Offset, Transaction)> {
        let gone: Vec<_> = self.iter().filter(|(marker, _)| goes(*marker)).collect();
        for (marker, transaction) in &gone {
            self.0.iter_mut().for_each(|all| _ = all.remove(&(transaction.writer.id, *marker)));
        }
        gone
    }
}

/// What has become of the transactions of a log, as far as that is committed.
#[derive(Clone, Debug, Default)]
pub struct Outcomes {
    high_watermark: Offset,
    /// For each producer, where its first transaction starts that has no committed marker.
    undecided: BTreeMap<ProducerId, Offset>,
    aborted: Aborted,
}

impl Outcomes {
    /// How many transactions have committed records, and no committed marker.
    pub fn undecided_count(&self) -> usize {
        self.undecided.values().filter(|first| **first < self.high_watermark).count()
    }

    /// Whether the transactional record at `offset` is committed, once that is decided.
    pub fn commits(&self, producer: ProducerId, offset: Offset) -> Option<bool> {
        let undecided = self
            .undecided
            .get(&producer)
            .map_or(self.high_watermark, |first| self.high_watermark.min(*first));
        (offset < undecided).then(|| self.aborted.at(producer, offset).is_none())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Transactions {
    open: BTreeMap<ProducerId, Transaction>,
    /// The first offset of each of those.
    firsts: BTreeSet<Offset>,
    /// Each with the offset of its marker, and in that order.
    ended: VecDeque<(Offset, Transaction)>,
    aborted: Aborted,
}

impl Transactions {
    pub fn open(&self) -> &BTreeMap<ProducerId, Transaction> {
        &self.open
    }

    pub fn aborted(&self) -> &Aborted {
        &self.aborted
    }

    /// Compaction leaves batches without records, and may take their markers. So those open nothing.
    pub fn on_batch(&mut self, writer: Writer, header: &Header) {
        if header.record_count > 0 && !self.open.contains_key(&writer.id) {
            self.begin(Transaction { writer, first: header.base_offset });
        }
    }

    pub fn on_marker(&mut self, marker: Marker, offset: Offset) {
        let Some(transaction) = self.open.remove(&marker.writer.id) else { return };
        self.firsts.remove(&transaction.first);
        self.ended.push_back((offset, transaction));
        if !marker.commits {
            self.aborted.insert(offset, transaction);
        }
    }

    fn begin(&mut self, transaction: Transaction) {
        self.open.insert(transaction.writer.id, transaction);
        self.firsts.insert(transaction.first);
    }

    fn unsettled(&self, committed: Offset) -> impl Iterator<Item = &Transaction> {
        let settled = self.ended.partition_point(|(marker, _)| *marker < committed);
        self.ended.range(settled..).map(|(_, transaction)| transaction)
    }

    /// Below it, every transaction has a committed marker.
    pub fn stable(&self, committed: Offset) -> Offset {
        let firsts = self.unsettled(committed).map(|transaction| transaction.first);
        firsts.chain(self.firsts.first().copied()).fold(committed, Offset::min)
    }

    /// Those that began before `start`, and have no committed marker.
    pub fn open_before(&self, start: Offset, committed: Offset) -> Transactions {
        let mut earlier = Transactions::default();
        let undecided = self.unsettled(committed).chain(self.open.values());
        undecided.filter(|one| one.first < start).for_each(|one| earlier.begin(*one));
        earlier
    }

    pub fn outcomes(&self, committed: Offset) -> Outcomes {
        let mut undecided = BTreeMap::new();
        for transaction in self.unsettled(committed).chain(self.open.values()) {
            undecided.entry(transaction.writer.id).or_insert(transaction.first);
        }
        Outcomes { high_watermark: committed, undecided, aborted: self.aborted.clone() }
    }

    pub fn trim(&mut self, committed: Offset) {
        while self.ended.pop_front_if(|(marker, _)| *marker < committed).is_some() {}
    }

    pub fn truncate(&mut self, end: Offset) {
        self.open.retain(|_, transaction| transaction.first < end);
        self.firsts.split_off(&end);
        let cut = self.ended.split_off(self.ended.partition_point(|(marker, _)| *marker < end));
        for (_, transaction) in self.aborted.remove(|marker| marker >= end).into_iter().chain(cut) {
            if transaction.first < end {
                self.begin(transaction);
            }
        }
    }

    /// For when no aborted record is left below `offset`.
    pub fn forget_aborted_before(&mut self, offset: Offset) {
        self.aborted.remove(|marker| marker < offset);
    }

    pub fn store(&self) -> Vec<StoredTransaction> {
        let stored = |marker: Option<Offset>, Transaction { writer, first }, aborted| StoredTransaction {
            producer: writer.id.0,
            epoch: writer.epoch.into(),
            first: first.0,
            marker: marker.map(|offset| offset.0),
            aborted,
        };
        let open = self.open.values().map(|one| stored(None, *one, false));
        let ended = self.ended.iter().map(|(marker, one)| stored(Some(*marker), *one, false));
        open.chain(ended)
            .chain(self.aborted.iter().map(|(marker, one)| stored(Some(marker), one, true)))
            .collect()
    }

    pub fn load(stored: Vec<StoredTransaction>) -> Transactions {
        let mut all = Transactions::default();
        for StoredTransaction { producer, epoch, first, marker, aborted } in stored {
            let writer = Writer { id: ProducerId(producer), epoch: epoch as i16 };
            let transaction = Transaction { writer, first: Offset(first) };
            match marker.map(Offset) {
                None => all.begin(transaction),
                Some(marker) if aborted => all.aborted.insert(marker, transaction),
                Some(marker) => all.ended.push_back((marker, transaction)),
            }
        }
        all
    }
}
