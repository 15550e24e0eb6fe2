//! Limits how fast a leader fills the replicas that a move is adding.
//!
//! All of a broker's partitions draw on one token bucket. Each also earns an allowance of as many
//! bytes as are appended to it, so live traffic never counts against the rate: a copy gains on its
//! leader at that rate however fast the leader grows, and one that has caught up is never held back.

use std::time::Duration;

use parking_lot::Mutex;
use raftline_proto::Now;

/// The bucket holds what has come since the last fill, within these bounds. A burst holds up the producers' syncs.
const LEAST_BURST: Duration = Duration::from_millis(10);
const MOST_BURST: Duration = Duration::from_millis(250);
/// Every shard fills it at about the same time, and the first does for all.
const LEAST_PAUSE: Duration = Duration::from_millis(2);

/// Its lock is taken only for a replica that is being throttled.
pub(super) struct Throttle(Mutex<Bucket>);

struct Bucket {
    /// Below zero after a batch that was larger than what was left.
    tokens: f64,
    filled: Duration,
}

/// One follower's account for one partition.
#[derive(Default)]
pub(super) struct Allowance {
    bytes: i64,
    payer: Payer,
}

/// Who pays for the read that is under way.
#[derive(Clone, Copy, Default)]
enum Payer {
    #[default]
    Nobody,
    Allowance,
    /// After what the allowance covers.
    Bucket,
}

impl Allowance {
    pub fn earn(&mut self, bytes: usize) {
        self.bytes += bytes as i64;
    }

    pub fn is_left(&self) -> bool {
        self.bytes > 0
    }
}

impl Throttle {
    pub fn new(now: Now) -> Self {
        Self(Mutex::new(Bucket { tokens: 0.0, filled: now.uptime }))
    }

    pub fn fill(&self, bytes_per_second: u64, now: Now) {
        let Bucket { tokens, filled } = &mut *self.0.lock();
        let (rate, passed) = (bytes_per_second as f64, now.since(*filled));
        let burst = if passed < LEAST_PAUSE { MOST_BURST } else { passed.clamp(LEAST_BURST, MOST_BURST) };
        *tokens = (*tokens + rate * passed.as_secs_f64()).min(rate * burst.as_secs_f64());
        *filled = now.uptime.max(*filled);
    }

    pub fn is_open(&self) -> bool {
        self.0.lock().tokens > 0.0
    }

    /// How many bytes the next read may take, if there may be one. Pay for it with `charge`.
    pub fn grant(&self, allowance: &mut Allowance, throttled: bool) -> Option<usize> {
        let own = allowance.bytes.max(0) as usize;
        let (payer, limit) = match throttled.then(|| self.0.lock().tokens) {
            None => (Payer::Nobody, usize::MAX),
            Some(tokens) if tokens > 0.0 => (Payer::Bucket, own.saturating_add(tokens.ceil() as usize)),
            Some(_) => (Payer::Allowance, own),
        };
        allowance.payer = payer;
        (limit > 0).then_some(limit)
    }

    pub fn charge(&self, allowance: &mut Allowance, bytes: i64) {
        match allowance.payer {
            Payer::Nobody => allowance.bytes = 0,
            Payer::Allowance => allowance.bytes -= bytes,
            Payer::Bucket => {
                let own = allowance.bytes.clamp(0, bytes);
                allowance.bytes -= own;
                self.0.lock().tokens -= (bytes - own) as f64;
            }
        }
    }
}
