//! What self-repair moves, when, and when it stops.

use raftline_metadata::access::Rights;
use raftline_metadata::level::node_release;
use raftline_proto::internal::{WeighLogsResponse, WeighedLog, WeighedTopic};

use super::*;
use crate::self_repair::{Goal, Review, SelfRepair, Tolerances, Weighing};

const MINUTE: Duration = Duration::from_secs(60);
const GIB: u64 = 1 << 30;

/// A cluster whose moves end as soon as they have started.
struct Unattended {
    cluster: Cluster,
    repair: SelfRepair,
    sizes: BTreeMap<PartitionId, u64>,
    /// In bytes a second.
    rates: BTreeMap<PartitionId, u64>,
    disks: BTreeMap<u32, u64>,
    nodes: Vec<v1::NodeRelease>,
    last: Review,
}

fn partition(index: u32) -> PartitionId {
    PartitionId { index, ..FIRST }
}

impl Unattended {
    /// Broker N is in rack N % `racks`.
    fn new(brokers: u32, racks: u32, partitions: u32) -> Unattended {
        let mut cluster = Cluster::new(0);
        (1..=brokers)
            .for_each(|id| if racks > 0 { cluster.join_rack(id, id % racks) } else { cluster.restart(id) });
        cluster.create("t", partitions, 3, &[]).unwrap();
        let (repair, (sizes, rates, disks, nodes, last)) =
            (SelfRepair::new(Tolerances::default(), cluster.now), Default::default());
        Unattended { cluster, repair, sizes, rates, disks, nodes, last }
    }

    fn sum(&self, broker: BrokerId, of: &BTreeMap<PartitionId, u64>) -> u64 {
        self.cluster.image.hosted_by(broker).filter_map(|id| of.get(&id)).sum()
    }

    /// The highest sum of a broker, over the mean.
    fn peak(&self, of: &BTreeMap<PartitionId, u64>) -> f64 {
        let sums = Vec::from_iter(self.cluster.image.brokers().map(|broker| self.sum(broker.id, of) as f64));
        sums.iter().copied().fold(0.0, f64::max) * sums.len() as f64 / sums.iter().sum::<f64>()
    }

    fn weigh(&self, broker: BrokerId) -> Weighing {
        let image = &self.cluster.image;
        let logs = image.hosted_by(broker).map(|id| WeighedLog {
            partition: id.index,
            bytes: self.sizes.get(&id).copied().unwrap_or(0),
            written_bytes: (image.partition(id).unwrap().1.leader == Some(broker))
                .then(|| self.rates.get(&id).unwrap_or(&0) * self.cluster.now.uptime.as_secs()),
        });
        let (log_bytes, disk) =
            (self.sum(broker, &self.sizes), self.disks.get(&broker.0).unwrap_or(&(1000 * GIB)));
        let topics = vec![WeighedTopic { topic_id: FIRST.topic.to_bytes(), logs: logs.collect() }];
        Weighing(
            broker,
            WeighLogsResponse { log_bytes, available_bytes: disk.saturating_sub(log_bytes), topics },
        )
    }

    /// Reviews once a minute, and returns the goal of each partition's move.
    fn run(&mut self, minutes: u32) -> Vec<Goal> {
        let mut goals = Vec::new();
        for _ in 0..minutes {
            let image = self.cluster.image.clone();
            let active = Vec::from_iter(image.brokers().map(|it| it.id).filter(|id| image.is_active(*id)));
            self.cluster.now = self.cluster.now + MINUTE;
            active.iter().for_each(|id| self.cluster.heartbeat(id.0, false));
            let weighings = Vec::from_iter(active.iter().map(|id| self.weigh(*id)));
            self.last = self.repair.review(&image, &weighings, &self.nodes, self.cluster.now);
            if let Some((goal, plan)) = self.last.moves.take() {
                goals.extend(plan.moves.iter().map(|_| goal));
                self.cluster.operate(Operation::Repair(plan)).unwrap();
            }
            self.cluster.catch_up();
        }
        goals
    }

