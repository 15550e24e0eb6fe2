use std::slice::from_ref;
use std::time::Duration;

use super::rig::*;
use crate::group::GroupState::*;

#[test]
fn a_group_lands_on_the_partition_that_kafka_would_choose() {
    // The hash codes are 3556498, -1220935266, i32::MIN and, over a surrogate pair, 1772899.
    let names = ["test", "hello0", "polygenelubricants", "\u{1f600}", ""];
    assert_eq!(names.map(partition_for), [48, 16, 0, 49, 0]);
}

#[test]
fn a_lone_first_member_starts_at_once() {
    let mut rig = Rig::new();
    let a = rig.invite("a");
    let join = rig.join(again(&a)).unwrap();
    let joined = rig.joined(join);
    assert_eq!((joined.generation, &joined.leader, joined.members.len()), (1, &a.id, 1));
    let sync = rig.sync(&a).unwrap();
    assert_eq!((rig.assignment(sync), rig.shape()), (a.id.into(), (Stable, 1)));
}

#[test]
fn a_rebalance_waits_for_every_member_and_only_the_leader_hears_of_the_others() {
    let mut rig = Rig::new();
    let [a] = rig.form(["a"]);
    let newcomer = rig.join(request("b")).unwrap();
    assert_eq!((rig.outcome(newcomer), rig.beat(&a)), (None, Err(RebalanceInProgress)));
    let leader = rig.join(again(&a)).unwrap();
    assert_eq!([leader, newcomer].map(|ticket| rig.joined(ticket).members.len()), [2, 0]);

    let b = MemberRef { id: rig.joined(newcomer).member_id, instance: None };
    let early = rig.sync(&b).unwrap();
    assert_eq!((rig.outcome(early), rig.beat(&a)), (None, Ok(())));
    rig.sync(&a).unwrap();
    assert_eq!((rig.assignment(early), rig.beat_in(&a, 1)), (b.id.into(), Err(IllegalGeneration)));
}

#[test]
fn a_held_heartbeat_is_answered_as_soon_as_a_member_leaves() {
    let mut rig = Rig::new();
    let [a, b] = rig.form(["a", "b"]);
    let [(first, _), (second, _)] = [(); 2].map(|()| rig.beat_in(&a, 2).unwrap());
    assert_eq!((rig.outcome(first), rig.outcome(second)), (Some(Ok(())), None));
    rig.leave(&b).unwrap();
    assert_eq!(rig.outcome(second), Some(Err(RebalanceInProgress)));
    assert_eq!(rig.leave(&b), Err(UnknownMember));
}

#[test]
fn a_held_heartbeat_does_not_keep_a_frozen_member_alive() {
    let mut rig = Rig::new();
    let [a, frozen] = rig.form(["a", "b"]);
    let (held, wait) = rig.beat_in(&frozen, 2).unwrap();
    assert_eq!(wait, SESSION / 3);
    rig.wait_with(from_ref(&a), SESSION - SECOND);
    assert_eq!(rig.shape(), (Stable, 2));
    rig.wait(SECOND);
    assert_eq!((rig.shape(), rig.outcome(held)), ((PreparingRebalance, 1), Some(Err(UnknownMember))));
}

#[test]
fn a_member_that_heartbeats_but_does_not_join_is_dropped_at_the_rebalance_timeout() {
    let mut rig = Rig::new();
    let [slow, b] = rig.form(["a", "b"]);
    let join = rig.join(Join { protocols: protocols(&["range", "sticky"]), ..again(&b) }).unwrap();
    rig.wait_with(from_ref(&slow), REBALANCE - SECOND);
    assert_eq!(rig.outcome(join), None, "a member that waits outlives its session");
    rig.wait(SECOND);
    assert_eq!((rig.joined(join).leader, rig.beat(&slow)), (b.id, Err(UnknownMember)));
}

#[test]
fn a_leader_that_never_syncs_is_dropped_and_the_rest_join_again() {
    let mut rig = Rig::new();
    let [leader, b] = rig.form(["a", "b"]);
    rig.join(again(&leader)).unwrap();
    rig.join(again(&b)).unwrap();
    let sync = rig.sync(&b).unwrap();
    rig.wait_with(from_ref(&leader), REBALANCE);
    assert_eq!((rig.outcome(sync), rig.shape()), (Some(Err(RebalanceInProgress)), (PreparingRebalance, 1)));
    assert_eq!(rig.beat(&leader), Err(UnknownMember));
}

#[test]
fn an_id_that_was_given_out_holds_a_rebalance_until_it_lapses_and_leaves_nothing_behind() {
    let mut rig = Rig::new();
    let lost = rig.invite("lost");
    rig.wait(SESSION);
    assert_eq!((rig.core.list().count(), rig.join(again(&lost))), (0, Err(UnknownMember)));

    rig.invite("lost");
    let join = rig.join(request("a")).unwrap();
    assert_eq!(rig.outcome(join), None);
    rig.wait(SESSION);
    assert_eq!(rig.joined(join).members.len(), 1);
}

