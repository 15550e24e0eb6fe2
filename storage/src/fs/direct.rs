//! Direct I/O on Linux, which spares the kernel finding, filling and later freeing pages of its cache.
//!
//! The partial block at the end of a write goes through the page cache, so a file has the size that it would have
//! without direct I/O. The partial block at its start is read, and written again whole, as the page cache would do.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, IoSliceMut};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::OnceLock;

use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{Errno, ReadWriteFlags, preadv2};

use super::BLOCK_BYTES;
use super::aligned::with_buffer;

/// A shorter read goes through the page cache, which reads ahead.
const MIN_READ_BYTES: usize = 256 << 10;

/// A second descriptor of an open file, made when it is first needed. It holds `None` if the file system refuses
/// direct I/O.
#[derive(Debug, Default)]
pub struct Direct(OnceLock<Option<File>>);

impl Direct {
    pub fn write(&self, cached: &File, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        let mut head = [0; BLOCK_BYTES];
        let head = &mut head[..position as usize % BLOCK_BYTES];
        let mut position = position - head.len() as u64;
        // A file that damage has cut short gets a hole, as from any other write.
        cached.read_at(head, position)?;
        let mut left = head.len() + parts.iter().map(|part| part.len()).sum::<usize>();
        let mut source = Gather { current: head, rest: parts };
        with_buffer(left, |buffer| {
            while left > 0 {
                let is_whole = left >= BLOCK_BYTES;
                let len = if is_whole { (left - left % BLOCK_BYTES).min(buffer.len()) } else { left };
                let bytes = &mut buffer[..len];
                source.fill(bytes);
                match is_whole
                    .then(|| self.file(cached))
                    .flatten()
                    .map(|file| file.write_all_at(bytes, position))
                {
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

    /// Adds to `into` what it can of a long range that is not in the page cache. The caller reads the rest, and so
    /// also meets any error.
    ///
    /// One page stands for the range. Asking for that page brings it into the cache, so a second reader of the range
    /// goes through the cache and leaves it there for a third, while a lone reader pushes nothing else out.
    pub fn read_if_uncached(&self, cached: &File, position: u64, len: usize, into: &mut Vec<u8>) {
        let is_uncached = || {
            let sample = (position + BLOCK_BYTES as u64).next_multiple_of(MIN_READ_BYTES as u64 / 2);
            preadv2(cached, &mut [IoSliceMut::new(&mut [0])], sample, ReadWriteFlags::NOWAIT)
                == Err(Errno::AGAIN)
        };
        let Some(file) = (len >= MIN_READ_BYTES && is_uncached()).then(|| self.file(cached)).flatten() else {
            return;
        };
        _ = with_buffer(len, |buffer| {
            while into.len() < len {
                let (at, left) = (position + into.len() as u64, len - into.len());
                let skipped = at as usize % BLOCK_BYTES;
                let asked = (skipped + left).next_multiple_of(BLOCK_BYTES).min(buffer.len());
                let read = file.read_at(&mut buffer[..asked], at - skipped as u64)?;
                into.extend_from_slice(buffer.get(skipped..read.min(skipped + left)).unwrap_or_default());
                if read < asked {
                    break;
                }
            }
            Ok(())
        });
    }

    fn file(&self, cached: &File) -> Option<&File> {
        // Not by its name, which may be another file's by now.
        let open = || {
            let writes = fcntl_getfl(cached).ok()?.contains(OFlags::RDWR);
            let path = format!("/proc/self/fd/{}", cached.as_raw_fd());
            OpenOptions::new()
                .read(true)
                .write(writes)
                .custom_flags(OFlags::DIRECT.bits() as i32)
                .open(path)
                .ok()
        };
        self.0.get_or_init(open).as_ref()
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
    fn uncached_and_cached_writes_of_any_size_make_one_file_that_reads_back() {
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
        file.sync().unwrap();
        for _ in 0..40 {
            file.release(0..u32::MAX.into());
            let (from, len) = (rng.usize(..whole.len()), rng.usize(..5 << 20));
            assert!(file.read_at(from as u64, len).unwrap() == whole[from..whole.len().min(from + len)]);
        }
    }
}
