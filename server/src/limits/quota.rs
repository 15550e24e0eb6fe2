//! Byte rates per user. Each node counts for itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Flow;

/// A user who has been quiet may take this much time's worth at once.
const BURST: Duration = Duration::from_secs(1);

/// The time by which the bytes so far are paid for, and at which rate.
type Account = (Instant, u64);

/// For each user and flow.
#[derive(Default)]
pub(crate) struct Quotas(Mutex<HashMap<Arc<str>, [Account; 2]>>);

impl Quotas {
    /// Counts `bytes`, and returns how long the user must pause to be back within `rate`.
    pub fn charge(&self, user: &Arc<str>, flow: Flow, rate: u64, bytes: usize) -> Duration {
        let (now, mut users) = (Instant::now(), self.0.lock());
        let (paid, at_rate) = &mut users.entry(user.clone()).or_insert([(now, rate); 2])[flow as usize];
        // A quota that is raised takes effect at once, on what is owed too.
        let owed = paid.saturating_duration_since(now).as_secs_f64() * *at_rate as f64 + bytes as f64;
        let due = Duration::from_secs_f64((owed / rate.max(1) as f64).min(u32::MAX.into()));
        (*paid, *at_rate) = (now + due, rate);
        due.saturating_sub(BURST)
    }

    pub fn sweep(&self) {
        let now = Instant::now();
        self.0.lock().retain(|_, flows| flows.iter().any(|(paid, _)| *paid > now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_user_pauses_for_what_exceeds_a_second_of_its_rate_and_others_do_not() {
        let (quotas, user) = (Quotas::default(), "a".into());
        assert_eq!(quotas.charge(&user, Flow::In, 1000, 1000), Duration::ZERO);
        assert_eq!(quotas.charge(&user, Flow::In, 1000, 3000), Duration::from_secs(3));
        assert_eq!(quotas.charge(&user, Flow::Out, 1000, 500), Duration::ZERO);
        assert_eq!(quotas.charge(&"b".into(), Flow::In, 1000, 500), Duration::ZERO);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(quotas.charge(&user, Flow::In, 1000, 0), Duration::from_secs(2));
        assert_eq!(quotas.charge(&user, Flow::In, 3000, 0), Duration::ZERO);
        tokio::time::advance(Duration::from_secs(2)).await;
        quotas.sweep();
        assert!(quotas.0.lock().is_empty());
    }
}
