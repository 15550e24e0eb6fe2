//! Leaders, in-sync sets, and who is eligible.

use super::*;

#[test]
fn the_leader_epoch_rises_with_every_change_of_leader_and_only_then() {
    let mut cluster = Cluster::with_partition(&[]);
    let mut epochs = Vec::new();
    for id in [3, 1, 2] {
        cluster.crash(&[id]);
        epochs.push(cluster.first().leader_epoch.0);
    }
    assert_eq!(epochs, [0, 1, 2]);
    assert_eq!(cluster.state(), "offline, eligible [1, 2]");
}

#[test]
fn a_restarted_sole_replica_leads_again_only_in_a_new_epoch() {
    let mut cluster = Cluster::new(1);
    cluster.create("t", 1, 1, &[]).unwrap();
    cluster.restart(1);
    assert_eq!((cluster.state().as_str(), cluster.first().leader_epoch.0), ("leader 1, isr [1]", 2));
}

#[test]
fn a_replica_that_left_above_the_minimum_is_never_elected() {
    let mut cluster = Cluster::with_partition(&[]);
    cluster.crash(&[3]);
    cluster.pass(SESSION, &[]);
    cluster.restart(3);
    assert_eq!(cluster.state(), "offline, eligible [1, 2]");
    cluster.pass(Duration::from_millis(100), &[2, 3]);
    assert_eq!(cluster.state(), "leader 2, isr [2], eligible [1]");
    assert_eq!(cluster.last_cause(), "broker 2 became active (it caught up with the metadata)");
    cluster.propose(2, cluster.isr(&[2, 3]));
    assert_eq!(cluster.state(), "leader 2, isr [2, 3]");
    assert_eq!(cluster.last_cause(), "leader 2 reported that follower 3 caught up");
}

#[test]
fn brokers_that_are_fenced_together_all_stay_eligible() {
    let mut cluster = Cluster::with_entry_bytes(3, 500);
    cluster.create("t", 30, 3, &[]).unwrap();
    cluster.pass(SESSION, &[]);
    assert!(cluster.partitions().all(|p| p.isr.is_empty() && sorted(&p.eligible) == [1, 2, 3]));
    assert_eq!(cluster.last_cause().matches("no heartbeat for 3s").count(), 3);
}

#[test]
fn the_last_replica_alive_is_not_elected_when_it_returns_with_an_empty_disk() {
    let mut cluster = Cluster::with_partition(&[]);
    [3, 2, 1].into_iter().for_each(|id| cluster.crash(&[id]));
    cluster.return_wiped(1);
    assert_eq!(cluster.state(), "offline, eligible [2]");
    cluster.restart(2);
    assert_eq!(cluster.state(), "leader 2, isr [2]");
}

#[test]
fn a_delayed_expansion_does_not_add_a_broker_that_has_restarted() {
    let mut cluster = Cluster::with_partition(&[]);
    cluster.propose(1, cluster.isr(&[1, 2]));
    let delayed = cluster.proposal(1, FIRST, cluster.isr(&[1, 2, 3]));
    cluster.crash(&[3]);
    cluster.return_wiped(3);
    cluster.ask(delayed).unwrap();
    assert_eq!(cluster.state(), "leader 1, isr [1, 2]");
    assert_eq!(
        cluster.last_cause(),
        "a proposal of broker 1 was refused (broker 3 has restarted since it caught up)"
    );
}

#[test]
fn a_refused_proposal_moves_the_epoch_so_that_its_copy_is_dead() {
    let mut cluster = Cluster::with_partition(&[]);
    cluster.pass(SESSION, &[1, 2]);
    let (epoch, proposal) = (cluster.first().epoch, cluster.proposal(1, FIRST, cluster.isr(&[1, 2, 3])));
    cluster.ask(proposal.clone()).unwrap();
    cluster.pass(Duration::from_millis(100), &[3]);
    assert_eq!(cluster.broker(3).0, BrokerState::Active);
    cluster.ask(proposal).unwrap();
    assert_eq!((cluster.state().as_str(), cluster.first().epoch), ("leader 1, isr [1, 2]", epoch.next()));
}

#[test]
fn only_the_leader_changes_the_isr_and_only_to_one_that_makes_sense() {
    let mut cluster = Cluster::with_partition(&[]);
    cluster.restart(4);
    for (from, members) in [(2, &[1, 2][..]), (1, &[2, 3]), (1, &[1, 1]), (1, &[1, 4]), (1, &[])] {
        cluster.propose(from, cluster.isr(members));
    }
    assert_eq!((cluster.state().as_str(), cluster.first().epoch.0), ("leader 1, isr [1, 2, 3]", 5));
}

#[test]
fn a_leader_that_is_cut_off_from_its_followers_hands_over() {
    let mut cluster = Cluster::with_partition(&[]);
    cluster.propose(1, ProposalKind::HandOver);
    assert_eq!(cluster.state(), "leader 1, isr [1, 2, 3]");
    cluster.propose(1, cluster.isr(&[1]));
    assert_eq!(cluster.state(), "leader 1, isr [1], eligible [2, 3]");
    cluster.propose(1, ProposalKind::HandOver);
    assert_eq!(cluster.state(), "leader 2, isr [2], eligible [1, 3]");
}

