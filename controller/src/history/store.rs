//! The files of the history: one log that holds a series of eras.
//!
//! An era is a base image followed by the entries that changed it, so it can be read on its own, and
//! the oldest can be dropped. A new one starts when the current one has grown large or old, or when
//! this controller has skipped entries by installing a snapshot.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use raftline_metadata::{Image, Level};
use raftline_proto::MetadataOffset;
use raftline_proto::internal::history_item::{BaseChunk, Kind};
use raftline_proto::internal::{CommittedEntry, HistoryItem};
use raftline_storage::{EntryLog, Error, Fs};

use crate::metadata_publisher::Applied;

/// An item carries the cluster's level, so an older release refuses the directory before it changes a file.
pub const FORMAT: u32 = Level::NEWEST.0;
const READ_BYTES: usize = 1 << 20;
/// History is dropped an era at a time, so an era is a small part of each limit.
const ERAS_PER_LIMIT: u32 = 8;
const MAX_ERA_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub age: Duration,
    pub bytes: u64,
}

impl Limits {
    fn era_bytes(self) -> u64 {
        MAX_ERA_BYTES.min(self.bytes / u64::from(ERAS_PER_LIMIT))
    }
}

/// The state of the cluster after one entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub offset: MetadataOffset,
    pub unix_ms: i64,
}

