//! Bytes in and out, by topic or by user, in a bounded number of series.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::time::Instant;

use super::scrape::Scrape;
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

    /// Adds `LABEL_bytes_in` and `LABEL_bytes_out`. One that is given no `name` is left out.
    pub fn report(&self, scrape: &mut Scrape, label: &'static str, name: impl Fn(&K) -> Option<String>) {
        let named = self.named.read();
        let rows = named.iter().filter_map(|(key, it)| Some((name(key)?, &it.bytes)));
        let rows: Vec<_> = rows.chain([(String::new(), &self.others)]).collect();
        for (flow, suffix, verb) in [(Flow::In, "in", "produced"), (Flow::Out, "out", "fetched")] {
            let values = rows.iter().map(|(name, bytes)| (name.clone(), bytes[flow as usize].load(Relaxed)));
            scrape.counters(
                &format!("{label}_bytes_{suffix}"),
                &format!("Bytes {verb}, by {label}"),
                label,
                values,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn names_past_the_limit_share_a_series_until_an_idle_one_makes_room() {
        let usage = Usage::default();
        let text = || {
            let mut scrape = Scrape::new();
            usage.report(&mut scrape, "topic", |key: &u32| Some(key.to_string()));
            scrape.encode()
        };
        (0..1500).for_each(|key| usage.add(&key, Flow::In, 2));
        usage.sweep(|_| true);
        assert_eq!(text().matches("raftline_topic_bytes_in_total{").count(), 1001);
        assert!(text().contains("raftline_topic_bytes_in_total{topic=\"\"} 1000\n"));

        tokio::time::advance(IDLE_AFTER).await;
        usage.add(&7, Flow::Out, 5);
        usage.sweep(|_| true);
        usage.add(&1400, Flow::In, 3);
        assert_eq!(text().matches("raftline_topic_bytes_in_total{").count(), 3);
        assert!(
            text().contains("in_total{topic=\"1400\"} 3\n") && text().contains("out_total{topic=\"7\"} 5\n")
        );
    }
}
