use raftline_metadata::mirror::Phase;
use raftline_metadata::{Record, SoftDeletion};
use raftline_proto::batch::{Marker, ProducerStamp, ValidBatch, Writer, set_transactional};
use raftline_proto::{ErrorCode, LeaderEpoch, Offset, ProducerId};

use super::cleanup::{COMPACTED, SEVERAL_PASSES};
use super::mirror::enter;
use super::rig::*;
use crate::{Acks, Isolation, Position, Ticket, TransactionResult, VerificationGuard};

const ID: ProducerId = ProducerId(7);

fn guard(rig: &Rig, broker: u32, epoch: i16) -> VerificationGuard {
    rig.brokers[&broker].verification_guard(P, Writer { id: ID, epoch }).unwrap().0
}

fn write_with(
    rig: &mut Rig,
    broker: u32,
    values: &str,
    (epoch, base_sequence): (i16, i32),
    guard: VerificationGuard,
) -> Ticket {
    let mut bytes = rig.batch(values, Some(ProducerStamp { id: ID, epoch, base_sequence }));
    set_transactional(&mut bytes);
    let batch = ValidBatch::new(&bytes, usize::MAX).unwrap();
    rig.call(broker, |replicas, ticket, now| replicas.produce_within(P, batch, guard, ticket, now))
}

fn write(rig: &mut Rig, broker: u32, values: &str, place: (i16, i32)) -> Ticket {
    let guard = guard(rig, broker, place.0);
    write_with(rig, broker, values, place, guard)
}

/// As for an older client, whose epoch stays.
fn end(rig: &mut Rig, broker: u32, serial: i32, commits: bool) -> Ticket {
    let verdict = TransactionResult {
        marker: Marker { writer: Writer { id: ID, epoch: 0 }, commits, serial },
        of_epoch: 0,
    };
    rig.call(broker, |replicas, ticket, now| replicas.mark(P, verdict, ticket, now))
}

#[test]
fn a_transaction_that_meets_a_mirrors_claim_on_its_topic_still_gets_its_marker() {
    let mut rig = Rig::new(&[]);
    write(&mut rig, 1, "kept", (0, 0));
    enter(&mut rig, Phase::Claimed, &[]);
    let marked = end(&mut rig, 1, 1, true);
    assert!(rig.result(marked).unwrap().is_ok());
    assert_eq!(rig.log(1).last_stable(), Offset(2));

    let mut empty = Rig::new(&[]);
    enter(&mut empty, Phase::Claimed, &[]);
    let marked = end(&mut empty, 1, 1, true);
    assert_eq!((empty.result(marked), empty.log(1).end()), (Some(Err(ErrorCode::Unavailable)), Offset(0)));
}

#[test]
fn a_copy_passes_over_a_marker_only_once_its_followers_have_confirmed_its_leader() {
    let mut rig = Rig::new(&[]);
    enter(&mut rig, Phase::Copying, &[]);
    let tries = |rig: &mut Rig, serial| [(); 2].map(|()| end(rig, 1, serial, true)).map(|it| rig.result(it));
    let refused = Some(Err(ErrorCode::Unavailable));
    assert_eq!(tries(&mut rig, 1), [refused, Some(Ok(0))]);
    assert_eq!(rig.log(1).end(), Offset(0));

    rig.stale.insert(1);
    rig.set(&[2, 3], &[]);
    rig.commit(vec![Record::TopicMirrored(TOPIC, None)]);
    let written = write(&mut rig, 2, "kept", (0, 0));
    assert_eq!(rig.result(written), Some(Ok(0)));
    assert_eq!(tries(&mut rig, 2), [refused; 2]);
    let marked = end(&mut rig, 2, 2, true);
    assert_eq!((rig.result(marked), rig.log(2).last_stable()), (Some(Ok(1)), Offset(2)));
}

#[test]
fn readers_wait_at_an_open_transaction_until_its_marker_is_committed_and_never_see_an_aborted_one() {
    let mut rig = Rig::new(&[]);
    write(&mut rig, 1, "dropped", (0, 0));
    end(&mut rig, 1, 1, false);
    write(&mut rig, 1, "kept", (0, 1));
    rig.produce(1, "plain");
    rig.stalled_disks.insert(3);
    let marked = end(&mut rig, 1, 2, true);
    assert_eq!((rig.visible(1), rig.log(1).last_stable(), rig.result(marked)), (vec![], Offset(2), None));
    rig.heal();
    assert_eq!(rig.visible(1), ["kept", "plain"]);

    (1..=3).for_each(|broker| rig.start(broker));
    rig.set(&[2, 1, 3], &[]);
    assert_eq!(rig.visible(2), ["kept", "plain"]);
}

