//! What the tasks of the producer and the consumer share.

use std::time::Duration;

use raftline_proto::Clock;

/// Sleeps until a core's next deadline, or for ever if it has none.
pub(crate) async fn sleep_until(clock: &Clock, uptime: Option<Duration>) {
    match uptime {
        Some(uptime) => tokio::time::sleep(uptime.saturating_sub(clock.now().uptime)).await,
        None => std::future::pending().await,
    }
}
