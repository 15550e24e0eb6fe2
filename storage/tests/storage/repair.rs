//! Cutting damage out of a log, and rebuilding logs without their journal or checkpoints.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use raftline_proto::Offset;
use raftline_proto::batch::Batch;
use raftline_storage::fs::{Call, HookedFs, Mode, Space};
use raftline_storage::{AsideSegment, Damage, Error, Fs, Options, Sequence};

use crate::owner::Logs;
use crate::rig::{DIR, P, Rig, record, small_options, stamp};

const BULK: usize = 300 << 10;

fn spoil(rig: &Rig, folder: &str, position: u64) {
    rig.fs.cut_power();
    rig.fs.flip_byte(&rig.files(folder, "")[0], position).unwrap();
    assert!(matches!(rig.try_open(), Err(Error::Damaged { .. })));
}

fn set_aside(rig: &Rig) -> Vec<Batch> {
    let segments = AsideSegment::list(rig.fs.shared(), Path::new(DIR)).unwrap();
    segments.iter().flat_map(AsideSegment::batches).map(Result::unwrap).collect()
}

#[test]
fn the_loss_of_the_journals_last_block_of_records_is_noticed() {
    let mut rig = Rig::new();
    rig.fill(3, 10);
    rig.wait(1);
    rig.fs.cut_power();
    rig.fs
        .open(&rig.files("journal", "")[0], Mode::Write)
        .unwrap()
        .write_at(2 * 4096, &[&[0; 4096]])
        .unwrap();
    assert!(matches!(rig.try_open(), Err(Error::Damaged { .. })));
}

#[test]
fn a_damaged_journal_costs_only_the_batches_in_the_damaged_round() {
    let mut rig = Rig::new();
    let mut sent = rig.fill(5, 10);
    spoil(&rig, "journal", 2 * 4096 + 100);
    rig.logs = rig.try_rebuild().unwrap();
    rig.cut_power();
    sent.remove(2);
    assert_eq!(rig.read_all().unwrap(), sent);
    assert_eq!(rig.logs.accept_gap(P).unwrap().what, "offsets 2 to 2 could not be rebuilt");
    sent.extend(rig.fill(1, 10));
    rig.cut_power();
    assert_eq!((rig.read_all().unwrap(), rig.log().damage()), (sent, None));
}

#[test]
fn a_log_is_doubted_if_the_journal_may_have_lost_its_truncation() {
    let mut rig = Rig::new();
    rig.fill(2, 10);
    rig.logs.truncate(P, Offset(1));
    rig.epoch = rig.epoch.next();
    rig.fill(2, 20);
    spoil(&rig, "journal", 2 * 4096 + 30);
    assert_eq!(
        rig.try_rebuild().unwrap().get(P).damage(),
        Some("the journal may have lost a truncation before offset 2")
    );
}

#[test]
fn without_checkpoints_every_batch_is_found_wherever_the_power_is_cut() {
    let mut rig = Rig::new();
    rig.config.segment_bytes = 2 * BULK as u64 + 1000;
    let mut sent = rig.fill(5, BULK);
    rig.logs.truncate(P, Offset(3));
    sent.truncate(3);
    rig.epoch = rig.epoch.next();
    sent.extend(rig.fill(1, BULK));
    sent.extend(rig.fill(3, 10));
    spoil(&rig, "checkpoints", 40);
    let damaged = rig.fs.clone();
    for operations in 0.. {
        rig.fs = damaged.fork(operations);
        rig.fs.halt_after(operations);
        let is_whole = rig.try_rebuild().is_ok();
        rig.fs.cut_power();
        rig.logs = rig.try_open().or_else(|_| rig.try_rebuild()).unwrap();
        assert!(
            rig.read_all().unwrap() == sent && rig.log().damage().is_none(),
            "after {operations} operations"
        );
        if is_whole {
            break;
        }
    }
}

#[test]
fn a_lost_first_segment_is_a_gap_and_not_a_later_start() {
    let mut rig = Rig::new();
    rig.config.segment_bytes = BULK as u64 + 1000;
    rig.fill(2, BULK);
    spoil(&rig, "checkpoints", 40);
    rig.fs.remove(&rig.files("logs", ".log")[0]).unwrap();
    rig.files("logs", ".index").iter().for_each(|index| rig.fs.remove(index).unwrap());
    rig.logs = rig.try_rebuild().unwrap();
    assert_eq!(
        (rig.log().start(), rig.log().damage()),
        (Offset(0), Some("offsets 0 to 0 could not be rebuilt"))
    );
}

#[test]
fn batches_that_only_the_journal_has_are_found_before_and_between_segments() {
    let mut rig = Rig::new();
    rig.config.segment_bytes = BULK as u64;
    let sent: Vec<_> = [10, BULK, 10, BULK].into_iter().flat_map(|len| rig.fill(1, len)).collect();
    spoil(&rig, "checkpoints", 40);
    for file in rig.files("logs", ".log") {
        if rig.fs.open(&file, Mode::Read).unwrap().size().unwrap() < BULK as u64 {
            rig.fs.remove(&file).unwrap();
        }
    }
    assert_eq!(rig.files("logs", ".log").len(), 2);
    rig.logs = rig.try_rebuild().unwrap();
    rig.cut_power();
    assert_eq!((rig.read_all().unwrap() == sent, rig.log().damage()), (true, None));
}

