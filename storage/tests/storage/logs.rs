//! What partition logs do, and what it costs in writes, syncs and reads.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use raftline_proto::batch::{BatchBuilder, Compression};
use raftline_proto::{LeaderEpoch, Offset};
use raftline_storage::fs::Mode;
use raftline_storage::{Fs, Lane, Options, OsFs, Read, ReadError, Retention};

use crate::owner::Logs;
use crate::rig::{FSYNC, P, REPLICATED, Rig, START, finish, partition, read_all, record, run, small_options};

#[test]
fn a_small_record_costs_one_write_and_one_sync() {
    let mut rig = Rig::new();
    let (operations, syncs) = (rig.fs.operations(), rig.fs.syncs());
    rig.fill(1, 100);
    assert_eq!((rig.fs.operations() - operations, rig.fs.syncs() - syncs), (2, 1));
    assert_eq!(rig.log().durable_end(), Offset(1));
}

#[test]
fn first_writes_to_ten_thousand_partitions_share_one_sync() {
    let mut rig = Rig::new();
    let (operations, batch) = (rig.fs.operations(), record(0, b"first", None));
    (0..10_000).for_each(|index| drop(rig.append(partition(index), batch.clone())));
    assert_eq!(rig.run(Lane::Journal).unwrap().len(), 10_000);
    assert_eq!(rig.fs.operations() - operations, 2);
}

#[test]
fn bulk_data_is_written_once_even_if_it_comes_in_small_batches() {
    for len in [16 << 10, 1 << 20] {
        // With room in the journal, so that preparing its next file does not count.
        let mut rig = Rig::with(Options::default());
        let before = rig.fs.bytes_written();
        (0..(4 << 20) / len).for_each(|_| drop(rig.append(P, record(0, &vec![1; len], None))));
        rig.wait(60);
        assert_eq!(rig.log().durable_end(), rig.log().end());
        // Small batches go to the journal too, until enough of them wait.
        let twice = if len < 1 << 20 { Options::default().bulk_bytes } else { 0 };
        assert!(rig.fs.bytes_written() - before < rig.log().size() * 101 / 100 + twice);
    }
}

#[test]
fn a_replicated_append_does_not_wait_for_a_running_sync() {
    let mut rig = Rig::new();
    rig.config = REPLICATED;
    rig.fill(1, 10);
    rig.logs.append(partition(1), record(0, b"synced", None).stamp(Offset(0), rig.epoch), FSYNC, rig.now);
    let _slow = rig.logs.take_job(Lane::Journal).unwrap();
    rig.append(P, record(0, b"quick", None));
    assert_eq!(rig.run(Lane::Write).unwrap(), [P]);
    assert_eq!(rig.log().durable_end(), Offset(2));
}

#[test]
fn a_sync_from_before_a_truncation_does_not_cover_the_reused_offset() {
    let mut rig = Rig::new();
    rig.append(P, record(0, b"old", None));
    let late = rig.logs.take_job(Lane::Journal).unwrap().run().unwrap();
    rig.logs.truncate(P, Offset(0));
    rig.append(P, record(0, b"new", None));
    assert_eq!((rig.logs.finish(late, rig.now), rig.log().durable_end()), (vec![], Offset(0)));
}

#[test]
fn an_idle_broker_writes_nothing_and_keeps_no_batch_in_memory() {
    let mut rig = Rig::new();
    rig.fill(3, 100);
    rig.wait(100);
    rig.commit();
    rig.wait(100);
    let operations = rig.fs.operations();
    rig.commit();
    rig.logs.advance_start(partition(1), Offset(5));
    rig.logs.set_high_watermark(partition(1), Offset(5));
    rig.wait(1000);
    assert_eq!((rig.fs.operations(), rig.logs.contains(partition(1))), (operations, false));
    assert!(matches!(rig.logs.read(P, Offset(2), Offset(3), 0), Read::Disk(_)));
    rig.cut_power();
    assert_eq!(rig.log().high_watermark(), Offset(3));
}

