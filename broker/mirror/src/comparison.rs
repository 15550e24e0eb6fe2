//! Compares one partition with its source, offset by offset.
//!
//! Both logs are read once, side by side. Where neither has been compacted, every batch must be on both sides with the
//! same checksum. Otherwise each side compacts in its own time, so two things are checked: the records that both hold
//! are equal, and a record that only one holds does not give its key another last value. Such an *orphan* must be
//! aborted, or be followed by a later record of its key on either side, or be a tombstone whose key the other side lacks.
//! Only that last case takes a second reading, of the other side up to the tombstone.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hasher};

use raftline_proto::batch::{Batch, Marker, Record};
use raftline_proto::internal::ComparedCopy;
use raftline_proto::v1::MirrorDifference;
use raftline_proto::{Error, ErrorCode, Offset, ProducerId};

use crate::reading::Reading;

/// Each takes about 40 bytes.
const MAX_KEYS: usize = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Copy,
    Source,
}

#[derive(Debug)]
pub enum Need {
    /// Read this side from this offset, or from its start if that is later, and [feed](Comparison::feed) the result.
    Read(Side, Offset),
    Done(ComparedCopy),
}

pub struct Comparison {
    partition: u32,
    /// The copy's end as the comparison began. What follows only counts as later records of keys.
    until: Offset,
    allows_compaction: bool,
    /// The copy follows its source's start, so it may not start later.
    starts_alike: bool,
    logs: [Log; 2],
    /// By a hash of the key.
    orphans: BTreeMap<u64, Orphan>,
    /// The records of open transactions, which count once their marker commits them.
    undecided: BTreeMap<ProducerId, Vec<Sighting>>,
    undecided_count: usize,
    /// The last offset of each key that has counted while some of those waited, which may be older.
    overtaking: BTreeMap<u64, Offset>,
    /// The orphans with values that are left at the end, the first last. Compaction may have removed one since it was read.
    to_confirm: Option<Vec<Orphan>>,
    result: ComparedCopy,
}

#[derive(Default)]
struct Log {
    /// `None` until it has been read.
    bounds: Option<(Offset, Offset)>,
    next: Offset,
    batches: VecDeque<Batch>,
    /// Where its second reading ends: at the last tombstone that only the other side holds.
    reread_until: Offset,
    /// For each key of those tombstones that it has shown, where the last value is.
    undeleted: BTreeMap<u64, Option<Offset>>,
}

#[derive(Clone, Copy)]
struct Orphan {
    offset: Offset,
    side: Side,
    is_tombstone: bool,
}

#[derive(Clone, Copy)]
struct Sighting {
    key: u64,
    offset: Offset,
    is_tombstone: bool,
    /// The side that alone holds it.
    only: Option<Side>,
}

impl Side {
    fn other(self) -> Side {
        if self == Side::Copy { Side::Source } else { Side::Copy }
    }
}

impl Sighting {
    fn orphan(self) -> Option<Orphan> {
        self.only.map(|side| Orphan { offset: self.offset, side, is_tombstone: self.is_tombstone })
    }

    /// As an orphan of `side`, if that holds it.
    fn on(self, side: Side) -> Option<Sighting> {
        self.only.is_none_or(|only| only == side).then_some(Sighting { only: Some(side), ..self })
    }
}

impl Comparison {
    pub fn new(partition: u32, until: Offset, allows_compaction: bool, starts_alike: bool) -> Comparison {
        Comparison {
            partition,
            until,
            allows_compaction,
            starts_alike,
            logs: Default::default(),
            orphans: BTreeMap::new(),
            undecided: BTreeMap::new(),
            undecided_count: 0,
            overtaking: BTreeMap::new(),
            to_confirm: None,
            result: ComparedCopy::default(),
        }
    }

    /// Compares what has been read, which takes a while. It fails if there are too many keys to keep track of.
    pub fn advance(&mut self) -> Result<Need, Error> {
        while self.result.difference.is_none() && self.to_confirm.is_none() {
            if let Some(side) =
                [Side::Copy, Side::Source].into_iter().find(|side| self.logs[*side as usize].is_due())
            {
                return Ok(Need::Read(side, self.logs[side as usize].next.max(self.floor())));
            }
            let next =
                self.logs.iter().filter_map(|log| Some(log.batches.front()?.header().base_offset)).min();
            match next.filter(|base| *base < self.until || self.has_orphans()) {
                Some(base) => self.compare_at(base)?,
                None => self.conclude(),
            }
        }
        for side in [Side::Copy, Side::Source] {
            if self.result.difference.is_some() {
                break;
            } else if let Some(orphan) = self.to_confirm.as_ref().and_then(|orphans| orphans.last()) {
                return Ok(Need::Read(orphan.side, orphan.offset));
            } else if let Some(need) = self.reread(side) {
                return Ok(need);
            }
        }
        Ok(Need::Done(self.result.clone()))
    }

