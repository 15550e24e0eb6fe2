use std::path::Path;
use std::time::Duration;

use raftline_proto::{ErrorCode, Offset};
use raftline_storage::{Damage, Fs};

use super::rig::*;
use crate::Isolation;

fn damage(rig: &mut Rig, broker: u32) {
    rig.brokers.get_mut(&broker).unwrap().on_damage(P, Damage::new(Offset(0), "a bad checksum"), rig.now);
    rig.run();
}

#[test]
fn a_damaged_replica_keeps_its_log_until_it_cannot_be_elected() {
    let mut rig = Rig::new(&[]);
    rig.produce(1, "a");
    damage(&mut rig, 3);
    assert_eq!(rig.proposal(3).unwrap(), "damaged");
    rig.set(&[1], &[3]);
    assert_eq!((rig.proposal(3).unwrap().as_str(), rig.log(3).damage().is_some()), ("damaged", true));
    rig.set(&[1, 2], &[]);
    rig.change(|partition| partition.leader_epoch = partition.leader_epoch.next());
    assert_eq!((rig.log(3).damage(), rig.stored(3)), (None, vec!["a".to_owned()]));
}

#[test]
fn a_damaged_replica_keeps_its_log_while_its_leader_could_bring_it_back_into_the_isr() {
    let mut rig = Rig::new(&[]);
    rig.produce(1, "a");
    rig.set(&[1, 2], &[]);
    damage(&mut rig, 3);
    assert!(rig.proposal(1).is_some());
    assert_eq!((rig.proposal(3).unwrap().as_str(), rig.log(3).damage().is_some()), ("damaged", true));
}

#[test]
fn a_damaged_leader_takes_no_write_and_tells_no_follower_to_truncate() {
    let mut rig = Rig::new(&[]);
    rig.produce(1, "a");
    rig.brokers.get_mut(&1).unwrap().logs_mut().truncate(P, Offset(0));
    damage(&mut rig, 1);
    rig.start(2);
    let ticket = rig.produce(1, "b");
    assert_eq!((rig.result(ticket), rig.stored(2).len()), (Some(Err(ErrorCode::DamagedLog)), 1));
    assert_eq!(rig.proposal(1).unwrap(), "damaged");
    rig.set(&[2, 3], &[]);
    assert_eq!(rig.stored(1), ["a"]);
}

#[test]
fn a_damaged_leader_counts_as_the_only_copy_once_no_other_replica_is_in_sync() {
    let mut rig = Rig::new(&[]);
    rig.produce(1, "a");
    damage(&mut rig, 1);
    assert_eq!(rig.brokers[&1].damaged_leaders(), 0);
    rig.set(&[1], &[]);
    assert_eq!(rig.brokers[&1].damaged_leaders(), 1);
}

#[test]
fn a_damaged_sole_replica_deletes_nothing_and_serves_what_it_can() {
    let mut rig = Rig::new(&[]);
    rig.change(|partition| {
        partition.replicas.truncate(1);
        partition.isr.truncate(1);
    });
    rig.produce(1, "a");
    damage(&mut rig, 1);
    assert_eq!((rig.stored(1), rig.brokers[&1].damaged_leaders()), (vec!["a".into()], 1));
    assert!(rig.brokers[&1].fetch(P, Offset(0), Some(1), Isolation::Uncommitted).is_ok());
    assert_eq!(
        rig.brokers[&1].fetch(P, Offset(5), Some(1), Isolation::Uncommitted).err().unwrap().code,
        ErrorCode::DamagedLog
    );
}

/// Four committed records, each in a segment of its own.
fn with_segments() -> Rig {
    let mut rig = Rig::new(&[("segment.bytes", "1024")]);
    for letter in ["a", "b", "c", "d"] {
        rig.produce(1, &letter.repeat(600));
    }
    rig.wait(Duration::from_secs(1));
    rig
}

fn files_in(rig: &Rig, broker: u32, folder: &str) -> usize {
    rig.disks[&broker].list(Path::new(folder)).unwrap().iter().filter(|name| name.ends_with(".log")).count()
}

#[test]
fn a_damaged_log_is_copied_again_only_from_the_damaged_segment_on() {
    let mut rig = with_segments();
    rig.brokers.get_mut(&3).unwrap().on_damage(P, Damage::new(Offset(2), "rot"), rig.now);
    rig.set(&[1, 2], &[]);
    rig.change(|partition| partition.leader_epoch = partition.leader_epoch.next());
    rig.wait(Duration::from_secs(2));
    assert_eq!((rig.stored(3), files_in(&rig, 3, "/set-aside/replaced")), (rig.stored(1), 2));
    assert_eq!(rig.stored(3).len(), 4);
}

#[test]
fn committed_records_that_a_new_leader_lacks_are_set_aside() {
    for (end, set_aside) in [(3, 1), (0, 4)] {
        let mut rig = with_segments();
        rig.set(&[], &[]);
        rig.brokers.get_mut(&2).unwrap().logs_mut().truncate(P, Offset(end));
        rig.set(&[2], &[]);
        rig.wait(Duration::from_secs(2));
        assert_eq!((rig.stored(3).len() as u64, files_in(&rig, 3, "/set-aside")), (end, set_aside));
        assert!(rig.brokers[&3].logs().store().disk_usage().set_aside.kept_bytes > 600);
    }
}
