//! The file that lists every aborted transaction with records in one segment. So a read needs one file, however long the
//! transaction was.

use std::ops::Range;

use bytes::{Buf, BufMut};
use raftline_proto::batch::Writer;
use raftline_proto::{Offset, ProducerId};

use super::ReadError;
use super::disk::Disk;
use super::state::{Aborted, Damage, FileKind, SegmentFile, Transaction};
use crate::{Error, whole_file};

const VERSION: u32 = 1;
const ENTRY_BYTES: usize = 26;

/// Each transaction comes with the offset of its marker.
pub fn write(disk: &Disk, file: &SegmentFile, transactions: &[(Offset, Transaction)]) -> Result<(), Error> {
    let mut entries = Vec::with_capacity(transactions.len() * ENTRY_BYTES);
    for (marker, Transaction { writer, first }) in transactions {
        entries.put_i64_le(writer.id.0);
        entries.put_i16_le(writer.epoch);
        entries.put_u64_le(first.0);
        entries.put_u64_le(marker.0);
    }
    whole_file::write(&*disk.fs, &disk.path(file, FileKind::Aborted), VERSION, &entries)
}

/// Adds the transactions of a segment's file that may have records at `offsets`, each only up to the segment's `end`. The
/// log may have been cut there since, and a transaction that is copied again then seems to begin after the cut.
pub fn load(
    disk: &Disk,
    file: &SegmentFile,
    end: Offset,
    offsets: Range<Offset>,
    into: &mut Aborted,
) -> Result<(), ReadError> {
    let path = disk.path(file, FileKind::Aborted);
    let damaged = |what| ReadError::Damaged(Damage::new(file.base, what));
    let entries = match whole_file::read(&*disk.fs, &path, VERSION) {
        Ok(entries) => entries.ok_or_else(|| damaged(format!("{path:?} is missing")))?,
        Err(error @ Error::Io { .. }) => return Err(error.into()),
        Err(error) => return Err(damaged(error.to_string())),
    };
    for mut entry in entries.chunks_exact(ENTRY_BYTES) {
        let writer = Writer { id: ProducerId(entry.get_i64_le()), epoch: entry.get_i16_le() };
        let (first, marker) = (Offset(entry.get_u64_le()), Offset(entry.get_u64_le()));
        if first < offsets.end.min(end) && marker >= offsets.start {
            into.insert(marker.min(Offset(end.0 - 1)), Transaction { writer, first });
        }
    }
    Ok(())
}