impl Moment {
    pub fn of(image: &Image) -> Moment {
        Moment { offset: image.offset(), unix_ms: image.unix_ms() }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Era {
    /// Where it starts in the log.
    pub index: u64,
    pub base: Moment,
    pub last: Moment,
    pub first_entry_ms: Option<i64>,
    base_bytes: u64,
    entry_bytes: u64,
}

pub struct Store {
    dir: Box<Path>,
    log: EntryLog,
    limits: Limits,
    eras: VecDeque<Era>,
    /// An era whose base is not whole yet.
    opening: Option<Era>,
    latest: Image,
}

impl Store {
    pub fn open(fs: Arc<dyn Fs>, dir: &Path, limits: Limits) -> Result<Store, Error> {
        let log = EntryLog::open(fs, dir, limits.era_bytes())?;
        let mut store = Store::scan(log, dir, limits)?;
        if let Some(torn) = store.opening.take() {
            store.log.truncate_from(torn.index)?;
        }
        Ok(store)
    }

    /// The history as it is at this moment. No file is changed or locked.
    pub fn open_read_only(fs: Arc<dyn Fs>, dir: &Path) -> Result<Store, Error> {
        Store::scan(EntryLog::open_read_only(fs, dir)?, dir, Limits { age: Duration::MAX, bytes: u64::MAX })
    }

    fn scan(log: EntryLog, dir: &Path, limits: Limits) -> Result<Store, Error> {
        let mut store = Store {
            dir: dir.into(),
            log,
            limits,
            eras: VecDeque::new(),
            opening: None,
            latest: Image::default(),
        };
        let mut index = store.log.first_index();
        while index < store.log.next_index() {
            for item in store.read(index)? {
                store.note(index, &item);
                index += 1;
            }
        }
        Ok(store)
    }

    pub fn bytes(&self) -> u64 {
        self.log.size()
    }

    /// The image after the last [`append`](Self::append). It shares its memory with the controller's.
    pub fn latest(&self) -> &Image {
        &self.latest
    }

    /// Oldest first.
    pub fn eras(&self) -> &VecDeque<Era> {
        &self.eras
    }

    /// Some of the items from `index` on, which must not have been dropped. None at the end.
    pub fn read(&self, index: u64) -> Result<Vec<HistoryItem>, Error> {
        let path = || self.dir.to_path_buf();
        let decode = |bytes: Bytes| match HistoryItem::decode(bytes) {
            Ok(item) if item.format > FORMAT => {
                Err(Error::NewerFormat { path: path(), found: item.format, supported: FORMAT })
            }
            item => item.map_err(|error| Error::Damaged { path: path(), what: error.to_string() }),
        };
        self.log.read(index..self.log.next_index(), READ_BYTES)?.into_iter().map(decode).collect()
    }

    /// Ignores an entry that it has, as it gets many again when the Raft log is replayed.
    pub fn append(&mut self, Applied { before, after, bytes }: &Applied) -> Result<(), Error> {
        self.latest = after.clone();
        let era = self.eras.back();
        if era.is_some_and(|era| era.last.offset >= after.offset()) {
            return Ok(());
        }
        let continues = era.is_some_and(|era| {
            // At least as much in entries as in bases, however large the image is.
            let full = era.entry_bytes >= era.base_bytes.max(self.limits.era_bytes());
            let old = era
                .first_entry_ms
                .is_some_and(|ms| older(ms, after.unix_ms(), self.limits.age / ERAS_PER_LIMIT));
            era.last.offset == before.offset() && !full && !old
        });
        if !continues {
            self.write_base(before)?;
        }
        self.write(
            after.unix_ms(),
            Kind::Entry(CommittedEntry { offset: after.offset().0, entry: bytes.clone() }),
        )
    }

    pub fn sync(&mut self) -> Result<(), Error> {
        self.log.sync()
    }

    /// Drops eras until the limits are met, but never the current one.
    pub fn trim(&mut self, now_unix_ms: i64) -> Result<(), Error> {
        // An entry has the time that the cluster agreed on, so this node's clock alone drops nothing.
        let now_unix_ms = now_unix_ms.min(self.eras.back().map_or(0, |era| era.last.unix_ms));
        let size = |era: &Era| era.base_bytes + era.entry_bytes;
        let (mut bytes, count): (u64, _) = (self.eras.iter().map(size).sum(), self.eras.len());
        while self.eras.len() > 1
            && (bytes > self.limits.bytes || older(self.eras[0].last.unix_ms, now_unix_ms, self.limits.age))
        {
            bytes -= self.eras.pop_front().as_ref().map_or(0, size);
        }
        if self.eras.len() < count {
            // The era that takes over must be durable before the one before it goes.
            self.log.sync()?;
            self.log.drop_before(self.eras[0].index)?;
        }
        Ok(())
    }

    fn write_base(&mut self, image: &Image) -> Result<(), Error> {
        let mut chunks = image.snapshot_chunks().enumerate().peekable();
        while let Some((number, chunk)) = chunks.next() {
            let base = BaseChunk {
                offset: image.offset().0,
                first: number == 0,
                last: chunks.peek().is_none(),
                chunk,
            };
            self.write(image.unix_ms(), Kind::Base(base))?;
        }
        Ok(())
    }

    fn write(&mut self, unix_ms: i64, kind: Kind) -> Result<(), Error> {
        let (index, item) =
            (self.log.next_index(), HistoryItem { format: self.latest.level().0, unix_ms, kind: Some(kind) });
        self.log.append([item.encode_to_vec()])?;
        self.note(index, &item);
        Ok(())
    }

    /// Keeps the list of eras up. What is left of an era whose start was dropped is passed over.
    fn note(&mut self, index: u64, item: &HistoryItem) {
        let moment = |offset| Moment { offset: MetadataOffset(offset), unix_ms: item.unix_ms };
        let bytes = item.encoded_len() as u64;
        match &item.kind {
            Some(Kind::Base(chunk)) => {
                if chunk.first {
                    let base = moment(chunk.offset);
                    self.opening = Some(Era {
                        index,
                        base,
                        last: base,
                        first_entry_ms: None,
                        base_bytes: 0,
                        entry_bytes: 0,
                    });
                }
                self.opening.iter_mut().for_each(|era| era.base_bytes += bytes);
                self.eras.extend(self.opening.take_if(|_| chunk.last));
            }
            Some(Kind::Entry(entry)) => {
                if let Some(era) = self.eras.back_mut() {
                    era.last = moment(entry.offset);
                    era.first_entry_ms.get_or_insert(item.unix_ms);
                    era.entry_bytes += bytes;
                }
            }
            None => {}
        }
    }
}

fn older(then_unix_ms: i64, now_unix_ms: i64, age: Duration) -> bool {
    u128::try_from(now_unix_ms.saturating_sub(then_unix_ms)).is_ok_and(|elapsed| elapsed > age.as_millis())
}
