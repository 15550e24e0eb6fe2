//! The background scrub: what it finds, and what it costs.

use std::time::Duration;

use raftline_proto::Offset;
use raftline_storage::{Fs, Lane, Options};

use crate::rig::{P, Rig, partition, record, small_options};

const RATE: u64 = 100_000;
const INTERVAL: u64 = 1000;
/// The first pass begins after this many seconds.
const DELAY: u64 = 600;

/// Five segments of 200 kB in [`P`], and a small log in two other partitions, all on disk only.
fn rig(scrub_rate: u64) -> Rig {
    let scrub_interval = Duration::from_secs(INTERVAL);
    let mut rig = Rig::with(Options { scrub_rate, scrub_interval, ..small_options() });
    rig.config.segment_bytes = 210_000;
    rig.fill(100, 10_000);
    for index in [1, 2] {
        rig.append(partition(index), record(0, b"small", None));
    }
    rig.settle();
    rig.crash();
    rig
}

fn wait(rig: &mut Rig, seconds: u64) {
    (0..seconds).for_each(|_| rig.wait(1));
}

#[test]
fn rot_in_any_segment_is_found_with_no_reader_and_nothing_is_deleted() {
    for file in 0..7 {
        let mut rig = rig(RATE);
        let files = rig.files("logs", ".log");
        rig.fs.flip_byte(&files[file], if file < 5 { 150_000 } else { 70 }).unwrap();
        wait(&mut rig, DELAY + 15);
        rig.cut_power();
        let damage: Vec<_> = rig.logs.ids().filter_map(|id| rig.logs.get(id).damage()).collect();
        assert!(matches!(damage[..], [what] if what.contains(files[file].to_str().unwrap())), "{damage:?}");
        assert_eq!(rig.files("logs", ".log"), files);
    }
}

#[test]
fn a_sector_that_cannot_be_read_and_a_file_that_went_missing_are_damage() {
    let mut rig = rig(RATE);
    let files = rig.files("logs", ".log");
    rig.fs.make_unreadable(&files[3]).unwrap();
    rig.fs.remove(&files[6]).unwrap();
    wait(&mut rig, DELAY + 15);
    assert!(rig.log().damage().unwrap().starts_with("cannot read"));
    assert!(rig.logs.get(partition(2)).damage().unwrap().ends_with("is missing"));
}

#[test]
fn the_scrub_keeps_to_its_rate_rests_between_passes_and_leaves_no_file_open() {
    let mut rig = rig(RATE);
    let before = rig.fs.bytes_read();
    wait(&mut rig, DELAY - 1);
    assert_eq!(rig.fs.bytes_read(), before);
    let mut reads = 0;
    for _ in 0..50 {
        rig.now = rig.now + Duration::from_millis(100);
        rig.logs.tick(rig.now);
        while rig.logs.has_job(Lane::Scrub) {
            rig.run(Lane::Scrub).unwrap();
            reads += 1;
        }
    }
    // Each counts as 32 KiB or more.
    assert!((8..=5 * RATE / (32 << 10)).contains(&reads), "{reads}");
    wait(&mut rig, 15);
    let after_one_pass = rig.fs.bytes_read();
    assert!(after_one_pass - before >= rig.log().size());

    // A file that was still open could be read after this.
    rig.fs.remove(&rig.files("logs", ".log")[0]).unwrap();
    wait(&mut rig, INTERVAL - 25);
    assert_eq!((rig.fs.bytes_read(), rig.log().damage()), (after_one_pass, None));
    wait(&mut rig, 25);
    assert!(rig.log().damage().is_some());
}

#[test]
fn a_rate_of_zero_reads_nothing() {
    let mut rig = rig(0);
    let before = rig.fs.bytes_read();
    wait(&mut rig, 2 * INTERVAL);
    assert_eq!(rig.fs.bytes_read(), before);
}

#[test]
fn a_log_that_grows_faster_than_the_scrub_reads_does_not_hold_it_up() {
    let mut rig = rig(RATE);
    let files = rig.files("logs", ".log");
    files[5..].iter().for_each(|file| rig.fs.flip_byte(file, 70).unwrap());
    wait(&mut rig, DELAY);
    for _ in 0..20 {
        rig.fill(1, 3 * RATE as usize);
        rig.wait(1);
    }
    assert!([1, 2].iter().all(|&index| rig.logs.get(partition(index)).damage().is_some()));
}

#[test]
fn what_was_found_in_a_log_that_has_been_replaced_since_is_dropped() {
    let mut rig = rig(RATE);
    [1, 2].into_iter().for_each(|index| rig.logs.delete(partition(index)));
    rig.fs.flip_byte(&rig.files("logs", ".log")[0], 100).unwrap();
    wait(&mut rig, DELAY - 1);
    rig.now = rig.now + Duration::from_secs(1);
    rig.logs.tick(rig.now);
    let late = rig.logs.take_job(Lane::Scrub).unwrap().run().unwrap();
    rig.logs.restart_at(P, Offset(0), Default::default()).unwrap();
    rig.fill(1, 10);
    assert_eq!((rig.logs.finish(late, rig.now), rig.log().damage()), (vec![], None));
}
