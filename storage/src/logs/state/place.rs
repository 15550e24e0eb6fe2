//! Places in a segment file.

use raftline_proto::Offset;

/// More readers than this in one segment go through its index again.
const MAX_BOOKMARKS: usize = 8;

/// The start of an entry, in the terms of [`SegmentEntry`](super::SegmentEntry).
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub position: u64,
    pub from: Offset,
    pub earlier_timestamp: i64,
}

impl Place {
    pub fn first(base: Offset) -> Place {
        Place { position: 0, from: base, earlier_timestamp: -1 }
    }
}

/// Where the latest reads of a file have ended. A reader that goes on from there needs no search of the index.
#[derive(Debug, Default)]
pub struct Bookmarks(Vec<Place>);

impl Bookmarks {
    pub fn take(&mut self, from: Offset) -> Option<Place> {
        Some(self.0.remove(self.0.iter().position(|place| place.from == from)?))
    }

    pub fn add(&mut self, place: Place) {
        if self.0.len() == MAX_BOOKMARKS {
            self.0.remove(0);
        }
        self.0.reserve_exact(1);
        self.0.push(place);
    }
}
