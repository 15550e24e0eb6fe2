//! The second reading of a compacted partition, which settles the [`Doubts`] of the first.
//!
//! A record in doubt is a difference only if its side still has it, since compaction may have removed it after it was read.
//!
//! Compaction removes a key's values before its tombstone. So a side that lacks a tombstone and still has the key never
//! had that tombstone, as when the source was truncated and has since compacted away what it wrote instead.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use raftline_proto::Offset;

use super::orphans::{Doubts, Orphan, hash};
use super::{Side, records};
use crate::reading::Reading;

pub(super) struct Recheck {
    /// Below it, one side has deleted its records.
    floor: Offset,
    /// The first last.
    suspects: Vec<Finding>,
    tombstones: BTreeMap<u64, Orphan>,
    /// The first last.
    searches: Vec<Search>,
}

#[derive(Clone, Copy)]
pub(super) struct Finding {
    side: Side,
    pub offset: Offset,
    pub what: &'static str,
}

/// Of one side, for the keys of the tombstones that it lacks.
struct Search {
    side: Side,
    /// It ends at the last of those tombstones.
    unread: Range<Offset>,
    /// Where each such key has its last value, unless that is deleted.
    values: BTreeMap<u64, Option<Offset>>,
}

impl Finding {
    fn last_value((side, offset): (Side, Offset)) -> Finding {
        let what = match side {
            Side::Copy => "the copy has a key's last value here, and the source has deleted the key",
            Side::Source => "the source has a key's last value here, and the copy lacks it",
        };
        Finding { side, offset, what }
    }

    fn unended((side, offset): (Side, Offset)) -> Finding {
        Finding { side, offset, what: "only one side has the marker that ends this record's transaction" }
    }
}

impl Recheck {
    pub fn new(Doubts { values, unended, tombstones }: Doubts, floor: Offset) -> Recheck {
        let all =
            values.into_iter().map(Finding::last_value).chain(unended.into_iter().map(Finding::unended));
        let mut suspects = Vec::from_iter(all.filter(|one| one.offset >= floor));
        suspects.sort_by_key(|one| Reverse(one.offset));
        let search = |side| {
            let end = tombstones.values().filter(|one| one.side != side).map(|one| one.offset).max()?;
            (floor < end).then(|| Search { side, unread: floor..end, values: BTreeMap::new() })
        };
        let searches = [Side::Source, Side::Copy].into_iter().filter_map(search).collect();
        Recheck { floor, suspects, tombstones, searches }
    }

    /// What to read next, until nothing is in doubt.
    pub fn wanted(&self) -> Option<(Side, Offset)> {
        let suspect = self.suspects.last().map(|one| (one.side, one.offset));
        suspect.or_else(|| self.searches.last().map(|it| (it.side, it.unread.start.max(self.floor))))
    }

    /// Takes the reading that was [wanted](Recheck::wanted).
    pub fn take(&mut self, reading: &Reading) -> Option<Finding> {
        let Some(suspect) = self.suspects.pop() else { return self.search(reading) };
        let first = reading.batches.first().filter(|_| suspect.offset >= reading.start)?;
        records(first).any(|record| record.offset == suspect.offset).then_some(suspect)
    }

    fn search(&mut self, reading: &Reading) -> Option<Finding> {
        self.floor = self.floor.max(reading.start);
        let search = self.searches.last_mut()?;
        for record in reading.batches.iter().filter(|batch| !batch.header().control).flat_map(records) {
            if let Some((&key, tombstone)) =
                record.key.and_then(|key| self.tombstones.get_key_value(&hash(&key)))
                && tombstone.side != search.side
                && (self.floor..tombstone.offset).contains(&record.offset)
            {
                search.values.insert(key, record.value.map(|_| record.offset));
            }
        }
        search.unread.start = super::next_after(reading);
        let done = self.searches.pop_if(|it| it.unread.start >= it.unread.end.min(reading.end))?;
        done.values.into_values().flatten().min().map(|offset| Finding::last_value((done.side, offset)))
    }
}
