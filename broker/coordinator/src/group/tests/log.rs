//! Slow, refused and lost writes, and what a new coordinator makes of the log.

use raftline_proto::batch::{BatchBuilder, Compression, ValidBatch};
use raftline_proto::{LeaderEpoch, Offset};

use super::rig::*;
use crate::group::GroupState::*;

#[test]
fn a_commit_is_answered_and_visible_only_once_replicated() {
    let mut rig = Rig::new();
    rig.stalled = true;
    let tickets = [1, 2].map(|offset| rig.reset(offset));
    assert_eq!(
        (rig.log.len(), rig.outcome(tickets[0]), rig.offset()),
        (2, None, None),
        "neither waits for the other"
    );
    rig.committed = 1;
    rig.run();
    assert_eq!((tickets.map(|ticket| rig.outcome(ticket)), rig.offset()), ([Some(Ok(())), None], Some(1)));
    rig.fail_over();
    assert_eq!(rig.offset(), Some(1));
}

#[test]
fn a_refused_write_keeps_its_place_and_nothing_overtakes_it() {
    let mut rig = Rig::new();
    rig.refusing = true;
    let first = rig.reset(1);
    assert_eq!(rig.outcome(first), Some(Err(CoordinatorNotAvailable)));
    let error = rig.commit(from_outside(vec![at("t", 0, 2)])).unwrap_err();
    assert_eq!(
        (error.is_retriable(), error.message.as_str(), rig.offset()),
        (true, "too few replicas", None)
    );
    rig.heal();
    assert_eq!(rig.offset(), Some(1));
    rig.reset(2);
    rig.fail_over();
    assert_eq!(rig.offset(), Some(2));
}

#[test]
fn a_deposed_coordinator_hands_out_no_new_assignment() {
    let mut rig = Rig::new();
    let [a, cut_off] = rig.form(["a", "b"]);
    rig.stalled = true;
    rig.wait_with(std::slice::from_ref(&a), SESSION);
    rig.join(again(&a)).unwrap();
    let sync = rig.sync(&a).unwrap();
    rig.wait(DAY);
    assert_eq!((rig.outcome(sync), rig.group().members[0].assignment.len()), (None, 0));
    rig.fail_over();
    assert_eq!((rig.shape(), rig.beat_in(&cut_off, 2).map(drop)), ((Stable, 2), Ok(())));
}

#[test]
fn a_deposed_coordinator_cannot_confirm_that_its_offsets_are_the_latest() {
    let mut rig = Rig::new();
    let confirm = |rig: &mut Rig| rig.call(|core, ticket, _, _| core.confirm("g", ticket)).unwrap().0;
    let of_no_group = confirm(&mut rig);
    assert_eq!((rig.outcome(of_no_group), rig.core.describe("g").is_ok()), (Some(Ok(())), false));
    rig.reset(7);
    rig.stalled = true;
    let deposed = confirm(&mut rig);
    rig.wait(SESSION);
    assert_eq!(rig.outcome(deposed), None);
    rig.fail_over();
    let current = confirm(&mut rig);
    assert_eq!((rig.outcome(current), rig.offset()), (Some(Ok(())), Some(7)));
    rig.fail_over();
    assert_eq!(rig.offset(), Some(7));
}

#[test]
fn an_assignment_that_commits_after_its_generation_ended_is_not_handed_out() {
    let mut rig = Rig::new();
    let [a] = rig.form(["a"]);
    rig.stalled = true;
    rig.join(again(&a)).unwrap();
    let overtaken = rig.sync(&a).unwrap();
    rig.join(request("b")).unwrap();
    rig.join(again(&a)).unwrap();
    rig.heal();
    assert_eq!(
        (rig.outcome(overtaken), rig.shape()),
        (Some(Err(RebalanceInProgress)), (CompletingRebalance, 2))
    );
}

#[test]
fn a_failover_forces_no_rebalance_and_gives_every_member_a_fresh_session() {
    let mut rig = Rig::new();
    let [a, b] = rig.form(["a", "b"]);
    let before = rig.group();
    rig.wait(SESSION - SECOND);
    rig.fail_over();
    rig.wait(SESSION - SECOND);
    let repeat = rig.join(again(&b)).unwrap();
    assert_eq!((rig.group(), rig.joined(repeat).generation), (before, 2));
    rig.commit_as(&a, 2, 1).unwrap();
    rig.wait(SECOND);
    assert_eq!(rig.shape(), (PreparingRebalance, 1));
}

