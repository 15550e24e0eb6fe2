//! When the replicas' periodic work is due, and when a follower's lag counts.

use std::time::Duration;

use raftline_proto::Now;

/// A gap this long between ticks means that this broker stood still, not its followers.
const PAUSE: Duration = Duration::from_secs(1);
const SLOW_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Timings {
    /// How long a follower may take to reach the leader's end before it leaves the ISR.
    pub replica_lag: Duration,
    /// How often retention looks at every partition.
    pub retention_check: Duration,
}

pub(super) struct Schedule {
    timings: Timings,
    last_tick: Duration,
    last_slow_tick: Duration,
    last_retention: Duration,
    running_since: Duration,
}

impl Schedule {
    pub fn new(timings: Timings, Now { uptime, .. }: Now) -> Self {
        Self {
            timings,
            last_tick: uptime,
            last_slow_tick: uptime,
            last_retention: uptime,
            running_since: uptime,
        }
    }

    pub fn on_tick(&mut self, now: Now) {
        if now.since(std::mem::replace(&mut self.last_tick, now.uptime)) > PAUSE {
            self.running_since = now.uptime;
        }
    }

    pub fn is_retention_due(&mut self, now: Now) -> bool {
        due(&mut self.last_retention, self.timings.retention_check, now)
    }

    pub fn is_slow_tick_due(&mut self, now: Now) -> bool {
        due(&mut self.last_slow_tick, SLOW_INTERVAL, now)
    }

    /// See [`Surroundings`](super::leader::Surroundings).
    pub fn overdue_before(&self, now: Now) -> Option<Duration> {
        now.uptime.checked_sub(self.timings.replica_lag).filter(|&limit| limit > self.running_since)
    }
}

/// Whether `interval` has passed since `last`; if so, it starts again.
fn due(last: &mut Duration, interval: Duration, now: Now) -> bool {
    let due = now.since(*last) >= interval;
    if due {
        *last = now.uptime;
    }
    due
}