#[test]
fn a_deleted_topic_serves_no_client_and_takes_its_marker_at_a_new_leader() {
    let mut rig = Rig::new(&[]);
    write(&mut rig, 1, "kept", (0, 0));
    rig.commit(vec![Record::TopicSoftDeleted(TOPIC, SoftDeletion { unix_ms: 0, is_held: false })]);
    let late = rig.produce(1, "late");
    assert_eq!(rig.result(late), Some(Err(ErrorCode::UnknownTopic)));
    let (leader, all) = (&rig.brokers[&1], Isolation::Uncommitted);
    let errors = [
        leader.fetch(P, Offset(0), Some(1000), all).err(),
        leader.find_offset(P, Position::Start, all).err(),
        leader.find_offset(P, Position::Time(0), all).err(),
        leader.epoch_end(P, LeaderEpoch(0)).err(),
    ];
    assert_eq!(errors.map(|error| error.unwrap().code), [ErrorCode::UnknownTopic; 4]);

    rig.set(&[2, 1, 3], &[]);
    let [astray, marked] = [1, 2].map(|broker| end(&mut rig, broker, 1, true));
    assert_eq!((rig.result(astray), rig.result(marked)), (Some(Err(ErrorCode::NotLeader)), Some(Ok(1))));
    rig.commit(vec![Record::TopicRestored { id: TOPIC, name: "back".into() }]);
    assert_eq!(rig.visible(2), ["kept"]);
}

#[test]
fn a_marker_that_is_truncated_leaves_its_transaction_open_again() {
    let mut rig = Rig::new(&[]);
    write(&mut rig, 1, "a", (0, 0));
    rig.cut_off.insert(1);
    end(&mut rig, 1, 1, false);
    rig.set(&[2, 3], &[]);
    rig.produce(2, "b");
    rig.heal();
    assert_eq!((rig.log(1).last_stable(), rig.log(1).aborted().len()), (Offset(0), 0));
    end(&mut rig, 2, 1, true);
    rig.set(&[1, 2, 3], &[]);
    assert_eq!(rig.visible(1), ["a", "b"]);
}

#[test]
fn a_write_that_its_marker_has_overtaken_opens_nothing() {
    let mut rig = Rig::new(&[]);
    let before = guard(&rig, 1, 0);
    end(&mut rig, 1, 1, false);
    let late = write_with(&mut rig, 1, "late", (0, 0), before);
    assert_eq!(
        (rig.result(late), rig.log(1).open_transactions().count()),
        (Some(Err(ErrorCode::TransactionBusy)), 0)
    );
}

#[test]
fn a_late_copy_of_a_marker_does_not_end_the_next_transaction() {
    let mut rig = Rig::new(&[]);
    write(&mut rig, 1, "a", (0, 0));
    end(&mut rig, 1, 1, true);
    write(&mut rig, 1, "b", (0, 1));
    let copy = end(&mut rig, 1, 1, true);
    assert_eq!((rig.result(copy), rig.visible(1)), (Some(Ok(1)), vec!["a".into()]));
}

#[test]
fn a_batch_outside_its_producers_open_transaction_is_refused() {
    let mut rig = Rig::new(&[]);
    write(&mut rig, 1, "a", (0, 0));
    let outside = rig.send(1, "b", Acks::All, Some(ProducerStamp { id: ID, epoch: 0, base_sequence: 1 }));
    assert_eq!(
        (rig.result(outside), rig.stored(1).len()),
        (Some(Err(ErrorCode::InvalidTransactionState)), 1)
    );
}

#[test]
fn a_transaction_that_no_coordinator_knows_is_aborted_unless_its_producer_has_gone_on_with_it() {
    let mut rig = Rig::new(&[]);
    write(&mut rig, 1, "stray", (0, 0));
    write(&mut rig, 1, "a", (1, 0));
    let (_, open, since) = rig.brokers[&1].open_transactions(&mut { usize::MAX })[0];
    write(&mut rig, 1, "b", (1, 1));
    rig.call(1, |replicas, _, now| replicas.disown(P, open, since, now));
    assert_eq!(rig.log(1).last_stable(), open.first);
    let (_, open, since) = rig.brokers[&1].open_transactions(&mut { usize::MAX })[0];
    rig.call(1, |replicas, _, now| replicas.disown(P, open, since, now));
    assert_eq!((rig.visible(1), rig.log(1).last_stable()), (vec![], rig.log(1).end()));
}

