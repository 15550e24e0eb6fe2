//! A replica that has been away is not believed on its own word.

use raftline_proto::BrokerEpoch;

use super::*;

const WAIT: Duration = Duration::from_secs(300);

fn after_all_crashed(settings: &[(&str, &str)]) -> Cluster {
    let mut cluster = Cluster::with_partition(settings);
    cluster.crash(&[1, 2, 3]);
    cluster
}

fn log(end: u64, high_watermark: u64) -> LogEnd {
    LogEnd {
        last_epoch: Some(LeaderEpoch(0)),
        end: Offset(end),
        high_watermark: Offset(high_watermark),
        damaged: false,
    }
}

#[test]
fn the_first_replica_back_waits_for_a_second_and_the_longer_log_leads() {
    let mut cluster = after_all_crashed(&[]);
    cluster.restart(1);
    assert_eq!(cluster.state(), "offline, eligible [1, 2, 3]");
    cluster.restart(3);
    cluster.answer_with(1, log(47, 40));
    cluster.answer_with(3, log(53, 50));
    assert_eq!(cluster.state(), "leader 3, isr [3], eligible [2], former [1]");
}

#[test]
fn a_damaged_log_is_no_witness() {
    let mut cluster = after_all_crashed(&[]);
    [1, 2].into_iter().for_each(|id| cluster.restart(id));
    cluster.answer_with(1, log(47, 40));
    cluster.answer_with(2, LogEnd { damaged: true, ..log(3, 0) });
    assert_eq!(cluster.first().leader, None);
}

#[test]
fn a_lone_replica_leads_after_the_wait_unless_another_knows_of_a_later_commit() {
    for (committed, leader) in [(47, Some(BrokerId(1))), (48, None)] {
        let mut cluster = Cluster::with_partition(&[]);
        cluster.crash(&[3]);
        cluster.crash(&[1, 2]);
        [1, 3].into_iter().for_each(|id| cluster.restart(id));
        cluster.pass(WAIT - SESSION, &[1, 3]);
        assert!(!cluster.effects.iter().any(|effect| matches!(effect, Effect::AskLogEnds { .. })));
        cluster.pass(2 * SESSION, &[1, 3]);
        cluster.answer_with(1, log(47, 40));
        cluster.answer_with(3, log(committed, committed));
        assert_eq!(cluster.first().leader, leader);
    }
}

#[test]
fn a_directory_that_was_put_back_or_rebuilt_never_leads_alone() {
    for (last_epoch, is_rebuilt) in [(Some(BrokerEpoch(0)), false), (None, true)] {
        let mut cluster = after_all_crashed(&[]);
        let registration = Registration { last_epoch, is_rebuilt, ..cluster.registration(2) };
        cluster.join(registration);
        cluster.pass(WAIT + SESSION, &[2]);
        assert_eq!(cluster.state(), "offline, eligible [1, 3], former [2]");
    }
}

#[test]
fn a_copy_of_a_live_brokers_directory_is_refused() {
    let mut cluster = Cluster::with_partition(&[]);
    for address in ["elsewhere:1", "broker:1"] {
        let copy = Registration { address: address.into(), ..cluster.registration(1) };
        assert!(cluster.ask(Command::Register(copy)).unwrap_err().message.contains("broker:1"));
    }
    assert_eq!(cluster.state(), "leader 1, isr [1, 2, 3]");
}

#[test]
fn a_replica_that_is_away_when_its_topic_starts_to_sync_is_judged_by_the_old_setting() {
    let mut cluster = after_all_crashed(REPLICATED);
    cluster.set("durability", "fsync").unwrap();
    [1, 2].into_iter().for_each(|id| cluster.restart(id));
    assert_eq!(cluster.state(), "offline, former [1, 2, 3]");
}

#[test]
fn a_topic_that_promises_to_survive_no_lost_disk_does_not_wait() {
    let mut cluster = after_all_crashed(&[]);
    cluster.restart(2);
    cluster.set("min.insync.replicas", "1").unwrap();
    assert_eq!(cluster.state(), "leader 2, isr [2]");
}
