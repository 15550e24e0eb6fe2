//! An external merge sort that keeps the highest offset of each key, in bounded memory.
//!
//! Sorted runs go to a scratch file in checksummed blocks. The file is unlinked as soon as it is open, so its
//! space comes back when the sort is dropped or the process dies.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::{Buf, Bytes};
use prost::encoding::{decode_varint, encode_varint};
use raftline_proto::PartitionId;
use raftline_proto::batch::crc32c;

use crate::File;
use crate::fs::Mode;
use crate::logs::disk::Disk;

const MAX_BLOCK_BYTES: usize = 64 << 10;
/// Blocks are small enough for this many runs to be merged at once, unless keys are large.
const MIN_FAN_IN: usize = 256;
/// A block's length and checksum.
const BLOCK_HEADER_BYTES: u64 = 12;

/// What a sort may use.
#[derive(Clone, Copy)]
pub struct Resources<'a> {
    pub disk: &'a Disk,
    /// It names the scratch file. A log has one pass at a time.
    pub id: PartitionId,
    pub memory: usize,
    pub disk_reserve: u64,
    /// Once it is set, the sort fails with `Interrupted`.
    pub stopped: &'a AtomicBool,
}

/// Items sort by rank, and then by key. Equal keys must have equal ranks.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Item {
    pub rank: u64,
    key: Vec<u8>,
    pub offset: u64,
}

/// An item in memory, whose key is in [`Sorter::keys`].
struct Slot {
    rank: u64,
    offset: u64,
    key: Range<u32>,
}

pub struct Sorter<'a> {
    slots: Vec<Slot>,
    keys: Vec<u8>,
    longest_key: usize,
    runs: Runs<'a>,
}

impl<'a> Sorter<'a> {
    pub fn new(resources: Resources<'a>) -> io::Result<Self> {
        let Resources { disk, id, memory, .. } = resources;
        let path = disk.logs.join(format!("{id}.sort"));
        let file = disk.fs.open(&path, Mode::Create)?;
        disk.fs.remove(&path)?;
        Ok(Sorter {
            // Growing would copy them. Only the part that is filled becomes resident.
            slots: Vec::with_capacity(memory / size_of::<Slot>()),
            keys: Vec::with_capacity(memory),
            longest_key: 0,
            runs: Runs { resources, file, size: 0, block: Vec::new(), finished: Vec::new() },
        })
    }

    pub fn push(&mut self, rank: u64, key: &[u8], offset: u64) -> io::Result<()> {
        let needed = (self.slots.len() + 1) * size_of::<Slot>() + self.keys.len() + key.len();
        if needed > self.runs.resources.memory.min(u32::MAX as usize) {
            self.spill()?;
        }
        let start = self.keys.len() as u32;
        self.keys.extend_from_slice(key);
        self.slots.push(Slot { rank, offset, key: start..self.keys.len() as u32 });
        self.longest_key = self.longest_key.max(key.len());
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        let key = |slot: &Slot| &self.keys[slot.key.start as usize..slot.key.end as usize];
        self.slots.sort_unstable_by_key(|slot| slot.rank);
        let start = self.runs.size;
        for ranked in self.slots.chunk_by_mut(|a, b| a.rank == b.rank) {
            ranked.sort_unstable_by(|a, b| key(a).cmp(key(b)));
            for same in ranked.chunk_by(|a, b| key(a) == key(b)) {
                let offset = same.iter().map(|slot| slot.offset).fold(0, u64::max);
                self.runs.write(same[0].rank, key(&same[0]), offset)?;
            }
        }
        self.slots.clear();
        self.keys.clear();
        self.runs.finish(start)
    }

    pub fn finish(mut self) -> io::Result<Sorted<'a>> {
        self.spill()?;
        let Sorter { mut runs, longest_key, slots, keys } = self;
        drop((slots, keys));
        // A run that is being read holds a block, which may end in a long key, and a copy of one key.
        let fan_in = (runs.resources.memory / (runs.block_bytes() + 2 * longest_key)).max(2);
        while runs.finished.len() > fan_in {
            let (mut merged, start) = (runs.merge(fan_in.min(runs.finished.len() - fan_in + 1))?, runs.size);
            while let Some(item) = merged.next()? {
                runs.write(item.rank, &item.key, item.offset)?;
            }
            runs.finish(start)?;
        }
        runs.merge(fan_in)
    }
}

/// The scratch file, and where its runs are.
struct Runs<'a> {
    resources: Resources<'a>,
    file: Arc<dyn File>,
    size: u64,
    block: Vec<u8>,
    /// None is empty.
    finished: Vec<Range<u64>>,
}

impl<'a> Runs<'a> {
    fn block_bytes(&self) -> usize {
        (self.resources.memory / MIN_FAN_IN).clamp(1, MAX_BLOCK_BYTES)
    }

