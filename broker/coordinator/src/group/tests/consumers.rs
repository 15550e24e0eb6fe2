//! Members of the consumer protocol, among themselves.

use raftline_metadata::Record;
use raftline_proto::TopicId;

use super::consumer_rig::*;
use super::rig::*;
use crate::group::GroupState::*;

#[test]
fn a_partition_is_given_out_only_after_its_owner_has_reported_it_gone() {
    let mut rig = Rig::new();
    assert_eq!(rig.ask(joining("a")), told(1, &[0, 1, 2, 3]));
    assert_eq!((rig.ask(joining("b")), rig.shape()), (told(2, &[]), (Reconciling, 2)));
    assert_eq!(rig.ask(brief("a", 1)), told(1, &[0, 1]));
    for silent_or_slow in [brief("a", 1), owning("a", 1, &[0, 1, 3])] {
        assert_eq!(rig.ask(silent_or_slow).unwrap().0, 1);
        assert_eq!(rig.ask(brief("b", 2)), Ok((2, None)));
    }
    assert_eq!(rig.ask(owning("a", 1, &[0, 1])), told(2, &[0, 1]));
    assert_eq!((rig.ask(brief("b", 2)), rig.shape()), (told(2, &[2, 3]), (Stable, 2)));
}

#[test]
fn a_group_at_rest_writes_nothing_and_carries_on_while_the_log_takes_nothing() {
    let mut rig = Rig::new();
    rig.pair("a", "b");
    let written = rig.log.len();
    assert_eq!((rig.ask(owning("b", 2, &[2, 3])), rig.log.len()), (Ok((2, None)), written));
    rig.refusing = true;
    rig.commit_as(&who("a"), 2, 1).unwrap();
    assert_eq!(
        (rig.ask(brief("a", 2)), rig.send(joining("c"))),
        (Ok((2, None)), Err(CoordinatorNotAvailable))
    );
}

#[test]
fn a_member_that_waits_for_partitions_is_told_to_ask_again_sooner() {
    let mut rig = Rig::new();
    let tickets = ["a", "b"].map(|id| rig.send(joining(id)).unwrap());
    assert_eq!(tickets.map(|ticket| rig.heard(ticket).interval), [SECOND, SECOND / 5]);
}

#[test]
fn a_stale_epoch_is_refused_and_changes_nothing() {
    let mut rig = Rig::new();
    rig.pair("a", "b");
    let (before, written) = (rig.group(), rig.log.len());
    let other_topics = |beat| ConsumerBeat { topics: Some(vec!["u".into()]), ..beat };
    for beat in [brief("a", 1), owning("a", 1, &[0, 1, 2]), owning("a", 3, &[0, 1]), owning("b", 1, &[])] {
        assert_eq!(rig.send(other_topics(beat)), Err(FencedMemberEpoch));
    }
    assert_eq!([0, 3].map(|epoch| rig.commit_as(&who("a"), epoch, 5)), [Err(StaleMemberEpoch); 2]);
    assert_eq!(rig.core.check_reader("g", &who("a"), 1).unwrap_err().code, StaleMemberEpoch);
    assert_eq!([rig.send(brief("c", 2)), rig.commit_as(&who("c"), 2, 5)], [Err(UnknownMember); 2]);
    assert_eq!((rig.group(), rig.log.len(), rig.offset()), (before, written, None));
    rig.commit_as(&who("a"), 2, 5).unwrap();
    assert_eq!((rig.offset(), rig.core.check_reader("g", &who("a"), 2)), (Some(5), Ok(())));
}

#[test]
fn a_member_that_misses_any_number_of_answers_is_not_fenced() {
    let mut rig = Rig::new();
    rig.pair("a", "b");
    rig.ask(brief("b", ConsumerBeat::LEAVE)).unwrap();
    assert_eq!(rig.ask(owning("a", 1, &[0, 1])), told(3, &[0, 1, 2, 3]));
    assert_eq!(rig.ask(owning("a", 1, &[0, 1])), told(3, &[0, 1, 2, 3]));
}

