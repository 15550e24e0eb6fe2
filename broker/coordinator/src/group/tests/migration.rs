//! Groups that change their type while they are live, and classic members among the others.

use raftline_metadata::Record;
use raftline_proto::consumer_protocol::Assignment;
use raftline_proto::{BrokerId, PartitionId, TopicId};

use super::consumer_rig::*;
use super::rig::*;
use crate::group::GroupState::*;
use crate::group::SyncRequest;

#[test]
fn a_classic_group_changes_over_member_by_member_and_no_partition_moves_before_it_is_let_go() {
    let mut rig = Rig::new();
    let [mut a, b] = rig.classic_pair(["a", "b"]);
    let (held, _) = rig.beat_in(&a, 3).unwrap();
    rig.leave(&b).unwrap();
    assert_eq!((rig.ask(joining("c")), rig.kind()), (told(5, &[2, 3]), GroupType::Consumer));
    assert_eq!(rig.outcome(held), Some(Err(RebalanceInProgress)));
    assert_eq!(rig.round(&mut a, &[0, 1]), told(5, &[0, 1]));

    let (held, _) = rig.beat_in(&a, 5).unwrap();
    ["d", "e"].into_iter().for_each(|id| _ = rig.ask(joining(id)).unwrap());
    assert_eq!(rig.outcome(held), Some(Err(RebalanceInProgress)));
    assert_eq!(rig.round(&mut a, &[0, 1]), told(5, &[0]));
    rig.commit_as(&a, 5, 1).unwrap();
    assert_eq!([rig.ask(brief("d", 6)), rig.ask(brief("e", 7))], [told(7, &[]), Ok((7, None))]);
    assert_eq!(rig.round(&mut a, &[0]), told(7, &[0]));
    assert_eq!(rig.commit_as(&a, 5, 2), Err(IllegalGeneration));
    let given = [rig.ask(brief("d", 7)), rig.ask(brief("e", 7))];
    assert!(given.contains(&told(7, &[1])), "{given:?}");

    rig.leave(&a).unwrap();
    assert_eq!((rig.group().summary.classic_members, rig.offset()), (0, Some(1)));
}

#[test]
fn what_a_cooperative_member_is_still_giving_up_is_not_handed_out_by_the_change() {
    let mut rig = Rig::new();
    let [mut a, b] = rig.classic_pair(["a", "b"]);
    rig.leave(&b).unwrap();
    rig.join(claiming(&a, &[0, 1])).unwrap();
    rig.sync_in(&a, 4, &[(&a, share(&[0]))]).unwrap();
    let (epoch, given) =
        rig.ask(ConsumerBeat { assignor: Some(ServerAssignor::Range), ..joining("static#1") }).unwrap();
    assert_eq!(
        (given, rig.group().members[1].consumer.as_ref().unwrap().target.clone()),
        (Some(vec![]), of_t(&[0, 1]))
    );
    rig.round(&mut a, &[]).unwrap();
    assert_eq!(rig.ask(brief("static#1", epoch)), told(epoch, &[0, 1]));
}

#[test]
fn a_partition_that_a_classic_leader_knew_of_before_the_coordinator_stays_its_members() {
    for (claimed, assigned, fails_over) in [(0, 4, false), (4, 0, false), (0, 4, true), (4, 0, true)] {
        let mut rig = Rig::new();
        let [a, b] = rig.classic_pair(["a", "b"]);
        rig.leave(&b).unwrap();
        rig.join(claiming(&a, &[claimed])).unwrap();
        rig.sync_in(&a, 4, &[(&a, share(&[0, 1, 2, assigned]))]).unwrap();
        let (epoch, _) = rig.ask(joining("c")).unwrap();
        if fails_over {
            rig.fail_over();
        }
        let (topic, replicas) = (TopicId::from_u128(1), vec![BrokerId(1); 6]);
        rig.change(&[Record::PartitionsAdded { topic, replicas_each: 1, replicas }]);
        let (epoch, _) = rig.ask(owning("c", epoch, &[])).unwrap();
        let late = PartitionId::new(topic, 4);
        let holders = |rig: &Rig| {
            let members = rig.group().members.into_iter();
            let has_it = members.filter(|one| one.consumer.as_ref().unwrap().assigned.contains(&late));
            has_it.map(|one| one.member.id).collect::<Vec<_>>()
        };
        assert_eq!(holders(&rig), [a.id.as_str()]);
        rig.leave(&a).unwrap();
        rig.ask(owning("c", epoch, &[])).unwrap();
        assert_eq!(holders(&rig), ["c"]);
    }
}

