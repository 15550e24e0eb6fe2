//! Topic administration and placement.

use std::collections::BTreeSet;

use super::*;

/// The most and the least that any of `brokers` has.
fn spread<'a>(brokers: impl Iterator<Item = u32>, ids: impl Iterator<Item = &'a BrokerId>) -> usize {
    let mut counts: BTreeMap<_, usize> = brokers.map(|id| (BrokerId(id), 0)).collect();
    ids.for_each(|id| *counts.get_mut(id).unwrap() += 1);
    counts.values().max().unwrap() - counts.values().min().unwrap()
}

fn assert_even(cluster: &Cluster, brokers: u32, case: &str) {
    assert!(spread(1..=brokers, cluster.partitions().flat_map(|p| &p.leader)) <= 1, "leaders of {case}");
    assert!(spread(1..=brokers, cluster.partitions().flat_map(|p| &p.replicas)) <= 2, "replicas of {case}");
}

#[test]
fn replicas_and_leaders_are_even_in_one_topic_and_across_many_small_ones() {
    for brokers in 3..=8 {
        for partitions in [1, 5, 12, 61] {
            let (mut one, mut many) = (Cluster::new(brokers), Cluster::new(brokers));
            one.create("t", partitions, 3, &[]).unwrap();
            (0..partitions).for_each(|n| drop(many.create(&format!("t{n}"), 1, 3, &[]).unwrap()));
            assert_even(&one, brokers, &format!("{partitions} partitions on {brokers}"));
            assert_even(&many, brokers, &format!("{partitions} topics on {brokers}"));
        }
    }
}

#[test]
fn the_partitions_of_a_failed_leader_spread_over_the_others() {
    for (brokers, most_uneven) in [(3, 0), (6, 20)] {
        let mut cluster = Cluster::new(brokers);
        cluster.create("t", 600, 3, &[]).unwrap();
        cluster.crash(&[1]);
        assert!(spread(2..=brokers, cluster.partitions().flat_map(|p| &p.leader)) <= most_uneven);
    }
}

#[test]
fn replicas_go_to_different_racks() {
    let mut cluster = Cluster::new(0);
    for id in 1..=6 {
        let registration = Registration { rack: Some(format!("r{}", id % 3)), ..cluster.registration(id) };
        cluster.join(registration);
    }
    cluster.create("t", 30, 3, &[]).unwrap();
    assert!(
        cluster
            .partitions()
            .all(|p| p.replicas.iter().map(|id| id.0 % 3).collect::<BTreeSet<_>>().len() == 3)
    );
    assert_even(&cluster, 6, "racks");
}

#[test]
fn a_new_broker_gets_only_its_share_of_the_next_topic() {
    let mut cluster = Cluster::new(3);
    cluster.create("old", 100, 1, &[]).unwrap();
    cluster.restart(4);
    cluster.create("new", 8, 1, &[]).unwrap();
    assert_eq!(cluster.image.hosted_count(BrokerId(4)), 2);
}

#[test]
fn a_broker_that_is_down_never_lowers_the_default_but_is_used_only_if_needed() {
    let mut cluster = Cluster::new(3);
    cluster.crash(&[1]);
    let defaults = CreateTopic { partitions: None, replicas: None, ..cluster.creation("t", 0, 0, &[]) };
    cluster.ask(Command::CreateTopic(defaults)).unwrap();
    assert_eq!((cluster.image.partition_count(), sorted(&cluster.first().replicas)), (1, vec![1, 2, 3]));
    assert_eq!(cluster.state(), "leader 2, isr [2, 3]");
    cluster.create("pairs", 10, 2, &[]).unwrap();
    assert_eq!(cluster.image.hosted_count(BrokerId(1)), 1);
}

