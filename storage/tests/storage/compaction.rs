//! Compaction, against a map of the last value per key.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use raftline_proto::batch::{Batch, BatchBuilder, Compression, ProducerStamp, Record, ValidBatch, crc32c};
use raftline_proto::{LeaderEpoch, Offset};
use raftline_storage::{Compaction, Error, Lane, LogConfig, Options, Sequence};

use crate::owner::Logs;
use crate::power_cut::{Lanes, seeds, tiny_options};
use crate::rig::{DIR, FSYNC, P, Rig, finish, partition, small_options, stamp};

const POLICY: Compaction = Compaction {
    delete_retention: Duration::from_secs(100),
    min_lag: Duration::ZERO,
    max_lag: None,
    min_dirty_ratio: 0.5,
    segment_bytes: 1 << 20,
    segment_age: Duration::ZERO,
    tombstones_until: Offset(u64::MAX),
    expires_by_age: false,
};

/// Each word is `key=value`, or a key alone for a tombstone.
fn keyed(words: &str, timestamp: i64, codec: Compression, producer: Option<ProducerStamp>) -> ValidBatch {
    let mut builder = BatchBuilder::default();
    for word in words.split(' ') {
        let (key, value) = word.split_once('=').map_or((word, None), |(key, value)| (key, Some(value)));
        builder.push(timestamp, Some(key.as_bytes()), value.map(str::as_bytes), &[]);
    }
    finish(builder, codec, producer)
}

fn records(batches: &[Batch]) -> Vec<Record> {
    batches.iter().flat_map(|batch| batch.records().unwrap()).map(Result::unwrap).collect()
}