#[test]
fn deleting_a_group_takes_its_commits_in_flight_along() {
    let mut rig = Rig::new();
    rig.stalled = true;
    rig.reset(1);
    let delete = rig.delete().unwrap();
    assert_eq!((rig.outcome(delete), rig.join(request("a"))), (None, Err(CoordinatorNotAvailable)));
    rig.heal();
    assert_eq!((rig.outcome(delete), rig.core.groups.len(), rig.replay().groups.len()), (Some(Ok(())), 0, 0));
}

#[test]
fn a_large_commit_is_split_to_fit_the_topic_and_answered_when_all_of_it_is_in() {
    let mut rig = Rig::new();
    rig.create_topic("wide", 2, 1000);
    (rig.batch_limit, rig.stalled) = (4096, true);
    let (ticket, _) =
        rig.commit(from_outside((0..1000).map(|index| at("wide", index, 1)).collect())).unwrap();
    assert!(rig.log.len() > 1 && rig.log.iter().all(|batch| batch.header().len <= 4096));
    rig.committed = rig.log.len() - 1;
    rig.run();
    assert_eq!(rig.outcome(ticket), None);
    rig.heal();
    let stored = rig.replay().offsets("g", None, &rig.image)["wide"].partitions.len();
    assert_eq!((rig.outcome(ticket), stored), (Some(Ok(())), 1000));
}

#[test]
fn the_stored_format_stays_readable_and_a_newer_one_is_refused() {
    let rig = Rig::new();
    let load = |key: &[u8], value: &[u8]| {
        let mut builder = BatchBuilder::default();
        builder.push(0, Some(key), Some(value), &[]);
        let batch = ValidBatch::new(&builder.finish(Compression::None, None), usize::MAX).unwrap();
        let mut loader = Loader::default();
        loader.read(&batch.stamp(Offset(0), LeaderEpoch(0))).map_err(|error| error.code)?;
        let core = loader.finish(rig.image.topic_named("t").unwrap().id, LeaderEpoch(0), rig.now);
        Ok(core.offsets("g", None, &rig.image)["t"].partitions[&2].offset)
    };
    let key = [&b"ro"[..], &1u128.to_be_bytes(), b"\0\0\0\x02g"].concat();
    assert_eq!(load(&key, b"\x01\x08\x2a"), Ok(42));
    assert_eq!([load(&key, b"\x02\x08\x2a"), load(b"rxg", b"\x01")], [Err(UnsupportedFormat); 2]);
    assert_eq!([load(&key, b"\x01\x08"), load(&key[..10], b"\x01")], [Err(InvalidRecord); 2]);
}

#[test]
fn a_stored_consumer_stays_readable_even_ahead_of_its_group_and_a_newer_one_is_refused() {
    let rig = Rig::new();
    let load = |key: &[u8], value: &[u8]| {
        let mut builder = BatchBuilder::default();
        builder.push(0, Some(key), Some(value), &[]);
        builder.push(0, Some(b"rgg"), Some(b"\x01\x08\x07\x38\x01"), &[]);
        let batch = ValidBatch::new(&builder.finish(Compression::None, None), usize::MAX).unwrap();
        let mut loader = Loader::default();
        loader.read(&batch.stamp(Offset(0), LeaderEpoch(0))).map_err(|error| error.code)?;
        let core = loader.finish(rig.image.topic_named("t").unwrap().id, LeaderEpoch(0), rig.now);
        let member = core.describe("g").unwrap().members.remove(0);
        Ok((member.member.id, member.consumer.unwrap().epoch))
    };
    assert_eq!(load(b"rc\0\x01ag", b"\x01\x48\x07"), Ok(("a".into(), 7)));
    assert_eq!(load(b"rc\0\x01ag", b"\x02\x48\x07"), Err(UnsupportedFormat));
    assert_eq!(load(b"rc\0\x09ag", b"\x01\x48\x07"), Err(InvalidRecord));
}
