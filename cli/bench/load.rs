//! The writer of a benchmark: what it sends, and when.
//!
//! At a fixed rate each record has a time at which it is due, and its latency counts from then. So a
//! stall shows in every record that it held up, and not only in the one that was under way.

use std::sync::Arc;
use std::time::Duration;

use raftline_client::{Client, Producer, ProducerConfig, ProducerRecord};
use raftline_proto::units::{format_size, parse_duration, parse_size};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::meter::Meter;
use crate::failure::{Failure, Result};
use crate::flags::DeliveryFlags;

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
/// So that a first try does not fill a laptop's disk.
const DEFAULT_BYTES: u64 = 1 << 30;
/// A value starts with the id of the run, and the nanoseconds from its start at which the record was due.
const STAMP_BYTES: usize = 16;
const MAX_RECORD_BYTES: u64 = 64 << 20;
const MAX_RATE: u64 = 1_000_000_000;
/// Values are windows on this much noise, which is more than a codec looks back.
const NOISE_BYTES: usize = 4 << 20;
/// Timing an acknowledgement costs a task, which must not be what limits the rate.
const TIMED_PER_SECOND: u64 = 10_000;
const TIMED_FLAT_OUT_ONE_IN: u64 = 128;

#[derive(Debug, clap::Args)]
pub struct LoadFlags {
    /// The size of each record, whose bytes are random
    #[arg(long, value_name = "SIZE", default_value = "1KiB", value_parser = record_size)]
    size: usize,
    /// Records a second [default: no limit for produce, and 1000 for latency]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=MAX_RATE))]
    rate: Option<u64>,
    /// Stop after this long [default: 10s or 1GiB, unless --records is given]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Stop after this many records
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    records: Option<u64>,
    #[command(flatten)]
    delivery: DeliveryFlags,
}

fn record_size(text: &str) -> std::result::Result<usize, String> {
    match parse_size(text)? {
        size if (STAMP_BYTES as u64..=MAX_RECORD_BYTES).contains(&size) => Ok(size as usize),
        _ => Err(format!("a record needs from {STAMP_BYTES} bytes to {}", format_size(MAX_RECORD_BYTES))),
    }
}

pub struct Load<'a> {
    pub topic: &'a str,
    pub run: u64,
    flags: &'a LoadFlags,
    rate: Option<u64>,
    stop: &'a CancellationToken,
}

impl<'a> Load<'a> {
    pub fn new(flags: &'a LoadFlags, topic: &'a str, stop: &'a CancellationToken) -> Self {
        Load { topic, run: fastrand::u64(..), flags, rate: flags.rate, stop }
    }

    pub fn or_at_rate(self, rate: u64) -> Self {
        Load { rate: self.rate.or(Some(rate)), ..self }
    }

    pub async fn producer(&self, client: &Client, config: ProducerConfig) -> Result<Producer> {
        let producer = client.producer(self.flags.delivery.applied_to(config).stop_on_failure(true));
        let limit = producer.max_record_bytes(self.topic).await?;
        if self.flags.size > limit {
            let message = format!("--size is above the topic's limit of {}", format_size(limit as u64));
            return Err(Failure::new(message).help("raise the topic's max.message.bytes"));
        }
        Ok(producer)
    }

    /// Returns the number of records, once all are acknowledged. `meter` gives the time, and `writes`
    /// counts and times them.
    pub async fn write(
        &self,
        producer: &Producer,
        meter: &Meter,
        writes: Option<&Arc<Meter>>,
    ) -> Result<u64> {
        let LoadFlags { size, duration, records, .. } = *self.flags;
        let (duration, records) = match (duration, records) {
            (None, None) => (DEFAULT_DURATION, DEFAULT_BYTES / size as u64),
            _ => (duration.unwrap_or(Duration::MAX), records.unwrap_or(u64::MAX)),
        };
        let one_in = self.rate.map_or(TIMED_FLAT_OUT_ONE_IN, |rate| rate.div_ceil(TIMED_PER_SECOND));
        let mut noise = vec![0; NOISE_BYTES + size];
        fastrand::fill(&mut noise);
        let (timers, mut sent, mut window) = (TaskTracker::new(), 0, 0);
        meter.restart();
        while sent < records && !self.stop.is_cancelled() {
            let due = self.rate.map_or_else(|| meter.elapsed(), |rate| scheduled(sent, rate));
            if due >= duration {
                break;
            }
            if self.rate.is_some() {
                // This thread has no other work, and the runtime's timers are a millisecond coarse.
                std::thread::sleep(due.saturating_sub(meter.elapsed()));
            }
            window = (window + size) % NOISE_BYTES;
            let value = &mut noise[window..][..size];
            value[..STAMP_BYTES].copy_from_slice(&stamp(self.run, due));
            let delivery = producer.send(ProducerRecord::new(self.topic).value(&*value)).await?;
            if let Some(writes) = writes {
                writes.count(1, size);
                if sent % one_in == 0 {
                    let writes = writes.clone();
                    timers.spawn(async move { delivery.await.map(|_| writes.time_since(due)) });
                }
            }
            sent += 1;
        }
        producer.flush().await?;
        timers.close();
        timers.wait().await;
        Ok(sent)
    }
}

fn scheduled(record: u64, rate: u64) -> Duration {
    Duration::from_secs(record / rate) + Duration::from_nanos(record % rate * 1_000_000_000 / rate)
}

fn stamp(run: u64, due: Duration) -> [u8; STAMP_BYTES] {
    (u128::from(run) << 64 | u128::from(due.as_nanos() as u64)).to_be_bytes()
}

/// When a record was due, if it is one of this run.
pub fn due_time(value: &[u8], run: u64) -> Option<Duration> {
    let stamp = u128::from_be_bytes(*value.first_chunk()?);
    ((stamp >> 64) as u64 == run).then(|| Duration::from_nanos(stamp as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schedule_does_not_drift() {
        assert_eq!(scheduled(1, 3), Duration::from_nanos(333_333_333));
        assert_eq!(scheduled(3_000_000_000_000, 3), Duration::from_secs(1_000_000_000_000));
        assert_eq!(scheduled(2 * MAX_RATE - 1, MAX_RATE), Duration::from_nanos(1_999_999_999));
    }

    #[test]
    fn only_records_of_the_same_run_are_timed() {
        let due = Duration::from_micros(1234);
        assert_eq!(due_time(&stamp(7, due), 7), Some(due));
        assert_eq!(due_time(&stamp(7, due), 8), None);
        assert_eq!(due_time(b"short", 7), None);
    }
}
