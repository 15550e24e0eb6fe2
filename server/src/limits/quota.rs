//! What each tenant owes against its rates. Each node counts for itself.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use raftline_metadata::access::{Rate, Tenant};
use tokio::time::Instant;

/// Clients choose their ids and can have many addresses. Beyond this many that owe something, new ones share an account:
/// one for each user, and one for all the others.
const MAX_ACCOUNTS: usize = 100_000;

/// The time by which all so far is paid for, and at which rate.
type Account = (Instant, u64);

#[derive(Default)]
pub(crate) struct Quotas(Mutex<HashMap<(Tenant, Rate), Account>>);

/// A tenant who has been quiet may take this much time's worth at once.
fn burst(rate: Rate) -> Duration {
    Duration::from_secs(if rate == Rate::Changes { 10 } else { 1 })
}

impl Quotas {
    /// Counts `amount`, and returns how long the tenant must pause to be back within `limit`.
    pub fn charge(&self, tenant: Tenant, rate: Rate, limit: u64, amount: u64) -> Duration {
        self.with(tenant, rate, limit, |owed| {
            *owed += amount as f64;
            pause(*owed, rate, limit)
        })
    }

    /// Counts `amount` unless the tenant has used its burst up. An error says for how long.
    pub fn take(&self, tenant: Tenant, rate: Rate, limit: u64, amount: u64) -> Result<(), Duration> {
        self.with(tenant, rate, limit, |owed| {
            let wait = pause(*owed + 1.0, rate, limit);
            wait.is_zero().then(|| *owed += amount as f64).ok_or(wait)
        })
    }

    pub fn give_back(&self, tenant: Tenant, rate: Rate, limit: u64, amount: u64) {
        self.with(tenant, rate, limit, |owed| *owed = (*owed - amount as f64).max(0.0));
    }

    fn with<T>(&self, mut tenant: Tenant, rate: Rate, limit: u64, change: impl FnOnce(&mut f64) -> T) -> T {
        let (now, mut accounts) = (Instant::now(), self.0.lock());
        if accounts.len() >= MAX_ACCOUNTS && !accounts.contains_key(&(tenant.clone(), rate)) {
            tenant = Tenant { user: tenant.user, ..Tenant::default() };
        }
        let (paid, at_limit) = accounts.entry((tenant, rate)).or_insert((now, limit));
        // A quota that is raised takes effect at once, on what is owed too.
        let mut owed = paid.saturating_duration_since(now).as_secs_f64() * *at_limit as f64;
        let outcome = change(&mut owed);
        (*paid, *at_limit) = (now + due(owed, limit), limit);
        outcome
    }

    pub fn sweep(&self) {
        let now = Instant::now();
        self.0.lock().retain(|_, (paid, _)| *paid > now);
    }
}

fn due(owed: f64, limit: u64) -> Duration {
    Duration::from_secs_f64((owed / limit.max(1) as f64).min(u32::MAX.into()))
}

fn pause(owed: f64, rate: Rate, limit: u64) -> Duration {
    due(owed, limit).saturating_sub(burst(rate))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(id: usize) -> Tenant {
        Tenant { client: Some(id.to_string().into()), ..Tenant::default() }
    }

    #[tokio::test(start_paused = true)]
    async fn a_tenant_pauses_for_what_exceeds_a_second_of_its_rate_and_others_do_not() {
        let quotas = Quotas::default();
        assert_eq!(quotas.charge(client(1), Rate::Produce, 1000, 1000), Duration::ZERO);
        assert_eq!(quotas.charge(client(1), Rate::Produce, 1000, 3000), Duration::from_secs(3));
        assert_eq!(quotas.charge(client(1), Rate::Fetch, 1000, 500), Duration::ZERO);
        assert_eq!(quotas.charge(client(2), Rate::Produce, 1000, 500), Duration::ZERO);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(quotas.charge(client(1), Rate::Produce, 1000, 0), Duration::from_secs(2));
        assert_eq!(quotas.charge(client(1), Rate::Produce, 3000, 0), Duration::ZERO);
        tokio::time::advance(Duration::from_secs(2)).await;
        quotas.sweep();
        assert!(quotas.0.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn what_is_refused_is_not_counted() {
        let quotas = Quotas::default();
        let taken = || (0..100).filter(|_| quotas.take(client(1), Rate::Connections, 4, 1).is_ok()).count();
        assert_eq!(taken(), 4);
        tokio::time::advance(Duration::from_millis(500)).await;
        assert_eq!(taken(), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn ids_beyond_the_limit_share_one_account() {
        let quotas = Quotas::default();
        let pauses = Vec::from_iter(
            (0..MAX_ACCOUNTS + 3).map(|id| quotas.charge(client(id), Rate::Fetch, 1, 1).as_secs()),
        );
        assert_eq!(pauses[MAX_ACCOUNTS - 1..], [0, 0, 1, 2]);
        assert_eq!(quotas.0.lock().len(), MAX_ACCOUNTS + 1);
    }
}
