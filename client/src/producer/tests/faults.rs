//! Random faults between the sender and a model of one partition, from fixed seeds.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};
use raftline_proto::batch::{Batch, Compression, ProducerStamp};
use raftline_proto::limits::MAX_BATCHES_IN_FLIGHT;

use super::*;

#[derive(Default)]
struct Log {
    records: Vec<u32>,
    batches: Vec<(ProducerStamp, u32, u64)>,
}

impl Log {
    fn append(&mut self, mut bytes: Bytes) -> Result<u64, ErrorCode> {
        let batch = Batch::split_from(&mut bytes).unwrap();
        let (stamp, count) = (batch.header().producer.unwrap(), batch.header().record_count);
        let expected = match self.batches.last() {
            Some((last, ..)) if stamp.epoch < last.epoch => return Err(ErrorCode::StaleProducerEpoch),
            Some((last, count, _)) if stamp.epoch == last.epoch => last.next_sequence(*count),
            _ => 0,
        };
        let mut recent = self.batches.iter().rev().take(MAX_BATCHES_IN_FLIGHT);
        if let Some((.., offset)) = recent.find(|stored| (stored.0, stored.1) == (stamp, count)) {
            return Ok(*offset);
        } else if stamp.base_sequence != expected {
            return Err(ErrorCode::OutOfOrderSequence);
        }
        let offset = self.records.len() as u64;
        self.batches.push((stamp, count, offset));
        self.records.extend(batch.records().unwrap().map(|record| record.unwrap().value.unwrap().get_u32()));
        Ok(offset)
    }
}

struct World {
    rig: Rig,
    rng: fastrand::Rng,
    log: Log,
    leader: &'static str,
    requests: VecDeque<(u64, Bytes)>,
    answers: VecDeque<(u64, Result<u64, ErrorCode>)>,
    /// Sent on a stream that the producer has given up. They may still arrive, at any time.
    strays: Vec<Bytes>,
    deliveries: Vec<Delivery>,
}

impl World {
    fn step(&mut self, fatal_faults: bool) {
        match self.rng.u32(..100) {
            0..30 => {
                let mut value = (self.deliveries.len() as u32).to_be_bytes().to_vec();
                value.resize(self.rng.usize(4..1000), 0);
                self.deliveries.extend(self.rig.append(ProducerRecord::new("t").value(&value)));
            }
            30..55 => self.serve(),
            55..78 => self.reply(0),
            78..82 => {
                let error = self.answers.iter().position(|(_, answer)| answer.is_err());
                self.reply(error.unwrap_or(0));
            }
            82..88 => self.rig.wait(self.rng.u64(..if fatal_faults { 200 } else { 30 })),
            88..90 => {
                self.rig.sender.on_stream_lost(&self.leader.into(), "reset", self.rig.now.uptime);
                self.abandon_stream();
            }
            90..92 => {
                self.leader = if self.leader == "a" { "b" } else { "a" };
                self.rig.reroute(&[self.leader]);
                self.abandon_stream();
            }
            92..94 => self.refuse(ErrorCode::NotEnoughReplicas),
            94..96 => self.answers.iter_mut().take(1).for_each(|answer| answer.1 = Err(ErrorCode::TimedOut)),
            96 if fatal_faults => self.refuse(ErrorCode::InvalidRecord),
            _ if self.strays.is_empty() => {}
            _ => _ = self.log.append(self.strays.remove(self.rng.usize(..self.strays.len()))),
        }
        self.poll();
    }

    fn poll(&mut self) {
        let effects = self.rig.poll();
        if !effects.close.is_empty() {
            self.abandon_stream();
        }
        let encode =
            |batch: Transmit| (batch.tag, batch.payload.encode(batch.stamp, Compression::None, false));
        self.requests.extend(effects.send.into_values().flatten().map(encode));
    }

    fn abandon_stream(&mut self) {
        self.strays.extend(self.requests.drain(..).map(|(_, bytes)| bytes));
        self.answers.clear();
    }

    fn serve(&mut self) {
        self.answers.extend(self.requests.pop_front().map(|(tag, bytes)| (tag, self.log.append(bytes))));
    }

    fn refuse(&mut self, code: ErrorCode) {
        self.answers.extend(self.requests.pop_front().map(|(tag, _)| (tag, Err(code))));
    }

    fn reply(&mut self, index: usize) {
        if let Some((tag, answer)) = self.answers.remove(index) {
            self.rig.answer(tag, answer);
        }
    }
}

/// Checks what holds under any faults, and returns the log and the number of records that failed.
fn run(seed: u64, config: ProducerConfig, fatal_faults: bool) -> (Vec<u32>, usize) {
    let mut world = World {
        rig: Rig::new(config, &["a"]),
        rng: fastrand::Rng::with_seed(seed),
        log: Log::default(),
        leader: "a",
        requests: VecDeque::new(),
        answers: VecDeque::new(),
        strays: Vec::new(),
        deliveries: Vec::new(),
    };
    (0..400).for_each(|_| world.step(fatal_faults));
    while !world.rig.sender.is_empty() {
        world.serve();
        world.reply(0);
        world.rig.wait(1);
        world.poll();
    }
    world.strays.into_iter().for_each(|bytes| _ = world.log.append(bytes));
    let (log, mut failed) = (world.log.records, 0);
    assert!(log.is_sorted_by(|a, b| a < b), "seed {seed}: repeated or reordered: {log:?}");
    for (record, delivery) in (0..).zip(&mut world.deliveries) {
        match outcome(delivery).unwrap() {
            Ok(offset) => assert_eq!(log[offset as usize], record, "seed {seed}"),
            Err(error) => {
                failed += 1;
                assert!(
                    error.help() != Some("the records were not stored") || !log.contains(&record),
                    "seed {seed}"
                );
            }
        }
    }
    (log, failed)
}

fn impatient() -> ProducerConfig {
    ProducerConfig::new().delivery_timeout(Duration::from_millis(500))
}

#[test]
fn retriable_faults_lose_repeat_and_reorder_nothing() {
    for seed in 0..300 {
        let (log, failed) = run(seed, ProducerConfig::new(), false);
        assert!(failed == 0 && log.len() > 50, "seed {seed}");
    }
}

#[test]
fn failed_batches_cause_no_repeat_or_reordering() {
    let failed: usize = (0..300).map(|seed| run(seed, impatient(), true).1).sum();
    assert!(failed > 300, "the faults must bite");
}

#[test]
fn a_producer_that_stops_on_failure_leaves_no_hole() {
    for seed in 0..300 {
        let (log, _) = run(seed, impatient().stop_on_failure(true), true);
        assert!(log.iter().copied().eq(0..log.len() as u32), "seed {seed}: {log:?}");
    }
}
