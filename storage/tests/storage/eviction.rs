//! What leaves a log's disk or memory and still counts: evicted records, and aborted transactions in files.

use std::collections::BTreeSet;

use raftline_proto::batch::{Marker, Writer};
use raftline_proto::{Offset, ProducerId};
use raftline_storage::{Lane, LogConfig, Options, Read, ReadError};

use crate::rig::*;

fn rig(options: Options) -> Rig {
    let rig = Rig::with(Options { may_evict: true, ..options });
    rig.logs.store.raise_format();
    rig
}

/// Ten segments with a batch each, of which the first four are evicted.
fn evicted() -> Rig {
    let mut rig = rig(small_options());
    rig.config = LogConfig { segment_bytes: 100, ..FSYNC };
    rig.append(P, record(0, &[0; 200], stamp(7, 0, 0)));
    rig.fill(9, 200);
    rig.commit();
    rig.logs.evict(P, Offset(4));
    rig.settle();
    rig
}

fn bounds(rig: &Rig) -> [u64; 3] {
    [rig.log().start().0, rig.log().local_start().0, rig.log().end().0]
}

#[test]
fn eviction_keeps_the_start_and_the_producers_through_a_power_cut() {
    let mut rig = evicted();
    for waits in [0, 60] {
        rig.wait(waits);
        rig.cut_power();
        assert_eq!(bounds(&rig), [0, 4, 10]);
        assert_eq!(rig.log().producer_end(ProducerId(7)), Offset(1));
    }
    assert_eq!(rig.files("logs", ".log").len(), 6);
    for (start, expected) in [(2, [2, 4, 10]), (6, [6, 6, 10])] {
        rig.commit();
        rig.logs.advance_start(P, Offset(start));
        rig.settle();
        rig.cut_power();
        assert_eq!(bounds(&rig), expected);
    }
}

#[test]
fn nothing_above_the_high_watermark_is_evicted() {
    let mut rig = evicted();
    rig.fill(3, 200);
    rig.logs.evict(P, Offset(13));
    assert_eq!(bounds(&rig), [0, 10, 13]);
}

/// Adds a transaction with one record, or only its marker.
fn transact(rig: &mut Rig, producer: i64, has_record: bool, commits: Option<bool>) -> Offset {
    let (writer, offset) = (Writer { id: ProducerId(producer), epoch: 0 }, rig.log().end());
    if has_record {
        rig.append(P, record(0, b"v", None).within(writer));
    }
    commits.map(|commits| rig.append(P, Marker { writer, commits, serial: offset.0 as i32 }.to_batch(0)));
    rig.commit();
    rig.settle();
    offset
}

/// The offsets of the aborted records, as fetches of a few batches each find them.
fn hidden(rig: &Rig) -> Result<BTreeSet<Offset>, ReadError> {
    let (mut from, mut found) = (Offset(0), BTreeSet::new());
    while from < rig.log().end() {
        let mut aborted = rig.log().aborted();
        let batches = match rig.logs.read(P, from, rig.log().end(), 500) {
            Read::Ready(batches) => batches,
            Read::Disk(read) => read.run_with(Some(&mut aborted))?,
        };
        from = batches.last().unwrap().header().end_offset();
        let records = batches.iter().map(|batch| batch.header()).filter(|header| !header.control);
        found.extend(records.filter(|header| aborted.of(header).is_some()).map(|header| header.base_offset));
    }
    Ok(found)
}

/// One long transaction among many short ones. Also returns the offsets of the aborted records.
fn with_many_aborts() -> (Rig, BTreeSet<Offset>) {
    let (mut rig, mut expected) = (rig(Options { aborted_in_memory: 8, ..small_options() }), BTreeSet::new());
    for number in 0..300 {
        if number < 100 && number % 20 == 0 {
            expected.insert(transact(&mut rig, 9, true, None));
        } else if number == 100 {
            transact(&mut rig, 9, false, Some(false));
        }
        let commits = number % 4 == 0;
        expected.extend(Some(transact(&mut rig, number % 3, true, Some(commits))).filter(|_| !commits));
    }
    (rig, expected)
}

#[test]
fn aborted_transactions_move_to_files_and_stay_hidden_through_a_power_cut() {
    let (mut rig, expected) = with_many_aborts();
    assert!(rig.log().aborted().len() <= 16, "{} are in memory", rig.log().aborted().len());
    for waits in [0, 60, 0] {
        assert_eq!(hidden(&rig).unwrap(), expected);
        rig.wait(waits);
        rig.cut_power();
        rig.commit();
    }
    rig.logs.advance_start(P, rig.log().end());
    rig.wait(60);
    assert_eq!(rig.files("logs", ".aborted").len(), 0);
}

/// Filing writes the batches itself and drops them from memory, while they still wait for their own write.
#[test]
fn a_truncated_segment_is_whole_once_its_aborted_transactions_are_filed() {
    let mut rig = rig(Options { aborted_in_memory: 2, ..small_options() });
    let mut expected = BTreeSet::new();
    for serial in 0..8 {
        let writer = Writer { id: ProducerId(1), epoch: 0 };
        expected.insert(rig.append(P, record(0, b"v", None).within(writer)).header().base_offset);
        rig.append(P, Marker { writer, commits: false, serial }.to_batch(0));
    }
    rig.append(P, record(0, b"kept", None));
    rig.append(P, record(0, b"cut", None));
    rig.logs.truncate(P, Offset(17));
    rig.append(P, record(0, b"new", None));
    while rig.logs.has_job(Lane::Journal) {
        rig.run(Lane::Journal).unwrap();
    }
    rig.commit();
    rig.run(Lane::Compaction).unwrap();
    assert!(rig.log().aborted().is_empty());
    assert_eq!(hidden(&rig).unwrap(), expected);
}

/// Compaction and `log dump` gather the files of many segments before they look at any record.
#[test]
fn a_transaction_across_a_cut_stays_aborted_when_the_rest_is_copied_again() {
    let (mut rig, expected) = with_many_aborts();
    let all = rig.read_all().unwrap();
    rig.logs.set_aside_from(P, Offset(100));
    let cut = rig.log().end();
    assert!(cut > Offset(0));
    for batch in all.iter().filter(|batch| batch.header().base_offset >= cut) {
        rig.logs.append(P, batch.clone(), rig.config, rig.now);
        rig.commit();
        rig.settle();
    }
    let mut aborted = rig.log().aborted();
    for batch in &all {
        if let Read::Disk(read) = rig.logs.read(P, batch.header().base_offset, rig.log().end(), 1) {
            read.run_with(Some(&mut aborted)).unwrap();
        }
    }
    let hidden = all.iter().map(|batch| batch.header()).filter(|header| aborted.of(header).is_some());
    assert_eq!(BTreeSet::from_iter(hidden.map(|header| header.base_offset)), expected);
}

#[test]
fn a_missing_file_of_aborted_transactions_is_damage_and_shows_no_aborted_record() {
    let (mut rig, _) = with_many_aborts();
    rig.wait(60);
    raftline_storage::Fs::remove(&rig.fs, &rig.files("logs", ".aborted")[3]).unwrap();
    assert!(matches!(hidden(&rig), Err(ReadError::Damaged(damage)) if damage.what.contains("is missing")));
}
