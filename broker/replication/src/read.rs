//! What consumers may see: replicated records only, and if they like, only those of decided transactions.

use std::cmp::Ordering;
use std::ops::Range;

use raftline_proto::{Error, ErrorCode, LeaderEpoch, Offset, PartitionId};
use raftline_storage::{Aborted, Read, TimeSearch};

use super::host::Host;
use super::led::LedPartitions;

pub struct Fetched {
    /// Ready and empty when the reader must wait.
    pub read: Read,
    /// Set if the offset has been evicted: `read` is then empty, and the object store has the records up to here.
    pub evicted_until: Option<Offset>,
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub last_stable: Offset,
    /// What the reader must leave out.
    pub aborted: Aborted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// Up to the high watermark, whatever becomes of the transactions.
    Uncommitted,
    /// Up to the first transaction that is undecided, and without those that were aborted.
    Committed,
}

impl Isolation {
    pub fn choose(self, high_watermark: Offset, last_stable: Offset) -> Offset {
        if self == Isolation::Committed { last_stable } else { high_watermark }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Start,
    /// The first offset on the leader's disk.
    LocalStart,
    /// The end of the partition's own objects in the object store, or 0 if it has none.
    Unarchived,
    End,
    /// Milliseconds since the Unix epoch.
    Time(i64),
    /// The first record with the latest time.
    Newest,
}

pub enum OffsetLookup {
    Found(Offset),
    /// If neither the search nor the object store has a match, the answer is `end`.
    Search {
        search: TimeSearch,
        /// The offsets before those of `search`, which only the object store has.
        evicted: Range<Offset>,
        end: Offset,
    },
}

/// This broker's logs, as clients may read them.
pub(super) struct Reader<'a> {
    pub host: &'a Host,
    pub led: &'a LedPartitions,
}

impl Reader<'_> {
    pub fn fetch(
        &self,
        id: PartitionId,
        offset: Offset,
        max_bytes: Option<usize>,
        isolation: Isolation,
    ) -> Result<Fetched, Error> {
        let log = self.host.logs.get(id);
        let (log_start, high_watermark) = (log.start(), log.high_watermark());
        self.check_readable(id, (log_start..high_watermark).contains(&offset))?;
        if !(log_start..high_watermark).contains(&offset) {
            self.check_whole(id)?;
        }
        // The range ends at the log's end: an earlier leader may have committed that far.
        if !(log_start..=log.end()).contains(&offset) {
            let name = self.host.image.partition_name(id);
            let message = format!(
                "offset {offset} is outside {name}, which starts at {log_start} and ends at {high_watermark}"
            );
            return Err(Error::new(ErrorCode::OffsetOutOfRange, message));
        }
        Ok(self.read(id, offset, max_bytes, isolation))
    }

    /// As a follower. Only the leader knows where the partition starts and ends, so a reader that is outside this log
    /// is sent there. One that is only past the high watermark waits until that is heard of.
    pub fn fetch_copy(
        &self,
        id: PartitionId,
        offset: Offset,
        max_bytes: Option<usize>,
        isolation: Isolation,
    ) -> Result<Fetched, Error> {
        self.host.check_not_deleted(id)?;
        let log = self.host.logs.get(id);
        if !(log.start()..=log.end()).contains(&offset) || log.damage().is_some() {
            return Err(self.host.not_leading(id));
        }
        Ok(self.read(id, offset, max_bytes, isolation))
    }

    fn read(
        &self,
        id: PartitionId,
        offset: Offset,
        max_bytes: Option<usize>,
        isolation: Isolation,
    ) -> Fetched {
        let log = self.host.logs.get(id);
        let (log_start, high_watermark, last_stable) = (log.start(), log.high_watermark(), log.last_stable());
        let end = isolation.choose(high_watermark, last_stable);
        let aborted = if isolation == Isolation::Committed { log.aborted() } else { Aborted::default() };
        let evicted_until =
            Some(end.min(log.local_start())).filter(|until| offset < *until && max_bytes.is_some());
        let read = match max_bytes {
            Some(max_bytes) if (log.local_start()..end).contains(&offset) => {
                self.host.logs.read(id, offset, end, max_bytes)
            }
            _ => Read::Ready(Vec::new()),
        };
        Fetched { read, evicted_until, log_start, high_watermark, last_stable, aborted }
    }

    pub fn find_offset(
        &self,
        id: PartitionId,
        position: Position,
        isolation: Isolation,
    ) -> Result<OffsetLookup, Error> {
        let log = self.host.logs.get(id);
        let end = || Ok::<_, Error>(isolation.choose(self.committed_end(id)?, log.last_stable()));
        let start = |offset| {
            self.check_readable(id, true).and(self.check_whole(id)).map(|()| OffsetLookup::Found(offset))
        };
        let search = |search, end: Offset| OffsetLookup::Search {
            search,
            evicted: log.start()..log.local_start().min(end),
            end,
        };
        match position {
            Position::Start => start(log.start()),
            Position::LocalStart => start(log.local_start()),
            Position::Unarchived => start(Offset(
                self.host.manifest(id).filter(|it| it.settled > it.start).map_or(0, |it| it.settled),
            )),
            Position::End => end().map(OffsetLookup::Found),
            Position::Time(unix_ms) => {
                end().map(|end| search(self.host.logs.find_time(id, unix_ms, end), end))
            }
            Position::Newest => end().map(|end| search(self.host.logs.find_newest(id, end), end)),
        }
    }

    pub fn epoch_end(
        &self,
        id: PartitionId,
        epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, Error> {
        self.host.check_not_deleted(id)?;
        self.check_whole(id)?;
        let log = self.host.logs.get(id);
        Ok(match epoch.cmp(&self.led.require(self.host, id)?.epoch) {
            Ordering::Greater => None,
            Ordering::Equal => Some((epoch, log.end())),
            Ordering::Less => {
                let (found, end) = log.epoch_end(epoch);
                Some((found.unwrap_or(epoch), end))
            }
        })
    }

    /// The high watermark, once it is known not to be behind an earlier leader's.
    pub fn committed_end(&self, id: PartitionId) -> Result<Offset, Error> {
        self.host.check_not_deleted(id)?;
        self.check_whole(id)?;
        let end = self.host.logs.get(id).high_watermark();
        if end < self.led.require(self.host, id)?.epoch_start {
            let message = format!(
                "the new leader of {} is waiting to hear from its replicas",
                self.host.image.partition_name(id)
            );
            return Err(Error::new(ErrorCode::OffsetNotAvailable, message));
        }
        Ok(end)
    }

    /// Where a log starts and ends is not known while it is being refilled. Every client tries again after this error.
    fn check_whole(&self, id: PartitionId) -> Result<(), Error> {
        if self.led.get(id).is_some_and(|leader| leader.is_refilling) {
            let name = self.host.image.partition_name(id);
            let message = format!("the leader of {name} is taking its records from the object store");
            return Err(Error::new(ErrorCode::Unavailable, message));
        }
        Ok(())
    }

    /// A damaged log that nobody can replace still serves what is known to be committed in it.
    fn check_readable(&self, id: PartitionId, known_committed: bool) -> Result<(), Error> {
        self.host.check_not_deleted(id)?;
        match self.led.require(self.host, id) {
            Err(error) if !(known_committed && error.code == ErrorCode::DamagedLog) => Err(error),
            _ => Ok(()),
        }
    }
}
