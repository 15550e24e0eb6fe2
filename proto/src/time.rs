//! The time as cores see it. A core never reads a clock: its shell passes a [`Now`] in.

use std::ops::Add;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// Time since the process started. Never goes back, so timeouts use it.
    pub uptime: Duration,
    /// Milliseconds since the Unix epoch. May jump, so only timestamps and retention use it.
    pub unix_ms: i64,
}

impl Now {
    /// The time that has passed since an earlier `uptime`.
    pub fn since(self, uptime: Duration) -> Duration {
        self.uptime.saturating_sub(uptime)
    }
}

impl Add<Duration> for Now {
    type Output = Now;

    fn add(self, later: Duration) -> Now {
        Now { uptime: self.uptime + later, unix_ms: self.unix_ms + later.as_millis() as i64 }
    }
}

/// The real clock, for shells.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    started: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: Instant::now() }
    }

    pub fn now(&self) -> Now {
        Now { uptime: self.started.elapsed(), unix_ms: unix_ms() }
    }
}

pub fn unix_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}
