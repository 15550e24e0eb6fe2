//! The sizes and times of the archive. The simulator makes them small.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// A reader gets and checks this much at a time.
    pub block_bytes: u64,
    /// A partition gets an object of its own when this much waits. Shared objects end at this size too.
    pub object_bytes: u64,
    /// It also gets one when it has shared objects with others for this long.
    pub shared_for: Duration,
    /// This many entries of a manifest are folded into a page.
    pub page_entries: usize,
    pub uploads_at_once: usize,
    /// A broker begins no upload this long after its round has asked for them.
    pub upload_time: Duration,
    /// How long the coordinators wait for the markers that are under way.
    pub marker_wait: Duration,
    /// The longest that they hold back other markers.
    pub hold: Duration,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            block_bytes: 2 << 20,
            object_bytes: 16 << 20,
            shared_for: Duration::from_secs(6 * 60 * 60),
            page_entries: 32,
            uploads_at_once: 6,
            upload_time: Duration::from_secs(20),
            marker_wait: Duration::from_millis(500),
            hold: Duration::from_secs(2),
        }
    }
}
