//! Decides when the allocator tidies up, and gives freed memory back to the system.
//!
//! Left alone, mimalloc does both inside some allocation, which then takes milliseconds, often under a shard's lock.
//! And a node that falls idle allocates nothing, and would keep its peak.
//!
//! Unless a collection is forced, mimalloc releases only pages that have been empty for seconds. Under a light but steady
//! load every page is used again before that, if only for one block, so the resident size never falls. A node that is
//! not busy therefore forces its collections. A busy node does not, since it is about to need all of that memory again.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

const RELEASE_EVERY: Duration = Duration::from_secs(1);
/// A process that uses this much between two releases is busy.
const BUSY_CPU_TIME: Duration = Duration::from_millis(200);
/// The most that mimalloc allows between two of its own rounds, in allocations that miss its fast path.
const SELDOM: std::ffi::c_long = 1_000_000;

static IS_QUIET: AtomicBool = AtomicBool::new(false);

/// Releasing much memory takes milliseconds, so it has a thread of its own.
pub fn release_regularly() {
    mimalloc::option_set(mimalloc::sys::mi_option_generic_collect, SELDOM);
    let work = || {
        loop {
            let before = cpu_time();
            std::thread::sleep(RELEASE_EVERY);
            let is_quiet = cpu_time().saturating_sub(before) < BUSY_CPU_TIME;
            mimalloc::collect(is_quiet);
            // Only now, so that no other thread is left to release what a burst has freed.
            IS_QUIET.store(is_quiet, Ordering::Relaxed);
        }
    };
    if let Err(error) = std::thread::Builder::new().name("memory".into()).spawn(work) {
        tracing::warn!("an idle node will keep its freed memory: cannot start a thread: {error}");
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// A long-lived thread that allocates buffers must call this between its tasks, with no lock held. Only a thread itself
/// can give up its empty pages.
pub fn tidy_this_thread() {
    thread_local! {
        static LAST: Cell<Instant> = Cell::new(Instant::now());
    }
    if LAST.get().elapsed() >= RELEASE_EVERY {
        mimalloc::collect(IS_QUIET.load(Ordering::Relaxed));
        LAST.set(Instant::now());
    }
}
