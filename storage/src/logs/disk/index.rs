//! The sparse index of a segment, by offset and by time.
//!
//! Slot `n` describes the entry that holds byte `(n + 1) * INTERVAL` of the segment, so a small segment
//! has no index, and nothing about an index is kept in memory. Each slot has its own checksum. A reader
//! that meets a bad one rebuilds the index from the segment.

use bytes::{Buf, BufMut};
use raftline_proto::Offset;

use super::{Cursor, Disk, Place};
use crate::checksum;
use crate::fs::Mode;
use crate::logs::state::{FileKind, SegmentEntry, SegmentFile};

pub const INTERVAL: u64 = 32 << 10;
const SLOT_LEN: usize = 28;

pub fn slot_count(segment_size: u64) -> u64 {
    segment_size.saturating_sub(1) / INTERVAL
}

/// The slots for neighbouring entries, and their position in the index.
pub fn slots<'a>(
    file: &SegmentFile,
    entries: impl IntoIterator<Item = &'a SegmentEntry>,
) -> Option<(u64, Vec<u8>)> {
    let (mut first, mut slots) = (None, Vec::new());
    for entry in entries {
        let numbers = slot_count(entry.position)..slot_count(entry.end_position());
        if !numbers.is_empty() {
            first.get_or_insert(numbers.start);
            let mut slot = Vec::with_capacity(SLOT_LEN);
            slot.put_u64_le(entry.position);
            slot.put_u64_le(entry.from.0);
            slot.put_i64_le(entry.earlier_timestamp);
            slot.put_u32_le(checksum(&[&file.serial.to_le_bytes(), &slot]));
            numbers.for_each(|_| slots.extend_from_slice(&slot));
        }
    }
    first.map(|first| (first * SLOT_LEN as u64, slots))
}

/// The last indexed place in the first `size` bytes for which `is_early` holds, or else the first place.
pub fn seek(disk: &Disk, file: &SegmentFile, size: u64, is_early: impl Fn(&Place) -> bool) -> Place {
    search(disk, file, size, &is_early).unwrap_or_else(|| rebuild(disk, file, size, &is_early))
}

fn search(disk: &Disk, file: &SegmentFile, size: u64, is_early: &impl Fn(&Place) -> bool) -> Option<Place> {
    let (mut low, mut high, mut found) = (0, slot_count(size), Place::first(file.base));
    if high == 0 {
        return Some(found);
    }
    let index = disk.open(file, FileKind::Index, Mode::Write).ok()?;
    while low < high {
        let middle = low.midpoint(high);
        let slot = index.read_at(middle * SLOT_LEN as u64, SLOT_LEN).ok()?;
        let (mut fields, crc) = slot.split_at_checked(SLOT_LEN - 4)?;
        if crc != checksum(&[&file.serial.to_le_bytes(), fields]).to_le_bytes() {
            return None;
        }
        let (position, from) = (fields.get_u64_le(), Offset(fields.get_u64_le()));
        let place = Place { position, from, earlier_timestamp: fields.get_i64_le() };
        if is_early(&place) {
            (low, found) = (middle + 1, place);
        } else {
            high = middle;
        }
    }
    Some(found)
}

/// Stops quietly at damage, which the read itself reports if it gets that far.
fn rebuild(disk: &Disk, file: &SegmentFile, size: u64, is_early: &impl Fn(&Place) -> bool) -> Place {
    tracing::warn!(path = ?disk.path(file, FileKind::Index), "rebuilding a missing or damaged index");
    let mut found = Place::first(file.base);
    let Ok(mut cursor) = Cursor::new(disk, file, found, size) else { return found };
    let mut writable = true;
    while cursor.place().position < size {
        if is_early(&cursor.place()) {
            found = cursor.place();
        }
        let Ok(entry) = cursor.take() else { break };
        writable = writable && disk.write_index(file, [&entry]).is_ok();
    }
    found
}
