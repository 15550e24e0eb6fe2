//! The broker's [`AgreedClock`], on the machine's real clocks.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use raftline_proto::Now;
use raftline_replication::condition::AgreedClock;

#[derive(Clone)]
pub struct Clock {
    own: raftline_proto::Clock,
    agreed: Arc<RwLock<AgreedClock>>,
}

impl Clock {
    /// `last_known_ms` is the last time that an earlier run was sure of.
    pub fn start(last_known_ms: Option<i64>) -> Clock {
        let own = raftline_proto::Clock::start();
        Clock { own, agreed: Arc::new(RwLock::new(AgreedClock::new(own.now(), last_known_ms))) }
    }

    pub fn now(&self) -> Now {
        self.agreed.read().now(self.own.now())
    }

    /// By the machine's own clocks, right or wrong.
    pub fn own(&self) -> Now {
        self.own.now()
    }

    pub fn on_agreed(&self, unix_ms: i64, steady: Duration) {
        let has_jumped = self.agreed.write().on_agreed(unix_ms, steady, self.own.now());
        if has_jumped {
            let steady = raftline_proto::units::format_duration(steady);
            tracing::warn!(
                "the cluster's time has jumped since this broker last knew it: nothing expires for {steady}"
            );
        }
    }
}
