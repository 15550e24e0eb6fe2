use std::time::Duration;

use raftline_proto::{BrokerId, ErrorCode, Offset};

use super::rig::*;
use crate::Isolation;

/// The high watermark that a consumer in the broker's rack is told.
fn read(rig: &mut Rig, broker: u32, offset: u64) -> Result<u64, ErrorCode> {
    let broker = rig.brokers.get_mut(&broker).unwrap();
    let fetched = broker.fetch_nearby(P, Offset(offset), Some(1000), Isolation::Uncommitted);
    rig.run();
    rig.woken.clear();
    fetched.map(|it| it.high_watermark.0).map_err(|error| error.code)
}

fn hands_over(rig: &mut Rig, from: u32, offset: u64, to: u32) -> bool {
    rig.brokers.get_mut(&from).unwrap().hand_reader_to(P, Offset(offset), BrokerId(to))
}

#[test]
fn only_a_follower_with_readers_hears_of_a_commit_at_once() {
    let mut rig = Rig::new(&[]);
    assert_eq!(read(&mut rig, 2, 0), Ok(0));
    rig.produce(1, "a");
    assert_eq!([2, 3].map(|id| rig.log(id).high_watermark().0), [1, 0]);
    assert_eq!([2, 3].map(|id| rig.woken.contains(&id)), [true, false]);
}

#[test]
fn a_follower_that_is_behind_waits_and_never_says_out_of_range() {
    let mut rig = Rig::new(&[]);
    rig.produce(1, "a");
    rig.cut_off.insert(2);
    assert_eq!((read(&mut rig, 2, 1), read(&mut rig, 2, 2)), (Ok(0), Err(ErrorCode::NotLeader)));
    rig.heal();
    rig.brokers.get_mut(&1).unwrap().delete_records(P, None).unwrap();
    rig.wait(Duration::from_secs(1));
    assert_eq!((read(&mut rig, 2, 1), read(&mut rig, 2, 0)), (Ok(1), Err(ErrorCode::NotLeader)));
    assert!(!hands_over(&mut rig, 1, 0, 2) && !hands_over(&mut rig, 1, 2, 2));
}

#[test]
fn a_follower_never_redirects_and_the_leader_only_to_one_in_sync() {
    let mut rig = Rig::new(&[]);
    rig.set(&[1, 2], &[]);
    assert_eq!(
        [(1, 2), (1, 3), (2, 1), (3, 2)].map(|(from, to)| hands_over(&mut rig, from, 0, to)),
        [true, false, false, false]
    );
}

#[test]
fn a_follower_that_leaves_the_isr_sends_its_readers_away() {
    let mut rig = Rig::new(&[]);
    assert_eq!(read(&mut rig, 3, 0), Ok(0));
    rig.set(&[1, 2], &[]);
    assert!(rig.woken.contains(&3));
    assert_eq!(read(&mut rig, 3, 0), Err(ErrorCode::NotLeader));
}

#[test]
fn a_follower_that_has_lost_its_leader_sends_its_readers_away() {
    let mut rig = Rig::new(&[]);
    assert_eq!(read(&mut rig, 3, 0), Ok(0));
    rig.lose_leaders(3);
    assert!(rig.woken.contains(&3));
    assert_eq!(read(&mut rig, 3, 0), Err(ErrorCode::NotLeader));
    rig.heal();
    rig.produce(1, "a");
    assert_eq!(read(&mut rig, 3, 0), Ok(1));
}
