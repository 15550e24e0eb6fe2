//! Registration, liveness, shutdown, and repair in slices.

use BrokerState::{Active, Fenced};
use raftline_proto::MetadataOffset;

use super::*;
use crate::draft::Draft;

fn probes(cluster: &Cluster) -> usize {
    cluster.effects.iter().filter(|effect| matches!(effect, Effect::Probe { .. })).count()
}

#[test]
fn the_first_record_founds_the_cluster_and_no_later_controller_does() {
    let mut cluster = Cluster::new(1);
    assert!(matches!(cluster.entries[0].changes[0].records[0], Record::ClusterFounded { .. }));
    cluster.fail_over();
    cluster.settle();
    assert_eq!(cluster.image.cluster_id(), Some(ClusterId::from_u128(1)));
    assert_eq!(cluster.last_cause(), "controller 1 was elected in epoch 2");
}

#[test]
fn the_entry_of_a_deposed_controller_changes_nothing() {
    let mut cluster = Cluster::with_partition(&[]);
    cluster.submit(Command::DeleteTopic(DeleteTopic { name: "t".into(), id: None, purge: false }));
    let late = cluster.decider.decide(&cluster.image, cluster.now).unwrap().entry.unwrap();
    cluster.fail_over();
    cluster.settle();
    assert_eq!(cluster.image.apply(cluster.image.offset().next(), &late, &mut Delta::default()), Ok(false));
}

#[test]
fn a_record_that_cannot_be_applied_never_enters_an_entry() {
    let cluster = Cluster::new(1);
    let mut draft = Draft::new(&cluster.image, ENTRY_BYTES, Duration::ZERO);
    assert!(draft.push("a bug".into(), vec![Record::TopicDeleted(FIRST.topic)]).is_err());
    assert_eq!(draft.finish(cluster.now).entry, None);
}

#[test]
fn a_repeated_registration_gets_the_same_epoch() {
    let mut cluster = Cluster::new(1);
    cluster.tell(1, Event::Disconnected);
    let register = Command::Register(cluster.registration(1));
    let (first, second) = (cluster.submit(register.clone()), cluster.submit(register.clone()));
    cluster.settle();
    cluster.fail_over();
    let third = cluster.ask(register);
    assert_eq!(third, Ok(Reply::Registered(cluster.caller(1))));
    assert_eq!([&cluster.replies[&first], &cluster.replies[&second]], [&third, &third]);
}

#[test]
fn a_late_copy_of_a_replaced_runs_registration_changes_nothing() {
    for is_wiped in [false, true] {
        let mut cluster = Cluster::new(1);
        let first = cluster.registration(1);
        cluster.join(first.clone());
        cluster.crash(&[1]);
        let second = if is_wiped { cluster.wiped(1) } else { cluster.registration(1) };
        cluster.join(second);
        cluster.crash(&[1]);
        let before = cluster.image.offset();
        assert_eq!(cluster.ask(Command::Register(first)).unwrap_err().code, ErrorCode::StaleBrokerEpoch);
        assert_eq!(cluster.image.offset(), before);
    }
}

#[test]
fn a_broker_is_active_only_once_it_has_caught_up() {
    let mut cluster = Cluster::new(0);
    let registration = cluster.registration(1);
    cluster.ask(Command::Register(registration)).unwrap();
    let registered = cluster.image.offset();
    cluster.tell(1, Event::Heartbeat { applied: MetadataOffset(0), stopping: false });
    cluster.restart(2);
    assert_eq!(cluster.broker(1), (Fenced, Reason::Starting));
    cluster.tell(1, Event::Heartbeat { applied: registered, stopping: false });
    cluster.settle();
    assert_eq!(cluster.broker(1).0, Active);
}

#[test]
fn a_second_process_is_refused_while_the_first_lives_and_then_supersedes_it() {
    let mut cluster = Cluster::new(1);
    let (first, second) = (cluster.caller(1), Command::Register(cluster.wiped(1)));
    let error = cluster.ask(second.clone()).unwrap_err();
    assert_eq!(error.message, "broker id 1 is in use by a live process at broker:1");
    assert_eq!(cluster.broker(1).0, Active);
    cluster.pass(SESSION, &[]);
    cluster.ask(second).unwrap();
    assert_eq!(verify(&cluster.image, &first).unwrap_err().code, ErrorCode::StaleBrokerEpoch);
}

#[test]
fn a_registration_that_makes_no_sense_is_refused() {
    let mut cluster = Cluster::new(0);
    let good = cluster.registration(1);
    for (bad, code) in [
        (Registration { cluster: Some(ClusterId::from_u128(9)), ..good.clone() }, ErrorCode::WrongCluster),
        (Registration { address: "no port".into(), ..good.clone() }, ErrorCode::InvalidRequest),
        (Registration { rack: Some("\u{1b}[2J".into()), ..good.clone() }, ErrorCode::InvalidRequest),
        (Registration { broker: BrokerId(u32::MAX), ..good }, ErrorCode::InvalidRequest),
    ] {
        assert_eq!(cluster.ask(Command::Register(bad)).unwrap_err().code, code);
    }
    assert_eq!(cluster.image.brokers().count(), 0);
}

#[test]
fn a_silent_broker_is_fenced_after_a_session_and_returns_with_its_epoch() {
    let mut cluster = Cluster::with_partition(&[]);
    let before = cluster.caller(1);
    cluster.pass(SESSION - Duration::from_millis(100), &[2, 3]);
    assert_eq!(cluster.broker(1).0, Active);
    cluster.pass(Duration::from_millis(100), &[2, 3]);
    assert_eq!(cluster.last_cause(), "broker 1 was fenced (no heartbeat for 3s)");
    assert_eq!(cluster.state(), "leader 2, isr [2, 3]");
    cluster.pass(Duration::from_millis(100), &[1]);
    assert_eq!((cluster.broker(1).0, cluster.caller(1)), (Active, before));
}

