use raftline_proto::{ErrorCode, Offset};

use super::rig::*;
use crate::replica::Isolation;

fn damage(rig: &mut Rig, broker: u32) {
    rig.brokers.get_mut(&broker).unwrap().on_damage(P, "a bad checksum".into(), rig.now);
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
fn a_damaged_sole_replica_deletes_nothing_and_serves_what_it_can() {
    let mut rig = Rig::new(&[]);
    rig.change(|partition| {
        partition.replicas.truncate(1);
        partition.isr.truncate(1);
    });
    rig.produce(1, "a");
    damage(&mut rig, 1);
    assert_eq!(rig.stored(1), ["a"]);
    assert!(rig.brokers[&1].fetch(P, Offset(0), Some(1), Isolation::Uncommitted).is_ok());
    assert_eq!(
        rig.brokers[&1].fetch(P, Offset(5), Some(1), Isolation::Uncommitted).err().unwrap().code,
        ErrorCode::DamagedLog
    );
}
