//! A small file that is checksummed, versioned and replaced atomically.
//!
//! The layout is the magic, the caller's format version, the payload, and a CRC32C of all before it.

use std::path::Path;

use bytes::{Buf, Bytes};

use crate::error::Context;
use crate::fs::{self, Mode};
use crate::{Error, Fs, checksum};

const MAGIC: &[u8; 8] = b"raftline";
const HEADER_LEN: usize = MAGIC.len() + 4;

/// Replaces `path`. Once this returns the new contents are durable; a crash leaves the old or the new.
pub fn write(fs: &dyn Fs, path: &Path, version: u32, payload: &[u8]) -> Result<(), Error> {
    let version = version.to_le_bytes();
    let crc = checksum(&[MAGIC, &version, payload]).to_le_bytes();
    fs::replace(fs, path, &[MAGIC, &version, payload, &crc])
}

/// Returns the payload, or `None` if there is no such file. A version above `version` is refused.
pub fn read(fs: &dyn Fs, path: &Path, version: u32) -> Result<Option<Bytes>, Error> {
    let Some(file) = fs.open(path, Mode::Read).optional("open", path)? else { return Ok(None) };
    let mut bytes = Bytes::from(file.read_all().context("read", path)?);
    if bytes.len() < HEADER_LEN + 4 || !bytes.starts_with(MAGIC) {
        return Err(Error::damaged(path, "it does not start like a raftline file"));
    }
    if bytes.split_off(bytes.len() - 4).get_u32_le() != checksum(&[&bytes]) {
        return Err(Error::damaged(path, "it does not match its checksum"));
    }
    bytes.advance(MAGIC.len());
    Error::check_version(path, bytes.get_u32_le(), version)?;
    Ok(Some(bytes))
}
