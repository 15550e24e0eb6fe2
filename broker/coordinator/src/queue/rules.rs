//! The settings of a group that its share partitions go by, and their limits.

use std::time::Duration;

use raftline_metadata::GroupSettings;
use raftline_replication::Isolation;

/// While this many records of a partition wait to be delivered again, or for their dead letters, no new one is delivered.
pub const MAX_WAITING: u64 = 50_000;
pub const MAX_DELAY: Duration = Duration::from_secs(7 * 24 * 60 * 60);

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub lock: Duration,
    pub delivery_limit: u16,
    pub max_locks: u64,
    pub max_waiting: u64,
    pub renews: bool,
    pub isolation: Isolation,
    pub session_timeout: Duration,
    pub backoff: Duration,
    pub backoff_multiplier: u32,
    pub max_backoff: Duration,
    pub has_dead_letters: bool,
}

impl Rules {
    pub fn of(settings: &GroupSettings) -> Rules {
        Rules {
            lock: settings.lock,
            delivery_limit: settings.delivery_limit,
            max_locks: settings.max_locks,
            max_waiting: MAX_WAITING,
            renews: settings.renews,
            isolation: if settings.reads_committed { Isolation::Committed } else { Isolation::Uncommitted },
            session_timeout: settings.share_session_timeout,
            backoff: settings.backoff,
            backoff_multiplier: settings.backoff_multiplier,
            max_backoff: settings.max_backoff,
            has_dead_letters: settings.dead_letter_topic.is_some(),
        }
    }

    /// The maximum bounds the growth, and never shortens the first delay.
    pub(super) fn backoff_after(&self, deliveries: u16) -> Duration {
        let factor = self.backoff_multiplier.saturating_pow(deliveries.saturating_sub(1).into());
        self.backoff.saturating_mul(factor).min(self.max_backoff.max(self.backoff)).min(MAX_DELAY)
    }

    /// How many records may go in one response with a record that has had this many `deliveries`, if that is limited.
    /// A record that crashes its worker would otherwise use up the deliveries of all that came with it. So from half
    /// the limit on the responses shrink, and a last delivery has no company.
    pub(super) fn company_after(&self, deliveries: u16, usual: u64) -> Option<u64> {
        if deliveries > 0 && deliveries + 1 >= self.delivery_limit {
            return Some(1);
        }
        let excess = deliveries.checked_sub(self.delivery_limit.div_ceil(2).max(2))?;
        Some(usual.checked_shr(u32::from(excess) + 1).unwrap_or(0).max(1))
    }
}