    fn write(&mut self, rank: u64, key: &[u8], offset: u64) -> io::Result<()> {
        for number in [rank, offset, key.len() as u64] {
            encode_varint(number, &mut self.block);
        }
        self.block.extend_from_slice(key);
        if self.block.len() >= self.block_bytes() { self.flush() } else { Ok(()) }
    }

    /// The file takes at most half of the space above the reserve, so producers are not refused for its sake.
    fn flush(&mut self) -> io::Result<()> {
        let length = self.block.len() as u64;
        let size = self.size + BLOCK_HEADER_BYTES + length;
        let available = self.resources.disk.space().map_err(io::Error::other)?.available_bytes;
        if available.saturating_sub(self.resources.disk_reserve) < size + (size - self.size) {
            return Err(ErrorKind::StorageFull.into());
        }
        let checksum = crc32c(&self.block);
        self.file.write_at(self.size, &[&length.to_le_bytes(), &checksum.to_le_bytes(), &self.block])?;
        self.size = size;
        self.block.clear();
        Ok(())
    }

    /// Ends the run that began at `start`.
    fn finish(&mut self, start: u64) -> io::Result<()> {
        if !self.block.is_empty() {
            self.flush()?;
        }
        self.finished.extend(Some(start..self.size).filter(|run| !run.is_empty()));
        Ok(())
    }

    /// Takes up to `count` of the oldest runs.
    fn merge(&mut self, count: usize) -> io::Result<Sorted<'a>> {
        let runs = self.finished.drain(..count.min(self.finished.len()));
        let mut sorted = Sorted {
            file: self.file.clone(),
            stopped: self.resources.stopped,
            cursors: runs.map(|unread| Cursor { unread, block: Bytes::new() }).collect(),
            heads: BinaryHeap::new(),
            current: Item::default(),
        };
        for (run, cursor) in sorted.cursors.iter_mut().enumerate() {
            let mut item = Item::default();
            cursor.read(&*sorted.file, &mut item)?;
            sorted.heads.push(Reverse((item, run)));
        }
        Ok(sorted)
    }
}

/// The merge of some runs. A clone reads on from the same place.
#[derive(Clone)]
pub struct Sorted<'a> {
    file: Arc<dyn File>,
    stopped: &'a AtomicBool,
    cursors: Vec<Cursor>,
    /// The next item of each run that has one.
    heads: BinaryHeap<Reverse<(Item, usize)>>,
    current: Item,
}

impl Sorted<'_> {
    pub fn peek(&self) -> Option<&Item> {
        self.heads.peek().map(|Reverse((item, _))| item)
    }

    /// The next key, with its highest offset.
    pub fn next(&mut self) -> io::Result<Option<&Item>> {
        if self.stopped.load(Ordering::Relaxed) {
            return Err(ErrorKind::Interrupted.into());
        }
        loop {
            let Some(mut head) = self.heads.peek_mut() else { return Ok(None) };
            let Reverse((item, run)) = &mut *head;
            std::mem::swap(item, &mut self.current);
            if self.cursors[*run].read(&*self.file, item)? {
                drop(head);
            } else {
                PeekMut::pop(head);
            }
            if self.peek().is_none_or(|next| next.rank != self.current.rank || next.key != self.current.key) {
                return Ok(Some(&self.current));
            }
        }
    }
}

#[derive(Clone)]
struct Cursor {
    unread: Range<u64>,
    block: Bytes,
}

impl Cursor {
    /// Returns false at the end of the run.
    fn read(&mut self, file: &dyn File, into: &mut Item) -> io::Result<bool> {
        if self.block.is_empty() {
            if self.unread.is_empty() {
                return Ok(false);
            }
            self.read_block(file)?;
        }
        (into.rank, into.offset) = (decode_varint(&mut self.block)?, decode_varint(&mut self.block)?);
        let length = decode_varint(&mut self.block)? as usize;
        into.key.clear();
        into.key.extend_from_slice(&self.block[..length]);
        self.block.advance(length);
        Ok(true)
    }

    fn read_block(&mut self, file: &dyn File) -> io::Result<()> {
        let mut header = Bytes::from(file.read_at(self.unread.start, BLOCK_HEADER_BYTES as usize)?);
        let (length, checksum) = (header.try_get_u64_le()?, header.try_get_u32_le()?);
        let start = self.unread.start + BLOCK_HEADER_BYTES;
        let block = file.read_at(start, length.min(self.unread.end.saturating_sub(start)) as usize)?;
        if block.is_empty() || crc32c(&block) != checksum {
            return Err(io::Error::new(ErrorKind::InvalidData, "a block does not match its checksum"));
        }
        (self.unread.start, self.block) = (start + block.len() as u64, block.into());
        Ok(())
    }
}
