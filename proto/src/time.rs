//! The time as cores see it. A core never reads a clock: its shell passes a [`Now`] in.

use std::ops::Add;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// Clocks that are further apart than this disagree.
pub const CLOCK_TOLERANCE_MS: i64 = 5 * 60_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// Time since the process started. Never goes back, so timeouts use it.
    pub uptime: Duration,
    /// Milliseconds since the Unix epoch. May jump, so only timestamps use it.
    pub unix_ms: i64,
    /// Nobody vouches for `unix_ms` yet.
    pub is_doubted: bool,
}

impl Now {
    pub const fn new(uptime: Duration, unix_ms: i64) -> Now {
        Now { uptime, unix_ms, is_doubted: false }
    }

    /// The Unix time by which to judge what has expired. While the time is in doubt, nothing has.
    pub fn expiry_ms(self) -> i64 {
        if self.is_doubted { i64::MIN } else { self.unix_ms }
    }

    /// The Unix time from which something's age is to count. While the time is in doubt it lies in the future, until
    /// its owner replaces it.
    pub fn birth_ms(self) -> i64 {
        if self.is_doubted { i64::MAX } else { self.unix_ms }
    }

    /// The time that has passed since an earlier `uptime`.
    pub fn since(self, uptime: Duration) -> Duration {
        self.uptime.saturating_sub(uptime)
    }
}

impl Add<Duration> for Now {
    type Output = Now;

    fn add(self, later: Duration) -> Now {
        Now { uptime: self.uptime + later, unix_ms: self.unix_ms + later.as_millis() as i64, ..self }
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
        Now::new(self.started.elapsed(), unix_ms())
    }
}

pub fn unix_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}
