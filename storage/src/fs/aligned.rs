//! Buffers for direct I/O.
//!
//! Threads share the large ones, so there are no more of those than transfers at once. Each lasts as long as the
//! thread that made it, and threads end when they are idle.

use std::cell::RefCell;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Weak};

use memmap2::{Advice, MmapMut};
use parking_lot::Mutex;
use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// A transfer of up to this size has no need of a huge page.
const SMALL_BYTES: usize = 64 << 10;

/// The large buffers that nobody uses now.
static FREE: Mutex<Vec<Weak<Mutex<Buffer>>>> = Mutex::new(Vec::new());

thread_local! {
    static SMALL: RefCell<Option<Buffer>> = const { RefCell::new(None) };
    static MADE_HERE: RefCell<Vec<Arc<Mutex<Buffer>>>> = const { RefCell::new(Vec::new()) };
}

/// Lends out whole, aligned blocks: `wanted` bytes or more, up to a huge page.
pub fn with_buffer<T>(wanted: usize, work: impl FnOnce(&mut [u8]) -> io::Result<T>) -> io::Result<T> {
    if wanted <= SMALL_BYTES {
        return SMALL.with_borrow_mut(|small| match small {
            Some(buffer) => work(buffer.blocks()),
            None => work(small.insert(Buffer::small()?).blocks()),
        });
    }
    let buffer = match std::iter::from_fn(|| FREE.lock().pop()).find_map(|free| free.upgrade()) {
        Some(buffer) => buffer,
        None => {
            let buffer = Arc::new(Mutex::new(Buffer::large()?));
            MADE_HERE.with_borrow_mut(|made| made.push(buffer.clone()));
            buffer
        }
    };
    let result = work(buffer.lock().blocks());
    FREE.lock().push(Arc::downgrade(&buffer));
    result
}

struct Buffer {
    map: MmapMut,
    range: Range<usize>,
}

impl Buffer {
    fn blocks(&mut self) -> &mut [u8] {
        &mut self.map[self.range.clone()]
    }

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
