//! Follows the records of a compacted partition that only one side holds, until something accounts for them.
//!
//! Such an *orphan* must not give its key another last value. So it must be aborted, or be followed by a later record of
//! its key on either side, or be a tombstone whose key the other side lacks.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};

use raftline_proto::batch::{Marker, Record};
use raftline_proto::{Offset, ProducerId};

use super::Side;

#[derive(Default)]
pub(super) struct Orphans {
    /// By a hash of the key.
    committed: BTreeMap<u64, Orphan>,
    open: BTreeMap<ProducerId, Transaction>,
    /// How many records the open transactions have, and how many of those are orphans.
    undecided: usize,
    undecided_orphans: usize,
    /// The last offset of each key that has counted while some of those waited, which may be older.
    overtaking: BTreeMap<u64, Offset>,
    unended: Vec<(Side, Offset)>,
}

/// What the first reading has not accounted for.
pub(super) struct Doubts {
    /// Orphans with values.
    pub values: Vec<(Side, Offset)>,
    /// For each marker that a side lacks, a record of that transaction which it holds.
    pub unended: Vec<(Side, Offset)>,
    /// By a hash of the key.
    pub tombstones: BTreeMap<u64, Orphan>,
}

#[derive(Clone, Copy)]
pub(super) struct Orphan {
    pub side: Side,
    pub offset: Offset,
    is_tombstone: bool,
}

#[derive(Default)]
struct Transaction {
    /// For each side, a record of the last batch that it holds.
    held: [Option<Offset>; 2],
    /// They count once the marker commits them.
    records: Vec<Sighting>,
}

#[derive(Clone, Copy)]
struct Sighting {
    key: u64,
    offset: Offset,
    orphan: Option<Orphan>,
}

impl Orphans {
    /// While there are none, the keys of records that both sides hold need not be [seen](Orphans::see).
    pub fn exist(&self) -> bool {
        !self.committed.is_empty() || self.undecided_orphans > 0
    }

    /// How many records and transactions it keeps track of.
    pub fn tracked(&self) -> usize {
        self.committed.len() + self.open.len() + self.undecided + self.overtaking.len() + self.unended.len()
    }

    pub fn hold(&mut self, side: Side, transaction: ProducerId, record: Offset) {
        self.open.entry(transaction).or_default().held[side as usize] = Some(record);
    }

    /// `only` is the side that alone holds the record.
    pub fn see(&mut self, record: &Record, only: Option<Side>, transaction: Option<ProducerId>) {
        let Some(key) = &record.key else { return };
        let orphan =
            only.map(|side| Orphan { side, offset: record.offset, is_tombstone: record.value.is_none() });
        let sighting = Sighting { key: hash(key), offset: record.offset, orphan };
        let Some(producer) = transaction else { return self.count(sighting) };
        self.open.entry(producer).or_default().records.push(sighting);
        self.undecided += 1;
        self.undecided_orphans += usize::from(orphan.is_some());
    }

    /// Compaction removes a marker only after its records. So if the side that lacks this one still has some, it has ended
    /// the transaction elsewhere, as a source that was truncated does.
    pub fn decide(&mut self, marker: Marker, lacked_by: Option<Side>) {
        let Some(Transaction { held, records }) = self.open.remove(&marker.writer.id) else { return };
        self.unended.extend(lacked_by.and_then(|side| Some((side, held[side as usize]?))));
        if marker.commits {
            records.iter().for_each(|&one| self.count(one));
        }
        self.undecided -= records.len();
        self.undecided_orphans -= records.iter().filter(|one| one.orphan.is_some()).count();
        if self.undecided == 0 {
            self.overtaking.clear();
        }
    }

    /// Compaction leaves an open transaction alone, so an orphan in one shows that its marker is gone.
    pub fn into_doubts(self) -> Doubts {
        let undecided = self.open.values().flat_map(|it| &it.records).filter_map(|one| one.orphan);
        let values = self.committed.values().copied().chain(undecided).filter(|one| !one.is_tombstone);
        Doubts {
            values: values.map(|one| (one.side, one.offset)).collect(),
            unended: self.unended,
            tombstones: self.committed.into_iter().filter(|(_, one)| one.is_tombstone).collect(),
        }
    }

    fn count(&mut self, Sighting { key, offset, orphan }: Sighting) {
        // A key's last value goes by offsets, and not by the order in which transactions commit.
        if self.undecided > 0 {
            let last = self.overtaking.entry(key).or_insert(offset);
            if *last > offset {
                return;
            }
            *last = offset;
        }
        _ = match orphan {
            Some(orphan) => self.committed.insert(key, orphan),
            None => self.committed.remove(&key),
        };
    }
}

pub(super) fn hash(key: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(key);
    hasher.finish()
}