#[test]
fn a_commit_in_an_earlier_epoch_is_good_only_for_partitions_that_were_kept_since() {
    let mut rig = Rig::new();
    rig.pair("a", "b");
    let in_epoch_1 = |rig: &mut Rig, index| {
        let commit =
            Commit { member: who("a"), generation: Some(1), ..from_outside(vec![at("t", index, 5)]) };
        rig.commit(commit).map(drop).map_err(|error| error.code)
    };
    assert_eq!([0, 2].map(|index| in_epoch_1(&mut rig, index)), [Ok(()), Err(StaleMemberEpoch)]);
    // It gets partition 2 back, which another member has had meanwhile.
    rig.ask(brief("b", ConsumerBeat::LEAVE)).unwrap();
    assert_eq!(rig.ask(owning("a", 2, &[0, 1])), told(3, &[0, 1, 2, 3]));
    rig.fail_over();
    assert_eq!([0, 2].map(|index| in_epoch_1(&mut rig, index)), [Ok(()), Err(StaleMemberEpoch)]);
}

#[test]
fn a_commit_that_one_of_a_later_epoch_has_overtaken_is_refused() {
    let mut rig = Rig::new();
    rig.pair("a", "b");
    rig.commit_as(&who("a"), 2, 8).unwrap();
    rig.fail_over();
    assert_eq!((rig.commit_as(&who("a"), 1, 5), rig.offset()), (Err(StaleMemberEpoch), Some(8)));
}

#[test]
fn a_member_that_lets_go_and_must_give_up_more_cannot_commit_what_it_let_go() {
    let mut rig = Rig::new();
    rig.ask(joining("a")).unwrap();
    rig.ask(joining("b")).unwrap();
    assert_eq!(rig.ask(brief("a", 1)), told(1, &[0, 1]));
    rig.commit_as(&who("a"), 1, 5).unwrap();
    ["c", "d"].into_iter().for_each(|id| _ = rig.ask(joining(id)).unwrap());
    assert_eq!(rig.ask(owning("a", 1, &[0, 1])), told(2, &[0]));
    let late = Commit { member: who("a"), generation: Some(1), ..from_outside(vec![at("t", 2, 6)]) };
    assert_eq!(rig.commit(late).unwrap_err().code, StaleMemberEpoch);
}

#[test]
fn a_member_that_is_silent_or_keeps_its_partitions_too_long_is_removed() {
    let mut rig = Rig::new();
    rig.pair("a", "b");
    rig.wait(SESSION - SECOND);
    rig.ask(brief("a", 2)).unwrap();
    rig.wait(SECOND);
    assert_eq!(
        (rig.ask(brief("a", 2)), rig.send(brief("b", 2))),
        (told(3, &[0, 1, 2, 3]), Err(UnknownMember))
    );

    rig.ask(joining("b")).unwrap();
    for _ in 0..REBALANCE.as_secs() {
        assert_eq!((rig.ask(brief("a", 3)).unwrap().0, rig.ask(brief("b", 4))), (3, Ok((4, None))));
        rig.wait(SECOND);
    }
    assert_eq!(
        (rig.send(brief("a", 3)), rig.ask(brief("b", 4))),
        (Err(UnknownMember), told(5, &[0, 1, 2, 3]))
    );
}

#[test]
fn a_static_member_returns_to_its_partitions_and_nobody_else_notices() {
    let mut rig = Rig::new();
    rig.pair("a", "static#1");
    assert_eq!(rig.send(joining("static#2")), Err(UnreleasedInstance));
    assert_eq!(rig.ask(brief("static#1", ConsumerBeat::STEP_AWAY)), Ok((-2, None)));
    assert_eq!(rig.commit_as(&who("static#1"), 2, 1), Err(UnknownMember));
    rig.fail_over();
    assert_eq!(rig.ask(joining("static#2")), told(2, &[2, 3]));
    assert_eq!((rig.ask(brief("a", 2)), rig.shape()), (Ok((2, None)), (Stable, 2)));
    assert_eq!(rig.send(brief("static#1", 2)), Err(FencedInstance));
}

#[test]
fn nobody_waits_for_a_static_member_that_is_away_and_its_place_lasts_one_session() {
    let mut rig = Rig::new();
    rig.ask(joining("static#1")).unwrap();
    rig.ask(brief("static#1", ConsumerBeat::STEP_AWAY)).unwrap();
    assert_eq!(rig.ask(joining("b")), told(2, &[2, 3]));
    rig.wait(SESSION - SECOND);
    assert_eq!(rig.ask(brief("b", 2)), Ok((2, None)));
    rig.wait(SECOND);
    assert_eq!(rig.ask(brief("b", 2)), told(3, &[0, 1, 2, 3]));
}

