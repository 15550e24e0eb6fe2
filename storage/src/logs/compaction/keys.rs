//! Which record is the latest of its key, in bounded memory.
//!
//! Keys that fit in memory go into a map. More keys are sorted on disk, and the latest offset of each is then
//! sorted again into the order of the log. Both ways compare whole keys, so none is mistaken for another.

use std::collections::HashMap;
use std::io;
use std::rc::Rc;

use raftline_proto::Offset;
use raftline_proto::batch::crc32c;

use super::sort::{Resources, Sorted, Sorter};

/// What a key costs beyond its bytes: its slot in a table that may be half empty, and its allocation.
const OVERHEAD_BYTES: usize = 80;

#[derive(Debug)]
pub struct Keys {
    latest: HashMap<Box<[u8]>, Offset>,
    room: usize,
}

impl Keys {
    pub fn new(bytes: usize) -> Keys {
        Keys { latest: HashMap::new(), room: bytes }
    }

    /// Returns false if there is no room for the key. The first always fits, so every pass gets somewhere.
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        if let Some(latest) = self.latest.get_mut(key) {
            *latest = offset;
            return true;
        }
        let cost = key.len() + OVERHEAD_BYTES;
        let fits = cost <= self.room || self.latest.is_empty();
        if fits {
            self.room = self.room.saturating_sub(cost);
            self.latest.insert(key.into(), offset);
        }
        fits
    }
}

/// It must be given every keyed record that [`Latest`] will be asked about, those of the clean part too.
pub struct KeysOnDisk<'a> {
    by_key: Sorter<'a>,
    resources: Resources<'a>,
}

impl<'a> KeysOnDisk<'a> {
    pub fn new(resources: Resources<'a>) -> io::Result<Self> {
        // The second sort fills while the first is read.
        let resources = Resources { memory: resources.memory / 2, ..resources };
        Ok(KeysOnDisk { by_key: Sorter::new(resources)?, resources })
    }

    pub fn insert(&mut self, key: &[u8], offset: Offset) -> io::Result<()> {
        // The hash only spares the sort most comparisons of keys.
        self.by_key.push(crc32c(key).into(), key, offset.0)
    }

    pub fn finish(self) -> io::Result<Latest<'a>> {
        let (mut by_key, mut by_offset) = (self.by_key.finish()?, Sorter::new(self.resources)?);
        while let Some(item) = by_key.next()? {
            by_offset.push(item.offset, &[], 0)?;
        }
        drop(by_key);
        by_offset.finish().map(Latest::Offsets)
    }
}

/// It must be asked in the order of offsets. A clone is cheap, and reads on from the same place.
#[derive(Clone)]
pub enum Latest<'a> {
    Map(Rc<Keys>),
    /// The ranks are the offsets that stay.
    Offsets(Sorted<'a>),
}

impl Latest<'_> {
    pub fn is_superseded(&mut self, key: &[u8], offset: Offset) -> io::Result<bool> {
        match self {
            Latest::Map(keys) => Ok(keys.latest.get(key).is_some_and(|&latest| latest > offset)),
            Latest::Offsets(offsets) => {
                while offsets.peek().is_some_and(|next| next.rank < offset.0) {
                    offsets.next()?;
                }
                Ok(offsets.peek().is_none_or(|next| next.rank != offset.0))
            }
        }
    }
}
