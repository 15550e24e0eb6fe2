//! This machine's own time, by which tokens and certificates expire.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub fn unix_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

pub fn time_until(end_unix_ms: i64) -> Duration {
    Duration::from_millis(end_unix_ms.saturating_sub(unix_ms()).max(0) as u64)
}
