//! Which objects hold which offsets of one partition.
//!
//! The entries form a shallow tree. A *block* holds batches. An *index*, at the end of an object, lists the blocks before
//! it. A *page* is an object that lists other entries, so that a manifest stays small however long its log is.

use std::ops::Range;

use raftline_proto::{LeaderEpoch, Now, Offset};
use raftline_storage::{Log, Retention};

/// Where a framed message is.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub struct Place {
    /// Comes before the name of an imported object, and before the names of all that it lists.
    #[prost(string, tag = "1")]
    pub mount: String,
    /// Empty in an index, for the index's own object.
    #[prost(string, tag = "2")]
    pub object: String,
    #[prost(uint64, tag = "3")]
    pub position: u64,
    #[prost(uint64, tag = "4")]
    pub len: u64,
    #[prost(fixed32, tag = "5")]
    pub checksum: u32,
}

impl Place {
    pub fn name(&self) -> String {
        format!("{}{}", self.mount, self.object)
    }
}

/// A range of offsets, and where it is. What is there may go on past the range on either side, and does not count then.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Entry {
    #[prost(uint64, tag = "1")]
    pub from: u64,
    #[prost(uint64, tag = "2")]
    pub end: u64,
    /// Of its batches.
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
    #[prost(int64, tag = "4")]
    pub max_timestamp: i64,
    /// For retention. A record with no timestamp has the time of its upload.
    #[prost(int64, tag = "5")]
    pub newest_ms: i64,
    /// 0 for a block, 1 for an index, and more for a page.
    #[prost(uint32, tag = "6")]
    pub height: u32,
    /// Above zero in a *tail*: a block in a shared object, which only a restore reads. It counts the recovery points whose
    /// records it has.
    #[prost(uint32, tag = "7")]
    pub points: u32,
    #[prost(message, required, tag = "8")]
    pub place: Place,
}

impl Entry {
    pub fn is_tail(&self) -> bool {
        self.points > 0
    }

    /// An entry for a list of others, with no place yet.
    pub(crate) fn above(entries: &[Entry], height: u32) -> Entry {
        let latest = |time: fn(&Entry) -> i64| entries.iter().map(time).max().unwrap_or(-1);
        Entry {
            from: entries.first().map_or(0, |first| first.from),
            end: entries.last().map_or(0, |last| last.end),
            bytes: entries.iter().map(|entry| entry.bytes).sum(),
            max_timestamp: latest(|entry| entry.max_timestamp),
            newest_ms: latest(|entry| entry.newest_ms),
            height,
            ..Entry::default()
        }
    }

    /// Its part in `range`, if it has one.
    pub(crate) fn within(&self, range: Range<u64>) -> Option<Entry> {
        let (from, end) = (self.from.max(range.start), self.end.min(range.end));
        let bytes = || u128::from(self.bytes) * u128::from(end - from) / u128::from(self.end - self.from);
        (from < end).then(|| Entry { from, end, bytes: bytes() as u64, ..self.clone() })
    }
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct EpochStart {
    #[prost(uint32, tag = "1")]
    pub epoch: u32,
    #[prost(uint64, tag = "2")]
    pub start: u64,
}

/// How far the leader's log had been compacted when a compacted partition began to be uploaded anew.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Compacted {
    #[prost(uint64, tag = "1")]
    pub until: u64,
    #[prost(uint64, tag = "2")]
    pub tombstones_removed_until: u64,
    #[prost(uint32, tag = "3")]
    pub leader_epoch: u32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Manifest {
    /// Every in-sync replica has deleted the records before it.
    #[prost(uint64, tag = "1")]
    pub start: u64,
    /// In order.
    #[prost(message, repeated, tag = "2")]
    pub entries: Vec<Entry>,
    /// Up to here the records are in the partition's own objects, with the outcomes of their transactions.
    #[prost(uint64, tag = "3")]
    pub settled: u64,
    #[prost(message, repeated, tag = "4")]
    pub epochs: Vec<EpochStart>,
    /// When its oldest tail was uploaded.
    #[prost(int64, tag = "5")]
    pub shared_since_ms: i64,
    #[prost(message, required, tag = "6")]
    pub compacted: Compacted,
    /// In a recovery point: how many transactions are open at the end.
    #[prost(uint32, tag = "7")]
    pub open_transactions: u32,
}

impl Manifest {
    pub fn end(&self) -> Offset {
        Offset(self.entries.last().map_or(self.start, |last| last.end))
    }

