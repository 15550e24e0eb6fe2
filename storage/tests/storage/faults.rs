//! Ways in which disks fail, and what the logs do about each.

use std::path::Path;

use raftline_proto::Offset;
use raftline_storage::fs::Mode;
use raftline_storage::{EntryLog, Error, Fs, Lane, Options, ReadError, Retention};

use crate::rig::{DIR, FSYNC, P, REPLICATED, Rig, partition, record, run, small_options};

const BULK: usize = 300 << 10;

#[test]
fn after_a_failed_sync_nothing_more_is_reported_durable() {
    for (len, lane) in [(10, Lane::Journal), (BULK, Lane::Sync)] {
        let mut rig = Rig::new();
        let kept = rig.fill(1, 10);
        rig.append(P, record(0, &vec![1; len], None));
        rig.fs.fail_sync_after(0);
        assert!(matches!(rig.run(lane), Err(Error::Io { action: "sync", .. })));
        assert!(!rig.logs.has_job(lane));
        rig.logs.checkpoint_now();
        let refusal = rig.run(Lane::Checkpoint).unwrap_err().to_string();
        assert!(refusal.ends_with("disk failed to sync"), "{refusal} hides the cause");
        assert!(rig.logs.close(rig.now).is_err());
        assert_eq!(rig.log().durable_end(), Offset(1));
        rig.crash();
        assert_eq!((rig.read_all().unwrap(), rig.logs.store.stopped_cleanly()), (kept, false));
    }
}

#[test]
fn a_new_segment_keeps_its_name_through_power_loss() {
    let mut rig = Rig::new();
    let sent = rig.fill(1, BULK);
    let written = rig.fs.clone();
    for seed in 0..20 {
        rig.fs = written.fork(seed);
        rig.cut_power();
        assert_eq!(rig.read_all().unwrap(), sent);
    }
}

#[test]
fn damage_to_synced_batches_is_not_taken_for_a_torn_tail() {
    let mut rig = Rig::new();
    rig.config.segment_bytes = 3 * BULK as u64;
    rig.fill(4, BULK);
    rig.fill(1, 10);
    let first = rig.files("logs", ".log").remove(0);
    rig.fs.flip_byte(&first, BULK as u64 + 1000).unwrap();
    let bytes = |rig: &Rig| -> u64 {
        let files = [rig.files("logs", ".log"), rig.files("set-aside", ".log")].concat();
        files.iter().map(|path| rig.fs.open(path, Mode::Read).unwrap().size().unwrap()).sum()
    };
    let size = rig.log().size();
    for _ in 0..2 {
        rig.cut_power();
        assert!(rig.log().damage().unwrap().contains(first.to_str().unwrap()));
        assert_eq!(bytes(&rig), size);
    }
    rig.logs.restart_at(P, Offset(0), Default::default()).unwrap();
    rig.wait(4);
    assert_eq!((rig.log().damage(), bytes(&rig)), (None, size));
}

#[test]
fn a_batch_is_durable_only_once_damage_to_it_would_be_noticed() {
    let mut rig = Rig::new();
    rig.fill(1, BULK);
    rig.append(P, record(0, &vec![1; BULK], None));
    for lane in [Lane::Sync, Lane::Journal] {
        assert_eq!(rig.log().durable_end(), Offset(1));
        rig.run(lane).unwrap();
    }
    assert_eq!(rig.log().durable_end(), Offset(2));
    rig.fs.flip_byte(&rig.files("logs", ".log")[0], BULK as u64 + 1000).unwrap();
    rig.cut_power();
    assert!(rig.log().damage().is_some());
}

#[test]
fn damage_in_the_journal_stops_the_start_and_changes_nothing() {
    // The first round, and the last that has a batch.
    for position in [3, 100, 2 * 4096 + 3, 2 * 4096 + 100] {
        let mut rig = Rig::new();
        rig.fill(3, 10);
        rig.wait(1);
        let journal = rig.files("journal", "").remove(0);
        rig.fs.flip_byte(&journal, position).unwrap();
        rig.fs.cut_power();
        let before = rig.fs.operations();
        assert!(matches!(rig.try_open(), Err(Error::Damaged { path, .. }) if path == journal));
        assert_eq!(rig.fs.operations(), before);
    }
}

#[test]
fn a_recycled_journal_file_does_not_replay_what_it_held() {
    let mut rig = Rig::with(Options {
        journal_file_bytes: 8 << 10,
        checkpoint_journal_bytes: 4 << 10,
        ..small_options()
    });
    for round in 0..60 {
        let sent = rig.fill(round % 23, 10);
        rig.cut_power();
        assert_eq!(rig.read_all().unwrap(), sent);
        rig.logs.delete(P);
        rig.settle();
    }
    assert!(rig.files("journal", "").len() <= 8);
}

