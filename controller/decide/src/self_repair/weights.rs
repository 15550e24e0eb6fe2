//! What each partition weighs: its size on a disk, and the rate at which it is written.

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_proto::internal::WeighLogsResponse;
use raftline_proto::{BrokerId, Now, PartitionId};

/// One broker's answer.
#[derive(Clone, Debug)]
pub struct Weighing(pub BrokerId, pub WeighLogsResponse);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Weight {
    /// Of its largest replica. One that has left its older records to the object store will grow to that.
    pub bytes: u64,
    pub bytes_per_second: f64,
    /// What its leader last counted, and when.
    count: Option<(BrokerId, u64, Duration)>,
    /// For how long the rate has been measured.
    measured_for: Duration,
}

#[derive(Debug, Default)]
pub(super) struct Weights(BTreeMap<PartitionId, Weight>);

impl Weights {
    pub fn of(&self, id: PartitionId) -> Weight {
        self.0.get(&id).copied().unwrap_or_default()
    }

    /// A rate is a moving average over about `window`.
    pub fn update(&mut self, weighings: &[Weighing], window: Duration, now: Now) {
        let old = Weights(std::mem::take(&mut self.0));
        for Weighing(broker, answer) in weighings {
            for (topic, log) in
                answer.topics.iter().flat_map(|topic| topic.logs.iter().map(move |log| (topic, log)))
            {
                let Ok(id) = PartitionId::from_wire(&topic.topic_id, log.partition) else { continue };
                let weight = self.0.entry(id).or_insert(Weight { bytes: 0, ..old.of(id) });
                weight.bytes = weight.bytes.max(log.bytes);
                log.written_bytes
                    .into_iter()
                    .for_each(|written| weight.on_count(*broker, written, window, now));
            }
        }
    }
}

impl Weight {
    fn on_count(&mut self, leader: BrokerId, written: u64, window: Duration, now: Now) {
        // A new leadership counts from zero.
        if let Some((counted_by, before, at)) = self.count.replace((leader, written, now.uptime))
            && (counted_by == leader && before <= written && at < now.uptime)
        {
            let passed = now.since(at);
            self.measured_for = (self.measured_for + passed).min(window.max(passed));
            let rate = (written - before) as f64 / passed.as_secs_f64();
            self.bytes_per_second +=
                (rate - self.bytes_per_second) * passed.div_duration_f64(self.measured_for);
        }
    }
}
