//! The time that a broker goes by.
//!
//! That is its wall clock, for as long as it is close to the time that most nodes agreed on, carried forward by the
//! monotonic clock. A wall clock that is further off is not used at all, so it neither stamps, refuses nor deletes.
//!
//! The time is *in doubt*, and nothing expires, until the nodes have agreed once in this run. It is also in doubt for
//! a steady period after the agreed time itself has jumped. That is what happens when all nodes share one machine.

use std::time::Duration;

use raftline_proto::Now;
use raftline_proto::time::CLOCK_TOLERANCE_MS;

/// If a broker starts this long after it last ran, its clock may have jumped in between.
const LONGEST_UNDOUBTED_GAP_MS: i64 = 2 * 3_600_000;

#[derive(Clone, Copy, Debug)]
pub struct AgreedClock {
    /// The Unix time less the uptime.
    origin_ms: i64,
    trust: Trust,
}

#[derive(Clone, Copy, Debug)]
enum Trust {
    /// The clocks have not been compared yet. Holds the last time that the broker trusted before it restarted.
    Unconfirmed(Option<i64>),
    /// The uptime from which the time is not in doubt.
    From(Duration),
}

impl AgreedClock {
    /// `own` is by the machine's clocks, here and below. Time does not run backwards from one run to the next.
    pub fn new(own: Now, last_known_ms: Option<i64>) -> AgreedClock {
        let unix_ms = own.unix_ms.max(last_known_ms.unwrap_or(i64::MIN));
        AgreedClock { origin_ms: origin(unix_ms, own), trust: Trust::Unconfirmed(last_known_ms) }
    }

    pub fn now(&self, own: Now) -> Now {
        let is_right = self.is_near(origin(own.unix_ms, own));
        Now {
            uptime: own.uptime,
            unix_ms: if is_right {
                own.unix_ms
            } else {
                self.origin_ms.saturating_add(own.uptime.as_millis() as i64)
            },
            is_doubted: !matches!(self.trust, Trust::From(since) if own.uptime >= since),
        }
    }

    /// Most nodes' clocks show `unix_ms` now. Returns whether that is a jump, after which nothing expires for `steady`.
    pub fn on_agreed(&mut self, unix_ms: i64, steady: Duration, own: Now) -> bool {
        let (has_jumped, since) = match self.trust {
            Trust::Unconfirmed(last) => {
                let usual = -CLOCK_TOLERANCE_MS..=LONGEST_UNDOUBTED_GAP_MS;
                let started_ms = origin(unix_ms, own);
                (last.is_some_and(|last| !usual.contains(&started_ms.saturating_sub(last))), Duration::ZERO)
            }
            Trust::From(since) => (!self.is_near(origin(unix_ms, own)), since),
        };
        self.origin_ms = origin(unix_ms, own);
        self.trust =
            Trust::From(if has_jumped { own.uptime + steady } else { since.min(own.uptime + steady) });
        has_jumped
    }

    fn is_near(&self, origin_ms: i64) -> bool {
        self.origin_ms.abs_diff(origin_ms) <= CLOCK_TOLERANCE_MS as u64
    }
}

fn origin(unix_ms: i64, at: Now) -> i64 {
    unix_ms.saturating_sub(at.uptime.as_millis() as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: i64 = 1_800_000_000_000;
    const YEAR: i64 = 365 * 86_400_000;
    const STEADY: Duration = Duration::from_secs(600);

    /// The machine's clocks after `seconds`, if its wall clock is off by `error`.
    fn own(seconds: i64, error: i64) -> Now {
        Now::new(Duration::from_secs(seconds as u64), START + seconds * 1000 + error)
    }

    #[test]
    fn a_wall_clock_that_jumps_alone_is_not_used_even_with_no_controller_to_ask() {
        let mut clock = AgreedClock::new(own(0, 0), Some(START - 60_000));
        assert!(!clock.on_agreed(START + 1000, STEADY, own(1, 0)));
        for error in [YEAR, -YEAR] {
            assert_eq!(clock.now(own(3600, error)), own(3600, 0));
        }
        assert_eq!(clock.now(own(2, 1000)), own(2, 1000));
    }

    #[test]
    fn a_clock_that_is_wrong_from_the_start_expires_nothing_and_then_takes_the_agreed_time() {
        let mut clock = AgreedClock::new(own(0, YEAR), Some(START - 60_000));
        assert_eq!(clock.now(own(86_400, YEAR)).expiry_ms(), i64::MIN);
        clock.on_agreed(START + 1000, STEADY, own(1, YEAR));
        assert_eq!(clock.now(own(2, YEAR)), own(2, 0));
        assert_eq!(AgreedClock::new(own(0, -YEAR), Some(START)).now(own(0, -YEAR)).unix_ms, START);
    }

    #[test]
    fn after_all_clocks_jump_together_nothing_expires_for_the_steady_period() {
        let mut running = AgreedClock::new(own(0, 0), None);
        running.on_agreed(START, STEADY, own(0, 0));
        for mut clock in [running, AgreedClock::new(own(0, YEAR), Some(START))] {
            assert!(clock.on_agreed(START + YEAR + 1000, STEADY, own(1, YEAR)));
            assert!(!clock.on_agreed(START + YEAR + 600_000, STEADY, own(600, YEAR)));
            assert_eq!(clock.now(own(600, YEAR)), Now { is_doubted: true, ..own(600, YEAR) });
            assert_eq!(clock.now(own(601, YEAR)), own(601, YEAR));
        }
    }
}