#[test]
fn a_follower_that_joins_with_nothing_new_causes_no_rebalance_but_the_leader_does() {
    let mut rig = Rig::new();
    let [leader, b] = rig.form(["a", "b"]);
    let repeat = rig.join(again(&b)).unwrap();
    assert_eq!((rig.joined(repeat).generation, rig.shape()), (2, (Stable, 2)));
    let [first, second] = [(); 2].map(|()| rig.join(again(&leader)).unwrap());
    assert_eq!((rig.outcome(first), rig.outcome(second)), (Some(Err(RebalanceInProgress)), None));
}

#[test]
fn members_vote_among_the_protocols_that_all_have() {
    let mut rig = Rig::new();
    let offers = [["mine", "range", "sticky"], ["other", "sticky", "range"], ["sticky", "mine", "range"]];
    let members = ["a", "b", "c"].map(|name| rig.invite(name));
    let mut joins = members
        .iter()
        .zip(offers)
        .map(|(member, names)| Join { protocols: protocols(&names), ..again(member) });
    let first = rig.join(joins.next().unwrap()).unwrap();
    joins.for_each(|join| _ = rig.join(join).unwrap());
    assert_eq!(rig.joined(first).protocol, "sticky");
    for stranger in [
        Join { protocols: protocols(&["mine"]), ..request("d") },
        Join { protocol_type: "connect".into(), ..request("d") },
    ] {
        assert_eq!(rig.join(stranger), Err(InconsistentGroupProtocol));
    }
    assert_eq!(rig.shape(), (CompletingRebalance, 3));
}

#[test]
fn an_empty_group_takes_any_protocol_type_and_has_no_timer() {
    let mut rig = Rig::new();
    let [a] = rig.form(["a"]);
    rig.leave(&a).unwrap();
    assert_eq!((rig.shape(), rig.group().generation, rig.core.timers.len()), ((Empty, 0), 2, 0));
    let join = rig.join(Join { protocol_type: "connect".into(), ..request("worker") }).unwrap();
    assert_eq!(rig.joined(join).protocol_type, "connect");
}

#[test]
fn a_join_past_a_limit_is_refused_and_makes_no_group() {
    let mut rig = Rig::new();
    let huge = vec![Protocol { name: "range".into(), metadata: vec![0; limits::MAX_GROUP_BYTES].into() }];
    for (join, code) in [
        (Join { group: String::new(), ..request("a") }, InvalidGroupName),
        (Join { group: "g".repeat(40_000), ..request("a") }, InvalidGroupName),
        (Join { session_timeout: Duration::from_millis(999), ..request("a") }, InvalidSessionTimeout),
        (Join { session_timeout: DAY, ..request("a") }, InvalidSessionTimeout),
        (Join { protocols: Vec::new(), ..request("a") }, InconsistentGroupProtocol),
        (Join { protocols: huge, ..request("a") }, LimitExceeded),
        (request(&"a".repeat(40_000)), LimitExceeded),
    ] {
        assert_eq!((rig.join(join), rig.core.list().count()), (Err(code), 0));
    }
}

#[test]
fn a_full_group_refuses_newcomers_but_not_those_it_has() {
    let mut rig = Rig::new();
    let last = rig.invite("last");
    let invited = &mut rig.core.groups.get_mut("g").unwrap().invited;
    invited.extend((1..limits::MAX_MEMBERS).map(|id| (id.to_string(), SESSION)));
    assert_eq!(rig.join(request("one too many")), Err(GroupFull));
    assert!(rig.join(again(&last)).is_ok());
}

#[test]
fn with_an_initial_delay_members_that_start_together_share_the_first_generation() {
    let mut rig = Rig::new();
    rig.configure("group.initial.rebalance.delay.ms", "3000");
    let first = rig.join(request("a")).unwrap();
    rig.wait(2 * SECOND);
    let second = rig.join(request("b")).unwrap();
    rig.wait(2 * SECOND);
    assert_eq!(rig.outcome(first), None);
    rig.wait(SECOND);
    assert_eq!((rig.joined(first).members.len(), rig.joined(second).generation), (2, 1));
}

#[test]
fn the_cluster_sets_the_bounds_on_session_timeouts() {
    let mut rig = Rig::new();
    let patient = Join { session_timeout: 3600 * SECOND, ..request("a") };
    assert_eq!(rig.join(patient.clone()), Err(InvalidSessionTimeout));
    rig.configure("group.max.session.timeout.ms", "3600000");
    assert!(rig.join(patient).is_ok());
}
