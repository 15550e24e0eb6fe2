//! Random faults and moves, against a model of which brokers hold every committed record.
//!
//! The model commits a record wherever it can, after every entry. Entries are tiny, so that nearly
//! every repair is in slices, and controllers fail between them.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use raftline_metadata::{Durability, Topic};
use raftline_proto::Offset;

use super::*;

const BROKERS: u32 = 4;

struct World {
    cluster: Cluster,
    /// The latest run of each broker. Those in `dead` have crashed.
    registrations: BTreeMap<u32, Registration>,
    dead: BTreeSet<u32>,
    holders: BTreeMap<PartitionId, BTreeSet<BrokerId>>,
}

impl World {
    fn new() -> World {
        let mut cluster = Cluster::with_entry_bytes(0, 300);
        let registrations: BTreeMap<_, _> = (1..=BROKERS).map(|id| (id, cluster.registration(id))).collect();
        registrations.values().for_each(|run| cluster.join(run.clone()));
        cluster.create("t", 5, 3, &[]).unwrap();
        cluster.create("r", 4, 3, REPLICATED).unwrap();
        World { cluster, registrations, dead: BTreeSet::new(), holders: BTreeMap::new() }
    }

    /// Whether the registration on record is that of the broker's latest run.
    fn is_current(&self, image: &Image, id: BrokerId) -> bool {
        image.broker(id).unwrap().incarnation == self.registrations[&id.0].incarnation
    }

    fn is_up(&self, id: BrokerId) -> bool {
        self.is_current(&self.cluster.image, id) && !self.dead.contains(&id.0)
    }

    fn act(&mut self, (action, id, pick): (u8, u32, usize)) {
        let image = self.cluster.image.clone();
        let all: Vec<_> = image.topics().flat_map(|topic| topic.partitions_with_ids()).collect();
        let (partition, state) = all[pick % all.len()];
        let leader = state.leader.filter(|leader| self.is_up(*leader)).map(|leader| leader.0);
        match (action, leader) {
            (0, _) => {
                self.dead.insert(id);
                self.cluster.tell(id, Event::Disconnected);
                self.cluster.tell(id, Event::Refused);
            }
            (1, _) => self.restart(id, pick % 4 == 0),
            (2, _) => self.cluster.fail_over(),
            (3, _) if self.is_up(BrokerId(id)) && pick % 2 == 0 => self.cluster.heartbeat(id, true),
            (3, _) => self.cluster.now = self.cluster.now + SESSION / 3,
            (4, _) => {
                let set = settings(&[("min.insync.replicas", &(1 + pick % 3).to_string())]);
                let name = image.topic(partition.topic).unwrap().name.to_string();
                self.cluster.submit(Command::AlterTopic(AlterTopic { name, set, ..Default::default() }));
            }
            (5, _) if pick % 4 == 0 => {
                let request = self.cluster.creation(&format!("n{}", self.cluster.counter), 2, 3, &[]);
                self.cluster.submit(Command::CreateTopic(request));
            }
            (5, _) => self.propose(id, partition, ProposalKind::Damaged("rot".into())),
            (6, Some(leader)) => self.propose(leader, partition, ProposalKind::HandOver),
            (7, Some(leader)) => self.propose(leader, partition, self.cluster.isr(&[leader])),
            (8..=10, Some(leader)) => {
                let members = state.replicas.iter().filter(|id| state.isr.contains(id) || self.is_up(**id));
                self.propose(
                    leader,
                    partition,
                    self.cluster.isr(&members.map(|id| id.0).collect::<Vec<_>>()),
                );
            }
            (11..=13, _) => self.call_in(id),
            (14..=16, _) => {
                let mut target: Vec<_> = (0..BROKERS).map(|step| 1 + (id + step) % BROKERS).collect();
                target.swap(0, pick / 7 % 4);
                // An empty target cancels.
                target.truncate(pick / 31 % 5);
                if let Ok(plan) = self.cluster.assignment(partition, &target) {
                    self.cluster.submit(Command::Operate(Operation::Move(plan)));
                }
            }
            (17, _) => {
                let plan = match pick % 3 {
                    0 => plan::cancel(&image, &[]),
                    1 => plan::drain(&image, BrokerId(id)),
                    _ => Ok(plan::rebalance(&image)),
                };
                self.cluster.submit(Command::Operate(Operation::Move(plan.unwrap_or_default())));
            }
            _ => self.round(),
        }
    }

    fn settle(&mut self) {
        while self.cluster.decider.due() <= self.cluster.now.uptime {
            self.round();
        }
    }

    /// Restarts every broker, and lets every follower catch up.
    fn heal(&mut self) {
        for id in 1..=BROKERS {
            self.act((0, id, 0));
            self.settle();
            self.restart(id, false);
            self.settle();
            self.call_in(id);
            self.settle();
        }
        for pick in 0..self.cluster.image.partition_count() {
            self.act((8, 1, pick));
            self.settle();
        }
    }

    fn propose(&mut self, from: u32, partition: PartitionId, kind: ProposalKind) {
        self.cluster.submit(self.cluster.proposal(from, partition, kind));
    }

    fn restart(&mut self, id: u32, wipe: bool) {
        let directory =
            if wipe { self.cluster.wiped(id).directory } else { self.registrations[&id].directory };
        self.registrations.insert(id, Registration { directory, ..self.cluster.registration(id) });
        self.dead.remove(&id);
        self.cluster.tell(id, Event::Disconnected);
        // Requests of the earlier run die with it.
        self.cluster
            .decider
            .drop_queued(|command| matches!(command, Command::Register(r) if r.broker.0 == id));
        for (partition, holders) in &mut self.holders {
            let topic = self.cluster.image.topic(partition.topic).unwrap();
            if wipe || topic.settings.durability == Durability::Replicated {
                holders.remove(&BrokerId(id));
            }
        }
        self.call_in(id);
    }