#[test]
fn any_flipped_byte_in_a_segment_is_found_by_a_read() {
    let mut rig = Rig::new();
    for base in [0, 1, 9, 10] {
        rig.logs.append(P, record(5, b"value", None).stamp(Offset(base), rig.epoch), FSYNC, rig.now);
    }
    rig.logs.close(rig.now).unwrap();
    let (closed, file) = (rig.fs.clone(), rig.files("logs", ".log").remove(0));
    for position in 0..rig.log().size() {
        rig.fs = closed.fork(position);
        rig.fs.flip_byte(&file, position).unwrap();
        rig.crash();
        assert!(matches!(rig.read_all(), Err(ReadError::Damaged(_))), "byte {position}");
    }
}

#[test]
fn a_missing_segment_is_damage_and_missing_checkpoints_delete_nothing() {
    let mut rig = Rig::new();
    rig.fill(1, 10);
    rig.append(partition(1), record(0, b"other", None));
    rig.logs.close(rig.now).unwrap();
    rig.fs.remove(&rig.files("logs", ".log")[0]).unwrap();
    rig.crash();
    assert!(rig.log().damage().unwrap().ends_with("is missing"));
    assert_eq!(rig.logs.get(partition(1)).damage(), None);
    rig.files("checkpoints", "").iter().for_each(|path| rig.fs.remove(path).unwrap());
    assert!(matches!(rig.try_open(), Err(Error::Damaged { .. })));
    assert_eq!(rig.files("logs", ".log").len(), 1);
}

#[test]
fn a_damaged_or_missing_index_is_rebuilt() {
    let mut rig = Rig::new();
    let sent = rig.fill(100, 10_000);
    rig.logs.close(rig.now).unwrap();
    let index = rig.files("logs", ".index").remove(0);
    let contents = |rig: &Rig| rig.fs.open(&index, Mode::Read).unwrap().read_all().unwrap();
    let good = contents(&rig);
    for missing in [false, true] {
        if missing { rig.fs.remove(&index) } else { rig.fs.flip_byte(&index, 15 * 28 + 9) }.unwrap();
        rig.crash();
        assert_eq!(run(rig.logs.read(P, Offset(70), Offset(100), 0)).unwrap(), sent[70..71]);
        assert_eq!(contents(&rig), good);
    }
}

#[test]
fn a_filling_disk_is_reported_before_a_write_fails_and_clears_unaided() {
    let mut rig = Rig::with(Options { disk_reserve: 1 << 20, ..small_options() });
    rig.config.segment_bytes = 1 << 20;
    rig.fs.set_capacity(Some(6 << 20));
    rig.wait(1);
    let mut sent = Vec::new();
    while !rig.logs.store.is_full() {
        sent.extend(rig.fill(1, BULK));
    }
    rig.wait(1);
    assert!(rig.logs.store.is_full());
    assert_eq!(rig.read_all().unwrap(), sent);
    rig.commit();
    let start = rig.log().retention_start(Retention { age: None, bytes: Some(1 << 20) }, rig.now);
    rig.logs.advance_start(P, start);
    rig.wait(4);
    assert!(!rig.logs.store.is_full());
}

#[test]
fn a_replicated_log_survives_a_crash_and_keeps_a_prefix_through_power_loss() {
    let mut rig = Rig::new();
    rig.config = REPLICATED;
    let sent = rig.fill(20, 100);
    let (written, mut shortest) = (rig.fs.clone(), sent.len());
    for seed in 0..20 {
        rig.fs = written.fork(seed);
        rig.cut_power();
        let found = rig.read_all().unwrap();
        assert!(sent.starts_with(&found) && rig.log().damage().is_none());
        shortest = shortest.min(found.len());
    }
    assert_eq!(shortest, 0);
    rig.fs = written;
    rig.crash();
    assert_eq!(rig.read_all().unwrap(), sent);
}

#[test]
fn truncated_batches_do_not_return_when_a_replicated_log_loses_part_of_its_tail() {
    let mut rig = Rig::new();
    rig.config = REPLICATED;
    let mut sent = rig.fill(20, 100);
    rig.logs.truncate(P, Offset(1));
    sent.truncate(1);
    sent.extend(rig.fill(1, 50));
    let written = rig.fs.clone();
    for seed in 0..40 {
        rig.fs = written.fork(seed);
        rig.cut_power();
        assert!(sent.starts_with(&rig.read_all().unwrap()), "seed {seed}");
    }
}

#[test]
fn a_newer_checkpoint_is_refused_untouched() {
    let rig = Rig::new();
    let mut checkpoints =
        EntryLog::open(rig.fs.shared(), Path::new(DIR).join("checkpoints"), 1 << 20).unwrap();
    checkpoints.append([3u32.to_le_bytes()]).unwrap();
    let before = rig.fs.operations();
    assert!(matches!(rig.try_open(), Err(Error::NewerFormat { found: 3, .. })));
    assert_eq!(rig.fs.operations(), before);
}
