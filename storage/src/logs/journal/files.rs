//! Journal files: writing a round, preparing a file, and reading rounds back.
//!
//! A round is a header and some ops, and starts on a sector boundary. The header's checksum covers the
//! file's generation and the round's position, so what a recycled file held before never passes. Rounds
//! are numbered, and each is written only after the one before it was synced. So a bad round that a good
//! one follows is damage, and only the last can be torn.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};

use super::{Op, Resume};
use crate::error::Context;
use crate::fs::{BLOCK_BYTES, Mode};
use crate::{Error, File, Fs, checksum};

const SECTOR: usize = 512;
const HEADER_LEN: usize = 24;
const ZERO_BLOCKS_PER_SYNC: u64 = 256;
static ZEROS: [u8; BLOCK_BYTES] = [0; _];

fn path(dir: &Path, generation: u64) -> PathBuf {
    dir.join(format!("{generation:020}.journal"))
}

/// The generations of the files in `dir`, rising.
pub fn list(fs: &dyn Fs, dir: &Path) -> Result<Vec<u64>, Error> {
    let names = fs.list(dir).optional("list", dir)?.unwrap_or_default();
    Ok(names.iter().filter_map(|name| name.strip_suffix(".journal")?.parse().ok()).collect())
}

fn header_checksum(salt: u64, generation: u64, position: u64, fields: &[u8]) -> u32 {
    checksum(&[&salt.to_le_bytes(), &generation.to_le_bytes(), &position.to_le_bytes(), fields])
}

/// A file that is ready for rounds.
#[derive(Clone, Debug)]
pub struct JournalFile {
    pub generation: u64,
    /// The bytes that are allocated. Rounds may go past them, and then sync more slowly.
    pub capacity: u64,
    handle: Arc<dyn File>,
    path: Arc<Path>,
}

#[derive(Debug)]
pub struct Round {
    pub file: JournalFile,
    pub salt: u64,
    pub position: u64,
    pub number: u64,
    /// Its encoded ops.
    pub body: Vec<Bytes>,
}

impl Round {
    /// The room that the round takes in its file. It is whole blocks, so that one bad block cannot destroy both a round
    /// and the next, which vouches for it.
    pub fn room(&self) -> u64 {
        (HEADER_LEN + self.body_len()).next_multiple_of(BLOCK_BYTES) as u64
    }

    pub fn write(&self) -> Result<(), Error> {
        let mut parts = Vec::with_capacity(self.body.len() + 2);
        parts.extend(self.body.iter().map(|piece| &piece[..]));
        let mut header = Vec::with_capacity(HEADER_LEN);
        header.put_u64_le(self.number);
        header.put_u64_le(self.body_len() as u64);
        header.put_u32_le(checksum(&parts));
        header.put_u32_le(header_checksum(self.salt, self.file.generation, self.position, &header));
        parts.insert(0, &header);
        parts.push(&ZEROS[..self.room() as usize - HEADER_LEN - self.body_len()]);
        self.file.handle.write_uncached(self.position, &parts).context("write", &self.file.path)?;
        self.file.handle.sync().context("sync", &self.file.path)
    }

    fn body_len(&self) -> usize {
        self.body.iter().map(Bytes::len).sum()
    }
}

/// Makes the file for a generation, away from the path of acknowledgements.
#[derive(Debug)]
pub struct Prepare {
    pub dir: PathBuf,
    pub generation: u64,
    pub capacity: u64,
    /// Generations that no checkpoint needs. The first is recycled, and the others are removed.
    pub obsolete: Vec<u64>,
}

impl Prepare {
    pub fn run(&self, fs: &dyn Fs) -> Result<JournalFile, Error> {
        let new = path(&self.dir, self.generation);
        for (i, &generation) in self.obsolete.iter().enumerate() {
            let old = path(&self.dir, generation);
            if i == 0 { fs.rename(&old, &new) } else { fs.remove(&old) }.context("recycle", &old)?;
        }
        let handle = fs.open(&new, Mode::Create).context("create", &new)?;
        let mut size = handle.size().context("read", &new)?;
        // Real zeros, since the first write to merely reserved space must sync metadata too. Rounds wait
        // behind each sync: smaller ones would delay many rounds, and larger ones would delay a few for long.
        while size < self.capacity {
            let blocks = (self.capacity - size).div_ceil(BLOCK_BYTES as u64).min(ZERO_BLOCKS_PER_SYNC);
            handle.write_uncached(size, &vec![&ZEROS[..]; blocks as usize]).context("write", &new)?;
            handle.sync().context("sync", &new)?;
            size += blocks * BLOCK_BYTES as u64;
        }
        handle.release(0..size);
        fs.sync_dir(&self.dir).context("sync", &self.dir)?;
        Ok(JournalFile { generation: self.generation, capacity: size, handle, path: new.into() })
    }
}