    pub fn feed(&mut self, side: Side, reading: Reading) {
        if let Some(Orphan { offset, .. }) = self.to_confirm.as_mut().and_then(Vec::pop) {
            let first = reading.batches.first().filter(|_| offset >= reading.start);
            if first.is_some_and(|batch| records(batch).any(|record| record.offset == offset)) {
                self.differ_in_value(side, offset);
            }
            return;
        }
        let (is_first, copy_start) = (self.logs[side as usize].bounds.is_none(), self.floor());
        if side == Side::Source && is_first {
            self.result.uncopied = reading.end - self.until.max(reading.start);
            if reading.end < self.until {
                self.differ(reading.end, "the source ends here, and the copy goes on");
            } else if self.starts_alike && reading.start < copy_start {
                self.differ(reading.start, "the source starts here, and the copy later");
            }
        }
        let log = &mut self.logs[side as usize];
        log.bounds = Some((reading.start, reading.end));
        log.next = reading.batches.last().map_or(reading.end, |last| last.header().end_offset());
        log.batches.extend(reading.batches.into_iter().filter(|batch| batch.header().record_count > 0));
        // The source may have removed a tombstone after the copy got it, so the copy has the last word.
        if side == Side::Source && log.next >= reading.end && self.allows_compaction {
            let copy = &mut self.logs[Side::Copy as usize];
            copy.bounds = copy.bounds.map(|(start, _)| (start, Offset(u64::MAX)));
        }
    }

    /// Below it, one side has deleted its records.
    fn floor(&self) -> Offset {
        self.logs.iter().filter_map(|log| Some(log.bounds?.0)).max().unwrap_or_default()
    }

    /// Or whether there may be one in an open transaction.
    fn has_orphans(&self) -> bool {
        !self.orphans.is_empty() || self.undecided_count > 0
    }

