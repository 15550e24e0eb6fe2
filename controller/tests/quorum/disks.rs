//! Disks that are slow, or hang.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use raftline_storage::SimFs;
use raftline_storage::fs::{Call, HookedFs};
use tokio_util::sync::CancellationToken;

pub fn with_slow_syncs(disk: SimFs, delay: Duration) -> Arc<HookedFs> {
    Arc::new(HookedFs::new(disk, move |call| {
        if call == Call::Sync {
            std::thread::sleep(delay);
        }
    }))
}

/// Writing the snapshot cancels `stalled`, and hangs until the sender is dropped.
pub fn with_hung_snapshot(disk: SimFs, stalled: CancellationToken) -> (Arc<HookedFs>, mpsc::Sender<()>) {
    let (hold, released) = mpsc::channel();
    let released = Mutex::new(released);
    let disk = HookedFs::new(disk, move |call| {
        if matches!(call, Call::Rename { to } if to.ends_with("raft/snapshot")) {
            stalled.cancel();
            _ = released.lock().unwrap().recv();
        }
    });
    (Arc::new(disk), hold)
}