    /// The end of what consumers can read, which leaves out the [tails](Entry::is_tail).
    pub fn readable_end(&self) -> Offset {
        Offset(self.entries.iter().rfind(|entry| !entry.is_tail()).map_or(self.start, |last| last.end))
    }

    pub fn bytes(&self) -> u64 {
        self.entries.iter().map(|entry| entry.bytes).sum()
    }

    /// About how many of them are in `range`.
    pub fn bytes_in(&self, range: Range<Offset>) -> u64 {
        self.entries
            .iter()
            .filter_map(|entry| entry.within(range.start.0..range.end.0))
            .map(|it| it.bytes)
            .sum()
    }

    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.last().map(|last| LeaderEpoch(last.epoch))
    }

    /// The offset up to which a log has the same records, or leaves them to the store. That is the manifest's end,
    /// unless the log is behind or has lost committed records.
    pub fn shared_with(&self, log: &Log) -> Offset {
        let ends = [self.end()].into_iter().chain(self.epochs.iter().rev().map(|it| Offset(it.start)));
        let common = self.epochs.iter().rev().zip(ends).find_map(|(it, end)| {
            let (found, own_end) = log.epoch_end(LeaderEpoch(it.epoch));
            (found == Some(LeaderEpoch(it.epoch))).then_some(own_end.min(end))
        });
        common.unwrap_or_default().max(log.local_start()).min(self.end())
    }

    /// How far a log may be evicted, if this manifest is from a catalog that counts.
    pub fn evictable(&self, log: &Log) -> Offset {
        Offset(self.settled).min(self.shared_with(log)).min(log.last_stable())
    }

    /// Where a log that has evicted records starts under `retention`. `None` if this manifest is too old to tell.
    pub fn retention_start(&self, log: &Log, retention: Retention, now: Now) -> Option<Offset> {
        let evicted =
            self.entries.iter().filter_map(|entry| entry.within(log.start().0..log.local_start().0));
        let evicted = Vec::from_iter(evicted);
        let mut rest =
            log.estimate_bytes(log.local_start()..log.end()) + evicted.iter().map(|it| it.bytes).sum::<u64>();
        let expired = evicted.iter().take_while(|entry| {
            rest -= entry.bytes;
            let is_old = |age: std::time::Duration| {
                entry.newest_ms.saturating_add(age.as_millis().try_into().unwrap_or(i64::MAX))
                    < now.expiry_ms()
            };
            retention.age.is_some_and(is_old) || retention.bytes.is_some_and(|limit| rest >= limit)
        });
        (self.end() >= log.local_start()).then(|| expired.last().map_or(log.start(), |last| Offset(last.end)))
    }

    /// Puts an entry in the place of whatever has its offsets.
    pub(crate) fn splice(&mut self, new: Entry, epochs: &[EpochStart]) {
        let first = self.entries.partition_point(|entry| entry.end <= new.from);
        let after = self.entries.partition_point(|entry| entry.from < new.end);
        let covered = &self.entries[first..after];
        let before = covered.first().and_then(|entry| entry.within(0..new.from));
        let rest = covered.last().and_then(|entry| entry.within(new.end..u64::MAX));
        self.entries.splice(first..after, before.into_iter().chain([new]).chain(rest));
        let last = self.epochs.last().map(|last| last.epoch);
        self.epochs.extend(epochs.iter().filter(|it| Some(it.epoch) > last));
    }

    pub(crate) fn advance_start(&mut self, start: Offset) {
        self.start = self.start.max(start.0);
        self.settled = self.settled.max(self.start);
        self.entries.drain(..self.entries.partition_point(|entry| entry.end <= self.start));
        self.epochs.drain(..self.epochs.partition_point(|it| it.start <= self.start).saturating_sub(1));
    }

    pub(crate) fn truncate(&mut self, end: Offset) {
        self.entries = self.entries.iter().filter_map(|entry| entry.within(0..end.0)).collect();
        self.epochs.retain(|it| it.start < end.0);
        (self.start, self.settled) = (self.start.min(end.0), self.settled.min(end.0));
    }

    /// A run of entries that is due to become a page. The first few stay, for retention to look at.
    pub(crate) fn foldable(&self, count: usize) -> Option<Range<usize>> {
        let is_alike = |run: &[Entry]| {
            run.iter().all(|entry| entry.end <= self.settled && entry.height.max(1) == run[0].height.max(1))
        };
        let first = count + self.entries.get(count..)?.windows(count).position(is_alike)?;
        Some(first..first + count)
    }
}