    fn call_in(&mut self, id: u32) {
        if self.is_up(BrokerId(id)) {
            self.cluster.heartbeat(id, false);
        } else if !self.dead.contains(&id) {
            self.cluster.submit(Command::Register(self.registrations[&id].clone()));
        }
    }

    fn round(&mut self) {
        let before = self.cluster.image.clone();
        self.cluster.round();
        let after = self.cluster.image.clone();
        for topic in after.topics() {
            for (id, new) in topic.partitions_with_ids() {
                if let Some((_, old)) = before.partition(id) {
                    check_change(&before, &after, old, new);
                    check_move(topic, old, new);
                    self.copy_records(id, old, new);
                }
                // A broker deletes a replica that it has lost.
                self.holders.entry(id).and_modify(|holders| holders.retain(|id| new.replicas.contains(id)));
                self.check_holders(id, new);
                if new.isr.len() >= topic.min_in_sync(new) && new.isr.iter().all(|id| self.is_up(*id)) {
                    self.holders.insert(id, new.isr.iter().copied().collect());
                }
            }
        }
        for effect in std::mem::take(&mut self.cluster.effects) {
            if let Effect::AskLogEnds { broker, partitions, .. } = effect {
                let end = LogEnd {
                    last_epoch: None,
                    end: Offset(broker.0.into()),
                    high_watermark: Offset(0),
                    damaged: false,
                };
                let ends = partitions.into_iter().map(|(id, epoch)| (id, epoch, end));
                self.cluster.tell(broker.0, Event::LogEnds(ends.collect()));
            }
        }
    }

    /// A follower that joined has copied its leader, and a former member's log becomes the truth.
    fn copy_records(&mut self, id: PartitionId, old: &Partition, new: &Partition) {
        let is_join = |member: &&BrokerId| !old.isr.contains(member) && !old.eligible.contains(member);
        let entry = self.cluster.entries.last().unwrap();
        let caught_up = entry.changes.iter().any(|change| change.cause.contains("caught up"));
        let by_log_ends =
            old.leader.is_none() && new.leader.is_some_and(|leader| old.last_known_elr.contains(&leader));
        if let Some(holders) = self.holders.get_mut(&id)
            && ((caught_up && old.leader.is_some()) || by_log_ends)
        {
            holders
                .extend(new.isr.iter().chain(new.eligible.iter().filter(|_| !by_log_ends)).filter(is_join));
        }
    }

    fn check_holders(&self, id: PartitionId, partition: &Partition) {
        let Some(holders) = self.holders.get(&id) else { return };
        for member in partition.isr.iter().chain(&partition.eligible) {
            let lacks = self.is_current(&self.cluster.image, *member) && !holders.contains(member);
            assert!(!lacks, "broker {member} may lead {partition:?} without every committed record");
        }
    }
}

fn check_change(before: &Image, after: &Image, old: &Partition, new: &Partition) {
    assert_eq!(new.leader.is_none(), new.isr.is_empty(), "{new:?}");
    assert!(new.leader == old.leader || new.leader_epoch > old.leader_epoch);
    assert!(new.leader_epoch.0 - old.leader_epoch.0 <= new.epoch.0 - old.epoch.0);
    for id in &new.replicas {
        let (was, is) = (before.broker(*id).unwrap(), after.broker(*id).unwrap());
        assert!(
            was.incarnation == is.incarnation || !new.isr.contains(id),
            "a new run is in the ISR of {new:?}"
        );
        let has_claim = [&new.isr, &new.eligible, &new.last_known_elr].iter().any(|set| set.contains(id));
        assert!(was.directory == is.directory || !has_claim, "a new directory has a claim on {new:?}");
        let unfenced = was.state == BrokerState::Fenced && is.state == BrokerState::Active;
        let kept = old.isr.contains(id) && new.isr.contains(id) && old.leader_epoch == new.leader_epoch;
        assert!(!(unfenced && kept), "broker {id} kept its place in {new:?} through a fence");
    }
}

fn check_move(topic: &Topic, old: &Partition, new: &Partition) {
    if old.replicas.iter().any(|id| !new.replicas.contains(id)) {
        assert!(new.leader_epoch > old.leader_epoch, "{old:?} lost a replica within an epoch");
        assert!(new.leader.is_some() || !new.eligible.is_empty(), "{old:?} lost what may be its best copy");
    }
    if old.origin().iter().any(|id| !new.replicas.contains(id)) || old.origin().len() != new.origin().len() {
        assert!(new.isr.len() >= topic.min_in_sync(new), "{old:?} moved to {new:?}, below its minimum");
        assert!(new.eligible.is_empty() && new.last_known_elr.is_empty(), "{new:?}");
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn only_a_broker_with_every_committed_record_may_lead(
        actions in vec((0..30u8, 1..=BROKERS, 0..1000usize), 1..250),
    ) {
        let mut world = World::new();
        world.round();
        actions.into_iter().for_each(|action| world.act(action));
        world.settle();
        let image = &world.cluster.image;
        for (topic, partition) in image.topics().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it))) {
            prop_assert!(partition.isr.iter().all(|id| image.is_active(*id)), "{partition:?}");
            let electable = partition.eligible.iter().any(|id| image.is_active(*id) && topic.trusts(partition, *id));
            prop_assert!(partition.leader.is_some() || !electable, "{partition:?}");
        }
        world.heal();
        for partition in world.cluster.partitions() {
            prop_assert!(partition.leader.is_none() || partition.moving.is_none(), "{partition:?}");
        }
    }
}
