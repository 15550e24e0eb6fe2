use raftline_proto::ErrorCode;

use super::rig::*;
use crate::{Probe, Proof};

fn probe(rig: &mut Rig, broker: u32) -> Probe {
    let probe = rig.brokers.get_mut(&broker).unwrap().probe(P).unwrap();
    rig.run();
    probe
}

#[test]
fn a_leader_is_confirmed_only_by_answers_that_follow_the_question() {
    let mut rig = Rig::new(&[]);
    let first = probe(&mut rig, 1);
    rig.cut_off.insert(3);
    let second = probe(&mut rig, 1);
    assert_eq!([first, second].map(|it| rig.brokers[&1].proof(it)), [Ok(Proof::Given), Ok(Proof::Awaited)]);
    rig.heal();
    assert_eq!(rig.brokers[&1].proof(second), Ok(Proof::Given));
}

#[test]
fn a_deposed_leader_is_never_confirmed() {
    let mut rig = Rig::new(&[]);
    rig.produce(1, "a");
    rig.stale.insert(1);
    rig.set(&[2, 3], &[]);
    rig.produce(2, "b");
    let asked = probe(&mut rig, 1);
    assert_eq!(rig.brokers[&1].proof(asked), Ok(Proof::Awaited));
    rig.heal();
    assert_eq!(rig.brokers[&1].proof(asked).unwrap_err().code, ErrorCode::NotLeader);
}

#[test]
fn a_leader_with_too_few_in_sync_must_ask_the_controller() {
    let mut rig = Rig::new(&[]);
    rig.set(&[1], &[2]);
    let asked = probe(&mut rig, 1);
    assert_eq!(rig.brokers[&1].proof(asked), Ok(Proof::UpToTheController));
}
