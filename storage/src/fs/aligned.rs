//! Each thread's buffer for direct I/O. It lasts as long as its thread.

use std::cell::RefCell;
use std::io;
use std::ops::Range;

use memmap2::{Advice, MmapMut};
use parking_lot::Mutex;
use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// A thread that moves no more than this at once has no need of a huge page.
const SMALL_BYTES: usize = 64 << 10;

thread_local! {
    static BUFFER: RefCell<Option<Buffer>> = const { RefCell::new(None) };
}

/// Lends out whole, aligned blocks: `wanted` bytes or more, up to a huge page.
pub fn with_buffer<T>(wanted: usize, work: impl FnOnce(&mut [u8]) -> io::Result<T>) -> io::Result<T> {
    BUFFER.with_borrow_mut(|buffer| {
        let buffer = match buffer {
            Some(buffer) if buffer.range.len() >= wanted.min(HUGE_PAGE_BYTES) => buffer,
            _ => buffer.insert(if wanted > SMALL_BYTES { Buffer::large() } else { Buffer::small() }?),
        };
        work(&mut buffer.map[buffer.range.clone()])
    })
}

struct Buffer {
    map: MmapMut,
    range: Range<usize>,
}

impl Buffer {
    fn small() -> io::Result<Buffer> {
        Ok(Buffer { map: MmapMut::map_anon(SMALL_BYTES)?, range: 0..SMALL_BYTES })
    }

    /// One huge page, if the kernel has one. A disk, and above all a virtual one, moves one piece of
    /// physical memory much faster than hundreds.
    fn large() -> io::Result<Buffer> {
        static SWITCH: Mutex<()> = Mutex::new(());
        let mut map = MmapMut::map_anon(2 * HUGE_PAGE_BYTES)?;
        let start = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES;
        _ = map.advise_range(Advice::HugePage, start, HUGE_PAGE_BYTES);
        // The allocator turns huge pages off for the whole process, since they would bloat its heap.
        let _alone = SWITCH.lock();
        let were_off = transparent_huge_pages_are_disabled() == Ok(true);
        let switch = |off| _ = were_off.then(|| disable_transparent_huge_pages(off));
        switch(false);
        map[start] = 1;
        switch(true);
        Ok(Buffer { map, range: start..start + HUGE_PAGE_BYTES })
    }
}
