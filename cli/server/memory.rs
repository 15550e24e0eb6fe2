//! Decides when the allocator tidies up, and gives freed memory back to the system.
//!
//! Left alone, mimalloc does both inside some allocation, which then takes milliseconds, often under a shard's lock.
//! And a node that falls idle allocates nothing, and would keep its peak.

use std::cell::Cell;
use std::time::{Duration, Instant};

const RELEASE_EVERY: Duration = Duration::from_secs(1);
/// The most that mimalloc allows between two of its own rounds, in allocations that miss its fast path.
const SELDOM: std::ffi::c_long = 1_000_000;

/// Releasing much memory takes milliseconds, so it has a thread of its own.
pub fn release_regularly() {
    mimalloc::option_set(mimalloc::sys::mi_option_generic_collect, SELDOM);
    let work = || {
        loop {
            std::thread::sleep(RELEASE_EVERY);
            // Forcing it would also release what a busy node is about to use again.
            mimalloc::collect(false);
        }
    };
    if let Err(error) = std::thread::Builder::new().name("memory".into()).spawn(work) {
        tracing::warn!("an idle node will keep its freed memory: cannot start a thread: {error}");
    }
}

/// For a worker of the runtime that has nothing to do. Only a thread itself can take back what others have freed of its
/// memory.
pub fn tidy_this_thread() {
    thread_local! {
        static LAST: Cell<Instant> = Cell::new(Instant::now());
    }
    if LAST.get().elapsed() >= RELEASE_EVERY {
        mimalloc::collect(false);
        LAST.set(Instant::now());
    }
}
