//! Direct I/O on Linux, which spares the kernel finding, filling and later freeing pages of its cache.
//!
//! Only the whole blocks of a write go that way. The partial blocks at its ends go through the page cache, so no
//! write touches a byte outside its range, and a file has the size that it would have without direct I/O.

use std::cell::RefCell;
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::OnceLock;

use rustix::fs::OFlags;

use super::BLOCK_BYTES;

/// The most that one call to the kernel writes, and so the largest buffer of a thread.
const MAX_WRITE_BYTES: usize = 2 << 20;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// A second descriptor of an open file, made when it is first needed.
#[derive(Debug)]
pub struct Direct {
    path: PathBuf,
    /// Holds `None` if the file system refuses direct I/O.
    file: OnceLock<Option<File>>,
}

impl Direct {
    pub fn new(path: PathBuf) -> Direct {
        Direct { path, file: OnceLock::new() }
    }

    pub fn write(&self, cached: &File, mut position: u64, parts: &[&[u8]]) -> io::Result<()> {
        let open =
            || OpenOptions::new().write(true).custom_flags(OFlags::DIRECT.bits() as i32).open(&self.path);
        let mut source = Gather { current: &[], rest: parts };
        let mut left: usize = parts.iter().map(|part| part.len()).sum();
        BUFFER.with_borrow_mut(|buffer| {
            let room = left.min(MAX_WRITE_BYTES) + BLOCK_BYTES;
            if buffer.len() < room {
                *buffer = vec![0; room.next_multiple_of(MAX_WRITE_BYTES / 8)];
            }
            let aligned = buffer.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
            while left > 0 {
                let to_boundary = position.wrapping_neg() as usize % BLOCK_BYTES;
                let is_whole = to_boundary == 0 && left >= BLOCK_BYTES;
                let len = match to_boundary {
                    0 if is_whole => (left - left % BLOCK_BYTES).min(MAX_WRITE_BYTES),
                    0 => left,
                    _ => left.min(to_boundary),
                };
                let bytes = &mut buffer[aligned..aligned + len];
                source.fill(bytes);
                let direct = is_whole.then(|| self.file.get_or_init(|| open().ok()).as_ref()).flatten();
                match direct.map(|file| file.write_all_at(bytes, position)) {
                    // The disk's blocks are larger than ours.
                    Some(Err(error)) if error.kind() == ErrorKind::InvalidInput => {
                        cached.write_all_at(bytes, position)?
                    }
                    Some(written) => written?,
                    None => cached.write_all_at(bytes, position)?,
                }
                (position, left) = (position + len as u64, left - len);
            }
            Ok(())
        })
    }
}

struct Gather<'a> {
    current: &'a [u8],
    rest: &'a [&'a [u8]],
}

impl Gather<'_> {
    fn fill(&mut self, mut into: &mut [u8]) {
        while !into.is_empty() {
            if self.current.is_empty() {
                (self.current, self.rest) = (self.rest[0], &self.rest[1..]);
            }
            let (now, later) = self.current.split_at(self.current.len().min(into.len()));
            let (filled, unfilled) = into.split_at_mut(now.len());
            filled.copy_from_slice(now);
            (self.current, into) = (later, unfilled);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::fs::Mode;
    use crate::{Fs, OsFs};

    #[test]
    fn uncached_and_cached_writes_of_any_size_make_one_file() {
        let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let (file, mut whole) = (OsFs.open(&dir.path().join("file"), Mode::Create).unwrap(), Vec::new());
        for round in 0..60 {
            let sizes = [0, 1, 4095, 4096, 4097, 70_000, if round % 20 == 0 { 2_200_000 } else { 8192 }];
            let mut parts: Vec<_> = (0..rng.usize(..5)).map(|_| vec![0; sizes[rng.usize(..7)]]).collect();
            parts.iter_mut().for_each(|part| rng.fill(part));
            let (position, slices) = (whole.len() as u64, Vec::from_iter(parts.iter().map(Vec::as_slice)));
            if rng.u8(..4) == 0 {
                file.write_at(position, &slices)
            } else {
                file.write_uncached(position, &slices)
            }
            .unwrap();
            whole.extend(parts.concat());
            assert_eq!(file.size().unwrap(), whole.len() as u64);
            let from = position.saturating_sub(5000);
            assert!(file.read_at(from, whole.len()).unwrap() == whole[from as usize..]);
        }
        assert!(file.read_all().unwrap() == whole);
    }
}
