//! Reads the history forwards, rebuilding the image as it goes. Everything here blocks.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use raftline_metadata::{Delta, Entry, Image, SnapshotReader};
use raftline_proto::internal::HistoryItem;
use raftline_proto::internal::history_item::Kind;
use raftline_proto::{Error, ErrorCode, MetadataOffset, v1};

use super::store::{Moment, Store};
use crate::fault::fatal;

/// A point in the cluster's past.
#[derive(Clone, Copy, Debug)]
pub enum At {
    Offset(MetadataOffset),
    UnixMs(i64),
}

impl At {
    pub fn from_wire(moment: Option<v1::Moment>) -> Option<At> {
        Some(match moment?.at? {
            v1::moment::At::Offset(offset) => At::Offset(MetadataOffset(offset)),
            v1::moment::At::UnixMs(unix_ms) => At::UnixMs(unix_ms),
        })
    }

    pub fn includes(self, moment: Moment) -> bool {
        match self {
            At::Offset(offset) => moment.offset <= offset,
            At::UnixMs(unix_ms) => moment.unix_ms <= unix_ms,
        }
    }

    fn is_after(self, moment: Moment) -> bool {
        match self {
            At::Offset(offset) => moment.offset < offset,
            At::UnixMs(unix_ms) => moment.unix_ms < unix_ms,
        }
    }
}

pub struct Replay {
    store: Arc<Mutex<Store>>,
    /// The index of the first item that has not been read.
    index: u64,
    unread: VecDeque<HistoryItem>,
    image: Image,
}

enum Step {
    Entry(MetadataOffset, Entry),
    /// The image has jumped to a later base.
    Gap,
}

/// What a replay has just moved over.
pub struct Passed {
    pub before: Image,
    /// `None` for a gap.
    pub entry: Option<Entry>,
}

/// Words for a history whose oldest base is `base`.
pub fn starts(base: Moment) -> String {
    // The last moment that RFC 3339 can write.
    const LATEST_MS: i64 = 253_402_300_799_999;
    let since_epoch = std::time::Duration::from_millis(base.unix_ms.clamp(0, LATEST_MS) as u64);
    let time = humantime::format_rfc3339_millis(std::time::UNIX_EPOCH + since_epoch);
    format!("starts after offset {}, at {time}", base.offset)
}

pub fn out_of_reach(message: String) -> Error {
    Error::new(ErrorCode::OffsetOutOfRange, message).with_help("`raftline metadata log` shows what is kept")
}

pub fn gap(from: MetadataOffset, to: MetadataOffset) -> String {
    format!("this controller has no history of offsets {} to {to}: it caught up from a snapshot", from.next())
}

impl Replay {
    /// Starts at the last base that `at` includes. With `None`, at the oldest.
    pub(super) fn start(store: Arc<Mutex<Store>>, at: Option<At>) -> Result<Replay, Error> {
        let eras = store.lock().eras().clone();
        let oldest = *eras.front().ok_or_else(|| out_of_reach("there is no history yet".into()))?;
        let era = at.map_or(Some(&oldest), |at| eras.iter().rfind(|era| at.includes(era.base))).ok_or_else(
            || out_of_reach(format!("the history no longer reaches that far: it {}", starts(oldest.base))),
        )?;
        let mut replay = Replay { store, index: era.index, unread: VecDeque::new(), image: Image::default() };
        if era.base.offset != replay.image.offset() {
            replay.step()?;
        }
        Ok(replay)
    }

    /// The cluster as it was at `at`, which is empty before its founding.
    pub(super) fn image_at(mut self, at: At) -> Result<Image, Error> {
        loop {
            let last = Moment::of(&self.image);
            match self.next_item()? {
                Some(HistoryItem { kind: Some(Kind::Base(base)), .. }) if base.offset == last.offset.0 => {}
                Some(HistoryItem { kind: Some(Kind::Base(base)), .. }) if at.is_after(last) => {
                    return Err(out_of_reach(gap(last.offset, MetadataOffset(base.offset))));
                }
                Some(HistoryItem { kind: Some(Kind::Entry(entry)), unix_ms, .. })
                    if at.includes(Moment { offset: MetadataOffset(entry.offset), unix_ms }) =>
                {
                    self.apply(MetadataOffset(entry.offset), &Entry::decode(entry.entry).map_err(fatal)?)?;
                }
                _ => return Ok(self.image),
            }
        }
    }

    /// The offset of the last entry that was read.
    pub fn offset(&self) -> MetadataOffset {
        self.image.offset()
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    /// For a replay that is kept, which would otherwise hold a second copy of every partition.
    pub(super) fn share_memory(&mut self) {
        let latest = self.store.lock().latest().clone();
        self.image.share_with(&latest);
    }

    /// Moves on by one entry, or over a gap. There must be one or the other.
    pub fn advance(&mut self) -> Result<Passed, Error> {
        let before = self.image.clone();
        match self.step()? {
            Some(Step::Entry(offset, entry)) => {
                self.apply(offset, &entry)?;
                Ok(Passed { before, entry: Some(entry) })
            }
            Some(Step::Gap) => Ok(Passed { before, entry: None }),
            None => Err(out_of_reach(format!("this controller's history ends at offset {}", self.offset()))),
        }
    }

    fn apply(&mut self, offset: MetadataOffset, entry: &Entry) -> Result<(), Error> {
        match self.image.apply(offset, entry, &mut Delta::default()).map_err(fatal)? {
            true => Ok(()),
            false => Err(fatal(format!(
                "the history is damaged: entry {offset} does not follow the one before it"
            ))),
        }
    }

    /// Loads a base only if it differs from the image at hand.
    fn step(&mut self) -> Result<Option<Step>, Error> {
        let mut reader = SnapshotReader::default();
        while let Some(item) = self.next_item()? {
            match item.kind {
                Some(Kind::Entry(entry)) => {
                    let decoded = Entry::decode(entry.entry).map_err(fatal)?;
                    return Ok(Some(Step::Entry(MetadataOffset(entry.offset), decoded)));
                }
                Some(Kind::Base(base)) if base.offset != self.image.offset().0 => {
                    reader.push(base.chunk).map_err(fatal)?;
                    if base.last {
                        self.image = reader.finish().map_err(fatal)?;
                        return Ok(Some(Step::Gap));
                    }
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn next_item(&mut self) -> Result<Option<HistoryItem>, Error> {
        if self.unread.is_empty() {
            let store = self.store.lock();
            if store.eras().front().is_some_and(|oldest| self.index < oldest.index) {
                return Err(out_of_reach(
                    "that part of the history was dropped while it was being read".into(),
                ));
            }
            self.unread = store.read(self.index).map_err(fatal)?.into();
            self.index += self.unread.len() as u64;
        }
        Ok(self.unread.pop_front())
    }
}
