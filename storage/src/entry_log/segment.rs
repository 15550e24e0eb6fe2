//! One file of an entry log.
//!
//! It holds a header, a mark, then the entries, each as length, checksum and payload. The mark is the
//! length that the file had at a completed sync. It is written after that sync, so it may lag but
//! never overstates: a bad entry before it is damage, and one after it is a torn tail.

use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};

use crate::error::Context;
use crate::fs::{self, Mode};
use crate::{Error, File, Fs, checksum};

const MAGIC: &[u8; 8] = b"rlentry\0";
const VERSION: u32 = 1;
const MARK_AT: usize = 16;
const HEADER_LEN: usize = MARK_AT + 12;
const FRAME_LEN: usize = 8;

#[derive(Debug)]
pub(super) struct Segment {
    pub path: PathBuf,
    pub first: u64,
    /// Where each entry starts, then where the last one ends.
    bounds: Vec<u64>,
}

/// The generation and the first index that a file's name gives.
pub(super) fn parse_name(name: &str) -> Option<(u64, u64)> {
    let (generation, first) = name.strip_suffix(".entries")?.split_once('-')?;
    Some((generation.parse().ok()?, first.parse().ok()?))
}

impl Segment {
    pub fn create(fs: &dyn Fs, dir: &Path, generation: u64, first: u64) -> Result<Segment, Error> {
        let path = dir.join(format!("{generation:010}-{first:020}.entries"));
        let version = VERSION.to_le_bytes();
        let crc = checksum(&[MAGIC, &version]).to_le_bytes();
        fs::replace(fs, &path, &[MAGIC, &version, &crc, &mark(HEADER_LEN as u64)])?;
        Ok(Segment { path, first, bounds: vec![HEADER_LEN as u64] })
    }

    /// Reads the valid entries. Only the last segment of a log may have a torn tail.
    pub fn scan(fs: &dyn Fs, path: PathBuf, first: u64, is_last: bool) -> Result<Segment, Error> {
        let bytes = fs.open(&path, Mode::Read).and_then(|file| file.read_all()).context("read", &path)?;
        if bytes.len() < HEADER_LEN || (&bytes[12..]).get_u32_le() != checksum(&[MAGIC, &bytes[8..12]]) {
            return Err(Error::damaged(&path, "its header does not match its checksum"));
        }
        Error::check_version(&path, (&bytes[8..]).get_u32_le(), VERSION)?;
        let marked = (&bytes[MARK_AT..]).get_u64_le();
        let synced = if bytes[MARK_AT..HEADER_LEN] == mark(marked) { marked } else { 0 };
        let mut segment = Segment { path, first, bounds: vec![HEADER_LEN as u64] };
        while let Some(payload) = decode(&bytes[segment.size() as usize..], segment.next()) {
            segment.push(payload.len());
        }
        if segment.size() < if is_last { synced } else { bytes.len() as u64 } {
            return Err(segment.bad_entry(segment.next()));
        }
        Ok(segment)
    }

    pub fn next(&self) -> u64 {
        self.first + self.bounds.len() as u64 - 1
    }

    pub fn size(&self) -> u64 {
        self.position(self.next())
    }

    pub fn position(&self, index: u64) -> u64 {
        self.bounds[(index - self.first) as usize]
    }

    pub fn payload_len(&self, index: u64) -> usize {
        (self.position(index + 1) - self.position(index)) as usize - FRAME_LEN
    }

    /// Adds an entry, and appends to `out` what the caller must write for it.
    /// Returns the header that must be written before `payload`.
    pub fn add(&mut self, payload: &[u8]) -> [u8; 8] {
        let mut header = [0; _];
        let mut out = &mut header[..];
        out.put_u32_le(payload.len() as u32);
        out.put_u32_le(entry_checksum(self.next(), payload));
        self.push(payload.len());
        header
    }

    pub fn forget_from(&mut self, index: u64) {
        self.bounds.truncate((index - self.first) as usize + 1);
    }

    pub fn write_mark(&self, file: &dyn File) -> Result<(), Error> {
        file.write_at(MARK_AT as u64, &[&mark(self.size())]).context("write", &self.path)
    }

    pub fn read(&self, fs: &dyn Fs, range: Range<u64>, out: &mut Vec<Bytes>) -> Result<(), Error> {
        let (start, end) = (self.position(range.start), self.position(range.end));
        let read =
            fs.open(&self.path, Mode::Read).and_then(|file| file.read_at(start, (end - start) as usize));
        let mut bytes = Bytes::from(read.context("read", &self.path)?);
        for index in range {
            let len = decode(&bytes, index).ok_or_else(|| self.bad_entry(index))?.len();
            out.push(bytes.split_to(FRAME_LEN + len).slice(FRAME_LEN..));
        }
        Ok(())
    }

    fn push(&mut self, payload_len: usize) {
        self.bounds.push(self.size() + (FRAME_LEN + payload_len) as u64);
    }

    fn bad_entry(&self, index: u64) -> Error {
        let what =
            format!("entry {index}, at byte {}, is cut short or fails its checksum", self.position(index));
        Error::damaged(&self.path, what)
    }
}

fn mark(synced: u64) -> Vec<u8> {
    let synced = synced.to_le_bytes();
    [&synced[..], &checksum(&[&synced]).to_le_bytes()].concat()
}

/// Covers the index, so that an entry is valid in its own place only.
fn entry_checksum(index: u64, payload: &[u8]) -> u32 {
    checksum(&[&index.to_le_bytes(), &(payload.len() as u32).to_le_bytes(), payload])
}

fn decode(mut bytes: &[u8], index: u64) -> Option<&[u8]> {
    let (len, crc) = (bytes.try_get_u32_le().ok()?, bytes.try_get_u32_le().ok()?);
    bytes.get(..len as usize).filter(|payload| entry_checksum(index, payload) == crc)
}
