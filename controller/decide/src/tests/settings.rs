//! The settings of the whole cluster, and the topics that take them.

use super::*;

const MINIMUM: &str = "min.insync.replicas";

#[test]
fn a_new_topic_takes_the_counts_that_the_cluster_was_founded_with() {
    let mut decider_config = decider_config(1, ENTRY_BYTES);
    decider_config.founding.settings =
        settings(&[("num.partitions", "4"), ("default.replication.factor", "2")]);
    let mut cluster = Cluster::founded_by(decider_config, 3);
    cluster.create_with_defaults("t").unwrap();
    assert_eq!(cluster.partitions().map(|partition| partition.replicas.len()).collect::<Vec<_>>(), [2; 4]);
}

#[test]
fn a_default_that_some_topic_cannot_take_is_refused_by_that_topics_name() {
    let mut cluster = Cluster::with_partition(&[]);
    cluster.create("flushed", 1, 1, &[("flush.messages", "1")]).unwrap();
    let before = cluster.image.clone();
    let refusal =
        cluster.configure(&[("log.durability", "replicated"), ("num.partitions", "4")]).unwrap_err();
    assert!(refusal.message.contains("topic \"flushed\""), "{refusal}");
    assert_eq!(cluster.image, before);
}

#[test]
fn a_minimum_above_a_topics_replicas_asks_for_all_of_them() {
    let mut cluster = Cluster::new(3);
    cluster.configure(&[(MINIMUM, "3")]).unwrap();
    cluster.create("t", 1, 2, &[]).unwrap();
    cluster.crash(&[cluster.first().replicas[1].0]);
    assert_eq!((cluster.first().isr.len(), cluster.first().eligible.len()), (1, 1));
}

#[test]
fn a_lower_default_minimum_ends_eligibility_before_any_leader_can_commit_with_it() {
    let mut cluster = Cluster::with_entry_bytes(3, 500);
    cluster.create("t", 30, 3, &[]).unwrap();
    cluster.create("own", 1, 3, &[(MINIMUM, "2")]).unwrap();
    cluster.crash(&[2, 3]);
    let with_eligible = |cluster: &Cluster| cluster.partitions().filter(|it| !it.eligible.is_empty()).count();
    assert_eq!(with_eligible(&cluster), 31);

    cluster.submit(Command::AlterSettings(AlterSettings {
        set: settings(&[(MINIMUM, "1")]),
        ..Default::default()
    }));
    while cluster.image.settings().values().is_empty() {
        cluster.round();
    }
    assert_eq!(with_eligible(&cluster), 1);
}

#[test]
fn a_default_durability_is_refused_for_a_topic_that_counts_on_syncs() {
    let mut cluster = Cluster::with_partition(&[("flush.messages", "1")]);
    let refusal = cluster.configure(&[("log.durability", "replicated")]).unwrap_err();
    assert!(refusal.message.contains("topic \"t\": flush.messages"), "{refusal}");
}

#[test]
fn a_check_and_a_repeat_write_nothing() {
    let mut cluster = Cluster::with_partition(&[]);
    cluster.configure(&[("num.partitions", "4")]).unwrap();
    let before = cluster.image.clone();
    cluster.configure(&[("num.partitions", "4")]).unwrap();
    let check =
        AlterSettings { set: settings(&[("num.partitions", "5")]), reset: Vec::new(), validate_only: true };
    cluster.ask(Command::AlterSettings(check)).unwrap();
    assert_eq!(cluster.image, before);
}
