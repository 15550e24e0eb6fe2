use std::collections::BTreeMap;

use raftline_proto::Offset;
use raftline_proto::batch::Batch;
use raftline_proto::internal::ComparedCopy;

use super::{batch, marker, read, within};
use crate::{Comparison, Need, Side};

fn compare(copy: &[Batch], source: &[Batch], allows_compaction: bool) -> ComparedCopy {
    let mut comparison = Comparison::new(0, read(copy, Offset(0), 0).end, allows_compaction, true);
    loop {
        match comparison.advance().unwrap() {
            Need::Done(result) => return result,
            Need::Read(side, from) => {
                comparison.feed(side, read(if side == Side::Copy { copy } else { source }, from, 2))
            }
        }
    }
}

fn difference(copy: &[Batch], source: &[Batch], allows_compaction: bool) -> Option<(u64, bool)> {
    let result = compare(copy, source, allows_compaction);
    result.difference.map(|found| (found.offset, result.is_outdated))
}

#[test]
fn logs_that_were_never_compacted_differ_at_the_first_batch_that_does() {
    let log = [batch(0, "a=1 b=1"), batch(2, "a=2"), batch(3, "c=1")];
    let equal = compare(&log[..2], &log, false);
    assert_eq!((equal.batches, equal.records, equal.uncopied, equal.difference), (2, 3, 1, None));
    let changed = [log[0].clone(), batch(2, "a=3"), batch(3, "c=2")];
    assert_eq!(difference(&log, &changed, false), Some((2, false)));
    assert_eq!(difference(&log, &[log[0].clone(), log[2].clone()], false), Some((2, false)));
    assert_eq!(difference(&log, &log[..2], false), Some((3, false)));
}

#[test]
fn a_missed_tombstone_makes_the_copy_outdated() {
    let (copy, last) = ([batch(0, "a=1"), batch(2, "b=1")], batch(2, "b=1"));
    assert_eq!(difference(&copy, &[batch(1, "a"), last.clone()], true), Some((0, true)));
    assert_eq!(difference(&copy, &[last], true), Some((0, true)));
}

#[test]
fn a_tombstone_that_the_source_has_lost_differs_from_one_that_it_has_removed() {
    let (value, tombstone, last) = (batch(0, "a=1"), batch(1, "a"), batch(2, "b=1"));
    let (copy, source) = ([value.clone(), tombstone, last.clone()], [value, last]);
    for copy in [&copy, &copy[1..]] {
        assert_eq!(difference(copy, &source, true), Some((0, true)));
        assert_eq!(difference(copy, &source[1..], true), None);
    }
}

#[test]
fn an_aborted_record_neither_needs_a_successor_nor_is_one() {
    let source = [marker(2, false), batch(3, "z=1")];
    assert_eq!(difference(&[within(1, "a=2"), marker(2, false), batch(3, "z=1")], &source, true), None);
    let copy = [batch(0, "a=1"), within(1, "a=2"), marker(2, false), batch(3, "z=1")];
    assert_eq!(difference(&copy, &source, true), Some((0, true)));
}

/// The source lost the marker that the copy has, committed instead, and has compacted away what took the marker's offset.
#[test]
fn a_side_that_lacks_a_marker_must_lack_its_records_too() {
    let (record, commit, last) = (within(0, "a=1"), marker(2, true), batch(3, "z=1"));
    let source = [record.clone(), commit.clone(), last.clone()];
    let copy = [record, marker(1, false), commit, last];
    for copy in [&copy, &copy[1..]] {
        assert_eq!(difference(copy, &source, true), Some((0, true)));
        assert_eq!(difference(copy, &source[1..], true), None);
    }
}

#[test]
fn equal_logs_are_read_no_further_than_the_copys_end_while_a_transaction_is_open() {
    let source = Vec::from_iter((0..100).map(|offset| within(offset, "a=1")));
    let (mut comparison, mut furthest) = (Comparison::new(0, Offset(4), true, true), Offset(0));
    while let Need::Read(side, from) = comparison.advance().unwrap() {
        furthest = furthest.max(from);
        comparison.feed(side, read(if side == Side::Copy { &source[..4] } else { &source }, from, 2));
    }
    assert_eq!(furthest, Offset(4));
}

#[test]
fn a_record_that_commits_late_is_no_successor_of_a_later_one() {
    let (commit, last) = (marker(2, true), batch(4, "z=1"));
    let copy = [within(0, "a"), batch(1, "a=1"), commit.clone(), last.clone()];
    assert_eq!(difference(&copy, &[commit.clone(), last.clone()], true), Some((1, true)));
    let copy = [within(0, "a=0"), batch(1, "a=1"), commit, last];
    assert_eq!(difference(&copy, &copy[1..], true), None);
}

#[test]
fn compacted_logs_are_equal_exactly_when_their_keys_have_the_same_last_values() {
    let mut outcomes = [0, 0];
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let written =
            Vec::from_iter((0..rng.u64(1..30)).map(|offset| (offset, rng.u8(..4), rng.u8(..4) > 0)));
        // Each side has compacted a prefix. Either may also have missed a tombstone.
        let compacted = |until: u64| {
            let is_last =
                |at: u64, key: u8| !written.iter().any(|it| it.1 == key && it.0 > at && it.0 < until);
            Vec::from_iter(
                written
                    .iter()
                    .copied()
                    .filter(|&(at, key, has_value)| at >= until || (has_value && is_last(at, key))),
            )
        };
        let (mut copy, mut source) = (compacted(rng.u64(..30)), compacted(rng.u64(..30)));
        [&mut copy, &mut source][rng.usize(..2)].retain(|record| record.2 || rng.u8(..3) > 0);
        let values = |log: &[(u64, u8, bool)]| {
            let last =
                BTreeMap::from_iter(log.iter().map(|&(at, key, has_value)| (key, has_value.then_some(at))));
            Vec::from_iter(last.into_values().flatten())
        };
        let batches = |log: &[(u64, u8, bool)]| {
            let text =
                |key: u8, has_value: bool| if has_value { format!("{key}=v") } else { key.to_string() };
            let all = log.iter().map(|&(at, key, has_value)| batch(at, &text(key, has_value)));
            Vec::from_iter(all.chain([batch(30, "end=v")]))
        };
        let is_equal = values(&copy) == values(&source);
        assert_eq!(difference(&batches(&copy), &batches(&source), true).is_none(), is_equal, "seed {seed}");
        outcomes[usize::from(is_equal)] += 1;
    }
    assert!(outcomes.iter().all(|count| *count >= 10), "{outcomes:?}");
}