#[test]
fn an_operator_removes_a_member_by_its_instance_id() {
    let mut rig = Rig::new();
    rig.pair("a", "static#1");
    assert_eq!(rig.leave(&MemberRef { id: String::new(), ..who("static") }), Ok(()));
    assert_eq!(rig.ask(brief("a", 2)), told(3, &[0, 1, 2, 3]));
}

#[test]
fn a_pattern_follows_topics_that_appear_grow_and_go_and_survives_a_failover() {
    let mut rig = Rig::new();
    let count = |told: Result<Told, _>| told.unwrap().1.map(|partitions| partitions.len());
    assert_eq!(
        count(rig.ask(ConsumerBeat { topics: None, pattern: Some("u.".into()), ..joining("a") })),
        Some(0)
    );
    rig.create_topic("u1", 2, 2);
    rig.create_topic("u12", 3, 5);
    assert_eq!(count(rig.ask(brief("a", 1))), Some(2));
    assert_eq!(rig.core.pattern_to_match(&brief("a", 2), &rig.image), None);
    let broker = raftline_proto::BrokerId(1);
    rig.change(&[Record::PartitionsAdded {
        topic: TopicId::from_u128(2),
        replicas_each: 1,
        replicas: vec![broker],
    }]);
    assert_eq!(count(rig.ask(brief("a", 2))), Some(3));
    rig.fail_over();
    rig.wait(SECOND);
    assert_eq!(rig.ask(brief("a", 3)), Ok((3, None)));
    rig.change(&[Record::TopicDeleted(TopicId::from_u128(2))]);
    assert_eq!(rig.ask(brief("a", 3)), told(3, &[]));
    let by_name = ConsumerBeat { epoch: 3, pattern: Some(String::new()), ..joining("a") };
    assert_eq!(count(rig.ask(by_name)), Some(4));
    assert_eq!(rig.group().members[0].consumer.as_ref().unwrap().pattern, None);
}

#[test]
fn the_assignor_that_most_members_ask_for_is_used_and_range_cuts_like_topics_alike() {
    let mut rig = Rig::new();
    rig.create_topic("u", 2, 4);
    let wish =
        |id, assignor| ConsumerBeat { topics: Some(vec!["t".into(), "u".into()]), assignor, ..joining(id) };
    let targets = |rig: &Rig| {
        let targets = rig.group().members.into_iter().map(|one| one.consumer.unwrap().target);
        targets.map(|target| target.iter().map(|id| id.index).collect()).collect::<Vec<Vec<_>>>()
    };
    rig.ask(wish("a", None)).unwrap();
    rig.ask(wish("b", Some(ServerAssignor::Uniform))).unwrap();
    rig.ask(wish("c", Some(ServerAssignor::Range))).unwrap();
    let mut sizes: Vec<_> = targets(&rig).iter().map(Vec::len).collect();
    sizes.sort();
    assert_eq!((rig.group().protocol.as_str(), sizes), ("uniform", vec![2, 3, 3]));
    rig.ask(wish("a", Some(ServerAssignor::Range))).unwrap();
    assert_eq!(
        (rig.group().protocol.as_str(), targets(&rig)),
        ("range", vec![vec![0, 1, 0, 1], vec![2, 2], vec![3, 3]])
    );
}

#[test]
fn a_crowd_that_joins_a_large_group_is_assigned_to_at_once_after_a_rest() {
    let mut rig = Rig::new();
    rig.create_topic("wide", 2, 5000);
    for id in 0..100 {
        rig.ask(ConsumerBeat { topics: Some(vec!["wide".into()]), ..joining(&id.to_string()) }).unwrap();
    }
    assert_eq!(rig.shape(), (Assigning, 100));
    rig.wait(SECOND);
    assert!(rig.group().members.into_iter().all(|one| one.consumer.unwrap().target.len() == 50));
}