/// The header of a round, which is not confirmed yet.
struct Header {
    number: u64,
    len: usize,
    body_crc: u32,
    /// Its checksum, less that of its fields with `salt`: zero if the salt is right. Since a CRC is linear, any other
    /// salt leaves the same residue in all rounds of a file.
    residue: u32,
}

impl Header {
    fn at(bytes: &[u8], position: usize, generation: u64, salt: u64) -> Option<Header> {
        let (mut fields, mut crc) = bytes.get(position..position + HEADER_LEN)?.split_at(HEADER_LEN - 4);
        let residue = crc.get_u32_le() ^ header_checksum(salt, generation, position as u64, fields);
        Some(Header {
            number: fields.get_u64_le(),
            len: fields.get_u64_le() as usize,
            body_crc: fields.get_u32_le(),
            residue,
        })
    }

    fn body(&self, bytes: &Bytes, position: usize) -> Option<Bytes> {
        let body = bytes[position + HEADER_LEN..].get(..self.len)?;
        (checksum(&[body]) == self.body_crc).then(|| bytes.slice_ref(body))
    }

    fn room(&self) -> usize {
        (HEADER_LEN + self.len).next_multiple_of(SECTOR)
    }
}

fn read_file(fs: &dyn Fs, path: &Path) -> Result<Bytes, Error> {
    let file = fs.open(path, Mode::Read).optional("open", path)?;
    Ok(file.ok_or_else(|| Error::damaged(path, "it is missing"))?.read_all().context("read", path)?.into())
}

/// Adds the ops of all whole rounds from `resume` on. After an error `ops` has those before the damage.
pub fn read(
    fs: &dyn Fs,
    dir: &Path,
    generations: &[u64],
    resume: Resume,
    ops: &mut Vec<Op>,
) -> Result<(), Error> {
    let mut expected = resume.round;
    for generation in resume.generation..=generations.last().copied().unwrap_or(0).max(resume.generation) {
        let path = path(dir, generation);
        let bytes = read_file(fs, &path)?;
        let mut position = if generation == resume.generation { resume.position as usize } else { 0 };
        while let Some(header) = Header::at(&bytes, position, generation, resume.salt) {
            let number = header.number;
            if header.residue == 0 && number != expected {
                let what =
                    format!("round {number} is at byte {position}, but round {expected} is unreadable");
                return Err(Error::damaged(&path, what));
            }
            let Some(mut body) = (header.residue == 0).then(|| header.body(&bytes, position)).flatten()
            else {
                position += SECTOR;
                continue;
            };
            while !body.is_empty() {
                let unknown = || Error::damaged(&path, format!("round {number} holds an unknown change"));
                ops.push(Op::decode(&mut body).ok_or_else(unknown)?);
            }
            expected += 1;
            position += header.room();
        }
    }
    Ok(())
}

/// The ops of every round that is whole, in order, whatever is missing between them.
///
/// With the checkpoints the `salt` may be lost. A file's first round then shows which others belong with it.
pub fn read_intact_rounds(
    fs: &dyn Fs,
    dir: &Path,
    generations: &[u64],
    salt: Option<u64>,
) -> Result<Vec<Op>, Error> {
    let mut ops = Vec::new();
    for &generation in generations {
        let (bytes, mut position) = (read_file(fs, &path(dir, generation))?, 0);
        let header_at = |position| Header::at(&bytes, position, generation, salt.unwrap_or(0));
        let residue = if salt.is_some() { Some(0) } else { header_at(0).map(|first| first.residue) };
        while let Some(header) = header_at(position) {
            let body = (Some(header.residue) == residue).then(|| header.body(&bytes, position)).flatten();
            position += if body.is_some() { header.room() } else { SECTOR };
            let mut body = body.unwrap_or_default();
            ops.extend(std::iter::from_fn(|| Op::decode(&mut body)));
        }
    }
    Ok(ops)
}