#[test]
fn a_damaged_replica_loses_every_claim_unless_it_is_the_only_copy() {
    let mut cluster = Cluster::with_partition(&[]);
    let damaged = || ProposalKind::Damaged("bad\nchecksum".into());
    cluster.propose(1, cluster.isr(&[1]));
    let epoch = cluster.first().leader_epoch;
    cluster.propose(2, damaged());
    assert_eq!(cluster.state(), "leader 1, isr [1], eligible [3]");
    assert_eq!(cluster.first().leader_epoch, epoch.next());
    assert_eq!(cluster.last_cause(), "the copy on broker 2 is damaged (bad checksum)");
    cluster.propose(1, damaged());
    assert_eq!(cluster.state(), "leader 3, isr [3]");
    let before = cluster.first();
    cluster.propose(3, damaged());
    assert_eq!(cluster.first(), before);
}

#[test]
fn a_new_minimum_clears_the_eligible_set_only_where_the_isr_meets_it() {
    let mut cluster = Cluster::with_partition(&[]);
    cluster.pass(SESSION, &[]);
    cluster.set("min.insync.replicas", "3").unwrap();
    assert_eq!(cluster.state(), "offline, eligible [1, 2, 3]");
    cluster.pass(Duration::from_millis(100), &[1]);
    cluster.set("retention.ms", "1h").unwrap();
    cluster.set("min.insync.replicas", "2").unwrap();
    assert_eq!(cluster.state(), "leader 1, isr [1], eligible [2, 3]");
    cluster.set("min.insync.replicas", "1").unwrap();
    assert_eq!(cluster.state(), "leader 1, isr [1]");
}

#[test]
fn a_clean_stop_keeps_a_replicated_topic_eligible_only_with_the_epoch_on_record() {
    let mut cluster = Cluster::with_partition(REPLICATED);
    cluster.crash(&[1, 2, 3]);
    for id in [1, 2] {
        let clean = Registration { clean_stop: Some(cluster.caller(2).epoch), ..cluster.registration(id) };
        cluster.join(clean);
    }
    assert_eq!(cluster.state(), "offline, eligible [2, 3], former [1]");
}

#[test]
fn a_winner_that_finds_damage_gives_way_to_the_other_former_members() {
    let mut cluster = Cluster::with_partition(REPLICATED);
    cluster.crash(&[1, 2, 3]);
    [1, 2, 3].into_iter().for_each(|id| cluster.restart(id));
    [1, 2, 3].into_iter().for_each(|id| cluster.answer(id, 0, 9));
    assert_eq!(cluster.state(), "leader 1, isr [1], former [2, 3]");
    cluster.propose(1, ProposalKind::Damaged("rot".into()));
    [2, 3].into_iter().for_each(|id| cluster.answer(id, 0, 9));
    assert_eq!(cluster.state(), "leader 2, isr [2], former [3]");
}

#[test]
fn after_unclean_stops_the_highest_epoch_wins_and_then_the_longest_log() {
    let mut cluster = Cluster::with_partition(REPLICATED);
    cluster.crash(&[1, 2, 3]);
    [1, 2].into_iter().for_each(|id| cluster.restart(id));
    assert_eq!(cluster.state(), "offline, eligible [3], former [1, 2]");
    assert_eq!(cluster.effects, []);
    cluster.restart(3);
    cluster.answer(1, 0, 900);
    cluster.answer(3, 1, 500);
    assert_eq!(cluster.state(), "offline, former [1, 2, 3]");
    cluster.answer(2, 1, 400);
    assert_eq!(cluster.state(), "leader 3, isr [3], former [1, 2]");
}

#[test]
fn a_log_trimmed_to_nothing_beats_one_that_ends_before_it_and_no_other() {
    for (end, leader) in [(2, 2), (9, 1)] {
        let mut cluster = Cluster::with_partition(REPLICATED);
        cluster.crash(&[1, 2, 3]);
        [1, 2, 3].into_iter().for_each(|id| cluster.restart(id));
        cluster.answer(1, 0, end);
        cluster.answer(2, None, 8);
        cluster.answer(3, None, 0);
        assert!(cluster.state().starts_with(&format!("leader {leader},")), "{}", cluster.state());
    }
}

#[test]
fn a_log_end_from_an_earlier_run_does_not_count_and_a_wiped_member_is_not_awaited() {
    let mut cluster = Cluster::with_partition(REPLICATED);
    cluster.crash(&[1, 2, 3]);
    [1, 2, 3].into_iter().for_each(|id| cluster.restart(id));
    cluster.answer(1, 0, 900);
    cluster.restart(1);
    cluster.crash(&[3]);
    cluster.return_wiped(3);
    cluster.answer(2, 0, 400);
    assert_eq!(cluster.state(), "offline, former [1, 2]");
    cluster.answer(1, 0, 100);
    assert_eq!(cluster.state(), "leader 2, isr [2], former [1]");
}
