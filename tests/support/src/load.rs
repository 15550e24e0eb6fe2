//! One `produce` that writes numbered records all the time, and one `consume` that follows it.
//!
//! Both must ride out whatever the test does to the cluster.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde::Deserialize;

use super::{Cluster, Process, wait_until};

/// Enough that every partition of a small topic gets some.
const KEYS: u64 = 50;
const BURST: u64 = 4;
const PAUSE: Duration = Duration::from_millis(8);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Record {
    partition: u32,
    offset: u64,
    key: String,
    value: String,
}

impl Record {
    fn number(&self) -> u64 {
        self.value.parse().unwrap()
    }
}

pub struct Load {
    topic: String,
    producer: Process,
    feeder: JoinHandle<()>,
    written: Arc<AtomicU64>,
    stop: Arc<AtomicBool>,
    consumer: Process,
    consumer_output: BufReader<File>,
    partial_line: String,
    seen: Vec<Record>,
}

impl Load {
    /// Returns once records flow.
    #[track_caller]
    pub fn start(cluster: &Cluster, topic: &str) -> Load {
        let mut produce = cluster.command(&format!("produce {topic} --key-separator :"));
        let mut producer = cluster.sandbox.spawn(&format!("produce-{topic}"), produce.stdin(Stdio::piped()));
        let mut consume = cluster.command(&format!("consume {topic} --from-beginning --json"));
        let consumer = cluster.sandbox.spawn(&format!("consume-{topic}"), &mut consume);

        let (written, stop) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
        let feeder = thread::spawn({
            let (mut stdin, written, stop) = (producer.stdin(), written.clone(), stop.clone());
            move || {
                while !stop.load(Ordering::Relaxed) {
                    let first = written.fetch_add(BURST, Ordering::Relaxed);
                    let lines: String =
                        (first..first + BURST).map(|n| format!("{}:{n}\n", n % KEYS)).collect();
                    if stdin.write_all(lines.as_bytes()).is_err() {
                        break;
                    }
                    thread::sleep(PAUSE);
                }
            }
        });
        let mut load = Load {
            topic: topic.into(),
            consumer_output: BufReader::new(File::open(consumer.stdout_path()).unwrap()),
            producer,
            feeder,
            written,
            stop,
            consumer,
            partial_line: String::new(),
            seen: Vec::new(),
        };
        load.wait_for_progress();
        load
    }

    /// Waits until the consumer has all that is written so far, and later records of every key.
    #[track_caller]
    pub fn wait_for_progress(&mut self) {
        let target = self.written.load(Ordering::Relaxed) + 2 * KEYS;
        wait_until(&format!("the consumer to get the first {target} records"), || {
            self.producer.assert_running();
            self.has_seen(target)
        });
    }

    fn has_seen(&mut self, records: u64) -> bool {
        self.consumer.assert_running();
        while self.consumer_output.read_line(&mut self.partial_line).unwrap() > 0
            && self.partial_line.ends_with('\n')
        {
            self.seen.push(serde_json::from_str(&std::mem::take(&mut self.partial_line)).unwrap());
        }
        self.seen.iter().filter(|record| record.number() < records).count() as u64 >= records
    }

    /// Stops writing. Every record must have been acknowledged, and be stored once and in order. The
    /// consumer that ran all along must have seen just the same, at the same offsets.
    #[track_caller]
    pub fn verify(mut self, cluster: &Cluster) {
        self.wait_for_progress();
        self.stop.store(true, Ordering::Relaxed);
        wait_until("the producer to take its input", || self.feeder.is_finished());
        let written = self.written.load(Ordering::Relaxed);
        wait_until("the consumer to get the last records", || self.has_seen(written));
        self.producer.wait().ok();

        let mut stored: Vec<Record> =
            cluster.run(&format!("consume {} --from-beginning --until-end --json", self.topic)).json_lines();
        assert_eq!(check(&stored, written), Ok(()), "in what is stored");
        assert_eq!(check(&self.seen, written), Ok(()), "in what the consumer saw");
        stored.sort();
        self.seen.sort();
        assert_eq!(
            stored.iter().zip(&self.seen).find(|(stored, seen)| stored != seen),
            None,
            "a record moved"
        );
    }
}

/// `records` must be the numbers below `written`, once each, rising in each partition with no gap
/// in its offsets.
fn check(records: &[Record], written: u64) -> Result<(), String> {
    let mut found = vec![false; written as usize];
    let mut latest: BTreeMap<u32, &Record> = BTreeMap::new();
    for record in records {
        let number = record.number();
        if number >= written || record.key != (number % KEYS).to_string() {
            return Err(format!("never written: {record:?}"));
        }
        if std::mem::replace(&mut found[number as usize], true) {
            return Err(format!("repeated: {record:?}"));
        }
        let previous = latest.insert(record.partition, record);
        if previous.is_some_and(|previous| previous.number() > number) {
            return Err(format!("reordered: {record:?} after {previous:?}"));
        }
        if record.offset != previous.map_or(0, |previous| previous.offset + 1) {
            return Err(format!("misplaced: {record:?} after {previous:?}"));
        }
    }
    found.iter().position(|found| !found).map_or(Ok(()), |number| Err(format!("lost: record {number}")))
}

#[test]
fn the_checker_tells_each_kind_of_fault() {
    let verdict = |numbers: &[u64]| {
        let record = |(offset, n): (u64, &u64)| Record {
            partition: 0,
            offset,
            key: n.to_string(),
            value: n.to_string(),
        };
        check(&(0..).zip(numbers).map(record).collect::<Vec<_>>(), 3)
    };
    assert_eq!(verdict(&[0, 1, 2]), Ok(()));
    assert!(verdict(&[0, 2]).unwrap_err().starts_with("lost"));
    assert!(verdict(&[0, 1, 1, 2]).unwrap_err().starts_with("repeated"));
    assert!(verdict(&[0, 2, 1]).unwrap_err().starts_with("reordered"));
    assert!(verdict(&[0, 1, 2, 3]).unwrap_err().starts_with("never written"));
}
