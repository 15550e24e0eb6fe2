use raftline_proto::{ErrorCode, Offset};

use super::rig::*;
use crate::{Acks, Isolation, OffsetLookup, Position};

#[test]
fn a_record_is_acknowledged_and_visible_only_when_it_is_durable_on_every_in_sync_replica() {
    for slow in 1..=3 {
        let mut rig = Rig::new(&[]);
        rig.stalled_disks.insert(slow);
        let ticket = rig.produce(1, "a");
        assert_eq!(rig.stored(3), ["a"], "the transfer does not wait for any sync");
        assert_eq!((rig.result(ticket), rig.visible(1).len()), (None, 0));
        rig.heal();
        assert_eq!(rig.result(ticket), Some(Ok(0)));
        assert_eq!(rig.visible(1), ["a"]);
    }
}

#[test]
fn weaker_acks_wait_for_less() {
    let mut rig = Rig::new(&[]);
    rig.stalled_disks.extend([1, 2, 3]);
    let [none, leader] = [Acks::None, Acks::Leader].map(|acks| rig.send(1, "a", acks, None));
    assert_eq!((rig.result(none), rig.result(leader)), (Some(Ok(0)), None));
    rig.stalled_disks.remove(&1);
    rig.run();
    assert_eq!((rig.result(leader), rig.visible(1).len()), (Some(Ok(1)), 0));
}

#[test]
fn a_restarted_follower_keeps_committed_records_above_its_high_watermark() {
    let mut rig = Rig::new(&[]);
    let ticket = rig.produce(1, "a");
    assert_eq!((rig.result(ticket), rig.log(2).high_watermark()), (Some(Ok(0)), Offset(0)));
    rig.cut_off.insert(1);
    rig.start(2);
    rig.set(&[2, 3], &[]);
    assert_eq!(rig.visible(2), ["a"]);
}

#[test]
fn a_follower_truncates_in_rounds_to_where_the_epochs_diverge() {
    let mut rig = Rig::new(&[]);
    rig.produce(1, "kept");
    rig.cut_off.extend([1, 2]);
    for (leader, other, value) in [(1, 2, "1a"), (2, 1, "2a"), (1, 2, "1b"), (2, 1, "2b")] {
        rig.set(&[leader, other], &[]);
        rig.produce(leader, value);
    }
    assert_eq!(rig.stored(1), ["kept", "1a", "1b"]);
    rig.heal();
    assert_eq!(rig.stored(1), ["kept", "2a", "2b"]);
    assert_eq!(rig.visible(2), ["kept", "2a", "2b"]);
}

#[test]
fn no_round_of_truncation_ends_inside_a_batch() {
    let mut rig = Rig::new(&[]);
    rig.produce(1, "kept");
    rig.cut_off.extend([1, 2]);
    for (leader, other, values) in [(1, 2, "1a,1b"), (2, 1, "2a"), (1, 2, "1c"), (2, 1, "2b")] {
        rig.set(&[leader, other], &[]);
        rig.produce(leader, values);
    }
    rig.heal();
    assert_eq!(rig.truncations, [3, 1]);
    assert_eq!(rig.stored(1), ["kept", "2a", "2b"]);
}

#[test]
fn a_follower_with_no_epoch_in_common_starts_again() {
    let mut rig = Rig::new(&[]);
    rig.cut_off.insert(1);
    rig.produce(1, "lost");
    rig.set(&[2, 3], &[]);
    rig.produce(2, "kept");
    rig.heal();
    assert_eq!(rig.stored(1), ["kept"]);
}

#[test]
fn a_deposed_leader_acknowledges_nothing_even_when_its_offset_is_reused() {
    let mut rig = Rig::new(&[]);
    rig.stale.insert(1);
    rig.set(&[2, 3], &[]);
    let deposed = rig.produce(1, "old");
    let current = rig.produce(2, "new");
    assert_eq!((rig.result(deposed), rig.result(current)), (None, Some(Ok(0))));
    rig.heal();
    assert_eq!(rig.result(deposed), Some(Err(ErrorCode::NotLeader)));
    assert_eq!(rig.stored(1), ["new"]);
}

#[test]
fn a_new_leader_never_reports_an_end_below_the_old_ones() {
    let mut rig = Rig::new(&[]);
    rig.produce(1, "a");
    rig.cut_off.extend([1, 3]);
    rig.set(&[2, 3], &[]);
    let leader = &rig.brokers[&2];
    assert_eq!(
        leader.find_offset(P, Position::End, Isolation::Uncommitted).err().unwrap().code,
        ErrorCode::OffsetNotAvailable
    );
    assert!(
        leader.fetch(P, Offset(1), Some(1), Isolation::Uncommitted).is_ok(),
        "a consumer that has read all of it waits"
    );
    assert_eq!(
        leader.fetch(P, Offset(2), Some(1), Isolation::Uncommitted).err().unwrap().code,
        ErrorCode::OffsetOutOfRange
    );
    rig.heal();
    assert!(matches!(
        rig.brokers[&2].find_offset(P, Position::End, Isolation::Uncommitted),
        Ok(OffsetLookup::Found(Offset(1)))
    ));
}

#[test]
fn a_follow_that_arrives_before_the_leader_knows_it_leads_is_answered_later() {
    let mut rig = Rig::new(&[]);
    rig.stale.insert(2);
    rig.set(&[2, 1, 3], &[]);
    rig.heal();
    let ticket = rig.produce(2, "a");
    assert_eq!(rig.result(ticket), Some(Ok(0)));
}
