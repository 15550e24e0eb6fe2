//! Topics that are created before the cluster has all of its brokers.

use raftline_metadata::OFFSETS_TOPIC;

use super::*;

impl Cluster {
    /// How many replicas the partitions of a topic have, or are moving to.
    fn counts(&self, name: &str) -> BTreeSet<usize> {
        self.image.topic_named(name).unwrap().partitions.iter().map(|it| it.target().len()).collect()
    }
}

#[test]
fn a_topic_that_took_the_default_count_grows_as_brokers_join_and_one_that_chose_stays() {
    let mut cluster = Cluster::with_entry_bytes(1, 500);
    cluster.configure(&[("num.partitions", "30")]).unwrap();
    cluster.create_with_defaults("t").unwrap();
    cluster.create("chosen", 1, 1, &[]).unwrap();
    cluster.restart(2);
    assert_eq!(cluster.counts("t"), [2].into());
    cluster.fail_over();
    cluster.restart(3);
    cluster.restart(4);
    assert_eq!((cluster.counts("t"), cluster.counts("chosen")), ([3].into(), [1].into()));

    // The setting is for new topics, and must not copy every old one.
    cluster.configure(&[("default.replication.factor", "4")]).unwrap();
    assert_eq!((cluster.counts("t"), cluster.image.growing().count()), ([3].into(), 0));
}

#[test]
fn an_operator_who_chooses_the_count_or_cancels_the_move_ends_the_growth() {
    let mut cluster = Cluster::new(1);
    ["pinned", "cancelled"].into_iter().for_each(|name| _ = cluster.create_with_defaults(name).unwrap());
    cluster.ask(Command::Operate(Operation::StopGrowth("pinned".into()))).unwrap();
    cluster.restart(2);
    let plan = plan::cancel(&cluster.image, &[]).unwrap();
    assert_eq!(plan.moves.len(), 1);
    cluster.ask(Command::Operate(Operation::Move(plan))).unwrap();
    cluster.restart(3);
    assert_eq!((cluster.counts("pinned"), cluster.counts("cancelled")), ([1].into(), [1].into()));
}

#[test]
fn creation_waits_for_the_brokers_that_the_clusters_settings_ask_for() {
    for setting in ["default.replication.factor", "min.insync.replicas"] {
        let mut cluster = Cluster::new(1);
        cluster.configure(&[(setting, "2")]).unwrap();
        for name in ["t", OFFSETS_TOPIC] {
            let refusal = cluster.create_with_defaults(name).unwrap_err();
            assert!(
                refusal.is_retriable() && refusal.message.contains("2 replicas, and it has 1 broker"),
                "{refusal}"
            );
        }
        cluster.restart(2);
        cluster.create_with_defaults("t").unwrap();
        assert_eq!(cluster.counts("t"), [2].into());
    }
}

#[test]
fn a_low_default_does_not_weaken_the_internal_topics() {
    let mut cluster = Cluster::new(3);
    cluster.configure(&[("default.replication.factor", "1")]).unwrap();
    ["t", OFFSETS_TOPIC].into_iter().for_each(|name| _ = cluster.create_with_defaults(name).unwrap());
    assert_eq!((cluster.counts("t"), cluster.counts(OFFSETS_TOPIC)), ([1].into(), [3].into()));
}