#[test]
fn a_hole_between_segments_is_not_taken_for_compaction() {
    let mut rig = Rig::new();
    rig.config.segment_bytes = BULK as u64 + 1000;
    rig.fill(3, BULK);
    rig.cut_power();
    rig.fs.open(&rig.files("logs", ".log")[1], Mode::Write).unwrap().write_at(0, &[&[0; 4096]]).unwrap();
    rig.fs.flip_byte(&rig.files("checkpoints", "")[0], 40).unwrap();
    rig.logs = rig.try_rebuild().unwrap();
    assert_eq!(rig.log().damage(), Some("offsets 1 to 1 could not be rebuilt"));
    assert_eq!(rig.log().tombstones_removed_until(), Offset(0));
}

#[test]
fn a_cut_keeps_the_earlier_segments_and_the_rules_for_producers_through_a_crash() {
    let mut rig = Rig::new();
    rig.config.segment_bytes = 1500;
    rig.logs.store.raise_format();
    let mut sent = rig.fill(1, 1000);
    sent.extend((0..8).map(|sequence| rig.append(P, record(0, &[0; 1000], stamp(1, 0, sequence)))));
    rig.commit();
    rig.logs.mark_damaged(P, Damage::new(Offset(1), "rot"));
    rig.settle();
    rig.logs.cut_damage(P);
    rig.run(raftline_storage::Lane::Journal).unwrap();
    rig.cut_power();
    assert_eq!((rig.read_all().unwrap(), rig.log().damage()), (sent[..1].to_vec(), None));
    assert_eq!(set_aside(&rig), sent[1..]);
    assert_eq!(rig.log().check_sequence(sent[5].header(), Offset(0)), Sequence::Unknown);
}

#[test]
fn a_split_keeps_the_start_of_a_segment_and_sets_the_rest_aside_wherever_the_power_is_cut() {
    for cut in 0..40 {
        let mut rig = Rig::new();
        rig.logs.store.raise_format();
        rig.logs.store.checkpoint_now();
        let sent = rig.fill(5, 10);
        rig.logs.split_off(P, Offset(3));
        rig.run(raftline_storage::Lane::Journal).unwrap();
        rig.fs.halt_after(cut);
        drop(rig.logs.close(rig.now));
        rig.cut_power();
        assert_eq!((rig.read_all().unwrap(), set_aside(&rig)), (sent[..3].to_vec(), sent[3..].to_vec()));

        rig.logs.delete(P);
        rig.wait(4);
        assert_eq!((rig.files("logs", "").len(), set_aside(&rig)), (0, sent[3..].to_vec()));
    }
}

#[test]
fn a_split_takes_no_space_unless_the_file_system_has_no_links() {
    for has_links in [true, false] {
        let mut rig = Rig::new();
        rig.fs.crash_process();
        let disk = HookedFs::new(rig.fs.clone(), |_| {});
        let disk = Arc::new(if has_links { disk } else { disk.without_links() });
        rig.logs = Logs::open(disk, Path::new(DIR), small_options(), rig.now).unwrap();
        rig.config.segment_bytes = 1 << 30;
        rig.logs.store.raise_format();
        let sent = rig.fill(8, BULK);
        rig.wait(40);
        let free = |rig: &Rig| rig.fs.space(Path::new(DIR)).unwrap().available_bytes;
        let before = free(&rig);
        rig.logs.split_off(P, Offset(1));
        rig.wait(4);
        assert_eq!((rig.read_all().unwrap(), set_aside(&rig)), (sent[..1].to_vec(), sent[1..].to_vec()));
        assert_eq!(before.saturating_sub(free(&rig)) < 4 * BULK as u64, has_links);
    }
}

#[test]
fn replaced_segments_go_when_room_is_short_and_kept_ones_never() {
    let mut rig = Rig::with(Options { disk_reserve: 1 << 20, ..small_options() });
    let kept = rig.fill(2, BULK);
    rig.logs.set_aside(P);
    rig.fill(4, BULK);
    rig.logs.mark_damaged(P, Damage::new(Offset(0), "rot"));
    rig.logs.cut_damage(P);
    rig.wait(4);
    assert_eq!(rig.logs.store.disk_usage().set_aside.replaced_bytes / BULK as u64, 4);
    rig.fs.set_capacity(Some(3 << 20));
    rig.wait(4);
    assert_eq!((rig.logs.store.disk_usage().set_aside.replaced_bytes, rig.logs.store.is_full()), (0, false));
    assert_eq!(set_aside(&rig), kept);
}

#[test]
fn logs_on_a_volume_of_their_own_are_synced_measured_and_set_aside_there() {
    let mut rig = Rig::new();
    let sent = rig.fill(2, BULK);
    rig.fs.crash_process();
    let (logs, synced) = (Path::new(DIR).join("logs"), Arc::new(Mutex::new(PathBuf::new())));
    let noted = synced.clone();
    let disk = HookedFs::new(rig.fs.clone(), move |call| {
        if let Call::Volume { dir } = call {
            *noted.lock().unwrap() = dir.into();
        }
    });
    let disk = disk.with_mount(&logs, Space { available_bytes: 1000, total_bytes: 1 << 30 });
    rig.logs = Logs::open(Arc::new(disk), Path::new(DIR), small_options(), rig.now).unwrap();
    rig.logs.set_aside(P);
    rig.wait(40);
    assert_eq!(*synced.lock().unwrap(), logs);
    assert_eq!((rig.logs.store.disk_usage().available_bytes, rig.logs.store.is_full()), (1000, true));
    assert_eq!((rig.files("logs/set-aside", ".log").len(), set_aside(&rig)), (1, sent));
}