    /// Makes the partitions of broker 1 `factor` times as heavy as the others.
    fn skewed(&self, unit: u64, factor: u64) -> BTreeMap<PartitionId, u64> {
        let all = self.cluster.image.topics().flat_map(Topic::partitions_with_ids);
        all.map(|(id, it)| (id, if it.replicas.contains(&BrokerId(1)) { factor * unit } else { unit }))
            .collect()
    }

    fn rack_dependent(&self) -> u64 {
        let health = health::check(&self.cluster.image, None, &Rights::ALL).unwrap();
        health.rack_dependent.values().map(|finding| finding.partitions).sum()
    }
}

#[test]
fn the_replicas_of_a_broker_that_is_gone_are_rebuilt_in_its_rack_after_the_wait() {
    let mut it = Unattended::new(6, 3, 12);
    it.cluster.crash(&[1]);
    assert_eq!(it.run(15), []);
    assert_eq!(it.run(1), [Goal::Rebuild; 6]);
    assert_eq!(it.cluster.held(), [0, 6, 6, 12, 6, 6]);
    assert!(it.cluster.partitions().all(|partition| partition.isr.len() == 3));
    assert_eq!(it.cluster.last_cause(), "self-repair: broker 1 has been gone for 15m");
}

#[test]
fn a_broker_that_was_back_in_between_gets_its_time_anew() {
    let mut it = Unattended::new(5, 0, 10);
    it.cluster.crash(&[1]);
    it.run(10);
    it.cluster.restart(1);
    it.repair.observe(&it.cluster.image, it.cluster.now);
    it.cluster.crash(&[1]);
    assert_eq!(it.run(15), []);
}

#[test]
fn nothing_moves_while_a_rack_or_many_brokers_are_down_or_an_upgrade_is_under_way() {
    for (brokers, racks, down, why) in [
        (9, 5, &[1, 6][..], "rack rack 1 is down"),
        (6, 0, &[1, 2], "2 of 6 brokers are down"),
        (6, 0, &[1], "an upgrade is under way"),
    ] {
        let mut it = Unattended::new(brokers, racks, 18);
        if down.len() == 1 {
            let releases = [(2, Release::own()), (3, Release::silent())];
            it.nodes
                .extend(releases.map(|(id, release)| node_release(v1::NodeRole::Broker, id, Some(&release))));
        }
        it.cluster.crash(down);
        assert_eq!((it.run(60), it.last.hindrance.as_deref()), (vec![], Some(why)));
        assert!(it.last.stranded > 0);
        it.nodes.clear();
        down[1..].iter().for_each(|id| it.cluster.restart(*id));
        assert_eq!(it.run(14), [], "the last to return gets the whole wait");
        assert!(!it.run(1).is_empty() && it.cluster.held()[0] == 0);
    }
}

#[test]
fn a_placement_that_an_operator_chose_is_never_undone() {
    let mut it = Unattended::new(5, 0, 1);
    let assignments = vec![[1, 2, 3].map(BrokerId).into_iter().collect(); 9];
    let more = AlterTopic { name: "t".into(), partitions: Some(10), assignments, ..Default::default() };
    it.cluster.ask(Command::AlterTopic(more)).unwrap();
    let planned = it.cluster.assignment(FIRST, &[3, 4, 5]).unwrap();
    it.cluster.operate(Operation::Pin { partitions: vec![FIRST], is_pinned: true }).unwrap();
    it.cluster.operate(Operation::Repair(planned)).unwrap();
    assert_eq!(it.cluster.first().moving, None, "it was pinned after the plan was made");
    it.sizes = it.skewed(GIB, 5);
    assert_eq!(it.run(30), []);
    it.cluster.crash(&[1]);
    assert_eq!((it.run(30), it.last.stranded), (vec![], 10));

    let partitions = plan::pinned(&it.cluster.image, &[]).unwrap();
    it.cluster.operate(Operation::Pin { partitions, is_pinned: false }).unwrap();
    it.run(10);
    assert_eq!((it.cluster.held()[0], it.last.stranded), (0, 0));
}

#[test]
fn cancelling_a_move_of_self_repair_pins_the_partition() {
    let mut it = Unattended::new(5, 0, 1);
    it.cluster.operate(Operation::Repair(it.cluster.assignment(FIRST, &[3, 4, 5]).unwrap())).unwrap();
    assert!(!it.cluster.first().is_pinned);
    it.cluster.operate(Operation::Move(plan::cancel(&it.cluster.image, &[]).unwrap())).unwrap();
    assert!(it.cluster.first().is_pinned);
}