#[test]
fn recovery_and_a_read_cost_little_in_a_large_log() {
    let mut rig = Rig::new();
    let sent = rig.fill(800, 10_000);
    rig.wait(60);
    rig.fs.cut_power();
    let before = rig.fs.bytes_read();
    rig.logs = rig.try_open().unwrap();
    assert_eq!(run(rig.logs.read(P, Offset(500), Offset(800), 25_000)).unwrap(), sent[500..502]);
    assert!(rig.fs.bytes_read() - before < rig.log().size() / 8);
}

#[test]
fn reads_and_time_searches_agree_with_a_scan() {
    let mut rig = Rig::with(Options { tail_bytes: 100_000, queue_bytes: 0, ..small_options() });
    let (mut rng, mut sent) = (Rng::with_seed(1), Vec::new());
    rig.config.segment_bytes = 300_000;
    for i in 0..200 {
        let mut builder = BatchBuilder::default();
        (0..3).for_each(|_| {
            builder.push(i * 10 + rng.i64(0..100), None, Some(&vec![1; rng.usize(..4000)]), &[])
        });
        sent.push(rig.append(P, finish(builder, Compression::None, None)));
        rig.settle();
    }
    rig.commit();
    rig.logs.advance_start(P, Offset(200));
    let records: Vec<_> =
        sent.iter().flat_map(|batch| batch.records().unwrap()).map(Result::unwrap).collect();
    let newest = records[200..].iter().rev().max_by_key(|record| record.timestamp).unwrap();
    assert_eq!(rig.logs.find_newest(P, Offset(600)).run().unwrap(), Some((newest.offset, newest.timestamp)));
    for _ in 0..300 {
        let (from, until, time) = (Offset(rng.u64(200..600)), Offset(rng.u64(300..700)), rng.i64(0..2200));
        let max_bytes = rng.usize(..40_000);
        let in_range =
            sent.iter().filter(|b| b.header().end_offset() > from && b.header().end_offset() <= until);
        let (expected, found): (Vec<_>, _) =
            (in_range.cloned().collect(), run(rig.logs.read(P, from, until, max_bytes)).unwrap());
        assert!(expected.starts_with(&found) && found.is_empty() == expected.is_empty());
        assert!(
            found.len() <= 1 || found.iter().map(|batch| batch.bytes().len()).sum::<usize>() <= max_bytes
        );
        let first = records[200..].iter().find(|record| record.timestamp >= time && record.offset < until);
        let found = rig.logs.find_time(P, time, until).run().unwrap();
        assert_eq!(found, first.map(|record| (record.offset, record.timestamp)));
    }
}

#[test]
fn a_planned_read_is_stale_after_a_truncation_or_a_deletion() {
    let changes: [fn(&mut Logs); 2] = [|logs| logs.truncate(P, Offset(1)), |logs| logs.delete(P)];
    for change in changes {
        let mut rig = Rig::new();
        rig.fill(2, 10);
        rig.cut_power();
        let read = rig.logs.read(P, Offset(0), Offset(2), 1000);
        change(&mut rig.logs);
        assert!(matches!(run(read), Err(ReadError::Stale)));
    }
}

#[test]
fn a_restarted_log_takes_the_batch_that_holds_its_start() {
    let mut rig = Rig::new();
    let mut builder = BatchBuilder::default();
    (0..5).for_each(|_| builder.push(0, None, Some(b"value"), &[]));
    let batch = finish(builder, Compression::None, None).stamp(Offset(10), rig.epoch);
    rig.logs.restart_at(P, Offset(12), Default::default()).unwrap();
    rig.logs.append(P, batch.clone(), FSYNC, rig.now);
    rig.settle();
    rig.cut_power();
    assert_eq!((rig.log().start(), rig.read_all().unwrap()), (Offset(12), vec![batch]));
}