#[test]
fn a_classic_member_that_waits_is_told_to_join_when_its_partitions_are_free() {
    let mut rig = Rig::new();
    rig.ask(joining("a")).unwrap();
    let mut b = rig.invite("b");
    assert_eq!(rig.round(&mut b, &[]), told(2, &[]));
    let (held, _) = rig.beat_in(&b, 2).unwrap();
    rig.ask(brief("a", 1)).unwrap();
    assert_eq!(rig.outcome(held), None);
    rig.ask(owning("a", 1, &[0, 1])).unwrap();
    assert_eq!((rig.outcome(held), rig.beat(&b)), (Some(Err(RebalanceInProgress)), Err(RebalanceInProgress)));
    assert_eq!((rig.round(&mut b, &[]), rig.shape()), (told(2, &[2, 3]), (Stable, 2)));
}

#[test]
fn a_classic_member_that_heartbeats_but_never_joins_again_is_removed() {
    let mut rig = Rig::new();
    let [a, _] = rig.classic_pair(["a", "b"]);
    let mut epoch = rig.ask(joining("c")).unwrap().0;
    for _ in 0..REBALANCE.as_secs() {
        assert_eq!(rig.beat_in(&a, 3), Err(RebalanceInProgress));
        epoch = rig.ask(brief("c", epoch)).unwrap().0;
        rig.wait(SECOND);
    }
    assert_eq!(
        (rig.beat_in(&a, 3), rig.ask(brief("c", epoch)).unwrap().1),
        (Err(UnknownMember), Some(vec![0, 1, 2, 3]))
    );
}

#[test]
fn a_static_member_keeps_its_partitions_when_it_changes_protocol_and_back() {
    let mut rig = Rig::new();
    let [mut a, old] = rig.classic_pair(["a", "static"]);
    assert_eq!(rig.ask(joining("static#1")), told(4, &[2, 3]));
    assert_eq!((rig.beat_in(&old, 3), rig.round(&mut a, &[0, 1])), (Err(FencedInstance), told(4, &[0, 1])));
    rig.ask(brief("static#1", ConsumerBeat::STEP_AWAY)).unwrap();
    assert_eq!(rig.round(&mut request("static").member, &[]), told(4, &[2, 3]));
    assert_eq!((rig.kind(), rig.shape()), (GroupType::Classic, (PreparingRebalance, 2)));
}

#[test]
fn a_group_turns_classic_once_its_classic_members_have_caught_up_and_then_elects_a_leader() {
    let mut rig = Rig::new();
    let [mut a, mut b] = rig.classic_pair(["a", "b"]);
    rig.ask(joining("c")).unwrap();
    rig.ask(brief("c", ConsumerBeat::LEAVE)).unwrap();
    rig.wait(SECOND);
    let (epoch, _) = rig.round(&mut a, &[]).unwrap();
    rig.commit_as(&b, 3, 1).unwrap();
    assert_eq!(rig.kind(), GroupType::Consumer);
    rig.round(&mut b, &[]).unwrap();
    for _ in 0..2 {
        assert_eq!((rig.kind(), rig.beat_in(&a, epoch)), (GroupType::Classic, Err(RebalanceInProgress)));
        rig.commit_as(&a, epoch, 2).unwrap();
        rig.fail_over();
    }
    let tickets = [&a, &b].map(|member| rig.join(again(member)).unwrap());
    assert_eq!((rig.joined(tickets[0]).generation, rig.joined(tickets[0]).members.len()), (epoch + 1, 2));
}