#[test]
fn a_new_broker_takes_its_share() {
    let mut it = Unattended::new(3, 0, 40);
    it.sizes = (0..40).map(|index| (partition(index), GIB / 10)).collect();
    it.cluster.restart(4);
    assert_eq!(it.run(5), []);
    it.run(10);
    assert_eq!(it.cluster.held(), [30; 4]);
    let leaders = |id| it.cluster.partitions().filter(|it| it.leader == Some(BrokerId(id))).count();
    assert!((1..=4).all(|id| (9..=11).contains(&leaders(id))));
}

#[test]
fn skewed_bytes_and_traffic_end_within_a_tenth_of_the_mean_and_then_nothing_moves() {
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut it = Unattended::new(6, 3 * (seed as u32 % 2), 120);
        it.sizes =
            it.skewed(GIB / 100, 4).into_iter().map(|(id, size)| (id, size * rng.u64(1..10))).collect();
        it.rates = it.skewed(1 << 16, 3).into_iter().map(|(id, rate)| (id, rate * rng.u64(1..10))).collect();
        assert!(it.peak(&it.sizes) > 1.2 && !it.run(60).is_empty());
        assert!(it.peak(&it.sizes) <= 1.1 && it.peak(&it.rates) <= 1.1, "seed {seed}");
        assert_eq!((it.run(120), it.rack_dependent()), (vec![], 0), "seed {seed}");
    }
}

#[test]
fn traffic_is_evened_out_where_the_bytes_are_even() {
    let mut it = Unattended::new(6, 0, 120);
    (it.sizes, it.rates) = (it.skewed(GIB / 10, 1), it.skewed(1 << 18, 4));
    assert!(it.peak(&it.rates) > 1.5 && it.run(60).contains(&Goal::Traffic));
    assert!(it.peak(&it.rates) <= 1.1 && it.peak(&it.sizes) <= 1.1, "{}", it.peak(&it.rates));
}

#[test]
fn a_load_that_swings_is_soon_left_alone() {
    let mut it = Unattended::new(5, 0, 50);
    let swing = |_| {
        it.sizes = it.skewed(GIB / 10, 3);
        let moved = it.run(30).len();
        it.sizes = it.skewed(0, 1);
        moved + it.run(5).len()
    };
    let moved = Vec::from_iter((0..10).map(swing));
    assert!(moved[0] > 0 && moved[5..] == [0; 5], "{moved:?}");
}

#[test]
fn a_disk_that_is_filling_is_relieved_at_once_and_no_other_is_filled() {
    let mut it = Unattended::new(5, 0, 50);
    it.sizes = it.skewed(GIB / 10, 1);
    it.disks = [(1, 35 * GIB / 10), (2, 41 * GIB / 10)].into();
    let goals = it.run(1);
    assert!(!goals.is_empty() && goals.iter().all(|goal| *goal == Goal::Relief));
    assert!(it.cluster.held()[0] < 20 && it.cluster.held()[1] == 30, "{:?}", it.cluster.held());
}

#[test]
fn brokers_that_learn_their_racks_get_their_replicas_spread() {
    let mut it = Unattended::new(6, 0, 60);
    for id in 1..=6 {
        it.cluster.join_rack(id, id % 3);
        it.cluster.catch_up();
    }
    assert!(it.rack_dependent() > 0 && it.run(20).contains(&Goal::Racks));
    assert_eq!(it.rack_dependent(), 0);
}

#[test]
fn a_lower_mode_only_advises() {
    let mut it = Unattended::new(5, 0, 10);
    it.cluster.configure(&[("auto.repair.mode", "advise")]).unwrap();
    it.cluster.crash(&[1]);
    assert_eq!((it.run(20), it.last.advised.moves.len()), (vec![], 6));
    it.cluster.configure(&[("auto.repair.mode", "repair")]).unwrap();
    assert_eq!(it.run(1), [Goal::Rebuild; 6]);
    it.cluster.restart(1);
    assert!(it.run(20).is_empty() && !it.last.advised.moves.is_empty());
}