#[test]
fn a_bad_topic_is_refused_with_its_cause_and_leaves_no_trace() {
    let mut cluster = Cluster::new(3);
    let entries = cluster.entries.len();
    let mut message = |name, partitions, replicas, set| {
        cluster.create(name, partitions, replicas, set).unwrap_err().message
    };
    assert_eq!(
        message("orders", 1, 5, &[]),
        "cannot create topic \"orders\" with 5 replicas: 3 brokers are active (1, 2, 3)"
    );
    assert!(
        message("t", 2_000_000_000, 3, &[]).ends_with("with 2000000000 partitions: a topic has 1 to 100000")
    );
    assert!(message("t", 0, 3, &[]).ends_with("with 0 partitions: a topic has 1 to 100000"));
    assert!(message("t", 1, 0, &[]).ends_with("with 0 replicas: a partition has 1 to 9"));
    assert_eq!(message("t", 1, 1, &[("nope", "1")]), "\"nope\" is not a topic setting");
    assert_eq!(message("a/b", 1, 1, &[]), "\"a/b\" is not a valid topic name: it contains '/'");
    let long = "x".repeat(250);
    for name in ["", ".", "..", "caf\u{e9}", &long] {
        assert!(message(name, 1, 1, &[]).contains("is not a valid topic name"));
    }
    assert_eq!(cluster.entries.len(), entries);
    cluster.create("__internal", 1, 1, &[]).unwrap();
    assert!(Cluster::new(0).create("t", 1, 1, &[]).unwrap_err().message.ends_with("no broker is active"));
}

#[test]
fn a_topic_grows_evenly_but_never_shrinks() {
    let mut cluster = Cluster::with_partition(&[]);
    let grow =
        |to| Command::AlterTopic(AlterTopic { name: "t".into(), partitions: Some(to), ..Default::default() });
    assert_eq!(cluster.ask(grow(6)).unwrap(), cluster.ask(grow(6)).unwrap());
    assert_eq!(spread(1..=3, cluster.partitions().flat_map(|p| &p.leader)), 0);
    assert_eq!(
        cluster.ask(grow(2)).unwrap_err().message,
        "cannot alter topic \"t\" with 2 partitions: it has 6, and with fewer, keys would move and records would be lost"
    );
}

#[test]
fn an_alteration_is_made_whole_or_not_at_all() {
    let mut cluster = Cluster::with_partition(&[]);
    let set = settings(&[("min.insync.replicas", "0")]);
    let request = AlterTopic { name: "t".into(), partitions: Some(5), set, ..Default::default() };
    assert_eq!(cluster.ask(Command::AlterTopic(request)).unwrap_err().code, ErrorCode::InvalidSetting);
    assert_eq!(cluster.image.partition_count(), 1);
}

#[test]
fn a_repeated_creation_or_deletion_is_harmless() {
    let mut cluster = Cluster::new(3);
    let create = Command::CreateTopic(cluster.creation("t", 2, 3, &[]));
    assert_eq!(cluster.ask(create.clone()).unwrap(), cluster.ask(create.clone()).unwrap());
    assert_eq!(cluster.create("t", 2, 3, &[]).unwrap_err().code, ErrorCode::TopicExists);
    let delete = Command::DeleteTopic(DeleteTopic { name: "t".into(), id: Some(FIRST.topic), purge: false });
    cluster.ask(delete.clone()).unwrap();
    assert_eq!(cluster.ask(create).unwrap_err().code, ErrorCode::InvalidRequest);
    cluster.create("t", 1, 3, &[]).unwrap();
    cluster.ask(delete).unwrap();
    assert!(cluster.image.topic_named("t").is_some_and(|topic| topic.id != FIRST.topic));
}

#[test]
fn a_given_assignment_is_kept_and_a_bad_one_or_a_trial_changes_nothing() {
    let mut cluster = Cluster::new(3);
    let mut create = |lists: &[&[u32]], validate_only| {
        let assignments = lists.iter().map(|list| list.iter().copied().map(BrokerId).collect()).collect();
        let counts = cluster.creation("t", 0, 0, &[]);
        let request = CreateTopic { partitions: None, replicas: None, assignments, validate_only, ..counts };
        cluster
            .ask(Command::CreateTopic(request))
            .map(|_| cluster.image.partition_count())
            .map_err(|e| e.code)
    };
    for bad in [&[&[1, 9][..]][..], &[&[1, 1]], &[&[1, 2], &[3]], &[&[]]] {
        assert_eq!(create(bad, false), Err(ErrorCode::InvalidAssignment));
    }
    assert_eq!(create(&[&[3, 1], &[3, 2]], true), Ok(0));
    assert_eq!(create(&[&[3, 1], &[3, 2]], false), Ok(2));
    assert_eq!(cluster.partitions().next().unwrap().replicas[..], [BrokerId(3), BrokerId(1)]);
}
