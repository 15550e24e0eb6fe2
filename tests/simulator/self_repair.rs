//! Each controller's self-repair, an operator who pins partitions, and a broker that is lost for good.

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_decide::self_repair::{SelfRepair, Tolerances, Weighing};
use raftline_decide::{Command, Operation};
use raftline_metadata::{Entry, Partition, Record, Topic};
use raftline_proto::internal::{WeighLogsResponse, WeighedLog, WeighedTopic};
use raftline_proto::{BrokerId, ControllerEpoch, PartitionId};
use raftline_replication::Isolation;

use crate::world::{Host, World, ms};

/// Logs have a few kilobytes here.
const TOLERANCES: Tolerances = Tolerances { bytes: 512, bytes_per_second: 512 };
const REPAIR_LIMIT: Duration = Duration::from_secs(60);
const QUIET_FOR: Duration = Duration::from_secs(2);

impl World {
    pub fn start_self_repair(&mut self, epoch: ControllerEpoch) {
        let core = SelfRepair::new(TOLERANCES, self.now());
        self.after(ms(100), move |world| world.review(epoch, core));
    }

    /// The weights are old by the time that the moves are asked for.
    fn review(&mut self, epoch: ControllerEpoch, mut core: SelfRepair) {
        let Some(image) = self.quorum.image_of(epoch) else { return };
        let weighings = Vec::from_iter(self.broker_ids().into_iter().filter_map(|id| self.weigh(id)));
        let (moves, delay) = (core.review(&image, &weighings, &[], self.now()).moves, self.delay(ms(1000)));
        self.after(delay, move |world| {
            if let Some((_, plan)) = moves {
                world.submit(epoch, Command::Operate(Operation::Repair(plan)), |_, _| {});
            }
            world.after(ms(100), move |world| world.review(epoch, core));
        });
    }

    fn weigh(&self, id: BrokerId) -> Option<Weighing> {
        let is_reached = !self.blocked.contains(&(Host::Controller, Host::Broker(id)));
        let process = self.machines[&id].process.as_ref().filter(|_| is_reached)?;
        let topics = process.log_ids().map(|id| {
            let (partition, shard) = (id.index, process.shard(id));
            let log = WeighedLog {
                partition,
                bytes: shard.logs().get(id).size(),
                written_bytes: shard.written_bytes(id),
            };
            WeighedTopic { topic_id: id.topic.to_bytes(), logs: vec![log] }
        });
        let (disk, topics) = (process.store.disk_usage(), topics.collect());
        Some(Weighing(
            id,
            WeighLogsResponse { log_bytes: disk.log_bytes, available_bytes: disk.available_bytes, topics },
        ))
    }

    pub fn start_pinning(&mut self) {
        self.every(ms(300), |world| {
            if let Some(id) = world.any_partition().filter(|_| world.storm) {
                let pin = Operation::Pin { partitions: vec![id], is_pinned: world.chance(0.4) };
                world.ask_controller(Host::Client, Command::Operate(pin), |_, _| {});
            }
        });
    }

    /// Before the entry is applied.
    pub fn check_pins(&self, entry: &Entry) {
        let mut latest = BTreeMap::<PartitionId, &Partition>::new();
        for record in entry.changes.iter().flat_map(|change| &change.records) {
            let Record::PartitionsSet { topic, partitions } = record else { continue };
            for (index, new) in partitions {
                let id = PartitionId::new(*topic, *index);
                let old = latest.insert(id, new).or(self.quorum.image.partition(id).map(|(_, old)| old));
                let is_automatic = new.moving.as_ref().is_some_and(|moving| moving.is_automatic);
                let is_undone = old.is_some_and(|old| old.is_pinned && old.target() != new.target());
                assert!(!(is_automatic && is_undone), "self-repair moves {id}, which is pinned");
            }
        }
    }

    /// In a healthy cluster, cuts one broker off for good. It must send its readers away, every partition that can be
    /// must become whole without it, and then nothing may move.
    pub fn audit_lost_broker(&mut self) {
        let lost = self.pick(self.broker_ids()).unwrap();
        self.trace(format_args!("FAULT Isolation on broker {lost}, for good"));
        for other in self.broker_ids().into_iter().map(Host::Broker).chain([Host::Controller]) {
            self.blocked.extend([(Host::Broker(lost), other), (other, Host::Broker(lost))]);
        }
        let (deadline, mut quiet_since) = (self.time + REPAIR_LIMIT, self.time + self.plan.session_timeout);
        while self.time < quiet_since + QUIET_FOR {
            self.run_until(self.time + ms(100));
            let image = &self.quorum.image;
            let is_unfinished = |(_, it): &(PartitionId, &Partition)| {
                let can_move =
                    !it.is_pinned && it.leader.is_some() && it.target().len() < self.machines.len();
                let is_copying = it.moving.is_some() && it.leader.is_some() && !it.replicas.contains(&lost);
                is_copying || (can_move && it.target().contains(&lost))
            };
            if let Some((id, partition)) =
                image.topics().flat_map(Topic::partitions_with_ids).find(is_unfinished)
            {
                assert!(self.time < deadline, "self-repair does not come to rest: {id} is {partition:?}");
                quiet_since = quiet_since.max(self.time);
            }
        }
        let run = self.current_run(lost).unwrap();
        let image = self.image_of(run).unwrap();
        for id in image.hosted_by(lost).filter(|id| image.partition(*id).unwrap().1.leader != Some(lost)) {
            let from = self.core(run, id).logs().get(id).end();
            let is_served = self.fetch_nearby(run, id, from, Isolation::Uncommitted).is_ok();
            assert!(!is_served, "broker {lost} keeps the readers of {id}, and has lost its leader");
        }
    }
}
