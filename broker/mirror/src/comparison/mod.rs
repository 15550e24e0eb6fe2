//! Compares one partition with its source, offset by offset.
//!
//! Both logs are read once, side by side. Where neither has been compacted, every batch must be on both sides with the
//! same checksum. Otherwise each side compacts in its own time, so two things are checked: the records that both hold
//! are equal, and those that only one holds, the [`orphans`], give no key another last value. What that leaves in doubt
//! takes a [second reading](recheck).

mod orphans;
mod recheck;

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use raftline_proto::batch::{Batch, Record};
use raftline_proto::internal::ComparedCopy;
use raftline_proto::v1::MirrorDifference;
use raftline_proto::{Error, ErrorCode, Offset, ProducerId};

use self::orphans::Orphans;
use self::recheck::Recheck;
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
    orphans: Orphans,
    /// Once the first reading has ended.
    recheck: Option<Recheck>,
    /// What has been read for that.
    reread: Option<Reading>,
    result: ComparedCopy,
}

#[derive(Default)]
struct Log {
    /// `None` until it has been read.
    bounds: Option<(Offset, Offset)>,
    next: Offset,
    batches: VecDeque<Batch>,
}

impl Comparison {
    pub fn new(partition: u32, until: Offset, allows_compaction: bool, starts_alike: bool) -> Comparison {
        Comparison {
            partition,
            until,
            allows_compaction,
            starts_alike,
            logs: Default::default(),
            orphans: Orphans::default(),
            recheck: None,
            reread: None,
            result: ComparedCopy::default(),
        }
    }

    /// Compares what has been read, which takes a while. It fails if there are too many keys to keep track of.
    pub fn advance(&mut self) -> Result<Need, Error> {
        while self.result.difference.is_none() && self.recheck.is_none() {
            if let Some(side) =
                [Side::Copy, Side::Source].into_iter().find(|side| self.logs[*side as usize].is_due())
            {
                return Ok(Need::Read(side, self.logs[side as usize].next.max(self.floor())));
            }
            let next =
                self.logs.iter().filter_map(|log| Some(log.batches.front()?.header().base_offset)).min();
            match next.filter(|base| *base < self.until || self.orphans.exist()) {
                Some(base) => self.compare_at(base)?,
                None => {
                    self.recheck =
                        Some(Recheck::new(mem::take(&mut self.orphans).into_doubts(), self.floor()))
                }
            }
        }
        if let Some(recheck) = &mut self.recheck {
            if let Some(found) = self.reread.take().and_then(|reading| recheck.take(&reading)) {
                self.result.is_outdated = true;
                self.differ(found.offset, found.what);
            } else if let Some((side, from)) = recheck.wanted() {
                return Ok(Need::Read(side, from));
            }
        }
        Ok(Need::Done(self.result.clone()))
    }

    pub fn feed(&mut self, side: Side, reading: Reading) {
        if self.recheck.is_some() {
            self.reread = Some(reading);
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
        log.next = next_after(&reading);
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
        let transaction = header.producer.filter(|_| header.transactional).map(|stamp| stamp.id);
        let sides = [(Side::Copy, copy.as_ref()), (Side::Source, source.as_ref())];
        if let Some(marker) = batch.marker() {
            let lacked_by = sides.into_iter().find(|(_, batch)| counts && batch.is_none());
            self.orphans.decide(marker, lacked_by.map(|(side, _)| side));
        } else if self.allows_compaction {
            for (side, batch) in sides {
                if let Some(producer) = transaction
                    && let Some(first) = batch.and_then(|it| records(it).next())
                {
                    self.orphans.hold(side, producer, first.offset);
                }
            }
            if self.orphans.exist() || !is_same {
                let source = source.as_ref().filter(|_| !is_same);
                self.compare_records([copy.as_ref(), source], counts && !is_same, transaction);
            }
        }
        if self.orphans.tracked() > MAX_KEYS {
            let message = format!(
                "the two sides are compacted too differently: over {MAX_KEYS} keys are in doubt at once"
            );
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        Ok(())
    }

    fn compare_records(
        &mut self,
        batches: [Option<&Batch>; 2],
        counts: bool,
        transaction: Option<ProducerId>,
    ) {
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
            self.orphans.see(&record, only.filter(|_| counts), transaction);
        }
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

fn next_after(reading: &Reading) -> Offset {
    reading.batches.last().map_or(reading.end, |last| last.header().end_offset())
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
