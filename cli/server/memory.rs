//! Gives freed memory back to the system.
//!
//! mimalloc releases memory a few seconds after it was freed, but looks for it only while threads allocate. A node
//! that falls idle would keep its peak.

use std::time::Duration;

const RELEASE_EVERY: Duration = Duration::from_secs(1);

/// Releasing much memory takes milliseconds, so it has a thread of its own.
pub fn release_regularly() {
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