#[test]
fn a_sync_that_is_repeated_after_it_has_turned_the_group_classic_is_told_to_join_again() {
    let mut rig = Rig::new();
    let [mut a, mut b] = rig.classic_pair(["a", "b"]);
    rig.ask(joining("c")).unwrap();
    rig.ask(brief("c", ConsumerBeat::LEAVE)).unwrap();
    rig.wait(SECOND);
    rig.round(&mut a, &[]).unwrap();
    assert_eq!(rig.kind(), GroupType::Consumer);
    let (generation, _) = rig.round(&mut b, &[]).unwrap();
    rig.fail_over();
    let protocol = Some(request("b").protocols[0].name.clone());
    let sync = SyncRequest { group: "g".into(), member: b, generation, protocol, ..Default::default() };
    let refusal = rig.call(|core, ticket, _, now| core.sync(sync, ticket, now)).err().map(|error| error.code);
    assert_eq!((rig.kind(), refusal), (GroupType::Classic, Some(RebalanceInProgress)));
}

#[test]
fn an_empty_group_takes_the_type_of_its_first_member() {
    let mut rig = Rig::new();
    rig.ask(joining("a")).unwrap();
    rig.ask(brief("a", ConsumerBeat::LEAVE)).unwrap();
    let ticket = rig.join(Join { protocol_type: "connect".into(), ..request("b") }).unwrap();
    let b = who(&rig.joined(ticket).member_id);
    assert_eq!((rig.kind(), rig.joined(ticket).leader), (GroupType::Classic, b.id.clone()));
    rig.leave(&b).unwrap();
    assert_eq!(rig.ask(joining("a")).unwrap().1, Some(vec![0, 1, 2, 3]));
}

#[test]
fn a_group_whose_members_exchange_more_than_partitions_stays_classic() {
    let with_user_data = Assignment { partitions: Vec::new(), user_data: Some("tasks".into()) }.encode();
    for (protocol_type, assignment) in
        [("connect", share(&[])), ("consumer", with_user_data), ("consumer", "?".into())]
    {
        let mut rig = Rig::new();
        let ticket = rig.join(Join { protocol_type: protocol_type.into(), ..request("a") }).unwrap();
        let a = who(&rig.joined(ticket).member_id);
        rig.sync_in(&a, 1, &[(&a, assignment)]).unwrap();
        let before = rig.group();
        assert_eq!((rig.send(joining("b")), rig.group()), (Err(UnknownGroup), before));
    }
}

#[test]
fn the_notes_that_a_sticky_assignor_sends_its_members_do_not_hold_a_group_back() {
    let mut rig = Rig::new();
    let ticket = rig.join(Join { protocols: protocols(&["cooperative-sticky"]), ..request("a") }).unwrap();
    let a = who(&rig.joined(ticket).member_id);
    let with_notes = Assignment { partitions: Vec::new(), user_data: Some("notes".into()) }.encode();
    rig.sync_in(&a, 1, &[(&a, with_notes)]).unwrap();
    rig.ask(joining("b")).unwrap();
    assert_eq!((rig.kind(), rig.group().members.len()), (GroupType::Consumer, 2));
}

#[test]
fn a_classic_member_that_does_not_fit_the_others_is_refused() {
    let mut rig = Rig::new();
    rig.classic_pair(["a", "b"]);
    rig.ask(joining("c")).unwrap();
    let before = rig.group();
    let unreadable = vec![Protocol { name: "range".into(), metadata: "?".into() }];
    for join in [
        Join { protocol_type: "connect".into(), ..request("d") },
        Join { protocols: protocols(&["sticky"]), ..request("d") },
        Join { protocols: unreadable, ..request("d") },
    ] {
        assert_eq!(rig.join(join), Err(InconsistentGroupProtocol));
    }
    assert_eq!((rig.join(again(&who("c"))), rig.group()), (Err(UnknownMember), before));
}

#[test]
fn a_change_of_type_that_is_cut_short_after_any_record_loses_no_member_and_leaves_no_ghost() {
    for kept in 0.. {
        let mut rig = Rig::new();
        let [a, b] = rig.classic_pair(["a", "b"]);
        (rig.batch_limit, rig.stalled) = (1, true);
        rig.send(joining("c")).unwrap();
        if rig.committed + kept == rig.log.len() {
            return assert!(kept >= 4);
        }
        rig.committed += kept;
        rig.fail_over();
        assert_eq!(
            rig.group().members.into_iter().map(|one| one.member).collect::<Vec<_>>(),
            [a.clone(), b.clone()]
        );
        [&a, &b].into_iter().for_each(|member| rig.leave(member).unwrap());
        rig.ask(joining("d")).unwrap();
        rig.fail_over();
        assert_eq!(rig.group().members.len(), 1, "with {kept} records");
    }
}