    fn compare_at(&mut self, base: Offset) -> Result<(), Error> {
        let [copy, source] =
            self.logs.each_mut().map(|log| log.batches.pop_front_if(|it| it.header().base_offset == base));
        let Some(batch) = copy.as_ref().or(source.as_ref()) else { return Ok(()) };
        let (header, counts) =
            (*batch.header(), base < self.until && batch.header().end_offset() > self.floor());
        let overlaps = self
            .logs
            .iter()
            .any(|log| log.batches.front().is_some_and(|it| it.header().base_offset < header.end_offset()));
        let is_same = copy.as_ref().zip(source.as_ref()).is_some_and(|(a, b)| a.checksum() == b.checksum());
        match (&copy, &source) {
            _ if !counts => {}
            _ if is_same => {
                self.result.batches += 1;
                self.result.records += if header.control { 0 } else { header.record_count.into() };
            }
            (Some(a), Some(b)) if self.allows_compaction && may_be_alike(a, b) => self.result.batches += 1,
            (Some(_), Some(_)) => self.differ(base, "the batches have different checksums"),
            _ if overlaps => self.differ(base, "the batches have different offsets"),
            _ if self.allows_compaction => {}
            (Some(_), None) => self.differ(base, "the copy has a batch that the source lacks"),
            (None, _) => self.differ(base, "the source has a batch that the copy lacks"),
        }
        if let Some(marker) = batch.marker() {
            let lone = match (&copy, &source) {
                (Some(_), None) if counts => Some(Side::Copy),
                (None, Some(_)) if counts => Some(Side::Source),
                _ => None,
            };
            self.decide(marker, lone);
        } else if self.allows_compaction && (self.has_orphans() || !is_same || header.transactional) {
            let producer = header.producer.filter(|_| header.transactional).map(|stamp| stamp.id);
            let source = source.as_ref().filter(|_| !is_same);
            self.compare_records([copy.as_ref(), source], counts && !is_same, producer);
        }
        if self.orphans.len() + self.undecided_count + self.overtaking.len() > MAX_KEYS {
            let message = format!(
                "the two sides are compacted too differently: over {MAX_KEYS} keys are in doubt at once"
            );
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        Ok(())
    }

    /// A marker that only the side `lone` holds decides nothing on the other. Compaction removes a marker after its records,
    /// so the other side has ended the transaction elsewhere if it still has those, as a source that was truncated does.
    fn decide(&mut self, marker: Marker, lone: Option<Side>) {
        let sightings = self.undecided.remove(&marker.writer.id).unwrap_or_default();
        let mut left = Vec::new();
        for &one in &sightings {
            let (decided, waiting) = match lone {
                Some(side) => (one.on(side), one.on(side.other())),
                None => (Some(one), None),
            };
            decided.filter(|_| marker.commits).into_iter().for_each(|one| self.count(one));
            left.extend(waiting);
        }
        self.undecided_count -= sightings.len() - left.len();
        if !left.is_empty() {
            self.undecided.insert(marker.writer.id, left);
        } else if self.undecided_count == 0 {
            self.overtaking.clear();
        }
    }

    fn compare_records(&mut self, batches: [Option<&Batch>; 2], counts: bool, producer: Option<ProducerId>) {
        let mut both = BTreeMap::<Offset, [Option<Record>; 2]>::new();
        for (side, batch) in batches.into_iter().enumerate() {
            for record in batch.into_iter().flat_map(records) {
                let offset = record.offset;
                both.entry(offset).or_default()[side] = Some(record);
            }
        }
        for (offset, pair) in both {
            let (record, only) = match pair {
                [Some(a), Some(b)] if counts && a != b => return self.differ(offset, "the records differ"),
                [Some(record), Some(_)] => (record, None),
                [Some(record), None] => (record, Some(Side::Copy)),
                [None, Some(record)] => (record, Some(Side::Source)),
                [None, None] => continue,
            };
            self.result.records += u64::from(counts && only.is_none());
            self.result.compacted_records += u64::from(counts && only.is_some());
            let Some(key) = &record.key else { continue };
            let is_tombstone = record.value.is_none();
            let sighting = Sighting { key: hash(key), offset, is_tombstone, only: only.filter(|_| counts) };
            match producer {
                Some(producer) => {
                    self.undecided.entry(producer).or_default().push(sighting);
                    self.undecided_count += 1;
                }
                None => self.count(sighting),
            }
        }
    }

    fn count(&mut self, sighting @ Sighting { key, offset, .. }: Sighting) {
        // A key's last value goes by offsets, and not by the order in which transactions commit.
        if self.undecided_count > 0 {
            let last = self.overtaking.entry(key).or_insert(offset);
            if *last > offset {
                return;
            }
            *last = offset;
        }
        _ = match sighting.orphan() {
            Some(orphan) => self.orphans.insert(key, orphan),
            None => self.orphans.remove(&key),
        };
    }

    /// Compaction leaves an open transaction alone, so an orphan in one shows that its marker is gone.
    fn conclude(&mut self) {
        let undecided = self.undecided.values().flatten().filter_map(|one| one.orphan());
        let (all, floor) = (self.orphans.values().copied().chain(undecided), self.floor());
        let mut left = Vec::from_iter(all.filter(|one| !one.is_tombstone && one.offset >= floor));
        left.sort_by_key(|one| std::cmp::Reverse(one.offset));
        self.to_confirm = Some(left);
        self.orphans.retain(|_, one| one.is_tombstone);
        for (side, log) in [Side::Copy, Side::Source].into_iter().zip(&mut self.logs) {
            let lacked = self.orphans.values().filter(|one| one.side != side).map(|one| one.offset);
            *log = Log {
                next: floor,
                reread_until: lacked.max().unwrap_or(floor),
                bounds: log.bounds,
                ..Log::default()
            };
        }
    }

    /// Compaction removes a key's values before its tombstone. So a side that lacks the tombstone and still has the key
    /// never had that tombstone, as when the source was truncated and has since compacted away what it wrote instead.
    fn reread(&mut self, side: Side) -> Option<Need> {
        let (floor, log) = (self.floor(), &mut self.logs[side as usize]);
        for record in
            log.batches.drain(..).filter(|batch| !batch.header().control).flat_map(|it| records(&it))
        {
            let Some((&key, tombstone)) = record.key.and_then(|key| self.orphans.get_key_value(&hash(&key)))
            else {
                continue;
            };
            if tombstone.side != side && (floor..tombstone.offset).contains(&record.offset) {
                log.undeleted.insert(key, record.value.map(|_| record.offset));
            }
        }
        if log.is_due() && log.next < log.reread_until {
            return Some(Need::Read(side, log.next.max(floor)));
        }
        let first = log.undeleted.values().flatten().copied().min()?;
        self.differ_in_value(side, first);
        None
    }

    fn differ_in_value(&mut self, holder: Side, offset: Offset) {
        self.result.is_outdated = true;
        self.differ(
            offset,
            match holder {
                Side::Copy => "the copy has a key's last value here, and the source has deleted the key",
                Side::Source => "the source has a key's last value here, and the copy lacks it",
            },
        );
    }

    fn differ(&mut self, offset: Offset, what: &str) {
        let difference = MirrorDifference { partition: self.partition, offset: offset.0, what: what.into() };
        self.result.difference.get_or_insert(difference);
    }
}

impl Log {
    fn is_due(&self) -> bool {
        self.batches.is_empty() && self.bounds.is_none_or(|(_, end)| self.next < end)
    }
}

fn hash(key: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(key);
    hasher.finish()
}

fn may_be_alike(a: &Batch, b: &Batch) -> bool {
    let [a, b] =
        [a, b].map(|it| (it.header().span(), it.header().producer, it.header().transactional, it.marker()));
    a == b
}

/// Both sides' batches were checked record by record as they were read from the source.
fn records(batch: &Batch) -> impl Iterator<Item = Record> + use<> {
    batch.records().into_iter().flatten().map_while(Result::ok)
}