#[test]
fn an_epoch_ends_where_the_next_higher_one_starts() {
    let mut rig = Rig::new();
    assert_eq!(rig.log().epoch_end(LeaderEpoch(3)), (None, Offset(0)));
    for epoch in [2, 5] {
        rig.epoch = LeaderEpoch(epoch);
        rig.fill(2, 10);
    }
    assert_eq!(
        [1, 2].map(|offset| rig.log().epoch_at(Offset(offset))),
        [2, 5].map(|epoch| Some(LeaderEpoch(epoch)))
    );
    let ends = [1, 2, 4, 5, 9]
        .map(|epoch| rig.log().epoch_end(LeaderEpoch(epoch)))
        .map(|(e, end)| (e.map(|e| e.0), end.0));
    assert_eq!(ends, [(None, 0), (Some(2), 2), (Some(2), 2), (Some(5), 4), (Some(5), 4)]);
}

#[test]
fn retention_takes_whole_committed_segments_by_age_or_size() {
    let mut rig = Rig::new();
    rig.config.segment_age = Duration::from_secs(10);
    for _ in 0..3 {
        rig.fill(2, 1000);
        rig.wait(20);
    }
    let by_age = |rig: &Rig, s| {
        rig.log().retention_start(Retention { age: Some(Duration::from_secs(s)), bytes: None }, rig.now).0
    };
    rig.logs.set_high_watermark(P, Offset(3));
    assert_eq!(by_age(&rig, 1), 2);
    rig.commit();
    assert_eq!([100, 50, 30, 1].map(|seconds| by_age(&rig, seconds)), [0, 2, 4, 6]);
    assert_eq!(rig.log().retention_start(Retention { age: None, bytes: Some(3000) }, rig.now), Offset(2));
    rig.logs.advance_start(P, Offset(5));
    assert_eq!(rig.log().durable_start(), Offset(0));
    rig.wait(4);
    assert_eq!((rig.log().durable_start(), rig.files("logs", "").len()), (Offset(5), 1));
}

#[test]
fn a_log_that_is_set_aside_keeps_its_batches_wherever_the_power_is_cut() {
    for cut in 0..40 {
        let mut rig = Rig::new();
        let sent = rig.fill(1, 10);
        rig.logs.set_aside(P);
        rig.settle();
        rig.fs.halt_after(cut);
        drop(rig.logs.close(rig.now));
        rig.cut_power();
        let aside = rig.files("set-aside", ".log").remove(0);
        let file = rig.fs.open(&aside, Mode::Read).unwrap();
        assert_eq!(file.read_all().unwrap(), sent[0].bytes()[..]);
        assert_eq!((rig.logs.contains(P), rig.files("logs", "").len()), (false, 0));
    }
}

#[test]
fn a_slow_disk_pushes_back_until_it_has_caught_up() {
    let mut rig = Rig::with(Options { queue_bytes: 100_000, ..small_options() });
    for index in 0..100 {
        rig.append(partition(index), record(0, &[0; 1000], None));
    }
    assert!(rig.logs.store.is_backlogged());
    rig.settle();
    assert!(!rig.logs.store.is_backlogged());
}

#[test]
fn logs_on_the_real_file_system_know_whether_they_were_closed() {
    let dir = tempfile::tempdir().unwrap();
    let open = || Logs::open(Arc::new(OsFs), dir.path(), Options::default(), START).unwrap();
    let mut logs = open();
    // More batches than one system call takes.
    let sent: Vec<_> =
        (0..3000).map(|i| record(0, &[i as u8; 50], None).stamp(Offset(i), LeaderEpoch(0))).collect();
    sent.iter().for_each(|batch| logs.append(P, batch.clone(), FSYNC, START));
    // And so many files that the volume is synced as a whole, where that is possible.
    (1..40).for_each(|index| logs.append(partition(index), sent[0].clone(), FSYNC, START));
    logs.close(START).unwrap();
    for clean in [true, false] {
        let logs = open();
        assert_eq!((logs.store.stopped_cleanly(), &read_all(&logs, P, 10_000).unwrap()), (clean, &sent));
        assert_eq!(read_all(&logs, partition(39), 0).unwrap(), sent[..1]);
    }
}
