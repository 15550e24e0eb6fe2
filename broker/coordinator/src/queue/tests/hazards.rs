//! Where runs of offsets meet batches, gaps and the ends of the log. Kafka has had a bug at most of these.

use raftline_replication::Isolation;

use super::rig::Verdict::*;
use super::rig::*;

/// KAFKA-18494.
#[test]
fn the_gaps_between_finished_records_are_delivered_after_a_reload() {
    let mut rig = Rig::new(defaults(), &[10, 10]);
    assert_eq!(rig.take("a", 15), [(0, 15, 1)]);
    rig.say("a", 2..4, Accept).unwrap();
    rig.say("a", 6..7, Release(None)).unwrap();
    rig.say("a", 9..12, Reject).unwrap();
    rig.reload();
    assert_eq!(rig.take("b", 100), [(0, 2, 1), (4, 6, 1), (6, 7, 2), (7, 9, 1), (12, 20, 1)]);
}

/// KAFKA-19808.
#[test]
fn a_batch_is_finished_past_the_workers_limit_but_never_past_the_limit_on_locks() {
    let mut rig = Rig::new(Rules { max_locks: 15, ..defaults() }, &[10, 10, 10]);
    let loose = Appetite { max_records: 6, is_strict: false, taken: 0 };
    assert_eq!(rig.take_with("a", loose), [(0, 10, 1)]);
    assert_eq!(rig.take_with("b", loose), [(10, 15, 1)]);
    assert_eq!(rig.take_with("c", loose), []);
    rig.say("a", 0..10, Accept).unwrap();
    assert_eq!(rig.take_with("c", Appetite { max_records: u64::MAX, ..loose }), [(15, 25, 1)]);
}

/// KAFKA-19954.
#[test]
fn a_start_inside_a_batch_leaves_its_earlier_records_out() {
    let mut rig = Rig::new(defaults(), &[10, 10]);
    rig.reset(8);
    let (window, batches) = rig.log.read(8, 1, Isolation::Uncommitted);
    let mut appetite = Appetite { max_records: 100, is_strict: false, taken: 0 };
    let acquired = rig.queue.acquire(&"a".into(), &window, &mut appetite, rig.now).acquired;
    assert_eq!(acquired, [Acquired { offsets: 8..10, deliveries: 1 }]);
    let sent = Window::batches_for(&acquired, batches);
    assert_eq!(Vec::from_iter(sent[0].records().unwrap().map(|record| record.unwrap().offset.0)), [8, 9]);

    rig.log.view.start = 13;
    assert_eq!(rig.take("b", 100), [(13, 20, 1)]);
}

/// KAFKA-20034.
#[test]
fn the_lag_after_a_reset_counts_nothing_that_was_finished_before() {
    let mut rig = Rig::new(defaults(), &[20]);
    rig.take("a", 20);
    rig.say("a", 5..20, Accept).unwrap();
    assert_eq!(rig.backlog(), Backlog { start: 0, unfinished: 5, ..Backlog::default() });
    rig.reset(8);
    assert_eq!(rig.backlog(), Backlog { start: 8, unfinished: 12, ..Backlog::default() });
    assert_eq!(rig.take("b", 100), [(8, 20, 1)]);
}

#[test]
fn retention_that_passes_the_start_counts_each_lost_record_once_and_lets_a_held_one_finish() {
    let mut rig = Rig::new(defaults(), &[10, 10]);
    rig.take("a", 6);
    rig.say("a", 0..2, Release(None)).unwrap();
    rig.log.view.start = 12;
    assert_eq!((rig.backlog().start, rig.backlog().unfinished, rig.backlog().expired), (12, 8, 12));
    rig.say("a", 2..4, Accept).unwrap();
    rig.say("a", 4..6, Release(None)).unwrap();
    assert_eq!(rig.backlog(), Backlog { start: 12, unfinished: 8, expired: 10, ..Backlog::default() });
    rig.reload();
    assert_eq!(rig.take("b", 100), [(12, 20, 1)]);
    rig.store();
    assert_eq!(rig.backlog().expired, 10);
}

#[test]
fn a_record_that_crashes_its_workers_is_the_only_one_of_its_batch_to_die() {
    for poison in [0, 13, 39] {
        let (mut rig, mut accepted) = (Rig::new(defaults(), &[40]), 0);
        while rig.backlog().unfinished > 0 {
            let taken = rig.take("a", 40);
            assert!(!taken.is_empty());
            if taken.iter().any(|(first, end, _)| (*first..*end).contains(&poison)) {
                rig.wait(LOCK);
                rig.store();
                continue;
            }
            for (first, end, _) in taken {
                rig.say("a", first..end, Accept).unwrap();
                accepted += end - first;
            }
        }
        assert_eq!((accepted, rig.progress.head.dead), (39, 1));
    }
}

#[test]
fn markers_aborted_records_and_compacted_ones_count_as_done() {
    let mut rig = Rig::new(Rules { isolation: Isolation::Committed, ..defaults() }, &[3]);
    rig.log.transact(2, false);
    rig.log.transact(2, true);
    rig.log.transact(1, false);
    rig.log.compact(1, true);
    assert_eq!(rig.take("a", 100), [(0, 1, 1), (2, 3, 1), (6, 8, 1)]);
    [0..1, 2..3, 6..8].into_iter().for_each(|offsets| rig.say("a", offsets, Accept).unwrap());
    assert_eq!(rig.backlog(), Backlog { start: 11, ..Backlog::default() });
}

#[test]
fn the_records_that_replace_a_truncated_tail_are_delivered() {
    let mut rig = Rig::new(defaults(), &[5, 5]);
    rig.take("a", 10);
    rig.say("a", 3..4, Release(None)).unwrap();
    rig.say("a", 4..8, Accept).unwrap();
    rig.say("a", 8..9, Release(None)).unwrap();
    assert_eq!(rig.progress.head.end_epoch, Some(0));

    rig.log.batches.pop();
    (rig.log.view.end, rig.log.epoch) = (5, 1);
    rig.log.append(7);
    rig.reload_until(5);
    rig.store();
    assert_eq!(rig.backlog().unfinished, 4 + 7);
    assert_eq!(rig.take("b", 100), [(0, 3, 1), (3, 4, 2), (5, 12, 1)]);
    rig.say("b", 5..12, Accept).unwrap();
    assert_eq!((rig.progress.head.end, rig.progress.head.end_epoch), (Some(12), Some(1)));
}
