//! Static members.

use super::rig::*;
use crate::group::GroupState::*;

fn successor(rig: &Rig, join: Ticket, of: &MemberRef) -> MemberRef {
    MemberRef { id: rig.joined(join).member_id, ..of.clone() }
}

#[test]
fn a_static_member_returns_to_its_assignment_without_a_rebalance_and_fences_its_former_self() {
    let mut rig = Rig::new();
    let [other, old] = rig.form(["a", "static"]);
    let (held, _) = rig.beat_in(&old, 2).unwrap();
    rig.stalled = true;
    let join = rig.join(request("static")).unwrap();
    assert_eq!((rig.outcome(join), rig.outcome(held)), (None, Some(Err(FencedInstance))));
    rig.heal();
    rig.fail_over();

    let sync = rig.sync(&successor(&rig, join, &old)).unwrap();
    assert_eq!((rig.assignment(sync), rig.beat_in(&other, 2).map(drop)), (old.id.clone().into(), Ok(())));
    assert_eq!([rig.beat(&old), rig.leave(&old)], [Err(FencedInstance); 2]);
    assert_eq!([rig.join(again(&old)), rig.sync(&old), rig.commit_as(&old, 2, 1)], [Err(FencedInstance); 3]);
}

#[test]
fn a_static_leader_that_returns_is_kept_from_making_an_assignment() {
    let mut rig = Rig::new();
    rig.form(["static", "b"]);
    let join = rig.join(request("static")).unwrap();
    let told = rig.joined(join);
    assert_eq!((told.skip_assignment, &told.leader, told.members.len()), (true, &told.member_id, 2));
    let join = rig.join(Join { can_skip_assignment: false, ..request("static") }).unwrap();
    let older = rig.joined(join);
    assert_eq!((older.skip_assignment, older.leader, older.members.len()), (false, told.member_id, 0));
}

#[test]
fn a_return_rebalances_if_it_changes_the_protocol_or_an_assignment_is_under_way() {
    let mut rig = Rig::new();
    rig.form(["static"]);
    let join = rig.join(Join { protocols: protocols(&["sticky", "range"]), ..request("static") }).unwrap();
    assert_eq!((rig.joined(join).generation, rig.shape()), (2, (CompletingRebalance, 1)));
    let join = rig.join(Join { protocols: protocols(&["sticky"]), ..request("static") }).unwrap();
    assert_eq!(rig.joined(join).generation, 3);
}

#[test]
fn a_static_member_that_misses_a_rebalance_stays_until_its_session_ends() {
    let mut rig = Rig::new();
    let [away] = rig.form(["static"]);
    let join = rig.join(request("b")).unwrap();
    rig.wait_with(std::slice::from_ref(&away), REBALANCE);
    let joined = rig.joined(join);
    assert_eq!((joined.members.len(), joined.leader), (2, joined.member_id));
}

#[test]
fn an_operator_removes_a_static_member_by_its_instance_id() {
    let mut rig = Rig::new();
    rig.form(["static"]);
    assert_eq!(rig.leave(&request("static stranger").member), Err(UnknownMember));
    assert_eq!((rig.leave(&request("static").member), rig.shape()), (Ok(()), (Empty, 0)));
}

#[test]
fn a_return_that_a_failover_lost_is_told_to_start_again_rather_than_to_stop() {
    let mut rig = Rig::new();
    let [leader, old] = rig.form(["a", "static"]);
    rig.join(again(&leader)).unwrap();
    let join = rig.join(request("static")).unwrap();
    let new = successor(&rig, join, &old);
    rig.fail_over();
    assert_eq!(rig.join(again(&new)), Err(UnknownMember));
}
