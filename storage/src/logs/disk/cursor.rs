//! Walks the entries of a segment file, and trusts none of it.
//!
//! A batch's checksum leaves out its base offset, length and leader epoch. The cursor checks that
//! each batch starts exactly where the last one ended, and stays inside the segment. Its callers check
//! the epoch.

use std::io::ErrorKind;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use raftline_proto::batch::{Batch, HEADER_LEN, Header};
use raftline_proto::limits::MAX_UNCOMPRESSED_BYTES;

use super::Disk;
use crate::File;
use crate::error::Context;
use crate::fs::Mode;
use crate::logs::ReadError;
use crate::logs::state::{Damage, FileKind, GAP_LEN, Place, SegmentEntry, SegmentFile, gap_marker};

pub struct Cursor<'a> {
    disk: &'a Disk,
    file: &'a SegmentFile,
    handle: Arc<dyn File>,
    place: Place,
    /// The position that no entry passes.
    limit: u64,
    /// The bytes from `place` on that have been read.
    buffer: Bytes,
    pub read_ahead: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(disk: &'a Disk, file: &'a SegmentFile, place: Place, limit: u64) -> Result<Self, ReadError> {
        let handle = match disk.open(file, FileKind::Log, Mode::Write) {
            Ok(handle) => handle,
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                return Err(ReadError::Damaged(Damage { at: Some(place.from), ..disk.missing(file) }));
            }
            Err(cause) => Err(cause).context("open", &disk.path(file, FileKind::Log))?,
        };
        Ok(Cursor { disk, file, handle, place, limit, buffer: Bytes::new(), read_ahead: 1 << 20 })
    }

    pub fn place(&self) -> Place {
        self.place
    }

    /// The header of the next batch, which its checksum has not confirmed yet.
    pub fn peek(&mut self) -> Result<Header, ReadError> {
        self.fill(GAP_LEN + HEADER_LEN)?;
        let gap_len = self.gap_len();
        let header =
            Header::parse(self.buffer.get(gap_len..).unwrap_or_default()).map_err(|e| self.damaged(e))?;
        let (from, base) = (self.place.from, header.base_offset);
        if if gap_len == 0 { base != from } else { self.buffer[..GAP_LEN] != gap_marker(from, base) } {
            return Err(
                self.damaged(format_args!("a batch starts at offset {base}, after one that ends at {from}"))
            );
        }
        if (gap_len + header.len) as u64 > self.remaining() || header.len > 2 * MAX_UNCOMPRESSED_BYTES {
            return Err(self.damaged(format_args!("a batch claims {} bytes", header.len)));
        }
        Ok(header)
    }

    /// Passes the batch that [`peek`](Self::peek) described, without reading it.
    pub fn skip(&mut self, header: &Header) {
        let len = self.gap_len() + header.len;
        self.buffer.advance(len.min(self.buffer.len()));
        self.place = Place {
            position: self.place.position + len as u64,
            from: header.end_offset(),
            earlier_timestamp: self.place.earlier_timestamp.max(header.max_timestamp),
        };
    }

    /// Reads and verifies the next entry.
    pub fn take(&mut self) -> Result<SegmentEntry, ReadError> {
        let header = self.peek()?;
        let gap_len = self.gap_len();
        self.fill(gap_len + header.len)?;
        let mut bytes = self.buffer.slice(gap_len.min(self.buffer.len())..);
        let batch = Batch::split_from(&mut bytes).map_err(|error| self.damaged(error))?;
        let Place { position, from, earlier_timestamp } = self.place;
        self.skip(&header);
        Ok(SegmentEntry { position, from, earlier_timestamp, batch })
    }

    pub fn damaged(&self, what: impl std::fmt::Display) -> ReadError {
        let path = self.disk.path(self.file, FileKind::Log);
        let what = format!("{path:?} is damaged near byte {}: {what}", self.place.position);
        ReadError::Damaged(Damage { at: Some(self.place.from), ..Damage::new(self.file.base, what) })
    }

    fn gap_len(&self) -> usize {
        if self.buffer.first() == Some(&0xff) { GAP_LEN } else { 0 }
    }

    fn remaining(&self) -> u64 {
        self.limit.saturating_sub(self.place.position)
    }

    /// Buffers `len` bytes, or as many as there are.
    fn fill(&mut self, len: usize) -> Result<(), ReadError> {
        if (self.buffer.len() as u64) < self.remaining().min(len as u64) {
            let len = self.remaining().min(self.read_ahead.max(len + GAP_LEN + HEADER_LEN) as u64);
            let read = self.handle.read_at(self.place.position, len as usize);
            self.buffer =
                read.or_else(|e| Err(e).context("read", &self.disk.path(self.file, FileKind::Log)))?.into();
        }
        Ok(())
    }
}