#[test]
fn compaction_drops_aborted_records_and_spent_markers_and_waits_at_an_open_transaction() {
    let mut rig = Rig::new(COMPACTED);
    for (serial, record, commits) in [(1, "a=0", true), (2, "a=1", true), (3, "a=2", false), (4, "b=1", true)]
    {
        write(&mut rig, 1, record, (0, serial - 1));
        end(&mut rig, 1, serial, commits);
    }
    rig.wait(SEVERAL_PASSES);
    write(&mut rig, 1, "b=2", (0, 4));
    rig.wait(SEVERAL_PASSES);
    assert_eq!(
        (rig.stored(1), rig.log(1).aborted().len()),
        (["a=1", "b=1", "b=2"].map(String::from).into(), 0)
    );
    // The markers of the first and the third are gone.
    assert_eq!(rig.log(1).tombstones_removed_until(), Offset(6));
    end(&mut rig, 1, 5, false);
    rig.wait(SEVERAL_PASSES);
    assert_eq!([1, 2, 3].map(|broker| rig.stored(broker)), [["a=1", "b=1"]; 3]);
}

#[test]
fn a_replica_that_starts_after_retention_learns_what_is_open_and_what_is_aborted() {
    let mut rig = Rig::new(&[]);
    rig.cut_off.insert(3);
    rig.set(&[1, 2], &[]);
    rig.set_state(3, raftline_metadata::BrokerState::Fenced);
    rig.set(&[1, 2], &[]);
    write(&mut rig, 1, "a", (0, 0));
    write(&mut rig, 1, "b", (0, 1));
    end(&mut rig, 1, 1, false);
    rig.produce(1, "plain");
    write(&mut rig, 1, "c", (0, 2));
    rig.call(1, |replicas, _, _| _ = replicas.delete_records(P, Some(Offset(1))).unwrap());
    rig.heal();
    rig.set(&[3, 1, 2], &[]);
    assert_eq!((rig.log(3).start(), rig.visible(3)), (Offset(1), vec!["plain".into()]));
    end(&mut rig, 3, 2, true);
    assert_eq!(rig.visible(3), ["plain", "c"]);
}

#[test]
fn a_replica_that_starts_after_all_records_of_an_open_transaction_knows_of_it() {
    let mut rig = Rig::new(&[]);
    rig.cut_off.insert(3);
    rig.set_state(3, raftline_metadata::BrokerState::Fenced);
    rig.set(&[1, 2], &[]);
    write(&mut rig, 1, "a", (0, 0));
    rig.produce(1, "plain");
    rig.call(1, |replicas, _, _| _ = replicas.delete_records(P, Some(Offset(1))).unwrap());
    rig.heal();
    rig.set(&[3, 1, 2], &[]);
    let open = |rig: &Rig| [1, 2, 3].map(|broker| rig.log(broker).open_transactions().count());
    assert_eq!((rig.log(3).start(), open(&rig)), (Offset(1), [1; 3]));
    end(&mut rig, 3, 1, false);
    assert_eq!((rig.visible(3), open(&rig)), (vec!["plain".into()], [0; 3]));
}

#[test]
fn a_copy_hides_aborted_records_that_the_leader_who_began_it_had_compacted_away() {
    let mut rig = Rig::new(COMPACTED);
    write(&mut rig, 1, "a=dropped", (0, 0));
    end(&mut rig, 1, 1, false);
    rig.produce(1, "b=kept");
    rig.stalled_disks.insert(2);
    rig.wait(SEVERAL_PASSES);
    assert_eq!([rig.stored(1), rig.stored(2)], [vec!["b=kept"], vec!["a=dropped", "b=kept"]]);

    let snapshot = rig.log(1).producer_snapshot();
    rig.cut_off.extend([1, 3]);
    rig.call(3, |replicas, _, _| replicas.logs_mut().restart_at(P, Offset(0), snapshot).unwrap());
    rig.set(&[2, 3], &[]);
    rig.cut_off.remove(&3);
    rig.run();
    assert_eq!((rig.stored(3), rig.log(3).aborted().len()), (rig.stored(2), 1));
}

#[test]
fn a_copy_that_waits_for_a_marker_which_its_new_leader_has_removed_starts_afresh() {
    let mut rig = Rig::new(COMPACTED);
    write(&mut rig, 1, "a=1", (0, 0));
    let before_the_marker = rig.disks[&3].fork(9);
    end(&mut rig, 1, 1, true);
    for serial in [2, 3] {
        write(&mut rig, 1, "a=2", (0, serial - 1));
        end(&mut rig, 1, serial, true);
    }
    rig.wait(SEVERAL_PASSES);
    let removed_until = rig.log(2).tombstones_removed_until();
    assert_eq!(removed_until, Offset(4));

    // As if it had copied the first record from a leader that had removed as much, but not that transaction.
    rig.cut_off.insert(3);
    rig.set(&[2, 1], &[]);
    rig.disks.insert(3, before_the_marker);
    rig.start(3);
    rig.call(3, |replicas, _, _| replicas.logs_mut().inherit_tombstones_removed_until(P, removed_until));
    rig.heal();
    assert_eq!((rig.stored(3), rig.log(3).open_transactions().count()), (vec!["a=2".to_owned()], 0));
}