fn as_map(records: &[Record]) -> BTreeMap<Bytes, Bytes> {
    let latest: BTreeMap<_, _> = records.iter().map(|r| (r.key.clone().unwrap(), r.value.clone())).collect();
    latest.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

impl Rig {
    fn put(&mut self, words: &str) {
        self.append(P, keyed(words, self.now.unix_ms, Compression::None, None));
        self.commit();
    }

    fn compact(&mut self, policy: Compaction) {
        self.logs.compact(P, policy, self.now);
        self.settle();
    }

    fn offsets(&self) -> Vec<u64> {
        records(&self.read_all().unwrap()).iter().map(|record| record.offset.0).collect()
    }
}

/// Appends, commits and compacts until the disk halts. `sent` is the log without compaction.
fn work(rig: &mut Rig, rng: &mut Rng, sent: &mut Vec<Batch>, durable: &mut Offset) -> Result<(), Error> {
    let mut lanes = Lanes::default();
    for _ in 0..80 {
        match rng.u8(..12) {
            0..6 => {
                let word = |rng: &mut Rng| match rng.u8(..4) {
                    0 => format!("k{}", rng.u8(..12)),
                    _ => {
                        format!("k{}={}", rng.u8(..12), rng.alphabetic().to_string().repeat(rng.usize(..400)))
                    }
                };
                let words: Vec<_> = (0..rng.usize(1..5)).map(|_| word(rng)).collect();
                let codec = [Compression::None, Compression::None, Compression::Snappy][rng.usize(..3)];
                rig.epoch.0 += u32::from(rng.u8(..10) == 0);
                sent.push(rig.append(P, keyed(&words.join(" "), rig.now.unix_ms, codec, None)));
            }
            6 | 7 => rig.logs.set_high_watermark(P, rig.log().durable_end()),
            8 => {
                rig.now = rig.now + Duration::from_secs(rng.u64(..4));
                rig.logs.tick(rig.now);
            }
            _ => {
                let policy = Compaction {
                    delete_retention: Duration::from_secs(3),
                    segment_bytes: 4000,
                    segment_age: Duration::from_secs(5),
                    min_dirty_ratio: 0.2,
                    ..POLICY
                };
                rig.logs.compact(P, policy, rig.now);
            }
        }
        for _ in 0..rng.usize(..40) {
            lanes.step(&mut rig.logs, rng, rig.now)?;
            *durable = rig.log().durable_end();
        }
    }
    while !lanes.is_idle(&rig.logs) {
        lanes.step(&mut rig.logs, rng, rig.now)?;
    }
    Ok(())
}

fn check(rig: &Rig, sent: &[Batch], context: &str) {
    let (kept, all) = (rig.read_all().unwrap(), records(sent));
    let found = records(&kept);
    assert_eq!(rig.log().damage(), None, "{context}");
    assert_eq!(as_map(&found), as_map(&all), "{context}");
    assert!(found.iter().all(|record| *record == all[record.offset.0 as usize]), "{context}");
    assert!(found.is_sorted_by(|a, b| a.offset < b.offset), "{context}");
    let place =
        |batch: &Batch| (batch.header().base_offset, batch.header().span(), batch.header().leader_epoch);
    assert!(
        kept.iter().all(|batch| sent.iter().any(|original| place(original) == place(batch))),
        "{context}"
    );
    assert_eq!(kept.last().map(place), sent.last().map(place), "{context}");
    // A replica that stopped at any offset from the mark on ends up with the same map.
    for stop in (rig.log().tombstones_removed_until().0 as usize..all.len()).step_by(7) {
        let rest = found.iter().filter(|record| record.offset.0 as usize >= stop);
        let resumed: Vec<_> = all[..stop].iter().chain(rest).cloned().collect();
        assert_eq!(as_map(&resumed), as_map(&all), "{context}, resumed at {stop}");
    }
}

#[test]
fn compaction_equals_a_map_of_last_values_across_crashes() {
    for seed in seeds(10) {
        let mut rng = Rng::with_seed(seed);
        let options = Options { compaction_map_bytes: rng.usize(..1500), ..tiny_options(&mut rng) };
        let (mut rig, mut sent, mut durable) = (Rig::with(options), Vec::new(), Offset(0));
        rig.config = LogConfig { segment_bytes: 2000, ..FSYNC };
        for run in 0..8 {
            let context = format!("seed {seed}, run {run}");
            rig.fs.halt_after(rng.u64(..300));
            let worked = work(&mut rig, &mut rng, &mut sent, &mut durable);
            assert!(worked.is_ok() || rig.fs.is_halted(), "{context}: {worked:?}");
            if !rig.fs.is_halted() {
                check(&rig, &sent, &context);
            }
            if rng.bool() {
                rig.cut_power()
            } else {
                rig.crash()
            }
            assert!(rig.log().end() >= durable, "{context}");
            sent.retain(|batch| batch.header().end_offset() <= rig.log().end());
            check(&rig, &sent, &context);
        }
        rig.commit();
        for _ in 0..sent.len() * 4 + 2 {
            rig.compact(Compaction { delete_retention: Duration::ZERO, min_dirty_ratio: 0.0, ..POLICY });
        }
        rig.wait(4);
        check(&rig, &sent, &format!("seed {seed}"));
        assert_eq!(rig.offsets().len(), as_map(&records(&sent)).len(), "seed {seed}");
        assert_eq!(rig.files("logs", ".log").len(), usize::from(!sent.is_empty()), "seed {seed}");
    }
}

fn put_many(rig: &mut Rig, keys: impl Iterator<Item = usize>, value: &str) {
    let words: Vec<_> = keys.map(|key| format!("key-{key:08}={value}")).collect();
    words.chunks(100).for_each(|words| rig.put(&words.join(" ")));
    rig.settle();
}

#[test]
fn eight_times_the_keys_take_at_most_ten_times_the_reading() {
    let bytes_read = |count: usize| {
        let mut rig = Rig::with(Options { compaction_map_bytes: 64 << 10, ..small_options() });
        rig.config.segment_bytes = 100_000;
        put_many(&mut rig, 0..count, "old");
        put_many(&mut rig, 0..count, "new");
        let before = rig.fs.bytes_read();
        for _ in 0..count {
            rig.compact(POLICY);
        }
        let read = rig.fs.bytes_read() - before;
        assert_eq!(rig.offsets(), Vec::from_iter(count as u64..2 * count as u64));
        assert_eq!(rig.files("logs", ".sort"), [] as [&Path; 0]);
        read
    };
    let (few, many) = (bytes_read(5_000), bytes_read(40_000));
    assert!(many <= 10 * few, "{few} bytes, and then {many}");
}

#[test]
fn keys_that_are_sorted_on_disk_supersede_those_of_the_clean_part() {
    let mut rig = Rig::with(Options { compaction_map_bytes: 2000, ..small_options() });
    rig.config.segment_bytes = 2000;
    let policy = Compaction { min_dirty_ratio: 0.0, segment_bytes: 2000, ..POLICY };
    put_many(&mut rig, 0..1000, "old");
    rig.compact(policy);
    put_many(&mut rig, 450..650, "new");
    rig.compact(policy);
    assert_eq!(rig.offsets(), Vec::from_iter((0..450).chain(650..1200)));
}

#[test]
fn keys_with_the_same_hash_are_told_apart() {
    let (mut seen, mut rng) = (BTreeMap::new(), Rng::with_seed(1));
    let mut keys = std::iter::repeat_with(|| format!("{:x}", rng.u64(..)));
    let (a, b) = keys.find_map(|key| Some((seen.insert(crc32c(key.as_bytes()), key.clone())?, key))).unwrap();
    // With no memory each record is a run of its own, and with some they share one.
    for compaction_map_bytes in [0, 170] {
        let mut rig = Rig::with(Options { compaction_map_bytes, ..small_options() });
        rig.put(&format!("{a}=1 {b}=1 {a}=2 c=1"));
        rig.compact(POLICY);
        assert_eq!(rig.offsets(), [1, 2, 3]);
    }
}

#[test]
fn without_space_to_sort_the_keys_compaction_takes_more_passes() {
    let mut rig = Rig::with(Options { compaction_map_bytes: 200, disk_reserve: 64 << 20, ..small_options() });
    rig.put("a=1 a=2 b=1 b=2 c=1 c=2");
    rig.fs.set_capacity(Some(60 << 20));
    rig.compact(POLICY);
    assert_eq!(rig.offsets(), [1, 3, 4, 5]);
    rig.compact(POLICY);
    assert_eq!(rig.offsets(), [1, 3, 5]);
}

#[test]
fn only_committed_records_supersede_or_go() {
    let mut rig = Rig::new();
    rig.config.segment_bytes = 1;
    rig.put("a=1 a=2");
    rig.append(P, keyed("a=3 a=4", 0, Compression::None, None));
    rig.compact(POLICY);
    assert_eq!(rig.offsets(), [1, 2, 3]);
}

#[test]
fn a_tombstone_stays_until_it_is_old_and_every_replica_has_it() {
    let mut rig = Rig::new();
    rig.put("a=1 b=1 a b");
    rig.compact(POLICY);
    rig.wait(99);
    rig.compact(POLICY);
    assert_eq!((rig.offsets(), rig.log().tombstones_removed_until()), (vec![2, 3], Offset(0)));
    rig.wait(2);
    rig.compact(Compaction { tombstones_until: Offset(3), ..POLICY });
    rig.wait(4);
    rig.cut_power();
    assert_eq!((rig.offsets(), rig.log().tombstones_removed_until()), (vec![3], Offset(3)));
    rig.compact(POLICY);
    assert_eq!((rig.offsets(), rig.log().tombstones_removed_until()), (vec![], Offset(4)));
}

#[test]
fn a_follower_keeps_the_tombstone_mark_that_it_inherited_until_it_restarts() {
    let mut rig = Rig::new();
    rig.logs.inherit_tombstones_removed_until(P, Offset(40));
    rig.fill(1, 10);
    rig.cut_power();
    assert_eq!(rig.log().tombstones_removed_until(), Offset(40));
    rig.logs.restart_at(P, Offset(5), Bytes::new()).unwrap();
    assert_eq!(rig.log().tombstones_removed_until(), Offset(0));
}

#[test]
fn a_log_that_is_cut_accounts_for_no_tombstone_beyond_the_cut() {
    let mut rig = Rig::new();
    rig.fill(3, 10);
    rig.logs.inherit_tombstones_removed_until(P, Offset(3));
    rig.logs.truncate(P, Offset(1));
    rig.settle();
    rig.cut_power();
    assert_eq!(rig.log().tombstones_removed_until(), Offset(1));
}

#[test]
fn a_replica_that_copies_a_compacted_log_learns_its_epochs_and_producers() {
    let (mut rig, copy) = (Rig::new(), partition(1));
    let retried = keyed("a=2", 0, Compression::None, stamp(9, 0, 0));
    for (epoch, batch) in
        [(1, None), (1, None), (2, None), (2, Some(retried.clone())), (2, None), (3, None), (3, None)]
    {
        rig.epoch = LeaderEpoch(epoch);
        rig.append(P, batch.unwrap_or_else(|| keyed("a=1", 0, Compression::None, None)));
    }
    rig.commit();
    rig.compact(POLICY);
    assert_eq!((rig.offsets(), rig.read_all().unwrap().len()), (vec![6], 5));
    for batch in rig.read_all().unwrap() {
        rig.logs.append(copy, batch, FSYNC, rig.now);
    }
    let copy = rig.logs.get(copy);
    assert!((0..5).map(LeaderEpoch).all(|epoch| copy.epoch_end(epoch) == rig.log().epoch_end(epoch)));
    assert_eq!(
        copy.check_sequence(retried.header(), Offset(0)),
        Sequence::Duplicate { base_offset: Offset(3), end: Offset(4) }
    );
}

#[test]
fn the_lags_and_the_dirty_ratio_decide_when_a_pass_runs() {
    let mut rig = Rig::new();
    rig.put("a=1 b=1 c=1 d=1 e=1 f=1 f=2");
    let lagging = Compaction { min_lag: Duration::from_secs(10), ..POLICY };
    rig.compact(lagging);
    assert_eq!(rig.offsets().len(), 7);
    rig.wait(10);
    rig.compact(lagging);
    assert_eq!(rig.offsets().len(), 6);
    rig.put("a=2");
    let patient = Compaction { max_lag: Some(Duration::from_secs(60)), min_dirty_ratio: 0.9, ..POLICY };
    rig.logs.compact(P, patient, rig.now);
    assert!(!rig.logs.has_job(Lane::Compaction));
    rig.wait(60);
    rig.compact(patient);
    assert_eq!(rig.offsets(), [1, 2, 3, 4, 6, 7]);
}

#[test]
fn records_that_expire_by_age_are_not_merged_with_much_newer_ones() {
    let mut rig = Rig::new();
    let policy = Compaction { segment_age: Duration::from_secs(10), min_dirty_ratio: 0.0, ..POLICY };
    for words in ["a=1", "b=1"] {
        rig.put(words);
        rig.wait(20);
        rig.compact(Compaction { expires_by_age: true, ..policy });
    }
    rig.wait(4);
    assert_eq!(rig.files("logs", ".log").len(), 2);
}

#[test]
fn a_pass_is_dropped_if_its_log_was_truncated_or_it_was_stopped() {
    let interruptions: [fn(&mut Logs); 2] = [|logs| logs.truncate(P, Offset(1)), Logs::stop_compaction];
    for interrupt in interruptions {
        let mut rig = Rig::new();
        rig.put("a=1");
        rig.put("a=2");
        rig.logs.compact(P, POLICY, rig.now);
        let job = rig.logs.take_job(Lane::Compaction).unwrap();
        interrupt(&mut rig.logs);
        rig.logs.finish(job.run().unwrap(), rig.now);
        rig.wait(4);
        assert_eq!((rig.offsets()[0], rig.files("logs", ".log").len()), (0, 1));
    }
}

#[test]
fn compaction_waits_for_space_rather_than_fill_the_disk() {
    let mut rig = Rig::with(Options { disk_reserve: 4 << 20, ..small_options() });
    rig.put("a=1 a=2");
    rig.fs.set_capacity(Some(1 << 20));
    rig.compact(POLICY);
    assert_eq!(rig.offsets(), [0, 1]);
    rig.fs.set_capacity(None);
    rig.compact(POLICY);
    assert_eq!(rig.offsets(), [1]);
}

#[test]
fn compaction_reports_damage_and_keeps_the_file() {
    let mut rig = Rig::new();
    rig.put("a=1 a=2");
    rig.logs.close(rig.now).unwrap();
    let file = rig.files("logs", ".log").remove(0);
    rig.fs.flip_byte(&file, 70).unwrap();
    rig.crash();
    rig.logs.compact(P, POLICY, rig.now);
    assert_eq!(rig.run(Lane::Compaction).unwrap(), [P]);
    rig.wait(4);
    assert!(
        rig.log().damage().unwrap().contains(file.strip_prefix(Path::new(DIR)).unwrap().to_str().unwrap())
    );
    assert_eq!(rig.files("logs", ".log"), [file]);
}