#[test]
fn a_failover_moves_nothing_at_rest_and_forgets_no_partition_that_is_being_given_up() {
    let mut rig = Rig::new();
    rig.pair("a", "b");
    let before = rig.group();
    rig.fail_over();
    rig.wait(SESSION - SECOND);
    assert_eq!(rig.group(), before);

    rig.ask(ConsumerBeat { topics: Some(Vec::new()), ..brief("b", 2) }).unwrap();
    rig.fail_over();
    assert_eq!(rig.ask(brief("a", 2)), told(4, &[0, 1]));
    assert_eq!(rig.ask(owning("b", 2, &[])), told(4, &[]));
    assert_eq!(rig.ask(brief("a", 4)), told(4, &[0, 1, 2, 3]));
}

#[test]
fn a_deposed_coordinator_hands_out_no_partition_not_even_one_that_it_gave_before() {
    let mut rig = Rig::new();
    rig.pair("a", "b");
    rig.stalled = true;
    let tickets = [owning("a", 2, &[]), joining("c"), joining("c")].map(|beat| rig.send(beat).unwrap());
    assert_eq!(tickets.map(|ticket| rig.outcome(ticket)), [None, Some(Err(CoordinatorNotAvailable)), None]);
    rig.heal();
    assert_eq!(rig.heard(tickets[0]).assignment, Some(of_t(&[0, 1])));
}

#[test]
fn a_group_keeps_its_offsets_while_it_has_members_and_leaves_nothing_behind_when_they_expire() {
    let mut rig = Rig::new();
    rig.create_topic("u", 2, 1);
    rig.reset(1);
    rig.ask(joining("a")).unwrap();
    assert!(rig.delete().unwrap_err().message.contains("a live member, \"a\""));
    assert_eq!(rig.commit(from_outside(vec![at("t", 0, 2)])).unwrap_err().code, GroupNotEmpty);
    let doomed = [("t".into(), 0), ("u".into(), 0)];
    let verdicts =
        rig.call(|core, ticket, image, _| core.delete_offsets("g", &doomed, ticket, image)).unwrap().1;
    assert_eq!(codes(verdicts), [Err(GroupSubscribed), Ok(())]);

    rig.ask(ConsumerBeat { session_timeout: 9 * DAY, ..brief("a", 1) }).unwrap();
    rig.wait(9 * DAY);
    rig.fail_over();
    rig.wait(6 * DAY);
    assert_eq!((rig.offset(), rig.shape(), rig.kind()), (Some(1), (Empty, 0), GroupType::Consumer));
    rig.wait(2 * DAY);
    assert_eq!((rig.core.groups.len(), rig.replay().groups.len()), (0, 0));
}

#[test]
fn a_bad_heartbeat_is_refused_and_leaves_no_group() {
    let mut rig = Rig::new();
    let many = (0..100_000).map(|number| format!("{number:0200}")).collect();
    let cases = [
        (ConsumerBeat { group: String::new(), ..joining("a") }, InvalidRequest),
        (joining(&"a".repeat(limits::MAX_MEMBER_ID_BYTES + 1)), InvalidRequest),
        (brief("", 1), InvalidRequest),
        (brief("a", -3), InvalidRequest),
        (brief("a", ConsumerBeat::STEP_AWAY), InvalidRequest),
        (ConsumerBeat { rack: Some(String::new()), ..joining("a") }, InvalidRequest),
        (ConsumerBeat { topics: None, ..joining("a") }, InvalidRequest),
        (ConsumerBeat { rebalance_timeout: None, ..joining("a") }, InvalidRequest),
        (ConsumerBeat { owned: Some(of_t(&[0])), ..joining("a") }, InvalidRequest),
        (ConsumerBeat { pattern: Some("a)(".into()), ..joining("a") }, InvalidPattern),
        (
            ConsumerBeat { pattern: Some("a".repeat(limits::MAX_PATTERN_BYTES + 1)), ..joining("a") },
            InvalidPattern,
        ),
        (ConsumerBeat { topics: Some(many), ..joining("a") }, LimitExceeded),
        (brief("a", 1), UnknownMember),
        (brief("a", ConsumerBeat::LEAVE), UnknownMember),
    ];
    for (beat, code) in cases {
        assert_eq!((rig.send(beat), rig.core.groups.len(), rig.log.len()), (Err(code), 0, 0));
    }
}
