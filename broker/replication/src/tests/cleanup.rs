use std::time::Duration;

use raftline_metadata::BrokerState;
use raftline_proto::{ErrorCode, Offset};

use super::rig::*;

pub const COMPACTED: &[(&str, &str)] = &[
    ("cleanup.policy", "compact"),
    ("segment.ms", "1s"),
    ("delete.retention.ms", "1s"),
    ("min.cleanable.dirty.ratio", "0"),
];
pub const SEVERAL_PASSES: Duration = Duration::from_secs(8);

#[test]
fn a_tombstone_stays_until_every_replica_has_it() {
    let mut rig = Rig::new(COMPACTED);
    rig.produce(1, "a=1");
    rig.cut_off.insert(3);
    rig.set_state(3, BrokerState::Fenced);
    rig.set(&[1, 2], &[]);
    for record in ["a=", "b=1", "b=2"] {
        rig.produce(1, record);
    }
    rig.wait(SEVERAL_PASSES);
    assert_eq!([rig.stored(1), rig.stored(2)], [["a=", "b=2"]; 2]);
    rig.heal();
    rig.wait(SEVERAL_PASSES);
    assert_eq!([1, 2, 3].map(|broker| rig.stored(broker)), [["b=2"]; 3]);
}

#[test]
fn a_replica_that_missed_a_removed_tombstone_starts_afresh() {
    let mut rig = Rig::new(COMPACTED);
    rig.produce(1, "a=1");
    let backup = rig.disks[&3].fork(9);
    for record in ["a=", "b=1"] {
        rig.produce(1, record);
    }
    rig.wait(SEVERAL_PASSES);
    rig.disks.insert(3, backup);
    rig.set(&[1, 2], &[]);
    rig.start(3);
    assert_eq!(rig.stored(3), ["b=1"]);
    assert_eq!(rig.log(3).tombstones_removed_until(), rig.log(1).tombstones_removed_until());
}

#[test]
fn an_in_sync_follower_keeps_its_log_when_its_leader_overestimates_what_compaction_removed() {
    let mut rig = Rig::new(COMPACTED);
    rig.produce(1, "a=1");
    rig.brokers.get_mut(&2).unwrap().logs_mut().inherit_tombstones_removed_until(P, Offset(9));
    rig.set(&[2, 1, 3], &[]);
    assert_eq!(rig.truncations, []);
    assert_eq!([1, 2, 3].map(|broker| rig.stored(broker)), [["a=1"]; 3]);
}

#[test]
fn followers_reach_a_leaders_end_that_lies_in_a_gap() {
    let mut rig = Rig::new(COMPACTED);
    let blank = rig.disks[&2].fork(9);
    rig.produce(1, "a=1");
    rig.produce(1, "b=1");
    rig.cut_off.insert(3);
    rig.set_state(3, BrokerState::Fenced);
    rig.set(&[1, 2], &[]);
    rig.produce(1, "b=2");
    rig.wait(SEVERAL_PASSES);
    rig.set_state(3, BrokerState::Active);
    // As release 0.1.0 left it after a forced election: back to before the record that replaced `b=1`.
    rig.set(&[3], &[]);
    rig.brokers.get_mut(&1).unwrap().logs_mut().truncate(P, Offset(2));
    rig.heal();
    assert_eq!((rig.stored(1), rig.log(1).end()), (vec!["a=1".to_owned()], Offset(2)));
    rig.set(&[1, 3], &[]);
    rig.disks.insert(2, blank);
    rig.start(2);
    rig.wait(Duration::from_secs(1));
    assert_eq!([1, 2, 3].map(|broker| rig.log(broker).end()), [Offset(3); 3]);
    assert_eq!(rig.visible(1), ["a=1"]);
}

#[test]
fn deleted_records_count_as_gone_only_when_every_in_sync_replica_has_dropped_them() {
    let mut rig = Rig::new(&[]);
    for value in ["a", "b", "c"] {
        rig.produce(1, value);
    }
    rig.stalled_disks.insert(3);
    let leader = rig.brokers.get_mut(&1).unwrap();
    assert_eq!(leader.delete_records(P, Some(Offset(4))).unwrap_err().code, ErrorCode::OffsetOutOfRange);
    assert_eq!(leader.delete_records(P, Some(Offset(2))), Ok(Offset(2)));
    rig.run();
    assert_eq!((rig.visible(1).len(), rig.brokers[&1].committed_start(P)), (1, Ok(Offset(0))));
    rig.heal();
    assert_eq!(rig.brokers[&1].committed_start(P), Ok(Offset(2)));
}

#[test]
fn a_follower_that_truncates_all_it_has_left_keeps_its_place() {
    let mut rig = Rig::new(&[]);
    rig.produce(1, "deleted");
    rig.brokers.get_mut(&1).unwrap().delete_records(P, None).unwrap();
    rig.cut_off.insert(1);
    rig.produce(1, "never committed");
    rig.set(&[2, 1, 3], &[]);
    rig.stalled_disks.insert(1);
    rig.cut_off.clear();
    rig.run();
    assert_eq!((rig.log(1).end(), rig.log(1).start(), rig.log(2).start()), (Offset(1), Offset(1), Offset(0)));
}
