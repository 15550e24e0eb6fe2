//! The latest offset of each key, in bounded memory. It holds whole keys, so none is mistaken for another.

use std::collections::HashMap;

use raftline_proto::Offset;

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

    pub fn has_later(&self, key: &[u8], offset: Offset) -> bool {
        self.latest.get(key).is_some_and(|&latest| latest > offset)
    }
}
