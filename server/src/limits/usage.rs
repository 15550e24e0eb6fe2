//! Bytes in and out, by topic or by user, in a bounded number of series.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::time::Instant;

use crate::Flow;

/// The traffic of any further ones is counted together, under an empty label.
const MAX_NAMED: usize = 1000;
/// One that has moved nothing for this long gives its series up.
const IDLE_AFTER: Duration = Duration::from_secs(3600);

pub struct Usage<K> {
    named: RwLock<HashMap<K, Named>>,
    others: [AtomicU64; 2],
}

struct Named {
    bytes: [AtomicU64; 2],
    /// The sum of those at a sweep, and the first sweep that found it so.
    unchanged: (u64, Instant),
}

impl<K> Default for Usage<K> {
    fn default() -> Self {
        Usage { named: RwLock::default(), others: Default::default() }
    }
}

impl<K: Clone + Eq + Hash> Usage<K> {
    pub fn add(&self, key: &K, flow: Flow, bytes: u64) {
        if bytes == 0 {
            return;
        }
        let count = |counters: &[AtomicU64; 2]| _ = counters[flow as usize].fetch_add(bytes, Relaxed);
        let named = self.named.read();
        match named.get(key) {
            Some(known) => return count(&known.bytes),
            None if named.len() >= MAX_NAMED => return count(&self.others),
            None => drop(named),
        }
        let mut named = self.named.write();
        if named.len() >= MAX_NAMED && !named.contains_key(key) {
            return count(&self.others);
        }
        let new = || Named { bytes: Default::default(), unchanged: (0, Instant::now()) };
        count(&named.entry(key.clone()).or_insert_with(new).bytes);
    }

    /// Forgets those that are idle, and those that no longer `exist`.
    pub fn sweep(&self, exists: impl Fn(&K) -> bool) {
        let now = Instant::now();
        self.named.write().retain(|key, Named { bytes, unchanged }| {
            let sum = bytes.iter().map(|bytes| bytes.load(Relaxed)).sum();
            if sum != unchanged.0 {
                *unchanged = (sum, now);
            }
            now - unchanged.1 < IDLE_AFTER && exists(key)
        });
    }

    /// The bytes of each [`Flow`], by name. One that is given no `name` is left out.
    pub fn by_name(&self, name: impl Fn(&K) -> Option<String>) -> Vec<(String, [u64; 2])> {
        let named = self.named.read();
        let rows = named.iter().filter_map(|(key, it)| Some((name(key)?, &it.bytes)));
        let rows = rows.chain([(String::new(), &self.others)]);
        rows.map(|(name, bytes)| (name, bytes.each_ref().map(|bytes| bytes.load(Relaxed)))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn names_past_the_limit_share_a_series_until_an_idle_one_makes_room() {
        let usage = Usage::default();
        let rows = || std::collections::BTreeMap::from_iter(usage.by_name(|key: &u32| Some(key.to_string())));
        (0..1500).for_each(|key| usage.add(&key, Flow::In, 2));
        usage.sweep(|_| true);
        assert_eq!((rows().len(), rows()[""]), (1001, [1000, 0]));

        tokio::time::advance(IDLE_AFTER).await;
        usage.add(&7, Flow::Out, 5);
        usage.sweep(|_| true);
        usage.add(&1400, Flow::In, 3);
        assert_eq!((rows().len(), rows()["7"], rows()["1400"]), (3, [2, 5], [3, 0]));
    }
}
