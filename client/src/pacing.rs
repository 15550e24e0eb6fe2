//! How soon to try again, and how often to ask for routes. No clock: times are passed in.

use std::time::Duration;

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
const SHORTEST_REFRESH_GAP: Duration = Duration::from_millis(20);

/// Longer timeouts are cut to this, so that adding one to a time cannot overflow.
pub(crate) const FOREVER: Duration = Duration::from_secs(10 * 365 * 86_400);

/// The pause before the next attempt. It is a share of the time lost so far, so a failover is noticed
/// quickly and a long outage causes little traffic.
pub(crate) fn pause(failing_for: Duration) -> Duration {
    (failing_for / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

/// Keeps one refresh of the routes going at a time, however many partitions want one.
#[derive(Debug, Default)]
pub(crate) struct Refresh {
    running: bool,
    urgent: bool,
    finished: Option<Duration>,
}

impl Refresh {
    pub fn hurry(&mut self) {
        self.urgent = true;
    }

    /// When the next refresh should start, given the `period` that applies if nothing is wrong.
    pub fn due(&self, period: Duration) -> Option<Duration> {
        let gap = if self.urgent { SHORTEST_REFRESH_GAP } else { period };
        (!self.running).then(|| self.finished.map_or(Duration::ZERO, |finished| finished + gap))
    }

    pub fn start(&mut self) {
        (self.running, self.urgent) = (true, false);
    }

    pub fn finish(&mut self, now: Duration) {
        (self.running, self.finished) = (false, Some(now));
    }
}
