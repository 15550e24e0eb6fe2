//! How fast a leader fills a replica that a move is adding.

use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::{Move, Record};
use raftline_proto::BrokerId;

use super::rig::Rig;
use crate::Replicas;

const SECOND: Duration = Duration::from_secs(1);
/// About ten of the records below.
const RATE: u64 = 10_700;

fn produce(rig: &mut Rig, records: usize) {
    for _ in 0..records {
        rig.produce(1, &"x".repeat(1000));
    }
}

/// Brokers 1 and 2 hold 50 records, and broker 3 has just been given an empty replica.
fn rig_with_newcomer(is_move: bool) -> Rig {
    add_newcomer(Rig::new(&[("min.insync.replicas", "2")]), is_move)
}

fn add_newcomer(mut rig: Rig, is_move: bool) -> Rig {
    rig.commit(vec![Record::ThrottleSet(Some(RATE))]);
    rig.change(|partition| {
        partition.replicas.pop();
        partition.isr.pop();
    });
    produce(&mut rig, 50);
    rig.change(|partition| {
        let origin = partition.replicas.clone();
        partition.replicas.push(BrokerId(3));
        let moving =
            Move { origin, target: partition.replicas.clone(), cause: "a test".into(), is_automatic: false };
        partition.moving = is_move.then(|| Arc::new(moving));
    });
    rig
}

fn lag(rig: &Rig, broker: u32) -> u64 {
    rig.log(1).end().0 - rig.log(broker).end().0
}

#[test]
fn a_new_replica_is_filled_at_the_rate_that_is_set() {
    let mut rig = rig_with_newcomer(true);
    rig.wait(2 * SECOND);
    assert!((28..=32).contains(&lag(&rig, 3)), "{}", lag(&rig, 3));
    rig.commit(vec![Record::ThrottleSet(None)]);
    rig.wait(Replicas::TICK);
    assert_eq!(rig.proposal(1).unwrap(), "isr 1 2 3@3");
}

#[test]
fn a_lowered_rate_holds_before_the_next_tick() {
    let mut rig = Rig::new(&[("min.insync.replicas", "2")]);
    rig.wait(SECOND);
    // A quarter of a second at the new rate is three records.
    assert_eq!(lag(&add_newcomer(rig, true), 3), 47);
}

#[test]
fn a_move_ends_though_live_traffic_exceeds_the_rate() {
    let mut rig = rig_with_newcomer(true);
    for tick in 1..=55 {
        produce(&mut rig, 3);
        assert_eq!(lag(&rig, 2), 0, "an in-sync follower was held back");
        rig.wait(Replicas::TICK);
        // It gains one record a tick, until it is so close that the throttle no longer applies.
        assert!(tick > 35 || (lag(&rig, 3) + tick).abs_diff(50) <= 2, "{} at tick {tick}", lag(&rig, 3));
    }
    assert_eq!(rig.proposal(1).unwrap(), "isr 1 2 3@3");
}

#[test]
fn a_replica_that_is_not_being_added_is_not_throttled() {
    assert_eq!(lag(&rig_with_newcomer(false), 3), 0);
}

#[test]
fn a_new_replica_that_writes_wait_for_is_not_throttled() {
    let mut rig = rig_with_newcomer(true);
    rig.set(&[1], &[2]);
    rig.wait(Replicas::TICK);
    assert_eq!(lag(&rig, 3), 0);
}