#[test]
fn a_crashed_broker_is_fenced_at_once_even_if_its_listener_closes_last() {
    let mut cluster = Cluster::with_partition(&[]);
    cluster.tell(1, Event::Disconnected);
    cluster.settle();
    assert_eq!((probes(&cluster), cluster.broker(1).0), (1, Active));
    cluster.now = cluster.now + Duration::from_millis(5);
    cluster.settle();
    assert_eq!(probes(&cluster), 2);
    cluster.tell(1, Event::Refused);
    cluster.settle();
    assert_eq!(cluster.last_cause(), "broker 1 was fenced (connection refused)");
    assert_eq!(cluster.state(), "leader 2, isr [2, 3]");
}

#[test]
fn a_refused_probe_does_not_fence_a_broker_that_has_reconnected() {
    let mut cluster = Cluster::new(1);
    for event in [Event::Disconnected, Event::Connected, Event::Refused] {
        cluster.tell(1, event);
    }
    cluster.settle();
    assert_eq!(cluster.broker(1).0, Active);
}

#[test]
fn controllers_that_return_probe_after_a_moment_and_leave_live_leaders_alone() {
    let mut cluster = Cluster::with_partition(&[]);
    let before = cluster.first();
    cluster.now = cluster.now + 100 * SESSION;
    cluster.fail_over();
    cluster.settle();
    assert_eq!(probes(&cluster), 0);
    cluster.now = cluster.now + Duration::from_millis(3);
    cluster.settle();
    assert_eq!(probes(&cluster), 3);
    cluster.pass(SESSION - Duration::from_millis(200), &[]);
    cluster.pass(SESSION, &[1, 2, 3]);
    assert_eq!(cluster.first(), before);
}

#[test]
fn a_controller_that_was_frozen_gives_a_full_session() {
    let mut cluster = Cluster::new(2);
    cluster.now = cluster.now + 10 * SESSION;
    cluster.pass(SESSION, &[1]);
    assert_eq!(cluster.broker(2).0, Active);
    cluster.pass(Duration::from_millis(100), &[1]);
    assert_eq!([cluster.broker(1).0, cluster.broker(2).0], [Active, Fenced]);
}

#[test]
fn a_broker_may_stop_only_when_everything_is_handed_over() {
    let mut cluster = Cluster::with_entry_bytes(3, 500);
    cluster.create("t", 60, 3, &[]).unwrap();
    cluster.heartbeat(1, true);
    cluster.round();
    assert_eq!(cluster.broker(1).0, BrokerState::Stopping);
    assert_eq!(cluster.effects, []);
    cluster.settle();
    assert_eq!(cluster.effects[0], Effect::MayStop { broker: BrokerId(1), epoch: cluster.caller(1).epoch });
    assert!(cluster.partitions().all(|partition| sorted(&partition.isr) == [2, 3]));
    // A heartbeat from before the shutdown arrives late, at another controller.
    cluster.fail_over();
    cluster.pass(Duration::from_millis(200), &[1]);
    assert_eq!(cluster.broker(1), (Fenced, Reason::ShutDown));
}

#[test]
fn a_huge_repair_goes_in_slices_of_about_a_mebibyte() {
    let mut cluster = Cluster::new(3);
    cluster.create("t", 60_000, 3, &[]).unwrap();
    cluster.entries.clear();
    cluster.crash(&[1]);
    assert!(cluster.entries.len() > 1);
    assert!(cluster.entries.iter().all(|entry| entry.encode().len() <= ENTRY_BYTES));
    assert!(cluster.partitions().all(|partition| sorted(&partition.isr) == [2, 3]));
}

#[test]
fn a_new_controller_finishes_a_repair_before_it_lifts_the_fence() {
    let mut cluster = Cluster::with_entry_bytes(3, 500);
    cluster.create("t", 60, 3, &[]).unwrap();
    cluster.tell(1, Event::Disconnected);
    cluster.tell(1, Event::Refused);
    cluster.round();
    assert!(cluster.partitions().any(|partition| partition.leader == Some(BrokerId(1))));
    cluster.fail_over();
    cluster.heartbeat(1, false);
    cluster.settle();
    assert_eq!(cluster.broker(1).0, Active);
    assert!(cluster.partitions().all(|partition| sorted(&partition.isr) == [2, 3]));
}

#[test]
fn a_new_directory_is_registered_only_once_the_old_one_has_no_claims_left() {
    let mut cluster = Cluster::with_entry_bytes(1, 500);
    cluster.create("t", 60, 1, &[]).unwrap();
    cluster.crash(&[1]);
    let (old, register) = (cluster.caller(1), Command::Register(cluster.wiped(1)));
    cluster.submit(register.clone());
    cluster.round();
    assert!(
        (1..60).contains(&cluster.partitions().filter(|partition| partition.eligible.is_empty()).count())
    );
    assert_eq!(cluster.caller(1), old);
    cluster.fail_over();
    cluster.ask(register).unwrap();
    cluster.pass(Duration::from_millis(100), &[1]);
    assert_eq!(cluster.broker(1).0, Active);
    assert!(
        cluster.partitions().all(|partition| partition.leader.is_none() && partition.eligible.is_empty())
    );
}
