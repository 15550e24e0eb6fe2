//! What a rebalance achieves, and at what cost.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

impl Cluster {
    /// Returns the number of replicas that were copied.
    fn rebalance(&mut self) -> u64 {
        let plan = plan::rebalance(&self.image);
        let copies = plan.describe(&self.image, 0).copies;
        self.operate(Operation::Move(plan)).unwrap();
        self.catch_up();
        assert_eq!(self.image.moving().count(), 0);
        assert_eq!(plan::rebalance(&self.image), plan::Plan::default(), "a second rebalance has work to do");
        copies
    }

    pub(super) fn join_rack(&mut self, id: u32, rack: u32) {
        let registration = Registration { rack: Some(format!("rack {rack}")), ..self.registration(id) };
        self.join(registration);
    }

    /// For each broker, in order.
    fn tally(&self, counts: impl Fn(&Partition, BrokerId) -> bool) -> Vec<usize> {
        self.image
            .brokers()
            .map(|broker| self.partitions().filter(|it| counts(it, broker.id)).count())
            .collect()
    }

    pub(super) fn held(&self) -> Vec<usize> {
        self.tally(|partition, id| partition.replicas.contains(&id))
    }
}

fn spread(counts: &[usize]) -> usize {
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

#[test]
fn new_brokers_get_their_share_of_every_topic() {
    let mut cluster = Cluster::new(3);
    for name in ["a", "b", "c"] {
        cluster.create(name, 30, 3, &[]).unwrap();
    }
    (4..=5).for_each(|id| cluster.restart(id));
    assert_eq!(cluster.rebalance(), 108);
    assert_eq!(cluster.tally(|partition, id| partition.leader == Some(id)), [18; 5]);
    for (topic, id) in cluster.image.topics().flat_map(|topic| (1..=5).map(move |id| (topic, BrokerId(id)))) {
        assert_eq!(topic.partitions.iter().filter(|it| it.replicas.contains(&id)).count(), 18);
    }
}

#[test]
fn racks_come_before_an_even_load() {
    let mut cluster = Cluster::new(0);
    (1..=4).for_each(|id| cluster.join_rack(id, id % 2));
    cluster.create("t", 24, 3, &[]).unwrap();
    cluster.join_rack(5, 2);
    cluster.rebalance();
    assert_eq!(cluster.held(), [12, 12, 12, 12, 24]);
    assert!(cluster.partitions().all(|it| it.replicas.iter().map(|id| id.0 % 2).sum::<u32>() == 2));
}

#[test]
fn a_broker_that_is_down_or_draining_neither_gives_nor_takes() {
    let mut cluster = Cluster::new(3);
    cluster.create("t", 12, 2, &[]).unwrap();
    (4..=6).for_each(|id| cluster.restart(id));
    cluster.drain(6).unwrap();
    cluster.crash(&[1]);
    cluster.rebalance();
    assert_eq!(cluster.held(), [8, 4, 4, 4, 4, 0]);
}

proptest! {
    #![proptest_config(Config {
        cases: 60,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_cluster_ends_even_with_the_fewest_copies(
        replicas in 1..=3u32,
        steps in vec((0..3u32, 1..20u32), 1..6),
    ) {
        let (mut cluster, mut brokers) = (Cluster::new(3), 3);
        for (number, (joining, partitions)) in steps.into_iter().enumerate() {
            cluster.create(&format!("t{number}"), partitions, replicas, &[]).unwrap();
            (brokers + 1..=brokers + joining).for_each(|id| cluster.restart(id));
            brokers += joining;
        }
        let before = cluster.held();
        let total = before.iter().sum::<usize>();
        let (floor, ceiling) = (total / before.len(), total.div_ceil(before.len()));
        let wanting: usize = before.iter().map(|held| floor.saturating_sub(*held)).sum();
        let surplus: usize = before.iter().map(|held| held.saturating_sub(ceiling)).sum();
        prop_assert_eq!(cluster.rebalance() as usize, wanting.max(surplus));
        prop_assert!(spread(&cluster.held()) <= 1);
        let led = cluster.tally(|partition, id| partition.leader == Some(id));
        prop_assert!(spread(&led) <= 1, "{led:?}");
    }
}
